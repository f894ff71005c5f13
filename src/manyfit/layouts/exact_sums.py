"""Cross-products in twice the precision, over segments of one length, for fits of any number of rows."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from manyfit.arithmetic.encoded import Unit
from manyfit.arithmetic.twofold import plus
from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.layouts import reviews
from manyfit.layouts.members import Members
from manyfit.moments import exact_summary
from manyfit.moments.exact_summary import ExactSummary, Sums
from manyfit.moments.rows import Rows
from manyfit.moments.summary import FirstMoments, count
from manyfit.runtime.backend import Task
from manyfit.runtime.chunked import Chunked
from manyfit.runtime.operands import for_each_fit
from manyfit.solvers import elimination
from manyfit.solvers.solution import Solution

SEGMENT, LONG_SEGMENT = 64, 256
PART_BYTES = 2**25  # Of the sums of all segments that are held at once.


def about_means(host: Chunked, design: Design, rows: Rows, members: Members, segment: int = SEGMENT) -> ExactSummary:
    return summarise(host, design, rows, members, *_origins_of(host, design, rows, members, segment), segment)


def _origins_of(
    host: Chunked, design: Design, rows: Rows, members: Members, segment: int
) -> tuple[np.ndarray, np.ndarray]:
    """The means of each fit's atoms and of its y, in stored values."""
    ops, width = host.ops(), design.spec.size + 1

    def census_of(segments: Members, length: int, _: np.ndarray) -> FirstMoments:
        task = Task(count, (design, segments.padded(rows, length), ops), host.dtype.itemsize * width * length, True)
        return host.run([task], len(segments))._replace(peak=None)

    census = _over_segments(members, segment, census_of, max(1, PART_BYTES // (8 * width)))
    means = _means(census, [atom.unit for atom in design.spec.atoms] + [design.spec.response])
    return means[:, :-1], means[:, -1]


def _means(census: FirstMoments, units: list[Unit]) -> np.ndarray:
    with np.errstate(all="ignore"):
        means = np.nan_to_num(census.totals / census.weight[:, None], False, 0, 0, 0)
    return np.where([unit.is_whole for unit in units], means.round(), means)


def summarise(
    host: Chunked,
    design: Design,
    rows: Rows,
    members: Members,
    origin: np.ndarray,
    y_shift: np.ndarray,
    segment: int = SEGMENT,
) -> ExactSummary:
    width, itemsize = design.spec.size + 1, host.dtype.itemsize

    def sums_of(segments: Members, length: int, fits: np.ndarray) -> Sums:
        about = for_each_fit((origin[fits], y_shift[fits]), len(fits))
        task = Task(
            exact_summary.sum_rows, (design, segments.padded(rows, length), *about), 4 * itemsize * width * length
        )
        return host.run([task], len(fits))

    return ExactSummary(_over_segments(members, segment, sums_of, room_for(host, design.spec)), origin, y_shift)


def merge(
    host: Chunked, spec: ColumnSpec, summary: ExactSummary, other_spec: ColumnSpec, other: ExactSummary
) -> ExactSummary:
    """The result has the units of the first."""
    fits = len(summary.y_shift)
    arguments = (spec, for_each_fit(summary, fits), other_spec, for_each_fit(other, fits))
    return host.run([_on_matrices(host, spec, exact_summary.merge, arguments)], fits)


def merging(host: Chunked, spec: ColumnSpec, summaries: ExactSummary, decay: Any) -> Task:
    """Of several for each fit, all in the layout's units."""
    return _on_matrices(host, spec, exact_summary.merge_several, (spec, summaries, decay))


def solve(host: Chunked, spec: ColumnSpec, summary: ExactSummary, ridge: Any) -> Solution:
    fits = len(summary.y_shift)
    return host.run([_on_matrices(host, spec, elimination.solve, (spec, for_each_fit(summary, fits), ridge))], fits)


def room_for(host: Chunked, spec: ColumnSpec) -> int:
    """How many summaries to hold at once."""
    return max(1, PART_BYTES // (2 * host.dtype.itemsize * (spec.size + 3) ** 2))


def _on_matrices(host: Chunked, spec: ColumnSpec, kernel: Callable[..., Any], arguments: tuple[Any, ...]) -> Task:
    fit_bytes = 12 * host.dtype.itemsize * (spec.size + 1) ** 2
    return Task(kernel, arguments, fit_bytes, True, lanes=64 if spec.size <= 16 else 1)


def _over_segments(
    members: Members, segment: int, sums_of: Callable[[Members, int, np.ndarray], Any], room: int
) -> Any:
    """Each fit's total of `sums_of(segments, their padded length, their fits)`, for `room` segments at a time."""
    length = LONG_SEGMENT if members.sizes.sum() > 2**12 * len(members) else segment
    pieces, owner = members.segments(length * room)
    load = (pieces.sizes // length + 1).cumsum() // room

    def total_of(part: np.ndarray) -> Any:
        segments, piece = pieces[part].segments(length)
        return _add_up(sums_of(segments, length, owner[part][piece]), piece)

    totals = map(total_of, np.split(np.arange(len(owner)), np.flatnonzero(np.diff(load)) + 1))
    return _add_up(jax.tree.map(lambda *arrays: np.concatenate(arrays), *totals), owner)


def _add_up(sums: Any, owner: np.ndarray) -> Any:
    """One total for each owner, added pairwise. An owner's parts lie together."""
    if not (is_further := np.diff(owner, prepend=-1) == 0).any():
        return sums
    (firsts,) = np.nonzero(~is_further)
    place, sums = np.arange(len(owner)) - firsts[np.cumsum(~is_further) - 1], jax.tree.map(np.array, sums)
    step = 1
    while len(later := np.flatnonzero(place % (2 * step) == step)):
        with np.errstate(all="ignore"):
            total = plus(reviews.picked(sums, later - step), reviews.picked(sums, later))
        sums, step = reviews.patched(sums, later - step, total, len(owner)), 2 * step
    return reviews.picked(sums, firsts)
