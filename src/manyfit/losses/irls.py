"""M-estimation by iteratively reweighted least squares (Holland and Welsch 1977), from the least-squares fit.

The scale is taken anew at each step: the median absolute residual, over that of the standard normal distribution.
"""

from abc import abstractmethod
from statistics import NormalDist

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic.order import median
from manyfit.arithmetic.stacked import apply, apply_transposed, barrier, norm
from manyfit.arithmetic.sums import row_sum
from manyfit.losses.loss import Loss, Problem
from manyfit.solvers.fitted_rows import each_row
from manyfit.solvers.iteration import Iteration, Step, iterate
from manyfit.solvers.tolerances import epsilon, tolerances_for

MOST_STEPS = 2000  # Convergence is linear, and this reaches the aim at a ratio of 0.99 a step.
NORMAL_MAD = NormalDist().inv_cdf(0.75)


class ReweightedLoss(Loss):
    """A subclass only has to give `irls_weights`."""

    @abstractmethod
    def irls_weights(self, size: Array) -> Array:
        """ψ(r) / r, from 0 to 1, for residuals whose absolute values are `size` scales. It must be 1 at 0."""

    def minimise(self, problem: Problem) -> tuple[Array, Array]:
        X, y, weights = problem[:3]
        used, root = weights[:, 0] > 0, barrier(jnp.sqrt(weights))
        count = used.sum(-1)
        # The distance left is only estimated, so the aim is as far within the promise as the precision allows.
        aim = tolerances_for(X.dtype).iterative / (1000 if X.dtype == np.float64 else 30)

        def step(state: Iteration) -> Step:
            w, moved_before = state[:2]
            residual = barrier(problem.residuals(w))
            size, rounding = barrier(abs(residual) * root), problem.resolution + 4 * epsilon(X.dtype) * abs(w).sum(0)
            scale = jnp.maximum(median(jnp.where(used, size[:, 0], jnp.inf), count) / NORMAL_MAD, rounding)
            reweighted = barrier(weights * self.irls_weights(size * each_row(1 / scale)))
            factor = problem.inverse_factor(reweighted)
            change = apply(factor, apply_transposed(factor, row_sum(X * (reweighted * residual)).T))
            moved = norm(change / scale) * scale
            # Steps shrink in a steady ratio, so all that are still to come add up to moved / (1 - ratio).
            has_arrived = moved <= aim * scale * jnp.maximum(1 - moved / moved_before, 0) + rounding
            is_determined = (reweighted[:, 0] > 0).sum(-1) >= problem.kept.sum(0)  # A loss may give rows no weight.
            return Step(w + change, moved, is_determined & (moved < jnp.inf), has_arrived)

        start = row_sum(X * (weights * y)).T / count
        end = iterate(step, start, jnp.zeros(len(y), X.dtype), jnp.ones(len(y), bool), MOST_STEPS)
        return end.answer, end.converged
