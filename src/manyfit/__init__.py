"""Thousands to millions of least-squares regressions in one call."""

from importlib import import_module
from typing import TYPE_CHECKING

from manyfit.bases.basis import Basis
from manyfit.bases.categories import categorical
from manyfit.bases.fourier import fourier
from manyfit.bases.functions import cos, exp, hinge, log, rbf, sin
from manyfit.bases.orthogonal import chebyshev, legendre
from manyfit.bases.powers import linear, poly
from manyfit.bases.splines import spline
from manyfit.bases.term import term
from manyfit.covariance.newey_west import NeweyWest
from manyfit.fitting import fit, lstsq
from manyfit.losses.huber import Huber
from manyfit.losses.quantile import Quantile
from manyfit.results.fit import Fit
from manyfit.results.labelled import LabelledFit
from manyfit.results.probability import fdr
from manyfit.solvers.descent import GradientDescent
from manyfit.status import FitWarning, Status
from manyfit.textbook import design_matrix, gradient, normal_equations

if TYPE_CHECKING:
    from manyfit.frontends.cube import fit_along
    from manyfit.frontends.table import TableFit, fit_table
    from manyfit.workflows.accumulator import Accumulator
    from manyfit.workflows.comparison import Comparison, compare
    from manyfit.workflows.curves import TransformedFit, exponential, power_law
    from manyfit.workflows.evaluation import Scores, evaluate
    from manyfit.workflows.folds import Forward, KFold
    from manyfit.workflows.rolling import rolling
    from manyfit.workflows.selection import Selection, select
else:
    # These are imported when they are first used, which takes a quarter off the time of this import.
    _LATER = {
        "frontends.cube": ("fit_along",),
        "frontends.table": ("TableFit", "fit_table"),
        "workflows.accumulator": ("Accumulator",),
        "workflows.comparison": ("Comparison", "compare"),
        "workflows.curves": ("TransformedFit", "exponential", "power_law"),
        "workflows.evaluation": ("Scores", "evaluate"),
        "workflows.folds": ("Forward", "KFold"),
        "workflows.rolling": ("rolling",),
        "workflows.selection": ("Selection", "select"),
    }

    def __getattr__(name: str) -> object:
        for module, names in _LATER.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"manyfit.{module}"), name))
        raise AttributeError(f"module 'manyfit' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__version__ = "0.2.0"
__all__ = [
    "Accumulator",
    "Basis",
    "Comparison",
    "Fit",
    "FitWarning",
    "Forward",
    "GradientDescent",
    "Huber",
    "KFold",
    "LabelledFit",
    "NeweyWest",
    "Quantile",
    "Scores",
    "Selection",
    "Status",
    "TableFit",
    "TransformedFit",
    "categorical",
    "chebyshev",
    "compare",
    "cos",
    "design_matrix",
    "evaluate",
    "exp",
    "exponential",
    "fdr",
    "fit",
    "fit_along",
    "fit_table",
    "fourier",
    "gradient",
    "hinge",
    "legendre",
    "linear",
    "log",
    "lstsq",
    "normal_equations",
    "poly",
    "power_law",
    "rbf",
    "rolling",
    "select",
    "sin",
    "spline",
    "term",
]
