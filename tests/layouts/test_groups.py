import datetime

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import manyfit as mf
from manyfit import Status
from manyfit.runtime import cutting, programs
from manyfit.runtime.operands import Operand
from tests import trials
from tests.checks import assert_close, assert_keeps_promise, each_by_numpy, flagged, gappy_curves, powers, with_ones
from tests.trials import Family


def as_table(*arrays):
    """The series of (fits, rows) as the groups of a shuffled table. The rows of each keep their order."""
    fits, rows = arrays[0].shape[:2]
    keys = np.random.default_rng(0).permutation(np.arange(fits).repeat(rows))
    order = np.argsort(np.argsort(keys, kind="stable"))
    return keys, *(None if a is None else a.reshape(fits * rows, *a.shape[2:])[order] for a in arrays)


@pytest.mark.parametrize(
    "family",
    [Family("dates", 2, 16, weighted=True), Family("ones", 3, 14, intercept=False, dtype="float32")],
    ids=str,
)
def test_groups_keep_the_promise(family):
    def call(family, *arrays):
        keys, *columns = as_table(*arrays)
        return trials.call(family, *columns, by=keys)

    verdict = trials.judge(family, 300, 0, call)
    assert (verdict.broken, verdict.flagged) == ([], [])


@pytest.mark.parametrize(
    ("options", "statistics"),  # The statistics are those that hold under the options; the rest are NaN.
    [
        pytest.param({}, ("stderr", "aic"), id="plain"),
        pytest.param({"ridge": np.linspace(0, 9, 40)}, (), id="ridge"),
        pytest.param({"lasso": 3}, (), id="lasso"),
        pytest.param({"loss": mf.Quantile(0.3)}, (), id="loss"),
        pytest.param({"cov": mf.NeweyWest(2)}, ("stderr", "aic"), id="cov"),
    ],
)
def test_a_group_is_as_a_series(options, statistics):
    x, y, weights = gappy_curves()
    y[1], y[2], y[3, 2], weights[3, 2] = np.nan, 0.1, np.inf, 1
    keys, long_x, long_y, long_weights = as_table(x, y, weights)
    with flagged():
        wanted = mf.fit(x, y, mf.poly(2), weights=weights, **options)
        fit = mf.fit(long_x, long_y, mf.poly(2), weights=long_weights, by=keys, **options)
    for name in ("status", "nobs", "rank", "coef", "rss", "sigma", "r2", "standardized", *statistics):
        assert np.isfinite(getattr(wanted, name)[4:]).all(), name  # Or else NaN would be compared with NaN.
        assert_close(getattr(fit, name), getattr(wanted, name), 1e-7, 1e-12)
    for name in {"stderr", "aic"} - set(statistics):
        assert np.isnan(getattr(fit, name)[4:]).all(), name
    if not options:
        for method, more in [("predict", ()), ("residuals", (y,)), ("leverage", (weights,))]:
            _, of_series, *long = as_table(getattr(wanted, method)(x, *more), *more)
            assert_close(getattr(fit, method)(long_x, *long, by=keys), of_series, 1e-9, 1e-12)
        assert_close(fit.interval(long_x, by=keys)[1], as_table(wanted.interval(x)[1])[1], 1e-9)


def test_one_huge_group_among_many_tiny_ones(rng):
    keys = rng.permutation(np.r_[np.zeros(300_000, int), np.arange(1, 4001).repeat(4)])
    x = 1e6 + rng.integers(0, 1000, len(keys)) / 10
    y = np.where(x > 1e6 + 50, 0.3, 0.1) + (keys > 0) * rng.normal(size=len(keys))
    fit = mf.fit(x, y, by=keys)
    # Few distinct values make the worst case for a running sum, and a short exact one.
    distinct, first, counts = np.unique(x[keys == 0], return_index=True, return_counts=True)
    exact = trials.exact.solve(powers(distinct, 1), *map(trials.exact.rational, (y[keys == 0][first], counts)))
    assert_close(fit.coef[0], np.array(exact.coef, float), 1e-12)
    assert_keeps_promise(fit.sel(4000), powers(x[keys == 4000], 1), y[keys == 4000])


DAY = datetime.datetime(2030, 1, 1)


