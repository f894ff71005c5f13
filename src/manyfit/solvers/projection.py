"""Many series over one design: factor it once, then each fit is one projection."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.arithmetic import stacked
from manyfit.arithmetic.encoded import EncodedArray
from manyfit.arithmetic.ops import Ops
from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.moments.accumulate import means_of, prepare, shift_for, sum_products, sum_values
from manyfit.moments.rows import Rows
from manyfit.solvers import cholesky
from manyfit.solvers.cholesky import Factored, RightHandSide
from manyfit.solvers.solution import Doubt, Estimate, where_int32


class Projector(NamedTuple):
    """A factored design with its rows. Every array has a leading axis of one fit."""

    factored: Factored
    columns: Array  # (k, rows): the constant, the orthonormal columns, then any of `Ones`; times root weights.


def factor_design(design: Design, rows: Rows, ops: Ops) -> Projector:
    """By Cholesky. `rows.y` only has to be present in every row."""
    ready = prepare(design, rows, ops)
    moments, weighted = sum_products(design, ready, sum_values(ready, ops), ops)
    factored = cholesky.factorise(design.spec, moments)
    working = jnp.concatenate(weighted, 1)[0, : design.spec.size]
    directions = factored.factorization.factor
    if factored.ones is not None:
        directions = jnp.concatenate([directions, factored.ones.constant_residual[:, None]], 1)
    columns = jnp.concatenate([working[:1], stacked.apply_transposed(directions, working)])
    return Projector(stacked.fits_first(factored), columns[None])


def project(spec: ColumnSpec, projector: Projector, y: EncodedArray, ops: Ops) -> Estimate:
    """Fit each of `y`, (fits, rows, 1), in one pass about the mean of a few rows. The result has its fits last."""
    factored, columns, y = stacked.fits_last(projector.factored), projector.columns[0], y.holding(y.values[..., 0])
    root, step = columns[0], ops.sample_step(columns.shape[1])
    few = slice(step // 2, None, step)
    sample, weights = jnp.where(root[few] > 0, y.holding(y.values[:, few]).rounded(), 0), root[few] ** 2
    total, peak = ops.row_sums([sample * weights], peaks=[sample])
    y_shift = shift_for(y, means_of(total, weights.sum()), peak)
    sums, square = ops.projections(columns, jnp.where(root > 0, y.minus(y_shift[:, None]) * root, 0))
    rhs = RightHandSide(sums[1 : 1 + spec.reported], None if spec.intercept else sums[-1], sums[0], square, y_shift)
    estimate = cholesky.solve_rhs(spec, factored, rhs)
    return estimate._replace(doubt=where_int32(square < jnp.inf, estimate.doubt, Doubt.GAPS))
