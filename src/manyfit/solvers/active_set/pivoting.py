"""The search of the active-set method, on a table of cross-products of columns of length 1.

The columns with a nonzero coefficient form the basis. Each step moves toward the minimum over the
basis and one more column, and stops short where a coefficient reaches zero. So, unlike coordinate
descent, it ends at the exact minimum however correlated the columns are.

It follows Lawson and Hanson (1974), with the sweep operator (Goodnight 1979) as columns come and go. The swept
table only steers: gradients are taken afresh from the working columns, so each step also refines the ones before.

Written for one fit; further fits lie along the last axis.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.arithmetic import stacked
from manyfit.arithmetic.stacked import apply_transposed, barrier, norm
from manyfit.solvers.iteration import Iteration, Step, iterate
from manyfit.solvers.tolerances import SUM_ERROR, epsilon, tolerances_for


class Search(NamedTuple):
    w: Array  # For columns of length 1.
    table: Array  # Minus the inverse on the basis, what the basis leaves of the other columns, and their fits to it.
    in_basis: Array
    is_unsure: Array  # A column outside the basis could come in by a long way, for all that rounding can tell.
    converged: Array


def minimise(
    descent: Callable[[Array], tuple[Array, Array]], table: Array, penalty: Array, nonnegative: Array, active: Array
) -> Search:
    """Search from zero, in the `active` fits. `descent` gives minus half the gradient, and its rounding's magnitude."""
    eps, promised = epsilon(table.dtype), tolerances_for(table.dtype).iterative

    def step(search: Iteration) -> Step:
        (w, _), (table, in_basis) = search[:2]
        slope, magnitude = descent(w)
        swept = apply_transposed(table, jnp.where(in_basis, slope - penalty * jnp.sign(w), 0))
        correction, slope = jnp.where(in_basis, -swept, 0), slope - swept
        sign = jnp.where(w != 0, jnp.sign(w), jnp.where(nonnegative | (slope >= 0), 1, -1).astype(w.dtype))
        pivots = jnp.maximum(stacked.diagonal(table), eps**2)
        gain = barrier(sign * slope - penalty)
        noise = SUM_ERROR * eps * (magnitude + jnp.sqrt(pivots) * abs(w).sum(0))

        # A column that was stopped short on its way in goes first.
        is_entering = ~in_basis & (w != 0)
        entering = first_of(jnp.where(is_entering, jnp.inf, gain), is_entering | ~in_basis & (gain > noise))
        column = apply_transposed(table, entering.astype(w.dtype))
        amount = jnp.where(entering, sign * gain / pivots, 0).sum(0)
        direction = barrier(correction + amount * jnp.where(in_basis, -column, entering))
        is_falling = (in_basis | entering) & (direction * sign < 0) & (abs(direction) >= abs(w))
        reach = jnp.where(is_falling, -w / direction, 1)  # The share of the step at which each coefficient is zero.
        leaving = first_of(-reach, is_falling)
        moved = jnp.where(leaving, 0, w + reach.min(0) * direction)

        toggled = barrier(jnp.where(leaving.any(0), leaving & in_basis, entering) & search.active)
        size = jnp.maximum(norm(w), tolerances_for(w.dtype).floor * magnitude)
        arrived = ~(entering | leaving).any(0) & (norm(direction) <= promised / 10 * size + 4 * eps * magnitude)
        unsure = (~in_basis & (gain > -noise) & (noise > promised * pivots * jnp.maximum(size, magnitude))).any(0)
        return Step((moved, unsure), (sweep(table, toggled), in_basis ^ toggled), norm(moved) < jnp.inf, arrived)

    # A column seldom comes and goes more than once or twice. The limit only ends a cycle that rounding has made.
    zero = jnp.zeros_like(table[0])
    search = iterate(step, (zero, jnp.zeros_like(active)), (table, zero != 0), active, 30 + 10 * len(table))
    (w, is_unsure), (table, in_basis) = search[:2]
    return Search(w, table, in_basis, is_unsure, search.converged)


def sweep(table: Array, toggled: Array) -> Array:
    """Take the one toggled column, if there is any, into the basis or, where its pivot is negative, out of it."""
    column = apply_transposed(table, toggled.astype(table.dtype))
    inverse = jnp.where(toggled, 1 / column, 0).sum(0)
    edge = barrier(jnp.where(toggled, -inverse, column * abs(inverse)))
    is_in_row = toggled[:, None]
    return jnp.where(is_in_row, edge, jnp.where(toggled, edge[:, None], table - column[:, None] * column * inverse))


def first_of(score: Array, among: Array) -> Array:
    """A mask of the first with the highest score."""
    index = stacked.index_of(among)
    best = among & (score >= jnp.where(among, score, -jnp.inf).max(0))
    return barrier(index == jnp.where(best, index, len(index)).min(0))
