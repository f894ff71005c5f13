"""The operations over rows whose fastest form differs by device and by width. A back end hands kernels its `Ops`."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit import tuning
from manyfit.arithmetic.stacked import barrier, take
from manyfit.arithmetic.sums import RUN, add_runs, in_runs, reduce_rows, row_sum
from manyfit.arithmetic.twofold import bits_of
from manyfit.tuning import TILE
from manyfit.types import Index


@jax.tree_util.register_static
@dataclass(frozen=True)
class Ops:
    narrow: int  # The most columns whose products are summed in one fused pass.
    fuses: bool = True  # Whether sums must be written as one reduction to share a pass.
    reorders: bool = False  # The program is compiled with leave to spread each sum over at least four vector lanes.
    sampled_from: int = tuning.SAMPLED_FROM

    @property
    def run(self) -> int:
        return 4 * RUN if self.reorders else RUN

    def sample_step(self, rows: int) -> int:
        """The distance between the rows that an origin is taken from."""
        return rows // tuning.SAMPLE_ROWS if rows >= self.sampled_from else 1

    def row_sums(self, terms: Sequence[Array], peaks: Sequence[Array] = ()) -> list[Array]:
        """The sum of each of `terms`, then the largest magnitude in each of `peaks`."""
        # Magnitudes are ordered as their bit patterns are, and a maximum of integers is vectorised.
        arrays = [*terms, *(bits_of(abs(peak)) for peak in peaks)]
        groups: dict[object, list[int]] = {}
        for k, array in enumerate(arrays):
            groups.setdefault(array.shape if self.fuses else k, []).append(k)
        results: dict[int, Array] = {}
        for group in groups.values():
            adding = tuple(k < len(terms) for k in group)
            results |= dict(zip(group, reduce_rows([arrays[k] for k in group], adding, self.run), strict=True))
        sums = [results[k] for k in range(len(terms))]
        return sums + [lax.bitcast_convert_type(results[k], peak.dtype) for k, peak in enumerate(peaks, len(terms))]

    def gram(self, pieces: Sequence[Array], first_equal: Index | None = None) -> Array:
        """The sums of all products of two columns, for pieces of (fits, k, rows).

        The result is (pairs, fits): the upper triangle by rows, which `unfolded` makes a matrix.
        `first_equal` gives, for each pair, the first one that has the same products.
        """
        width = sum(piece.shape[1] for piece in pieces)
        first, second = np.triu_indices(width)
        distinct, place = np.unique(range(len(first)) if first_equal is None else first_equal, return_inverse=True)
        if 2 * len(distinct) <= self.narrow * (self.narrow + 1):
            columns = [piece[:, k] for piece in pieces for k in range(piece.shape[1])]
            sums = self.row_sums([lax.mul(columns[first[k]], columns[second[k]]) for k in distinct])
            return jnp.stack([sums[k] for k in place])
        if self.reorders:
            return _tiled_products(pieces, width)
        runs = in_runs(jnp.concatenate(pieces, 1), RUN)
        products = jnp.einsum("birn,bjrn->brij", runs, runs, precision=lax.Precision.HIGHEST)
        return take(add_runs(products, 1).reshape(len(runs), -1).T, first * width + second)

    def projections(self, columns: Array, series: Array) -> tuple[Array, Array]:
        """Each of `series`, (fits, rows), against `columns`, (k, rows), and against itself: (k, fits) and (fits,)."""
        if len(columns) <= 2 * self.narrow:
            *sums, square = self.row_sums([series * other for other in (*columns, series)])
            return jnp.stack(sums), square
        runs = [in_runs(array, RUN) for array in (columns, series)]
        products = jnp.einsum("krn,brn->rkb", *runs, precision=lax.Precision.HIGHEST)
        return add_runs(products, 0), self.row_sums([series * series])[0]


VECTORISED = Ops(tuning.FUSED_VECTORISED, reorders=True)  # On a CPU.
IN_ORDER = Ops(tuning.FUSED_IN_ORDER)  # On a CPU, for programs whose arithmetic must not be reordered.
# Its compiler fuses plain sums by itself, and every pass over the rows costs as much as the first.
ON_ACCELERATOR = Ops(tuning.FUSED_ON_ACCELERATOR, fuses=False, sampled_from=tuning.SAMPLE_ROWS)


def _tiled_products(pieces: Sequence[Array], width: int) -> Array:
    """Cross-products for tiles on and above the diagonal: twice the speed of a matrix product."""
    fits, _, rows = pieces[0].shape
    tiles, runs = -(-width // TILE), -(-rows // VECTORISED.run)
    length = rows // runs // 4 * 4 or rows  # Whole vectors; the few rows left over are added apart.
    filler = jnp.zeros((fits, tiles * TILE - width, rows), pieces[0].dtype)
    folded = [p[..., : runs * length].reshape(fits, p.shape[1], runs, length).swapaxes(1, 2) for p in (*pieces, filler)]
    columns = barrier(jnp.concatenate(folded, 2))
    first, second = np.triu_indices(tiles)
    left = [take(columns, first * TILE + k, axis=2) for k in range(TILE)]
    right = [take(columns, second * TILE + k, axis=2) for k in range(TILE)]
    sums = jnp.stack(VECTORISED.row_sums([a * b for a in left for b in right]), 2)

    pair = np.zeros((tiles, tiles), np.int32)
    pair[first, second] = range(len(first))
    i, j = np.triu_indices(width)
    place = (i % TILE * TILE + j % TILE) * len(first) + pair[i // TILE, j // TILE]
    products = take(add_runs(sums, 1).reshape(fits, -1).T, place)
    if runs * length == rows:
        return products
    rest = barrier(jnp.concatenate([piece[..., runs * length :] for piece in pieces], 1))
    return products + row_sum(take(rest, i, axis=1) * take(rest, j, axis=1)).T
