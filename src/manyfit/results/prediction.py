"""Applying a fit to rows: lining them up with its batch, and running one of the `curves` kernels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from manyfit.arithmetic.twofold import is_twofold
from manyfit.inputs import columns, shapes
from manyfit.inputs.arguments import match_keys
from manyfit.inputs.arrays import Values, as_values
from manyfit.inputs.floats import as_floats
from manyfit.inputs.matching import Matcher
from manyfit.inputs.predictors import Predictors
from manyfit.inputs.shapes import Aligned
from manyfit.learning import require_seen
from manyfit.results import curves
from manyfit.results.curves import Curve, Inputs, Kernel
from manyfit.results.model import ROW, require_calendar
from manyfit.runtime.backend import Backend, Task
from manyfit.runtime.choice import choose_for
from manyfit.status import Status
from manyfit.types import AnyArray, Index, PyTree, UserData

if TYPE_CHECKING:
    from manyfit.results.fit import Fit

# Takes an array of the fit, and its number of axes after the batch's, to an operand with one entry for each series.
ToOperand = Callable[[Backend, AnyArray, int], AnyArray]


class Data(NamedTuple):
    """The rows that a fit is applied to, as the user gave them."""

    x: UserData
    y: UserData = None
    weights: UserData = None
    by: UserData = None


def rows_axis(fit: "Fit") -> int | None:
    """Where the observations lie in the fit's inputs and predictions, from the front; None for last."""
    return 0 if fit._labels.is_grouped else fit._model.axis(fit.shape)


def matched(fits: Sequence["Fit"], data: Data) -> Data:
    """New inputs, laid out as those of `fits` were. Results have no labels, so y itself must not have to move."""
    x, y, weights, by = data
    for fit in fits:  # Each may read other predictors.
        model, labels = fit._model, fit._labels
        if labels.responses and isinstance(x, Mapping):  # A table's keys and responses must line up too.
            Matcher((), -1).match_predictors(x, [*model.predictors, *labels.responses, *labels.keys.parts])
        matcher = model.matcher(fit.shape, labels.is_grouped)
        y = matcher.match(y, "y", may_move=False)
        if model.is_matrix:
            x, _ = matcher.match_matrix(x, model.columns)
        else:
            x = matcher.match_predictors(x, model.predictors)
        weights, by = matcher.match(weights, "weights"), match_keys(matcher, by)
    return Data(x, y, weights, by)


def read_predictors(fit: "Fit", x: UserData) -> list[Values]:
    """Each with one value for each row. A design matrix gives one, which is missing wherever any column is."""
    if fit._model.is_matrix:
        return [as_values(abs(as_floats(x, "X")).sum(-1), "X")]
    return fit._model.read(_reader(fit, x))


def _reader(fit: "Fit", x: UserData) -> Predictors:
    has_stand_in = fit._labels.responses and not fit._design.spec.columns and fit._model.predictors == (ROW,)
    if has_stand_in and isinstance(table := columns.as_mapping(x), Mapping):
        column = next(iter(table.values()))
        x = {ROW: np.zeros(len(getattr(column, "places", column)))}
    return Predictors(x, fit._model.unused)


def apply(fit: "Fit", kernel: Kernel, data: Data, reach: AnyArray = None) -> list[AnyArray]:
    """Each of the kernel's results, laid out as the fitted y was. The results and `y` are on the scale that was fitted.

    For `curves.fitted`, `weights` only mark the rows whose levels must be known. `Curve` explains `reach`.
    """
    model, batch = fit._model, fit.shape
    if kernel is curves.fitted and not any(levels for _, levels in model.inputs):
        data = data._replace(weights=None)
    x, y, weights, by = matched([fit], data)
    owners, x = fit._labels.owners(by, x), _reader(fit, x)
    if y is not None:
        y = replace(as_values(y, "y"), response=model.response)
        require_calendar(y, fit._design.spec.response.calendar)
    predictors, weights = model.read(x), None if weights is None else as_values(weights, "weights")
    # A number stands for a predictor that is held fixed.
    varying = [shape for values in predictors if (shape := values.array.shape[: -1 if model.is_matrix else None])]
    shares_fit = owners is None and not model.per_row  # All the rows of a series go by one fit.
    is_point = shares_fit and not (y or varying)
    axis = None if is_point else rows_axis(fit)
    series = list(batch if owners is None else (len(owners), *batch[1:]))
    if shares_fit:
        length = varying[0][-1 if axis is None else min(axis, len(varying[0]) - 1)] if varying else 1
    else:
        length = series.pop(-1 if axis is None else axis)
    if not y:
        predictors = [_repeated(values, length, model.is_matrix) for values in predictors]
        weights = weights and _repeated(weights, length, False)
    aligned = shapes.align(predictors, y, weights, axis=axis, matrix=model.is_matrix, batch=tuple(series))
    checked = aligned.predictors
    if owners is not None and len(owners) == aligned.rows:  # A row whose key was not fitted may hold any level.
        checked += (Values("by", np.where(owners < 0, np.nan, 0)[:, None]),)
    require_seen(x, model.inputs, aligned._replace(predictors=checked))

    if shares_fit:
        results = _run(fit, kernel, reach, aligned, lambda b, array, rank: b.operand(array, aligned.batch, rank))
        if is_point or kernel is curves.leave_one_out:
            return [result[..., 0][()] for result in results]
    elif aligned.rows != length or (owners is not None and aligned.batch != tuple(series)):
        shape = aligned.all[0].array.shape[:-1]
        raise ValueError(f"each row goes by its own fit, so x must have {length} rows; it has {shape}")
    else:
        results = _row_by_row(fit, kernel, reach, aligned, owners)
    return results if axis is None else [result.__array_namespace__().moveaxis(result, -1, axis) for result in results]


