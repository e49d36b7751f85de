"""Dask arrays and frames: each partition is reduced where it lives, and only factors travel."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from lmfast.errors import require
from lmfast.inputs.asked import Asked
from lmfast.inputs.design import Coding
from lmfast.inputs.frames import is_dask
from lmfast.inputs.read import formulas
from lmfast.inputs.request import Request
from lmfast.inputs.streams import blaming, summarise_part
from lmfast.stats import SufficientStats

_FAN_IN = 8


def _is_frame(collection: Any) -> bool:
    return hasattr(collection, "divisions")


def _blocks(values: Any, like: Any, argument: str) -> Sequence[Any]:
    """An argument's part for each partition of ``like``."""
    count = like.npartitions if _is_frame(like) else like.numblocks[0]
    if values is None or isinstance(values, str):
        return [values] * count
    if argument == "by" and (
        isinstance(values, tuple) or (isinstance(values, list) and _is_frame(like))
    ):
        return list(zip(*(_blocks(part, like, argument) for part in values), strict=True))
    if not _is_frame(values) and not _is_frame(like) and not np.isnan(like.shape[0]):
        if len(values) != like.shape[0]:
            raise ValueError(f"{argument} has {len(values)} rows, but X has {like.shape[0]}.")
        if not is_dask(values):
            rows, delayed = getattr(values, "iloc", values), require("dask", "dask").delayed
            bounds = itertools.pairwise(np.cumsum([0, *like.chunks[0]]).tolist())
            return [delayed(rows[start:end], traverse=False) for start, end in bounds]
        values = values.rechunk({0: like.chunks[0]})
    if not is_dask(values):
        raise ValueError(
            f"With these Dask data, {argument} must be a Dask collection too, or name a column."
        )
    if not _is_frame(values) and values.ndim == 2:
        values = values.rechunk({1: -1})
    # Unoptimised graphs keep their shared steps, so that a file is read once for X and for y.
    blocks = list(np.ravel(values.to_delayed(optimize_graph=False)))
    if len(blocks) != count:
        raise ValueError(
            f"{argument} has {len(blocks)} partitions, but X has {count}. Partition them alike."
        )
    return blocks


class _Reducer:
    """Runs on the workers. Being an object, it is passed along whole, not searched for tasks."""

    def __init__(self, formula: str | None, options: dict[str, Any], coding: Coding | None) -> None:
        self.formula, self.options, self.coding = formula, options, coding

    def _request(self, data: Any, y: Any, weights: Any, freq: Any, by: Any) -> Request:
        own = {"weights": weights, "freq": freq, "data": data if self.formula else None}
        return Request(self.formula or data, y, self.options | own, by)

    def summarise(self, number: int, *part: Any) -> SufficientStats | None:
        with blaming(f"partition {number}"):
            return summarise_part(self._request(*part), self.coding)

    def levels(self, number: int, *part: Any) -> dict[str, Any]:
        _, _, options, by = self._request(*part)
        with blaming(f"partition {number}"):
            return formulas().levels_in(self.coding, Asked(options, by)) if len(part[0]) else {}


def _with_levels(reducer: _Reducer, frame: Any, parts: Sequence[Any]) -> Coding:
    """Levels that are not declared for the whole frame take a pass of their own."""
    dask = require("dask", "dask")
    tasks = [dask.delayed(reducer.levels)(number, *part) for number, part in enumerate(parts)]
    found = [tasks[0].compute()]
    categories_known = all(
        frame[name].cat.known for name, dtype in frame.dtypes.items() if dtype == "category"
    )
    settled = (one is None or (one and one[1] and categories_known) for one in found[0].values())
    if not found[0] or not all(settled):
        found += dask.compute(*tasks[1:])
    pooled: Coding = formulas().with_levels(reducer.coding, found)
    return pooled


def _total(*parts: SufficientStats | None) -> SufficientStats | None:
    present = [part for part in parts if part is not None]
    return functools.reduce(operator.add, present) if present else None


def reduce_partitions(request: Request) -> SufficientStats:
    dask = require("dask", "dask")
    X, y, options, by = request
    data = options["data"] if isinstance(X, str) else X
    if y is None and not isinstance(X, str):
        raise TypeError("y is missing.")
    given = {
        "X": data,
        "y": y,
        "weights": options.get("weights"),
        "freq": options.get("freq"),
        "by": by,
    }
    parts = list(zip(*(_blocks(values, data, name) for name, values in given.items()), strict=True))
    # Dask runs a task on each core already.
    shared = {
        name: value for name, value in options.items() if name not in ("data", "weights", "freq")
    }
    reducer = _Reducer(None, {**shared, "threads": options.get("threads") or 1}, None)
    if isinstance(X, str):
        aside = Asked(options, by).aside
        coding = formulas().new_coding(X, list(map(str, data.columns)), aside)
        reducer = _Reducer(X, reducer.options, coding)
        reducer = _Reducer(X, reducer.options, _with_levels(reducer, data, parts))

    level = [dask.delayed(reducer.summarise)(number, *part) for number, part in enumerate(parts)]
    while len(level) > 1:
        level = [
            dask.delayed(_total)(*level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)
        ]
    stats: SufficientStats | None = level[0].compute()
    if stats is None:
        raise ValueError("The data have no rows.")
    stats._factor.threads = options.get("threads")  # the workers' limit is not the caller's
    return stats
