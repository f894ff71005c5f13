"""The solvers that have a closed form. Each is a choice among Cholesky, refinement, exact sums and QR."""

from manyfit.solvers.cholesky import Cholesky
from manyfit.solvers.elimination import Elimination
from manyfit.solvers.qr.solve import QR, MinimumNormQR, QRForAll, RankByQR
from manyfit.solvers.refinement import Refinement
from manyfit.solvers.solution import Doubt
from manyfit.solvers.stage import Job, LaterStage, Method, Solver


class Auto(Solver):
    """Each stage costs several times the one before, and takes only the fits that the one before left in doubt."""

    def method(self, job: Job) -> Method:
        later = (Elimination(), *_refinement(job, job.is_small), QR())
        return Method(Cholesky(), later, shares_factor=not job.has_ridge, refines_shared_factor=True)


class CholeskyOnly(Solver):
    def method(self, job: Job) -> Method:
        return Method(Cholesky(), (*_refinement(job, False), RankByQR()), shares_factor=not job.has_ridge)


class AlwaysQR(Solver):
    """Cholesky still goes first, for the origins and to find the fits that are empty or invalid."""

    def method(self, job: Job) -> Method:
        return Method(Cholesky(), (QRForAll(),))


class MinimumNorm(Solver):
    def method(self, job: Job) -> Method:
        later = (*_refinement(job, job.is_small), MinimumNormQR())
        return Method(Cholesky(), later, shares_factor=not job.has_ridge, minimum_norm=True)


def _refinement(job: Job, prefers_qr: bool) -> tuple[LaterStage, ...]:
    """Refinement knows of no penalty. It only just keeps the promise on coefficients, so a small job prefers QR."""
    return () if job.has_ridge else (Refinement(Doubt.RESIDUAL if prefers_qr else Doubt.COEFFICIENTS),)
