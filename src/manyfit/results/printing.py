"""A fit as a short table."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from manyfit.status import Status, tally
from manyfit.tables import lines_of

EDGE_ROWS = 3
MOST_COLUMNS = 6
MOST_SUMMARIES = 4


class Text(str):
    """Shows as it prints, at a prompt too."""

    def __repr__(self) -> str:
        return str(self)


def rows_to_show(shape: tuple[int, ...]) -> np.ndarray:
    """The first and last few fits, as flat indexes."""
    fits = prod(shape)
    return np.arange(fits) if fits <= 2 * EDGE_ROWS + 1 else np.r_[:EDGE_ROWS, fits - EDGE_ROWS : fits]


def table(names: Sequence[str], status: np.ndarray, shown: np.ndarray, columns: Mapping[Any, np.ndarray]) -> str:
    """`columns` has the fits that are `shown`: each coefficient under its position, then named statistics."""
    count = "1 fit" if status.size == 1 else f"{status.size:,} fits"
    title = f"Fit: {count}" + f" of shape {status.shape}" * (status.ndim > 1) + f", {tally(status)}" * (status.size > 0)
    places: Any = np.column_stack(np.unravel_index(shown, status.shape)) if status.ndim else [[]]
    cells = [["", *(",".join(map(str, place)) for place in places)]]
    for key, values in columns.items():
        if isinstance(key, str) or key < MOST_COLUMNS:
            cells.append([key if isinstance(key, str) else names[key], *cells_of(values)])
        elif key == MOST_COLUMNS:
            cells.append([f"({len(names) - key} more)", *["..."] * len(values)])
    cells.append(["status", *(Status(value).name for value in status.ravel()[shown])])
    lines = lines_of(cells)
    if len(shown) < status.size:
        lines.insert(1 + EDGE_ROWS, "...")
    return "\n".join([title, *lines])


def summary(fit: Any, level: float) -> Text:
    if not 0 < prod(fit.shape) <= MOST_SUMMARIES:
        return Text(_spread(fit, level))
    return Text("\n\n".join(_one(fit[index], index, level) for index in np.ndindex(fit.shape)))


def _one(fit: Any, index: tuple[int, ...], level: float) -> str:
    low, high = np.asarray(fit.conf_int(level)).T
    columns = {"coef": fit.coef, "stderr": fit.stderr, "t": fit.tvalue, "p": fit.pvalue}
    columns |= {f"{50 - 50 * level:g}%": low, f"{50 + 50 * level:g}%": high}
    overall = {"sigma": fit.sigma, "R²": fit.r2, "adjusted R²": fit.adj_r2, "F": fit.fvalue, "p": fit.f_pvalue}
    title = f"Fit {list(index)}" if index else "Fit"
    return "\n".join(
        [
            f"{title}: {Status(int(fit.status)).name}, {int(fit.nobs):,} rows, {int(fit.dof):,} degrees of freedom",
            *_by_term(fit.names, columns),
            ", ".join(f"{name} {float(value):.4g}" for name, value in overall.items()),
        ]
    )


def _spread(fit: Any, level: float) -> str:
    def quantiles(values: np.ndarray) -> np.ndarray:
        known = values[~np.isnan(values)]
        return np.quantile(known, [0.05, 0.5, 0.95], method="nearest") if len(known) else np.full(3, np.nan)

    ends = np.asarray(fit.conf_int(level)).reshape(-1, len(fit.names), 2)
    coef, stderr = (np.asarray(array).reshape(ends.shape[:2]) for array in (fit.coef, fit.stderr))
    low, median, high = np.transpose([quantiles(column) for column in coef.T])
    columns = {"median": median, "5%": low, "95%": high, "median stderr": [quantiles(c)[1] for c in stderr.T]}
    counts = ((stderr > 0) & ((ends[..., 0] > 0) | (ends[..., 1] < 0))).sum(0)
    overall = {"rows": fit.nobs, "sigma": fit.sigma, "R²": fit.r2}
    return "\n".join(
        [
            f"{len(coef):,} fits: {tally(np.asarray(fit.status))}",
            *_by_term(fit.names, columns | {f"fits with p < {1 - level:.3g}": counts}),
            "median " + ", ".join(f"{name} {quantiles(np.ravel(values))[1]:.6g}" for name, values in overall.items()),
        ]
    )


def _by_term(names: Sequence[str], columns: Mapping[str, Any]) -> list[str]:
    return lines_of([["", *names], *([heading, *cells_of(np.asarray(values))] for heading, values in columns.items())])


def cells_of(values: np.ndarray) -> list[str]:
    return [f"{value:.6g}" if values.dtype.kind == "f" else str(value) for value in values]
