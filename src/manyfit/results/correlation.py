"""The correlations between a fit's coefficients."""

from typing import Any

import numpy as np

from manyfit.bases.layout import Layout
from manyfit.results.guarded import filled, matmul, ratio
from manyfit.solvers.solution import Solution


def correlation(layout: Layout, solution: Solution) -> Any:
    """(..., p, p), with zeros where a coefficient has no standard error."""
    geometry, sandwich = solution.geometry, solution.estimate.sandwich
    xp = geometry.factor.__array_namespace__()
    with np.errstate(all="ignore"):
        to_reported = xp.moveaxis(layout.map_to_reported(xp.moveaxis(geometry.origin, -1, 0)), (0, 1), (-2, -1))
        kept = (xp.arange(layout.reported) < geometry.rank[..., None, None]) & xp.isfinite(geometry.factor)
        rows = matmul(to_reported[..., -layout.reported :, :], xp.where(kept, geometry.factor, 0))
        rows = filled(ratio(rows, geometry.unit_stderr[..., None]))
        if sandwich is not None:
            rows = filled(ratio(rows, sandwich.ratio[..., None]))
        spread = rows if sandwich is None else matmul(rows, filled(sandwich.meat))
        return xp.where(xp.eye(layout.reported, dtype=bool), 1, matmul(spread, rows.swapaxes(-1, -2)))
