"""From the sums over each level to the effects of absorbed factors, and what they leave.

Effects that were found with too large an error, beside what they leave, are corrected by the
effects on what they leave. Each such round has a table for every factor.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.elimination import Elimination
from lmfast.core.errors import listed
from lmfast.core.moments import Moments
from lmfast.core.numerics import EPSILON, AnyArray, FloatArray, IntArray, along, norm, unit_of
from lmfast.sources.chunk import Chunk
from lmfast.sources.effects import Absorbed, Effects, largest_first
from lmfast.sources.levels import LevelSums, Surveyed, Tables, Within
from lmfast.sources.passes import Summarise
from lmfast.sources.source import InMemory, Source

# The effects' error may be this share of what they leave. It enters robust errors in proportion,
# and all else squared.
_TOLERANCE = 2.5e-11
# A column of which they leave a smaller share is held to that one, and so to its rounding.
_LEAST_LEFT = 1e-6
_MOST_ROUNDS = 4


class Demeaned(NamedTuple):
    effects: Effects
    tables: Tables
    within: Moments  # of what they leave
    sizes: FloatArray  # for each member and column, of what is subtracted
    # Sizes whose rounding also covers the effects' error. In some of the rows, that error may be
    # all that is left of a column.
    sizes_in_parts: FloatArray


def demean(source: Source, survey: Surveyed) -> Demeaned:
    """Overwrites the survey's sums. Several factors need a source that is in memory."""
    weights = [sums[..., survey.columns].copy() for sums in survey.sums]
    nobs = [sums[..., survey.columns + 1].copy() for sums in survey.sums]
    layers = []
    if len(nobs) > 1 and nobs[0].any():
        assert isinstance(source, InMemory)
        layers = [
            _Layer(source.chunk, None if survey.alike else r, [counts[r] for counts in nobs])
            for r in range(len(nobs[0]))
        ]
    names = [wanted.name for wanted in source.request.absorb]
    effects = _structure(names, survey, nobs, weights, layers)
    return _Rounds(source, survey, effects, layers).run(survey.sums)


class _Layer:
    """The rows that count for one layer: how they link the levels, and the factors' effects."""

    def __init__(self, chunk: Chunk, response: int | None, nobs: list[FloatArray]) -> None:
        rows = chunk.rows if response is None else chunk.rows.response(response)
        self.codes, self.weights, self.nobs = [codes for codes, _ in chunk.factors], None, nobs
        if rows.may_skip:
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


def _structure(
    names: list[str],
    survey: Surveyed,
    nobs: list[FloatArray],
    weights: list[FloatArray],
    layers: list[_Layer],
) -> Effects:
    """All but the tables, and the effects on the constant if the factors leave those open."""
    components = {}
    if layers:
        remaining = _stacked([layer.remaining() for layer in layers])
        for pair in itertools.combinations(range(len(nobs)), 2):
            first, second = _stacked([layer.components(*pair) for layer in layers])
            components[pair] = first, second
    else:
        remaining = [np.where(counts == 1, 0, counts) for counts in nobs]
    on_one = [np.full_like(counts, f == 0) for f, counts in enumerate(nobs)]
    parts = zip(names, survey.keys, nobs, weights, remaining, on_one, strict=True)
    factors = tuple(Absorbed._make((*part, np.empty(0))) for part in parts)
    effects = Effects(survey.stats.moments, factors, components, survey.responses, np.empty(0))
    return effects._replace(between=_between(effects, survey))


def _between(effects: Effects, survey: Surveyed) -> FloatArray:
    plain = effects.plain
    means = plain.for_each(plain.y_part(plain.high)).reshape(-1, effects.responses)
    between = np.zeros((plain.size, len(survey.sums)))
    for f, factor in enumerate(effects.factors):
        sums = survey.sums[f][..., plain.predictors : survey.columns]
        sums = sums[0].T if survey.alike else sums[..., 0]
        gaps = sums - factor.weights * (means if len(means) == 1 else means[factor.groups]).T
        between[:, f] = effects.sum_by_member(factor, abs(gaps))
    return between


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


class _Round(NamedTuple):
    """The last two are in units of the columns' scales."""

    tables: list[FloatArray]  # the largest factor's first
    errors: FloatArray  # for each member and column
    size: float  # of the smaller factors' effects, at most


