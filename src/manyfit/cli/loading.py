"""From a file and a formula on the command line to the table that they need."""

import argparse
import codecs
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from manyfit import extras
from manyfit.batching import codes
from manyfit.batching.floats import as_floats
from manyfit.cli import files
from manyfit.cli.cells import ORDERS, Cells
from manyfit.frontends.formula import Formula


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--by", action="append", default=[], metavar="COLUMN", help="one fit per key; may be repeated")
    parser.add_argument("--weights", metavar="COLUMN", help="inverse variances")
    reading = parser.add_argument_group("for a file that could be read in more than one way")
    reading.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    reading.add_argument("--dates", choices=list(ORDERS), help="the order of day, month and year")
    reading.add_argument("--na", action="append", metavar="TEXT", help="a text that stands for a missing value")
    reading.add_argument("--encoding", type=_encoding, default="utf-8", help="such as cp1252 or utf-16")


def load(options: argparse.Namespace) -> tuple[dict[str, Any], str]:
    """The columns in use, by the names that the command gives them, and a line on the rows that they leave out."""
    named = [*options.by, *[options.weights] * (options.weights is not None)]

    def formula_for(header: Sequence[str]) -> Formula:
        return Formula.of(options.formula, [name for name in header if name not in named])

    def wanted(header: Sequence[str]) -> list[str]:
        return list(dict.fromkeys([*options.by, *formula_for(header).columns, *named]))

    wanted([])  # A mistake in the formula shows before the file is read.
    with TemporaryDirectory() as folder:
        try:
            sheet = files.open_sheet(options.file, wanted, options.encoding, Path(folder))
            formula, cells = formula_for(sheet.names), Cells(sheet, options.decimal, options.dates, options.na or [])
            levels = formula.levels_given()
            numeric = {
                options.weights,
                *formula.numeric(),
                *(n for n in levels if levels[n] and not isinstance(levels[n][0], str)),
            }
            table = {name: cells.numbers(name) if name in numeric else cells.labels(name) for name in sheet.names}
            sheet.connection.close()
        except extras.require("duckdb", "tables").Error as error:
            cause = next(
                (line for line in str(error).splitlines() if "quote" in line or "Expected" in line), str(error)
            )
            raise ValueError(f"{options.file} cannot be read: {cause.splitlines()[0]}") from error

    for name in table.keys() - numeric if options.na is None else ():
        if "NA" in map(str, codes.encode(table[name], name).labels):
            message = f"column {name!r} holds 'NA'; pass --na NA if that is a missing value, or --na '' if it is a name"
            if name in levels:
                raise ValueError(message)
            print(f"{message}, as it is taken to be here", file=sys.stderr)
    return table, _account(table, numeric, options.weights)


def _account(table: dict[str, Any], numeric: set[str], weights: str | None) -> str:
    gaps = {
        f"with no {name}": np.isnan(as_floats(column, name))
        if name in numeric
        else codes.encode(column, name).codes < 0
        for name, column in table.items()
    }
    if weights is not None:
        gaps["of weight 0"] = as_floats(table[weights], weights) == 0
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


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise argparse.ArgumentTypeError(f"there is no encoding {name!r}") from None
