"""The stages that use QR: y is projected on the design's QR factors, with refinement in twice the precision.

Written for one fit, and batched with `vmap`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic.encoded import EncodedArray
from manyfit.arithmetic.sums import row_sum
from manyfit.arithmetic.twofold import Twofold, exponent_of, join
from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.moments.exact_columns import scaled
from manyfit.moments.rows import Rows
from manyfit.solvers.cholesky import Factored
from manyfit.solvers.projection import Projector
from manyfit.solvers.qr import gram_schmidt
from manyfit.solvers.qr.factors import Factors, factorise, factorization_of, norm, padded, statistics_hold
from manyfit.solvers.ridge import interpolates
from manyfit.solvers.solution import Doubt, Solution, either, status_of, where_int32
from manyfit.solvers.stage import RefactoringStage
from manyfit.solvers.through_zero import Ones
from manyfit.solvers.tolerances import SUM_ERROR, epsilon, is_rounding, smallest_weight, tolerances_for
from manyfit.status import Status
from manyfit.types import AnyArray


@dataclass(frozen=True)
class QR(RefactoringStage):
    title = "Solving doubtful fits by QR"

    def applies(self, solution: Solution) -> AnyArray:
        return solution.estimate.doubt > Doubt.NONE

    @property
    def kernel(self) -> Callable[[Design, Rows, Solution], Solution]:
        return solve


class QRForAll(QR):
    title, is_for_doubts = "Solving by QR", False

    def applies(self, solution: Solution) -> AnyArray:
        return solution.estimate.status < Status.EMPTY


class MinimumNormQR(QR):
    @property
    def kernel(self) -> Callable[[Design, Rows, Solution], Solution]:
        return _solve_to_minimum_norm


class RankByQR(QR):
    """Only QR can tell the rank. A fit of full rank keeps its own solver's answer, if it has one."""

    def applies(self, solution: Solution) -> AnyArray:
        return solution.estimate.doubt == Doubt.RANK

    def adopt(self, new: Solution, before: Solution) -> Solution:
        xp, is_deficient = before.coef.__array_namespace__(), new.status == Status.RANK_DEFICIENT
        estimate = either(is_deficient | ~xp.isfinite(before.coef).all(-1), new.estimate, before.estimate)
        status = either(is_deficient, new.status, before.status)
        return Solution(new.factorization, estimate._replace(status=status, doubt=new.estimate.doubt))


def _solve_to_minimum_norm(design: Design, rows: Rows, solution: Solution) -> Solution:
    return solve(design, rows, solution, minimum_norm=True)


def solve(design: Design, rows: Rows, solution: Solution, minimum_norm: bool = False) -> Solution:
    """Solve each fit anew, about the origin that it has. The fits lie along the first axis."""
    fits = max(len(array) for array in jax.tree.leaves((rows, solution)))
    inputs = (replace(rows, outputs=None).transposed(), solution)
    inputs = jax.tree.map(lambda array: jnp.broadcast_to(array, (fits, *array.shape[1:])), inputs)
    return jax.vmap(partial(_solve_one, design, minimum_norm))(*inputs)


