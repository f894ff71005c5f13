"""Racing against peers, and the tables that a run ends with."""

import os
import platform
import time
from collections import defaultdict

import jax
import pytest

ROUNDS = 4
TABLES = defaultdict(list)


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


@pytest.fixture
def race(benchmark):
    """Best times of `ours` and of each peer, taken in turns after a warm-up."""

    def run(ours, peers, rounds=ROUNDS):
        best = dict.fromkeys(peers, float("inf"))
        turns = iter(range(10**6))

        def peers_take_their_turn():
            turn = next(turns)
            if turn % 3 == 0:
                for name, peer in peers.items():
                    if best[name] == float("inf") or best[name] < 0.5 or turn == 3:
                        best[name] = min(best[name], *(seconds(peer) for _ in range(3 if best[name] < 0.2 else 1)))
                time.sleep(0.15)  # BLAS threads spin on for a while, and would be timed with us.

        ours()
        benchmark.pedantic(ours, setup=peers_take_their_turn, rounds=3 * rounds)
        benchmark.extra_info["peers"] = best
        return benchmark.stats.stats.min, best

    return run


@pytest.fixture
def report():
    """Add a row, given as keywords or a mapping, to a table."""
    return lambda table, row: TABLES[table].append(row)


def pytest_terminal_summary(terminalreporter):
    write = terminalreporter.write_line
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    write(f"\nJAX {jax.__version__}, Python {platform.python_version()}, {cores} cores, {jax.devices()[0].device_kind}")
    for title, rows in TABLES.items():
        write(f"\n{title}\n")
        widths = {key: max(len(key), *(len(str(row[key])) for row in rows)) for key in rows[0]}
        for row in [{key: key for key in widths}, {key: "-" * width for key, width in widths.items()}, *rows]:
            write("| " + " | ".join(str(row[key]).ljust(width) for key, width in widths.items()) + " |")
