"""The rows of fits beside their solution, for the solvers and statistics that go back to them."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit import tuning
from manyfit.arithmetic import stacked
from manyfit.arithmetic.encoded import EncodedArray
from manyfit.arithmetic.sums import row_sum
from manyfit.bases.design import Design
from manyfit.bases.evaluation import columns_about, combine
from manyfit.moments.rows import RowMask, Rows, row_mask
from manyfit.solvers.solution import Estimate, Factorization, Solution


class FittedRows(NamedTuple):
    """Row data are (fits, k, rows). The factorization and the estimate have their fits last."""

    columns: list[Array]  # The working columns after the constant.
    y: EncodedArray
    mask: RowMask
    factorization: Factorization
    estimate: Estimate

    @staticmethod
    def of(design: Design, rows: Rows, solution: Solution) -> "FittedRows":
        """The arguments have their fits first."""
        rows = rows.transposed(widest=tuning.UNROLLED_COLUMNS)
        columns = columns_about(design, rows.predictors, solution.factorization.origin)
        return FittedRows(columns, rows.y, row_mask(rows), *stacked.fits_last(solution))

    @property
    def kept(self) -> Array:
        """(p, fits): which columns of the factor are not null."""
        return stacked.index_of(self.factorization.unit_stderr) < self.factorization.rank

    @property
    def factor(self) -> Array:
        return jnp.where(self.kept, self.factorization.factor, 0)

    def combinations(self, working: Array) -> Array:
        """Of the working columns, by coefficients of (q, k, fits). Rows not in use are zero."""
        return self.mask.keep(combine([column[:, None] for column in self.columns], working.T)[:, :, 0])

    def centred(self) -> Array:
        return self.mask.keep(self.y.minus(self.estimate.y_shift[:, None, None]))

    def fitted(self) -> Array:
        """Less the shift of y."""
        return self.combinations(self.estimate.working[:, None])


def total(terms: Array) -> Array:
    """(fits, 1, rows) to (fits,)."""
    return row_sum(terms)[:, 0]


def each_row(values: Array) -> Array:
    """(fits,) set against row data."""
    return values[:, None, None]
