"""The factor: the counts, means and triangular root that the rows reduce to."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from lmfast import _lmcore
from lmfast.numerics import FloatArray, IntArray, PerMember, integers, norm
from lmfast.runtime import check_memory

if TYPE_CHECKING:
    from lmfast.inputs.rows import Rows

NOBS, DROPPED, WEIGHT, LOG_WEIGHT, COUNTS = range(5)
# Cholesky QR holds this many matrices the size of the factor, on two threads.
_WORKING_COPIES = 6


class Factor:
    """The record that lmcore.h describes, or a batch of them, with members along axis 1.

    The first ``predictors`` columns explain the rest. If ``shared``, the rest are the members of a
    batch that has one design.
    """

    __slots__ = ("columns", "data", "depth", "predictors", "shared")

    def __init__(
        self, predictors: int, depth: int, members: int | None = None, responses: int | None = None
    ) -> None:
        """The factor of no rows."""
        self.predictors, self.depth, self.shared = predictors, depth, responses is not None
        columns = self.columns = predictors + (1 if responses is None else responses)
        size = COUNTS + columns * (2 + depth)
        if members is not None:
            check_memory(
                size * members,
                f"{members:,} factors of {columns:,} columns",
                "Fit fewer at a time.",
            )
        elif columns > 1000:
            check_memory(
                size * (_WORKING_COPIES if depth == columns else 2),
                f"The factor of {columns:,} columns",
            )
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
        both = Factor(a.predictors, min(a.depth + b.depth + 1, a.columns), a.members)
        _lmcore.merge(a, b, both, None)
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
        part = Factor(
            len(predictors), depth, self.members, self.responses if responses is None else None
        )
        _lmcore.select(self, picks, uncentre, part, threads)
        return part

    def member(self, index: int) -> "Factor":
        if self.shared:
            return self.select(range(self.predictors), [self.predictors + index])
        one = Factor(self.predictors, self.depth)
        one.data[:] = self.data[:, index]
        return one

    def empty(self, members: IntArray) -> None:
        """Takes all the rows out of these members, but keeps their counts of dropped rows."""
        root = COUNTS + 2 * self.columns
        upper = root + np.flatnonzero(np.tri(self.columns, dtype=bool))
        self.data[np.r_[NOBS, WEIGHT:root, upper][:, None], members] = 0

    def spread(self, places: IntArray, members: int) -> "Factor":
        """A larger batch, with these members at ``places`` and no rows elsewhere."""
        wider = Factor(self.predictors, self.depth, members)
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
        batch = Factor(p, p + 1 if triangular else max(self.depth, p + 2), len(responses))
        batch.data[:COUNTS] = self.data[:COUNTS, None]
        for ours, theirs in (self.high, batch.high), (self.low, batch.low):
            theirs[:, :p], theirs[:, p] = ours[:p], ours[p:][which]
        batch.root[:, : len(design), :p], batch.root[:, : len(design), p] = design, responses
        return batch if triangular else batch.select(range(p))


def _depth(rows: int, columns: int) -> int:
    """Centring takes one dimension from the rows."""
    return min(max(rows - 1, 0), columns)


def factor_rows(rows: "Rows") -> Factor:
    """The factor of all the rows, for one response or several."""
    p, responses = len(rows.design.names), rows.responses
    if responses is None:
        factor = Factor(p, _depth(rows.count, p + 1))
        _lmcore.accumulate(rows, factor)
        return factor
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
    it is void, because they have gaps of their own."""
    # Beside a few responses, a joint factor costs less than an orthonormal basis of the design.
    if count > max(32, 4 * p) and p < rows.count < 2**30:
        factor = Factor(p, p + 1, responses=count)
        _lmcore.accumulate(rows, factor, project=True)
        gappy = np.flatnonzero(np.isnan(factor.high[p:]))
        factor.high[p + gappy] = factor.low[p + gappy] = factor.root[:, p + gappy] = 0
        return factor, gappy
    factor = Factor(p, _depth(rows.count, p + count), responses=count)
    _lmcore.accumulate(rows, factor)
    return factor, np.arange(count if factor.data[DROPPED] else 0)


def factor_each(rows: "Rows", p: int, responses: IntArray) -> Factor:
    """A factor for each of these responses, on the rows where it is present."""
    batch = Factor(p, p + 1, len(responses))
    _lmcore.accumulate(rows, batch, picks=integers(p + responses))
    return batch


def factor_runs(
    rows: "Rows", starts: IntArray, members: int, ends: IntArray | None = None
) -> Factor:
    """A factor for each group of consecutive rows or, with ``ends``, for each window."""
    p = len(rows.design.names)
    batch = Factor(p, p + 1, members)
    _lmcore.accumulate(rows, batch, starts, ends)
    return batch
