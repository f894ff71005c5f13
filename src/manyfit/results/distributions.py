"""Tails of the F and t distributions, with relative accuracy however small they are.

JAX's incomplete beta function loses digits at many degrees of freedom, and has no inverse. Here
the tail is I_x(a, b), for a and b half the degrees of freedom of the denominator and the
numerator, and everything is written in terms of the excess a(1 - x) - bx, which does not cancel.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.arithmetic.stacked import barrier

MOST_TERMS = 2000  # Only a guard: the continued fraction ends once a term is below eps of the sum.
NEWTON_STEPS = 7  # Each about doubles the digits, so these reach float64's from a start with hardly one.
STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)
# The first term left out of Stirling's series is 1e-16 at z = 16. Smaller z are looked up: entry k is for z = k / 2.
STIRLING_TABLE = [0.0] + [
    math.lgamma(z) - (z - 0.5) * math.log(z) + z - 0.5 * math.log(2 * math.pi) for z in np.arange(1, 32) / 2
]


class _Tail(NamedTuple):
    part: Array  # The tail, or where `is_rest` the rest of the distribution.
    is_rest: Array
    density: Array  # The probability density of log √F.

    @property
    def probability(self) -> Array:
        return jnp.where(self.is_rest, 1 - self.part, self.part)


@jax.custom_jvp
def tail(root: Array, numerator: Array, denominator: Array) -> Array:
    """P(F > root²) for whole degrees of freedom. With a numerator of 1 it is P(|t| > root)."""
    return _tail(root, numerator, denominator).probability


@tail.defjvp
def _tail_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    result = _tail(*primals)
    slope = -result.density / primals[0]
    return result.probability, jnp.where(jnp.isfinite(slope), slope, 0) * tangents[0]


def t_quantile(log_tail: Array, normal: Array, dof: Array) -> Array:
    """The t with log P(|T| > t) = `log_tail`, starting from the Cornish-Fisher correction of the `normal` quantile.

    log P is concave in log t, so Newton's method on the two logarithms cannot go astray.
    """

    def step(_: Array, t: Array) -> Array:
        now = _tail(t, jnp.ones_like(dof), dof)
        logarithm = jnp.where(now.is_rest, jnp.log1p(-now.part), jnp.log(now.part))
        return t * jnp.exp((logarithm - log_tail) * now.probability / now.density)

    return lax.fori_loop(0, NEWTON_STEPS, step, normal * (1 + (normal**2 + 1) / (4 * dof)))


def _tail(root: Array, numerator: Array, denominator: Array) -> _Tail:
    root, numerator, denominator = jnp.broadcast_arrays(root, numerator, denominator)
    a, b = (jnp.where(dof > 0, dof / 2, jnp.nan) for dof in (denominator, numerator))
    ratio = jnp.minimum(root * jnp.sqrt(b / a), jnp.finfo(root.dtype).max / 8)
    lesser = barrier(jnp.minimum(ratio, 1 / ratio))  # Squaring this cannot overflow.
    large = 1 / (1 + lesser * lesser)
    small = lesser * lesser * large
    x, y = barrier((jnp.where(ratio < 1, large, small), jnp.where(ratio < 1, small, large)))
    excess = barrier(a * y - b * x)

    def log_over_mean(share: Array, change: Array, is_small: Array) -> Array:
        """The logarithm of x or y over `share`, which is its mean; that quotient is 1 + `change`."""
        far = jnp.log(large / share) + jnp.where(is_small, 2 * jnp.log(lesser), 0)
        return jnp.where(abs(change) < 0.5, jnp.log1p(change), far)

    exponent = a * log_over_mean(a / (a + b), -excess / a, ratio >= 1)
    exponent += b * log_over_mean(b / (a + b), excess / b, ratio < 1)
    exponent += _stirling_error(a + b) - _stirling_error(a) - _stirling_error(b)
    front = barrier(jnp.sqrt(a * b / (2 * math.pi * (a + b))) * jnp.exp(exponent))

    # Near the mean the fraction for the other side converges sooner, and the tail is still large.
    is_rest = excess < 2.5 * a / (a + 20)
    arguments = (jnp.where(is_rest, *pair) for pair in ((b, a), (a, b), (y, x), (x, y), (-excess, excess)))
    return _Tail(front * _continued_fraction(*barrier(tuple(arguments))), is_rest, 2 * front)


def _stirling_error(z: Array) -> Array:
    """log Γ(z) less Stirling's formula, for a multiple of one half."""
    series = jnp.polyval(np.array(STIRLING_SERIES[::-1], z.dtype), 1 / (z * z)) / z
    listed = jnp.asarray(STIRLING_TABLE, z.dtype).at[(2 * z).astype(jnp.int32)].get(mode="clip")
    return jnp.where(z < 16, listed, series)


def _continued_fraction(a: Array, b: Array, x: Array, y: Array, excess: Array) -> Array:
    """I_x(a, b) over x^a y^b / B(a, b), in the form of DiDonato and Morris (1992)."""
    eps = float(jnp.finfo(x.dtype).eps)

    def add_term(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        n, value, change, inverse = state
        width = 1 / (a + 2 * n - 1)
        shared = n * (b - n) * x * width
        top = (a + n - 1) * width * (a + b + n - 1) * x * shared
        bottom = n + shared + (a + n) / (a + 2 * n + 1) * (excess + 1 + n * (1 + y))
        following = 1 / (bottom + top * inverse)
        change = jnp.where(abs(change) > eps * abs(value), -top * inverse * following * change, 0)
        return n + 1, value + change, change, following

    def goes_on(state: tuple[Array, Array, Array, Array]) -> Array:
        return (state[0] < MOST_TERMS) & (abs(state[2]) > eps * abs(state[1])).any()

    # The fraction is 1 / (first + rest). The first term may be zero, so the rest is summed as a series apart.
    first, top = a / (a + 1) * (excess + 1), a * (a + b) * (b - 1) * (x / (a + 1)) ** 2
    inverse = 1 / (1 + (b - 1) * x / (a + 1) + (a + 1) / (a + 3) * (excess + 2 + y))
    rest = lax.while_loop(goes_on, add_term, (jnp.asarray(2, x.dtype), top * inverse, top * inverse, inverse))[1]
    return 1 / (first + rest)