class _Rounds:
    def __init__(
        self, source: Source, survey: Surveyed, effects: Effects, layers: list[_Layer]
    ) -> None:
        self.source, self.survey, self.effects = source, survey, effects
        self.order = largest_first([factor.nobs for factor in effects.factors])
        self.factors = [effects.factors[f] for f in self.order]
        self.solvers = [  # none for a lone factor
            Elimination(
                [layer.codes[f] for f in self.order],
                layer.weights,
                [factor.weights[r] for factor in self.factors],
                source.request.options.get("threads"),
            )
            for r, layer in enumerate(layers)
        ]

    def run(self, sums: list[FloatArray]) -> Demeaned:
        plain, keys = self.effects.plain, self.survey.keys
        raw = plain.by_member(np.hypot(norm(plain.root, -2), plain.high * along(plain.weight**0.5)))
        root_weight = unit_of(plain.for_each(plain.weight))[:, None] ** 0.5
        sizes = raw / root_weight
        # A plain sum's rounding grows with the root of its length, unless its terms cancel.
        longest = max(factor.nobs.max(initial=0) for factor in self.factors)
        scales, noise = raw, EPSILON * (8 + min(longest, 1e8) ** 0.5)
        tables: Tables = []
        for attempt in range(_MOST_ROUNDS):
            found = self._solve([sums[f] for f in self.order], scales, noise, attempt == 0)
            tables = [*tables, *zip(self.order, found.tables, strict=True)]
            if attempt == 0:  # effects that all but cancel leave their own rounding
                sizes = sizes * max(1, found.size)
            within = self.source.read_again(Within(Summarise(), keys, tables)).moments
            lengths = within.by_member(norm(within.root, -2))
            needed = np.maximum(lengths, _LEAST_LEFT * raw) if attempt else _pivots(within)
            if ((errors := found.errors * scales) <= _TOLERANCE * needed).all():
                in_parts = np.maximum(sizes, errors / root_weight / EPSILON)
                return Demeaned(self._with_sums_of(tables), tables, within, sizes, in_parts)
            if self.solvers:
                _coarsen(found.tables)
            sums = self.source.read_again(Within(LevelSums(self.survey.alike), keys, tables))
            scales, noise = lengths, 2 * EPSILON
        names = listed(self.effects.names)
        raise ValueError(
            f"The effects of {names} could not be found accurately: their levels are "
            "too weakly linked, or the weights too uneven. Absorb fewer factors, or fit each "
            "well-connected part of the data alone."
        )

    def _solve(
        self, sums: list[FloatArray], scales: FloatArray, noise: float, is_first: bool
    ) -> _Round:
        if not self.solvers:
            sums[0] /= unit_of(self.factors[0].weights)[..., None]
            return _Round(sums, np.full(scales.shape, noise), 1)
        # Components show all that two factors leave open, unless a link has next to no weight.
        # Otherwise the effects on the constant show it.
        with_one = is_first and (len(sums) > 2 or any(one.is_weighted for one in self.solvers))
        scales = scales.reshape(-1, self.effects.responses, scales.shape[1])
        errors, root_groups, solutions = np.empty_like(scales), len(scales) ** 0.5, []
        groups = np.concatenate([factor.groups for factor in self.factors[1:]])
        for r, solver in enumerate(self.solvers):
            served = slice(None) if self.survey.alike else slice(r, r + 1)
            by_level = np.hstack([scales[:, r, :-1], scales[:, served, -1]])[groups]
            own = [table[r] for table in sums]
            solutions.append(solver.solve(own, by_level, noise * root_groups, groups, with_one))
            of_x, of_y = np.split(solutions[-1].errors, [scales.shape[2] - 1])
            errors[:, served, :-1], errors[:, served, -1] = of_x, of_y
        tables = _stacked([solution.effects for solution in solutions])
        if with_one:
            for factor, table in zip(self.factors, tables, strict=True):
                factor.on_one[:] = table[..., self.survey.columns]
        size = solutions[0].lengths.max() / root_groups
        return _Round(tables, errors.reshape(-1, scales.shape[2]), size)

    def _with_sums_of(self, tables: Tables) -> Effects:
        factors = []
        for f, factor in enumerate(self.effects.factors):
            rounds = (table[..., : self.survey.columns] for own, table in tables if own == f)
            factors.append(factor._replace(table=functools.reduce(np.add, rounds)))
        return self.effects._replace(factors=tuple(factors))
