import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linprog

import manyfit as mf
from manyfit import Status
from tests.checks import assert_close, flagged, with_ones


def by_linprog(X, y, q, weights):
    """The coefficients, and the least loss."""
    n, p = X.shape
    costs, bounds = np.r_[np.zeros(p), q * weights, (1 - q) * weights], [(None, None)] * p + [(0, None)] * 2 * n
    result = linprog(costs, A_eq=np.c_[X, np.eye(n), -np.eye(n)], b_eq=y, bounds=bounds)
    return result.x[:p], result.fun


def loss_of(residuals, q, weights):
    return np.nansum(weights * np.maximum(q * residuals, (q - 1) * residuals), -1)


def problems(rng, fits):
    """Heavy tails, and in half of the fits a few whole values, which tie."""
    X, y, weights = rng.normal(size=(fits, 30, 2)), rng.standard_cauchy((fits, 30)), rng.uniform(0.1, 9, (fits, 30))
    y += X.sum(-1)
    X[::2], y[::2], weights[::4] = X[::2].round(), rng.integers(0, 4, y[::2].shape), 1
    y[rng.random(y.shape) < rng.choice([0, 0.3], (fits, 1))] = np.nan
    return X, y, weights


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("q", [0.5, 0.9, 0.01])
def test_reaches_the_linear_programs_optimum(rng, q, intercept):
    X, y, weights = problems(rng, 60)
    fit = mf.lstsq(X, y, weights=weights, intercept=intercept, loss="absolute" if q == 0.5 else mf.Quantile(q))
    assert fit.ok.all()
    losses = loss_of(fit.residuals(X, y), q, weights)
    for k, used in enumerate(~np.isnan(y)):
        coef, least = by_linprog(with_ones(*X[k].T)[used, 1 - intercept :], y[k, used], q, weights[k, used])
        assert_close(losses[k], least, 1e-9)
        if k % 2:  # With no ties, the optimum is one point.
            assert_close(fit.coef[k], coef, atol=1e-7)
    assert_close(fit.rss, np.nansum(weights * fit.residuals(X, y) ** 2, -1))
    assert np.isnan(fit.stderr).all() and np.isnan(fit.aic).all()


@pytest.mark.core
def test_an_outlier_of_any_size_leaves_the_rest_their_digits(rng):
    years, y = np.arange(1990.0, 2020), np.tile(rng.normal(size=30), (4, 1))
    y[:, 5] = [100, 1e9, 1e17, 1e40]
    coef, _ = by_linprog(with_ones(years - 2000), y[0], 0.5, np.ones(30))
    fit = mf.fit(years, y, loss="absolute")
    assert fit.ok.all()
    assert_close(fit.coef, np.tile([coef[0] - 2000 * coef[1], coef[1]], (4, 1)), 1e-7)


def test_degenerate_fits_keep_their_statuses(rng):
    x, y = np.tile(np.arange(30.0), (5, 1)), rng.normal(size=(5, 30))
    x[0], y[0, 0], y[1], y[2, 0], y[3], y[4, 1:] = 0, np.nan, np.nan, np.inf, 0.1, 2 * x[4, 1:]
    with flagged():
        fit = mf.fit(x, y, loss="absolute")
    assert fit.status.tolist() == [Status.RANK_DEFICIENT, Status.EMPTY, Status.INVALID, Status.OK, Status.OK]
    assert_close(fit.coef[[0, 3, 4]], [[np.nanmedian(y[0]), np.nan], [0.1, 0], [0, 2]], atol=1e-9)


def test_float32_under_jit_and_no_gradient(rng):
    x, y = rng.normal(size=(2, 20, 30)).astype(np.float32)
    fit = jax.jit(lambda y: mf.fit(x, y, loss=mf.Quantile(0.3)))(y)
    least = [by_linprog(with_ones(a), b, 0.3, np.ones(30))[1] for a, b in zip(x, y, strict=True)]
    assert fit.ok.all()
    assert_close(loss_of(np.asarray(fit.residuals(x, y)), 0.3, 1), least, 1e-4)
    with pytest.raises(NotImplementedError, match="squared loss"):
        jax.make_jaxpr(jax.grad(lambda y: mf.fit(x, y, loss="absolute").coef.sum()))(jnp.asarray(y))


@pytest.mark.parametrize(
    "options", [{"loss": "huber"}, {"loss": "absolute", "solver": "qr"}, {"loss": "absolute", "ridge": 1}]
)
def test_what_is_not_supported_is_refused(options):
    with pytest.raises(ValueError, match="loss"):
        mf.fit([1, 2, 3], [1, 2, 4], **options)
    with pytest.raises(ValueError, match="between 0 and 1"):
        mf.Quantile(50)
