"""Solving a batch of NumPy arrays: the cheapest pass that its layout allows, then reviews of the doubtful fits."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from manyfit import methods as methods
from manyfit.arithmetic.encoded import EncodedArray, Unit
from manyfit.arithmetic.stacked import barrier, fits_last
from manyfit.arithmetic.sums import Ops
from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.layouts import peek, ragged, reviews, tall
from manyfit.layouts.members import Members
from manyfit.layouts.thinning import thinned
from manyfit.methods import FEW, Method
from manyfit.moments.rows import Rows, transform_shared
from manyfit.moments.summary import Moments, summarise, summarise_about_zero, summarise_quickly
from manyfit.runtime.backend import Task
from manyfit.runtime.chunked import Chunked
from manyfit.runtime.operands import Operand, for_each_fit, rows_in
from manyfit.solvers import projection
from manyfit.solvers.qr import solve as qr
from manyfit.solvers.solution import Doubt, Solution
from manyfit.status import Status


def solve(host: Chunked, design: Design, rows: Rows, method: Method, fits: int) -> Solution:
    batch = _Batch(host, design, rows, method, fits)
    solution = batch.first_answers()
    return reviews.apply_all(host, design, batch.rows_of, solution, method, batch.length)


def solving(host: Chunked, spec: ColumnSpec, method: Method) -> Task:
    """The task that follows one which gives summaries."""
    settings = method.descent
    fit_bytes = host.dtype.itemsize * (4 * (spec.size + 1) ** 2 + (settings.history if settings else 0))
    lanes = 256 if spec.size < 7 else 128 if spec.size < 13 else 64 if spec.size <= 24 else 1
    iterates = settings or method.lasso is not None
    if iterates and lanes > 64:  # Every step reads the whole block again, so keep it in the nearest cache.
        lanes = 128 if spec.reported < 5 else 64
    return Task(methods.solve, (spec, method.on_summary), fit_bytes, True, lanes=lanes, slowness=2 if iterates else 1)


def solve_summaries(host: Chunked, spec: ColumnSpec, summaries: Moments, method: Method) -> Solution:
    """For summaries in NumPy arrays, with their fits first."""
    fits, task = len(summaries.nobs), solving(host, spec, method)
    arguments = (spec, for_each_fit(summaries, fits), method.on_summary)
    return host.run([task._replace(kernel=_solve_stored, arguments=arguments)], fits)


def ops_for(host: Chunked, design: Design, rows: Rows) -> Ops:
    """Only our own plain arithmetic may be reordered: not transforms, and not pairs of floats."""
    raw_times = any(atom.unit.scale != 1 for atom in design.spec.atoms) and not all(design.spec.shiftable)
    transforms = bool(design.transforms) and rows.outputs is None
    return host.ops(may_reorder=not (transforms or raw_times or any(map(_is_paired, (*rows.predictors, rows.y)))))


def _solve_stored(spec: ColumnSpec, summaries: Moments, method: Method) -> Solution:
    return methods.solve(spec, barrier(fits_last(summaries)), method)


@dataclass(frozen=True)
class _Batch:
    host: Chunked
    design: Design
    rows: Rows
    method: Method
    fits: int

    def first_answers(self) -> Solution:
        rows = self.rows
        if tall.is_tall(self.fit_bytes) and self.fits:
            return self._tall()
        y = peek.sample(rows.y, self.fits)
        shares_design = not any(isinstance(r.values, Operand) for r in (*rows.predictors, rows.weights) if r)
        shares_solver = self.method.name not in ("gd", "qr") and not self.method.is_penalised
        if shares_design and shares_solver and not peek.has_gaps(y):
            centres = rows.weights is not None or not peek.lies_about_zero([y])
            if solution := self._shared(centres):
                return self._again(solution, solution.estimate.doubt >= (Doubt.GAPS if centres else Doubt.DIGITS))
        predictors = [peek.sample(reading, self.fits) for reading in rows.predictors]
        if any(map(peek.has_gaps, predictors)) or not self.design.spec.atoms:  # The shortcuts would not see x.
            return self._own(summarise)
        plain = not self.design.transforms and rows.weights is None and not self.method.is_penalised
        centres = not plain or not peek.lies_about_zero([y, *predictors])
        solution = self._own(summarise_quickly if centres else summarise_about_zero)
        if not centres:
            zeros = np.zeros((1, 1 + len(self.design.spec.atoms)), self.host.dtype)
            solution = solution.with_origin(zeros[:, 1:], zeros[:, 0])
        return self._again(solution, solution.estimate.doubt >= Doubt.DIGITS)

    def rows_of(self, chosen: np.ndarray, is_careful: bool) -> Iterable[tuple[np.ndarray, Rows]]:
        if is_careful:
            return thinned(self.rows, chosen, self.fits)
        return [(chosen, reviews.selected(self.rows, chosen, self.fits))]

    @property
    def length(self) -> int:
        return rows_in(self.rows.y)

    @property
    def fit_bytes(self) -> int:
        return tall.bytes_of(self.design, self.length)

    def _own(self, reduction: Any) -> Solution:
        """Each fit by its own summary."""
        rows = self.rows
        if self.design.transforms and not any(isinstance(reading.values, Operand) for reading in rows.predictors):
            rows = replace(rows, outputs=self.host.once(transform_shared, self.design, rows.predictors))
        ops = ops_for(self.host, self.design, rows)
        design = self.design if rows.outputs is None else replace(self.design, transforms=(), steps=())
        widened = self.fit_bytes if self.design.spec.size >= ops.narrow else self._own_bytes()
        summary = Task(reduction, (design, rows, ops), widened, fits_last=True, reorders=ops is Ops.LANES)
        return self.host.run([summary, solving(self.host, self.design.spec, self.method)], self.fits)

    def _again(self, solution: Solution, doubtful: np.ndarray) -> Solution:
        """Solve by the general pass those fits for which a shortcut did not hold."""
        (chosen,) = np.nonzero(doubtful)
        if not len(chosen):
            return solution
        rows, method = reviews.selected((self.rows, self.method), chosen, self.fits)
        again = _Batch(self.host, self.design, rows, method, len(chosen))._own(summarise)
        return reviews.patched(solution, chosen, again, self.fits)

    def _shared(self, centres: bool) -> Solution | None:
        """All fits by one factorisation, unless the design itself has a fault."""
        host, spec, y = self.host, self.design.spec, self.rows.y
        blank = replace(self.rows, y=EncodedArray(np.zeros((1, self.length, 1), host.dtype), Unit(host.dtype)))
        design = replace(self.design, spec=replace(spec, response=Unit(host.dtype)))
        ops = host.ops(may_reorder=not _is_paired(y))

        kernel = projection.project if centres else projection.project_about_zero

        def projected(projector: projection.Projector) -> Solution:
            fit_bytes = host.dtype.itemsize * (self.length + 4 * spec.size)
            task = Task(kernel, (spec, projector, y, ops), fit_bytes, True, ops is Ops.LANES)
            return Solution(projector.factored.factorization, host.run([task], self.fits))

        rough = host.once(projection.factor_design, design, blank, host.ops())
        if rough.factored.status[0] != Status.OK:
            return None
        may_refine = self.method.name == "auto"
        if rough.factored.doubt[0] == Doubt.NONE:
            solution = projected(rough)
            doubtful = np.count_nonzero(solution.estimate.doubt == Doubt.COEFFICIENTS)
            if not may_refine or doubtful <= max(FEW, self.fits // 200):
                return solution
        elif not may_refine:
            return None
        careful = host.once(qr.factor_design, design, blank, rough)
        return projected(careful) if careful.factored.doubt[0] == Doubt.NONE else None

    def _tall(self) -> Solution:
        host, design = self.host, self.design
        summaries = tall.summarise_all(
            host, design, self.rows, ops_for(host, design, self.rows), self.fits, self.length
        )
        solution = solve_summaries(host, design.spec, summaries, self.method)
        # A second pass is quicker than exact sums, but holds all of a fit's rows at once.
        is_chosen = solution.estimate.doubt > (Doubt.COEFFICIENTS if self.fit_bytes < tall.HELD_BYTES else Doubt.NONE)
        rows, members = jax.tree.map(Operand.rows_as_fits, self.rows), Members.in_turn(self.fits, self.length)
        return ragged.Doubts(host, design, rows, members.__getitem__, self.method).settle_exactly(solution, is_chosen)

    def _own_bytes(self) -> int:
        """What a narrow fit reads that no other does. Its columns are never stored."""
        readings = (*self.rows.predictors, self.rows.y, self.rows.weights)
        forms = [r.values.form for r in readings if r and isinstance(r.values, Operand)]
        return max(sum(form.fit_bytes for form in forms), 8 * self.length)


def _is_paired(reading: EncodedArray) -> bool:
    return bool(reading.values.dtype.kind == "c")
