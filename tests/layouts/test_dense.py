"""However a batch is shaped, stored and cut, each fit gets its own answer."""

import itertools
import re

import jax
import numpy as np
import pytest

import manyfit as mf
from manyfit import Status, engine, tuning
from manyfit.runtime import programs
from manyfit.runtime.operands import Operand, rows_in
from manyfit.solvers.qr.solve import QR
from tests.checks import assert_close, assert_keeps_promise, each_by_numpy, flagged, powers, with_ones


def test_batch_axes_broadcast(rng):
    x, y = rng.normal(size=(3, 1, 9)), rng.normal(size=(4, 9))
    fit = mf.fit(x, y)
    assert fit.shape == (3, 4)
    assert_close(fit.coef, each_by_numpy(with_ones(x), y))


@pytest.mark.parametrize("axis", [0, 1])
def test_observations_along_any_axis(rng, axis):
    x, y = rng.normal(size=(2, 3, 4, 9))
    x_cube, cube = (np.ascontiguousarray(np.moveaxis(array, -1, axis)) for array in (x, y))
    for given, own in [(x_cube, x), (x[0, 0], x[0, 0])]:
        fit, wanted = mf.fit(given, cube, axis=axis), each_by_numpy(with_ones(own), y)
        assert_close(fit.coef, wanted)
        residuals = np.moveaxis(y - wanted[..., :1] - wanted[..., 1:] * own, -1, axis)
        assert_close(fit.residuals(given, cube), residuals, atol=1e-13)
        assert_close(fit.predict(given), cube - residuals, atol=1e-13)


@pytest.mark.parametrize(
    ("index", "in_data"),
    [
        (0, np.s_[0]),
        (np.s_[:, 2], np.s_[:, :, 2]),
        (np.s_[..., 1:], np.s_[..., 1:]),
        (np.s_[[1, 0], :2], np.s_[[1, 0], :, :2]),
        ((1, 2), np.s_[1, :, 2]),
    ],
)
def test_selected_fits_keep_the_observations_in_their_place(rng, index, in_data):
    x, cube = rng.normal(size=9), rng.normal(size=(3, 9, 9))
    fit = mf.fit(x, cube, axis=1)
    assert_close(fit[index].residuals(x, cube[in_data]), fit.residuals(x, cube)[in_data], atol=1e-13)


def test_an_explicit_axis_is_never_ignored(rng):
    with pytest.raises(ValueError, match="laid out like y"):
        mf.fit(rng.normal(size=(9, 9)), rng.normal(size=9), axis=0)


def test_design_matrices_with_observations_first(rng):
    X, y = rng.normal(size=(9, 70, 2)), rng.normal(size=(9, 70))
    assert_close(mf.lstsq(X, y, axis=0).coef, each_by_numpy(X.swapaxes(0, 1), y.T))


