"""Moving windows in tiles. The windows of a tile share a core of rows, and its origin; see `moments/sliding.py`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from manyfit import tuning
from manyfit.arithmetic.ops import Ops
from manyfit.arithmetic.stacked import barrier, fits_first, fits_last
from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.layouts import segments
from manyfit.layouts.decay import far_age
from manyfit.layouts.dense import Dense
from manyfit.layouts.members import Members
from manyfit.layouts.ragged import Ragged
from manyfit.layouts.ranges import Ranges
from manyfit.layouts.source import Source
from manyfit.layouts.windows.bounds import Tiles, Windows
from manyfit.layouts.windows.slots import InRows, InSlots
from manyfit.moments import sliding
from manyfit.moments.accumulate import accumulate
from manyfit.moments.moments import Moments
from manyfit.moments.rows import Rows
from manyfit.runtime import cutting
from manyfit.runtime.backend import Task
from manyfit.runtime.operands import Computed, Operand, for_each_fit
from manyfit.runtime.subsets import patched
from manyfit.solvers.solution import Solution
from manyfit.solvers.stage import FirstStage, Method, Penalty
from manyfit.status import Status
from manyfit.types import AnyArray, Fits, Index, Kernel, PyTree, Shape

WIDEST_TILE = 32  # A window then adds few enough terms in sequence, and counts them in few enough bits.


class Least(NamedTuple):
    """What a window must have."""

    rows: AnyArray  # With fewer it is empty.
    weight: AnyArray  # Under a decay: with less in all, underflow may have touched its sums.


@dataclass(frozen=True)
class Windowed(Ragged):
    """`rows` are in the order of `windows`. The fits are the `results`, or else only those that are `among`."""

    windows: Windows
    least: Least
    tiles: Tiles
    results: InSlots | InRows
    cores: Moments
    among: Index | None = None

    def first_answers(self, method: Method) -> Solution:
        if self.among is not None:
            return self._about_own_origins(method.first, np.arange(self.fits))
        solution = self.map(solve_tiles, method.first)
        self.results.blank_spare(solution)
        if len(chosen := self.without_origin(solution.status)):
            solution = patched(solution, chosen, self._about_own_origins(method.first, chosen), self.fits)
        return solution

    def members_of(self, chosen: Index) -> Members:
        return self.windows.members(self.results.place_of(self._among_all(chosen)))

    def penalty_of(self, chosen: Index) -> Penalty:
        return self._penalty_by(lambda fits: self.results.row_of(self._among_all(chosen[fits])))

    def before_rows(self, method: Method, solution: Solution) -> Solution:
        """Where weights have decayed so far that their sums may have underflowed, start again from the rows."""
        (chosen,) = np.nonzero(solution.estimate.doubt if self.windows.decay else [])
        for part, rows in self.rows_of(chosen[self.members_of(chosen).reach_far_back(self.backend.dtype)]):
            anew = Dense(self.backend, self.design, rows, self.penalty_of(part), len(part)).first_answers(method)
            solution = patched(solution, part, anew, self.fits)
        return solution

    def only(self, chosen: Index) -> "Windowed":
        return replace(self, among=chosen, fits=len(chosen))

    def map(self, kernel: Kernel, stage: FirstStage, share: float = 1) -> PyTree:
        """For all results. `kernel` takes what `solve_tiles` does, and gives that `share` of a solution."""
        task, width = self.solving(stage, self._penalty_by(self.results.row_of_slot)), self.tiles.width
        task = task._replace(
            kernel=kernel,
            arguments=(self.design, _tile(self.tiles, self.cores, self.rows), self.least, *task.arguments[1:]),
            fit_bytes=int(share * task.fit_bytes / 2),
            lanes=tuning.LINE_TILES * WIDEST_TILE if self.design.spec.size <= 2 else max(task.lanes or 1, width),
            has_long_chunks=True,
        )
        return self.backend.eager().map([task], len(self.cores.nobs) * width, self.results.placement)

    def without_origin(self, status: np.ndarray) -> Index:
        """The results that count, but whose tile's core has no usable row, and so gave no origin."""
        chosen = self.results.of_tiles(np.flatnonzero(self.cores.nobs == 0))
        return chosen[status[chosen] < Status.EMPTY]

    def _about_own_origins(self, stage: FirstStage, chosen: Index) -> Solution:
        moments = _ranges(self, self.windows).nodes(self.members_of(chosen))
        task = self.solving(stage, self.penalty_of(chosen))
        arguments = (self.design.spec, for_each_fit(moments, len(chosen)), self.least, *task.arguments[1:])
        return self.backend.map([task._replace(kernel=_solve_given, arguments=arguments)], len(chosen))

    def _among_all(self, chosen: Index) -> Index:
        return chosen if self.among is None else self.among[chosen]

    def _penalty_by(self, row_of: Callable[[Index], Index]) -> Penalty:
        """Each fit takes any penalty from the row that `row_of` gives for it."""

        def gathered(leaf: AnyArray) -> AnyArray:
            if not isinstance(leaf, Operand):
                return leaf
            return leaf.gathered(lambda fits: row_of(np.r_[fits])) if leaf.array.size else np.zeros(1, leaf.dtype)

        return jax.tree.map(gathered, self.penalty)


