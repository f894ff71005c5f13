"""A basis bound to the predictors of one call."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import NamedTuple, Self

import jax
import numpy as np

from manyfit.arithmetic.encoded import Unit
from manyfit.bases.basis import MAX_COLUMNS, Basis, Column, pytree, require_basis, require_within_limit
from manyfit.bases.column_spec import Atom, ColumnSpec, Monomial
from manyfit.bases.transform import Transform
from manyfit.inputs.labels import nearest
from manyfit.inputs.predictors import Input
from manyfit.types import Label


class Step(NamedTuple):
    """How one transform is applied: to the product of `argument`, giving `width` further sources."""

    argument: Monomial
    width: int


@pytree
class Design:
    """Sources are numbered: first the predictors, then the outputs of each transform in turn."""

    transforms: tuple[Transform, ...]
    steps: tuple[Step, ...] = field(metadata={"static": True})
    spec: ColumnSpec

    def prepared(self, dtype: np.dtype) -> Self:
        """A copy whose transforms are ready to evaluate in `dtype`."""
        return replace(self, transforms=tuple(t.prepared(dtype) for t in self.transforms))


class Plan(NamedTuple):
    """What a basis asks for."""

    inputs: tuple[Input, ...]  # The inputs in use, in the order of their sources.
    columns: tuple[Column, ...]
    transforms: tuple[Transform, ...] = ()
    steps: tuple[Step, ...] = ()

    @property
    def predictors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for name, _ in self.inputs))

    @property
    def learns(self) -> bool:
        return any(transform.learns for transform in self.transforms)

    def prepared(self, dtype: np.dtype) -> Self:
        return self._replace(transforms=tuple(transform.prepared(dtype) for transform in self.transforms))

    def in_calendars(self, calendars: Sequence[str | None]) -> Self:
        """A copy whose transforms count dates as their predictors do. `calendars` has each input's, or None."""
        transforms = list(self.transforms)
        for k, (transform, step) in enumerate(zip(self.transforms, self.steps, strict=True)):
            calendar = calendars[step.argument[0]] if step.argument[0] < len(calendars) else None
            if transform.calendar and not calendar:
                raise TypeError(
                    "a knot, bound or centre is a date, or a period is 'year', but its predictor does not hold dates"
                )
            if calendar and transform.calendar not in (None, calendar):
                transforms[k] = transform.in_calendar(calendar)
        return self._replace(transforms=tuple(transforms))

    def names(self, intercept: bool) -> tuple[str, ...]:
        return ("intercept",) * intercept + tuple(column.name for column in self.columns)

    def bind(self, units: Sequence[Unit], response: Unit, intercept: bool) -> Design:
        """`units` has one entry for each predictor."""
        if not (self.columns or intercept):
            raise ValueError("the model has no columns: the basis makes none, and intercept is False")
        require_within_limit(len(self.columns))
        traits = [(s.width, t.reads_all_digits, t.is_exact) for t, s in zip(self.transforms, self.steps, strict=True)]
        # The places of levels are exact in any type, and the rounding of y has no bearing on the rank.
        units = [u if i.levels is None else replace(u, coarseness=1) for u, i in zip(units, self.inputs, strict=True)]
        products, response = tuple(column.sources for column in self.columns), replace(response, coarseness=1)
        spec = _column_spec(products, tuple(units), tuple(traits), response, intercept)
        return Design(self.transforms, self.steps, spec)


@lru_cache
def _column_spec(
    products: tuple[Monomial, ...],
    units: tuple[Unit, ...],
    traits: tuple[tuple[int, bool, bool], ...],
    response: Unit,
    intercept: bool,
) -> ColumnSpec:
    """Cached, so that similar calls share one `ColumnSpec` and the properties that it has computed."""
    sources = [Atom(k, unit) for k, unit in enumerate(units)]
    for k, (width, reads_all_digits, is_exact) in enumerate(traits):
        made = range(len(sources), len(sources) + width)
        sources += [Atom(source, Unit(response.dtype), k, reads_all_digits, is_exact) for source in made]
    in_use = sorted({source for product in products for source in product})
    place = {source: k for k, source in enumerate(in_use)}
    columns = tuple(tuple(sorted(place[s] for s in product)) for product in products)
    coarseness = max((unit.coarseness for unit in units), default=1)
    return ColumnSpec(tuple(sources[s] for s in in_use), columns, intercept, len(units), response, coarseness)


