"""Leaving out the rows that have no y. The fits that need the careful solver often have little else."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from manyfit.layouts.members import padded_lengths
from manyfit.layouts.reviews import selected
from manyfit.moments.rows import Rows
from manyfit.runtime.operands import Operand, rows_in

# Each length compiles a program. In rows of all the fits: fewer than these are not worth another length, ...
FEW_ROWS = 2**14
MANY_ROWS = 2**25  # ... and these are worth several.
LEAST_GAIN = 3  # Rows are cut only to a third or less.
SLAB_BYTES = 2**24


def thinned(rows: Rows, chosen: np.ndarray, fits: int) -> Iterator[tuple[np.ndarray, Rows]]:
    """The `chosen` fits in parts, each with its rows. In a part that is cut short, only gaps are lost."""
    y, length = rows.y.values, rows_in(rows.y)
    if not isinstance(y, Operand) or len(chosen) * length < FEW_ROWS:
        yield chosen, selected(rows, chosen, fits)
        return
    row_bytes = sum(_row_bytes(leaf) for leaf in jax.tree.leaves(rows))  # Shared inputs are copied for each fit too.

    def slabs(part: np.ndarray) -> list[np.ndarray]:
        return np.array_split(part, min(len(part), 1 + len(part) * length * row_bytes // SLAB_BYTES))

    def gaps(slab: np.ndarray) -> np.ndarray:
        return np.isnan(y.take(slab).real[..., 0])

    def sizes_for(part: np.ndarray) -> np.ndarray:
        sizes = padded_lengths(length - np.concatenate([gaps(slab).sum(1) for slab in slabs(part)]))
        return np.where(LEAST_GAIN * sizes > length, length, sizes)

    if len(chosen) * length >= MANY_ROWS:
        sizes = sizes_for(chosen)
    else:  # One length must do, and the first fit may settle which.
        sizes = np.full(len(chosen), length if sizes_for(chosen[:1])[0] == length else sizes_for(chosen).max())
    for size in np.unique(sizes):
        part = chosen[sizes == size]
        if size == length:
            yield part, selected(rows, part, fits)
            continue
        for slab in slabs(part):
            yield slab, _at(rows, slab, np.argsort(gaps(slab), 1, stable=True)[:, :size])


def _row_bytes(leaf: Any) -> int:
    return int((leaf.form.core if isinstance(leaf, Operand) else leaf.shape)[-1] * leaf.dtype.itemsize)


def _at(rows: Rows, fits: np.ndarray, places: np.ndarray) -> Rows:
    def picked(leaf: Any) -> np.ndarray:
        return np.take_along_axis(leaf.take(fits) if isinstance(leaf, Operand) else leaf, places[..., None], 1)

    return jax.tree.map(picked, rows)
