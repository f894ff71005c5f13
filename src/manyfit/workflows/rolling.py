"""A fit for each trailing window."""

from dataclasses import replace
from typing import cast

import numpy as np

from manyfit.bases.basis import Basis, whole_number
from manyfit.bases.design import names_in
from manyfit.calls import Call
from manyfit.covariance.sandwich import Covariance
from manyfit.inputs import arguments
from manyfit.inputs.floats import floats_of
from manyfit.inputs.predictors import Predictors
from manyfit.layouts.windows.bounds import Windows
from manyfit.learning import fixed_plan
from manyfit.results.fit import Fit
from manyfit.results.internals import move_axis
from manyfit.runtime import progress
from manyfit.status import Status, warn_of_failures
from manyfit.types import UserData
from manyfit.workflows import moving


def rolling(
    x: UserData,
    y: UserData,
    basis: Basis | None = None,
    *,
    window: object = None,
    halflife: object = None,
    min_rows: int | None = None,
    times: UserData = None,
    order: UserData = None,
    **options: UserData,
) -> Fit:
    """For each row, the fit of the window that ends with it. The batch is laid out as the rows of `y` are.

    window: a count of rows; or with `times` a duration such as "90D", covering (t - window, t].
        None takes all rows so far.
    halflife: the rows, or with `times` the duration, in which a row's weight halves.
    min_rows: a window with fewer usable rows is EMPTY. By default a count `window`, or else the number of columns.
    times: one for each row, in any order.
    order: instead of `times`, what to sort the rows by. `window` and `halflife` then count rows.
    The options are those of `fit`. With `by`, each group has its own windows.
    """
    if times is not None and order is not None:
        raise ValueError("give times= for windows of a duration, or order= for windows of a count of rows; not both")
    x, y, options, axes, *_ = arguments.matched(x, y, options | {"times": times, "order": order}, names_in(basis))
    times, order = options.pop("times"), options.pop("order")
    call = Call.of(x, y, fixed_plan(basis, Predictors(x).names, "rolling"), options, per_row=True)
    call.backend.eager("rolling")  # Raises under a trace.
    if halflife is not None and any(isinstance(stage, Covariance) for stage in call.method.later):
        raise ValueError("cov= cannot be combined with halflife=: such a fit has no standard errors")
    windows = Windows.of(call.aligned.batch, call.aligned.rows, call.groups, window, halflife, times, order)
    if windows.decay and call.aligned.weights:
        weights = np.asarray(floats_of(call.aligned.weights))
        heaviest = float(weights.max(initial=0, where=weights < np.inf))
        windows = replace(windows, decay=windows.decay._replace(heaviest=heaviest))
    count = cast(int | None, window) if times is None else None
    least = (count or len(call.model.names)) if min_rows is None else min_rows
    least = whole_number(least, "min_rows", 0, count or 2**31 - 1)

    design = call.design(rows := call.rows_as_fits())
    with progress.shown(options.get("progress", False)):
        solution = moving.solve(call, design, rows, windows, min(least, 2**31 - 1))
    _warn_but_for_the_start(solution.status, windows, least)
    model = replace(call.model, is_decayed=halflife is not None, axes=axes)
    result = replace(call, model=model).result(design, solution, shaped=True)
    return result if call.aligned.axis is None else move_axis(result, len(call.batch) - 1, call.aligned.axis)


def _warn_but_for_the_start(status: np.ndarray, windows: Windows, least: int) -> None:
    status, early = status.astype(np.int8, "C").ravel(), windows.early(least - 1)
    status[early[status[early] == int(Status.EMPTY)]] = Status.OK
    warn_of_failures(status)
