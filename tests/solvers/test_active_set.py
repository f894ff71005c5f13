import jax
import numpy as np
import pytest
from scipy.optimize import linprog, nnls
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


def minima_by_scipy(X, y, lasso=0, intercept=False):
    """The non-negative coefficients, with NaN for each that differs among the minima."""
    A, b = (X - X.mean(0), y - y.mean()) if intercept else (X, y)
    A = A * (abs(A) > 1e-12)
    if lasso:
        # The residuals are the nearest point r to b with Aᵀr <= lasso / 2; least distance programming finds it.
        dual = np.r_[-A, [A.T @ b - lasso / 2]]
        shares = nnls(dual, np.eye(len(dual))[-1])[0]
        w = shares / (1 - dual[-1] @ shares)
    else:
        w = nnls(A, b)[0]
    # Every minimum has the same fitted values and the same penalty.
    same = np.r_[A, [np.full(len(w), lasso)]]
    readings = np.r_[[-X.mean(0)], np.eye(len(w))][1 - intercept :]
    coef = readings @ w + np.eye(len(readings))[0] * intercept * y.mean()
    for k, reading in enumerate(readings):
        least, most = (linprog(sign * reading, A_eq=same, b_eq=same @ w) for sign in (1, -1))
        assert {least.status, most.status} <= {0, 3}  # Solved, or unbounded.
        coef[k] = np.nan if least.status or most.status or -most.fun - least.fun > 1e-6 else coef[k]
    return coef


def small_integers(rng, fits, columns=6):
    """Fits of 2 to 5 rows, so small that ties of all kinds are common."""
    X, y = rng.integers(-1, 3, (fits, 30, columns)).astype(float), rng.integers(-2, 4, (fits, 30)).astype(float)
    X[::2] = abs(X[::2])
    y[np.arange(30) >= rng.integers(2, 6, (fits, 1))] = np.nan
    return X, y


def assert_has_minima(fit, wanted):
    is_unique = ~np.isnan(wanted).any(-1)
    assert is_unique.any() and not is_unique.all()
    assert (fit.status == np.where(is_unique, Status.OK, Status.RANK_DEFICIENT)).all()
    assert_close(fit.coef, wanted, 1e-9, 1e-9)


def test_nonnegative_fits_are_open_just_where_their_minima_differ(rng):
    (X, y), lasso = small_integers(rng, 40), np.tile([0, 0, 1, 2], 10)
    with flagged():
        fit = mf.lstsq(X, y, intercept=True, lasso=lasso, ridge=0, nonnegative=True)
    used = ~np.isnan(y)
    assert_has_minima(fit, np.array([minima_by_scipy(X[k, u], y[k, u], lasso[k], True) for k, u in enumerate(used)]))


def test_ties_are_found_without_an_intercept_and_with_a_constant_y(rng):
    X, y = small_integers(rng, 40)
    y[:10] = 0 * y[:10] + 1
    with flagged():
        fit = mf.lstsq(X, y, nonnegative=True)
    assert_has_minima(fit, np.array([minima_by_scipy(X[k, u], y[k, u]) for k, u in enumerate(~np.isnan(y))]))
    assert_close(fit.predict(X)[fit.ok], (X @ fit.coef[..., None])[fit.ok, :, 0], atol=1e-12)


def test_columns_that_differ_only_by_rounding_are_tied(rng):
    X = rng.normal(size=(40, 30, 6))
    y = X.sum(-1)
    X[..., 1] = X[..., 0] + np.geomspace(1e2, 1e14, 40)[:, None]
    with flagged():
        fit = mf.lstsq(X, y + rng.normal(size=y.shape) / 10, intercept=True, lasso=[0] * 40, ridge=0, nonnegative=True)
    assert (fit.status == Status.RANK_DEFICIENT).all() and np.isnan(fit.coef[:, :3]).all()


def test_unique_minima_are_ok_with_more_columns_than_rows_in_groups_windows_and_jit():
    X = np.array([[[1.0, 0, 1], [0, 1, 1]], [[1, 1, 1], [1, 2, 3]], [[1, 2, 0], [1, 0, 2]]])
    y, wanted = np.array([[2.0, -1], [1, 1], [3, 3]]), np.array([[2, 0, 0], [1, 0, 0], [np.nan] * 3])
    rows, keys, options = X.reshape(6, 3), np.arange(6) // 2, {"nonnegative": True, "intercept": False}
    with flagged():
        groups = mf.lstsq(rows, y.ravel(), by=keys, **options)
        windows = mf.rolling(dict(zip("abc", rows.T, strict=True)), y.ravel(), window=2, **options)[1::2]
    traced = jax.jit(lambda X, y: mf.lstsq(X, y, **options))(X, y)
    for fit, atol in [(groups, 1e-14), (windows, 1e-14), (traced, 1e-5)]:
        assert fit.status.tolist() == [Status.OK, Status.OK, Status.RANK_DEFICIENT] and (fit.rank == 2).all()
        assert_close(fit.coef, wanted, 0, atol)
    assert_close(groups.predict(np.eye(3)[[0] * 6], by=keys), wanted[keys, 0], 0, 1e-14)
    assert_close(groups.residuals(rows, y.ravel(), by=keys), np.array([0.0, -1, 0, 0, 0, 0]), 0, 1e-14)


def test_an_intercept_alone_is_free():
    assert mf.fit([1, 2, 3], [-1, -2, -6], mf.poly(0), nonnegative=True).coef.tolist() == [-3]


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
