"""Many series over one design, which is factored once for them all."""

from dataclasses import replace

import numpy as np

from manyfit import tuning
from manyfit.arithmetic.encoded import EncodedArray, Unit
from manyfit.layouts.dense import OnePass
from manyfit.moments.accumulate import accumulate
from manyfit.runtime.backend import Task
from manyfit.runtime.operands import rows_in
from manyfit.solvers import projection
from manyfit.solvers.projection import Projector
from manyfit.solvers.qr import solve as qr
from manyfit.solvers.solution import Doubt, Solution
from manyfit.solvers.stage import Method
from manyfit.status import Status


class SharedDesign(OnePass):
    """A series that has gaps, and all of them if the design itself has a fault, fall back on their own moments."""

    def first_answers(self, method: Method) -> Solution:
        solution = self._by_one_factor(method.refines_shared_factor) if method.shares_factor else None
        if solution is not None:
            return self.retried(method, solution)
        return super().first_answers(method) if self.design.spec.atoms else self.solve_by(accumulate, method.first)

    def _by_one_factor(self, may_refine: bool) -> Solution | None:
        backend, spec, y, length = self.backend.eager(), self.design.spec, self.rows.y, rows_in(self.rows.y)
        blank = replace(self.rows, y=EncodedArray(np.zeros((1, length, 1), backend.dtype), Unit(backend.dtype)))
        design = replace(self.design, spec=replace(spec, response=Unit(backend.dtype)))
        ops = backend.ops(may_reorder=y.values.dtype.kind != "c")

        def projected(projector: Projector) -> Solution:
            fit_bytes = backend.dtype.itemsize * (length + 4 * spec.size)
            task = Task(projection.project, (spec, projector, y, ops), fit_bytes, True, ops.reorders)
            return Solution(projector.factored.factorization, backend.map([task], self.fits))

        rough = backend.once(projection.factor_design, design, blank, backend.ops())
        if rough.factored.status[0] != Status.OK:
            return None
        if rough.factored.doubt[0] == Doubt.NONE:
            solution = projected(rough)
            doubtful = np.count_nonzero(solution.estimate.doubt == Doubt.COEFFICIENTS)
            if not may_refine or doubtful <= max(tuning.FEW_FITS, self.fits // tuning.SHARED_QR_FITS):
                return solution
        elif not may_refine:
            return None
        refined = backend.once(qr.factor_design, design, blank, rough)
        return projected(refined) if refined.factored.doubt[0] == Doubt.NONE else None
