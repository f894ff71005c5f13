"""The columns of one fit in twice the precision, scaled by powers of two to stay in range."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.arithmetic.encoded import EncodedArray
from manyfit.arithmetic.stacked import Tree
from manyfit.arithmetic.twofold import Twofold, exponent_of, join, times_power_of_two
from manyfit.bases.column_spec import ColumnSpec
from manyfit.bases.design import Design
from manyfit.bases.evaluation import Sized, apply_transforms, sized


class ExactColumns(NamedTuple):
    """Working column j, and all that goes with it, divided by 2^exponent[j]. Unused rows are 0."""

    values: Twofold  # (size, rows)
    size: Array  # (size, rows): see `Sized`.
    error: Array  # (size, rows): how far `values` may be from the columns that the promise is about.
    expansion: Twofold  # (size, size): the map to reported coefficients.
    exponent: Array  # (size,)


def exact_columns(
    design: Design, predictors: tuple[EncodedArray, ...], origin: Array, used: Array, *, lowered: bool
) -> ExactColumns:
    """`predictors` are (k, rows), `origin` is (atoms,) and `used` is (rows,).

    Columns with no shifted factor are `lowered` by their value at the origin, or else left raw.
    """
    spec = design.spec
    factors, errors, origins = _factors(design, predictors, origin, used)
    atom_exponent = _exponent(factors, errors).at[-1].set(0)
    factors, errors, origins = scaled((factors, errors, origins), -atom_exponent[:, None])

    def multiply(columns: tuple[Sized, Array], index: Array) -> tuple[tuple[Sized, Array], None]:
        (so_far, error), factor = columns, factors.pick(index)
        return (so_far.times(factor), Sized(so_far.values, error).times(Sized(factor.values, errors[index])).size), None

    first, *rest = spec.factors
    columns, error = factors.pick(first), errors[first]
    if rest:
        (columns, error), _ = lax.scan(multiply, (columns, error), jnp.asarray(np.stack(rest)))
    expansion = _expansion(spec, origins[:, 0])
    error += 4 * jnp.finfo(spec.dtype).eps ** 2 * abs(columns.values.high)
    if lowered and any(spec.unshifted):
        shift = expansion[0, :, None].map(lambda part: jnp.where(np.array(spec.unshifted)[:, None] & used, part, 0))
        columns = Sized(columns.values + shift, columns.size)

    exponent = _exponent(columns, error)
    columns, error = scaled((columns, error), -exponent[:, None])
    expansion = scaled(expansion, exponent[:, None] - exponent)
    exponent += atom_exponent[spec.factors].sum(0, dtype=jnp.int32)
    return ExactColumns(columns.values, columns.size, error, expansion, exponent)


def scaled(tree: Tree, exponent: Array) -> Tree:
    return jax.tree.map(lambda part: times_power_of_two(part, exponent), tree)


def _exponent(columns: Sized, error: Array) -> Array:
    eps = jnp.finfo(error.dtype).eps
    return exponent_of(jnp.maximum(abs(columns.values.high), eps * columns.size + error).max(-1))


def _factors(
    design: Design, predictors: tuple[EncodedArray, ...], origin: Array, used: Array
) -> tuple[Sized, Array, Twofold]:
    """Each atom as it enters products, its error and its origin. A last atom is the constant 1."""
    spec, info, atoms = design.spec, jnp.finfo(design.spec.dtype), design.spec.atoms
    pieces = [*map(sized, predictors), *apply_transforms(design, predictors, exactly=True)]
    sources = np.array([atom.source for atom in atoms], np.int32)
    shifts = jnp.zeros(sum(len(piece.size) for piece in pieces), spec.dtype)
    shifts = shifts.at[sources].set(jnp.where(np.array(spec.shiftable, bool), origin, 0))
    cut = jnp.split(shifts[:, None], np.cumsum([len(piece.size) for piece in pieces[:-1]], dtype=int))
    # Predictors are shifted while still in ticks, where that is exact.
    shifted = [
        predictors[k].exact(shift) if k < len(predictors) else piece.values - shift
        for k, (piece, shift) in enumerate(zip(pieces, cut, strict=True))
    ]
    both = zip(shifted, pieces, strict=True)
    values, (raw, size) = jax.tree.map(lambda *parts: jnp.concatenate(parts)[sources], *both)

    def where(flags: list[bool], array: Array) -> Array:
        return jnp.where(np.array(flags, bool)[:, None], array, 0)

    magnitude = abs(raw.high)
    error = info.eps**2 * (2 * abs(values.high) + where([a.transform is not None for a in atoms], size))
    error += jnp.where(magnitude > 0, info.tiny, 0)
    if spec.dtype == np.float32:
        # Two such floats cannot hold every wide input, and the promise is about functions evaluated in float64.
        rounded = [atom.transform is not None and not atom.is_exact for atom in atoms]
        error += info.eps**2 * where([atom.unit.wide for atom in atoms], magnitude)
        error += info.eps * where(rounded, magnitude + where([not a.reads_all_digits for a in atoms], size))

    one = jnp.ones((1, len(used)), spec.dtype)
    of_atoms, of_constant = (Sized(values, size), error), (Sized(Twofold.of(one), 0 * one), 0 * one)
    factors, error = jax.tree.map(lambda *parts: jnp.where(used, jnp.concatenate(parts), 0), of_atoms, of_constant)
    return factors, error, _origins(spec, origin)[:, None]


def exact_map(spec: ColumnSpec, origin: Array) -> Twofold:
    """(size, size): from working coefficients about `origin` to raw ones."""
    return _expansion(spec, _origins(spec, origin))


def _origins(spec: ColumnSpec, origin: Array) -> Twofold:
    """As numbers, and then the constant's."""
    origins = Twofold.of(jnp.append(origin, jnp.ones((), origin.dtype)))
    if all(atom.unit.scale == 1 for atom in spec.atoms):
        return origins
    return join([*(atom.unit.scaled(origins[k : k + 1]) for k, atom in enumerate(spec.atoms)), origins[-1:]], 0)


def _expansion(spec: ColumnSpec, origins: Twofold) -> Twofold:
    """`spec.expansion` as a whole matrix, for origins that end with the constant's."""
    identity = Twofold.of(jnp.eye(spec.size, dtype=origins.high.dtype))
    return jax.tree.map(lambda whole, part: whole.at[spec.expansion.rows].set(part), identity, _entries(spec, origins))


def expansion_at(spec: ColumnSpec, origins: Twofold) -> Twofold:
    """As `ColumnSpec.expansion_at`, for origins of (atoms, fits) that are numbers already."""
    one = Twofold.of(jnp.ones((1, origins.high.shape[1]), origins.high.dtype))
    return jax.vmap(partial(_entries, spec), -1, -1)(join([origins, one], 0))


def _entries(spec: ColumnSpec, origins: Twofold) -> Twofold:
    (_, factor, index), dtype = spec.expansion, origins.high.dtype
    if spec.is_plain:
        return join([origins[-1:], -origins[:-1]], 0)[None]
    start = Twofold(*(part.astype(dtype) for part in (factor, factor - factor.astype(dtype))))
    return lax.scan(lambda value, atoms: (value * origins[atoms], None), start, index)[0]
