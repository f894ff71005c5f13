"""The correlations between a fit's coefficients."""

from typing import Any

import numpy as np

from manyfit.bases.column_spec import ColumnSpec
from manyfit.results.guarded import filled, matmul, ratio
from manyfit.solvers.solution import Solution


def correlation(spec: ColumnSpec, solution: Solution) -> Any:
    """(..., p, p), with zeros where a coefficient has no standard error."""
    factorization, sandwich = solution.factorization, solution.estimate.sandwich
    xp = factorization.factor.__array_namespace__()
    with np.errstate(all="ignore"):
        to_reported = xp.moveaxis(spec.map_to_reported(xp.moveaxis(factorization.origin, -1, 0)), (0, 1), (-2, -1))
        kept = (xp.arange(spec.reported) < factorization.rank[..., None, None]) & xp.isfinite(factorization.factor)
        rows = matmul(to_reported[..., -spec.reported :, :], xp.where(kept, factorization.factor, 0))
        rows = filled(ratio(rows, factorization.unit_stderr[..., None]))
        if sandwich is not None:
            rows = filled(ratio(rows, sandwich.ratio[..., None]))
        spread = rows if sandwich is None else matmul(rows, filled(sandwich.meat))
        return xp.where(xp.eye(spec.reported, dtype=bool), 1, matmul(spread, rows.swapaxes(-1, -2)))
