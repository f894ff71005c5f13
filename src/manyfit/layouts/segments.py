"""Moments of fits of any number of rows, from segments of one length, so that all sizes share their programs."""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from manyfit import tuning
from manyfit.arithmetic.stacked import Tree, fits_first
from manyfit.arithmetic.twofold import plus
from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.layouts.members import Members
from manyfit.layouts.source import lanes_for, run_stage
from manyfit.moments import exact
from manyfit.moments.accumulate import FirstMoments, first_moments
from manyfit.moments.merge import merge
from manyfit.moments.moments import Moments
from manyfit.moments.rows import Rows
from manyfit.runtime.backend import Backend, Task
from manyfit.runtime.subsets import joined, patched, picked
from manyfit.solvers.solution import Solution
from manyfit.solvers.stage import ExactStage, Penalty
from manyfit.types import AnyArray, Index, Kernel, PyTree


def merging(spec: ColumnSpec, parts: Moments, decay: AnyArray) -> Task:
    """The task that merges several moments for each fit, in the precision that they have."""
    if parts.errors is not None:
        return on_exact_moments(spec, exact.merge, (spec, parts, decay))
    return Task(_merge, (spec, parts, decay), 2 * sum(leaf.form.fit_bytes for leaf in jax.tree.leaves(parts)))


def _merge(spec: ColumnSpec, parts: Moments, decay: Array | None) -> Moments:
    return fits_first(merge(spec, parts, decay))


def on_exact_moments(spec: ColumnSpec, kernel: Kernel, arguments: tuple[PyTree, ...]) -> Task:
    fit_bytes = 12 * spec.dtype.itemsize * (spec.size + 1) ** 2
    return Task(kernel, arguments, fit_bytes, True, lanes=lanes_for(spec.size, tuning.EXACT_LANES))


def solve_exactly(backend: Backend, spec: ColumnSpec, sums: Moments, stage: ExactStage, penalty: Penalty) -> Solution:
    fits = len(sums.nobs)
    task = on_exact_moments(spec, run_stage, (spec, backend.for_each_fit(sums, fits), stage, penalty))
    return backend.map([task._replace(title=stage.title)], fits)


def exactly_about_means(
    backend: Backend, design: Design, rows: Rows, members: Members, segment: int = tuning.SEGMENT
) -> Moments:
    """As `accumulate_exactly`, with a first pass to find the origins."""
    spec, ops = design.spec, backend.ops()

    def first_of(segments: Members, length: int, _: Index) -> FirstMoments:
        fit_bytes = spec.dtype.itemsize * (spec.size + 1) * length
        arguments = design, segments.padded(rows, length), ops
        task = Task(first_moments, arguments, fit_bytes, True, title="Finding origins")
        return backend.map([task], len(segments))._replace(peak=None)

    first = _over_segments(members, segment, first_of, max(1, tuning.SEGMENTS_BYTES // (8 * (spec.size + 1))))
    with np.errstate(all="ignore"):
        means = np.nan_to_num(first.totals / first.weight[:, None], False, 0, 0, 0)
    means = np.where([*(atom.unit.is_whole for atom in spec.atoms), spec.response.is_whole], means.round(), means)
    return accumulate_exactly(backend, design, rows, members, (means[:, :-1], means[:, -1]), segment)


def accumulate_exactly(
    backend: Backend, design: Design, rows: Rows, members: Members, about: PyTree, segment: int = tuning.SEGMENT
) -> Moments:
    """In twice the precision, `about` a pair of each fit's origin and y_shift. `rows` has each row as a fit."""

    def sums_of(segments: Members, length: int, fits: Index) -> Moments:
        arguments = design, segments.padded(rows, length), *backend.for_each_fit(picked(about, fits), len(fits))
        fit_bytes = 4 * backend.dtype.itemsize * (design.spec.size + 1) * length
        return backend.map([Task(exact.accumulate, arguments, fit_bytes, title="Summing exactly")], len(fits))

    sums = _over_segments(members, segment, sums_of, held_at_once(design.spec))
    return sums._replace(origin=about[0], y_shift=about[1])


def held_at_once(spec: ColumnSpec) -> int:
    """How many exact moments may be in memory together."""
    return max(1, tuning.SEGMENTS_BYTES // (2 * spec.dtype.itemsize * (spec.size + 3) ** 2))


def _over_segments(members: Members, segment: int, sums_of: Callable[[Members, int, Index], Tree], most: int) -> Tree:
    """Each fit's total of `sums_of(segments, their padded length, their fits)`, for `most` segments at a time."""
    length = tuning.LONG_SEGMENT if members.sizes.sum() > tuning.LONG_FIT_ROWS * len(members) else segment
    pieces, owner = members.segments(length * most)
    load = (pieces.sizes // length + 1).cumsum() // most

    def total_of(part: np.ndarray) -> PyTree:
        segments, piece = pieces[part].segments(length)
        return _add_up(sums_of(segments, length, owner[part][piece]), piece)

    totals = map(total_of, np.split(np.arange(len(owner)), np.flatnonzero(np.diff(load)) + 1))
    return _add_up(joined(totals), owner)


def _add_up(sums: PyTree, owner: np.ndarray) -> PyTree:
    """One total for each owner, added pairwise. An owner's parts lie together."""
    if not (is_further := np.diff(owner, prepend=-1) == 0).any():
        return sums
    (firsts,) = np.nonzero(~is_further)
    place, sums = np.arange(len(owner)) - firsts[np.cumsum(~is_further) - 1], jax.tree.map(np.array, sums)
    step = 1
    while len(later := np.flatnonzero(place % (2 * step) == step)):
        with np.errstate(all="ignore"):
            total = plus(picked(sums, later - step), picked(sums, later))
        sums, step = patched(sums, later - step, total, len(owner)), 2 * step
    return picked(sums, firsts)
