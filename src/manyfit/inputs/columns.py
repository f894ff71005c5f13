"""The dataframes and columns of pandas, polars and Arrow, as NumPy arrays. No such library is imported here."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from types import ModuleType

import numpy as np

from manyfit import extras
from manyfit.inputs.labels import has_zone
from manyfit.types import Label, UserData

LIBRARIES = ("pandas", "polars", "pyarrow")


@dataclass(frozen=True)
class Dictionary:
    """A column as places among its distinct values."""

    values: np.ndarray
    places: np.ndarray  # -1 for a missing value.
    is_ordered: bool  # The order of `values` is the column's own.


def library_of(given: object) -> str | None:
    return _library_of_type(type(given))  # type: ignore[arg-type]


@cache
def _library_of_type(kind: type) -> str | None:
    if not (hasattr(kind, "__len__") or hasattr(kind, "columns")):  # One value, such as a Timestamp, is no column.
        return None
    roots = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next((root for root in roots if root in LIBRARIES), None)


def is_frame(given: object) -> bool:
    return hasattr(type(given), "columns") and library_of(given) is not None


def names_in(frame: UserData) -> list[Label]:
    if hasattr(type(frame), "collect"):
        raise TypeError("the table is lazy; pass table.collect()")
    return list(frame.column_names if library_of(frame) == "pyarrow" else frame.columns)


def as_mapping(given: UserData) -> UserData:
    """A dataframe's columns by name. Anything else stays as it is."""
    return _Columns(given) if is_frame(given) else given


class _Columns(Mapping[str, UserData]):
    def __init__(self, frame: UserData) -> None:
        self.frame, self.names = frame, list(map(str, names_in(frame)))

    def __getitem__(self, name: str) -> UserData:
        if name not in self.names:
            raise KeyError(name)
        if self.names.count(name) > 1:
            raise ValueError(f"the table has {self.names.count(name)} columns named {name!r}")
        return self.frame[names_in(self.frame)[self.names.index(name)]]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def narwhals() -> ModuleType:
    return extras.require("narwhals.stable.v2", "tables")


def _has_extension_type(column: UserData) -> bool:
    return library_of(column) == "pandas" and not isinstance(column.dtype, np.dtype)


def as_series(column: UserData) -> UserData:
    """Narwhals' view of a column, or None for what NumPy reads rightly by itself."""
    library = library_of(column)
    if library == "pandas" and not (_has_extension_type(column) and hasattr(column, "iloc") and find_spec("narwhals")):
        return None
    if library == "pyarrow" and not hasattr(column, "chunks"):
        column = extras.require("pyarrow", "tables").chunked_array([column])
    return library and narwhals().from_native(column, series_only=True)


def as_array(column: UserData, *, as_numbers: bool = False) -> np.ndarray:
    """Times are in UTC, and gaps among integers are masked. `as_numbers` allows floats for decimals and flags."""
    if (series := as_series(column)) is None:
        is_nullable = _has_extension_type(column) and getattr(column.dtype, "kind", "") in ("i", "u", "b")
        return np.asarray(column.astype(object)) if is_nullable else np.asanyarray(column)
    nw, dtype = narwhals(), series.dtype
    if getattr(dtype, "time_zone", None):
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    elif dtype == nw.Date:
        return np.asarray(series.cast(nw.Datetime("ms")).to_numpy()).astype("datetime64[D]")
    elif as_numbers and dtype in (nw.Decimal, nw.Boolean):
        series = series.cast(nw.Float64)
    elif dtype.is_integer() and series.null_count():
        filled, missing = series.fill_null(0).to_numpy(), series.is_null().to_numpy()
        is_short = as_numbers and filled.min() > -(2**53) and filled.max() < 2**53
        return np.where(missing, np.nan, filled) if is_short else np.ma.array(filled, mask=missing)
    return np.asarray(series.to_numpy())


def as_dictionary(column: UserData) -> Dictionary | None:
    """A column of categories or of text, encoded by its own library's hashing. None for any other column."""
    if isinstance(column, Dictionary):
        return column
    array: UserData = getattr(column, "array", column)  # What a series or an index of pandas holds.
    if hasattr(getattr(column, "dtype", None), "pyarrow_dtype"):
        column = array.__arrow_array__()
    library = library_of(column)
    if library == "pandas":
        if hasattr(array, "categories"):
            return Dictionary(as_array(array.categories), np.asarray(array.codes), True)
        if column.dtype.kind not in "OU":
            return None
        places, values = column.factorize()
        is_exact = column.dtype != object or not any(map(has_zone, values))
        return Dictionary(np.asarray(values, object), places, False) if is_exact else None
    if library is None or not (has_categories(column) or as_series(column).dtype == narwhals().String):
        return None
    if library == "pyarrow":
        encoded = as_series(column).to_native().dictionary_encode().unify_dictionaries().combine_chunks()
        places = encoded.indices.cast("int64").fill_null(-1).to_numpy()
        return Dictionary(as_array(encoded.dictionary), places, has_categories(column))
    is_ordered = as_series(column).dtype == narwhals().Enum
    column = column if is_ordered else as_series(column).cast(narwhals().Categorical).to_native()
    # Polars numbers the categories of all columns together.
    distinct, physical = column.unique().drop_nulls(), column.to_physical().cast(int).fill_null(-1).to_numpy()
    order = np.argsort(numbers := distinct.to_physical().to_numpy())
    places = np.full(int(numbers.max(initial=0)) + 2, -1)
    places[numbers[order]] = np.arange(len(order))
    return Dictionary(distinct.cast(str).to_numpy()[order], places[physical], is_ordered)


def has_categories(column: UserData) -> bool:
    if library_of(column) == "pandas":
        return bool(column.dtype.name.startswith(("category", "dictionary<")))
    return (series := as_series(column)) is not None and series.dtype in (narwhals().Categorical, narwhals().Enum)


def taken(column: UserData, rows: np.ndarray) -> UserData:
    """The given `rows`, in a column of the same kind."""
    column = column.array if library_of(column) == "pandas" and hasattr(column, "array") else column
    return column.take(rows) if library_of(column) in ("pandas", "pyarrow") else column[rows]
