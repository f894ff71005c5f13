import itertools
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd
import pytest

import manyfit as mf
from manyfit import Status, tuning
from manyfit.layouts import segments
from manyfit.results.deferred import Deferred
from manyfit.solvers.qr.solve import QR
from tests.checks import assert_close, assert_keeps_promise, flagged, powers

ROWS = 256
LAG = np.arange(ROWS)[:, None] - np.arange(ROWS)


@pytest.fixture
def deferring(monkeypatch):
    """Leave all but the coefficients and statuses for later, as a call with many windows does."""
    monkeypatch.setattr(tuning, "DEFERRED_WINDOWS", 1)


@pytest.fixture(params=["at once", "deferred"])
def either_way(request):
    if request.param == "deferred":
        request.getfixturevalue("deferring")


def hard_series(seed, series=3):
    """Prices on raw timestamps, with gaps, spikes, an infinity and a stale stretch."""
    rng = np.random.default_rng(seed)
    x = 1.7e9 + 60.0 * rng.integers(1, 4, (series, ROWS)).cumsum(-1)
    y = 1e6 + rng.normal(size=x.shape).cumsum(-1)
    y[rng.random(y.shape) < 0.1], y[0, 30:100], y[1, 150:200] = np.nan, np.nan, 1e6 + 0.1
    y[0, 130], y[1, 40], y[2, 200], x[2, 90] = 1e17, -1e12, np.inf, 1e11
    return x, y, rng.uniform(0.5, 2, x.shape)


def assert_agrees_with_separate_fits(fit, x, y, weights, in_window, least=3, **options):
    """`in_window` is (windows, rows): each row's weight in each window."""
    with flagged():
        wanted = mf.fit(
            x[..., None, :], y[..., None, :], mf.poly(2), weights=weights[..., None, :] * in_window, **options
        )
    is_short = (wanted.nobs < least) & (wanted.status < Status.INVALID)
    assert (fit.status == np.where(is_short, Status.EMPTY, wanted.status)).all() and (fit.nobs == wanted.nobs).all()
    assert np.isnan(fit.coef[is_short]).all()
    fit, wanted = fit[~is_short], wanted[~is_short]
    factorization, estimate = wanted._solution
    allowed = 2e-10 * np.fmax(abs(wanted.coef), 3e-4 * estimate.total_norm[:, None] * factorization.unit_stderr)
    assert (np.isnan(fit.coef) == np.isnan(wanted.coef)).all() and not (abs(fit.coef - wanted.coef) > allowed).any()
    assert_close(fit.rss, wanted.rss, 4e-9)
    return fit, wanted


@pytest.mark.parametrize(("window", "is_merged"), [(50, False), (77, False), (200, False), (230, True), (None, True)])
def test_windows_by_count_agree_with_separate_fits(monkeypatch, window, is_merged, either_way):
    if is_merged:  # As much longer windows go.
        monkeypatch.setattr(tuning, "MOST_OVERLAP", 1)
    x, y, weights = hard_series(window or 0)
    with flagged():
        fit = mf.rolling(x, y, mf.poly(2), window=window, min_rows=3, weights=weights)
    fit, wanted = assert_agrees_with_separate_fits(fit, x, y, weights, (LAG >= 0) & ((window or ROWS) > LAG))
    assert_close(fit.stderr, wanted.stderr, 2e-9)
    assert_close(fit.aic, wanted.aic, 1e-8)


@pytest.mark.parametrize(("window", "halflife"), [(20, None), (None, 9), (30, 8)])
def test_groups_of_unsorted_times_with_ties_and_decay(rng, window, halflife, either_way):
    x, y, weights = (array[0] for array in hard_series(1))
    keys, hours = np.where(rng.random(ROWS) < 0.02, np.nan, rng.integers(2, size=ROWS)), rng.integers(0, 40, ROWS) * 1.0
    hours[5] = np.nan
    times, age = np.datetime64("2030-01-01", "ns") + pd.to_timedelta(hours, "h").to_numpy(), hours[:, None] - hours
    spans = {"window": window and np.timedelta64(window, "h"), "halflife": halflife and f"{halflife}h"}
    with flagged():
        fit = mf.rolling(x, y, mf.poly(2), times=times, by=keys, weights=weights, **spans)
    in_window = (keys[:, None] == keys) & (age >= 0) & (age < (window or 99))
    assert_agrees_with_separate_fits(fit, x, y, weights, np.where(in_window, 0.5 ** (age / (halflife or np.inf)), 0))
    assert not halflife or np.isnan([fit.sigma, fit.aic, fit.pvalue[:, 0]]).all()


