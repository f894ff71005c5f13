"""A fit as text: its short table, and its summary."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING

import jax
import numpy as np
from numpy.typing import ArrayLike

from manyfit.results import frames
from manyfit.status import Status, tally
from manyfit.tables import lines_of, printable

if TYPE_CHECKING:
    from manyfit.results.fit import Fit

MOST_COLUMNS = 6
MOST_SUMMARIES = 4


class Report(str):
    """Text that an interactive prompt shows as `print` would, with no quotes or escapes."""

    def __repr__(self) -> str:
        return str(self)


def label_of(fit: "Fit", index: tuple[int, ...]) -> str:
    axes = fit._labels.along(fit.shape)
    return printable(", ".join(keys.text(place) for keys, place in zip(axes, index, strict=True)))


def table(fit: "Fit", edge: int = 3) -> str:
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
    cells += [[name, *_cells(few.coef[:, k])] for k, name in enumerate(fit.names[:MOST_COLUMNS])]
    if len(fit.names) > MOST_COLUMNS:
        cells.append([f"({len(fit.names) - MOST_COLUMNS} more)", *["..."] * len(shown)])
    cells += [[name, *_cells(getattr(few, name))] for name in ("r2", "nobs")]
    cells.append(["status", *(Status(value).name for value in status.ravel()[shown])])
    lines = lines_of(cells)
    if len(shown) < fits:
        lines.insert(1 + edge, "...")
    return "\n".join([title, *lines])


def summary(fit: "Fit", level: float) -> Report:
    if not 0 < prod(fit.shape) <= MOST_SUMMARIES:
        return Report(_spread(fit, level))
    tables = (_one(fit._unlabelled()[index], label_of(fit, index), level) for index in np.ndindex(fit.shape))
    return Report("\n\n".join(tables))


def _one(fit: "Fit", label: str, level: float) -> str:
    headings = ["coef", "stderr", "t", "p", f"{50 - 50 * level:g}%", f"{50 + 50 * level:g}%"]
    columns = dict(zip(headings, frames.by_term(fit, level).values(), strict=True))
    overall = {"sigma": fit.sigma, "R²": fit.r2, "adjusted R²": fit.adj_r2, "F": fit.fvalue, "p": fit.f_pvalue}
    title = f"Fit [{label}]" if label else "Fit"
    title += f": {Status(int(fit.status)).name}, {int(fit.nobs):,} rows, {int(fit.dof):,} degrees of freedom"
    return _report(title, fit.names, columns, ", ".join(f"{name} {float(v):.4g}" for name, v in overall.items()))


def _spread(fit: "Fit", level: float) -> str:
    def quantiles(values: np.ndarray) -> np.ndarray:
        known = values[~np.isnan(values)]
        return np.quantile(known, [0.05, 0.5, 0.95], method="nearest") if len(known) else np.full(3, np.nan)

    ends = np.asarray(fit.conf_int(level)).reshape(-1, len(fit.names), 2)
    coef, stderr = (np.asarray(array).reshape(ends.shape[:2]) for array in (fit.coef, fit.stderr))
    low, median, high = np.transpose([quantiles(column) for column in coef.T])
    columns = {"median": median, "5%": low, "95%": high, "median stderr": [quantiles(c)[1] for c in stderr.T]}
    columns[f"fits with p < {1 - level:.3g}"] = ((stderr > 0) & ((ends[..., 0] > 0) | (ends[..., 1] < 0))).sum(0)
    overall = {"rows": fit.nobs, "sigma": fit.sigma, "R²": fit.r2}
    medians = ", ".join(f"{name} {quantiles(np.ravel(values))[1]:.6g}" for name, values in overall.items())
    return _report(f"{len(coef):,} fits: {tally(np.asarray(fit.status))}", fit.names, columns, f"median {medians}")


def _report(title: str, terms: Sequence[str], columns: Mapping[str, ArrayLike], footer: str) -> str:
    cells = [["", *terms], *([heading, *_cells(values)] for heading, values in columns.items())]
    return "\n".join([title, *lines_of(cells), footer])


def _cells(values: ArrayLike) -> list[str]:
    return [f"{value:.6g}" if value.dtype.kind == "f" else str(value) for value in np.asarray(values)]
