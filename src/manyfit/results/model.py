"""What a fit remembers of its inputs, so as to read new ones alike: the static `Model`, and any `Labels`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jax import Array

from manyfit.arithmetic.times import GREGORIAN, count_alike
from manyfit.inputs import columns
from manyfit.inputs.arrays import Values, as_values, side_by_side
from manyfit.inputs.keys import Keys
from manyfit.inputs.labels import nearest
from manyfit.inputs.matching import Axis, Matcher
from manyfit.inputs.predictors import Input, Predictors
from manyfit.inputs.response import Response
from manyfit.types import Index, Label, UserData

Subscript: TypeAlias = Any  # Whatever NumPy takes between square brackets.
ROW = "row"  # The stand-in predictor of a formula that has none, and still needs its rows counted.


@jax.tree_util.register_static
@dataclass(frozen=True)
class Model:
    names: tuple[str, ...]
    inputs: tuple[Input, ...]
    unused: tuple[tuple[Input, frozenset[Label]], ...]  # Levels that stood only in rows which were left out.
    calendars: tuple[str | None, ...]  # For each input: the calendar of its dates, if it held any.
    is_matrix: bool
    after_rows: int  # How many axes of y came after the axis of the observations.
    minimum_norm: bool
    response: Response | None
    is_least_squares: bool
    is_weighted: bool
    is_decayed: bool = False  # The weights fall with age, and so say nothing of variances.
    per_row: bool = False  # Each row has a fit, so the observations' axis is one of the batch's.
    axes: tuple[Axis, ...] = ()  # The labels of the batch's last axes, if the inputs had any.
    columns: Axis = Axis()  # The labels of a design matrix's columns.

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
        """A matcher for new inputs, which must be laid out as the fitted y was."""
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
        # By NumPy's rules of indexing, count the axes of the result that come from those before the observations.
        keys: Subscript = [k if isinstance(k, slice | EllipsisType | None | Array) else np.asarray(k) for k in index]
        spans = [0 if k is None or k is ... else k.ndim if getattr(k, "dtype", 0) == "bool" else 1 for k in keys]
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


class Labels(NamedTuple):
    """A plain `Fit` has the defaults, and only a `TableFit` has `responses`."""

    keys: Keys = Keys({}, {})  # Along the first axis of the batch.
    is_grouped: bool = False  # Each row belongs to one key, and `by=` says which.
    library: str | None = None  # The library of the user's dataframe.
    responses: tuple[str, ...] = ()
    weights: str | None = None  # The name of the table's column of weights.

    def along(self, batch: tuple[int, ...]) -> list[Keys]:
        """The keys along each axis of the batch. An axis with none is numbered."""
        if self.responses:
            return [self.keys] * self.is_grouped + [response_keys(self.responses)] * (len(self.responses) > 1)
        names = ["fit"] if len(batch) == 1 else [f"fit_{k}" for k in range(len(batch))]
        numbered = [Keys.plain(name, np.arange(size)) for name, size in zip(names, batch, strict=True)]
        return [self.keys, *numbered[1:]] if self.keys.parts else numbered

    def owners(self, by: UserData, x: UserData) -> Index | None:
        """Each row's place among the keys, or -1; None unless the fit is of groups. A table `x` supplies `by`."""
        if not self.is_grouped:
            if by is not None:
                raise TypeError("by= is for a fit of groups, and this is not one")
            return None
        if by is None and self.responses and isinstance(table := columns.as_mapping(x), Mapping):
            by = pick_columns(table, self.keys.parts)
        if by is None:
            raise TypeError("this fit is of groups, so pass by= with each row's key; or pick one with .sel(key)")
        return self.keys.find(by)

    def weights_in(self, x: UserData, weights: UserData) -> UserData:
        """For a table `x`, the column that `weights` names, or by default the one that was fitted."""
        if not self.responses:
            return weights
        name, table = weights if isinstance(weights, str) else self.weights, columns.as_mapping(x)
        is_named = isinstance(weights, str) or (weights is None and isinstance(table, Mapping) and name in table)
        return pick_columns(table, [str(name)])[str(name)] if is_named else weights


def response_keys(responses: Sequence[str]) -> Keys:
    return Keys.plain("response", np.array(responses, object))


def pick_columns(table: Mapping[str, UserData], names: Collection[str]) -> dict[str, UserData]:
    for name in names:
        if name not in table:
            known = list(table)
            raise ValueError(f"the table has no column {name!r}{nearest(name, known) or f'; it has {known[:20]}'}")
    return {name: table[name] for name in names}


def read_responses(table: UserData, responses: Sequence[str]) -> Values:
    """(rows,) for one response, and (rows, responses) for several."""
    picked = pick_columns(columns.as_mapping(table), responses)
    parts = [as_values(column, f"column {name!r}") for name, column in picked.items()]
    return parts[0] if len(parts) == 1 else side_by_side(parts, "the responses")
