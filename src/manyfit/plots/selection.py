"""Training error beside held-out error, candidate by candidate."""

from collections.abc import Sequence

import numpy as np

from manyfit.plots.panels import Panels, label, panels


def draw(
    labels: Sequence[str], train: np.ndarray, scores: np.ndarray, best: np.ndarray, criterion: str, ax: Panels | None
) -> Panels:
    """`train` and `scores` are (series, candidates). Lines are medians, and bands the middle half."""
    result, (panel,) = panels(ax, 1)
    is_error = criterion not in ("AIC", "BIC")
    second = panel if is_error else panel.twinx()
    places = np.arange(len(labels))
    lines = []
    for axes, values, name, color in [(panel, train, "training", "tab:blue"), (second, scores, criterion, "tab:red")]:
        finite = [column[np.isfinite(column)] if np.isfinite(column).any() else [np.nan] for column in values.T]
        low, median, high = np.transpose([np.quantile(column, [0.25, 0.5, 0.75]) for column in finite])
        lines += axes.plot(places, median, "o-", color=color, markersize=4, label=name)
        axes.fill_between(places, low, high, color=color, alpha=0.15, linewidth=0)
    if (best >= 0).any():
        chosen = "chosen" if len(best) == 1 else "most often chosen"
        favourite = int(np.bincount(best[best >= 0]).argmax())
        lines.append(panel.axvline(favourite, color="0.4", linestyle=":", label=chosen))
    if (train > 0).any():
        panel.set_yscale("log")
    long = sum(map(len, labels)) > 60
    panel.set_xticks(places, labels, rotation=45 * long, ha="right" if long else "center", parse_math=False)
    title = "" if len(best) == 1 else f"Median and middle half of {len(best):,} series"
    label(panel, title, "candidate", "mean squared error")
    if not is_error:
        second.set_ylabel(criterion)
    panel.legend(handles=lines, frameon=False, fontsize="small")
    return result
