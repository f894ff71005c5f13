"""From rows to `Moments`, in the working precision. Rows have their fits first, and moments have them last."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic.encoded import EncodedArray
from manyfit.arithmetic.ops import Ops
from manyfit.arithmetic.stacked import barrier, join_fits_last
from manyfit.arithmetic.sums import log_row_sum
from manyfit.bases.design import Design
from manyfit.bases.evaluation import atoms_of, split_like, working_columns
from manyfit.moments.moments import Moments
from manyfit.moments.rows import RowMask, Rows, row_mask, transform_rows


class FirstMoments(NamedTuple):
    """What it takes to find the means. All but `peak` add up over segments of rows."""

    nobs: Array
    invalid: Array
    weight: Array
    totals: Array  # (atoms + 1,): weighted sums of the atoms, then of y.
    peak: Array | None  # The largest magnitude of y.


class Prepared(NamedTuple):
    """Rows made ready for summing, as (fits, k, rows)."""

    atoms: list[EncodedArray]
    y: EncodedArray
    mask: RowMask
    sizes: list[Array]  # For each transform; see `Output`.


def accumulate(design: Design, rows: Rows, ops: Ops) -> Moments:
    """About each fit's means, which take a first pass. This suits any rows."""
    ready = prepare(design, rows, ops)
    return sum_products(design, ready, sum_values(ready, ops), ops)[0]


def accumulate_in_one_pass(design: Design, rows: Rows, ops: Ops) -> Moments:
    """About the means of a few rows, and with a look for gaps in y and the weights alone.

    A gap in x, an invalid row or a poor sample leaves the fit in doubt, for `accumulate` to settle.
    """

    def trusting(rows: Rows) -> Prepared:
        mask = row_mask(replace(rows, predictors=()).transposed())
        return prepare(design, rows, ops)._replace(mask=mask._replace(invalid=None))

    ready, sample = trusting(rows), trusting(rows.every(ops.sample_step(rows.y.values.shape[1])))
    moments, _ = sum_products(design, ready, sum_values(sample, ops), ops)
    count = moments.products[0]
    if rows.weights is not None:
        count = ops.row_sums([ready.mask.used.astype(ready.y.unit.dtype)])[0][:, 0]
    return moments._replace(nobs=jnp.broadcast_to(count.astype(jnp.int32), moments.nobs.shape))


def first_moments(design: Design, rows: Rows, ops: Ops) -> FirstMoments:
    return sum_values(prepare(design, rows, ops), ops)


def prepare(design: Design, rows: Rows, ops: Ops) -> Prepared:
    rows = rows.transposed(widest=ops.narrow - 2)
    outputs = transform_rows(design, rows.predictors) if rows.outputs is None else rows.outputs
    values = [output.values for output in outputs]
    atoms = atoms_of(design.spec, rows.predictors, values, widest=ops.narrow - 1)
    return Prepared(atoms, rows.y, row_mask(rows, values), [output.size for output in outputs])


def sum_values(ready: Prepared, ops: Ops) -> FirstMoments:
    """If the mask does not look for invalid rows, none is counted, and there is no peak."""
    atoms, y, mask, _ = ready
    dtype, is_thorough = y.unit.dtype, mask.invalid is not None
    terms = [mask.used.astype(dtype), *(mask.weigh(values.rounded()) for values in (*atoms, y))]
    terms += [] if mask.weights is None else [mask.keep(mask.weights)]
    terms += [] if mask.invalid is None else [mask.invalid.astype(dtype)]
    nobs, *totals = (sums.T for sums in ops.row_sums(terms, peaks=[mask.keep(y.rounded())] * is_thorough))
    peak, invalid = (totals.pop()[0], totals.pop()) if is_thorough else (None, jnp.zeros_like(nobs))
    weight = nobs if mask.weights is None else totals.pop()
    if mask.used.shape[-1] > 2 ** np.finfo(dtype).nmant:  # Past what a float can count.
        nobs = mask.used.sum(-1, dtype=jnp.int32).T
    counts = nobs[0].astype(jnp.int32), invalid[0].astype(jnp.int32)
    return FirstMoments(*counts, weight[0], join_fits_last(totals), peak)


def means_of(totals: Array, weight: Array) -> Array:
    """Zero where there is no finite mean."""
    means = totals / weight
    return barrier(jnp.where(abs(means) < jnp.inf, means, 0))


def shift_for(y: EncodedArray, mean: Array, peak: Array | None) -> Array:
    """The mean of y; or y itself where it may be constant, so that exactly nothing is then left over."""
    if peak is not None:
        extreme = jnp.where(mean < 0, -peak, peak)
        rounding = 32 * jnp.finfo(mean.dtype).eps  # At most that of a run of 64 equal terms.
        mean = barrier(jnp.where(abs(extreme - mean) <= rounding * abs(mean), extreme, mean))
    return y.representable(mean)


def sum_products(design: Design, ready: Prepared, first: FirstMoments, ops: Ops) -> tuple[Moments, list[Array]]:
    """The moments about the means of `first`, and the columns behind them, each times the root of the weights."""
    atoms, y, mask, sizes = ready
    means = means_of(first.totals, first.weight)
    origin, y_shift = means[:-1], shift_for(y, means[-1], first.peak)
    if any(atom.unit.wide for atom in atoms):
        parts = zip(atoms, split_like(atoms, origin, axis=0), strict=True)
        origin = barrier(jnp.concatenate([atom.representable(part) for atom, part in parts]))
    columns = weighted_columns(design, ready, origin, y_shift)
    products = ops.gram(columns, None if design.spec.is_plain else design.spec.first_equal_product)
    squared_sizes = join_fits_last([size.T for size in sizes]) ** 2 * products[0] if sizes else origin[:0]
    logs = None if mask.weights is None else log_row_sum(jnp.where(mask.used, mask.weights, 1))[:, 0]
    moments = Moments(origin, y_shift, products, squared_sizes, first.nobs, first.invalid, logs)
    return jax.tree.map(lambda array: jnp.broadcast_to(array, (*array.shape[:-1], len(columns[0]))), moments), columns


def weighted_columns(design: Design, ready: Prepared, origin: Array, y_shift: Array) -> list[Array]:
    """[1 | spec.summed | y - y_shift], in pieces of (fits, k, rows), times the root of the weights."""
    atoms, y, mask, _ = ready
    origins = [part.T[..., None] for part in split_like(atoms, origin, axis=0)]
    shifted = [atom.minus(part) for atom, part in zip(atoms, origins, strict=True)]
    columns = working_columns(design.spec, atoms, origins, shifted, summed=True)
    columns = [jnp.ones((), y_shift.dtype), *columns, y.minus(y_shift[:, None, None])]
    if mask.weights is not None:
        root = jnp.sqrt(mask.weights)
        columns = [column * root for column in columns]
    columns = [mask.keep(column) for column in columns]
    fits = max(map(len, columns))
    return [jnp.broadcast_to(column, (fits, *column.shape[1:])) for column in columns]
