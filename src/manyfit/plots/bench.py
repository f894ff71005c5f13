"""Throughput, case by case."""

from collections.abc import Sequence

import numpy as np

from manyfit.plots.panels import Panels, label, pyplot


def draw(labels: Sequence[str], fits_per_second: Sequence[float], ratios: Sequence[float]) -> Panels:
    """`ratios` are the fastest peer's times over ours."""
    _, panel = pyplot().subplots(figsize=(9, 1.4 + 0.22 * len(labels)), layout="constrained")
    places, theirs = np.arange(len(labels)), np.divide(fits_per_second, ratios)
    panel.hlines(places, theirs, fits_per_second, color="0.75", zorder=1)
    panel.plot(fits_per_second, places, "o", color="tab:blue", label="manyfit")
    panel.plot(theirs, places, "x", color="tab:red", label="fastest peer")
    panel.set_yticks(places, labels, fontsize="small", parse_math=False)
    panel.set(xscale="log", ylim=(len(labels) - 0.5, -0.5))
    label(panel, "", "fits per second", "")
    panel.legend(frameon=False, fontsize="small", ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    return panel
