"""Order statistics by counting, which is vectorised where the compiler's sort is not."""

import jax.numpy as jnp
from jax import Array, lax

from manyfit.arithmetic.stacked import barrier
from manyfit.arithmetic.twofold import bits_of


def smallest(values: Array, rank: Array) -> Array:
    """For each fit of `values`, (fits, rows), the value that has `rank` others below it.

    This is radix selection: a threshold is built from its highest bit down, until `rank` values lie below it.
    """
    bits = bits_of(values)
    info = jnp.iinfo(bits.dtype)
    keys = barrier(jnp.where(bits < 0, bits ^ info.max, bits))  # Integers that sort as the floats do.

    def count_below(threshold: Array) -> Array:
        return (keys < threshold[:, None]).sum(-1, dtype=keys.dtype)

    def try_bit(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        bit, threshold, below = state
        raised = threshold + bit
        count = count_below(raised)
        return bit >> 1, jnp.where(count <= rank, raised, threshold), jnp.where(count <= rank, count, below)

    zero = jnp.zeros(len(keys), keys.dtype)
    negatives = count_below(zero)
    start = jnp.where(negatives <= rank, zero, info.min), jnp.where(negatives <= rank, negatives, 0)
    top = jnp.asarray(1 << info.bits - 2, keys.dtype)
    _, threshold, _ = lax.while_loop(lambda state: (state[0] > 0) & (state[2] < rank).any(), try_bit, (top, *start))
    found = jnp.where(keys >= threshold[:, None], keys, info.max).min(-1)
    return lax.bitcast_convert_type(jnp.where(found < 0, found ^ info.max, found), values.dtype)


def median(values: Array, count: Array) -> Array:
    """Each fit's median of its `count` finite values, in (fits, rows). Rows that are not in use must hold +inf."""
    upper = smallest(values, count // 2)
    is_below = values < upper[:, None]
    lower = jnp.where(is_below, values, -jnp.inf).max(-1)
    return jnp.where(is_below.sum(-1) > (count - 1) // 2, (lower + upper) / 2, upper)
