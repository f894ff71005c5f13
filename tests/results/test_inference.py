import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import manyfit as mf
from tests import exact
from tests.checks import assert_close, flagged, gappy_curves, powers, with_ones
from tests.conftest import ROOT

COVARIANCES = {
    "classical": ("classical", {}),
    **{name: (name, {"cov_type": name.upper()}) for name in ("hc0", "hc1", "hc2", "hc3")},
    "newey-west": (mf.NeweyWest(3), {"cov_type": "HAC", "cov_kwds": {"maxlags": 3, "use_correction": False}}),
}


@pytest.mark.parametrize("name", COVARIANCES)
def test_statistics_match_statsmodels_with_weights_and_gaps(name):
    (cov, options), (x, y, weights) = COVARIANCES[name], gappy_curves()
    fit = mf.fit(x, y, mf.poly(2), weights=weights, cov=cov)
    vector, matrix, new, new_weights = [1, -2, 0.5], [[0, 1, 1], [1, 0, -3]], x[0] + 0.3, 1 + np.arange(30.0)
    t, f = fit.test(vector, 0.4), fit.test(matrix, [1, -1])
    ours = {
        "bse": fit.stderr,
        "tvalues": fit.tvalue,
        "pvalues": fit.pvalue,
        "fvalue": fit.fvalue,
        "f_pvalue": fit.f_pvalue,
        "rsquared_adj": fit.adj_r2,
    }
    band, reach = (
        np.stack(ends, -1) for ends in (fit.interval(new), fit.interval(new, "prediction", 0.9, new_weights))
    )
    for k in range(8):
        used = ~np.isnan(y[k]) & (weights[k] > 0)
        peer = sm.WLS(y[k, used], with_ones(x[k], x[k] ** 2)[used], weights[k, used]).fit(use_t=True, **options)
        for attribute, values in ours.items():
            assert_close(values[k], getattr(peer, attribute), 1e-9)
        assert_close(fit.cov[k], peer.cov_params(), 1e-9)
        assert_close(fit.conf_int(0.9)[k], peer.conf_int(0.1), 1e-9)
        their_t, their_f = peer.t_test((vector, 0.4)), peer.f_test((matrix, [1, -1]))
        assert_close([part[k] for part in t], np.ravel([their_t.effect, *their_t.tvalue, [their_t.pvalue]]), 1e-9)
        assert_close([f.statistic[k], f.pvalue[k]], [their_f.fvalue, their_f.pvalue], 1e-9)
        assert_close(f.estimate[k], matrix @ peer.params, 1e-9)
        predicted = peer.get_prediction(with_ones(new, new**2), weights=new_weights)
        assert_close(band[k], predicted.conf_int(), 1e-9)
        assert_close(reach[k], predicted.conf_int(obs=True, alpha=0.1), 1e-9)


@pytest.mark.parametrize("cov", ["classical", "hc1"])
@pytest.mark.parametrize("has_ones", [True, False])
def test_f_without_an_intercept(rng, has_ones, cov):
    X, y = rng.normal(2, size=(30, 3)), rng.normal(1, size=30)
    X[:, 1] = 1 if has_ones else X[:, 1]
    fit, peer = mf.lstsq(X, y, cov=cov), sm.OLS(y, X).fit(use_t=True, **COVARIANCES[cov][1])
    assert_close([fit.fvalue, fit.f_pvalue, fit.adj_r2], [peer.fvalue, peer.f_pvalue, peer.rsquared_adj], 1e-9)


def test_gapminder_matches_statsmodels():
    table = pd.read_csv(ROOT / "examples" / "gapminder.csv").pivot(index="country", columns="year", values="lifeExp")
    years, y = table.columns.to_numpy(), table.to_numpy()
    fit, peers = mf.fit(years, y), [sm.OLS(series, with_ones(years)).fit(method="qr") for series in y]
    assert_close(fit.pvalue, [peer.pvalues for peer in peers], 1e-9)
    assert_close(fit.conf_int(), [peer.conf_int() for peer in peers], 1e-9)
    assert_close(fit.f_pvalue, [peer.f_pvalue for peer in peers], 1e-9)


