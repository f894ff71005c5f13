"""What the iterative solvers of least squares share: the error as a quadratic, and the verdict on their answer.

Written for one fit; further fits lie along the last axis.
"""

import numbers
from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic import stacked
from manyfit.arithmetic.ops import Ops
from manyfit.arithmetic.stacked import apply, apply_transposed, inner, multiply, norm
from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.moments.moments import Moments
from manyfit.moments.rows import Rows
from manyfit.solvers import cholesky
from manyfit.solvers.qr.solve import RankByQR
from manyfit.solvers.refinement import Refinement
from manyfit.solvers.ridge import penalised
from manyfit.solvers.solution import Doubt, Estimate, Solution, status_of, where_int32
from manyfit.solvers.stage import FirstStage, Job, Method, Penalty, Solver
from manyfit.solvers.through_zero import mix
from manyfit.solvers.tolerances import tolerances_for
from manyfit.status import Status


class Quadratic(NamedTuple):
    """The mean squared error `constant - 2 linear·w + w·curvature·w`, with any ridge penalty."""

    curvature: Array  # (p, p), symmetric.
    linear: Array  # (p,)
    constant: Array
    minimum: Array  # (p,): by the closed form. It is there to judge convergence by.
    to_slopes: Array  # From w to the reported slopes, per standard deviation of their columns.
    spread: Array  # The standard deviation of y.
    aim: Array | float  # The solver's `tol`, or else as far within the promise as the precision allows.

    def times(self, w: Array) -> Array:
        """`curvature @ w`."""
        return (self.curvature * w[:, None]).sum(0)

    def half_gradient(self, w: Array) -> Array:
        return self.times(w) - self.linear

    def loss(self, w: Array, half_gradient: Array) -> Array:
        return jnp.maximum(self.constant + inner(w, half_gradient - self.linear), 0)

    def has_arrived(self, w: Array, half_gradient: Array, tolerance: Array | float | None = None) -> Array:
        """Whether both the fitted values and the slopes are near the minimum: a small gradient proves neither."""
        promised, error, tolerance = (
            tolerances_for(w.dtype),
            w - self.minimum,
            self.aim if tolerance is None else tolerance,
        )
        slopes = jnp.maximum(norm(apply(self.to_slopes, self.minimum)), promised.floor * self.spread)
        fitted_near = abs(inner(error, half_gradient)) <= (tolerance * self.spread) ** 2
        return fitted_near & (norm(apply(self.to_slopes, error)) <= tolerance * slopes)


class Minimum(NamedTuple):
    w: Array
    steps: Array  # For `Fit.steps`.
    history: Array | None = None  # (steps kept,): for `Fit.history`; the loss before each step.


@dataclass(frozen=True, kw_only=True)
class IterativeSolver(FirstStage, Solver):
    """A subclass only has to `minimise`. The closed form is computed too, for the statistics and the verdict."""

    standardize: bool = True  # Whether the quadratic is over columns of mean 0 and variance 1, or over the raw ones.
    tol: float | None = None  # The distance from the minimum within which a fit is OK; by default that promised.

    iterates = True

    def __post_init__(self) -> None:
        if self.tol is not None and not (isinstance(self.tol, numbers.Real) and 0 < self.tol < 1):
            raise ValueError(f"tol must be between 0 and 1, or None, got {self.tol!r}")

    @abstractmethod
    def minimise(self, quadratic: Quadratic, active: Array) -> Minimum:
        """From w = 0, in the `active` fits."""

    def method(self, job: Job) -> Method:
        return Method(self, (RankByQR(),) if job.has_ridge else (_ResidualsOnly(Doubt.RESIDUAL), RankByQR()))

    def __call__(self, spec: ColumnSpec, moments: Moments, penalty: Penalty) -> Solution:
        ridge, promised = penalty.ridge, tolerances_for(spec.dtype)
        factored = cholesky.factorise(spec, moments, ridge)
        # The closed form, which convergence is judged by, may take half of the error that is allowed.
        closed = cholesky.solve_rhs(spec, factored, cholesky.rhs_of(spec, factored, moments), promised.iterative / 2)

        size, weight, whole = spec.size, factored.factorization.weight, moments.gram
        y_shift, products = moments.y_shift * spec.response.scale, whole[-1, :size] / weight
        gram = penalised(spec, whole[:size, :size], moments.origin, ridge) / weight
        to_working, start = _coordinates(spec, gram, spec.map_to_working(moments.origin), y_shift, self.standardize)
        to_raw, at_start = multiply(spec.map_to_reported(moments.origin), to_working), apply(gram, start)

        curvature = inner(to_working[:, :, None], multiply(gram, to_working)[:, None])
        linear, minimum = apply_transposed(to_working, products - at_start), closed.coef
        if self.standardize:
            root = stacked.inverse_factor(curvature)
            minimum = apply(root, apply_transposed(root, linear))
        constant = whole[-1, -1] / weight + inner(start, at_start - 2 * products)
        to_slopes = jnp.nan_to_num(factored.factorization.deviation)[:, None] * to_raw[1:]
        spread = jnp.where(closed.total_norm > 0, closed.total_norm / jnp.sqrt(weight), abs(y_shift))
        aim = promised.iterative / (100 if spec.dtype == np.float64 else 10) if self.tol is None else self.tol
        quadratic = Quadratic(curvature, linear, constant, minimum, to_slopes, spread, aim)
        usable = closed.status < Status.EMPTY

        w, steps, history = self.minimise(quadratic, usable)
        coef, half_gradient = w, quadratic.half_gradient(w)
        if self.standardize:
            coef = (apply(to_raw, w) + (_first(start) * y_shift if spec.intercept else start))[-spec.reported :]
        loss, slopes = quadratic.loss(w, half_gradient), coef[spec.intercept :]
        mse = loss if ridge is None else jnp.maximum(loss - ridge * inner(slopes, slopes) / weight, 0)
        tolerance = promised.iterative if self.tol is None else self.tol
        is_short = usable & ~quadratic.has_arrived(w, half_gradient, tolerance)
        estimate = closed._replace(
            coef=jnp.where(usable, coef, jnp.nan),
            working=jnp.where(usable, start + apply(to_working, w), jnp.nan),
            residual_norm=jnp.where(is_short, jnp.sqrt(mse) * jnp.sqrt(weight), closed.residual_norm),
            status=status_of(inaccurate=closed.doubt > Doubt.NONE, not_converged=is_short, before=closed.status),
            doubt=where_int32(is_short & (closed.doubt < Doubt.RANK), Doubt.NONE, closed.doubt),
            steps=steps,
            history=None if history is None else jnp.where(stacked.index_of(history) < steps, history, loss),
        )
        return Solution(factored.factorization, estimate)


class _ResidualsOnly(Refinement):
    """The coefficients stay as the iteration left them."""

    def __call__(self, design: Design, rows: Rows, before: Solution, ops: Ops) -> Estimate:
        refined = super().__call__(design, rows, before, ops)
        return refined._replace(coef=before.coef.T, working=before.estimate.working.T)


def _first(like: Array) -> np.ndarray:
    return stacked.per_row(np.arange(len(like)) == 0, like)


def _coordinates(spec: ColumnSpec, gram: Array, raw: Array, y_shift: Array, standardize: bool) -> tuple[Array, Array]:
    """The working coefficients are `start + to_working @ w`, for the w that the solver moves from zero."""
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
