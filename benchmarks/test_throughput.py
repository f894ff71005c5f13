"""The main workloads against the fastest peer of each kind, at round sizes and at odd ones."""

import numpy as np
import pytest

from benchmarks import workloads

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
    ("cube", (120, 180, 360), 1, 30),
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
    peers = workload.by_hand | workload.library
    for peer in peers.values():
        np.testing.assert_allclose(workload.ours(), peer(), atol=1e-8)
    ours, theirs = race(workload.ours, peers)

    def ratio(kind, target):
        fastest = min(kind, key=theirs.get)
        times = theirs[fastest] / ours
        return f"{times:.{1 if times < 20 else 0}f}× {fastest}" + f" (short of {target}×)" * (times < target)

    row = {"Workload": name, "Size": " × ".join(f"{k:,}" for k in size), "ms": f"{1e3 * ours:.1f}"}
    report(
        "Throughput", row | {"By hand": ratio(workload.by_hand, by_hand), "Library": ratio(workload.library, library)}
    )
