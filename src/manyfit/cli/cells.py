"""A column of a sheet as numbers, dates or labels. Whatever could be read in two ways is refused."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from manyfit.batching.columns import Dictionary
from manyfit.cli.files import Sheet

MISSING = ["", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "-", ".", "\\n"]
TIMES = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
SPELLED = [form for month in ("%b", "%B") for form in (f"%d {month} %Y", f"{month} %d %Y", f"{month} %Y")]
ORDERS = {"dmy": "%d %m {}", "mdy": "%m %d {}", "ymd": "{} %m %d"}


@dataclass(frozen=True)
class Cells:
    sheet: Sheet
    decimal: str | None  # The decimal mark, if the user has said.
    dates: str | None  # One of `ORDERS`, likewise.
    na: list[str]  # Further texts that stand for a missing value.

    def labels(self, name: str) -> Any:
        """Texts stay as they are. Those that are numbers are put in the order of those."""
        cell, kind = self._column(name)
        if kind != "VARCHAR":
            return self._fetch(cell)
        distinct = f"select distinct {cell} from cells where {cell} != '' and not list_contains(?::varchar[], {cell})"
        found = self._run(f"{distinct} order by try_cast({cell} as double), {cell}", self.na).fetchall()
        self._run(
            f"create type labels_{cell} as enum (select unnest(?::varchar[]))",
            texts := [text for (text,) in found] or [""],
        )
        places = self._fetch(f"coalesce(enum_code(try_cast({cell} as labels_{cell}))::integer, -1)")
        return Dictionary(np.array(texts, object), places, True)

    def numbers(self, name: str) -> np.ndarray:
        """Or dates."""
        cell, kind = self._column(name)
        if kind != "VARCHAR":
            return self._fetch(f"{cell}::double" if kind.startswith(("DECIMAL", "BOOLEAN", "HUGEINT")) else cell)
        self._run("set variable missing = ?::varchar[]", MISSING + [text.lower() for text in self.na])
        is_given = f"not list_contains(getvariable('missing'), lower(coalesce({cell}, '')))"
        signed = f"replace({cell}, '−', '-')"
        values = self._fetch(f"if({is_given}, {_as_number(signed, self.decimal)}, 'nan'::double)")
        # A masked value is no number, and a huge one may be an integer that a float cannot hold.
        if not np.ma.is_masked(values) and not (abs(values) >= 2**53).any():
            return values

        text, number = f"text_{cell}", _as_number(f"text_{cell}", self.decimal)
        self._run(f"alter table cells add column {text} varchar")
        self._run(f"update cells set {text} = {signed} where {is_given}")
        if not (bad := self._first(f"{text} is not null and {number} is null", cell)):
            is_whole = not self._first(f"{text} != coalesce(try_cast({text} as bigint)::varchar, '')", cell)
            return self._fetch(f"{text}::bigint") if is_whole else values
        if not self._first(f"{number} is not null", cell) and (dates := self._dates(name, cell, text)) is not None:
            return dates
        cure = f"pass --na {bad[1][:30]!r} if it is a missing value, or write categorical({name}) for labels"
        if set(bad[1]) <= set("0123456789+-eE.,' \u00a0\u202f") and set(bad[1]) & set(".,' \u00a0\u202f"):
            cure = "pass --decimal , if the comma is the decimal mark, or --decimal . if the point is"
        raise ValueError(f"{_place(name, bad)}, which is not a number; {cure}")

    def _dates(self, name: str, cell: str, text: str) -> np.ndarray | None:
        iso = rf"if(regexp_matches({text}, '^\d{{4}}[-/]\d'), try_cast({text} as timestamptz)::timestamp, null)"
        if not self._first(f"{text} is not null and {iso} is null", cell):
            is_fine = self._first(rf"regexp_matches({text}, '\.\d{{7}}')", cell)
            nanoseconds = rf"rpad(regexp_extract({text}, '\.\d{{6}}(\d{{1,3}})', 1), 3, '0')::bigint"
            return self._fetch(f"make_timestamp_ns(epoch_us({iso}) * 1000 + {nanoseconds})" if is_fine else iso)

        readings = [f"coalesce({iso}, {_as_date(text, order)})" for order in ([self.dates] if self.dates else ORDERS)]
        failures = [self._first(f"{text} is not null and {reading} is null", cell) for reading in readings]
        sound = [reading for reading, failure in zip(readings, failures, strict=True) if not failure]
        if not sound:
            if not self._first(f"coalesce({', '.join(readings)}) is not null", cell):
                return None
            raise ValueError(
                f"{_place(name, max(filter(None, failures)))}, which is no date, or is not written as those before it"
            )
        if unclear := self._first(" or ".join(f"{sound[0]} != {other}" for other in sound[1:]) or "false", cell):
            raise ValueError(
                f"{_place(name, unclear)}, which may have its day or its month first; pass --dates dmy, mdy or ymd"
            )
        return self._fetch(sound[0])

    def _column(self, name: str) -> tuple[str, str]:
        k = self.sheet.names.index(name)
        return f"c{k}", str(self.sheet.connection.table("cells").types[k])

    def _run(self, query: str, *parameters: Any) -> Any:
        return self.sheet.connection.execute(query, parameters)

    def _fetch(self, expression: str) -> np.ndarray:
        return self._run(f"select {expression} as value from cells").fetchnumpy()["value"]

    def _first(self, condition: str, cell: str) -> tuple[int, str] | None:
        return self._run(f"select rowid + 1, {cell} from cells where {condition} limit 1").fetchone()


def _as_number(text: str, decimal: str | None) -> str:
    """SQL that gives null for what is no number. Once the decimal mark is known, digits may be grouped in threes."""
    digits = text
    if decimal:
        gap = f"[{',' if decimal == '.' else '.'} \u00a0\u202f'']"
        pattern = rf"[-+]?(\d{{1,3}}({gap}\d{{3}})+|\d*)([{decimal}]\d*)?([eE][-+]?\d+)?|[-+]?[a-zA-Z]+"
        plain = f"replace(regexp_replace({text}, '{gap}', '', 'g'), ',', '.')"
        digits = f"if(regexp_full_match({text}, '{pattern}'), {plain}, null)"
    return f"coalesce(try_cast({digits} as double), case lower({text}) when 'true' then 1 when 'false' then 0 end)"


def _as_date(text: str, order: str) -> str:
    """SQL that gives null for what is no date in that order."""
    plain = rf"regexp_replace(regexp_replace({text}, '^(\w+)\.\s*(\w+)\.', '\1 \2 '), '[-/,\s]+', ' ', 'g')"

    def by(*days: str) -> str:
        return f"try_strptime({plain}, {[day + time for day in days for time in TIMES]})"

    # %Y would take 01 for the year 1, so it is tried only where four digits stand.
    year_last = by(*SPELLED, *[ORDERS[order].format("%Y")] * (order != "ymd"))
    short_year = by(ORDERS[order].format("%y"), *(["%y %b %d"] if order == "ymd" else ["%d %b %y", "%b %d %y"]))
    return rf"""case when regexp_matches({text}, '^\d{{4}}') then {by("%Y %m %d", "%Y %m", "%Y %b %d")}
        when regexp_matches({text}, '^[^:]*\d{{4}}') then {year_last} else {short_year} end"""


def _place(name: str, found: tuple[int, str]) -> str:
    return f"column {name!r} holds {found[1][:40]!r} in row {found[0]:,} below the header"