@pytest.mark.parametrize("cov", ["classical", "hc3"])
def test_intervals_cover_as_often_as_they_claim(rng, cov):
    fits, rows = 20_000, 30 if cov == "classical" else 300
    x = rng.uniform(-1, 1, (fits, rows))
    y = 1 + 2 * x + rng.normal(size=x.shape) * (1 if cov == "classical" else 0.2 + 2 * x**2)
    y[rng.random(y.shape) < rng.uniform(0, 0.5, (fits, 1))] = np.nan

    def share(ends, truth):
        return np.mean((ends[0] < truth) & (truth < ends[1]))

    fit = mf.fit(x, y, cov=cov)
    covered = [share(fit.conf_int()[:, 1].T, 2), share(fit.interval(0.5), 2)]
    if cov == "classical":
        covered.append(share(fit.interval(0.5, "prediction"), 2 + rng.normal(size=fits)))
    else:
        assert share(mf.fit(x, y).conf_int()[:, 1].T, 2) < 0.9
    assert covered == pytest.approx([0.95] * len(covered), abs=0.006)  # Four standard errors.


def test_a_rank_deficient_fit_tests_what_its_data_determine(rng):
    a, c, y = rng.normal(size=(3, 30))
    with flagged():
        fit = mf.lstsq(np.stack([a, 2 * a, c], -1), y, cov="hc1")
    peer = sm.OLS(y, np.stack([a, c], -1)).fit(use_t=True, cov_type="HC1")
    assert_close(fit.pvalue, [np.nan, np.nan, peer.pvalues[1]], 1e-9)
    assert_close(fit.test({"x0": 1, "x1": 2}), [peer.params[0], peer.tvalues[0], peer.pvalues[0]], 1e-9)
    assert_close([fit.fvalue, fit.f_pvalue], [peer.fvalue, peer.f_pvalue], 1e-9)
    assert np.isnan([*fit.test("x0"), *fit.test([1, 1, 0])]).all()
    low, _ = fit.interval([[1, 2, 0], [1, 0, 0]])
    assert_close(low, [peer.conf_int()[0, 0], np.nan], 1e-9)


def test_contrasts_keep_their_digits_on_raw_timestamps(rng):
    t, y = 1.7e9 + np.arange(30.0), rng.normal(size=30)
    fit, truth = mf.fit(t, y, mf.poly(2)), exact.solve(powers(t, 2), exact.rational(y))
    assert_close(fit.test(["x", "x^2"]).statistic, float((truth.centred - truth.rss) / 2 / (truth.rss / 27)), 1e-9)
    contrast = [1, t[0], t[0] ** 2]
    assert_close(fit.test(contrast).estimate, float(exact.rational(contrast) @ truth.coef), 1e-9)


def test_a_contrast_that_follows_from_others_adds_nothing():
    x, y, weights = gappy_curves()
    fit, rows = mf.fit(x, y, mf.poly(2), weights=weights), [[1, -1, 0], [0, 1, -1], [1, 0, -1]]
    assert_close(fit.test(rows, [1, 2, 3]).pvalue, fit.test(rows[:2], [1, 2]).pvalue)
    assert_close(fit.test("x", fit.coef[:, 1]).statistic, np.zeros(len(y)), atol=1e-12)
    with pytest.raises(ValueError, match="their values do not"):
        fit.test(rows, [1, 2, 4])


@pytest.mark.parametrize("cov", ["classical", "hc3"])
def test_nothing_is_significant_without_residuals(cov):
    x, y, weights = (array[:4] for array in gappy_curves())
    y[0], y[1], y[2, 3:], y[3], weights[:] = 0.1, 1 + x[1], np.nan, np.nan, 1
    y[2, :3] = 1, 5, 2
    with flagged():
        fit = mf.fit(x, y, mf.poly(2), weights=weights, cov=cov)
    assert (fit.stderr[:2] == 0).all() and np.isnan(fit.conf_int()[2:]).all()
    for statistic in (fit.tvalue, fit.pvalue, fit.fvalue, fit.f_pvalue, fit.test([1, -2, 0.5]).pvalue):
        assert np.isnan(statistic).all()


def test_a_row_that_stands_alone_has_no_jackknife_variance(rng):
    X, y = rng.normal(size=(30, 3)), rng.normal(size=30)
    X[:, 0] = np.arange(30) == 4
    fit, others = mf.lstsq(X, y, cov="hc3"), X[:, 0] == 0
    assert_close(fit.stderr, [np.nan, *sm.OLS(y[others], X[others, 1:]).fit(cov_type="HC3").bse], 1e-9)


