"""`manyfit bench`: what this machine's devices gain."""

import argparse
import json
import platform
from pathlib import Path
from typing import Any

import jax

from manyfit.bench import timing
from manyfit.cli import writing
from manyfit.plots import bench as plots
from manyfit.runtime import threads
from manyfit.tables import lines_of

KEY = """
Bandwidth is the rate at which the input is read, as a share of that of a plain pass over memory, or of a
transfer where the data must go to an accelerator. Digits are those that agree with a float64 peer.
Peers give bare coefficients, and are timed on the same arrays."""


def add_to(commands: "argparse._SubParsersAction") -> None:
    parser = commands.add_parser(
        "bench", help="time the main workloads", description="Time the main workloads on every kind of device here."
    )
    parser.add_argument("--quick", action="store_true", help="smaller batches and fewer variants")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every figure")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="write a plot, as .png, .svg or .pdf")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from rich.console import Console
    from rich.progress import track

    with (
        writing.replacing(options.json, "--json", (".json",)) as figures,
        writing.replacing(options.plot, "--plot", writing.PICTURES) as plot,
    ):
        bench, cases, console = timing.Bench(), list(timing.cases(options.quick)), Console(stderr=True)
        results = [
            case._asdict() | {"device": case.device.device_kind} | bench.time(case)._asdict()
            for case in track(
                cases, "Timing", auto_refresh=False, console=console, transient=True, disable=not console.is_terminal
            )
        ]
        machine = {"jax": jax.__version__, "python": platform.python_version(), "cores": threads.cores()}
        speeds = {
            f"{case.device.device_kind}, data on the {case.data}": timing.bandwidth(case.device, case.data)
            for case in cases
        }
        print(", ".join(f"{name} {value}" for name, value in machine.items()))
        print(
            *(f"{place}: {speed / 1e9:.0f} GB/s" for place, speed in speeds.items()),
            "",
            *_table(results),
            KEY,
            sep="\n",
        )
        if figures:
            figures.write_text(json.dumps(machine | {"bytes_per_second": speeds, "results": results}, indent=1))
        if plot:
            labels = [" ".join(cells) for cells in map(_labels, results)]
            rates, ratios = [r["fits_per_second"] for r in results], [_best_peer(r)[1] for r in results]
            writing.write_plot(plots.draw(labels, rates, ratios), plot)
    for path in filter(None, (options.json, options.plot)):
        print(f"Wrote {path}")


def _labels(result: dict[str, Any]) -> list[str]:
    return [
        result["device"],
        result["workload"],
        "×".join(map(str, result["size"])),
        result["solver"],
        result["dtype"],
        result["data"],
    ]


def _best_peer(result: dict[str, Any]) -> tuple[str, float]:
    return min(result["peers"].items(), key=lambda pair: pair[1], default=("", float("nan")))


def _table(results: list[dict[str, Any]]) -> list[str]:
    rows = [
        [
            "device",
            "workload",
            "size",
            "solver",
            "dtype",
            "data",
            "compile s",
            "fits/s",
            "bandwidth",
            "digits",
            "against the fastest peer",
        ]
    ]
    for result in results:
        name, ratio = _best_peer(result)
        figures = "{compile_seconds:.1f} {fits_per_second:,.0f} {bandwidth_share:.0%} {digits:.1f}".format(**result)
        rows.append([*_labels(result), *figures.split(), f"{name} {ratio:5.1f}×" if name else "-"])
    return lines_of(list(zip(*rows, strict=True)))
