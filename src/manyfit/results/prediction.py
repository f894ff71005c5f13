"""Applying a fit to rows: lining them up with its batch, and running one of the `curves` kernels."""

from dataclasses import replace
from math import prod
from typing import Any

import jax
import numpy as np

from manyfit.bases.design import Design
from manyfit.bases.transform import is_twofold
from manyfit.batching import shapes
from manyfit.batching.backend import choose_for
from manyfit.batching.conversion import as_values
from manyfit.batching.inputs import Predictors
from manyfit.batching.learning import require_seen
from manyfit.batching.task import Task
from manyfit.batching.traced import Traced
from manyfit.results import curves
from manyfit.results.curves import Curve, Inputs, Kernel
from manyfit.results.model import Model
from manyfit.solvers.solution import Solution
from manyfit.status import Status


def apply(
    kernel: Kernel,
    model: Model,
    design: Design,
    solution: Solution,
    x: Any,
    y: Any = None,
    weights: Any = None,
    reach: Any = None,
) -> list[Any]:
    """Each of the kernel's results, laid out as the fitted y was. They and `y` are on the scale that was fitted."""
    shapes.require_equal_indexes(x, y, weights)
    given = Predictors(x)
    predictors = model.read(given)
    observed = None if y is None else replace(as_values(y, "y"), response=model.response)
    if observed and observed.dated != design.layout.response.dated:
        raise TypeError("y must hold dates if it was fitted as dates, and not otherwise")
    estimate = solution.estimate
    batch = estimate.status.shape
    is_point = not observed and all(values.array.ndim == model.is_matrix for values in predictors)
    axis = None if is_point else model.axis(batch)
    if not observed:  # A number stands for a predictor that is held fixed.
        varying = [values.array for values in predictors if values.array.ndim > model.is_matrix]
        length = varying[0].shape[-1 if axis is None else min(axis, varying[0].ndim - 1)] if varying else 1
        predictors = [
            v.holding(v.array[None].repeat(length, 0)) if v.array.ndim == model.is_matrix else v for v in predictors
        ]
    weights = None if weights is None else as_values(weights, "weights")
    if weights and not weights.array.ndim and not observed:
        weights = weights.holding(weights.array[None].repeat(length, 0))
    aligned = shapes.align(predictors, observed, weights, axis=axis, matrix=model.is_matrix, batch=batch)
    require_seen(given, model.inputs, aligned)

    arrays = [estimate.working, *(values.array for values in aligned.all)]
    is_numpy = not any(isinstance(array, jax.Array) for array in arrays + jax.tree.leaves(design))
    backend, design = choose_for(design, arrays, estimate.working.dtype if is_numpy else None)
    is_traced = isinstance(backend, Traced)
    may_be_deficient = is_traced or (np.asarray(estimate.status) == Status.RANK_DEFICIENT).any()
    with_factor = kernel is not curves.fitted or (may_be_deficient and not model.minimum_norm)
    curve = Curve.of(solution, with_factor=bool(with_factor))
    curve = curve._replace(meat=None, blind=None) if reach is None else curve._replace(reach=reach)

    def per_fit(array: Any) -> Any:
        return backend.operand(array, aligned.batch, array.ndim - len(batch))

    def per_fit_number(leaf: Any) -> Any:
        return (
            leaf.map(lambda part: per_fit(part.reshape(*batch, prod(part.shape[len(batch) :]), 1)))
            if is_twofold(leaf)
            else leaf
        )

    def read(values: Any) -> Any:
        return values and backend.reading(values, aligned.batch)

    arguments = (
        curves.Using(kernel),
        jax.tree.map(per_fit_number, design, is_leaf=is_twofold),
        jax.tree.map(per_fit, curve),
        Inputs(tuple(map(read, aligned.predictors)), read(aligned.y), read(aligned.weights)),
    )
    fit_bytes = backend.dtype.itemsize * (aligned.rows + design.layout.size) * (1 + aligned.width)
    if not (aligned.rows and prod(aligned.batch)):
        values = np.empty((prod(aligned.batch), 1 if reach is None else 2, aligned.rows), backend.dtype)
    else:
        evaluate = curves.evaluate_differentiably if is_traced else curves.evaluate
        values = backend.run([Task(evaluate, arguments, fit_bytes)], prod(aligned.batch))
    values = backend.deliver(values, aligned.batch)
    results = [values[..., k, :] for k in range(values.shape[-2])]
    if is_point or kernel is curves.leave_one_out:
        return [result[..., 0][()] for result in results]
    return results if axis is None else [result.__array_namespace__().moveaxis(result, -1, axis) for result in results]
