"""Writing results, so that a failed run leaves every file as it was."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from manyfit.batching import codes
from manyfit.cli import files
from manyfit.plots.panels import pyplot
from manyfit.results.frames import Text

TABLES = (".csv", ".tsv", ".parquet")
PICTURES = (".png", ".svg", ".pdf")
FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
NUMBER = re.compile(r"[-+]?[0-9]+\.?[0-9]*")


@contextmanager
def replacing(
    path: Path | None, option: str, kinds: Sequence[str], source: Path | None = None
) -> Iterator[Path | None]:
    """A scratch file, which takes the place of `path` if all goes well. A bad path shows now, not after the work."""
    if path is None:
        yield None
        return
    target = path.resolve()
    if path.suffix.lower() not in kinds or not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise ValueError(f"{option} must be a file ending in {', '.join(kinds)}, in a folder that exists; got {path}")
    if source and source.exists() and target.exists() and target.samefile(source):
        raise ValueError(f"{option} would overwrite the input, {source}")
    if kinds == PICTURES:
        pyplot().switch_backend("agg")
    with TemporaryDirectory(dir=target.parent, prefix=".manyfit") as folder:
        yield (scratch := Path(folder, "new" + path.suffix.lower()))
        if target.exists():
            shutil.copymode(target, scratch)
        os.replace(scratch, target)


def write_table(table: dict[str, Any], path: Path) -> None:
    is_text = path.suffix != ".parquet"
    safe: Any = _as_text if is_text else str
    connection, arrays, selected, texts = files.connect(path.parent), {}, [], []
    for k, (name, column) in enumerate(table.items()):
        if not isinstance(column, Text) and column.dtype == object:
            column = Text(*codes.encode(column, name))
        if isinstance(column, Text):
            arrays[f"c{k}"], value = column.places.astype(np.int64), f"(?::varchar[])[c{k} + 1]"
            texts.append([safe(str(text)) for text in column.choices])
        else:
            arrays[f"c{k}"], value = column, f"c{k}"
        selected.append(f'{value} as "{safe(name).replace(chr(34), 2 * chr(34))}"')
    connection.register("result", arrays)
    connection.execute(f"create table tidy as select {', '.join(selected)} from result", texts)
    if is_text:
        connection.table("tidy").write_csv(str(path), sep="\t" if path.suffix == ".tsv" else ",", header=True)
    else:
        connection.table("tidy").write_parquet(str(path))
    connection.close()


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, unless an apostrophe comes first."""
    return "'" + cell if FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell
