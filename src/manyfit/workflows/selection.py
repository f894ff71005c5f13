"""Choosing, for each series, the best of several models: by a criterion, or by their errors on held-out rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from manyfit.bases.basis import Basis
from manyfit.bases.design import Plan, names_in
from manyfit.bases.powers import Powers
from manyfit.fitting import fit_quietly
from manyfit.inputs import arguments, shapes
from manyfit.inputs.arrays import Values, as_values
from manyfit.inputs.floats import as_floats, present
from manyfit.inputs.keys import Groups
from manyfit.inputs.predictors import Predictors
from manyfit.learning import plan_for
from manyfit.plots import selection as plots
from manyfit.plots.panels import Panels
from manyfit.results import curves, internals, prediction
from manyfit.results.fit import Fit
from manyfit.results.prediction import Data
from manyfit.status import Status, warn_of_failures
from manyfit.tables import lines_of
from manyfit.types import AnyArray, UserData
from manyfit.workflows.folds import Forward, KFold
from manyfit.workflows.series import Along, Within

CRITERIA = {"loo": "leave-one-out", "aic": "AIC", "bic": "BIC"}
TIE = 1e-9  # Scores this close, relatively, may differ by rounding alone; the earlier candidate then wins.
FitAll = Callable[[np.ndarray], list[Fit]]  # Fits every candidate under the given weights.


@dataclass(frozen=True, repr=False, eq=False)
class Selection:
    """Arrays are NumPy's, with the shape of the batch in front."""

    best: np.ndarray  # The index of each series' best candidate: the first on ties, -1 if none has a score.
    fits: tuple[Fit, ...]  # One for each candidate, on all the rows in use.
    scores: np.ndarray  # (..., candidates); lower is better.
    train_mse: np.ndarray  # (..., candidates)
    labels: tuple[str, ...]
    criterion: str

    @property
    def keys(self) -> np.ndarray:
        """The keys of the groups of `by=`, or the names of the columns of a dataframe y."""
        return self.fits[0].keys  # type: ignore[attr-defined]

    def predict(self, x: UserData, *, by: UserData = None) -> np.ndarray:
        """Predict each series by its best candidate."""
        x, _, _, by = prediction.matched(self.fits, Data(x, by=by))
        return self._by_best(lambda fit, groups: fit.predict(x, by=groups), by)

    def residuals(self, x: UserData, y: UserData, *, by: UserData = None) -> np.ndarray:
        x, y, _, by = prediction.matched(self.fits, Data(x, y, by=by))
        return self._by_best(lambda fit, groups: fit.residuals(x, y, by=groups), by)

    def plot(self, ax: Panels | None = None) -> Panels:
        """The training error and the criterion, candidate by candidate."""
        train, scores = (array.reshape(-1, len(self.fits)) for array in (self.train_mse, self.scores))
        return plots.draw(self.labels, train, scores, np.ravel(self.best), self.criterion, ax)

    def __repr__(self) -> str:
        unscored, *counts = np.bincount(np.ravel(self.best) + 1, minlength=len(self.fits) + 1)
        numbers, wins = map(str, range(len(self.fits))), (f"{count:,}" for count in counts)
        title = f"Selection by {self.criterion}: {np.size(self.best):,} series"
        title += f", {unscored:,} with no score" * bool(unscored)
        return "\n".join([title, *lines_of([["", *numbers], ["candidate", *self.labels], ["best for", *wins]])])

    def _by_best(self, apply: Callable[[Fit, Groups | None], AnyArray], by: UserData) -> np.ndarray:
        groups = None if by is None else Groups.of(by)
        result, owners = np.array(np.nan), internals.labels_of(self.fits[0]).owners(groups, None)
        for k in np.unique(np.maximum(self.best, 0)) if np.size(self.best) else [0]:
            values = np.asarray(apply(self.fits[k], groups))
            best = np.asarray(self.best) if owners is None else np.append(self.best, -1)[owners]
            if values.ndim > best.ndim:
                best = np.expand_dims(best, -1 if (axis := prediction.rows_axis(self.fits[k])) is None else axis)
            result = np.where(best == k, values, result)
        return result[()]