@pytest.fixture(scope="module")
def many():
    """More fits than two chunks hold, with a rare one of each awkward kind."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 40_003, 9))
    x[5::1000, 3], y[7::1000, 4], y[9::1000], y[11::1000] = np.nan, np.nan, 0.1, 3 * x[11::1000]
    x[13::1000] += 50
    return x, y, each_by_numpy(with_ones(x), y)


@pytest.mark.parametrize("start", range(9))
def test_every_alignment_in_memory(many, start):
    x, y, wanted = (array[start:] for array in many)
    assert_close(mf.fit(x, y).coef, wanted, 1e-9, 1e-12)


@pytest.mark.parametrize("store", ["fortran", "strided", "reversed", "unaligned", "mapped"])
def test_any_storage_is_read_and_left_alone(many, store, tmp_path):
    x, y, wanted = many
    match store:
        case "fortran":
            held = np.asfortranarray(y)
        case "strided":
            held = y.repeat(2, axis=1)[:, ::2]
        case "reversed":
            held = y[::-1].copy()[::-1]
        case "unaligned":
            held = np.frombuffer(b" " + y.tobytes(), offset=1).reshape(y.shape)
        case "mapped":
            np.save(tmp_path / "y.npy", y)
            held = np.load(tmp_path / "y.npy", mmap_mode="r")
    held.flags.writeable = False
    assert_close(mf.fit(x, held).coef, wanted, 1e-9, 1e-12)
    np.testing.assert_array_equal(held, y)


def test_a_shared_design_with_rare_awkward_series(many):
    x, y = many[0][0], many[1].copy()
    y[15, 0], y[17], y[19, 1:], y[21] = np.inf, np.nan, np.nan, 1e9 + y[21]
    with flagged():
        fit = mf.fit(x, y)
    assert fit.status[15:22:2].tolist() == [Status.INVALID, Status.EMPTY, Status.RANK_DEFICIENT, Status.OK]
    assert fit.ok.sum() == len(y) - 3
    assert_close(fit.coef[22:], each_by_numpy(with_ones(x), y[22:]), 1e-9, 1e-12)
    assert_keeps_promise(fit[21], powers(x, 1), y[21])
    assert (fit.sigma[9::1000] == 0).all()


@pytest.mark.cpu
@pytest.mark.parametrize("is_mixed", [False, True])
def test_qr_is_spared_the_gaps(rng, monkeypatch, is_mixed):
    x, y, weights = rng.uniform(1, 2, (3, 300, 70))
    x, counts = x[0], np.arange(300) % 17
    counts[-1] = 70 if is_mixed else 16
    y[rng.permuted(np.arange(70) >= counts[:, None], axis=1)] = np.nan
    monkeypatch.setattr(tuning, "THINNED_ROWS_FOR_SEVERAL", 1 if is_mixed else 10**9)
    monkeypatch.setattr(tuning, "THINNED_BYTES", 2**16)
    lengths, run = set(), engine._run
    monkeypatch.setattr(engine, "_run", lambda *a: lengths.add(rows_in(a[2].y)) or run(*a))
    with flagged():
        fit = mf.fit(x, y, weights=weights, solver="qr")
    assert lengths == {16, 70 if is_mixed else 16} and (fit.nobs == counts).all()
    assert (fit.status[counts == 0] == Status.EMPTY).all() and (fit.status[counts == 1] == Status.RANK_DEFICIENT).all()
    for k in np.flatnonzero(counts > 2)[::-13]:
        used = y[k] == y[k]
        assert_keeps_promise(fit[k], powers(x[used], 1), y[k, used], weights[k, used])


@pytest.mark.parametrize("batch", [(40, 3), (2, 60), (4, 5, 6)])
def test_any_run_of_fits_is_read_from_a_batch_whose_axes_do_not_merge(batch):
    array = np.arange(240.0).reshape(2, *batch[::-1]).T
    operand = Operand(np.ma.masked_equal(array, 77), batch, 1)
    wanted = np.where(array == 77, np.nan, array).reshape(120, 2)
    for start, stop in itertools.combinations(range(0, 121, 4), 2):
        window = operand.copy(slice(start, stop), 120, 0, (0, 0))
        assert_close(window[: 2 * (stop - start)], wanted[start:stop].ravel(), 0)


@pytest.mark.cpu
def test_other_batch_sizes_compile_nothing(many):
    x, y = many[0][20:1000].repeat(40, 0) + 9, many[1][20:1000].repeat(40, 0)
    mf.fit(x[:3], y[:3])
    before = programs.compiled.cache_info().misses
    for fits in (1, 2, 65, 257, 5000, 39_000):
        mf.fit(x[:fits], y[:fits])
    assert programs.compiled.cache_info().misses == before


def test_an_accelerator_compiles_once_for_each_factor_of_four_in_the_batch(rng, as_accelerator):
    x, y = rng.normal(size=(2, 1024, 9))
    mf.fit(x[:257], y[:257])
    before = programs.compiled.cache_info().misses
    for fits in (300, 700, 1024):
        mf.fit(x[:fits], y[:fits])
    assert programs.compiled.cache_info().misses == before


def test_a_new_number_in_a_basis_compiles_nothing(rng):
    x, y = rng.normal(size=(2, 9))
    mf.fit(x, y, mf.hinge(0.1))
    before = programs.compiled.cache_info().misses
    assert_close(mf.fit(x, y, mf.hinge(-0.2)).coef, each_by_numpy(with_ones(np.maximum(x + 0.2, 0)), y))
    assert programs.compiled.cache_info().misses == before


@pytest.mark.parametrize(("rows", "columns", "offset"), [(257, 9, 0), (1021, 19, 3), (90, 40, 0)])
def test_wide_and_odd_sizes(rng, rows, columns, offset):
    X, y = rng.normal(offset, size=(67, rows, columns)), rng.normal(size=(67, rows))
    y[3, ::5] = np.nan
    assert_close(mf.lstsq(X, y).coef, each_by_numpy(X, y), atol=1e-12)


def test_tall_fits_are_summed_in_segments(rng):
    rows = tuning.TALL_BYTES // 16 + 1234
    x, y = np.arange(rows) + 10**15, np.ma.array(rng.integers(0, 9, (2, rows)), mask=False)
    y[1, :400_000] = y[1, -3] = np.ma.masked
    fit = mf.fit(x, y)
    for k, used in enumerate(~y.mask):
        t, v = np.flatnonzero(used).astype(object), y.data[k, used].astype(object)
        slope = (len(t) * t.dot(v) - t.sum() * v.sum()) / (len(t) * t.dot(t) - t.sum() ** 2)
        assert (fit.status[k], fit.nobs[k]) == (Status.OK, len(t))
        assert_close(fit.coef[k, 1], slope)


def test_the_worst_case_for_a_running_sum():
    """Equal terms round the same way each time, so the error of a long run would add up."""
    x = np.tile([0.1, -0.3, 0.7, 0.1], 5000)
    y = np.tile([0.3, 0.1, 0.9, 0.31], 5000)
    fit, once = mf.fit(x, y), mf.fit(x[:4], y[:4], solver="qr")
    assert_close(fit.coef, once.coef, 1e-13)
    assert_close(fit.mse, once.mse, 1e-13)


@pytest.mark.parametrize("convert", [np.asarray, jax.numpy.asarray])
def test_no_rows_and_no_fits(convert):
    with pytest.warns(mf.FitWarning, match="2 EMPTY"):
        fit = mf.fit(convert(np.zeros(0)), convert(np.zeros((2, 0))))
    assert np.isnan(fit.coef).all() and fit.nobs.tolist() == [0, 0]
    assert fit.predict(np.zeros(0)).shape == (2, 0)
    none = mf.fit(convert(np.zeros(9)), convert(np.zeros((0, 3, 9))))
    assert (none.coef.shape, none.cov.shape, none.predict([1, 2]).shape) == ((0, 3, 2), (0, 3, 2, 2), (0, 3, 2))
    assert "0 fits" in repr(none)


def test_the_accelerator_path_agrees(many, as_accelerator):
    x, y, wanted = (array[:3000] for array in many)
    fit = mf.fit(x, y)
    assert_close(fit.coef, wanted, 1e-9, 1e-12)
    assert_close(fit.predict([0, 1]), wanted.cumsum(1), 1e-9, 1e-12)
    assert_close(mf.fit(x[0], y).coef, each_by_numpy(with_ones(x[0]), y), 1e-9, 1e-12)


def test_a_memory_map_is_never_held_whole_and_shows_progress(tmp_path, monkeypatch, capsys, rng):
    """Not even for a fit in doubt, as a perfect one is."""
    monkeypatch.setattr(tuning, "HELD_BYTES", 0)
    monkeypatch.setattr(engine, "_run", None)
    rows = tuning.TALL_BYTES // 16 + 1234
    data = np.lib.format.open_memmap(tmp_path / "data.npy", "w+", float, (3, rows))
    data[0] = 1e6 + rng.integers(0, 1000, rows)
    data[1:] = 5 + 2 * data[0], rng.normal(size=rows)
    data = np.load(tmp_path / "data.npy", mmap_mode="r")
    fit = mf.fit(data[0], data[1:], progress=True)
    assert_close(fit.coef, [[5, 2], np.polynomial.Polynomial.fit(data[0], data[2], 1).convert().coef], 1e-9)
    assert fit.sigma[0] == 0 and fit.ok.all()
    assert re.search("Fitting .* 100%", capsys.readouterr().err)


def test_many_columns_need_no_qr(rng, monkeypatch):
    monkeypatch.setattr(QR, "kernel", None)
    X, coef = rng.integers(-9, 10, (2, 1200, 400)) * 1.0, rng.integers(-9, 10, (2, 400, 1)) * 1.0
    X[:, 600:], noise = X[:, :600], rng.integers(-9, 10, (2, 600))
    fit = mf.lstsq(X, (X @ coef)[..., 0] + np.c_[noise, -noise])  # Its zeros are what is hard to vouch for.
    assert fit.ok.all()
    assert_close(
        fit.coef,
        coef[..., 0],
        atol=3e-14 * np.linalg.norm(X @ coef, axis=1).min() * (fit.stderr / fit.sigma[:, None]).min(),
    )
