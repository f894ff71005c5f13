"""What rounding does to the working columns, judged from the summary alone. The fits lie along the last axis."""

from math import prod
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic.stacked import per_row
from manyfit.bases.layout import Layout
from manyfit.moments.summary import Summary
from manyfit.solvers.promise import RANK_CENTRED, RANK_RAW, epsilon


class ColumnErrors(NamedTuple):
    """Weighted norms, one for each working column after the constant."""

    noise: Array  # Columns that are dependent to within this count as dependent.
    blur: Array | None  # The error of evaluating it, where that is not small beside the column itself.


def column_errors(layout: Layout, summary: Summary, lengths: Array) -> ColumnErrors:
    """`lengths` are those of the constant and of `layout.summed`."""
    eps, root, atoms = epsilon(layout.dtype), lengths[0], layout.atoms
    offset = abs(layout.origin_in_days(summary.origin)) * root
    own_column = np.array([1 + layout.summed.index((a,)) for a in range(len(atoms))], np.int32)
    spread = lengths[1:] if layout.is_plain else lengths[own_column]

    sizes = per_row([atom.unit.noise for atom in atoms], offset) * (offset + spread)
    blur = per_row(layout.rounded, offset) * offset
    if len(summary.sizes):
        made = summary.sizes[np.maximum([atom.source - layout.predictors for atom in atoms], 0)] * root
        sizes = jnp.where(per_row([atom.transform is not None for atom in atoms], offset), made, sizes)
        blur = jnp.where(per_row([atom.is_rounded and not atom.reads_all_digits for atom in atoms], offset), made, blur)

    raw = [layout.is_raw(column) for column in layout.columns]
    if not layout.is_plain:
        typical = (spread + per_row(np.logical_not(layout.shiftable), offset) * offset) / root

        def through_products(change: Array) -> Array:
            """The product rule: how far each column moves when its atoms do."""

            def moved(column: tuple[int, ...], k: int) -> Array:
                return prod((typical[a] for a in column[:k] + column[k + 1 :]), start=change[column[k]])

            return jnp.stack([sum(moved(column, k) for k in range(len(column))) for column in layout.columns])

        sizes = through_products(sizes)
        blur = through_products(blur) if any(layout.rounded) else jnp.zeros_like(sizes)
        blur += per_row(raw, sizes) * through_products(typical * root) if any(raw) else 0

    noise = eps * (RANK_RAW * sizes + RANK_CENTRED * lengths[1 : layout.size])
    return ColumnErrors(noise, 2 * eps * blur if layout.is_blurred else None)
