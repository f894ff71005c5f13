"""Iterating a batch of fits, each until it is done. Every iterative solver and loss runs on this loop."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax import Array, lax

from manyfit.types import PyTree


class Iteration(NamedTuple):
    answer: PyTree  # Arrays with their fits last. A fit's part is frozen once the fit is done.
    scratch: PyTree  # Whatever else the steps carry. It means nothing for a fit that is done.
    active: Array  # (fits,): not done yet.
    converged: Array
    steps: Array  # (fits,): how many each has taken.
    turn: Array  # How many the loop has taken.


class Step(NamedTuple):
    answer: PyTree
    scratch: PyTree
    is_sound: Array  # (fits,): where it is not, as after overflow, the fit stops at the answer before.
    has_arrived: Array | bool  # The fit takes this answer, and stops as converged.


def iterate(
    step: Callable[[Iteration], Step], answer: PyTree, scratch: PyTree, active: Array, most_steps: Array | int
) -> Iteration:
    """Take steps from `answer` and `scratch`, in the `active` fits."""
    xp = active.__array_namespace__()

    def advance(state: Iteration) -> Iteration:
        answer, scratch, is_sound, has_arrived = step(state)
        moves = state.active & is_sound
        answer = jax.tree.map(partial(xp.where, moves), answer, state.answer)
        arrives = moves & has_arrived
        active, converged = moves & ~arrives, state.converged | arrives
        return Iteration(answer, scratch, active, converged, state.steps + moves, state.turn + 1)

    start = Iteration(answer, scratch, active, xp.zeros_like(active), xp.zeros(active.shape, np.int32), xp.int32(0))
    return lax.while_loop(lambda state: (state.turn < most_steps) & state.active.any(), advance, start)
