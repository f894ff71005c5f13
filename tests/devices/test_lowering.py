"""What GPUs and TPUs would be given to compile."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend import core

import manyfit as mf
from manyfit import devices
from manyfit.runtime import programs
from tests.checks import assert_close, flagged

FITS = 97  # No other axis has this length, so it marks the axis of the fits.


def reads_one_fit(equation, fits):
    name = equation.primitive.name
    if name == "dynamic_slice" or (name == "gather" and math.prod(equation.invars[1].aval.shape[:-1]) == 1):
        return (fits, 1) in zip(equation.invars[0].aval.shape, equation.params["slice_sizes"], strict=True)
    return False


def loops_over_fits(jaxpr, fits, in_loop=False):
    """Whether a loop has a turn for each fit. Where its length is unknown, it shows by reading one fit at a time."""
    for equation in jaxpr.eqns:
        if equation.params.get("length") == fits or (in_loop and reads_one_fit(equation, fits)):
            return True
        is_inside = in_loop or equation.primitive.name in ("scan", "while")
        if any(loops_over_fits(inner, fits, is_inside) for inner in core.jaxprs_in_params(equation.params)):
            return True
    return False


def assert_suits_accelerators(traced, fits=FITS):
    assert not loops_over_fits(traced.jaxpr.jaxpr, fits)
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert all("HIGHEST" in product for product in re.findall(r"dot_general.*", text))
        # Callbacks to the host and the factorisations that loop over a batch are all custom calls.
        assert not re.search(r"custom_call|stablehlo\.(cholesky|triangular_solve|send|infeed)|[<x]f64\b", text)


LOOPS = {
    "map": lambda y, count: lax.map(jnp.sum, y),
    "while": lambda y, count: lax.while_loop(lambda s: s[0] < FITS, lambda s: (s[0] + 1, s[1] + y[s[0]]), (0, y[0])),
    "traced bound": lambda y, count: lax.fori_loop(0, count, lambda k, total: total + y.T[:, k], y[0]),
    "gather": lambda y, count: lax.fori_loop(0, count, lambda k, total: total + jnp.take(y, k, 0), y[0]),
}


@pytest.mark.parametrize("name", LOOPS)
def test_the_check_catches_a_loop_over_the_fits(name):
    traced = jax.jit(LOOPS[name]).trace(jax.ShapeDtypeStruct((FITS, 30), np.float32), FITS)
    assert loops_over_fits(traced.jaxpr.jaxpr, FITS)


def statistics(x, y):
    fit = mf.fit(x, y, mf.spline(8), weights=x, cov=mf.NeweyWest(2))
    return fit.cov, fit.conf_int(), fit.interval(x), fit.test(fit.names[1:3])


CALLS = {
    "own designs, wide": lambda x, y: mf.lstsq(x[..., None] * np.ones(12, np.float32), y, solver="qr"),
    "shared design": lambda x, y: mf.fit(x[0], y, mf.fourier(7), solver="svd", ridge=1.0),
    "descent": lambda x, y: mf.fit(x, y, solver="gd"),
    "lasso": lambda x, y: mf.fit(x, y, lasso=1.0, nonnegative=True),
    "quantile": lambda x, y: mf.fit(x, y, loss="absolute"),
    "huber, by group": lambda x, y: mf.fit(x.ravel(), y.ravel(), loss=mf.Huber(), by=np.arange(x.size) % FITS).coef,
    "statistics": statistics,
}


@pytest.mark.parametrize("name", CALLS)
def test_traced_calls(name):
    rows = jax.ShapeDtypeStruct((FITS, 30), np.float32)
    assert_suits_accelerators(jax.jit(CALLS[name]).trace(rows, rows))


def test_programs_for_numpy_input_on_a_device_with_no_float64(as_accelerator, monkeypatch, rng):
    seen, trace = [], programs.trace

    def checked(stage, *more):
        traced, packing = trace(stage, *more)
        assert_suits_accelerators(traced, max(stage.block, 33))
        seen.append(stage.kernel.__name__)
        return traced, packing

    monkeypatch.setattr(devices, "has_64_bits", lambda device: False)
    monkeypatch.setattr(programs, "trace", checked)
    x, y = np.arange(100.0), rng.normal(size=(2, 100))
    wanted = np.polyfit(x, y.T, 1)[::-1].T
    with flagged():
        fits = [
            mf.fit(x, y),
            mf.fit(np.r_[x, x, 1], np.r_[y.ravel(), 1], by=np.arange(201) // 100)[:2],
            mf.rolling(x, y, window=100)[:, -1],
            mf.Accumulator().update(x, y).fit(),
        ]
    for fit in fits:
        assert fit.coef.dtype == np.float32
        assert_close(fit.coef, wanted, 1e-4, 1e-5)
    assert {"project", "product_entries", "accumulate", "solve_tiles", "merge_in_days"} <= set(seen)
