"""From data in any form to sufficient statistics."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np

from lmfast.factor import factor_rows, factor_runs
from lmfast.inputs.design import INTERCEPT, Coding
from lmfast.inputs.frames import as_frame, is_dask
from lmfast.inputs.keys import Runs
from lmfast.inputs.read import Data, DataOptions, check_options, read, restyle
from lmfast.inputs.rows import Rows
from lmfast.problem import Problem
from lmfast.runtime import Progress
from lmfast.stats import SufficientStats


class Request(NamedTuple):
    """The arguments that say what the data are."""

    X: Data
    y: Data
    options: Mapping[str, Any]
    by: Data = None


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


def make_request(
    function: str, X: Data, y: Data, options: Mapping[str, Any], by: Data = None
) -> Request:
    check_options(options, function)
    if isinstance(X, str):
        if y is not None and "data" in options:
            raise TypeError("With a formula, the response is named in it, so y must be left out.")
        options, y = {"data": y, **options}, None
        if options["data"] is None:
            raise TypeError(f"A formula needs data=, as in lmfast.{function}({X!r}, data=frame).")
    elif options and options.get("data") is not None:
        raise TypeError('data= goes with a formula, as in "y ~ a + b", in place of X and y.')
    return Request(X, y, options, by)


def _form(request: Request) -> str:
    X, y, options, _ = request
    if type(X) is np.ndarray and type(y) is np.ndarray:
        return "rows"
    if isinstance(X, SufficientStats):
        return "statistics"
    data = options["data"] if isinstance(X, str) else X
    if is_dask(data):
        return "Dask data"
    stream = (
        y is None
        and isinstance(data, Iterable)
        and not isinstance(data, Mapping | np.ndarray | str)
    )
    return "batches" if stream and as_frame(data, "data") is None else "rows"


def read_rows(request: Request, need: str, sides: Sequence[Data] = ()) -> Rows:
    """The rows themselves, for a ``need`` that statistics cannot meet."""
    if (form := _form(request)) != "rows":
        raise ValueError(
            f"{need} needs the rows themselves, which {form} cannot give. "
            "Pass arrays or a frame in memory."
        )
    return read(request.X, request.y, request.options, (request.by, *sides))


def summarise_rows(rows: Rows, by: Data) -> tuple[SufficientStats, Runs | None]:
    if by is None:
        return SufficientStats(factor_rows(rows), rows.design, rows.weighting, rows.responses), None
    if rows.responses is not None:
        raise ValueError(
            "by= cannot be combined with a two-dimensional y. Fit each response in turn."
        )
    rows.design.refuse_learning("by=")
    runs, keys = rows.groups(by)
    factor = factor_runs(rows.take(runs.order), runs.starts, len(keys))
    return SufficientStats(factor, rows.design, rows.weighting, keys), runs


def member_rows(rows: Rows, runs: Runs | None) -> Iterator[tuple[int, Rows]]:
    """Each member of a batch, with its own rows."""
    count = len(rows.responses or ()) if runs is None else len(runs.codes)
    with Progress("going through the members") as progress:
        for i in range(count):
            progress.show(i, count)
            yield i, rows.response(i) if runs is None else rows.take(runs.rows(i))


def summarise(request: Request) -> SufficientStats:
    form = _form(request)
    if form == "rows":
        return summarise_rows(
            read(request.X, request.y, request.options, (request.by,)), request.by
        )[0]
    if form == "statistics":
        return _restyled(request)
    if form == "batches":
        return _stream(request)
    from lmfast.inputs.partitions import reduce_partitions

    return reduce_partitions(request)


def _restyled(request: Request) -> SufficientStats:
    stats: SufficientStats = request.X
    given = {"y": request.y, "by": request.by, **request.options}
    if late := [name for name in ("y", "by", "weights", "freq") if given.get(name) is not None]:
        raise ValueError(
            f"{late[0]} cannot be applied to statistics. "
            "Pass it to lmfast.accumulate, with the rows."
        )
    design = restyle(stats._design, request.options)
    if design.intercept and not request.options.get("intercept", True):
        if design.coding is not None and design.coding.levels:
            raise ValueError(
                "These statistics code their factors for a model with an intercept. "
                "Accumulate them with intercept=False."
            )
        design = design._replace(intercept=False)
    return SufficientStats(stats._factor, design, stats._weighting, stats._keys)


@contextlib.contextmanager
def blaming(part: str) -> Iterator[None]:
    """Makes errors say which batch or partition they are about."""
    try:
        yield
    except (ValueError, TypeError) as error:
        error.args = (f"In {part}: {error}",)
        raise


def summarise_part(request: Request, coding: Coding | None) -> SufficientStats | None:
    """One batch or partition. An empty one gives None: it has no levels, and often no types."""
    X, y, options, by = request
    if all(
        hasattr(part, "__len__") and not len(part)
        for part in ([options["data"]] if isinstance(X, str) else [X, y])
    ):
        return None
    rows = read(X, y, options, (by,), coding)
    rows.design.refuse_learning("data that come in parts")
    return summarise_rows(rows, by)[0]


def _batch_request(request: Request, batch: Any) -> Request:
    if isinstance(request.X, str):
        return request._replace(options={**request.options, "data": batch})
    if not isinstance(batch, tuple | list) or len(batch) != 2 or not hasattr(batch[0], "__len__"):
        raise TypeError(
            "y is missing, or this is not an (X, y) pair. "
            "For batches that are frames, pass a formula and data=batches."
        )
    return request._replace(X=batch[0], y=batch[1])


def _stream(request: Request) -> SufficientStats:
    for name, value in {**request.options, "by": request.by}.items():
        parts = value if name == "by" and isinstance(value, tuple | list) else [value]
        if name in ("weights", "freq", "by") and not all(
            isinstance(part, str | None) for part in parts
        ):
            raise ValueError(f"With batches, {name} must name a column of each batch.")
    batches = request.options["data"] if isinstance(request.X, str) else request.X
    # Adding only sums of equally many batches keeps the growth of rounding logarithmic.
    sums: list[SufficientStats] = []
    design, number, added = None, 0, 0
    with Progress("reading batches") as progress:
        for batch in batches:
            with blaming(f"batch {number}"):
                stats = summarise_part(_batch_request(request, batch), design and design.coding)
                del batch  # before the next one is read
                if stats is not None:
                    design, added = (design or stats._design).joined(stats._design), added + 1
                    for _ in range((added & -added).bit_length() - 1):
                        stats = sums.pop() + stats
                    sums.append(stats)
            number += 1
            progress.show(number)
    if not sums:
        raise ValueError("The batches hold no rows. An iterator can be read only once.")
    return functools.reduce(lambda later, earlier: earlier + later, reversed(sums))


def pose(stats: SufficientStats, options: Mapping[str, Any], tol: float = 0) -> Problem:
    """The least-squares problem that the statistics stand for."""
    factor, design = stats._factor, stats._design
    if stats._keys is None and not factor.data[0]:
        cause = (
            f": all {stats.n_dropped:,} have a missing value"
            if stats.n_dropped
            else " with a positive weight"
            if stats._weighting
            else ""
        )
        raise ValueError(f"The data have no rows{cause}.")
    if stats._keys is not None and not len(stats._keys):
        raise ValueError("The data have no rows.")
    if design.named and design.intercept and INTERCEPT in design.names:
        raise ValueError(f"X has a column named {INTERCEPT!r}. Remove it, or pass intercept=False.")
    return Problem(factor, design.roundoff, design.intercept, tol, options.get("threads"))
