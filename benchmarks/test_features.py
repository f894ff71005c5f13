"""What is offered beyond coefficients, on 10,000 fits, against a loop over a library.

The loop is timed on the first 100 fits and scaled up.
"""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.interpolate import BSpline
from sklearn.linear_model import Lasso, LinearRegression, QuantileRegressor, Ridge
from sklearn.metrics import mean_absolute_error, mean_squared_error
from statsmodels.stats.outliers_influence import OLSInfluence

import manyfit as mf

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning")
FITS, LOOPED, ROWS = 10_000, 100, 50
INFERENCE = "errors, p-values and intervals of 100,000 fits"
DEGREES = range(1, 6)
KNOTS = np.r_[[1] * 4, 1.5, 2, 2.5, [3] * 4]


def powers(x, degree=2):
    return np.vander(x, degree + 1, increasing=True)


def press(x, y, degree):
    return OLSInfluence(sm.OLS(y, powers(x, degree)).fit()).ess_press / len(y)


def by_folds(x, y, degree):
    folds = np.array_split(np.arange(len(y)), 5)
    fits = [sm.OLS(np.delete(y, fold), powers(np.delete(x, fold), degree)).fit() for fold in folds]
    return sum(
        ((y[f] - fit.predict(powers(x[f], degree))) ** 2).sum() for f, fit in zip(folds, fits, strict=True)
    ) / len(y)


def scored(x, y):
    predicted = sm.OLS(y, powers(x)).fit().predict(powers(x))
    return mean_squared_error(y, predicted) + mean_absolute_error(y, predicted)


def inference(fit, *statistics):
    return sum(statistics) + fit.conf_int()[..., 0]


def selecting(criterion):
    return lambda x, y: mf.select(x, y, [mf.poly(degree) for degree in DEGREES], criterion).scores


