"""Many series over one design: factor it once, then each fit is one projection."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.arithmetic import stacked
from manyfit.arithmetic.encoded import EncodedArray
from manyfit.arithmetic.sums import Ops, projections, row_sums
from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.moments.rows import Rows
from manyfit.moments.summary import level_of, means_of, prepare, sum_products, take_census
from manyfit.solvers import cholesky
from manyfit.solvers.cholesky import Factored, RightHandSide
from manyfit.solvers.solution import Doubt, Estimate, where_int32


class Projector(NamedTuple):
    """A factored design with its rows. Every array has a leading axis of one fit."""

    factored: Factored
    columns: (
        Array  # (k, rows): the constant, the orthonormal columns, any `Ones.constant_residual`; times root weights.
    )


def factor_design(design: Design, rows: Rows, ops: Ops) -> Projector:
    """By Cholesky. `rows.y` only has to be present in every row."""
    ready = prepare(design, rows, ops)
    summary, weighted = sum_products(design, ready, take_census(ready, ops), ops)
    factored = cholesky.factorise(design.spec, summary)
    working = jnp.concatenate(weighted, 1)[0, : design.spec.size]
    directions = factored.factorization.factor
    if factored.ones is not None:
        directions = jnp.concatenate([directions, factored.ones.constant_residual[:, None]], 1)
    columns = jnp.concatenate([working[:1], stacked.apply_transposed(directions, working)])
    return Projector(stacked.fits_first(factored), columns[None])


def project(spec: ColumnSpec, projector: Projector, y: EncodedArray, ops: Ops) -> Estimate:
    """Fit each of `y`, (fits, rows, 1). The fits of the result lie along the last axis."""
    root, series = projector.columns[0, 0], y.holding(y.values[..., 0])
    present = jnp.where(root > 0, series.rounded(), 0)
    total, peak = row_sums([present * (root * root)], ops, peaks=[present])
    y_shift = level_of(y, means_of(total, projector.factored.factorization.weight), peak)
    return _project_from(y_shift, spec, projector, y, ops)


def project_about_zero(spec: ColumnSpec, projector: Projector, y: EncodedArray, ops: Ops) -> Estimate:
    """The same in a single pass, for series that need no centring."""
    return _project_from(jnp.zeros(len(y.values), spec.dtype), spec, projector, y, ops)


def _project_from(y_shift: Array, spec: ColumnSpec, projector: Projector, y: EncodedArray, ops: Ops) -> Estimate:
    factored = stacked.fits_last(projector.factored)
    columns, y = projector.columns[0], y.holding(y.values[..., 0])
    root = columns[0]
    sums, square = projections(columns, jnp.where(root > 0, y.minus(y_shift[:, None]) * root, 0), ops)

    along, along_constant_residual = sums[1 : 1 + spec.reported], None if spec.intercept else sums[-1]
    estimate = cholesky.solve_rhs(
        spec, factored, RightHandSide(along, along_constant_residual, sums[0], square, y_shift)
    )
    return estimate._replace(doubt=where_int32(square < jnp.inf, estimate.doubt, Doubt.GAPS))
