"""How a fit takes its predictors, when it is made and whenever it is applied."""

from dataclasses import dataclass, replace
from types import EllipsisType
from typing import Any, TypeAlias

import jax
import numpy as np

from manyfit.arithmetic.times import GREGORIAN, count_alike
from manyfit.inputs.arrays import Values, as_values
from manyfit.inputs.matching import Axis, Matcher
from manyfit.inputs.predictors import Input, Predictors
from manyfit.inputs.response import Response
from manyfit.types import Label

Subscript: TypeAlias = Any  # Whatever NumPy takes between square brackets.


@jax.tree_util.register_static
@dataclass(frozen=True)
class Model:
    names: tuple[str, ...]
    inputs: tuple[Input, ...]
    unused: tuple[tuple[Input, frozenset[Label]], ...]  # Levels that stood only in rows which were left out.
    calendars: tuple[str | None, ...]  # For each input: that of its dates, if it held any.
    is_matrix: bool
    after_rows: int  # How many axes of y followed that of its observations.
    minimum_norm: bool
    response: Response | None
    is_least_squares: bool
    is_weighted: bool
    is_decayed: bool = False  # Its weights fall with age, and so say nothing of variances.
    per_row: bool = False  # Each row has a fit, so the observations' axis is one of the batch's.
    axes: tuple[Axis, ...] = ()  # The labels of the batch's last axes, if the inputs had any.
    columns: Axis = Axis()  # Those of a design matrix.

    @property
    def predictors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for name, _ in self.inputs))

    def axis(self, batch: tuple[int, ...]) -> int | None:
        """Where the observations lie among the axes of this batch, from the front; None for last."""
        if self.per_row:
            return len(batch) - 1 - self.after_rows if self.after_rows else None
        return max(len(batch) - self.after_rows, 0) if self.after_rows and batch else None

    def indexed(self, batch: tuple[int, ...], index: tuple[Subscript, ...], result: tuple[int, ...]) -> "Model":
        """The model of the fits that `index` selects. The observations keep their place among the axes."""
        return replace(self._with_rows_in_place(batch, index, result), axes=_indexed(self.axes, batch, index, result))

    def matcher(self, batch: tuple[int, ...], is_grouped: bool = False) -> Matcher:
        """For new inputs, which are laid out as the fitted y was."""
        axes, axis = list(self.axes), self.axis(batch)
        if is_grouped:
            return Matcher(axes, -len(batch))
        rows = -1 if axis is None else axis - len(batch) - (not self.per_row)
        if not self.per_row:
            axes = [Axis()] * (len(batch) - len(axes)) + axes
            axes.insert(len(axes) + 1 + rows, Axis())
        return Matcher(axes, rows)

    def _with_rows_in_place(
        self, batch: tuple[int, ...], index: tuple[Subscript, ...], result: tuple[int, ...]
    ) -> "Model":
        if self.per_row:  # Windows that were picked from one row are ordinary fits.
            rows = np.arange(batch[-1 - self.after_rows]).reshape(-1, *[1] * self.after_rows)
            rows = np.asarray(np.broadcast_to(rows, batch)[index])
            along = [k for k in range(rows.ndim) if rows.strides[k] and np.diff(rows, axis=k).any()]
            return replace(self, per_row=bool(along), after_rows=rows.ndim - 1 - along[-1] if along else 0)
        if (axis := self.axis(batch)) is None:
            return replace(self, after_rows=0)
        keys: list[Subscript] = [
            key if isinstance(key, slice | EllipsisType | None | jax.Array) else np.asarray(key) for key in index
        ]
        spans = [
            0 if key is None or key is ... else key.ndim if getattr(key, "dtype", 0) == "bool" else 1 for key in keys
        ]
        spans = [len(batch) - sum(spans) if key is ... else span for key, span in zip(keys, spans, strict=True)]
        passed = sliced = picked = 0
        for key, span in zip(keys, spans, strict=True):
            if passed >= axis:
                break
            if key is ...:
                sliced += min(span, axis - passed)
            elif key is None or isinstance(key, slice):
                sliced += 1
            else:
                picked = max(picked, 1 if key.dtype == "bool" else key.ndim)
            passed += span
        return replace(self, after_rows=len(result) - sliced - picked - max(axis - passed, 0))

    def read(self, x: Predictors) -> list[Values]:
        """New predictors, checked against those that were fitted."""
        given = [as_values(x.given, "X")] if self.is_matrix else x.read(self.inputs)
        for values, calendar in zip(given, self.calendars, strict=False):
            require_calendar(values, calendar)
        if self.is_matrix and given[0].array.shape[-1:] != (len(self.inputs),):
            raise ValueError(f"X has shape {given[0].array.shape}, but was fitted with {len(self.inputs)} columns")
        return given


def require_calendar(values: Values, fitted: str | None) -> None:
    def described(calendar: str | None) -> str:
        return "numbers" if calendar is None else "dates" if calendar == GREGORIAN else f"{calendar} dates"

    if not count_alike(values.calendar, fitted):
        raise TypeError(f"{values.name} was fitted as {described(fitted)}, but holds {described(values.calendar)} here")


def _indexed(
    axes: tuple[Axis, ...], batch: tuple[int, ...], index: tuple[Subscript, ...], result: tuple[int, ...]
) -> tuple[Axis, ...]:
    """An axis of the result keeps the labels of the one axis of the batch that it runs along, if there is one."""
    if not axes or 0 in result or any(isinstance(key, jax.core.Tracer) for key in index):
        return ()
    found: list[list[Axis]] = [[] for _ in result]
    for k, axis in enumerate([Axis()] * (len(batch) - len(axes)) + list(axes)):
        places = np.asarray(np.broadcast_to(np.arange(batch[k]).reshape(-1, *[1] * (len(batch) - k - 1)), batch)[index])
        lines = [places[(0,) * j + (slice(None),) + (0,) * (places.ndim - j - 1)] for j in range(places.ndim)]
        along = [j for j in range(places.ndim) if places.strides[j] and np.diff(places, axis=j).any()]
        for j in along:
            found[j].append(axis.taken(lines[j]) if len(along) == 1 else Axis())
    return tuple(sources[0] if len(sources) == 1 else Axis() for sources in found)
