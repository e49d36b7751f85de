"""Fits on rolling and expanding windows."""

import datetime
import re
from typing import Any, Unpack

import numpy as np

from lmfast import _lmcore
from lmfast.errors import check_count, check_number
from lmfast.factor import NOBS, factor_runs
from lmfast.frozen import seal
from lmfast.inference.fit import Fit, Reading
from lmfast.inference.rank import warn_of_aliasing
from lmfast.inputs.columns import as_floats, to_array
from lmfast.inputs.frames import as_series
from lmfast.inputs.keys import Keys, Runs, find_levels
from lmfast.inputs.read import Data, DataOptions
from lmfast.inputs.rows import Rows
from lmfast.inputs.sources import make_request, pose, read_rows, refuse_learning
from lmfast.numerics import AnyArray, FloatArray, IntArray, integers
from lmfast.problem import Problem
from lmfast.stats import SufficientStats

Span = float | datetime.timedelta | np.timedelta64 | str


def rolling(
    X: Data,
    y: Data = None,
    *,
    window: int | None = None,
    span: Span | None = None,
    times: Data = None,
    min_obs: int | None = None,
    by: Data = None,
    **options: Unpack[DataOptions],
) -> Fit:
    """Fit the window that ends at each row. The batch has a member for each row, in input order.

    With neither ``window`` nor ``span``, the window is all the rows so far. No row is ever
    subtracted, so an outlier leaves no trace once it is out. ``last_residual`` holds each row's
    residual from its own window's fit.

    Args:
        X: The predictors, or a formula.
        y: The response.
        window: The number of rows. A dropped row keeps its place.
        span: Take the rows whose times lie in (t - span, t], ties with t included. For dates, a
            ``timedelta`` or text such as ``"30D"``, in NumPy's units.
        times: Each row's time, or the name of their column. They must not fall within a group.
        min_obs: A member with fewer usable rows is ``"empty"``. By default it needs k + 1 and, with
            ``window``, a whole window of places.
        by: Keys, or the name of their column. Windows then stay within each group.
        **options: See ``DataOptions``.
    """
    request = make_request("rolling", X, y, options, by)
    if window is not None and span is not None:
        raise ValueError("Pass window or span, not both.")
    if span is not None and times is None:
        raise ValueError("span needs times=, the time of each row.")
    rows = read_rows(request, "rolling", [times])
    refuse_learning(rows.design, "rolling")
    if rows.responses is not None:
        raise ValueError("rolling takes one response. Fit each column of y in turn.")
    least = (
        len(rows.design.names) + rows.design.intercept + 1
        if min_obs is None
        else check_count("min_obs", min_obs, 1)
    )
    if window is not None and check_count("window", window, 1) < least:
        raise ValueError(
            f"window is {window}, but a fit needs {least} rows. "
            "Use a longer window, or a smaller min_obs."
        )

    runs = (
        Runs(integers([0, rows.count]), None, integers([0])) if by is None else rows.groups(by)[0]
    )
    ends = np.arange(1, runs.starts[-1] + 1)
    starts = (
        np.zeros_like(ends) if by is None else np.repeat(runs.starts[:-1], np.diff(runs.starts))
    )
    if times is not None:
        clock = _read_times(rows, times, runs, starts)
        if span is not None:
            starts, ends = _time_bounds(clock, span, starts)
    if window is not None:
        reached = ends - min(window, rows.count + 1)
        cut_short = reached < starts
        starts = np.maximum(reached, starts, out=reached)
    factor = factor_runs(rows.take(runs.order), starts, rows.count, ends)

    short = factor.data[NOBS] < least
    if window is not None and min_obs is None:
        short[slice(None) if runs.order is None else runs.order] |= cut_short
    factor.empty(np.flatnonzero(short))
    stats = SufficientStats(
        factor, rows.design, rows.weighting, Keys("row", ("row",), (np.arange(rows.count),))
    )
    problem = pose(stats, options)
    warn_of_aliasing(problem, rows.design)
    return Fit(
        stats,
        problem,
        _reading=Reading.of(options),
        _last_residual=seal(_last_residuals(problem, rows)),
    )


