"""Sums over rows, which lie along the last axis.

The error estimates hold only if at most 64 terms are added in sequence. Longer sums are therefore
cut into runs, whose totals are added as a tree.
"""

from collections.abc import Sequence
from enum import Enum
from math import isqrt, log

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.arithmetic.stacked import barrier, take
from manyfit.arithmetic.twofold import Twofold, bits_of, exact_sum, exponent_of, times_power_of_two

BRANCHES = 16  # Totals added in sequence at each level of the tree.
TILE = 3  # Three columns against three keep nine sums and their operands in 16 registers.


@jax.tree_util.register_static
class Ops(Enum):
    """How a program adds up its rows. Each value is (rows in a run, columns in one fused pass)."""

    LANES = (256, 11)  # On a CPU, compiled with leave to spread each run over the vector lanes.
    IN_ORDER = (64, 7)  # On a CPU, for programs whose arithmetic must not be reordered.
    MATRIX = (64, 6)  # On accelerators: plain sums, which the compiler fuses, or else matrix products.

    @property
    def run(self) -> int:
        return self.value[0]

    @property
    def narrow(self) -> int:
        return self.value[1]


def row_sum(terms: Array) -> Array:
    return row_sums([terms], Ops.MATRIX)[0]


def row_sums(terms: Sequence[Array], ops: Ops, peaks: Sequence[Array] = ()) -> list[Array]:
    """The sum of each of `terms`, then the largest magnitude in each of `peaks`."""
    # Magnitudes are ordered as their bit patterns are, and a maximum of integers is vectorised.
    arrays = [*terms, *(bits_of(abs(peak)) for peak in peaks)]
    groups: dict[object, list[int]] = {}
    for k, array in enumerate(arrays):
        groups.setdefault(k if ops is Ops.MATRIX else array.shape, []).append(k)
    results: dict[int, Array] = {}
    for group in groups.values():
        adding = tuple(k < len(terms) for k in group)
        results |= dict(zip(group, _reduce([arrays[k] for k in group], adding, ops.run), strict=True))
    sums = [results[k] for k in range(len(terms))]
    return sums + [lax.bitcast_convert_type(results[k], peak.dtype) for k, peak in enumerate(peaks, len(terms))]


def log_row_sum(values: Array) -> Array:
    """The sum of the logarithms of positive values, taking only one for each run of them."""
    info, bits = jnp.finfo(values.dtype), bits_of(values)
    one = bits_of(jnp.ones((), values.dtype))
    exponents = ((bits >> info.nmant) - (one >> info.nmant)).sum(-1).astype(values.dtype)
    fractions = lax.bitcast_convert_type(bits & (1 << info.nmant) - 1 | one, values.dtype) - 1
    return row_sum(jnp.log((_in_runs(fractions, Ops.IN_ORDER.run) + 1).prod(-1))) + exponents * log(2)


def exact_row_sum(terms: Twofold) -> Twofold:
    """The sum in twice the precision: the part of each term on a common grid adds up exactly."""
    grid = exponent_of(row_sum(abs(terms.high))) + 1 - jnp.finfo(terms.high.dtype).nmant
    step = times_power_of_two(jnp.ones_like(terms.high, shape=grid.shape), grid)[..., None]
    step = jnp.maximum(step, jnp.finfo(step.dtype).tiny)
    coarse = lax.round(terms.high / step, lax.RoundingMethod.TO_NEAREST_EVEN) * step
    return exact_sum(row_sum(coarse), row_sum(terms.high - coarse + terms.low))


