"""Fitting rows that come in chunks."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from math import prod
from typing import Any

import jax
import numpy as np

from manyfit.arithmetic.readings import Unit
from manyfit.arithmetic.twofold import Twofold
from manyfit.bases.basis import Basis
from manyfit.bases.design import Design, Plan, names_in
from manyfit.batching import columns, exact_sums, shapes
from manyfit.batching.floats import as_floats
from manyfit.batching.host import Host
from manyfit.batching.inputs import Predictors
from manyfit.batching.learning import fixed_plan
from manyfit.batching.members import Members
from manyfit.calls import Call, with_defaults
from manyfit.fitting import one_series_per_column, warned
from manyfit.moments.exact_summary import ExactSummary, Sums
from manyfit.results.fit import Fit

FORMAT = 1  # Of a pickle.
OPTIONS = ("axis", "intercept", "response", "ridge", "dtype", "device")


class Accumulator:
    """All that is needed of the rows seen so far, for a batch of fits. It never changes, and its size is fixed.

    basis: as for `fit`, with any knots, bounds and levels given.
    The options are `axis`, `intercept`, `response`, `ridge`, `dtype` and `device`, as for `fit`.
    """

    def __init__(self, basis: Basis | None = None, **options: Any) -> None:
        given, defaults = with_defaults(options), with_defaults({})
        if refused := [
            name for name in options if name not in OPTIONS and not np.array_equal(given[name], defaults[name])
        ]:
            cure = "pass it to update" if refused[0] == "weights" else f"it keeps no rows, and takes only {OPTIONS}"
            raise TypeError(f"an Accumulator has no option {refused[0]}=; {cure}")
        fixed_plan(basis, None, "an Accumulator")
        self._basis, self._options = basis, {name: given[name] for name in OPTIONS}
        if given["ridge"] is not None:
            self._options["ridge"] = np.array(as_floats(given["ridge"], "ridge"))
        self._kinds: dict[str, str] = {}  # "number", "date", "duration" or "level", for each predictor and then for y.
        self._shape: tuple[int, ...] = ()
        self._summary: ExactSummary | None = None

    def update(self, x: Any, y: Any, weights: Any = None) -> Accumulator:
        """A new accumulator, with these rows too. They are given as to `fit`."""
        names, options = Predictors(x).names, self._options | {"weights": weights}
        if self._basis is None and self._kinds and set(names) != set(self._names):
            raise ValueError(f"the rows so far had the predictors {self._names}, but these have {list(names)}")
        if columns.is_frame(y):
            if options["axis"] != 0:
                raise ValueError("a dataframe y has its rows along the first axis, so make the Accumulator with axis=0")
            _, options = one_series_per_column(x, y, options)
        call = Call.of(x, y, self._plan(self._names or names), options, on_host=True)
        if not isinstance(host := call.backend, Host):
            raise TypeError("an Accumulator needs concrete arrays, so it cannot run under jit, vmap or grad")
        rows, members = call.rows_as_fits(), Members.in_turn(prod(call.batch), call.aligned.rows)
        design = call.design(rows)
        summary = exact_sums.about_means(host, design, rows, members)
        kinds = {
            f"x.{name}": _kind_of(reading.unit)
            for (name, levels), reading in zip(call.plan.inputs, rows.predictors, strict=True)
            if levels is None
        }
        kinds = {f"x.{name}": kinds.get(f"x.{name}", "level") for name in call.plan.predictors} | {
            "y": _kind_of(rows.y.unit)
        }
        return self._with(kinds, call.batch, design, summary)

    def merge(self, other: Accumulator) -> Accumulator:
        """A new accumulator, with the rows of both."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"merge takes another Accumulator, got a {type(other).__name__}")
        if other._summary is None:
            return self
        if self._meaning(other._names) != other._meaning(other._names):
            raise ValueError("the accumulators have different bases or options, so their sums cannot be added")
        if self._kinds and list(self._kinds) != list(other._kinds):
            raise ValueError(f"the accumulators have the predictors {self._names} and {other._names}; order counts")
        return self._with(other._kinds, other._shape, other._model()[1], other._summary)

    def fit(self) -> Fit:
        """That of all the rows seen."""
        if self._summary is None:
            raise ValueError(
                "the accumulator has seen no rows; update returns a new one, so write acc = acc.update(x, y)"
            )
        call, design = self._model()
        assert isinstance(call.backend, Host)
        return warned(
            call.result(design, exact_sums.solve(call.backend, design.layout, self._summary, call.method.ridge))
        )

    def __repr__(self) -> str:
        rows = 0 if self._summary is None else int(self._summary.sums.nobs.max(initial=0))
        return f"Accumulator: {prod(self._shape) * bool(self._kinds):,} fits of up to {rows:,} rows"

    def __getstate__(self) -> dict[str, Any]:
        arrays = None
        if summary := self._summary:
            arrays = summary.sums._asdict() | {"products": np.stack(jax.tree.leaves(summary.sums.products))}
            arrays |= {"origin": summary.origin, "level": summary.level}
        return {
            "format": FORMAT,
            "basis": self._basis,
            "options": self._options,
            "kinds": self._kinds,
            "shape": self._shape,
            "arrays": arrays,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] != FORMAT:
            raise ValueError(
                f"this accumulator was saved in format {state['format']}, by a later manyfit; upgrade to open it"
            )
        self._basis, self._options, self._kinds, self._shape = (
            state[key] for key in ("basis", "options", "kinds", "shape")
        )
        self._summary = None
        if arrays := state["arrays"]:
            sums = Sums(Twofold(*arrays["products"]), *(arrays[name] for name in Sums._fields[1:]))
            self._summary = ExactSummary(sums, arrays["origin"], arrays["level"])

    def _with(
        self, kinds: dict[str, str], shape: tuple[int, ...], design: Design, summary: ExactSummary
    ) -> Accumulator:
        if self._summary and (kinds, shape) != (self._kinds, self._shape):
            what, was, now = (
                ("a batch of", self._shape, shape) if kinds == self._kinds else ("the inputs", self._kinds, kinds)
            )
            raise ValueError(f"the rows so far had {what} {was}, but these have {now}")
        if self._summary and (dtype := self._summary.level.dtype) != summary.level.dtype:
            raise TypeError(f"the rows so far were summed in {dtype}, but not these; pass dtype= to the Accumulator")
        before = self._summary or jax.tree.map(np.zeros_like, summary)
        shapes.require_countable(int((before.sums.nobs.astype(np.int64) + summary.sums.nobs).max(initial=0)))
        result = Accumulator(self._basis, **self._options)
        result._kinds, result._shape, result._summary = kinds, shape, before
        call, own = result._model()
        assert isinstance(call.backend, Host)
        result._summary = exact_sums.merge(call.backend, own.layout, before, design.layout, summary)
        return result

    def _model(self) -> tuple[Call, Design]:
        """A call with no rows, and its design. Origins are kept in days, whatever units the chunks come in."""
        assert self._summary
        types = {"date": "datetime64[D]", "duration": "timedelta64[D]"}
        x = {
            name.removeprefix("x."): np.empty(0, types.get(kind, float))
            for name, kind in self._kinds.items()
            if name != "y"
        }
        y = np.empty((*self._shape, 0), types.get(self._kinds["y"], float))
        options = self._options | {"dtype": self._summary.level.dtype, "axis": -1}
        if (axis := self._options["axis"]) != -1:
            y, options = np.moveaxis(y, -1, axis), options | {"axis": axis}
        weights = None if self._summary.sums.log_weight is None else np.empty(0)
        call = Call.of(x, y, self._plan(self._names), options | {"weights": weights})
        units = [Unit(call.backend.dtype, True, Fraction(1) if v.tick else None, v.dated) for v in call.aligned.all]
        return call, call.prepared.bind(units[: len(call.plan.inputs)], units[len(call.plan.inputs)], call.intercept)

    @property
    def _names(self) -> list[str]:
        return [name.removeprefix("x.") for name in self._kinds if name != "y"]

    def _plan(self, names: Sequence[str]) -> Plan:
        """Those that a basis names are taken in its own order, however the data have them."""
        named = names_in(self._basis) if self._basis else []
        return fixed_plan(self._basis, sorted(names, key=lambda name: [*named, name].index(name)), "an Accumulator")

    def _meaning(self, names: Sequence[str]) -> Any:
        plan, response = self._plan(names), self._options["response"]
        if not isinstance(response, str | None):  # After a pickle, equal functions are not the same object.
            response = [getattr(function, "__qualname__", type(function)) for function in response]
        settings = [self._options["intercept"], self._options["axis"], response]
        numbers = [np.asarray(leaf).tolist() for leaf in jax.tree.leaves((plan.transforms, self._options["ridge"]))]
        sizes = [(type(t), getattr(t, "degree", None), getattr(t, "natural", None)) for t in plan.transforms]
        return plan.inputs, plan.columns, plan.steps, numbers, sizes, settings


def _kind_of(unit: Unit) -> str:
    return "date" if unit.dated else "duration" if unit.tick else "number"
