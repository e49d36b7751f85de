"""Dask arrays and frames: a pass runs on each partition where it lives, and only results travel."""

import functools
import itertools
import pickle
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from lmfast.core.errors import require
from lmfast.data.coding import Coding
from lmfast.data.libraries import is_dask
from lmfast.data.read import formulas
from lmfast.data.request import Request
from lmfast.data.rows import check_length
from lmfast.sources.chunk import read_chunk
from lmfast.sources.lazy import needed
from lmfast.sources.passes import Pass
from lmfast.sources.source import Source
from lmfast.sources.streams import Blaming, is_empty
from lmfast.sources.summary import Summary

T = TypeVar("T")
_FAN_IN = 8
# Tuning merges small partitions, and would merge those of two files differently.
_TUNING = "optimization.tune.active"


def _is_frame(collection: Any) -> bool:
    return hasattr(collection, "divisions")


def _together(*parts: Any) -> tuple[Any, ...]:
    return parts


def _optimised(arguments: Iterable[Any]) -> dict[int, list[Any]]:
    """Each Dask frame's partitions, by its id, from a graph that reads only the columns in use.

    They are optimised as one collection, which keeps their shared steps shared: a shuffle that ran
    once for X and once for y could order their rows differently. Empty if they cannot be joined.
    """
    frames, dask = [*filter(is_dask, arguments)], require("dask", "dask")
    if not all(_is_frame(one) and one.npartitions == frames[0].npartitions for one in frames):
        return {}
    if len(frames) == 1:
        return {id(frames[0]): frames[0].optimize().to_delayed(optimize_graph=False)}
    if dask.config.get(_TUNING, None) is None:
        return {}
    joined = require("dask.dataframe", "dask").map_partitions(
        _together, *frames, meta=(None, object), align_dataframes=False, enforce_metadata=False
    )
    with dask.config.set({_TUNING: False}):
        parts = joined.optimize().to_delayed(optimize_graph=False)
    return {id(one): [part[i] for part in parts] for i, one in enumerate(frames)}


def _blocks(values: Any, like: Any, argument: str, ready: Mapping[int, list[Any]]) -> Sequence[Any]:
    """An argument's part for each partition of ``like``."""
    if id(values) in ready:
        return ready[id(values)]
    count = like.npartitions if _is_frame(like) else like.numblocks[0]
    count = len(ready[id(like)]) if ready else count  # optimising may have merged some
    if values is None or isinstance(values, str):
        return [values] * count
    has_parts = isinstance(values, tuple) or (isinstance(values, list) and _is_frame(like))
    if argument == "by" and has_parts:
        return list(zip(*(_blocks(part, like, argument, ready) for part in values), strict=True))
    if not _is_frame(values) and not _is_frame(like) and not np.isnan(like.shape[0]):
        check_length(values, argument, like.shape[0], "X")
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
    blocks = list(np.ravel(values.to_delayed(optimize_graph=False)))
    if len(blocks) != count:
        raise ValueError(
            f"{argument} has {len(blocks)} partitions, but X has {count}. Partition them alike."
        )
    return blocks


class _Parcel(Generic[T]):
    """Travels as bytes. Dask would send its arrays apart, and give them back misaligned."""

    def __init__(self, value: T) -> None:
        self.value = value

    def __getstate__(self) -> bytes:
        return bytes(require("cloudpickle", "dask").dumps(self.value, protocol=4))

    def __setstate__(self, state: bytes) -> None:
        self.value = pickle.loads(state)


class _Tasks(Generic[T]):
    """Runs on the workers. Being an object, it is passed along whole, not searched for tasks."""

    def __init__(self, blank: Request, coding: Coding | None, work: Pass[T] | None = None) -> None:
        self.blank, self.coding, self.work = blank, coding, None if work is None else _Parcel(work)

    def _request(self, data: Any, y: Any, *sides: Any) -> Request:
        given = dict(zip(self.blank.sides(), sides, strict=True))
        return self.blank.with_data(data).with_sides(given)._replace(y=y)

    def levels(self, number: int, *part: Any) -> dict[str, Any]:
        with Blaming("partition", number):
            return formulas().levels_in(self.coding, self._request(*part)) if len(part[0]) else {}

    def on(self, number: int, *part: Any) -> _Parcel[T] | None:
        assert self.work is not None
        with Blaming("partition", number):
            if is_empty(request := self._request(*part)):
                return None
            return _Parcel(self.work.value.on(read_chunk(request, self.coding, number)))

    def merge(self, *results: _Parcel[T] | None) -> _Parcel[T] | None:
        assert self.work is not None
        present = [result.value for result in results if result is not None]
        return _Parcel(functools.reduce(self.work.value.merge, present)) if present else None


class Partitions(Source):
    def __init__(self, request: Request) -> None:
        self.request, self.dask, self.coding = request, require("dask", "dask"), None
        self.data, sides = request.data, request.sides()
        if isinstance(request.X, str):
            names = {str(label): label for label in self.data.columns}
            columns, self.coding = needed(request, list(names))
            if len(columns) < len(self.data.columns):
                self.data = self.data[[names[name] for name in columns]]
        elif request.y is None:
            raise TypeError("y is missing.")
        given = {"X": self.data, "y": request.y, **sides}
        keys = request.by if isinstance(request.by, list | tuple) else ()
        ready = _optimised([*given.values(), *keys])
        blocks = (_blocks(values, self.data, name, ready) for name, values in given.items())
        self.parts = list(enumerate(zip(*blocks, strict=True)))
        blank = request.unstyled().with_data(None).with_sides(dict.fromkeys(sides))
        threads = request.options.get("threads") or 1  # Dask runs a task on each core already
        self.blank = blank._replace(y=None, options={**blank.options, "threads": threads})
        self.needs_levels = self.coding is not None and request.chosen is None

    def _find_levels(self) -> None:
        """Levels that are not declared for the whole frame take a pass of their own."""
        levels = self.dask.delayed(_Tasks[None](self.blank, self.coding).levels)
        tasks = [levels(number, *part) for number, part in self.parts]
        found, types = [tasks[0].compute()], self.data.dtypes.items()
        known = all(self.data[name].cat.known for name, dtype in types if dtype == "category")
        if not (found[0] and known and formulas().are_settled(found[0])):
            found += self.dask.compute(*tasks[1:])
        self.coding, self.needs_levels = formulas().with_levels(self.coding, found), False

    def reduce(self, work: Pass[T]) -> T:
        if self.needs_levels:
            self._find_levels()
        tasks = self.dask.delayed(_Tasks(self.blank, self.coding, work), traverse=False)
        level = [tasks.on(number, *part) for number, part in self.parts]
        while len(level) > 1:
            level = [tasks.merge(*level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)]
        result: _Parcel[T] | None = level[0].compute()
        if result is None:
            raise ValueError("The data have no rows.")
        return result.value

    def styled(self, stats: Summary) -> Summary:
        stats.moments.threads = self.request.options.get("threads")  # not the workers' limit
        return super().styled(stats)
