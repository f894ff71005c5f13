"""Cross-products in twice the precision: all that is needed of a fit's rows, unless it is very ill-conditioned."""

from functools import partial, reduce
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from manyfit.arithmetic.stacked import apply, barrier, fits_last
from manyfit.arithmetic.sums import exact_cross_products
from manyfit.arithmetic.twofold import Twofold, exponent_of, join, matrix_product, plus
from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.moments.exact import exact_columns, expansion_at, scaled
from manyfit.moments.rows import Rows, row_mask
from manyfit.moments.shifting import column_change, common_means


class Sums(NamedTuple):
    """Of [1 | working columns | y - level], weighted. They add up over rows that are taken about one origin."""

    products: Twofold  # (q + 1, q + 1)
    sizes: Any  # (q + 1,): of the squares of what each column's rounding is relative to; see `Sized`.
    errors: Any  # (q + 1,): of the squares of its errors. Infinite if products may overflow.
    nobs: Any
    invalid: Any
    log_weight: Any  # None without weights, as is the next.
    inverse_weight: Any


class ExactSummary(NamedTuple):
    sums: Sums
    origin: Any  # (atoms,), in stored values.
    y_shift: Any


def exponent_limit(dtype: Any) -> float:
    """The sums are safe for columns of a magnitude within this many powers of two of 1."""
    return -0.3 * jnp.finfo(dtype).minexp


def merge(spec: ColumnSpec, summary: ExactSummary, other_spec: ColumnSpec, other: ExactSummary) -> ExactSummary:
    """About their common means, in the units of the first, which are days. The result has its fits last."""
    summary, other = barrier(fits_last((summary, other)))
    if (summary.sums.log_weight is None) != (other.sums.log_weight is None):
        summary, other = (part._replace(sums=_as_weighted(part.sums)) for part in (summary, other))
    origins, other_origins = _in_days(spec, summary), _in_days(other_spec, other)
    weight, other_weight = summary.sums.products.high[0, 0], other.sums.products.high[0, 0]
    means = origins.high + (other_origins - origins).high * (other_weight / (weight + other_weight))
    means = barrier(jnp.where(abs(means) < jnp.inf, means, 0))
    both = jax.tree.map(lambda *parts: jnp.stack(parts), (summary.sums, origins), (other.sums, other_origins))
    return ExactSummary(_total_about(spec, Twofold.of(means), *both), means[:-1], means[-1])


def merge_several(spec: ColumnSpec, summaries: ExactSummary, decay: Array | None) -> ExactSummary:
    """Arrays of (fits, k, ...), in the layout's units, as one summary for each fit. The result has its fits last."""
    summaries = barrier(fits_last(summaries))
    sums = summaries.sums if decay is None else barrier(jax.vmap(_decayed)(summaries.sums, decay.T))
    origins = jnp.concatenate([summaries.origin, summaries.y_shift[:, None]], 1).swapaxes(0, 1)
    means = common_means(spec, origins, sums.products.high[:, 0, 0])
    merged, in_days = ExactSummary(sums, means[:-1], means[-1]), partial(_in_days, spec)
    return merged._replace(sums=_total_about(spec, in_days(merged), sums, jax.vmap(in_days)(summaries)))


def _decayed(sums: Sums, factor: Array) -> Sums:
    """`log_weight` stays as it is, since no statistic of a decayed fit uses it."""
    return sums._replace(
        products=sums.products * factor,
        sizes=sums.sizes * factor,
        errors=sums.errors * factor,
        inverse_weight=sums.inverse_weight / factor,
    )


def _total_about(spec: ColumnSpec, new: Twofold, sums: Sums, old: Twofold) -> Sums:
    """Of the parts along the first axis of `sums` and of their `old` origins."""
    moved = jax.vmap(partial(_moved, spec, new))(sums, old)
    return reduce(plus, (jax.tree.map(itemgetter(k), moved) for k in range(len(old.high))))


