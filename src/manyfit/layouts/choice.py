"""Which layout suits a batch of equal-length fits. A wrong guess about its gaps costs only time."""

from math import prod

import numpy as np

from manyfit import tuning
from manyfit.arithmetic.encoded import EncodedArray
from manyfit.bases.design import Design
from manyfit.layouts.dense import Dense, OnePass
from manyfit.layouts.shared import SharedDesign
from manyfit.layouts.source import Source
from manyfit.layouts.tall import Tall
from manyfit.moments.rows import Rows
from manyfit.runtime.backend import Backend
from manyfit.runtime.operands import Operand, rows_in
from manyfit.solvers.stage import Penalty


def dense_source(backend: Backend, design: Design, rows: Rows, penalty: Penalty, fits: int) -> Source:
    given = backend, design, rows, penalty, fits
    if not backend.is_eager:
        return Dense(*given)
    if fits and is_tall(rows_in(rows.y), design.spec.size, backend.dtype):
        return Tall(*given)
    shares_x = not any(isinstance(x.values, Operand) for x in rows.predictors)
    shares_weights = rows.weights is None or not isinstance(rows.weights.values, Operand)
    if shares_x and shares_weights and not _has_gaps(rows.y, fits):
        return SharedDesign(*given, shares_x)
    # One pass finds gaps in x only through the columns, and must then do those fits again.
    suits_one_pass = design.spec.atoms and not any(_has_gaps(x, fits) for x in rows.predictors)
    return (OnePass if suits_one_pass else Dense)(*given, shares_x)


def is_tall(rows: int, columns: int, dtype: np.dtype) -> bool:
    return rows * columns * dtype.itemsize > tuning.TALL_BYTES


def _has_gaps(encoded: EncodedArray, fits: int) -> bool:
    """Whether gaps are common, to judge by a few fits. A small batch is not worth a look."""
    values = encoded.values
    if isinstance(values, Operand):
        if fits < 4 * tuning.PEEKED_FITS:
            return False
        count = min(tuning.PEEKED_FITS, max(2, tuning.PEEKED_VALUES // prod(values.core)))
        values = values.take(np.arange(1, 2 * count, 2) * fits // (2 * count))
    missing = values == np.iinfo(values.dtype).min if values.dtype.kind == "i" else np.isnan(values)
    return bool(np.count_nonzero(missing.any((1, 2))) > len(values) // tuning.GAPPY_SHARE)
