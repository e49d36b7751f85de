"""The pass that reduces each fold of each member to its moments."""

import dataclasses
import functools
import operator
from typing import NamedTuple

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.moments import DROPPED, Moments
from lmfast.core.numerics import AnyArray, IntArray, integers
from lmfast.data.cells import Cells, bounds_of, ranges
from lmfast.sources.chunk import Chunk
from lmfast.sources.labelled import Labelled, moments_by_label
from lmfast.sources.passes import Summarise
from lmfast.sources.reduction import moments_in_turn, moments_of
from lmfast.sources.summary import Summary
from lmfast.sources.wide import are_wide, pooled, stacked, standalone


class Folded(NamedTuple):
    """If the members are ``alike`` in their rows, one owner stands for them all."""

    stats: Summary
    folds: Labelled
    rows: IntArray  # how many each owner had to put in folds
    alike: bool


def _stats(chunk: Chunk, members: Cells, folds: Labelled) -> Summary:
    """The sum of the folds', where that is quicker than reading the rows again."""
    rows, values = chunk.rows, folds.values
    wide = chunk.groups is None and rows.count <= len(rows.design.names)
    if wide or rows.responses is not None or not len(folds.labels):
        return Summarise().on(chunk)
    if not isinstance(values, Moments):
        if values[0].depth < values[0].columns:  # each sum would copy all the rows so far
            return Summarise().on(chunk)
        total = functools.reduce(operator.add, values)
        if rows.drop:  # the rows that do not count add only to the number dropped
            total = total + moments_of(rows.take(np.flatnonzero(~rows.counts())))
    elif members.lengths.sum() == rows.count:
        counts = integers(np.bincount(folds.owners, minlength=len(members.starts)))
        total = Moments(values.predictors, values.depth, len(counts), threads=rows.threads)
        _lmcore.sum_folds(values, bounds_of(counts)[:-1], counts, total)
    else:
        return Summarise().on(chunk)
    return Summary(total, rows.design, rows.weighting, chunk.keys)


def _can_share_a_root(chunk: Chunk, count: int) -> bool:
    """With so many rows that count."""
    rows = chunk.rows
    complete = rows.responses is None or count == rows.count
    return complete and 0 < count <= len(rows.design.names)


def _within_one_root(chunk: Chunk, cells: Cells, labels: AnyArray) -> Folded:
    """Wide folds' roots are rows of the whole's, so that together they take one copy."""
    rows, count = chunk.rows, cells.rows.count
    total, parts = stacked(moments_in_turn(cells), count)
    if rows.drop and count < rows.count:
        total.data[DROPPED] = moments_of(rows.take(np.flatnonzero(~rows.counts()))).data[DROPPED]
    stats = Summary(total, rows.design, rows.weighting, chunk.keys)
    folds = Labelled(cells.owners, labels, np.array(parts, object))
    return Folded(stats, folds, integers([count]), True)


def _listed(folds: Labelled) -> Labelled:
    """With each fold's moments in a list, so that a merge only collects them."""
    lists = np.empty(len(folds.values), object)
    for i, moments in enumerate(folds.values):
        lists[i] = [moments]
    return folds._replace(values=lists)


def _merged_alike(earlier: Folded, later: Folded, ours: Labelled, theirs: Labelled) -> Folded:
    """With their folds given apart. While the rows are wide, those stay within one root."""
    stats, rows = earlier.stats + later.stats, earlier.rows + later.rows
    folds = _listed(ours).merged(_listed(theirs))
    parts = [*ours.values, *theirs.values]
    if not parts or not are_wide(parts):
        sums = [functools.reduce(operator.add, map(standalone, some)) for some in folds.values]
        return Folded(stats, folds._replace(values=np.array(sums, object)), rows, True)
    dropped = stats.moments.data[DROPPED]
    stats = dataclasses.replace(stats, moments=parts[0])  # which frees the sum's root
    total, within = stacked(map(pooled, folds.values), sum(part.depth + 1 for part in parts))
    total.data[DROPPED] = dropped
    folds = folds._replace(values=np.array(within, object))
    return Folded(dataclasses.replace(stats, moments=total), folds, rows, True)


