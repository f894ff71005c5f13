"""Gradient descent on the mean squared error. A step needs only the moments, not the rows.

Written for one fit; further fits lie along the last axis.
"""

import numbers
from dataclasses import dataclass, field

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit import tuning
from manyfit.arithmetic import stacked
from manyfit.arithmetic.stacked import barrier, inner, norm
from manyfit.solvers.iteration import Iteration, Step, iterate
from manyfit.solvers.quadratic import IterativeSolver, Minimum, Quadratic
from manyfit.solvers.stage import Job, Method, Solver
from manyfit.types import PyTree


@dataclass(frozen=True)
class GradientDescent(Solver):
    """Gradient descent, for `solver=`. The defaults converge with no tuning.

    step: the multiple of the gradient taken at each step. By default each fit gets its own, from
        its curvature.
    momentum: Nesterov's acceleration, restarted whenever it points uphill (O'Donoghue and Candès 2015).
    standardize: descend on columns of mean 0 and variance 1. With both this and `momentum` off, a
        step is exactly `w - step * gradient(X, y, w) / n`, starting from zero.
    tol: the relative distance to the minimum at which a fit stops. 0 runs all `max_steps`.
    history: keep the mean squared error after every step, in `Fit.history`.
    """

    step: float | None = None
    momentum: bool = True
    standardize: bool = True
    tol: float | None = None
    max_steps: int = 10_000
    history: bool = False

    def __post_init__(self) -> None:
        if self.step is not None and not (isinstance(self.step, numbers.Real) and 0 < self.step < np.inf):
            raise ValueError(f"step must be a positive number or None, got {self.step!r}")
        if self.tol is not None and not (isinstance(self.tol, numbers.Real) and 0 <= self.tol < 1):
            raise ValueError(f"tol must be at least 0 and below 1, or None, got {self.tol!r}")
        if not (isinstance(self.max_steps, numbers.Integral) and 0 <= self.max_steps < 2**31 - 64):
            raise ValueError(f"max_steps must be a whole number from 0 to 2 billion, got {self.max_steps!r}")

    def method(self, job: Job) -> Method:
        step, tol = (float(number) if number else None for number in (self.step, self.tol))
        kind, kept = _FixedSteps if self.tol == 0 else _Descent, (int(self.max_steps) + 1) * bool(self.history)
        descent = kind(step, self.max_steps, bool(self.momentum), kept, standardize=bool(self.standardize), tol=tol)
        return descent.method(job)


@dataclass(frozen=True)
class _Descent(IterativeSolver):
    step: float | None
    max_steps: int
    momentum: bool
    history: int = field(metadata={"static": True})  # How many losses to keep.

    @property
    def extra_floats(self) -> int:
        return self.history

    def has_arrived(self, quadratic: Quadratic, w: Array, half_gradient: Array) -> Array:
        return quadratic.has_arrived(w, half_gradient)

    def rate(self, quadratic: Quadratic) -> Array:
        """The multiple of half the gradient to take: by default the inverse of a bound on the largest eigenvalue."""
        if self.step is not None:
            return jnp.asarray(2 * self.step)
        return 1 / jnp.minimum(abs(quadratic.curvature).sum(0).max(0), norm(norm(quadratic.curvature)))

    def minimise(self, quadratic: Quadratic, active: Array) -> Minimum:
        rate, zero = self.rate(quadratic), jnp.zeros_like(quadratic.linear)

        def step(state: Iteration) -> Step:
            # `landed` is where the last plain step ended, and `run` counts the steps since momentum was restarted.
            (before, half_gradient), (landed, run, losses) = state[:2]
            w = plain = before - rate * half_gradient
            if self.momentum:
                run = jnp.where(inner(half_gradient, plain - landed) > 0, 0, run + 1)
                w = plain + run / (run + 3) * (plain - landed)
            if self.history:
                losses = lax.dynamic_update_index_in_dim(losses, quadratic.loss(before, half_gradient), state.turn, 0)
            answer = w, quadratic.half_gradient(w)
            return Step(answer, (plain, run, losses), _is_finite(*answer), self.has_arrived(quadratic, *answer))

        start, losses = (zero, -quadratic.linear), jnp.zeros((self.history, *active.shape), zero.dtype)
        active &= ~self.has_arrived(quadratic, *start)
        end = iterate(step, start, (zero, zero[0], losses), active, self.max_steps)
        return Minimum(end.answer[0], end.steps, end.scratch[2] if self.history else None)


class _FixedSteps(_Descent):
    no_derivative = "a fixed number of gradient steps (tol=0)"

    def has_arrived(self, quadratic: Quadratic, w: Array, half_gradient: Array) -> Array:
        return jnp.asarray(False)

    def minimise(self, quadratic: Quadratic, active: Array) -> Minimum:
        if self.momentum or self.history:
            return super().minimise(quadratic, active)
        # Nothing needs watching on the way, unless a fit overflows. Those alone take their steps again.
        w = _plain_steps(quadratic, self.rate(quadratic), jnp.asarray(self.max_steps))
        is_done = active & _is_finite(w, quadratic.half_gradient(w))
        watched = super().minimise(quadratic, active & ~is_done)
        return Minimum(jnp.where(is_done, w, watched.w), jnp.where(is_done, self.max_steps, watched.steps))


def _is_finite(w: Array, half_gradient: Array) -> Array:
    return inner(w, w) + abs(inner(w, half_gradient)) < jnp.inf


def _plain_steps(quadratic: Quadratic, rate: Array, count: Array) -> Array:
    """Each step takes w to `keep @ w + add`. The loop carries the product."""
    size, dtype = len(quadratic.linear), quadratic.linear.dtype
    keep, add = barrier((jnp.eye(size, dtype=dtype)[..., None] - rate * quadratic.curvature, rate * quadratic.linear))
    is_few = size <= tuning.FEW_COEFFICIENTS

    def step(product: PyTree) -> PyTree:
        w = jnp.asarray(product) + add
        return barrier(stacked.sums(*(keep[:, k] * w for k in range(size))) if is_few else inner(keep, w[:, None]))

    # Two steps a turn, so that neither has to copy its result.
    first = jnp.where(count % 2 == 1, 0, -add)
    last = lax.fori_loop(np.int32(0), count // 2, lambda _, w: step(step(w)), list(first) if is_few else first)
    return jnp.asarray(last) + add
