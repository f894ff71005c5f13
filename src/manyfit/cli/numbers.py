"""A column of text as numbers, whose decimal mark is a point or a comma."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from manyfit.cli.sheet import Column, Found, literal

MARKS = (".", ",")
SPACES = " \u00a0\u202f"
GAPS = SPACES + "'\u2019_"  # These may group digits, whichever the decimal mark is.
PLAIN, FULL_WIDTH = "0123456789.,+-", 0xFEE0  # Unicode has the wide form of each this much further on.
CURE = "pass --decimal , if the comma is the decimal mark, or --decimal . if the point is"


def read(column: Column, decimal: str | None, others: Sequence[Column], na: Sequence[str]) -> np.ndarray | None:
    """None if some cell is no number. `others` are the file's other columns of numbers, and `na` holds `--na`."""
    if (start := column.first("true")) and all(_value(column, start.text, mark) is None for mark in MARKS):
        return None  # Spares a column of dates a pass over all its rows.
    mark, values = decimal or ".", _values(column, decimal or ".")
    if not decimal:
        if np.ma.is_masked(values):
            mark = ","
        elif (marked := column.first("contains(text, '.') or contains(text, ',')")) and not misfit(column, ","):
            mark = _settled(column, marked, others)
        values = _values(column, mark) if mark == "," else values
    if np.ma.is_masked(values):
        return None
    # Above 2^53, a float cannot hold every integer.
    if (abs(values) >= 2**53).any() and not column.first("text != coalesce(try_cast(text as bigint)::varchar, '')"):
        return column.fetch("text::bigint")
    return np.where(np.isin(values, codes), np.nan, values) if (codes := missing_codes(column, na, mark)) else values


def undressed(column: Column) -> Column:
    """Without the column's one currency sign, with minus signs in front, and with digits of the usual width."""
    text = f"translate(text, '{''.join(chr(ord(c) + FULL_WIDTH) for c in PLAIN)}', '{PLAIN}')"
    # Accounts put a negative amount in brackets. A bare (1) is left, as it may point to a footnote.
    text = rf"regexp_replace({text}, '^\((.*[.,\p{{Sc}}].*)\)$', '-\1')"
    if priced := column.first(r"regexp_matches(text, '\p{Sc}')"):
        sign = next((c for c in priced.text if unicodedata.category(c) == "Sc"), "$")
        text = rf"regexp_replace({text}, '^([-+−]?)[{sign}][{SPACES}]*|[{SPACES}]*[{sign}]$', '\1')"
    return column.rewritten(rf"regexp_replace({text}, '^(\d.*)-$', '-\1')")


def missing_codes(column: Column, na: Sequence[str], mark: str) -> list[float]:
    """The texts in `na` that are numbers. They match by value, so that -999 stands for -999.0 too."""
    return [code for text in na if (code := _value(column, text, mark)) is not None]


def misfit(column: Column, mark: str) -> Found | None:
    """The first cell that is no number under that decimal mark."""
    return column.first(f"{_as_number(mark)} is null")


def refusal(column: Column, decimal: str | None) -> ValueError:
    """The error for a column that `read` gave up on: the first bad cell, under the mark that reads furthest."""
    bad = max(filter(None, (misfit(column, mark) for mark in ([decimal] if decimal else MARKS))))
    if set(bad.cell) <= set("0123456789+-eE.," + GAPS) and set(bad.cell) & set(MARKS):
        return ValueError(f"{column.holds(bad)}, which is not a number; a column has one decimal mark: {CURE}")
    tidy = "take any unit, brackets or words out of it, " * any(map(str.isdigit, bad.cell))
    return ValueError(
        f"{column.holds(bad)}, which is not a number; {tidy}pass --na {bad.cell[:30]!r} if it is a missing value, "
        f"or write categorical({column.name}) for labels"
    )


def _settled(column: Column, marked: Found, others: Sequence[Column]) -> str:
    """The decimal mark of a column that reads under both, as 1.050 does, if the rest of the file shows it."""
    mark, other_mark = MARKS if "." in marked.text else MARKS[::-1]
    readable = [{m for m in MARKS if not misfit(other, m)} for other in others]
    is_usual = mark == "." and column.sheet.separator in (",", None)
    is_shown = (is_usual or {mark} in readable) and {other_mark} not in readable
    # No program writes decimals as both 950 and 1.050: it pads them all with zeros, or none.
    has_mark = f"contains(text, '{mark}')"
    is_uneven = column.first(f"not {has_mark}") and column.first(f"{has_mark} and ends_with(text, '0')")
    if is_shown and not is_uneven and not column.first(f"contains(text, '{other_mark}')"):
        return mark
    raise ValueError(f"{column.holds(marked)}, where the {mark!r} may mark decimals or thousands; {CURE}")


def _value(column: Column, text: str, mark: str) -> float | None:
    query = f"select {_as_number(mark)} from (select ?::varchar as text)"
    return column.sheet.connection.execute(query, [text]).fetchall()[0][0]


def _values(column: Column, mark: str) -> np.ndarray:
    """NaN where a cell is missing, and masked where it is no number."""
    return column.fetch(f"if(text is null, 'nan'::double, {_as_number(mark)})")


def _as_number(mark: str) -> str:
    """SQL that gives null where `text` is no number under that decimal mark."""
    gaps = GAPS + ("," if mark == "." else ".")
    groups = "|".join(rf"([{gap}]\d{{3}})+" for gap in gaps) + r"|(,\d\d)+,\d{3}" * (mark == ".")  # India's 1,00,000.
    pattern = literal(rf"[-+−]?[1-9]\d{{0,2}}({groups})([{mark}]\d*)?")
    ungrouped = f"regexp_replace(text, {literal(f'[{gaps}]')}, '', 'g')"

    def cast(digits: str) -> str:
        return f"try_cast(replace(replace({digits}, '−', '-'), ',', '.') as double)"

    # The first reading is the quick one. DuckDB's cast would drop any underscore, and take 2030_1 for 20301.
    quick = "try_cast(text as double)" if mark == "." else cast("text")
    return f"""coalesce(
        if(contains(text, '_') or contains(text, '{gaps[-1]}'), null, {quick}),
        case when regexp_full_match(text, {pattern}) then {cast(ungrouped)}
            when regexp_full_match(text, '[^_{gaps[-1]}]*−[^_{gaps[-1]}]*') then {cast("text")}
            when lower(text) = 'true' then 1 when lower(text) = 'false' then 0 end)"""
