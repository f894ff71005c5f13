"""A model's error on rows that it was not fitted to."""

from collections.abc import Callable

import numpy as np

from manyfit.inputs.floats import as_floats
from manyfit.results import curves, prediction
from manyfit.results.fit import Fit
from manyfit.results.prediction import Data
from manyfit.status import Status
from manyfit.types import UserData
from manyfit.workflows.folds import Forward, KFold
from manyfit.workflows.series import Along, Within

FitAll = Callable[[np.ndarray], list[Fit]]  # Fits every candidate under the given weights.


def leave_one_out(fit: Fit, data: Data, complete: np.ndarray) -> np.ndarray:
    errors = np.asarray(prediction.apply(fit, curves.leave_one_out, data)[0])
    if (groups := data.by) is not None:  # For groups the kernel gives an error for each row, still to be averaged.
        series, weights = Within(groups.codes, len(groups)), _usable_weights(data, complete, None)
        with np.errstate(all="ignore"):
            errors = series.total(np.where(weights != 0, weights * errors, 0)) / series.total(weights)
    return np.where((np.asarray(fit.rss) == 0) & np.isfinite(errors), 0, errors)  # Perfect fits tie.


def held_out(
    folds: KFold | Forward, fit_all: FitAll, data: Data, complete: np.ndarray, axis: int | None
) -> list[np.ndarray]:
    """Each candidate's mean squared error over all the held-out rows."""
    series = Along(-1 if axis is None else axis) if data.by is None else Within(data.by.codes, len(data.by))
    weights = _usable_weights(data, complete, axis)
    position, count = series.running_count(weights != 0) - 1, series.in_rows(series.total(weights != 0))

    def squares(fit: Fit, scored: np.ndarray) -> np.ndarray:
        # As weights, `scored` lets the other rows hold levels that this fold has not seen.
        (residuals,) = prediction.apply(fit, curves.fitted, data._replace(weights=as_laid_out(scored, axis)))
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


def as_laid_out(weights: UserData, axis: int | None) -> UserData:
    """Weights that were set along `axis` for arithmetic, as one series again if that is all they are."""
    if not isinstance(weights, np.ndarray):
        return weights
    rows = weights.shape[-1 if axis is None or weights.ndim == 1 else axis]
    return weights.ravel() if weights.size == rows else weights
