"""The lasso, and coefficients that may not be negative, by an active-set method on the summary.

The columns with a nonzero coefficient form the basis. Each step moves toward the minimum over the
basis and one more column, and stops short where a coefficient reaches zero. So, unlike coordinate
descent, it ends at the exact minimum however correlated the columns are.

The table of cross-products is swept as columns come and go. It only steers: gradients are taken
afresh from the working columns, so each step also refines the ones before.

Written for one fit; further fits lie along the last axis.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from manyfit.arithmetic import stacked
from manyfit.arithmetic.stacked import apply, apply_transposed, inner, multiply, norm, stored
from manyfit.arithmetic.sums import Summing
from manyfit.bases.design import Design
from manyfit.bases.layout import Layout
from manyfit.moments.rows import Rows
from manyfit.moments.summary import Summary
from manyfit.solvers import cholesky
from manyfit.solvers.fitted_rows import FittedRows, total
from manyfit.solvers.promise import SUM_ERROR, epsilon, least_square, promise_for, rounding_in_y
from manyfit.solvers.solution import Doubt, Estimate, Solution, code
from manyfit.status import Status


class _Search(NamedTuple):
    w: Array  # For columns of length 1.
    table: Array  # Minus the inverse on the basis, what the basis leaves of the other columns, and their fits to it.
    in_basis: Array
    is_unsure: Array  # A column outside the basis could come in by a long way, for all that rounding can tell.
    converged: Array
    active: Array
    steps: Array


def solve(layout: Layout, summary: Summary, ridge: Array | None, lasso: Array, nonnegative: Array) -> Solution:
    """A fit with neither a lasso penalty nor the constraint gets the closed form."""
    factored = cholesky.factorise(layout, summary, ridge)
    closed = cholesky.respond(layout, factored, cholesky.response_of(layout, factored, summary))
    summary, size, eps = summary.with_origin(layout), layout.size, epsilon(layout.dtype)
    whole = summary.gram
    gram, products, square = whole[:size, :size], whole[-1, :size], whole[-1, -1]
    lengths, level = stored(jnp.sqrt(stacked.diagonal(gram))), summary.level * layout.response.scale
    is_sparse, is_valid = (lasso > 0) | nonnegative, (lasso >= 0) & (lasso < jnp.inf)
    usable = is_valid & (closed.status < Status.EMPTY)

    # The working coefficients are `start + raw @ slopes`; any intercept is already at its best.
    raw, is_first = layout.map_to_working(summary.origin)[:, 1:], stacked.index_of(lengths) == 0
    if layout.intercept:
        raw = jnp.where(is_first[:, None], -apply_transposed(raw[1:], gram[0, 1:]) / gram[0, 0], raw)
    start = is_first * (products[0] / gram[0, 0] if layout.intercept else -level)
    table, reach = inner(raw[:, :, None], multiply(gram, raw)[:, None]), apply_transposed(abs(raw), lengths)
    is_varied = stacked.diagonal(table) > 2 * SUM_ERROR * eps * reach**2
    shrinking = 0 if ridge is None else ridge
    scale = stored(jnp.where(is_varied, 1 / jnp.sqrt(stacked.diagonal(table) + shrinking), 0))
    raw, shrinking = stored((raw * scale, shrinking * scale**2))
    identity = jnp.eye(size - 1, dtype=layout.dtype)[..., None]

    def descent(w: Array) -> tuple[Array, Array]:
        """Minus half the gradient of the smooth part, and the magnitude that its rounding is relative to."""
        working = start + apply(raw, w)
        slope = apply_transposed(raw, products - apply(gram, working)) - shrinking * w
        return slope, jnp.sqrt(square) + norm(lengths * working)

    table = jnp.where(identity > 0, 1, table * scale[:, None] * scale)
    search = _search(descent, table, lasso / 2 * scale, nonnegative, usable & is_sparse)

    slopes, working = search.w * scale, stored(start + apply(raw, search.w))
    coef = slopes
    if layout.intercept:
        coef = jnp.concatenate([(inner(layout.expansion_at(summary.origin)[0], working) + level)[None], slopes])
    rss = square + inner(working, apply(gram, working) - 2 * products)
    rss_error = SUM_ERROR * eps * (jnp.sqrt(square) + norm(lengths * working)) ** 2

    # The basis is conditioned no worse than either its raw columns or all the working ones.
    of_basis = -jnp.where(search.in_basis, stacked.diagonal(search.table), 0).sum(0)
    of_all = inner(inner(factored.geometry.factor, factored.geometry.factor, axis=1), lengths**2)
    least = least_square(layout.dtype)
    in_range = (square < 1 / least) & ((square > least) | (closed.total_norm == 0) & (closed.doubt != Doubt.DIGITS))
    in_range &= ((reach**2 < 1 / least) & ((reach == 0) | (reach**2 > least))).all(0)
    holds = in_range & (SUM_ERROR * eps / 2 * jnp.fmin(of_basis, of_all) < promise_for(layout.dtype).iterative)
    holds &= ~search.is_unsure & ((lasso > 0) | is_varied.all(0) | (ridge is not None and ridge > 0))
    status = code(search.converged, code(holds, Status.OK, Status.INACCURATE), Status.NOT_CONVERGED)
    # A penalty usually picks one answer out even where the columns are dependent.
    needs_rank = (factored.doubt == Doubt.RANK) & ((lasso == 0) | ~holds)
    doubt = code(rss * promise_for(layout.dtype).statistics > rss_error, Doubt.NONE, Doubt.RESIDUAL)
    doubt = code(holds & (closed.doubt != Doubt.DIGITS), doubt, Doubt.DIGITS)
    sparse = closed._replace(
        coef=coef,
        working=working,
        residual_norm=jnp.sqrt(jnp.maximum(rss, 0)),
        status=status,
        doubt=code(needs_rank, Doubt.RANK, doubt),
    )

    def chosen(own: Array | None, of_closed: Array | None) -> Array | None:
        if own is None or of_closed is None:
            return None
        value = jnp.where(is_sparse & usable, own, of_closed)
        return jnp.where(is_valid, value, jnp.nan if value.dtype.kind == "f" else 0)

    estimate = Estimate(*map(chosen, sparse, closed))
    estimate = estimate._replace(status=code(is_valid, estimate.status, Status.INVALID))
    return Solution(factored.geometry._replace(is_sparse=is_sparse & jnp.ones_like(usable)), estimate)


def _search(
    descent: Callable[[Array], tuple[Array, Array]], table: Array, penalty: Array, nonnegative: Array, active: Array
) -> _Search:
    eps, promised = epsilon(table.dtype), promise_for(table.dtype).iterative
    index = stacked.index_of(penalty)

    def first_of(score: Array, among: Array) -> Array:
        """A mask of the first with the highest score."""
        best = among & (score >= jnp.where(among, score, -jnp.inf).max(0))
        return stored(index == jnp.where(best, index, len(index)).min(0))

    def advance(search: _Search) -> _Search:
        w, table, in_basis = search[:3]
        slope, magnitude = descent(w)
        swept = apply_transposed(table, jnp.where(in_basis, slope - penalty * jnp.sign(w), 0))
        correction, slope = jnp.where(in_basis, -swept, 0), slope - swept
        sign = jnp.where(w != 0, jnp.sign(w), jnp.where(nonnegative | (slope >= 0), 1, -1).astype(w.dtype))
        pivots = jnp.maximum(stacked.diagonal(table), eps**2)
        gain = stored(sign * slope - penalty)
        noise = SUM_ERROR * eps * (magnitude + jnp.sqrt(pivots) * abs(w).sum(0))

        # A column that was stopped short on its way in goes first.
        is_entering = ~in_basis & (w != 0)
        entering = first_of(jnp.where(is_entering, jnp.inf, gain), is_entering | ~in_basis & (gain > noise))
        column = apply_transposed(table, entering.astype(w.dtype))
        amount = jnp.where(entering, sign * gain / pivots, 0).sum(0)
        direction = stored(correction + amount * jnp.where(in_basis, -column, entering))
        is_falling = (in_basis | entering) & (direction * sign < 0) & (abs(direction) >= abs(w))
        room = jnp.where(is_falling, -w / direction, 1)
        leaving = first_of(-room, is_falling)
        moved = jnp.where(leaving, 0, w + room.min(0) * direction)

        toggled = stored(jnp.where(leaving.any(0), leaving & in_basis, entering) & search.active)
        size = jnp.maximum(norm(w), promise_for(w.dtype).floor * magnitude)
        arrived = ~(entering | leaving).any(0) & (norm(direction) <= promised / 10 * size + 4 * eps * magnitude)
        unsure = (~in_basis & (gain > -noise) & (noise > promised * pivots * jnp.maximum(size, magnitude))).any(0)
        moves = search.active & (norm(moved) < jnp.inf)
        return _Search(
            jnp.where(moves, moved, w),
            _sweep(table, toggled),
            in_basis ^ toggled,
            jnp.where(moves, unsure, search.is_unsure),
            search.converged | moves & arrived,
            moves & ~arrived,
            search.steps + 1,
        )

    nobody = jnp.zeros_like(active)
    zero = jnp.zeros_like(table[0])
    start = _Search(zero, table, zero != 0, nobody, nobody, active, jnp.int32(0))
    return lax.while_loop(lambda s: s.active.any() & (s.steps < 30 + 10 * len(table)), advance, start)


def _sweep(table: Array, toggled: Array) -> Array:
    """Take the one toggled column, if there is any, into the basis or, where its pivot is negative, out of it."""
    column = apply_transposed(table, toggled.astype(table.dtype))
    inverse = jnp.where(toggled, 1 / column, 0).sum(0)
    edge = stored(jnp.where(toggled, -inverse, column * abs(inverse)))
    return jnp.where(
        toggled[:, None], edge, jnp.where(toggled, edge[:, None], table - column[:, None] * column * inverse)
    )


def measure_residuals(design: Design, rows: Rows, solution: Solution, summing: Summing) -> Estimate:
    """From the rows, where they are too small to tell from the summary. The result has its fits last."""
    fitted = FittedRows.of(design, rows, solution)
    centred, values = stored((fitted.centred(), fitted.fitted()))
    residual, y, spread, terms = (
        jnp.sqrt(total(fitted.screen.weigh(value * value)))
        for value in (centred - values, fitted.y.numbers(), centred, abs(centred) + abs(values))
    )
    is_perfect = residual <= 4 * rounding_in_y(y, design.layout.response.grain, terms, spread)
    doubt = code(fitted.estimate.doubt == Doubt.RANK, Doubt.RANK, Doubt.NONE)
    is_flat = fitted.geometry.has_constant & (spread <= epsilon(y.dtype) * design.layout.response.grain * y)
    return fitted.estimate._replace(
        residual_norm=jnp.where(is_perfect, 0, residual),
        total_norm=jnp.where(is_flat, 0, fitted.estimate.total_norm),
        doubt=doubt,
    )
