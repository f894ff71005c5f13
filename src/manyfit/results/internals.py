"""What workflows and front ends need of a fit beyond its public methods. `prediction.py` has all that takes rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import jax
import numpy as np

from manyfit.results.fit import Fit
from manyfit.results.model import Labels
from manyfit.solvers.solution import Solution
from manyfit.types import Index


def labels_of(fit: Fit) -> Labels:
    return fit._labels


def on_host(fit: Fit) -> Fit:
    """With NumPy's arrays, and no labels."""
    return jax.device_get(fit._unlabelled())


def as_unweighted(fit: Fit) -> Fit:
    """For a fit whose weights only marked the rows in use: `leverage` and `interval` then ask for none."""
    return replace(fit, _model=replace(fit._model, is_weighted=False))


def move_axis(fit: Fit, source: int, destination: int) -> Fit:
    """Move one axis of the batch, both counted from the front. A deferred solution stays deferred."""
    moved = partial(jax.tree.map, lambda array: array.__array_namespace__().moveaxis(array, source, destination))
    return Fit(cast(Solution, fit._at_hand.mapped(moved)), moved(fit._design), fit._model)


def stack(fits: Sequence[Fit], axis: int) -> Fit:
    """Join fits of one model along a new axis of the batch."""
    parts = [(fit._solution, fit._design.transforms) for fit in fits]
    solution, transforms = jax.tree.map(lambda *arrays: np.stack(arrays, axis), *parts)
    return Fit(solution, replace(fits[0]._design, transforms=transforms), fits[0]._model)


def variance_of_y(fit: Fit) -> np.ndarray:
    """For each fit of the flattened batch; 0 if it has no rows."""
    factorization, estimate = fit._solution
    return np.ravel(estimate.total_norm**2 / np.where(factorization.weight > 0, factorization.weight, np.inf))


def condition_numbers(fit: Fit, sample: Index) -> tuple[np.ndarray, np.ndarray]:
    """Of XᵀX, at `sample` in the flattened batch: for the raw columns, and for the standardised working ones."""
    factorization, places = fit._solution.factorization, np.unravel_index(sample, fit.shape) if fit.shape else None
    factor, origin = (array[places].astype(np.float64) for array in (factorization.factor, factorization.origin))
    raw = np.linalg.cond(np.moveaxis(fit._design.spec.map_to_reported(origin.T), -1, 0) @ factor) ** 2
    if factor.shape[1] == 1:
        return raw, raw
    # The slopes' rows of the factor invert the centred cross-products.
    centred = np.linalg.pinv(factor[:, 1:] / np.linalg.norm(factor[:, 1:], axis=2, keepdims=True), rtol=0)
    return raw, np.linalg.cond(centred / np.linalg.norm(centred, axis=1, keepdims=True)) ** 2
