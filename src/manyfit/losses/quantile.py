"""Quantile regression, by a primal-dual interior-point method with Mehrotra's corrector (Portnoy and Koenker 1997).

The least-squares solution supplies orthonormal columns X. The linear program is then

    minimise  q·Σu + (1 - q)·Σv   where   X·w + u - v = y,   u, v >= 0.

Its dual has a variable 0 <= a <= 1 for each row, with Xᵀa = (1 - q)·Xᵀ1. With s = 1 - a, the gap
between the two is Σ(u·s + v·a), which bounds how far the loss is above its minimum.
"""

import numbers
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic.stacked import apply, apply_transposed, barrier
from manyfit.arithmetic.sums import row_sum
from manyfit.losses.loss import Loss, Problem
from manyfit.solvers.fitted_rows import each_row, total
from manyfit.solvers.iteration import Iteration, Step, iterate

MOST_STEPS = 150  # It takes 10 to 30, and a few more for each power of ten in an outlier.


class _Point(NamedTuple):
    """w is (p, fits); the others are (fits, 1, rows). s is kept apart from a, as it may be tiny."""

    w: Array
    u: Array
    v: Array
    a: Array
    s: Array


@dataclass(frozen=True)
class Quantile(Loss):
    """The loss whose minimum is the `q` quantile of y, for `loss=`. `Quantile(0.5)` is the absolute loss."""

    q: float

    def __post_init__(self) -> None:
        if not (isinstance(self.q, numbers.Real) and 0 < self.q < 1):
            raise ValueError(f"q must be one number between 0 and 1, got {self.q!r}")

    def minimise(self, problem: Problem) -> tuple[Array, Array]:
        """A fit has converged when the gap certifies it. Weights scale the rows, as the loss is of degree 1."""
        X, y = barrier((problem.X * problem.weights, problem.y * problem.weights))
        problem, q = problem._replace(X=X, y=y), self.q
        weights, resolution = problem.weights, problem.resolution
        rows = total(weights)
        # A gap of `enough` is promised, and it goes on toward `aim`, near rounding, for as long as steps help.
        # The gap is a bound only where the dual constraints hold, to within `balanced`.
        aim, enough, balanced = (1e-13, 1e-9, 1e-6) if X.dtype == np.float64 else (1e-7, 1e-5, 1e-3)
        slack = jnp.where(weights > 0, weights, 1)
        w = jnp.zeros((X.shape[1], len(y)), X.dtype)
        u, v = jnp.maximum(y, 0) + slack, jnp.maximum(-y, 0) + slack
        start = _Point(w, u, v, jnp.full_like(y, 1 - q), jnp.full_like(y, q))

        def step(state: Iteration) -> Step:
            point, was_good = barrier(self._step(problem, state.scratch[0])), state.scratch[1]
            residual = barrier(problem.residuals(point.w))
            above, below = jnp.maximum(residual, 0), jnp.maximum(-residual, 0)
            gap = total(above * point.s + below * point.a)
            loss = jnp.minimum(total(q * above + (1 - q) * below), rows)
            feasible = abs(self._imbalance(X, point)).max(0) < balanced * rows * jnp.minimum(q, 1 - q)
            is_good = state.active & feasible & (gap <= enough * loss + 16 * resolution * rows)
            # The answer is the last w that was good enough, or else the last that was finite.
            is_sound, is_done = is_good | (gap < jnp.inf) & ~was_good, is_good & (gap <= aim * loss + resolution * rows)
            return Step(point.w, (point, was_good | is_good), is_sound, is_done)

        end = iterate(step, w, (start, jnp.zeros(len(y), bool)), jnp.ones(len(y), bool), MOST_STEPS)
        return end.answer, end.scratch[1]

    def _imbalance(self, X: Array, point: _Point) -> Array:
        return row_sum(X * (1 - self.q - point.a)).T

    def _step(self, problem: Problem, point: _Point) -> _Point:
        X, used = problem.X, problem.weights > 0
        w, u, v, a, s = point
        by_a, by_s = barrier((1 / a, 1 / s))
        scale = barrier(1 / (u * by_s + v * by_a))
        root = problem.inverse_factor(scale)
        residual, imbalance = barrier(problem.residuals(w)), self._imbalance(X, point)

        def newton(for_u: Array | float, for_v: Array | float) -> tuple[_Point, Array, Array]:
            """The direction that takes u·s and v·a to these values, and how far each side may follow it."""
            target = barrier(residual - for_u * by_s + for_v * by_a)
            dw = apply(root, apply_transposed(root, row_sum(X * (scale * target)).T - imbalance))
            da = barrier(jnp.where(used, scale * (target - problem.fitted(dw)), 0))
            du, dv = (for_u + u * da) * by_s - u, (for_v - v * da) * by_a - v
            du, dv = barrier((jnp.where(used, du, 0), jnp.where(used, dv, 0)))
            rates = jnp.maximum(-du / u, -dv / v), jnp.maximum(-da * by_a, da * by_s)  # Of nearing a bound.
            primal, dual = (1 / jnp.maximum(rate.max(-1, keepdims=True), 1) for rate in rates)
            return _Point(dw, du, dv, da, -da), primal, dual

        def moved(change: _Point, primal: Array, dual: Array) -> _Point:
            steps = (primal[:, 0, 0], primal, primal, dual, dual)
            return _Point(*(value + step * d for value, step, d in zip(point, steps, change, strict=True)))

        def gap(point: _Point) -> Array:
            return total(jnp.where(used, point.u * point.s + point.v * point.a, 0))

        trial, primal, dual = newton(0.0, 0.0)
        now = gap(point)
        centre = each_row((gap(moved(trial, primal, dual)) / now) ** 3 * now / (2 * total(used.astype(X.dtype))))
        change, primal, dual = newton(centre - trial.u * trial.s, centre - trial.v * trial.a)
        # Stopping just short of the boundary keeps the point inside it.
        return moved(change, 0.999 * primal, 0.999 * dual)
