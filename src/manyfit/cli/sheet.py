"""A user's table once it is open, and the queries that its readers make of one column."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


class Sheet(NamedTuple):
    """A DuckDB connection with the table `cells`, whose column ck is the k-th of `names`."""

    connection: "DuckDBPyConnection"
    names: list[str]
    separator: str | None  # None for Parquet.
    totals: np.ndarray  # The rows, counted from 0, in which some cell is a word such as "Total".
    notices: list[str]  # What the user should check; each reader may add to them.


class Found(NamedTuple):
    row: int  # Counted from 1.
    cell: str
    text: str


@dataclass(frozen=True)
class Column:
    """`source` is SQL for a table of `place`, the row from 1; `cell`, as written; and `text`, null where missing."""

    sheet: Sheet
    name: str
    source: str

    def fetch(self, expression: str) -> np.ndarray:
        """Masked where the expression is null."""
        query = f"select {expression} as value from {self.source}"
        return np.asanyarray(self.sheet.connection.execute(query).fetchnumpy()["value"])

    def first(self, condition: str) -> Found | None:
        """The first row that is not missing and meets the condition. The search ends there."""
        query = f"select place, cell, text from {self.source} where text is not null and ({condition}) limit 1"
        found = self.sheet.connection.execute(query).fetchone()
        return Found(*found) if found else None

    def rewritten(self, text: str) -> "Column":
        """With that SQL in place of `text`. Messages still show the cell as it is written."""
        return replace(self, source=f"(select place, cell, {text} as text from {self.source})")

    def holds(self, found: Found) -> str:
        """The start of a message."""
        return f"column {self.name!r} holds {found.cell[:50]!r} in row {found.row:,} below the header"


def literal(text: str) -> str:
    """The text as SQL."""
    return "'" + text.replace("'", "''") + "'"
