"""Cross-products in twice the precision: all that is needed of a fit's rows, unless it is very ill-conditioned."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from manyfit.arithmetic.sums import exact_cross_products
from manyfit.arithmetic.twofold import Twofold, exponent_of, join
from manyfit.bases.design import Design
from manyfit.moments.exact import exact_columns, scaled
from manyfit.moments.rows import Rows, screen


class Sums(NamedTuple):
    """Of [1 | working columns | y - level], weighted. They add up over rows that are taken about one origin."""

    products: Twofold  # (q + 1, q + 1)
    sizes: Any  # (q + 1,): of the squares of what each column's rounding is relative to; see `Sized`.
    errors: Any  # (q + 1,): of the squares of its errors. Infinite if products may be out of range.
    nobs: Any
    invalid: Any
    log_weight: Any  # None without weights, as is the next.
    inverse_weight: Any

    def plus(self, other: "Sums") -> "Sums":
        return Sums(*(None if a is None else a + b for a, b in zip(self, other, strict=True)))


class ExactSummary(NamedTuple):
    sums: Sums
    origin: Any  # (atoms,), in stored values.
    level: Any


def sum_rows(design: Design, rows: Rows, origin: Array, level: Array) -> Sums:
    """The fits lie first, and have at most 256 rows."""
    return jax.vmap(partial(_sum_one, design))(rows.turned(), origin, level)


def _sum_one(design: Design, rows: Rows, origin: Array, level: Array) -> Sums:
    info, unit = jnp.finfo(design.layout.dtype), design.layout.response
    in_use = screen(rows)
    columns = exact_columns(design, rows.predictors, origin, in_use.used[0], lowered=True)
    y, size = rows.y.exact(level).map(in_use.keep), in_use.keep(abs(rows.y.numbers()))
    values, sizes, errors = scaled(columns[:3], columns.exponent[:, None])
    values, sizes = join([values, y], 0), jnp.concatenate([sizes, unit.grain * size])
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
    in_range = abs(jnp.append(columns.exponent, exponent_of(size.max()))) < -0.3 * info.minexp
    return Sums(
        exact_cross_products(values),
        (sizes * sizes).sum(-1),
        jnp.where(in_range, (errors * errors).sum(-1), jnp.inf),
        in_use.used.sum(dtype=jnp.int32),
        is_invalid.sum(dtype=jnp.int32),
        *of_weights,
    )
