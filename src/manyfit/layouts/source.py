"""The interface of a layout: where the rows of each fit are, and how they become moments."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from manyfit import tuning
from manyfit.arithmetic.ops import Ops
from manyfit.arithmetic.stacked import barrier, fits_last
from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.moments.moments import Moments
from manyfit.moments.rows import Rows
from manyfit.runtime.backend import Backend, Task
from manyfit.solvers.solution import Solution
from manyfit.solvers.stage import ExactStage, FirstStage, Method, Penalty
from manyfit.types import AnyArray, Index


@dataclass(frozen=True)
class Source(ABC):
    """Fits are numbered from 0, and any list of them is in rising order."""

    backend: Backend
    design: Design
    rows: Rows  # In whatever form the layout has them.
    penalty: Penalty
    fits: int

    @abstractmethod
    def first_answers(self, method: Method) -> Solution:
        """The result of `method.first` on the moments of every fit. A layout may fuse the two into one program."""

    @abstractmethod
    def rows_of(self, chosen: Index, *, without_gaps: bool = False) -> Iterable[tuple[Index, Rows]]:
        """The chosen fits in parts, each with rows of one length. `without_gaps` says that dropping gaps would pay."""

    def prefers_exact_moments(self, solution: Solution) -> AnyArray | None:
        """(fits,): where `exact_moments` come more cheaply than `rows_of`. None if they never do."""
        return None

    def exact_moments(self, chosen: Index, origin: AnyArray, y_shift: AnyArray) -> Iterable[tuple[Index, Moments]]:
        """The chosen fits in parts, each with its moments in twice the precision, about these origins or better."""
        raise NotImplementedError

    def before_rows(self, method: Method, solution: Solution) -> Solution:
        """A chance to mend what the stages on rows take from the solution before: its origins and its weights."""
        return solution

    def penalty_of(self, chosen: Index) -> Penalty:
        return self.backend.selected(self.penalty, chosen, self.fits)

    def bytes_of(self, rows: int) -> int:
        """The size of one fit's columns and y."""
        return rows * self.design.spec.size * self.backend.dtype.itemsize

    def ops_for(self, rows: Rows) -> Ops:
        """Only our own plain arithmetic may be reordered: not transforms, and not pairs of floats."""
        spec = self.design.spec
        has_raw_times = any(atom.unit.scale != 1 for atom in spec.atoms) and not all(spec.shiftable)
        has_transforms = bool(self.design.transforms) and rows.outputs is None
        has_pairs = any(encoded.values.dtype.kind == "c" for encoded in (*rows.predictors, rows.y))
        return self.backend.ops(may_reorder=not (has_transforms or has_raw_times or has_pairs))

    def solving(self, stage: FirstStage, penalty: Penalty) -> Task:
        """The task that solves the moments which the task before it gives."""
        spec = self.design.spec
        fit_bytes = spec.dtype.itemsize * (4 * (spec.size + 1) ** 2 + stage.extra_floats)
        lanes = lanes_for(spec.size, tuning.SOLVER_LANES)
        if stage.iterates:
            lanes = lanes_for(spec.reported, tuning.ITERATION_LANES)
        return Task(run_stage, (spec, stage, penalty), fit_bytes, True, lanes=lanes, slowness=1 + stage.iterates)

    def solve_moments(self, stage: FirstStage, moments: Moments, penalty: Penalty) -> Solution:
        """For moments that an earlier program gave, and which have their fits first."""
        fits, task = len(moments.nobs), self.solving(stage, penalty)
        arguments = (self.design.spec, self.backend.for_each_fit(moments, fits), stage, penalty)
        return self.backend.map([task._replace(kernel=_run_on_given, arguments=arguments)], fits)


def lanes_for(columns: int, table: Mapping[int, int]) -> int:
    return next((lanes for most, lanes in table.items() if columns <= most), 1)


def run_stage(spec: ColumnSpec, moments: Moments, stage: FirstStage | ExactStage, penalty: Penalty) -> Solution:
    return stage(spec, moments, penalty)


def _run_on_given(spec: ColumnSpec, moments: Moments, stage: FirstStage, penalty: Penalty) -> Solution:
    return stage(spec, barrier(fits_last(moments)), penalty)
