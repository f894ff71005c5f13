"""What rounding does to the working columns, judged from the summary alone. The fits lie along the last axis."""

from math import prod
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic.stacked import per_row
from manyfit.bases.column_spec import ColumnSpec
from manyfit.moments.summary import Moments
from manyfit.solvers.tolerances import RANK_CENTRED, RANK_RAW, epsilon


class ColumnErrors(NamedTuple):
    """Weighted norms, one for each working column after the constant."""

    noise: Array  # Columns that are dependent to within this count as dependent.
    column_error: Array | None  # The error of evaluating it, where that is not small beside the column itself.


def column_errors(spec: ColumnSpec, summary: Moments, lengths: Array) -> ColumnErrors:
    """`lengths` are those of the constant and of `spec.summed`."""
    eps, root, atoms = epsilon(spec.dtype), lengths[0], spec.atoms
    offset = abs(spec.origin_in_days(summary.origin)) * root
    own_column = np.array([1 + spec.summed.index((a,)) for a in range(len(atoms))], np.int32)
    spread = lengths[1:] if spec.is_plain else lengths[own_column]

    sizes = per_row([atom.unit.noise for atom in atoms], offset) * (offset + spread)
    column_error = per_row(spec.rounded, offset) * offset
    if len(summary.sizes):
        made = summary.sizes[np.maximum([atom.source - spec.predictors for atom in atoms], 0)] * root
        sizes = jnp.where(per_row([atom.transform is not None for atom in atoms], offset), made, sizes)
        column_error = jnp.where(
            per_row([atom.is_rounded and not atom.reads_all_digits for atom in atoms], offset), made, column_error
        )

    raw = [spec.is_raw(column) for column in spec.columns]
    if not spec.is_plain:
        typical = (spread + per_row(np.logical_not(spec.shiftable), offset) * offset) / root

        def through_products(change: Array) -> Array:
            """The product rule: how far each column moves when its atoms do."""

            def moved(column: tuple[int, ...], k: int) -> Array:
                return prod((typical[a] for a in column[:k] + column[k + 1 :]), start=change[column[k]])

            return jnp.stack([sum(moved(column, k) for k in range(len(column))) for column in spec.columns])

        sizes = through_products(sizes)
        column_error = through_products(column_error) if any(spec.rounded) else jnp.zeros_like(sizes)
        column_error += per_row(raw, sizes) * through_products(typical * root) if any(raw) else 0

    noise = eps * (RANK_RAW * sizes + RANK_CENTRED * lengths[1 : spec.size])
    return ColumnErrors(noise, 2 * eps * column_error if spec.has_column_error else None)
