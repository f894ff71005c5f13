"""`fit` and `lstsq`.

inputs → basis → moments → solver → Fit
                    └─ doubtful fits only: back to their rows → refined QR ─┘
"""

from dataclasses import replace
from math import prod
from typing import Any, TypedDict, Unpack, cast

import jax
import numpy as np

from manyfit.bases import design as designs
from manyfit.bases.basis import Basis
from manyfit.bases.design import Design, Plan
from manyfit.batching import in_trace, on_host, shapes, tall
from manyfit.batching.backend import choose_for
from manyfit.batching.conversion import Values, as_values
from manyfit.batching.host import Host
from manyfit.batching.inputs import Predictors
from manyfit.batching.learning import plan_for
from manyfit.batching.response import Response
from manyfit.moments.rows import Rows
from manyfit.results.fit import Fit
from manyfit.results.model import Model
from manyfit.solvers.descent import GradientDescent
from manyfit.solvers.huber import Huber
from manyfit.solvers.method import Method
from manyfit.solvers.quantile import Quantile
from manyfit.solvers.sandwich import NeweyWest
from manyfit.status import warn_of_failures


class Options(TypedDict, total=False):
    axis: int
    intercept: bool
    weights: Any
    response: Any
    solver: str | GradientDescent
    loss: str | Quantile | Huber
    ridge: Any
    lasso: Any
    nonnegative: bool
    cov: str | NeweyWest
    dtype: Any
    device: Any


def fit(x: Any, y: Any, basis: Basis | None = None, **options: Unpack[Options]) -> Fit:
    """Fit `basis` to every series of `y`.

    x: one predictor, (n,) or (..., n), or a mapping of names to such arrays.
    y: (..., n). Leading axes broadcast as in NumPy, and each position is one fit.
    basis: the columns, such as `mf.poly(2)`; by default linear in every predictor.
    axis=-1: the axis of `y` that holds observations. `x` and `weights` are then 1-D or laid out like `y`.
    intercept=True: whether the model has a constant.
    weights: inverse variances. Zero drops a row, as does NaN, NaT or a mask in any input.
    response: "log", "log10", "sqrt" or a pair (g, g_inverse), to fit g(y).
    solver="auto": or "cholesky", "qr", "svd", "gd" or a `mf.GradientDescent`.
    loss="squared": or "absolute", a `mf.Quantile` or a `mf.Huber`.
    ridge, lasso: add these times the sum of the slopes' squares, or sizes. A number, or one for each fit.
    nonnegative=False: keep every coefficient but the intercept at or above zero.
    cov="classical": or "hc0" to "hc3" or a `mf.NeweyWest`, for standard errors, tests and intervals.
    dtype, device: the precision to compute in, and where.
    """
    return warned(fit_quietly(x, y, basis, **options))


def lstsq(X: Any, y: Any, **options: Unpack[Options]) -> Fit:
    """Fit ready design matrices, (n, p) or (..., n, p), to `y` of (..., n).

    The options are those of `fit`, but there is no intercept unless one is asked for.
    """
    matrix = as_values(X, "X")
    options.setdefault("intercept", False)
    return warned(
        fit_quietly(
            matrix,
            y,
            designs.plan_matrix(matrix.array.shape[-1] if matrix.array.ndim > 1 else 0),
            is_matrix=True,
            **options,
        )
    )


def warned(result: Fit) -> Fit:
    if not isinstance(status := result.status, jax.core.Tracer):
        warn_of_failures(np.asarray(status))
    return result


def fit_quietly(
    x: Any,
    y: Any,
    basis: Basis | Plan | None,
    /,
    *,
    is_matrix: bool = False,
    axis: Any = -1,
    intercept: Any = True,
    weights: Any = None,
    response: Any = None,
    solver: Any = "auto",
    loss: Any = "squared",
    ridge: Any = None,
    lasso: Any = None,
    nonnegative: Any = False,
    cov: Any = "classical",
    dtype: Any = None,
    device: Any = None,
    **unknown: Any,
) -> Fit:
    """`fit` with no warning, for workflows that give their own."""
    if unknown:
        raise TypeError(f"there is no option {next(iter(unknown))!r}; the options are {list(Options.__annotations__)}")
    for name, flag in [("intercept", intercept), ("nonnegative", nonnegative)]:
        if not isinstance(flag, bool | np.bool_):
            raise TypeError(f"{name} must be True or False, got {flag!r}")
    shapes.require_equal_indexes(x, y, weights)
    y, weights = as_values(y, "y"), None if weights is None else as_values(weights, "weights")
    if response := Response.of(response):
        if y.tick:
            raise TypeError("response= needs numbers in y, not dates or durations")
        y = replace(y, response=response)
    axis = shapes.front_axis(axis, y)
    plan, predictors = (cast(Plan, basis), [x]) if is_matrix else plan_for(basis, Predictors(x), y, weights, axis)
    aligned = shapes.align(predictors, y, weights, axis=axis, matrix=is_matrix)
    batch = aligned.batch
    penalties = [
        None if p is None else shapes.per_fit(p, name, batch) for name, p in [("ridge", ridge), ("lasso", lasso)]
    ]
    backend, prepared = choose_for(plan, [*(values.array for values in aligned.all), *penalties], dtype, device)
    ridge, lasso = (None if penalty is None else backend.operand(penalty, batch, 0) for penalty in penalties)
    method = Method.of(solver, loss, cov, ridge, lasso, bool(nonnegative), backend.dtype)

    share = not tall.is_tall(aligned.rows * (1 + len(plan.columns)) * backend.dtype.itemsize)

    def read(values: Values | None) -> Any:
        return values and backend.reading(shapes.with_a_row(values), batch, share=share)

    rows = Rows(tuple(map(read, aligned.predictors)), read(aligned.y), read(aligned.weights))
    units = [reading.unit for reading in rows.predictors] * (len(plan.predictors) if is_matrix else 1)
    design = prepared.bind(units, rows.y.unit, bool(intercept))

    if isinstance(backend, Host):
        solution = on_host.solve(backend, design, rows, method, prod(batch))
    else:
        solution = in_trace.solve(design, rows, method)

    model = Model(
        names=plan.names(bool(intercept)),
        inputs=plan.inputs,
        dated=tuple(values.dated for values in predictors),
        is_matrix=is_matrix,
        after_rows=0 if aligned.axis is None else len(batch) - aligned.axis,
        minimum_norm=method.name == "svd",
        response=response,
        is_least_squares=method.loss is None,
    )
    numbers = jax.tree.map(lambda number: backend.constant(number)[None], plan.transforms)
    solution, transforms = backend.deliver((solution, numbers), batch)
    return Fit(solution, Design(transforms, design.steps, design.layout), model)
