"""Going back to the rows of fits that have any number of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from manyfit import methods as methods
from manyfit.arithmetic.sums import Ops
from manyfit.bases.design import Design
from manyfit.layouts import exact_sums, in_trace, overlap, reviews
from manyfit.layouts.members import Members
from manyfit.methods import Method
from manyfit.moments.rows import Rows
from manyfit.moments.summary import summarise
from manyfit.runtime.backend import Task
from manyfit.runtime.chunked import Chunked
from manyfit.runtime.operands import rows_in
from manyfit.runtime.shards import is_batched
from manyfit.solvers.solution import Doubt, Solution


@dataclass(frozen=True)
class Doubts:
    """Reviews the fits in doubt. `rows` has each row as a fit, and `members_of` finds the rows of the listed fits."""

    host: Chunked
    design: Design
    rows: Rows
    members_of: Callable[[np.ndarray], Members]
    method: Method
    is_decayed: bool = False

    def settle(self, solution: Solution) -> Solution:
        """First by exact sums, whose programs suit every size, then by their rows."""
        if self.method.is_done_with(solution):
            return solution
        return self._settle_by_rows(self.settle_exactly(solution, solution.estimate.doubt > Doubt.NONE))

    def solve(self, origin: np.ndarray, y_shift: np.ndarray) -> Solution:
        """As `settle`, where all fits are in doubt and the method `suits_exact_sums`."""
        members = self.members_of(np.arange(len(y_shift)))
        return self._settle_by_rows(self._solve(members, origin, y_shift, self.method.ridge))

    def settle_exactly(self, solution: Solution, is_chosen: np.ndarray) -> Solution:
        if not (self.method.suits_exact_sums and is_chosen.any()):
            return solution
        (chosen,), fits = np.nonzero(is_chosen), len(is_chosen)
        origin, y_shift = reviews.taken((solution.factorization.origin, solution.estimate.y_shift), chosen)
        exact = self._solve(self.members_of(chosen), origin, y_shift, reviews.selected(self.method.ridge, chosen, fits))
        return reviews.patched(solution, chosen, exact, fits)

    def prepare(self) -> None:
        """Start compiling for groups, by settling none."""
        if self.method.suits_exact_sums:
            none, origin = np.arange(0), np.zeros((0, len(self.design.spec.atoms)), self.host.dtype)
            self._solve(Members(none, none, order=none), origin, none.astype(self.host.dtype), self.method.ridge)

    def _solve(self, members: Members, origin: np.ndarray, y_shift: np.ndarray, ridge: Any) -> Solution:
        if overlap.is_large(members, self.design.spec):
            return overlap.solve(self.host, self.design, self.rows, members, ridge)
        summary = exact_sums.summarise(self.host, self.design, self.rows, members, origin, y_shift)
        return exact_sums.solve(self.host, self.design.spec, summary, ridge)

    def _settle_by_rows(self, solution: Solution) -> Solution:
        host, fits, (chosen,) = self.host, len(solution.status), np.nonzero(solution.estimate.doubt)
        if self.is_decayed:
            # The sums of these windows may have underflowed, so they start again from their rows.
            for part, rows in self._rows_of(chosen[self.members_of(chosen).reach_far_back(host.dtype)], False):
                method = reviews.selected(self.method, part, fits).on_summary
                fit_bytes = host.dtype.itemsize * (self.design.spec.size + 1) * rows_in(rows.y)
                task = Task(_first_answers, (self.design, rows, method, host.ops()), fit_bytes, fits_last=True)
                solution = reviews.patched(solution, part, host.run([task], len(part)), fits)
        return reviews.apply_all(host, self.design, self._rows_of, solution, self.method, exact_sums.SEGMENT)

    def _rows_of(self, chosen: np.ndarray, is_careful: bool) -> Iterator[tuple[np.ndarray, Rows]]:
        members = self.members_of(chosen)
        for part, length in members.by_length():
            yield chosen[part], members[part].padded(self.rows, length, are_whole=True)


def _first_answers(design: Design, rows: Rows, method: Method, ops: Ops) -> Solution:
    return methods.solve(design.spec, summarise(design, rows, ops), method)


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
