"""The main workloads against the fastest peer of each kind, at round sizes and at odd ones."""

import time
from functools import partial

import numpy as np
import pytest

import manyfit as mf
from manyfit.bench import peers, workloads
from manyfit.workflows.stopwatch import timed

# workload, size, then the least ratio aimed at against by-hand code and against libraries
RACES = [
    ("designs", (200_000, 32, 3), 3, 15),
    ("designs", (199_999, 33, 3), 3, 15),
    ("designs", (50_000, 64, 8), 1.5, 6),
    ("designs", (50_021, 61, 7), 1.5, 6),
    ("designs", (10_000, 256, 16), 1.2, 5),
    ("designs", (9_973, 251, 17), 1.2, 5),
    ("designs", (1_000, 1_024, 48), 1.2, 5),
    ("designs", (997, 1_021, 47), 1.2, 5),
    ("curves", (100_000, 64, 3), 4, 15),
    ("curves", (100_003, 67, 3), 4, 15),
    ("shared", (100_000, 128, 3), 0.7, 12),
    ("shared", (99_991, 131, 3), 0.7, 12),
    ("gaps", (30_000, 128, 3), 2, 50),
    ("gaps", (30_011, 127, 3), 2, 50),
    ("groups", (50_000, 40, 2), 1.5, 12),
    ("groups", (49_999, 43, 3), 1.5, 12),
    ("rolling", (1_000, 2_500, 60), 1, 15),
    ("rolling", (997, 2_477, 47), 1, 15),
    ("descent", (5_000, 64, 4), 2, 40),
    ("descent", (5_003, 61, 4), 2, 40),
]


@pytest.mark.parametrize(("name", "size", "by_hand", "library"), RACES, ids=[f"{r[0]}-{r[1]}" for r in RACES])
def test_against_peers(race, report, name, size, by_hand, library):
    workload = getattr(workloads, name)(*size)
    call, others = (
        partial(workload.ours, *workload.arrays),
        {p.name: partial(p.run, *workload.arrays) for p in workload.peers},
    )
    for peer in others.values():
        np.testing.assert_allclose(call(), peer(), atol=1e-8)
    ours, theirs = race(call, others, rounds=8)

    def ratio(is_library, target):
        fastest = min((peer.name for peer in workload.peers if peer.is_library == is_library), key=theirs.get)
        times = theirs[fastest] / ours
        return f"{times:.{1 if times < 20 else 0}f}× {fastest}" + f" (short of {target}×)" * (times < target)

    row = {"Workload": name, "Size": " × ".join(f"{k:,}" for k in size), "ms": f"{1e3 * ours:.1f}"}
    report("Throughput", row | {"By hand": ratio(False, by_hand), "Library": ratio(True, library)})


@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        (1000, 200),
        (2000, 500),
        (2, 1),
        (5, 2),
        (10**4, 4),
        (10**7, 2),
    ],
)
def test_other_shapes(race, report, rows, columns):
    fits = max(1, min(10**6, 2 * 10**7 // (rows * (columns + 1))))
    workload = workloads.designs(fits, rows, columns)
    others = {p.name: partial(p.run, *workload.arrays) for p in workload.peers if not p.is_library}
    ours, theirs = race(partial(workload.ours, *workload.arrays), others, rounds=2)
    row = {"Size": f"{fits:,} × {rows:,} × {columns}", "ms": f"{1e3 * ours:.0f}"}
    report("Other shapes of designs", row | {"By hand": f"{min(theirs.values()) / ours:.1f}×"})


@pytest.mark.parametrize("columns", [range(1, 8), range(8, 16), range(16, 32), range(32, 65)], ids=str)
def test_every_width(benchmark, report, columns):
    def ratio(width):
        rows = max(60, 6 * width + 1)
        X, y = workloads.designs(10**7 // (rows * (width + 1)), rows, width).arrays
        theirs = timed(lambda: peers.normal_equations(X, y))[2]
        time.sleep(0.15)  # BLAS threads spin on for a while.
        return theirs / timed(lambda: mf.lstsq(X, y).coef)[2]

    ratios = benchmark.pedantic(lambda: np.array([ratio(width) for width in columns]), rounds=1)
    row = {"Columns": f"{columns[0]} to {columns[-1]}", "Median": f"{np.median(ratios):.1f}×"}
    report("Every width, against NumPy", row | {"Least": f"{ratios.min():.1f}× at {columns[ratios.argmin()]}"})


@pytest.mark.parametrize("degree", [1, 5, 8])
def test_other_degrees(race, report, degree):
    workload = workloads.curves(20_000, 100, degree)
    peer = partial(workload.peers[0].run, *workload.arrays)
    ours, theirs = race(partial(workload.ours, *workload.arrays), {"peer": peer}, rounds=2)
    row = {"Size": f"20,000 × 100, degree {degree}", "ms": f"{1e3 * ours:.0f}"}
    report("Other shapes of designs", row | {"By hand": f"{theirs['peer'] / ours:.1f}×"})
