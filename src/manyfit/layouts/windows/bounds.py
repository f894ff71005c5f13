"""Which rows each moving window holds. Rows are in one list: series after series, each in the order of time."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from fractions import Fraction
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from manyfit.arithmetic.times import in_days, is_duration
from manyfit.bases.basis import whole_number
from manyfit.inputs.arrays import Values, as_values
from manyfit.inputs.codes import encode, stable_order
from manyfit.inputs.floats import floats_of
from manyfit.inputs.keys import Groups
from manyfit.layouts.decay import Decay
from manyfit.layouts.members import Members
from manyfit.types import Shape, UserData

ROUNDINGS = 4  # Machine epsilons by which a computed time or window may be off. A boundary so near a row is on it.


class Tiles(NamedTuple):
    """See `sliding.Tile`. Each has a slot for `width` windows."""

    width: int
    cores: Members
    reach: np.ndarray
    slots: np.ndarray | None  # The slot of each window; None if each series is a whole line of the batch, in order.
    heads: np.ndarray | None = None
    tails: np.ndarray | None = None


@dataclass(frozen=True)
class Windows:
    """One for each place in the list. Rows that have no key or no time come after the last edge, and have none."""

    rows: int  # Along the last axis of the batch. With keys, several series share them.
    edges: np.ndarray  # Where each series starts, and where the last ends.
    order: np.ndarray | None  # The row at each place, unless it is that place.
    length: int  # Of a full window, where one count of rows describes them all, as it may with times; ...
    ranges: Members | None  # ... else the rows of each, for the first series of the batch: all have the same times.
    decay: Decay | None

    @staticmethod
    def of(
        batch: Shape,
        rows: int,
        groups: Groups | None,
        window: object,
        halflife: object,
        times: object,
        by_order: object,
    ) -> Windows:
        """Rows are sorted by `times` or `by_order`, of which at most one is given."""
        series, owner = prod(batch), np.zeros(rows, np.int64) if groups is None else groups.codes
        clock, tick = (None, None) if times is None else _clock(as_values(times, "times"), rows)
        clock = clock if by_order is None else _ranks(by_order, rows)
        if clock is not None:
            owner = np.where(np.ma.getmaskarray(clock), -1, owner)
        owner = np.where(owner < 0, 1 if groups is None else len(groups), owner)
        edges = np.r_[0, np.bincount(owner, minlength=2 if groups is None else len(groups) + 1)[:-1].cumsum()]
        used, order = int(edges[-1]), _in_order(owner, None if clock is None else clock.data)
        order = np.arange(rows) if order is None and used < rows else order
        ticks = None if clock is None or times is None else (clock.data if order is None else clock.data[order])

        if ticks is None:
            if is_duration(window):
                raise TypeError("window is a duration, so times= must hold dates or durations")
            length, ranges = rows if window is None else min(whole_number(window, "window", 1, 2**62), rows), None
        else:
            ranges = Members(*_by_time(ticks[:used], edges, None if window is None else _span(window, "window", tick)))
            length = int(ranges.sizes.max(initial=1))
            ranges = None if _are_counted(ranges, edges, length) else ranges
        decay = None
        if halflife is not None:
            half = float(_span(halflife, "halflife", tick))
            decay = Decay(None if ticks is None or not used else np.tile(_widened(ticks[:used]), series), half)
        if order is not None:
            order = np.concatenate([_repeated(part, series, rows) for part in np.split(order, [used])])
        edges = np.append(_repeated(edges[:-1], series, used), series * used)
        return Windows(rows, edges, order, max(length, 1), ranges, decay)

    def members(self, places: np.ndarray) -> Members:
        if not self.edges[-1]:  # No row has a window.
            return Members(0 * places, 0 * places, decay=self.decay)
        if self.ranges is not None:
            within = places % len(self.ranges)
            own = self.ranges[within]
            return Members(own.starts + (places - within), own.stops + (places - within), decay=self.decay)
        first = self.edges[np.searchsorted(self.edges, places, "right") - 1]
        return Members(np.maximum(places + 1 - self.length, first), places + 1, decay=self.decay)

    def early(self, count: int) -> np.ndarray:
        """The rows that are among the first `count` of their series."""
        sizes = np.minimum(np.diff(self.edges), max(count, 0))
        places = np.arange(sizes.sum()) + np.repeat(self.edges[:-1] - (sizes.cumsum() - sizes), sizes)
        return places if self.order is None else self.order[places]

    def typical_size(self) -> float:
        """How many rows count in a typical window."""
        places = np.linspace(0, self.edges[-1] - 1, 101).astype(int) if self.edges[-1] else np.arange(0)
        if not (len(places) and (self.ranges is not None or self.decay)):
            return min(self.length, np.diff(self.edges).max(initial=1))
        members = self.members(places)
        recent = np.maximum(members.stops[:, None] - np.arange(1, 65), members.starts[:, None])
        weights = self.decay.between(recent, places[:, None], np.dtype(float)) if self.decay else np.ones(recent.shape)
        return float(np.median(np.minimum((weights > 1 / 8).sum(1), members.sizes)))

    def tiles(self, width: int) -> Tiles:
        return self._even_tiles(width) if self.ranges is None else self._runs(self.ranges, width)

    def _even_tiles(self, width: int) -> Tiles:
        sizes = np.diff(self.edges)
        pieces, series = Members(self.edges[:-1], self.edges[1:]).segments(width)
        first, edge = pieces.starts, self.edges[series]
        starts = np.where(sizes[series] <= self.length, edge, np.maximum(first + width - self.length, edge))
        cores = Members(starts, np.minimum(first + 1, pieces.stops), decay=self.decay)
        slots = None
        if self.order is not None or np.unique(sizes).tolist() != [self.rows]:
            slots = np.arange(self.edges[-1]) + np.repeat(np.arange(len(first)) * width - first, pieces.sizes)
        return Tiles(width, cores, starts - np.maximum(first + 1 - self.length, edge), slots)

    def _runs(self, ranges: Members, width: int) -> Tiles:
        """Neighbouring windows whose stops lie in one stretch of `width` rows, and whose starts do in another."""
        starts, stops, place = ranges.starts, ranges.stops, np.arange(len(ranges))
        is_first = np.diff((stops - 1) // width, prepend=-1) != 0
        is_first[self.edges[:-1][self.edges[:-1] < len(place)]] = True
        is_first |= np.diff((starts - np.maximum.accumulate(starts * is_first)) // width, prepend=0) != 0
        # Windows inside one stretch need not share a row, and ties in time can make a run too long.
        is_first |= (starts // width == (stops - 1) // width) & (np.diff(starts, prepend=-1) != 0)
        within = (place - np.maximum.accumulate(place * is_first)) & (width - 1)  # It is a power of two.
        (first,), tile = np.nonzero(within == 0), np.cumsum(within == 0) - 1
        cores = starts[np.append(first[1:], len(place))[: len(first)] - 1], stops[first]
        slots, (heads, tails) = tile * width + within, np.zeros((2, len(first), width), np.int32)
        heads.ravel()[slots], tails.ravel()[slots] = cores[0][tile] - starts, stops - cores[1][tile]

        series = int(self.edges[-1]) // max(len(place), 1)
        members = Members(
            _repeated(cores[0], series, len(place)), _repeated(cores[1], series, len(place)), decay=self.decay
        )
        reach, slots = np.tile(cores[0] - starts[first], series), _repeated(slots, series, heads.size)
        return Tiles(width, members, reach, slots, np.tile(heads, (series, 1)), np.tile(tails, (series, 1)))


def _repeated(places: np.ndarray, count: int, step: int) -> np.ndarray:
    """That many times, each a `step` further on."""
    return (places + step * np.arange(count)[:, None]).ravel()


def _clock(times: Values, rows: int) -> tuple[np.ma.MaskedArray, Fraction | None]:
    """The times, masked where missing, and their unit in days. Integers stay integers, counted from the least."""
    if times.array.shape != (rows,):
        raise ValueError(f"times must have one value for each of the {rows} rows, got the shape {times.array.shape}")
    floats, given = np.asarray(floats_of(times)), np.asarray(times.array)
    if np.isinf(floats).any():
        raise ValueError("times holds an infinity")
    is_known = floats == floats
    if given.dtype.kind in "iu" and is_known.any():
        given = np.where(is_known, given.astype(np.int64) - given[is_known].min().astype(np.int64), 0)
        if (given < 0).any():
            raise ValueError("times spans more than 2^63 of its units; give it in coarser ones")
        return np.ma.array(given, mask=~is_known), times.tick
    # Floats keep their type, which tells how much they may have been rounded.
    kind = given.dtype if given.dtype.kind == "f" else np.float64
    return np.ma.array(np.where(is_known, floats, 0).astype(kind), mask=~is_known), times.tick and Fraction(1)


def _ranks(order: UserData, rows: int) -> np.ma.MaskedArray:
    ranks = encode(order, "order").codes
    if ranks.shape != (rows,):
        raise ValueError(f"order must have one value for each of the {rows} rows, got the shape {ranks.shape}")
    return np.ma.array(ranks, mask=ranks < 0)


def _span(given: UserData, name: str, tick: Fraction | None) -> Fraction:
    """In the units of the clock."""
    if is_duration(given):
        span = in_days(given, name)
        if tick is None:
            raise TypeError(f"{name} is a duration, so times= must hold dates or durations")
    elif isinstance(given, numbers.Real) and not isinstance(given, bool) and np.isfinite(float(given)):
        span = Fraction(int(given)) if isinstance(given, numbers.Integral) else Fraction(repr(float(given)))
        # Only a window that is not whole cannot be a count of rows, and so must be in days.
        if tick is not None and span > 0 and (name != "window" or span.denominator == 1):
            raise TypeError(
                f"{name}={given} could be days or rows. For days write {name}='{given}D'; "
                "for rows pass the dates as order=, in place of times="
            )
        if name == "window" and span.denominator > 1:  # As 5 / 24 is, it may have been rounded up past a row.
            eps = np.finfo(type(given) if isinstance(given, np.floating) else float).eps
            span *= 1 - ROUNDINGS * Fraction(float(eps))
    else:
        raise TypeError(f"{name} must be a finite number or a duration, such as '30D'; got {given!r}")
    if span <= 0:
        raise ValueError(f"{name} must be positive, got {given}")
    return span / (tick or 1)


def _widened(ticks: np.ndarray) -> np.ndarray:
    return ticks.astype(np.float64, copy=False) if ticks.dtype.kind == "f" else ticks


def _rounding_in(distinct: np.ndarray) -> float:
    """How far the differences of these sorted floats may be off. It stays well below their usual step."""
    if len(distinct) < 2:
        return 0
    error = ROUNDINGS * float(np.finfo(distinct.dtype).eps) * float(abs(distinct[[0, -1]]).max())
    return min(error, float(np.median(np.diff(distinct))) / 4)


def _in_order(owner: np.ndarray, ticks: np.ndarray | None) -> np.ndarray | None:
    goes_on = np.True_ if ticks is None else ticks[1:] >= ticks[:-1]
    if ((owner[1:] > owner[:-1]) | (owner[1:] == owner[:-1]) & goes_on).all():
        return None
    return stable_order(owner) if ticks is None or goes_on.all() else np.lexsort((ticks, owner))


def _by_time(ticks: np.ndarray, edges: np.ndarray, span: Fraction | None) -> tuple[np.ndarray, np.ndarray]:
    """The rows of its series in (t - span, t], for each row's time t."""
    series = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    distinct, rank = np.unique(ticks, return_inverse=True)
    keys = series * len(distinct) + rank
    (lasts,) = np.nonzero(np.diff(keys, append=-1))
    stops = np.repeat(lasts + 1, np.diff(lasts, prepend=-1))
    if span is None:
        return edges[series], stops
    reach = min(ceil(span), 2**63 - 1) if ticks.dtype.kind == "i" else float(span) - _rounding_in(distinct)
    distinct = _widened(distinct)
    earliest = np.minimum(np.searchsorted(distinct, distinct - reach, "right")[rank], rank)
    return np.searchsorted(keys, series * len(distinct) + earliest), stops


def _are_counted(ranges: Members, edges: np.ndarray, length: int) -> bool:
    """Whether each window holds the last `length` rows of its series, as with evenly spaced times. That is faster."""
    sizes = np.diff(edges)
    early = np.minimum(sizes, length)
    most = (early * (early + 1) // 2 + (sizes - early) * length).sum()
    return bool(ranges.sizes.sum() == most) and np.array_equal(ranges.stops, np.arange(len(ranges)) + 1)
