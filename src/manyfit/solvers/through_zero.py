"""Models with no intercept, solved from the centred moments.

Their raw columns are nearly parallel wherever the data lie far from zero. Taking a multiple of the
most nearly constant column off each of the others cures that, and leaves the span alone. A user's
own column of ones is the case where this centres the others exactly.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.arithmetic import stacked
from manyfit.arithmetic.stacked import apply, apply_transposed, barrier, inner
from manyfit.arithmetic.twofold import bits_of, exact_product


class Ones(NamedTuple):
    """The fit to y = 1. The fit to any y is the fit to y - y_shift, plus y_shift times this one."""

    coef: Array  # (p,)
    constant_residual: Array  # (q,): the working coefficients of fitted - 1.
    constant_rss: Array  # The residual sum of squares.
    magnitude: Array  # What the errors of the other fields are relative to.


class Mixing(NamedTuple):
    """Mixed column j is raw column j less `ratio[j]` times the pivot column, if there is one."""

    is_pivot: Array  # (p,)
    ratio: Array  # (p,)
    rest: Array  # (p,): what remains of each column's mean.
    left: Array  # (q,): the working coefficients of 1, less the multiple of the pivot that matches it.

    def to_working(self, mixed: Array) -> Array:
        """Coefficients of the mixed columns, (p, k), as coefficients of the working columns, (q, k)."""
        constant, of_pivot = stacked.sums(mixed * self.rest[:, None], mixed * self.ratio[:, None])
        return barrier(jnp.concatenate([constant[None], mixed - self.is_pivot[:, None] * of_pivot]))


def mix(gram: Array, means: Array) -> Mixing:
    """`gram` holds the cross-products of the constant and of the p columns less their `means`."""
    flatness = stacked.diagonal(gram)[1:] / (means * means * gram[0, 0])
    # The index, written over the last eleven bits, breaks ties among as many columns as a model may have.
    score = barrier(bits_of(jnp.where(flatness < 1, flatness, 1)) & -2048 | stacked.index_of(means))
    best = score.min(0)
    is_pivot = barrier(((score == best) & (best < bits_of(jnp.ones((), means.dtype)))).astype(means.dtype))

    pivot_mean = inner(is_pivot, means)
    inverse = jnp.where(pivot_mean == 0, 0, 1 / pivot_mean)
    ratio = barrier((1 - is_pivot) * means * inverse)
    left = jnp.concatenate([_minus_product(jnp.ones_like(inverse), inverse, pivot_mean)[None], -inverse * is_pivot])
    return Mixing(is_pivot, ratio, barrier(_minus_product(means, ratio, pivot_mean)), barrier(left))


def factor_through_zero(gram: Array, means: Array, lengths: Array) -> tuple[Array, Ones, Array]:
    """The factor (q, p), the fit to ones, and the squared lengths of the mixed columns."""
    mixing = mix(gram, means)
    mixed, left = _mixed_products(gram, mixing), mixing.left
    factor, products = mixing.to_working(stacked.inverse_factor(mixed)), apply_transposed(gram, left)
    residual = barrier(apply(factor, apply_transposed(factor, products)) - left)
    rss, magnitude = stacked.sums(-residual * products, (lengths * (abs(left) + abs(residual + left))) ** 2)
    return factor, Ones(residual[1:], residual, rss, jnp.sqrt(magnitude)), stacked.diagonal(mixed)


def _mixed_products(gram: Array, mixing: Mixing) -> Array:
    is_pivot, ratio, rest, _ = mixing
    with_pivot = apply_transposed(gram[1:], is_pivot)
    first = barrier(0.5 * inner(with_pivot[1:], is_pivot) * ratio - with_pivot[1:])
    second = barrier(gram[0, 1:] - ratio * with_pivot[0] + 0.5 * gram[0, 0] * rest)
    with_ratio = gram[1:, 1:] + (ratio[:, None] * first + first[:, None] * ratio)
    return with_ratio + (rest[:, None] * second + second[:, None] * rest)


def _minus_product(a: Array, b: Array, c: Array) -> Array:
    product = exact_product(b, c)
    return (a - product.high) - product.low
