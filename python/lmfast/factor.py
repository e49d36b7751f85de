"""The factor: the counts, means and triangular root that the rows reduce to."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from lmfast import _lmcore
from lmfast.numerics import FloatArray, IntArray, PerMember, integers, norm
from lmfast.runtime import check_memory, default_threads, memory_limit

if TYPE_CHECKING:
    from lmfast.inputs.rows import Rows

NOBS, DROPPED, WEIGHT, LOG_WEIGHT, COUNTS = range(5)
# Beside the factor, Cholesky QR holds this many matrices of its size, and one for each thread.
_WORKING_COPIES = 3
_BLOCK_ROWS = 264


def affordable_threads(threads: int | None, shared: float, each: float, what: str) -> int | None:
    """No more threads than there is memory for, if the work holds ``shared`` doubles and ``each``
    for every thread. The result does not depend on their number."""
    if each < 1e5:
        return threads
    check_memory(shared + each, what)
    return int(min(threads or default_threads(), max(1, (memory_limit() / 8 - shared) / each)))


class Factor:
    """The record that lmcore.h describes, or a batch of them, with members along axis 1.

    The first ``predictors`` columns explain the rest. If ``shared``, the rest are the members of a
    batch that has one design.
    """

    threads: int | None = None  # for the factors that are made from this one

    def __init__(
        self,
        predictors: int,
        depth: int,
        members: int | None = None,
        responses: int | None = None,
        threads: int | None = None,
    ) -> None:
        """The factor of no rows."""
        self.predictors, self.depth, self.shared = predictors, depth, responses is not None
        self.threads = threads
        columns = self.columns = predictors + (1 if responses is None else responses)
        size = COUNTS + columns * (2 + depth)
        if members is not None:
            check_memory(
                size * members,
                f"{members:,} factors of {columns:,} columns",
                "Fit fewer at a time.",
            )
        elif columns > 1000:
            check_memory(2 * size, f"The factor of {columns:,} columns")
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
    def root(self) -> FloatArray:
        """Shape (..., depth, columns)."""
        return (
            self.data[COUNTS + 2 * self.columns :]
            .reshape(self.columns, self.depth, *self.data.shape[1:])
            .T
        )

    def count(self, which: int) -> PerMember:
        return np.broadcast_to(self.data[which], self.shape) if self.shared else self.data[which]

    def x_part(self, by_column: FloatArray) -> FloatArray:
        return by_column[..., : self.predictors]

    def y_part(self, by_column: FloatArray) -> PerMember:
        """The responses' entries, with the batch axis first."""
        if self.shared:
            return np.moveaxis(by_column[..., self.predictors :], -1, 0)
        return by_column[..., self.predictors][()]

    def __add__(self, other: "Factor") -> "Factor":
        a, b = self.expanded(), other.expanded()
        depth, threads = min(a.depth + b.depth + 1, a.columns), a.threads or b.threads
        both = Factor(a.predictors, depth, a.members, threads=threads)
        _lmcore.merge(a, b, both, threads)
        return both

    def select(
        self,
        predictors: Sequence[int] | IntArray,
        responses: Sequence[int] | None = None,
        *,
        uncentre: bool = False,
        threads: int | None = None,
    ) -> "Factor":
        """The factor of these predictors, with every response or else the one given."""
        rest = np.arange(self.predictors, self.columns) if responses is None else responses
        picks = np.concatenate([integers(predictors), integers(rest)])
        depth = min(self.depth + uncentre, len(picks))
        shared = self.responses if responses is None else None
        part = Factor(len(predictors), depth, self.members, shared, threads or self.threads)
        _lmcore.select(self, picks, uncentre, part, part.threads)
        return part

    def member(self, index: int) -> "Factor":
        if self.shared:
            return self.select(range(self.predictors), [self.predictors + index])
        one = Factor(self.predictors, self.depth, threads=self.threads)
        one.data[:] = self.data[:, index]
        return one

    def empty(self, members: IntArray) -> None:
        """Takes all the rows out of these members, but keeps their counts of dropped rows."""
        root = COUNTS + 2 * self.columns
        upper = root + np.flatnonzero(np.tri(self.columns, dtype=bool))
        self.data[np.r_[NOBS, WEIGHT:root, upper][:, None], members] = 0

    def spread(self, places: IntArray, members: int) -> "Factor":
        """A larger batch, with these members at ``places`` and no rows elsewhere."""
        wider = Factor(self.predictors, self.depth, members, threads=self.threads)
        wider.data[:, places] = self.data
        return wider

    def expanded(self, which: IntArray | slice = slice(None)) -> "Factor":
        """A shared design's responses, as a batch with a square factor each."""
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
        batch = Factor(p, depth, len(responses), threads=self.threads)
        batch.data[:COUNTS] = self.data[:COUNTS, None]
        for ours, theirs in (self.high, batch.high), (self.low, batch.low):
            theirs[:, :p], theirs[:, p] = ours[:p], ours[p:][which]
        batch.root[:, : len(design), :p], batch.root[:, : len(design), p] = design, responses
        return batch if triangular else batch.select(range(p))


