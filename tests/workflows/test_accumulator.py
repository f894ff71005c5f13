import json
import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import manyfit as mf
from manyfit import Status
from tests import trials
from tests.checks import assert_close, assert_keeps_promise, each_by_numpy, flagged, gappy_curves, powers, with_ones
from tests.trials import Family

STORED = Path(__file__).with_name("stored")  # Pickles of format 1.


def in_chunks(x, y, weights, basis, rng, **options):
    """Cut at random, fed to several accumulators, and those merged in a random order."""
    edges = np.sort(np.r_[0, rng.integers(0, y.shape[-1], 5), y.shape[-1]])
    parts = [mf.Accumulator(basis, **options)] * 3
    for start, stop in rng.permutation(np.c_[edges[:-1], edges[1:]]):
        k, rows = rng.integers(3), (..., slice(start, stop))
        given = {name: values[rows] for name, values in x.items()}
        parts[k] = parts[k].update(given, y[rows], None if weights is None else weights[rows])
    first, second, third = (pickle.loads(pickle.dumps(part)) for part in parts)
    return third.merge(first).merge(second).fit()


@pytest.mark.parametrize(
    "family", [Family("dates", 2, 16, weighted=True), Family("product", 2, 18, intercept=False)], ids=str
)
def test_chunks_keep_the_promise(family, rng):
    def call(family, x, y, weights):
        a, b = mf.linear(on="a"), mf.linear(on="b")
        basis = mf.poly(2, on="a") if family.kind == "dates" else a + a * b
        return in_chunks({"a": x[..., 0], "b": x[..., -1]}, y, weights, basis, rng, intercept=family.intercept)

    verdict = trials.judge(family, 300, 0, call)
    assert verdict.broken == []
    # Flagged are only those whose noise is from 1e-15 to 1e-10 of the signal, and the worst conditioned.
    assert {status for _, status in verdict.flagged} <= {"INACCURATE"} and len(verdict.flagged) < 45


@pytest.mark.parametrize("ridge", [None, np.linspace(0, 5, 40)])
def test_chunks_agree_with_one_fit(rng, ridge):
    x, y, weights = gappy_curves()
    x, y[0], y[1], y[2, 7], y[3, 3], y[4, 2:], weights[2:4] = x + 2020, np.nan, 0.1, np.inf, 1e17, np.nan, 1
    with flagged():
        fit, wanted = (
            in_chunks({"x": x}, y, weights, mf.poly(2), rng, ridge=ridge),
            mf.fit(x, y, mf.poly(2), weights=weights, ridge=ridge),
        )
    for name in ("status", "nobs", "rank", "coef", "stderr", "r2", "aic", "standardized"):
        assert_close(getattr(fit, name), getattr(wanted, name), 1e-9)
    assert_close(fit.predict(x), wanted.predict(x), 1e-9)


@pytest.mark.parametrize(("scale", "status"), [(1, Status.OK), (1e-6, Status.OK), (1e-90, Status.INACCURATE)])
def test_a_faint_chunk_spoils_only_a_fit_that_is_faint_as_a_whole(rng, scale, status):
    """About its own origin, a single row is nothing but rounding, and powers of that come near underflow."""
    x, y, weights = gappy_curves()
    x, y[:, 0], weights[:, 0] = scale * np.c_[np.full(40, 1e-40), x[:, 1:]], 1e-100, 1
    total = mf.Accumulator(mf.poly(2))
    for rows in (slice(1), slice(1, None)):
        total = total.update({"x": x[:, rows]}, y[:, rows], weights[:, rows])
    with flagged():
        fit = total.fit()
    assert (fit.status == status).all()
    if status == Status.OK:
        used = np.isfinite(y[0]) & (weights[0] > 0)
        assert_keeps_promise(fit[0], powers(x[0, used], 2), y[0, used], weights[0, used])


@pytest.mark.parametrize(("x_scale", "y_scale", "weight"), [(1e-100, 1, 1e-140), (0, 1e-100, 1e-140), (0, 1e-200, 1)])
def test_sums_that_underflow_are_flagged(x_scale, y_scale, weight):
    x, y, weights = gappy_curves()
    with flagged():
        fit = mf.Accumulator(mf.poly(2)).update({"x": x_scale * x}, y_scale * y, weight * weights).fit()
    assert (fit.status == Status.INACCURATE).all()


