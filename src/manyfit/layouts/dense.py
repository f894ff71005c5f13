"""Fits that each have the same number of rows, as (fits, rows, k)."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import jax
import numpy as np

from manyfit import tuning
from manyfit.arithmetic.ops import Ops
from manyfit.bases.design import Design
from manyfit.layouts.members import padded_lengths
from manyfit.layouts.source import Source
from manyfit.moments.accumulate import accumulate, accumulate_in_one_pass
from manyfit.moments.moments import Moments
from manyfit.moments.rows import Rows, transform_shared
from manyfit.runtime.backend import Backend, Task
from manyfit.runtime.operands import Operand, rows_in
from manyfit.solvers.solution import Doubt, Solution
from manyfit.solvers.stage import FirstStage, Method
from manyfit.types import AnyArray, Index


@dataclass(frozen=True)
class Dense(Source):
    """Each fit by its own moments, in a pass that suits any rows and any back end."""

    shares_x: bool = False  # Then transforms are applied once, beforehand.

    def first_answers(self, method: Method) -> Solution:
        return self.solve_by(accumulate, method.first)

    def rows_of(self, chosen: Index, *, without_gaps: bool = False) -> Iterable[tuple[Index, Rows]]:
        rows = self.backend.selected(self.rows, chosen, self.fits)
        if not (without_gaps and self.backend.is_eager):
            return [(chosen, rows)]
        return ((chosen[part], kept) for part, kept in _thinned(self.backend, rows, len(chosen)))

    def solve_by(self, reduction: Callable[[Design, Rows, Ops], Moments], stage: FirstStage) -> Solution:
        design, rows, length = self.design, self.rows, rows_in(self.rows.y)
        if design.transforms and self.shares_x:
            rows = replace(rows, outputs=self.backend.eager().once(transform_shared, design, rows.predictors))
            design = replace(design, transforms=(), steps=())
        ops, fit_bytes = self.ops_for(rows), self.bytes_of(length)
        own = [leaf.form.fit_bytes for leaf in jax.tree.leaves(rows) if isinstance(leaf, Operand)]
        if own and design.spec.size < ops.narrow:  # Narrow columns are never stored, so only a fit's own input counts.
            fit_bytes = max(sum(own), 8 * length)
        summing = Task(reduction, (design, rows, ops), fit_bytes, fits_last=True, reorders=ops.reorders)
        return self.backend.map([summing, self.solving(stage, self.penalty)], self.fits)


class OnePass(Dense):
    """One pass over the rows, which suits most fits. A fit that this leaves in grave doubt is done as `Dense`."""

    def first_answers(self, method: Method) -> Solution:
        return self.retried(method, self.solve_by(accumulate_in_one_pass, method.first))

    def retried(self, method: Method, solution: Solution) -> Solution:
        def again(chosen: Index, _: Solution) -> Iterator[tuple[Index, Solution]]:
            rows = self.backend.selected(self.rows, chosen, self.fits)
            part = Dense(self.backend, self.design, rows, self.penalty_of(chosen), len(chosen), self.shares_x)
            yield chosen, part.first_answers(method)

        return self.backend.update_where(solution.estimate.doubt >= Doubt.DIGITS, again, solution, None)


def _thinned(backend: Backend, rows: Rows, fits: int) -> Iterator[tuple[Index, Rows]]:
    """The fits in parts, each with its rows less many that have no y. The fits that need QR often have little else."""
    y, length, every = rows.y.values, rows_in(rows.y), np.arange(fits)
    if not isinstance(y, Operand) or fits * length < tuning.THINNED_ROWS:
        yield every, rows
        return
    # Shared inputs are copied for each fit too.
    inputs = jax.tree.leaves(rows)
    row_bytes = sum((a.core if isinstance(a, Operand) else a.shape)[-1] * a.dtype.itemsize for a in inputs)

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
            yield part, backend.selected(rows, part, fits)
            continue
        for slab in slabs(part):
            yield slab, jax.tree.map(partial(kept, slab, np.argsort(gaps(slab), 1, stable=True)[:, :size]), rows)