@pytest.mark.parametrize(
    ("first", "second", "missing", "convert"),
    [
        ("007", "7", None, list),
        ("", "b", np.nan, list),
        (-(2**62), 2**62, None, list),
        (-0.5, 2.0, np.nan, np.array),
        (False, True, None, lambda keys: pd.array(keys, "boolean")),
        (2**53, 2**53 + 1, None, lambda keys: pd.Series(keys, dtype="Int64")),
        (("a", 2), ("a", 10), None, list),
        (DAY, DAY.replace(second=1), None, lambda keys: np.array(keys, "datetime64[ns]")),
    ],
)
def test_keys_of_any_kind(first, second, missing, convert):
    keys = convert([second, first, missing, first, second, first])
    x, y = np.arange(6.0), np.array([1, 2, 50, 3, 9, 7.0])
    with flagged():
        fit = mf.fit(x, y, by=keys)
    assert len(fit.keys) == 2 and fit.nobs.tolist() == [3, 2]
    assert_close(fit.sel(second).coef, [1, 2])
    assert_close(fit.predict(x, by=keys), [1, 1.5, np.nan, 4, 9, 6.5])
    assert_close(fit[1:].predict(x, by=keys), [1, np.nan, np.nan, np.nan, 9, np.nan])


@pytest.mark.parametrize(("capacity", "block"), [(64, 64), (64, 8)])
def test_chunks_cover_each_span_once(rng, capacity, block):
    lent = [Operand(np.zeros(1), (1,), 0)]
    for rows in range(400):
        start, stop = np.sort(rng.choice([0, rows, *rng.integers(0, rows + 1, 2)], 2))
        chunks = cutting.segment_sum_chunks(slice(start, stop), capacity, block, lent, rows)
        assert np.r_[tuple(chunks)].tolist() == list(range(start, stop))
        assert max(chunk.stop - chunk.start for chunk in chunks) <= capacity


