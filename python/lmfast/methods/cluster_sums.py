"""The pass that sums the scores in each cluster, or at each time."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.errors import check_range
from lmfast.core.memory import check_memory
from lmfast.core.numerics import BoolArray, FloatArray, IntArray, integers
from lmfast.data.absorbed import RowLevels
from lmfast.data.cells import Cells, Maps, bounds_of, padded
from lmfast.data.design import plain_design
from lmfast.data.keys import Keys, count_responses
from lmfast.data.levels import recode
from lmfast.data.rows import Rows
from lmfast.data.ways import with_crossings
from lmfast.methods.maps import shared_map
from lmfast.methods.meat import Estimator, Scoring, affordable, sum_products
from lmfast.sources.chunk import Chunk
from lmfast.sources.effects import Effects
from lmfast.sources.levels import renumbered

# In place of the one cluster that holds a level's rows.
_UNSEEN, _SEVERAL = -1, -2
# So many rows usually show that a factor is not nested.
_FIRST_LOOK = 8192


class Sums(NamedTuple):
    """For each response and cluster: the sums of the scores, the leverages and the repeats."""

    keys: Keys  # sorted: the number of the cluster's group, and then its parts
    table: FloatArray  # padded
    size: int  # of a score
    # For each absorbed factor, layer and level: the cluster that holds its rows.
    homes: list[IntArray]
    # If set, the table is of the first response alone, and this gives ``products`` for them all.
    in_lanes: Callable[[IntArray], FloatArray] | None = None

    @property
    def leverages(self) -> FloatArray:
        return self.table[..., self.size]

    @property
    def present(self) -> BoolArray:
        return self.table[..., self.size + 1] > 0

    @property
    def owners(self) -> IntArray:
        responses = len(self.table)
        return integers(responses * self.keys.columns[0] + np.arange(responses)[:, None])

    def counts(self, flags: BoolArray, members: int) -> IntArray:
        """Of each member's flagged clusters."""
        if members == len(flags) or self.in_lanes:
            return np.full(members, flags.sum(axis=1), np.int64)
        return integers(np.bincount(self.owners[flags], minlength=members))

    def products(self, lags: IntArray, threads: int | None) -> FloatArray:
        """Each member's cross product of its clusters' scores, with lags over their order."""
        if self.in_lanes:
            return self.in_lanes(lags)
        table, size, members = self.table.reshape(-1, self.table.shape[2]), self.size, len(lags)
        check_range(table)
        # Each cluster is now one row, whose score is its first columns times a residual of 1.
        rows = Rows([table[:, :size]], [table[:, size]], len(table), plain_design(size, 0))
        matrix = np.eye(size + 1, size + 2, 1)
        matrix[-1] = np.eye(1, size + 2)
        if not (present := self.present).all():
            rows = rows.take(np.flatnonzero(present))
        owners = np.arange(members, dtype=np.int64).reshape(-1, len(self.table)).T.ravel()
        bounds = bounds_of(self.counts(present, members)[owners])
        cells = Cells.of_runs(rows.but(threads=threads), bounds)
        cells = cells._replace(owners=owners)
        return sum_products(cells, Maps.plain(matrix), Estimator.plain(lags)).products

    def merged(self, later: "Sums") -> "Sums":
        keys, ours, theirs = self.keys.union(later.keys)
        table = np.zeros((len(self.table), len(keys), self.table.shape[2]))
        table[:, ours] = self.table
        table[:, theirs] += later.table
        homes = []
        for first, second in zip(self.homes, later.homes, strict=True):
            first = recode(first, np.append(ours, _SEVERAL), _UNSEEN)
            second = recode(second, np.append(theirs, _SEVERAL), _UNSEEN)
            both = np.where((first == second) | (second == _UNSEEN), first, _SEVERAL)
            homes.append(np.where(first == _UNSEEN, second, both))
        return Sums(keys, table, self.size, homes)


def nested_factors(effects: Effects, ways: list[Sums]) -> list[BoolArray]:
    """For each factor and member: whether, in some way, each level lies within one cluster."""
    each = zip(effects.factors, *(sums.homes for sums in ways), strict=True)
    return [
        np.any([effects.sum_by_member(factor, one == _SEVERAL) == 0 for one in homes], axis=0)
        for factor, *homes in each
    ]


def _homes(factor: RowLevels, clusters: IntArray, one_group: bool) -> IntArray:
    """A row without a cluster does not count. In ``one_group``, a level that is found in several
    clusters settles the matter, so the others may be left unseen."""
    homes = np.full(len(factor.keys) + 1, _UNSEEN, np.int64)
    for end in (_FIRST_LOOK, None) if one_group else (None,):
        levels, labels = factor.codes[:end], clusters[:end]
        if labels.min(initial=0) < 0:
            levels, labels = levels[labels >= 0], labels[labels >= 0]
        homes[levels] = labels
        homes[levels[homes.take(levels) != labels]] = _SEVERAL
        if (homes[:-1] == _SEVERAL).any() or len(clusters) <= _FIRST_LOOK:
            break
    return homes[:-1]


