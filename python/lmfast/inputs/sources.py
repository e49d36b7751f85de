"""From data in any form to sufficient statistics."""

from collections.abc import Mapping
from typing import Any, Unpack

from lmfast.inputs.asked import Asked
from lmfast.inputs.design import INTERCEPT
from lmfast.inputs.read import Data, DataOptions, read, restyle
from lmfast.inputs.request import Request, form_of, make_request, summarise_rows
from lmfast.inputs.streams import reduce_batches
from lmfast.problem import Problem
from lmfast.stats import SufficientStats


def accumulate(
    X: Data, y: Data = None, *, by: Data = None, **options: Unpack[DataOptions]
) -> SufficientStats:
    """Read the rows once, and keep all that any linear model on these columns needs.

    Args:
        X: The predictors, a formula, an iterable of batches, or statistics.
        y: The response.
        by: Keys, or the name of their column, for a batch with a member for each group. A tuple is
            a compound key.
        **options: See ``DataOptions``.
    """
    return summarise(make_request("accumulate", X, y, options, by))


def summarise(request: Request) -> SufficientStats:
    form = form_of(request)
    if form == "rows":
        return summarise_rows(
            read(request.X, request.y, Asked(request.options, request.by)), request.by
        )[0]
    if form == "statistics":
        return _restyled(request)
    # The parts are matched by their own names, and only their sum is renamed.
    styles = {name: request.options.get(name) for name in ("names", "terms")}
    plain = request._replace(options={**request.options, **dict.fromkeys(styles)})
    if form == "batches":
        return _restyled(Request(reduce_batches(plain), None, styles))
    from lmfast.inputs.partitions import reduce_partitions

    return _restyled(Request(reduce_partitions(plain), None, styles))


def _restyled(request: Request) -> SufficientStats:
    stats: SufficientStats = request.X
    given = {"y": request.y, "by": request.by, **request.options}
    if late := [name for name in ("y", "by", "weights", "freq") if given.get(name) is not None]:
        raise ValueError(
            f"{late[0]} cannot be applied to statistics. "
            "Pass it to lmfast.accumulate, with the rows."
        )
    design = restyle(stats._design, request.options)
    if request.options.get("intercept", design.intercept) != design.intercept:
        design = design.with_intercept(request.options["intercept"])
    return SufficientStats(stats._factor, design, stats._weighting, stats._keys)


def pose(stats: SufficientStats, options: Mapping[str, Any], tol: float = 0) -> Problem:
    """The least-squares problem that the statistics stand for."""
    factor, design = stats._factor, stats._design
    if stats._keys is None and not factor.data[0]:
        if stats.n_dropped:
            raise ValueError(
                f"The data have no rows: all {stats.n_dropped:,} have a missing value."
            )
        raise ValueError(
            f"The data have no rows{' with a positive weight' if stats._weighting else ''}."
        )
    if stats._keys is not None and not len(stats._keys):
        raise ValueError("The data have no rows.")
    if design.named and design.intercept and INTERCEPT in design.names:
        raise ValueError(f"X has a column named {INTERCEPT!r}. Remove it, or pass intercept=False.")
    return Problem(factor, design.roundoff, design.intercept, tol, options.get("threads"))
