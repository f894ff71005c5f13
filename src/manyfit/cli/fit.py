"""`manyfit fit`: a formula on a file."""

import argparse
import sys
from math import prod
from pathlib import Path

import numpy as np

from manyfit.cli import loading, writing
from manyfit.frontends.table import fit_table_quietly
from manyfit.results import frames, printing, probability
from manyfit.status import tally

HELP = "fit a formula to a file"
DESCRIPTION = "Fit a formula to each group of a file."
EDGE_ROWS = 10  # How many of the first fits, and of the last, are printed.


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="CSV, TSV or Parquet")
    parser.add_argument("formula", metavar="FORMULA", help='such as "log(y) ~ x + poly(z, 2) + categorical(c)"')
    loading.add_options(parser)
    parser.add_argument("--out", type=Path, metavar="FILE", help="write every coefficient, as .csv, .tsv or .parquet")


def run(options: argparse.Namespace) -> None:
    from rich.console import Console

    with (
        writing.replacing(options.plot, "--plot", writing.PICTURES, options.file) as plot,
        writing.replacing(options.out, "--out", writing.TABLES, options.file) as out,
    ):
        with Console(stderr=True).status("Reading"):
            probability.prepare()  # Reading leaves a core free.
            table, account = loading.load(options)
        fit = fit_table_quietly(table, options.formula, options.by, options.weights, progress=sys.stderr.isatty())
        if out:
            writing.write_table(frames.tidy(fit, ignore_case=True), out)
        if plot:
            writing.write_plot(fit.plot(table), plot)
    print(account)
    if 0 < prod(fit.shape) <= printing.MOST_SUMMARIES:
        print(f"Statuses: {tally(np.asarray(fit.status))}\n\n{fit.summary()}")
    else:
        print(printing.table(fit, EDGE_ROWS))
    for path in filter(None, (options.out, options.plot)):
        print(f"Wrote {path}")
