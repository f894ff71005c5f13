"""Huber's loss, by reweighted least squares from the least-squares fit. The scale is taken anew at each step."""

import numbers
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.arithmetic.order import median
from manyfit.arithmetic.stacked import apply, apply_transposed, barrier, norm
from manyfit.arithmetic.sums import row_sum
from manyfit.losses.loss import Problem
from manyfit.solvers.fitted_rows import each_row
from manyfit.solvers.tolerances import epsilon, tolerances_for

MOST_STEPS = 2000
NORMAL_MAD = NormalDist().inv_cdf(0.75)


@dataclass(frozen=True)
class Huber:
    """For `loss=`: squared within `k` scales of the fit, and absolute beyond.

    The scale is the median absolute residual, over that of the standard normal distribution.
    """

    k: float = 1.345

    def __post_init__(self) -> None:
        if not (isinstance(self.k, numbers.Real) and 0 < self.k < np.inf):
            raise ValueError(f"k must be one positive number, got {self.k!r}")

    def settings(self, dtype: np.dtype) -> "Settings":
        return Settings(np.asarray(self.k, dtype))


class _Search(NamedTuple):
    w: Array
    moved: Array  # By the last step.
    converged: Array
    active: Array
    steps: Array


class Settings(NamedTuple):
    k: Any

    def minimise(self, problem: Problem) -> tuple[Array, Array]:
        X, y, weights = problem[:3]
        used, root = weights[:, 0] > 0, barrier(jnp.sqrt(weights))
        count = used.sum(-1)
        aim = tolerances_for(X.dtype).iterative / (1000 if X.dtype == np.float64 else 30)

        def advance(search: _Search) -> _Search:
            residual = barrier(problem.residuals(search.w))
            size = barrier(abs(residual) * root)
            rounding = problem.resolution + 4 * epsilon(X.dtype) * abs(search.w).sum(0)
            scale = jnp.maximum(median(jnp.where(used, size[:, 0], jnp.inf), count) / NORMAL_MAD, rounding)
            irls_weights = barrier(weights * jnp.minimum(1, each_row(self.k * scale) / size))
            factor = problem.inverse_factor(irls_weights)
            step = apply(factor, apply_transposed(factor, row_sum(X * (irls_weights * residual)).T))
            moved = norm(step / scale) * scale
            # Steps shrink in a steady ratio, so all that are still to come add up to moved / (1 - ratio).
            arrived = moved <= aim * scale * jnp.maximum(1 - moved / search.moved, 0) + rounding
            moves = search.active & (moved < jnp.inf)
            w = jnp.where(moves, search.w + step, search.w)
            return _Search(w, moved, search.converged | moves & arrived, moves & ~arrived, search.steps + 1)

        nobody = jnp.zeros(len(y), bool)
        start = _Search(row_sum(X * (weights * y)).T / count, jnp.zeros(len(y), X.dtype), nobody, ~nobody, jnp.int32(0))
        search = lax.while_loop(lambda s: s.active.any() & (s.steps < MOST_STEPS), advance, start)
        return search.w, search.converged
