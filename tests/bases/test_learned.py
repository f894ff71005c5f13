import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import BSpline, CubicSpline

import manyfit as mf
from manyfit import Status
from tests.checks import assert_close, each_by_numpy, flagged, with_ones


def b_splines(x, knots, bounds, degree=3):
    vector = np.r_[[bounds[0]] * (degree + 1), knots, [bounds[1]] * (degree + 1)]
    return BSpline(vector, np.eye(len(vector) - degree - 1), degree)(x)[..., 1:]


def quartiles(x):
    return np.quantile(x, [0.25, 0.5, 0.75]), (x.min(), x.max())


@pytest.mark.parametrize("degree", [1, 3])
def test_b_splines_match_scipy(rng, degree):
    x = rng.lognormal(size=30)
    assert_close(
        mf.design_matrix(x, mf.spline(degree + 3, degree=degree))[:, 1:],
        b_splines(x, *quartiles(x), degree),
        atol=1e-14,
    )
    given = mf.spline(knots=[2, 1, 1], degree=degree, bounds=(0.5, 3))
    assert_close(mf.design_matrix(x, given)[:, 1:], b_splines(x, [1, 1, 2], (0.5, 3), degree), atol=1e-13)


@pytest.mark.parametrize("df", [1, 2, 4])
def test_a_natural_spline_matches_scipy_and_goes_on_straight(rng, df):
    x, y, new = rng.uniform(0, 9, 30), rng.normal(size=30), np.linspace(-3, 12, 30)
    cardinal = CubicSpline(np.quantile(x, np.linspace(0, 1, df + 1)), np.eye(df + 1), bc_type="natural")
    inside = np.clip(new, x.min(), x.max())
    wanted = (cardinal(inside) + cardinal(inside, 1) * (new - inside)[:, None]) @ np.linalg.lstsq(cardinal(x), y)[0]
    assert_close(mf.fit(x, y, mf.spline(df, natural=True)).predict(new), wanted, 1e-9)


def test_a_natural_spline_goes_on_straight_past_a_learned_knot_on_a_bound():
    x, new = np.minimum(np.arange(20.0), 8), np.arange(20.0)
    # The knot frees the curvature at that bound, so the model holds x³ up to there.
    fit = mf.fit(x, [1 + 2 * x, 1 + x**3], mf.spline(df=3, natural=True))
    assert_close(fit.predict(new), np.array([1 + 2 * new, 1 + np.where(new < 8, new**3, 512 + 192 * (new - 8))]))


@pytest.mark.parametrize("natural", [True, False])
@pytest.mark.parametrize("knots", [[0, 3, 5], [3, 5, 8], [0, 3, 8], [0, 0, 3], [3, 8, 8], [0, 0, 0], [8, 8, 8]])
def test_a_line_goes_on_past_knots_on_the_bounds(knots, natural):
    x = np.linspace(-3, 11, 30)
    X, inside = mf.design_matrix(x, mf.spline(knots=knots, bounds=(0, 8), natural=natural)), (x > 0) & (x < 8)
    assert_close(X @ np.linalg.lstsq(X[inside], 1 + 2 * x[inside])[0], 1 + 2 * x)


def test_orthogonal_polynomials_and_bumps(rng):
    x = rng.uniform(3, 7, 30)
    basis = mf.chebyshev(4) + mf.legendre(10, bounds=(2, 8)) + mf.rbf([4, 6], 0.5)
    chebyshev = np.polynomial.chebyshev.chebvander((2 * x - x.min() - x.max()) / np.ptp(x), 4)
    legendre, bumps = np.polynomial.legendre.legvander((x - 5) / 3, 10), np.exp(-2 * (x[:, None] - [4, 6]) ** 2)
    assert_close(mf.design_matrix(x, basis), np.c_[chebyshev, legendre[:, 1:], bumps], atol=1e-13)


def test_knots_are_learned_once_from_the_rows_in_use_and_kept(rng):
    x, y, new = rng.uniform(0, 9, (5, 30)), rng.normal(size=(5, 30)), np.linspace(1, 8, 30)
    x[0, 0], y[0, 0], x[1, 1] = 1e6, np.nan, np.nan
    knots = quartiles(x[~np.isnan(x + y)])
    fit, coef = mf.fit(x, y, mf.spline(6)), each_by_numpy(with_ones(*np.moveaxis(b_splines(x, *knots), -1, 0)), y)
    assert fit.names[1:3] == ("spline(x)[1]", "spline(x)[2]")
    assert_close(fit.coef, coef, 1e-9)
    assert_close(fit[3].predict(new), with_ones(*b_splines(new, *knots).T) @ coef[3], 1e-9)


def test_a_piece_with_no_data_leaves_the_rest_usable(rng):
    x, y = np.tile(np.linspace(0, 9, 30), (2, 1)), rng.normal(size=(2, 30))
    y[0, x[0] > 6] = np.nan
    with flagged():
        fit = mf.fit(x, y, mf.spline(knots=[2, 4, 6]))
    X = with_ones(*b_splines(x[0], [2, 4, 6], (0, 9)).T)
    assert fit.status.tolist() == [Status.RANK_DEFICIENT, Status.OK]
    assert_close(fit.coef[0], [*each_by_numpy(X[:, :-1], y[0]), np.nan], 1e-9)
    assert (np.isnan(fit.predict(x)[0]) == (x[0] > 6)).all()


