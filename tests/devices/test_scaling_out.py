import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import jax
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import manyfit as mf
from tests.checks import flagged, gappy_cube
from tests.conftest import ROOT


def run_together(devices, *argument_lists):
    settings = os.environ | {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": f"--xla_force_host_platform_device_count={devices}"}
    with ExitStack() as stack:
        processes = []
        for arguments in argument_lists:
            command = [sys.executable, "-m", "tests.devices.sharded", *map(str, arguments)]
            processes.append(stack.enter_context(subprocess.Popen(command, cwd=ROOT, env=settings)))
            stack.callback(processes[-1].kill)
        assert [process.wait(300) for process in processes] == [0] * len(processes)


def test_several_devices():
    run_together(4, [])


@pytest.mark.slow
def test_two_processes_under_jax_distributed():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    run_together(2, [port, 0], [port, 1])


def test_two_dask_workers():
    cube, anywhere = gappy_cube(), "127.0.0.1:0"
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=anywhere,
            worker_dashboard_address=anywhere,
        ) as cluster,
        Client(cluster) as client,
    ):
        found = mf.fit_along(cube.chunk(lat=1), "time", outputs=["residuals"]).compute()
        assert os.getpid() not in client.run(os.getpid).values()
    with flagged():
        xr.testing.assert_allclose(found, mf.fit_along(cube, "time", outputs=["residuals"]), rtol=1e-9)


def test_a_mesh_of_one_accelerator(as_accelerator):
    mesh = jax.make_mesh((1,), ("fits",), (jax.sharding.AxisType.Explicit,), devices=jax.devices()[:1])
    y = jax.device_put(np.array([[1, 3, 2, 6], [2, 6, 4, 12]], np.float32), jax.NamedSharding(mesh, jax.P("fits")))
    np.testing.assert_allclose(mf.fit(np.arange(4), y).coef[:, 1], [1.4, 2.8], 1e-5)