def factor_design(design: Design, rows: Rows, rough: Projector) -> Projector:
    """Factor a shared design about the origin of its `rough` factorisation."""
    spec, roundoff = design.spec, epsilon(design.spec.dtype) / 2
    rows, before = jax.tree.map(lambda array: array[0], (rows.transposed(), rough.factored))
    factors = factorise(design, rows, before.factorization.origin)
    exponent = factors.columns.exponent
    values, _, reported = factors.split(factors.orthonormal)
    ones = None if spec.intercept else factors.residual_of(_ones(spec, factors)).high
    factorization = factorization_of(spec, factors, before.factorization)
    root = jnp.sqrt(factors.weights)
    columns = [scaled(root, factors.root_exponent)[None], values * root]

    fit_to_ones = None
    if ones is not None:  # What lies halfway between one precision and two is the rounding of an exact zero.
        missed, constant_residual, coef = factors.split(-ones)
        missed = jnp.where(factorization.has_constant & (factors.length(missed) < roundoff**1.5), 0, missed)
        coef = jnp.where(abs(coef) < roundoff**1.5 * norm(reported.T), 0, coef)
        length = scaled(factors.length(missed), factors.root_exponent)
        fit_to_ones = Ones(scaled(coef, -exponent[1:]), scaled(constant_residual, -exponent), length**2, length)
        columns.append(columns[0] * missed)

    error = SUM_ERROR * roundoff + factors.column_error
    trusted = statistics_hold(spec, factors, factorization)
    factored = Factored(
        factorization=factorization,
        reported=scaled(reported.T, -exponent[-spec.reported :, None] - factors.root_exponent),
        lengths=jnp.zeros_like(before.lengths),
        sensitivity=2 * error * factorization.unit_stderr,
        square_sensitivity=4 * error,
        ones=fit_to_ones,
        status=status_of(rank_deficient=~factors.kept.all()),
        doubt=where_int32(trusted, Doubt.NONE, Doubt.DIGITS),
    )
    return jax.tree.map(lambda array: array[None], Projector(factored, jnp.concatenate(columns)))


def _solve_one(design: Design, minimum_norm: bool, rows: Rows, before: Solution) -> Solution:
    spec, tolerances, eps = design.spec, tolerances_for(design.spec.dtype), epsilon(design.spec.dtype)
    factors = factorise(design, rows, before.factorization.origin, before.factorization.ridge)
    target, y, y_exponent = _target(spec, factors, rows.y, before.estimate.y_shift)
    solved = factors.residual_of(target)
    if minimum_norm:
        solved = _shortest(factors, solved)
    factorization = factorization_of(spec, factors, before.factorization)
    residual, working, coef = factors.split(-solved.high)

    columns, weights = factors.columns, factors.weights * factors.used
    centred = (y.varying - row_sum(y.varying * weights) / row_sum(weights)) * factors.used
    with_penalty, residual = factors.length(residual), residual * factors.used
    spread, residual_norm = factors.length(centred), factors.length(residual)

    def is_only_rounding(values: Array, root: Array, with_terms: bool = True) -> Array:
        sizes = norm(columns.values.high * root) + abs(columns.expansion.high[0]) * norm(root)
        terms, size = (abs(working) * sizes).sum() * with_terms, spec.response.relative_precision * norm(y.raw * root)
        return is_rounding(norm(values * root), size, terms, norm(centred * root))

    is_perfect = is_only_rounding(residual, factors.used)
    if rows.weights is not None:  # Both with and without the weights: either alone may be ruled by a few rows.
        is_perfect &= is_only_rounding(residual, jnp.sqrt(weights))
    is_flat = is_perfect & is_only_rounding(centred, factors.used, with_terms=False)
    is_perfect |= interpolates(factorization.nobs, factorization.rank, factorization.ridge)
    total_norm = jnp.where(factorization.has_constant, jnp.where(is_flat, 0, spread), factors.length(y.raw))

    # Errors in the columns act through the coefficients, and through the residuals.
    moved = norm(factors.length(columns.error) * working) + factors.length(y.error)
    unit_stderr = factors.unit_stderr
    error = unit_stderr * (moved + (factors.column_error + (SUM_ERROR * eps) ** 2) * with_penalty)
    # For a constant y the promise allows no error at all: what is zero to within its error is zero.
    scale = jnp.where(spread > 0, spread, factors.length(y.raw))
    is_zero = tolerances.is_zero(error, coef, scale, unit_stderr)
    digits_hold = tolerances.allows(error, coef, scale, unit_stderr) | ~factors.determined
    coef = jnp.where(is_zero & factors.determined, 0, coef)

    exponent = y_exponent - columns.exponent
    reported, working = scaled(coef, exponent[-spec.reported :]), scaled(working, exponent)
    norms = scaled(jnp.stack([jnp.where(is_perfect, 0, residual_norm), total_norm]), y_exponent + factors.root_exponent)
    in_range = jnp.isfinite(reported) & ((reported != 0) | (coef == 0)) | ~factors.determined
    holds = (digits_hold & in_range).all() & jnp.isfinite(norms).all() & jnp.isfinite(working).all()
    holds &= statistics_hold(spec, factors, factorization)
    holds &= is_perfect | (moved < tolerances.statistics * residual_norm)
    if rows.weights is not None:  # Rows of the smallest weight may be far lighter in truth, so they must not matter.
        is_faint = padded(rows.weights.rounded()[0] <= smallest_weight(spec.dtype), 0, len(weights))
        leverage = row_sum(factors.split(factors.orthonormal)[0] ** 2 * jnp.where(is_faint, weights, 0)).sum()
        holds &= leverage < tolerances.digits * tolerances.floor

    estimate = before.estimate._replace(
        coef=reported if minimum_norm else jnp.where(factors.determined, reported, jnp.nan),
        working=working,
        residual_norm=norms[0],
        total_norm=norms[1],
        status=status_of(inaccurate=~holds, rank_deficient=~factors.kept.all()),
        doubt=jnp.int32(Doubt.NONE),
    )
    return Solution(factorization, estimate)