def _depth(rows: int, columns: int) -> int:
    """Centring takes one dimension from the rows."""
    return min(max(rows - 1, 0), columns)


def _within_memory(rows: "Rows", columns: int, members: int = 1) -> "Rows":
    """With as many threads as can factor them. In a batch each thread may have its own member."""
    if columns < 256 or (members == 1 and rows.count <= columns):
        return rows
    square, what = columns**2, f"Factoring {columns:,} columns"
    shared, each = (members + _WORKING_COPIES) * square, square + _BLOCK_ROWS * columns
    each += (1 + _WORKING_COPIES) * square * (members > 1)
    return rows.but(threads=affordable_threads(rows.threads, shared, each, what))


def _joint_factor(rows: "Rows", p: int, responses: int | None) -> Factor:
    columns = p + (1 if responses is None else responses)
    affordable = _within_memory(rows, columns)
    factor = Factor(p, _depth(rows.count, columns), None, responses, rows.threads)
    _lmcore.accumulate(affordable, factor)
    return factor


def factor_rows(rows: "Rows") -> Factor:
    """The factor of all the rows, for one response or several."""
    p, responses = len(rows.design.names), rows.responses
    if responses is None:
        return _joint_factor(rows, p, None)
    factor, gappy = factor_responses(rows, p, len(responses))
    if not len(gappy):
        return factor
    apart = factor_each(rows, p, gappy)
    if len(gappy) == len(responses):
        return apart
    factor = factor.expanded()
    factor.data[:, gappy] = apart.data
    return factor


def factor_responses(rows: "Rows", p: int, count: int) -> tuple[Factor, IntArray]:
    """A shared factor of the first p columns and ``count`` more, and those of the latter for which
    it is void: they have gaps of their own, or need a more careful route."""
    # Beside a few responses, a joint factor costs less than an orthonormal basis of the design.
    if count > max(32, 4 * p) and p < rows.count < 2**29:
        check_memory((rows.count + count) * (p + 6), "The design's basis", "Pass it in chunks.")
        factor = Factor(p, p + 1, None, count, rows.threads)
        _lmcore.accumulate_responses(rows, factor)
        void = np.flatnonzero(np.isnan(factor.high[p:]))
        factor.high[p + void] = factor.low[p + void] = factor.root[:, p + void] = 0
        return factor, void
    factor = _joint_factor(rows, p, count)
    return factor, np.arange(count if factor.data[DROPPED] else 0)


def factor_each(rows: "Rows", p: int, responses: IntArray) -> Factor:
    """A factor for each of these responses, on the rows where it is present."""
    batch = Factor(p, p + 1, len(responses), threads=rows.threads)
    rows = _within_memory(rows, p + 1, len(responses))
    _lmcore.accumulate_each(rows, integers(p + responses), batch)
    return batch


def factor_groups(rows: "Rows", starts: IntArray) -> Factor:
    """A factor for each run of consecutive rows."""
    p, members = len(rows.design.names), len(starts) - 1
    batch = Factor(p, p + 1, members, threads=rows.threads)
    _lmcore.accumulate_groups(_within_memory(rows, p + 1, members), integers(starts), batch)
    return batch


def factor_groups_and_responses(rows: "Rows", starts: IntArray) -> Factor:
    """A factor for each response of each run, going through whichever are fewer."""
    p, groups, responses = len(rows.design.names), len(starts) - 1, len(rows.responses or ())
    batch = Factor(p, p + 1, groups * responses, threads=rows.threads)
    records = batch.data.reshape(len(batch.data), groups, responses)
    for j in range(responses) if responses <= groups else ():
        records[:, :, j] = factor_groups(rows.response(j), starts).data
    for g in range(groups) if responses > groups else ():
        records[:, g] = factor_rows(rows.take(np.arange(*starts[g : g + 2]))).expanded().data
    return batch


def factor_windows(rows: "Rows", starts: IntArray, ends: IntArray) -> Factor:
    """A factor for each row of the arrays: that of its window, or of no rows if it has none."""
    p = len(rows.design.names)
    batch = Factor(p, p + 1, rows.length, threads=rows.threads)
    _lmcore.accumulate_windows(rows, integers(starts), integers(ends), batch)
    return batch
