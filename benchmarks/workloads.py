"""The main workloads, with what a user would run instead. Every peer returns bare coefficients.

"by hand" is the best that an expert writes in a few lines, with no checks and no statistics.
"library" is a ready-made routine.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from numpy.polynomial import polynomial

import manyfit as mf


@dataclass(frozen=True)
class Workload:
    ours: Callable[[], np.ndarray]
    by_hand: dict[str, Callable[[], np.ndarray]]
    library: dict[str, Callable[[], np.ndarray]]


def batched_solve(gram, right):
    return np.linalg.solve(gram, right[..., None])[..., 0]


def batched_lstsq(X, y):
    return scipy.linalg.lstsq(X, y[..., None], lapack_driver="gelsy", check_finite=False)[0][..., 0]


def cholesky_in_jax(X, y):
    return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(X.T @ X), y @ X)


def mapped(one_fit, *arrays):
    """`jit(vmap(one_fit))` on NumPy arrays, in float64."""
    program = jax.jit(jax.vmap(one_fit))

    def run():
        with jax.enable_x64(True):
            return np.asarray(program(*arrays))

    return run


def random_designs(fits, rows, columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(fits, rows, columns))
    return X, (X @ rng.normal(size=(fits, columns, 1)))[..., 0] + rng.normal(size=(fits, rows))


def designs(fits, rows, columns):
    """A design matrix for each fit."""
    X, y = random_designs(fits, rows, columns)
    return Workload(
        lambda: mf.lstsq(X, y).coef,
        {
            "NumPy normal equations": lambda: batched_solve(X.mT @ X, (X.mT @ y[..., None])[..., 0]),
            "jit(vmap(cholesky))": mapped(cholesky_in_jax, X, y),
        },
        {"scipy.linalg.lstsq": lambda: batched_lstsq(X, y)},
    )


def curves(fits, rows, degree):
    """A polynomial for each series, on its own x."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (fits, rows))
    y = np.sin(2 * x) + 0.1 * rng.normal(size=x.shape)

    def from_power_sums():
        moments, right, power = np.empty((fits, 2 * degree + 1)), np.empty((fits, degree + 1)), np.ones_like(x)
        for k in range(2 * degree + 1):
            moments[:, k] = power.sum(1)
            if k <= degree:
                right[:, k] = np.einsum("ij,ij->i", power, y)
            power *= x
        return batched_solve(moments[:, np.add.outer(range(degree + 1), range(degree + 1))], right)

    def one_fit(x, y):
        return cholesky_in_jax(jnp.vander(x, degree + 1, increasing=True), y)

    return Workload(
        lambda: mf.fit(x, y, mf.poly(degree)).coef,
        {"NumPy power sums": from_power_sums, "jit(vmap(cholesky))": mapped(one_fit, x, y)},
        {"scipy.linalg.lstsq": lambda: batched_lstsq(polynomial.polyvander(x, degree), y)},
    )


def noisy_series(fits, rows):
    x = np.linspace(-1, 1, rows)
    return x, np.sin(2 * x) + np.random.default_rng(0).normal(size=(fits, rows))


def shared(fits, rows, degree):
    """Many series over one x."""
    x, y = noisy_series(fits, rows)
    X = polynomial.polyvander(x, degree)
    return Workload(
        lambda: mf.fit(x, y, mf.poly(degree)).coef,
        {"NumPy pinv": lambda: y @ np.linalg.pinv(X).T},
        {"NumPy polyfit": lambda: polynomial.polyfit(x, y.T, degree).T},
    )


def gaps(fits, rows, degree):
    """Many series over one x, each lacking its own tenth of the values."""
    import xarray

    x, y = noisy_series(fits, rows)
    y[np.random.default_rng(1).random(y.shape) < 0.1] = np.nan
    X, cube = polynomial.polyvander(x, degree), xarray.DataArray(y, {"x": x}, ("series", "x"))

    def masked_products():
        present = ~np.isnan(y)
        gram = present @ np.einsum("ni,nj->nij", X, X).reshape(rows, -1)
        return batched_solve(gram.reshape(fits, degree + 1, -1), np.where(present, y, 0) @ X)

    return Workload(
        lambda: mf.fit(x, y, mf.poly(degree)).coef,
        {"NumPy masked products": masked_products},
        {"xarray polyfit": lambda: cube.polyfit("x", degree)["polyfit_coefficients"].values[::-1].T},
    )


