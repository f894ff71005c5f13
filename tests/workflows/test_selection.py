import numpy as np
import pytest
import statsmodels.api as sm
from sklearn import model_selection
from sklearn.linear_model import Ridge

import manyfit as mf
from tests.checks import assert_close, flagged, with_ones

DEGREES = [mf.poly(degree) for degree in range(3)]


@pytest.fixture
def series(rng):
    x, weights = np.linspace(-1, 2, 17), rng.uniform(1, 4, 17)
    y = (
        rng.normal(size=(6, 17))
        + np.array([[0], [3], [0], [0], [2], [0]]) * x
        + np.array([[0], [0], [4], [0], [0], [5]]) * x**2
    )
    y[3:, [2, 9, 10]] = np.nan
    return x, y, weights


def by_refitting(x, y, weights, degree, splitter):
    x, y, weights = (values[~np.isnan(y)] for values in (x, y, weights))
    errors = total = 0
    for train, test in splitter.split(x):
        predicted = np.polyval(np.polyfit(x[train], y[train], degree, w=weights[train] ** 0.5), x[test])
        errors, total = errors + weights[test] @ (y[test] - predicted) ** 2, total + weights[test].sum()
    return errors / total


@pytest.mark.parametrize(
    ("criterion", "splitter"),
    [
        ("loo", model_selection.LeaveOneOut()),
        (mf.KFold(4), model_selection.KFold(4)),
        (mf.Forward(3), model_selection.TimeSeriesSplit(3)),
    ],
)
def test_held_out_error_matches_refitting(series, criterion, splitter):
    x, y, weights = series
    chosen = mf.select(x, y, DEGREES, criterion, weights=weights)
    wanted = np.array([[by_refitting(x, row, weights, degree, splitter) for degree in range(3)] for row in y])
    assert_close(chosen.scores, wanted, 1e-9)
    assert chosen.best.tolist() == wanted.argmin(1).tolist() and len(set(chosen.best)) > 1
    assert_close(chosen.predict(x), [chosen.fits[best].predict(x)[k] for k, best in enumerate(chosen.best)])
    assert (np.diff(chosen.train_mse) <= 0).all()
    assert_close(mf.select(x, y.T, DEGREES, criterion, weights=weights, axis=0).scores, wanted, 1e-9)


@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_information_criteria_match_statsmodels(series, criterion):
    x, y, weights = series
    fits = [[sm.WLS(row, np.vander(x, d + 1), weights, missing="drop").fit() for d in range(3)] for row in y]
    wanted = [[getattr(fit, criterion) for fit in row] for row in fits]
    assert_close(mf.select(x, y, DEGREES, criterion, weights=weights).scores, wanted, 1e-9)


def test_leave_one_out_is_exact_under_a_penalty(series):
    x, y, weights = series
    X, ridges = np.column_stack([x, x * x]), [0.01, 1, 100]
    chosen = mf.select(x, y, mf.poly(2), ridges=ridges, weights=weights)
    for k, ridge in enumerate(ridges):
        predicted = model_selection.cross_val_predict(Ridge(ridge), X, y[0], cv=17, params={"sample_weight": weights})
        assert_close(chosen.scores[0, k], np.average((y[0] - predicted) ** 2, weights=weights), 1e-9)
    assert chosen.labels == ("ridge 0.01", "ridge 1", "ridge 100")


def test_ties_go_to_the_first_and_hopeless_series_to_none(series):
    x, y, weights = series
    y[0], y[1], y[2], y[3, 1:], y[4, 2:] = 0.1, 1 + x / 3, np.nan, np.nan, np.nan
    with pytest.warns(mf.FitWarning) as caught:
        chosen = mf.select(x, y, DEGREES, weights=weights)
    assert len(caught) == 1
    assert chosen.best[:5].tolist() == [0, 1, -1, -1, 0]
    assert np.isnan(chosen.predict(x)[2:4]).all()
    assert repr(chosen).startswith("Selection by leave-one-out: 6 series, 2 with no score")


def test_all_candidates_use_the_same_rows(rng):
    a, b, y = rng.normal(size=(3, 17))
    b[:5] = np.nan
    with flagged():
        chosen = mf.select({"a": a, "b": b}, y, [mf.linear(on="a"), mf.linear(on="b")], "aic")
    assert [fit.nobs for fit in chosen.fits] == [12, 12]
    assert_close(chosen.scores[0], sm.OLS(y[5:], with_ones(a[5:])).fit().aic)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "cv"}, "criterion must be"),
        ({"candidates": []}, "nothing to select"),
        ({"criterion": "aic", "ridges": [1]}, "under a penalty"),
        ({"loss": "absolute"}, "squared loss only"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        mf.select([1, 2, 3], [1, 2, 4], **{"candidates": DEGREES} | options)


def test_a_perfect_fit_wins_by_aic():
    x = np.arange(10.0)
    assert mf.select(x, x**2, [mf.poly(1), mf.poly(2)], "aic").best == 1


def test_the_mean_reads_no_predictor_of_its_own():
    x = {"kind": list("ababababab"), "unused": [np.nan] * 10}
    chosen = mf.select(x, [0, 5, 1, 6, 0, 5, 1, 4, 0, 5], [mf.poly(0), mf.categorical(on="kind")], "aic")
    assert (chosen.best, chosen.fits[0].nobs) == (1, 10)
