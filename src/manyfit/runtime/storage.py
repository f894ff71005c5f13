"""The type in which each input reaches a program: its own where possible, so that it need not be copied."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from manyfit.arithmetic.encoded import Unit, off_zero
from manyfit.inputs.arrays import Values


def storage_for(values: Values, dtype: np.dtype, has_64_bits: bool) -> tuple[np.dtype, Unit]:
    """`dtype` is the precision that is computed in."""
    given, masked = np.dtype(values.array.dtype), isinstance(values.array, np.ma.MaskedArray)
    if values.response:
        given = np.dtype(np.float64) if isinstance(values.array, np.ndarray) else dtype
    if given == dtype:
        return dtype, Unit(dtype)
    pair = np.dtype(f"complex{16 * dtype.itemsize}")
    fits_device = given.itemsize <= (8 if has_64_bits else 4)
    coarseness = 1.0
    if given.kind == "c":
        stored, wide = pair, True
    elif given.kind not in "biu":
        coarseness = max(1.0, float(jnp.finfo(given.newbyteorder("=")).eps) / float(np.finfo(dtype).eps))
        wide = given.itemsize > dtype.itemsize
        stored = np.dtype(f"f{max(given.itemsize, 4)}") if fits_device else pair
    elif values.tick is None and (2 * given.itemsize <= dtype.itemsize or _is_small(values.array, dtype)):
        stored, wide = (
            given.newbyteorder("=") if given.kind == "i" and given.itemsize == 4 and not masked else dtype,
            False,
        )
    else:
        as_is = given.kind == "i" and fits_device and (values.tick is not None or not masked)
        stored, wide = given.newbyteorder("=") if as_is else pair, True
    return stored, Unit(dtype, wide, values.tick, values.calendar, wide and stored.kind == "i", coarseness=coarseness)


def _is_small(array: Any, dtype: np.dtype) -> bool:
    """A few modest integers, such as years, are best read as floats: that takes no program of its own."""
    if not isinstance(array, np.ndarray) or not 0 < array.size <= 2**16:
        return False
    limit, data = 2 ** (np.finfo(dtype).nmant // 2), np.asarray(array)
    return bool(-limit < data.min() and data.max() < limit)


def convert(source: np.ndarray, target: np.ndarray, *, is_ticks: bool) -> None:
    """Copy, splitting into pairs (see `EncodedArray`) if `target` is complex."""
    if target.dtype.kind != "c" or source.dtype == target.dtype:
        np.copyto(target, source, casting="unsafe")
        return
    with np.errstate(all="ignore"):
        if source.dtype.kind in "iu":
            source = source.astype(f"{source.dtype.kind}8")
            low = source % 2048  # The rest fits a float.
            high, low = (source - low).astype(np.float64), low.astype(np.float64)
            if is_ticks:
                high[source == np.iinfo(np.int64).min] = np.nan
        else:
            high, low = off_zero(source.real, target.real.dtype, np), source.imag
        target.real = high + low
        target.imag = np.where(np.isfinite(target.real), (high - target.real) + low, 0)
