"""Summaries of neighbouring rows, joined into those of long ranges.

A node is one summary as a row of floats: its origins, then its `Sums`.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic.stacked import barrier, inner
from manyfit.arithmetic.sums import Ops, triangle_of, unfolded
from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.moments.rows import Rows
from manyfit.moments.shifting import column_change, common_means
from manyfit.moments.summary import Moments, summarise


class Sums(NamedTuple):
    """What adds up over rows about one origin. Each is (k, ...), and the first two decay with the weights."""

    products: Any
    squared_sizes: Any
    counts: Any  # Of rows in use, of invalid rows, then any sum of the logarithms of the weights.


def node_of_rows(design: Design, rows: Rows, ops: Ops) -> Array:
    summary = summarise(design, rows, ops)
    counts = [summary.nobs, summary.invalid, *[summary.log_weight] * (summary.log_weight is not None)]
    sums = Sums(
        summary.products, summary.sizes**2 * summary.products[0], jnp.stack(counts).astype(summary.y_shift.dtype)
    )
    return jnp.concatenate([summary.origin, summary.y_shift[None], *sums]).T


def merge(design: Design, nodes: Array, decay: Array | None) -> Array:
    """Several nodes for each fit, (fits, k, floats), as one about their common means."""
    spec = design.spec
    origins, sums = split(design, barrier(nodes.T))
    if decay is not None:
        sums = sums._replace(products=sums.products * decay.T, squared_sizes=sums.squared_sizes * decay.T)
    gram, weights = unfolded(sums.products), sums.products[0]
    means = common_means(spec, origins, weights)
    change = barrier(_shift(spec, jnp.where(weights > 0, origins, means[:, None]), means[:, None]))
    for _ in range(2):
        gram = barrier((gram + inner(change[:, :, None], gram[spec.expansion.rows][:, None])).swapaxes(0, 1))
    return jnp.concatenate([means, jnp.concatenate(sums._replace(products=triangle_of(gram))).sum(1)]).T


def _shift(spec: ColumnSpec, old: Array, new: Array) -> Array:
    """What the columns in `spec.expansion.rows` add to each column of a summary, as its origins move."""
    moved, rows = new - old, spec.expansion.rows
    change = column_change(spec, spec.expansion_at, old[:-1], new[:-1])
    atoms = np.array([a for (a,) in spec.summed[len(spec.columns) :]], int)
    others = jnp.concatenate([spec.origin_in_days(moved[:-1])[atoms], moved[-1:] * spec.response.scale])
    return jnp.concatenate([change, jnp.where((rows == 0)[:, None, None, None], -others, 0)], 1)


def split(design: Design, nodes: Any) -> tuple[Any, Sums]:
    """Nodes that have their floats along the first axis."""
    origins = len(design.spec.atoms) + 1
    width = len(design.spec.summed) + 2
    sizes = origins + width * (width + 1) // 2
    counts = sizes + sum(step.width for step in design.steps)
    return nodes[:origins], Sums(nodes[origins:sizes], nodes[sizes:counts], nodes[counts:])


def summary_of(design: Design, origins: Array, sums: Sums) -> Moments:
    products, squared_sizes, counts = sums
    nobs, invalid = counts[:2].astype(jnp.int32)
    sizes, log_weight = jnp.sqrt(squared_sizes / products[0]), counts[2] if len(counts) > 2 else None
    return Moments(products, origins[:-1], sizes, origins[-1], nobs, invalid, log_weight)


def summarise_nodes(design: Design, nodes: Array) -> Moments:
    return summary_of(design, *split(design, nodes.T))
