"""A source whose rows are what some factors' effects leave of another's.

No copy of those rows is made: each pass subtracts the effects as it reads. Effects that were found
with too large an error, beside what they leave, are corrected by the effects on what they leave.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.elimination import Elimination
from lmfast.core.errors import listed
from lmfast.core.moments import NOBS, Moments
from lmfast.core.numerics import (
    EPSILON,
    AnyArray,
    FloatArray,
    IntArray,
    along,
    integers,
    norm,
    unit_of,
)
from lmfast.data.keys import Levels, recode
from lmfast.sources.chunk import Chunk
from lmfast.sources.effects import Absorbed, Effects
from lmfast.sources.folds import Folded, Folds
from lmfast.sources.labelled import Labelled
from lmfast.sources.levels import LabelsOfLevels, LevelSums, Survey, Surveyed, Within
from lmfast.sources.passes import Pass, Summarise
from lmfast.sources.source import InMemory, Source
from lmfast.sources.summary import Summary

T = TypeVar("T")

# The effects' error may be this share of what they leave. It enters robust errors in proportion,
# and all else squared.
_TOLERANCE = 2.5e-11
# A column of which they leave a smaller share is held to that one, and so to its rounding.
_LEAST_LEFT = 1e-6
_MOST_ROUNDS = 4


class _Layer:
    """The rows that count for one layer: how they link the levels, and the factors' effects."""

    def __init__(self, chunk: Chunk, response: int | None, nobs: list[FloatArray]) -> None:
        rows = chunk.rows if response is None else chunk.rows.response(response)
        self.codes, self.weights, self.nobs = [codes for codes, _ in chunk.factors], None, nobs
        if rows.drop or rows.weighting:
            self.weights = rows.total_weights()
            self.codes = [np.where(self.weights > 0, codes, -1) for codes in self.codes]

    def components(self, i: int, j: int) -> tuple[IntArray, IntArray]:
        labels = {f: np.zeros(len(self.nobs[f]), np.int64) for f in (i, j)}
        a, b = (i, j) if len(labels[i]) >= len(labels[j]) else (j, i)
        if used := int(np.count_nonzero(self.nobs[b])):
            _lmcore.connect(self.codes[a], self.codes[b], used, labels[a], labels[b])
        return labels[i], labels[j]

    def remaining(self) -> list[FloatArray]:
        counts = [nobs.copy() for nobs in self.nobs]
        if any((nobs == 1).any() for nobs in counts):
            tables = (nobs[None, :, None] for nobs in counts)
            _lmcore.drop_singletons(list(zip(self.codes, tables, strict=True)))
        return counts


def _stacked(layers: Sequence[Sequence[AnyArray]]) -> list[AnyArray]:
    """From each layer's array for each factor, to each factor's array with an axis of layers."""
    if len(layers) == 1:
        return [array[None] for array in layers[0]]
    return [np.stack(arrays) for arrays in zip(*layers, strict=True)]


def _pivots(moments: Moments) -> FloatArray:
    """For each member, the length of what the earlier columns leave of each."""
    p = moments.predictors
    if moments.depth <= p:
        return np.zeros((moments.size, p + 1))
    root = moments.expanded().root
    return np.atleast_2d(abs(root.diagonal(0, -2, -1)))


def _coarsen(tables: list[FloatArray]) -> None:
    """Rounds each column's effects to one grid, so that their sums over the factors are exact. The
    next round restores the rest."""
    largest = np.max([abs(table).max(axis=1, initial=0) for table in tables], axis=0)
    shift = np.ldexp(1.5, np.minimum(np.frexp(largest)[1] + 8, 1022))[:, None]
    for table in tables:
        table += shift
        table -= shift