@pytest.mark.parametrize("option", [{"ridge": 1}, {"lasso": 1}, {"nonnegative": True}, {"loss": mf.Huber()}])
def test_no_inference_where_the_theory_does_not_hold(option):
    x, y, weights = gappy_curves()
    fit = mf.fit(x, y, mf.poly(2), weights=weights, **option)
    for statistic in (
        fit.cov,
        fit.pvalue,
        fit.fvalue,
        fit.aic,
        fit.conf_int(),
        fit.interval(x[0] + 0.3),
        fit.test("x")[1:],
    ):
        assert np.isnan(statistic).all()


def test_intervals_are_on_the_scale_of_y():
    x, y, weights = gappy_curves()
    y, new = np.exp(y / 5), x[0] + 0.3
    for response, forward, back in [("log", np.log, np.exp), ((lambda v: -v,) * 2, np.negative, lambda e: -e[::-1])]:
        plain = np.array(mf.fit(x, forward(y), mf.poly(2), weights=weights).interval(new))
        assert_close(mf.fit(x, y, mf.poly(2), weights=weights, response=response).interval(new), back(plain))


def test_statistics_under_jit_and_grad():
    x, y, weights = gappy_curves()
    fit = mf.fit(x, y, mf.poly(2), weights=weights, cov="hc3")

    def statistics(fit):
        return fit.pvalue, fit.conf_int(), fit.interval(0.5)[0], fit.test("x").pvalue, mf.fdr(fit.f_pvalue)

    for traced, plain in zip(jax.jit(statistics)(fit), statistics(fit), strict=True):
        assert_close(traced, plain, 1e-3, 1e-5)
    slope = jax.grad(lambda t: mf.results.probability.tail(t, 1, 7))(jnp.float32(1.5))
    assert_close(slope, -2 * stats.t.pdf(1.5, 7), 1e-5)


def test_fdr(rng):
    p = rng.random((4, 5, 6)) ** 3
    assert_close(mf.fdr(p, axis=1), stats.false_discovery_control(p, axis=1))
    assert_close(mf.fdr(p, axis=(0, 2))[:, 3].ravel(), stats.false_discovery_control(p[:, 3].ravel()))
    assert_close(mf.fdr([0.04, np.nan, 0.01, 0.04, 1]), [0.16 / 3, np.nan, 0.04, 0.16 / 3, 1])
    with pytest.raises(ValueError, match="what one family"):
        mf.fdr(p)
    with pytest.raises(ValueError, match="holds 1.5"):
        mf.fdr([0.5, 1.5])


def test_summary():
    x, y, weights = gappy_curves()
    fit = mf.fit(x, y, mf.poly(2), weights=weights)
    lines = fit[0].summary().splitlines()
    assert lines[0] == f"Fit: OK, {fit.nobs[0]} rows, {fit.dof[0]} degrees of freedom"
    wanted = [fit.coef[0, 1], fit.stderr[0, 1], fit.tvalue[0, 1], fit.pvalue[0, 1], *fit.conf_int()[0, 1]]
    assert_close(np.array(lines[3].split()[1:], float), wanted, 1e-5)
    assert repr(fit.summary()).splitlines()[3].split()[-1] == str((fit.pvalue[:, 1] < 0.05).sum())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.conf_int(95), "between 0 and 1"),
        (lambda fit: fit.interval(1, "mean"), "kind must be"),
        (lambda fit: fit.interval(1, "prediction"), "needs the new observations' weights"),
        (lambda fit: fit.interval(1, weights=1), "is for kind='prediction'"),
        (lambda fit: fit.test({"intercpt": 1}), "did you mean 'intercept'"),
        (lambda fit: fit.test([1, 0]), "one weight for each"),
        (lambda fit: fit.test([0, 0, 0]), "not all zero"),
        (lambda fit: fit.test("x", [1, 2]), "does not broadcast"),
        (lambda fit: mf.fit([1, 2], [1, 2], cov="hc4"), "cov must be one of"),
        (lambda fit: mf.fit([1, 2], [1, 2], cov="hc0", ridge=1), "has no standard errors"),
    ],
)
def test_mistakes_are_named(call, message):
    x, y, weights = gappy_curves()
    with pytest.raises(ValueError, match=message):
        call(mf.fit(x, y, mf.poly(2), weights=weights))
