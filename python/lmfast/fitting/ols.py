"""Ordinary and weighted least squares."""

from typing import Unpack

from lmfast.core.errors import check_number
from lmfast.data.request import Data, DataOptions, Reading, Request, make_request
from lmfast.data.ways import Ways, ways_of
from lmfast.fitting.opening import pose, source_of
from lmfast.methods import robust
from lmfast.methods.rank import warn_of_aliasing
from lmfast.results.fit import Fit
from lmfast.results.stats import SufficientStats


def ols(
    X: Data,
    y: Data = None,
    *,
    cov: robust.Cov = "classical",
    clusters: Data = None,
    times: Data = None,
    lags: int | None = None,
    tol: float | None = None,
    by: Data = None,
    **options: Unpack[DataOptions],
) -> Fit:
    """Fit a linear model by least squares.

    The coefficients minimise ``sum(weights * (y - intercept - X @ slopes) ** 2)``. The predictors
    come first and the response second, and the intercept is added for you.

    Column order is kept. A column that is a linear combination of the earlier ones, to within
    rounding, is aliased: its coefficient is NaN, and a ``RankWarning`` names it.

    Args:
        X: The predictors, as an array or a frame; or a formula such as ``"y ~ a + b"``, with
            ``data=``; or an iterable of chunks of rows; or statistics from ``accumulate``.
        y: The response. With two dimensions, the result is a batch with a member for each column.
        cov: ``"classical"``, ``"HC0"`` to ``"HC3"``, ``"cluster"`` (CR1) or ``"HAC"`` (Newey-West).
            Standard errors, tests and intervals all use it.
        clusters: With ``cov="cluster"``: each row's cluster, or the name of their column. A list of
            those, or a frame, clusters in several ways at once. ``"a:b"`` is the cells of two.
        times: With ``cov="HAC"``: each row's time, or the name of their column, for Driscoll and
            Kraay's errors in a panel. Without it the rows are one series, in their order.
        lags: With ``cov="HAC"``. Default: ``floor(4 (n / 100) ** (2 / 9))``, or with T distinct
            ``times``, ``floor(T ** (1 / 4))``.
        tol: A column is also aliased if no more than this share of its centred length is left.
        by: Keys, or the name of their column, for a batch with a member for each group. A tuple is
            a compound key.
        **options: ``data``, ``intercept``, ``names``, ``terms``, ``weights``, ``freq``, ``absorb``,
            ``missing`` and ``threads``, which ``DataOptions`` describes.

    Returns:
        A ``Fit``. With ``by``, or with several responses, it is a batch of fits.

    Examples:
        >>> import lmfast
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load().data
        >>> fit = lmfast.ols("STACKLOSS ~ AIRFLOW + WATERTEMP", data=data)
        >>> fit.names.tolist()
        ['Intercept', 'AIRFLOW', 'WATERTEMP']
        >>> fit.coef.round(3).tolist()
        [-50.359, 0.671, 1.295]
        >>> lmfast.ols([[1], [2], [3], [4]], [3, 5, 8, 9]).coef.round(3).tolist()
        [1.0, 2.1]
    """
    request = make_request("ols", X, y, options, by)
    tolerance = 0 if tol is None else check_number("tol", tol, below=1, zero=True)
    if cov != "classical" or clusters is not None or times is not None or lags is not None:
        robust.check_cov(cov, clusters, times, lags)
        return _robust_fit(
            request, cov, ways_of(clusters, times, request.has_column), lags, tolerance
        )
    stats = source_of(request).summarise()
    problem = pose(stats, options, tolerance)
    warn_of_aliasing(problem, stats.design)
    return Fit(SufficientStats(stats), problem, Reading.of(options))


def _robust_fit(request: Request, cov: robust.Cov, ways: Ways, lags: int | None, tol: float) -> Fit:
    source = source_of(request._replace(ways=ways.wanted, labels=ways.labels))
    robust.check_source(source, cov)
    stats = source.summarise()
    problem = pose(stats, request.options, tol)
    covariance = robust.estimate(source, problem, stats.effects, cov, lags)
    reading = Reading.of(request.options, ways.labels)._replace(dropped=source.unlabelled())
    warn_of_aliasing(problem, stats.design)
    return Fit(SufficientStats(stats), problem, reading, covariance)
