"""The arguments that say what the data are, and what becomes of data in memory."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from lmfast.factor import factor_groups, factor_rows
from lmfast.inputs.asked import Asked
from lmfast.inputs.frames import as_frame, is_dask
from lmfast.inputs.keys import Runs
from lmfast.inputs.read import Data, Missing, check_options, read
from lmfast.inputs.rows import Rows
from lmfast.numerics import IntArray
from lmfast.runtime import Progress
from lmfast.stats import SufficientStats


class Request(NamedTuple):
    """The arguments that say what the data are."""

    X: Data
    y: Data
    options: Mapping[str, Any]
    by: Data = None


class Reading(NamedTuple):
    """How the rows were read, so that they can be read in the same way again."""

    missing: Missing = "raise"
    columns: Mapping[str, str] = {}  # that `weights`, `freq` and `clusters` named
    dropped: IntArray | None = None  # rows whose cluster was missing

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Reading":
        if not options:
            return PLAIN
        columns = {
            name: options[name]
            for name in ("weights", "freq", "clusters")
            if isinstance(options.get(name), str)
        }
        return cls(options.get("missing", "raise"), columns)


PLAIN = Reading()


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


def form_of(request: Request) -> str:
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


def read_rows(
    request: Request, need: str, labels: Mapping[str, Data], each_alone: bool = False
) -> Rows:
    """The rows themselves, for a ``need`` that statistics cannot meet."""
    if (form := form_of(request)) != "rows":
        raise ValueError(
            f"{need} needs the rows themselves, which {form} cannot give. "
            "Pass arrays or a frame in memory."
        )
    return read(request.X, request.y, Asked(request.options, request.by, labels, each_alone))


def summarise_rows(rows: Rows, by: Data) -> tuple[SufficientStats, Runs | None]:
    if by is None:
        return SufficientStats(factor_rows(rows), rows.design, rows.weighting, rows.responses), None
    if rows.responses is not None:
        raise ValueError(
            "by= cannot be combined with a two-dimensional y. Fit each response in turn."
        )
    rows.design.refuse_learning("by=")
    runs, keys = rows.groups(by)
    factor = factor_groups(rows.take(runs.order), runs.starts)
    return SufficientStats(factor, rows.design, rows.weighting, keys), runs


def member_rows(rows: Rows, runs: Runs | None) -> Iterator[tuple[int, Rows]]:
    """Each member of a batch, with its own rows."""
    count = len(rows.responses or ()) if runs is None else len(runs.codes)
    with Progress("going through the members") as progress:
        for i in range(count):
            progress.show(i, count)
            yield i, rows.response(i) if runs is None else rows.take(runs.rows(i))