class Absorbing(Source):
    def __init__(self, inner: Source) -> None:
        self.inner, self.request = inner, inner.request
        self.names = [wanted.name for wanted in inner.request.absorb]
        inner.require_passes(2, "Absorbing a factor")
        if len(self.names) > 1 and not isinstance(inner, InMemory):
            raise ValueError(
                f"Absorbing several factors ({listed(self.names)}) needs all the rows in memory. "
                "Load them, or absorb the largest and put the others among the terms."
            )
        self.solvers: list[Elimination] = []  # for each layer, if there are several factors
        self.tables: list[tuple[int, FloatArray]] = []

    def unlabelled(self) -> IntArray | None:
        return self.inner.unlabelled()

    def reduce(self, work: Pass[T]) -> T:
        return self.inner.read_again(Within(work, self.keys, self.tables))

    read_again = reduce

    def summarise(self) -> Summary:
        survey = self.inner.reduce(Survey())
        self.inner.first = stats = self.inner.styled(survey.stats)
        self.keys, self.alike = survey.keys, survey.alike
        self.effects = self._structure(survey)
        within = self._find_effects(survey.sums)
        self.effects = self._with_tables()
        within.mark_absorbed(self.effects.rank(), self.sizes)
        return dataclasses.replace(stats, moments=within, effects=self.effects)

    def _structure(self, survey: Surveyed) -> Effects:
        """With no effects yet."""
        stats = survey.stats
        responses = 1 if stats.keys is None else len(stats.keys.responses or (None,))
        self.columns = stats.moments.predictors + (responses if survey.alike else 1)
        weights = [sums[..., self.columns].copy() for sums in survey.sums]
        nobs = [sums[..., self.columns + 1].copy() for sums in survey.sums]
        self.order = sorted(range(len(nobs)), key=lambda f: -np.count_nonzero(nobs[f].any(axis=0)))
        if len(nobs) > 1 and nobs[0].any():
            remaining, components = self._link(nobs, weights)
        else:
            remaining, components = [counts * (counts != 1) for counts in nobs], {}
        parts = zip(self.names, survey.keys, nobs, weights, remaining, strict=True)
        factors = tuple(Absorbed(*part, np.zeros_like(part[2]), np.empty(0)) for part in parts)
        factors[0].on_one[:] = 1
        effects = Effects(stats.moments, factors, components, responses, np.empty(0))
        return effects._replace(between=self._between(effects, survey.sums))

    def _link(
        self, nobs: list[FloatArray], weights: list[FloatArray]
    ) -> tuple[list[FloatArray], dict[tuple[int, int], tuple[IntArray, IntArray]]]:
        """Makes each layer's solver. Returns the levels' counts without the singletons, and the
        connected components of each pair of factors."""
        assert isinstance(self.inner, InMemory)
        pairs, remaining, labels = list(itertools.combinations(range(len(nobs)), 2)), [], []
        for r in range(len(nobs[0])):
            layer = _Layer(self.inner.chunk, None if self.alike else r, [n[r] for n in nobs])
            remaining.append(layer.remaining())
            labels.append([layer.components(*pair) for pair in pairs])
            codes, totals = (
                [layer.codes[f] for f in self.order],
                [weights[f][r] for f in self.order],
            )
            threads = self.request.options.get("threads")
            self.solvers.append(Elimination(codes, layer.weights, totals, threads))
        components = {}
        for pair, layers in zip(pairs, zip(*labels, strict=True), strict=True):
            first, second = _stacked(layers)
            components[pair] = first, second
        return _stacked(remaining), components

    def _between(self, effects: Effects, sums: list[FloatArray]) -> FloatArray:
        plain, p = effects.plain, effects.plain.predictors
        means = plain.for_each(plain.y_part(plain.high)).reshape(-1, effects.responses)
        between = np.zeros((plain.size, len(sums)))
        for f, factor in enumerate(effects.factors):
            own = sums[f][..., p : self.columns]
            own = own[0].T if self.alike else own[..., 0]
            gaps = abs(own - factor.weights * means[factor.groups].T)
            between[:, f] = effects.sum_by_member(factor, gaps)
        return between

    def _find_effects(self, sums: list[FloatArray]) -> Moments:
        """Returns the moments of what they leave."""
        plain = self.effects.plain
        raw = plain.by_member(np.hypot(norm(plain.root, -2), plain.high * along(plain.weight**0.5)))
        self.sizes = raw / unit_of(plain.for_each(plain.weight))[:, None] ** 0.5
        # A plain sum's rounding grows with the root of its length, unless its terms cancel.
        longest = max(factor.nobs.max(initial=0) for factor in self.effects.factors)
        scales, noise = raw, EPSILON * (8 + min(longest, 1e8) ** 0.5)
        for attempt in range(_MOST_ROUNDS):
            error = self._add_effects(sums, scales, noise) * scales
            within = self.reduce(Summarise()).moments
            lengths = within.by_member(norm(within.root, -2))
            needed = np.maximum(lengths, _LEAST_LEFT * raw) if attempt else _pivots(within)
            if (error <= _TOLERANCE * needed).all():
                return within
            if self.solvers:
                _coarsen([table for _, table in self.tables[-len(self.names) :]])
            sums, scales, noise = self.reduce(LevelSums(self.alike)), lengths, 2 * EPSILON
        raise ValueError(
            f"The effects of {listed(self.names)} could not be found accurately: their levels are "
            "too weakly linked, or the weights too uneven. Absorb fewer factors, or fit each "
            "well-connected part of the data alone."
        )

    def _add_effects(self, sums: list[FloatArray], scales: FloatArray, noise: float) -> FloatArray:
        """Adds a round of tables. Returns their error in each column of each member, in units of
        its ``scales``."""
        sums = [sums[f] for f in self.order]
        if self.solvers:
            tables, error = self._eliminate(sums, scales, noise)
        else:
            tables, error = sums, np.full(scales.shape, noise)
            tables[0] /= unit_of(self.effects.factors[self.order[0]].weights)[..., None]
        self.tables = [*self.tables, *zip(self.order, tables, strict=True)]
        return error

    def _eliminate(
        self, sums: list[FloatArray], scales: FloatArray, noise: float
    ) -> tuple[list[FloatArray], FloatArray]:
        """The tables of several factors, and their error."""
        factors, is_first = [self.effects.factors[f] for f in self.order], not self.tables
        # Components show all that two factors leave open, unless a link has next to no weight.
        # Otherwise the effects on the constant show it.
        with_one = is_first and (len(factors) > 2 or any(one.is_weighted for one in self.solvers))
        scales = scales.reshape(-1, self.effects.responses, scales.shape[1])
        error, spread, found = np.empty_like(scales), len(scales) ** 0.5, []
        groups = np.concatenate([factor.groups for factor in factors[1:]])
        for r, solver in enumerate(self.solvers):
            served = slice(None) if self.alike else slice(r, r + 1)
            by_level = np.hstack([scales[:, r, :-1], scales[:, served, -1]])[groups]
            solution = solver.solve(
                [own[r] for own in sums], by_level, noise * spread, groups, with_one
            )
            found.append(solution.effects)
            of_x, of_y = np.split(solution.errors, [scales.shape[2] - 1])
            error[:, served, :-1], error[:, served, -1] = of_x, of_y
            if is_first and r == 0:  # effects that all but cancel leave their own rounding
                self.sizes = self.sizes * max(1, solution.lengths.max() / spread)
        tables = _stacked(found)
        if with_one:
            for factor, table in zip(factors, tables, strict=True):
                factor.on_one[:] = table[..., self.columns]
        return tables, error.reshape(-1, scales.shape[2])

    def _with_tables(self) -> Effects:
        """The sums of the rounds."""
        factors = []
        for f, factor in enumerate(self.effects.factors):
            rounds = (table[..., : self.columns] for own, table in self.tables if own == f)
            factors.append(factor._replace(table=functools.reduce(np.add, rounds)))
        return self.effects._replace(factors=tuple(factors))

    def read_folds(self, folds: Folds) -> Folded:
        stats, largest = self.summarise(), self.effects.largest
        factor = self.effects.factors[largest]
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
        found, factor = self.reduce(LabelsOfLevels(f)), self.effects.factors[f]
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
        folds, effects = folded.folds, self.effects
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
            folds.values.mark_absorbed(ranks, self.sizes[folds.owners])
        else:
            for fold, count, share in zip(folds.values, own, per_row, strict=True):
                fold.mark_absorbed(count + share * fold.count(NOBS), self.sizes)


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