def _repeated(values: Values, length: int, is_matrix: bool) -> Values:
    return values.holding(values.array[None].repeat(length, 0)) if values.array.ndim == is_matrix else values


def _row_by_row(fit: "Fit", kernel: Kernel, reach: AnyArray, aligned: Aligned, owners: Index | None) -> list[AnyArray]:
    """Each row as a series of one, under its own group's or window's fit."""
    batch, every_row = fit.shape, (*aligned.batch, aligned.rows)
    x, y, weights = jax.tree.map(lambda values: values.holding(values.array[..., None, :]), aligned[:3])
    aligned = Aligned(x, y, weights, every_row, 1, None)
    if owners is None:
        place = len(batch) - 1 - fit._model.after_rows

        def of_window(backend: Backend, array: AnyArray, rank: int) -> AnyArray:
            return backend.operand(array.__array_namespace__().moveaxis(array, place, len(batch) - 1), every_row, rank)

        return [result[..., 0] for result in _run(fit, kernel, reach, aligned, of_window)]

    if not batch[0]:
        return [np.full(every_row, np.nan)] * (1 if reach is None else 2)

    def of_group(backend: Backend, array: AnyArray, rank: int) -> PyTree:
        return backend.gather(array, batch, rank, np.maximum(owners, 0))

    results = _run(fit, kernel, reach, aligned, of_group)
    return [result.__array_namespace__().where(owners < 0, np.nan, result[..., 0]) for result in results]


def _run(fit: "Fit", kernel: Kernel, reach: AnyArray, aligned: Aligned, operand: ToOperand) -> list[AnyArray]:
    model, design, solution = fit._model, fit._design, fit._solution
    estimate, front = solution.estimate, solution.estimate.status.ndim
    arrays = [estimate.working, *(values.array for values in aligned.all)]
    is_numpy = not any(isinstance(array, jax.Array) for array in arrays + jax.tree.leaves(design))
    backend, design = choose_for(design, arrays, estimate.working.dtype if is_numpy else None)
    is_traced = not backend.is_eager
    may_be_deficient = is_traced or bool((np.asarray(estimate.status) == Status.RANK_DEFICIENT).any())
    curve = Curve.of(solution, with_factor=kernel is not curves.fitted or (may_be_deficient and not model.minimum_norm))
    curve = curve._replace(meat=None, blind=None) if reach is None else curve._replace(reach=reach)
    if may_be_deficient:
        curve = curve._replace(is_deficient=estimate.status == int(Status.RANK_DEFICIENT))

    def per_fit(array: AnyArray) -> AnyArray:
        return operand(backend, array, array.ndim - front)

    def as_column(numbers: AnyArray) -> AnyArray:
        return per_fit(numbers.reshape(*numbers.shape[:front], prod(numbers.shape[front:]), 1))

    fits, ends = prod(aligned.batch), 1 if reach is None else 2
    values = np.empty((fits, ends, aligned.rows), backend.dtype)
    if aligned.rows and fits:
        arguments = (
            jax.tree_util.Partial(kernel),  # A pytree with no leaves: each kernel gets a program of its own.
            jax.tree.map(lambda leaf: leaf.map(as_column) if is_twofold(leaf) else leaf, design, is_leaf=is_twofold),
            jax.tree.map(per_fit, curve),
            Inputs(*jax.tree.map(lambda values: backend.encode(values, aligned.batch), aligned[:3])),
        )
        evaluate = curves.evaluate_differentiably if is_traced else curves.evaluate
        fit_bytes = backend.dtype.itemsize * (aligned.rows + design.spec.size) * (1 + aligned.width)
        values = backend.map([Task(evaluate, arguments, fit_bytes)], fits)
    values = backend.deliver(values, aligned.batch)
    return [values[..., k, :] for k in range(ends)]
