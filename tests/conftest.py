import os
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import pytest

from manyfit import devices

ROOT = Path(__file__).parents[1]
os.environ["MPLBACKEND"] = "agg"


def pytest_configure(config):
    """Compiling takes most of the time, so the processes of one run share what they have compiled."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def pytest_addoption(parser):
    parser.addoption("--as-accelerator", action="store_true", help="run every test on the path of GPUs and TPUs")


@pytest.fixture(autouse=True)
def path_asked_for(request):
    if request.config.getoption("--as-accelerator"):
        request.getfixturevalue("as_accelerator")
    if request.node.get_closest_marker("cpu") and devices.is_accelerator(jax.devices()[0]):
        pytest.skip("it is about how a CPU cuts a batch")


@pytest.fixture(autouse=True)
def no_figures_left_open():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def reference_data():
    """The path of a file of others' reference data, which is kept beside the checkout."""

    def find(name):
        path = ROOT.parent / "shared" / "data" / name
        if not path.exists():
            pytest.skip(f"the reference file {name} is not beside this checkout")
        return path

    return find


@pytest.fixture
def as_accelerator(monkeypatch):
    """Take the whole-batch path of GPUs and TPUs, on whatever device there is."""
    monkeypatch.setattr(devices, "is_accelerator", lambda device: True)
