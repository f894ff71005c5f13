"""The working columns of a model, and the map from their coefficients to the reported ones.

Every column is a product of atoms: predictors, or outputs of transforms. A fit takes an origin for
each atom from its own rows. An atom is shifted to its origin inside products wherever that leaves
the model the same, as x is in a full polynomial. Any other product is lowered by its value at the
origin. Working column 0 is always the constant, even where the model has no intercept.
"""

import operator
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations_with_replacement, product
from math import comb, prod
from typing import NamedTuple

import jax
import numpy as np

from manyfit.arithmetic.encoded import Unit
from manyfit.types import AnyArray

Monomial = tuple[int, ...]


class Atom(NamedTuple):
    source: int
    unit: Unit
    transform: int | None = None  # The index of the transform that makes the atom; None for a predictor.
    reads_all_digits: bool = True
    is_exact: bool = False  # Accuracy is judged against the atom's exact value, not against that value as a float64.

    @property
    def is_rounded(self) -> bool:
        """Whether the atom, in the working precision, differs from the value that accuracy is judged against."""
        return self.is_exact or (self.transform is not None and self.unit.dtype == np.float32)


class Expansion(NamedTuple):
    """Some rows of the map to reported coefficients, as `factor * Π origins[atoms]`."""

    # Indexes are 32-bit because JAX caches its conversion of an array, and these serve with x64 both on and off.
    rows: np.ndarray  # (r,): the rows that differ from the identity's.
    factor: np.ndarray  # (r, size)
    atoms: np.ndarray  # (degree, r, size), into the origins with a 1 appended.