class _Y(NamedTuple):
    raw: Array
    varying: Array  # Less one of its values, so that a constant y gives exact zeros.
    error: Array


def _target(spec: ColumnSpec, factors: Factors, y: EncodedArray, y_shift: Array) -> tuple[Twofold, _Y, Array]:
    """The column of y for the stack, y in other forms, and the exponent that scales them all."""
    used, info = factors.used > 0, jnp.finfo(spec.dtype)
    shifted, raw = (form[0].map(lambda part: padded(part, 0, len(used))) for form in (y.exact(y_shift), y.exact()))
    anchor = shifted[jnp.argmax(factors.weights * factors.used)]
    offset = spec.response.scaled(Twofold.of(y_shift))
    varying, raw = (part.map(lambda array: jnp.where(used, array, 0)) for part in (shifted - anchor, raw))
    values = varying if spec.intercept else raw
    error = 4 * info.eps**2 * abs(values.high) + jnp.where(raw.high != 0, info.tiny, 0)
    if spec.response.error:
        error += spec.response.error * abs(raw.high)
    if spec.response.wide:  # Two floats hold any integer of up to 100 bits, if they are float64.
        error += jnp.where((spec.dtype == np.float32) | (abs(raw.high) > 2.0**100), info.eps**2 * abs(raw.high), 0)
    exponent = exponent_of(jnp.maximum(abs(values.high), info.eps * abs(raw.high) + error).max())

    def first(value: Twofold, length: int) -> Twofold:
        value = scaled(value, factors.columns.exponent[0])
        return value.map(lambda part: padded(part[None], 0, length))

    if spec.intercept:
        lower = [first(-anchor, spec.size), first(-(anchor + offset), spec.size)]
    else:
        lower = [first(offset, spec.size + spec.reported)]
    target, forms = scaled((join([values, *lower], 0), _Y(raw.high, varying.high, error)), -exponent)
    return target, forms, exponent


def _ones(spec: ColumnSpec, factors: Factors) -> Twofold:
    one = scaled(jnp.ones(1, spec.dtype), factors.columns.exponent[0])
    return Twofold.of(padded(jnp.concatenate([factors.used, one]), 0, factors.stack.high.shape[1]))


def _shortest(factors: Factors, solved: Twofold) -> Twofold:
    """Move along the null directions to the reported coefficients of least norm."""
    size, height = len(factors.kept), len(solved.high)
    exponent = factors.columns.exponent[-size:]
    # Scaling a coefficient back by 2^-exponent weighs its square by 4^-exponent.
    metric = padded(scaled(jnp.ones(size, solved.high.dtype), 2 * (exponent.min() - exponent)), height - size, height)
    stack, null = join([factors.stack, solved[None]], 0), jnp.append(~factors.kept, False)
    # Two sweeps make columns orthogonal to rounding, and a third allows for their very different scales.
    stack = jax.lax.fori_loop(0, 3, lambda _, s: gram_schmidt.sweep(s, metric, metric, null, 0.0).stack, stack)
    rows = len(factors.used)
    return join([solved[:rows], stack[-1, rows:]], 0)
