"""Opening a user's table: finding its header, and the columns that are wanted of it."""

import csv
import glob
import shutil
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from manyfit import extras
from manyfit.labels import nearest

SEPARATORS = (",", ";", "\t", "|")
MOST_TITLE_LINES = 1000
MOST_LINE = 2**22
SPARE_CELLS = 8  # Beyond the header's, where stray separators may leave empty ones.
END = "the last row"  # The reader drops, in silence, all that follows a quote which is never closed.
SPACES = " \t\n\u00a0\u202f\ufeff"


class Sheet(NamedTuple):
    """A DuckDB connection with the table `cells`, whose column k is the k-th of `names`."""

    connection: Any
    names: list[str]
    is_text: bool


def connect(folder: Path) -> Any:
    settings = {"autoinstall_known_extensions": False, "temp_directory": str(folder)}
    connection = extras.require("duckdb", "tables").connect(config=settings)
    connection.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")
    return connection


def open_sheet(path: Path, wanted: Callable[[Sequence[str]], list[str]], encoding: str, folder: Path) -> Sheet:
    """`wanted` takes the names in a header to those to read. `folder` is for scratch files."""
    connection = connect(folder)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".gz", ".zip"):
        raise ValueError(f"{path} is not CSV, TSV or Parquet; save or unpack it as one of those")
    if path.suffix.lower() in (".parquet", ".pq"):
        path.open("rb").close()
        source = connection.read_parquet(glob.escape(str(path.resolve())), hive_partitioning=False)
        names, places = _find(source.columns, wanted)
        source.select(", ".join(f"#{place + 1} as c{k}" for k, place in enumerate(places))).create("cells")
        return Sheet(connection, names, False)

    try:
        with path.open(encoding=encoding) as file, (folder / "rows").open("w", encoding="utf-8", newline="\n") as rows:
            separator, header = _header(
                islice(iter(lambda: file.readline(MOST_LINE), ""), MOST_TITLE_LINES), wanted([])
            )
            shutil.copyfileobj(file, rows)
            rows.write(f"\n{END}\n")
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text; name its encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from error
    names, places = _find(header, wanted)
    cells = {f"cell{k}": "varchar" for k in range(len(header) + SPARE_CELLS)}
    columns = ", ".join(f"{_trimmed(f'cell{place}')} as c{k}" for k, place in enumerate(places))
    beyond = ", ".join(list(cells)[max(k for k, name in enumerate(header, 1) if name) :])
    connection.execute(
        f"""create table cells as select {columns}, {_trimmed(f"concat({beyond})")} as beyond, cell0
        from read_csv($path, columns = $cells, delim = $separator, quote = '"', escape = '"', header = false,
            auto_detect = false, null_padding = true, parallel = false, hive_partitioning = false)
        where regexp_matches(concat({", ".join(cells)}), '[^' || $spaces || ']')""",
        {"path": glob.escape(str(folder / "rows")), "cells": cells, "separator": separator, "spaces": SPACES},
    )
    last = connection.execute("select rowid, cell0 from cells order by rowid desc limit 1").fetchone() or (-1, None)
    if last[1] != END:
        raise ValueError(
            f"{path} cannot be read: row {last[0] + 2:,} below the header opens a quote that is never closed"
        )
    connection.execute("delete from cells where rowid = ?", last[:1])
    if long := connection.execute(
        "select rowid + 1, beyond from cells where beyond != '' order by rowid limit 1"
    ).fetchone():
        raise ValueError(
            f"row {long[0]:,} below the header has more cells than the header, such as {long[1][:30]!r}; "
            f"a cell that holds {separator!r} must be in double quotes"
        )
    return Sheet(connection, names, True)


def _trimmed(cell: str) -> str:
    """SQL. Trimming is slow, so it is kept for the cells that need it."""
    has_space = " or ".join(f"contains({cell}, chr({ord(space)}))" for space in SPACES if space.isascii())
    return f"if({has_space} or strlen({cell}) > length({cell}), replace(trim({cell}, $spaces), chr(160), ' '), {cell})"


def _header(lines: Any, names: Sequence[str]) -> tuple[str, list[str]]:
    """The first line that holds all the names, under whichever separator; or else the nearest miss."""
    wanted, best = {name.casefold() for name in names}, ((-1, 0), ",", [""])
    for number, line in enumerate(lines):
        for separator in SEPARATORS:
            try:
                cells = [
                    cell.strip(SPACES)
                    for cell in next(csv.reader([line.lstrip("\ufeff")], delimiter=separator, skipinitialspace=True))
                ]
            except csv.Error:
                continue
            found = len(wanted & {cell.casefold() for cell in cells})
            if (score := (found, sum(map(bool, cells)) if found or number < 10 else 0)) > best[0]:
                best = (score, separator, cells)
        if best[0][0] == len(wanted):
            break
    if not any(best[2]):
        raise ValueError("the file is empty")
    return best[1:]


def _find(header: Sequence[str], wanted: Callable[[Sequence[str]], list[str]]) -> tuple[list[str], list[int]]:
    """Letter case counts only where it tells two columns apart."""
    named = {name.casefold(): name for name in wanted([])}
    spelled = [
        name if name in named.values() or named.get(name.casefold()) in header else named.get(name.casefold(), name)
        for name in header
    ]
    names = wanted([name for name in spelled if name])
    for name in names:
        if name not in spelled:
            known = [cell[:30] for cell in header[:20]]
            raise ValueError(
                f"the file has no column {name!r}{nearest(name, header) or f'; its header seems to be {known}'}"
            )
        if spelled.count(name) > 1:
            raise ValueError(f"the file has {spelled.count(name)} columns named {name!r}; rename all but one")
    return names, list(map(spelled.index, names))