def select(
    x: UserData,
    y: UserData,
    candidates: Sequence[Basis] | Basis | None = None,
    criterion: str | KFold | Forward = "loo",
    *,
    ridges: Sequence[float] | None = None,
    **options: Any,
) -> Selection:
    """For each series, the best of `candidates`, each with each of `ridges` if there are any.

    criterion: "loo" (exact leave-one-out error, with no refits), "aic", "bic", a `mf.KFold` or a `mf.Forward`.
    The options are those of `fit`. Every candidate uses only the rows that all of them can.
    """
    bases = [candidates] if candidates is None or isinstance(candidates, Basis) else list(candidates)
    penalties = [options.pop("ridge", None)] if ridges is None else list(ridges)
    _check(bases, penalties, criterion, options)
    for basis in bases:
        x, y, options, *_ = arguments.matched(x, y, options, names_in(basis))
    weights = options.get("weights")
    given, observed = Predictors(x), as_values(y, "y")
    axis = shapes.front_axis(options.get("axis", -1), observed)
    groups = options["by"] = None if options.get("by") is None else Groups.of(options["by"])

    def plans_under(weights: UserData) -> list[tuple[Plan, list[Values]]]:
        weights = None if weights is None else as_values(_as_laid_out(weights, axis), "weights")
        plans = [None if _is_mean(b) else plan_for(b, given, observed, weights, axis, groups) for b in bases]
        # The mean names no predictor, so it takes its rows from a candidate that does.
        other, inputs = next(filter(None, plans), None) or plan_for(bases[0], given, observed, weights, axis, groups)
        return [plan or (Plan(other.inputs, ()), inputs) for plan in plans]

    planned = plans_under(weights)
    read = {wanted: values for plan, inputs in planned for wanted, values in zip(plan.inputs, inputs, strict=True)}
    aligned = shapes.align(list(read.values()), observed, axis=axis)
    if any(isinstance(values.array, jax.core.Tracer) for values in aligned.all):
        raise TypeError("select needs concrete arrays, so it cannot run under jit, vmap or grad")
    like = np.broadcast_to(0.0, observed.array.shape)
    complete = np.asarray(present(list(read.values()), np.zeros([1] * like.ndim), axis))
    if len({plan.predictors for plan, _ in planned}) > 1 and not complete.all():
        weights = np.where(complete, 1 if weights is None else as_floats(weights, "weights", like=like, axis=axis), 0)
        planned = plans_under(weights)
    plans = [plan for plan, _ in planned]  # Every fold keeps the knots and levels of the whole.
    models = [(plan, {**options, "ridge": ridge}) for plan in plans for ridge in penalties]

    def fit_all(weights: UserData) -> list[Fit]:
        return [
            fit_quietly(x, y, basis, **{**given, "weights": _as_laid_out(weights, axis)}) for basis, given in models
        ]

    fits, data = fit_all(weights), Data(x, y, _as_laid_out(weights, axis), groups)
    if criterion in ("aic", "bic"):
        scores = [getattr(fit, str(criterion)) for fit in fits]
    elif isinstance(criterion, str):
        scores = [_leave_one_out(fit, data, complete) for fit in fits]
    else:
        scores = _held_out(criterion, fit_all, data, complete, axis)

    status = np.stack([fit.status for fit in fits], -1)
    table = np.where((status == Status.OK) | (status == Status.RANK_DEFICIENT), np.stack(scores, -1), np.nan)
    least = np.fmin.reduce(table, -1, keepdims=True)
    with np.errstate(invalid="ignore"):
        is_best = (table == least) | (table - least <= TIE * abs(least)) & np.isfinite(least)
    best = np.where(is_best.any(-1), is_best.argmax(-1), -1)[()]
    warn_of_failures(status)

    shown = [None] if ridges is None else penalties
    labels = [_label(plan, ridge, len(bases) > 1) for plan in plans for ridge in shown]
    name = CRITERIA[criterion] if isinstance(criterion, str) else f"{type(criterion).__name__}({criterion.k})"
    if options.get("weights") is None:  # The weights made here only marked the rows that all candidates can use.
        fits = list(map(internals.as_unweighted, fits))
    return Selection(best, tuple(fits), table, np.stack([fit.mse for fit in fits], -1), tuple(labels), name)


def _is_mean(basis: Basis | None) -> bool:
    return isinstance(basis, Powers) and basis.degree == 0 and basis.on is None


