"""What the data determine survives, and the rest is NaN."""

import jax
import numpy as np
import pandas as pd
import pytest

import manyfit as mf
from manyfit import Status
from tests import exact
from tests.checks import assert_close, flagged, powers

nan = np.nan


@pytest.mark.parametrize("intercept", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_small_integer_designs_match_rational_arithmetic(rng, intercept):
    """Few rows and few distinct values make every kind of dependence, at several scales and offsets."""
    X = rng.integers(0, 3, (400, 8, 3)) * rng.choice([1, 1, 2**-20, 3000], (400, 1, 3)) + rng.choice(
        [0, 2000], (400, 1, 3)
    )
    X[::4, :, 2] = 2 * X[::4, :, 0] - 3 * X[::4, :, 1] * (X[::4, :, 1].min(1, keepdims=True) >= 0)
    y = np.where(np.arange(8) < rng.integers(1, 9, (400, 1)), rng.integers(-9, 9, (400, 8)), nan)
    with flagged():
        fit = mf.lstsq(X, y, intercept=intercept)
    assert (fit.status == Status.RANK_DEFICIENT).sum() > 150
    for k, used in enumerate(~np.isnan(y)):
        design = np.column_stack([np.ones(8), X[k]])[used, 1 - intercept :]
        truth = exact.solve(exact.rational(design), exact.rational(y[k, used]))
        assert fit.rank[k] == truth.rank
        assert np.isnan(fit.coef[k]).tolist() == [value is None for value in truth.coef]
        if truth.centred:
            assert max(exact.overshoot(truth, fit.coef[k], fit.sigma[k], fit.stderr[k])) <= 1


def test_one_row_and_a_constant_x():
    x = np.array([[3, nan, nan, nan], [0, nan, nan, nan], [5, 5, 5, 5], [0.1 + 0.2, 0.3, 0.3, 0.3]])
    with flagged():
        fit = mf.fit(x, [1, 2, 3, 6])
    assert (fit.status == Status.RANK_DEFICIENT).all() and fit.rank.tolist() == [1] * 4
    assert_close(fit.coef, [[nan, nan], [1, nan], [nan, nan], [nan, nan]])
    assert_close(fit.predict(x[:, :1])[:, 0], [1, 1, 3, 3])
    assert np.isnan(fit.predict(7)).all()
    assert_close(fit.sigma, [nan, nan, np.std([1, 2, 3, 6], ddof=1), np.std([1, 2, 3, 6], ddof=1)])


def test_as_many_rows_as_columns_is_ok_but_has_no_sigma():
    fit = mf.fit([1, 3, nan, nan], [2, 8, 0, 0])
    assert (fit.status, fit.dof, fit.rss) == (Status.OK, 0, 0)
    assert_close(fit.coef, [-1, 3])
    assert np.isnan(fit.sigma) and np.isnan(fit.stderr).all()


@pytest.mark.parametrize(("offset", "shift", "known"), [(0, 0, True), (2000, 0, True), (0, 3, False), (1e9, 3, False)])
def test_dependence_to_within_rounding(rng, offset, shift, known):
    a, c, y = rng.normal(size=(3, 8))
    X = np.column_stack([a + offset, 0.1 * (a + offset) + shift, c])
    with flagged():
        fit = mf.lstsq(X, y, intercept=True)
    wanted = np.linalg.lstsq(np.column_stack([np.ones(8), a, c]), y)[0]
    wanted[0] -= offset * wanted[1]
    assert (fit.status, fit.rank) == (Status.RANK_DEFICIENT, 3)
    assert_close(fit.coef, [wanted[0] if known else nan, nan, nan, wanted[2]], 1e-5 if offset > 1e6 else 1e-9)


@pytest.mark.parametrize("solver", ["cholesky", "qr", "gd"])
def test_every_solver_reports_the_rank(solver):
    with flagged():
        fit = mf.fit([0, 0, 0, 0], [1, 2, 3, 6], solver=solver)
    assert (fit.status, fit.rank) == (Status.RANK_DEFICIENT, 1)
    assert_close(fit.coef, [3, nan])


@pytest.mark.parametrize("intercept", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_svd_gives_the_minimum_norm(rng, intercept):
    X, y = rng.integers(-5, 5, (40, 6, 4)) * [1, 8, 1, 0.25], rng.normal(size=(40, 6))
    X[::2, :, 3], y[::3, 2:] = X[::2, :, 0] - X[::2, :, 1], nan
    with flagged():
        fit = mf.lstsq(X, y, solver="svd", intercept=intercept)
    full = np.concatenate([np.ones((40, 6, 1)), X], -1)[..., 1 - intercept :]
    for k, used in enumerate(~np.isnan(y)):
        coef, _, rank, _ = np.linalg.lstsq(full[k, used], y[k, used])
        assert_close(fit.coef[k], coef, atol=1e-11)
        assert fit.rank[k] == rank and fit.ok[k] == (rank == len(coef))
    assert_close(fit.predict(X), (full @ fit.coef[..., None])[..., 0], atol=1e-10)


def test_a_deficient_shared_design_is_factored_once_for_all(rng):
    x, y = np.repeat([0.0, 2000, 2001], 3), rng.normal(size=(100, 9))
    y[7], y[8, 0], y[9] = 0.1, nan, 1 + x
    with flagged():
        fit = mf.fit(x, y, mf.poly(3))
    assert (fit.status == Status.RANK_DEFICIENT).all() and (fit.rank == 3).all()
    assert np.isnan(fit.coef[:, 1:]).all() and (fit.sigma[[7, 9]] == 0).all()
    assert_close(fit.predict([0, 2000, 2001]), np.nanmean(y.reshape(100, 3, 3), -1), atol=1e-9)
    truth = exact.solve(powers(x, 3), exact.rational(y[0]))
    assert max(exact.overshoot(truth, fit.coef[0], fit.sigma[0], fit.stderr[0])) <= 1
    # Ordinary series all hold one factor: a broadcast array, whose stride along the fits is 0.
    with flagged():
        whole = mf.fit(x, rng.normal(size=y.shape), mf.poly(3))
    factors = [leaf for leaf in jax.tree.leaves(whole) if leaf.shape == (100, 4, 4)]
    assert factors and all(factor.strides[0] == 0 for factor in factors)


UNITS = np.arange(31, 61, dtype=np.float32)
PRICE = np.round(2.99 * UNITS.astype(float), 2).astype(np.float32) / UNITS


@pytest.mark.parametrize(
    "fit",
    [
        lambda: mf.fit(PRICE, UNITS),
        lambda: mf.fit(PRICE, UNITS, mf.log()),
        lambda: mf.fit(PRICE, UNITS, by=np.zeros(30)),
        lambda: mf.rolling(PRICE, UNITS, window=30)[-1],
        lambda: mf.Accumulator().update(PRICE, UNITS).fit(),
        lambda: mf.lstsq(pd.DataFrame({"one": np.ones(30), "price": PRICE}), UNITS),
        lambda: mf.fit(np.float16(89.7 / UNITS) * UNITS.astype(np.float16), UNITS, dtype="float32"),
    ],
    ids=["line", "log", "group", "window", "chunk", "mixed frame", "float16"],
)
def test_noise_follows_the_precision_that_a_column_came_in(fit):
    with flagged():
        fit = fit()
    assert np.ptp(PRICE) > 0 and (fit.status == mf.Status.RANK_DEFICIENT).all() and np.isnan(fit.coef[..., 1]).all()


def test_the_same_numbers_in_float64_are_data():
    assert mf.fit(PRICE.astype(float), UNITS).ok and mf.fit(UNITS + 1950, PRICE, mf.poly(4)).ok


@pytest.mark.parametrize("offset", [0, 1e6, 1e9])
@pytest.mark.parametrize("shift", [0, 3])
def test_a_column_of_ones_is_as_open_as_an_intercept(rng, offset, shift):
    a, (c, y) = offset + rng.integers(0, 9, 30) / 4, rng.normal(size=(2, 30))
    X = np.c_[np.ones(30), a, a / 8 + shift, c]
    with flagged():
        for fit in (mf.lstsq(X, y), mf.lstsq(X, y, by=np.zeros(30))):
            assert np.isnan(fit.coef).ravel().tolist() == [shift > 0, True, True, False]