class Folds:
    """The folds are the rows' labels, or else ``count`` that are dealt at random."""

    def __init__(self, count: int | None, seed: int) -> None:
        self.count, self.seed = count, seed

    def on(self, chunk: Chunk) -> Folded:
        if alike := chunk.groups is None and chunk.responses_are_alike():
            rows = chunk.rows.take(chunk.rows.usable()).but(drop=False)
            members = Cells.of_all(rows)
        else:
            members = chunk.cells().counted()
        if self.count is None:
            assert chunk.labels is not None
            cells, codes = members.split(chunk.labels.codes)
            labels = chunk.labels.values[codes]
        else:
            cells, labels = self._dealt(members, self.count, chunk.number)
        if alike and _can_share_a_root(chunk, members.rows.count):
            return _within_one_root(chunk, cells, labels)
        folds = moments_by_label(cells, labels, alike)
        return Folded(_stats(chunk, members, folds), folds, members.lengths, alike)

    def _deals(self, lengths: IntArray, chunk: int | None) -> tuple[list[AnyArray], IntArray]:
        """One for each distinct length, since a deal depends on that and the seed alone; and each
        item's place in them all."""
        distinct, kinds = np.unique(lengths, return_inverse=True)
        deck = np.arange(min(self.count or 1, lengths.max(initial=1)))
        # A narrow type is shuffled in cache, and sorted by radix.
        deck = deck.astype(np.min_scalar_type(deck[-1]))
        deals = [np.tile(deck, n // len(deck) + 1)[:n] for n in distinct.tolist()]
        for deal in deals:
            np.random.default_rng([self.seed, chunk] if chunk else self.seed).shuffle(deal)
        return deals, ranges(bounds_of(distinct)[kinds], lengths)

    def deal(self, lengths: IntArray) -> IntArray:
        """The folds of so many items of each member, in turn."""
        deals, items = self._deals(lengths, None)
        return np.concatenate([integers([]), *deals])[items]

    def _dealt(self, members: Cells, count: int, chunk: int | None) -> tuple[Cells, IntArray]:
        deals, items = self._deals(lengths := members.lengths, chunk)
        orders = [np.argsort(deal, kind="stable") for deal in deals]
        places = np.concatenate([integers([]), *orders])[items]
        places += members.starts.repeat(lengths)

        folds = np.minimum(lengths, count)
        parents, labels = np.arange(len(lengths)).repeat(folds), ranges(0 * folds, folds)
        sizes = (lengths[parents] - labels - 1) // count + 1
        return members.take(parents).of_places(places, sizes), labels

    def merge(self, earlier: Folded, later: Folded) -> Folded:
        if earlier.alike:
            rows = np.array([earlier.rows, later.rows])
            return _merged_alike(earlier, later, *self._dealt_on(earlier.folds, later.folds, rows))
        stats = earlier.stats + later.stats
        parts, rows = [], np.zeros((2, stats.members), np.int64)
        for part, own_rows in zip((earlier, later), rows, strict=True):
            places = stats.places_of(part.stats)
            parts.append(part.folds._replace(owners=places[part.folds.owners]))
            own_rows[places] = part.rows
        ours, theirs = self._dealt_on(parts[0], parts[1], rows)
        return Folded(stats, ours.merged(theirs), rows.sum(axis=0), False)

    def _dealt_on(
        self, ours: Labelled, theirs: Labelled, rows: IntArray
    ) -> tuple[Labelled, Labelled]:
        """Both, relabelled so that the folds stay even however the rows are cut. Those that are a
        row ahead come first, and the deal goes on from the first that is behind."""
        if self.count is None:
            return ours, theirs
        count = min(self.count, int(rows.sum(axis=0).max(initial=0)) + 1)
        random = np.random.default_rng([self.seed, *rows.sum(axis=1).tolist()])
        ahead = rows[0] % count
        is_behind = np.arange(count) >= ahead[:, None]
        shuffled = np.argsort(random.random(is_behind.shape) + is_behind, axis=1)
        return (
            ours._replace(labels=integers(shuffled[ours.owners, ours.labels])),
            theirs._replace(labels=(theirs.labels + ahead[theirs.owners]) % count),
        )
