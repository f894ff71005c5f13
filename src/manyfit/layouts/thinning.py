"""Leaving out the rows that have no y. The fits that need QR often have little else."""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np

from manyfit import tuning
from manyfit.layouts.members import padded_lengths
from manyfit.moments.rows import Rows
from manyfit.runtime.operands import Operand, rows_in
from manyfit.runtime.subsets import selected
from manyfit.types import AnyArray, Index


def thinned(rows: Rows, fits: int) -> Iterator[tuple[Index, Rows]]:
    """The fits in parts, each with its rows. In a part that is cut short, only gaps are lost."""
    y, length, every = rows.y.values, rows_in(rows.y), np.arange(fits)
    if not isinstance(y, Operand) or fits * length < tuning.THINNED_ROWS:
        yield every, rows
        return
    # Shared inputs are copied for each fit too.
    row_bytes = sum(
        (leaf.core if isinstance(leaf, Operand) else leaf.shape)[-1] * leaf.dtype.itemsize
        for leaf in jax.tree.leaves(rows)
    )

    def slabs(part: Index) -> list[Index]:
        return np.array_split(part, min(len(part), 1 + len(part) * length * row_bytes // tuning.THINNED_BYTES))

    def gaps(slab: Index) -> np.ndarray:
        return np.isnan(y.take(slab).real[..., 0])

    def sizes_for(part: Index) -> Index:
        sizes = padded_lengths(length - np.concatenate([gaps(slab).sum(1) for slab in slabs(part)]))
        return np.where(tuning.THINNING_GAIN * sizes > length, length, sizes)

    def kept(slab: Index, places: Index, leaf: AnyArray) -> np.ndarray:
        return np.take_along_axis(leaf.take(slab) if isinstance(leaf, Operand) else leaf, places[..., None], 1)

    if fits * length >= tuning.THINNED_ROWS_FOR_SEVERAL:
        sizes = sizes_for(every)
    else:  # One length must do, and the first fit may settle which.
        sizes = np.full(fits, length if sizes_for(every[:1])[0] == length else sizes_for(every).max())
    for size in np.unique(sizes):
        part = every[sizes == size]
        if size == length:
            yield part, selected(rows, part, fits)
            continue
        for slab in slabs(part):
            yield slab, jax.tree.map(partial(kept, slab, np.argsort(gaps(slab), 1, stable=True)[:, :size]), rows)
