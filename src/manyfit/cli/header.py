"""Finding a table's header, and the wanted columns in it."""

import csv
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Literal

from manyfit.cli.spelling import folded
from manyfit.inputs.labels import nearest

SEPARATORS = (",", ";", "\t", "|")
SPACES = " \t\n\u00a0\u202f\ufeff"

Wanted = Callable[[Sequence[str]], list[str]]  # Takes the names in a header to those to read.


def find(lines: Iterable[str], names: Sequence[str], has_quotes: bool) -> tuple[str, list[str]]:
    """The first line that holds all the names, under whichever separator; or else the nearest miss."""
    wanted, best = {folded(name) for name in names}, ((-1, 0), ",", [""])
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE
    read = partial(csv.reader, skipinitialspace=True, quoting=quoting)
    for number, line in enumerate(lines):
        for separator in SEPARATORS:
            try:
                cells = [cell.strip(SPACES) for cell in next(read([line.lstrip("\ufeff")], delimiter=separator))]
            except csv.Error:
                continue
            found = len(wanted & {folded(cell) for cell in cells})
            if (score := (found, sum(map(bool, cells)) if found or number < 10 else 0)) > best[0]:
                best = (score, separator, cells)
        if best[0][0] == len(wanted):
            break
    if not any(best[2]):
        raise ValueError("the file is empty")
    return best[1:]


def places_of(header: Sequence[str], wanted: Wanted) -> tuple[list[str], list[int]]:
    """Letter case, and how an accent is typed, count only where they tell two columns apart."""
    named = {folded(name): name for name in wanted([])}
    spelled = [
        name if name in named.values() or named.get(folded(name)) in header else named.get(folded(name), name)
        for name in header
    ]
    names = wanted([name for name in spelled if name])
    for name in names:
        if name not in spelled:
            hint = nearest(name, header) or f"; its header seems to be {[cell[:30] for cell in header[:20]]}"
            raise ValueError(f"the file has no column {name!r}{hint}")
        if spelled.count(name) > 1:
            raise ValueError(f"the file has {spelled.count(name)} columns named {name!r}; rename all but one")
    return names, list(map(spelled.index, names))
