"""The arguments of a call, checked and lined up, and its solution made into a `Fit`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import TypedDict, cast

import jax
import numpy as np
from numpy.typing import DTypeLike

from manyfit import tuning
from manyfit.arithmetic.encoded import EncodedArray
from manyfit.bases.basis import Basis
from manyfit.bases.design import Design, Plan, names_in, plan_matrix
from manyfit.covariance.sandwich import Covariance
from manyfit.inputs import arguments, shapes
from manyfit.inputs.arrays import Values, as_matrix, as_values
from manyfit.inputs.keys import Groups
from manyfit.inputs.labels import text_of
from manyfit.inputs.predictors import Predictors
from manyfit.inputs.response import Response
from manyfit.inputs.shapes import Aligned
from manyfit.learning import plan_for
from manyfit.losses.loss import Loss
from manyfit.methods import method_for
from manyfit.moments.rows import Rows
from manyfit.results.deferred import Deferred
from manyfit.results.fit import Fit
from manyfit.results.model import Model
from manyfit.runtime.backend import Backend
from manyfit.runtime.choice import Devices, choose_for
from manyfit.solvers.solution import Solution
from manyfit.solvers.stage import Method, Penalty, Solver
from manyfit.types import AnyArray, Shape, UserData


class Options(TypedDict, total=False):
    by: UserData
    axis: int
    intercept: bool
    weights: UserData
    response: str | tuple[Callable[[AnyArray], AnyArray], Callable[[AnyArray], AnyArray]] | None
    solver: str | Solver
    loss: str | Loss
    ridge: UserData
    lasso: UserData
    nonnegative: bool
    cov: str | Covariance
    dtype: DTypeLike | None
    device: Devices
    progress: bool


_FLAGS = {"intercept": True, "nonnegative": False, "progress": False}
_CHOICES = {"axis": -1, "solver": "auto", "loss": "squared", "cov": "classical"}
DEFAULTS: dict[str, UserData] = dict.fromkeys(Options.__annotations__) | _FLAGS | _CHOICES


def with_defaults(options: dict[str, UserData]) -> dict[str, UserData]:
    if unknown := [name for name in options if name not in DEFAULTS]:
        raise TypeError(f"there is no option {unknown[0]!r}; the options are {list(DEFAULTS)}")
    for name, value in options.items():
        if name in _FLAGS and not isinstance(value, bool | np.bool_):
            raise TypeError(f"{name} must be True or False, got {value!r}")
    return DEFAULTS | options


@dataclass(frozen=True)
class Call:
    plan: Plan
    aligned: Aligned
    groups: Groups | None
    batch: Shape  # Of the result.
    backend: Backend
    method: Method
    penalty: Penalty
    model: Model
    intercept: bool
    prepared: Plan

    @staticmethod
    def of(
        x: UserData,
        y: UserData,
        basis: Basis | Plan | None,
        options: dict[str, UserData],
        *,
        is_matrix: bool = False,
        per_row: bool = False,
        on_host: bool = False,
    ) -> Call:
        """`per_row` asks for a fit for each row, as moving windows do.

        `on_host` asks for JAX arrays to be read as NumPy's unless they are traced, as windows and groups are.
        """
        wanted = names_in(basis)
        x, y, options, axes, rows_axis, of_matrix = arguments.matched(x, y, options, wanted, is_matrix=is_matrix)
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
        keys, penalty_axis = None if per_row or not groups else groups.keys, axis if per_row else None
        matched = {name: arguments.for_each_fit(given[name], name, axes, keys) for name in Penalty._fields}
        ridge, lasso = (None if v is None else shapes.per_fit(v, n, batch, penalty_axis) for n, v in matched.items())
        arrays = [*(values.array for values in aligned.all), ridge, lasso]
        is_ragged = on_host or per_row or groups is not None
        backend, prepared = choose_for(plan, arrays, given["dtype"], given["device"], eager=is_ragged)
        if given["progress"] and not backend.is_eager:
            raise ValueError("progress= is for NumPy input; traced and device arrays are fitted in one step")
        lasso = np.zeros(()) if given["nonnegative"] and lasso is None else lasso
        penalty = Penalty(*(None if array is None else backend.operand(array, batch, 0) for array in (ridge, lasso)))
        work = prod(batch) * (tuning.SEGMENT if is_ragged else aligned.rows) * (1 + len(plan.columns)) ** 2
        method = method_for(given, backend.dtype, prod(batch) <= tuning.FEW_FITS and work <= tuning.LITTLE_WORK)
        model = Model(
            names=plan.names(bool(given["intercept"])),
            inputs=plan.inputs,
            unused=() if is_matrix else given_x.unused(plan.inputs),
            calendars=tuple(values.calendar for values in predictors),
            is_matrix=is_matrix,
            after_rows=0 if axis is None or groups is not None else len(aligned.batch) - axis,
            minimum_norm=method.minimum_norm,
            response=response,
            is_least_squares=all(stage.is_least_squares for stage in method.stages),
            is_weighted=weights is not None,
            per_row=per_row,
            axes=() if all(axis.is_blank for axis in axes) else axes,
            columns=of_matrix,
        )
        return Call(plan, aligned, groups, batch, backend, method, penalty, model, bool(given["intercept"]), prepared)

    def rows(self, *, share: bool = True) -> Rows:
        """As (fits, rows, k). `share` allows one copy of an input that is the same for all fits."""
        encode = partial(self.backend.encode, batch=self.aligned.batch, share=share)
        return self._read(lambda values: encode(shapes.with_a_row(values)))

    def rows_as_fits(self) -> Rows:
        """As (rows of all series, k)."""
        every_row = (*self.aligned.batch, self.aligned.rows)
        return self._read(lambda values: self.backend.encode(values, every_row, rank=1, share=False))

    def design(self, rows: Rows) -> Design:
        widths = [values.array.shape[-1] for values in self.aligned.predictors]
        units = [encoded.unit for encoded, width in zip(rows.predictors, widths, strict=True) for _ in range(width)]
        return self.prepared.bind(units, rows.y.unit, self.intercept)

    def result(self, design: Design, solution: Solution | Deferred, *, shaped: bool = False) -> Fit:
        """`solution` has its fits along the first axis, unless it is `shaped` like the batch."""
        numbers = jax.tree.map(lambda number: self.backend.constant(number)[None], self.plan.transforms)
        deliver = partial(self.backend.deliver, batch=self.batch)
        solution = solution.mapped(partial(deliver, front=len(self.batch) if shaped else 1))
        design = Design(numbers and deliver(numbers), design.steps, design.spec)
        return Fit(cast(Solution, solution), design, self.model)

    def _read(self, read: Callable[[Values], EncodedArray]) -> Rows:
        predictors, y, weights = self.aligned[:3]
        assert y is not None
        return Rows(tuple(map(read, predictors)), read(y), None if weights is None else read(weights))