def test_splines_of_timestamps_and_of_other_columns(rng):
    steps = rng.integers(1, 10**6, 30)
    times = np.datetime64("2030-01-01", "ns") + steps.astype("m8[ns]")
    assert_close(mf.design_matrix(times, mf.spline(6))[:, 1:], b_splines(steps, *quartiles(steps)), atol=1e-10)
    logs = np.log(steps)
    assert_close(
        mf.design_matrix(steps, mf.spline(6).of(mf.log()))[:, 1:], b_splines(logs, *quartiles(logs)), atol=1e-13
    )


def test_traced_predictors_are_learned_too(rng):
    x, c = rng.uniform(0, 9, 30).astype(np.float32), rng.integers(3, size=30)
    basis = mf.spline(6, on="x") + mf.categorical([2, 1, 0], on="c")
    traced = jax.jit(lambda x, c: mf.design_matrix({"x": x, "c": c}, basis))(x, c)
    assert_close(traced, np.c_[np.ones(30), b_splines(x, *quartiles(x)), c == 1, c == 0], atol=1e-5)
    with pytest.raises(TypeError, match="its levels cannot be found"):
        jax.jit(lambda c: mf.design_matrix(c, mf.categorical()))(jnp.arange(3))


KINDS = list("cab") * 10


@pytest.mark.parametrize(
    ("x", "levels", "order", "texts"),
    [
        (KINDS, None, "abc", "abc"),
        (np.array(KINDS), ["b", "c", "a"], "bca", "bca"),
        (pd.Series(pd.Categorical(KINDS, list("czba"))), None, "cba", "cba"),
        ([30.0, -1, 2] * 10, None, "abc", ["-1", "2", "30"]),
        (np.array([2, 0, 1] * 10, "datetime64[D]"), None, "abc", ["1970-01-01", "1970-01-02", "1970-01-03"]),
    ],
)
def test_levels_and_their_order(rng, x, levels, order, texts):
    y = rng.normal(size=30)
    means = np.array([y[np.array(KINDS) == kind].mean() for kind in order])
    fit = mf.fit(x, y, mf.categorical(levels))
    assert fit.names == ("intercept", f"x[{texts[1]}]", f"x[{texts[2]}]")
    assert_close(fit.coef, means - [0, means[0], means[0]])
    assert_close(fit.predict(x), [means[order.index(kind)] for kind in KINDS])


def test_a_level_with_no_data_in_one_fit_leaves_the_rest_usable(rng):
    y, kinds = rng.normal(size=(2, 30)), np.array(KINDS)
    y[0, kinds == "a"] = np.nan
    with flagged():
        fit = mf.fit(kinds, y, mf.categorical())
    b, c = (y[0, kinds == kind].mean() for kind in "bc")
    assert fit.status.tolist() == [Status.RANK_DEFICIENT, Status.OK]
    assert_close(fit.predict(kinds)[0, :3], [c, np.nan, b])
    assert_close(fit.test({"x[c]": 1, "x[b]": -1}).estimate[0], c - b)


def test_missing_and_unseen_levels(rng):
    kinds, y = [None, np.nan, "A", *KINDS[3:]], rng.normal(size=30)
    y[2] = np.nan  # The only row of that level.
    fit = mf.fit(kinds, y, mf.categorical())
    assert (fit.names, fit.nobs, fit.status) == (("intercept", "x[b]", "x[c]"), 27, Status.OK)
    assert np.isnan(fit.residuals(kinds, y)).sum() == 3 and mf.evaluate(fit, kinds, y).nobs == 27
    assert fit.predict("a") == pytest.approx(fit.coef[0])
    for unseen in ("z", ["a", "z"]):
        with pytest.raises(ValueError, match="x holds 'z', which is not among its levels: a, b, c"):
            fit.predict(unseen)
    with pytest.raises(ValueError, match="x holds 'c', which is not among its levels: a, b"):
        mf.fit(KINDS, y, mf.categorical(["a", "b"]))


def test_folds_keep_the_knots_of_the_whole(rng):
    x, y = rng.uniform(0, 9, (5, 30)), rng.normal(size=(5, 30))
    knots, bounds = quartiles(x)
    chosen = mf.select(x, y, [mf.spline(6), mf.spline(knots=knots, bounds=bounds)], mf.KFold(10))
    assert_close(chosen.scores[:, 0], chosen.scores[:, 1], 1e-8)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mf.spline(2), "df must be from 3"),
        (lambda: mf.spline(5, knots=[1]), "give only one"),
        (lambda: mf.spline(knots=[5], bounds=(0, 1)), "within the bounds"),
        (lambda: mf.spline(4, degree=2, natural=True), "is cubic"),
        (lambda: mf.chebyshev(3, bounds=(1, 1)), "low < high"),
        (lambda: mf.rbf([1], 0), "width must be positive"),
        (lambda: mf.categorical(["a", "a"]), "each level once"),
        (lambda: mf.fit(np.arange(5000), np.ones(5000), mf.categorical()), "the limit is 2,000"),
        (lambda: mf.fit(["a", 1], [1, 2], mf.categorical()), "values of one kind"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
