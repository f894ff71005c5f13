"""Coding a formula's terms so that no column repeats what the others already span.

The indicators of a factor span the constant and the factor's contrasts (the indicators but the first).
So a term spans one *effect* for each of its numeric columns and each subset of its factors: that column
times the contrasts of those factors. Different effects are independent, given enough data. Each effect
goes to the simplest term that spans it, which is the rule of marginality (Nelder 1977), carried through
to formulas that leave margins out.
"""

import operator
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain, combinations, product
from math import prod
from typing import NamedTuple, NoReturn, TypeGuard

import jax
import numpy as np

from manyfit.bases.basis import MAX_COLUMNS, Basis, Column, Scope, require_within_limit
from manyfit.bases.categories import Categorical
from manyfit.bases.column_spec import Monomial
from manyfit.bases.fourier import Fourier
from manyfit.bases.orthogonal import Orthogonal
from manyfit.bases.splines import Spline
from manyfit.bases.transform import Transform

MOST_EFFECTS = 100 * MAX_COLUMNS  # With repeats. Crossing 11 factors, which is just too many columns, makes 3^11.

Factors = frozenset[str]


class Uncoded(NamedTuple):
    """A factor whose `drop_first` is still to be chosen."""

    basis: Categorical


Part = Basis | Uncoded  # A term is a product of these.


class _Effect(NamedTuple):
    column: Monomial
    factors: Factors


class _Coding(NamedTuple):
    """Which of a term's uncoded factors lose their first level, and which keep all. The others are left out."""

    contrasts: Factors
    indicators: Factors


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Selection(Basis):
    basis: Basis
    places: tuple[int, ...] = field(metadata={"static": True})

    def columns(self, scope: Scope) -> tuple[Column, ...]:
        columns = self.basis.columns(scope)
        return tuple(columns[k] for k in self.places)


def to_full_rank(terms: Sequence[Sequence[Part]], intercept: bool) -> list[Basis]:
    """The bases to put side by side, in the order of the terms. A term may give several, or none."""
    symbols, read, count = _Symbols(), [], 0
    for parts in terms:
        read.append(term := _Term.of(parts, symbols))
        if (count := count + len(term.columns) * 2 ** (len(term.uncoded) + len(term.whole))) > MOST_EFFECTS:
            raise ValueError(f"the formula makes too many terms; the limit is {MAX_COLUMNS:,} columns")
    taken = {_Effect((), frozenset())} if intercept else set()
    plain = _in_powers(taken.union(*(term.all_effects() for term in read)), symbols.powers)

    bases: list[list[Basis]] = [[] for _ in read]
    for k, term in sorted(enumerate(read), key=lambda pair: len(pair[1].uncoded)):
        places: dict[_Coding, list[int]] = {}
        for place, column in enumerate(term.columns):
            new = []
            for factors in _subsets(term.uncoded):
                if effects := {plain[effect] for effect in term.effects(column, factors)} - taken:
                    taken |= effects
                    new.append(factors)
            for coding in _codings(new, term.uncoded):
                places.setdefault(coding, []).append(place)
        codings = sorted(places, key=lambda coding: len(coding.contrasts | coding.indicators))
        bases[k] = [term.coded(coding, tuple(places[coding])) for coding in codings]
    return list(chain.from_iterable(bases))


class _Term(NamedTuple):
    parts: Sequence[Part]
    columns: list[Monomial]  # Of the product of its numeric parts.
    uncoded: list[str]
    whole: list[str]  # The factors that were given drop_first=False, ...
    dropped: Factors  # ... and drop_first=True.

    @staticmethod
    def of(parts: Sequence[Part], symbols: "_Symbols") -> "_Term":
        numeric = [part.columns(symbols) for part in parts if _is_numeric(part)]
        require_within_limit(prod(map(len, numeric)))
        given = [part for part in parts if isinstance(part, Categorical)]
        return _Term(
            parts,
            [tuple(sorted(source for column in columns for source in column.sources)) for columns in product(*numeric)],
            list(dict.fromkeys(str(part.basis.on) for part in parts if isinstance(part, Uncoded))),
            [str(part.on) for part in given if not part.drop_first],
            frozenset(str(part.on) for part in given if part.drop_first),
        )

    def effects(self, column: Monomial, factors: Factors) -> list[_Effect]:
        """What comes with the contrasts of these uncoded `factors`: one effect, unless some factor is kept whole."""
        return [_Effect(column, factors | self.dropped | more) for more in _subsets(self.whole)]

    def all_effects(self) -> Iterator[_Effect]:
        for column, factors in product(self.columns, _subsets(self.uncoded)):
            yield from self.effects(column, factors)

    def coded(self, coding: _Coding, places: tuple[int, ...]) -> Basis:
        """The term under `coding`, with only those numeric columns that are at `places`."""
        bases, left = [], set(coding.contrasts | coding.indicators)
        for part in self.parts:
            if not isinstance(part, Uncoded):
                bases.append(part)
            elif part.basis.on in left:
                left.remove(part.basis.on)
                bases.append(replace(part.basis, drop_first=part.basis.on in coding.contrasts))
        if len(places) < len(self.columns):
            numeric = reduce(operator.mul, filter(_is_numeric, bases))
            bases = [_Selection(numeric, places), *(basis for basis in bases if not _is_numeric(basis))]
        if not bases:  # Only the constant is new, after a drop_first=True with no intercept. The first level adds it.
            return _Selection(self.coded(_Coding(frozenset(), frozenset(self.uncoded[:1])), places), (0,))
        return reduce(operator.mul, bases)


