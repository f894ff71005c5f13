"""Covariances for independent errors of any variances: HC0 to HC3 (White 1980; MacKinnon and White 1985)."""

from dataclasses import dataclass

from jax import Array

from manyfit.arithmetic.stacked import barrier
from manyfit.covariance.sandwich import Covariance, Residuals
from manyfit.solvers.fitted_rows import each_row


@dataclass(frozen=True)
class Heteroskedastic(Covariance):
    kind: int  # 1 corrects for the degrees of freedom, 2 divides squares by 1 - leverage, and 3 by its square.

    def scores(self, residuals: Residuals) -> Array:
        left, xp = residuals.left, residuals.left.__array_namespace__()
        share = xp.where(self.kind == 3, left * left, xp.where(self.kind == 2, left, 1))
        count = each_row(xp.where(self.kind == 1, residuals.nobs, residuals.dof))
        return residuals.basis * barrier(xp.where(residuals.is_lone, 0, residuals.values * xp.sqrt(count / share)))

    def unknown_rows(self, residuals: Residuals) -> Array:
        return residuals.is_lone & (self.kind > 1)
