"""No OK fit misses the promise, and no well-posed fit is flagged."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import manyfit as mf
from tests import exact, trials
from tests.checks import assert_keeps_promise, powers
from tests.trials import FAMILIES, Family


def assert_holds(*verdicts, may_flag=False):
    assert not [case for verdict in verdicts for case in verdict.broken]
    assert may_flag or not [case for verdict in verdicts for case in verdict.flagged]
    assert any(verdict.statuses["OK"] for verdict in verdicts)


# Each family takes seconds to compile, so by default a few stand for all.
@pytest.mark.parametrize(
    "family",
    [pytest.param(f, marks=() if k in (0, 2, 6, 10, 13, 16, 17) else pytest.mark.slow) for k, f in enumerate(FAMILIES)],
    ids=str,
)
def test_default(family):
    fits = 20 if family.shared or family.rows * family.size > 200 else 100
    assert_holds(*(trials.judge(family, fits, seed) for seed in range(5 if family.shared else 1)))


def test_residuals_that_only_the_heavy_rows_feel_are_not_rounding():
    assert_holds(trials.judge(Family("poly", 3, 20, weighted=True), 500, (1, 7)))


@pytest.mark.parametrize("solver", ["cholesky", "qr"])
def test_other_solvers(solver):
    assert_holds(trials.judge(FAMILIES[0], 200, 1, solver=solver), may_flag=solver == "cholesky")


@pytest.mark.parametrize("solver", ["auto", "qr"])
def test_a_polynomial_harder_than_filip(rng, solver):
    """Degree 10 on 82 rows, as NIST's Filip is. The design's condition number is 2e17, against Filip's 2e15."""
    x = rng.uniform(-10, -5, 82)
    y = 0.85 + 0.07 * np.tanh(2 * (x + 7.5)) + 0.003 * rng.normal(size=82)
    design, rounded = powers(x, 10), np.vander(x, 11, increasing=True)
    assert np.linalg.cond(rounded) > 2e16
    truth = np.array(exact.solve(design, exact.rational(y)).coef, float)
    assert (abs(np.linalg.lstsq(rounded, y)[0] / truth - 1) > 0.5).all()  # NumPy gets no digit of any coefficient.
    assert_keeps_promise(mf.fit(x, y, mf.poly(10), solver=solver), design, y)


@pytest.mark.parametrize(
    "family", [Family("poly", 2, 70, weighted=True), Family("ones", 3, 12, intercept=False, dtype="float32")], ids=str
)
def test_accelerator_path(as_accelerator, family):
    assert_holds(trials.judge(family, 100, 2))


@pytest.mark.parametrize(
    "dtype", [pytest.param("float32", marks=pytest.mark.core), pytest.param("float64", marks=pytest.mark.slow)]
)
def test_under_jit(dtype):
    def jitted(family, *arrays):
        with jax.enable_x64(dtype == "float64"):
            return jax.device_get(jax.jit(lambda *given: trials.call(family, *given))(*map(jnp.asarray, arrays)))

    assert_holds(trials.judge(Family("poly", 2, 14, weighted=True, dtype=dtype), 200, 3, call=jitted))