def _is_numeric(part: Part) -> TypeGuard[Basis]:
    return not isinstance(part, Uncoded | Categorical)


def _subsets(names: Sequence[str]) -> list[Factors]:
    """Every subset of the names, the smallest first."""
    return [frozenset(chosen) for size in range(len(names) + 1) for chosen in combinations(names, size)]


def _codings(effects: Sequence[Factors], names: Sequence[str]) -> Iterator[_Coding]:
    """Codings that cover `effects`, given smallest first. Effects with and without a factor make its indicators."""
    left = set(effects)
    for contrasts in effects:
        if contrasts in left:
            covered, indicators = {contrasts}, set()
            for name in names:
                if name not in contrasts and (wider := {factors | {name} for factors in covered}) <= left:
                    covered |= wider
                    indicators.add(name)
            left -= covered
            yield _Coding(contrasts, frozenset(indicators))


def _in_powers(effects: set[_Effect], powers: dict[int, Monomial]) -> dict[_Effect, _Effect]:
    """Each effect, with any column of a spline or an orthogonal polynomial written as the power that it stands for.

    Those bases lack a constant, so they span the powers only if the model also has the effect without them.
    """
    plain: dict[_Effect, _Effect] = {}
    spanned: set[_Effect] = set()

    def rewritten(effect: _Effect) -> _Effect:
        for source in filter(powers.__contains__, effect.column):
            k = effect.column.index(source)
            margin = effect._replace(column=effect.column[:k] + effect.column[k + 1 :])
            if plain.get(margin, margin) in spanned:
                effect = margin._replace(column=tuple(sorted(margin.column + powers[source])))
        return effect

    # Margins come first, as they have fewer such columns.
    for effect in sorted(effects, key=lambda effect: sum(source in powers for source in effect.column)):
        plain[effect] = rewritten(effect)
        spanned.add(plain[effect])
    return plain


class _Symbols:
    """A `Scope` with no data. It numbers the columns of numeric bases, so that equal ones get equal numbers."""

    def __init__(self) -> None:
        self.sources: dict[Hashable, int] = {}
        self.powers: dict[int, Monomial] = {}  # The power of its argument that a source stands for.

    def predictor(self, on: str | None) -> Column:
        return Column(str(on), (self._source(on),))

    def coded(self, on: str | None, levels: tuple[Hashable, ...] | None) -> NoReturn:
        raise AssertionError("factors are not expanded before their levels are known")

    def outputs(self, transform: Basis, argument: Column) -> tuple[Column, ...]:
        assert isinstance(transform, Transform)
        names = transform.names(argument)
        # More harmonics only add columns at the end.
        family = replace(transform, order=1) if isinstance(transform, Fourier) else transform
        leaves, structure = jax.tree.flatten(replace(family, on=None))
        key = self._source((structure, tuple(np.asarray(leaf).tobytes() for leaf in leaves), argument.sources))
        sources = [self._source((key, k)) for k in range(len(names))]
        if isinstance(transform, Spline | Orthogonal):
            # With a constant, x, x², ... up to the degree can take the place of the first columns, in that order.
            degree = 1 if isinstance(transform, Spline) and transform.natural else transform.degree
            self.powers |= {source: argument.sources * k for k, source in enumerate(sources[:degree], 1)}
        return tuple(Column(name, (source,)) for name, source in zip(names, sources, strict=True))

    def _source(self, key: Hashable) -> int:
        return self.sources.setdefault(key, len(self.sources))
