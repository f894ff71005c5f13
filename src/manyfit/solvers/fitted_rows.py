"""The rows of fits beside their solution, for the solvers and statistics that go back to them."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.arithmetic import stacked
from manyfit.arithmetic.readings import Reading
from manyfit.arithmetic.sums import row_sum
from manyfit.bases.design import Design
from manyfit.bases.evaluation import columns_about, combine
from manyfit.moments.rows import Rows, Screen, screen
from manyfit.solvers.solution import Estimate, Geometry, Solution


class FittedRows(NamedTuple):
    """Row data are (fits, k, rows). The geometry and the estimate have their fits last."""

    columns: list[Array]  # The working columns after the constant.
    y: Reading
    screen: Screen
    geometry: Geometry
    estimate: Estimate

    @staticmethod
    def of(design: Design, rows: Rows, solution: Solution) -> "FittedRows":
        """The arguments have their fits first."""
        rows = rows.turned(widest=16)
        columns = columns_about(design, rows.predictors, solution.geometry.origin)
        return FittedRows(columns, rows.y, screen(rows), *stacked.fits_last(solution))

    @property
    def kept(self) -> Array:
        """(p, fits): which columns of the factor are not null."""
        return stacked.index_of(self.geometry.unit_stderr) < self.geometry.rank

    @property
    def factor(self) -> Array:
        return jnp.where(self.kept, self.geometry.factor, 0)

    def combinations(self, working: Array) -> Array:
        """Of the working columns, by coefficients of (q, k, fits). Rows not in use are zero."""
        return self.screen.keep(combine([column[:, None] for column in self.columns], working.T)[:, :, 0])

    def centred(self) -> Array:
        return self.screen.keep(self.y.minus(self.estimate.level[:, None, None]))

    def fitted(self) -> Array:
        """Less the level."""
        return self.combinations(self.estimate.working[:, None])


def total(terms: Array) -> Array:
    """(fits, 1, rows) to (fits,)."""
    return row_sum(terms)[:, 0]


def each_row(values: Array) -> Array:
    """(fits,) set against row data."""
    return values[:, None, None]
