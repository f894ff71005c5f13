"""What every solver hands back. Shapes are those of one fit.

With q working columns A and p reported coefficients, fitted values are `y_shift + A @ working`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Doubt:
    """What keeps a fit's answer from being final. No enum: NumPy would widen a whole array to compare it with one."""

    NONE = 0
    RESIDUAL = 1  # Only the residual sum of squares, as in every near-perfect fit.
    COEFFICIENTS = 2  # The design is sound, but a coefficient is too near zero to vouch for.
    DIGITS = 3
    RANK = 4
    GAPS = 5  # It was taken to share a design, but lacks some of its rows.


def where_int32(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Choose between two statuses, doubts or counts."""
    return jnp.where(condition, *(np.int32(c) if isinstance(c, int) else c for c in (if_true, if_false)))


def either(condition: Any, if_true: Any, if_false: Any) -> Any:
    """For each fit, its part of one tree of arrays or of another. The fits lie first."""
    xp = condition.__array_namespace__()
    return jax.tree.map(lambda a, b: xp.where(condition.reshape(-1, *[1] * (a.ndim - 1)), a, b), if_true, if_false)


def with_blanks(before: Any, after: Any, fits: int) -> Any:
    """`before`, with NaN for each array that only `after` has. The fits lie first."""

    def blank(array: Any) -> Any:
        return array.__array_namespace__().full((fits, *array.shape[1:]), np.nan, array.dtype)

    return jax.tree.map(
        lambda old, new: jax.tree.map(blank, new) if old is None else old,
        before,
        after,
        is_leaf=lambda old: old is None,
    )


class Factorization(NamedTuple):
    """All that depends on the design and weights alone."""

    origin: Any  # (atoms,)
    factor: Any  # (q, p): A @ factor is orthonormal in its first `rank` columns, and null in the rest.
    unit_stderr: Any  # (p,): standard errors for sigma = 1; NaN where a coefficient is undetermined.
    weight: Any  # The sum of the weights.
    nobs: Any
    rank: Any
    has_constant: Any
    column_error: Any  # How far errors in evaluating the columns turn their span; None if they have none.
    deviation: Any  # (q - 1,): the standard deviation of each raw column.
    log_weight: Any  # The sum of the logarithms of the weights; None if there are none.
    ridge: Any  # None if there is no penalty.
    is_sparse: Any = None  # Whether it has a lasso penalty or a constraint; None if no fit has.


class Sandwich(NamedTuple):
    """A robust covariance, relative to the classical one, along the orthonormal columns."""

    meat: Any  # (p, p): the identity would give the classical covariance.
    blind: Any  # (p,): the variance is unknown along any direction that is not orthogonal to this.
    ratio: Any  # (p,): each standard error over the classical one.
    fvalue: Any


class Estimate(NamedTuple):
    """All that depends on y. Sums of squares are kept as roots, which have twice the range."""

    coef: Any  # (p,)
    working: Any  # (q,)
    y_shift: Any  # In stored values of y.
    residual_norm: Any
    total_norm: Any  # About the mean if the model holds a constant, else about zero.
    mean: Any  # Of y.
    status: Any
    doubt: Any
    steps: Any = None
    history: Any = None
    sandwich: Any = None


class Solution(NamedTuple):
    factorization: Factorization
    estimate: Estimate

    @property
    def coef(self) -> Any:
        return self.estimate.coef

    @property
    def status(self) -> Any:
        return self.estimate.status

    def mapped(self, change: Callable[[Any], Any]) -> "Solution":
        """`change` takes any tree of arrays."""
        return change(self)

    def with_origin(self, origin: Any, y_shift: Any) -> "Solution":
        return Solution(self.factorization._replace(origin=origin), self.estimate._replace(y_shift=y_shift))

    def with_notes_of(self, other: "Solution | None") -> "Solution":
        """With what only some methods record taken from `other`, or left out."""
        if other is None:
            return Solution(
                self.factorization._replace(is_sparse=None), self.estimate._replace(steps=None, history=None)
            )
        return Solution(
            self.factorization._replace(is_sparse=other.factorization.is_sparse),
            self.estimate._replace(steps=other.estimate.steps, history=other.estimate.history),
        )
