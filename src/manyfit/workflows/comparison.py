"""The closed forms against gradient descent, on the same data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import jax
import numpy as np

from manyfit.bases.basis import Basis
from manyfit.bases.design import names_in
from manyfit.fitting import fit_quietly
from manyfit.inputs import arguments, columns
from manyfit.inputs.arrays import as_values
from manyfit.inputs.keys import Groups
from manyfit.plots import comparison as plots
from manyfit.plots.panels import Panels
from manyfit.results import internals
from manyfit.results.fit import Fit
from manyfit.solvers.descent import GradientDescent
from manyfit.status import tally
from manyfit.tables import lines_of
from manyfit.types import AnyArray, UserData
from manyfit.workflows.stopwatch import timed

Solver = str | GradientDescent
SOLVERS: dict[str, Solver] = {
    "cholesky": "cholesky",
    "qr": "qr",
    "plain gd": GradientDescent(momentum=False, standardize=False),
    "gd": "gd",
}
SAMPLE = 200  # Fits whose conditioning and loss curves are looked at.


class Result(NamedTuple):
    """How one solver did. A figure that varies from fit to fit is the median over the fits that QR finds OK."""

    compile_seconds: float  # What the first call took beyond a later one; zero if it was already compiled.
    seconds: float
    fits_per_second: float
    steps: float
    digits: float  # Of the worst coefficient, against QR.
    excess_error: float  # How far the mean squared error is above its minimum, as a share of the variance of y.
    converged: float  # The share of fits that are OK.
    condition: float  # Of the matrix that the solver works on.


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """Each solver's fit and `Result`, by the solver's label. A comparison prints as a table."""

    fits: dict[str, Fit]
    results: dict[str, Result]
    _courses: list[plots.Course]

    def plot(self, ax: Panels | None = None) -> Panels:
        """Error against steps and against time, and steps against conditioning. `ax` is three axes."""
        return plots.draw(self._courses, ax)

    def __repr__(self) -> str:
        formats = ["{:.2f}", "{:.4f}", "{:,.0f}", "{:,.0f}", "{:.1f}", "{:.0e}", "{:.0%}", "{:.2g}"]
        headings = ["compile s", "run s", "fits/s", "steps", "digits", "excess error", "converged", "condition"]
        cells = [["solver", *self.results]]
        for heading, form, values in zip(headings, formats, zip(*self.results.values(), strict=True), strict=True):
            cells.append([heading, *("-" if np.isnan(value) else form.format(value) for value in values)])
        return "\n".join(lines_of(cells))


def compare(
    x: UserData,
    y: UserData,
    basis: Basis | None = None,
    solvers: Sequence[Solver] | Mapping[str, Solver] = tuple(SOLVERS),
    **options: Any,
) -> Comparison:
    """Run each solver on the same data, and time it until its results are ready. Compiling is timed separately.

    solvers: names ("plain gd" is the textbook iteration) or `mf.GradientDescent`s, or a mapping from labels to those.
    The options `by`, `axis`, `weights`, `response`, `dtype` and `device` are those of `fit`.
    """
    if refused := set(options) - {"by", "axis", "weights", "response", "dtype", "device"}:
        raise TypeError(f"compare has no option {refused.pop()!r}")
    x, y, options, *_ = arguments.matched(x, y, options, names_in(basis))
    x, options["by"] = columns.as_mapping(x), None if options.get("by") is None else Groups.of(options["by"])
    if columns.is_frame(y):
        y = as_values(y, "y").array
    solvers = [solvers] if isinstance(solvers, Solver) else solvers
    if not isinstance(solvers, Mapping):
        solvers = {s if isinstance(s, str) else f"gd {k}": s for k, s in enumerate(solvers)}
    if not solvers:
        raise ValueError("solvers is empty")
    chosen = {name: SOLVERS.get(s, s) if isinstance(s, str) else s for name, s in solvers.items()}

    def run(solver: Solver) -> Fit:
        fit = fit_quietly(x, y, basis, solver=solver, **options)
        jax.block_until_ready(fit.coef)
        return fit

    timings = {name: timed(partial(run, solver)) for name, solver in chosen.items()}
    fits = {name: fit for name, (fit, _, _) in timings.items()}
    by_qr = [fits[name] for name, solver in chosen.items() if solver == "qr"]
    exact = internals.on_host(by_qr[0] if by_qr else run("qr"))
    (sound,) = np.nonzero(np.ravel(exact.ok))
    if not len(sound):
        raise ValueError(f"no fit is well posed, so there is nothing to compare: {tally(np.asarray(exact.status))}")
    sample = sound[np.unique(np.linspace(0, len(sound) - 1, SAMPLE).astype(int))]
    raw, standardised = internals.condition_numbers(exact, sample)
    least, variance = _flat(exact, exact.mse), internals.variance_of_y(exact)
    variance = np.where(variance > 0, variance, 1)

    results, courses = {}, []
    for name, solver in chosen.items():
        fit, first, seconds = timings[name]
        descent = GradientDescent() if solver == "gd" else solver if isinstance(solver, GradientDescent) else None
        is_raw = descent and not descent.standardize
        condition = np.sqrt(standardised) if solver == "qr" else raw if is_raw else standardised
        steps, ok = _flat(fit, fit.steps) if descent else None, _flat(fit, fit.ok)
        results[name] = Result(
            compile_seconds=max(first - seconds, 0),
            seconds=seconds,
            fits_per_second=len(ok) / seconds,
            steps=np.nan if steps is None else float(np.median(steps[sound])),
            digits=float(np.median(_digits(_flat(fit, fit.coef)[sound], _flat(exact, exact.coef)[sound]))),
            excess_error=float(np.median(np.maximum(_flat(fit, fit.mse) - least, 0)[sound] / variance[sound])),
            converged=float(ok[sound].mean()),
            condition=float(np.median(condition)),
        )
        excess, times, taken = np.array([results[name].excess_error]), np.array([seconds]), None
        if descent and steps is not None:
            few_x, few_y, few_options = _some_series(x, y, options, exact.shape, sample)
            traced = replace(descent, history=True, max_steps=int((taken := steps[sample]).max()))
            history = np.asarray(fit_quietly(few_x, few_y, basis, solver=traced, **few_options).history)
            excess = np.median((history - least[sample, None]) / variance[sample, None], 0)
            # The time is measured at a few step counts, and interpolated between them.
            counts = sorted({0, traced.max_steps // 100, traced.max_steps // 10} - {traced.max_steps})
            spent = [min(timed(partial(run, replace(descent, max_steps=count)))[2], seconds) for count in counts]
            times = np.interp(range(len(excess)), [*counts, traced.max_steps], np.maximum.accumulate([*spent, seconds]))
        courses.append(plots.Course(name, excess, times, condition, taken, ok[sample]))
    return Comparison(fits, results, courses)


def _flat(fit: Fit, values: AnyArray) -> np.ndarray:
    return np.asarray(values).reshape(prod(fit.shape), *np.shape(values)[len(fit.shape) :])


def _digits(coef: np.ndarray, exact: np.ndarray) -> np.ndarray:
    errors = (abs(coef - exact) / np.where(exact == 0, 1, abs(exact))).max(-1)
    return -np.log10(np.clip(np.nan_to_num(errors, nan=1), np.finfo(coef.dtype).eps, 1)) + 0.0


def _some_series(
    x: UserData, y: UserData, options: dict[str, Any], batch: tuple[int, ...], sample: np.ndarray
) -> tuple[UserData, UserData, dict[str, Any]]:
    """The arguments of the call, cut down to the fits in `sample`."""
    if (groups := options.get("by")) is not None:
        places = np.full(len(groups) + 1, -1)
        places[sample] = range(len(sample))
        return x, y, options | {"by": Groups(groups.keys[sample], places[groups.codes])}
    ndim, rest = as_values(y, "y").array.ndim, dict(options)
    axis = rest.pop("axis", -1) % ndim - ndim

    def cut(given: UserData) -> AnyArray:
        array: AnyArray = given if isinstance(given, jax.Array) else np.asanyarray(given)
        if array.ndim == 1:
            return array[None].repeat(len(sample), 0)
        array = np.moveaxis(array, axis, -1)
        index = np.unravel_index(sample, batch)[1 - array.ndim :]
        return array[tuple(k % size for k, size in zip(index, array.shape[:-1], strict=True))]

    if rest.get("weights") is not None:
        rest["weights"] = cut(rest["weights"])
    return {name: cut(values) for name, values in x.items()} if isinstance(x, Mapping) else cut(x), cut(y), rest
