"""Summaries of neighbouring rows, joined into those of long ranges.

A node is one summary as a row of floats: its origins, then its `Sums`.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic.stacked import inner, stored
from manyfit.arithmetic.sums import Summing, triangle_of, unfolded
from manyfit.bases.design import Design
from manyfit.bases.layout import Layout
from manyfit.moments.rows import Rows
from manyfit.moments.shifting import column_change, common_means
from manyfit.moments.summary import Summary, summarise


class Sums(NamedTuple):
    """What adds up over rows about one origin. Each is (k, ...), and the first two decay with the weights."""

    products: Any
    squared_sizes: Any
    counts: Any  # Of rows in use, of invalid rows, then any sum of the logarithms of the weights.


def node_of_rows(design: Design, rows: Rows, summing: Summing) -> Array:
    summary = summarise(design, rows, summing)
    counts = [summary.nobs, summary.invalid, *[summary.log_weight] * (summary.log_weight is not None)]
    sums = Sums(summary.products, summary.sizes**2 * summary.products[0], jnp.stack(counts).astype(summary.level.dtype))
    return jnp.concatenate([summary.origin, summary.level[None], *sums]).T


def merge(design: Design, nodes: Array, decay: Array | None) -> Array:
    """Several nodes for each fit, (fits, k, floats), as one about their common means."""
    layout = design.layout
    origins, sums = split(design, stored(nodes.T))
    if decay is not None:
        sums = sums._replace(products=sums.products * decay.T, squared_sizes=sums.squared_sizes * decay.T)
    gram, weights = unfolded(sums.products), sums.products[0]
    means = common_means(layout, origins, weights)
    change = stored(_shift(layout, jnp.where(weights > 0, origins, means[:, None]), means[:, None]))
    for _ in range(2):
        gram = stored((gram + inner(change[:, :, None], gram[layout.expansion.rows][:, None])).swapaxes(0, 1))
    return jnp.concatenate([means, jnp.concatenate(sums._replace(products=triangle_of(gram))).sum(1)]).T


def _shift(layout: Layout, old: Array, new: Array) -> Array:
    """What the columns in `layout.expansion.rows` add to each column of a summary, as its origins move."""
    moved, rows = new - old, layout.expansion.rows
    change = column_change(layout, layout.expansion_at, old[:-1], new[:-1])
    atoms = np.array([a for (a,) in layout.summed[len(layout.columns) :]], int)
    others = jnp.concatenate([layout.origin_in_days(moved[:-1])[atoms], moved[-1:] * layout.response.scale])
    return jnp.concatenate([change, jnp.where((rows == 0)[:, None, None, None], -others, 0)], 1)


def split(design: Design, nodes: Any) -> tuple[Any, Sums]:
    """Nodes that have their floats along the first axis."""
    origins = len(design.layout.atoms) + 1
    width = len(design.layout.summed) + 2
    sizes = origins + width * (width + 1) // 2
    counts = sizes + sum(step.width for step in design.steps)
    return nodes[:origins], Sums(nodes[origins:sizes], nodes[sizes:counts], nodes[counts:])


def summary_of(design: Design, origins: Array, sums: Sums) -> Summary:
    products, squared_sizes, counts = sums
    nobs, invalid = counts[:2].astype(jnp.int32)
    sizes, log_weight = jnp.sqrt(squared_sizes / products[0]), counts[2] if len(counts) > 2 else None
    return Summary(products, origins[:-1], sizes, origins[-1], nobs, invalid, log_weight)


def summarise_nodes(design: Design, nodes: Array) -> Summary:
    return summary_of(design, *split(design, nodes.T))
