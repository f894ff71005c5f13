"""What every solver hands back. Shapes are those of one fit.

With q working columns A and p reported coefficients, fitted values are `y_shift + A @ working`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from manyfit.status import Status
from manyfit.types import AnyArray, PyTree


class Doubt:
    """What keeps a fit's answer from being final. No enum: NumPy would widen a whole array to compare it with one."""

    NONE = 0
    RESIDUAL = 1  # Only the residual sum of squares, as in every near-perfect fit.
    COEFFICIENTS = 2  # The design is sound, but a coefficient is too near zero to vouch for.
    DIGITS = 3
    RANK = 4
    GAPS = 5  # It was taken to share a design, but lacks some of its rows.


def where_int32(condition: Array, if_true: Array | int, if_false: Array | int) -> Array:
    """Choose between two statuses, doubts or counts, in one type whatever JAX's default is."""
    choices = (np.int32(choice) if isinstance(choice, int) else choice for choice in (if_true, if_false))
    return condition.__array_namespace__().where(condition, *choices)


def status_of(
    *,
    inaccurate: Array | None = None,
    not_converged: Array | None = None,
    rank_deficient: Array | None = None,
    empty: Array | None = None,
    invalid: Array | None = None,
    before: Array | None = None,
) -> Array:
    """The highest status that applies. What an earlier stage found wrong with the data, in `before`, stands."""
    status: AnyArray = Status.OK
    for kind, applies in enumerate((inaccurate, not_converged, rank_deficient, empty, invalid), Status.INACCURATE):
        status = status if applies is None else where_int32(applies, kind, status)
    return status if before is None else where_int32(before >= int(Status.RANK_DEFICIENT), before, status)


def either(condition: AnyArray, if_true: PyTree, if_false: PyTree) -> PyTree:
    """For each fit, its part of one tree of arrays or of another. The fits lie first."""
    xp = condition.__array_namespace__()
    return jax.tree.map(lambda a, b: xp.where(condition.reshape(-1, *[1] * (a.ndim - 1)), a, b), if_true, if_false)


class Factorization(NamedTuple):
    """All that depends on the design and weights alone."""

    origin: AnyArray  # (atoms,)
    factor: AnyArray  # (q, p): A @ factor is orthonormal in its first `rank` columns, and null in the rest.
    unit_stderr: AnyArray  # (p,): standard errors for sigma = 1; NaN where a coefficient is undetermined.
    weight: AnyArray  # The sum of the weights.
    nobs: AnyArray
    rank: AnyArray
    has_constant: AnyArray
    column_error: AnyArray  # How far errors in evaluating the columns turn their span; None if they have none.
    deviation: AnyArray  # (q - 1,): the standard deviation of each raw column.
    log_weight: AnyArray  # The sum of the logarithms of the weights; None if there are none.
    ridge: AnyArray  # None if there is no penalty.
    is_sparse: AnyArray = None  # Whether it has a lasso penalty or a constraint; None if no fit has.


class Sandwich(NamedTuple):
    """A robust covariance, relative to the classical one, along the orthonormal columns."""

    meat: AnyArray  # (p, p): the identity would give the classical covariance.
    blind: AnyArray  # (p,): the variance is unknown along any direction that is not orthogonal to this.
    ratio: AnyArray  # (p,): each standard error over the classical one.
    fvalue: AnyArray


class Estimate(NamedTuple):
    """All that depends on y. Sums of squares are kept as roots, which have twice the range."""

    coef: AnyArray  # (p,)
    working: AnyArray  # (q,)
    y_shift: AnyArray  # In stored values of y.
    residual_norm: AnyArray
    total_norm: AnyArray  # About the mean if the model holds a constant, else about zero.
    mean: AnyArray  # Of y.
    status: AnyArray
    doubt: AnyArray
    steps: AnyArray = None  # Of an iterative solver, as is the next.
    history: AnyArray = None
    sandwich: AnyArray = None  # A `Sandwich`, under a robust covariance.


class Solution(NamedTuple):
    factorization: Factorization
    estimate: Estimate

    @property
    def coef(self) -> AnyArray:
        return self.estimate.coef

    @property
    def status(self) -> AnyArray:
        return self.estimate.status

    @staticmethod
    def in_doubt(origin: np.ndarray, y_shift: np.ndarray) -> "Solution":
        """With nothing known of the fits but their origins, which is all that exact moments need."""
        factorization = Factorization._make([None] * len(Factorization._fields))
        estimate = Estimate._make([None] * len(Estimate._fields))
        doubt = np.full(len(y_shift), Doubt.DIGITS, np.int32)
        return Solution(factorization._replace(origin=origin), estimate._replace(y_shift=y_shift, doubt=doubt))

    def mapped(self, change: Callable[[PyTree], PyTree]) -> "Solution":
        return change(self)

    def with_notes_of(self, other: "Solution | None") -> "Solution":
        """With the fields that only some solvers fill taken from `other`, or left out."""
        is_sparse = other and other.factorization.is_sparse
        steps, history = (other.estimate.steps, other.estimate.history) if other else (None, None)
        estimate = self.estimate._replace(steps=steps, history=history)
        return Solution(self.factorization._replace(is_sparse=is_sparse), estimate)
