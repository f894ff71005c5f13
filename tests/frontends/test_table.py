import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf

import manyfit as mf
from tests.checks import assert_close
from tests.conftest import ROOT

KINDS = {
    "pandas": lambda table: table.to_pandas(),
    "pandas on arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "arrow": lambda table: pa.concat_tables([table[:2], table[2:]]),
}
X, Y = [0, 1, 2, 3, 0, 1, 2, 3], [1, 3, 2, 6, 0, 1, 2, 5]
LINES = [[0.9, 1.4], [-0.4, 1.6]]
ZONE = pa.timestamp("us", "Asia/Tokyo")
each_kind = pytest.mark.parametrize("convert", KINDS.values(), ids=KINDS)


def as_arrow(frame):
    return pa.Table.from_pandas(frame) if isinstance(frame, pd.DataFrame) else pa.table(frame)


@each_kind
@pytest.mark.parametrize(
    "x",
    [
        pa.array([*X, None]),
        pa.array([*map(decimal.Decimal, X), None]),
        pa.array([*(86_400_000_000 * day for day in X), None], ZONE),
        pa.array([*X, None], pa.date32()),
        pa.array([*(datetime.timedelta(day) for day in X), None]),
    ],
    ids=lambda x: str(x.type),
)
def test_columns_of_every_type(convert, x):
    fit = mf.fit_table(convert(pa.table({"k": [0] * 4 + [1] * 5, "x": x, "y": [*map(float, Y), 99]})), "y ~ x", "k")
    assert_close(fit.coef, LINES)


@each_kind
@pytest.mark.parametrize(
    "keys",
    [
        pa.array(["b", "a", None]),
        pa.array([2, 1, None]),
        pa.array([True, False, None]),
        pa.array([2, 1, None], ZONE),
        pa.array([2, 1, None], pa.date32()),
        pa.DictionaryArray.from_arrays(pa.array([2, 0, None], pa.int8()), ["a", "ab", "b"]),
    ],
    ids=lambda keys: str(keys.type),
)
def test_a_tidy_frame_of_the_callers_kind(convert, keys):
    table = convert(
        pa.table({"k": keys.take([1] * 4 + [0] * 4 + [2]), "x": [*map(float, X), 1], "y": [*map(float, Y), 9]})
    )
    fit = mf.fit_table(table, "y ~ x", by="k")
    assert type(fit.to_frame()) is type(table)
    tidy = as_arrow(fit.to_frame()).to_pydict()
    assert list(tidy) == ["k", "term", "coef", "stderr", "tvalue", "pvalue", "low", "high", "nobs", "r2", "status"]
    assert tidy["k"] == keys.take([1, 1, 0, 0]).to_pylist()
    assert (tidy["term"], tidy["status"], tidy["nobs"]) == (["intercept", "x"] * 2, ["OK"] * 4, [4] * 4)
    assert_close(tidy["coef"], np.ravel(LINES))
    assert_close(tidy["high"], fit.conf_int()[..., 1].ravel())
    assert_close(fit.predict(table), [*(np.array(LINES) @ [[1] * 4, range(4)]).ravel(), np.nan])


@each_kind
def test_several_keys_and_responses(convert):
    columns = {"status": ["u"] * 8, "k": [10] * 4 + [9] * 4, "x": np.array(X, float), "y": np.array(Y, float)}
    table = convert(pa.table(columns | {"z": [None, *(2 * y for y in Y[1:])]}))
    fit = mf.fit_table(table, "y + z ~ x", by=["status", "k"])
    assert fit.keys.tolist() == [("u", 9), ("u", 10)] and fit.nobs.tolist() == [[4, 4], [4, 3]]
    assert_close(fit.sel(("u", 9)).coef, np.outer([1, 2], LINES[1]))
    tidy = as_arrow(fit.to_frame()).to_pydict()
    assert list(tidy)[:4] == ["status_key", "k", "response", "term"] and tidy["response"] == list("yyzzyyzz")
    assert_close(fit.residuals(table)[4:], np.outer([0.4, -0.2, -0.8, 0.6], [1, 2]))
    assert np.isnan(fit.predict({"status": ["u"], "k": [11], "x": [1.0]})).all()
    assert mf.fit_table(table, "y + z ~ x").sel("z").nobs == 7


def test_a_formula_matches_statsmodels():
    table = pd.read_csv(ROOT / "examples" / "gapminder.csv")
    fit = mf.fit_table(table, "log(lifeExp) ~ log(gdpPercap) * categorical(continent)", weights="pop")
    peer = smf.wls("np.log(lifeExp) ~ np.log(gdpPercap) * C(continent)", table, weights=table["pop"]).fit(method="qr")
    order = [0, 5, 1, 2, 3, 4, 6, 7, 8, 9]
    assert_close(fit.coef, peer.params.iloc[order], 1e-9)
    assert_close(fit.pvalue, peer.pvalues.iloc[order], 1e-8, 1e-300)
    assert_close(fit.residuals(table), table["lifeExp"] - np.exp(peer.fittedvalues), 1e-7)
    assert fit.to_frame()["term"][2] == "continent[Americas]"


