"""Going back to the rows of fits that have any number of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from manyfit.arithmetic.readings import Unit
from manyfit.arithmetic.twofold import plus
from manyfit.bases.design import Design
from manyfit.bases.layout import Layout
from manyfit.batching import in_trace, reviews
from manyfit.batching.host import Host
from manyfit.batching.members import Members
from manyfit.batching.operands import for_each_fit
from manyfit.batching.shards import is_batched
from manyfit.batching.task import Task
from manyfit.moments import exact_summary
from manyfit.moments.exact_summary import ExactSummary, Sums
from manyfit.moments.rows import Rows
from manyfit.moments.summary import Census, count
from manyfit.solvers import elimination
from manyfit.solvers.method import Method
from manyfit.solvers.solution import Doubt, Solution

SEGMENT, LONG_SEGMENT = 64, 256
PART_BYTES = 2**25  # Of the sums of all segments that are held at once.


@dataclass(frozen=True)
class Doubts:
    """Reviews the fits in doubt. `rows` has each row as a fit, and `members_of` finds the rows of the listed fits."""

    host: Host
    design: Design
    rows: Rows
    members_of: Callable[[np.ndarray], Members]
    method: Method

    def settle(self, solution: Solution) -> Solution:
        """First by exact sums, whose programs suit every size, then by their rows."""
        if self.method.is_done_with(solution):
            return solution
        solution = self.settle_exactly(solution, solution.estimate.doubt > Doubt.NONE)
        return reviews.apply_all(self.host, self.design, self._rows_of, solution, self.method, SEGMENT)

    def solve(self, origin: np.ndarray, level: np.ndarray) -> Solution:
        """As `settle`, where all fits are in doubt and the method `suits_exact_sums`."""
        solution = self._solve(self.members_of(np.arange(len(level))), origin, level, self.method.ridge)
        return reviews.apply_all(self.host, self.design, self._rows_of, solution, self.method, SEGMENT)

    def settle_exactly(self, solution: Solution, is_chosen: np.ndarray) -> Solution:
        if not (self.method.suits_exact_sums and is_chosen.any()):
            return solution
        (chosen,), fits = np.nonzero(is_chosen), len(is_chosen)
        origin, level = reviews.taken((solution.geometry.origin, solution.estimate.level), chosen)
        exact = self._solve(self.members_of(chosen), origin, level, reviews.selected(self.method.ridge, chosen, fits))
        return reviews.patched(solution, chosen, exact, fits)

    def prepare(self) -> None:
        """Start compiling for groups, by settling none."""
        if self.method.suits_exact_sums:
            none, origin = np.arange(0), np.zeros((0, len(self.design.layout.atoms)), self.host.dtype)
            self._solve(Members(none, none, order=none), origin, none.astype(self.host.dtype), self.method.ridge)

    def _solve(self, members: Members, origin: np.ndarray, level: np.ndarray, ridge: Any) -> Solution:
        summary = summarise_exactly(self.host, self.design, self.rows, members, origin, level)
        return solve_exactly(self.host, self.design.layout, summary, ridge)

    def _rows_of(self, chosen: np.ndarray, is_careful: bool) -> Iterator[tuple[np.ndarray, Rows]]:
        members = self.members_of(chosen)
        return ((chosen[part], members[part].padded(self.rows, length)) for part, length in members.by_length())


def origins_of(host: Host, design: Design, rows: Rows, members: Members) -> tuple[np.ndarray, np.ndarray]:
    """The means of each fit's atoms and of its y, in stored values."""
    summing, width = host.summing(), design.layout.size + 1

    def census_of(segments: Members, length: int, _: np.ndarray) -> Census:
        task = Task(count, (design, segments.padded(rows, length), summing), host.dtype.itemsize * width * length, True)
        return host.run([task], len(segments))._replace(peak=None)

    census = _over_segments(members, census_of, 8 * width)
    means = _means(census, [atom.unit for atom in design.layout.atoms] + [design.layout.response])
    return means[:, :-1], means[:, -1]


def _means(census: Census, units: list[Unit]) -> np.ndarray:
    with np.errstate(all="ignore"):
        means = np.nan_to_num(census.totals / census.weight[:, None], False, 0, 0, 0)
    return np.where([unit.is_whole for unit in units], means.round(), means)


def summarise_exactly(
    host: Host, design: Design, rows: Rows, members: Members, origin: np.ndarray, level: np.ndarray
) -> ExactSummary:
    width, itemsize = design.layout.size + 1, host.dtype.itemsize

    def sums_of(segments: Members, length: int, fits: np.ndarray) -> Sums:
        about = for_each_fit((origin[fits], level[fits]), len(fits))
        task = Task(
            exact_summary.sum_rows, (design, segments.padded(rows, length), *about), 4 * itemsize * width * length
        )
        return host.run([task], len(fits))

    return ExactSummary(_over_segments(members, sums_of, 2 * itemsize * (width + 2) ** 2), origin, level)


def merge_exactly(
    host: Host, layout: Layout, summary: ExactSummary, other_layout: Layout, other: ExactSummary
) -> ExactSummary:
    """The result has the units of the first."""
    fits = len(summary.level)
    arguments = (layout, for_each_fit(summary, fits), other_layout, for_each_fit(other, fits))
    return host.run([_on_matrices(host, layout, exact_summary.merge, arguments)], fits)


def solve_exactly(host: Host, layout: Layout, summary: ExactSummary, ridge: Any) -> Solution:
    fits = len(summary.level)
    return host.run([_on_matrices(host, layout, elimination.solve, (layout, for_each_fit(summary, fits), ridge))], fits)


def solve_in_trace(design: Design, rows: Rows, members: Members, method: Method) -> Solution:
    """The fits of each padded length as a batch of their own."""
    rows = jax.tree.map(lambda leaf: leaf.flat(share=False), rows, is_leaf=is_batched)
    method = jax.tree.map(lambda leaf: leaf.flat() if is_batched(leaf) else leaf, method, is_leaf=is_batched)
    parts = list(members.by_length()) or [(np.arange(0), 1)]

    def solved(part: np.ndarray, length: int) -> Solution:
        ridge, lasso = reviews.taken((method.ridge, method.lasso), part)
        return in_trace.solve(design, members[part].padded(rows, length), replace(method, ridge=ridge, lasso=lasso))

    order = np.argsort(np.concatenate([part for part, _ in parts]))
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays)[order], *(solved(*part) for part in parts))


def _on_matrices(host: Host, layout: Layout, kernel: Callable[..., Any], arguments: tuple[Any, ...]) -> Task:
    fit_bytes = 12 * host.dtype.itemsize * (layout.size + 1) ** 2
    return Task(kernel, arguments, fit_bytes, True, lanes=64 if layout.size <= 16 else 1)


def _over_segments(members: Members, sums_of: Callable[[Members, int, np.ndarray], Any], sum_bytes: int) -> Any:
    """Each fit's total of `sums_of(segments, their padded length, their fits)`, a part of them at a time."""
    length, room = (
        LONG_SEGMENT if members.sizes.sum() > 2**12 * len(members) else SEGMENT,
        max(1, PART_BYTES // sum_bytes),
    )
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
