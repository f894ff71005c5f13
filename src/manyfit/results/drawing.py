"""`Fit.plot`: a fit and its data, made into the plain arrays that `plots/fits.py` draws."""

from math import prod
from typing import TYPE_CHECKING

import numpy as np

from manyfit.arithmetic.times import GREGORIAN, MICROSECOND
from manyfit.inputs.arrays import Values
from manyfit.inputs.floats import as_floats
from manyfit.plots.fits import Series, draw_series, draw_spread
from manyfit.plots.panels import Panels
from manyfit.results import prediction, printing
from manyfit.status import Status
from manyfit.types import UserData

if TYPE_CHECKING:
    from manyfit.results.fit import Fit

MOST_PANELS = 12
CURVE_POINTS = 200


def draw(fit: "Fit", data: prediction.Data, ax: Panels | None) -> Panels:
    x, y, _, by = prediction.matched([fit], data)
    model, y_names = fit._model, fit._labels.responses or ("y",)
    if not prod(fit.shape):
        raise ValueError("there are no fits to plot")
    if prod(fit.shape) > MOST_PANELS or model.per_row:
        coef = np.asarray(fit.coef).reshape(-1, len(fit.names))
        return draw_spread(fit.names[:MOST_PANELS], coef[:, :MOST_PANELS], ax)

    owners, axis = fit._labels.owners(by, x), prediction.rows_axis(fit)
    # Not by `predict`: `residuals` names any mistake in the shape of y, and lets rows with no y hold unseen levels.
    residuals = np.asarray(fit.residuals(x, y, by=by))
    predicted = np.asarray(as_floats(y, "y", like=residuals, axis=axis)) - residuals

    def by_fit(values: UserData, name: str) -> np.ndarray:
        floats = np.asarray(as_floats(values, name, like=predicted, axis=axis))
        rows = np.moveaxis(np.broadcast_to(floats, predicted.shape), -1 if axis is None else axis, -1)
        return np.broadcast_to(rows, (*fit.shape, rows.shape[-1]))

    if owners is None and predicted.ndim != len(fit.shape) + 1:
        raise ValueError(f"plot needs one series for each fit of the shape {fit.shape}, but x gives {predicted.shape}")
    fitted, observed = by_fit(predicted, "x"), by_fit(y, "y")
    has_curve = not model.is_matrix and len(model.inputs) == 1 and model.inputs[0].levels is None
    across = by_fit(prediction.read_predictors(fit, x)[0], "x") if has_curve else fitted
    as_given = _as_dates if has_curve and model.calendars[0] == GREGORIAN else lambda numbers: numbers

    def series(index: tuple[int, ...]) -> Series:
        one, shown = fit._unlabelled()[index], np.isfinite(across[index]) & np.isfinite(observed[index])
        shown &= owners is None or owners == index[0]
        points = across[index][shown]
        grid = as_given(np.linspace(points.min(), points.max(), CURVE_POINTS) if len(points) else points)
        outcome = f"R² = {float(one.r2):.3f}" if one.ok else Status(int(one.status)).name
        title = f"[{printing.label_of(fit, index)}]  {outcome}" if index else outcome
        at: np.ndarray | Values = grid
        if has_curve and model.calendars[0] not in (None, GREGORIAN):  # Matplotlib gets other calendars as days.
            at = Values("x", _as_dates(grid).view(np.int64), MICROSECOND, model.calendars[0])
        curve = (grid, *map(np.asarray, (one.predict(at), *one.interval(at)))) if has_curve else (grid, grid)
        y_name = y_names[index[-1] if len(y_names) > 1 else 0]
        return Series(title, y_name, as_given(points), observed[index][shown], fitted[index][shown], curve)

    x_name = model.predictors[0] if has_curve else "fitted value"
    return draw_series(list(map(series, np.ndindex(fit.shape))), x_name, ax)


def _as_dates(days: np.ndarray) -> np.ndarray:
    return np.round(days * 86_400e6).astype("datetime64[us]")
