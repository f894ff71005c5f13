"""A column of text as dates and times. DuckDB parses them, but is never left to guess a zone or a century."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from manyfit.cli.sheet import Column, literal

ORDERS = {"dmy": "%d %m {}", "mdy": "%m %d {}", "ymd": "{} %m %d"}
SPELLED = {order: [form.replace("%m", month) for month in ("%b", "%B")] for order, form in ORDERS.items()}
CLOCKS = ["%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p"]
ISO = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?ZONE)?"
ISO_ZONE = r"(Z|[-+](0\d|1[0-4])(:?[0-5]\d)?)"
PARTS = r"(?is)^(.*?)(?:[T,\s]+(\d\d?:\d\d)(?:(:\d\d)(?:[.,](\d+))?)?\s*(?:([ap]m)\b)?\s*(.*))?$"
OFFSET = re.compile(r"(?:UTC|GMT)? ?([-+])(0?[0-9]|1[0-4])(?::?([0-5][0-9]))?", re.IGNORECASE)
UTC = {"": 0, "Z": 0, "UTC": 0, "GMT": 0}

_YEAR, _MONTH, _DAY = r"((?:19|20)\d\d)", "(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_MINUTE = rf"{_YEAR}{_MONTH}{_DAY}([01]\d|2[0-3])([0-5]\d)"
# Dates without separators: the order, a pattern, and how to put the year first and the separators in.
COMPACT = [
    ("dmy", _DAY + _MONTH + _YEAR, r"\3-\2-\1"),
    ("mdy", _MONTH + _DAY + _YEAR, r"\3-\1-\2"),
    ("ymd", _YEAR + _MONTH + _DAY, r"\1-\2-\3"),
    ("ymd", _YEAR + _MONTH, r"\1-\2-01"),
    ("ymd", _MINUTE, r"\1-\2-\3 \4:\5"),
    ("ymd", _MINUTE + r"([0-5]\d)", r"\1-\2-\3 \4:\5:\6"),
]


class Conventions(NamedTuple):
    """What the user has said of the file's dates."""

    order: str | None  # One of `ORDERS`.
    century: int | None  # The first of the hundred years in which a two-digit year falls.
    zones: Mapping[str, int]  # Minutes east of UTC, by the zone's name in capitals.


def minutes_east(offset: str) -> int | None:
    """The minutes east of UTC, for an offset such as +01:00, -0530 or UTC+1."""
    found = OFFSET.fullmatch(offset)
    return int(found[1] + "1") * (60 * int(found[2]) + int(found[3] or 0)) if found else None


def read_compact(column: Column, said: Conventions) -> np.ndarray | None:
    """Dates such as 20300131, which would be 70 apart at the end of a month if read as numbers. None for others."""
    any_form = "|".join(pattern for _, pattern, _ in COMPACT)
    if column.first(f"not regexp_full_match(text, '{any_form}')") or not (start := column.first("true")):
        return None
    forms = [form for form in COMPACT if not column.first(f"not regexp_full_match(text, '{form[1]}')")]
    for order, pattern, rewritten in forms:
        if said.order and order in (said.order, "ymd"):
            return read(column.rewritten(f"regexp_replace(text, '{pattern}', '{rewritten}')"), said)
    if forms:
        raise ValueError(
            f"{column.holds(start)}, and all its cells look like dates; pass --dates "
            f"{' or '.join(form[0] for form in forms)} if they are, or --number {column.name!r} if they are numbers"
        )
    return None


def read(column: Column, said: Conventions) -> np.ndarray | None:
    """The column as times in UTC; None if no cell is a date."""
    for zone, kind in (("", "timestamp"), (ISO_ZONE, "timestamptz")):  # The quick way, for what programs write.
        iso = f"if(regexp_full_match(text, '{ISO.replace('ZONE', zone)}'), try_cast(text as {kind})::timestamp, null)"
        if not column.first(f"{iso} is null"):
            return column.fetch(iso)

    column = _split(column)
    if not (day := _day(column, said)):
        return None
    if bad := column.first("clock is null"):
        raise ValueError(f"{column.holds(bad)}, whose time of day does not exist")
    instant = f"epoch_us({_in_utc(column, f'({day} + clock)', said.zones)})"
    if column.first("length(fraction) > 6"):
        return column.fetch(f"make_timestamp_ns({instant} * 1000 + rpad(fraction, 9, '0')::bigint)")
    return column.fetch(f"make_timestamp({instant} + rpad(fraction, 6, '0')::bigint)")


def _split(column: Column) -> Column:
    """With the further columns `day`, in words between spaces; `clock`; `fraction`, of a second; and `zone`."""
    day = r"regexp_replace(regexp_replace(p.day, '^(\w+)\.\s*(\w+)\.', '\1 \2 '), '[-/,\s]+', ' ', 'g')"
    clock = f"try_strptime(trim(p.minute || p.second || ' ' || p.half), {CLOCKS})::time"
    parts = f"regexp_extract(text, '{PARTS}', ['day', 'minute', 'second', 'fraction', 'half', 'zone'])"
    column.sheet.connection.execute(
        f"""create or replace table parts as select place, cell, text, {day} as day, p.fraction, p.zone,
            case when p.minute = '' then interval 0 day
                when p.minute = '24:00' and p.second in ('', ':00') and p.half = '' then interval 24 hour
                else to_seconds(epoch({clock})) end as clock
        from (select *, {parts} as p from {column.source})"""
    )
    return replace(column, source="parts")


