"""The interface of a back end: where, and how, a kernel runs over a batch of fits."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

import jax
import numpy as np

from manyfit.arithmetic.encoded import EncodedArray
from manyfit.arithmetic.ops import Ops
from manyfit.inputs.arrays import Values
from manyfit.types import AnyArray, Index, Kernel, PyTree, Shape

if TYPE_CHECKING:
    from manyfit.runtime.chunked import Chunked

# Takes the chosen fits and the results so far, and gives new results for those fits, in parts that each name theirs.
Update = Callable[[Index, PyTree], Iterable[tuple[Index, PyTree]]]


class Task(NamedTuple):
    """A kernel and its arguments. In a sequence, each later kernel gets the results before as its second argument.

    The arguments that `Backend.operand`, `encode` or `for_each_fit` made are cut by fits. The rest go whole.
    """

    kernel: Kernel
    arguments: tuple[PyTree, ...]
    fit_bytes: int  # The memory that the kernel works in, per fit.
    fits_last: bool = False  # Where its results have their fits.
    reorders: bool = False  # Whether the compiler may reorder its additions.
    lanes: int | None = None  # The fits in a block, for a kernel that is vectorised across them.
    has_long_chunks: bool = False  # See `tuning.LONG_CHUNK_FITS`. Such chunks get a spare thread too.
    slowness: int = 1  # Roughly its time per byte. Slow kernels get small chunks, to spread and to stop promptly.
    title: str = "Fitting"  # Of its progress bar.


class Backend(Protocol):
    """Between kernels, every array has its fits first."""

    is_eager: ClassVar[bool]  # Results are known between kernels, and so can decide what runs next.

    @property
    def dtype(self) -> np.dtype:
        """The precision that is computed in."""

    def precision(self) -> AbstractContextManager[object]:
        """A context in which JAX keeps the types that this back end computes in."""
        return nullcontext()

    def ops(self, may_reorder: bool = False) -> Ops:
        """The sums over rows that suit the device."""

    def eager(self, purpose: str = "this layout") -> Chunked:
        """This back end, with the further operations of an eager one; or else an error that names the `purpose`."""

    def encode(self, values: Values, batch: Shape, rank: int = 2, *, share: bool = True) -> EncodedArray:
        """A user's input, with `rank` axes for each fit. `share` allows one copy of what is the same for all fits."""

    def operand(self, array: AnyArray, batch: Shape, rank: int) -> PyTree:
        """Part of an earlier result, which broadcasts to (*batch, ...) with `rank` axes for each fit."""

    def gather(self, array: AnyArray, batch: Shape, rank: int, owners: Index) -> PyTree:
        """As `operand`, for the batch (*batch[1:], len(owners)), whose last axis picks along the first of `batch`."""

    def for_each_fit(self, arrays: PyTree, fits: int, *, share: bool = True) -> PyTree:
        """Results of earlier kernels, as arguments of another."""

    def selected(self, operands: PyTree, chosen: Index, fits: int) -> PyTree:
        """The chosen fits, in rising order, of the arguments that are cut by fits."""

    def taken(self, arrays: PyTree, chosen: Index) -> PyTree:
        """The chosen fits, in rising order, of earlier results. An array that all fits share stays shared."""
        return jax.tree.map(lambda array: array if len(array) in (1, len(chosen)) else array[chosen], arrays)

    def constant(self, number: AnyArray) -> AnyArray:
        """A basis's number, as a result holds it."""

    def deliver(self, results: PyTree, batch: Shape, front: int = 1) -> PyTree:
        """Results as the user gets them. Their `front` axes count the fits, or are 1 if all fits share them."""

    def map(self, tasks: Sequence[Task], fits: int) -> PyTree:
        """The last task's results for that many fits."""

    def update_where(self, mask: AnyArray, update: Update, results: PyTree, fit_bytes: int | None) -> PyTree:
        """`results`, updated in the masked fits. `fit_bytes` is the size of one's rows; None if most are masked."""

    def call(self, function: Kernel, derivative: Kernel, *arguments: PyTree, fits: int) -> PyTree:
        """`function(backend, *arguments, fits)`, which may run many kernels, as one step.

        Where that is differentiated, its tangent is `derivative(result, arguments, their tangents)`.
        """