def exact_cross_products(columns: Twofold) -> Twofold:
    """Of (k, rows), in twice the precision, for at most 256 rows.

    Each column is cut into slices of so few bits, on a grid of its own, that their products add up exactly.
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


def cross_products(pieces: Sequence[Array], ops: Ops, first_equal: np.ndarray | None = None) -> Array:
    """The sums of all products of two columns, for pieces of (fits, k, rows).

    The result is (pairs, fits): the upper triangle by rows, which `unfolded` makes a matrix.
    `first_equal` gives, for each pair, the first one that has the same products.
    """
    width = sum(piece.shape[1] for piece in pieces)
    first, second = np.triu_indices(width)
    distinct, place = np.unique(range(len(first)) if first_equal is None else first_equal, return_inverse=True)
    if 2 * len(distinct) <= ops.narrow * (ops.narrow + 1):
        columns = [piece[:, k] for piece in pieces for k in range(piece.shape[1])]
        sums = row_sums([lax.mul(columns[first[k]], columns[second[k]]) for k in distinct], ops)
        return jnp.stack([sums[k] for k in place])
    if ops is Ops.LANES:
        return _tiled_products(pieces, width)
    runs = _in_runs(jnp.concatenate(pieces, 1), ops.run)
    products = jnp.einsum("birn,bjrn->brij", runs, runs, precision=lax.Precision.HIGHEST)
    return take(_add_runs(products, 1).reshape(len(runs), -1).T, first * width + second)


def unfolded(triangle: Array, size: int | None = None) -> Array:
    """The matrix, or that many of its first rows and columns."""
    width = isqrt(2 * len(triangle))
    place = np.zeros((width, width), np.int32)
    place[np.triu_indices(width)] = range(len(triangle))
    return barrier(take(triangle, np.maximum(place, place.T)[:size, :size]))


def triangle_of(matrix: Array) -> Array:
    return jnp.concatenate([matrix[k, k:] for k in range(len(matrix))])


def projections(columns: Array, series: Array, ops: Ops) -> tuple[Array, Array]:
    """Each of `series` (fits, rows) against `columns` (k, rows) and itself: (k, fits), (fits,)."""
    if len(columns) <= 2 * ops.narrow:
        *sums, square = row_sums([series * other for other in (*columns, series)], ops)
        return jnp.stack(sums), square
    runs = [_in_runs(array, Ops.MATRIX.run) for array in (columns, series)]
    products = jnp.einsum("krn,brn->rkb", *runs, precision=lax.Precision.HIGHEST)
    return _add_runs(products, 0), row_sums([series * series], ops)[0]


def _tiled_products(pieces: Sequence[Array], width: int) -> Array:
    """Cross-products for tiles on and above the diagonal: twice the speed of a matrix product."""
    fits, _, rows = pieces[0].shape
    tiles, runs = -(-width // TILE), -(-rows // Ops.LANES.run)
    length = rows // runs // 4 * 4 or rows  # Whole vectors; the few rows left over are added apart.
    filler = jnp.zeros((fits, tiles * TILE - width, rows), pieces[0].dtype)
    folded = [p[..., : runs * length].reshape(fits, p.shape[1], runs, length).swapaxes(1, 2) for p in (*pieces, filler)]
    columns = barrier(jnp.concatenate(folded, 2))
    first, second = np.triu_indices(tiles)
    left = [take(columns, first * TILE + k, axis=2) for k in range(TILE)]
    right = [take(columns, second * TILE + k, axis=2) for k in range(TILE)]
    sums = jnp.stack(row_sums([a * b for a in left for b in right], Ops.LANES), 2)

    pair = np.zeros((tiles, tiles), np.int32)
    pair[first, second] = range(len(first))
    i, j = np.triu_indices(width)
    place = (i % TILE * TILE + j % TILE) * len(first) + pair[i // TILE, j // TILE]
    products = take(_add_runs(sums, 1).reshape(fits, -1).T, place)
    if runs * length == rows:
        return products
    rest = barrier(jnp.concatenate([piece[..., runs * length :] for piece in pieces], 1))
    return products + row_sum(take(rest, i, axis=1) * take(rest, j, axis=1)).T


def _in_runs(array: Array, run: int) -> Array:
    """(..., rows) as (..., runs, rows in a run), filled up with zeros."""
    rows = array.shape[-1]
    runs = -(-rows // run)
    length = -(-rows // runs)
    padded = jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, runs * length - rows)])
    return padded.reshape(*array.shape[:-1], runs, length)


def _add_runs(array: Array, axis: int) -> Array:
    if array.shape[axis] > BRANCHES:
        return _reduce([jnp.moveaxis(array, axis, -1)], (True,), BRANCHES)[0]
    parts = [lax.index_in_dim(array, k, axis, keepdims=False) for k in range(array.shape[axis])]
    return sum(parts[1:], parts[0])


def _reduce(arrays: Sequence[Array], adding: tuple[bool, ...], run: int) -> list[Array]:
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
    result = _reduce(runs, adding, BRANCHES)
    return result if whole == rows else combine(result, at_once([array[..., whole:] for array in arrays]))
