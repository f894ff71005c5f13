"""Covariances that hold under unequal variances, or under serial correlation too."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic import stacked
from manyfit.arithmetic.stacked import apply, apply_transposed, barrier, inner, multiply, norm
from manyfit.arithmetic.sums import Ops, cross_products, row_sum, unfolded
from manyfit.bases.basis import whole_number
from manyfit.bases.design import Design
from manyfit.moments.rows import Rows
from manyfit.solvers.fitted_rows import FittedRows, each_row, total
from manyfit.solvers.solution import Estimate, Sandwich, Solution, where_int32
from manyfit.solvers.tolerances import epsilon, tolerances_for
from manyfit.status import Status

NAMES = ("classical", "hc0", "hc1", "hc2", "hc3")
GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class NeweyWest:
    """For `cov=`: allows for correlation between rows up to `lags` apart, with Bartlett's weights."""

    lags: int

    def __post_init__(self) -> None:
        whole_number(self.lags, "lags", 0, 2**30)


class Settings(NamedTuple):
    correction: Any  # The digit of "hc0" to "hc3".
    lags: Any = None


def settings_of(cov: Any) -> Settings | None:
    if isinstance(cov, NeweyWest):
        return Settings(np.int32(0), np.int32(cov.lags))
    if not (isinstance(cov, str) and cov.lower() in NAMES):
        raise ValueError(f"cov must be one of {NAMES} or a mf.NeweyWest(lags), got {cov!r}")
    return None if cov.lower() == "classical" else Settings(np.int32(cov[-1]))


def add_to(design: Design, rows: Rows, solution: Solution, ops: Ops, settings: Settings) -> Estimate:
    """The estimate with its `Sandwich`. The arguments have their fits first, and the result has them last."""
    spec, fitted, eps = design.spec, FittedRows.of(design, rows, solution), epsilon(design.spec.dtype)
    _, _, in_use, factorization, estimate = fitted
    root, dof = jnp.sqrt(in_use.weigh(jnp.ones((), spec.dtype))), factorization.nobs - factorization.rank
    basis, values = barrier((fitted.combinations(fitted.factor) * root, fitted.fitted()))
    by_norm = jnp.where(estimate.residual_norm > 0, 1 / estimate.residual_norm, 0)
    residual = barrier((fitted.centred() - values) * root * each_row(by_norm))

    # A row that alone determines part of the fit has no residual to tell its variance by.
    left = barrier(1 - (basis * basis).sum(1, keepdims=True))
    is_lone = left <= eps**0.6
    lone_weights = jnp.where(is_lone & (settings.correction > 1), 1 + np.arange(left.shape[-1]) * GOLDEN % 1, 0)
    blind = row_sum(basis * lone_weights.astype(spec.dtype)).T * (by_norm > 0)
    share = jnp.where(settings.correction == 3, left * left, jnp.where(settings.correction == 2, left, 1))
    count = jnp.where(settings.correction == 1, factorization.nobs, dof)
    scores = barrier(basis * barrier(jnp.where(is_lone, 0, residual * jnp.sqrt(each_row(count) / share))))
    if settings.lags is not None:
        scores = barrier(_moving_sums(scores, in_use.used, settings.lags))
    meat = unfolded(cross_products([scores], ops))

    # Each standard error is summed from the rows: taken from the meat, a small one would cancel.
    directions = multiply(barrier(spec.map_to_reported(factorization.origin)[-spec.reported :]), fitted.factor)
    directions = barrier(directions / factorization.unit_stderr[:, None])
    ratio = jnp.sqrt(row_sum((jnp.moveaxis(directions, -1, 0)[..., None] * scores[:, None]).sum(2) ** 2)).T
    ratio = jnp.where(abs(apply(directions, blind)) > eps**0.5, jnp.nan, jnp.where(ratio < eps**0.8, 0, ratio))

    y_shift = estimate.y_shift * spec.response.scale
    constant = row_sum(basis * root).T * (factorization.has_constant / jnp.sqrt(factorization.weight))
    along = row_sum(basis * root * (values + each_row(jnp.where(factorization.has_constant, 0, y_shift)))).T
    others = jnp.eye(len(meat), dtype=meat.dtype)[..., None] * fitted.kept - constant[:, None] * constant
    statistic = wald(others, meat, blind, along * by_norm) * dof / (factorization.rank - factorization.has_constant)

    # Ill-conditioned columns and tiny residuals show in sums whose true values are known.
    strays = abs(total(residual * residual) - (by_norm > 0)) + abs(total(1 - left) - factorization.rank)
    status = where_int32(strays < tolerances_for(spec.dtype).iterative, Status.OK, Status.INACCURATE)
    return estimate._replace(
        sandwich=Sandwich(meat, blind, ratio, jnp.where(by_norm > 0, statistic, jnp.nan)),
        status=jnp.maximum(estimate.status, status),
    )


def wald(projector: Array, meat: Array, blind: Array, along: Array) -> Array:
    """The squared length of `along` within the range of `projector`, in its standard errors there.

    NaN if some direction in that range has no variance, or an unknown one. The fits lie last.
    """
    eps, rest = epsilon(meat.dtype), jnp.eye(len(meat), dtype=meat.dtype)[..., None] - projector
    root = stacked.inverse_factor(multiply(projector, multiply(meat, projector)) + rest)
    whitened = apply_transposed(root, apply(projector, along))
    holds = (inner(root, root).sum(0) < eps**-0.75) & (norm(apply(projector, blind)) <= eps**0.5)
    return jnp.where(holds, inner(whitened, whitened), jnp.nan)


def _moving_sums(scores: Array, used: Array, lags: Array) -> Array:
    """Sums over `lags` + 1 rows in use, whose cross-products are the scores' with Bartlett's weights.

    The scores add up to zero, so a sum that reaches past the last row is minus all that came before it.
    """
    fits, _, rows = scores.shape
    used, index = jnp.broadcast_to(used[:, 0], (fits, rows)), np.arange(rows, dtype=np.int32)
    place = jnp.where(used, used.cumsum(-1, dtype=jnp.int32) - 1, rows)
    closed = jnp.zeros_like(scores).at[np.arange(fits)[:, None], :, place].set(scores.swapaxes(1, 2), mode="drop")
    running, count = barrier(closed.cumsum(-1)), each_row(used.sum(-1, dtype=jnp.int32))
    before = jnp.where(index > lags, running.at[..., index - lags - 1].get(mode="clip"), 0)
    sums = [jnp.where(index < count, running - before, 0)]
    sums += [jnp.where((index < count - 1) & (index >= count - 1 - lags), running, 0)]
    return jnp.concatenate(sums, -1) / jnp.sqrt(lags.astype(scores.dtype) + 1)
