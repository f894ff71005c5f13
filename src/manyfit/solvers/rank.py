"""What rounding does to the working columns, and which coefficients a design determines in spite of it.

Written for one fit; further fits may lie along the last axis.
"""

from math import prod
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic.stacked import norm, per_row
from manyfit.bases.column_spec import ColumnSpec
from manyfit.moments.moments import Moments
from manyfit.solvers.tolerances import RANK_CENTRED, RANK_RAW, epsilon, tolerances_for


class ColumnErrors(NamedTuple):
    """Weighted norms, one for each working column after the constant."""

    noise: Array  # Columns that are dependent to within this count as dependent.
    column_error: Array | None  # The error of evaluating it, where that is not small beside the column itself.


def noise_in_epsilons(raw: Array, centred: Array) -> Array:
    """The one rule for a column's noise, from its norms before and after centring."""
    return RANK_RAW * raw + RANK_CENTRED * centred


def column_errors(spec: ColumnSpec, moments: Moments, lengths: Array) -> ColumnErrors:
    """`lengths` are the norms of the constant and of `spec.summed`."""
    eps, root, atoms = epsilon(spec.dtype), lengths[0], spec.atoms
    offset = abs(spec.origin_in_days(moments.origin)) * root
    own_column = np.array([1 + spec.summed.index((a,)) for a in range(len(atoms))], np.int32)
    spread = lengths[1:] if spec.is_plain else lengths[own_column]

    sizes = per_row([atom.unit.noise for atom in atoms], offset) * (offset + spread)
    error = per_row(spec.rounded, offset) * offset
    if len(moments.sizes):
        made = jnp.sqrt(moments.sizes)[np.maximum([atom.source - spec.predictors for atom in atoms], 0)]
        sizes = jnp.where(per_row([atom.transform is not None for atom in atoms], offset), made, sizes)
        is_lossy = [atom.is_rounded and not atom.reads_all_digits for atom in atoms]
        error = jnp.where(per_row(is_lossy, offset), made, error)

    raw = [spec.is_raw(column) for column in spec.columns]
    if not spec.is_plain:
        typical = (spread + per_row(np.logical_not(spec.shiftable), offset) * offset) / root

        def through_products(change: Array) -> Array:
            """The product rule: how far each column moves when its atoms do."""

            def moved(column: tuple[int, ...], k: int) -> Array:
                return prod((typical[a] for a in column[:k] + column[k + 1 :]), start=change[column[k]])

            return jnp.stack([sum(moved(column, k) for k in range(len(column))) for column in spec.columns])

        sizes = through_products(sizes)
        error = through_products(error) if any(spec.rounded) else jnp.zeros_like(sizes)
        error += per_row(raw, sizes) * through_products(typical * root) if any(raw) else 0

    noise = eps * noise_in_epsilons(sizes, lengths[1 : spec.size])
    return ColumnErrors(noise, 2 * eps * error if spec.has_column_error else None)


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
