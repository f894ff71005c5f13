"""`Moments` in twice the precision: all that is needed of a fit's rows, unless it is very ill-conditioned."""

from functools import partial, reduce
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic.stacked import apply, barrier, fits_last
from manyfit.arithmetic.sums import exact_cross_products
from manyfit.arithmetic.twofold import Twofold, exponent_of, join, matrix_product, plus
from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.moments.exact_columns import exact_columns, expansion_at, scaled
from manyfit.moments.merge import column_change, common_means
from manyfit.moments.moments import Moments
from manyfit.moments.rows import Rows, row_mask


def exponent_limit(dtype: np.dtype) -> float:
    """Columns within this many powers of two of 1 are safe: their squares, times weights and ε², stay in range."""
    return -0.3 * jnp.finfo(dtype).minexp


def accumulate(design: Design, rows: Rows, origin: Array, y_shift: Array) -> Moments:
    """The `sums` about these origins, of at most 256 rows. The arguments and the result have their fits first."""
    return jax.vmap(partial(_accumulate_one, design))(rows.transposed(), origin, y_shift)


def merge(spec: ColumnSpec, parts: Moments, decay: Array | None) -> Moments:
    """As `merge.merge`."""
    parts = barrier(fits_last(parts))
    sums = parts.sums if decay is None else barrier(jax.vmap(Moments.decayed)(parts.sums, decay.T))
    origins = jnp.concatenate([parts.origin, parts.y_shift[:, None]], 1).swapaxes(0, 1)
    means = common_means(spec, origins, sums.products.high[:, 0, 0])
    old = jax.vmap(partial(_in_days, spec))(parts.origin, parts.y_shift)
    total = _total_about(spec, _in_days(spec, means[:-1], means[-1]), sums, old)
    return total._replace(origin=means[:-1], y_shift=means[-1])


def merge_in_days(spec: ColumnSpec, first: Moments, other_spec: ColumnSpec, other: Moments) -> Moments:
    """Two parts whose dates may have different units. The first, and the result, count in days."""
    first, other = barrier(fits_last((first, other)))
    if (first.log_weight is None) != (other.log_weight is None):
        first, other = _as_weighted(first), _as_weighted(other)
    origins, other_origins = _in_days(spec, *first[:2]), _in_days(other_spec, *other[:2])
    weight, other_weight = first.products.high[0, 0], other.products.high[0, 0]
    means = origins.high + (other_origins - origins).high * (other_weight / (weight + other_weight))
    means = barrier(jnp.where(abs(means) < jnp.inf, means, 0))
    both = jax.tree.map(lambda *parts: jnp.stack(parts), (first.sums, origins), (other.sums, other_origins))
    return _total_about(spec, Twofold.of(means), *both)._replace(origin=means[:-1], y_shift=means[-1])


def _total_about(spec: ColumnSpec, new: Twofold, sums: Moments, old: Twofold) -> Moments:
    """The total of the parts along the first axis of `sums`, each moved from its `old` origins to the `new`."""
    moved = jax.vmap(partial(_moved, spec, new))(sums, old)
    return reduce(plus, (jax.tree.map(itemgetter(k), moved) for k in range(len(old.high))))


def _as_weighted(moments: Moments) -> Moments:
    rows = moments.nobs.astype(moments.sizes.dtype)
    return moments._replace(log_weight=0 * rows, inverse_weight=rows) if moments.log_weight is None else moments


def _in_days(spec: ColumnSpec, origin: Array, y_shift: Array) -> Twofold:
    """The origins of the atoms and then of y, as numbers and not as stored values."""
    stored = Twofold.of(jnp.concatenate([origin, y_shift[None]]))
    units = [*(atom.unit for atom in spec.atoms), spec.response]
    return join([unit.scaled(stored[k : k + 1]) for k, unit in enumerate(units)], 0)


def _moved(spec: ColumnSpec, new: Twofold, sums: Moments, old: Twofold) -> Moments:
    rows = spec.expansion.rows
    old = jax.tree.map(lambda own, any_other: jnp.where(sums.nobs > 0, own, any_other), old, new)
    change = column_change(spec, partial(expansion_at, spec), old[:-1], new[:-1])
    of_y = (old[-1] - new[-1]).map(lambda part: jnp.where((rows == 0)[:, None, None], part, 0))
    change, products = barrier(join([change, of_y], 1).map(lambda part: part.swapaxes(0, 1))), sums.products
    for _ in range(2):  # Once for the rows of the matrix, and once for its columns.
        products = (products + matrix_product(change, products[rows])).map(lambda part: part.swapaxes(0, 1))
    norms = map(jnp.sqrt, (sums.sizes, sums.errors))
    sizes, errors = ((norm + apply(abs(change.high), norm[rows])) ** 2 for norm in norms)
    return sums._replace(products=products, sizes=sizes, errors=errors)


def _accumulate_one(design: Design, rows: Rows, origin: Array, y_shift: Array) -> Moments:
    info, unit, mask = jnp.finfo(design.spec.dtype), design.spec.response, row_mask(rows)
    assert mask.invalid is not None
    columns = exact_columns(design, rows.predictors, origin, mask.used[0], lowered=True)
    y, size = rows.y.exact(y_shift).map(mask.keep), mask.keep(abs(rows.y.numbers()))
    values, sizes, errors = scaled(columns[:3], columns.exponent[:, None])
    values, sizes = join([values, y], 0), jnp.concatenate([sizes, unit.relative_precision * size])
    errors = jnp.concatenate([errors, info.eps**2 * (4 * abs(y.high) + (unit.wide and info.bits == 32) * size)])
    is_invalid = mask.invalid[0] | ~jnp.isfinite(columns.values.high).all(0) if design.transforms else mask.invalid[0]

    log_weight = inverse_weight = None
    if mask.weights is not None:
        # Rounding the roots changes the weights, which moves the answer by a mere roundoff of its standard error.
        root, weights = mask.keep(jnp.sqrt(mask.weights)), jnp.where(mask.used, mask.weights, 1)
        values, sizes, errors = values * root, sizes * root, errors * root
        log_weight, inverse_weight = jnp.log(weights).sum(), mask.keep(1 / weights).sum()
    products, limit = exact_cross_products(values), exponent_limit(info.dtype)
    exponents = jnp.append(columns.exponent, exponent_of(size.max()))
    # Underflow may spoil a faint column, but other rows of the fit may yet dwarf it. It gets an error that is
    # only just large enough to outlast any decay that leaves the weights in range.
    of_underflow = (float(info.tiny) ** (2 / 3) * float(info.eps) ** (2 / 3)) * jnp.maximum(products.high[0, 0], 1)
    errors = jnp.where(exponents < limit, (errors * errors).sum(-1) + (exponents <= -limit) * of_underflow, jnp.inf)
    counts = mask.used.sum(dtype=jnp.int32), is_invalid.sum(dtype=jnp.int32)
    return Moments(None, None, products, (sizes * sizes).sum(-1), *counts, log_weight, errors, inverse_weight)
