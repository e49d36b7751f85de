"""The passes that sum each member's scores: its rows' orthonormal coordinates times residuals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.errors import check_range
from lmfast.core.frozen import lazy
from lmfast.core.memory import affordable_threads, check_memory
from lmfast.core.numerics import (
    FloatArray,
    IntArray,
    PerMember,
    doubles,
    integers,
    quietly,
    transposed,
)
from lmfast.core.problem import Problem
from lmfast.data.cells import Cells, Maps, padded, ranges
from lmfast.data.rows import Rows
from lmfast.methods.maps import score_maps, shared_map
from lmfast.sources.chunk import Chunk

# Fewer responses would leave most lanes idle, and larger meats would be far out of cache.
_FEWEST_FOR_LANES, _MOST_FOR_LANES = 4, 128
_SLAB = 64  # responses


class Edges(NamedTuple):
    """The scores that pair with other chunks', counted inwards from each end, and then zeros."""

    head: FloatArray  # members × lags × k
    tail: FloatArray
    rows: IntArray  # between the ends


class Meat(NamedTuple):
    products: FloatArray  # members × k × k
    extreme: IntArray  # positive if a member has a row of leverage near 1
    edges: Edges | None = None


class Estimator(NamedTuple):
    """As lm_sandwich. A squared residual is divided by (1 - leverage) to the ``power``."""

    power: int
    lags: IntArray
    most_leverage: FloatArray
    absorbed: Sequence[tuple[IntArray, FloatArray]] = ()

    @classmethod
    def plain(cls, lags: IntArray) -> "Estimator":
        """To which leverages mean nothing."""
        return cls(0, lags, np.full(len(lags), np.inf))


def affordable(rows: Rows, size: int, more: float = 0) -> Rows:
    """With as many threads as there is memory for, if each needs so much ``more``."""
    shared, each = 5 * size**2, 2 * size * (size + 800) + more
    return rows.but(threads=affordable_threads(rows.threads, shared, each, "The robust covariance"))


def _check_meats(members: int, size: int) -> None:
    check_memory(members * size**2, "The robust covariances", "Fit fewer at a time.")


def sum_products(cells: Cells, maps: Maps, estimator: Estimator) -> Meat:
    members, size = len(estimator.lags), maps.matrix.shape[1] - 1
    _check_meats(members, size)
    meat = Meat(np.zeros((members, size, size)), np.zeros(members, np.int64))
    cells = cells._replace(rows=affordable(cells.rows, size))
    _lmcore.meat(cells, maps, estimator, meat.products, meat.extreme)
    return meat


class Scoring:
    """How a problem's rows become scores, whose residuals are multiplied by ``unit``."""

    def __init__(self, problem: Problem, unit: PerMember) -> None:
        self.problem, self.unit, moments = problem, unit, problem.moments
        self.size = problem.coordinates.shape[-1]
        # Whether each response takes a lane, beside one copy of the rows' coordinates.
        self.in_lanes = (
            moments.shared and moments.size >= _FEWEST_FOR_LANES and self.size <= _MOST_FOR_LANES
        )

    @lazy
    def maps(self) -> Maps:
        return score_maps(self.problem, self.unit)

    @lazy
    def _shared_fits(self) -> tuple[Maps, FloatArray, FloatArray, FloatArray]:
        """As lm_shared_fits."""
        problem, moments = self.problem, self.problem.moments
        slopes = np.empty((1 + moments.predictors, moments.size))
        slopes[1:] = problem.slopes.T
        slopes[1:][np.isnan(slopes[1:, 0])] = 0
        with quietly():
            shifts = np.einsum("i,ij->j", moments.x_part(moments.low), slopes[1:])
            slopes[0] = moments.y_part(moments.low) - shifts
        check_range(self.unit)
        return shared_map(problem), doubles(moments.y_part(moments.high)), slopes, self.unit

    def sum_in_lanes(
        self, rows: Rows, estimator: Estimator, clusters: Sequence[tuple[IntArray, int]] = ()
    ) -> Meat:
        """``clusters`` may hold one pair, of each row's cluster and their number."""
        size, members = self.size, len(estimator.lags)
        _check_meats(members, size)
        if not rows.count or not all(count for _, count in clusters):
            return Meat(np.zeros((members, size, size)), np.zeros(members, np.int64))
        terms = clusters[0][1] if clusters else estimator.lags[0]
        lanes = padded(min(members, _SLAB)) + _lmcore.PAD
        rows = affordable(rows, size, float(size * (lanes * (terms + size) + 64 * size)))
        products = np.empty((size, size, members))
        extreme = _lmcore.shared_meats(rows, *self._shared_fits, estimator, clusters, products)
        return Meat(products.transpose(2, 0, 1), np.full(members, int(extreme)))