# Ours for the batch, then the library's for one series.
FEATURES = {
    INFERENCE: (
        lambda x, y: inference(fit := mf.fit(x, y, mf.poly(2)), fit.coef, fit.stderr, fit.pvalue),
        {"statsmodels": lambda x, y: inference(fit := sm.OLS(y, powers(x)).fit(), fit.params, fit.bse, fit.pvalues)},
    ),
    "standard errors": (
        lambda x, y: mf.fit(x, y, mf.poly(2)).stderr,
        {"statsmodels": lambda x, y: sm.OLS(y, powers(x)).fit().bse},
    ),
    "fit and predict": (
        lambda x, y: mf.fit(x, y, mf.poly(2)).predict(x),
        {"statsmodels": lambda x, y: sm.OLS(y, powers(x)).fit().predict(powers(x))},
    ),
    "fit and evaluate": (
        lambda x, y: (scores := mf.evaluate(mf.fit(x, y, mf.poly(2)), x, y)).mse + scores.mae,
        {"statsmodels": scored},
    ),
    "power law": (
        lambda x, y: mf.power_law(x, y).c1,
        {"statsmodels": lambda x, y: sm.OLS(np.log(y), powers(np.log(x), 1)).fit().params[1]},
    ),
    "ridge": (
        lambda x, y: mf.fit(x, y, mf.poly(2), ridge=0.5).coef[:, 1:],
        {"scikit-learn": lambda x, y: Ridge(0.5).fit(powers(x)[:, 1:], y).coef_},
    ),
    "quantile": (
        lambda x, y: mf.fit(x, y, mf.poly(2), loss=mf.Quantile(0.75)).coef[:, 1:],
        {
            "scikit-learn": lambda x, y: QuantileRegressor(quantile=0.75, alpha=0).fit(powers(x)[:, 1:], y).coef_,
            "statsmodels": lambda x, y: sm.QuantReg(y, powers(x)).fit(0.75).params[1:],
        },
    ),
    "prediction intervals": (
        lambda x, y: mf.fit(x, y, mf.poly(2)).interval(x, "prediction")[0],
        {"statsmodels": lambda x, y: sm.OLS(y, powers(x)).fit().get_prediction().conf_int(obs=True)[:, 0]},
    ),
    "F test": (
        lambda x, y: mf.fit(x, y, mf.poly(2)).test([[0, 1, 1], [1, 0, 2]], [-1, 5]).pvalue,
        {"statsmodels": lambda x, y: sm.OLS(y, powers(x)).fit().f_test(([[0, 1, 1], [1, 0, 2]], [-1, 5])).pvalue},
    ),
    "HC3 errors": (
        lambda x, y: mf.fit(x, y, mf.poly(2), cov="hc3").stderr,
        {"statsmodels": lambda x, y: sm.OLS(y, powers(x)).fit(cov_type="HC3").bse},
    ),
    "Newey-West errors": (
        lambda x, y: mf.fit(x, y, mf.poly(2), cov=mf.NeweyWest(4)).stderr,
        {"statsmodels": lambda x, y: sm.OLS(y, powers(x)).fit(cov_type="HAC", cov_kwds={"maxlags": 4}).bse},
    ),
    "spline": (
        lambda x, y: mf.fit(x, y, mf.spline(knots=KNOTS[4:-4], bounds=(1, 3))).rss,
        {"statsmodels": lambda x, y: sm.OLS(y, BSpline.design_matrix(x, KNOTS, 3).toarray()).fit().ssr},
    ),
    "Chebyshev": (
        lambda x, y: mf.fit(x, y, mf.chebyshev(5)).rss,
        {"statsmodels": lambda x, y: sm.OLS(y, np.polynomial.chebyshev.chebvander(x - 2, 5)).fit().ssr},
    ),
    "categorical": (
        lambda x, y: mf.fit(x.astype(int), y, mf.categorical()).coef,
        {"statsmodels": lambda x, y: sm.OLS(y, powers(x.astype(int) == 2, 1) * 1.0).fit().params},
    ),
    "lasso": (
        lambda x, y: mf.fit(x, y, mf.poly(2), lasso=2).coef[:, 1:],
        {"scikit-learn": lambda x, y: Lasso(1 / ROWS, tol=1e-9, max_iter=10**4).fit(powers(x)[:, 1:], y).coef_},
    ),
    "non-negative": (
        lambda x, y: mf.fit(x, -y, mf.poly(2), nonnegative=True).coef[:, 1:],
        {"scikit-learn": lambda x, y: LinearRegression(positive=True).fit(powers(x)[:, 1:], -y).coef_},
    ),
    "Huber": (
        lambda x, y: mf.fit(x, y, mf.poly(2), loss=mf.Huber()).coef,
        {"statsmodels": lambda x, y: sm.RLM(y, powers(x)).fit().params},
    ),
    "best of 5 degrees by leave-one-out": (
        selecting("loo"),
        {"statsmodels": lambda x, y: [press(x, y, degree) for degree in DEGREES]},
    ),
    "best of 5 degrees by AIC": (
        selecting("aic"),
        {"statsmodels": lambda x, y: [sm.OLS(y, powers(x, degree)).fit().aic for degree in DEGREES]},
    ),
    "best of 5 degrees by 5 folds": (
        selecting(mf.KFold(5)),
        {"statsmodels": lambda x, y: [by_folds(x, y, degree) for degree in DEGREES]},
    ),
}


@pytest.mark.parametrize("name", FEATURES)
def test_against_a_loop(race, report, name):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, (10 * FITS if name == INFERENCE else FITS, ROWS))
    y = 3 + np.sin(2 * x) + 0.2 * rng.normal(size=x.shape)
    ours, libraries = FEATURES[name]
    loops = {peer: lambda one=one: list(map(one, x[:LOOPED], y[:LOOPED])) for peer, one in libraries.items()}
    np.testing.assert_allclose(ours(x, y)[:LOOPED], next(iter(loops.values()))(), rtol=1e-6, atol=1e-7)
    seconds, theirs = race(lambda: ours(x, y), loops)
    fastest = min(theirs, key=theirs.get)
    ratio = theirs[fastest] * len(x) / LOOPED / seconds
    report("Features", {"Feature": name, "ms": f"{1e3 * seconds:.1f}", "Against a loop": f"{ratio:,.0f}× {fastest}"})