def _check(
    bases: Sequence[object], penalties: Sequence[object], criterion: object, options: Mapping[str, object]
) -> None:
    if not (isinstance(criterion, KFold | Forward) or (isinstance(criterion, str) and criterion in CRITERIA)):
        raise ValueError(f"criterion must be one of {list(CRITERIA)}, a mf.KFold or a mf.Forward, got {criterion!r}")
    if not bases or not penalties:
        raise ValueError("there is nothing to select from: candidates or ridges is empty")
    if "ridge" in options:
        raise TypeError("give either ridges= or ridge=, not both")
    is_sparse = options.get("lasso") is not None or options.get("nonnegative")
    if isinstance(criterion, str) and (is_sparse or options.get("loss", "squared") != "squared"):
        raise ValueError(
            f"criterion={criterion!r} holds for the squared loss only, with no lasso= or nonnegative=; "
            "use mf.KFold or mf.Forward"
        )
    if criterion in ("aic", "bic") and any(ridge is not None for ridge in penalties):
        raise ValueError(f"criterion={criterion!r} does not hold under a penalty; use 'loo', mf.KFold or mf.Forward")


def _label(plan: Plan, ridge: float | None, name_the_basis: bool) -> str:
    names = [column.name for column in plan.columns]
    basis = "mean" if not names else " + ".join(names) if len(names) < 3 else f"{names[0]} … {names[-1]}"
    return basis if ridge is None else f"{basis}, " * name_the_basis + f"ridge {ridge:.3g}"


def _leave_one_out(fit: Fit, data: Data, complete: np.ndarray) -> np.ndarray:
    errors = np.asarray(prediction.apply(fit, curves.leave_one_out, data)[0])
    if (groups := data.by) is not None:  # For groups the kernel gives an error for each row, still to be averaged.
        series, weights = Within(groups.codes, len(groups)), _usable_weights(data, complete, None)
        with np.errstate(all="ignore"):
            errors = series.total(np.where(weights != 0, weights * errors, 0)) / series.total(weights)
    return np.where((np.asarray(fit.rss) == 0) & np.isfinite(errors), 0, errors)  # Perfect fits tie.


def _held_out(
    folds: KFold | Forward, fit_all: FitAll, data: Data, complete: np.ndarray, axis: int | None
) -> list[np.ndarray]:
    """Each candidate's mean squared error over all the held-out rows."""
    series = Along(-1 if axis is None else axis) if data.by is None else Within(data.by.codes, len(data.by))
    weights = _usable_weights(data, complete, axis)
    position, count = series.running_count(weights != 0) - 1, series.in_rows(series.total(weights != 0))

    def squares(fit: Fit, scored: np.ndarray) -> np.ndarray:
        # As weights, `scored` lets the other rows hold levels that this fold has not seen.
        (residuals,) = prediction.apply(fit, curves.fitted, data._replace(weights=_as_laid_out(scored, axis)))
        total = series.total(scored * np.where(scored != 0, residuals, 0) ** 2)
        return np.where(np.isin(fit.status, [Status.NOT_CONVERGED, Status.INACCURATE]), np.nan, total)

    errors, total = [], np.zeros(())
    with np.errstate(all="ignore"):
        for train, tested in folds.splits(position, count):
            scored = np.where(tested, weights, 0)
            total = total + series.total(scored)
            errors.append([squares(fit, scored) for fit in fit_all(np.where(train, weights, 0))])
        return list(np.sum(errors, 0) / total)


def _usable_weights(data: Data, complete: np.ndarray, axis: int | None) -> np.ndarray:
    """Zero for the rows that are not in use. `complete` marks those that have every predictor."""
    observed = np.asarray(as_floats(data.y, "y"))
    weights = 1.0 if data.weights is None else np.asarray(as_floats(data.weights, "weights", like=observed, axis=axis))
    gaps = np.isnan(observed)
    return np.where(complete & (weights == weights) & (~gaps if gaps.any() else True), weights, 0)


def _as_laid_out(weights: UserData, axis: int | None) -> UserData:
    """Weights that were set along `axis` for arithmetic, as one series again if that is all they are."""
    if not isinstance(weights, np.ndarray):
        return weights
    rows = weights.shape[-1 if axis is None or weights.ndim == 1 else axis]
    return weights.ravel() if weights.size == rows else weights
