import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import metrics

import manyfit as mf
from manyfit import Status
from tests.checks import assert_close, each_by_numpy, with_ones

EXPERIENCE, SALARY = [1, 3, 5, 10], [52_000, 61_000, 75_000, 98_000]


def assert_scores(scores, y, predicted):
    wanted = [
        getattr(metrics, name)(y, predicted) for name in ("mean_squared_error", "mean_absolute_error", "r2_score")
    ]
    assert_close([scores.mse, scores.mae, scores.r2], wanted)
    assert_close(scores.rmse, wanted[0] ** 0.5)
    assert scores.nobs == len(y)


@pytest.mark.parametrize(
    "rule", [lambda x: 50_000 + 2_000 * x, lambda x: 60_000 * 1.05**x, lambda x: 100_000 - 5_000 * x]
)
def test_salary_rules(rule):
    assert_scores(mf.evaluate(rule, EXPERIENCE, SALARY), SALARY, rule(np.array(EXPERIENCE)))


def test_a_constant_rule_and_one_in_jax():
    assert_scores(mf.evaluate(lambda x: 70_000, EXPERIENCE, SALARY), SALARY, [70_000] * 4)
    assert_scores(
        mf.evaluate(lambda x: 5e4 * jnp.exp(x / 15), EXPERIENCE, SALARY),
        SALARY,
        5e4 * np.exp(np.array(EXPERIENCE) / 15),
    )


def test_a_fit_on_new_data_with_gaps_along_axis_0(rng):
    x, y, new = np.arange(9.0), *rng.normal(size=(2, 9, 3))
    fit, new_x = mf.fit(x, y, axis=0), np.where(x == 4, np.nan, x + 0.5)
    new[2, 1] = np.nan
    scores = mf.evaluate(fit, new_x, new)
    for k, used in enumerate(~np.isnan(new.T + new_x)):
        assert_scores(
            jax.tree.map(lambda v, k=k: v[k], scores), new[used, k], np.polyval(np.polyfit(x, y[:, k], 1), new_x[used])
        )
    by_function = mf.evaluate(lambda x: fit.coef[:, 0] + fit.coef[:, 1] * x, new_x, new, axis=0)
    assert_close(by_function.mse, scores.mse)


def test_a_rule_that_fails_on_a_row_is_not_let_off():
    scores = mf.evaluate(lambda x: np.where(x > 4, np.nan, x), EXPERIENCE, [SALARY, [1, 3, np.nan, np.nan]])
    assert_close(scores.mae, [np.nan, 0])


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="a fit or a function"):
        mf.evaluate(3, EXPERIENCE, SALARY)
    with pytest.raises(ValueError, match="the rule gave the shape"):
        mf.evaluate(lambda x: x[:, None], EXPERIENCE, SALARY)


@pytest.mark.parametrize(
    ("response", "g", "inverse"),
    [
        ("log", np.log, np.exp),
        ("log10", np.log10, lambda v: 10**v),
        ("sqrt", np.sqrt, np.square),
        ((jnp.log1p, jnp.expm1), np.log1p, np.expm1),
    ],
)
def test_response_fits_on_one_scale_and_predicts_on_the_other(rng, response, g, inverse):
    x, y = np.arange(9.0), rng.uniform(1, 5, (3, 9))
    y[1, 3] = np.nan
    fit, coef = mf.fit(x, y, response=response), each_by_numpy(with_ones(x), g(y))
    assert_close(fit.coef, coef)
    assert_close(fit.predict(x), inverse(coef @ with_ones(x).T))
    assert_close(fit.residuals(x, y), y - inverse(coef @ with_ones(x).T))
    assert_close(fit.mse, np.nanmean((g(y) - coef @ with_ones(x).T) ** 2, 1))


@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
def test_a_value_outside_the_domain_is_never_dropped(convert):
    x, y = np.tile(np.arange(1.0, 10), (4, 1)), np.tile(3 * np.arange(1.0, 10) ** 2, (4, 1))
    y[1, 0], y[2, 0], x[3, 0] = 0, -1, 0
    with pytest.warns(mf.FitWarning, match="3 INVALID"):
        law = mf.power_law(convert(x), convert(y))
    assert law.status.tolist() == [Status.OK] + [Status.INVALID] * 3
    assert_close([law.c0[0], law.c1[0], law.predict(10.0)[0]], [3, 2, 300], 1e-10 if convert is np.asarray else 1e-4)


def test_an_exponential_on_raw_years():
    years = np.arange(2000, 2009)
    growth = mf.exponential(years, 7 * 2.0 ** (years - 2000))
    assert_close([growth.c1, growth.predict(2010)], [2, 7 * 1024])
    assert_close(mf.evaluate(growth, years, 7 * 2.0 ** (years - 2000)).r2, 1)


def test_gradient_through_a_response_with_a_gap(rng):
    x, y = np.arange(9.0), rng.uniform(1, 5, 9)
    y[3] = np.nan
    with jax.enable_x64(True):
        gradient = jax.jit(jax.grad(lambda y: mf.fit(x, y, response="log").coef[1]))(y)
    assert_close(gradient, np.nan_to_num(np.linalg.pinv(with_ones(x) * ~np.isnan(y)[:, None])[1] / y), atol=1e-14)


def test_a_formula_with_no_predictor_is_scored():
    table = {"y": np.array([1.0, 2.0, 6.0])}
    scores = mf.evaluate(mf.fit_table(table, "y ~ 1"), table, table["y"])
    assert scores.nobs == 3 and scores.mse == pytest.approx(14 / 3)
