"""Going back to the rows of fits that have any number of them."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from manyfit.bases.design import Design
from manyfit.bases.layout import Layout
from manyfit.batching import in_trace, reviews
from manyfit.batching.host import Host
from manyfit.batching.members import Members
from manyfit.batching.operands import for_each_fit
from manyfit.batching.task import Task
from manyfit.moments import exact_summary
from manyfit.moments.exact_summary import ExactSummary, Sums
from manyfit.moments.rows import Rows
from manyfit.solvers import elimination
from manyfit.solvers.method import Method
from manyfit.solvers.solution import Doubt, Solution

SEGMENT = 64
PART_BYTES = 2**25  # Of the sums of all segments that are held at once.


def settle(
    host: Host,
    design: Design,
    rows: Rows,
    members_of: Callable[[np.ndarray], Members],
    solution: Solution,
    method: Method,
) -> Solution:
    """Review the fits in doubt: first by exact sums, whose programs suit every size, then by their rows.

    `rows` has each row as a fit. `members_of` finds the rows of the listed fits.
    """
    fits = len(solution.estimate.status)
    (doubtful,) = np.nonzero(solution.estimate.doubt > Doubt.NONE)
    if len(doubtful) and method.suits_exact_sums:
        origin, level = reviews.taken((solution.geometry.origin, solution.estimate.level), doubtful)
        summary = summarise_exactly(host, design, rows, members_of(doubtful), origin, level)
        exact = solve_exactly(host, design.layout, summary, reviews.selected(method.ridge, doubtful, fits))
        solution = reviews.patched(solution, doubtful, exact, fits)

    def rows_of(chosen: np.ndarray) -> Iterator[tuple[np.ndarray, Rows]]:
        members = members_of(chosen)
        return ((chosen[part], members[part].padded(rows, length)) for part, length in members.by_length())

    for review in method.reviews(fits):
        solution = reviews.apply(host, design, rows_of, solution, review)
    return solution


def prepare_to_settle(host: Host, design: Design, rows: Rows, method: Method) -> None:
    """Start compiling for the fits in doubt, by settling none."""
    if method.suits_exact_sums:
        none, origin = np.arange(0), np.zeros((0, len(design.layout.atoms)), host.dtype)
        summary = summarise_exactly(host, design, rows, Members(none, none), origin, none.astype(host.dtype))
        solve_exactly(host, design.layout, summary, method.ridge)


def summarise_exactly(
    host: Host, design: Design, rows: Rows, members: Members, origin: np.ndarray, level: np.ndarray
) -> ExactSummary:
    width, itemsize = design.layout.size + 1, host.dtype.itemsize
    room = max(1, PART_BYTES // (2 * itemsize * (width + 2) ** 2))

    def sums_of(fits: np.ndarray, members: Members) -> Sums:
        segments, owner = members.segments(SEGMENT)
        about = for_each_fit((origin[fits[owner]], level[fits[owner]]), len(owner))
        task = Task(
            exact_summary.sum_rows, (design, segments.padded(rows, SEGMENT), *about), 4 * itemsize * width * SEGMENT
        )
        return _add_up(host.run([task], len(owner)), owner)

    pieces, owner = members.segments(SEGMENT * room)
    load = (pieces.sizes // SEGMENT + 1).cumsum() // room
    parts = np.split(np.arange(len(owner)), np.flatnonzero(np.diff(load)) + 1)
    sums = jax.tree.map(lambda *arrays: np.concatenate(arrays), *(sums_of(owner[part], pieces[part]) for part in parts))
    return ExactSummary(_add_up(sums, owner), origin, level)


def solve_exactly(host: Host, layout: Layout, summary: ExactSummary, ridge: Any) -> Solution:
    fits = len(summary.level)
    arguments = (layout, for_each_fit(summary, fits), ridge)
    fit_bytes = 12 * host.dtype.itemsize * (layout.size + 1) ** 2
    return host.run([Task(elimination.solve, arguments, fit_bytes, True, lanes=64 if layout.size <= 16 else 1)], fits)


def solve_in_trace(design: Design, rows: Rows, members: Members, method: Method) -> Solution:
    """The fits of each padded length as a batch of their own."""
    parts = list(members.by_length()) or [(np.arange(0), 1)]

    def solved(part: np.ndarray, length: int) -> Solution:
        ridge, lasso = reviews.taken((method.ridge, method.lasso), part)
        return in_trace.solve(design, members[part].padded(rows, length), method.with_penalties(ridge, lasso))

    order = np.argsort(np.concatenate([part for part, _ in parts]))
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays)[order], *(solved(*part) for part in parts))


def _add_up(sums: Sums, owner: np.ndarray) -> Sums:
    """One total for each owner, added pairwise. An owner's parts lie together."""
    if not (is_further := np.diff(owner, prepend=-1) == 0).any():
        return sums
    (firsts,) = np.nonzero(~is_further)
    place, sums = np.arange(len(owner)) - firsts[np.cumsum(~is_further) - 1], jax.tree.map(np.array, sums)
    step = 1
    while len(later := np.flatnonzero(place % (2 * step) == step)):
        with np.errstate(all="ignore"):
            total = reviews.picked(sums, later - step).plus(reviews.picked(sums, later))
        sums, step = reviews.patched(sums, later - step, total, len(owner)), 2 * step
    return reviews.picked(sums, firsts)
