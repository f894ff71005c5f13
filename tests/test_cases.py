"""Small inputs on which least-squares code commonly goes wrong. Every answer is exact."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import manyfit as mf
from manyfit import Status
from tests.checks import assert_close, assert_keeps_promise, powers

pytestmark = pytest.mark.core

nan = np.nan


@pytest.mark.parametrize("x", [np.arange(5), np.tile(np.arange(5), (3, 1))], ids=["shared", "own"])
def test_a_gap_or_an_empty_series_touches_no_other(x):
    y = np.array([[2, 3, 7, 8, 20], [1, 4, 4, 9, nan], [nan] * 5])
    with pytest.warns(mf.FitWarning, match="1 of 3 fits are not OK: 1 EMPTY"):
        fit = mf.fit(x, y)
    assert_close(fit.coef, [[-1 / 5, 41 / 10], [9 / 10, 12 / 5], [nan, nan]])
    assert fit.status.tolist() == [Status.OK, Status.OK, Status.EMPTY]
    assert fit.nobs.tolist() == [5, 4, 0]
    assert_keeps_promise(fit[0], powers(range(5), 1), y[0])
    assert_keeps_promise(fit[1], powers(range(4), 1), y[1, :4])


def test_zero_weight_drops_even_an_infinity():
    fit = mf.fit([1, 2, 3, 4, 5, 6], [2, 3, 5, 4, np.inf, 9], weights=[1, 1, 1, 1, 0, 1])
    assert_close(fit.coef, [15 / 37, 97 / 74])
    assert (fit.nobs, fit.status) == (5, Status.OK)


def test_weights_are_not_squared():
    assert_close(mf.fit(range(4), [1, 3, 2, 6], weights=[1, 4, 1, 9]).coef, [89 / 82, 131 / 82])


@pytest.mark.parametrize("unit", ["D", "s", "ns"])
def test_a_slope_is_per_day_in_any_unit(unit):
    dates = np.array(["2031-03-01", "2031-03-02", "2031-03-04", "2031-03-08"], f"datetime64[{unit}]")
    assert_close(mf.fit(dates, [10, 11, 15, 21]).coef[1], 37 / 23)


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_timestamps_are_not_taken_for_a_constant(dtype):
    fit = mf.fit((1_900_000_000_000 + 60_000 * np.arange(6)).astype(dtype), [5, 7, 8, 12, 13, 15])
    assert_close(fit.coef, [-455999966 / 7, 3 / 87500])
    assert fit.ok


@pytest.mark.parametrize(("convert", "dtype"), [(np.asarray, "float64"), (jnp.asarray, "float32")])
def test_single_precision_keeps_a_plain_line(convert, dtype):
    x = np.arange(4000, dtype=np.float32)
    fit = mf.fit(convert(x), convert(2 * x + 5))
    assert fit.coef.dtype == dtype
    assert_keeps_promise(fit, powers(x, 1), 2 * x + 5, dtype=dtype)
    assert fit.sigma == 0


def test_dependent_columns_are_nan_and_the_rest_survives():
    a, c = np.array([1, 2, 3, 5, 8]), np.array([1, 0, 2, 1, 1])
    x, y = {"a": a, "b": 2 * a, "c": c}, 1 + a + 3 * c
    with pytest.warns(mf.FitWarning, match="RANK_DEFICIENT"):
        fit = mf.fit(x, y)
    assert (fit.status, fit.rank) == (Status.RANK_DEFICIENT, 3)
    assert_close(fit.coef, [1, nan, nan, 3])
    assert_close(fit.predict(x), y)


def test_a_constant_y_is_not_significant():
    fit = mf.fit(range(10), [0.1] * 10)
    assert (fit.coef.tolist(), fit.stderr.tolist(), fit.status) == ([0.1, 0], [0, 0], Status.OK)
    assert np.isnan([fit.r2, *fit.pvalue]).all()


def test_r2_without_an_intercept_is_uncentred():
    fit = mf.fit([1, 2, 3, 4], [3, 4, 4, 6], intercept=False)
    assert_close(fit.coef, [47 / 30])
    assert_close(fit.r2, 2209 / 2310)


def test_a_column_of_rounding_error_is_dependent():
    with pytest.warns(mf.FitWarning):
        fit = mf.fit(range(8), [5, 3, 1, 2, 6, 2, 0, 4], mf.fourier(period=4, order=2))
    assert_close(fit.coef, [23 / 8, 5 / 2, -1 / 4, 1 / 8, nan])
    assert fit.status == Status.RANK_DEFICIENT


def test_gradient_is_finite_on_tied_singular_values():
    slope = jax.grad(lambda x: mf.fit(x, jnp.array([1.0, 2, 4, 7])).coef[1])
    assert_close(slope(jnp.array([-1.0, -1, 1, 1])), [3 / 8, 5 / 8, -7 / 8, -1 / 8], 1e-5)
