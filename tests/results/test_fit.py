import dataclasses
import gc
import pickle
import weakref
from fractions import Fraction

import jax
import numpy as np
import pytest
import statsmodels.api as sm

import manyfit as mf
from tests import exact
from tests.checks import assert_close, assert_keeps_promise, flagged, powers, with_ones


@pytest.mark.parametrize("constant", ["intercept", "own column", "full dummies", "none"])
@pytest.mark.parametrize("solver", ["auto", "qr"])
def test_statistics_match_statsmodels(rng, constant, solver):
    X, y, weights = rng.normal(2, size=(4, 25, 3)), rng.normal(3, size=(4, 25)), rng.uniform(1, 5, (4, 25))
    y[rng.random(y.shape) < 0.2] = np.nan
    if constant == "own column":
        X[..., 1] = 0.1
    if constant == "full dummies":
        X[..., 0], X[..., 1] = X[..., 0] > 2, X[..., 0] <= 2
    fit = mf.lstsq(X, y, weights=weights, intercept=constant == "intercept", solver=solver)
    for k, ours in enumerate(fit):
        design = sm.add_constant(X[k]) if constant == "intercept" else X[k]
        theirs = sm.WLS(y[k], design, weights[k], missing="drop").fit()
        assert (ours.nobs, ours.dof) == (theirs.nobs, theirs.df_resid)
        pairs = [(ours.coef, theirs.params), (ours.stderr, theirs.bse), (ours.cov, theirs.cov_params())]
        pairs += [(ours.rss, theirs.ssr), (ours.sigma, theirs.scale**0.5), (ours.r2, theirs.rsquared)]
        pairs += [(ours.aic, theirs.aic), (ours.bic, theirs.bic)]
        used, whitened = ~np.isnan(y[k]), theirs.model.wexog
        pairs += [(ours.leverage(X[k], weights[k])[used], np.diag(whitened @ np.linalg.pinv(whitened)))]
        for got, wanted in [*pairs, (ours.mse, theirs.ssr / theirs.model.weights.sum())]:
            assert_close(got, wanted, 1e-9)


