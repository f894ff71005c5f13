import numpy as np
import pytest
from scipy.optimize import nnls
from sklearn.linear_model import ElasticNet

import manyfit as mf
from manyfit import Status
from tests.checks import assert_close, flagged, gappy_curves, with_ones


def correlated(rng, fits=40):
    X = (rng.normal(size=(fits, 30, 6)) + 2 * rng.normal(size=(fits, 30, 1))) * [1, 1, 10, 0.1, 1, 1] + 3
    return X, (X @ (rng.normal(size=(fits, 6, 1)) * (rng.random((fits, 6, 1)) < 0.6)))[..., 0] + rng.normal(
        size=(fits, 30)
    )


def by_scikit_learn(X, y, lasso, ridge=0, weights=None, **options):
    total = len(y) if weights is None else weights.sum()
    alpha = (lasso / 2 + ridge) / total
    peer = ElasticNet(alpha, l1_ratio=lasso / 2 / total / alpha, tol=1e-14, max_iter=10**6, **options).fit(
        X, y, weights
    )
    return [peer.intercept_] * peer.fit_intercept + list(peer.coef_)


@pytest.mark.parametrize(("ridge", "nonnegative"), [(0, False), (3, False), (0.5, True)])
def test_lasso_and_elastic_net_match_scikit_learn(rng, ridge, nonnegative):
    (X, y), lasso = correlated(rng), np.geomspace(0.1, 3000, 40)
    fit = mf.lstsq(X, y, intercept=True, lasso=lasso, ridge=ridge, nonnegative=nonnegative)
    wanted = np.array([by_scikit_learn(*one, ridge, positive=nonnegative) for one in zip(X, y, lasso, strict=True)])
    assert_close(fit.coef, wanted, 1e-7, 1e-9)
    assert ((fit.coef == 0) == (wanted == 0)).all() and (wanted == 0).any()
    assert_close(fit.rss, (fit.residuals(X, y) ** 2).sum(-1), 1e-8)


def test_lasso_is_on_the_reported_powers_with_weights_and_gaps():
    x, y, weights = gappy_curves()
    fit = mf.fit(x, y, mf.poly(2), weights=weights, lasso=20)
    for k, used in enumerate(~np.isnan(y) & (weights > 0)):
        X = with_ones(x[k], x[k] ** 2)[used, 1:]
        assert_close(fit.coef[k], by_scikit_learn(X, y[k, used], 20, weights=weights[k, used]), 1e-7, 1e-9)


def test_nonnegative_matches_nnls(rng):
    X, y = correlated(rng)
    assert_close(mf.lstsq(X, y, nonnegative=True).coef, [nnls(*one)[0] for one in zip(X, y, strict=True)], 1e-7, 1e-9)


def test_lasso_copes_with_few_rows_and_bad_fits(rng):
    X, y = correlated(rng, 6)
    y[0, 4:], y[1], y[2], X[3, :, 2] = np.nan, np.nan, 7, 5
    with flagged():
        fit = mf.lstsq(X, y, intercept=True, lasso=[0.5, 1, 1, 1, -1, 0], ridge=0)
    assert fit.status.tolist() == [Status.OK, Status.EMPTY, Status.OK, Status.OK, Status.INVALID, Status.OK]
    assert_close(fit.coef[0], by_scikit_learn(X[0, :4], y[0, :4], 0.5), 1e-6, 1e-8)
    assert fit.coef[2].tolist() == [7] + [0] * 6 and np.isnan(fit.r2[2])
    assert_close(fit.coef[3], by_scikit_learn(X[3], y[3], 1), 1e-7, 1e-9)
    assert_close(fit.coef[5], np.linalg.lstsq(with_ones(*X[5].T), y[5])[0])
    assert np.isfinite(fit.stderr[5]).all()


def test_lasso_on_raw_years_meets_the_conditions_of_a_minimum(rng):
    years, y, weights = gappy_curves()
    years = np.round(2000 + 10 * years)
    fit = mf.fit(years, y, mf.poly(2), weights=weights, lasso=2.0)
    residuals = np.nan_to_num(fit.residuals(years, y)) * weights
    pull = np.stack([(residuals * (years**k - 2000**k)).sum(-1) for k in (1, 2)], -1)
    slopes = fit.coef[:, 1:]
    assert fit.ok.all() and (abs(pull) < 1 + 1e-5).all()
    assert_close(pull[slopes != 0], np.sign(slopes[slopes != 0]), 1e-5)


@pytest.mark.parametrize("options", [{"solver": "qr"}, {"loss": "absolute"}, {"cov": "hc0"}])
def test_clashes_are_refused(options):
    with pytest.raises(ValueError, match="cannot be combined with lasso="):
        mf.fit([1, 2, 3], [1, 2, 4], lasso=1, **options)