def _in_sequence(cells: Cells) -> Cells:
    """The rows that count, with no gaps between them, and with their repeats written out."""
    cells = cells.counted()
    if cells.rows.freq is None:
        return cells
    cells = cells.repeated(integers(cells.side(cells.rows.freq)))
    return cells._replace(rows=cells.rows.but(freq=None))


def _followed_by(first: FloatArray, rows: IntArray, second: FloatArray) -> FloatArray:
    """Each member's first ``rows`` of one edge, and then as many of the other as fit."""
    places = np.arange(first.shape[1])[:, None] - rows[:, None, None]
    return np.where(places < 0, first, np.take_along_axis(second, np.maximum(places, 0), axis=1))


class RowScores:
    """Their cross products; with lags, also with their neighbours', by Bartlett's weights. With one
    absorbed factor, a leverage gains the row's weight times its level's entry in ``units``."""

    def __init__(
        self, scoring: Scoring, estimator: Estimator, units: FloatArray | None = None
    ) -> None:
        self.scoring, self.estimator, self.units = scoring, estimator, units
        self.lags = estimator.lags

    def on(self, chunk: Chunk) -> Meat:
        scoring, estimator, has_lags = self.scoring, self.estimator, self.lags.any()
        if self.units is not None:
            estimator = estimator._replace(
                absorbed=[(chunk.factors[0].codes, self.units[..., None])]
            )
        cells = chunk.runs() if scoring.in_lanes else chunk.cells()
        cells = _in_sequence(cells) if has_lags else cells
        if scoring.in_lanes:
            meat = scoring.sum_in_lanes(cells.rows, estimator)
        else:
            meat = sum_products(cells, scoring.maps, estimator)
        if not has_lags or chunk.number is None:
            return meat
        cells = cells.for_each_response() if scoring.in_lanes else cells
        rows = np.zeros(len(self.lags), np.int64)
        rows[cells.owners] = cells.lengths
        head, tail = self._edge(cells, cells.starts, 1), self._edge(cells, cells.ends - 1, -1)
        return meat._replace(edges=Edges(head, tail, rows))

    def _edge(self, cells: Cells, firsts: IntArray, step: int) -> FloatArray:
        lengths = np.minimum(cells.lengths, self.lags.max())
        depths = ranges(0 * lengths, lengths)
        nearest = cells.of_places(firsts.repeat(lengths) + step * depths, lengths)
        mapped = nearest.project(self.scoring.maps)
        edge = np.zeros((len(self.lags), self.lags.max(), len(mapped) - 1))
        edge[cells.owners.repeat(lengths), depths] = (mapped[:-1] * mapped[-1]).T
        return edge

    def merge(self, earlier: Meat, later: Meat) -> Meat:
        products, extreme = earlier.products + later.products, earlier.extreme + later.extreme
        if earlier.edges is None or later.edges is None:
            return Meat(products, extreme)
        ours, theirs, lags = earlier.edges, later.edges, self.lags[:, None, None]
        # A run of lags + 1 rows across the join has t of the later rows, for t from 1 to lags.
        earlier_rows = lags + 1 - np.arange(1, self.lags.max() + 1)[:, None]
        before = np.take_along_axis(ours.tail.cumsum(axis=1), np.maximum(earlier_rows - 1, 0), 1)
        across = transposed(before * (earlier_rows > 0)) @ theirs.head.cumsum(axis=1) / (lags + 1)
        edges = Edges(
            _followed_by(ours.head, ours.rows, theirs.head),
            _followed_by(theirs.tail, theirs.rows, ours.tail),
            ours.rows + theirs.rows,
        )
        return Meat(products + (across + transposed(across)), extreme, edges)
