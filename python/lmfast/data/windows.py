"""Which rows each rolling window holds, and which window comes before each row."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from lmfast.core._lmcore import HORIZON
from lmfast.core.numerics import AnyArray, BoolArray, IntArray, integers, quietly
from lmfast.data.columns import as_floats
from lmfast.data.keys import Keys
from lmfast.data.levels import find_levels, recode, sort_runs
from lmfast.data.request import Data
from lmfast.data.rows import Rows, name_of
from lmfast.data.timeline import Timeline
from lmfast.data.times import Span, as_clock, read_length, read_times


class Decay(NamedTuple):
    half_life: float | Fraction
    clock: AnyArray | None  # None if age is in rows
    firsts: IntArray  # where each row's group starts


class Windows(NamedTuple):
    """With the rows put in ``order``, window i is rows ``starts[i]`` up to ``ends[i]``."""

    order: IntArray | None
    starts: IntArray
    ends: IntArray
    cut_short: BoolArray | None  # by the start of the group
    decay: Decay | None


def read_timeline(rows: Rows, times: Data, by: Data) -> Timeline:
    timeline = Timeline(rows.count)
    if times is not None:
        values, untimed = read_times(rows, times)
        timeline = timeline._replace(
            time_name=name_of(times, "time"),
            times=values.copy(),
            untimed=untimed,
            named=("times",) if isinstance(times, str) else (),
        )
    if by is not None:
        codes, keys = rows.key_codes(by)
        parts = by if isinstance(by, tuple | list) and len(by) == len(keys.names) else [by]
        timeline = timeline._replace(
            key_names=keys.names, key_columns=keys.columns, groups=np.array(codes, np.int64)
        )
        if all(isinstance(part, str) for part in parts):
            timeline = timeline._replace(named=(*timeline.named, "by"))
    return timeline._replace(labels=None if rows.labels is None else rows.labels.view())


def _by_group(timeline: Timeline) -> tuple[IntArray | None, IntArray]:
    """The order that puts each group's rows together, and where in it each row's group starts.
    It leaves out the rows with no group or no time."""
    codes = timeline.groups
    if timeline.untimed is not None:
        codes = np.where(timeline.untimed, -1, 0 if codes is None else codes)
    if codes is None:
        return None, np.zeros(timeline.length, np.int64)
    bounds, order, _ = sort_runs(codes)
    return order, np.repeat(bounds[:-1], np.diff(bounds))


def _sorted_clock(times: AnyArray, order: IntArray | None, firsts: IntArray) -> AnyArray:
    clock = as_clock(times if order is None else times[order])
    if (falls := (clock[1:] < clock[:-1]) & (firsts[1:] == firsts[:-1])).any():
        row = falls.argmax() + 1 if order is None else order[falls.argmax() + 1]
        raise ValueError(
            f"times are not sorted: row {row} is earlier than the one before it in its group. "
            "Sort the rows by time."
        )
    return clock


def find_windows(
    timeline: Timeline, window: int | None, span: Span | None, half_life: Span | None
) -> Windows:
    order, firsts = _by_group(timeline)
    times = timeline.times
    clock = None if times is None else _sorted_clock(times, order, firsts)

    starts, ends, cut_short = firsts, np.arange(1, len(firsts) + 1, dtype=np.int64), None
    if span is not None and clock is not None:
        keys, earliest = _reach(clock, read_length("span", span, times), firsts)
        starts, ends = keys.searchsorted(earliest), keys.searchsorted(keys, "right")
    elif window is not None:
        reached = ends - min(window, timeline.length + 1)
        cut_short = reached < firsts
        starts = np.maximum(reached, firsts, out=reached)
    if half_life is None:
        return Windows(order, starts, ends, cut_short, None)
    decay = Decay(read_length("half_life", half_life, times), clock, firsts)
    return Windows(order, starts, ends, cut_short, decay)


def _reach(clock: AnyArray, span: float | Fraction, firsts: IntArray) -> tuple[AnyArray, AnyArray]:
    """Sorted keys for the rows, and for each the least key that is under ``span`` before it."""
    if not len(clock):
        return clock, clock
    if clock.dtype.kind == "f":
        with quietly():
            earliest = np.minimum(np.nextafter(clock - span, np.inf), clock)
    else:  # whole times, counted from the first so that nothing can wrap round
        clock = clock.astype(np.uint64) - clock.min(keepdims=True).astype(np.uint64)
        earliest = clock - np.minimum(clock, np.uint64(math.ceil(min(span, 2**64)) - 1))
    if firsts[-1] == 0:
        return clock, earliest
    # One key for all the groups: the group, and then the time's place among all times.
    places, distinct = find_levels(clock, "times")
    base = firsts * len(distinct)
    return base + places, base + distinct.searchsorted(earliest)


def within_horizon(
    rows: Rows, windows: Windows, decay: Decay
) -> tuple[IntArray, AnyArray, IntArray]:
    """The starts of windows that reach back no further than the horizon, the rows' times, and how
    many rows count in each window. The rows are in order, and have one response.

    A row that does not count takes the time of the last that does, so that the horizon is measured
    from that, and a long run of gaps leaves the fit as it was.
    """
    places, ends = np.arange(rows.count, dtype=np.int64), windows.ends
    clock, horizon = places if decay.clock is None else decay.clock, HORIZON * decay.half_life
    repeats = None
    if rows.may_skip:
        counts = rows.counts()
        clock = clock[np.maximum.accumulate(np.where(counts, places, decay.firsts))]
        freq = 1 if rows.freq is None else rows.own(as_floats(rows.freq))
        repeats = np.where(counts, freq, 0).astype(np.int64)

    if clock is places:
        oldest = ends - math.ceil(min(horizon, rows.count))
    else:
        keys, earliest = _reach(clock, horizon, decay.firsts)
        oldest = keys.searchsorted(earliest[ends - 1])
    starts = integers(np.maximum(windows.starts, oldest))
    if repeats is None:
        return starts, clock, ends - starts
    before = np.append(0, repeats.cumsum())
    return starts, clock, before[ends] - before[starts]


def earlier_rows(timeline: Timeline, lag: int) -> IntArray:
    """For each row, the last in its group that is ``lag`` rows or distinct times earlier, or -1."""
    order, firsts = _by_group(timeline)
    places, lag = np.arange(len(firsts)), min(lag, timeline.length)
    if timeline.times is None:
        found = places - lag
    else:
        clock = _sorted_clock(timeline.times, order, firsts)
        opens = places == firsts
        opens[1:] |= clock[1:] != clock[:-1]
        # The row before the first of the time that follows the one wanted.
        found = np.flatnonzero(opens)[np.maximum(opens.cumsum() - lag, 0)] - 1
    found[found < firsts] = -1
    if order is None:
        return np.append(found, np.full(timeline.length - len(found), -1))
    earlier = np.full(timeline.length, -1)
    earlier[order] = np.where(found < 0, -1, order[found])
    return earlier


def check_order(rows: Rows, timeline: Timeline, own: IntArray) -> None:
    """Refuses rows that show that they are not the timeline's rows ``own``, in that order."""
    rows, frame, sign = rows.but(drop=True), rows.frame or (), None
    if rows.labels is not None and timeline.labels is not None:
        ours, theirs = timeline.labels.take(own), rows.labels
        same_kind = ours.nlevels == theirs.nlevels
        if same_kind and not theirs.equals(ours) and theirs.isin(timeline.labels).all():
            sign = "its pandas index is in another order, or is that of other rows"
    names = timeline.key_names
    if timeline.groups is not None and "by" in timeline.named and all(x in frame for x in names):
        codes, keys = rows.key_codes(names)
        places = Keys("key", names, timeline.key_columns).places_of(keys)
        if not np.array_equal(recode(codes, places), timeline.groups[own]):
            sign = "its groups differ"
    if timeline.times is not None and "times" in timeline.named and timeline.time_name in frame:
        known = slice(None) if timeline.untimed is None else ~timeline.untimed[own]
        times = read_times(rows, timeline.time_name)[0]
        if not np.array_equal(times[known], timeline.times[own][known]):
            sign = "its times differ"
    if sign is not None:
        raise ValueError(
            f"With lag, X must have the rolling fit's own rows in the same order, but {sign}. "
            "Put the rows in the order in which they were fitted. To forecast new rows, use the "
            "last window, as in fits[-1].predict(X)."
        )
