"""Whatever a user passes as numbers, as an array that has lost none of their digits."""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from itertools import filterfalse

import jax
import jax.numpy as jnp
import numpy as np

from manyfit.arithmetic import times
from manyfit.inputs import columns
from manyfit.inputs.labels import is_missing
from manyfit.inputs.response import Response
from manyfit.types import AnyArray, UserData


@dataclass(frozen=True)
class Values:
    """One argument. `array` is NumPy's, masked or not, or JAX's. Complex values are pairs (see `EncodedArray`)."""

    name: str
    array: AnyArray
    tick: Fraction | None = None
    calendar: str | None = None  # For dates.
    response: Response | None = None  # To be applied as the array is read.

    def holding(self, array: AnyArray) -> "Values":
        return Values(self.name, array, self.tick, self.calendar, self.response)


def as_values(given: UserData, name: str) -> Values:
    if isinstance(given, Values):
        return given
    if type(given) is np.ndarray and given.dtype.kind == "f":  # The usual case, spared the checks below.
        return Values(name, given)
    if isinstance(given, Mapping):
        raise TypeError(f"{name} must be an array of numbers, got a {type(given).__name__}; only x may be a mapping")
    if columns.is_frame(given):
        is_float64 = columns.library_of(given) == "pandas" and set(given.dtypes) == {np.dtype(float)}
        return Values(name, given.to_numpy()) if is_float64 else side_by_side(_columns_of(given, name), name)
    if not isinstance(given, np.ndarray) and columns.library_of(given):
        given = columns.as_array(given, as_numbers=True)
    if isinstance(given, list | tuple):
        given = _stack(given, name)
    if isinstance(given, np.ma.MaskedArray) and not np.ma.is_masked(given):
        given = given.data
    array: AnyArray = given if isinstance(given, jax.Array | np.ma.MaskedArray) else np.asarray(given)
    kind = array.dtype.kind
    if kind == "O":
        return _from_objects(array, name)
    if kind in "mM":
        ticks, tick = times.as_ticks(array, name)
        return Values(name, ticks, tick, times.GREGORIAN if kind == "M" else None)
    if kind == "c":
        raise TypeError(f"{name} is complex; fit its real and imaginary parts separately")
    if kind in "SUT":
        raise _text_error(array.ravel().tolist(), name)
    if kind not in "biuf" and not jnp.issubdtype(array.dtype, jnp.floating):
        raise TypeError(f"{name} must hold real numbers, dates or durations, got dtype {array.dtype}")
    return Values(name, array)


def as_matrix(given: UserData) -> list[Values]:
    """A design matrix as one piece; or column by column, where each must keep the precision that it came in."""
    if not columns.is_frame(given) or (columns.library_of(given) == "pandas" and len(set(given.dtypes)) == 1):
        return [as_values(given, "X")]
    parts = _columns_of(given, "X")
    whole = side_by_side(parts, "X")
    if any(part.array.dtype.kind == "f" and part.array.dtype.itemsize < whole.array.dtype.itemsize for part in parts):
        return [part.holding(part.array[:, None]) for part in parts]
    return [whole]


def _stack(items: Sequence[UserData], name: str) -> AnyArray:
    kinds = set(map(type, items))
    try:
        if any(issubclass(kind, list | tuple) for kind in kinds):
            items = [_stack(item, name) if isinstance(item, list | tuple) else item for item in items]
            kinds = set(map(type, items))
        if any(issubclass(kind, (jax.Array, jax.core.Tracer)) for kind in kinds):
            return jnp.asarray(items)
        if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):  # `np.asarray` would drop the masks.
            return np.ma.stack([np.ma.asarray(item) for item in items])
        array = np.asarray(items)
    except ValueError as error:
        raise ValueError(f"{name} has series of unequal length; fill the short ones up with NaN") from error
    # NumPy rounds integers that stand beside floats, and from 2**53 on that loses digits.
    may_be_rounded = array.dtype == np.float64 and kinds != {float} and (abs(array) >= 2**53).any()
    return np.asarray(items, object) if may_be_rounded else array


def _columns_of(frame: UserData, name: str) -> list[Values]:
    names = columns.names_in(frame)
    if len(set(names)) < len(names) or not names:
        raise ValueError(f"{name} must have columns, each with a name of its own; it has {names}")
    return [as_values(frame[column], f"{name}[{column!r}]") for column in names]


def side_by_side(parts: list[Values], name: str) -> Values:
    if len({(part.tick, part.calendar) for part in parts}) > 1:
        raise TypeError(f"the columns of {name} must all hold numbers, or all times of one unit")
    arrays = [part.array for part in parts]
    is_mixed = len({array.dtype for array in arrays}) > 1
    if is_mixed and any(array.dtype.kind in "iu" and (abs(array) >= 2**53).any() for array in arrays):
        arrays = [array.astype(object) for array in arrays]  # As floats, such long integers would be rounded.
    stacked = (np.ma if any(map(np.ma.is_masked, arrays)) else np).stack(arrays).T
    if stacked.dtype == object:
        return _from_objects(stacked, name)
    return Values(name, stacked, parts[0].tick, parts[0].calendar)


def _text_error(items: Iterable[object], name: str) -> TypeError:
    def is_number(text: str | bytes) -> bool:
        try:
            float(text)
        except ValueError:
            return False
        return True

    texts = [item for item in items if isinstance(item, str | bytes)]
    example = f" such as {next(filterfalse(is_number, texts), texts[0])!r}" if texts else ""
    return TypeError(f"{name} holds text{example}; convert it to numbers or dates, or wrap it in categorical")


def _from_objects(array: np.ndarray, name: str) -> Values:
    if any(issubclass(kind, str | bytes) for kind in set(map(type, array.flat))):
        raise _text_error(array.flat, name)
    items = [None if is_missing(item) else item for item in np.ma.filled(array, np.nan).flat]
    present = [item for item in items if item is not None]
    if any(isinstance(item, times.TIME_TYPES) for item in present):
        if not all(isinstance(item, times.TIME_TYPES) for item in present):
            raise TypeError(f"{name} mixes dates or durations with other values")
        converted = [None if item is None else times.as_numpy_time(item) for item in items]
        if len(kinds := {type(time) for time in converted if time is not None}) > 1:
            raise TypeError(f"{name} mixes dates with durations")
        return as_values(np.array(converted, kinds.pop()).reshape(array.shape), name)
    if calendar := times.calendar_of(next(iter(present), None)):
        if {getattr(date, "calendar", None) for date in present} != {calendar}:
            raise TypeError(f"{name} mixes dates with other values, or with dates of another calendar")
        ticks = np.full(len(items), np.iinfo(np.int64).min)  # The lowest integer marks a missing date, as in NaT.
        ticks[[item is not None for item in items]] = times.cftime_ticks(present)
        return Values(name, ticks.reshape(array.shape), times.MICROSECOND, calendar)
    pairs = np.array([_as_pair(item, name) for item in items], np.complex128).reshape(array.shape)
    return Values(name, pairs if pairs.imag.any() else pairs.real.copy())


def _as_pair(item: object, name: str) -> complex:
    if item is None:
        return complex(math.nan)
    if not isinstance(item, numbers.Real | Decimal | np.bool_):
        kind = "complex" if isinstance(item, complex) else "not a number"
        raise TypeError(f"{name} holds {item!r}, which is {kind}; it must hold real numbers, dates or durations")
    try:
        high = float(item)
    except OverflowError:
        return complex(math.inf)
    return complex(high, int(item) - int(high) if isinstance(item, numbers.Integral) else 0)
