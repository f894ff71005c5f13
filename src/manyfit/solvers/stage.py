"""The interfaces of solvers. A `Solver` lists its `Stage`s, and `engine.py` runs them in turn.

The first stage answers every fit from its moments. Each later one takes the fits that it `applies` to,
and says by its class what it needs of them: exact moments, or their rows.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar, NamedTuple

import jax
import numpy as np

from manyfit.arithmetic.ops import Ops
from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.moments.moments import Moments
from manyfit.moments.rows import Rows
from manyfit.solvers.solution import Estimate, Solution
from manyfit.types import AnyArray, PyTree


class Penalty(NamedTuple):
    """Each is None, or has one value for each fit, or one for all."""

    ridge: AnyArray = None
    lasso: AnyArray = None  # Zero, and not None, where there is only the constraint of `nonnegative`.


def _flatten(stage: Stage) -> tuple[list[object], tuple[tuple[str, ...], tuple[tuple[str, object], ...]]]:
    fixed = {name for name, about in getattr(stage, "__dataclass_fields__", {}).items() if about.metadata.get("static")}
    static = {name: value for name, value in vars(stage).items() if name in fixed or isinstance(value, bool | str)}
    names = tuple(name for name in vars(stage) if name not in static)
    return [vars(stage)[name] for name in names], (names, tuple(sorted(static.items())))


def _unflatten(kind: type[Stage], structure: tuple[PyTree, PyTree], leaves: Iterable[object]) -> Stage:
    stage = object.__new__(kind)  # Not by the constructor, whose checks are for a user's numbers.
    vars(stage).update([*zip(structure[0], leaves, strict=True), *structure[1]])
    return stage


class Stage:
    """A subclass is a frozen dataclass, and is made a pytree, so that new numbers in its fields compile nothing.

    Flags, text and fields with `metadata={"static": True}` choose the program instead.
    """

    title: ClassVar[str] = "Fitting"  # Of its progress bar.
    iterates: ClassVar[bool] = False  # Its time depends on the data, so it is given smaller chunks.
    no_derivative: ClassVar[str | None] = None  # Why its result cannot be differentiated, if it cannot.
    is_least_squares: ClassVar[bool] = True  # Whether the usual standard errors hold for its result.

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, _flatten, partial(_unflatten, cls))


class FirstStage(Stage, ABC):
    @abstractmethod
    def __call__(self, spec: ColumnSpec, moments: Moments, penalty: Penalty) -> Solution:
        """The moments and the result have their fits last. A fit that is not final must be left in `Doubt`."""

    @property
    def extra_floats(self) -> int:
        """What it keeps for each fit beyond a few small matrices."""
        return 0


class LaterStage(Stage, ABC):
    is_for_doubts: ClassVar[bool] = True  # It applies only to fits in doubt, and not to ordinary ones.

    @abstractmethod
    def applies(self, solution: Solution) -> AnyArray:
        """(fits,): the fits to take. The arrays are NumPy's or JAX's, with their fits first."""


class ExactStage(LaterStage):
    """It needs moments in twice the precision, and is skipped where a layout has the rows more cheaply."""

    @abstractmethod
    def __call__(self, spec: ColumnSpec, moments: Moments, penalty: Penalty) -> Solution:
        """The moments have their fits first, and the result has them last."""


class RowStage(LaterStage):
    """It goes back to the rows, and improves the estimate with the factorization that there is."""

    @abstractmethod
    def __call__(self, design: Design, rows: Rows, before: Solution, ops: Ops) -> Estimate:
        """The arguments have their fits first, and the result has them last."""

    def may_reorder(self, spec: ColumnSpec) -> bool:
        """Whether the compiler may regroup its additions, which would break arithmetic on pairs of floats."""
        return not self.iterates


class RefactoringStage(LaterStage):
    """It solves anew from the rows. That is slow to compile, so stages share a `kernel`, and differ in `adopt`."""

    @property
    @abstractmethod
    def kernel(self) -> Callable[[Design, Rows, Solution], Solution]:
        """Its arguments and its result have their fits first."""

    def adopt(self, new: Solution, before: Solution) -> Solution:
        return new


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Method:
    """All the stages of a call."""

    first: FirstStage
    later: tuple[LaterStage, ...]
    # Whether one Cholesky factor may stand in for `first` where fits share a design, and whether QR may improve it.
    shares_factor: bool = field(default=False, metadata={"static": True})
    refines_shared_factor: bool = field(default=False, metadata={"static": True})
    minimum_norm: bool = field(default=False, metadata={"static": True})  # It gives undetermined coefficients too.

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self.first, *self.later

    @property
    def exact_stage(self) -> ExactStage | None:
        return next((stage for stage in self.later if isinstance(stage, ExactStage)), None)

    @property
    def is_done_without_doubts(self) -> bool:
        return all(stage.is_for_doubts for stage in self.later)


class Job(NamedTuple):
    """What a solver is told of a call, to choose its stages."""

    dtype: np.dtype
    has_ridge: bool
    is_small: bool  # QR of every fit would take only a moment.


class Solver(ABC):
    """What `solver=` takes. `methods.py` lists those that have a name."""

    @abstractmethod
    def method(self, job: Job) -> Method: ...
