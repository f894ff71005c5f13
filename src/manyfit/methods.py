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
from manyfit.solvers.closed_form import AlwaysQR, Auto, CholeskyOnly, MinimumNorm
from manyfit.solvers.descent import GradientDescent
from manyfit.solvers.stage import Job, Method, Solver

SOLVERS: dict[str, Solver] = {
    "auto": Auto(),
    "cholesky": CholeskyOnly(),
    "qr": AlwaysQR(),
    "svd": MinimumNorm(),
    "gd": GradientDescent(),
}
LOSSES: dict[str, Loss | None] = {
    "squared": None,
    "absolute": Quantile(0.5),
}
COVARIANCES: dict[str, Covariance | None] = {
    "classical": None,
    **{f"hc{kind}": Heteroskedastic(kind) for kind in range(4)},
}
_EXCLUSIONS = [
    ("loss", ("solver", "ridge", "lasso", "nonnegative"), "that loss has a solver of its own"),
    ("solver", ("lasso", "nonnegative"), "that has a solver of its own"),
    ("cov", ("loss", "ridge", "lasso", "nonnegative"), "such a fit has no standard errors"),
]
Choice = TypeVar("Choice")


def method_for(options: Mapping[str, object], dtype: np.dtype, is_small: bool = False) -> Method:
    """`options` are those of `fit`, with their defaults filled in. See `Job` for `is_small`."""
    cov = options["cov"].lower() if isinstance(options["cov"], str) else options["cov"]
    solver = _chosen("solver", options["solver"], SOLVERS, Solver, "mf.GradientDescent(...)")
    loss = _chosen("loss", options["loss"], LOSSES, Loss, "mf.Quantile(q) or a mf.Huber(k)")
    covariance = _chosen("cov", cov, COVARIANCES, Covariance, "mf.NeweyWest(lags)")
    given = {"solver": solver is not SOLVERS["auto"], "loss": loss is not None, "cov": covariance is not None}
    given |= {name: options[name] is not None for name in ("ridge", "lasso")} | {
        "nonnegative": bool(options["nonnegative"])
    }
    for option, refused, reason in _EXCLUSIONS:
        if given[option] and (clashes := [other for other in refused if given[other]]):
            raise ValueError(f"{option}= cannot be combined with {clashes[0]}=: {reason}")

    solver = ActiveSet(int(given["nonnegative"])) if given["lasso"] or given["nonnegative"] else solver
    method = solver.method(Job(dtype, given["ridge"], is_small))
    method = replace(method, later=(*method.later, *filter(None, (loss, covariance))))
    # Each number becomes an array, so that another value of it compiles nothing.
    return jax.tree.map(
        lambda n: np.asarray(n, np.int32 if isinstance(n, numbers.Integral) and abs(int(n)) < 2**31 else dtype), method
    )


def _chosen(option: str, given: object, named: Mapping[str, Choice], kind: type, example: str) -> Choice:
    if isinstance(given, str) and given in named:
        return named[given]
    if isinstance(given, kind):
        return cast(Choice, given)
    raise ValueError(f"{option} must be one of {tuple(named)} or a {example}, got {given!r}")
