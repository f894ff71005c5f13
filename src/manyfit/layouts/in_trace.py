"""Solving a batch of JAX arrays in one program, which can be traced, mapped and differentiated."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from manyfit import methods as methods
from manyfit.arithmetic.stacked import fits_first
from manyfit.arithmetic.sums import Ops
from manyfit.bases.design import Design
from manyfit.derivative import linearised
from manyfit.layouts import tall
from manyfit.methods import Method, Review
from manyfit.moments.rows import Rows
from manyfit.moments.summary import summarise
from manyfit.runtime import cutting, traced
from manyfit.runtime.programs import standard_rules
from manyfit.solvers.solution import Solution, either, with_blanks

REVIEW_BYTES = 2**24
CPU_BLOCK_BYTES = 2**21  # Larger than for NumPy input, as each step costs more with JAX's default options.
MOST_LANES = 2048


def solve(design: Design, rows: Rows, method: Method) -> Solution:
    with standard_rules():
        return _compiled(design, rows, method)


@jax.custom_jvp
def _solve(design: Design, rows: Rows, method: Method) -> Solution:
    # Behind a barrier, constant inputs are not folded at compile time, which would be very slow.
    design, rows = lax.optimization_barrier((design, rows))
    (fits,), length = jnp.broadcast_shapes(*(a.shape[:1] for a in jax.tree.leaves(rows))), rows.y.values.shape[1]
    per_fit = (rows, None if method.ridge is None else jnp.broadcast_to(method.ridge, fits), method.lasso)

    def first_answers(ops: Ops, inputs: tuple[Rows, Any, Any]) -> Solution:
        rows, ridge, lasso = inputs
        summary = summarise(design, rows, ops)
        return fits_first(methods.solve(design.spec, summary, replace(method, ridge=ridge, lasso=lasso)))

    fit_bytes = tall.bytes_of(design, length)
    block = min(max(cutting.power_of_two(CPU_BLOCK_BYTES // fit_bytes), cutting.FEWEST_LANES), MOST_LANES)
    solution = lax.platform_dependent(
        per_fit,
        cpu=lambda inputs: traced.in_blocks(partial(first_answers, Ops.IN_ORDER), inputs, fits, block),
        default=partial(first_answers, Ops.MATRIX),
    )
    size = max(1, min(fits, REVIEW_BYTES // fit_bytes, max(16, fits // 256)))
    for review in method.reviews(fits, length, design.spec) if fits else ():
        kernel, chosen = partial(_review, review, design), review.applies(solution)
        if review.is_for_most:
            reviewed = kernel(rows, solution)
            solution = either(chosen, reviewed, with_blanks(solution, reviewed, fits))
        else:
            solution = traced.revisit(kernel, chosen, solution, rows, size)
    return solution


def _review(review: Review, design: Design, rows: Rows, solution: Solution) -> Solution:
    reviewed = review.kernel(design, rows, solution, Ops.MATRIX, *review.more)
    return review.adopt(reviewed, solution) if review.adopt else solution._replace(estimate=fits_first(reviewed))


@_solve.defjvp
def _solve_jvp(primals: tuple[Design, Rows, Method], tangents: tuple[Any, ...]) -> tuple[Solution, Solution]:
    (design, rows, method), changes = primals, tangents
    if method.loss or method.cov or method.lasso is not None:
        raise NotImplementedError(
            "only fits by the squared loss can be differentiated, with no lasso=, nonnegative= or cov="
        )
    if method.descent and method.descent.stop_at is None:
        raise NotImplementedError("a fixed number of gradient steps (tol=0) cannot be differentiated; the minimum can")
    solution = _solve(*primals)
    with standard_rules():
        _, change = jax.jvp(
            partial(linearised, solution=solution, minimum_norm=method.name == "svd"),
            (design, rows, method.ridge),
            (*changes[:2], changes[2].ridge),
        )
    return solution, change


_compiled = jax.jit(_solve)
