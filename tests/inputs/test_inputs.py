"""Whatever holds the numbers, they arrive with all their digits."""

import datetime
from decimal import Decimal
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import manyfit as mf
from manyfit import Status
from tests import exact
from tests.checks import assert_close, assert_keeps_promise, flagged, powers

X = np.array([1, 2, 4, 5, 7, 11])
Y = np.array([3, 1, 4, 9, 5, 12])
KEPT = [0, 1, 3, 4, 5]


@pytest.mark.parametrize(
    "dtype", ["i1", "u1", "i2", "u4", "i8", "u8", "f2", "f4", ">f8", ">i4", "g", jnp.bfloat16, object]
)
def test_every_real_dtype(dtype):
    fit = mf.fit(X.astype(dtype), Y.astype(dtype))
    assert fit.coef.dtype == np.float64
    assert_keeps_promise(fit, powers(X, 1), Y)


def test_booleans_decimals_and_fractions():
    assert_keeps_promise(mf.fit(X > 4, [Decimal(int(v)) for v in Y]), powers(1 * (X > 4), 1), Y)
    assert_keeps_promise(mf.fit([Fraction(int(v), 4) for v in X], Y), powers(X / 4, 1), Y)


@pytest.mark.parametrize(
    ("dtype", "offset"), [(np.int64, 2**62), (np.int64, -(2**63)), (np.uint64, 2**64 - 99), (object, 10**20)]
)
def test_integers_beyond_a_float(dtype, offset):
    x, y = (np.array([offset + int(v) for v in values], dtype) for values in (X, Y))
    fit = mf.fit(x, y)
    assert_keeps_promise(fit, powers(x, 1), y)
    assert_close(fit.residuals(x, y), Y - np.polyval(np.polyfit(X, Y, 1), X))


def test_integers_that_span_the_whole_range():
    x = np.array([-(2**63) + 1, 2**63 - 1, 2**63 - 5, 2**63 - 9, 2**62, 7])
    assert_keeps_promise(mf.fit(x, Y), powers(x, 1), Y)


def test_a_list_of_long_integers_with_a_gap():
    x = [2**60 + int(v) for v in X]
    assert_keeps_promise(mf.fit([*x[:2], np.nan, *x[3:]], Y), powers(x, 1)[KEPT], Y[KEPT])


@pytest.mark.parametrize(
    ("dtype", "days_per_tick"),
    [
        ("M8[W]", 7),
        ("M8[15m]", Fraction(1, 96)),
        ("M8[ns]", Fraction(1, 86_400 * 10**9)),
        ("m8[ms]", Fraction(1, 86_400_000)),
    ],
)
def test_times_count_in_days(dtype, days_per_tick):
    ticks = X + (2**60 if dtype == "M8[ns]" else 3000)
    times = ticks.astype(dtype)
    times[2] = "NaT"
    assert_keeps_promise(mf.fit(times, Y), powers(exact.rational(ticks) * days_per_tick, 1)[KEPT], Y[KEPT])


def test_months_have_their_real_lengths():
    months = np.datetime64("2030-01") + X.astype("m8[M]")
    assert_keeps_promise(mf.fit(months, Y), powers(months.astype("M8[D]").astype(int), 1), Y)


def test_python_and_pandas_dates_are_taken_in_utc():
    utc = np.datetime64("2030-01-01", "us") + X * np.timedelta64(1, "h")
    zone = datetime.timezone(datetime.timedelta(hours=5))
    local = [time.replace(tzinfo=datetime.UTC).astimezone(zone) for time in utc.tolist()]
    for x in (utc.tolist(), local, pd.Series(local)):
        assert_keeps_promise(mf.fit(x, Y), powers(exact.rational(utc.view(np.int64)) / (86_400 * 10**6), 1), Y)


def test_durations_as_y():
    fit = mf.fit(X, Y.astype("m8[h]"))
    assert_keeps_promise(fit, powers(X, 1), exact.rational(Y) / 24)


def with_gap(values, gap):
    return [*values[:2].tolist(), gap, *values[3:].tolist()]


@pytest.mark.parametrize(
    "gappy",
    [
        lambda v: with_gap(v, None),
        lambda v: with_gap(v, np.ma.masked),
        lambda v: pd.Series(with_gap(v, None), dtype="Int64"),
        lambda v: np.array(with_gap(v, pd.NA), object),
        lambda v: np.ma.masked_equal(with_gap(v, -999), -999),
        lambda v: np.ma.masked_invalid(with_gap(v, np.inf)),
        lambda v: [np.ma.masked_equal(with_gap(v, -999), -999)],
    ],
    ids=["None", "masked constant", "nullable", "NA", "masked integers", "masked infinity", "list of masked"],
)
@pytest.mark.parametrize("where", ["x", "y", "weights"])
def test_missing_is_missing(gappy, where):
    arguments = {"x": X, "y": Y, "weights": X + 1}
    fit = mf.fit(**arguments | {where: gappy(arguments[where])})
    assert_keeps_promise(fit[0] if fit.shape else fit, powers(X[KEPT], 1), Y[KEPT], X[KEPT] + 1)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("where", ["x", "y"])
def test_a_rare_gap_in_dates_is_not_overlooked(rng, shared, where):
    """Too rare for a look at a few fits to find it."""
    ticks = {"x": np.tile(X, (200, 1)), "y": rng.integers(0, 50, (200, 6))}
    given = {name: values.astype("M8[D]") for name, values in ticks.items()}
    given[where][0 if where == "x" and shared else 1, 2] = "NaT"
    fit = mf.fit(given["x"][0] if shared else given["x"], given["y"])
    assert_keeps_promise(fit[1], powers(X[KEPT], 1), ticks["y"][1, KEPT])