def test_what_is_compiled_ahead_for_short_groups_is_what_they_need(monkeypatch):
    stages, compiled = set(), programs.compiled
    monkeypatch.setattr(programs, "compiled", lambda own, *more: stages.update(own) or compiled(own, *more))
    with flagged():
        mf.fit(np.arange(101.0), np.sin(np.arange(101.0)), by=np.arange(101) // 100)
    assert [stage.kernel.__name__ for stage in stages].count("accumulate") == 1


def test_no_rows_or_no_keys():
    assert mf.fit([], [], by=[]).coef.shape == mf.fit([1.0, 2], [1.0, 3], by=[None, None]).coef.shape == (0, 2)


@pytest.mark.core
def test_flights(reference_data):
    table, wanted = (
        pd.read_parquet(reference_data("flights.parquet")),
        pd.read_csv(reference_data("flights.expected.csv")),
    )
    with pytest.warns(mf.FitWarning, match="512 RANK_DEFICIENT, 6 EMPTY"):
        fit = mf.fit_table(table, "arr_delay ~ dep_delay + distance", by="tailnum")
    assert [*map(list, (fit.keys, fit.nobs, fit.rank))] == [list(wanted[name]) for name in ("tailnum", "nobs", "rank")]
    assert_close(fit.coef, wanted[list(fit.names)], 1e-10, 1e-14)
    assert_close(fit.stderr, wanted[[f"{name}_se" for name in fit.names]], 1e-9)


@pytest.mark.parametrize("criterion", ["loo", mf.Forward(2)])
def test_workflows_by_group(criterion):
    x, y, weights = gappy_curves()
    keys, long_x, long_y, long_weights = as_table(x, y, weights)
    wanted = mf.select(x, y, mf.poly(2), criterion, ridges=[0, 30], weights=weights)
    chosen = mf.select(long_x, long_y, mf.poly(2), criterion, ridges=[0, 30], weights=long_weights, by=keys)
    assert_close(chosen.scores, wanted.scores, 1e-8)
    assert_close(chosen.predict(long_x, by=keys), as_table(wanted.predict(x))[1], 1e-8)
    assert_close(mf.evaluate(chosen, long_x, long_y, by=keys), mf.evaluate(wanted, x, y), 1e-8)
    assert_close(mf.evaluate(np.sin, long_x, long_y, by=keys), mf.evaluate(np.sin, x, y))


def test_traced_groups_have_gradients():
    keys, x = np.array([1, 0, 1, 0, 0, 1, 0]), np.array([1, 0, 2, 1, 2, 4, 3.0])
    slopes = jax.grad(lambda y: mf.fit(x, y, by=keys).coef[0, 1])(jnp.sin(x))
    assert_close(slopes[keys == 0], each_by_numpy(with_ones(x[keys == 0]), np.eye(4))[:, 1], 1e-5)
    assert not slopes[keys == 1].any()


def test_keys_label_the_results():
    with flagged():
        fit = mf.fit([0, 1, 0, 1, 5.0], [1, 3, 0, 1, 2.0], by=["north", "north", "\x1b[2Jx", "\x1b[2Jx", "lone"])
    assert fit.status.tolist() == [Status.OK, Status.RANK_DEFICIENT, Status.OK]
    assert fit[fit.ok].keys.tolist() == ["\x1b[2Jx", "north"]
    assert "north" in repr(fit) and "\x1b" not in repr(fit) + fit.summary()
    with pytest.raises(KeyError, match="did you mean 'north'"):
        fit.sel("North")
    with pytest.raises(TypeError, match="pass by="):
        fit.predict([1, 2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mf.fit([1, 2], [1, 2], by=[1, 1, 2]), "by has 3 keys"),
        (lambda: mf.fit([1, 2], [[1, 2]] * 2, by=[1, 1]), "y must have that shape"),
        (lambda: mf.fit([[1, 2]] * 3, [1, 2], by=[1, 1]), "must be single columns"),
        (lambda: mf.fit([1, 2], [1, 2], by="store"), "one key for each row"),
        (lambda: mf.fit([1, 2], [1, 2], by=["a", 1]), "values of one kind"),
        (lambda: mf.fit([1, 2], pd.Series([1, 2]), by=pd.Series([1, 1], [1, 0])), "unequal indexes"),
        (lambda: jax.jit(lambda keys: mf.fit([1, 2], [1, 2], by=keys).coef)(np.ones(2)), "concrete keys"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


A, B, X = mf.categorical([0, 1], False, on="a"), mf.categorical([0, 1, 2], False, on="b"), mf.linear(on="x")


@pytest.mark.parametrize(
    ("basis", "intercept"),
    [(A * B, False), (A * X + mf.linear(on="b") * X, False), (A * X, True)],
    ids=["cells", "raw", "slopes"],
)
def test_a_group_is_fitted_as_its_rows_are_alone(rng, basis, intercept):
    """Half of the groups lack a cell, and some have little else."""
    a, b, x = rng.integers(2, size=(300, 20)), rng.integers(3, size=(300, 20)), rng.integers(3, size=(300, 20)) / 10
    y = np.where(rng.random(x.shape) < rng.choice([0, 0.5, 0.8], (300, 1)), np.nan, rng.normal(size=x.shape))
    y[::2][(a == 1)[::2] & ((b == 2) | (x > 0))[::2]] = np.nan
    columns, order = {"a": a, "b": b, "x": x}, rng.permutation(y.size)
    table = {name: values.ravel()[order] for name, values in columns.items()}
    with flagged():
        alone = mf.fit(columns, y, basis, intercept=intercept)
        groups = mf.fit(table, y.ravel()[order], basis, intercept=intercept, by=order // 20)
        chunks = mf.Accumulator(basis, intercept=intercept).update(columns, y).fit()
    whole = mf.design_matrix(columns, basis, intercept=intercept)
    design = np.where(np.isnan(y)[..., None], 0, whole)
    assert (alone.rank == np.linalg.matrix_rank(design)).all() and not alone.ok[::2].any() and alone.ok.any()
    for fit in (groups, chunks):
        assert (fit.status == alone.status).all() and (fit.rank == alone.rank).all()
        assert_close(fit.coef, alone.coef, 1e-9, 1e-12)
    is_known = abs(whole @ np.linalg.pinv(design) @ design - whole).max(-1) < 1e-9
    assert (np.isfinite(alone.predict(columns)) == is_known)[alone.nobs > 0].all()
    assert_close(groups.predict(table, by=order // 20), alone.predict(columns).ravel()[order], 1e-9, 1e-12)
