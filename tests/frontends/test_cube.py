import dask
import numpy as np
import pytest
import xarray as xr

import manyfit as mf
from tests.checks import assert_close, flagged, gappy_cube


def test_trends_match_polyfit_and_keep_the_coordinates():
    cube = gappy_cube()
    with pytest.warns(mf.FitWarning, match="1 EMPTY"):
        found = mf.fit_along(cube, "time", outputs=["fitted", "residuals", "sigma"])
    days = cube.assign_coords(time=(cube.time - np.datetime64("1970-01-01")) / np.timedelta64(1, "D"))
    peer = days.polyfit("time", 1)["polyfit_coefficients"]
    assert found.coef.dims == ("lat", "lon", "term") and found.residuals.dims == cube.dims
    assert_close(found.coef.sel(term="x"), peer.sel(degree=1), 1e-8)
    assert_close(mf.fit_along(cube[:, 1:], "time", x="season").coef, mf.fit(cube.season, cube[:, 1:], axis=0).coef)
    assert_close(found.fitted, xr.polyval(days.time, peer), 1e-9)
    assert_close(found.residuals, cube - found.fitted, atol=1e-11)
    assert found.coords.to_dataset().drop_vars("term").identical(cube.coords.to_dataset())
    assert (found.nobs == cube.count("time")).all() and found.status[0, 0] == mf.Status.EMPTY


def test_dask_stays_lazy_and_gives_the_same():
    def refuse(*_, **__):
        raise AssertionError("computed")

    cube = gappy_cube()
    options = {"outputs": ["residuals"], "x": cube.season, "weights": 1 + cube.season, "ridge": cube.lat * 0}
    with dask.config.set(scheduler=refuse):
        lazy = mf.fit_along(cube.chunk(time=7, lat=2), "time", mf.chebyshev(1), **options)
    with flagged():
        eager = mf.fit_along(cube, "time", mf.chebyshev(1), **options)
    assert lazy.coef.chunks and lazy.dtypes == eager.dtypes
    xr.testing.assert_allclose(lazy.compute(), eager, rtol=1e-9)
    with pytest.raises(ValueError, match="x is lazy"):
        mf.fit_along(cube, "time", mf.spline(4), x=cube.chunk())


def test_a_model_calendar_counts_its_own_days():
    time = xr.date_range("2030-01-01", periods=30, freq="MS", calendar="360_day", use_cftime=True)
    assert_close(mf.fit_along(xr.DataArray(60.0 * np.arange(30), {"time": time}), "time").coef[1], 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda cube: mf.fit_along(cube, "tme"), "did you mean 'time'"),
        (lambda cube: mf.fit_along(cube.to_dataset(name="a"), "time"), "one variable of a Dataset"),
        (lambda cube: mf.fit_along(cube, "time", outputs=["residual"]), "did you mean 'residuals'"),
        (lambda cube: mf.fit_along(cube, "time", x="lat"), "must vary along 'time'"),
        (lambda cube: mf.fit_along(cube, "time", x=cube[::-1]), "cannot align"),
        (lambda cube: mf.fit_along(cube, "time", ridge=np.ones(5)), "a number or a DataArray"),
        (lambda cube: mf.fit_along(cube.chunk(), "time", solver="lu"), "solver must be"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(gappy_cube())
