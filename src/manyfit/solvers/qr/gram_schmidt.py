"""QR by modified Gram-Schmidt with column pivoting, repeated until the columns are orthogonal (Hoffmann 1989).

Multipliers are plain floats, but they are applied in twice the precision, so each column stays an
all but exact combination of the original ones. Rows stacked under the data record that combination.
Everything here is for one fit, with arrays of (columns, rows).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from manyfit.arithmetic.stacked import barrier
from manyfit.arithmetic.sums import exact_row_sum, row_sum
from manyfit.arithmetic.twofold import Twofold

SETTLED = 0.01  # A sweep that meets no larger cosine leaves the columns orthogonal to rounding.
MOST_SWEEPS = 4  # In each stage. A sweep gains as many digits as a float has.


class Sweep(NamedTuple):
    stack: Twofold
    kept: Array  # The columns that served as pivots.
    settled: Array


def sweep(stack: Twofold, metric: Array, noise: Array, eligible: Array, cutoff: Array | float) -> Sweep:
    """Take the eligible columns in turn, and project each out of all that were not taken yet.

    `metric` weighs the rows in inner products. `noise` weighs them to give a column's rounding
    error. The column furthest above its noise goes next, unless the squared ratio is below `cutoff`.
    """
    index = jnp.arange(len(eligible))

    def step(_: int, state: Sweep) -> Sweep:
        stack, kept, settled = state
        entries = stack.high * stack.high
        squares = row_sum(entries * metric)
        ratio = squares / row_sum(entries * noise)
        waiting = eligible & ~kept & (ratio > cutoff)
        k = jnp.argmax(jnp.where(waiting, ratio, -1))
        pivot = barrier(stack[k])
        products = row_sum(stack.high * (pivot.high * metric))
        multiplier = barrier(jnp.where(waiting[k] & ~kept & (index != k), products / squares[k], 0))
        askew = waiting & (multiplier * products > SETTLED**2 * squares)
        stack = stack.minus_product(pivot[None], multiplier[:, None])
        return Sweep(stack, kept | waiting & (index == k), settled & ~askew.any())

    return lax.fori_loop(0, len(eligible), step, Sweep(stack, jnp.zeros_like(eligible), jnp.array(True)))


def orthogonalise(stack: Twofold, used: Array, weights: Array | None, noise: Array) -> Sweep:
    """Decide the rank with equal weights, which cannot change it, then orthogonalise under `weights`."""
    stages = 1 if weights is None else 2

    def advance(state: tuple[Sweep, Array, Array]) -> tuple[Sweep, Array, Array]:
        (stack, kept, _), stage, sweeps = state
        ranking = stage == 0
        metric = used if weights is None else jnp.where(ranking, used, weights)
        done = sweep(stack, metric, noise, kept | ranking, ranking.astype(noise.dtype))
        done = done._replace(kept=jnp.where(ranking, done.kept, kept))
        moves_on = done.settled | (sweeps + 1 == MOST_SWEEPS)
        return done, stage + moves_on, jnp.where(moves_on, 0, sweeps + 1)

    start = Sweep(stack, jnp.zeros(len(stack.high), bool), jnp.array(False))
    return lax.while_loop(lambda state: state[1] < stages, advance, (start, jnp.int32(0), jnp.int32(0)))[0]


def project_out(target: Twofold, stack: Twofold, metric: Array, inverse_squares: Array) -> Twofold:
    """Subtract from `target` its projection on orthogonal columns; then refine that, with exact sums."""

    def subtract(residual: Twofold, products: Array) -> Twofold:
        terms = stack, products * inverse_squares
        return lax.scan(lambda rest, term: (rest.minus_product(*term), None), residual, terms)[0]

    rough = subtract(target, row_sum(stack.high * (target.high * metric)))
    return subtract(rough, exact_row_sum(barrier(stack * barrier(rough * metric)[None])).high)
