"""Thousands to millions of least-squares regressions in one call."""

from manyfit.bases.basis import Basis
from manyfit.bases.categories import categorical
from manyfit.bases.fourier import fourier
from manyfit.bases.functions import cos, exp, hinge, log, rbf, sin
from manyfit.bases.orthogonal import chebyshev, legendre
from manyfit.bases.powers import linear, poly
from manyfit.bases.splines import spline
from manyfit.bases.term import term
from manyfit.fitting import fit, lstsq
from manyfit.frontends.cube import fit_along
from manyfit.frontends.table import TableFit, fit_table
from manyfit.results.fit import Fit
from manyfit.results.labelled import LabelledFit
from manyfit.results.probability import fdr
from manyfit.solvers.descent import GradientDescent
from manyfit.solvers.huber import Huber
from manyfit.solvers.quantile import Quantile
from manyfit.solvers.sandwich import NeweyWest
from manyfit.status import FitWarning, Status
from manyfit.textbook import design_matrix, gradient, normal_equations
from manyfit.workflows.accumulator import Accumulator
from manyfit.workflows.comparison import Comparison, compare
from manyfit.workflows.curves import TransformedFit, exponential, power_law
from manyfit.workflows.evaluation import Scores, evaluate
from manyfit.workflows.folds import Forward, KFold
from manyfit.workflows.rolling import rolling
from manyfit.workflows.selection import Selection, select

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
