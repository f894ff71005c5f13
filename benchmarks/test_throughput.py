"""The main workloads against the fastest peer of each kind, at round sizes and at odd ones."""

from functools import partial

import numpy as np
import pytest

from manyfit.bench import workloads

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
    call, peers = (
        partial(workload.ours, *workload.arrays),
        {p.name: partial(p.run, *workload.arrays) for p in workload.peers},
    )
    for peer in peers.values():
        np.testing.assert_allclose(call(), peer(), atol=1e-8)
    ours, theirs = race(call, peers)

    def ratio(is_library, target):
        fastest = min((peer.name for peer in workload.peers if peer.is_library == is_library), key=theirs.get)
        times = theirs[fastest] / ours
        return f"{times:.{1 if times < 20 else 0}f}× {fastest}" + f" (short of {target}×)" * (times < target)

    row = {"Workload": name, "Size": " × ".join(f"{k:,}" for k in size), "ms": f"{1e3 * ours:.1f}"}
    report("Throughput", row | {"By hand": ratio(False, by_hand), "Library": ratio(True, library)})


@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        *((100, p) for p in (1, 5, 11, 20)),
        (300, 24),
        (300, 31),
        (300, 33),
        (500, 64),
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
    peers = {p.name: partial(p.run, *workload.arrays) for p in workload.peers if not p.is_library}
    ours, theirs = race(partial(workload.ours, *workload.arrays), peers, rounds=2)
    row = {"Size": f"{fits:,} × {rows:,} × {columns}", "ms": f"{1e3 * ours:.0f}"}
    report("Other shapes of designs", row | {"By hand": f"{min(theirs.values()) / ours:.1f}×"})
