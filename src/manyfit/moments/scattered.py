"""What each row of a long table adds to its group's sums. Each row is prepared as a fit of its own."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit import tuning
from manyfit.arithmetic.ops import IN_ORDER
from manyfit.arithmetic.stacked import barrier
from manyfit.bases.design import Design
from manyfit.moments.accumulate import Prepared, prepare, weighted_columns
from manyfit.moments.rows import Rows


class Entries(NamedTuple):
    """Each of `values` is to be added to its row of a table, or to one of that row's spare rows."""

    values: Array  # (rows, k)
    row: Array  # Negative for none.
    spare: Array | None = None  # (rows, 2): the first spare row, and how many there are.


def value_entries(design: Design, rows: Rows, codes: Array) -> Entries:
    """Whether the row is in use, its weighted y and atoms, then any weight. An invalid row has NaN for y."""
    atoms, y, in_use, _ = _prepared(design, rows)
    assert in_use.invalid is not None
    most = jnp.finfo(y.unit.dtype).max
    values = [in_use.used.astype(y.unit.dtype)]
    values += [jnp.where(in_use.invalid, jnp.nan, in_use.weigh(y.rounded()).clip(-most, most))]
    values += [in_use.weigh(atom.rounded()) for atom in atoms]
    values += [] if in_use.weights is None else [in_use.keep(in_use.weights)]
    return Entries(_in_vectors([value[..., 0] for value in values]), codes)


def product_entries(design: Design, rows: Rows, codes: Array, means: Array, spare: Array) -> Entries:
    """The cross-products about the `means` of y and the atoms, then any log of the weight and squared sizes."""
    own, own_spare = (table.at[codes].get(mode="clip", wrap_negative_indices=False) for table in (means, spare))
    ready, own = _prepared(design, rows), barrier(own)
    pieces = [piece[..., 0] for piece in weighted_columns(design, ready, own[:, 1:].T, own[:, 0])]
    columns, width = barrier(_in_vectors(pieces)), sum(piece.shape[1] for piece in pieces)
    products = [columns[:, k : k + 1] * columns[:, : _rounded_up(k + 1)] for k in range(rows.weights is None, width)]
    in_use = ready.mask
    more = [] if in_use.weights is None else [in_use.keep(jnp.log(in_use.weights))[..., 0]]
    more += [in_use.weigh(size[..., None] ** 2)[..., 0] for size in ready.sizes]
    return Entries(_in_vectors(products + more), codes, own_spare)


def places_of_products(width: int, is_weighted: bool) -> tuple[np.ndarray, int]:
    """Where each of `Moments.products` lies among the `product_entries`, and where the products end.

    Without weights the first is left out, being the number of rows.
    """
    edges = np.cumsum([0] + [_rounded_up(k + 1) if k or is_weighted else 0 for k in range(width)])
    first, second = np.triu_indices(width)
    return edges[second] + first, int(edges[-1])


def _prepared(design: Design, rows: Rows) -> Prepared:
    return prepare(design, jax.tree.map(lambda array: array[:, None], rows), IN_ORDER)


def _rounded_up(count: int) -> int:
    return -(-count // tuning.SCATTER_WIDTH) * tuning.SCATTER_WIDTH


def _in_vectors(pieces: list[Array]) -> Array:
    width = sum(piece.shape[1] for piece in pieces)
    return jnp.concatenate([*pieces, jnp.zeros((len(pieces[0]), _rounded_up(width) - width), pieces[0].dtype)], 1)
