"""Every option in every layout, against plain fits of the same rows. It takes some minutes:

python -m tests.pairs [LAYOUT...]
"""

import sys
import warnings

import jax
import numpy as np

import manyfit as mf

FITS, ROWS = 4, 16
BASIS = mf.poly(2)
WEIGHTS = np.random.default_rng(1).uniform(0.5, 2, (FITS, ROWS))
OPTIONS = {
    "weights": {"weights": WEIGHTS},
    "intercept": {"intercept": False},
    "response": {"response": "log"},
    "ridge": {"ridge": 2.0},
    "dtype": {"dtype": "float32"},
    **{solver: {"solver": solver} for solver in ("cholesky", "qr", "svd", "gd")},
    "quantile": {"loss": mf.Quantile(0.3)},
    "huber": {"loss": mf.Huber(0.7)},
    "lasso": {"lasso": 2.0},
    "nonnegative": {"nonnegative": True},
    "hc3": {"cov": "hc3"},
    "newey-west": {"cov": mf.NeweyWest(2)},
    "progress": {"progress": True},
}


def plain(x, y, **options):
    """One series at a time, with its gaps cut out by weights."""
    x, weights, used = np.broadcast_to(x, y.shape), options.pop("weights", np.ones(y.shape)), ~np.isnan(y)
    fits = [
        mf.fit(x[k], np.where(used[k], y[k], 1), BASIS, weights=weights[k] * used[k], **options) for k in range(FITS)
    ]
    return jax.tree.map(lambda *arrays: np.stack(arrays), *fits)


def whole(x, y, **options):
    return mf.fit(x, y, BASIS, **options)


def groups(x, y, weights=None, **options):
    weights = None if weights is None else weights.T.ravel()
    return whole(x.T.ravel(), y.T.ravel(), by=np.tile(np.arange(FITS), ROWS), weights=weights, **options)


def windows(x, y, weights=None, **options):
    x, y, weights = (None if a is None else np.c_[a[:, 3:8], a] for a in (x, y, weights))
    return mf.rolling(x, y, BASIS, window=ROWS, min_rows=5, weights=weights, **options)[:, -1]


def chunks(x, y, weights=None, **options):
    accumulator = mf.Accumulator(BASIS, **options)
    for rows in (slice(5), slice(5, None)):
        accumulator = accumulator.update(x[:, rows], y[:, rows], None if weights is None else weights[:, rows])
    return accumulator.fit()


def traced(x, y, **options):
    return jax.jit(lambda x, y: whole(x, y, **options))(x, y)


def sharded(x, y, **options):
    sharding = jax.NamedSharding(jax.make_mesh((2,), ("fits",), (jax.sharding.AxisType.Explicit,)), jax.P("fits"))
    return whole(*jax.device_put((x, y), sharding), **options)


LAYOUTS = {"own": whole, "shared": whole, "gaps": whole} | {
    f.__name__: f for f in (groups, windows, chunks, traced, sharded)
}


def outcome(layout, option):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 2, ROWS if layout in ("shared", "gaps") else (FITS, ROWS))
    y = 6 + x - x**2 + rng.uniform(-1, 1, (FITS, ROWS))
    y[:, 2] = y[:, 2] if layout in ("own", "shared") else [np.nan, 5, 4, np.nan]
    try:
        fit = LAYOUTS[layout](x, y, **OPTIONS[option])
    except (TypeError, ValueError) as error:
        assert next(iter(OPTIONS[option])) + "=" in str(error), error
        return "refused"
    wanted = plain(x, y, **OPTIONS[option])
    assert (
        np.asarray(fit.ok).all()
        and fit.coef.dtype == wanted.coef.dtype
        and hasattr(fit, "steps") == hasattr(wanted, "steps")
    )
    assert option != "gd" or fit.steps.all()
    for name in ("coef", "stderr", "r2", "pvalue"):
        np.testing.assert_allclose(getattr(fit, name), getattr(wanted, name), 1e-2 if option == "dtype" else 1e-5, 1e-7)
    return "right"


if __name__ == "__main__":
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", mf.FitWarning)  # Short windows may be flagged; the fits compared may not.
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", 2)
    for layout in sys.argv[1:] or LAYOUTS:
        outcomes = {option: outcome(layout, option) for option in OPTIONS}
        print(
            f"{layout}: right, but refuses {[option for option in OPTIONS if outcomes[option] == 'refused']}",
            flush=True,
        )
