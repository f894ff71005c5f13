"""The arguments of a call, matched by their labels. `matching.py` has the rule."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from manyfit.inputs import columns
from manyfit.inputs.keys import Keys
from manyfit.inputs.matching import Axis, Matcher, axes_of, is_data_array, is_list_of_series
from manyfit.types import UserData

OF_ROWS = ("weights", "by", "times", "order")  # The options that have a value for each row.


class Matched(NamedTuple):
    x: UserData
    y: UserData
    options: dict[str, UserData]
    axes: tuple[Axis, ...] = ()  # The last axes of y, as many as any input has labels for.
    rows: int = -1  # The axis of the observations, counted from the end.
    columns: Axis = Axis()  # The columns of a design matrix.


def matched(
    x: UserData,
    y: UserData,
    options: Mapping[str, UserData],
    read: Collection[str] = (),
    *,
    is_matrix: bool = False,
    known: tuple[Axis, ...] = (),
) -> Matched:
    """`read` names the predictors that the basis reads, and `known` are the axes of earlier rows of the same fits.

    Matching twice changes nothing more.
    """
    options = dict(options)
    of_rows = {name: options[name] for name in OF_ROWS if options.get(name) is not None}
    names = () if is_matrix else names_in_use(x, read)
    parts = [*((x[name] for name in names) if names else [x]), y, *of_rows.values()]
    if not any(axes_of(part) or is_list_of_series(part) for part in parts) and not isinstance(
        options.get("by"), Mapping
    ):
        return Matched(x, y, options, known)

    if columns.is_frame(y):
        _check_frame(x, y, options)
        options["axis"] = 0
    if is_data_array(y) and not known:
        y = _with_all_dims(y, parts, x if is_matrix else None, options)
    ndim, axis = max(_ndim(y), 1), options.get("axis", -1)
    rows = axis % ndim - ndim if isinstance(axis, int | np.integer) else -1  # A bad axis is refused later.

    matcher, of_matrix = Matcher(known, rows), Axis()
    y = matcher.match(y, "y")
    if is_matrix:
        x, of_matrix = matcher.match_matrix(x, Axis())
    else:
        x = matcher.match_predictors(x, names)
    for name, given in of_rows.items():
        options[name] = match_keys(matcher, given) if name == "by" else matcher.match(given, name)
    return Matched(x, y, options, matcher.axes, rows, of_matrix)


def match_keys(matcher: Matcher, by: UserData) -> UserData:
    """Keys may be a mapping or a frame of several columns, as predictors may."""
    return matcher.match_predictors(by, names_in_use(by, ()), "by")


def of_batch(axes: tuple[Axis, ...], rows: int) -> tuple[Axis, ...]:
    """`axes` without the axis of the observations."""
    return tuple(axis for place, axis in enumerate(axes, -len(axes)) if place != rows)


def for_each_fit(given: UserData, name: str, axes: tuple[Axis, ...], keys: Keys | None = None) -> UserData:
    """Match an option with a value for each fit, such as a penalty. `keys` label a first axis, before `axes`."""
    if not (own := axes_of(given)):
        return given
    if keys is not None:
        levels = getattr(own[0].labels, "names", ())
        if len(levels) > 1 and set(levels) == set(keys.parts) and not is_data_array(given):
            given = given.reorder_levels(list(keys.parts))
        axes = (Axis(None, tuple(keys.places)), *axes)
    return Matcher(axes, None).match(given, name)


def names_in_use(x: UserData, read: Collection[str]) -> Collection[str]:
    """The names in a mapping `x` that the basis reads: all of them, if the basis names none."""
    if not isinstance(x, Mapping):
        return ()
    return [name for name in read if name in x] or list(x)


def _ndim(y: UserData) -> int:
    if isinstance(y, list | tuple):
        return 1 + (_ndim(y[0]) if y else 0)
    return len(axes_of(y)) or getattr(getattr(y, "array", y), "ndim", 1)


def _check_frame(x: UserData, y: UserData, options: Mapping[str, UserData]) -> None:
    if options.get("by") is not None or options.get("axis", 0) != 0:
        raise ValueError("a dataframe y has one series in each column, so it takes no by= or axis=; see mf.fit_table")
    if columns.is_frame(x) and set(columns.names_in(x)) == set(columns.names_in(y)):
        raise ValueError(
            "x and y have the same columns, and each column of y would be fitted on all of x. "
            "To pair them, pass x.to_numpy() and y.to_numpy() with axis=0"
        )


def _with_all_dims(y: UserData, parts: list[UserData], matrix: UserData, options: dict[str, UserData]) -> UserData:
    """y, with a length of one along the dimensions that only other inputs have. This sets `axis` too.

    Unless `axis` says otherwise, the observations lie along any input that has only one dimension.
    """
    all_dims = [list(part.dims) for part in parts if is_data_array(part) and part is not y]
    if is_data_array(matrix) and (others := [name for name in matrix.dims if name not in y.dims]):
        all_dims[0].remove(others[-1])  # The dimension of the matrix's columns.
    if "axis" not in options:
        along = next((dims[0] for dims in all_dims if len(dims) == 1 and dims[0] in y.dims), None)
        options["axis"] = -1 if along is None or along == y.dims[-1] else y.dims.index(along)
    more = list(dict.fromkeys(name for dims in all_dims if len(dims) > 1 for name in dims if name not in y.dims))
    if more and isinstance(options["axis"], int | np.integer) and options["axis"] >= 0:
        options["axis"] += len(more)
    return y.expand_dims(more) if more else y