def _day(column: Column, said: Conventions) -> str | None:
    """SQL for the day, in the one order that reads every cell."""
    readings = [_as_day(order, said.century) for order in ([said.order] if said.order else ORDERS)]
    failures = [column.first(f"{reading} is null") for reading in readings]
    sound = [reading for reading, failure in zip(readings, failures, strict=True) if not failure]
    if not sound:
        if not column.first(f"coalesce({', '.join(readings)}) is not null"):
            return None
        bad = max(filter(None, failures))
        raise ValueError(
            f"{column.holds(bad)}, which is no date, or is not written as those before it; "
            f"pass --na {bad.cell[:30]!r} if it is a missing value"
        )
    doubts = []
    if unclear := column.first(" or ".join(f"{sound[0]} != {other}" for other in sound[1:]) or "false"):
        doubts.append("which may have its day, its month or its year first; pass --dates dmy, mdy or ymd")
    if short := said.century is None and column.first(r"not regexp_matches(day, '\d{4}')"):
        doubts.append(
            "and a year of two digits has no century; pass --century 1900, --century 2000, "
            "or the first of any other hundred years, such as --century 1950"
        )
    if found := unclear or short:
        raise ValueError(f"{column.holds(found)}, {'; '.join(doubts)}")
    return sound[0]


def _as_day(order: str, century: int | None) -> str:
    """SQL that gives null where `day` is no date in that order."""

    def by(year: str, *forms: str) -> str:
        return f"try_strptime(day, {[form.format(year) for form in forms]})"

    named = [*SPELLED["dmy"], *SPELLED["mdy"], "%b {}", "%B {}"]
    short = by("%y", ORDERS[order], *(SPELLED["ymd"] if order == "ymd" else named))
    if century is not None:
        # DuckDB puts a two-digit year in 1969 to 2068. A leap day may not survive the move to another century.
        moved = f"({short} + to_years((ceil(({century} - year({short})) / 100) * 100)::integer))"
        short = f"if(dayofmonth({moved}) = dayofmonth({short}), {moved}, null)"
    # %Y would take 01 for the year 1, so it is tried only where four digits stand.
    return rf"""case when regexp_matches(day, '^\d{{4}}') then {by("%Y", ORDERS["ymd"], "{} %m", *SPELLED["ymd"])}
        when regexp_matches(day, '\d{{4}}$') then {by("%Y", *named, *[ORDERS[order]] * (order != "ymd"))}
        else {short} end"""


def _in_utc(column: Column, local: str, said: Mapping[str, int]) -> str:
    """SQL for the time `local`, which is in the zone that its cell names."""
    run, cases, offsets = column.sheet.connection.execute, [], []
    for (zone,) in run("select zone from parts where text is not null group by zone order by min(place)").fetchall():
        name = literal(zone)
        offsets.append(minutes := {**UTC, **said}.get(zone.upper(), minutes_east(zone)))
        if minutes is not None:
            cases.append(f"when {name} then {local} - to_minutes({minutes})")
        elif "/" in zone and run("select 1 from pg_timezone_names() where lower(name) = lower(?)", [zone]).fetchall():
            cases.append(f"when {name} then {_in_region(column, local, name)}")
        elif found := column.first(f"zone = {name}"):
            raise ValueError(
                f"{column.holds(found)}, whose zone {zone[:30]!r} has no one meaning; "
                f"give its offset from UTC, as --zone {shlex.quote(zone[:50] + '=+HH:MM')} or =-HH:MM"
            )
    if any(minutes != 0 for minutes in offsets) and (bare := column.first("zone = ''")):
        column.sheet.notices.append(f"{column.holds(bare)}, which has no zone though others do; it is taken as UTC")
    return f"case zone {' '.join(cases)} end"


def _in_region(column: Column, local: str, name: str) -> str:
    """SQL for a time in a zone such as Europe/London, where a change of the clocks repeats or skips an hour."""
    # The time by the offsets of the day before and of the day after. They differ near a change, where one must fit.
    instants = [f"(timezone({name}, {local} + to_days({days})) - to_days({days}))" for days in (-1, 1)]
    fits = [f"(timezone({name}, {instant}) = {local})" for instant in instants]
    if found := column.first(f"zone = {name} and {instants[0]} != {instants[1]} and {fits[0]} = {fits[1]}"):
        raise ValueError(
            f"{column.holds(found)}, a time that the clocks repeat or skip there; "
            "write its offset, such as +01:00, in place of the zone's name"
        )
    return f"timezone({name}, {local})::timestamp"
