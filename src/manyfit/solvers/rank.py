"""Which coefficients a rank-deficient design determines. Written for one fit; further fits may lie last."""

import jax.numpy as jnp
from jax import Array

from manyfit.arithmetic.stacked import norm
from manyfit.solvers.tolerances import tolerances_for


def determined(working: Array, reported: Array, kept: Array, expansion: Array) -> Array:
    """Whether the null directions move each reported coefficient less than rounding the data would.

    `working`, (k, q), and `reported`, (k, p), are the coefficients of k orthogonal directions: of length 1
    where `kept`, and of noise 1 elsewhere. `expansion`, (q, q), maps working coefficients to raw ones.
    """
    kept = kept[:, None]

    def is_clear(rows: Array) -> Array:
        return norm(jnp.where(kept, 0, rows)) <= norm(jnp.where(kept, rows, 0))

    # Far from the origin that test is lax, so the undetermined terms must also cancel in the sum.
    count, digits, is_settled = reported.shape[1], tolerances_for(working.dtype).digits, is_clear(working)
    terms = expansion[:, None] * jnp.where(kept | is_settled, 0, working)
    excess = abs(terms.sum(2))
    cancels = excess <= digits * abs(terms).sum(2) + norm(jnp.where(kept, working, 0))[:, None]
    is_determined = is_clear(reported) & cancels[-count:].all(1)
    if count == len(expansion):
        return is_determined
    # With no intercept, whichever columns make up for that excess stand in for it, as a column of ones does.
    makes_up = abs(expansion[0, 1:] * working[:, 1:]) * count > excess[0][:, None]
    return is_determined & ~(makes_up & ~cancels[0][:, None]).any(0)
