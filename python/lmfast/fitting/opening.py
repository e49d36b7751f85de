"""From a call's arguments to its source."""

from collections.abc import Mapping
from typing import Any, Unpack

from lmfast.core.moments import DROPPED, NOBS
from lmfast.core.problem import Problem
from lmfast.data.design import INTERCEPT
from lmfast.data.request import Data, DataOptions, Request, make_request
from lmfast.data.rows import Rows
from lmfast.results.stats import SufficientStats, summary_of
from lmfast.sources.opening import open_source, read_in_memory
from lmfast.sources.source import Source
from lmfast.sources.summary import Summary


def accumulate(
    X: Data, y: Data = None, *, by: Data = None, **options: Unpack[DataOptions]
) -> SufficientStats:
    """Read the rows once, and keep all that any linear model on these columns needs.

    The result holds the counts, the means, and the sums of squares and cross products, so its size
    does not grow with the rows. Pass it to ``ols``, ``lasso`` or another fitting function in place
    of the data. Add two results with ``+`` to get the statistics of both sets of rows.

    Args:
        X: The predictors (n × p), a formula, an iterable of chunks of rows, or statistics.
        y: The response, or the name of its column. With two dimensions, the result is a batch with
            a member for each column.
        by: Each row's group, or the name of their column, for a batch with a member for each group.
            A tuple of arrays, or a list of names, groups by all of them.
        **options: ``data``, ``intercept``, ``names``, ``terms``, ``weights``, ``freq``, ``absorb``,
            ``missing`` and ``threads``, which ``DataOptions`` describes.

    Returns:
        A ``SufficientStats`` of the predictors and the response.

    Examples:
        >>> import lmfast
        >>> monday = lmfast.accumulate([1, 2, 3], [3.1, 4.9, 7.2])
        >>> tuesday = lmfast.accumulate([4, 5], [8.8, 11.0])
        >>> fit = lmfast.ols(monday + tuesday)
        >>> print(fit.nobs, fit.coef.round(2).tolist())
        5 [1.09, 1.97]
    """
    return SufficientStats(source_of(make_request("accumulate", X, y, options, by)).summarise())


def _unwrapped(request: Request) -> Request:
    """Sources know statistics as a ``Summary``."""
    X = request.X
    return request._replace(X=summary_of(X)) if isinstance(X, SufficientStats) else request


def source_of(request: Request) -> Source:
    return open_source(_unwrapped(request))


def rows_in_memory(request: Request, need: str) -> Rows:
    return read_in_memory(_unwrapped(request), need)


def pose(stats: Summary, options: Mapping[str, Any], tol: float = 0) -> Problem:
    """The least-squares problem that the statistics stand for."""
    moments, design = stats.moments, stats.design
    if stats.keys is None and not moments.data[NOBS]:
        if dropped := int(moments.data[DROPPED]):
            raise ValueError(f"The data have no rows: all {dropped:,} have a missing value.")
        raise ValueError(
            f"The data have no rows{' with a positive weight' if stats.weighting else ''}."
        )
    if stats.keys is not None and not len(stats.keys):
        raise ValueError("The data have no rows.")
    intercept = design.intercept and stats.effects is None
    if design.named and intercept and INTERCEPT in design.names:
        raise ValueError(f"X has a column named {INTERCEPT!r}. Remove it, or pass intercept=False.")
    return Problem(moments, design.roundoff, intercept, tol, options.get("threads"))