def test_decay_by_rows_with_a_penalty_for_each_series():
    (x, y, weights), ridge = hard_series(2), np.array([[0], [3], [1e4]])
    x = (x - 1.7e9) / 1e3
    with flagged():
        fit = mf.rolling(x, y, mf.poly(2), halflife=20, weights=weights, ridge=ridge)
    assert_agrees_with_separate_fits(fit, x, y, weights, np.where(LAG >= 0, 0.5 ** (LAG / 20), 0), ridge=ridge)


def test_a_penalty_for_each_row_along_another_axis(rng):
    x, y, ridge = rng.uniform(1, 2, (3, 60, 2))
    dx, dy = x[-50:] - x[-50:].mean(0), y[-50:]
    slopes = mf.rolling(x, y, window=50, axis=0, ridge=ridge).coef[-1, :, 1]
    assert_close(slopes, (dx * dy).sum(0) / ((dx * dx).sum(0) + ridge[-1]))


@pytest.mark.parametrize(("window", "times"), [(None, None), (85, None), (85, np.arange(90))])
def test_decay_with_no_weights_and_a_transform(rng, window, times):
    (x, y), lag = rng.uniform(1, 3, (2, 90)), LAG[1:90, :90]
    fit = mf.rolling(x, y, mf.log(), halflife=12, window=window, times=times, min_rows=2)
    roots = np.where((lag >= 0) & (lag < (window or 90)), 0.5 ** (lag / 24), 0)
    assert_close(fit.coef[1:], [np.polyfit(np.log(x), y, 1, w=w)[::-1] for w in roots], 1e-9)


@pytest.mark.parametrize("window", [3, 47])
def test_series_long_enough_to_be_read_in_place(rng, window, deferring):
    x, y = rng.normal(size=(2, 3 * 50_021 + 1))[:, 1:].reshape(2, 3, -1)
    dx, dy = (v - v.mean(-1, keepdims=True) for v in np.lib.stride_tricks.sliding_window_view([x, y], window, -1))
    fit = mf.rolling(x, y, window=window)[:, window - 1 :]
    np.testing.assert_allclose(fit.coef[..., 1], (dx * dy).sum(-1) / (dx * dx).sum(-1), 1e-10, 1e-12)
    np.testing.assert_allclose(fit.r2, (dx * dy).sum(-1) ** 2 / (dx * dx).sum(-1) / (dy * dy).sum(-1), 0, 1e-9)


@pytest.mark.parametrize("window", [365, 1000])
def test_long_windows_over_one_x(rng, window, deferring):
    x, y = np.arange(1100.0), rng.normal(size=(3, 1100)).cumsum(1)
    fit = mf.rolling(x, y, window=window)
    for stop in range(window, 1101, 49):
        coef, rss, *_ = np.polyfit(x[stop - window : stop], y[:, stop - window : stop].T, 1, full=True)
        assert_close(fit.coef[:, stop - 1], coef[::-1].T)
        assert_close(fit.rss[:, stop - 1], rss)


def test_expanding_windows_keep_the_promise_through_many_merges(rng):
    x = 1.7e9 + 60.0 * rng.integers(1, 4, (2, 2300)).cumsum(-1)
    y, weights = 1e6 + rng.normal(size=x.shape).cumsum(-1), rng.uniform(0.5, 2, x.shape)
    fit = mf.rolling(x, y, mf.poly(2), weights=weights)
    for k, stop in itertools.product(range(2), (130, 2017, 2300)):
        assert_keeps_promise(fit[k, stop - 1], powers(x[k, :stop], 2), y[k, :stop], weights[k, :stop])


@pytest.mark.parametrize(("window", "halflife"), [(None, None), (150, None), (None, 40)])
def test_merged_windows_in_doubt_agree_with_separate_fits(monkeypatch, rng, window, halflife):
    monkeypatch.setattr(tuning, "LEAST_SAVING", -np.inf)  # As in much longer series, ...
    monkeypatch.setattr(tuning, "SEGMENTS_BYTES", 2**17)  # ... which go in several parts.
    x, y, weights = hard_series(4)
    y += 100 * (x - 1.7e9)
    x[1, :150], times = x[1, 0], rng.permutation(ROWS)
    x, y, weights, age = x[:, times], y[:, times], weights[:, times], times[:, None] - times
    with flagged():
        fit = mf.rolling(x, y, mf.poly(2), window=window, halflife=halflife, times=times, weights=weights)
    in_window = np.where((age >= 0) & (age < (window or ROWS)), 0.5 ** (age / (halflife or np.inf)), 0)
    fit, wanted = assert_agrees_with_separate_fits(fit, x, y, weights, in_window)
    assert_close(fit.r2, wanted.r2, 0, 1e-9)


