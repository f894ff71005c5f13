"""Dates and durations as exact numbers of days. Dates count from 1970-01-01 in their own calendar."""

import datetime
import re
from collections.abc import Sequence
from fractions import Fraction
from importlib import import_module
from typing import TypeAlias

import numpy as np

from manyfit.types import Label

_SECOND = Fraction(1, 86_400)
_DAYS_PER_UNIT = {
    "W": Fraction(7),
    "D": Fraction(1),
    "h": 3600 * _SECOND,
    "m": 60 * _SECOND,
    "generic": Fraction(1),  # Only NaT has no unit.
    **{unit: _SECOND / 1000**k for k, unit in enumerate(["s", "ms", "us", "ns", "ps", "fs", "as"])},
}
_WORDS = {"week": "W", "day": "D", "hour": "h", "minute": "m", "second": "s"}
# NumPy's unit for each spelling. A bare m is left out: it is a minute to some libraries and a month to others.
_UNITS = {"w": "W", "d": "D", "h": "h", "min": "m", "s": "s", "ms": "ms", "us": "us", "ns": "ns"}
_UNITS |= {word + ending: unit for word, unit in _WORDS.items() for ending in ("", "s")}
_DURATION = re.compile(r"\s*([-+]?(?:[0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20}))\s*([a-zA-Z]+)\s*")
MICROSECOND = _DAYS_PER_UNIT["us"]
GREGORIAN = "proleptic_gregorian"  # The calendar of NumPy's and Python's dates, by cftime's name for it.
MEAN_YEAR = {
    **dict.fromkeys([GREGORIAN, "standard", "tai"], Fraction("365.2425")),
    "julian": Fraction("365.25"),
    "noleap": Fraction(365),
    "all_leap": Fraction(366),
    "360_day": Fraction(360),
}
_EPOCH = "microseconds since 1970-01-01"
TIME_TYPES = (np.datetime64, np.timedelta64, datetime.date, datetime.timedelta)
Time: TypeAlias = np.datetime64 | np.timedelta64 | datetime.date | datetime.timedelta


def as_ticks(array: np.ndarray, name: str) -> tuple[np.ndarray, Fraction]:
    """Dates or durations as integers, and the days in one of their ticks."""
    unit, count = np.datetime_data(array.dtype)
    if unit in ("Y", "M"):
        if array.dtype.kind == "m":
            raise ValueError(f"{name} is a duration in months or years, which have no fixed length; give days")
        return as_ticks(array.astype("datetime64[D]"), name)
    return array.view(np.dtype(np.int64).newbyteorder(array.dtype.byteorder)), count * _DAYS_PER_UNIT[unit]


def as_numpy_time(value: Time) -> np.datetime64 | np.timedelta64:
    """A date or duration of Python, NumPy or pandas as NumPy's own, in UTC."""
    if hasattr(value, "to_numpy"):  # Keeps pandas' nanoseconds.
        return value.to_numpy()
    if isinstance(value, datetime.datetime) and value.utcoffset() is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(value) if isinstance(value, datetime.date | np.datetime64) else np.timedelta64(value)


def calendar_of(value: object) -> str | None:
    """The calendar of a date, or None for anything that is not a date."""
    if type(value).__module__.startswith("cftime") and hasattr(value, "calendar"):
        return str(value.calendar)
    return GREGORIAN if isinstance(value, TIME_TYPES) and isinstance(as_numpy_time(value), np.datetime64) else None


def count_alike(calendar: str | None, other: str | None) -> bool:
    """Whether two calendars number the days alike. "standard" and NumPy's differ only in early dates' names."""
    return calendar == other or {calendar, other} == {GREGORIAN, "standard"}


def is_duration(value: object) -> bool:
    """Any text counts as a duration here; `in_days` refuses text that is not one."""
    return isinstance(value, str | np.timedelta64 | datetime.timedelta)


def cftime_ticks(dates: Sequence[Label]) -> np.ndarray:
    """The dates of one of cftime's calendars, in microseconds."""
    return np.asarray(import_module("cftime").date2num(dates, _EPOCH, dates[0].calendar), np.int64)


def in_calendar(days: Fraction, source: str, target: str) -> Fraction:
    """The date that has the same year, month, day and time in the `target` calendar."""
    cftime, ticks = import_module("cftime"), round(days / MICROSECOND)
    date = cftime.num2date(ticks, _EPOCH, source)
    try:
        same = cftime.datetime(*date.timetuple()[:6], date.microsecond, calendar=target)
    except ValueError:
        raise ValueError(f"the basis has the date {date}, which the data's calendar, {target}, does not") from None
    return days + (int(cftime_ticks([same])[0]) - ticks) * MICROSECOND


def in_days(value: Label, name: str) -> Fraction:
    """A date, or a duration, which may be text such as "90D"."""
    if isinstance(value, str):
        return _days_in_text(value, name)
    if not isinstance(value, TIME_TYPES):
        return int(cftime_ticks([value])[0]) * MICROSECOND
    time = as_numpy_time(value)
    if np.isnat(time):
        raise ValueError(f"{name} is NaT")
    ticks, tick = as_ticks(np.asarray(time), name)
    return int(ticks) * tick


def _days_in_text(text: str, name: str) -> Fraction:
    found = _DURATION.fullmatch(text)
    if found and found[2].lower() in _UNITS and found[2] != "MS":  # To pandas, MS is the start of a month.
        return Fraction(found[1]) * _DAYS_PER_UNIT[_UNITS[found[2].lower()]]
    raise ValueError(
        f"{name} is the text {text[:40]!r}, which is no duration. Write a number and one of W, D, h, min, s, ms, us "
        "or ns, as in '90D'; months and years have no fixed length, and a date is np.datetime64('2030-01-01')"
    )
