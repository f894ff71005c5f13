"""Moving windows in tiles, each about one origin, and the ways back to the rows of single windows."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from manyfit import methods as methods
from manyfit.arithmetic.sums import Ops
from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.layouts import dense, ragged
from manyfit.layouts.decay import far_age
from manyfit.layouts.members import Members
from manyfit.layouts.ranges import Ranges
from manyfit.layouts.windows.bounds import Tiles, Windows
from manyfit.layouts.windows.slots import results_for
from manyfit.methods import Method
from manyfit.moments import merging, sliding
from manyfit.moments.rows import Rows
from manyfit.moments.summary import Moments
from manyfit.runtime import cutting
from manyfit.runtime.backend import Task
from manyfit.runtime.chunked import Chunked
from manyfit.runtime.operands import Computed, Operand, for_each_fit
from manyfit.solvers.solution import Solution
from manyfit.status import Status

WIDEST_TILE = 32  # A window then adds few enough terms in sequence, and counts them in few enough bits.
# The fits in a block of lines: enough to hide each step's overhead. A power of two would crowd a few sets of the cache.
LINE_LANES = 25 * WIDEST_TILE


class Least(NamedTuple):
    """What a window must have."""

    rows: Any  # With fewer it is empty.
    weight: Any  # Under a decay: with less in all, underflow may have touched its sums.


class Tiling:
    """`rows` has each row as a fit, in the order of `windows`, and `shape` is theirs.

    Windows of under `least` rows are empty.
    """

    def __init__(
        self,
        host: Chunked,
        design: Design,
        rows: Rows,
        windows: Windows,
        method: Method,
        least: int,
        shape: tuple[int, ...],
    ) -> None:
        self.host, self.design, self.rows, self.windows, self.method = host, design, rows, windows, method
        task = dense.solving(host, design.spec, method)
        lightest = windows.decay and np.asarray(windows.decay.heaviest * 2.0 ** -far_age(host.dtype), host.dtype)
        self.least = Least(np.int32(least), lightest)
        self.solving = task._replace(kernel=solve_if_full, fit_bytes=task.fit_bytes // 2)
        (widest,), _ = cutting.cpu_sizes([self.solving._replace(lanes=WIDEST_TILE)])
        self.tiles = windows.tiles(min(widest, cutting.power_of_two(int(2 * (windows.typical_size() + 1) / 3))))
        of_rows = partial(_nodes_of_rows, host, design, rows, dense.ops_for(host, design, rows))
        self.ranges = Ranges(host, windows.decay, of_rows, partial(_merging, design))
        self.cores = self.ranges.nodes(self.tiles.cores, apart=self.tiles.width)
        self.results = results_for(self.tiles, windows.order, shape)

    @property
    def origins(self) -> np.ndarray:
        """Those of each tile: of the atoms, then of y."""
        return merging.split(self.design, self.cores.T)[0].T

    def run(self, kernel: Callable[..., Any], share: float = 1) -> Any:
        """`kernel` takes the design, `least`, a `sliding.Tile` and the method. It gives that `share` of a solution."""
        method = _for_rows(self.method, self.results.row_of_slot).on_summary
        task = self.solving._replace(
            kernel=kernel,
            arguments=(self.design, self.least, _tile(self.tiles, self.cores, self.rows), method),
            fit_bytes=int(share * self.solving.fit_bytes),
            lanes=LINE_LANES if self.design.spec.size <= 2 else max(self.solving.lanes or 1, self.tiles.width),
            has_long_chunks=True,
        )
        return self.host.run([task], len(self.cores) * self.tiles.width, self.results.placement)

    def without_origin(self, status: np.ndarray) -> np.ndarray:
        """The results that count, but whose tile's core has no usable row, and so gave no origin."""
        (empty_cores,) = np.nonzero(merging.split(self.design, self.cores.T)[1].counts[0] == 0)
        chosen = self.results.of_tiles(empty_cores)
        return chosen[status[chosen] < Status.EMPTY]

    def solve_alone(self, chosen: np.ndarray) -> Solution:
        """Each of these results about its own origin."""
        nodes = for_each_fit(self.ranges.nodes(self.members_of(chosen)), len(chosen))
        method = _for_rows(self.method, lambda fits: self.results.row_of(chosen[fits])).on_summary
        tasks = [
            Task(merging.summarise_nodes, (self.design, nodes), self.solving.fit_bytes, True, lanes=self.solving.lanes),
            self.solving._replace(arguments=(self.design.spec, method, self.least)),
        ]
        return self.host.run(tasks, len(chosen))

    def doubts(self, chosen: np.ndarray | None = None) -> ragged.Doubts:
        """For a solution of all results, or of the `chosen` ones."""

        def among_all(fits: np.ndarray) -> np.ndarray:
            return fits if chosen is None else chosen[fits]

        method = _for_rows(self.method, lambda fits: self.results.row_of(among_all(fits)))
        is_decayed = self.windows.decay is not None
        return ragged.Doubts(
            self.host, self.design, self.rows, lambda fits: self.members_of(among_all(fits)), method, is_decayed
        )

    def members_of(self, chosen: np.ndarray) -> Members:
        return self.windows.members(self.results.place_of(chosen))