def test_near_perfect_expanding_windows_read_each_row_a_few_times(monkeypatch, rng):
    accumulate, read = segments.accumulate_exactly, []
    monkeypatch.setattr(
        segments, "accumulate_exactly", lambda *given: read.append(given[3].sizes.sum()) or accumulate(*given)
    )
    monkeypatch.setattr(QR, "kernel", None)
    x = 1.7e9 + 60.0 * rng.integers(1, 4, (3, 3000)).cumsum(-1)
    y, weights = x / 60 + rng.normal(size=x.shape), rng.uniform(0.5, 2, x.shape)
    fit = mf.rolling(x, y, mf.poly(2), weights=weights)
    assert x.size // 2 < sum(read) < 3 * x.size
    for k, stop in [(0, 1501), (2, 3000)]:
        assert_keeps_promise(fit[k, stop - 1], powers(x[k, :stop], 2), y[k, :stop], weights[k, :stop])


def test_expanding_windows_past_a_long_tie_in_time(rng):
    x, y = rng.normal(size=(2, 1500))
    times = np.r_[:500, np.full(300, 500), 501:1201]
    fit = mf.rolling(x, y, times=times)
    for row, stop in [(499, 500), (500, 800), (800, 801), (1499, 1500)]:
        assert_keeps_promise(fit[row], powers(x[:stop], 1), y[:stop])


def test_deferred_statistics_are_those_of_the_rows_as_they_were(rng, deferring):
    x, y = rng.normal(size=(2, 90, 2))
    y[20:80, 0], y[5, 1] = 3 * x[20:80, 0], np.inf
    with flagged():
        wanted, fit = mf.fit(x[-47:], y[-47:], axis=0), mf.rolling(x, y, window=47, axis=0)
    x[:], data = np.nan, weakref.ref(x.base)
    del x, y
    assert data() is None and isinstance(fit._at_hand, Deferred)
    assert_close(fit.coef[70, 0], [0, 3], 1e-10, 1e-14)
    with ThreadPoolExecutor(2) as pool:
        stderr, stored = (task.result() for task in [pool.submit(lambda: fit.stderr), pool.submit(pickle.dumps, fit)])
    assert_close(stderr[-1], wanted.stderr)
    assert fit.rss[70, 0] == 0 and fit.status[50, 1] == Status.INVALID and np.isnan(fit.rss[50, 1])
    assert b"Deferred" not in stored and (pickle.loads(stored).status == fit.status).all()
    assert jax.tree.structure(fit) == jax.tree.structure(jax.tree.map(np.copy, fit))


def test_statistics_are_those_of_a_term_as_it_was(rng, deferring):
    (x, y), scale = rng.normal(size=(2, 30)), np.array([2.0])
    fit = mf.rolling(x, y, mf.term(lambda v: (v * scale).sum(), "scaled"), window=9)
    scale[:] = 5
    assert_close(fit.stderr[-1, 1], np.polyfit(2 * x[-9:], y[-9:], 1, cov=True)[1][0, 0] ** 0.5)


def test_long_series_in_any_order_with_a_penalty_for_each_row(rng):
    (x, y), ridge, order = rng.normal(size=(2, 2, 40_000)), rng.uniform(1, 2, (2, 40_000)), rng.permutation(40_000)
    dx, dy = (v - v.mean(-1, keepdims=True) for v in np.lib.stride_tricks.sliding_window_view([x, y], 50, -1))
    # Where the first two rows tie, the windows are not those of a count.
    for rows, first in itertools.product((np.arange(40_000), order), (0, 1)):
        fit = mf.rolling(x[:, rows], y[:, rows], window=50, times=np.maximum(rows, first), ridge=ridge[:, rows])
        slopes = fit.coef[:, np.argsort(rows)[51:], 1]
        wanted = (dx * dy).sum(-1) / ((dx * dx).sum(-1) + ridge[:, 49:])
        np.testing.assert_allclose(slopes, wanted[:, 2:], 1e-10, 1e-12)


@pytest.mark.core
def test_a_spike_haunts_no_later_window():
    y = np.array([1, 2, 1e17, 4, 6, 5, 9, 8, 12, 11])
    fit = mf.rolling(range(10), y, window=4)
    assert_close(fit.coef[-4:, 1], [7 / 5, 1, 2, 1])
    assert fit.status.tolist() == [Status.EMPTY] * 3 + [Status.OK] * 7
    assert_keeps_promise(fit[4], powers(range(1, 5), 1), y[1:5])


