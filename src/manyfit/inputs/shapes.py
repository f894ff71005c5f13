"""Lining up the arguments of a call, and saying what is wrong when they do not line up."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from manyfit import devices
from manyfit.inputs.arrays import Values
from manyfit.inputs.floats import as_floats
from manyfit.types import AnyArray, UserData

MOST_ROWS = 2**31 - 1  # Rows are counted in 32-bit integers.
NO_COLUMNS = "X has no columns; to fit the mean use mf.fit with mf.poly(0)"


class Aligned(NamedTuple):
    """Arguments as (..., rows, k), where k is 1 but for a design matrix. Their front axes broadcast to `batch`."""

    predictors: tuple[Values, ...]
    y: Values | None
    weights: Values | None
    batch: tuple[int, ...]
    rows: int
    axis: int | None  # Where the caller keeps the rows, unless by default.

    @property
    def all(self) -> list[Values]:
        return [values for values in (*self.predictors, self.y, self.weights) if values is not None]

    @property
    def width(self) -> int:
        return sum(values.array.shape[-1] for values in self.all)


def align(
    predictors: Sequence[Values],
    y: Values | None = None,
    weights: Values | None = None,
    *,
    axis: int | None = None,
    matrix: bool = False,
    batch: tuple[int, ...] = (),
) -> Aligned:
    """`axis` counts from the front, as `front_axis` gives it. `batch` is the shape of a fit being applied."""
    given = [(values, matrix) for values in predictors] + [(v, False) for v in (y, weights) if v is not None]
    for values, is_matrix in given:
        if values.array.ndim < 1 + is_matrix:
            wanted = "(n, p) or (..., n, p); for one predictor use mf.fit" if is_matrix else "(n,) or (..., n)"
            raise ValueError(f"{values.name} has shape {values.array.shape}, but must be {wanted}")
    if matrix and not predictors[0].array.shape[-1]:
        raise ValueError(NO_COLUMNS)
    if weights is not None and weights.tick is not None:
        raise TypeError("weights must be numbers, got dates or durations")

    leader = y or given[0][0]
    ndim = leader.array.ndim if y is not None else max(len(batch) + 1, *(v.array.ndim - m for v, m in given))
    moved = [_rows_last(values, is_matrix, axis, ndim) for values, is_matrix in given]
    rows = moved[len(predictors) if y is not None else 0].array.shape[-2]
    for (values, is_matrix), lined_up in zip(given, moved, strict=True):
        if lined_up.array.shape[-2] != rows:
            raise ValueError(_unequal_rows(values, lined_up.array.shape[-2], leader, rows, is_matrix))
    require_countable(rows)
    fronts = {values.array.shape[:-2] for values in moved} | {batch}
    try:
        whole = np.broadcast_shapes(*fronts) if len(fronts - {()}) > 1 else max(fronts)
    except ValueError:
        shapes = ", ".join(f"{values.name} {values.array.shape}" for values, _ in given)
        of_fit = f", for a fit of shape {batch}" if batch else ""
        raise ValueError(f"the axes that count the fits do not broadcast: {shapes}{of_fit}") from None
    others = iter(moved[len(predictors) :])
    return Aligned(tuple(moved[: len(predictors)]), y and next(others), weights and next(others), whole, rows, axis)


def per_fit(given: UserData, name: str, batch: tuple[int, ...], axis: int | None = None) -> AnyArray:
    """An option that is a number of at least zero, or one for each fit. A bad one among many flags its own fit.

    `axis` is where the caller keeps the last axis of the batch.
    """
    array = as_floats(given, name)
    if axis is not None and 0 < array.ndim <= len(batch):
        array = np.moveaxis(np.array(array, ndmin=len(batch)), axis, -1)
    sizes = zip(array.shape[::-1], batch[::-1], strict=False)
    if array.ndim > len(batch) or any(size not in (1, wanted) for size, wanted in sizes):
        raise ValueError(f"{name} must be a number or one for each fit, of shape {batch}; it has shape {array.shape}")
    if not array.ndim and isinstance(array, np.ndarray) and not 0 <= array < np.inf:
        raise ValueError(f"{name} must be finite and at least 0, got {given}")
    return array


def require_countable(rows: int) -> None:
    if rows > MOST_ROWS:
        raise ValueError(f"a fit would have {rows:,} rows; the limit is {MOST_ROWS:,}")


def with_a_row(values: Values, filler: float = np.nan) -> Values:
    """Aligned values with no rows get one, of `filler`, so that no program has to cope with none."""
    *front, rows, width = values.array.shape
    return values if rows else values.holding(np.full((*front, 1, width), filler, np.float32))


def front_axis(axis: object, y: Values) -> int | None:
    """The user's `axis` counted from the front, or None for the default."""
    ndim = max(y.array.ndim, 1)
    if isinstance(axis, bool) or not isinstance(axis, int | np.integer):
        raise TypeError(f"axis must be an integer, got {axis!r}")
    if not -ndim <= axis < ndim:
        raise ValueError(f"axis={axis} is out of range for y of shape {y.array.shape}")
    return None if axis == -1 else int(axis % ndim)


def _rows_last(values: Values, is_matrix: bool, axis: int | None, ndim: int) -> Values:
    array = values.array if is_matrix else _as_column(values.array)
    if axis is None or array.ndim == 2:
        return values.holding(array)
    if array.ndim != ndim + 1:
        raise ValueError(
            f"with axis={axis}, {values.name} must be for one series or laid out like y, "
            f"with {ndim + is_matrix} axes; it has shape {values.array.shape}"
        )
    return values.holding(array.transpose(*(k for k in range(ndim) if k != axis), axis, ndim))


def _as_column(array: AnyArray) -> AnyArray:
    """`array` with a last axis of length one. JAX would copy it, so a NumPy view is taken wherever possible."""
    if isinstance(array, np.ndarray | jax.core.Tracer) or not devices.can_read_in_place(array.devices()):
        return array[..., None]
    return jax.device_put(np.asarray(array)[..., None], *array.devices() if array.committed else (), may_alias=True)


def _unequal_rows(values: Values, count: int, leader: Values, rows: int, is_matrix: bool) -> str:
    shape, other = values.array.shape, leader.array.shape
    cure = ""
    if is_matrix and shape[-1] == rows:
        cure = "; X needs a row per observation, so transpose its last two axes"
    elif not is_matrix and len(shape) > len(other) and shape[-2] == rows and values.name == "x":
        cure = "; for several predictors pass x as a mapping of names to columns, or use mf.lstsq"
    elif count in other and len(other) > 1:
        cure = f"; if the observations lie along that axis of {leader.name}, pass axis={other.index(count)}"
    return f"{values.name} of shape {shape} has {count} rows, but {leader.name} of shape {other} has {rows}{cure}"
