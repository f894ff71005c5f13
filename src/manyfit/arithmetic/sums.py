"""Sums over rows, which lie along the last axis.

The error estimates hold only if few terms are added in sequence. Longer sums are therefore cut into
runs, whose totals are added as a tree: a blocked form of pairwise summation (Higham 1993).
"""

from collections.abc import Sequence
from math import isqrt, log

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.arithmetic.stacked import barrier, take
from manyfit.arithmetic.twofold import Twofold, bits_of, exact_sum, exponent_of, times_power_of_two

RUN = 64  # Terms added in sequence. `SUM_ERROR` was calibrated for this many.
BRANCHES = 16  # Totals added in sequence at each level of the tree, which adds little to the error of a run.


def row_sum(terms: Array) -> Array:
    return reduce_rows([terms], (True,), RUN)[0]


def log_row_sum(values: Array) -> Array:
    """The sum of the logarithms of positive values, taking only one for each run of them."""
    info, bits = jnp.finfo(values.dtype), bits_of(values)
    one = bits_of(jnp.ones((), values.dtype))
    exponents = ((bits >> info.nmant) - (one >> info.nmant)).sum(-1).astype(values.dtype)
    fractions = lax.bitcast_convert_type(bits & (1 << info.nmant) - 1 | one, values.dtype) - 1
    return row_sum(jnp.log((in_runs(fractions, RUN) + 1).prod(-1))) + exponents * log(2)


def exact_row_sum(terms: Twofold) -> Twofold:
    """The sum in twice the precision: the part of each term on a common grid adds up exactly."""
    grid = exponent_of(row_sum(abs(terms.high))) + 1 - jnp.finfo(terms.high.dtype).nmant
    step = times_power_of_two(jnp.ones_like(terms.high, shape=grid.shape), grid)[..., None]
    step = jnp.maximum(step, jnp.finfo(step.dtype).tiny)
    coarse = lax.round(terms.high / step, lax.RoundingMethod.TO_NEAREST_EVEN) * step
    return exact_sum(row_sum(coarse), row_sum(terms.high - coarse + terms.low))


def exact_cross_products(columns: Twofold) -> Twofold:
    """Of (k, rows), in twice the precision, for at most 256 rows.

    Each column is cut into slices of so few bits, on a grid of its own, that their products add up exactly
    in an ordinary matrix product (Ozaki, Ogita, Oishi and Rump 2012).
    """
    (width, rows), info = columns.high.shape, jnp.finfo(columns.high.dtype)
    bits = (info.nmant + 1 - (rows - 1).bit_length()) // 2
    step = times_power_of_two(jnp.ones((), info.dtype), exponent_of(abs(columns.high).max(-1, keepdims=True)) - bits)
    slices, rest = [], columns
    for _ in range(3):
        step = jnp.maximum(step, info.tiny)
        slices.append(lax.round(rest.high / step, lax.RoundingMethod.TO_NEAREST_EVEN) * step)
        rest, step = exact_sum(rest.high - slices[-1], rest.low), step * 2.0**-bits
    sliced = barrier(jnp.concatenate([*slices, rest.high]))
    table = jnp.matmul(sliced, sliced.T, precision=lax.Precision.HIGHEST).reshape(4, width, 4, width)
    levels = [[table[a, :, b] for a in range(4) for b in range(4) if min(a + b, 3) == level] for level in range(4)]
    # Later slices are at most half as large as their grid allows, so two products on one grid add up exactly too.
    total = exact_sum(sum(levels[3][::-1]), levels[2][1])  # type: ignore[arg-type]
    return total + (levels[2][0] + levels[2][2]) + (levels[1][0] + levels[1][1]) + levels[0][0]


def unfolded(triangle: Array, size: int | None = None) -> Array:
    """The symmetric matrix whose upper triangle this is, or that many of its first rows and columns."""
    width = isqrt(2 * len(triangle))
    place = np.zeros((width, width), np.int32)
    place[np.triu_indices(width)] = range(len(triangle))
    return barrier(take(triangle, np.maximum(place, place.T)[:size, :size]))


def triangle_of(matrix: Array) -> Array:
    return jnp.concatenate([matrix[k, k:] for k in range(len(matrix))])


def in_runs(array: Array, run: int) -> Array:
    """(..., rows) as (..., runs, rows in a run), filled up with zeros."""
    rows = array.shape[-1]
    runs = -(-rows // run)
    length = -(-rows // runs)
    padded = jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, runs * length - rows)])
    return padded.reshape(*array.shape[:-1], runs, length)


def add_runs(array: Array, axis: int) -> Array:
    if array.shape[axis] > BRANCHES:
        return reduce_rows([jnp.moveaxis(array, axis, -1)], (True,), BRANCHES)[0]
    parts = [lax.index_in_dim(array, k, axis, keepdims=False) for k in range(array.shape[axis])]
    return sum(parts[1:], parts[0])


def reduce_rows(arrays: Sequence[Array], adding: tuple[bool, ...], run: int) -> list[Array]:
    """Reduce arrays of one shape in one pass, each by addition or else by the maximum."""

    def combine(left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
        return [lax.add(a, b) if add else lax.max(a, b) for a, b, add in zip(left, right, adding, strict=True)]

    def at_once(parts: list[Array]) -> list[Array]:
        if len(parts) == 1:  # The plain forms can be differentiated.
            return [parts[0].sum(-1, parts[0].dtype) if adding[0] else parts[0].max(-1)]
        return lax.reduce(parts, [np.zeros((), part.dtype) for part in parts], combine, [parts[0].ndim - 1])

    *front, rows = arrays[0].shape
    if rows <= run:
        return at_once(list(arrays))
    length = next((k for k in range(run, run // 2, -1) if rows % k == 0), run)
    whole = rows - rows % length
    runs = at_once([array[..., :whole].reshape(*front, -1, length) for array in arrays])
    result = reduce_rows(runs, adding, BRANCHES)
    return result if whole == rows else combine(result, at_once([array[..., whole:] for array in arrays]))
