"""Joining the moments of several sets of rows.

Each part is moved to the common means, and the parts are then added: the pairwise update of Chan, Golub and
LeVeque (1983), for columns that are products too. `exact.py` takes the same steps in twice the precision.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic.stacked import barrier, inner, per_row
from manyfit.arithmetic.sums import triangle_of
from manyfit.bases.column_spec import ColumnSpec
from manyfit.moments.moments import Moments
from manyfit.types import AnyArray, Kernel


def merge(spec: ColumnSpec, parts: Moments, decay: Array | None) -> Moments:
    """Parts of (fits, k, ...), each with its weights times its `decay`, as one. The result has its fits last."""
    parts = barrier(jax.tree.map(jnp.transpose, parts))
    parts = parts if decay is None else parts.decayed(decay.T)
    origins, gram, weights = jnp.concatenate([parts.origin, parts.y_shift[None]]), parts.gram, parts.products[0]
    means = common_means(spec, origins, weights)
    change = barrier(_shift(spec, jnp.where(weights > 0, origins, means[:, None]), means[:, None]))
    for _ in range(2):  # Once for the rows of the matrix, and once for its columns.
        gram = barrier((gram + inner(change[:, :, None], gram[spec.expansion.rows][:, None])).swapaxes(0, 1))
    total = jax.tree.map(lambda sums: sums.sum(-2, sums.dtype), parts.sums._replace(products=triangle_of(gram)))
    return total._replace(origin=means[:-1], y_shift=means[-1])


def _shift(spec: ColumnSpec, old: Array, new: Array) -> Array:
    """As `column_change`, for the other summed columns and y too, which are only lowered by the constant."""
    moved, rows = new - old, spec.expansion.rows
    change = column_change(spec, spec.expansion_at, old[:-1], new[:-1])
    atoms = np.array([a for (a,) in spec.summed[len(spec.columns) :]], int)
    others = jnp.concatenate([spec.origin_in_days(moved[:-1])[atoms], moved[-1:] * spec.response.scale])
    return jnp.concatenate([change, jnp.where((rows == 0)[:, None, None, None], -others, 0)], 1)


def common_means(spec: ColumnSpec, origins: Array, weights: Array) -> Array:
    """The weighted means of k parts, in stored values. `origins` are (atoms + 1, k, fits), with y's last."""
    # Counted from the heaviest part, equal origins stay equal to the last bit.
    anchor = jnp.where(weights == weights.max(0), origins, -jnp.inf).max(1)
    means = anchor + inner(origins - anchor[:, None], weights / weights.sum(0), 1)
    means = jnp.where(abs(means) < jnp.inf, means, 0)
    is_whole = per_row([unit.is_whole for unit in (*(a.unit for a in spec.atoms), spec.response)], means)
    return barrier(jnp.where(is_whole > 0, means.round(), means))


def column_change(spec: ColumnSpec, expansion_at: Kernel, old: AnyArray, new: AnyArray) -> AnyArray:
    """What the columns in `spec.expansion.rows` add to each one, (rows, size, ...), for origins of (atoms, ...)."""
    for_fits = (..., *[None] * (jax.tree.leaves(old)[0].ndim - 1))
    change = expansion_at(new - old) - np.eye(spec.size, dtype=spec.dtype)[spec.expansion.rows][for_fits]
    is_raw = np.array([spec.is_raw(column) for column in ((), *spec.columns)])
    if not is_raw.any():
        return change
    # A raw product is not shifted, but only lowered by its value at the origin.
    return jax.tree.map(partial(jnp.where, is_raw[for_fits]), expansion_at(new) - expansion_at(old), change)