@pytest.mark.parametrize(
    ("x_scale", "y_scale", "w_scale"),
    [(1e-150, 1e-150, 1e150), (1e150, 1e150, 1e150), (1e-150, 1e150, 1), (1e150, 1e-150, 1e-150), (1, 1e-150, 1e-150)],
)
def test_extreme_magnitudes(x_scale, y_scale, w_scale):
    x, y, weights = X * x_scale, Y * y_scale, (X + 1) * w_scale
    assert_keeps_promise(mf.fit(x, y, weights=weights), powers(x, 1), y, weights)


def test_extreme_magnitudes_in_powers():
    for scale in (1e-150, 1e150):
        x, y = X * scale, Y * scale
        assert_keeps_promise(mf.fit(x, y, mf.poly(2)), powers(x, 2), y)


@pytest.mark.parametrize("exponents", [[30, 0, 0, 0, 0, 0], [-15, 15, 0, -9, 3, 12], [0, -30, -30, -30, 0, -30]])
def test_weights_over_many_decades(exponents):
    weights = 10.0 ** np.array(exponents)
    assert_keeps_promise(mf.fit(X + 2000.0, Y, weights=weights), powers(X + 2000, 1), Y, weights)


def test_bad_numbers_flag_their_own_fit():
    x, y, weights = (np.tile(values.astype(float), (6, 1)) for values in (X, Y, X + 1))
    x[1, 2], y[2, 2], weights[3, 2], weights[4, 2], weights[5] = np.inf, -np.inf, -1, np.inf, 0
    with pytest.warns(mf.FitWarning, match="5 of 6 fits are not OK: 1 EMPTY, 4 INVALID") as caught:
        fit = mf.fit(x, y, weights=weights)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert fit.status.tolist() == [Status.OK, *[Status.INVALID] * 4, Status.EMPTY]
    assert all(
        np.isnan(values[1:]).all() for values in (fit.coef, fit.stderr, fit.cov, fit.r2, fit.rss, fit.predict(X))
    )
    assert_keeps_promise(fit[0], powers(X, 1), Y, X + 1)


def test_numpy_input_changes_no_flag_and_gives_numpy():
    fit = mf.fit(X, Y)
    assert not jax.config.jax_enable_x64
    assert all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(fit))


def test_float32_on_request_keeps_its_promise_on_raw_input():
    x = X * 60_000 + 1.9e12
    fit = mf.fit(x, Y + 1e9, dtype="float32")
    assert fit.coef.dtype == np.float32
    assert_keeps_promise(fit, powers(x, 1), Y + 1e9, dtype="float32")


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_float32_flags_what_is_out_of_its_range(scale):
    with flagged():
        assert not mf.fit(X * 60_000 + 1.9e12, Y * scale, dtype="float32").ok


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"y": Y + 0j}, TypeError, "y is complex"),
        ({"x": X.astype(str)}, TypeError, "x holds text such as '1'"),
        ({"x": {"age": [1, None, "3", 4, 5, 6]}}, TypeError, r"x\['age'\] holds text such as '3'"),
        ({"y": {"a": Y}}, TypeError, "only x may be a mapping"),
        ({"y": [[1, 2], [3]]}, ValueError, "y has series of unequal length"),
        ({"y": 3.0}, ValueError, r"y has shape \(\)"),
        ({"y": np.ones((6, 2))}, ValueError, "pass axis=0"),
        ({"x": np.ones((6, 2))}, ValueError, "mapping of names to columns, or use mf.lstsq"),
        ({"x": np.ones((2, 6)), "y": np.ones((3, 6))}, ValueError, "do not broadcast"),
        ({"x": np.ones((6, 2)), "y": np.ones((6, 2, 2)), "axis": 0}, ValueError, "laid out like y"),
        ({"x": {}}, ValueError, "at least one name"),
        ({"x": pd.Series(X), "y": pd.Series(Y)[::-1]}, ValueError, "unequal indexes"),
        ({"weights": [1, 2]}, ValueError, "weights of shape .* has 2 rows"),
        ({"weights": X.astype("M8[D]")}, TypeError, "weights must be numbers"),
        ({"axis": 1}, ValueError, "axis=1 is out of range"),
        ({"intercept": "no"}, TypeError, "True or False"),
        ({"intercept": False, "basis": mf.poly(0)}, ValueError, "no columns"),
        ({"solver": "lu"}, ValueError, "solver must be one of"),
        ({"dtype": "float16"}, ValueError, "dtype must be"),
        ({"device": "abacus"}, ValueError, "device='abacus' is not available"),
        ({"y": jnp.ones(6), "dtype": "float64"}, ValueError, "needs jax_enable_x64"),
    ],
)
def test_mistakes_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        mf.fit(**{"x": X, "y": Y} | arguments)


def test_lstsq_names_a_wrong_design():
    with pytest.raises(ValueError, match="use mf.fit"):
        mf.lstsq(X, Y)
    with pytest.raises(ValueError, match="no columns"):
        mf.lstsq(np.ones((6, 0)), Y, intercept=True)
    with pytest.raises(ValueError, match="transpose"):
        mf.lstsq(np.ones((2, 6)), Y)
