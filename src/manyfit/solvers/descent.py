"""Gradient descent on the mean squared error. A step needs only the summary, not the rows.

Written for one fit; further fits lie along the last axis.
"""

import numbers
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.arithmetic import stacked
from manyfit.arithmetic.stacked import apply, apply_transposed, barrier, inner, multiply, norm
from manyfit.bases.column_spec import ColumnSpec
from manyfit.moments.summary import Moments
from manyfit.solvers import cholesky
from manyfit.solvers.ridge import penalised
from manyfit.solvers.solution import Doubt, Solution
from manyfit.solvers.through_zero import mix
from manyfit.solvers.tolerances import tolerances_for
from manyfit.status import Status

FEW = 6  # Up to this many coefficients, one pass that reads w once for them all is the faster step.


@dataclass(frozen=True)
class GradientDescent:
    """Gradient descent, for `solver=`. The defaults converge with no tuning.

    step: the multiple of the gradient taken at each step. By default each fit gets its own, from
        its curvature.
    momentum: Nesterov's acceleration, restarted whenever it points uphill.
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

    def settings(self, dtype: np.dtype) -> "Settings":
        promised = tolerances_for(dtype).iterative
        default = promised / (100 if dtype == np.float64 else 10)
        return Settings(
            step=None if self.step is None else np.asarray(self.step, dtype),
            stop_at=None if self.tol == 0 else np.asarray(self.tol or default, dtype),
            accept_at=np.asarray(self.tol or promised, dtype),
            max_steps=np.int32(self.max_steps),
            momentum=bool(self.momentum),
            standardize=bool(self.standardize),
            history=int(self.max_steps) + 1 if self.history else 0,
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Settings:
    """A `GradientDescent` with its numbers as leaves, so that new values compile nothing."""

    step: Any
    stop_at: Any
    accept_at: Any
    max_steps: Any
    momentum: bool = field(metadata={"static": True})
    standardize: bool = field(metadata={"static": True})
    history: int = field(metadata={"static": True})  # How many losses to keep.


class Quadratic(NamedTuple):
    """The mean squared error `constant - 2 linear·w + w·curvature·w`, and where its minimum lies."""

    curvature: Array
    linear: Array
    constant: Array
    minimum: Array
    to_slopes: Array  # From w to the reported slopes, per standard deviation of their columns.
    spread: Array  # Of y.

    def half_gradient(self, w: Array) -> Array:
        return (self.curvature * w[:, None]).sum(0) - self.linear

    def loss(self, w: Array, half_gradient: Array) -> Array:
        return jnp.maximum(self.constant + inner(w, half_gradient - self.linear), 0)

    def is_within(self, tolerance: Array, w: Array, half_gradient: Array) -> Array:
        """Both the fitted values and the slopes must be near: a small gradient proves neither."""
        error = w - self.minimum
        slopes = jnp.maximum(norm(apply(self.to_slopes, self.minimum)), tolerances_for(w.dtype).floor * self.spread)
        fitted_near = abs(inner(error, half_gradient)) <= (tolerance * self.spread) ** 2
        return fitted_near & (norm(apply(self.to_slopes, error)) <= tolerance * slopes)


class _Walk(NamedTuple):
    w: Array
    half_gradient: Array
    anchor: Array  # Where the last plain step landed.
    run: Array  # Steps since momentum was restarted.
    steps: Array
    active: Array
    losses: Array


def solve(spec: ColumnSpec, summary: Moments, settings: Settings, ridge: Array | None) -> Solution:
    """Descend. The closed form gives the statistics, and the yardstick for convergence."""
    factored = cholesky.factorise(spec, summary, ridge)
    tolerances = tolerances_for(spec.dtype)
    response = cholesky.rhs_of(spec, factored, summary)
    closed = cholesky.solve_rhs(spec, factored, response, tolerances._replace(digits=tolerances.iterative / 2))

    summary = summary.with_origin(spec)
    size, weight, y_shift = spec.size, factored.factorization.weight, summary.y_shift * spec.response.scale
    whole = summary.gram
    gram, products = penalised(spec, whole[:size, :size], summary.origin, ridge) / weight, whole[-1, :size] / weight
    raw = spec.map_to_working(summary.origin)
    to_working, start = _coordinates(spec, gram, raw, y_shift, settings.standardize)
    to_raw = multiply(spec.map_to_reported(summary.origin), to_working)

    curvature = inner(to_working[:, :, None], multiply(gram, to_working)[:, None])
    at_start = apply(gram, start)
    linear = apply_transposed(to_working, products - at_start)
    constant = whole[-1, -1] / weight + inner(start, at_start - 2 * products)
    if settings.standardize:
        root = stacked.inverse_factor(curvature)
        minimum = apply(root, apply_transposed(root, linear))
    else:
        minimum = closed.coef
    deviation = jnp.nan_to_num(factored.factorization.deviation)
    spread = jnp.where(closed.total_norm > 0, closed.total_norm / jnp.sqrt(weight), abs(y_shift))
    quadratic = Quadratic(curvature, linear, constant, minimum, deviation[:, None] * to_raw[1:], spread)

    walk = _descend(quadratic, settings, active=(closed.status < Status.EMPTY))
    working = start + apply(to_working, walk.w)
    coef = walk.w
    if settings.standardize:
        coef = apply(to_raw, walk.w) + (start if not spec.intercept else _first(start) * y_shift)
        coef = coef[-spec.reported :]
    loss = quadratic.loss(walk.w, walk.half_gradient)
    slopes = coef[spec.intercept :]
    mse = loss if ridge is None else jnp.maximum(loss - ridge * inner(slopes, slopes) / weight, 0)

    usable = closed.status < Status.EMPTY
    short = usable & ~quadratic.is_within(settings.accept_at, walk.w, walk.half_gradient)
    index = lax.broadcasted_iota(jnp.int32, walk.losses.shape, 0)
    estimate = closed._replace(
        coef=jnp.where(usable, coef, jnp.nan),
        working=jnp.where(usable, working, jnp.nan),
        residual_norm=jnp.where(short, jnp.sqrt(mse) * jnp.sqrt(weight), closed.residual_norm),
        status=jnp.where(short, jnp.int32(Status.NOT_CONVERGED), closed.status),
        doubt=jnp.where(short & (closed.doubt < Doubt.RANK), jnp.int32(Doubt.NONE), closed.doubt),
        steps=walk.steps,
        history=jnp.where(index < walk.steps, walk.losses, loss) if settings.history else None,
    )
    return Solution(factored.factorization, estimate)


def _first(like: Array) -> np.ndarray:
    return stacked.per_row(np.arange(len(like)) == 0, like)


def _coordinates(spec: ColumnSpec, gram: Array, raw: Array, y_shift: Array, standardize: bool) -> tuple[Array, Array]:
    """The working coefficients are `start + to_working @ w`, for the w that descent moves from zero."""
    if not standardize:
        return raw[:, -spec.reported :], -y_shift * _first(gram[0])
    identity = jnp.eye(spec.reported, dtype=gram.dtype).reshape(spec.reported, -1, *[1] * y_shift.ndim)
    if spec.intercept:
        means = gram[0] * (1 - _first(gram[0]))
        directions, start = identity - identity[:, :1] * means, jnp.zeros_like(gram[0])
    else:
        mixing = mix(gram, raw[0, 1:])
        directions, start = mixing.to_working(identity), -y_shift * mixing.left
    return directions / jnp.sqrt(inner(directions, multiply(gram, directions))), start


def _descend(quadratic: Quadratic, settings: Settings, active: Array) -> _Walk:
    if settings.step is None:
        # Two cheap upper bounds on the largest curvature.
        row_sums, row_norms = abs(quadratic.curvature).sum(0), norm(quadratic.curvature)
        rate = 1 / jnp.minimum(row_sums.max(0), norm(row_norms))
    else:
        rate = 2 * settings.step

    def is_short(w: Array, half_gradient: Array) -> Array | bool:
        return settings.stop_at is None or ~quadratic.is_within(settings.stop_at, w, half_gradient)

    def advance(state: tuple[Array, _Walk]) -> tuple[Array, _Walk]:
        clock, walk = state
        w = anchor = walk.w - rate * walk.half_gradient
        run, losses = walk.run, walk.losses
        if settings.momentum:
            run = jnp.where(inner(walk.half_gradient, anchor - walk.anchor) > 0, 0, run + 1)
            w = anchor + run / (run + 3) * (anchor - walk.anchor)
        if settings.history:
            losses = lax.dynamic_update_index_in_dim(losses, quadratic.loss(walk.w, walk.half_gradient), clock, 0)
        half_gradient = quadratic.half_gradient(w)
        moves = walk.active & (inner(w, w) + abs(inner(w, half_gradient)) < jnp.inf)
        w, half_gradient = jnp.where(moves, w, walk.w), jnp.where(moves, half_gradient, walk.half_gradient)
        active = moves & is_short(w, half_gradient)
        return clock + 1, _Walk(w, half_gradient, anchor, run, walk.steps + moves, active, losses)

    zero, counter = jnp.zeros_like(quadratic.linear), jnp.zeros(active.shape, jnp.int32)
    losses = jnp.zeros((settings.history, *active.shape), zero.dtype)
    walk = _Walk(zero, -quadratic.linear, zero, zero[0], counter, active & is_short(zero, -quadratic.linear), losses)
    if settings.stop_at is None and not (settings.momentum or settings.history):
        # Nothing needs watching on the way, unless a fit overflows: those alone are walked again.
        w = _plain_steps(quadratic, rate, settings.max_steps)
        half_gradient = quadratic.half_gradient(w)
        done = active & (inner(w, w) + abs(inner(w, half_gradient)) < jnp.inf)
        walk = walk._replace(
            w=jnp.where(done, w, walk.w),
            half_gradient=jnp.where(done, half_gradient, walk.half_gradient),
            steps=jnp.where(done, settings.max_steps, walk.steps),
            active=active & ~done,
        )
    return lax.while_loop(lambda s: (s[0] < settings.max_steps) & s[1].active.any(), advance, (jnp.int32(0), walk))[1]


def _plain_steps(quadratic: Quadratic, rate: Array, count: Array) -> Array:
    """Each step takes w to `keep @ w + add`. The loop carries the product."""
    size = len(quadratic.linear)
    keep, add = barrier(
        (jnp.eye(size, dtype=quadratic.linear.dtype)[..., None] - rate * quadratic.curvature, rate * quadratic.linear)
    )

    def step(product: Any) -> Any:
        w = jnp.asarray(product) + add
        return barrier(stacked.sums(*(keep[:, k] * w for k in range(size))) if size <= FEW else inner(keep, w[:, None]))

    # Two steps a turn, so that neither has to copy its result.
    first = jnp.where(count % 2 == 1, 0, -add)
    last = lax.fori_loop(np.int32(0), count // 2, lambda _, w: step(step(w)), list(first) if size <= FEW else first)
    return jnp.asarray(last) + add