def test_categories_keep_their_own_order():
    for order in (pd.Categorical(list("aabb"), list("bca")), pl.Series(list("aabb"), dtype=pl.Enum(list("bca")))):
        assert mf.fit_table({"c": order, "y": [1, 2, 4, 6.0]}, "y ~ c").names == ("intercept", "c[a]")


@each_kind
def test_frames_go_straight_to_fit(convert):
    wide = convert(pa.table({"b": Y[:4], "a": np.array(Y[4:], float)}))
    fit = mf.fit(convert(pa.table({"t": X[:4]})), wide)
    assert (fit.keys.tolist(), fit.names, type(fit.to_frame())) == (["b", "a"], ("intercept", "t"), type(wide))
    assert_close(fit.coef, LINES)
    assert_close(fit.residuals(X[:4], wide)[:, 1], [0.4, -0.2, -0.8, 0.6])
    with pytest.raises(ValueError, match="same columns"):
        mf.fit(wide, wide)


@each_kind
@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ prise", {}, "no column 'prise'; did you mean 'price'"),
        ("y ~ x", {"by": "Price"}, "did you mean 'price'"),
        ("y ~ price", {}, "holds text such as 'n/a'.*wrap it in categorical"),
        ("price ~ x", {}, "column 'price' holds text such as 'n/a'"),
        ("y ~ x", {"by": np.ones(3)}, "name of a column"),
        ("y ~ x", {"intercept": False}, "the formula says it"),
    ],
)
def test_mistakes_are_named(convert, formula, options, message):
    table = convert(pa.table({"x": [1, 2, 3], "y": [1, 2, 4], "price": ["1.5", None, "n/a"]}))
    with pytest.raises((ValueError, TypeError), match=message):
        mf.fit_table(table, formula, **options)


def test_a_model_with_no_predictor_predicts_from_the_keys_alone():
    table = pd.DataFrame({"k": [1, 1, 1, 2], "y": [np.nan, 1, 2, 7]})
    assert_close(mf.fit_table(table, "y ~ 1", by="k").predict(table[["k"]]), [1.5, 1.5, 1.5, 7])


def test_a_level_only_in_dropped_rows_spoils_nothing():
    table = pd.DataFrame({"k": [1, 1, 1, None, 1], "c": list("aabxz"), "y": [1, 9, 4, 5, np.nan]})
    fit = mf.fit_table(table, "sqrt(y) ~ categorical(c)", by="k")
    assert_close(fit.residuals(table), [-3, 5, 0, np.nan, np.nan], atol=1e-12)
    assert fit.plot(table).has_data()


def test_each_response_of_each_group_has_its_own_penalty():
    table = pd.DataFrame({"k": [0] * 4 + [1] * 4, "x": np.array(X, float), "y": np.array(Y, float)}).eval("z = y")
    fit = mf.fit_table(table, "y + z ~ x", by="k", ridge=[0, 5])
    assert_close(fit.coef[..., 1], [[1.4, 0.7], [1.6, 0.8]])
    assert_close(fit.sel(1).residuals(table[4:]), fit.residuals(table)[4:])


def test_keys_of_other_kinds():
    first, second = np.zeros(8, np.uint64), np.arange(8, dtype=np.uint64) // 4
    for by in ({"a": first, "b": second}, pd.MultiIndex.from_arrays([first, second])):
        assert_close(mf.fit(np.array(X, float), np.array(Y, float), by=by).coef, LINES)


@pytest.mark.parametrize(
    "call",
    [
        lambda t: mf.lstsq(t[["x"]][::-1], t["y"]),
        lambda t: mf.fit_table({"x": t["x"], "y": t["y"][::-1]}, "y ~ x"),
        lambda t: mf.fit(t["x"], t["y"], by=t["k"]).predict(t["x"], by=t["k"][::-1]),
        lambda t: mf.fit(t["x"], t["y"], by=t["k"], ridge=pd.Series([1, 2], [1, 2])),
        lambda t: mf.fit(t["x"], t[["y", "k"]]).residuals(t["x"], t[["k", "y"]]),
    ],
)
def test_labels_in_another_order_are_refused(call):
    with pytest.raises(ValueError, match="unequal indexes|but needs|the fits are for"):
        call(pd.DataFrame({"k": [0] * 4 + [1] * 4, "x": np.array(X, float), "y": np.array(Y, float)}))


@pytest.mark.parametrize("kind", ["int8", "category"])
def test_narrow_keys_with_several_responses(rng, kind):
    key, x = np.arange(1000) % 100, rng.normal(size=1000)
    table = pd.DataFrame({"key": pd.Series(key).astype(kind), "x": x, "a": x + key, "b": x - key})
    assert_close(mf.fit_table(table, "a + b ~ x", by="key").predict(table), table[["a", "b"]].to_numpy(), atol=1e-10)
