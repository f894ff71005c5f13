"""Scoring a prediction rule."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from manyfit.inputs import arguments, columns, shapes
from manyfit.inputs.arrays import as_values
from manyfit.inputs.floats import as_floats, present
from manyfit.inputs.keys import Groups
from manyfit.inputs.predictors import Predictors
from manyfit.results import internals, prediction
from manyfit.results.fit import Fit
from manyfit.results.prediction import Data
from manyfit.types import AnyArray, UserData
from manyfit.workflows.curves import TransformedFit
from manyfit.workflows.selection import Selection
from manyfit.workflows.series import Along, Series, Within


class Scores(NamedTuple):
    """One value for each series. `r2` is centred, and negative for a rule that does worse than the mean."""

    mse: AnyArray
    rmse: AnyArray
    mae: AnyArray
    r2: AnyArray
    nobs: AnyArray


def evaluate(rule: object, x: UserData, y: UserData, *, axis: int | None = None, by: UserData = None) -> Scores:
    """Score `rule` on these data, old or new: a fit, anything else that has `predict`, or a function of x.

    Rows that lack x or y are left out. One for which the rule gives NaN makes its series' scores NaN.
    `axis` holds the observations; it is by default the one that the rule was fitted with, or the last.
    `by` has each row's key. There is then a score for each key: the rule's own, if it was fitted to groups.
    """
    rule = rule.fit if isinstance(rule, TransformedFit) else rule
    series: Series | None = None
    if isinstance(rule, Fit | Selection):
        fits = (rule,) if isinstance(rule, Fit) else rule.fits
        x, y, _, by = prediction.matched(fits, Data(x, y, by=by))
        labels, front = internals.labels_of(fits[0]), prediction.rows_axis(fits[0])
        residuals = rule.residuals(x, y, by=by if labels.is_grouped else None)
        if labels.is_grouped:
            series = Within(np.asarray(labels.owners(by, x)), len(fits[0]))
        if axis is not None and axis % residuals.ndim != (residuals.ndim - 1 if front is None else front):
            raise ValueError(f"axis={axis} is not the axis that the rule was fitted with")
        y = as_floats(y, "y", like=residuals, axis=front)
        predictors = [values for fit in fits for values in prediction.read_predictors(fit, x)]
    else:
        x, y, options, *_ = arguments.matched(x, y, {"by": by} | ({} if axis is None else {"axis": axis}))
        front = shapes.front_axis(options.get("axis", -1), as_values(y, "y"))
        residuals = _residuals_of_function(getattr(rule, "predict", rule), x, y, front)
        y, predictors = as_floats(y, "y"), Predictors(x).read_all()
    xp = jnp if isinstance(residuals, jax.Array) else np
    residuals, used = xp.broadcast_arrays(residuals, present(predictors, y, front))
    if series is None and by is not None:
        if residuals.shape != (groups := Groups.of(by)).codes.shape:
            raise ValueError(f"by has {len(groups.codes)} keys, but the residuals have the shape {residuals.shape}")
        series = Within(groups.codes, len(groups))
    return _scores(residuals, y, used, series or Along(-1 if front is None else front))


def _residuals_of_function(function: object, x: UserData, y: UserData, axis: int | None) -> AnyArray:
    if not callable(function):
        raise TypeError(f"rule must be a fit or a function of x, got {function!r}")
    x = columns.as_mapping(x)
    predictors = Predictors(x).read_all()
    aligned = shapes.align(predictors, as_values(y, "y"), axis=axis)
    y = as_floats(y, "y")

    def as_argument(given: UserData) -> UserData:
        """Floats, on which a power cannot wrap around as it does on integers. Dates stay as they are."""
        return given if as_values(given, "x").tick else as_floats(given, "x", like=y, axis=axis)

    is_numpy = not any(isinstance(values.array, jax.Array) for values in aligned.all)
    with jax.enable_x64(True) if is_numpy else nullcontext():  # The rule may be written with `jax.numpy`.
        predicted = function({k: as_argument(v) for k, v in x.items()} if isinstance(x, Mapping) else as_argument(x))
        predicted = np.asarray(predicted) if is_numpy and isinstance(predicted, jax.Array) else predicted
    predicted = as_floats(predicted, "the rule's result", like=y, axis=axis)
    # A column would broadcast against a row, and give a square of nonsense.
    if predicted.ndim > len(aligned.batch) + 1 and predicted.shape[-1] != aligned.rows:
        raise ValueError(f"the rule gave the shape {predicted.shape}, but y has {y.shape}")
    with np.errstate(all="ignore"):
        return y - predicted


def _scores(residuals: AnyArray, y: AnyArray, used: AnyArray, series: Series) -> Scores:
    xp = residuals.__array_namespace__()
    with np.errstate(all="ignore"):
        nobs, residuals = series.total(used), xp.where(used, residuals, 0)
        mse, mae = series.total(residuals**2) / nobs, series.total(abs(residuals)) / nobs
        # Each series is first shifted by one of its own values, so that a constant y has exactly no variance.
        y = xp.where(used, y - series.in_rows(series.largest(xp.where(used, y, -np.inf))), 0)
        variance = series.total(xp.where(used, y - series.in_rows(series.total(y) / nobs), 0) ** 2) / nobs
        return Scores(mse, xp.sqrt(mse), mae, xp.where(variance > 0, 1 - mse / variance, np.nan)[()], nobs)
