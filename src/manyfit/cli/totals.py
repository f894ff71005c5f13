"""Finding the rows that add up other rows. Data can look like that by chance, so the user decides what they are."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

BETWEEN = "\x1f"  # Joins cells, so that one search covers a whole row.
WORDS = "totals?|totale|totaal|sum|summe|suma|gesamt|insgesamt|average|mean"
LABEL = rf"(?i)(^|{BETWEEN})\s*((grand |sub-? ?)?({WORDS})|[^{BETWEEN}]* total)\s*:?\s*({BETWEEN}|$)"
ROUNDING = 1e-3  # Relative. A spreadsheet adds up its values before it rounds them for show, so sums are inexact.


def has_label(texts: Sequence[str]) -> str:
    """SQL for whether one of those columns holds a word such as "Total", or a subtotal's "North Total"."""
    return " or ".join(f"regexp_matches({text}, '{LABEL}')" for text in texts) or "false"


def by_sums(columns: Mapping[str, np.ndarray], responses: Collection[str], rows: Collection[int]) -> list[int]:
    """Those of `rows` that hold the sum of all the other rows, in every column of numbers or in a response.

    Small numbers such as 1, 2, 3 often add up by chance, so a response alone must be the sum of three or more.
    """
    numeric = {name: column for name, column in columns.items() if column.dtype.kind in "fiu"}
    numbers = {name: np.ma.filled(column.astype(float, copy=False), np.nan) for name, column in numeric.items()}

    def terms(values: np.ndarray, row: int) -> int:
        """How many values, other than zeros, add up to the row's; or 0 if they do not."""
        with np.errstate(all="ignore"):
            is_sum = abs(np.nansum(values) - 2 * values[row]) < ROUNDING * abs(values[row])
        return int(np.count_nonzero(abs(values) > 0)) - 1 if is_sum else 0

    def adds_up(row: int) -> bool:
        counts = {name: terms(values, row) for name, values in numbers.items()}
        return min(counts.values(), default=0) >= 2 or any(counts.get(name, 0) >= 3 for name in responses)

    return list(filter(adds_up, dict.fromkeys(rows)))
