"""Ordinary and weighted least squares."""

from typing import Unpack

import numpy as np

from lmfast.errors import check_number
from lmfast.inference import robust
from lmfast.inference.fit import Fit
from lmfast.inference.rank import warn_of_aliasing
from lmfast.inputs.read import Data, DataOptions
from lmfast.inputs.request import (
    Reading,
    Request,
    make_request,
    member_rows,
    read_rows,
    summarise_rows,
)
from lmfast.inputs.sources import pose, summarise


def ols(
    X: Data,
    y: Data = None,
    *,
    cov: robust.Cov = "classical",
    clusters: Data = None,
    lags: int | None = None,
    tol: float | None = None,
    by: Data = None,
    **options: Unpack[DataOptions],
) -> Fit:
    """Fit a linear model by least squares.

    Column order is kept. A column of which only rounding is left, after the earlier ones, is
    aliased: its coefficient is NaN, and a ``RankWarning`` names it.

    Args:
        X: The predictors, a formula, an iterable of batches, or statistics.
        y: The response. With two dimensions, the result is a batch with a member for each column.
        cov: ``"classical"``, ``"HC0"`` to ``"HC3"``, ``"cluster"`` (CR1) or ``"HAC"`` (Newey-West).
            Standard errors, tests and intervals all use it.
        clusters: With ``cov="cluster"``: each row's cluster, or the name of their column.
        lags: With ``cov="HAC"``. Default: ``floor(4 (n / 100) ** (2 / 9))``.
        tol: A column is also aliased if no more than this share of its centred length is left.
        by: Keys, or the name of their column, for a batch with a member for each group. A tuple is
            a compound key.
        **options: See ``DataOptions``.
    """
    request = make_request("ols", X, y, options, by)
    tolerance = 0 if tol is None else check_number("tol", tol, below=1, zero=True)
    if cov == "classical" and clusters is None and lags is None:
        stats = summarise(request)
        fit = Fit(stats, pose(stats, options, tolerance), _reading=Reading.of(options))
    else:
        fit = _robust_fit(request, cov, clusters, lags, tolerance)
    warn_of_aliasing(fit._problem, fit._design)
    return fit


def _robust_fit(
    request: Request, cov: robust.Cov, clusters: Data, lags: int | None, tol: float
) -> Fit:
    robust.check_cov(cov, clusters, lags)
    rows = read_rows(request, f"cov={cov!r}", {"clusters": clusters})
    reading = Reading.of({**request.options, "clusters": clusters})
    codes = None if clusters is None else rows.side_levels(clusters, "clusters").codes
    if codes is not None and rows.drop and (unclustered := codes < 0).any():
        rows = rows.without(unclustered)
        reading = reading._replace(dropped=np.flatnonzero(unclustered))
    stats, runs = summarise_rows(rows, request.by)
    problem = pose(stats, request.options, tol)
    if stats._keys is None:
        covariance = robust.estimate(problem, rows, cov, codes, lags, alone=True)
    else:
        members = [
            robust.estimate(
                problem.on(stats._factor.member(i)), part, cov, codes, lags, alone=False
            )
            for i, part in member_rows(rows, runs)
        ]
        covariance = robust.stack(members)
    return Fit(stats, problem, _robust=covariance, _reading=reading)