@pytest.mark.parametrize("intercept", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_standardized_is_the_fit_on_standardised_columns(rng, intercept):
    years, y = np.arange(1990, 2021), rng.normal(size=(2, 31))
    y[1, :9] = np.nan
    fit = mf.fit(years, y, mf.poly(3), intercept=intercept)
    for k, used in enumerate(~np.isnan(y)):
        slopes = fit.coef[k, -3:] * powers(years[used], 3)[:, 1:].astype(float).std(0)
        assert_close(fit.standardized[k], np.r_[[y[k, used].mean()] * intercept, slopes])


def test_a_sextic_in_raw_years_predicts_stably(rng):
    years, y = np.arange(1990, 2021), rng.normal(size=31)
    fit, truth = mf.fit(years, y, mf.poly(6)), exact.solve(powers(years, 6), exact.rational(y))
    new = years + 0.25
    assert_close(fit.predict(new), (powers(new, 6) @ truth.coef).astype(float), atol=1e-11)
    assert_close(fit.residuals(years, y), (exact.rational(y) - powers(years, 6) @ truth.coef).astype(float), atol=1e-11)


@pytest.mark.parametrize("noise", [1e-5, 1e-8, 1e-11])
def test_small_residuals_are_not_taken_for_zero(rng, noise):
    x = rng.uniform(1990, 2020, 25)
    y = 0.3 * (x - 2000) + noise * rng.normal(size=25)
    fit = mf.fit(x, y)
    assert fit.sigma > 0
    assert_keeps_promise(fit, powers(x, 1), y)


@pytest.mark.parametrize("solver", ["auto", "cholesky", "qr"])
def test_rounding_error_is_not_taken_for_residuals(rng, solver):
    x = rng.uniform(1990, 2020, (4, 25))
    y = np.array([0.1 * x[0] - 200, 1e9 + x[1] / 3, x[2] / 7, np.where(x[3] > 2005, 0.1 + 0.2, 0.3)])
    fits = 3 if solver == "cholesky" else 4  # The last takes more digits than Cholesky has.
    fit = mf.fit(x[:fits], y[:fits], solver=solver)
    assert fit.ok.all() and not fit.sigma.any() and not fit.stderr.any()
    assert_close(fit.r2, [1, 1, 1, np.nan][: len(fit)])


def test_dates_must_be_predicted_as_dates_in_any_unit():
    times = np.datetime64("2031-03-01T00:00:00.000") + np.array([0, 1, 3, 7], "m8[ms]")
    fit = mf.fit(times, [10, 11, 15, 21])
    wanted = [float(Fraction(57, 4) + Fraction(37, 23) * (ms - Fraction(11, 4))) for ms in (0, Fraction(1, 2))]
    assert_close(fit.predict(times[0].astype("M8[ns]") + np.array([0, 500_000], "m8[ns]")), wanted)
    assert_close(fit.predict(np.datetime64("2031-03-01")), wanted[0])
    with pytest.raises(TypeError, match="fitted as dates"):
        fit.predict([22339.0])
    with pytest.raises(TypeError, match="fitted as numbers"):
        mf.fit([1, 2, 3, 4], [10, 11, 15, 21]).predict(times)


def test_prediction_with_named_predictors(rng):
    a, b, y = rng.normal(size=(3, 2, 9))
    fit = mf.fit({"a": a, "b": b}, y)
    assert_close(
        fit.predict({"b": 2, "a": [0, 1, np.nan], "other": "ignored"}),
        fit.coef @ with_ones(np.array([0, 1, np.nan]), 2).T,
    )
    assert_close(fit.predict({"a": a, "b": 2}), (with_ones(a, 2) @ fit.coef[..., None])[..., 0])
    with pytest.raises(ValueError, match=r"lacks the predictors \['b'\]"):
        fit.predict({"a": a})
    with pytest.raises(TypeError, match="must be a mapping"):
        fit.predict(a)
    with pytest.raises(ValueError, match=r"for a fit of shape \(2,\)"):
        fit.predict({"a": np.ones((3, 9)), "b": np.ones(9)})


@pytest.fixture
def grid(rng):
    return mf.fit(np.arange(9), rng.normal(size=(3, 4, 9)), mf.linear() + mf.hinge(4))


@pytest.mark.parametrize(
    "index", [1, (2, -1), (..., 0), slice(1, None), np.eye(3, 4, dtype=bool), ([0, 2], [1, 1]), None]
)
def test_indexing_selects_fits(grid, index):
    chosen, positions = grid[index], np.arange(12).reshape(3, 4)[index]
    assert chosen.shape == np.shape(positions)
    assert_close(chosen.cov, grid.cov.reshape(12, 3, 3)[positions], 1e-14)
    assert_close(chosen.predict([1, 7]), grid.predict([1, 7]).reshape(12, 2)[positions], 1e-14)


def test_an_index_cannot_reach_into_a_fit(grid):
    with pytest.raises(IndexError):
        grid[0, 0, 0]


def test_a_fit_is_an_immutable_pytree_that_pickles(grid):
    assert all(leaf.shape[:2] == (3, 4) for leaf in jax.tree.leaves(grid))
    with pytest.raises(ValueError, match="read-only"):
        grid.coef[0] = 0
    for name in [*(field.name for field in dataclasses.fields(grid)), "note"]:
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(grid, name, None)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(grid)).predict([1, 7]), grid.predict([1, 7]))


def test_a_fit_does_not_keep_the_data_alive(rng):
    x, y = rng.normal(size=9), rng.normal(size=(40_000, 9))
    alive, fit = [weakref.ref(x), weakref.ref(y)], mf.fit(x, y)
    del x, y
    mf.fit([1, 2, 3, 4], [1, 3, 2, 4])  # JAX lets go of what it borrowed at its next call.
    gc.collect()
    assert [reference() for reference in alive] == [None, None] and fit.ok.all()


def test_repr_is_a_short_table(grid):
    assert repr(mf.fit([2, 5, 7, 8], [1, 2, 3, 3])).splitlines() == [
        "Fit: 1 fit, 1 OK",
        "  intercept         x        r2  nobs  status",
        "   0.285714  0.357143  0.974026     4      OK",
    ]
    lines = repr(grid).splitlines()
    assert lines[0] == "Fit: 12 fits of shape (3, 4), 12 OK"
    assert len(lines) == 9 and lines[5] == "..." and lines[-1].startswith("2,3")


def test_settings_for_debugging_change_nothing_and_an_empty_fit_is_quiet():
    with jax.debug_nans(True), jax.disable_jit(), flagged():
        fit = mf.fit([2, 5, 7, 8], [[1, 2, 3, 3], [np.nan] * 4])
    assert_close(fit.coef[:, 1], [5 / 14, np.nan])
    assert np.isnan(fit.bic).tolist() == [False, True]
