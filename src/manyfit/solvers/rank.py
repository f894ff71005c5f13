"""Which coefficients a rank-deficient design determines. Written for one fit; further fits may lie last."""

import jax.numpy as jnp
from jax import Array

from manyfit.arithmetic.stacked import norm
from manyfit.solvers.promise import promise_for


def determined(working: Array, reported: Array, kept: Array, expansion: Array) -> Array:
    """Whether the null directions move each reported coefficient less than rounding the data would.

    `working`, (k, q), and `reported`, (k, p), are the coefficients of k orthogonal directions: of length 1
    where `kept`, and of noise 1 elsewhere. `expansion`, (p, q), maps the one to the other.
    """
    kept = kept[:, None]

    def is_clear(rows: Array) -> Array:
        return norm(jnp.where(kept, 0, rows)) <= norm(jnp.where(kept, rows, 0))

    # Far from the origin that test is lax, so the undetermined terms must also cancel in the sum.
    terms = expansion[:, None] * jnp.where(kept | is_clear(working), 0, working)
    slack = norm(jnp.where(kept, working, 0))[-len(expansion) :, None]
    cancels = abs(terms.sum(2)) <= promise_for(working.dtype).digits * abs(terms).sum(2) + slack
    return is_clear(reported) & cancels.all(1)
