"""Writing results, so that a failed run leaves every file as it was."""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from manyfit.cli import files
from manyfit.cli.header import SEPARATORS
from manyfit.cli.sheet import literal
from manyfit.inputs import codes
from manyfit.plots.panels import Panels, pyplot

TABLES = (".csv", ".tsv", ".parquet")
PICTURES = (".png", ".svg", ".pdf")
SIGNS = r"[=+\-@\uff1d\uff0b\uff0d\uff20]"  # What starts a spreadsheet's formula, in full-width forms too.
FORMULA = re.compile(rf"\s*{SIGNS}|[\t\r]")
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


def write_plot(panels: Panels, path: Path) -> None:
    np.asarray(panels).flat[0].figure.savefig(path, dpi=110)


def write_table(table: Mapping[str, np.ndarray | codes.Coded], path: Path) -> None:
    """No two names may differ in letter case alone, or DuckDB renames one."""
    separator = {".csv": ",", ".tsv": "\t"}.get(path.suffix)
    foreign = "".join(other for other in SEPARATORS if other != separator)
    safe = _guard(foreign) if separator else str
    connection, arrays, selected, texts, quoted = files.connect(path.parent), {}, [], [], []
    for k, (name, column) in enumerate(table.items()):
        title = '"' + safe(name).replace('"', '""') + '"'
        if not isinstance(column, codes.Coded) and column.dtype == object:
            column = codes.encode(column, name)
        if isinstance(column, codes.Coded):
            arrays[f"c{k}"], value = column.codes.astype(np.int64), f"(?::varchar[])[c{k} + 1]"
            texts.append([safe(str(text)) for text in column.labels])
            quoted += [title] * bool(re.search(f"[{foreign}]", "".join(texts[-1])))
        else:
            arrays[f"c{k}"], value = column, f"c{k}"
        selected.append(f"{value} as {title}")
    connection.register("result", arrays)
    connection.execute(f"create table tidy as select {', '.join(selected)} from result", texts)
    if separator:
        quoting = f", force_quote ({', '.join(quoted)})" * bool(quoted)
        connection.execute(f"copy tidy to {literal(str(path))} (format csv, header, delimiter '{separator}'{quoting})")
    else:
        connection.table("tidy").write_parquet(str(path))
    connection.close()


def _guard(foreign: str) -> Callable[[str], str]:
    """A function that puts an apostrophe before whatever a spreadsheet would run as a formula.

    A spreadsheet that splits on one of the `foreign` separators, and not on the file's own, ignores most of the file's
    quotes. For it, a cell also starts after each such separator, and after each line break.
    """
    inner = re.compile(rf'(?<=[{foreign}\r\n])(?=[\s"]*{SIGNS})')

    def guarded(cell: str) -> str:
        return "'" * bool(FORMULA.match(cell) and not NUMBER.fullmatch(cell)) + inner.sub("'", cell)

    return guarded
