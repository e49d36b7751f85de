"""Reads the times of rows, and lengths of time."""

import contextlib
import datetime
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from lmfast.core.errors import check_number
from lmfast.core.numerics import AnyArray, BoolArray, doubles
from lmfast.data.columns import is_null, to_array
from lmfast.data.request import Data
from lmfast.data.rows import DROP_ADVICE, Rows
from lmfast.data.series import as_series

Span = float | datetime.timedelta | np.timedelta64 | str

_SECONDS = {"W": 604_800, "D": 86_400, "h": 3600, "m": 60, "s": 1}
_NANOSECONDS = {unit: size * 10**9 for unit, size in _SECONDS.items()} | {
    "ms": 10**6,
    "us": 1000,
    "ns": 1,
}
_MONTHS = {"Y": 12, "M": 1}
_SPELLINGS = {
    "w": "W",
    "d": "D",
    "day": "D",
    "days": "D",
    "H": "h",
    "hour": "h",
    "hours": "h",
    "min": "m",
    "S": "s",
}
_LENGTH = rf" ?(\d+(?:\.\d+)?) ?({'|'.join([*_NANOSECONDS, *_SPELLINGS])})(?![A-Za-z])"


def _as_datetime(time: Any) -> Any:
    if is_null(time):
        return np.datetime64("NaT")
    if hasattr(time, "start_time"):  # a pandas period
        time = time.start_time
    if getattr(time, "tzinfo", None) is not None:
        time = time.astimezone(datetime.UTC).replace(tzinfo=None)
    if not isinstance(time, datetime.date | np.datetime64):
        if isinstance(time, int | float):
            raise TypeError("times has numbers among other objects. Give a missing one as NaN.")
        raise TypeError(f"times must be numbers or dates, not {time!r}.")
    return time.to_numpy() if hasattr(time, "to_numpy") else np.datetime64(time)


def read_times(rows: Rows, times: Data) -> tuple[AnyArray, BoolArray | None]:
    """The times, and which are missing if any is."""
    values = rows.side(times, "times")
    if (series := as_series(values)) is not None:
        values = series.to_numpy()
        if series.dtype.is_integer() and series.null_count():  # which made doubles of the others
            values = np.ma.array(series.fill_null(0).to_numpy(), mask=series.is_null().to_numpy())
    given = to_array(values, "times")
    clock = np.array(list(map(_as_datetime, given))) if given.dtype == object else np.asarray(given)
    if clock.ndim != 1 or clock.dtype.kind not in "iufmM":
        raise TypeError("times must be numbers or dates, one for each row.")
    if (infinite := np.isinf(clock)).any():
        raise ValueError(f"times has an infinite value at row {infinite.argmax()}.")
    absent = np.ma.getmaskarray(given) | np.isnan(clock)
    if absent.any() and not rows.drop:
        raise ValueError(f"times has a missing value at row {absent.argmax()}. {DROP_ADVICE}")
    return clock, absent if absent.any() else None


def _measure(span: Any) -> tuple[int | Fraction, Mapping[str, int]] | None:
    """Its length in nanoseconds or in months, with the other units of that kind."""
    if isinstance(span, str) and re.fullmatch(f"(?:{_LENGTH})+", span):
        parts = [(size, _SPELLINGS.get(unit, unit)) for size, unit in re.findall(_LENGTH, span)]
        return sum(Fraction(size) * _NANOSECONDS[unit] for size, unit in parts), _NANOSECONDS
    if hasattr(span, "freqstr"):  # a pandas offset, which has a length only if it is fixed
        with contextlib.suppress(ValueError):
            return span.nanos, _NANOSECONDS
    if isinstance(span, datetime.timedelta):
        span = span.to_timedelta64() if hasattr(span, "to_timedelta64") else np.timedelta64(span)
    if isinstance(span, np.timedelta64):
        unit, steps = np.datetime_data(span.dtype)
        for units in _NANOSECONDS, _MONTHS:
            if unit in units:
                return int(span.astype(np.int64)) * steps * units[unit], units
    return None


def _in_ticks(name: str, span: Any, clock: np.dtype[Any]) -> Fraction:
    """Exactly, since converting either to the other's unit could overflow."""
    length, units = _measure(span) or (0, {})
    tick, steps = np.datetime_data(clock)
    if tick not in units:
        raise TypeError(
            f"With times of type {clock}, {name} must be a timedelta or text such as '30D', "
            f"not {span!r}. Months and years have no fixed length in days."
        )
    return Fraction(length) / (steps * units[tick])


def read_length(name: str, length: Any, times: AnyArray | None) -> float | Fraction:
    """In the units of the times, or in rows if there are none."""
    if times is not None and times.dtype.kind in "mM":
        length = _in_ticks(name, length, times.dtype)
    elif isinstance(length, np.timedelta64 | datetime.timedelta | str):
        cause = (
            "it counts rows unless you pass times=" if times is None else "the times are numbers"
        )
        raise TypeError(f"{name} must be a number, since {cause}.")
    number = check_number(name, length)
    return length if isinstance(length, int | Fraction) else number


def as_clock(times: AnyArray) -> AnyArray:
    """Doubles or 64-bit integers, with the same differences."""
    if times.dtype.kind == "f":
        return doubles(times)
    if times.dtype.kind == "u":
        return (times.astype(np.uint64) ^ np.uint64(2**63)).view(np.int64)
    return times.astype(np.int64)
