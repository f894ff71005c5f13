import os
import sys
from pathlib import Path

import numpy as np
import pytest

from manyfit.batching import host

ROOT = Path(__file__).parents[1]
os.environ["MPLBACKEND"] = "agg"


def pytest_addoption(parser):
    parser.addoption("--as-accelerator", action="store_true", help="run every test on the path of GPUs and TPUs")


@pytest.fixture(autouse=True)
def path_asked_for(request):
    if request.config.getoption("--as-accelerator"):
        request.getfixturevalue("as_accelerator")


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
    monkeypatch.setattr(host, "is_accelerator", lambda device: True)
