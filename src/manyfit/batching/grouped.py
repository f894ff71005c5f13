"""Solving the groups of a long table in any order, by adding each row to its group's sums."""

from itertools import pairwise

import numpy as np

from manyfit.bases.design import Design
from manyfit.batching import cutting, on_host, ragged, threads
from manyfit.batching.groups import Groups
from manyfit.batching.host import Host
from manyfit.batching.operands import Operand
from manyfit.batching.task import Task
from manyfit.moments import scattered
from manyfit.moments.rows import Rows
from manyfit.moments.summary import Summary
from manyfit.solvers.method import Method
from manyfit.solvers.solution import Solution

RUN = 64  # The error estimates allow this many terms in sequence. A larger group is spread over spare rows, ...
LANE = 40  # ... at random, so that each gets about this many.
SMALLEST_TABLE = 2**16  # In values. Tables grow by powers of two from here, and each size compiles a program.


def solve(host: Host, design: Design, rows: Rows, groups: Groups, method: Method) -> Solution:
    """`rows` has each row as a fit."""
    with np.errstate(all="ignore"):
        summaries = _summarise(host, design, rows, groups)
    solution = on_host.solve_summaries(host, design.layout, summaries, method)
    return ragged.settle(host, design, rows, groups.members, solution, method)


def _summarise(host: Host, design: Design, rows: Rows, groups: Groups) -> Summary:
    layout, count, length = design.layout, len(groups), len(groups.codes)
    codes = Operand(groups.codes, (length,), 0, np.int64 if host.dtype == np.float64 else np.int32)
    products = (len(layout.summed) + 2) * (len(layout.summed) + 3) // 2
    spans = _spans(length, count)

    def table_rows(needed: int) -> int:
        return cutting.power_of_two(2 * max(needed, SMALLEST_TABLE // products) + 1)

    census = Task(scattered.census_entries, (design, rows, codes), host.dtype.itemsize * products)
    tables = [table[:count] for table in host.tally([census] * len(spans), spans, table_rows(count))]
    nobs, invalid = (sum(table[:, k].astype(np.int32) for table in tables) for k in range(2))
    totals, is_weighted = sum(tables[1:], tables[0]), rows.weights is not None
    means = np.zeros((table_rows(count), len(layout.atoms) + 1), host.dtype)
    np.divide(totals[:, 2 + is_weighted :], totals[:, 2 * is_weighted, None], out=means[:count])
    means[~np.isfinite(means)] = 0
    readings = [rows.predictors[min(atom.source, len(rows.predictors) - 1)] for atom in layout.atoms]
    for k, reading in enumerate([*readings, rows.y]):
        if k == len(readings) or layout.atoms[k].transform is None:
            means[:, k] = reading.representable(means[:, k])

    spares = [_spare_rows(table[:, 0], len(means)) for table in tables]
    tasks = [census._replace(kernel=scattered.product_entries, arguments=(*census.arguments, means, s)) for s in spares]
    tables = host.tally(tasks, spans, table_rows(count + max(int(spare[:, 1].sum()) for spare in spares)))
    sums = sum((table[:count] for table in tables[1:]), tables[0][:count].copy())
    for table, spare in zip(tables, spares, strict=True):
        if len(large := np.flatnonzero(spare[:, 1])):  # NumPy adds each of these runs pairwise.
            sums[large] += np.add.reduceat(table[: spare[large[-1]].sum()], spare[large, 0])
    sizes = np.sqrt(sums[:, products : sums.shape[1] - is_weighted] / sums[:, :1])
    log_weight = sums[:, -1] if is_weighted else None
    return Summary(sums[:, :products], means[:count, :-1], sizes, means[:count, -1], nobs, invalid, log_weight)


def _spans(length: int, groups: int) -> list[slice]:
    """Stretches of rows that each get a table: enough to use the cores, and few enough to pay for the tables."""
    least = min(max(2**16, 8 * groups), 2**24)
    pieces = -(-length // max(2**22, least) // threads.cores()) * threads.cores()
    pieces = max(1, min(pieces, length // least), -(-length // 2**24))
    return [slice(*edges) for edges in pairwise(length * k // pieces for k in range(pieces + 1))]


def _spare_rows(sizes: np.ndarray, length: int) -> np.ndarray:
    """For each group, its first spare row in the table and their number."""
    spare = np.zeros((length, 2), np.int32)
    (large,) = np.nonzero(sizes > RUN)
    spare[large, 1] = counts = (sizes[large] // LANE).astype(np.int32)
    spare[large, 0] = len(sizes) + counts.cumsum() - counts
    return spare
