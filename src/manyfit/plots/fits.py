"""Pictures of fits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from manyfit.plots.panels import Panels, label, panels

MOST_POINTS = 5000


class Series(NamedTuple):
    title: str
    y_name: str
    x: np.ndarray
    y: np.ndarray
    fitted: np.ndarray
    curve: tuple[np.ndarray, ...]  # The fitted curve's x and y, then the lower and upper ends of any band.


def draw_series(all_series: Sequence[Series], x_name: str, ax: Panels | None) -> Panels:
    result, axes = panels(ax, len(all_series))
    for panel, (title, y_name, x, y, fitted, curve) in zip(axes, all_series, strict=True):
        x, y, fitted = (values[:: 1 + len(values) // MOST_POINTS] for values in (x, y, fitted))
        panel.vlines(x, fitted, y, color="tab:red", linewidth=0.8, alpha=0.6, label="residuals")
        panel.plot(*curve[:2], color="tab:blue", label="fit")
        if len(curve) > 2 and np.isfinite(curve[2]).any():
            panel.fill_between(curve[0], curve[2], curve[3], color="tab:blue", alpha=0.2, linewidth=0, label="95% band")
        panel.plot(x, y, "o", color="0.2", markersize=3.5 if len(x) < 200 else 1.5, label="data")
        label(panel, title, x_name, y_name)
        if x.dtype.kind == "M":
            from matplotlib.dates import ConciseDateFormatter

            panel.xaxis.set_major_formatter(ConciseDateFormatter(panel.xaxis.get_major_locator()))
    axes[0].legend(frameon=False, fontsize="small")
    return result


def draw_spread(names: Sequence[str], coef: np.ndarray, ax: Panels | None) -> Panels:
    """A histogram for each coefficient; `coef` is (fits, p)."""
    result, axes = panels(ax, len(names))
    for panel, name, column in zip(axes, names, coef.T, strict=True):
        values = column[np.isfinite(column)]
        if not len(values):
            label(panel, "determined in no fit", name, "fits")
            continue
        # A few wild values would squeeze all the others into one bar.
        low, median, high = np.quantile(values, [0.005, 0.5, 0.995])
        reach = max(high - low, 1e-9 * abs(median)) / 2 or 0.5
        limits = max(low - reach, values.min() - reach / 50), min(high + reach, values.max() + reach / 50)
        counts, _, _ = panel.hist(values, bins=min(50, 2 * round(len(values) ** 0.5)), range=limits, color="tab:blue")
        beyond = len(values) - int(np.sum(counts))
        label(panel, f"median {median:,.5g}" + f"; {beyond:,} off the scale" * (beyond > 0), name, "fits")
        panel.locator_params(axis="x", nbins=5)
    return result
