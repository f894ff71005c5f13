"""Running the workloads: per device, solver, precision and place of the data."""

import time
import warnings
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import groupby, product
from math import prod
from typing import NamedTuple

import jax
import numpy as np

from manyfit import devices
from manyfit.bench import workloads
from manyfit.runtime import threads
from manyfit.status import FitWarning
from manyfit.types import AnyArray
from manyfit.workflows.stopwatch import timed

SIZES = [
    ("designs", (200_000, 32, 3)),
    ("designs", (50_000, 64, 8)),
    ("designs", (1_000, 1_024, 48)),
    ("curves", (100_000, 64, 3)),
    ("shared", (100_000, 128, 3)),
    ("gaps", (30_000, 128, 3)),
    ("groups", (50_000, 40, 2)),
    ("rolling", (1_000, 2_500, 60)),
    ("descent", (5_000, 64, 4)),
]
SOLVERS = ("auto", "cholesky", "qr", "gd")
PROBE_BYTES = 2**28


class Case(NamedTuple):
    device: jax.Device
    workload: str
    size: tuple[int, ...]
    solver: str
    dtype: str
    data: str  # Where the data start: "host" or "device".


class Timing(NamedTuple):
    compile_seconds: float  # What the first call took beyond a later one.
    seconds: float
    fits_per_second: float
    bandwidth_share: float  # The rate at which the input is read, over that of a plain sum or transfer.
    digits: float  # Of agreement with the first peer in float64: the median over fits of the worst coefficient.
    peers: dict[str, float]  # Each peer's time over manyfit's.


def cases(quick: bool) -> Iterator[Case]:
    """A quick run has a fifth of the fits, and varies the solver and precision on the first workload alone."""
    local = [*jax.local_devices(backend="cpu")[::-1], *jax.local_devices()[::-1]]
    one_of_each_kind = {(device.platform, device.device_kind): device for device in local}.values()
    for device, (k, (name, (fits, *size))) in product(one_of_each_kind, enumerate(SIZES)):
        dtypes = ["float64"] * devices.has_64_bits(device) + ["float32"]
        solvers = SOLVERS if name in ("designs", "curves") else SOLVERS[:1]
        for solver, dtype, data in product(solvers, dtypes, ["host", "device"]):
            changes = (solver != "auto") + (dtype != dtypes[0]) + (data != "host")
            if not quick or changes <= (k == 0):
                yield Case(device, name, (fits // 5 if quick else fits, *size), solver, dtype, data)


def time_each(cases: Iterable[Case]) -> Iterator[Timing]:
    """Neighbouring cases of one workload share its data and its peers' times."""
    for (name, size), alike in groupby(cases, lambda case: (case.workload, case.size)):
        workload = getattr(workloads, name)(*size)
        yield from map(partial(_time, workload, workload.peers[0].run(*workload.arrays), {}), alike)


def _time(workload: workloads.Workload, wanted: np.ndarray, peer_seconds: dict[object, float], case: Case) -> Timing:
    arrays: list[AnyArray] = [a.astype(case.dtype, copy=False) if a.dtype.kind == "f" else a for a in workload.arrays]
    options, ratios = {"solver": case.solver, "dtype": case.dtype, "device": case.device}, {}
    with jax.enable_x64(case.dtype == "float64"), warnings.catch_warnings(action="ignore", category=FitWarning):
        if case.data == "device":
            arrays = [jax.device_put(a, case.device) if a.dtype.kind == "f" else a for a in arrays]
        coef, first, seconds = timed(partial(workload.ours, *arrays, **options))
        for peer in (peer for peer in workload.peers if case.data == "host" or peer.on_device):
            if (key := (peer.name, case.device, case.dtype, case.data)) not in peer_seconds:
                with jax.default_device(case.device):
                    peer_seconds[key] = timed(partial(peer.run, *arrays))[2]
                time.sleep(0.15)  # BLAS threads spin on for a while, and would slow the next timing.
            ratios[peer.name] = peer_seconds[key] / seconds
    errors = abs(np.asarray(coef) - wanted).max(-1) / abs(wanted).max(-1)
    digits = float(-np.log10(max(np.median(np.nan_to_num(errors, nan=1)), np.finfo(case.dtype).eps)))
    share = sum(array.nbytes for array in arrays) / seconds / bandwidth(case.device, case.data)
    return Timing(max(first - seconds, 0), seconds, prod(wanted.shape[:-1]) / seconds, share, digits, ratios)


@cache
def bandwidth(device: jax.Device, data: str) -> float:
    """Bytes per second: of a plain sum where the data are, or of their transfer from the host to an accelerator."""
    values = np.ones(PROBE_BYTES // 4, np.float32)
    if not devices.is_accelerator(device):
        parts = np.array_split(values.view(np.int64), threads.cores())
        return PROBE_BYTES / timed(lambda: threads.for_each(parts, np.ndarray.max, len(parts)))[2]
    put = partial(jax.device_put, values, device)
    return PROBE_BYTES / timed(put if data == "host" else partial(jax.jit(jax.numpy.sum), put()))[2]
