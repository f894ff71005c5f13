"""The QR factors of one fit's design, in twice the precision, and its rank.

Each column of the stack holds its values in the rows, then its working coefficients, then its
reported coefficients, so that all three undergo the same operations.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.arithmetic.sums import row_sum
from manyfit.arithmetic.twofold import Twofold, exponent_of, join
from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.moments.exact_columns import ExactColumns, exact_columns, scaled
from manyfit.moments.rows import Rows, row_mask
from manyfit.solvers import rank
from manyfit.solvers.qr import gram_schmidt
from manyfit.solvers.ridge import is_unpenalised
from manyfit.solvers.solution import Factorization
from manyfit.solvers.tolerances import SUM_ERROR, epsilon, tolerances_for


class Factors(NamedTuple):
    """A design's QR, in the scaled units of `columns`, with the weights scaled to at most 1."""

    columns: ExactColumns
    stack: Twofold  # (p, rows + q + p); the kept columns come first.
    used: Array  # (rows,): 1 for the data's rows in use. The rows of any penalty follow them.
    weights: Array  # (rows,)
    root_exponent: Array  # Of the scale of the weights' roots.
    kept: Array  # (p,)
    scale: Array  # (p,): makes a kept column's length 1, and a null column's noise.
    noise: Array  # (q,)
    determined: Array  # (p,)
    settled: Array

    @property
    def orthonormal(self) -> Array:
        """The stack with its kept columns of length 1, and the others zero."""
        return self.stack.high * jnp.where(self.kept, self.scale, 0)[:, None]

    @property
    def unit_stderr(self) -> Array:
        return norm(self.split(self.orthonormal)[2].T)

    @property
    def column_error(self) -> Array:
        """How far the errors in the columns turn their span."""
        return norm((self.split(self.orthonormal)[1] * self.length(self.columns.error)).ravel())

    def split(self, stacked: Array) -> tuple[Array, Array, Array]:
        """The values in the rows, the working coefficients and the reported ones."""
        rows, size = len(self.used), len(self.noise)
        return stacked[..., :rows], stacked[..., rows : rows + size], stacked[..., rows + size :]

    def length(self, values: Array) -> Array:
        return jnp.sqrt(row_sum(values * values * self.weights))

    def residual_of(self, target: Twofold) -> Twofold:
        """`target` less its projection on the kept columns. Its lower rows then hold the coefficients, negated."""
        metric = padded(self.weights, 0, len(target.high))
        return gram_schmidt.project_out(target, self.stack, metric, jnp.where(self.kept, self.scale, 0) ** 2)


def factorise(design: Design, rows: Rows, origin: Array, ridge: Array | None = None) -> Factors:
    spec, eps = design.spec, epsilon(design.spec.dtype)
    in_use = row_mask(rows)
    used = in_use.used[0].astype(spec.dtype)
    weights, root_exponent = used, jnp.int32(0)
    if in_use.weights is not None:
        weights = in_use.keep(in_use.weights)[0]
        root_exponent = (exponent_of(weights.max()) + 1) // 2
        weights = scaled(weights, -2 * root_exponent)

    columns = exact_columns(design, rows.predictors, origin, in_use.used[0], lowered=spec.intercept)
    values = columns.values.high
    centred = (values - (row_sum(values) / row_sum(used))[:, None]) * used
    noise = jnp.maximum(eps * rank.noise_in_epsilons(norm(columns.size), norm(centred)), eps**2)
    noise = noise.at[0].set(eps * norm(values[0]) * spec.intercept)

    identity = Twofold.of(jnp.eye(spec.size, dtype=spec.dtype))
    mapped, counted = columns.expansion.map(jnp.transpose), used
    if ridge is not None:  # One more row for each slope. With them no column depends on the others.
        slopes, penalties = mapped[:, 1:], scaled(ridge, -2 * (columns.exponent[1:] + root_exponent))
        error = jnp.concatenate([columns.error, 4 * eps**2 * abs(slopes.high)], 1)
        columns = columns._replace(values=join([columns.values, slopes], 1), error=error)
        weights, counted = jnp.concatenate([weights, penalties]), jnp.concatenate([used, jnp.sign(penalties)])
        used, noise = padded(used, 0, len(weights)), jnp.where(ridge > 0, jnp.minimum(noise, eps**2), noise)
    if spec.intercept:
        stack = join([columns.values, identity, mapped], 1)
    else:  # A raw column is the working one plus its value at the origin, which the first row negates.
        stack = join([columns.values, -mapped[:, :1], identity[:, 1:], identity[:, 1:]], 1)[1:]

    height = stack.high.shape[1]
    counted = padded(counted, 0, height)
    metric = None if in_use.weights is None and ridge is None else padded(weights, 0, height)
    stack, kept, settled = gram_schmidt.orthogonalise(stack, counted, metric, padded(noise**2, len(used), height))
    order = jnp.argsort(~kept, stable=True)
    stack, kept = stack[order], kept[order]
    factors = Factors(columns, stack, used, weights, root_exponent, kept, kept, noise, kept, settled)
    values, working, _ = factors.split(stack.high)
    factors = factors._replace(scale=1 / jnp.where(kept, factors.length(values), norm(working * noise)))
    _, working, reported = factors.split(stack.high * factors.scale[:, None])
    return factors._replace(determined=rank.determined(working, reported, kept, columns.expansion.high))


def factorization_of(spec: ColumnSpec, factors: Factors, before: Factorization) -> Factorization:
    exponent = -factors.columns.exponent - factors.root_exponent
    _, working, _ = factors.split(factors.stack.high * factors.scale[:, None])
    has_constant = before.has_constant
    if not spec.intercept:
        values, kept_working, _ = factors.split(factors.orthonormal)
        along = row_sum(values * factors.weights)[:, None]
        missed = factors.length(factors.used - (along * values).sum(0))
        noise = norm((along * kept_working).sum(0) * factors.noise)
        has_constant = missed <= noise + SUM_ERROR * epsilon(spec.dtype) * factors.length(factors.used)
        has_constant = jnp.where(is_unpenalised(before.ridge), has_constant, before.has_constant)
    unit_stderr = scaled(factors.unit_stderr, exponent[-spec.reported :])
    factor, unit_stderr = scaled(working.T, exponent[:, None]), jnp.where(factors.determined, unit_stderr, jnp.nan)
    count = factors.kept.sum(dtype=jnp.int32)
    return before._replace(factor=factor, unit_stderr=unit_stderr, rank=count, has_constant=has_constant)


def statistics_hold(spec: ColumnSpec, factors: Factors, factorization: Factorization) -> Array:
    in_range = (factorization.unit_stderr > 0) & (factorization.unit_stderr < jnp.inf) | ~factors.determined
    return factors.settled & in_range.all() & (factors.column_error < tolerances_for(spec.dtype).statistics)


def norm(values: Array) -> Array:
    return jnp.sqrt(row_sum(values * values))


def padded(values: Array, start: int, length: int) -> Array:
    return jnp.pad(values, (start, length - start - len(values)))
