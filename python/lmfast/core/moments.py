"""Moments: the counts, means and triangular root that the rows reduce to."""

import copy
from collections.abc import Sequence

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.errors import check_range
from lmfast.core.memory import check_memory
from lmfast.core.numerics import AnyArray, FloatArray, IntArray, PerMember, integers, norm

NOBS, DROPPED, WEIGHT = _lmcore.NOBS, _lmcore.DROPPED, _lmcore.WEIGHT
LOG_WEIGHT, ABSORBED, COUNTS = _lmcore.LOG_WEIGHT, _lmcore.ABSORBED, _lmcore.COUNTS


class Moments:
    """The record that lmcore.h describes, or a batch of them, with members along axis 1.

    The first ``predictors`` columns explain the rest. If ``shared``, the rest are the members of a
    batch that has one design.
    """

    threads: int | None = None  # for the moments that are made from these
    effective: PerMember = None  # the number of rows that they are worth, if their weights decay

    def __init__(
        self,
        predictors: int,
        depth: int,
        members: int | None = None,
        responses: int | None = None,
        threads: int | None = None,
    ) -> None:
        """The moments of no rows."""
        self.predictors, self.depth, self.shared = predictors, depth, responses is not None
        self.threads = threads
        columns = self.columns = predictors + (1 if responses is None else responses)
        size = COUNTS + columns * (2 + depth)
        if members is not None:
            check_memory(
                size * members,
                f"The moments of {members:,} fits of {columns:,} columns",
                "Fit fewer at a time.",
            )
        elif columns > 1000:
            check_memory(2 * size, f"The moments of {columns:,} columns")
        self.data: FloatArray = np.zeros(size if members is None else (size, members))

    @property
    def members(self) -> int | None:
        """How many records there are, or None for a lone one."""
        return self.data.shape[1] if self.data.ndim == 2 else None

    @property
    def responses(self) -> int | None:
        return self.columns - self.predictors if self.shared else None

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch axis, if there is one."""
        return (self.columns - self.predictors,) if self.shared else self.data.shape[1:]

    @property
    def size(self) -> int:
        """The number of fits."""
        return self.shape[0] if self.shape else 1

    def for_each(self, value: PerMember) -> AnyArray:
        """A per-member value, as an array with an entry for each fit."""
        return np.full(self.size, value)

    @property
    def weight(self) -> PerMember:
        return self.data[WEIGHT]

    @property
    def high(self) -> FloatArray:
        """The leading parts of the columns' means."""
        return self.data[COUNTS : COUNTS + self.columns].T

    @property
    def low(self) -> FloatArray:
        return self.data[COUNTS + self.columns : COUNTS + 2 * self.columns].T

    @property
    def head(self) -> FloatArray:
        """The counts and the means: all of the record that comes before the root."""
        return self.data[: COUNTS + 2 * self.columns]

    @property
    def root(self) -> FloatArray:
        """Shape (..., depth, columns)."""
        entries = self.data[COUNTS + 2 * self.columns :]
        return entries.reshape(self.columns, self.depth, *self.data.shape[1:]).T

    def count(self, which: int) -> PerMember:
        return np.broadcast_to(self.data[which], self.shape) if self.shared else self.data[which]

    def x_part(self, by_column: FloatArray) -> FloatArray:
        return by_column[..., : self.predictors]

    def y_part(self, by_column: AnyArray) -> PerMember:
        """The responses' entries, with the batch axis first."""
        if self.shared:
            return np.moveaxis(by_column[..., self.predictors :], -1, 0)
        return by_column[..., self.predictors][()]

    def by_member(self, by_column: FloatArray) -> FloatArray:
        """For each fit, the entries of the predictors and then of its response."""
        table = np.empty((self.size, self.predictors + 1))
        table[:, :-1], table[:, -1] = self.x_part(by_column), self.y_part(by_column)
        return table

    def of_design(self, by_member: FloatArray) -> FloatArray:
        """Of values that depend on the design alone: one copy, if the members share that."""
        return by_member[0] if self.shared else by_member

    def gaps_from(self, other: "Moments") -> FloatArray:
        """These means less the other's, with the digits that both parts hold."""
        return (self.high - other.high) + (self.low - other.low)

    def mark_absorbed(self, rank: PerMember, sizes: FloatArray) -> None:
        """Records the rank of the effects that were subtracted and, in place of the means, which
        are 0, their ``sizes``, laid out as from ``by_member``."""
        self.data[ABSORBED] = rank if self.members is not None else np.ravel(rank)[0]
        self.high[:] = np.append(sizes[0, :-1], sizes[:, -1]) if self.members is None else sizes
        self.low[:] = 0

    def without_means(self) -> "Moments":
        other = self._holding(self.data.copy())
        other.high[:] = 0
        return other

    def __add__(self, other: "Moments") -> "Moments":
        a, b = (self, other) if self.shared == other.shared else (self.expanded(), other.expanded())
        depth, threads = min(a.depth + b.depth + 1, a.columns), a.threads or b.threads
        both = Moments(a.predictors, depth, a.members, a.responses, threads)
        _lmcore.merge(a, b, both, threads)
        return both._compressed() if a.predictors + 1 < depth < a.columns else both

    def _compressed(self) -> "Moments":
        """Of a shared design, with a triangle for it, and a row for the residuals' lengths."""
        p = self.predictors
        shallow = Moments(p, p + 1, None, self.responses, self.threads)
        shallow.head[:] = self.head
        rotation, triangle = np.linalg.qr(self.x_part(self.root), mode="complete")
        responses = self.y_part(self.root) @ rotation
        shallow.root[:p, :p], shallow.root[:p, p:] = triangle[:p], responses[:, :p].T
        shallow.root[p, p:] = norm(responses[:, p:])
        check_range(shallow.data)
        return shallow

    def select(
        self,
        predictors: Sequence[int] | IntArray,
        responses: Sequence[int] | None = None,
        *,
        uncentre: bool = False,
        threads: int | None = None,
    ) -> "Moments":
        """The moments of these predictors, with every response or else the one given."""
        rest = np.arange(self.predictors, self.columns) if responses is None else responses
        picks = np.concatenate([integers(predictors), integers(rest)])
        depth = min(self.depth + uncentre, len(picks))
        shared = self.responses if responses is None else None
        part = Moments(len(predictors), depth, self.members, shared, threads or self.threads)
        _lmcore.select(self, picks, uncentre, part, part.threads)
        part.effective = self.effective
        return part

    def member(self, index: int) -> "Moments":
        if self.shared:
            return self.select(range(self.predictors), [self.predictors + index])
        one = Moments(self.predictors, self.depth, threads=self.threads)
        one.data[:] = self.data[:, index]
        one.effective = self._effective_at(index)
        return one

    def _effective_at(self, members: int | IntArray) -> PerMember:
        return None if self.effective is None else self.effective[members]

    def take(self, members: IntArray) -> "Moments":
        """A batch of these members."""
        if self.shared and not len(members):  # a record must have a response
            return Moments(self.predictors, self.predictors + 1, 0, threads=self.threads)
        if self.shared:
            picks = np.append(np.arange(self.predictors), self.predictors + members)
            depth = min(self.depth, len(picks))
            some = Moments(self.predictors, depth, None, len(members), self.threads)
            _lmcore.select(self, integers(picks), False, some, self.threads)
            return some
        some = self._holding(self.data.take(members, axis=1))
        some.effective = self._effective_at(members)
        return some

    def at(self, index: int | IntArray) -> "Moments":
        """One member, or a batch of several."""
        return self.take(index) if isinstance(index, np.ndarray) else self.member(index)

    def as_batch(self) -> "Moments":
        """A lone record, as a batch of one."""
        return self._holding(self.data[:, None])

    def _holding(self, data: FloatArray) -> "Moments":
        other = copy.copy(self)
        other.data = data
        return other

    def empty(self, members: IntArray) -> None:
        """Takes all the rows out of these members, but keeps their counts of dropped rows."""
        root = len(self.head)
        upper = root + np.flatnonzero(np.tri(self.columns, dtype=bool))
        for entry in NOBS, *range(WEIGHT, root), *upper.tolist():  # faster than indexing both axes
            self.data[entry][members] = 0
        if self.effective is not None:
            self.effective[members] = 0

    def spread(self, places: IntArray, members: int) -> "Moments":
        """A larger batch, with these members at ``places`` and no rows elsewhere."""
        if len(places) == members and (np.diff(places) > 0).all():
            return self
        wider = Moments(self.predictors, self.depth, members, threads=self.threads)
        wider.data[:, places] = self.data
        return wider

    def expanded(self, which: IntArray | slice = slice(None)) -> "Moments":
        """A shared design's responses, as a batch with a square root each."""
        if not self.shared:
            return self
        p = self.predictors
        design, responses = self.x_part(self.root), self.y_part(self.root)[which]
        triangular = self.depth > p and not np.tril(design, -1).any()
        if triangular:
            design = design[: p + 1]
            responses = np.column_stack([responses[:, :p], norm(responses[:, p:])])
        # A root that is not a triangle must not be square.
        depth = p + 1 if triangular else max(self.depth, p + 2)
        batch = Moments(p, depth, len(responses), threads=self.threads)
        batch.data[:COUNTS] = self.data[:COUNTS, None]
        for ours, theirs in (self.high, batch.high), (self.low, batch.low):
            theirs[:, :p], theirs[:, p] = ours[:p], ours[p:][which]
        batch.root[:, : len(design), :p], batch.root[:, : len(design), p] = design, responses
        return batch if triangular else batch.select(range(p))
