"""What a formula means, in R's form of Wilkinson and Rogers' (1973) notation: its responses, and a basis."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from manyfit.bases import functions
from manyfit.bases.basis import MAX_COLUMNS, Basis
from manyfit.bases.categories import Categorical, categorical
from manyfit.bases.fourier import fourier
from manyfit.bases.orthogonal import chebyshev, legendre
from manyfit.bases.powers import linear, poly
from manyfit.bases.splines import spline
from manyfit.frontends import coding, syntax
from manyfit.frontends.syntax import Chain, Function, Name, Node, Value
from manyfit.inputs import response as responses
from manyfit.inputs.labels import nearest
from manyfit.types import UserData

MOST_FACTORS = 10  # In one interaction.
MOST_STEPS = 50 * MAX_COLUMNS  # Terms made on the way, however many of them are repeats.
BASES: dict[str, Callable[..., Basis]] = {
    **{basis.__name__: basis for basis in (linear, poly, fourier, spline, chebyshev, legendre, categorical)},
    **{name: getattr(functions, name) for name in ("log", "exp", "sin", "cos", "hinge", "rbf")},
    **{name: partial(functions.Elementary, name, 1.0) for name in ("log10", "sqrt")},
}
OTHER_NAMES = {"C": "categorical", "factor": "categorical", "as.factor": "categorical", "bs": "spline", "ns": "spline"}
EVERY_OTHER = Name(".")
DATE = re.compile(r"[0-9]{4}(-|$)")  # How a date starts. Other text, such as '90D', is for the basis to read.

Term = tuple[Name | Function, ...]
Terms = dict[frozenset[Name | Function], Term]  # By their sets of factors, so that a:b and b:a are one term.


@dataclass(frozen=True)
class Formula:
    responses: tuple[str, ...]
    response: str | None  # The transformation of the responses, such as "log".
    terms: tuple[Term, ...]
    intercept: bool

    @staticmethod
    def of(text: str, others: Sequence[str] = ()) -> "Formula":
        """A dot in `text` stands for the columns among `others` that are not responses."""
        left, right = syntax.parse(text)
        named = []
        for mark, node in left.links:
            if isinstance(node, Function) and node.function in responses.NAMES and not (node.values or node.keywords):
                node = node.argument
            if mark != "+" or not isinstance(node, Name):
                raise ValueError(f"left of the ~ go columns joined by +, each as it is or in one of {responses.NAMES}")
            named.append(node.name)
        applied = {getattr(node, "function", None) for _, node in left.links}
        if len(applied) > 1:
            raise ValueError("several responses must all be transformed alike; fit the others in a call of their own")
        names = tuple(dict.fromkeys(named))
        expansion = _Expansion([name for name in others if name not in names])
        formula = Formula(names, applied.pop(), tuple(expansion.terms_of(right).values()), expansion.intercept)
        formula.basis(())  # Mistakes in calls show before any data are read.
        return formula

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.responses, *(factor.name for factor in self._factors())]))

    def levels_given(self) -> dict[str, UserData]:
        """The columns that are wrapped in `categorical`, each with any levels that it is given."""
        calls = [f for f in self._factors() if isinstance(f, Function) and f.function == "categorical"]
        return {call.name: dict(call.keywords).get("levels", (*call.values, None)[0]) for call in calls}

    def numeric(self) -> set[str]:
        """The columns that are read other than through `categorical`."""
        return {*self.responses, *(f.name for f in self._factors() if getattr(f, "function", None) != "categorical")}

    def basis(self, with_categories: Collection[str]) -> Basis:
        """A column among `with_categories` is categorical even if the formula does not say so."""
        parts = {factor: _part_of(factor, with_categories) for factor in dict.fromkeys(self._factors())}
        bases = coding.to_full_rank([[parts[factor] for factor in term] for term in self.terms], self.intercept)
        return _side_by_side(bases) if bases else poly(0)

    def _factors(self) -> Iterator[Name | Function]:
        return (factor for term in self.terms for factor in term)


class _Expansion:
    """Multiplies a formula out. Terms are kept by their set of factors, in the order in which they first appear."""

    def __init__(self, others: Sequence[str]) -> None:
        self.others, self.intercept, self.steps = others, True, 0

    def terms_of(self, node: Node, is_removed: bool = False) -> Terms:
        if isinstance(node, int):
            self.intercept = bool(node) != is_removed
            return {}
        if not isinstance(node, Chain):
            names = [Name(name) for name in self.others] if node == EVERY_OTHER else [_unquoted(node)]
            return self._joined({}, [(name,) for name in names])
        terms: Terms = {}
        for k, (mark, operand) in enumerate(node.links):
            if isinstance(operand, int) and node.links[max(k, min(1, len(node.links) - 1))][0] not in "+-":
                raise ValueError(
                    f"{operand} only says whether there is an intercept, so it can only be added or taken away"
                )
            more = self.terms_of(operand, is_removed != (mark == "-"))
            if mark == "-":
                for key in more:
                    terms.pop(key, None)
            elif mark == "+":
                self._joined(terms, more.values())
            else:
                outer = [sum(terms.values(), ())] if mark == "/" else list(terms.values())
                terms = {} if mark == ":" else self._joined(terms, more.values() if mark == "*" else ())
                self._joined(terms, (tuple(dict.fromkeys(a + b)) for a in outer for b in more.values()))
        return terms

    def _joined(self, terms: Terms, more: Iterable[Term]) -> Terms:
        for term in more:
            terms.setdefault(frozenset(term), term)
            self.steps += 1
            if len(terms) > MAX_COLUMNS or self.steps > MOST_STEPS:
                raise ValueError(f"the formula makes too many terms; the limit is {MAX_COLUMNS:,} columns")
            if len(term) > MOST_FACTORS:
                raise ValueError(f"an interaction has {len(term)} factors; the limit is {MOST_FACTORS}")
        return terms


def _unquoted(factor: Name | Function) -> Name | Function:
    return Name(factor.name) if isinstance(factor, Name) else factor._replace(argument=_unquoted(factor.argument))


def _part_of(factor: Name | Function, with_categories: Collection[str]) -> coding.Part:
    if isinstance(factor, Name):
        factor = Function("categorical" if factor.name in with_categories else "linear", factor, (), ())
    basis, is_coded = _basis_of(factor), len(factor.values) > 1 or "drop_first" in dict(factor.keywords)
    return coding.Uncoded(basis) if isinstance(basis, Categorical) and not is_coded else basis


def _basis_of(call: Function) -> Basis:
    function, argument = call.function, call.argument
    if function not in BASES:
        cure = f"; write {OTHER_NAMES[function]}" if function in OTHER_NAMES else nearest(function, BASES)
        raise ValueError(f"a formula has no function {function!r}{cure or f'; it has {sorted(BASES)}'}")
    if "categorical" in (function, getattr(argument, "function", None)) and isinstance(argument, Function):
        raise ValueError("categorical takes a column as it is, and goes in no other function")
    convert: Callable[[Value], object] = (lambda value: value) if function == "categorical" else _with_dates
    try:
        keywords = {keyword: convert(value) for keyword, value in call.keywords}
        on = argument.name if isinstance(argument, Name) else None
        basis = BASES[function](*map(convert, call.values), **keywords, on=on)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"in the formula's {function}({call.name}, ...): {error}") from None
    return basis if isinstance(argument, Name) else basis.of(_basis_of(argument))


def _with_dates(value: Value) -> object:
    if isinstance(value, tuple):
        return tuple(map(_with_dates, value))
    return np.datetime64(value) if isinstance(value, str) and DATE.match(value) else value


def _side_by_side(bases: Sequence[Basis]) -> Basis:
    """The sum of the bases, as a balanced tree, so that many terms cannot overflow the stack."""
    half = len(bases) // 2
    return _side_by_side(bases[:half]) + _side_by_side(bases[half:]) if half else bases[0]
