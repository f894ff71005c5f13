"""New numbers must not make `jit` trace, and so compile, again."""

import gc

import jax
import numpy as np

import manyfit as mf
from manyfit import tuning
from tests.checks import assert_close, each_by_numpy, with_ones


def test_jitted_calls_are_traced_once(rng):
    traces = []

    @jax.jit
    def fitted(x, y, basis):
        traces.append("fit")
        return mf.fit(x, y, basis, solver="cholesky")

    @jax.jit
    def predicted(fit, x):
        traces.append("predict")
        return fit.predict(x)

    for knot in (-0.5, 0.0, 0.25):
        x, y = rng.normal(size=(2, 3, 20)).astype(np.float32)
        design = with_ones(np.maximum(x - knot, 0))
        wanted = (design @ each_by_numpy(design, y)[..., None])[..., 0]
        assert_close(predicted(fitted(x, y, mf.hinge(knot)), x), wanted, 1e-4, 1e-5)
    assert traces == ["fit", "predict"]


def test_programs_beyond_the_bound_are_freed(monkeypatch, rng):
    def count_after_fitting(lengths):
        for rows in lengths:
            x, y = rng.normal(size=(2, rows))
            np.testing.assert_allclose(mf.fit(x, y).coef, np.polyfit(x, y, 1)[::-1])
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    monkeypatch.setattr(tuning, "KEPT_PROGRAM_TEXT", 0)
    monkeypatch.setattr(tuning, "KEPT_OUTPUTS", 2)
    assert count_after_fitting([171]) >= count_after_fitting([172, 173, 174])
