"""From a file and a formula on the command line to the table that they need."""

import argparse
import codecs
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from manyfit import extras
from manyfit.cli import dates, files, totals
from manyfit.cli.cells import MISSING, Cells
from manyfit.cli.sheet import Sheet
from manyfit.frontends.formula import Formula
from manyfit.inputs import codes
from manyfit.inputs.columns import Dictionary
from manyfit.inputs.floats import as_floats
from manyfit.tables import printable

Table = dict[str, np.ndarray | Dictionary]
FOR_FILES = ("by", "weights", "decimal", "dates", "century", "zone", "number", "na", "quotes", "totals")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--by", action="append", default=[], metavar="COLUMN", help="one fit per key; may be repeated")
    parser.add_argument("--weights", metavar="COLUMN", help="inverse variances")
    add = parser.add_argument_group("for a file that could be read in more than one way").add_argument
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--dates", choices=list(dates.ORDERS), help="the order of day, month and year")
    add("--century", type=_year, metavar="YEAR", help="the first of the hundred years that two-digit years fall in")
    add("--zone", type=_zone, action="append", metavar="NAME=OFFSET", help="such as BST=+01:00; may be repeated")
    add("--number", action="append", metavar="COLUMN", help="a column whose numbers look like dates, as 20300131 does")
    add("--na", action="append", metavar="TEXT", help="a text that stands for a missing value")
    add("--quotes", choices=files.QUOTES, help="whether quotes are plain characters, or enclose cells of many lines")
    add("--totals", choices=["drop", "keep"], help="what to do with rows that look like totals")
    add("--encoding", type=_encoding, default="utf-8", help="such as cp1252 or utf-16")


def load(options: argparse.Namespace) -> tuple[Table, str]:
    """The columns in use, by the names that the command gives them, and a line on the rows that they leave out."""
    named = [*options.by, *[options.weights] * (options.weights is not None)]

    def formula_for(header: Sequence[str]) -> Formula:
        return Formula.of(options.formula, [name for name in header if name not in named])

    def wanted(header: Sequence[str]) -> list[str]:
        return list(dict.fromkeys([*options.by, *formula_for(header).columns, *named]))

    wanted([])  # A mistake in the formula shows before the file is read.
    with TemporaryDirectory() as folder:
        try:
            sheet = files.open_sheet(options.file, wanted, options.encoding, options.quotes, Path(folder))
            table, numeric = _columns(sheet, formula := formula_for(sheet.names), options)
            sheet.connection.close()
        except extras.require("duckdb", "tables").Error as error:
            lines = str(error).splitlines()
            cause = next((line for line in lines if "quote" in line or "Expected" in line), lines[0])
            cure = f"; {files.QUOTE_CURE}" * ("quote" in cause)
            raise ValueError(f"{options.file} cannot be read: {cause.rstrip('.')}{cure}") from error

    if options.na is None:
        sheet.notices.extend(_missing_as_names(table, formula.levels_given()))
    gaps = _gaps(table, numeric, options.weights)
    is_total = _totals(table, formula, sheet.totals, np.logical_or.reduce(list(gaps.values())))
    if options.totals == "drop":
        is_total[sheet.totals] = True
        gaps = {"of totals": is_total} | gaps
        table = {name: _kept(column, ~is_total) for name, column in table.items()}
    elif options.totals is None and (count := int(is_total.sum())):
        sheet.notices.append(
            f"row {is_total.argmax() + 1:,} below the header{f' (and {count - 1:,} more)' * (count > 1)} looks like "
            "totals, and is fitted as data; pass --totals drop to leave such rows out, or --totals keep to fit them"
        )
    account = _account(gaps)
    for notice in sheet.notices:
        print(printable(notice), file=sys.stderr)
    return table, account


