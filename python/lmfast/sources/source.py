"""A source: rows in any form, over which passes can be run."""

from typing import Generic, Never, TypeVar

import numpy as np

from lmfast.core.moments import NOBS, Moments
from lmfast.core.numerics import (
    EPSILON,
    FloatArray,
    IntArray,
    along,
    norm,
    quietly,
    transposed,
    unit_of,
)
from lmfast.data.read import restyle
from lmfast.data.request import Request
from lmfast.sources.chunk import Chunk, read_chunk
from lmfast.sources.folds import Folded, Folds
from lmfast.sources.passes import Pass, Summarise
from lmfast.sources.summary import Summary

T = TypeVar("T")
_CLOSE = 1e-8


class Source:
    once = False  # whether the rows are gone after one pass

    def __init__(self, request: Request) -> None:
        self.request = request

    def reduce(self, work: Pass[T]) -> T:
        raise NotImplementedError

    def require_passes(self, count: int, need: str) -> None:
        """Refuses, before any row is read, if the rows cannot be read so many times."""

    def unlabelled(self) -> IntArray | None:
        """The rows whose cluster or time is missing, if there are any and they can be told."""
        return None

    def styled(self, stats: Summary) -> Summary:
        """With the options that rename and group the columns. Chunks are matched by their own
        names, so those apply only to their sum."""
        return stats.with_design(restyle(stats.design, self.request.options))

    def summarise(self) -> Summary:
        self.first = self.styled(self.reduce(Summarise()))
        return self.first

    def read_folds(self, folds: Folds) -> Folded:
        """In place of ``summarise``."""
        folded = self.reduce(folds)
        return folded._replace(stats=self.styled(folded.stats))

    def read_again(self, work: Pass[T]) -> T:
        """A pass after ``summarise``, whose cells are owned by the members that it found."""
        again, result = self.reduce(_Again(work, self.first))
        if not have_same_rows(self.first, again):
            refuse_other_rows()
        return result


class _Again(Generic[T]):
    """A pass, and the statistics by which to tell that it saw the same rows."""

    def __init__(self, work: Pass[T], first: Summary) -> None:
        self.work, self.predictors = work, first.moments.predictors
        self.responses = None if first.keys is None else first.keys.responses
        self.groups = first.groups

    def on(self, chunk: Chunk) -> tuple[Summary, T]:
        if self.groups is not None and chunk.groups is not None:
            owners = self.groups.places_of(chunk.groups[1])
            if owners.min(initial=0) < 0:
                refuse_other_rows()
            chunk = chunk._replace(owners=owners)
        rows = chunk.rows
        same_responses = len(rows.responses or ()) == len(self.responses or ())
        if len(rows.design.names) != self.predictors or not same_responses:
            refuse_other_rows()
        return Summarise().on(chunk), self.work.on(chunk)

    def merge(self, earlier: tuple[Summary, T], later: tuple[Summary, T]) -> tuple[Summary, T]:
        return earlier[0] + later[0], self.work.merge(earlier[1], later[1])


def refuse_other_rows() -> Never:
    raise ValueError(
        "The data gave other rows when they were read again. A function must start afresh and give "
        "the same rows each time, and files must not change meanwhile."
    )


def have_same_rows(first: Summary, again: Summary) -> bool:
    """By the keys, and each column's mean, length and correlation with the response."""
    same_counts = np.array_equal(first.moments.count(NOBS), again.moments.count(NOBS))
    if (
        first.members != again.members
        or not same_counts
        or first.places_of(again).min(initial=0) < 0
    ):
        return False
    a, b = first.moments, again.moments
    if a.shared != b.shared:
        a, b = a.expanded(), b.expanded()
    with quietly():
        lengths = norm(a.root, axis=-2)
        rounding = 64 * EPSILON * abs(a.high) * along(a.weight**0.5)
        units = unit_of(lengths + rounding / _CLOSE)

        def marks(moments: Moments) -> tuple[FloatArray, FloatArray, FloatArray]:
            root = moments.root / units[..., None, :]
            shift = ((moments.high - a.high) + moments.low) * along(moments.weight**0.5) / units
            products = transposed(moments.x_part(root)) @ root[..., moments.predictors :]
            return shift, norm(root, axis=-2), products

        pairs = zip(marks(a), marks(b), strict=True)
        return all(np.allclose(ours, theirs, rtol=0, atol=_CLOSE) for ours, theirs in pairs)


class InMemory(Source):
    def __init__(self, request: Request) -> None:
        self.request, self.chunk = request, read_chunk(request)

    def reduce(self, work: Pass[T]) -> T:
        return work.on(self.chunk)

    def unlabelled(self) -> IntArray | None:
        gaps = [way.codes < 0 for way in self.chunk.ways if self.chunk.rows.drop]
        return np.flatnonzero(np.any(gaps, axis=0)) if gaps and np.any(gaps) else None

    def styled(self, stats: Summary) -> Summary:
        return stats

    def read_again(self, work: Pass[T]) -> T:
        return work.on(self.chunk)


class Summarised(Source):
    """Statistics, whose rows are gone."""

    def require_passes(self, count: int, need: str) -> None:
        raise ValueError(
            f"{need} needs the rows themselves, which statistics cannot give. Pass the data."
        )

    def summarise(self) -> Summary:
        stats: Summary = self.request.X
        given = {"y": self.request.y, "by": self.request.by, **self.request.options}
        if late := [name for name in ("y", "by", "weights", "freq") if given.get(name) is not None]:
            raise ValueError(
                f"{late[0]} cannot be applied to statistics. "
                "Pass it to lmfast.accumulate, with the rows."
            )
        return self.styled(stats)
