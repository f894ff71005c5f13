"""A fit as a tidy table, with a row for each coefficient of each fit."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from manyfit import extras
from manyfit.inputs import columns
from manyfit.inputs.codes import Coded
from manyfit.status import Status
from manyfit.types import UserData

if TYPE_CHECKING:
    from manyfit.results.fit import Fit


def by_term(fit: "Fit", level: float) -> dict[str, np.ndarray]:
    """Each coefficient's statistics, as (..., p)."""
    low, high = np.moveaxis(np.asarray(fit.conf_int(level)), -1, 0)
    tests = {name: np.asarray(getattr(fit, name)) for name in ("coef", "stderr", "tvalue", "pvalue")}
    return tests | {"low": low, "high": high}


def tidy(fit: "Fit", level: float = 0.95, *, ignore_case: bool = False) -> dict[str, UserData]:
    """The columns by name. `ignore_case` is for files, whose readers often take Status and status for one name."""
    of_fit, of_term = np.indices((prod(fit.shape), len(fit.names))).reshape(2, -1)
    table = {
        "term": Coded(np.array(fit.names, object), of_term),
        **{name: values.flatten() for name, values in by_term(fit, level).items()},
        "nobs": np.ravel(fit.nobs)[of_fit].astype(np.int64),
        "r2": np.ravel(fit.r2)[of_fit],
        "status": Coded(np.array([status.name for status in Status], object), np.ravel(fit.status)[of_fit]),
    }
    labels: dict[str, UserData] = {}
    axes = fit._labels.along(fit.shape)
    for keys, places in zip(axes[::-1], np.unravel_index(of_fit, fit.shape or 1)[::-1], strict=False):
        names = _free_names(list(keys.as_given), [*table, *labels], str.casefold if ignore_case else str)
        labels = {names[name]: columns.taken(column, places) for name, column in keys.as_given.items()} | labels
    return labels | table


def _free_names(names: Sequence[str], taken: Sequence[str], fold: Callable[[str], str]) -> dict[str, str]:
    """A name for each key column: its own where that is free, or else with "_key" added until it is."""
    used, given, free = set(map(fold, taken)), set(map(fold, names)), {}
    for name in names:
        new = name
        while fold(new) in used or (new != name and fold(new) in given):
            new += "_key"
        free[name] = new
        used.add(fold(new))
    return free


def as_frame(table: dict[str, UserData], library: str | None) -> UserData:
    """A dataframe of `library`, or else of the first dataframe library that is installed."""
    library = library or next(filter(find_spec, columns.LIBRARIES), "pandas")
    module = extras.require(library, "tables")

    def native(column: UserData) -> UserData:
        if isinstance(column, Coded):  # Each library repeats a few texts faster than it would read them one by one.
            return columns.taken(native(column.labels), column.codes)
        if columns.library_of(column) == library:
            return column
        column = columns.as_array(column)
        values = column.tolist() if column.dtype == object else column
        return getattr(module, {"pandas": "Series", "polars": "Series", "pyarrow": "array"}[library])(values)

    data = {name: native(column) for name, column in table.items()}
    return module.table(data) if library == "pyarrow" else module.DataFrame(data)
