"""`fit` and `lstsq`: inputs become a `Call`, the engine solves it, and the solution becomes a `Fit`."""

from math import prod
from typing import TypeVar, Unpack

import jax

from manyfit import engine
from manyfit.bases.basis import Basis
from manyfit.bases.design import Plan
from manyfit.calls import Call, Options
from manyfit.inputs import codes, columns
from manyfit.inputs.keys import Keys
from manyfit.inputs.labels import as_label
from manyfit.layouts.choice import is_tall
from manyfit.results.fit import Fit
from manyfit.results.labelled import with_keys
from manyfit.runtime import progress
from manyfit.runtime.shards import on_this_machine
from manyfit.status import warn_of_failures
from manyfit.types import UserData

AnyFit = TypeVar("AnyFit", bound=Fit)


def fit(x: UserData, y: UserData, basis: Basis | None = None, **options: Unpack[Options]) -> Fit:
    """Fit `basis` to every series of `y`.

    x: one predictor, (n,) or (..., n), or a mapping of names to such arrays, or a dataframe.
    y: (..., n). Leading axes broadcast as in NumPy, and each position is one fit; so is each column of a dataframe.
    basis: the columns, such as `mf.poly(2)`; by default linear in every predictor.
    by: a key for each row of 1-D x and y, for one fit per key. The result then has `keys` and `sel`.
    axis=-1: the axis of `y` that holds observations. `x` and `weights` are then 1-D or laid out like `y`.
    intercept=True: whether the model has a constant.
    weights: inverse variances. Zero drops a row, as does NaN, NaT or a mask in any input.
    response: "log", "log10", "sqrt" or a pair (g, g_inverse), to fit g(y). Any weights are then those of g(y).
    solver="auto": or "cholesky", "qr", "svd", "gd" or a `mf.GradientDescent`.
    loss="squared": or "absolute", a `mf.Quantile` or a `mf.Huber`.
    ridge, lasso: add these times the sum of the slopes' squares, or sizes. A number, or one for each fit.
    nonnegative=False: keep every coefficient but the intercept at or above zero.
    cov="classical": or "hc0" to "hc3" or a `mf.NeweyWest`, for standard errors, tests and intervals.
    dtype, device: the precision to compute in, and where.
    progress=False: whether to show a bar for each pass over NumPy input.
    """
    return warned(fit_quietly(x, y, basis, **options))


def lstsq(X: UserData, y: UserData, **options: Unpack[Options]) -> Fit:
    """Fit ready design matrices, (n, p) or (..., n, p), to `y` of (..., n).

    The columns of a dataframe give the coefficients their names, and `predict` finds them by those.
    The options are those of `fit`, but there is no intercept unless one is asked for.
    """
    options.setdefault("intercept", False)
    return warned(fit_quietly(X, y, None, is_matrix=True, **options))


def warned(result: AnyFit) -> AnyFit:
    if not isinstance(status := result.status, jax.core.Tracer):
        warn_of_failures(on_this_machine(status))
    return result


def fit_quietly(
    x: UserData, y: UserData, basis: Basis | Plan | None, /, *, is_matrix: bool = False, **options: UserData
) -> Fit:
    """`fit` with no warning, for workflows that give their own."""
    library, keys = next(filter(None, map(columns.library_of, (y, x, options.get("by")))), None), None
    if columns.is_frame(y):
        keys = Keys.plain("key", codes.as_labels(list(map(as_label, columns.names_in(y)))))
    call = Call.of(x, y, basis, options, is_matrix=is_matrix)
    with progress.shown(options.get("progress", False)):
        result = solve(call)
    keys = keys if call.groups is None else call.groups.keys
    return result if keys is None else with_keys(result, keys, call.groups is not None, library)


def solve(call: Call) -> Fit:
    backend, method, penalty = call.backend, call.method, call.penalty
    if call.groups is not None:
        design = call.design(rows := call.rows_as_fits())
        return call.result(design, engine.solve_groups(backend, design, method, rows, penalty, call.groups))
    # A tall input that all fits share is still read in segments, and never copied whole.
    rows = call.rows(share=not is_tall(call.aligned.rows, 1 + len(call.plan.columns), backend.dtype))
    design = call.design(rows)
    return call.result(design, engine.solve_dense(backend, design, method, rows, penalty, prod(call.batch)))
