"""Fitting rows that come in chunks."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from fractions import Fraction
from math import prod

import jax
import numpy as np

from manyfit.arithmetic.encoded import Unit
from manyfit.arithmetic.times import GREGORIAN
from manyfit.arithmetic.twofold import Twofold
from manyfit.bases.basis import Basis
from manyfit.bases.design import Design, Plan, names_in
from manyfit.bases.term import Term
from manyfit.calls import Call, with_defaults
from manyfit.fitting import warned
from manyfit.inputs import arguments, columns, shapes
from manyfit.inputs.arrays import Values
from manyfit.inputs.floats import as_floats
from manyfit.inputs.matching import Axis, axes_of
from manyfit.inputs.predictors import Predictors
from manyfit.inputs.response import Response
from manyfit.layouts import segments
from manyfit.layouts.members import Members
from manyfit.learning import fixed_plan
from manyfit.moments import exact
from manyfit.moments.moments import Moments
from manyfit.results.fit import Fit
from manyfit.solvers.elimination import Elimination
from manyfit.types import PyTree, Shape, UserData

FORMAT = 2  # Of a pickle. The first had no labels, and no calendars but NumPy's.
PROBE = np.r_[-np.geomspace(1e-30, 1e30, 601), np.linspace(-1, 1, 201), np.geomspace(1e-30, 1e30, 601)]
OPTIONS = ("axis", "intercept", "response", "ridge", "dtype", "device")
_SAVED_AS_THEY_ARE = ("basis", "options", "kinds", "shape")  # Keys of a pickle, each the name of a private field.


class Accumulator:
    """All that is needed of the rows seen so far, for a batch of fits. It never changes, and its size is fixed.

    basis: as for `fit`, with any knots, bounds and levels given.
    The options are `axis`, `intercept`, `response`, `ridge`, `dtype` and `device`, as for `fit`.
    """

    def __init__(self, basis: Basis | None = None, **options: UserData) -> None:
        given, defaults = with_defaults(options), with_defaults({})
        others = [name for name in options if name not in OPTIONS]
        if refused := [name for name in others if not np.array_equal(given[name], defaults[name])]:
            cure = "pass it to update" if refused[0] == "weights" else f"it keeps no rows, and takes only {OPTIONS}"
            raise TypeError(f"an Accumulator has no option {refused[0]}=; {cure}")
        fixed_plan(basis, None, "an Accumulator")
        self._basis, self._options = basis, {name: given[name] for name in OPTIONS}
        if axes_of(given["ridge"]):  # It is matched to the series when the first rows come.
            self._options["ridge"] = deepcopy(given["ridge"])
        elif given["ridge"] is not None:
            self._options["ridge"] = np.array(as_floats(given["ridge"], "ridge"))
        self._kinds: dict[str, str] = {}  # See `_kind_of`; for each predictor and then for y.
        self._axes: tuple[Axis, ...] = ()  # The labels of y. Those of its rows are not kept.
        self._shape: Shape = ()
        self._moments: Moments | None = None

    def update(self, x: UserData, y: UserData, weights: UserData = None) -> Accumulator:
        """A new accumulator, with these rows too. They are given as to `fit`."""
        names, options = Predictors(x).names, self._options | {"weights": weights}
        if self._basis is None and self._kinds and set(names) != set(self._names):
            raise ValueError(f"the rows so far had the predictors {self._names}, but these have {list(names)}")
        if columns.is_frame(y) and options["axis"] != 0:
            raise ValueError("a dataframe y has its rows along the first axis, so make the Accumulator with axis=0")
        plan = self._plan(self._names or names)
        x, y, options, axes, rows_axis, _ = arguments.matched(x, y, options, plan.predictors, known=self._axes)
        if options["axis"] != self._options["axis"]:
            raise ValueError("with this axis=, y must have all the dimensions that x and weights have")
        if axes_of(ridge := options["ridge"]):
            ridge = arguments.for_each_fit(ridge, "ridge", arguments.of_batch(axes, rows_axis))
            options["ridge"] = np.array(as_floats(ridge, "ridge"))
        if axes is not self._axes:
            axes = tuple(Axis(axis.name) if k == rows_axis else axis.plain() for k, axis in enumerate(axes, -len(axes)))
        call = Call.of(x, y, plan, options, on_host=True)
        backend = call.backend.eager("an Accumulator")
        rows, members = call.rows_as_fits(), Members.in_turn(prod(call.batch), call.aligned.rows)
        design = call.design(rows)
        moments = segments.exactly_about_means(backend, design, rows, members)
        inputs = zip(call.plan.inputs, rows.predictors, strict=True)
        known = {name: _kind_of(encoded.unit) for (name, levels), encoded in inputs if levels is None}
        kinds = {f"x.{name}": known.get(name, "level") for name in call.plan.predictors} | {"y": _kind_of(rows.y.unit)}
        return self._with(kinds, call.batch, axes, options["ridge"], design, moments)

    def merge(self, other: Accumulator) -> Accumulator:
        """A new accumulator, with the rows of both."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"merge takes another Accumulator, got a {type(other).__name__}")
        if other._moments is None:
            return self
        if self._moments is None and axes_of(ridge := self._options["ridge"]):
            ridge = as_floats(arguments.for_each_fit(ridge, "ridge", other._model()[0].model.axes), "ridge")
            return Accumulator(self._basis, **self._options | {"ridge": ridge}).merge(other)
        for own, theirs in zip(self._axes[::-1], other._axes[::-1], strict=False):
            names, labels = ({own.name, theirs.name} - {None}, {own.labels, theirs.labels} - {None})
            if len(names) > 1 or len(labels) > 1:
                raise ValueError("the accumulators have different columns, dimensions or coordinates; order counts")
        if self._meaning(other._names) != other._meaning(other._names):
            raise ValueError("the accumulators have different bases or options, so their sums cannot be added")
        if self._kinds and list(self._kinds) != list(other._kinds):
            raise ValueError(f"the accumulators have the predictors {self._names} and {other._names}; order counts")
        axes = max(self._axes, other._axes, key=lambda axes: sum(axis.labels is not None for axis in axes) + len(axes))
        return self._with(other._kinds, other._shape, axes, self._options["ridge"], other._model()[1], other._moments)

    def fit(self) -> Fit:
        """The fit to all the rows seen."""
        if self._moments is None:
            cure = "update returns a new one, so write acc = acc.update(x, y)"
            raise ValueError(f"the accumulator has seen no rows; {cure}")
        call, design = self._model()
        solution = segments.solve_exactly(call.backend, design.spec, self._moments, Elimination(), call.penalty)
        return warned(call.result(design, solution))

    def __repr__(self) -> str:
        rows = 0 if self._moments is None else int(self._moments.nobs.max(initial=0))
        return f"Accumulator: {prod(self._shape) * bool(self._kinds):,} fits of up to {rows:,} rows"

    def __getstate__(self) -> dict[str, PyTree]:
        arrays = None
        if moments := self._moments:
            arrays = moments._asdict() | {"products": np.stack(jax.tree.leaves(moments.products))}
            arrays["level"] = arrays.pop("y_shift")  # Its name in the stored format.
        state = {"format": FORMAT} | {key: getattr(self, f"_{key}") for key in _SAVED_AS_THEY_ARE}
        return state | {"axes": [(axis.name, axis.labels) for axis in self._axes], "arrays": arrays}

    def __setstate__(self, state: dict[str, PyTree]) -> None:
        if (saved := state["format"]) > FORMAT:
            raise ValueError(f"this accumulator was saved in format {saved}, by a later manyfit; upgrade to open it")
        vars(self).update({f"_{key}": state[key] for key in _SAVED_AS_THEY_ARE})
        self._axes, self._moments = tuple(Axis(*axis) for axis in state.get("axes", ())), None
        if arrays := state["arrays"]:
            arrays = arrays | {"products": Twofold(*arrays["products"]), "y_shift": arrays["level"]}
            self._moments = Moments._make(arrays[name] for name in Moments._fields)

    def _with(
        self, kinds: dict[str, str], shape: Shape, axes: tuple[Axis, ...], ridge: UserData, design: Design, new: Moments
    ) -> Accumulator:
        """A new accumulator, with these moments added."""
        if self._moments and kinds != self._kinds:
            raise ValueError(f"the rows so far had the inputs {self._kinds}, but these have {kinds}")
        if self._moments and shape != self._shape:
            raise ValueError(f"the rows so far had a batch of {self._shape}, but these have {shape}")
        if self._moments and (dtype := self._moments.y_shift.dtype) != new.y_shift.dtype:
            raise TypeError(f"the rows so far were summed in {dtype}, but not these; pass dtype= to the Accumulator")
        before = self._moments or jax.tree.map(np.zeros_like, new)
        shapes.require_countable(int((before.nobs.astype(np.int64) + new.nobs).max(initial=0)))
        result = Accumulator(self._basis, **self._options | {"ridge": ridge})
        result._kinds, result._shape, result._axes, result._moments = kinds, shape, axes, before
        call, own = result._model()
        both = call.backend.for_each_fit((before, new), prod(shape))
        task = segments.on_exact_moments(own.spec, exact.merge_in_days, (own.spec, both[0], design.spec, both[1]))
        result._moments = call.backend.map([task], prod(shape))
        return result

    def _model(self) -> tuple[Call, Design]:
        """A call with no rows, and its design. Origins are kept in days, whatever units the chunks come in."""
        assert self._moments
        kinds = {name: self._kinds[f"x.{name}"] for name in self._names}
        x = {name: np.empty(0) if kind in ("number", "level") else _no_rows(kind, (0,)) for name, kind in kinds.items()}
        y = _no_rows(self._kinds["y"], (*self._shape, 0))
        options = self._options | {"dtype": self._moments.y_shift.dtype}
        y = y.holding(np.moveaxis(y.array, -1, options["axis"]))
        weights = None if self._moments.log_weight is None else np.empty(0)
        call = Call.of(x, y, self._plan(self._names), options | {"weights": weights})
        rows_axis = options["axis"] % y.array.ndim - y.array.ndim
        call = replace(call, model=replace(call.model, axes=arguments.of_batch(self._axes, rows_axis)))
        units = [Unit(call.backend.dtype, True, Fraction(1) if v.tick else None, v.calendar) for v in call.aligned.all]
        return call, call.prepared.bind(units[: len(call.plan.inputs)], units[len(call.plan.inputs)], call.intercept)

    @property
    def _names(self) -> list[str]:
        return [name.removeprefix("x.") for name in self._kinds if name != "y"]

    def _plan(self, names: Sequence[str]) -> Plan:
        """The predictors that a basis names are taken in its own order, however the data have them."""
        named = names_in(self._basis) if self._basis else []
        return fixed_plan(self._basis, sorted(names, key=lambda name: [*named, name].index(name)), "an Accumulator")

    def _meaning(self, names: Sequence[str]) -> tuple[object, ...]:
        """All that must agree for sums to be added. After a pickle, equal functions are not the same object."""
        plan, response = self._plan(names), Response.of(self._options["response"])
        with jax.enable_x64(True):
            plan = plan.prepared(np.dtype(np.float64))
        # Terms are told apart by what they compute, and a response, which may be in NumPy, by its values.
        transforms = plan.transforms
        terms = [term.traced and term.traced.text for term in transforms if isinstance(term, Term)]
        probed = response and response.forward(PROBE).tobytes()
        settings = [self._options["intercept"], self._options["axis"], terms, probed]
        numbers = [np.asarray(leaf).tolist() for leaf in jax.tree.leaves((transforms, self._options["ridge"]))]
        sizes = [(type(t), t.calendar, getattr(t, "degree", None), getattr(t, "natural", None)) for t in transforms]
        return plan.inputs, plan.columns, plan.steps, numbers, sizes, settings


def _kind_of(unit: Unit) -> str:
    """One of "number", "duration" and "date"; or for other calendars than NumPy's, such as "noleap date"."""
    if unit.calendar is None:
        return "duration" if unit.tick else "number"
    return "date" if unit.calendar == GREGORIAN else f"{unit.calendar} date"


def _no_rows(kind: str, shape: Shape) -> Values:
    if kind == "number":
        return Values(kind, np.empty(shape))
    calendar = None if kind == "duration" else GREGORIAN if kind == "date" else kind.removesuffix(" date")
    return Values(kind, np.empty(shape, np.int64), Fraction(1), calendar)
