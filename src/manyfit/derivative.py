"""Derivatives of a solution, from the normal equations rather than from any solver's steps."""

import jax.numpy as jnp
from jax import Array, lax

from manyfit.bases.design import Design
from manyfit.bases.evaluation import columns_about
from manyfit.moments.rows import Rows, row_mask, stand_ins
from manyfit.solvers.solution import Solution
from manyfit.status import Status


def linearised(design: Design, rows: Rows, ridge: Array | None, solution: Solution, minimum_norm: bool) -> Solution:
    """One Newton step from `solution`: as a function of the inputs, right to first order.

    Fits lie along the first axis. Results that are undetermined or not converged have derivative
    zero, and rows not in use have no influence.
    """
    spec, (factorization, estimate), rows = design.spec, solution, rows.transposed()
    is_solved = (estimate.status < Status.EMPTY) & (estimate.status != Status.NOT_CONVERGED)
    alive = is_solved & jnp.isfinite(estimate.working).all(-1)
    in_use = row_mask(rows)
    in_use = in_use._replace(used=in_use.used & alive[:, None, None])

    def finite(array: Array) -> Array:
        return jnp.where(jnp.isfinite(array), array, 0)

    predictors, y = stand_ins((rows.predictors, rows.y), in_use.used)
    weights = in_use.weigh(jnp.ones((), spec.dtype))[:, 0]
    centred = in_use.keep(y.minus(finite(estimate.y_shift)[:, None, None]))[:, 0]
    pieces = [jnp.ones((), spec.dtype), *columns_about(design, predictors, factorization.origin)]
    columns = jnp.concatenate([in_use.keep(piece) for piece in pieces], 1)

    def product(subscripts: str, *operands: Array) -> Array:
        return jnp.einsum(subscripts, *operands, precision=lax.Precision.HIGHEST)

    kept = (jnp.arange(spec.reported) < factorization.rank[:, None]) & alive[:, None]
    factor, working = finite(jnp.where(kept[:, None], factorization.factor, 0)), finite(estimate.working)
    basis = product("bqn,bqp->bpn", columns, factor)
    residual = centred - product("bqn,bq->bn", columns, working)
    to_raw = finite(jnp.moveaxis(spec.map_to_reported(factorization.origin.T), -1, 0))
    to_reported = to_raw[:, -spec.reported :]
    pull = product("bpn,bn->bp", basis, weights * residual)
    gram = product("bin,bjn->bij", basis * weights[:, None], basis)
    if ridge is not None:
        ridge = jnp.broadcast_to(ridge, alive.shape)
        penalty, slopes = jnp.where(alive, ridge, 0)[:, None], product("bsq,bqp->bsp", to_raw[:, 1:], factor)
        pull -= penalty * product("bsp,bs->bp", slopes, finite(estimate.coef)[:, spec.intercept :])
        gram += penalty[..., None] * product("bsi,bsj->bij", slopes, slopes)
    step = product("bqp,bp->bq", factor, pull)
    residual -= product("bqn,bq->bn", columns, step)
    if minimum_norm:  # The null directions move with the data, and the answer stays orthogonal to them.
        is_filled = (kept | ~alive[:, None])[:, None]  # The columns of the factor that are not null directions.
        null = lax.stop_gradient(finite(jnp.where(is_filled, 0, factorization.factor)))
        largest = lax.stop_gradient(abs(product("bpq,bqk->bpk", to_reported, null)).max(1, keepdims=True))
        null /= jnp.maximum(largest, 1e-30)
        null -= product("bqp,bpn,bn,brn,brk->bqk", factor, basis, weights, columns, null)
        across = product("bpq,bqk->bpk", to_reported, null)
        overlap = product("bpk,bpl->bkl", across, across) + jnp.eye(spec.reported, dtype=spec.dtype) * is_filled
        along = product("bpk,bp->bk", across, finite(estimate.coef) + product("bpq,bq->bp", to_reported, step))
        step -= product("bqk,bk->bq", null, jnp.linalg.solve(overlap, along[..., None])[..., 0])
    factor = 1.5 * factor - 0.5 * product("bqi,bij->bqj", factor, gram)  # A Newton step toward an orthonormal basis.

    def root(square: Array) -> Array:
        return jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1)), 0)

    weight = weights.sum(-1)
    shares = weights / jnp.where(weight > 0, weight, 1)[:, None]
    mean = (shares * centred).sum(-1)
    raw = product("bqn,qsb->bsn", columns[:, 1:], finite(spec.map_to_working(factorization.origin.T))[1:, 1:])
    deviation = root(product("bsn,bn->bs", (raw - product("bsn,bn->bs", raw, shares)[..., None]) ** 2, shares))
    log_weight = None if rows.weights is None else jnp.log(jnp.where(weights > 0, weights, 1)).sum(-1)
    about = jnp.where(factorization.has_constant, mean, -finite(estimate.y_shift) * spec.response.scale)
    unit_stderr = root((product("bpq,bqi->bpi", to_reported, factor) ** 2).sum(-1))
    coef = product("bpq,bq->bp", to_reported, step)
    unit_stderr = jnp.where(jnp.isnan(factorization.unit_stderr), 0, unit_stderr)
    factorization = factorization._replace(
        factor=factor, unit_stderr=unit_stderr, weight=weight, deviation=deviation, log_weight=log_weight, ridge=ridge
    )
    coef = jnp.where(jnp.isnan(estimate.coef), 0, coef)
    residual_norm = jnp.where(estimate.residual_norm > 0, root((weights * residual**2).sum(-1)), 0)
    total_norm = root((weights * (centred - about[:, None]) ** 2).sum(-1))
    estimate = estimate._replace(coef=coef, working=step, mean=mean, residual_norm=residual_norm, total_norm=total_norm)
    return Solution(factorization, estimate)
