"""Which coefficients differ among the minima of a lasso or a non-negative fit whose columns are dependent.

All minima have the same fitted values, and so the same gradient. From one of them, a direction leads to
others if it changes no fitted value, and moves a coefficient off zero only where the gradient is indifferent
and only to the side that is allowed. These directions form a cone. The minimum is unique if it holds only zero.

Written for one fit; further fits lie along the last axis.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from manyfit.arithmetic import stacked
from manyfit.arithmetic.stacked import apply, apply_transposed
from manyfit.solvers.active_set import pivoting
from manyfit.solvers.tolerances import SUM_ERROR, epsilon, tolerances_for


class Problem(NamedTuple):
    """At a minimum, for k columns of length 1 or 0."""

    table: Array  # (k, k): their cross-products.
    gain: Array  # (k,): how fast the objective falls as a coefficient leaves zero; at most 0, but for rounding.
    sign: Array  # (k,): the side to which it would leave.
    magnitude: Array  # What the rounding of `gain` is relative to.
    noise: Array  # The most that rounding the data can have changed a column by.
    means: Array  # (k,): of the columns before centring, in standard deviations; the intercept makes up for them.


def open_coefficients(problem: Problem, search: pivoting.Search, active: Array) -> Array:
    """(1 + k,): for the intercept and each slope, whether it is open. What rounding cannot rule out counts as open."""
    rounding, tolerances = SUM_ERROR * epsilon(problem.table.dtype), tolerances_for(problem.table.dtype)
    # Along a direction with less curvature than this, rounding could move the minimum further than is promised.
    flat = rounding / tolerances.iterative + problem.noise**2
    error = rounding + problem.noise
    slack = error * problem.magnitude * _reach(search.table, search.in_basis)
    # A coefficient within rounding of zero cannot fall, provided that zero is as good an answer for it.
    negligible = jnp.minimum(slack, tolerances.iterative * tolerances.floor * problem.magnitude)
    is_free = active & search.in_basis & (abs(search.w) > negligible)
    is_tied = active & ~is_free & (search.in_basis | (problem.gain >= -slack))

    table, in_basis = _swept(problem.table, jnp.zeros_like(is_free), is_free, 0)  # The search found them independent.
    scale = problem.sign / _reach(table, in_basis)
    can_move = is_free | _in_cone(table * scale[:, None] * scale, is_tied, flat)

    # Each column that can move, but that the others leave nothing of, gives one direction. Together they span the cone.
    table, in_basis = _swept(table, in_basis, can_move, flat)
    is_null, reach = can_move & ~in_basis, _reach(table, in_basis)
    follows = in_basis[:, None] & is_null & (abs(table) > error * reach[:, None] * reach)
    shift = problem.means - apply_transposed(jnp.where(follows, table, 0), problem.means)
    # A mean is rounded relative to itself and to its column's standard deviation, which is 1 or 0.
    sizes = abs(problem.means) + stacked.diagonal(problem.table)
    shift_error = error * (sizes + reach * apply_transposed(follows.astype(reach.dtype), reach * sizes))
    intercept = (is_null & (abs(shift) > shift_error)).any(0)
    return jnp.concatenate([intercept[None], is_null | (can_move & ~is_free) | follows.any(1)])


def _reach(table: Array, in_basis: Array) -> Array:
    """How much sweeping the basis has magnified the rounding in each column of `table`."""
    return 1 + jnp.where(in_basis[:, None], abs(table), 0).sum(0)


def _swept(table: Array, in_basis: Array, wanted: Array, flat: Array | float) -> tuple[Array, Array]:
    """Bring `wanted` columns into the basis, the largest pivot first, until the rest depend on it."""

    def candidates(table: Array, in_basis: Array) -> Array:
        return wanted & ~in_basis & (stacked.diagonal(table) > flat)

    def advance(state: tuple[Array, Array]) -> tuple[Array, Array]:
        entering = pivoting.first_of(stacked.diagonal(state[0]), candidates(*state))
        return pivoting.sweep(state[0], entering), state[1] | entering

    return lax.while_loop(lambda state: candidates(*state).any(), advance, (table, in_basis))


def _in_cone(table: Array, among: Array, flat: Array) -> Array:
    """The columns `among` those of `table` that have a positive share in some non-negative sum that is zero.

    Take the shortest sum r in which each has a share of at least 1. No column points against r, so one that
    points along r can be in no sum that is zero (Stiemke's lemma). Without those, repeat until r is zero.
    """

    def narrowed(state: tuple[Array, Array]) -> tuple[Array, Array]:
        among, active = state

        def descent(extra: Array) -> tuple[Array, Array]:
            shares = jnp.where(among, 1 + extra, 0)
            return jnp.where(among, -apply(table, shares), 0), shares.sum(0)

        search = pivoting.minimise(descent, table, jnp.zeros_like(table[0]), jnp.ones_like(active), active)
        slope, total = descent(search.w)
        is_out = search.converged & (-slope > flat * total)
        among &= ~is_out
        return among, is_out.any(0) & among.any(0)

    return lax.while_loop(lambda state: state[1].any(), narrowed, (among, among.any(0)))[0]
