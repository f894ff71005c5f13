"""From the options of a call to the stages that the engine runs. Solvers, losses and covariances get names here."""

import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar, cast

import jax
import numpy as np

from manyfit.covariance.heteroskedastic import Heteroskedastic
from manyfit.covariance.sandwich import Covariance
from manyfit.losses.loss import Loss
from manyfit.losses.quantile import Quantile
from manyfit.solvers.active_set.solve import ActiveSet
from manyfit.solvers.cholesky import Cholesky
from manyfit.solvers.descent import GradientDescent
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


SOLVERS: dict[str, Solver] = {
    "auto": Auto(),
    "cholesky": CholeskyOnly(),
    "qr": AlwaysQR(),
    "svd": MinimumNorm(),
    "gd": GradientDescent(),
}
LOSSES: dict[str, Loss | None] = {"squared": None, "absolute": Quantile(0.5)}
COVARIANCES: dict[str, Covariance | None] = {"classical": None, **{f"hc{k}": Heteroskedastic(k) for k in range(4)}}
_EXCLUSIONS = [
    ("loss", ("solver", "ridge", "lasso", "nonnegative"), "that loss has a solver of its own"),
    ("solver", ("lasso", "nonnegative"), "that has a solver of its own"),
    ("cov", ("loss", "ridge", "lasso", "nonnegative"), "such a fit has no standard errors"),
]
Choice = TypeVar("Choice")


def method_for(options: Mapping[str, object], dtype: np.dtype, is_small: bool = False) -> Method:
    """`options` are those of `fit`, with their defaults filled in. See `Job` for `is_small`."""
    cov = options["cov"].lower() if isinstance(options["cov"], str) else options["cov"]
    solver = _chosen("solver", options["solver"], SOLVERS, Solver, "solver such as mf.GradientDescent(...)")
    loss = _chosen("loss", options["loss"], LOSSES, Loss, "loss such as mf.Quantile(q) or mf.Huber(k)")
    covariance = _chosen("cov", cov, COVARIANCES, Covariance, "mf.NeweyWest(lags)")
    given = {"solver": solver is not SOLVERS["auto"], "loss": loss is not None, "cov": covariance is not None}
    given |= {name: options[name] is not None for name in ("ridge", "lasso")}
    given["nonnegative"] = bool(options["nonnegative"])
    for option, refused, reason in _EXCLUSIONS:
        if given[option] and (clashes := [other for other in refused if given[other]]):
            raise ValueError(f"{option}= cannot be combined with {clashes[0]}=: {reason}")

    solver = ActiveSet(int(given["nonnegative"])) if given["lasso"] or given["nonnegative"] else solver
    method = solver.method(Job(dtype, given["ridge"], is_small))
    method = replace(method, later=(*method.later, *filter(None, (loss, covariance))))

    def as_array(n: float) -> np.ndarray:
        """So that another value of the number compiles nothing."""
        return np.asarray(n, np.int32 if isinstance(n, numbers.Integral) and abs(int(n)) < 2**31 else dtype)

    return jax.tree.map(as_array, method)


def _chosen(option: str, given: object, named: Mapping[str, Choice], kind: type, example: str) -> Choice:
    if isinstance(given, str) and given in named:
        return named[given]
    if isinstance(given, kind):
        return cast(Choice, given)
    raise ValueError(f"{option} must be one of {tuple(named)} or a {example}, got {given!r}")
