"""The plot of a `Comparison`: each solver's error against steps and time, and its steps against conditioning."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from manyfit.plots.panels import Panels, label, panels

FLOOR = 1e-16  # About float64's eps: an excess error below this share of the variance of y is rounding.


class Course(NamedTuple):
    """One solver. A closed form has a single excess error, and no steps."""

    name: str
    excess: np.ndarray  # The median over the fits, after each step.
    seconds: np.ndarray  # The time to get there.
    condition: np.ndarray  # The condition number of each fit of a sample.
    steps: np.ndarray | None  # The steps that each fit of the sample took.
    converged: np.ndarray  # Whether each fit of the sample converged.


def draw(courses: Sequence[Course], ax: Panels | None) -> Panels:
    result, (by_step, by_time, by_condition) = panels(ax, 3, width=4.2)
    for k, (name, excess, seconds, condition, steps, converged) in enumerate(courses):
        color, excess = f"C{k}", np.maximum(excess, FLOOR)
        if steps is None:
            by_time.plot(1e3 * seconds, excess, "D", color=color, label=name)
            continue
        by_step.plot(1 + np.arange(len(excess)), excess, color=color, label=name)
        by_time.plot(1e3 * seconds, excess, color=color, label=name)
        steps = np.maximum(steps, 1)
        for shown, marker, text in [(converged, ".", name), (~converged, "x", f"{name}, not converged")]:
            if shown.any():
                by_condition.plot(condition[shown], steps[shown], marker, color=color, markersize=4, label=text)

    conditions = np.concatenate([np.empty(0), *(course.condition for course in courses if course.steps is not None)])
    if len(conditions := conditions[np.isfinite(conditions)]):
        # A step shrinks the error by about 1/κ of itself, or by 1/√κ with momentum; 1e-8 takes 18 e-foldings.
        guide = np.geomspace(conditions.min() / 1.5, conditions.max() * 1.5)
        by_condition.plot(guide, 18 * guide, ":", color="0.5", label="in proportion to κ")
        by_condition.plot(guide, 18 * guide**0.5, "--", color="0.5", linewidth=1, label="in proportion to √κ")
    label(by_step, "Error against steps", "steps + 1", "excess mean squared error")
    label(by_time, "Error against time", "milliseconds for the whole batch", "excess mean squared error")
    label(by_condition, "Steps against conditioning", "condition number κ of the matrix descended on", "steps")
    for panel in (by_step, by_time, by_condition):
        if panel.has_data():
            panel.set(xscale="log", yscale="log")
            panel.legend(frameon=False, fontsize="small")
    from matplotlib import ticker

    low, high = by_time.get_xlim()
    by_time.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    by_time.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    by_time.xaxis.set_minor_formatter(ticker.NullFormatter())
    if most := max((int(course.steps.max(initial=0)) for course in courses if course.steps is not None), default=0):
        by_condition.set_ylim(top=3 * most)
    return result
