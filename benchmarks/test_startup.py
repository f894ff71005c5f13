"""First calls, small calls and memory. What needs a fresh process gets one."""

import subprocess
import sys
import time

import numpy as np
import pytest

import manyfit as mf

# The peak that getrusage reports would start from that of the process which started this one.
PRELUDE = """import time, jax, numpy as np
rng = np.random.default_rng(0)
peak = lambda: 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
X_AND_Y = "import manyfit as mf; X, y = rng.normal(size=({fits}, 64, {p})), rng.normal(size=({fits}, 64))"

FIRST_CALLS = {
    "import manyfit, after JAX": ("", "import manyfit"),
    "first call, a line": (X_AND_Y.format(fits=100, p=1), "mf.fit(X[..., 0] + 2000, y)"),
    "first call, a shared cubic": (X_AND_Y.format(fits=100, p=1), "mf.fit(np.arange(64), y, mf.poly(3))"),
    "first call, 3 columns": (X_AND_Y.format(fits=100, p=3), "mf.lstsq(X, y)"),
    "first call, 8 columns": (X_AND_Y.format(fits=100, p=8), "mf.lstsq(X, y)"),
    "first call, 8 raw columns": (X_AND_Y.format(fits=100, p=8) + "; X += 5", "mf.lstsq(X, y)"),
    "first call, 50 columns": (
        "import manyfit as mf; X, y = rng.normal(size=(20, 500, 50)), rng.normal(size=(20, 500))",
        "mf.lstsq(X, y)",
    ),
    "first call, QR": (X_AND_Y.format(fits=100, p=3), "mf.lstsq(X, y, solver='qr')"),
    "first call, groups": (X_AND_Y.format(fits=100, p=1), "mf.fit(X.ravel(), y.ravel(), by=np.arange(y.size) % 99)"),
    "first call, windows": (X_AND_Y.format(fits=100, p=1), "mf.rolling(X[..., 0], y, window=20)"),
    "first call, under jit": (X_AND_Y.format(fits=100, p=3), "jax.block_until_ready(jax.jit(mf.lstsq)(X, y))"),
    "30 batch sizes, first call included": (
        X_AND_Y.format(fits=30_000, p=3) + "; y += X.sum(-1)",
        "for k in np.geomspace(2, 30_000, 30).astype(int): mf.lstsq(X[:k], y[:k])",
    ),
}


def in_a_fresh_process(code):
    return float(subprocess.run([sys.executable, "-c", PRELUDE + code], capture_output=True, check=True).stdout)


@pytest.mark.parametrize("name", FIRST_CALLS)
def test_first_call(benchmark, report, name):
    setup, timed = FIRST_CALLS[name]
    code, times = f"{setup}\nstart = time.perf_counter()\n{timed}\nprint(time.perf_counter() - start)", []
    benchmark.pedantic(lambda: times.append(in_a_fresh_process(code)), rounds=3)
    report("Start-up and small calls", {"What": name, "Result": f"{min(times):.2f} s"})


def test_one_small_fit(benchmark, report):
    x, y = np.random.default_rng(0).normal(size=(2, 30))
    mf.fit(x, y)
    benchmark(lambda: mf.fit(x, y).coef)
    report(
        "Start-up and small calls",
        {"What": "warm call, one fit of 30 rows", "Result": f"{1e3 * benchmark.stats.stats.median:.2f} ms"},
    )


def test_one_tall_fit(race, report):
    X = np.random.default_rng(0).normal(size=(10_000_000, 3))
    y = X.sum(1) + np.random.default_rng(1).normal(size=len(X))
    ours, _ = race(lambda: mf.lstsq(X, y).coef, {})
    wall, busy = time.perf_counter(), time.process_time()
    mf.lstsq(X, y)
    cores = (time.process_time() - busy) / (time.perf_counter() - wall)
    report(
        "Start-up and small calls",
        {"What": "one fit of 10,000,000 × 3", "Result": f"{1e3 * ours:.0f} ms on {cores:.1f} cores"},
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux reports it")
def test_memory_on_four_gigabytes(benchmark, report):
    code = """import manyfit as mf
X, y = rng.normal(size=(4_000_000, 32, 3)), rng.normal(size=(4_000_000, 32))
before = peak()
fit = mf.lstsq(X, y)
print(peak() - before - sum(leaf.nbytes for leaf in jax.tree.leaves(fit)))"""
    extra = benchmark.pedantic(in_a_fresh_process, (code,), rounds=1)
    report(
        "Start-up and small calls",
        {"What": "memory beyond 4 GB of input and the results", "Result": f"{extra / 1e6:.0f} MB"},
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux reports it")
def test_a_billion_rows(benchmark, report):
    code = """import manyfit as mf
accumulator, noise, spent = mf.Accumulator(), rng.normal(size=10**6), 0
for chunk in range(1000):
    x = 1.7e9 + np.arange(chunk * 10**6, (chunk + 1) * 10**6)
    y, start = 5 + 2e-3 * x + noise * (-1) ** chunk, time.perf_counter()
    accumulator = accumulator.update(x, y)
    spent += time.perf_counter() - start
fit = accumulator.fit()
assert fit.ok and fit.nobs == 10**9 and abs(fit.coef[1] - 2e-3) < 1e-12 and abs(fit.sigma - noise.std()) < 1e-4
print(spent, peak())"""
    run = subprocess.run
    output = benchmark.pedantic(
        lambda: run([sys.executable, "-c", PRELUDE + code], capture_output=True, check=True), rounds=1
    )
    seconds, peak = map(float, output.stdout.split())
    result = f"{1e3 / seconds:.0f} million rows a second, in {peak / 1e6:.0f} MB"
    report("Start-up and small calls", {"What": "accumulating a billion rows", "Result": result})
