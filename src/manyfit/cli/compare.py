"""`manyfit compare`: the solvers side by side, on a file or on generated data."""

import argparse
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from manyfit.cli import loading, writing
from manyfit.frontends.table import arguments_of
from manyfit.runtime import progress
from manyfit.workflows.comparison import Comparison, compare

HELP = "race Cholesky, QR and gradient descent"
DESCRIPTION = "Race Cholesky, QR, and plain and accelerated gradient descent, on a file or on generated data."
MOST_VALUES = 2**28
GENERATED = {"fits": 5000, "rows": 50, "predictors": 3, "condition": 1e4, "seed": 0}
KEY = """
Steps, digits, excess error and condition are medians over the fits. Digits are those of a fit's worst
coefficient, against QR. The condition number κ is that of the matrix each solver works on: XᵀX as it
is for plain descent, XᵀX of standardised columns for Cholesky and gd, and its root for QR.
The steps of plain descent grow in proportion to κ, and with momentum to √κ."""


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, nargs="?", metavar="FILE", help="CSV, TSV or Parquet")
    parser.add_argument("formula", nargs="?", metavar="FORMULA", help='such as "y ~ poly(x, 2)"')
    loading.add_options(parser)
    add = parser.add_argument_group("without a file", f"By default: {GENERATED}").add_argument
    add("--fits", type=_between(int, 1, 10**8), help="how many regressions")
    add("--rows", type=_between(int, 3, 10**8), help="the rows of each")
    add("--predictors", type=_between(int, 1, 200), help="the predictors of each")
    worst = "the worst condition number of XᵀX; the fits' are spread evenly, in logarithm, from 1 to this"
    add("--condition", type=_between(float, 1, 1e24), help=worst)
    add("--seed", type=_between(int, 0, 2**63), help="of the random data")


def run(options: argparse.Namespace) -> None:
    sizes = {name: value for name in GENERATED if (value := getattr(options, name)) is not None}
    with writing.replacing(options.plot, "--plot", writing.PICTURES, options.file) as plot:
        comparison = _on_file(options, sizes) if options.file else _on_generated(options, sizes)
        if plot:
            writing.write_plot(comparison.plot(), plot)
    print(comparison, KEY, sep="\n")
    if plot:
        print(f"\nWrote {options.plot}")


def _on_file(options: argparse.Namespace, sizes: Mapping[str, float]) -> Comparison:
    if sizes:
        raise ValueError(f"--{min(sizes)} is for generated data")
    if not options.formula:
        raise ValueError('a FILE needs a FORMULA, such as "y ~ x"')
    table, account = loading.load(options)
    formula, x, y, basis, given = arguments_of(table, options.formula, options.by, options.weights, {})
    if len(formula.responses) > 1 or not given.pop("intercept"):
        raise ValueError("compare takes a formula with one response and an intercept")
    print(account, end="\n\n", flush=True)
    with progress.shown(sys.stderr.isatty()):
        return compare(x, y, basis, **given)


def _on_generated(options: argparse.Namespace, sizes: Mapping[str, float]) -> Comparison:
    sizes = {**GENERATED, **sizes}
    fits, rows, predictors, seed = (int(sizes[name]) for name in ("fits", "rows", "predictors", "seed"))
    condition = sizes["condition"]
    if given := [name for name in loading.FOR_FILES if getattr(options, name)]:
        raise ValueError(f"--{given[0]} needs a FILE and a FORMULA")
    if rows < predictors + 2:
        raise ValueError(f"--rows must be at least {predictors + 2} for {predictors} predictors and an intercept")
    if fits * rows * (predictors + 1) > MOST_VALUES:
        raise ValueError(f"that is {fits * rows * (predictors + 1):,} values; the limit is {MOST_VALUES:,}")
    print(f"{fits:,} fits of {rows:,} rows and {predictors} predictors, with κ from 1 to {condition:g}\n", flush=True)
    return compare(*generate(fits, rows, predictors, condition, seed))


def generate(fits: int, rows: int, predictors: int, condition: float, seed: int) -> tuple[loading.Table, np.ndarray]:
    """Centred predictors whose XᵀX / n has eigenvalues from 1 down to 1/κ, in random directions."""
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(fits, rows, predictors))
    orthonormal = np.linalg.qr(noise - noise.mean(1, keepdims=True))[0] * rows**0.5
    conditions = np.geomspace(condition, 1, fits)[:, None, None]
    spread = conditions ** -np.linspace(0.5, 0, predictors)
    X = orthonormal * spread @ np.linalg.qr(rng.normal(size=(fits, predictors, predictors)))[0]
    y = 1 + (X @ rng.normal(size=(fits, predictors, 1)))[..., 0] + 0.1 * rng.normal(size=(fits, rows))
    return {f"x{k}": np.ascontiguousarray(X[..., k]) for k in range(predictors)}, y


def _between(kind: type, least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) <= most:
            raise argparse.ArgumentTypeError(f"must be from {least:g} to {most:g}, got {text}")
        return value

    return number
