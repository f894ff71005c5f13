"""The arguments of a call, checked and lined up, and its solution made into a `Fit`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypedDict, cast

import jax
import numpy as np

from manyfit.arithmetic.encoded import EncodedArray
from manyfit.bases.basis import Basis
from manyfit.bases.design import Design, Plan, names_in, plan_matrix
from manyfit.covariance.sandwich import NeweyWest
from manyfit.inputs import arguments, shapes
from manyfit.inputs.arrays import Values, as_matrix, as_values
from manyfit.inputs.keys import Groups
from manyfit.inputs.labels import text_of
from manyfit.inputs.predictors import Predictors
from manyfit.inputs.response import Response
from manyfit.inputs.shapes import Aligned
from manyfit.learning import plan_for
from manyfit.losses.huber import Huber
from manyfit.losses.quantile import Quantile
from manyfit.methods import Method
from manyfit.moments.rows import Rows
from manyfit.results.deferred import Deferred
from manyfit.results.fit import Fit
from manyfit.results.model import Model
from manyfit.runtime.choice import Backend, choose_for, host_for
from manyfit.runtime.chunked import Chunked
from manyfit.solvers.descent import GradientDescent
from manyfit.solvers.solution import Solution


class Options(TypedDict, total=False):
    by: Any
    axis: int
    intercept: bool
    weights: Any
    response: Any
    solver: str | GradientDescent
    loss: str | Quantile | Huber
    ridge: Any
    lasso: Any
    nonnegative: bool
    cov: str | NeweyWest
    dtype: Any
    device: Any
    progress: bool


DEFAULTS: dict[str, Any] = dict.fromkeys(Options.__annotations__) | {
    "axis": -1,
    "intercept": True,
    "solver": "auto",
    "loss": "squared",
    "nonnegative": False,
    "cov": "classical",
    "progress": False,
}


def with_defaults(options: dict[str, Any]) -> dict[str, Any]:
    if unknown := [name for name in options if name not in DEFAULTS]:
        raise TypeError(f"there is no option {unknown[0]!r}; the options are {list(DEFAULTS)}")
    for name, value in options.items():
        if isinstance(DEFAULTS[name], bool) and not isinstance(value, bool | np.bool_):
            raise TypeError(f"{name} must be True or False, got {value!r}")
    return DEFAULTS | options


@dataclass(frozen=True)
class Call:
    plan: Plan
    aligned: Aligned
    groups: Groups | None
    batch: tuple[int, ...]  # Of the result.
    backend: Backend
    method: Method
    model: Model
    intercept: bool
    prepared: Plan

    @staticmethod
    def of(
        x: Any,
        y: Any,
        basis: Basis | Plan | None,
        options: dict[str, Any],
        *,
        is_matrix: bool = False,
        per_row: bool = False,
        on_host: bool = False,
    ) -> Call:
        """`per_row` asks for a fit for each row, as moving windows do.

        `on_host` asks for JAX arrays to be read as NumPy's unless they are traced, as windows and groups are.
        """
        x, y, options, axes, rows_axis, of_matrix = arguments.matched(
            x, y, options, names_in(basis), is_matrix=is_matrix
        )
        given = with_defaults(options)
        y, weights = as_values(y, "y"), None if given["weights"] is None else as_values(given["weights"], "weights")
        if response := Response.of(given["response"]):
            if y.tick:
                raise TypeError("response= needs numbers in y, not dates or durations")
            y = replace(y, response=response)
        axis, groups = shapes.front_axis(given["axis"], y), None if given["by"] is None else Groups.of(given["by"])
        if groups is not None and y.array.shape != groups.codes.shape:
            raise ValueError(f"by has {len(groups.codes)} keys, so y must have that shape; it has {y.array.shape}")
        if is_matrix:
            predictors = as_matrix(x)
            names = None if of_matrix.labels is None else tuple(map(text_of, of_matrix.plain().labels))
            width = sum(values.array.shape[-1] for values in predictors if values.array.ndim > 1)
            plan = plan_matrix(width, None if of_matrix.is_default else names)
        else:
            plan, predictors = plan_for(basis, given_x := Predictors(x), y, weights, axis, groups)
        aligned = shapes.align(predictors, y, weights, axis=axis, matrix=is_matrix)
        if groups is not None and aligned.batch:
            raise ValueError(f"with by=, x and weights must be single columns; they make a batch of {aligned.batch}")
        batch = (*aligned.batch, aligned.rows) if per_row else aligned.batch if groups is None else (len(groups),)

        axes = axes if per_row else arguments.of_batch(axes, rows_axis)
        for name in ("ridge", "lasso"):
            given[name] = arguments.for_each_fit(
                given[name], name, axes, None if per_row or not groups else groups.keys
            )
        penalties = [
            None if given[n] is None else shapes.per_fit(given[n], n, batch, axis if per_row else None)
            for n in ("ridge", "lasso")
        ]
        arrays = [*(values.array for values in aligned.all), *penalties]
        backend, prepared = choose_for(plan, arrays, given["dtype"], given["device"])
        if (on_host or per_row or groups is not None) and not isinstance(backend, Chunked):
            backend = host_for([*arrays, *jax.tree.leaves(prepared.transforms)], backend.dtype) or backend
        if given["progress"] and not isinstance(backend, Chunked):
            raise ValueError("progress= is for NumPy input; traced and device arrays are fitted in one step")
        ridge, lasso = (None if penalty is None else backend.operand(penalty, batch, 0) for penalty in penalties)
        method = Method.of(
            given["solver"], given["loss"], given["cov"], ridge, lasso, bool(given["nonnegative"]), backend.dtype
        )
        model = Model(
            names=plan.names(bool(given["intercept"])),
            inputs=plan.inputs,
            unused=() if is_matrix else given_x.unused(plan.inputs),
            calendars=tuple(values.calendar for values in predictors),
            is_matrix=is_matrix,
            after_rows=0 if axis is None or groups is not None else len(aligned.batch) - axis,
            minimum_norm=method.name == "svd",
            response=response,
            is_least_squares=method.loss is None,
            is_weighted=weights is not None,
            per_row=per_row,
            axes=() if all(axis.is_blank for axis in axes) else axes,
            columns=of_matrix,
        )
        return Call(plan, aligned, groups, batch, backend, method, model, bool(given["intercept"]), prepared)

    def rows(self, *, share: bool = True) -> Rows:
        """As (fits, rows, k). `share` allows one copy of an input that is the same for all fits."""
        return self._read(
            lambda values: self.backend.reading(shapes.with_a_row(values), self.aligned.batch, share=share)
        )

    def rows_as_fits(self) -> Rows:
        """As (rows of all series, k)."""
        every_row = (*self.aligned.batch, self.aligned.rows)
        return self._read(lambda values: self.backend.reading(values, every_row, rank=1, share=False))

    def design(self, rows: Rows) -> Design:
        widths = [values.array.shape[-1] for values in self.aligned.predictors]
        units = [reading.unit for reading, width in zip(rows.predictors, widths, strict=True) for _ in range(width)]
        return self.prepared.bind(units, rows.y.unit, self.intercept)

    def result(self, design: Design, solution: Solution | Deferred, *, shaped: bool = False) -> Fit:
        """`solution` has its fits along the first axis, unless it is `shaped` like the batch."""
        numbers = jax.tree.map(lambda number: self.backend.constant(number)[None], self.plan.transforms)
        solution = solution.mapped(
            partial(self.backend.deliver, batch=self.batch, front=len(self.batch) if shaped else 1)
        )
        return Fit(
            cast(Solution, solution),
            Design(numbers and self.backend.deliver(numbers, self.batch), design.steps, design.spec),
            self.model,
        )

    def _read(self, read: Callable[[Values], EncodedArray]) -> Rows:
        predictors, y, weights = self.aligned[:3]
        assert y is not None
        return Rows(tuple(map(read, predictors)), read(y), None if weights is None else read(weights))
