"""What each row of a long table adds to its group's sums. Each row is summarised as a fit of its own."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from manyfit.arithmetic.sums import Summing
from manyfit.bases.design import Design
from manyfit.moments.rows import Rows
from manyfit.moments.summary import Census, count, summarise


class Entries(NamedTuple):
    """Each of `values` is to be added to its row of a table, or to one of that row's spare rows."""

    values: Array  # (rows, k)
    row: Array  # Negative for none.
    spare: Any = None  # (rows, 2): the first spare row, and how many there are.


def census_entries(design: Design, rows: Rows, codes: Array) -> Entries:
    """Rows in use, invalid ones, any weight, then the weighted atoms and y."""
    census = count(design, _as_fits(rows), Summing.MATRIX)
    counts = [census.nobs, census.invalid, *[census.weight] * (rows.weights is not None)]
    return Entries(
        jnp.concatenate([*(c[:, None].astype(design.layout.dtype) for c in counts), census.totals.T], 1), codes
    )


def product_entries(design: Design, rows: Rows, codes: Array, means: Array, spare: Array) -> Entries:
    """The cross-products about the group's `means`, the weighted squares of `sizes`, then any log of the weight."""
    own_means, own_spare = (table.at[codes].get(mode="clip", wrap_negative_indices=False) for table in (means, spare))
    none = jnp.zeros(1, jnp.int32)
    summary = summarise(design, _as_fits(rows), Summing.IN_ORDER, Census(none, none, none + 1, own_means.T, None))
    parts = [summary.products, jnp.where(summary.products[0] > 0, summary.products[0] * summary.sizes**2, 0)]
    parts += [] if summary.log_weight is None else [summary.log_weight[None]]
    return Entries(jnp.concatenate([part.T for part in parts], 1), codes, own_spare)


def _as_fits(rows: Rows) -> Rows:
    return jax.tree.map(lambda array: array[:, None], rows)
