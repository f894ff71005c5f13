"""Labelled input is matched by name, or refused. Answers are checked against plain arrays, or are exact."""

import datetime
import itertools
import pickle
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import manyfit as mf
from tests.checks import assert_close, each_by_numpy, flagged, with_ones

FRAMES = [pd.DataFrame, pl.DataFrame, pa.table]
ROWS = 8


@pytest.mark.parametrize("frame", FRAMES)
def test_a_design_is_read_by_its_column_names(frame):
    a, b = np.array([1.0, 0, 1, 2]), np.array([0.0, 1, 1, 1])
    fit = mf.lstsq(frame({"a": a, "b": b}), a + 100 * b)
    assert fit.names == ("a", "b")
    assert_close(fit.predict(frame({"b": [0.0], "note": ["new"], "a": [1.0]})), [1])
    assert_close(fit.predict(pd.Series({"b": 0.0, "a": 1.0})), 1)
    assert_close(fit.predict(np.array([[0.0, 1]])), [100])
    with pytest.raises(ValueError, match=r"X has the labels \[a, c\], but needs \[a, b\]"):
        fit.predict(frame({"a": [1.0], "c": [0.0]}))


@pytest.mark.parametrize("frame", FRAMES)
def test_an_accumulator_follows_swapped_columns(frame):
    x = np.arange(8.0)
    first = mf.Accumulator(axis=0).update(x[:4], frame({"a": 2 * x[:4], "b": -5 * x[:4]}))
    rest = x[4:], frame({"b": -5 * x[4:], "a": 2 * x[4:]})
    assert_close(pickle.loads(pickle.dumps(first)).update(*rest).fit().coef[:, 1], [2, -5])
    with pytest.raises(ValueError, match="different columns"):
        first.merge(mf.Accumulator(axis=0).update(*rest))
    with pytest.raises(ValueError, match=r"needs \[a, b\]"):
        first.update(x[4:], frame({"a": x[4:], "c": x[4:]}))


def test_the_observations_lie_along_the_dimension_of_x():
    cube = xr.DataArray(np.tile(np.arange(4.0), (4, 1)).T, {"time": np.arange(4.0)}, ("time", "lon"))
    assert_close(mf.fit(cube.time, cube).coef[:, 1], np.ones(4))
    with pytest.raises(ValueError, match="x lies along 'time', which is not the axis of the observations"):
        mf.fit(cube.time, cube, axis=-1)


@pytest.mark.parametrize(
    ("fitted", "given"),
    [(1, "1"), ("1", 1), (np.datetime64("2030-01-01"), "2030-01-01"), ((1, "a"), ("a", 1)), ((1, 2), 1), (1, (1, 2))],
)
def test_keys_of_another_type_are_refused(fitted, given):
    fit = mf.fit([0.0, 1, 2, 3], [1.0, 3, 2, 6], by=[fitted] * 4)
    with pytest.raises(ValueError, match="convert them to that type"):
        fit.predict([1.0], by=[given])


