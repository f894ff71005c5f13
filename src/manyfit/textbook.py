"""The objects of the textbook's derivation, batched. They are for looking at: `fit` never forms them."""

from collections.abc import Callable
from functools import reduce
from math import prod

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic.encoded import EncodedArray, Unit
from manyfit.bases.basis import Basis
from manyfit.bases.design import Design, names_in
from manyfit.bases.evaluation import apply_transforms, atoms_of
from manyfit.inputs import arguments, shapes
from manyfit.inputs.arrays import as_values
from manyfit.inputs.matching import Matcher
from manyfit.inputs.predictors import Predictors
from manyfit.learning import plan_for
from manyfit.moments.rows import transpose
from manyfit.results.guarded import matmul
from manyfit.runtime.backend import Backend, Task
from manyfit.runtime.choice import choose, choose_for
from manyfit.types import AnyArray, PyTree, UserData


def design_matrix(x: UserData, basis: Basis | None = None, *, intercept: bool = True) -> AnyArray:
    """The columns of `basis` at `x`, as (..., n, p), in the order of a fit's `names`."""
    x = Matcher((), -1).match_predictors(x, arguments.names_in_use(x, names_in(basis)))
    plan, predictors = plan_for(basis, Predictors(x), None, None, None)
    aligned = shapes.align(predictors)
    backend, plan = choose_for(plan, [values.array for values in aligned.all])
    inputs = [backend.encode(shapes.with_a_row(values), aligned.batch) for values in aligned.predictors]
    design = plan.bind([encoded.unit for encoded in inputs], Unit(backend.dtype), bool(intercept))
    matrix = _run(backend, _raw_columns, (design, inputs), aligned.batch, (aligned.rows + 1) * design.spec.size)
    return matrix[..., : aligned.rows, :]


def normal_equations(X: UserData, y: UserData) -> tuple[AnyArray, AnyArray]:
    """XᵀX of (..., p, p) and Xᵀy of (..., p), for X of (..., n, p) and y of (..., n)."""
    return _on_matrices(_normal_equations, X, y)


def gradient(X: UserData, y: UserData, w: UserData) -> AnyArray:
    """-2Xᵀy + 2XᵀXw, of (..., p): the gradient of the sum of squares, or n times that of their mean."""
    return _on_matrices(_gradient, X, y, w)


def _on_matrices(kernel: Callable[..., PyTree], X: UserData, y: UserData, w: UserData = None) -> PyTree:
    X, y, _, axes, rows, columns = arguments.matched(X, y, {"axis": -1}, is_matrix=True)
    if w is not None:
        w = as_values(arguments.for_each_fit(w, "w", (*arguments.of_batch(axes, rows), columns)), "w")
    matrix = as_values(X, "X")
    aligned = shapes.align([matrix], as_values(y, "y"), matrix=True, batch=w.array.shape[:-1] if w else ())
    if w and w.array.shape[-1:] != (width := matrix.array.shape[-1],):
        raise ValueError(f"w has shape {w.array.shape}, but needs one value for each of X's {width} columns")
    given = [shapes.with_a_row(values, 0) for values in aligned.all] + ([w.holding(w.array[..., None])] if w else [])
    backend = choose([values.array for values in given])
    inputs = [backend.encode(values, aligned.batch) for values in given]
    return _run(backend, kernel, inputs, aligned.batch, (aligned.rows + aligned.width) * aligned.width)


def _run(backend: Backend, kernel: Callable[..., PyTree], inputs: PyTree, batch: tuple[int, ...], size: int) -> PyTree:
    task = Task(kernel, tuple(inputs), size * backend.dtype.itemsize)
    return backend.deliver(backend.map([task], prod(batch)), batch)


def _raw_columns(design: Design, predictors: list[EncodedArray]) -> Array:
    predictors = transpose(predictors)
    outputs = [output.values.high for output in apply_transforms(design, predictors, with_sizes=False)]
    atoms = [atom.numbers() for atom in atoms_of(design.spec, predictors, outputs, widest=design.spec.size)]
    one = jnp.ones(np.broadcast_shapes(*(encoded.values.shape for encoded in predictors)), design.spec.dtype)
    monomials = [()] * design.spec.intercept + list(design.spec.columns)
    return jnp.stack([reduce(jnp.multiply, (atoms[a] for a in monomial), one)[:, 0] for monomial in monomials], -1)


def _normal_equations(X: EncodedArray, y: EncodedArray) -> tuple[Array, Array]:
    return matmul(X.numbers().mT, X.numbers()), matmul(X.numbers().mT, y.numbers())[..., 0]


def _gradient(X: EncodedArray, y: EncodedArray, w: EncodedArray) -> Array:
    return 2 * matmul(X.numbers().mT, matmul(X.numbers(), w.numbers()) - y.numbers())[..., 0]
