"""Ridge's leave-one-out errors for rows whose leverage may be near 1.

In an orthogonal basis Q that starts with the directions, the fit loses a share l of each effect:
none of the mean's, and all beyond the directions. A row's error is then ``Σ l q e / Σ l q²``, in
which nothing is subtracted from 1.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lmfast.core.moments import NOBS, Moments
from lmfast.core.numerics import EPSILON, FloatArray, PerMember, along, quietly
from lmfast.core.products import product
from lmfast.data.columns import as_floats
from lmfast.data.rows import Rows
from lmfast.methods.ridge import Ridge
from lmfast.methods.ridge_rows import MOST_REFITS, centred_rows, is_wide, sums_of, tables, tiles
from lmfast.sources.chunk import Chunk
from lmfast.sources.wide import on_rows

_MOST_SHARE = 0.999  # of the weight. The mean would leave too few digits of a heavier row.
_WELL_CONDITIONED = 100


class Turned(NamedTuple):
    """Rows in the fit's coordinates, each times the root of its total weight. Those that have a
    weight are to be left out. Any after them have the cross products of all the others."""

    roots: FloatArray  # the mean's direction
    z: FloatArray  # rows × directions
    y: FloatArray  # rows × responses
    weights: FloatArray
    repeats: FloatArray
    orthonormal: bool = False  # whether z is known to be, however ill conditioned the columns

    @classmethod
    def of(cls, ridge: Ridge, table: FloatArray, others: Moments | None = None) -> "Turned":
        (z, y), (weights, repeats) = centred_rows(ridge, table), table[:, -2:].T.copy()
        roots, moments = np.sqrt(weights * repeats), ridge.problem.moments
        own = cls(roots, z * roots[:, None], y.T * roots[:, None], weights, repeats)
        if others is None or not others.data[NOBS]:
            return own
        gaps = others.gaps_from(moments)
        roots = np.append(np.zeros(others.depth), others.weight**0.5)
        rest, none = np.vstack([others.root, gaps * roots[-1]]), np.empty(0)
        z, y = ridge.coordinates(moments.x_part(rest)), rest[:, moments.predictors :]
        return cls.joined([own, cls(roots, z, y, none, none)])

    @classmethod
    def joined(cls, parts: Sequence["Turned"]) -> "Turned":
        by_field = zip(*(part[:-1] for part in parts), strict=True)  # all but `orthonormal`
        roots, z, y, weights, repeats = map(np.concatenate, by_field)
        return cls(roots, z, y, weights, repeats)


class AllRows(NamedTuple):
    """The pass that turns every row of wide data."""

    ridge: Ridge

    def on(self, chunk: Chunk) -> Turned | None:
        rows, problem = chunk.rows, self.ridge.problem
        in_one_piece = chunk.number is None and rows.count == problem.moments.depth + 1
        if in_one_piece and problem.intercept:
            return self._from_root(rows, self.ridge.spectrum.left)
        parts = [Turned.of(self.ridge, table) for _, table in tables(self.ridge, rows)]
        return Turned.joined(parts) if parts else None

    def _from_root(self, rows: Rows, left: FloatArray) -> Turned:
        """It is these very rows, reflected, so they need not be read again."""
        moments, ones = self.ridge.problem.moments, np.ones(rows.count)
        totals = rows.total_weights() if rows.may_skip else ones
        repeats = ones if rows.freq is None else rows.own(as_floats(rows.freq))
        roots, counted = np.sqrt(totals), slice(None) if totals.all() else totals > 0
        z, y = (on_rows(v, roots)[counted] for v in (left, moments.root[:, moments.predictors :]))
        weights = totals[counted] / repeats[counted]
        return Turned(roots[counted], z, y, weights, repeats[counted], bool(totals.all()))

    def merge(self, earlier: Turned | None, later: Turned | None) -> Turned | None:
        return Turned.joined([earlier, later]) if earlier and later else earlier or later


def suits(ridge: Ridge, weights: FloatArray) -> bool:
    """For rows of these weights. A few of high leverage in long data may be wild, and a refit is
    cheap and exact."""
    even = weights.max() <= _MOST_SHARE * ridge.problem.moments.weight
    return bool((is_wide(ridge) or len(weights) > MOST_REFITS) and even)


def sums(ridge: Ridge, rows: Turned, unit: PerMember) -> FloatArray:
    """Each response's, over the rows that are left out."""
    shares = rows.weights * rows.repeats / ridge.problem.moments.weight
    return np.concatenate(
        [sums_of(some, shares, rows.repeats) for some in errors(ridge, rows, unit)]
    )


def _completed(ridge: Ridge, rows: Turned, condition: float) -> FloatArray:
    """Q, without the mean's direction."""
    first = int(ridge.problem.intercept)
    is_square = len(rows.z) == first + rows.z.shape[1]
    if is_square and (rows.orthonormal or condition < _WELL_CONDITIONED):
        return rows.z
    # Later directions are less accurate, so they are made orthogonal to the earlier ones.
    z = np.column_stack([rows.roots, rows.z]) if first else rows.z
    basis: FloatArray = np.linalg.qr(z, mode="complete")[0][:, first:]
    return basis


def errors(ridge: Ridge, rows: Turned, unit: PerMember) -> Iterator[FloatArray]:
    """For a few responses at a time, responses × models × rows: the errors in this ``unit``."""
    singular, d = ridge.singular, len(ridge.singular)
    condition = singular[0] / singular[-1] if d else 1
    basis = _completed(ridge, rows, condition)
    threads = ridge.problem.threads
    effects, q = product(rows.y.T / along(unit), basis, threads), basis[: len(rows.weights)]
    lost = np.ones((len(ridge.penalty), basis.shape[1]))
    lost[:, :d] = ridge.lost
    # For a row within the directions only the shares' ratios count, and those have a limit at 0.
    spans = np.hypot(singular, np.sqrt(ridge.penalty)[:, None])
    ratios = np.zeros_like(lost)
    ratios[:, :d] = (spans[:, -1:] / spans) ** 2
    rounding = 64 * EPSILON * len(basis) ** 0.5 * min(condition, 1e4)
    within = ((q[:, d:] ** 2).sum(axis=1) <= rounding**2) & (rows.repeats == 1)

    kinds = []
    for which, shares in (within, ratios), (~within, lost):
        own, repeats = q if which.all() else q[which], rows.repeats[which]
        # One of f repeats has 1 / f of their leverage.
        rooms = product(shares, (own * own).T, threads) + (repeats - 1)
        rooms *= np.sqrt(rows.weights[which] / repeats)
        kinds.append((which, shares, own, rooms))
    for some in tiles(len(effects), lost.size):
        found = np.empty((len(effects[some]), len(lost), len(q)))
        for which, shares, own, rooms in kinds:
            with quietly():
                found[..., which] = product(effects[some, None] * shares, own.T, threads) / rooms
        yield found
