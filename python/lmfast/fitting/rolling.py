"""Fits on rolling and expanding windows."""

from typing import Unpack

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.errors import check_count
from lmfast.core.frozen import seal
from lmfast.core.moments import NOBS, Moments
from lmfast.core.numerics import FloatArray
from lmfast.core.problem import Problem
from lmfast.data.columns import as_floats
from lmfast.data.keys import Keys, count_responses
from lmfast.data.request import Data, DataOptions, Reading, make_request
from lmfast.data.rows import Rows
from lmfast.data.times import Span
from lmfast.data.windows import Windows, find_windows, read_timeline
from lmfast.fitting.opening import pose, rows_in_memory
from lmfast.methods.rank import warn_of_aliasing
from lmfast.results.fit import Fit
from lmfast.results.stats import SufficientStats
from lmfast.sources.reduction import moments_of_windows
from lmfast.sources.summary import Summary


def rolling(
    X: Data,
    y: Data = None,
    *,
    window: int | None = None,
    span: Span | None = None,
    half_life: Span | None = None,
    times: Data = None,
    min_obs: int | None = None,
    by: Data = None,
    **options: Unpack[DataOptions],
) -> Fit:
    """Fit least squares to the window of rows that ends at each row.

    With neither ``window`` nor ``span``, the window is all the rows so far. A row's own window
    includes it, so ``predict(X)`` and ``last_residual`` are in-sample. To forecast without looking
    ahead, use ``predict(X, lag=1)``. No row is ever subtracted, so an outlier leaves no trace once
    it is out of the window.

    Args:
        X: The predictors, or a formula.
        y: The response. With two dimensions, each row has a fit for each response in turn, whose
            key is the row and the response's name.
        window: The number of rows in a window. A row that is dropped still counts as one of them.
        span: Take the rows whose times lie in (t - span, t], ties with t included. For dates, a
            ``timedelta``, a fixed pandas offset, or text such as ``"30D"`` or ``"1h 30min"``.
        half_life: Weigh each row of a window by w = 2 ** (-age / half_life). Age is in rows, or
            with ``times`` in time, given as for ``span``. For errors and tests the w are rescaled
            to sum to ``effective_nobs``, which is (sum w)² / sum w² (Kish 1965, Survey Sampling)
            and sets the degrees of freedom. Those tests are conservative if the half-life is short
            or a predictor trends. A row is left out once it is 64 half-lives older than the
            window's newest usable row.
        times: Each row's time, or the name of their column. They must be in order in each group.
        min_obs: A window with fewer usable rows is ``"empty"``. By default it needs one more than
            there are coefficients and, with ``window``, its group must have had that many rows.
        by: Keys, or the name of their column. Windows then stay within each group.
        **options: ``data``, ``intercept``, ``names``, ``terms``, ``weights``, ``freq``, ``missing``
            and ``threads``, which ``DataOptions`` describes.

    Returns:
        A batch of fits, as one ``Fit`` with an entry for each row in the order given. For n rows
        and k coefficients, ``coef`` is n × k. Its tables give each row's group and time.

    Examples:
        >>> import numpy as np
        >>> import lmfast
        >>> x, y = np.arange(6.0), np.array([1.0, 3, 2, 5, 4, 7])
        >>> fits = lmfast.rolling(x, y, window=4)
        >>> fits.coef[:, 1].round(2).tolist()
        [nan, nan, nan, 1.1, 0.6, 1.4]
        >>> fits.predict(x, lag=1).round(2).tolist()
        [nan, nan, nan, nan, 5.5, 5.0]
    """
    request = make_request("rolling", X, y, options, by)
    if window is not None and span is not None:
        raise ValueError("Pass window or span, not both.")
    if span is not None and times is None:
        raise ValueError("span needs times=, the time of each row.")
    rows = rows_in_memory(request._replace(labels={"times": times}), "rolling")
    rows.design.refuse_learning("rolling")
    k = len(rows.design.names) + rows.design.intercept
    least = k + 1 if min_obs is None else check_count("min_obs", min_obs, 1)
    if window is not None and check_count("window", window, 1) < least:
        raise ValueError(
            f"window is {window}, but a fit needs {least} rows. "
            "Use a longer window, or a smaller min_obs."
        )

    timeline = read_timeline(rows, times, by)
    windows = find_windows(timeline, window, span, half_life)
    moments = _moments(rows, windows)
    short = moments.data[NOBS].reshape(rows.count, count_responses(rows.responses)) < least
    if windows.cut_short is not None and min_obs is None:
        short[slice(None) if windows.order is None else windows.order] |= windows.cut_short[:, None]
    moments.empty(np.flatnonzero(short))

    keys = Keys("row", ("row",), (np.arange(rows.count),), timeline)
    if rows.responses is not None:
        keys = keys.crossed_with(rows.responses)
    stats = Summary(moments, rows.design, rows.weighting, keys)
    problem = pose(stats, options)
    warn_of_aliasing(problem, rows.design)
    residuals = seal(_last_residuals(problem, rows))
    return Fit(SufficientStats(stats), problem, Reading.of(options), last_residual=residuals)


def _each_response(rows: Rows) -> list[Rows]:
    if rows.responses is None:
        return [rows]
    return [
        rows.response(j).but(design=rows.design.of_response(name))
        for j, name in enumerate(rows.responses.labels)
    ]


def _moments(rows: Rows, windows: Windows) -> Moments:
    """Each response has windows of its own, since it has its own gaps."""
    if rows.responses is None:
        return moments_of_windows(rows, windows)
    rows.take(windows.order).check_own_weights()
    p, count = len(rows.design.names), len(rows.responses)
    batch = Moments(p, p + 1, rows.length * count, threads=rows.threads)
    batch.effective = None if windows.decay is None else np.empty(batch.size)
    for j, own in enumerate(_each_response(rows)):
        part = moments_of_windows(own, windows)
        batch.data[:, j::count] = part.data
        if batch.effective is not None:
            batch.effective[j::count] = part.effective
    return batch


def _last_residuals(problem: Problem, rows: Rows) -> FloatArray:
    responses = _each_response(rows.but(weights=None, freq=None))
    count = len(responses)
    by_response = np.empty((count, rows.count))
    for j, own in enumerate(responses):
        owners = None if count == 1 else np.arange(j, by_response.size, count, dtype=np.int64)
        _lmcore.project_members(own, problem.moments, problem.slopes.T, owners, by_response[j])
    residuals = by_response.T.ravel()
    residuals[problem.nobs == 0] = np.nan
    for source in rows.weights, rows.freq:
        if source is not None:
            # A row that does not count need not obey the others' aliased relations.
            weights = np.broadcast_to(as_floats(source).T, by_response.shape).T.ravel()
            residuals[np.isnan(weights) | ((weights == 0) & problem.has_aliased)] = np.nan
    return residuals
