"""What a user would run instead. Each gives bare coefficients, with no checks and no statistics."""

from collections.abc import Callable
from importlib import import_module

import jax
import jax.numpy as jnp
import numpy as np

from manyfit.types import AnyArray, UserData


def solved(gram: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.linalg.solve(gram, right[..., None])[..., 0]


def normal_equations(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return solved(X.mT @ X, (X.mT @ y[..., None])[..., 0])


def scipy_lstsq(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return import_module("scipy.linalg").lstsq(X, y[..., None], lapack_driver="gelsy", check_finite=False)[0][..., 0]


def cholesky(X: jax.Array, y: jax.Array) -> jax.Array:
    gram, right = jnp.matmul(X.T, X, precision="highest"), jnp.matmul(y, X, precision="highest")
    return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(gram), right)


def mapped(one_fit: Callable[..., jax.Array]) -> Callable[..., AnyArray]:
    """`jit(vmap(one_fit))` in the precision of its arguments, and with its result where they are."""
    program = jax.jit(jax.vmap(one_fit))

    def run(*arrays: AnyArray) -> AnyArray:
        with jax.enable_x64(True):
            result = program(*arrays).block_until_ready()
        return np.asarray(result) if isinstance(arrays[0], np.ndarray) else result

    return run


def in_torch(by_normal_equations: bool) -> Callable[..., AnyArray]:
    def run(X: AnyArray, y: AnyArray) -> AnyArray:
        torch = import_module("torch")
        X, y = torch.from_dlpack(X), torch.from_dlpack(y)[..., None]
        coef = torch.linalg.solve(X.mT @ X, X.mT @ y) if by_normal_equations else torch.linalg.lstsq(X, y).solution
        if coef.is_cuda:
            torch.cuda.synchronize()
        return coef[..., 0]

    return run


def power_sums(x: np.ndarray, y: np.ndarray, degree: int) -> np.ndarray:
    moments, right, power = np.empty((len(x), 2 * degree + 1)), np.empty((len(x), degree + 1)), np.ones_like(x)
    for k in range(2 * degree + 1):
        moments[:, k] = power.sum(1)
        if k <= degree:
            right[:, k] = np.einsum("ij,ij->i", power, y)
        power *= x
    return solved(moments[:, np.add.outer(range(degree + 1), range(degree + 1))], right)


def masked_products(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    present, (rows, width) = ~np.isnan(y), X.shape
    gram = present @ np.einsum("ni,nj->nij", X, X).reshape(rows, -1)
    return solved(gram.reshape(-1, width, width), np.where(present, y, 0) @ X)


def xarray_polyfit(x: np.ndarray, y: np.ndarray, degree: int) -> np.ndarray:
    array = import_module("xarray").DataArray(y, {"x": x}, ("series", "x"))
    return array.polyfit("x", degree)["polyfit_coefficients"].values[::-1].T


def bincounts(key: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """The last column is y."""
    values, groups = [np.ones_like(columns[0]), *columns], key.max() + 1
    sums = np.empty((groups, len(values), len(values)))
    for i, j in zip(*np.triu_indices(len(columns), m=len(values)), strict=True):
        sums[:, i, j] = sums[:, j, i] = np.bincount(key, values[i] * values[j], groups)
    return solved(sums[:, :-1, :-1], sums[:, :-1, -1])


def polars_ds(table: UserData) -> np.ndarray:
    """The first column is the key, and the last is y."""
    key, *predictors, y = table.columns
    line = import_module("polars_ds").lin_reg(*predictors, target=y, add_bias=True)
    coef = table.group_by(key).agg(line.alias("coef")).sort(key)["coef"]
    return np.roll(coef.list.to_array(len(predictors) + 1).to_numpy(), 1, axis=1)


def running_sums(x: np.ndarray, y: np.ndarray, window: int) -> np.ndarray:
    """Windows as differences of cumulative sums: fast, but one large value would spoil every later window."""

    def means(values: np.ndarray) -> np.ndarray:
        totals = values.cumsum(1)
        totals[:, window:] -= totals[:, :-window].copy()
        return totals[:, window - 1 :] / window

    of_x, of_y = means(x), means(y)
    slopes = (means(x * y) - of_x * of_y) / (means(x * x) - of_x**2)
    return np.stack([of_y - slopes * of_x, slopes], -1)


def polars_ols(x: np.ndarray, y: np.ndarray, window: int) -> np.ndarray:
    pl, _ = import_module("polars"), import_module("polars_ols")
    x, y = (array.astype(np.float64, copy=False) for array in (x, y))  # polars-ols fails on float32.
    table = pl.DataFrame({"key": np.arange(len(x)).repeat(x.shape[1]), "x": x.ravel(), "y": y.ravel()})
    options = {"window_size": window, "min_periods": window, "add_intercept": True, "mode": "coefficients"}
    fits = table.select(pl.col("y").least_squares.rolling_ols("x", **options).over("key")).to_series()
    return fits.struct.unnest().to_numpy().reshape(*x.shape, 2)[:, window - 1 :, ::-1]
