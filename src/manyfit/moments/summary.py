"""The normal equations in a numerically safe form: cross-products about each fit's own means."""

from dataclasses import replace
from math import isqrt
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic.encoded import EncodedArray
from manyfit.arithmetic.stacked import barrier, join_fits_last, take
from manyfit.arithmetic.sums import Ops, cross_products, log_row_sum, row_sums, unfolded
from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.bases.evaluation import atoms_of, split_like, working_columns
from manyfit.moments.rows import RowMask, Rows, row_mask, transform_rows

SAMPLE = 16  # Rows enough to find an origin.


class FirstMoments(NamedTuple):
    """A first pass over the rows, with the fits last. All but `peak` add up over segments of rows."""

    nobs: Array
    invalid: Array
    weight: Array
    totals: Array  # (atoms + 1,): weighted sums of the atoms, then of y.
    peak: Array | None  # The largest magnitude of y.


class Moments(NamedTuple):
    """All that the fast solvers know of a fit. The fits lie along the last axis."""

    products: Any  # Weighted cross-products of [1 | layout.summed | y - level], as a triangle.
    origin: Any  # (atoms,), in stored values; None if it and the level are zero.
    sizes: Array  # (outputs of transforms,): see `Sized`.
    y_shift: Array  # The origin of y, in stored values.
    nobs: Array
    invalid: Array
    log_weight: Any  # The sum of the logarithms of the weights; None if there are none.

    @property
    def gram(self) -> Array:
        return unfolded(self.products)

    @property
    def with_y(self) -> Array:
        """The last row of `gram`."""
        width = isqrt(2 * len(self.products))
        return barrier(take(self.products, np.arange(width, 0, -1).cumsum() - 1))

    def with_origin(self, spec: ColumnSpec) -> "Moments":
        if self.origin is not None:
            return self
        zero = jnp.zeros_like(self.y_shift)
        return self._replace(origin=jnp.broadcast_to(zero, (len(spec.atoms), *zero.shape)), y_shift=zero)


class Pass(NamedTuple):
    """Rows made ready for summing."""

    atoms: list[EncodedArray]
    y: EncodedArray
    row_mask: RowMask
    sizes: list[Array]


def summarise(design: Design, rows: Rows, ops: Ops, census: FirstMoments | None = None) -> Moments:
    """`census` is given for a segment of a fit's rows: it is that of all the segments."""
    ready = prepare(design, rows, ops)
    return sum_products(design, ready, census or take_census(ready, ops), ops)[0]


def summarise_quickly(design: Design, rows: Rows, ops: Ops) -> Moments:
    """Look for gaps in y and the weights alone, and take a wide design's origin from a sample of its rows.

    A gap in x, an invalid row or a poor sample leaves the fit in doubt, for `summarise` to settle.
    """
    ready, step = _trusting(design, rows, ops), rows.y.values.shape[1] // SAMPLE
    if design.spec.size < ops.narrow or step < 2:
        return sum_products(design, ready, take_census(ready, ops), ops)[0]
    census, sample = (
        take_census(ready._replace(atoms=[]), ops),
        take_census(_trusting(design, rows.every(step), ops), ops),
    )
    totals = join_fits_last([sample.totals[:-1] * (census.weight / sample.weight), census.totals])
    return sum_products(design, ready, census._replace(totals=totals), ops)[0]


def summarise_about_zero(design: Design, rows: Rows, ops: Ops) -> Moments:
    """As `summarise_quickly`, in a single pass, for unweighted data that need no centring."""
    ready = _trusting(design, rows, ops)
    zeros = jnp.zeros((len(design.spec.atoms) + 1, 1), design.spec.dtype)
    none = jnp.zeros(1, jnp.int32)
    summary = sum_products(design, ready, FirstMoments(none, none, zeros[0] + 1, zeros, None), ops)[0]
    return summary._replace(origin=None, nobs=summary.products[0].astype(jnp.int32))


def _trusting(design: Design, rows: Rows, ops: Ops) -> Pass:
    in_use = row_mask(replace(rows, predictors=()).transposed())
    return prepare(design, rows, ops)._replace(row_mask=in_use._replace(invalid=None))


def count(design: Design, rows: Rows, ops: Ops) -> FirstMoments:
    """The first pass alone."""
    return take_census(prepare(design, rows, ops), ops)