def descent(fits, rows, columns, steps=500, step=0.1):
    """A fixed number of plain gradient steps."""
    X, y = random_designs(fits, rows, columns)
    solver = mf.GradientDescent(step, momentum=False, standardize=False, tol=0, max_steps=steps)

    def walk(slope):
        return jax.lax.fori_loop(0, steps, lambda _, w: w - step * slope(w), jnp.zeros(columns))

    def on_cross_products(X, y):
        gram, right = 2 * X.T @ X / rows, 2 * y @ X / rows
        return walk(lambda w: gram @ w - right)

    def by_autodiff(X, y):
        return walk(jax.grad(lambda w: jnp.mean((X @ w - y) ** 2)))

    return Workload(
        lambda: mf.lstsq(X, y, solver=solver).coef,
        {"jit(vmap) on XᵀX": mapped(on_cross_products, X, y)},
        {"jit(vmap) of jax.grad": mapped(by_autodiff, X, y)},
    )


def groups(fits, rows, columns):
    """A long table in shuffled order, whose groups have skewed sizes with a mean of about `rows`."""
    import polars as pl

    rng = np.random.default_rng(0)
    key = rng.permutation(np.repeat(np.arange(fits), columns + 4 + rng.geometric(1 / (rows - columns - 4), fits)))
    x = {f"x{k}": rng.normal(size=len(key)) for k in range(columns)}
    y = sum(x.values()) + rng.normal(size=len(key))
    table = pl.DataFrame({"key": key, "y": y, **x})

    def by_counting():
        values, sums = [np.ones_like(y), *x.values(), y], np.empty((fits, columns + 2, columns + 2))
        for i, j in zip(*np.triu_indices(columns + 1, m=columns + 2), strict=True):
            sums[:, i, j] = sums[:, j, i] = np.bincount(key, values[i] * values[j], fits)
        return batched_solve(sums[:, :-1, :-1], sums[:, :-1, -1])

    return Workload(
        lambda: mf.fit_table(table, "y ~ " + " + ".join(x), by="key").coef,
        {"NumPy bincount": by_counting},
        {"polars-ds": lambda: by_polars_ds(table, "key", list(x), "y")},
    )


def by_polars_ds(table, key, predictors, y):
    import polars_ds

    fits = table.group_by(key).agg(polars_ds.lin_reg(*predictors, target=y, add_bias=True).alias("coef")).sort(key)
    return np.roll(fits["coef"].list.to_array(len(predictors) + 1).to_numpy(), 1, axis=1)


def cube(times, latitudes, longitudes):
    """A trend for each pixel of a gappy (time, lat, lon) array."""
    import xarray

    rng = np.random.default_rng(0)
    values = 280 + rng.normal(size=(times, latitudes, longitudes))
    values[rng.random(values.shape) < 0.1] = np.nan
    array = xarray.DataArray(values, {"time": np.arange(times) / 12}, ("time", "lat", "lon"))
    X, y = polynomial.polyvander(array.time.values, 1), values.reshape(times, -1).T

    def masked_products():
        present = ~np.isnan(y)
        gram = present @ np.einsum("ni,nj->nij", X, X).reshape(times, -1)
        return batched_solve(gram.reshape(-1, 2, 2), np.where(present, y, 0) @ X).reshape(latitudes, longitudes, 2)

    return Workload(
        lambda: mf.fit_along(array, "time").coef.values,
        {"NumPy masked products": masked_products},
        {"xarray polyfit": lambda: array.polyfit("time", 1)["polyfit_coefficients"].values[::-1].transpose(1, 2, 0)},
    )


def rolling(series, rows, window):
    """A straight line in every full trailing window."""
    import polars as pl
    import polars_ols  # noqa: F401

    rng = np.random.default_rng(0)
    x = rng.normal(size=(series, rows))
    y = 0.5 * x + rng.normal(size=x.shape)
    table = pl.DataFrame({"key": np.arange(series).repeat(rows), "x": x.ravel(), "y": y.ravel()})

    def by_running_sums():
        """One large value would spoil every later window."""

        def means(values):
            totals = values.cumsum(1)
            totals[:, window:] -= totals[:, :-window].copy()
            return totals[:, window - 1 :] / window

        of_x, of_y = means(x), means(y)
        slopes = (means(x * y) - of_x * of_y) / (means(x * x) - of_x**2)
        return np.stack([of_y - slopes * of_x, slopes], -1)

    def by_plugin():
        options = {"window_size": window, "min_periods": window, "add_intercept": True, "mode": "coefficients"}
        fits = table.select(pl.col("y").least_squares.rolling_ols("x", **options).over("key")).to_series()
        return fits.struct.unnest().to_numpy().reshape(series, rows, 2)[:, window - 1 :, ::-1]

    return Workload(
        lambda: mf.rolling(x, y, window=window).coef[:, window - 1 :],
        {"NumPy running sums": by_running_sums},
        {"polars-ols": by_plugin},
    )