def solve_if_full(spec: ColumnSpec, summary: Moments, method: Method, least: Least) -> Solution:
    checked = summary._replace(nobs=jnp.where(summary.nobs < least.rows, 0, summary.nobs))
    if least.weight is not None:  # Sums of no weight leave their fit in doubt.
        checked = checked._replace(products=jnp.where(summary.products[0] < least.weight, 0, summary.products))
    factorization, estimate = methods.solve(spec, checked, method)
    return Solution(factorization._replace(nobs=summary.nobs), estimate)


def _nodes_of_rows(host: Chunked, design: Design, rows: Rows, ops: Ops, members: Members, length: int) -> Any:
    arguments = (design, members.padded(rows, length), ops)
    fit_bytes = host.dtype.itemsize * length * (design.spec.size + 1)
    return host.run([Task(merging.node_of_rows, arguments, fit_bytes, reorders=ops is Ops.LANES)], len(members))


def _merging(design: Design, nodes: Operand, decay: Any) -> Task:
    return Task(merging.merge, (design, nodes, decay), 2 * nodes.form.fit_bytes)


def _for_rows(method: Method, row_of: Callable[[np.ndarray], np.ndarray]) -> Method:
    """Each fit takes any penalty from the row that `row_of` gives for it."""

    def gathered(leaf: Any) -> Any:
        if not isinstance(leaf, Operand):
            return leaf
        return leaf.gathered(lambda fits: row_of(np.r_[fits])) if leaf.array.size else np.zeros(1, leaf.dtype)

    return jax.tree.map(gathered, method)


def _tile(tiles: Tiles, cores: np.ndarray, rows: Rows) -> sliding.Tile:
    (width, members, reach, _, heads, tails), dtype = tiles, cores.dtype
    firsts = members.starts - width, members.stops - 1
    head, tail = (jax.tree.map(lambda operand, first=first: operand.runs(first, width), rows) for first in firsts)
    tile = sliding.Tile(cores, head, tail, reach.astype(np.int32), heads, tails)  # type: ignore[arg-type]
    if decay := members.decay:

        def steps(chosen: Any) -> np.ndarray:
            if decay.times is None:  # All are alike but that across the core.
                across = decay.between(members.starts[chosen, None] - 1, members.stops[chosen, None] - 1, dtype)
                return np.where(np.arange(2 * width) == width, across, decay.between(np.zeros(1), np.ones(1), dtype))
            places = np.concatenate([first[chosen, None] + np.arange(width) for first in firsts], 1)
            return decay.between(np.c_[places[:, :1], places[:, :-1]], places, dtype)

        tile = tile._replace(decay=Computed(steps, (2 * width,), dtype))
    return jax.tree.map(lambda operand: operand.for_every(width), for_each_fit(tile, len(cores)))
