"""The one rule for labelled input: wherever two inputs meet, they are matched by name, or refused.

- A `DataArray`'s dimensions are put in the order of y's.
- Columns, keys and other labels that say which fit is which are put in the order of y's, or of the fit's.
- The labels of the rows must be equal.
- Input with no labels goes by position. So does a series or frame that only has pandas' default numbering.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from manyfit.inputs import columns
from manyfit.inputs.labels import as_label, listed
from manyfit.inputs.shapes import NO_COLUMNS
from manyfit.types import UserData

BY_POSITION = "pass .to_numpy() to match by position"


@dataclass(frozen=True, eq=False)
class Axis:
    """What one axis of an input is called, and what each place along it is. Either may be unknown."""

    name: Hashable | None = None
    labels: UserData = None  # An index of pandas, or a tuple.

    @property
    def is_blank(self) -> bool:
        return self.name is None and self.labels is None

    @property
    def is_default(self) -> bool:
        """Whether the labels are the numbers that pandas gives where the user gave none."""
        numbers = getattr(self.labels, "start", None), getattr(self.labels, "step", None)
        return self.name is None and numbers == (0, 1)

    def plain(self) -> Axis:
        """The axis with its labels as a tuple, so that it holds nothing of pandas."""
        return Axis(self.name, None if self.labels is None else tuple(map(as_label, self.labels)))

    @property
    def text(self) -> str:
        return f"[{listed(self.plain().labels, 8)}]"

    def taken(self, places: np.ndarray) -> Axis:
        if isinstance(self.labels, tuple):
            return Axis(self.name, tuple(self.labels[k] for k in places))
        return Axis(self.name, None if self.labels is None else self.labels[places])

    def has_labels_of(self, other: Axis) -> bool:
        if hasattr(self.labels, "equals") and hasattr(other.labels, "equals"):
            return bool(self.labels.equals(other.labels))
        return bool(self.plain().labels == other.plain().labels)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Axis) and self.name == other.name and self.has_labels_of(other)

    def __hash__(self) -> int:
        return hash(self.name)


def axes_of(given: UserData) -> tuple[Axis, ...]:
    """The axes of a `DataArray`, a dataframe or a series of pandas. Anything else has none."""
    if given is None or type(given) is np.ndarray:
        return ()
    if is_data_array(given):
        return tuple(Axis(name, given.indexes.get(name)) for name in given.dims)
    if columns.library_of(given) == "pandas" and hasattr(given, "iloc"):
        return tuple(Axis(None, labels) for labels in given.axes)
    return (Axis(), Axis(None, tuple(columns.names_in(given)))) if columns.is_frame(given) else ()


def is_list_of_series(given: object) -> bool:
    return isinstance(given, list | tuple) and len(given) > 0 and len(axes_of(given[0])) == 1


def is_data_array(given: object) -> bool:
    return hasattr(type(given), "dims") and hasattr(type(given), "variable")


def order_of(own: Axis, wanted: Axis, title: str, *, allows_more: bool = False) -> np.ndarray | None:
    """The places in `own` of the `wanted` labels; None if nothing has to move."""
    if own.labels is None or wanted.labels is None or own.has_labels_of(wanted):
        return None
    given, needed = own.plain().labels, wanted.plain().labels
    place = {label: k for k, label in enumerate(given)}
    is_unique = len(place) == len(given) and len(set(needed)) == len(needed)
    if is_unique and place.keys() >= set(needed) and (allows_more or len(given) == len(needed)):
        return np.array([place[label] for label in needed], np.int64)
    if own.is_default or wanted.is_default:
        return None
    along = "" if own.name is None else f" along {own.name!r}"
    raise ValueError(f"{title} has the labels {own.text}{along}, but needs {wanted.text}, once each; or {BY_POSITION}")


def reordered(given: UserData, axis: int, order: np.ndarray | None) -> UserData:
    if order is None:
        return given
    if is_data_array(given):
        return given.isel({given.dims[axis]: order})
    if columns.library_of(given) == "pandas":
        return given.take(order, axis % given.ndim)
    return given.select([columns.names_in(given)[k] for k in order])


class Matcher:
    """Lines inputs up with the axes that are known, and learns from each input what was not known before.

    Axes are numbered from the end, as broadcasting lines them up. `rows` is the observations' axis, or None.
    """

    def __init__(self, axes: Sequence[Axis], rows: int | None) -> None:
        self.known, self.rows = dict(enumerate(axes, -len(axes))), rows
        self.listed: list[Matcher] = []  # Where series come in a list, each has row labels of its own.

    @property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(self.known.get(k, Axis()) for k in range(min(self.known, default=0), 0))

    def match(self, given: UserData, title: str, *, may_move: bool = True) -> UserData:
        """`given`, laid out as the known axes are. Without `may_move`, input in another order is refused."""
        if is_list_of_series(given) and self.rows == -1:
            self.listed += [Matcher(self.axes[-1:], -1) for _ in given[len(self.listed) :]]
            return [matcher.match(series, title) for matcher, series in zip(self.listed, given, strict=False)]
        if not (own := axes_of(given)):
            return given
        places = self._places(own, title)
        is_whole = len(own) > 1 or self.rows is None  # Otherwise `given` is one series, which serves all fits.
        if is_whole and places != list(range(-len(own), 0)):
            if not may_move and places != sorted(places):
                names = [axis.name for axis in self.axes]
                raise ValueError(f"{title} has the dimensions {given.dims}, but was fitted as {names}; transpose it")
            if self.rows is not None and self.rows not in places:
                raise ValueError(f"{title} has the dimensions {given.dims}, none of which holds the observations")
            given = self._laid_out(given, dict(zip(places, given.dims, strict=True)))
        for place, axis in zip(places, own, strict=True):
            if (order := self._meet(place, axis, title)) is not None and not may_move:
                fitted = self.known[place].text
                raise ValueError(f"{title} has {axis.text}, but the fits are for {fitted}, in that order")
            given = reordered(given, place if is_whole else 0, order)
        return given

    def match_predictors(self, x: UserData, names: Collection[str], title: str = "x") -> UserData:
        """Of a mapping, only the predictors with those `names` are looked at."""
        if columns.is_frame(x):
            self._meet(self.rows or -1, axes_of(x)[0], title)
            return x
        if not isinstance(x, Mapping):
            return self.match(x, title)
        return {name: self.match(x[name], f"{title}[{name!r}]") if name in names else x[name] for name in x}

    def match_matrix(self, matrix: UserData, wanted: Axis) -> tuple[UserData, Axis]:
        """A design matrix with the `wanted` columns last and in order, and the axis of those columns."""
        if not (own := axes_of(matrix)):
            return matrix, wanted
        dims = {axis.name for axis in self.known.values()} - {None}
        others = [k for k, axis in enumerate(own) if axis.name not in dims]
        place = next((k for k in others if wanted.name is not None and own[k].name == wanted.name), max(others or [-1]))
        matrix = reordered(matrix, place, order_of(own[place], wanted, "X", allows_more=True))
        if is_data_array(matrix) and matrix.ndim > 1:
            if not matrix.shape[place]:
                raise ValueError(NO_COLUMNS)
            # Match one column, then lay the whole matrix out as that column.
            name = matrix.dims[place]
            column = self.match(matrix.isel({name: 0}, drop=True), "X")
            matrix = matrix.expand_dims([dim for dim in column.dims if dim not in matrix.dims])
            matrix = matrix.reindex_like(column, copy=False).transpose(*column.dims, name)
        elif len(own) > 1:
            self._meet(self.rows or -1, own[0], "X")
        return matrix, own[place] if wanted.labels is None else wanted

    def _places(self, own: Sequence[Axis], title: str) -> list[int]:
        by_name = {axis.name: place for place, axis in self.known.items() if axis.name is not None}
        if len(own) == 1 and self.rows is not None:
            if by_name.get(own[0].name, self.rows) != self.rows:
                raise ValueError(
                    f"{title} lies along {own[0].name!r}, which is not the axis of the observations; "
                    "set axis= to that one, or use mf.fit_along"
                )
            return [self.rows]
        if own[0].name is None:
            return list(range(-len(own), 0))
        # Other names take the places that have no name, from the end, and then further ones in front.
        free = (k for k in range(-1, -len(own) - len(self.axes) - 1, -1) if k not in by_name.values())
        return [by_name[axis.name] if axis.name in by_name else next(free) for axis in own[::-1]][::-1]

    def _laid_out(self, array: UserData, dims: dict[int, Hashable]) -> UserData:
        """`array` with its `dims` in their places, and a length of one along each axis that it lacks."""
        places = range(min(*dims, -len(self.axes)), 0)
        names = [dims.get(k) or self.known.get(k, Axis()).name or f"axis {k}" for k in places]
        return array.expand_dims([name for name in names if name not in array.dims]).transpose(*names)

    def _meet(self, place: int, own: Axis, title: str) -> np.ndarray | None:
        known = self.known.get(place, Axis())
        if None not in (known.name, own.name) and known.name != own.name:
            raise ValueError(
                f"{title} lies along {own.name!r}, but the observations lie along {known.name!r}; "
                f"rename it, or {BY_POSITION}"
            )
        name = own.name if known.name is None else known.name
        self.known[place] = Axis(name, own.labels if known.labels is None else known.labels)
        if place != self.rows:
            return order_of(own, known, title)
        for matcher in self.listed:
            matcher._meet(-1, own, title)
        # Between two of pandas' own inputs even the default numbering counts, as it does in pandas.
        may_differ = (own.is_default and known.name is not None) or (known.is_default and own.name is not None)
        if not (own.labels is None or known.labels is None or may_differ or own.has_labels_of(known)):
            raise ValueError(f"{title} and the other inputs have unequal indexes; align them, or {BY_POSITION}")
        return None