@pytest.mark.parametrize("column", [list, lambda times: pd.Series(times, dtype=object), lambda t: [(k, 1) for k in t]])
def test_the_hour_that_the_clocks_repeat_holds_two_keys(column):
    times = [datetime.datetime(2030, 10, 27, 1, 30, tzinfo=ZoneInfo("Europe/London"), fold=k // 4) for k in range(8)]
    x, y = np.tile(np.arange(4.0), 2), np.array([1.0, 3, 2, 6, -1, -3, -2, -6])
    assert_close(mf.fit(x, y, by=column(times)).coef[:, 1], [1.4, -1.4])


def test_the_levels_of_an_index_are_matched_by_name(rng):
    (x, y), keys = rng.normal(size=(2, 32)), pd.MultiIndex.from_product([[0, 1], [0, 1]], names=["a", "b"])
    by, ridge = keys.repeat(ROWS), pd.Series([0.0, 1, 20, 300], keys)
    fit = mf.fit(x, y, by=by, ridge=ridge.swaplevel().sort_index())
    dx = x.reshape(4, ROWS) - x.reshape(4, ROWS).mean(1, keepdims=True)
    assert_close(fit.coef[:, 1], (dx * y.reshape(4, ROWS)).sum(1) / ((dx * dx).sum(1) + ridge.to_numpy()))
    assert_close(
        fit.residuals(x, y, by=by.swaplevel()), y - fit.coef[:, 0].repeat(ROWS) - fit.coef[:, 1].repeat(ROWS) * x
    )
    with pytest.raises(ValueError, match="must hold the key columns"):
        fit.predict(x, by=by.set_names(["b", "c"]))


@pytest.mark.parametrize("formula", ["y ~ a + x", "y ~ categorical(a, ['p', 'q']) + x"])
def test_a_fit_predicts_the_table_that_it_was_fitted_to(formula):
    table = pd.DataFrame({"a": pd.Categorical(list("ppqqs")), "x": [0, 1, 0, 2, 1], "y": [1, 2, 3, 5, np.nan]})
    fit = mf.fit_table(table, formula)
    assert_close(fit.predict(table), [1, 2, 3, 5, np.nan])
    with pytest.raises(ValueError, match="holds 'z', which is not among its levels"):
        fit.predict(table.assign(a="z"))


def test_contrasts_and_their_values_go_by_name(rng):
    x, y = rng.normal(size=ROWS), pd.DataFrame(rng.normal(size=(ROWS, 2)), columns=["a", "b"])
    fit = mf.fit(x, y)
    found = fit.test(pd.Series({"x": 2.0, "intercept": 0}), pd.Series({"b": 2 * fit.coef[1, 1], "a": 0}))
    assert_close(found.statistic, [fit.tvalue[0, 1], 0], atol=1e-12)
    w = pd.Series({"b": 1.0, "a": 0})
    assert_close(mf.gradient(y, x, w), 2 * y.to_numpy().T @ (y.b.to_numpy() - x))


# Each job takes x, y, weights and a penalty that all have labels, and gives an array.
# A cube's jobs take DataArrays, and a table's take frames and series.
def _in_chunks(x, y, w, ridge, first):
    total = mf.Accumulator(axis=0, ridge=ridge).update(*first[:3])
    return total.update(x, y, w).fit().coef


JOBS = {
    "fit": lambda x, y, w, ridge, _: mf.fit({"x": x}, y, weights=w, ridge=ridge, axis=0).coef,
    "rolling": lambda x, y, w, ridge, _: mf.rolling({"x": x}, y, weights=w, window=ROWS, axis=0).coef[-1],
    "chunks": lambda x, y, w, ridge, first: _in_chunks({"x": x}, y, w, ridge, ({"x": first[0]}, *first[1:])),
    "select": lambda x, y, w, ridge, _: mf.select({"x": x}, y, [mf.linear()], weights=w, axis=0).scores,
    "rule": lambda x, y, w, ridge, _: mf.evaluate(lambda given: given["x"], {"x": x}, y, axis=0).mse,
}
USES = {
    "predict": lambda fit, x, y, w: fit.predict({"x": x}),
    "residuals": lambda fit, x, y, w: fit.residuals({"x": x}, y),
    "leverage": lambda fit, x, y, w: fit.leverage({"x": x}, w),
    "interval": lambda fit, x, y, w: fit.interval({"x": x}, "prediction", weights=w)[0],
    "evaluate": lambda fit, x, y, w: mf.evaluate(fit, {"x": x}, y).mse,
}


def labelled(kind):
    """Every axis has one length, so that no mistake shows in a shape."""
    rng, labels = (
        np.random.default_rng(3),
        {"time": np.arange(ROWS) + 5, "lat": list("abcdefgh"), "lon": np.arange(ROWS) * 2},
    )
    dims = ("time", "lat", "lon")[: 3 if kind == "cube" else 2]
    arrays = [xr.DataArray(rng.uniform(1, 2, [ROWS] * len(dims)), {d: labels[d] for d in dims}, dims) for _ in range(4)]
    arrays[3] = arrays[3].isel(time=0, drop=True)
    return arrays if kind == "cube" else [array.to_pandas() for array in arrays]


def permutations(given, rng):
    """Each is the same data, with one axis shuffled or with its dimensions in another order."""
    if isinstance(given, xr.DataArray):
        yield from (given.transpose(*dims) for dims in list(itertools.permutations(given.dims))[1:])
        yield from (given.isel({dim: rng.permutation(ROWS)}) for dim in given.dims)
    else:
        yield from (given.take(rng.permutation(ROWS), axis) for axis in range(given.ndim))


def assert_no_permutation_matters(job, inputs, wanted, rng, movable):
    assert_close(job(*inputs), wanted)
    matched = 0
    for k in movable:
        for moved in permutations(inputs[k], rng):
            try:
                got = job(*inputs[:k], moved, *inputs[k + 1 :])
            except ValueError as error:
                assert any(cause in str(error) for cause in ("unequal indexes", "the fits are for", "transpose it"))
            else:
                assert_close(got, wanted)
                matched += 1
    assert matched


@pytest.mark.parametrize("kind", ["cube", "table"])
@pytest.mark.parametrize("name", JOBS)
def test_permuted_input_gives_the_same_fits_or_is_refused(rng, kind, name):
    inputs = labelled(kind)
    plain = [given.to_numpy() for given in inputs]
    movable = range(4) if name == "chunks" else (0, 2, 3)  # Elsewhere y sets the layout of the result.
    assert_no_permutation_matters(
        lambda *given: JOBS[name](*given, inputs), inputs, JOBS[name](*plain, plain), rng, movable
    )


@pytest.mark.parametrize("kind", ["cube", "table"])
@pytest.mark.parametrize("name", USES)
def test_permuted_input_to_a_fit_gives_the_same_or_is_refused(rng, kind, name):
    x, y, w, _ = labelled(kind)
    whole = mf.fit({"x": x}, y, weights=w, axis=0)
    fit, inputs = whole[::-1], [given[:, ::-1] if kind == "cube" else given.iloc[:, ::-1] for given in (x, y, w)]
    wanted = USES[name](fit, *(given.to_numpy() for given in inputs))

    def job(x, y, w):
        # With no other input to differ from, rows in another order are simply other rows.
        rows = (x.time if kind == "cube" else x.index).to_numpy()
        return USES[name](fit, x, y, w)[np.argsort(rows)] if name == "predict" else USES[name](fit, x, y, w)

    assert_no_permutation_matters(job, inputs, wanted, rng, range(3))


def test_a_matrix_with_dimensions_goes_by_name(rng):
    x, y, _, _ = labelled("cube")
    X = xr.concat([x * 0 + 1, x], pd.Index(["one", "x"], name="term"))
    wanted = np.moveaxis(each_by_numpy(with_ones(x.to_numpy().T), y.to_numpy().T), 0, 1)
    for moved in [X, X.transpose("lon", "term", "lat", "time"), X.isel(lat=rng.permutation(ROWS))]:
        fit = mf.lstsq(moved, y, axis=0)
        assert fit.names == ("one", "x")
        assert_close(fit.coef, wanted, 1e-9)
        assert_close(fit.predict(moved.isel(term=[1, 0])), wanted[..., 0] + wanted[..., 1] * x.to_numpy())


def test_a_matrix_is_matched_along_a_stacked_dimension(rng):
    x, y = (given.stack(pixel=("lat", "lon")) for given in labelled("cube")[:2])
    X = xr.concat([x * 0 + 1, x], pd.Index(["one", "x"], name="term"))
    fit = mf.lstsq(X.isel(pixel=rng.permutation(ROWS**2)), y, axis=0)
    assert_close(fit.coef, each_by_numpy(with_ones(x.to_numpy().T), y.to_numpy().T), 1e-9)
    with pytest.raises(ValueError, match="X has no columns"):
        mf.lstsq(X.isel(term=[]), y, axis=0)


def test_one_label_of_an_index_serves_as_x():
    dates, y = pd.date_range("2030-01-01", periods=ROWS), np.arange(ROWS) ** 2
    for index in (dates, dates.tz_localize("Asia/Tokyo"), dates - dates[0]):
        fit = mf.fit(index, y)
        assert_close(fit.predict(index[3]), np.polyval(np.polyfit(np.arange(ROWS), y, 1), 3))
    assert_close(mf.fit(dates[:2].repeat(4), y, mf.categorical()).predict(dates[1]), y[4:].mean())


@pytest.mark.parametrize("keys", [lambda table: table[["g"]], lambda table: {"g": table.g}, lambda table: table.g])
def test_keys_in_another_order_are_named_in_the_refusal(rng, keys):
    table = pd.DataFrame(rng.normal(size=(ROWS, 2)), columns=["x", "y"]).assign(g=list("pq") * 4)
    with pytest.raises(ValueError, match="^by.* unequal indexes"):
        mf.fit(table.x, table.y, by=keys(table[::-1]))


def test_windows_refuse_rows_in_another_order(rng):
    x, y = (pd.Series(values) for values in rng.normal(size=(2, ROWS)))
    with pytest.raises(ValueError, match="unequal indexes"):
        mf.rolling(x, y, window=ROWS).predict(x[::-1])
    with pytest.raises(ValueError, match="unequal indexes"):
        mf.rolling(x.to_numpy(), y.to_numpy(), window=3, by=x > 0, order=y[::-1])


def test_several_responses_of_groups_go_by_name(rng):
    table = pd.DataFrame(rng.normal(size=(32, 3)), columns=["x", "u", "v"]).assign(g=list("pq") * 16)
    ridge = pd.DataFrame([[0.0, 1], [20, 300]], ["p", "q"], ["u", "v"])
    with flagged():
        fit = mf.fit_table(table, "u + v ~ x", by="g", ridge=ridge.iloc[::-1, ::-1])
    assert_close(fit.coef, mf.fit_table(table, "u + v ~ x", by="g", ridge=ridge.to_numpy()).coef)
    assert_close(fit.residuals(table, table[["u", "v"]]), fit.residuals(table))
    with pytest.raises(ValueError, match="the fits are for"):
        fit.residuals(table, table[["v", "u"]])


def test_series_in_a_list_meet_the_rows_of_their_own_x():
    x, y = pd.Series([0.0, 1, 2, 3]), pd.Series([1.0, 3, 2, 6])
    assert_close(mf.fit([x, x[::-1]], [y, y[::-1]]).coef[:, 1], [1.4, 1.4])
    for given in (x, [x, x]):
        with pytest.raises(ValueError, match="unequal indexes"):
            mf.fit(given, [y, y[::-1]])