def test_light_rows_that_alone_set_the_coefficients_of_a_constant_y_are_flagged():
    x, weights = np.r_[1:9, np.zeros(8)], np.repeat([1e-60, 1], 8)
    with flagged():
        assert mf.Accumulator(intercept=False).update(x, np.ones(16), weights).fit().status == Status.INACCURATE


def test_chunks_may_differ_in_unit_and_weights():
    days, y = np.array([0, 1, 3, 7], "timedelta64[D]") + np.datetime64("2031-03-01"), np.array([10, 11, 15, 21.0])
    empty = mf.Accumulator()
    first = empty.update(days[:2], y[:2])
    fit = first.update(days[2:].astype("datetime64[ns]"), y[2:], weights=[1, 1]).fit()
    assert_keeps_promise(fit, powers(days.astype(int), 1), y)
    assert (first.fit().nobs, first.fit().status) == (2, Status.OK)
    with pytest.raises(ValueError, match="the rows so far had the inputs"):
        first.update([1, 2], y[2:])
    with pytest.raises(ValueError, match=r"a batch of \(\), but these have \(2,\)"):
        first.update(days[:2], np.ones((2, 2)))
    with pytest.raises(ValueError, match="different bases or options"):
        mf.Accumulator(mf.poly(2)).merge(first)
    with pytest.raises(ValueError, match="has seen no rows"):
        empty.fit()


@pytest.mark.core
def test_a_pickle_of_the_first_format_opens():
    """It holds the textbook's four points, for a line with a hinge at 6."""
    stored = pickle.loads((STORED / "hinge.pickle").read_bytes())
    x = np.array([2, 5, 7, 8])
    assert_keeps_promise(stored.fit(), np.c_[powers(x, 1), np.maximum(x - 6, 0)], [1, 2, 3, 3])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mf.Accumulator(mf.linear(on="a") + mf.categorical(on="b")), "cannot learn from the data"),
        (lambda: mf.Accumulator(mf.chebyshev(3)), r"chebyshev\(3, bounds="),
        (lambda: mf.Accumulator(loss="absolute"), "keeps no rows"),
        (lambda: mf.Accumulator(weights=[1, 2]), "pass it to update"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_predictors_are_matched_by_name_or_refused(rng):
    a, b, y = rng.normal(size=(3, 9))
    one, other = {"a": a, "b": b}, {"b": b, "a": a}
    named = mf.Accumulator(mf.linear(on="a") + mf.linear(on="b"))
    assert_close(named.update(one, y).merge(named.update(other, y)).fit().coef, each_by_numpy(with_ones(a, b), y))
    with pytest.raises(ValueError, match="order counts"):
        mf.Accumulator().update(one, y).merge(mf.Accumulator().update(other, y))
    with pytest.raises(ValueError, match="but these have"):
        mf.Accumulator().update(one, y).update(one | {"c": y}, y)


@pytest.mark.parametrize("name", ["spline", "dated", "levels"])
def test_released_pickles_give_what_they_gave(name):
    stored, wanted = (
        pickle.loads((STORED / f"{name}.pickle").read_bytes()),
        json.loads((STORED / "expected.json").read_text())[name],
    )
    for accumulator in (stored, pickle.loads(pickle.dumps(stored))):
        fit = accumulator.fit()
        assert (list(fit.names), fit.nobs.tolist()) == (wanted["names"], wanted["nobs"])
        assert_close(fit.coef, wanted["coef"])
        assert_close(fit.rss, wanted["rss"], 1e-9)
    assert_close(stored.merge(stored).fit().coef, wanted["coef"])


def test_functions_that_only_share_a_name_are_not_merged():
    x, y = np.array([2, 5, 7, 8.0]), np.array([1, 2, 3, 3.0])

    def with_term(function):
        return mf.Accumulator(mf.term(function, "f")).update(x, y)

    def with_response(power):
        return mf.Accumulator(response=(lambda v: v**power, lambda v: v ** (1 / power))).update(x, y)

    assert with_term(lambda v: jax.nn.relu(v)).merge(with_term(jax.nn.relu)).fit().nobs == 8
    assert with_response(2).merge(with_response(2)).fit().nobs == 8
    for one, other in [(with_term(jax.nn.relu), with_term(jnp.sin)), (with_response(2), with_response(3))]:
        with pytest.raises(ValueError, match="different bases or options"):
            one.merge(other)
