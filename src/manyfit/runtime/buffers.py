"""The memory in which an input reaches a program: its type, its alignment and its reuse.

An input keeps its own type where possible, and so need not be copied. JAX borrows only what starts on a `BOUNDARY`.
"""

import threading
from math import prod
from typing import cast

import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from manyfit import tuning
from manyfit.arithmetic.encoded import Unit, off_zero
from manyfit.inputs.arrays import Values
from manyfit.types import AnyArray, Shape

BOUNDARY = 64
_scratch = threading.local()


def aligned_zeros(shape: Shape, dtype: DTypeLike = np.uint8) -> np.ndarray:
    size = prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + BOUNDARY, np.uint8)
    start = -memory.ctypes.data % BOUNDARY
    return memory[start : start + size].view(dtype).reshape(shape)


def reused(slot: tuple[int, int], size: int) -> np.ndarray:
    """Bytes that this thread reuses, since fresh pages cost more than the copy into them."""
    if size > tuning.KEPT_INPUT_BYTES:
        return aligned_zeros((size,))
    buffers = cast(dict[tuple[int, int], np.ndarray], vars(_scratch))
    if len(buffers.get(slot, ())) < size:
        buffers[slot] = aligned_zeros((size,))
    return buffers[slot][:size]


def borrowable(leaf: AnyArray) -> AnyArray:
    """A large constant, placed so that JAX does not copy it again for every chunk."""
    is_large = isinstance(leaf, np.ndarray) and leaf.nbytes >= tuning.BORROWED_BYTES
    if not is_large or (leaf.flags.c_contiguous and not leaf.ctypes.data % BOUNDARY):
        return leaf
    copy = aligned_zeros(leaf.shape, leaf.dtype)
    copy[...] = leaf
    return copy


def storage_for(values: Values, dtype: np.dtype, has_64_bits: bool) -> tuple[np.dtype, Unit]:
    """The type in which a program gets `values`, and how it reads them. `dtype` is the precision to compute in."""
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
        is_int32 = given.kind == "i" and given.itemsize == 4 and not masked
        stored, wide = given.newbyteorder("=") if is_int32 else dtype, False
    else:
        as_is = given.kind == "i" and fits_device and (values.tick is not None or not masked)
        stored, wide = given.newbyteorder("=") if as_is else pair, True
    return stored, Unit(dtype, wide, values.tick, values.calendar, wide and stored.kind == "i", coarseness=coarseness)


def _is_small(array: AnyArray, dtype: np.dtype) -> bool:
    """A few modest integers, such as years, are best read as floats: that takes no program of its own."""
    if not isinstance(array, np.ndarray) or not 0 < array.size <= tuning.FEW_INTEGERS:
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
