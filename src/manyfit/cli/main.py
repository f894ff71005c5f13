"""`manyfit`, or `python -m manyfit`."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from manyfit.cli import bench, compare, fit
from manyfit.tables import printable


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see --help\n")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _Parser("manyfit", description="Many least-squares regressions in one call.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in {"fit": fit, "compare": compare, "bench": bench}.items():
        own = commands.add_parser(name, help=command.HELP, description=command.DESCRIPTION)
        command.add_options(own)
        own.add_argument("--plot", type=Path, metavar="FILE", help="write a plot, as .png, .svg or .pdf")
        own.set_defaults(run=command.run)
    options = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
        sys.exit(f"manyfit: {printable(message or type(error).__name__)}")
