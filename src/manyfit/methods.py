"""The choices of solver, loss, penalty and covariance, and the order in which each settles the fits in doubt."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from manyfit.arithmetic.sums import Ops
from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.covariance import sandwich
from manyfit.losses import loss as robust
from manyfit.losses.huber import Huber
from manyfit.losses.quantile import Quantile
from manyfit.moments.rows import Rows
from manyfit.moments.summary import Moments
from manyfit.solvers import cholesky, descent, refinement
from manyfit.solvers.active_set import solve as active_set
from manyfit.solvers.descent import GradientDescent
from manyfit.solvers.qr import solve as qr
from manyfit.solvers.solution import Doubt, Estimate, Solution, either
from manyfit.status import Status

NAMES = ("auto", "cholesky", "qr", "svd", "gd")
FEW = 32  # The careful solver takes these in a millisecond or two, ...
LITTLE_WORK = 2**20  # ... if their rows times their columns squared come to no more than this.


class Review(NamedTuple):
    """A return to the rows of some fits.

    A careful one gives a new `Solution`, with its fits first, and `adopt` then says what to take of that
    and what of the one before. Any other gives an `Estimate`, with its fits last.
    """

    applies: Callable[[Solution], Any]
    kernel: Callable[..., Any]  # Takes a design, rows, their solution, a `Ops`, then `more`.
    adopt: Callable[[Solution, Solution], Solution] | None = None
    more: tuple[Any, ...] = ()
    iterates: bool = False
    is_for_most: bool = False  # It applies to ordinary fits, not only to those in doubt.

    @property
    def is_careful(self) -> bool:
        return self.adopt is not None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Method:
    name: str = field(default="auto", metadata={"static": True})
    descent: "descent.Settings | None" = None
    ridge: Any = None  # (fits,), or (1,) for all.
    lasso: Any = None  # Likewise; zero where there is only the constraint.
    nonnegative: Any = None  # Given with `lasso`.
    loss: robust.Loss | None = None
    cov: sandwich.Settings | None = None

    @staticmethod
    def of(solver: Any, loss: Any, cov: Any, ridge: Any, lasso: Any, nonnegative: bool, dtype: np.dtype) -> "Method":
        if not (isinstance(solver, GradientDescent) or (isinstance(solver, str) and solver in NAMES)):
            raise ValueError(f"solver must be one of {NAMES} or a mf.GradientDescent(...), got {solver!r}")
        if not (isinstance(loss, Quantile | Huber) or (isinstance(loss, str) and loss in ("squared", "absolute"))):
            raise ValueError(f"loss must be 'squared', 'absolute', a mf.Quantile(q) or a mf.Huber(k), got {loss!r}")
        covariance = sandwich.settings_of(cov)
        given = {"solver": solver != "auto", "ridge": ridge is not None, "lasso": lasso is not None}
        given |= {"nonnegative": nonnegative, "loss": loss != "squared", "cov": covariance is not None}
        for option, refused, reason in _EXCLUSIONS:
            if given[option] and (clashes := [other for other in refused if given[other]]):
                raise ValueError(f"{option}= cannot be combined with {clashes[0]}=: {reason}")

        if given["loss"]:
            return Method(loss=(Quantile(0.5) if isinstance(loss, str) else loss).settings(dtype))
        if given["lasso"] or nonnegative:
            return Method("auto", None, ridge, np.zeros(1, dtype) if lasso is None else lasso, np.array([nonnegative]))
        solver = GradientDescent() if solver == "gd" else solver
        name, settings = (solver, None) if isinstance(solver, str) else ("gd", solver.settings(dtype))
        return Method(name, settings, ridge, cov=covariance)

    @property
    def on_summary(self) -> "Method":
        """All that the first answer depends on, so that methods which start alike share a program."""
        return Method("auto", self.descent, self.ridge, self.lasso, self.nonnegative)

    @property
    def is_default(self) -> bool:
        return self.name == "auto" and not (self.is_penalised or self._of_ordinary_fits())

    @property
    def is_penalised(self) -> bool:
        return self.ridge is not None or self.lasso is not None

    @property
    def suits_exact_sums(self) -> bool:
        """Whether `elimination` can stand in for the careful solver."""
        return self.name == "auto" and self.lasso is None

    def is_done_with(self, solution: Solution) -> bool:
        """Whether no review applies to any of these fits, which are in NumPy arrays."""
        return not (self._of_ordinary_fits() or self.name == "qr" or np.count_nonzero(solution.estimate.doubt))

    def reviews(self, fits: int, rows: int, spec: ColumnSpec) -> list[Review]:
        return (
            self._of_doubts(is_small=fits <= FEW and fits * rows * spec.size**2 <= LITTLE_WORK)
            + self._of_ordinary_fits()
        )

    def _of_ordinary_fits(self) -> list[Review]:
        reviews = []
        if self.loss is not None:
            # Least squares supplies sound columns. Where it fits perfectly, so does every other loss.
            reviews.append(Review(_is_imperfect, robust.solve, more=(self.loss,), iterates=True, is_for_most=True))
        if self.cov is not None:
            reviews.append(
                Review(lambda s: s.estimate.status >= 0, sandwich.add_to, more=(self.cov,), is_for_most=True)
            )
        return reviews

    def _of_doubts(self, is_small: bool) -> list[Review]:
        if self.lasso is not None:
            return [
                Review(lambda s: _is_in_doubt(s) & s.factorization.is_sparse, active_set.measure_residuals),
                Review(_is_in_doubt, qr.refine, _unless_sparse),
            ]
        if self.name == "qr":
            return [Review(_is_usable, qr.refine, _wholly)]
        if self.name == "gd":
            second_pass = Review(lambda s: s.estimate.doubt == Doubt.RESIDUAL, _residuals_only)
        else:
            # The second pass only just keeps the promise on coefficients. A few fits can afford QR's digits.
            most = Doubt.RESIDUAL if is_small and self.name != "cholesky" else Doubt.COEFFICIENTS
            second_pass = Review(lambda s: _is_in_doubt(s) & (s.estimate.doubt <= most), refinement.refine)
        # The second pass knows of no penalty.
        reviews = [second_pass] if self.ridge is None else []
        if self.name in ("cholesky", "gd"):
            return [*reviews, Review(lambda s: s.estimate.doubt == Doubt.RANK, qr.refine, _rank_only)]
        return [
            *reviews,
            Review(_is_in_doubt, qr.refine if self.name == "auto" else qr.refine_to_minimum_norm, _wholly),
        ]


_EXCLUSIONS = [
    ("loss", ("solver", "ridge", "lasso", "nonnegative"), "that loss has a solver of its own"),
    ("solver", ("lasso", "nonnegative"), "that has a solver of its own"),
    ("cov", ("loss", "ridge", "lasso", "nonnegative"), "such a fit has no standard errors"),
]


def solve(spec: ColumnSpec, summary: Moments, method: Method) -> Solution:
    """The first answer of every method, from the summary alone."""
    if method.lasso is not None:
        solution = active_set.solve(spec, summary, method.ridge, method.lasso, method.nonnegative)
    elif method.descent:
        solution = descent.solve(spec, summary, method.descent, method.ridge)
    else:
        solution = cholesky.solve(spec, summary, method.ridge)
    # Writing results is a good part of the time, so origins that are all zero are left out here too.
    return solution.with_origin(None, None) if summary.origin is None else solution


def _is_usable(solution: Solution) -> Any:
    return solution.estimate.status < Status.EMPTY


def _is_imperfect(solution: Solution) -> Any:
    return solution.estimate.residual_norm > 0


def _is_in_doubt(solution: Solution) -> Any:
    return solution.estimate.doubt > Doubt.NONE


def _residuals_only(design: Design, rows: Rows, solution: Solution, ops: Ops) -> Estimate:
    """The coefficients stay those that descent reached."""
    estimate = refinement.refine(design, rows, solution, ops)
    return estimate._replace(coef=solution.estimate.coef.T, working=solution.estimate.working.T)


def _wholly(careful: Solution, before: Solution) -> Solution:
    return careful


def _rank_only(careful: Solution, before: Solution) -> Solution:
    """A fit of full rank keeps its own solver's answer, if it has one."""
    xp = before.estimate.coef.__array_namespace__()
    deficient = careful.estimate.status == Status.RANK_DEFICIENT
    estimate = either(deficient | ~xp.isfinite(before.estimate.coef).all(-1), careful.estimate, before.estimate)
    status = either(deficient, careful.estimate.status, before.estimate.status)
    return Solution(careful.factorization, estimate._replace(status=status, doubt=careful.estimate.doubt))


def _unless_sparse(careful: Solution, before: Solution) -> Solution:
    """A coefficient is open if the columns do not determine it, and the active-set method finds it tied as well."""
    own, factorization, xp = before.estimate, careful.factorization, before.estimate.coef.__array_namespace__()
    is_open = xp.isnan(before.factorization.unit_stderr) & xp.isnan(factorization.unit_stderr)
    own = own._replace(
        coef=xp.where(is_open, np.nan, own.coef),
        total_norm=careful.estimate.total_norm,  # Only the careful solver knows whether the columns span a constant.
        status=either(is_open.any(-1), careful.estimate.status, own.status),
        doubt=careful.estimate.doubt,
    )
    # A unique minimum predicts everywhere, so it keeps no null directions to rule predictions out.
    is_unique = before.factorization.is_sparse & (own.status == Status.OK)
    is_null = is_unique[:, None] & (np.arange(factorization.factor.shape[-1]) >= factorization.rank[:, None])
    factorization = factorization._replace(factor=xp.where(is_null[:, None], 0, factorization.factor))
    return Solution(factorization, either(before.factorization.is_sparse, own, careful.estimate))