def test_later_rows_change_not_one_bit():
    x, y, weights = hard_series(3)
    later = np.where(np.arange(ROWS) > 140, 1e9, y)
    with flagged():
        fits = [mf.rolling(x, v, mf.poly(2), window=77, min_rows=3, weights=weights)[:, :141] for v in (y, later)]
    assert_close(fits[0].coef, fits[1].coef, 0)


def test_each_row_is_predicted_from_its_own_window(rng):
    x, y = np.arange(10.0), rng.normal(size=(10, 2))
    fit = mf.rolling(x, pd.DataFrame(y), window=4)
    wanted = np.array(
        [[np.nan] * 2] * 3 + [np.polyval(np.polyfit(x[k - 3 : k + 1], y[k - 3 : k + 1], 1), k) for k in range(3, 10)]
    )
    assert fit.shape == (10, 2)
    assert_close(fit.predict(x), wanted)
    assert_close(fit[:, 1].residuals(x, y[:, 1]), (y - wanted)[:, 1])
    assert_close(fit[-1].predict([9, 9, 9])[:, 0], wanted[-1])


def test_only_windows_after_the_start_warn():
    with pytest.warns(mf.FitWarning, match="4 of 10 fits are not OK: 4 EMPTY"):
        mf.rolling(np.arange(10.0), [1, 3, 2, 5, np.nan, 4, 7, 6, 9, 8], window=4)
    assert mf.rolling([], [], window=4).shape == mf.rolling([], [], window=4, ridge=2).shape == (0,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 0}, "window must be from 1"),
        ({"window": np.timedelta64(3, "D")}, "times= must hold dates"),
        ({"window": np.nan, "times": range(4)}, "a finite number or a duration"),
        ({"halflife": np.timedelta64(3, "D")}, "times= must hold dates"),
        ({"window": 2, "min_rows": 3}, "min_rows must be from 0 to 2"),
        ({"window": 2, "times": [1, 2]}, "one value for each of the 4 rows"),
        ({"halflife": 2, "cov": "hc0"}, "cannot be combined with halflife="),
        ({"basis": mf.spline(4)}, r"cannot learn from the data.*spline\(knots="),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mf.rolling(range(4), [1, 3, 2, 5], **options)


def test_tracers_are_refused():
    with pytest.raises(TypeError, match="concrete arrays"):
        jax.jit(lambda y: mf.rolling(range(4), y, window=2).coef)(np.ones(4))


def test_keys_that_fill_a_narrow_type_and_no_keys_at_all():
    x, keys = np.arange(384.0), (np.arange(384) % 128).astype(np.int8)
    assert_close(mf.rolling(x, x * x, window=2, by=keys).coef[128:, 1], 2 * x[128:] - 128)
    assert mf.rolling([], [], window=4, by=np.arange(0)).shape == (0,)


@pytest.mark.parametrize("options", [{"cov": "hc0"}, {"halflife": 2}])
def test_rows_with_no_time_have_no_window(options):
    with flagged():
        fit = mf.rolling(np.arange(4.0), [1, 3, 2, 5], window=2, times=np.full(4, np.nan), **options)
    assert (fit.status == Status.EMPTY).all() and np.isnan(fit.stderr).all()


@pytest.mark.parametrize(("groups", "rows"), [(2, 103), (7, 100), (2, 3)])
@pytest.mark.parametrize("by_time", [False, True])
def test_sorted_groups_of_one_size(rng, groups, rows, by_time, either_way):
    (x, y), (keys, times) = rng.normal(size=(2, groups * rows)), np.divmod(np.arange(groups * rows), rows)
    fit = mf.rolling(x, y, window=3, min_rows=3, by=keys, times=times if by_time else None)
    wanted = [np.polyfit(x[k - 2 : k + 1], y[k - 2 : k + 1], 1)[::-1] for k in np.flatnonzero(times >= 2)]
    assert_close(fit.coef[times >= 2], wanted, 1e-9)
    assert (fit.nobs == np.minimum(times + 1, 3)).all()


def test_a_fit_of_jax_arrays_is_the_same_wherever_it_is_first_read(rng, deferring):
    x, y = rng.normal(size=(2, 90, 2))
    with jax.enable_x64(True):
        fit = mf.rolling(jax.numpy.asarray(x), jax.numpy.asarray(y), window=47, axis=0)
    jax.jit(lambda: fit.nobs)()
    assert_close(np.asarray(fit.coef)[-1, 0], np.polyfit(x[-47:, 0], y[-47:, 0], 1)[::-1])
