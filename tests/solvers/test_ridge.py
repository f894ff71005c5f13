import jax
import numpy as np
import pytest
from sklearn.linear_model import Ridge

import manyfit as mf
from manyfit import Status
from tests import exact
from tests.checks import assert_close, powers, with_ones


@pytest.mark.parametrize(("intercept", "solver"), [(True, "auto"), (False, "auto"), (False, "qr"), (True, "gd")])
def test_matches_scikit_learn_with_a_penalty_for_each_fit(rng, intercept, solver):
    X, y, weights = rng.normal(2, size=(5, 9, 4)), rng.normal(3, size=(5, 9)), rng.uniform(1, 3, (5, 9))
    ridges = np.array([0, 1e-3, 1, 50, 0.5])
    y[4, 2:] = np.nan  # Fewer rows than columns.
    fit = mf.lstsq(X, y, weights=weights, ridge=ridges, intercept=intercept, solver=solver)
    assert fit.ok.all()
    for k, used in enumerate(~np.isnan(y)):
        model = Ridge(ridges[k], fit_intercept=intercept, solver="svd").fit(X[k, used], y[k, used], weights[k, used])
        rtol = 1e-6 if solver == "gd" else 1e-9
        assert_close(fit.coef[k], np.r_[[model.intercept_] * intercept, model.coef_], rtol)
        assert_close(fit.rss[k], weights[k, used] @ (y[k, used] - model.predict(X[k, used])) ** 2, rtol)
    for statistic in (fit.stderr, fit.cov, fit.aic, fit.bic):
        assert np.isfinite(statistic[0]).all() and np.isnan(statistic[1:]).all()


def test_the_penalty_is_on_raw_coefficients_to_ten_digits(rng):
    years, y, ridges = np.arange(1990, 2002), rng.normal(size=(4, 12)), np.array([1e-12, 1e-3, 1, 1e9])
    fit = mf.fit(years, y, mf.poly(3), ridge=ridges)
    rows = np.vstack([powers(years, 3), exact.rational(np.eye(4)[1:])])
    assert fit.ok.all()
    for k, ridge in enumerate(ridges):
        truth = exact.solve(rows, exact.rational(np.r_[y[k], 0, 0, 0]), exact.rational([1] * 12 + [ridge] * 3))
        assert_close(fit.coef[k], np.array(truth.coef, float))
        assert_close(fit.rss[k], float(((exact.rational(y[k]) - rows[:12] @ truth.coef) ** 2).sum()))


def test_a_users_own_constant_is_penalised_and_centres_r2(rng):
    X, y = with_ones(*rng.normal(size=(3, 5, 9))), rng.normal(3, size=(5, 9))
    fit = mf.lstsq(X, y, weights=np.ones((5, 9)), ridge=np.arange(1, 6))
    assert_close(fit.coef[1], np.linalg.solve(X[1].T @ X[1] + 2 * np.eye(4), X[1].T @ y[1]))
    assert_close(fit.r2, 1 - fit.mse / y.var(1))


def test_a_bad_penalty_among_many_flags_its_own_fit(rng):
    with pytest.warns(mf.FitWarning, match="3 INVALID"):
        fit = mf.fit(np.arange(12), rng.normal(size=(4, 12)), mf.poly(3), ridge=[1, -1, np.nan, np.inf])
    assert fit.status.tolist() == [Status.OK] + [Status.INVALID] * 3


@pytest.mark.parametrize(("ridge", "message"), [(-1, "at least 0"), ([1, 2], "one for each fit")])
def test_a_wrong_penalty_is_named(ridge, message):
    with pytest.raises(ValueError, match=message):
        mf.fit([1, 2, 3], [1, 2, 4], ridge=ridge)


@pytest.mark.slow
def test_gradient_with_respect_to_the_penalty(rng):
    x, y = rng.normal(size=(2, 9))

    def score(ridge, x):
        fit = mf.fit(x, y, mf.poly(2), ridge=ridge)
        return fit.coef.sum() + fit.rss + fit.standardized.sum() + fit.leverage(x)[0]

    with jax.enable_x64(True):
        by_ridge, by_x = jax.jit(jax.grad(score, (0, 1)))(0.7, x)
    step = 1e-6 * np.eye(9)[2]
    assert_close(by_ridge, (score(0.7 + 1e-6, x) - score(0.7 - 1e-6, x)) / 2e-6, 1e-6)
    assert_close(np.asarray(by_x)[2], (score(0.7, x + step) - score(0.7, x - step)) / 2e-6, 1e-6)
