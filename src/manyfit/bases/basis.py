"""The interface of a basis, and the algebra that composes them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Protocol, TypeVar, dataclass_transform

import jax

from manyfit.types import Label

MAX_COLUMNS = 2000  # Work grows with the cube of the columns, and the result with their square.
T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def pytree(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass, and register it with JAX."""
    return jax.tree_util.register_dataclass(dataclass(frozen=True)(cls))


@dataclass(frozen=True)
class Column:
    """A named product of sources. A source is a predictor, or one output of a transform."""

    name: str
    sources: tuple[int, ...]

    @property
    def operand(self) -> str:
        """The name, bracketed where it is a product that a further operation would misread."""
        return self.name if len(self.sources) == 1 else f"({self.name})"


class Scope(Protocol):
    """What a basis can draw on while it is bound to a call's predictors."""

    def predictor(self, on: str | None) -> Column:
        """The column that `on` names."""

    def coded(self, on: str | None, levels: tuple[Label, ...] | None) -> tuple[Column, tuple[Label, ...]]:
        """The column of each row's place among the levels, and the levels: `levels` if given, else the data's."""

    def outputs(self, transform: Basis, argument: Column) -> tuple[Column, ...]:
        """The columns that a transform makes of `argument`."""


class Basis(ABC):
    """Makes named columns from predictors. Compose with `a + b`, `a * b` and `a.of(b)`."""

    @abstractmethod
    def columns(self, scope: Scope) -> tuple[Column, ...]:
        """The columns, in the order of their coefficients."""

    def __add__(self, other: Basis) -> Basis:
        return Sum(self, other) if isinstance(other, Basis) else NotImplemented

    def __mul__(self, other: Basis) -> Basis:
        return Product(self, other) if isinstance(other, Basis) else NotImplemented

    def of(self, inner: Basis) -> Basis:
        """This basis applied to the single column of `inner`."""
        return Composition(self, require_basis(inner, "the argument of .of"))


def require_within_limit(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(f"the model has {columns:,} columns; the limit is {MAX_COLUMNS:,}")


def require_basis(basis: object, name: str) -> Basis:
    if not isinstance(basis, Basis):
        cure = "; call it, as in mf.log()" if callable(basis) else ""
        raise TypeError(f"{name} must be a basis such as mf.poly(2), got {basis!r}{cure}")
    return basis


@pytree
class Sum(Basis):
    left: Basis
    right: Basis

    def columns(self, scope: Scope) -> tuple[Column, ...]:
        columns = self.left.columns(scope) + self.right.columns(scope)
        require_within_limit(len(columns))
        return columns


@pytree
class Product(Basis):
    left: Basis
    right: Basis

    def columns(self, scope: Scope) -> tuple[Column, ...]:
        left, right = self.left.columns(scope), self.right.columns(scope)
        require_within_limit(len(left) * len(right))
        return tuple(Column(f"{a.name}:{b.name}", a.sources + b.sources) for a in left for b in right)


@pytree
class Composition(Basis):
    outer: Basis
    inner: Basis

    def columns(self, scope: Scope) -> tuple[Column, ...]:
        inner = self.inner.columns(scope)
        if len(inner) != 1:
            raise ValueError(f"a.of(b) needs b to make one column, but it makes {[c.name for c in inner]}")
        return self.outer.columns(_InnerScope(inner[0], scope))


@dataclass(frozen=True)
class _InnerScope:
    column: Column
    outer: Scope

    def predictor(self, on: str | None) -> Column:
        if on is not None:
            raise ValueError(f"in a.of(b), give on={on!r} to b: a is applied to {self.column.name}")
        return self.column

    def coded(self, on: str | None, levels: tuple[Label, ...] | None) -> tuple[Column, tuple[Label, ...]]:
        raise ValueError("categorical takes a predictor as it is, so it cannot be the a of a.of(b)")

    def outputs(self, transform: Basis, argument: Column) -> tuple[Column, ...]:
        return self.outer.outputs(transform, argument)


def whole_number(value: object, name: str, least: int, most: int) -> int:
    """Check a static size, such as a degree."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    if not least <= (number := value.__index__()) <= most:
        raise ValueError(f"{name} must be from {least} to {most}, got {number}")
    return int(number)
