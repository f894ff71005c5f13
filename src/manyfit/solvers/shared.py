"""Many series over one design: factor it once, then each fit is one projection."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.arithmetic import stacked
from manyfit.arithmetic.readings import Reading
from manyfit.arithmetic.sums import Summing, projections, row_sums
from manyfit.bases.design import Design
from manyfit.bases.layout import Layout
from manyfit.moments.rows import Rows
from manyfit.moments.summary import level_of, means_of, prepare, sum_products, take_census
from manyfit.solvers import cholesky
from manyfit.solvers.cholesky import Factored, Response
from manyfit.solvers.solution import Doubt, Estimate, code


class Projector(NamedTuple):
    """A factored design with its rows. Every array has a leading axis of one fit."""

    factored: Factored
    columns: Array  # (k, rows): the constant, the orthonormal columns, any `Ones.miss`; times root weights.


def factor_design(design: Design, rows: Rows, summing: Summing) -> Projector:
    """By Cholesky. `rows.y` only has to be present in every row."""
    ready = prepare(design, rows, summing)
    summary, weighted = sum_products(design, ready, take_census(ready, summing), summing)
    factored = cholesky.factorise(design.layout, summary)
    working = jnp.concatenate(weighted, 1)[0, : design.layout.size]
    directions = factored.geometry.factor
    if factored.ones is not None:
        directions = jnp.concatenate([directions, factored.ones.miss[:, None]], 1)
    columns = jnp.concatenate([working[:1], stacked.apply_transposed(directions, working)])
    return Projector(stacked.fits_first(factored), columns[None])


def project(layout: Layout, projector: Projector, y: Reading, summing: Summing) -> Estimate:
    """Fit each of `y`, (fits, rows, 1). The fits of the result lie along the last axis."""
    root, series = projector.columns[0, 0], y.holding(y.values[..., 0])
    present = jnp.where(root > 0, series.rounded(), 0)
    total, peak = row_sums([present * (root * root)], summing, peaks=[present])
    level = level_of(y, means_of(total, projector.factored.geometry.weight), peak)
    return _project_from(level, layout, projector, y, summing)


def project_about_zero(layout: Layout, projector: Projector, y: Reading, summing: Summing) -> Estimate:
    """The same in a single pass, for series that need no centring."""
    return _project_from(jnp.zeros(len(y.values), layout.dtype), layout, projector, y, summing)


def _project_from(level: Array, layout: Layout, projector: Projector, y: Reading, summing: Summing) -> Estimate:
    factored = stacked.fits_last(projector.factored)
    columns, y = projector.columns[0], y.holding(y.values[..., 0])
    root = columns[0]
    sums, square = projections(columns, jnp.where(root > 0, y.minus(level[:, None]) * root, 0), summing)

    along, along_miss = sums[1 : 1 + layout.reported], None if layout.intercept else sums[-1]
    estimate = cholesky.respond(layout, factored, Response(along, along_miss, sums[0], square, level))
    return estimate._replace(doubt=code(square < jnp.inf, estimate.doubt, Doubt.GAPS))
