"""A source whose rows are what some factors' effects leave of another's.

No copy of those rows is made: each pass subtracts the effects as it reads.
"""

import dataclasses
from typing import TypeVar

import numpy as np

from lmfast.core.errors import listed
from lmfast.core.frozen import lazy
from lmfast.core.moments import NOBS, Moments
from lmfast.core.numerics import AnyArray, IntArray, integers, unit_of
from lmfast.data.levels import Levels, recode
from lmfast.sources.chunk import Chunk
from lmfast.sources.demeaning import Demeaned, demean
from lmfast.sources.effects import Absorbed
from lmfast.sources.folds import Folded, Folds
from lmfast.sources.labelled import Labelled
from lmfast.sources.levels import LabelsOfLevels, Survey, Within
from lmfast.sources.passes import Pass
from lmfast.sources.source import InMemory, Source
from lmfast.sources.summary import Summary

T = TypeVar("T")


class Absorbing(Source):
    def __init__(self, inner: Source) -> None:
        self.inner, self.request = inner, inner.request
        names = [wanted.name for wanted in inner.request.absorb]
        inner.require_passes(2, "Absorbing a factor")
        if len(names) > 1 and not isinstance(inner, InMemory):
            raise ValueError(
                f"Absorbing several factors ({listed(names)}) needs all the rows in memory. "
                "Load them, or absorb the largest and put the others among the terms."
            )

    @lazy
    def _demeaned(self) -> Demeaned:
        survey = self.inner.reduce(Survey())
        self.inner.first = self.inner.styled(survey.stats)
        return demean(self.inner, survey)

    def unlabelled(self) -> IntArray | None:
        return self.inner.unlabelled()

    def reduce(self, work: Pass[T]) -> T:
        keys = [factor.keys for factor in self._demeaned.effects.factors]
        return self.inner.read_again(Within(work, keys, self._demeaned.tables))

    read_again = reduce

    def summarise(self) -> Summary:
        effects, within = self._demeaned.effects, self._demeaned.within
        within.mark_absorbed(effects.rank(), self._demeaned.sizes)
        return dataclasses.replace(self.inner.first, moments=within, effects=effects)

    def read_folds(self, folds: Folds) -> Folded:
        stats, largest = self.summarise(), self._demeaned.effects.largest
        factor = self._demeaned.effects.factors[largest]
        levels = np.flatnonzero(factor.nobs.any(axis=0))
        if folds.count is None:
            labels, work = self._labels_of_levels(largest, levels), _FoldsWithin(folds)
        else:
            labels = folds.deal(integers(np.bincount(factor.groups[levels])))
            if stats.keys is None and folds.count > len(levels) > 0:
                raise ValueError(
                    f"cv is {folds.count}, but folds keep each level of {factor.name!r} together, "
                    f"and there are only {len(levels)}."
                )
            by_level = np.full(len(factor.keys), -1)
            by_level[levels] = labels
            work = _FoldsWithin(Folds(None, 0), largest, by_level)
        folded = self.reduce(work)
        self._mark_folds(folded, factor, levels, labels)
        return folded._replace(stats=stats)

    def _labels_of_levels(self, f: int, levels: IntArray) -> AnyArray:
        found, factor = self.reduce(LabelsOfLevels(f)), self._demeaned.effects.factors[f]
        if len(found.owners) > len(levels):
            split = found.owners[np.flatnonzero(np.diff(found.owners) == 0)[0]]
            level = listed(column[split] for column in factor.keys.columns[1:])
            raise ValueError(
                f"cv puts the level {level} of {factor.name!r} in several folds, so held-out rows "
                "would help to fit their own effect. Give each level one fold, or pass a number."
            )
        return found.labels

    def _mark_folds(
        self, folded: Folded, factor: Absorbed, levels: IntArray, labels: AnyArray
    ) -> None:
        """A fold has its own levels' share of the rank, and of the rest a share for its rows."""
        folds, effects, sizes = folded.folds, self._demeaned.effects, self._demeaned.sizes_in_parts
        responses = 1 if folded.alike else effects.responses
        present = np.broadcast_to(factor.nobs[:, levels] > 0, (responses, len(levels)))
        owners = (responses * factor.groups[levels] + np.arange(responses)[:, None])[present]
        cells = Labelled(owners, np.broadcast_to(labels, present.shape)[present], None)
        own = np.bincount(folds.keys.places_of(cells.keys), minlength=len(folds.owners))
        for_each = effects.plain.for_each
        others = for_each(effects.rank() - effects.sum_by_member(factor, factor.nobs > 0))
        per_row = (others / unit_of(for_each(effects.plain.count(NOBS))))[folds.owners]
        if isinstance(folds.values, Moments):
            ranks = own + per_row * folds.values.data[NOBS]
            folds.values.mark_absorbed(ranks, sizes[folds.owners])
        else:
            for fold, count, share in zip(folds.values, own, per_row, strict=True):
                fold.mark_absorbed(count + share * fold.count(NOBS), sizes)


@dataclasses.dataclass
class _FoldsWithin:
    """Perhaps with each row in the fold of its level of one factor."""

    folds: Folds
    factor: int = 0
    by_level: IntArray | None = None

    def on(self, chunk: Chunk) -> Folded:
        if self.by_level is not None:
            codes = recode(chunk.factors[self.factor].codes, self.by_level)
            chunk = chunk._replace(
                labels=Levels(codes, np.arange(self.by_level.max(initial=0) + 1))
            )
        return self.folds.on(chunk._replace(owners=None))  # it numbers the members itself

    def merge(self, earlier: Folded, later: Folded) -> Folded:
        return self.folds.merge(earlier, later)
