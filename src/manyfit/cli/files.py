"""Opening a user's table, and cutting its text into rows and cells."""

import glob
import re
import shutil
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from manyfit import extras
from manyfit.cli import header, totals
from manyfit.cli.header import SPACES, Wanted
from manyfit.cli.sheet import Sheet

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

QUOTES = ("plain", "multiline")
MOST_TITLE_LINES = 1000
MOST_LINE = 2**22
SPARE_CELLS = 8  # Beyond the header's, where stray separators may leave empty ones.
END = "the last row"  # A sentinel row: DuckDB silently drops all that follows a quote which is never closed.
NO_CELL = "\r"  # DuckDB's text for a null. The scratch copy has no carriage return, so only absent cells are null.
NUMBER = re.compile(r"\W*\d[\d\W]*([eE][-+]?\d+)?\W*")
QUOTE_CURE = "pass --quotes plain if the file's quotes are ordinary characters"


def connect(folder: Path) -> "DuckDBPyConnection":
    settings = {"autoinstall_known_extensions": False, "temp_directory": str(folder)}
    connection = extras.require("duckdb", "tables").connect(config=settings)
    connection.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")
    return connection


def open_sheet(path: Path, wanted: Wanted, encoding: str, quotes: str | None, folder: Path) -> Sheet:
    """`quotes` is one of `QUOTES`, if the user has said. `folder` is for scratch files."""
    connection = connect(folder)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".gz", ".zip"):
        raise ValueError(f"{path} is not CSV, TSV or Parquet; save or unpack it as one of those")
    if path.suffix.lower() in (".parquet", ".pq"):
        path.open("rb").close()
        source = connection.read_parquet(glob.escape(str(path.resolve())), hive_partitioning=False)
        names, places = header.places_of(source.columns, wanted)
        source.select(", ".join(f"#{place + 1} as c{k}" for k, place in enumerate(places))).create("cells")
        texts = [f"c{k}" for k, place in enumerate(places) if str(source.types[place]) == "VARCHAR"]
        return Sheet(connection, names, None, _rows(connection, totals.has_label(texts)), [])

    try:
        with path.open(encoding=encoding) as file, (folder / "rows").open("w", encoding="utf-8", newline="\n") as rows:
            lines = islice(iter(lambda: file.readline(MOST_LINE), ""), MOST_TITLE_LINES)
            separator, titles = header.find(lines, wanted([]), quotes != "plain")
            shutil.copyfileobj(file, rows)
            rows.write(f"\n{END}\n")
    except UnicodeError as error:
        cure = "name its encoding, as in --encoding cp1252 or --encoding utf-16"
        raise ValueError(f"{path} is not {encoding} text; {cure}") from error
    names, places = header.places_of(titles, wanted)
    width = max(k for k, title in enumerate(titles, 1) if title)
    cells = [f"cell{k}" for k in range(len(titles) + SPARE_CELLS)]
    columns = ", ".join(f"{_trimmed(cells[place])} as c{k}" for k, place in enumerate(places))
    is_filled = "cell0 >= '!' and cell0 < '~'"  # A first cell that starts with a visible character spares the search.
    count = " ".join(f"when {cell} is null then {k}" for k, cell in list(enumerate(cells))[width - 1 :])
    connection.execute(
        f"""create table cells as select {columns}, {_trimmed(f"concat({', '.join(cells[width:])})")} as beyond,
            cell0 = '{END}' as is_end, {totals.has_label(["line"])} as is_total,
            case {count} else {len(cells)} end as width,
            if(contains(line, chr(10)), concat_ws($separator, {", ".join(cells)}), null) as lines
        from (select *, concat_ws('{totals.BETWEEN}', {", ".join(cells[:width])}) as line from read_csv(
            $path, columns = $cells, delim = $separator, quote = $quote, escape = $quote, nullstr = $null,
            header = false, auto_detect = false, null_padding = true, parallel = false, hive_partitioning = false))
        where if({is_filled}, true, regexp_matches(concat({", ".join(cells)}), '[^' || $spaces || ']'))""",
        {
            "path": glob.escape(str(folder / "rows")),
            "cells": dict.fromkeys(cells, "varchar"),
            "separator": separator,
            "quote": "" if quotes == "plain" else '"',
            "null": NO_CELL,
            "spaces": SPACES,
        },
    )
    last = connection.execute("select rowid, is_end from cells order by rowid desc limit 1").fetchone() or (-1, False)
    if not last[1]:
        row = f"row {last[0] + 2:,} below the header"
        raise ValueError(f"{path} cannot be read: {row} opens a quote that is never closed; {QUOTE_CURE}")
    connection.execute("delete from cells where rowid = ?", last[:1])
    if quotes is None:
        _refuse_swallowed_rows(connection, separator, width, places)
    notices = _check_widths(connection, separator, width)
    return Sheet(connection, names, separator, _rows(connection, "is_total"), notices)


def _refuse_swallowed_rows(connection: "DuckDBPyConnection", separator: str, width: int, places: Sequence[int]) -> None:
    """Two stray quotes make one cell of all that is between them. Its lines, unlike a note's, each look like a row."""
    spanning = connection.execute("select rowid + 1, lines from cells where lines is not null order by rowid")
    for row, text in spanning.fetchall():
        lines = [line.split(separator) for line in text.split("\n")]
        # The first and last lines of a note share its row's other cells, so only a full set of cells counts there.
        least = [width, *[max(places) + 1] * (len(lines) - 2), width]
        long = [cells for cells, count in zip(lines, least, strict=True) if len(cells) >= count]
        if sum(any(NUMBER.fullmatch(cells[place]) for place in places) for cells in long) > 1:
            raise ValueError(
                f"row {row:,} below the header has a quote that makes one row of {len(lines):,} lines, which look "
                f"like rows of their own; {QUOTE_CURE}, or --quotes multiline if that is one cell"
            )


def _check_widths(connection: "DuckDBPyConnection", separator: str, width: int) -> list[str]:
    """Refuses a row with text beyond the header's cells, and gives a notice of rows whose cells may have shifted."""
    query = "select rowid + 1, beyond from cells where beyond != '' order by rowid limit 1"
    if long := connection.execute(query).fetchone():
        raise ValueError(
            f"row {long[0]:,} below the header has more cells than the header, such as {long[1][:30]!r}; "
            f"a cell that holds {separator!r} must be in double quotes"
        )
    query = "select width, count(*), min(rowid) + 1 from cells group by width order by count(*) desc, width"
    counts = connection.execute(query).fetchall()
    usual = next((cells for cells, _, _ in counts if cells >= width), width)
    return [
        f"{count:,} of the rows, first row {row:,} below the header, {'has' if count == 1 else 'have'} "
        + ("fewer cells than the header" if cells < width else "another number of cells than the rest")
        + "; cells are taken from the left, so check that none has shifted"
        for cells, count, row in counts
        if cells != usual
    ]


def _rows(connection: "DuckDBPyConnection", condition: str) -> np.ndarray:
    return np.asarray(connection.execute(f"select rowid from cells where {condition}").fetchnumpy()["rowid"])


def _trimmed(cell: str) -> str:
    """SQL for the cell without outer spaces. Trimming is slow, so it is kept for the cells that need it."""
    has_space = " or ".join(f"contains({cell}, chr({ord(space)}))" for space in SPACES if space.isascii())
    return f"if({has_space} or strlen({cell}) > length({cell}), replace(trim({cell}, $spaces), chr(160), ' '), {cell})"
