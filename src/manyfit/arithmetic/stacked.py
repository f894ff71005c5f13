"""Small matrices, written for one fit. Any further axes come last, and hold more fits.

With the fits along the last axis every operation fills the vector lanes, and nothing is handed to
LAPACK, which would be called once per matrix.
"""

from collections.abc import Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit import tuning
from manyfit.arithmetic.twofold import bits_of

Tree = TypeVar("Tree")


def barrier(value: Tree) -> Tree:
    """Compute `value` once. Left alone, the compiler repeats cheap steps inside every loop that uses them."""
    return lax.optimization_barrier(value)


def in_vectors(array: Array) -> Array:
    """`array` unchanged, but copied with vector instructions: a plain copy of short rows goes a number at a time."""
    return jnp.where(array == array, array, np.nan) if array.dtype.kind == "f" else array


def fits_first(arrays: Tree) -> Tree:
    return jax.tree.map(lambda array: jnp.moveaxis(array, -1, 0), arrays)


def fits_last(arrays: Tree) -> Tree:
    return jax.tree.map(lambda array: jnp.moveaxis(array, 0, -1), arrays)


def inner(left: Array, right: Array, axis: int = 0) -> Array:
    return lax.reduce_sum(left * right, (axis,))


def sums(*terms: Array) -> list[Array]:
    """Several sums over the first axis as one step: every step costs time to compile."""
    terms = tuple(jnp.broadcast_arrays(*terms))
    zeros = (np.zeros((), terms[0].dtype),) * len(terms)
    return list(lax.reduce(terms, zeros, lambda a, b: tuple(map(lax.add, a, b)), (0,)))


def norm(vector: Array, axis: int = 0) -> Array:
    return lax.sqrt(inner(vector, vector, axis))


def apply(matrix: Array, vector: Array) -> Array:
    """(i, j, ...) times (j, ...) gives (i, ...)."""
    return barrier(inner(matrix, vector[None], axis=1))


def apply_transposed(matrix: Array, vector: Array) -> Array:
    """(j, i, ...) times (j, ...) gives (i, ...)."""
    return barrier(inner(matrix, vector[:, None]))


def multiply(left: Array, right: Array) -> Array:
    """(i, j, ...) times (j, k, ...) gives (i, k, ...)."""
    if len(right) > tuning.LARGE_ACROSS_MEMORY:
        return _as_matrices(left, right)
    return barrier(inner(left[:, :, None], right[None], axis=1))


def multiply_by_transpose(left: Array, right: Array) -> Array:
    """(i, j, ...) times (k, j, ...) gives (i, k, ...)."""
    if right.shape[1] > tuning.LARGE_ALONG_MEMORY:
        return _as_matrices(left, right.swapaxes(0, 1))
    return barrier(inner(left[:, None], right[None], axis=2))


def _as_matrices(left: Array, right: Array) -> Array:
    return jnp.einsum("ij...,jk...->ik...", left, right, precision=lax.Precision.HIGHEST)


def join_fits_last(parts: Sequence[Array]) -> Array:
    """Concatenate vectors of (k, fits). A vector that all fits share, of (k, 1), is repeated."""
    fits = jnp.broadcast_shapes(*(part.shape[1:] for part in parts))
    return lax.concatenate([lax.broadcast_in_dim(part, (len(part), *fits), (0, 1)) for part in parts], 0)


def diagonal(matrix: Array) -> Array:
    size = len(matrix)
    return lax.slice_in_dim(matrix.reshape(size * size, *matrix.shape[2:]), 0, None, size + 1)


def take(array: Array, index: np.ndarray, axis: int = 0) -> Array:
    """`jnp.take` with no bounds check: every index must be in range, and none negative."""
    where = (*[slice(None)] * axis, index.astype(np.int32))
    return array.at[where].get(mode="promise_in_bounds", wrap_negative_indices=False)


def per_row(values: object, like: Array) -> np.ndarray:
    """Constants, one for each row of `like`, shaped to broadcast against it."""
    return np.asarray(values, like.dtype).reshape(-1, *[1] * (like.ndim - 1))


def index_of(like: Array, axis: int = 0) -> Array:
    return lax.broadcasted_iota(np.int32, like.shape, axis)


def inverse_factor(gram: Array) -> Array:
    """The inverse F of the upper Cholesky factor, so that F Fᵀ inverts `gram`.

    As in the sweep operator (Goodnight 1979), each step of the elimination frees a row, where the inverse then grows.
    Adding 1 to the pivot clears that row in the same update. A diagonal scaled to about 1 makes that harmless.
    """

    def eliminate(k: Array, matrix: Array) -> Array:
        column = lax.dynamic_index_in_dim(matrix, k, 1, allow_negative_indices=False)
        inverse = barrier(1 / lax.dynamic_index_in_dim(column, k, 0, allow_negative_indices=False))
        multiplier = barrier(jnp.where(index_of(column) > k, column * inverse, 0))
        return matrix - barrier(column + (index_of(column) == k)) * multiplier.reshape(1, *matrix.shape[1:])

    scale = _inverse_root_in_twos(diagonal(gram))
    done = lax.fori_loop(np.int32(0), np.int32(len(gram) - 1), eliminate, gram * scale[:, None] * scale)
    row, column = index_of(gram, 0), index_of(gram, 1)
    unit = jnp.where(row < column, done, row == column)
    pivots = diagonal(done)
    return barrier(unit * scale[:, None] * barrier(lax.sqrt(pivots) / pivots))  # `rsqrt` is not vectorised in float64.


def _inverse_root_in_twos(values: Array) -> Array:
    """The power of two whose square brings each value between 1/4 and 1."""
    info = jnp.finfo(values.dtype)
    exponent = (bits_of(values) >> info.nmant) + info.minexp
    return barrier(lax.bitcast_convert_type((1 - info.minexp + (-exponent >> 1)) << info.nmant, values.dtype))