def _last_residuals(problem: Problem, rows: Rows) -> FloatArray:
    residuals = np.empty(rows.count)
    _lmcore.project_members(
        rows.but(weights=None, freq=None), problem.factor, problem.slopes.T, None, residuals
    )
    residuals[problem.nobs == 0] = np.nan
    for source in (rows.weights, rows.freq) if rows.drop else ():
        if source is not None:
            residuals[np.isnan(as_floats(source))] = np.nan
    return residuals


def _read_times(rows: Rows, times: Data, runs: Runs, firsts: IntArray) -> AnyArray:
    """The times, in the order of the runs. ``firsts`` is where each row's group starts."""
    values = rows.side(times, "times")
    series = as_series(values)
    clock = to_array(values if series is None else series.to_numpy(), "times")
    if clock.dtype == object and len(clock) and isinstance(clock[0], datetime.date):
        clock = clock.astype("M")
    if clock.ndim != 1 or clock.dtype.kind not in "iufmM":
        raise TypeError("times must be numbers or dates, one for each row.")
    if (absent := np.ma.getmaskarray(clock) | ~np.isfinite(np.asarray(clock))).any():
        raise ValueError(
            f"times has a missing or infinite value at row {absent.argmax()}. "
            "Every row needs a time; remove those that have none."
        )
    clock = np.asarray(clock if runs.order is None else clock[runs.order])
    if (falls := (clock[1:] < clock[:-1]) & (firsts[1:] == firsts[:-1])).any():
        place = falls.argmax() + 1
        raise ValueError(
            f"times are not sorted: row {place if runs.order is None else runs.order[place]} is "
            "earlier than the one before it in its group. Sort the rows by time."
        )
    return clock


def _read_span(span: Any, clock: AnyArray) -> Any:
    if clock.dtype.kind not in "mM":
        if isinstance(span, np.timedelta64):
            raise TypeError("span must be a number, since the times are numbers.")
        check_number("span", span)
        # For whole times, t - u < span is t - u < ceil(span), which needs no rounding.
        return (
            span
            if clock.dtype.kind == "f"
            else min(-int(-span // 1), int(clock.max()) - int(clock.min()) + 1)
        )
    if isinstance(span, str) and (parts := re.fullmatch(r"(\d+) ?(W|D|h|m|s|ms|us|ns)", span)):
        span = np.array(int(parts[1]), f"m8[{parts[2]}]")[()]
    elif isinstance(span, datetime.timedelta):
        span = span.to_timedelta64() if hasattr(span, "to_timedelta64") else np.timedelta64(span)
    if not isinstance(span, np.timedelta64) or np.datetime_data(span.dtype)[0] == "generic":
        raise TypeError(
            f"With dates, span must be a timedelta or text such as '30D' or '12h', not {span!r}."
        )
    if not span > np.timedelta64(0, "s"):
        raise ValueError(f"span must be above 0, not {span}.")
    return span


def _time_bounds(clock: AnyArray, span: Span, firsts: IntArray) -> tuple[IntArray, IntArray]:
    if not len(clock):
        return firsts, firsts
    length = _read_span(span, clock)
    places, distinct = find_levels(clock, "times")
    if clock.dtype.kind in "iu":
        distinct = (distinct.astype(np.uint64) - distinct[:1].astype(np.uint64)).astype(np.int64)
    elif clock.dtype.kind == "f":
        distinct = distinct.astype(np.float64)
    oldest = np.minimum(
        np.searchsorted(distinct, distinct - length, "right"), np.arange(len(distinct))
    )
    # One sorted key for all the groups: the group, and then the time's place among all times.
    base = firsts * len(distinct)
    keys = base + places
    return integers(keys.searchsorted(base + oldest[places])), integers(
        keys.searchsorted(keys, "right")
    )
