"""Settling long windows that have most of their rows in common, by merging the exact sums of shorter ranges.

Summed one by one, the expanding windows of a series would take a time that grows as the square of its length.
"""

from functools import partial
from typing import Any

import numpy as np

from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.layouts import exact_sums, reviews
from manyfit.layouts.members import Members
from manyfit.layouts.ranges import LEAF, Ranges
from manyfit.moments.exact_summary import ExactSummary
from manyfit.moments.rows import Rows
from manyfit.runtime.chunked import Chunked
from manyfit.solvers.solution import Solution

ROWS_PER_WINDOW = 160  # A window's merges take as long as summing this many rows.
LEAST_SAVING = 2**25  # Rows times columns. Less would not pay for compiling the merges.
MOST_PARTS = 16  # Parts save memory, but each sums the rows of its first window anew.


def is_large(members: Members, spec: ColumnSpec) -> bool:
    if not len(members):
        return False
    span = int(members.stops.max() - members.starts.min())
    saving = int(members.sizes.sum()) - 2 * span - ROWS_PER_WINDOW * len(members)
    return saving * (spec.size + 1) >= LEAST_SAVING


def solve(host: Chunked, design: Design, rows: Rows, members: Members, ridge: Any) -> Solution:
    def of_rows(short: Members, _: int) -> ExactSummary:
        """In segments of one length, since each length is slow to compile."""
        return exact_sums.about_means(host, design, rows, short, LEAF)

    spec, fits = design.spec, len(members)
    ranges = Ranges(host, members.decay, of_rows, partial(exact_sums.merging, host, spec))
    in_order, room = np.lexsort((members.stops, members.starts)), exact_sums.room_for(host, spec)
    whole: Any = None
    for part in np.array_split(in_order, min(-(-fits // room), MOST_PARTS)):
        chosen, summary = np.sort(part), reviews.picked(ranges.nodes(members[part]), np.argsort(part))
        solution = exact_sums.solve(host, spec, summary, reviews.selected(ridge, chosen, fits))
        whole = reviews.patched(whole or reviews.picked(solution, np.arange(1)), chosen, solution, fits)
    return whole
