"""`manyfit bench`: what this machine's devices gain."""

import argparse
import json
import platform
from pathlib import Path

import jax

from manyfit.bench import timing
from manyfit.cli import writing
from manyfit.plots import bench as plots
from manyfit.runtime import threads
from manyfit.tables import lines_of

HELP = "time the main workloads"
DESCRIPTION = "Time the main workloads on every kind of device here."
KEY = """
Bandwidth is the rate at which the input is read, as a share of that of a plain pass over memory, or of a
transfer where the data must go to an accelerator. Digits are those that agree with a float64 peer.
Peers give bare coefficients, and are timed on the same arrays."""


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--quick", action="store_true", help="smaller batches and fewer variants")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every figure")


def run(options: argparse.Namespace) -> None:
    from rich.console import Console
    from rich.progress import track

    with (
        writing.replacing(options.json, "--json", (".json",)) as figures,
        writing.replacing(options.plot, "--plot", writing.PICTURES) as plot,
    ):
        cases, console = list(timing.cases(options.quick)), Console(stderr=True)
        is_hidden = not console.is_terminal
        tracked = track(cases, "Timing", auto_refresh=False, console=console, transient=True, disable=is_hidden)
        timings = list(timing.time_each(tracked))
        machine = {"jax": jax.__version__, "python": platform.python_version(), "cores": threads.cores()}
        speeds = {f"{c.device.device_kind}, data on the {c.data}": timing.bandwidth(c.device, c.data) for c in cases}
        print(", ".join(f"{name} {value}" for name, value in machine.items()))
        print(*(f"{place}: {speed / 1e9:.0f} GB/s" for place, speed in speeds.items()), sep="\n")
        print("", *_table(cases, timings), KEY, sep="\n")
        if figures:
            pairs = zip(cases, timings, strict=True)
            results = [case._asdict() | {"device": case.device.device_kind} | timed._asdict() for case, timed in pairs]
            figures.write_text(json.dumps(machine | {"bytes_per_second": speeds, "results": results}, indent=1))
        if plot:
            rates, ratios = [t.fits_per_second for t in timings], [_best_peer(t)[1] for t in timings]
            writing.write_plot(plots.draw([" ".join(_labels(case)) for case in cases], rates, ratios), plot)
    for path in filter(None, (options.json, options.plot)):
        print(f"Wrote {path}")


def _labels(case: timing.Case) -> list[str]:
    return [case.device.device_kind, case.workload, "×".join(map(str, case.size)), case.solver, case.dtype, case.data]


def _best_peer(timed: timing.Timing) -> tuple[str, float]:
    return min(timed.peers.items(), key=lambda pair: pair[1], default=("", float("nan")))


def _table(cases: list[timing.Case], timings: list[timing.Timing]) -> list[str]:
    rows = [[*timing.Case._fields, "compile s", "fits/s", "bandwidth", "digits", "against the fastest peer"]]
    for case, timed in zip(cases, timings, strict=True):
        name, ratio = _best_peer(timed)
        speed = f"{timed.compile_seconds:.1f}", f"{timed.fits_per_second:,.0f}", f"{timed.bandwidth_share:.0%}"
        rows.append([*_labels(case), *speed, f"{timed.digits:.1f}", f"{name} {ratio:5.1f}×" if name else "-"])
    return lines_of(list(zip(*rows, strict=True)))
