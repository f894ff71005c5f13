"""JAX arrays, and `jit`, `vmap` and `grad`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import manyfit as mf
from manyfit import Status
from manyfit.calls import Call
from tests.checks import assert_close, assert_keeps_promise, each_by_numpy, flagged, powers, with_ones
from tests.exact import rational


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def awkward(rng):
    """An ordinary fit; then gaps, a perfect fit, too few rows, no rows, and an infinity."""
    x, y, weights = rng.uniform(1, 3, (3, 6, 8))
    y[1, 2], x[1, 5], weights[1, 6] = np.nan, np.nan, 0
    y[2], y[3, 1:], y[4], x[5, 0] = 2.0, np.nan, np.nan, np.inf
    return x, y, weights


def test_jax_arrays_give_jax_arrays_in_their_precision(rng):
    x, y = rng.normal(size=(2, 3, 9)).astype(np.float32)
    fit = mf.fit(jnp.asarray(x), jnp.asarray(y))
    for values in (fit.coef, fit.stderr, fit.cov, fit.r2, fit.mse, fit.predict(x), fit[1].coef):
        assert isinstance(values, jax.Array) and values.dtype == np.float32
    assert_keeps_promise(fit[0], powers(x[0], 1), y[0], dtype="float32")


def test_jit_and_vmap_give_the_same_statuses_and_no_warning(rng, x64):
    x, y, weights = awkward(rng)
    with flagged():
        wanted = mf.fit(x, y, weights=weights)
    assert wanted.status.tolist() == [0, 0, 0, Status.RANK_DEFICIENT, Status.EMPTY, Status.INVALID]
    fit = jax.jit(jax.vmap(lambda x, y, w: mf.fit(x, y, weights=w)))(x, y, weights)
    assert fit.status.tolist() == wanted.status.tolist()
    for name in ("coef", "stderr", "r2", "cov"):
        assert_close(getattr(fit, name), getattr(wanted, name), 1e-9)
    assert_close(fit.predict(x), wanted.predict(x), 1e-9)


def test_a_response_evaluated_in_float32_is_right_or_flagged(rng):
    x, noise = rng.normal(size=(2, 40, 9)).astype(np.float32)
    y = np.exp(14 + np.geomspace(1, 1e-4, 40)[:, None] * (x + noise)).astype(np.float32)
    mf.fit(x, x + noise, dtype="float32")  # The same model, compiled with 64-bit types at hand, must leave no trace.
    fit = jax.jit(lambda x, y: mf.fit(x, y, response="log"))(x, y)
    assert fit.ok[:5].all() and (fit.status[-5:] == Status.INACCURATE).all()
    for k in np.flatnonzero(fit.ok):
        assert_keeps_promise(fit[k], powers(x[k], 1), np.log(y[k].astype(float)), dtype="float32")


def test_numpy_input_inside_jit_is_still_float64(rng):
    x, y = rng.normal(size=(2, 9))
    seen = []
    jax.jit(lambda v: seen.append(mf.fit(x, y, mf.exp(0.3))) or v)(1.0)
    assert_close(seen[0].coef, each_by_numpy(with_ones(np.exp(0.3 * x)), y))


def test_a_numpy_fit_predicts_inside_jit(rng):
    x, y = rng.normal(size=(2, 3, 9))
    fit, new = mf.fit(x, y, mf.exp(0.3)), jnp.array([0.5, 1.0])
    wanted = fit.coef[:, :1] + fit.coef[:, 1:] * np.exp(0.3 * np.asarray(new))
    assert_close(jax.jit(lambda fit, new: fit.predict(new))(fit, new), wanted, atol=1e-5)
    assert_close(jax.jit(fit.predict)(new), wanted, atol=1e-5)


def test_dates_beside_traced_values_keep_their_digits(rng):
    times, y = (
        np.datetime64("2030-01-01T00:00:00") + np.arange(9).astype("m8[m]"),
        rng.normal(size=9).astype(np.float32),
    )
    fit = jax.jit(lambda y: mf.fit(times, y))(y)
    assert_keeps_promise(fit, powers(rational(times.astype(int)) / 86_400, 1), y, dtype="float32")


def by_differences(function, arguments, directions, step=1e-6):
    ahead, behind = ([a + sign * step * d for a, d in zip(arguments, directions, strict=True)] for sign in (1, -1))
    return (function(*ahead) - function(*behind)) / (2 * step)


@pytest.mark.parametrize("intercept", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_gradients_agree_with_finite_differences_beside_degenerate_fits(rng, x64, intercept):
    x, y, weights = awkward(rng)
    kept = weights > 0

    def score(x, y, weights, period, scale):
        basis = mf.log() + mf.fourier(period) + mf.term(lambda x: jnp.tanh(scale * x), "squash") * mf.linear()
        fit = mf.fit(x, y, basis, weights=weights * kept, intercept=intercept)
        results = (fit.coef, fit.stderr, fit.r2, fit.mse, fit.cov, fit.residuals(x, y))
        return sum(jnp.nansum(jnp.arcsinh(jnp.nan_to_num(values[:2]))) for values in results)

    arguments = [x, y, weights, np.float64(0.9), np.float64(0.4)]
    gradients = jax.jit(jax.grad(score, range(5)))(*arguments)
    assert all(np.isfinite(gradient).all() for gradient in gradients)
    assert not np.any(gradients[0][2:]) and gradients[1][1, 5] == 0
    compiled = jax.jit(score)
    for k, gradient in enumerate(gradients):
        directions = [rng.normal(size=np.shape(a)) * (j == k) for j, a in enumerate(arguments)]
        assert_close(np.sum(gradient * directions[k]), by_differences(compiled, arguments, directions, 1e-7), 1e-5)


@pytest.mark.slow
def test_derivatives_of_lstsq_match_those_of_the_normal_equations(rng, x64):
    X, y = rng.normal(size=(7, 2)), rng.normal(size=7)

    def ours(X):
        fit = mf.lstsq(X, y)
        return fit.coef.sum() + fit.stderr.sum()

    def plain(X):
        inverse = jnp.linalg.inv(X.T @ X)
        coef = inverse @ X.T @ y
        return coef.sum() + jnp.sqrt(jnp.diag(inverse) * ((y - X @ coef) ** 2).sum() / 5).sum()

    assert_close(jax.jit(jax.hessian(ours))(X), jax.hessian(plain)(X), 1e-8, 1e-12)


def test_what_a_deficient_fit_determines_has_a_gradient(rng, x64):
    a, c, y = rng.normal(size=(3, 7))
    gradient = jax.grad(lambda y: mf.lstsq(np.column_stack([a, 2 * a, c]), y).coef[2])
    assert_close(jax.jit(gradient)(y), np.linalg.pinv(np.column_stack([a, c]))[1])


@pytest.mark.slow
def test_the_minimum_norm_answer_has_its_own_gradient(rng, x64):
    X, y = rng.normal(size=(2, 3)), rng.normal(size=2)
    ours = jax.jit(jax.grad(lambda X, y: mf.lstsq(X, y, solver="svd").coef[0], (0, 1)))(X, y)
    wanted = jax.grad(lambda X, y: (X.T @ jnp.linalg.solve(X @ X.T, y))[0], (0, 1))(X, y)
    jax.tree.map(assert_close, ours, wanted)


def test_a_fixed_number_of_steps_is_not_differentiated_as_if_it_were_the_minimum():
    solver = mf.GradientDescent(tol=0, max_steps=5)
    with pytest.raises(NotImplementedError, match="tol=0"):
        jax.make_jaxpr(jax.grad(lambda y: mf.fit(np.arange(4), y, solver=solver).coef[1]))(jnp.ones(4))


def test_vmap_keeps_the_observations_in_their_place():
    def predicted(cubes):
        return jax.vmap(lambda y: mf.fit(np.arange(8), y, axis=0))(cubes).predict(np.arange(8))

    assert jax.eval_shape(predicted, jnp.ones((2, 8, 3))).shape == (2, 8, 3)


def test_a_batch_of_many_blocks_under_jit(rng, x64):
    x, y = rng.normal(size=(2, 8200, 6))
    ridge = rng.uniform(0, 2, 8200)
    y[8195, 1:] = np.nan
    coef = jax.jit(lambda x, y, ridge: mf.fit(x, y, ridge=ridge).coef)(x, y, ridge)
    dx, dy = (np.where(y == y, v, np.nan) for v in (x, y))
    means = [np.nanmean(v, 1) for v in (dx, dy)]
    dx, dy = dx - means[0][:, None], dy - means[1][:, None]
    slopes = np.nansum(dx * dy, 1) / (np.nansum(dx * dx, 1) + ridge)
    assert_close(coef, np.stack([means[1] - slopes * means[0], slopes], 1), 1e-9, 1e-12)


@pytest.mark.cpu
def test_jax_arrays_on_a_cpu_are_read_where_they_lie(rng):
    x, y = (jax.device_put(a, jax.devices("cpu")[0]) for a in rng.normal(size=(2, 9, 3)).astype(np.float32))
    assert np.shares_memory(np.asarray(Call.of(x, y, None, {}).aligned.y.array), np.asarray(y))


def test_jax_arrays_that_jit_closes_over_count_as_traced():
    x = jnp.arange(1.0, 10)
    fit = jax.jit(lambda power: mf.fit(x, (1 + 2 * x) ** 2, response=(lambda v: v**power, jnp.square)))(0.5)
    assert_close(fit.coef, [1, 2], 1e-4)
