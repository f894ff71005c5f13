"""Checks that need several devices, and so a process of their own:  python -m tests.devices.sharded [PORT RANK]"""

import re
import sys
import warnings

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as Spec

import manyfit as mf
from manyfit.runtime.programs import Program
from tests.checks import assert_close, gappy_curves

COLLECTIVES = re.compile("all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter")


def problem():
    """A batch of (2, 8), with a fit of each status in it."""
    x, y, _ = gappy_curves(16)
    y[1], y[6, 2], y[9, 1:], y[12] = np.nan, np.inf, np.nan, 2 + x[12]
    return x.reshape(2, 8, 30), y.reshape(2, 8, 30)


def put(array, mesh, *spec):
    return jax.make_array_from_callback(array.shape, NamedSharding(mesh, Spec(*spec)), array.__getitem__)


def assert_shards_equal(array, wanted, sharding):
    assert array.sharding.is_equivalent_to(sharding, array.ndim)
    for shard in array.addressable_shards:
        assert_close(shard.data, wanted[shard.index], 1e-9, 1e-13)


def results(x, y):
    fit = mf.fit(x, y)
    return fit.status, fit.coef, fit.stderr, fit.pvalue, fit.residuals(x, y)


def check_arrays_are_fitted_where_they_lie(kind):
    mesh, (x, y) = jax.make_mesh((jax.device_count(),), ("fits",), (kind,)), problem()
    given = [put(array, mesh, None, "fits") for array in (x, y)]
    for array, wanted in zip(results(*given), results(x, y), strict=True):
        assert_shards_equal(array, wanted, given[0].sharding)
    assert "Fit" in repr(mf.fit(*given))


def check_nothing_is_communicated(kind):
    mesh, (x, y) = jax.make_mesh((jax.device_count(),), ("fits",), (kind,)), problem()
    y = put(y, mesh, None, "fits")
    program = jax.jit(lambda y: results(x[0, 0], y)).lower(y).compile()
    assert not COLLECTIVES.search(program.as_text())
    for array, wanted in zip(program(y), results(x[0, 0], np.asarray(y)), strict=True):
        assert_shards_equal(array, wanted, y.sharding)


def check_results_stay_on_the_device_of_their_data():
    device = jax.local_devices()[-1]
    x, y = jax.device_put([array[0, 2:5] for array in problem()], device)
    fit = mf.fit(x, y)
    assert fit.coef.devices() == fit.predict(x).devices() == mf.evaluate(fit, x, y).mse.devices() == {device}


def check_a_numpy_batch_is_spread():
    x, y = (np.tile(array, (2000, 1, 1)) for array in problem())
    used, call = set(), Program.__call__
    Program.__call__ = lambda self, *inputs: used.add(self.device) or call(self, *inputs)
    fit = mf.fit(x[::2, 2:6], y[::2, 2:6], device="all")
    assert used == set(jax.local_devices())
    assert_close(fit.coef, mf.fit(x[::2, 2:6], y[::2, 2:6]).coef, 0)


if __name__ == "__main__":
    warnings.simplefilter("ignore", mf.FitWarning)
    jax.config.update("jax_enable_x64", True)
    if sys.argv[1:]:
        address = f"127.0.0.1:{sys.argv[1]}"
        jax.distributed.initialize(
            address, 2, int(sys.argv[2]), cluster_detection_method="deactivate", coordinator_bind_address=address
        )
        assert (jax.process_count(), jax.device_count()) == (2, 4)
        check_arrays_are_fitted_where_they_lie(AxisType.Auto)
        jax.distributed.shutdown()
    else:
        check_nothing_is_communicated(AxisType.Auto)
        check_arrays_are_fitted_where_they_lie(AxisType.Explicit)
        check_results_stay_on_the_device_of_their_data()
        check_a_numpy_batch_is_spread()