def _as_weighted(sums: Sums) -> Sums:
    rows = sums.nobs.astype(sums.sizes.dtype)
    return sums._replace(log_weight=0 * rows, inverse_weight=rows) if sums.log_weight is None else sums


def _in_days(spec: ColumnSpec, summary: ExactSummary) -> Twofold:
    """The origins, then the level."""
    stored_values = Twofold.of(jnp.concatenate([summary.origin, summary.y_shift[None]]))
    units = [*(atom.unit for atom in spec.atoms), spec.response]
    return join([unit.scaled(stored_values[k : k + 1]) for k, unit in enumerate(units)], 0)


def _moved(spec: ColumnSpec, new: Twofold, sums: Sums, old: Twofold) -> Sums:
    """The same sums, about new origins."""
    rows = spec.expansion.rows
    old = jax.tree.map(lambda own, any_other: jnp.where(sums.nobs > 0, own, any_other), old, new)
    change = column_change(spec, partial(expansion_at, spec), old[:-1], new[:-1])
    of_y = (old[-1] - new[-1]).map(lambda part: jnp.where((rows == 0)[:, None, None], part, 0))
    change, products = barrier(join([change, of_y], 1).map(lambda part: part.swapaxes(0, 1))), sums.products
    for _ in range(2):
        products = (products + matrix_product(change, products[rows])).map(lambda part: part.swapaxes(0, 1))
    sizes, errors = ((roots + apply(abs(change.high), roots[rows])) ** 2 for roots in map(jnp.sqrt, sums[1:3]))
    return sums._replace(products=products, sizes=sizes, errors=errors)


def sum_rows(design: Design, rows: Rows, origin: Array, y_shift: Array) -> Sums:
    """The fits lie first, and have at most 256 rows."""
    return jax.vmap(partial(_sum_one, design))(rows.transposed(), origin, y_shift)


def _sum_one(design: Design, rows: Rows, origin: Array, y_shift: Array) -> Sums:
    info, unit = jnp.finfo(design.spec.dtype), design.spec.response
    in_use = row_mask(rows)
    assert in_use.invalid is not None
    columns = exact_columns(design, rows.predictors, origin, in_use.used[0], lowered=True)
    y, size = rows.y.exact(y_shift).map(in_use.keep), in_use.keep(abs(rows.y.numbers()))
    values, sizes, errors = scaled(columns[:3], columns.exponent[:, None])
    values, sizes = join([values, y], 0), jnp.concatenate([sizes, unit.relative_precision * size])
    errors = jnp.concatenate([errors, info.eps**2 * (4 * abs(y.high) + (unit.wide and info.bits == 32) * size)])
    is_invalid = (
        in_use.invalid[0] | ~jnp.isfinite(columns.values.high).all(0) if design.transforms else in_use.invalid[0]
    )

    of_weights: tuple[Any, Any] = None, None
    if in_use.weights is not None:
        # Rounding the roots changes the weights, which moves the answer by a mere roundoff of its standard error.
        root, weights = in_use.keep(jnp.sqrt(in_use.weights)), jnp.where(in_use.used, in_use.weights, 1)
        values, sizes, errors = values * root, sizes * root, errors * root
        of_weights = jnp.log(weights).sum(), in_use.keep(1 / weights).sum()
    products, limit = exact_cross_products(values), exponent_limit(info.dtype)
    exponents = jnp.append(columns.exponent, exponent_of(size.max()))
    # Underflow may spoil a faint column, but other rows of the fit may yet dwarf it. It gets an error that is
    # only just large enough to outlast any decay that leaves the weights in range.
    of_underflow = (float(info.tiny) ** (2 / 3) * float(info.eps) ** (2 / 3)) * jnp.maximum(products.high[0, 0], 1)
    return Sums(
        products,
        (sizes * sizes).sum(-1),
        jnp.where(exponents < limit, (errors * errors).sum(-1) + (exponents <= -limit) * of_underflow, jnp.inf),
        in_use.used.sum(dtype=jnp.int32),
        is_invalid.sum(dtype=jnp.int32),
        *of_weights,
    )