def windowed(whole: Source, windows: Windows, least_rows: int, shape: Shape) -> Windowed:
    """The windows over the rows of `whole`, which have that `shape`. A window of under `least_rows` is empty."""
    backend, design = whole.backend, whole.design
    # A tile must fit in a block, and be short enough beside a window that its core holds a good part of it.
    fit_bytes = 2 * design.spec.dtype.itemsize * (design.spec.size + 1) ** 2
    (widest,), _ = cutting.cpu_sizes([Task(solve_tiles, (), fit_bytes, lanes=WIDEST_TILE)])
    tiles = windows.tiles(min(widest, cutting.power_of_two(int(2 * (windows.typical_size() + 1) / 3))))
    lightest = windows.decay and np.asarray(windows.decay.heaviest * 2.0 ** -far_age(backend.dtype), backend.dtype)
    cores = _ranges(whole, windows).nodes(tiles.cores, apart=tiles.width)
    results = InSlots(tiles, shape) if tiles.slots is None else InRows(tiles.width, tiles.slots, windows.order, shape)
    least = Least(np.int32(least_rows), lightest)
    fits = results.placement.size if results.placement else len(cores.nobs) * tiles.width
    return Windowed(backend, design, whole.rows, whole.penalty, fits, windows, least, tiles, results, cores)


def solve_tiles(design: Design, tile: sliding.Tile, least: Least, stage: FirstStage, penalty: Penalty) -> Solution:
    return _solve_if_full(design.spec, barrier(sliding.accumulate_tiles(design, tile)), least, stage, penalty)


def _solve_given(spec: ColumnSpec, moments: Moments, least: Least, stage: FirstStage, penalty: Penalty) -> Solution:
    return _solve_if_full(spec, barrier(fits_last(moments)), least, stage, penalty)


def _solve_if_full(spec: ColumnSpec, moments: Moments, least: Least, stage: FirstStage, penalty: Penalty) -> Solution:
    checked = moments._replace(nobs=jnp.where(moments.nobs < least.rows, 0, moments.nobs))
    if least.weight is not None:  # Sums of no weight leave their fit in doubt.
        checked = checked._replace(products=jnp.where(moments.products[0] < least.weight, 0, moments.products))
    factorization, estimate = stage(spec, checked, penalty)
    return Solution(factorization._replace(nobs=moments.nobs), estimate)


def _ranges(source: Source, windows: Windows) -> Ranges:
    design, ops = source.design, source.ops_for(source.rows)

    def of_rows(members: Members, length: int) -> Moments:
        arguments = design, members.padded(source.rows, length), ops
        fit_bytes = source.bytes_of(length + length // design.spec.size)
        return source.backend.map([Task(_accumulate, arguments, fit_bytes, reorders=ops.reorders)], len(members))

    return Ranges(source.backend, windows.decay, of_rows, partial(segments.merging, design.spec))


def _accumulate(design: Design, rows: Rows, ops: Ops) -> Moments:
    """With each fit's numbers side by side, since they are later gathered fit by fit."""
    return fits_first(accumulate(design, rows, ops))


def _tile(tiles: Tiles, cores: Moments, rows: Rows) -> sliding.Tile:
    (width, members, reach, _, heads, tails), dtype = tiles, cores.y_shift.dtype
    firsts = members.starts - width, members.stops - 1
    head, tail = (jax.tree.map(lambda operand, first=first: operand.runs(first, width), rows) for first in firsts)
    tile = sliding.Tile(cores, head, tail, reach.astype(np.int32), heads, tails)  # type: ignore[arg-type]
    if decay := members.decay:

        def steps(chosen: Fits) -> np.ndarray:
            if decay.times is None:  # All steps are alike but the one across the core.
                across = decay.between(members.starts[chosen, None] - 1, members.stops[chosen, None] - 1, dtype)
                return np.where(np.arange(2 * width) == width, across, decay.between(np.zeros(1), np.ones(1), dtype))
            places = np.concatenate([first[chosen, None] + np.arange(width) for first in firsts], 1)
            return decay.between(np.c_[places[:, :1], places[:, :-1]], places, dtype)

        tile = tile._replace(decay=Computed(steps, (2 * width,), dtype))
    return jax.tree.map(lambda operand: operand.for_every(width), for_each_fit(tile, len(cores.nobs)))
