"""The ways in which data arrive, each beside its best peer."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray

import manyfit as mf
from benchmarks.test_startup import in_a_fresh_process
from manyfit.bench import peers, workloads

pytestmark = pytest.mark.filterwarnings("ignore::manyfit.FitWarning")
FLIGHTS = Path(__file__).parents[2] / "shared" / "data" / "flights.parquet"


@pytest.fixture
def compared(race, report):
    def run(what, ours, name, peer):
        peer()
        seconds, theirs = race(ours, {name: peer}, rounds=3)
        report(
            "Interfaces",
            {"What": what, "ms": f"{1e3 * seconds:,.0f}", "Against": f"{theirs[name] / seconds:.1f}× {name}"},
        )

    return run


@pytest.mark.parametrize("under_jit", [False, True])
def test_jax_arrays(compared, under_jit):
    with jax.enable_x64(True):
        X, y = map(jax.device_put, workloads.designs(120_000, 40, 3).arrays)
        ours, peer = (
            (jax.jit if under_jit else lambda f: f)(lambda X, y: mf.lstsq(X, y).coef),
            peers.mapped(peers.cholesky),
        )
        what = "120,000 × 40 × 3 as JAX arrays" + ", under jit" * under_jit
        compared(what, lambda: ours(X, y).block_until_ready(), "jit(vmap(cholesky))", lambda: peer(X, y))


def long_table(text_keys):
    key, a, b, y = workloads.groups(20_000, 50, 2).arrays
    return pl.DataFrame({"key": pl.Series(key).cast(str) if text_keys else key, "a": a, "b": b, "y": y})


@pytest.mark.parametrize("kind", ["polars", "pandas", "arrow"])
def test_tables_with_text_keys(compared, kind):
    table = long_table(True)
    given = {"polars": table, "pandas": table.to_pandas(), "arrow": table.to_arrow()}[kind]
    what = f"a million rows by 20,000 text keys, {kind} to a tidy frame"
    compared(
        what, lambda: mf.fit_table(given, "y ~ a + b", by="key").to_frame(), "polars-ds", lambda: peers.polars_ds(table)
    )


def test_one_huge_group_among_tiny_ones(compared):
    rng = np.random.default_rng(0)
    key = rng.permutation(np.r_[np.zeros(10**6, int), np.arange(1, 100_001).repeat(5)])
    x, y = rng.normal(size=(2, len(key)))
    what = "a group of a million rows among 100,000 of five"
    compared(what, lambda: mf.fit(x, y, by=key).coef, "NumPy bincount", lambda: peers.bincounts(key, x, y))


@pytest.mark.skipif(not FLIGHTS.exists(), reason="the flights data are not beside this checkout")
def test_flights(compared, report):
    table, call = pl.read_parquet(FLIGHTS), 'mf.fit_table(table, "arr_delay ~ dep_delay + distance", by="tailnum")'

    def peer():
        usable = table.select("tailnum", "dep_delay", "distance", "arr_delay").drop_nulls()
        return peers.polars_ds(usable.filter(pl.len().over("tailnum") >= 3))  # It stops at smaller groups.

    compared(
        "flights by aircraft",
        lambda: mf.fit_table(table, "arr_delay ~ dep_delay + distance", by="tailnum"),
        "polars-ds",
        peer,
    )
    code = f"import manyfit as mf, polars\ntable = polars.read_parquet({str(FLIGHTS)!r})\n"
    first = min(
        in_a_fresh_process(f"{code}start = time.perf_counter()\n{call}\nprint(time.perf_counter() - start)")
        for _ in range(3)
    )
    report("Interfaces", {"What": "flights by aircraft, first call", "ms": f"{1e3 * first:,.0f}", "Against": ""})


def test_a_cube(compared):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((120, 180, 360)) < 0.1, np.nan, 280 + rng.normal(size=(120, 180, 360)))
    cube = xarray.DataArray(values, {"time": pd.date_range("2020", periods=120, freq="MS")}, ("time", "lat", "lon"))
    compared(
        "a gappy cube of 120 × 180 × 360",
        lambda: mf.fit_along(cube, "time"),
        "xarray polyfit",
        lambda: cube.polyfit("time", 1),
    )


@pytest.mark.parametrize("cached", [False, True])
def test_the_command_line(compared, tmp_path, monkeypatch, cached):
    if cached:
        monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "programs"))
        monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    long_table(False).write_csv(source := tmp_path / "in.csv")
    ours = ["-m", "manyfit", "fit", source, "y ~ a + b", "--by", "key", "--out", tmp_path / "out.csv"]
    script = f"""import polars, polars_ds
polars.read_csv({str(source)!r}).group_by("key").agg(polars_ds.lin_reg("a", "b", target="y", add_bias=True))"""

    def run(arguments):
        return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    what = "manyfit fit on a CSV of a million rows" + ", with programs cached" * cached
    compared(what, run(ours), "a polars-ds script", run(["-c", script]))


@pytest.mark.parametrize(
    "options",
    [
        {"window": 2000},
        {},
        {"halflife": 30},
        {"window": 60, "times": np.random.default_rng(0).exponential(size=2500).cumsum()},
    ],
    ids=str,
)
def test_other_windows(race, report, options):
    x, y = workloads.rolling(1000, 2500, 20).arrays
    mf.rolling(x, y, window=20)
    seconds, short = race(lambda: mf.rolling(x, y, **options), {"short": lambda: mf.rolling(x, y, window=20)}, rounds=2)
    kind = ", ".join(name if name == "times" else f"{name}={value}" for name, value in options.items()) or "expanding"
    report("Windows on 1,000 × 2,500", {"Kind": kind, "Time against window=20": f"{seconds / short['short']:.2f}"})


@pytest.mark.parametrize("window", [20, None])
def test_near_perfect_windows(race, report, window):
    x, y = workloads.rolling(1000, 2500, 20).arrays
    mf.rolling(x, y, window=20)
    near_perfect = partial(mf.rolling, x, x + 1e-5 * y, window=window)
    seconds, short = race(near_perfect, {"short": lambda: mf.rolling(x, y, window=20)}, rounds=1)
    kind = f"window={window}" if window else "expanding"
    report(
        "Windows on 1,000 × 2,500",
        {"Kind": f"{kind}, near-perfect", "Time against window=20": f"{seconds / short['short']:.2f}"},
    )


@pytest.mark.parametrize("name", ["nobs", "stderr"])
def test_statistics_of_windows(race, report, name):
    x, y = workloads.rolling(1000, 2500, 20).arrays
    call = partial(mf.rolling, x, y, window=20)
    seconds, bare = race(lambda: getattr(call(), name), {"bare": call}, rounds=2)
    report(
        "Windows on 1,000 × 2,500",
        {"Kind": f"window=20, and its {name}", "Time against window=20": f"{seconds / bare['bare']:.2f}"},
    )
