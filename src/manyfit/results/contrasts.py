"""The coefficients taken together: Wald tests of their linear combinations, and their correlations.

Contrasts are carried to the working columns in twice the precision: raw coefficients could cancel to
nothing, and a combination may be determined where its coefficients are not.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.arithmetic.sums import exact_row_sum
from manyfit.arithmetic.twofold import Twofold, exponent_of, join
from manyfit.bases.column_spec import ColumnSpec
from manyfit.covariance import sandwich
from manyfit.inputs.arguments import for_each_fit
from manyfit.inputs.floats import as_floats
from manyfit.inputs.labels import nearest, text_of
from manyfit.inputs.matching import Axis, axes_of
from manyfit.moments.exact_columns import exact_map, scaled
from manyfit.results import probability
from manyfit.results.curves import Curve
from manyfit.results.guarded import filled, matmul, product, ratio
from manyfit.runtime.backend import Task
from manyfit.runtime.choice import choose_like
from manyfit.solvers.qr import gram_schmidt
from manyfit.solvers.solution import Solution
from manyfit.types import AnyArray, PyTree, UserData

if TYPE_CHECKING:
    from manyfit.results.fit import Fit


class Test(NamedTuple):
    """Each field has one value for each fit, except that the estimate of an F test is (..., contrasts)."""

    estimate: AnyArray
    statistic: AnyArray
    pvalue: AnyArray


def run_test(fit: "Fit", contrast: UserData, value: UserData) -> Test:
    spec, solution, batch, sigma = fit._design.spec, fit._solution, fit.shape, fit._inferred(fit.sigma)
    factorization, estimate = solution
    matrix, is_joint = _as_matrix(contrast, fit.names)
    axes, keys = fit._model.axes, None
    if fit._labels.is_grouped:  # The keys label the first axis of the batch, and the model's axes any others.
        axes, keys = axes[1 - len(batch) :] * (len(batch) > 1), fit._labels.keys
    value = for_each_fit(value, "value", axes + (axes_of(contrast)[:1] or (Axis(),)) * is_joint, keys)
    values, wanted = as_floats(value, "value"), (*batch, len(matrix)) if is_joint else batch
    try:
        values = values.__array_namespace__().broadcast_to(values, wanted).reshape(*batch, len(matrix))
    except ValueError:
        raise ValueError(f"value has shape {values.shape}, which does not broadcast to {wanted}") from None
    independent = _independent_rows(matrix, values)

    backend = choose_like(estimate.working, [values])
    arrays = (Curve.of(solution, with_factor=True), factorization.unit_stderr, values)
    operands = jax.tree.map(lambda array: backend.operand(array, batch, array.ndim - len(batch)), arrays)
    arguments = (spec, matrix.astype(backend.dtype), independent, *operands)
    task = Task(_test_each, arguments, 16 * (len(matrix) + 1) * (spec.size + 1) ** 2)
    estimates, root = backend.deliver(backend.map([task], prod(batch)), batch)

    root, count = ratio(root, sigma), int(independent.sum())
    pvalue = probability.tail(root, count, factorization.nobs - factorization.rank)
    return Test(estimates, product(root, root), pvalue) if is_joint else Test(estimates[..., 0][()], root, pvalue)


def _as_matrix(contrast: UserData, names: Sequence[str]) -> tuple[np.ndarray, bool]:
    def row(given: UserData) -> UserData:
        if (own := axes_of(given)) and own[-1].labels is not None and not own[-1].is_default:
            labels, weights = list(map(text_of, own[-1].plain().labels)), as_floats(given, "contrast")
            if len(set(labels)) < len(labels):
                raise ValueError(f"contrast must name each coefficient at most once, but has {labels}")
            rows = [row(dict(zip(labels, line, strict=True))) for line in np.atleast_2d(weights)]
            return rows if len(own) > 1 else rows[0]
        given = {given: 1} if isinstance(given, str) else given
        if not isinstance(given, Mapping):
            return given
        for name in given:
            if names.count(name) != 1:
                raise ValueError(f"{name!r} must name one of the coefficients {list(names)}{nearest(str(name), names)}")
        return [given.get(name, 0) for name in names]

    rows = list(map(row, contrast)) if isinstance(contrast, list | tuple) else row(contrast)
    matrix = np.asarray(as_floats(rows, "contrast"), np.float64)
    if matrix.ndim not in (1, 2) or matrix.shape[-1] != len(names):
        raise ValueError(f"contrast has shape {matrix.shape}, but needs one weight for each of {list(names)}")
    if not (np.isfinite(matrix).all() and matrix.any()):
        raise ValueError("contrast must be finite, and not all zero")
    return np.atleast_2d(matrix), matrix.ndim == 2


def _independent_rows(matrix: np.ndarray, values: AnyArray) -> np.ndarray:
    """A row that follows from others, as a - c does from a - b and b - c, adds nothing to a test."""
    balanced = matrix / np.where(matrix.any(0), abs(matrix).max(0), 1)
    sizes = np.where(matrix.any(1), abs(balanced).max(1), 1)
    balanced /= sizes[:, None]
    if np.linalg.matrix_rank(balanced) == len(matrix):
        return np.ones(len(matrix), bool)
    independent = np.diff([0] + [np.linalg.matrix_rank(balanced[: k + 1]) for k in range(len(matrix))]) > 0
    if not isinstance(values, jax.core.Tracer):
        values = np.asarray(values) / sizes
        implied = values[..., independent] @ (balanced @ np.linalg.pinv(balanced[independent])).T
        # 1e-9 is far above the rounding of the pseudoinverse, and far below any difference that a user would mean.
        if (abs(implied - values) > 1e-9 * abs(values).max(-1, keepdims=True)).any():
            raise ValueError("some rows of contrast follow from the others, but their values do not")
    return independent


def _test_each(spec: ColumnSpec, matrix: Array, independent: Array, *of_fits: PyTree) -> tuple[Array, Array]:
    fits = max(map(len, jax.tree.leaves(of_fits)))
    of_fits = jax.tree.map(lambda array: jnp.broadcast_to(array, (fits, *array.shape[1:])), of_fits)
    return jax.vmap(partial(_test_one, spec, matrix, independent))(*of_fits)


def _test_one(
    spec: ColumnSpec, matrix: Array, independent: Array, curve: Curve, unit_stderr: Array, value: Array
) -> tuple[Array, Array]:
    """The estimates, and for sigma = 1 the t statistic or the root of F."""
    is_usable, curve = jnp.isfinite(curve.working).all(), jax.tree.map(jnp.nan_to_num, curve)
    to_reported = exact_map(spec, curve.origin)[-spec.reported :].map(jnp.transpose)
    working = exact_row_sum(to_reported[None] * matrix[:, None])
    stack = exact_row_sum(working[:, None] * jnp.concatenate([curve.factor.T, curve.working[None]]))
    estimate = stack[:, -1] + spec.response.scaled(Twofold.of(curve.y_shift)) * (matrix[:, 0] * spec.intercept)

    kept = jnp.arange(spec.reported) < curve.rank
    along, null = (jnp.where(mask, abs(stack.high[:, :-1]), 0).max(1) for mask in (kept, ~kept))
    open_terms = ((matrix != 0) & jnp.isnan(unit_stderr)).sum(1)
    determined = is_usable & ((open_terms == 0) | (open_terms > 1) & (null <= along))

    # Gram-Schmidt makes the contrasts orthonormal, and so independent t tests. A last column, estimate - value,
    # goes through the same row operations but counts in no inner product. Repeats restore lost orthogonality.
    stack = join([stack[:, :-1] * kept.astype(matrix.dtype), (estimate - value)[:, None]], 1)
    stack, metric = scaled(stack, -exponent_of(along)[:, None]), jnp.append(kept, False).astype(matrix.dtype)
    if len(matrix) > 1:
        sweep = partial(gram_schmidt.sweep, metric=metric, noise=metric, eligible=independent, cutoff=0)
        stack = lax.fori_loop(0, 3, lambda _, rows: sweep(rows).stack, stack)
    squares = (stack.high**2 * metric).sum(1, keepdims=True)
    rows = jnp.where(independent[:, None], stack.high, 0) / jnp.sqrt(jnp.where(squares > 0, squares, 1))
    directions, gaps = rows[:, :-1], rows[:, -1]
    if curve.meat is None:
        root = gaps[0] if len(matrix) == 1 else jnp.sqrt((gaps**2).sum() / independent.sum())
    else:
        projector, gap = (directions[:, :, None] * directions[:, None]).sum(0), (directions * gaps[:, None]).sum(0)
        (square,) = sandwich.wald(*(array[..., None] for array in (projector, curve.meat, curve.blind, gap)))
        root = jnp.sqrt(square / independent.sum()) * (jnp.sign(gaps[0]) if len(matrix) == 1 else 1)
    return jnp.where(determined, estimate.high, jnp.nan), jnp.where(determined.all(), root, jnp.nan)


def correlation(spec: ColumnSpec, solution: Solution) -> AnyArray:
    """The coefficients' correlations, as (..., p, p), with zeros where a coefficient has no standard error."""
    factorization, sandwich = solution.factorization, solution.estimate.sandwich
    xp = factorization.factor.__array_namespace__()
    with np.errstate(all="ignore"):
        to_reported = xp.moveaxis(spec.map_to_reported(xp.moveaxis(factorization.origin, -1, 0)), (0, 1), (-2, -1))
        kept = (xp.arange(spec.reported) < factorization.rank[..., None, None]) & xp.isfinite(factorization.factor)
        rows = matmul(to_reported[..., -spec.reported :, :], xp.where(kept, factorization.factor, 0))
        rows = filled(ratio(rows, factorization.unit_stderr[..., None]))
        if sandwich is not None:
            rows = filled(ratio(rows, sandwich.ratio[..., None]))
        spread = rows if sandwich is None else matmul(rows, filled(sandwich.meat))
        return xp.where(xp.eye(spec.reported, dtype=bool), 1, matmul(spread, rows.swapaxes(-1, -2)))
