"""A fit as a short table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING

import jax
import numpy as np
from numpy.typing import ArrayLike

from manyfit.status import Status, tally
from manyfit.tables import lines_of, printable

if TYPE_CHECKING:
    from manyfit.results.fit import Fit

MOST_COLUMNS = 6
MOST_SUMMARIES = 4


class Report(str):
    """Shows as it prints, at a prompt too."""

    def __repr__(self) -> str:
        return str(self)


def label_of(fit: Fit, index: tuple[int, ...]) -> str:
    return printable(
        ", ".join(keys.text(place) for keys, place in zip(fit._labels.along(fit.shape), index, strict=True))
    )


def table(fit: Fit, edge: int = 3) -> str:
    """The first and last few fits."""
    status, fits = np.asarray(fit.status), prod(fit.shape)
    shown = np.arange(fits) if fits <= 2 * edge + 1 else np.r_[:edge, fits - edge : fits]
    places = np.unravel_index(shown, fit.shape) if fit.shape else None
    few = jax.tree.map(np.asarray, fit._unlabelled())[places]
    count = "1 fit" if fits == 1 else f"{fits:,} fits"
    title = f"Fit: {count}" + f" of shape {status.shape}" * (status.ndim > 1) + f", {tally(status)}" * (fits > 0)
    axes = fit._labels.along(fit.shape)
    labels = [[keys.text(place) for place in along] for keys, along in zip(axes, places or (), strict=True)]
    cells = [["", *(map(",".join, zip(*labels, strict=True)) if labels else [""])]]
    cells += [[name, *cells_of(np.asarray(few.coef)[:, k])] for k, name in enumerate(fit.names[:MOST_COLUMNS])]
    if len(fit.names) > MOST_COLUMNS:
        cells.append([f"({len(fit.names) - MOST_COLUMNS} more)", *["..."] * len(shown)])
    cells += [[name, *cells_of(np.asarray(getattr(few, name)))] for name in ("r2", "nobs")]
    cells.append(["status", *(Status(value).name for value in status.ravel()[shown])])
    lines = lines_of(cells)
    if len(shown) < fits:
        lines.insert(1 + edge, "...")
    return "\n".join([title, *lines])


def summary(fit: Fit, level: float) -> Report:
    if not 0 < prod(fit.shape) <= MOST_SUMMARIES:
        return Report(_spread(fit, level))
    return Report(
        "\n\n".join(_one(fit._unlabelled()[index], label_of(fit, index), level) for index in np.ndindex(fit.shape))
    )


def _one(fit: Fit, label: str, level: float) -> str:
    low, high = np.asarray(fit.conf_int(level)).T
    columns = {"coef": fit.coef, "stderr": fit.stderr, "t": fit.tvalue, "p": fit.pvalue}
    columns |= {f"{50 - 50 * level:g}%": low, f"{50 + 50 * level:g}%": high}
    overall = {"sigma": fit.sigma, "R²": fit.r2, "adjusted R²": fit.adj_r2, "F": fit.fvalue, "p": fit.f_pvalue}
    title = f"Fit [{label}]" if label else "Fit"
    return "\n".join(
        [
            f"{title}: {Status(int(fit.status)).name}, {int(fit.nobs):,} rows, {int(fit.dof):,} degrees of freedom",
            *_by_term(fit.names, columns),
            ", ".join(f"{name} {float(value):.4g}" for name, value in overall.items()),
        ]
    )


def _spread(fit: Fit, level: float) -> str:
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


def _by_term(names: Sequence[str], columns: Mapping[str, ArrayLike]) -> list[str]:
    return lines_of([["", *names], *([heading, *cells_of(np.asarray(values))] for heading, values in columns.items())])


def cells_of(values: np.ndarray) -> list[str]:
    return [f"{value:.6g}" if values.dtype.kind == "f" else str(value) for value in values]
