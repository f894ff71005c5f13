"""Decay, the ends of windows, durations and calendars."""

from fractions import Fraction

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import manyfit as mf
from manyfit import Status
from tests import exact
from tests.checks import assert_close, flagged, powers

X, Y = np.tile(np.arange(4.0), 300), np.r_[1, 3, 2, 6, np.full(1196, np.nan)]


def exact_window(x, y, ages):
    used = ~np.isnan(y)
    weights = np.array([Fraction(1, 2 ** int(age)) for age in ages[used]])
    return np.array(exact.solve(powers(x[used], 1), exact.rational(y[used]), weights).coef, float)


@pytest.mark.parametrize(
    ("dtype", "weight", "rtol"), [("float64", 1, 1e-10), ("float64", 1e100, 1e-10), ("float32", 1e9, 1e-4)]
)
def test_old_rows_keep_their_relative_weights(dtype, weight, rtol):
    rows = 1200 if dtype == "float64" else 250
    fit = mf.rolling(X[:rows], Y[:rows], halflife=1, weights=np.full(rows, weight), dtype=dtype)[3:]
    assert fit.ok.all() and (fit.nobs == 4).all()
    assert_close(fit.coef, np.tile([13 / 97, 174 / 97], (rows - 3, 1)), rtol)
    assert_close(
        fit.mse, np.full(rows - 3, np.average((Y[:4] - (13 + 174 * X[:4]) / 97) ** 2, weights=2 ** X[:4])), 30 * rtol
    )


@pytest.mark.parametrize("seed", range(3))
def test_decay_over_any_gaps_in_time(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(0, 4, (2, 14))
    times = rng.choice([1, 2, 3, 700, 1100, 5000], 14, p=[0.25, 0.25, 0.2, 0.1, 0.1, 0.1]).cumsum()
    y[5:8] = np.nan
    with flagged():
        fit = mf.rolling(x, y, halflife=1, times=times, weights=np.ones(14))
    for row in range(1, 14):
        assert_close(fit.coef[row], exact_window(x[: row + 1], y[: row + 1], times[row] - times[: row + 1]))
    # Where one or two rows outweigh the rest by far, the residuals are too small to vouch for.
    assert fit.ok[1:].mean() > 0.4 and (fit.status[1:] <= Status.INACCURATE).all()


def test_a_slope_that_only_underflowing_weights_decide_is_not_ok():
    with flagged():
        fit = mf.rolling(np.r_[X[:4], np.zeros(1196)], np.nan_to_num(Y), halflife=1, weights=np.ones(1200))
    assert fit.status[-1] == Status.INACCURATE


HOURS = np.datetime64("2030-01-01T00") + np.arange(200).astype("timedelta64[h]")


@pytest.mark.parametrize(
    ("times", "window"),
    [
        (HOURS, 5 / 24),
        (HOURS.astype("datetime64[ns]"), 5 / 24),
        (HOURS, "5h"),
        (HOURS - HOURS[0], "300 min"),
        (np.arange(200) / 24, 5 / 24),
        (21_915 + np.arange(200) / 24, 5 / 24),
        (2030 + np.arange(200, dtype=np.float32) / 12, 5 / 12),
        (np.arange(200) * 0.1, 0.5),
        (np.arange(200) + 2.0**52, 5),
    ],
)
def test_a_boundary_within_rounding_of_a_row_is_on_it(rng, times, window):
    assert (mf.rolling(*rng.normal(size=(2, 200)), window=window, times=times).nobs[4:] == 5).all()


def test_a_number_beside_dates_is_refused_and_order_counts_rows(rng):
    (x, y), days, shuffled = rng.normal(size=(2, 300)), pd.bdate_range("2030-01-01", periods=300), rng.permutation(300)
    for name in ("window", "halflife"):
        with pytest.raises(TypeError, match=f"{name}='252D'.* order="):
            mf.rolling(x, y, times=days, **{name: 252})
    assert mf.rolling(x, y, window="252D", times=days).nobs[-1] == 180
    fit = mf.rolling(x[shuffled], y[shuffled], window=252, order=days[shuffled])[np.argsort(shuffled)]
    assert (fit.ok == (np.arange(300) >= 251)).all()
    assert_close(fit.coef[-1], np.polyfit(x[-252:], y[-252:], 1)[::-1])


@pytest.mark.parametrize("text", ["3M", "3m", "1Y", "D", "1MS", "2030-01-01"])
def test_text_that_is_no_fixed_duration_is_refused(text):
    with pytest.raises(ValueError, match="which is no duration"):
        mf.fourier(text)


def monthly(calendar):
    time = xr.date_range("2030-01-01", periods=30, freq="MS", calendar=calendar, use_cftime=True)
    return time, np.array([(date - time[12]).days for date in time], float)


@pytest.mark.parametrize("calendar", ["noleap", "360_day", "julian", "standard"])
@pytest.mark.parametrize(
    "knot", [np.datetime64("2031-01-01"), cftime.datetime(2031, 1, 1, calendar="360_day")], ids=str
)
def test_dates_in_a_basis_count_in_the_calendar_of_the_data(calendar, knot):
    time, days = monthly(calendar)
    found = mf.fit_along(xr.DataArray(np.maximum(days, 0), {"time": time}), "time", mf.linear() + mf.hinge(knot))
    assert found.term[-1] == "hinge(x, 2031-01-01)"
    assert_close(found.coef[1:], [0, 1], atol=1e-12)


def test_knots_bounds_and_centres_move_with_the_calendar():
    (time, days), dates = monthly("360_day"), np.array(["2030-01-01", "2031-01-01", "2032-06-01"], "datetime64[D]")

    def basis(low, middle, high, width):
        return mf.spline(knots=[middle], bounds=(low, high), degree=1) + mf.rbf([middle], width)

    assert_close(
        mf.design_matrix(time, basis(*dates, "90D")), mf.design_matrix(days, basis(-360, 0, 510, 90)), atol=1e-14
    )
    with pytest.raises(ValueError, match="2031-01-31.* 360_day"):
        mf.design_matrix(time, mf.hinge(np.datetime64("2031-01-31")))


@pytest.mark.parametrize(("calendar", "year"), [("noleap", 365), ("360_day", 360), ("proleptic_gregorian", 365.2425)])
def test_a_year_is_that_of_the_calendar(calendar, year):
    time, _ = monthly(calendar)
    angle = 2 * np.pi * time.asi8 / 86_400e6 / year
    assert_close(mf.design_matrix(time, mf.fourier("year"))[:, 1:], np.c_[np.cos(angle), np.sin(angle)], atol=1e-12)
    with pytest.raises(TypeError, match="does not hold dates"):
        mf.design_matrix(angle, mf.fourier("year"))


def test_calendars_do_not_mix():
    (time, days), (other, _) = monthly("noleap"), monthly("360_day")
    total = mf.Accumulator().update(time, 2 * days)
    assert_close(total.fit().predict(time[12:14]), [0, 62], atol=1e-10)
    with pytest.raises(TypeError, match="fitted as noleap dates, but holds dates"):
        total.fit().predict(np.datetime64("2031-01-01"))
    with pytest.raises(ValueError, match="360_day date"):
        total.update(other, days)
