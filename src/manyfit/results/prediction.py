"""Applying a fit to rows: lining them up with its batch, and running one of the `curves` kernels."""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import jax
import numpy as np

from manyfit.arithmetic.twofold import is_twofold
from manyfit.bases.design import Design
from manyfit.inputs import shapes
from manyfit.inputs.arrays import Values, as_values
from manyfit.inputs.shapes import Aligned
from manyfit.learning import require_seen
from manyfit.results import curves
from manyfit.results.curves import Curve, Inputs, Kernel
from manyfit.results.model import Model, require_calendar
from manyfit.runtime.backend import Backend, Task
from manyfit.runtime.choice import choose_for
from manyfit.solvers.solution import Solution
from manyfit.status import Status


class Request(NamedTuple):
    kernel: Kernel
    x: Any
    y: Any = None
    weights: Any = None
    reach: Any = None  # For an interval; see `Curve`.
    owners: np.ndarray | None = None  # For groups: each row's place on the first axis of the batch, or -1.


def apply(request: Request, model: Model, design: Design, solution: Solution) -> list[Any]:
    """Each of the kernel's results, laid out as the fitted y was. They and `y` are on the scale that was fitted."""
    x, owners, batch = model.reader(request.x), request.owners, solution.estimate.status.shape
    y = None if request.y is None else replace(as_values(request.y, "y"), response=model.response)
    if y:
        require_calendar(y, design.spec.response.calendar)
    predictors, weights = model.read(x), None if request.weights is None else as_values(request.weights, "weights")
    # A number stands for a predictor that is held fixed.
    varying = [
        values.array.shape[: values.array.ndim - model.is_matrix]
        for values in predictors
        if values.array.ndim > model.is_matrix
    ]
    is_point = not (y or varying or model.per_row) and owners is None
    axis = 0 if owners is not None else None if is_point else model.axis(batch)
    if owners is None and not model.per_row:
        series, length = (
            batch,
            varying[0][-1 if axis is None else min(axis, len(varying[0]) - 1)] if varying else 1,
        )
    else:
        series = list(batch if owners is None else (len(owners), *batch[1:]))
        length = series.pop(-1 if axis is None else axis)
    if not y:
        predictors = [_repeated(values, length, model.is_matrix) for values in predictors]
        weights = weights and _repeated(weights, length, False)
    aligned = shapes.align(predictors, y, weights, axis=axis, matrix=model.is_matrix, batch=tuple(series))
    has_key = (
        ()
        if owners is None or len(owners) != aligned.rows
        else (Values("by", np.where(owners < 0, np.nan, 0)[:, None]),)
    )
    require_seen(x, model.inputs, aligned._replace(predictors=aligned.predictors + has_key))

    if owners is None and not model.per_row:
        results = _run(
            request, model, design, solution, aligned, lambda b, array, rank: b.operand(array, aligned.batch, rank)
        )
        if is_point or request.kernel is curves.leave_one_out:
            return [result[..., 0][()] for result in results]
    else:
        if aligned.rows != length or (owners is not None and aligned.batch != tuple(series)):
            raise ValueError(
                f"each row goes by its own fit, so x must have {length} rows; it has {aligned.all[0].array.shape[:-1]}"
            )
        results = _row_by_row(request, model, design, solution, aligned)
    return results if axis is None else [result.__array_namespace__().moveaxis(result, -1, axis) for result in results]


def _repeated(values: Values, length: int, is_matrix: bool) -> Values:
    return values.holding(values.array[None].repeat(length, 0)) if values.array.ndim == is_matrix else values


def _row_by_row(request: Request, model: Model, design: Design, solution: Solution, aligned: Aligned) -> list[Any]:
    """Each row as a series of one, under its own group's or window's fit."""
    owners, batch, every_row = request.owners, solution.estimate.status.shape, (*aligned.batch, aligned.rows)
    single = jax.tree.map(lambda values: values.holding(values.array[..., None, :]), aligned[:3])
    aligned = Aligned(single[0], single[1], single[2], every_row, 1, None)
    if owners is None:
        place = len(batch) - 1 - model.after_rows

        def of_window(backend: Backend, array: Any, rank: int) -> Any:
            return backend.operand(array.__array_namespace__().moveaxis(array, place, len(batch) - 1), every_row, rank)

        return [result[..., 0] for result in _run(request, model, design, solution, aligned, of_window)]

    if not batch[0]:
        return [np.full(every_row, np.nan)] * (1 if request.reach is None else 2)

    def of_group(backend: Backend, array: Any, rank: int) -> Any:
        return backend.gather(array, batch, rank, np.maximum(owners, 0))

    results = _run(request, model, design, solution, aligned, of_group)
    return [result.__array_namespace__().where(owners < 0, np.nan, result[..., 0]) for result in results]


def _run(
    request: Request,
    model: Model,
    design: Design,
    solution: Solution,
    aligned: Aligned,
    operand: Callable[[Backend, Any, int], Any],
) -> list[Any]:
    """`operand` takes an array of the fit, and its number of axes after the batch's, to the series of `aligned`."""
    kernel, estimate, front = request.kernel, solution.estimate, solution.estimate.status.ndim
    arrays = [estimate.working, *(values.array for values in aligned.all)]
    is_numpy = not any(isinstance(array, jax.Array) for array in arrays + jax.tree.leaves(design))
    backend, design = choose_for(design, arrays, estimate.working.dtype if is_numpy else None)
    is_traced = not backend.is_eager
    may_be_deficient = is_traced or bool((np.asarray(estimate.status) == Status.RANK_DEFICIENT).any())
    curve = Curve.of(solution, with_factor=kernel is not curves.fitted or (may_be_deficient and not model.minimum_norm))
    curve = curve._replace(meat=None, blind=None) if request.reach is None else curve._replace(reach=request.reach)
    if may_be_deficient:
        curve = curve._replace(is_deficient=estimate.status == int(Status.RANK_DEFICIENT))

    def per_fit(array: Any) -> Any:
        return operand(backend, array, array.ndim - front)

    def as_column(numbers: Any) -> Any:
        return per_fit(numbers.reshape(*numbers.shape[:front], prod(numbers.shape[front:]), 1))

    def read(values: Any) -> Any:
        return values and backend.encode(values, aligned.batch)

    fits, ends = prod(aligned.batch), 1 if request.reach is None else 2
    values = np.empty((fits, ends, aligned.rows), backend.dtype)
    if aligned.rows and fits:
        arguments = (
            curves.Using(kernel),
            jax.tree.map(lambda leaf: leaf.map(as_column) if is_twofold(leaf) else leaf, design, is_leaf=is_twofold),
            jax.tree.map(per_fit, curve),
            Inputs(tuple(map(read, aligned.predictors)), read(aligned.y), read(aligned.weights)),
        )
        evaluate = curves.evaluate_differentiably if is_traced else curves.evaluate
        fit_bytes = backend.dtype.itemsize * (aligned.rows + design.spec.size) * (1 + aligned.width)
        values = backend.map([Task(evaluate, arguments, fit_bytes)], fits)
    values = backend.deliver(values, aligned.batch)
    return [values[..., k, :] for k in range(ends)]
