"""Assertions that many tests share."""

import warnings
from contextlib import contextmanager

import numpy as np

import manyfit as mf
from tests import exact


def assert_close(got, wanted, rtol=1e-10, atol=0.0):
    assert np.shape(got) == np.shape(wanted)
    np.testing.assert_allclose(got, wanted, rtol=rtol, atol=atol)


def assert_keeps_promise(fit, X, y, weights=None, dtype="float64"):
    """One fit against rational arithmetic. `X` holds the exact columns of the rows in use."""
    truth = exact.solve(exact.rational(X), exact.rational(y), None if weights is None else exact.rational(weights))
    assert (fit.status, fit.nobs, fit.rank) == (mf.Status.OK, len(y), truth.rank)
    assert max(exact.overshoot(truth, *map(np.asarray, (fit.coef, fit.sigma, fit.stderr)), dtype)) <= 1


def powers(x, degree):
    return exact.rational(x)[:, None] ** np.arange(degree + 1).astype(object)


def each_by_numpy(X, y):
    """An independent answer for well-conditioned fits, of (..., n, p) and (..., n), with gaps."""
    used = ~(np.isnan(X).any(-1) | np.isnan(y))
    return (np.linalg.pinv(np.where(used[..., None], X, 0)) @ np.where(used, y, 0)[..., None])[..., 0]


def with_ones(*columns):
    return np.stack(np.broadcast_arrays(1.0, *columns), -1)


@contextmanager
def flagged():
    """Fits that are not OK are expected here."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mf.FitWarning)
        yield


def gappy_curves(fits=40):
    """x, y and weights of (fits, 30). Tests that share this shape share their compiled programs."""
    rng = np.random.default_rng(1)
    x, weights = rng.uniform(-1, 2, (fits, 30)), rng.uniform(0.2, 5, (fits, 30))
    y = 1 + rng.normal(size=(fits, 1)) * x - x**2 + rng.standard_t(3, x.shape) * (1 + abs(x)) / 2
    y[rng.random(y.shape) < 0.15], weights[rng.random(y.shape) < 0.05] = np.nan, 0
    return x, y, weights


def gappy_cube():
    """(time, lat, lon), with one pixel that has no data."""
    import xarray

    values = 280 + gappy_curves(20)[1].T.reshape(30, 4, 5)
    values[:, 0, 0] = np.nan
    time = np.arange("2030-01", "2032-07", dtype="datetime64[M]").astype("datetime64[ns]")
    coords = {
        "time": time,
        "lat": ("lat", [0.0, 1, 2, 3], {"units": "degrees"}),
        "season": ("time", np.arange(30.0) % 12),
    }
    return xarray.DataArray(values, coords, ("time", "lat", "lon"))