@lru_cache
def plan_linear(predictors: tuple[str, ...]) -> Plan:
    return Plan(tuple(map(Input, predictors)), tuple(Column(name, (k,)) for k, name in enumerate(predictors)))


@lru_cache
def plan_matrix(width: int, names: tuple[str, ...] | None) -> Plan:
    require_within_limit(width)
    return plan_linear(names or tuple(f"x{k}" for k in range(width)))


def plan(basis: Basis | None, predictors: Sequence[str], levels_of: Callable[[str], tuple[Label, ...]]) -> Plan:
    """Expand `basis`, by default linear in every predictor. Predictors it never names are left out.

    `levels_of` finds the levels of a predictor in the data.
    """
    if basis is None:
        return plan_linear(tuple(predictors))
    # A first round finds the inputs in use. A second, with only those inputs, numbers the sources for good.
    found = _Scope(tuple(predictors), cache(levels_of), [], first_output=MAX_COLUMNS**2)
    factors = [c.sources for c in require_basis(basis, "basis").columns(found)] + [s.argument for s in found.steps]
    in_use = [found.inputs[source] for source in {s for product in factors for s in product if s < found.first_output}]
    inputs = sorted(in_use or found.inputs or map(Input, predictors), key=lambda given: predictors.index(given.name))
    scope = _Scope(found.predictors, found.levels_of, list(inputs), first_output=len(inputs))
    columns = basis.columns(scope)
    return Plan(tuple(inputs), columns, tuple(scope.transforms), tuple(scope.steps))


def names_in(basis: Basis | Plan | None) -> list[str]:
    """The predictors that `basis` names. A basis that names none reads all that there are."""
    if isinstance(basis, Plan):
        return list(basis.predictors)
    parts = jax.tree.leaves(basis, is_leaf=lambda part: hasattr(part, "on"))
    return list(dict.fromkeys(part.on for part in parts if getattr(part, "on", None)))


@dataclass
class _Scope:
    predictors: tuple[str, ...]
    levels_of: Callable[[str], tuple[Label, ...]]
    inputs: list[Input]
    first_output: int
    transforms: list[Transform] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    first_source: dict[Hashable, int] = field(default_factory=dict)

    def predictor(self, on: str | None) -> Column:
        return self._column(Input(self._name(on)))

    def coded(self, on: str | None, levels: tuple[Label, ...] | None) -> tuple[Column, tuple[Label, ...]]:
        levels = self.levels_of(self._name(on)) if levels is None else levels
        return self._column(Input(self._name(on), levels)), levels

    def outputs(self, transform: Basis, argument: Column) -> tuple[Column, ...]:
        """Equal transforms of one argument share their sources, so that products of them can shift."""
        assert isinstance(transform, Transform)
        names = transform.names(argument)
        leaves, structure = jax.tree.flatten(replace(transform, on=None))
        numbers = tuple(id(a) if isinstance(a, jax.core.Tracer) else np.asarray(a, float).tobytes() for a in leaves)
        key = (structure, numbers, argument.sources)
        if key not in self.first_source:
            self.first_source[key] = self.first_output + sum(step.width for step in self.steps)
            self.transforms.append(transform)
            self.steps.append(Step(argument.sources, len(names)))
        return tuple(Column(name, (k,)) for k, name in enumerate(names, self.first_source[key]))

    def _name(self, on: str | None) -> str:
        if on is None and len(self.predictors) > 1:
            raise ValueError(f"x has the predictors {list(self.predictors)}, so each basis needs on=<name>")
        if on is not None and on not in self.predictors:
            cure = nearest(str(on), self.predictors) or "; to name predictors, pass x as a mapping"
            raise ValueError(f"on={on!r} is not among the predictors {list(self.predictors)}{cure}")
        return self.predictors[0] if on is None else on

    def _column(self, given: Input) -> Column:
        if given not in self.inputs:
            self.inputs.append(given)
        return Column(given.name, (self.inputs.index(given),))
