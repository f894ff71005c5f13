"""From predictors to columns. Arrays here are (..., columns, rows)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate, pairwise
from math import prod
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic.encoded import EncodedArray, Unit
from manyfit.arithmetic.stacked import barrier
from manyfit.arithmetic.twofold import Twofold
from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.types import AnyArray


class Sized(NamedTuple):
    """Values, and what their rounding error is relative to: sin(π) is tiny, but its size is π."""

    values: Twofold
    size: Array

    def times(self, other: "Sized") -> "Sized":
        size = self.size * abs(other.values.high) + other.size * abs(self.values.high)
        return Sized(self.values * other.values, size)

    def pick(self, index: slice | Array | np.ndarray) -> "Sized":
        return Sized(self.values[..., index, :], self.size[..., index, :])


def sized(encoded: EncodedArray) -> Sized:
    values = encoded.exact()
    return Sized(values, encoded.unit.noise * abs(values.high))


def _as_argument(encoded: EncodedArray) -> Sized:
    """In float32 an output's size also bounds the error of evaluating it, so the input's coarseness is left out."""
    is_single = encoded.unit.dtype == np.float32
    return sized(replace(encoded, unit=replace(encoded.unit, coarseness=1)) if is_single else encoded)


def apply_transforms(
    design: Design, predictors: Sequence[EncodedArray], *, exactly: bool = False, with_sizes: bool = True
) -> list[Sized]:
    """The outputs of each transform. Without `with_sizes`, their sizes leave out the rounding of their inputs.

    The barrier before a transform lets it be vectorised. The barrier after keeps it from being repeated at each use.
    """
    sources = [_as_argument(barrier(predictor)) for predictor in predictors] if design.transforms else []
    outputs = []
    for transform, step in zip(design.transforms, design.steps, strict=True):
        x, size = reduce(Sized.times, (sources[k] for k in step.argument))
        change = size if transform.reads_all_digits else jnp.maximum(size, abs(x.high))
        plain, moved = transform.with_change(x, change) if with_sizes else (transform.evaluate(x), jnp.zeros_like(size))
        values = transform.exactly(x) if exactly else Twofold.of(plain)
        values = Twofold(barrier(jnp.where(jnp.isfinite(x.high), values.high, jnp.nan)), values.low)
        outputs.append(Sized(values, abs(values.high) + jnp.where(jnp.isfinite(moved), abs(moved), 0)))
        sources += [outputs[-1].pick(slice(k, k + 1)) for k in range(step.width)]
    return outputs


def atoms_of(
    spec: ColumnSpec, predictors: Sequence[EncodedArray], outputs: Sequence[Array], widest: int
) -> list[EncodedArray]:
    """The atoms in order, one to an array; but a plain spec of over `widest` columns keeps its arrays whole."""
    pieces = [*predictors, *(EncodedArray(values, Unit(values.dtype)) for values in outputs)]
    whole = spec.is_plain and spec.size > widest
    wanted = {atom.source for atom in spec.atoms}
    atoms, first = [], 0
    for piece in pieces:
        width = piece.values.shape[-2]
        taken = [k for k in range(width) if first + k in wanted]
        if len(taken) == width and (whole or width == 1):
            atoms.append(piece)
        else:
            atoms += [piece.holding(piece.values[..., k : k + 1, :]) for k in taken]
        first += width
    return atoms


def split_like(atoms: Sequence[EncodedArray], values: AnyArray, axis: int) -> list[AnyArray]:
    """Cut one value per atom, along the first or last axis, into one part per piece of `atoms`."""
    edges = accumulate((atom.values.shape[-2] for atom in atoms), initial=0)
    return [values[start:stop] if axis == 0 else values[..., start:stop] for start, stop in pairwise(edges)]


def working_columns(
    spec: ColumnSpec,
    atoms: Sequence[EncodedArray],
    origins: Sequence[Array],
    shifted: Sequence[Array],
    *,
    summed: bool = False,
) -> list[Array]:
    """The working columns after the constant. `shifted` holds each atom less its origin."""
    if spec.is_plain:
        return list(shifted)

    def column(monomial: tuple[int, ...]) -> Array:
        if len(monomial) == 1:
            return shifted[monomial[0]]
        value = reduce(jnp.multiply, (shifted[a] if spec.shiftable[a] else atoms[a].numbers() for a in monomial))
        if spec.is_raw(monomial):
            return value - prod(origins[a] * spec.atoms[a].unit.scale for a in monomial)
        return value

    return [column(monomial) for monomial in (spec.summed if summed else spec.columns)]


def columns_about(design: Design, predictors: Sequence[EncodedArray], origin: Array) -> list[Array]:
    """The working columns after the constant, about a fit's stored `origin` of (..., atoms)."""
    spec = design.spec
    outputs = [output.values.high for output in apply_transforms(design, predictors, with_sizes=False)]
    atoms = atoms_of(spec, predictors, outputs, widest=16)
    origins = [part[..., None] for part in split_like(atoms, origin, axis=-1)]
    units = [part[0].unit for part in split_like(atoms, spec.atoms, axis=0)]
    shifted = [atom.relative_to(o, unit) for atom, o, unit in zip(atoms, origins, units, strict=True)]
    return working_columns(spec, atoms, origins, shifted)


def combine(columns: Sequence[Array], weights: Array) -> Array:
    """Σ weights[j] · column j, as (..., 1, rows). `weights` is (..., size) and starts with the constant's."""
    total, start = weights[..., :1, None], 1
    for piece in columns:
        stop = start + piece.shape[-2]
        terms = piece * weights[..., start:stop, None]
        total, start = total + (terms if stop - start == 1 else terms.sum(-2, keepdims=True)), stop
    return total
