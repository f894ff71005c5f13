import numpy as np
import pytest
import statsmodels.api as sm

import manyfit as mf
from manyfit.losses.irls import ReweightedLoss
from tests.checks import assert_close, flagged, gappy_curves, with_ones


@pytest.mark.parametrize("k", [1.345, 0.8])
def test_matches_statsmodels_with_weights_and_gaps(k):
    x, y, weights = gappy_curves()
    fit = mf.fit(x, y, mf.poly(2), weights=weights, loss=mf.Huber(k))
    for i, used in enumerate(~np.isnan(y) & (weights > 0)):
        root = weights[i, used] ** 0.5
        X = with_ones(x[i], x[i] ** 2)[used] * root[:, None]
        peer = sm.RLM(y[i, used] * root, X, sm.robust.norms.HuberT(k)).fit(maxiter=3000, tol=1e-13, conv="coefs")
        assert_close(fit.coef[i], peer.params, 1e-6, 1e-7)


def test_the_size_of_an_outlier_does_not_matter():
    x, y, weights = (np.repeat(array[:1], 4, 0) for array in gappy_curves())
    y[:, 3], weights[:, 3] = [1e3, 1e6, 1e12, 1e17], 1
    fit = mf.fit(x, y, mf.poly(2), weights=weights, loss=mf.Huber())
    assert_close(fit.coef, np.tile(fit.coef[0], (4, 1)), 1e-6)


def test_perfect_and_empty_fits():
    x, y, weights = (array[:3] for array in gappy_curves())
    y[:], y[2] = 1 + 2 * x, np.nan
    y[1, 5] += 50
    with flagged():
        fit = mf.fit(x, y, mf.poly(2), weights=weights, loss=mf.Huber())
    assert fit.status.tolist() == [0, 0, mf.Status.EMPTY]
    assert_close(fit.coef[:2], [[1, 2, 0]] * 2, atol=1e-9)


def test_k_must_be_positive():
    with pytest.raises(ValueError, match="k must be"):
        mf.Huber(0)


def test_a_loss_that_leaves_too_few_rows_is_not_ok():
    class NearestRowOnly(ReweightedLoss):
        def irls_weights(self, size):
            return (size == size.min(-1, keepdims=True)).astype(size.dtype)

    with pytest.warns(mf.FitWarning, match="NOT_CONVERGED"):
        mf.fit([0.0, 1, 2, 4], [1.0, 3, 2, 7], loss=NearestRowOnly())
