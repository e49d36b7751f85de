"""The passes over the levels of absorbed factors."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.memory import check_memory
from lmfast.core.numerics import FloatArray, IntArray, lined_zeros
from lmfast.data.absorbed import RowLevels
from lmfast.data.cells import padded
from lmfast.data.design import plain_design
from lmfast.data.keys import Keys, count_responses
from lmfast.data.levels import recode
from lmfast.sources.chunk import Chunk
from lmfast.sources.labelled import ByLabel, Labelled, merged_sums
from lmfast.sources.passes import Pass, Summarise
from lmfast.sources.source import refuse_other_rows
from lmfast.sources.summary import Summary

T = TypeVar("T")
# Effects that are subtracted in turn, each with its factor's place.
Tables = Sequence[tuple[int, FloatArray]]


def _sum_levels(chunk: Chunk, alike: bool) -> list[FloatArray]:
    """For each factor, layer and level: the sums of the weighted columns, weights and repeats."""
    rows, responses = chunk.rows, count_responses(chunk.rows.responses)
    cells, layers = chunk.runs(), 1 if alike else responses
    columns = len(rows.design.names) + responses // layers
    if not alike:
        cells = cells.for_each_response()
    elif responses > 1:  # all but the last pass for predictors
        whole = cells.rows.but(design=plain_design(columns - 1, 0), responses=None)
        cells = cells._replace(rows=whole)
    shapes = [(layers, len(keys), padded(columns + 2)) for _, keys in chunk.factors]
    check_memory(3 * sum(np.prod(shape, dtype=float) for shape in shapes), "The absorbed effects")
    sums = [lined_zeros(shape) for shape in shapes]
    _lmcore.sum_levels(
        cells, None, [(f.codes, s) for f, s in zip(chunk.factors, sums, strict=True)]
    )
    return sums


class Surveyed(NamedTuple):
    stats: Summary
    keys: list[Keys]
    sums: list[FloatArray]
    alike: bool

    @property
    def responses(self) -> int:
        keys = self.stats.keys
        return 1 if keys is None else count_responses(keys.responses)

    @property
    def columns(self) -> int:
        """Of a layer's sums, before the weights."""
        return self.stats.moments.predictors + (self.responses if self.alike else 1)


def renumbered(keys: Keys, groups: IntArray) -> Keys:
    """With the number of each level's group replaced by its entry in ``groups``."""
    return Keys(keys.kind, keys.names, (groups[keys.columns[0]], *keys.columns[1:]))


class Survey:
    """The statistics of the rows as they are, and each factor's levels and sums."""

    def on(self, chunk: Chunk) -> Surveyed:
        stats, alike = Summarise().on(chunk), chunk.responses_are_alike()
        return Surveyed(
            stats, [keys for _, keys in chunk.factors], _sum_levels(chunk, alike), alike
        )

    def merge(self, earlier: Surveyed, later: Surveyed) -> Surveyed:
        stats, sides = earlier.stats + later.stats, []
        for part in earlier, later:
            keys = part.keys
            if stats.groups is not None and part.stats.groups is not None:
                places = stats.groups.places_of(part.stats.groups)
                keys = [renumbered(one, places) for one in keys]
            sides.append(zip(keys, (sums.swapaxes(0, 1) for sums in part.sums), strict=True))
        both = [merged_sums(*ours, *theirs) for ours, theirs in zip(*sides, strict=True)]
        sums = [np.ascontiguousarray(values.swapaxes(0, 1)) for _, values in both]
        return Surveyed(stats, [keys for keys, _ in both], sums, earlier.alike)


class LevelSums:
    """The sums again, for a pass ``Within``."""

    def __init__(self, alike: bool) -> None:
        self.alike = alike

    def on(self, chunk: Chunk) -> list[FloatArray]:
        return _sum_levels(chunk, self.alike)

    def merge(self, earlier: list[FloatArray], later: list[FloatArray]) -> list[FloatArray]:
        return [ours + theirs for ours, theirs in zip(earlier, later, strict=True)]


class Within(Generic[T]):
    """A pass on what the effects leave of the rows. Their levels are numbered by the ``keys`` of
    all the chunks."""

    def __init__(self, work: Pass[T], keys: Sequence[Keys], tables: Tables) -> None:
        self.work, self.keys, self.tables = work, keys, tables

    def on(self, chunk: Chunk) -> T:
        if chunk.number is not None:
            pairs = zip(chunk.factors, self.keys, strict=True)
            chunk = chunk._replace(factors=tuple(among(*pair, chunk.owners) for pair in pairs))
        effects = tuple((chunk.factors[f].codes, table) for f, table in self.tables)
        rows = chunk.rows.but(effects=effects, rounds=len(effects) // len(self.keys))
        return self.work.on(chunk._replace(rows=rows))

    def merge(self, earlier: T, later: T) -> T:
        return self.work.merge(earlier, later)


def among(own: RowLevels, keys: Keys, owners: IntArray | None) -> RowLevels:
    """A chunk's levels, by their places among those of all the chunks."""
    codes = recode(
        own.codes, keys.places_of(own.keys if owners is None else renumbered(own.keys, owners))
    )
    if ((codes < 0) & (own.codes >= 0)).any():
        refuse_other_rows()
    return RowLevels(codes, keys)


class LabelsOfLevels(ByLabel):
    """For a pass ``Within``: the least and the greatest label among each level's rows that count.
    The levels are the owners, and one that comes once lies within one fold."""

    def __init__(self, factor: int) -> None:
        self.factor = factor

    def on(self, chunk: Chunk) -> Labelled:
        assert chunk.labels is not None
        (levels, keys), (labels, values) = chunk.factors[self.factor], chunk.labels
        counts = (levels >= 0) & (labels >= 0)
        if chunk.rows.may_skip:
            counts &= chunk.counts_for_any()
        levels, labels = levels[counts], labels[counts]
        ends = np.full((len(keys), 2), [len(values), -1])
        np.minimum.at(ends[:, 0], levels, labels)
        np.maximum.at(ends[:, 1], levels, labels)
        kept = np.column_stack([ends[:, 0] <= ends[:, 1], ends[:, 0] < ends[:, 1]])
        return Labelled(np.nonzero(kept)[0], values[ends[kept]], np.zeros((kept.sum(), 0)))