def _columns(sheet: Sheet, formula: Formula, options: argparse.Namespace) -> tuple[Table, set[str]]:
    """The table, and which of its columns hold numbers or dates."""
    levels = formula.levels_given()
    numbered = [name for name, given in levels.items() if given and not isinstance(given[0], str)]
    numeric = {options.weights, *formula.numeric(), *numbered}
    if options.totals == "drop":  # The word "Total" may stand in a column of numbers.
        blank = ", ".join(f"c{k} = null" for k in range(len(sheet.names)))
        query = f"update cells set {blank} where rowid in (select unnest(?::bigint[]))"
        sheet.connection.execute(query, [sheet.totals.tolist()])
    conventions = dates.Conventions(options.dates, options.century, dict(options.zone or []))
    undated = [*(options.number or []), *levels]  # Levels that are numbers are codes, whatever they look like.
    cells = Cells(sheet, numeric, options.decimal, conventions, options.na or [], undated)
    table = {n: cells.numbers(n) if n in numeric else cells.labels(n, levels.get(n) or ()) for n in sheet.names}
    return table, numeric


def _kept(column: np.ndarray | Dictionary, rows: np.ndarray) -> np.ndarray | Dictionary:
    return replace(column, places=column.places[rows]) if isinstance(column, Dictionary) else column[rows]


def _missing_as_names(table: Table, with_levels: Collection[str]) -> list[str]:
    """Notices of keys and levels such as NA, which may be names. As a level, NA would alter the other coefficients."""
    notices = []
    for name, column in table.items():
        for text in column.values if isinstance(column, Dictionary) else ():
            if text and text.lower() in MISSING:
                typed = text if text.isalpha() else f"'{text}'"
                message = f"column {name!r} holds {text!r}; pass --na {typed} if that is a missing value, "
                message += "or --na '' if it is a name"
                if text == "NA" and name in with_levels:
                    raise ValueError(message)
                notices.append(f"{message}, as it is taken to be here")
    return notices


def _gaps(table: Table, numeric: Collection[str], weights: str | None) -> dict[str, np.ndarray]:
    """Which rows are left out, by reason."""
    gaps = {}
    for name, column in table.items():
        is_gap = np.isnan(as_floats(column, name)) if name in numeric else codes.encode(column, name).codes < 0
        gaps[f"with no {name}"] = is_gap
    if weights is not None:
        gaps["of weight 0"] = as_floats(table[weights], weights) == 0
    return gaps


def _totals(table: Table, formula: Formula, labelled: np.ndarray, is_out: np.ndarray) -> np.ndarray:
    """Which of the rows that would be fitted look like totals."""
    is_total, used = np.zeros(len(is_out), bool), np.flatnonzero(~is_out)
    is_total[labelled] = True
    arrays = {name: c for name, c in table.items() if name in formula.numeric() and isinstance(c, np.ndarray)}
    is_total[totals.by_sums(arrays, formula.responses, {*used[:1], *used[-1:]})] = True
    return is_total & ~is_out


def _account(gaps: Mapping[str, np.ndarray]) -> str:
    is_out, reasons = np.zeros(len(next(iter(gaps.values()))), bool), []
    for reason, is_gap in gaps.items():
        if count := np.count_nonzero(is_gap & ~is_out):
            reasons.append(f"{count:,} {reason}")
        is_out |= is_gap
    if not len(is_out):
        raise ValueError("the file has no rows below its header")
    if is_out.all():
        raise ValueError(f"no row can be used: there are {', '.join(reasons)}")
    return f"Read {len(is_out):,} rows; left out {f'{is_out.sum():,}: ' + ', '.join(reasons) if reasons else 'none'}."


def _year(text: str) -> int:
    if not (text.isdecimal() and len(text) == 4 and 1000 <= int(text) <= 9900):
        raise argparse.ArgumentTypeError(f"must be a year such as 1900, 1950 or 2000, got {text!r}")
    return int(text)


def _zone(text: str) -> tuple[str, int]:
    name, _, offset = text.rpartition("=")
    if not name or (minutes := dates.minutes_east(offset)) is None:
        raise argparse.ArgumentTypeError(f"must be a name and its offset from UTC, such as BST=+01:00, got {text!r}")
    return name.upper(), minutes


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise argparse.ArgumentTypeError(f"there is no encoding {name!r}") from None