def _without(codes: IntArray, idle: BoolArray | None) -> IntArray:
    return codes if idle is None else np.where(idle, -1, codes)


class ClusterScores:
    """``Sums`` for each of the ways' ``crossings``. Singletons count for nothing. With ``nesting``,
    those of the ways themselves have ``homes``. The last crossing is left out if each of its cells
    is one row, as with firms by years, since its sums would be a copy of the scores."""

    def __init__(self, scoring: Scoring, effects: Effects | None, nesting: bool) -> None:
        self.scoring, self.nesting, factors = scoring, nesting, effects.factors if effects else ()
        self.layers = len(factors[0].nobs) if factors else 1
        self.emptied = [(factor.nobs > 0) & (factor.remaining == 0) for factor in factors]

    def on(self, chunk: Chunk) -> list[Sums]:
        ways, scoring, is_whole = with_crossings(chunk.ways), self.scoring, chunk.number is None
        are_rows = chunk.rows.freq is None and len(ways[-1].keys) == chunk.rows.count
        if is_whole and len(ways) > 1 and are_rows:
            ways.pop()
        if not (is_whole and scoring.in_lanes):
            responses = count_responses(chunk.rows.responses)
            return self._sums(chunk, ways, chunk.cells(), scoring.maps, responses)
        # No cluster has rows elsewhere, so only the products of its sums need be kept.
        first = chunk.runs()._replace(rows=chunk.rows.response(0))
        found = self._sums(chunk, ways, first, shared_map(scoring.problem), 1)
        idle = self._idle(chunk, 0)
        return [
            sums._replace(
                in_lanes=functools.partial(
                    self._products, chunk.rows, _without(way.codes, idle), sums.present[0]
                )
            )
            for way, sums in zip(ways, found, strict=True)
        ]

    def _products(
        self, rows: Rows, codes: IntArray, present: BoolArray, lags: IntArray
    ) -> FloatArray:
        if not present.all():
            codes = recode(codes, np.where(present, present.cumsum() - 1, -1))
        clusters = [(codes, int(present.sum()))]
        return self.scoring.sum_in_lanes(rows, Estimator.plain(lags), clusters).products

    def _sums(
        self, chunk: Chunk, ways: list[RowLevels], cells: Cells, maps: Maps, responses: int
    ) -> list[Sums]:
        size = self.scoring.size
        shapes = [(responses, len(way.keys), padded(size + 2)) for way in ways]
        check_memory(sum(map(math.prod, shapes)), "The clusters' scores", "Fit fewer at a time.")
        tables = [np.zeros(shape) for shape in shapes]
        homes = [
            [np.empty((self.layers, len(factor.keys)), np.int64) for factor in chunk.factors]
            for _ in (chunk.ways if self.nesting else ())
        ]
        cells = cells._replace(rows=affordable(cells.rows, size))
        layers = self.layers if self.nesting or any(map(np.any, self.emptied)) else 1
        for layer in range(layers):
            idle = self._idle(chunk, layer)
            codes = [_without(way.codes, idle) for way in ways]
            own = cells if layers == 1 else cells.take(np.arange(layer, len(cells.owners), layers))
            _lmcore.sum_levels(own, maps, list(zip(codes, tables, strict=True)))
            for clusters, found in zip(codes, homes, strict=False):
                for factor, table in zip(chunk.factors, found, strict=True):
                    table[layer] = _homes(factor, clusters, chunk.groups is None)
        homes += [[]] * (len(ways) - len(homes))
        keys = (
            way.keys if chunk.owners is None else renumbered(way.keys, chunk.owners) for way in ways
        )
        return [
            Sums(k, table, size, found) for k, table, found in zip(keys, tables, homes, strict=True)
        ]

    def _idle(self, chunk: Chunk, layer: int) -> BoolArray | None:
        """The singletons and, where nesting could turn on them, the rows that do not count."""
        flags = [
            np.append(emptied[layer], False).take(factor.codes)
            for factor, emptied in zip(chunk.factors, self.emptied, strict=True)
            if emptied[layer].any()
        ]
        rows = chunk.rows
        if chunk.factors and self.nesting and rows.may_skip:
            rows = rows.but(effects=())
            flags.append(~(rows if rows.responses is None else rows.response(layer)).counts())
        return np.any(flags, axis=0) if flags else None

    def merge(self, earlier: list[Sums], later: list[Sums]) -> list[Sums]:
        return [ours.merged(theirs) for ours, theirs in zip(earlier, later, strict=True)]