def prepare(design: Design, rows: Rows, ops: Ops) -> Pass:
    rows = rows.transposed(widest=ops.narrow - 2)
    outputs = transform_rows(design, rows.predictors) if rows.outputs is None else rows.outputs
    values = [output.values for output in outputs]
    atoms = atoms_of(design.spec, rows.predictors, values, widest=ops.narrow - 1)
    return Pass(atoms, rows.y, row_mask(rows, values), [output.size for output in outputs])


def take_census(ready: Pass, ops: Ops) -> FirstMoments:
    """A screen that does not look for invalid rows asks for a quick census, which has no peak."""
    atoms, y, rows, _ = ready
    dtype, thorough = y.unit.dtype, rows.invalid is not None
    terms = [rows.used.astype(dtype), *(rows.weigh(reading.rounded()) for reading in (*atoms, y))]
    terms += [] if rows.weights is None else [rows.keep(rows.weights)]
    terms += [] if rows.invalid is None else [rows.invalid.astype(dtype)]
    nobs, *totals = (sums.T for sums in row_sums(terms, ops, peaks=[rows.keep(y.rounded())] * thorough))
    peak, invalid = (totals.pop()[0], totals.pop()) if thorough else (None, jnp.zeros_like(nobs))
    weight = nobs if rows.weights is None else totals.pop()
    if rows.used.shape[-1] > 2 ** np.finfo(dtype).nmant:  # Past what a float can count.
        nobs = rows.used.sum(-1, dtype=jnp.int32).T
    return FirstMoments(
        nobs[0].astype(jnp.int32), invalid[0].astype(jnp.int32), weight[0], join_fits_last(totals), peak
    )


def means_of(totals: Array, weight: Array) -> Array:
    means = totals / weight
    return barrier(jnp.where(abs(means) < jnp.inf, means, 0))


def level_of(y: EncodedArray, mean: Array, peak: Array | None) -> Array:
    """The mean of y, or y itself where it may be constant, so that nothing is then left over."""
    if peak is not None:
        extreme = jnp.where(mean < 0, -peak, peak)
        mean = barrier(jnp.where(abs(extreme - mean) <= 32 * jnp.finfo(mean.dtype).eps * abs(mean), extreme, mean))
    return y.representable(mean)


def sum_products(design: Design, ready: Pass, census: FirstMoments, ops: Ops) -> tuple[Moments, list[Array]]:
    """The summary, and the columns behind it, each times the root of the weights."""
    atoms, y, rows, sizes = ready
    means = means_of(census.totals, census.weight)
    origin, y_shift = means[:-1], level_of(y, means[-1], census.peak)
    if any(atom.unit.wide for atom in atoms):
        parts = zip(atoms, split_like(atoms, origin, axis=0), strict=True)
        origin = barrier(jnp.concatenate([atom.representable(part) for atom, part in parts]))
    columns = weighted_columns(design, ready, origin, y_shift)
    fits = len(columns[0])
    products = cross_products(columns, ops, None if design.spec.is_plain else design.spec.first_equal_product)

    def for_each_fit(array: Array) -> Array:
        return jnp.broadcast_to(array, (*array.shape[:-1], fits))

    all_sizes = join_fits_last([size.T for size in sizes]) if sizes else origin[:0]
    logs = None if rows.weights is None else log_row_sum(jnp.where(rows.used, rows.weights, 1))[:, 0]
    summary = Moments(products, origin, all_sizes, y_shift, census.nobs, census.invalid, logs)
    return jax.tree.map(for_each_fit, summary), columns


def weighted_columns(design: Design, ready: Pass, origin: Array, y_shift: Array) -> list[Array]:
    """[1 | layout.summed | y - level], in pieces of (fits, k, rows), times the root of the weights."""
    atoms, y, rows, _ = ready
    origins = [part.T[..., None] for part in split_like(atoms, origin, axis=0)]
    shifted = [atom.minus(part) for atom, part in zip(atoms, origins, strict=True)]
    columns = working_columns(design.spec, atoms, origins, shifted, summed=True)
    columns = [jnp.ones((), y_shift.dtype), *columns, y.minus(y_shift[:, None, None])]
    if rows.weights is not None:
        root = jnp.sqrt(rows.weights)
        columns = [column * root for column in columns]
    columns = [rows.keep(column) for column in columns]
    fits = max(map(len, columns))
    return [jnp.broadcast_to(column, (fits, *column.shape[1:])) for column in columns]