@jax.tree_util.register_static
@dataclass(frozen=True)
class ColumnSpec:
    atoms: tuple[Atom, ...]
    columns: tuple[Monomial, ...]  # Sorted indexes into `atoms`; without the constant.
    intercept: bool
    predictors: int  # How many of the sources are predictors.
    response: Unit
    coarseness: float = 1  # The largest `Unit.coarseness` among the predictors.

    @property
    def dtype(self) -> np.dtype:
        return self.response.dtype

    @property
    def size(self) -> int:
        """The number of working columns."""
        return 1 + len(self.columns)

    @property
    def reported(self) -> int:
        """The number of reported coefficients."""
        return self.intercept + len(self.columns)

    @property
    def has_wide_input(self) -> bool:
        return self.response.wide or any(atom.unit.wide for atom in self.atoms)

    @cached_property
    def is_plain(self) -> bool:
        """Whether the columns are the atoms themselves, in order."""
        return self.columns == tuple((k,) for k in range(len(self.atoms)))

    @cached_property
    def shiftable(self) -> tuple[bool, ...]:
        """For each atom, whether dividing any column by it gives another column of the model."""
        present = {(), *self.columns}
        blocked = {a for c in self.columns for k, a in enumerate(c) if c[:k] + c[k + 1 :] not in present}
        return tuple(self.intercept and a not in blocked for a in range(len(self.atoms)))

    @cached_property
    def summed(self) -> tuple[Monomial, ...]:
        """The columns, then each atom that is no column: error bounds need the spread of every atom."""
        return self.columns + tuple((a,) for a in range(len(self.atoms)) if (a,) not in self.columns)

    @cached_property
    def first_equal_product(self) -> np.ndarray:
        """For each upper entry of the Gram matrix of [1 | summed | y], the first equal one: x · x³ for x² · x²."""
        # y, and any column that is not a product of shifted atoms, stand as factors of their own.
        shifts = self.shiftable
        columns = [c if len(c) < 2 or all(shifts[a] for a in c) else (-2 - k,) for k, c in enumerate(self.summed)]
        firsts: dict[Monomial, int] = {}
        pairs = combinations_with_replacement([(), *columns, (-1,)], 2)
        return np.array([firsts.setdefault(tuple(sorted(a + b)), k) for k, (a, b) in enumerate(pairs)])

    @cached_property
    def unshifted(self) -> tuple[bool, ...]:
        """For each working column, whether it is a product of atoms none of which is shifted inside it."""
        return tuple(bool(column) and not any(self.shiftable[a] for a in column) for column in ((), *self.columns))

    @cached_property
    def rounded(self) -> tuple[bool, ...]:
        """For each atom, whether it errs when it is evaluated or shifted in the working precision."""
        # An origin in ticks is rounded when converted to days, and only an intercept can absorb that error.
        return tuple(atom.is_rounded or (atom.unit.scale != 1 and not self.intercept) for atom in self.atoms)

    @property
    def has_column_error(self) -> bool:
        """Whether the error of evaluating some column may not be small beside the column itself."""
        return any(self.rounded) or any(map(self.is_raw, self.columns))

    def is_raw(self, column: Monomial) -> bool:
        """Whether `column` is a product with no shifted factor, lowered by its value at the origin."""
        return len(column) > 1 and not any(self.shiftable[a] for a in column)

    @cached_property
    def factors(self) -> np.ndarray:
        """(degree, size): each working column's atoms, filled up with `len(atoms)`, which stands for 1."""
        return _index_table([(), *self.columns], len(self.atoms))

    @cached_property
    def expansion(self) -> Expansion:
        """Multiply out each working column, by the binomial theorem."""
        position = {column: k for k, column in reversed(list(enumerate([(), *self.columns])))}
        entries: dict[tuple[int, int], tuple[int, Monomial]] = {}
        for j, column in enumerate(self.columns, 1):
            powers = Counter(a for a in column if self.shiftable[a])
            if not powers:
                entries[0, j] = (-1, column)
            for taken in product(*(range(k + 1) for k in powers.values())):
                if any(taken):
                    gone = Counter(dict(zip(powers, taken, strict=True)))
                    i = position[tuple(sorted((Counter(column) - gone).elements()))]
                    factor = prod((-1) ** k * comb(powers[a], k) for a, k in gone.items())
                    entries[i, j] = (factor, tuple(gone.elements()))
        rows = sorted({0} | {i for i, _ in entries})
        cells = [entries.get((i, j), (int(i == j), ())) for i in rows for j in range(self.size)]
        index = _index_table([origins for _, origins in cells], len(self.atoms))
        factors = np.array([factor for factor, _ in cells], float).reshape(len(rows), self.size)
        return Expansion(np.array(rows, np.int32), factors, index.reshape(-1, len(rows), self.size))

    def origin_in_days(self, origin: AnyArray) -> AnyArray:
        """Origins (atoms, ...) are kept in stored values; this gives them as numbers."""
        scales = np.array([atom.unit.scale for atom in self.atoms], origin.dtype)
        return origin if (scales == 1).all() else origin * scales.reshape(-1, *[1] * (origin.ndim - 1))

    def expansion_at(self, origin: AnyArray) -> AnyArray:
        """The rows `expansion.rows` of the map, (r, size, ...), for origins of (atoms, ...)."""
        _, factor, index = self.expansion
        if self.is_plain:
            xp = origin.__array_namespace__()
            return xp.concatenate([xp.ones((1, *origin.shape[1:]), origin.dtype), -self.origin_in_days(origin)])[None]
        start = factor.astype(origin.dtype).reshape(factor.shape + (1,) * (origin.ndim - 1))
        return start * self._products(origin, index)

    def map_to_reported(self, origin: AnyArray) -> AnyArray:
        """T, (size, size, ...): working coefficients to raw ones, the constant's among them."""
        xp, changed = origin.__array_namespace__(), self.expansion.rows
        identity = np.eye(self.size, dtype=origin.dtype).reshape(self.size, self.size, *[1] * (origin.ndim - 1))
        is_changed = np.isin(range(self.size), changed).reshape(-1, *[1] * origin.ndim)
        place = np.minimum(np.searchsorted(changed, range(self.size)), len(changed) - 1)
        return xp.where(is_changed, self.expansion_at(origin)[place], identity)

    def map_to_working(self, origin: AnyArray) -> AnyArray:
        """The inverse of T. Its first row holds the raw columns' values at the origin."""
        at_origin = self._products(origin, self.factors)
        return origin.__array_namespace__().concatenate([at_origin[None], self.map_to_reported(-origin)[1:]])

    def _products(self, origin: AnyArray, index: np.ndarray) -> AnyArray:
        xp = origin.__array_namespace__()
        table = xp.concatenate([self.origin_in_days(origin), xp.ones((1, *origin.shape[1:]), origin.dtype)])
        return reduce(operator.mul, (table[level] for level in index))


def _index_table(monomials: list[Monomial], filler: int) -> np.ndarray:
    degree = max(1, *map(len, monomials))
    return np.array([monomial + (filler,) * (degree - len(monomial)) for monomial in monomials], np.int32).T.copy()
