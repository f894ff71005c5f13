"""The main workloads, on seeded data."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial.polynomial import polyfit, polyvander

from manyfit.bases.powers import poly
from manyfit.bench import peers
from manyfit.calls import Options
from manyfit.fitting import fit, lstsq
from manyfit.frontends.table import fit_table
from manyfit.solvers.descent import GradientDescent
from manyfit.types import AnyArray, UserData
from manyfit.workflows import rolling as windows


class Peer(NamedTuple):
    name: str
    run: Callable[..., AnyArray]  # On the workload's arrays.
    is_library: bool = False  # A ready-made routine, and not the best that an expert writes in a few lines.
    needs: str = "numpy"
    on_device: bool = False  # It takes JAX's arrays too.


class Workload(NamedTuple):
    arrays: tuple[np.ndarray, ...]
    ours: Callable[..., AnyArray]  # Takes the arrays and options, and gives the coefficients.
    all_peers: list[Peer]  # The first needs no other library.

    @property
    def peers(self) -> list[Peer]:
        """The peers whose libraries are installed."""
        return [peer for peer in self.all_peers if find_spec(peer.needs)]


def designs(fits: int, rows: int, columns: int) -> Workload:
    """A design matrix for each fit."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(fits, rows, columns))
    arrays = (X, (X @ rng.normal(size=(fits, columns, 1)))[..., 0] + rng.normal(size=(fits, rows)))
    rivals = [
        Peer("NumPy normal equations", peers.normal_equations),
        Peer("jit(vmap(cholesky))", peers.mapped(peers.cholesky), on_device=True),
        Peer("PyTorch normal equations", peers.in_torch(True), needs="torch", on_device=True),
        Peer("scipy.linalg.lstsq", peers.scipy_lstsq, True, "scipy"),
        Peer("torch.linalg.lstsq", peers.in_torch(False), True, "torch", on_device=True),
    ]
    return Workload(arrays, lambda X, y, **options: lstsq(X, y, **options).coef, rivals)


def curves(fits: int, rows: int, degree: int) -> Workload:
    """A polynomial for each series, on its own x."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (fits, rows))
    in_jax = peers.mapped(lambda x, y: peers.cholesky(jnp.vander(x, degree + 1, increasing=True), y))
    rivals = [
        Peer("NumPy power sums", partial(peers.power_sums, degree=degree)),
        Peer("jit(vmap(cholesky))", in_jax, on_device=True),
        Peer("scipy.linalg.lstsq", lambda x, y: peers.scipy_lstsq(polyvander(x, degree), y), True, "scipy"),
    ]
    return Workload((x, np.sin(2 * x) + 0.1 * rng.normal(size=x.shape)), partial(_polynomial, degree), rivals)


def shared(fits: int, rows: int, degree: int) -> Workload:
    """Many series over one x."""
    x = np.linspace(-1, 1, rows)
    arrays = (x, np.sin(2 * x) + np.random.default_rng(0).normal(size=(fits, rows)))
    rivals = [
        Peer("NumPy pinv", lambda x, y: y @ np.linalg.pinv(polyvander(x, degree)).T),
        Peer("NumPy polyfit", lambda x, y: polyfit(x, y.T, degree).T, True),
    ]
    return Workload(arrays, partial(_polynomial, degree), rivals)


def gaps(fits: int, rows: int, degree: int) -> Workload:
    """Many series over one x, each lacking its own tenth of the values."""
    x, y = shared(fits, rows, degree).arrays
    y[np.random.default_rng(1).random(y.shape) < 0.1] = np.nan
    rivals = [
        Peer("NumPy masked products", lambda x, y: peers.masked_products(polyvander(x, degree), y)),
        Peer("xarray polyfit", partial(peers.xarray_polyfit, degree=degree), True, "xarray"),
    ]
    return Workload((x, y), partial(_polynomial, degree), rivals)


def groups(fits: int, rows: int, columns: int) -> Workload:
    """A long table in shuffled order, whose groups have skewed sizes with a mean of about `rows`."""
    rng = np.random.default_rng(0)
    key = rng.permutation(np.arange(fits).repeat(columns + 4 + rng.geometric(1 / (rows - columns - 4), fits)))
    x = rng.normal(size=(columns, len(key)))

    def table(*arrays: AnyArray) -> UserData:
        given = dict(zip(["key", *(f"x{k}" for k in range(columns)), "y"], arrays, strict=True))
        is_frame = isinstance(arrays[-1], np.ndarray) and find_spec("polars") and find_spec("narwhals")
        return import_module("polars").DataFrame(given) if is_frame else given

    return Workload(
        (key, *x, x.sum(0) + rng.normal(size=len(key))),
        lambda *arrays, **options: fit_table(table(*arrays), "y ~ .", by="key", **options).coef,
        [
            Peer("NumPy bincount", peers.bincounts),
            Peer("polars-ds", lambda *arrays: peers.polars_ds(table(*arrays)), True, "polars_ds"),
        ],
    )


def rolling(series: int, rows: int, window: int) -> Workload:
    """A straight line in every full trailing window."""
    x, noise = np.random.default_rng(0).normal(size=(2, series, rows))
    return Workload(
        (x, 0.5 * x + noise),
        lambda x, y, **options: windows.rolling(x, y, window=window, **options).coef[:, window - 1 :],
        [
            Peer("NumPy running sums", partial(peers.running_sums, window=window)),
            Peer("polars-ols", partial(peers.polars_ols, window=window), True, "polars_ols"),
        ],
    )


def descent(fits: int, rows: int, columns: int, steps: int = 500, step: float = 0.1) -> Workload:
    """A fixed number of plain gradient steps."""
    plain = GradientDescent(step, momentum=False, standardize=False, tol=0, max_steps=steps)

    def walk(slope: Callable[[jax.Array], jax.Array], X: jax.Array) -> jax.Array:
        return jax.lax.fori_loop(0, steps, lambda _, w: w - step * slope(w), jnp.zeros_like(X[0]))

    def on_cross_products(X: jax.Array, y: jax.Array) -> jax.Array:
        gram, right = 2 * X.T @ X / rows, 2 * y @ X / rows
        return walk(lambda w: gram @ w - right, X)

    def by_autodiff(X: jax.Array, y: jax.Array) -> jax.Array:
        return walk(jax.grad(lambda w: jnp.mean((X @ w - y) ** 2)), X)

    arrays = designs(fits, rows, columns).arrays
    rivals = [
        Peer("jit(vmap) on XᵀX", peers.mapped(on_cross_products), on_device=True),
        Peer("jit(vmap) of jax.grad", peers.mapped(by_autodiff), True, on_device=True),
    ]
    return Workload(arrays, lambda X, y, solver=None, **options: lstsq(X, y, solver=plain, **options).coef, rivals)


def _polynomial(degree: int, x: UserData, y: UserData, **options: Unpack[Options]) -> AnyArray:
    return fit(x, y, poly(degree), **options).coef
