"""Fits with so many rows that each is spread over the cores, its segments taken as fits of their own."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from manyfit.arithmetic.sums import Ops
from manyfit.bases.design import Design
from manyfit.moments.rows import Rows
from manyfit.moments.summary import Moments, count, summarise
from manyfit.runtime import progress
from manyfit.runtime.backend import Task
from manyfit.runtime.chunked import Chunked

TALL_BYTES = 2**23
HELD_BYTES = 2**27
SEGMENT_BYTES = 2**17


def bytes_of(design: Design, rows: int) -> int:
    """The size of one fit's columns and y."""
    return rows * design.spec.size * design.spec.dtype.itemsize


def is_tall(fit_bytes: int) -> bool:
    return fit_bytes > TALL_BYTES


def summarise_all(host: Chunked, design: Design, rows: Rows, ops: Ops, fits: int, length: int) -> Moments:
    """Every fit's summary, with the fits first. All inputs must be operands."""
    runs = max(1, SEGMENT_BYTES // bytes_of(design, Ops.LANES.run))
    size = min(runs * Ops.LANES.run, length)
    whole, rest = divmod(length, size)

    for kernel in (count, summarise):
        progress.expect(kernel, fits * (whole + (rest > 0)))

    def over_segments(kernel: Any, fit: int, *more: Any) -> Any:
        # The last segment reaches back over rows that are already counted, and skips them.
        spans = [(0, whole, 0)] + [(length - size, 1, size - rest)] * (rest > 0)
        results = []
        for start, segments, skip in spans:
            cut = jax.tree.map(lambda operand: operand.segments(fit, start, segments, size), rows)  # noqa: B023
            arguments = (design, replace(cut, skip=np.array([skip], np.int32)), ops, *more)
            results.append(
                host.run([Task(kernel, arguments, bytes_of(design, size), True, ops is Ops.LANES)], segments)
            )
        return jax.tree.map(lambda *parts: np.concatenate(parts), *results)

    def total(array: np.ndarray) -> np.ndarray:
        """Along contiguous memory, where NumPy adds pairwise. The result has one fit, last."""
        with np.errstate(all="ignore"):
            return np.ascontiguousarray(array.T).sum(-1, array.dtype, keepdims=True)

    def summary_of(fit: int) -> Moments:
        parts = over_segments(count, fit)
        census = jax.tree.map(total, parts)._replace(peak=parts.peak.max(keepdims=True))
        parts = over_segments(summarise, fit, census)
        first = jax.tree.map(lambda array: array[:1], parts)
        products, log_weight = jax.tree.map(lambda array: total(array).T, (parts.products, parts.log_weight))
        return first._replace(products=products, log_weight=log_weight, sizes=parts.sizes.max(0, keepdims=True))

    return jax.tree.map(lambda *parts: np.concatenate(parts), *map(summary_of, range(fits)))
