"""What is kept of absorbed factors, beside the moments of what they leave."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lmfast.core.moments import NOBS, Moments
from lmfast.core.numerics import AnyArray, BoolArray, FloatArray, IntArray, PerMember, integers
from lmfast.data.cells import ranges
from lmfast.data.keys import Keys
from lmfast.data.levels import as_they_appear

LEAST_MISFIT = 1e-6  # of the effects on 1, which are of that order
BY_LEVEL = "nobs", "weights", "remaining", "on_one"


class Absorbed(NamedTuple):
    """One factor. Its arrays have a *layer* for each response if those have rows or weights of
    their own, and else one for them all. Then they have an entry for each level of each group."""

    name: str
    keys: Keys  # sorted: the number of the level's group, and then its parts
    nobs: FloatArray
    weights: FloatArray
    remaining: FloatArray  # of `nobs`, once the singletons are out
    # Effects on the constant 1, chosen at random among all that fit it. The rows determine the sum
    # of some levels' effects only if these add up to 1.
    on_one: FloatArray
    table: FloatArray  # the effects on the predictors, and then on the layer's responses

    @property
    def groups(self) -> IntArray:
        return self.keys.columns[0]

    @property
    def parts(self) -> tuple[str, ...]:
        """The names of the keys that it crosses."""
        return self.keys.names[1:]

    def runs(self, groups: IntArray) -> tuple[IntArray, IntArray]:
        """Where these groups' levels start, and how many they are."""
        starts = self.groups.searchsorted(groups)
        return starts, self.groups.searchsorted(groups, "right") - starts


def largest_first(nobs: Sequence[FloatArray]) -> list[int]:
    """The factors' places, by the number of their levels that have rows in any layer."""
    if len(nobs) == 1:
        return [0]
    return sorted(range(len(nobs)), key=lambda f: -np.count_nonzero(nobs[f].any(axis=0)))


def are_first(labels: IntArray, factor: Absorbed) -> BoolArray:
    """For each layer and level: whether it has rows, and is its connected component's first."""
    flags = np.zeros(labels.shape, bool)
    for own, nobs, out in zip(labels, factor.nobs, flags, strict=True):
        levels = np.flatnonzero(nobs)
        firsts = np.full(own.max(initial=0) + 1, len(own))
        np.minimum.at(firsts, own[levels], levels)
        out[firsts[firsts < len(own)]] = True
    return flags


class Effects(NamedTuple):
    """Groups and responses are numbered as they first appear among the members."""

    plain: Moments  # of the rows as they were given
    factors: tuple[Absorbed, ...]  # in the order given
    # For each pair of factors, a label for each of their levels' connected components.
    components: dict[tuple[int, int], tuple[IntArray, IntArray]]
    responses: int
    # For each member and factor: the absolute sums of the centred response in each level, added up.
    # It tells apart two factors that have the same levels and counts.
    between: FloatArray
    # Each member's place among the pairs of a group and a response. None if they are all, in turn.
    places: IntArray | None = None

    @property
    def members(self) -> IntArray:
        """Their places among those pairs."""
        return np.arange(self.plain.size) if self.places is None else self.places

    @property
    def groups(self) -> int:
        return int(self.members.max(initial=-1)) // self.responses + 1

    @property
    def names(self) -> list[str]:
        return [factor.name for factor in self.factors]

    @property
    def formula(self) -> str:
        return " | " + " + ".join(self.names)

    @property
    def largest(self) -> int:
        """The place of the factor with the most levels."""
        return largest_first([factor.nobs for factor in self.factors])[0]

    def sum_by_member(self, factor: Absorbed, values: AnyArray) -> PerMember:
        """Of values for each layer and level."""
        if not self.plain.shape:
            return values.sum(dtype=float)
        groups = self.groups
        places = len(values) * factor.groups + np.arange(len(values))[:, None]
        sums = np.bincount(places.ravel(), values.ravel(), groups * len(values))
        each = np.broadcast_to(sums.reshape(groups, len(values)), (groups, self.responses))
        return each.ravel()[self.members]

    @property
    def n_singletons(self) -> PerMember:
        first = self.factors[0]
        return self.sum_by_member(first, first.nobs - first.remaining)

    def count_levels(self, factor: Absorbed) -> PerMember:
        return self.sum_by_member(factor, factor.nobs > 0)

    def count_components(self, i: int, j: int) -> PerMember:
        sides = zip(self.components[i, j], (self.factors[i], self.factors[j]), strict=True)
        labels, smaller = min(sides, key=lambda side: side[0].size)
        return self.sum_by_member(smaller, are_first(labels, smaller))

    def rank(self) -> PerMember:
        """Two factors' dummies have one relation for each connected component. Those of the pairs
        in any tree are independent, so the tree with the most (by Prim's method) gives a bound."""
        count = len(self.factors)
        if count == 1:
            return self.count_levels(self.factors[0])
        shared = np.zeros((count, count, self.plain.size))
        for i, j in self.components:
            shared[i, j] = shared[j, i] = self.count_components(i, j)

        rank = np.ravel(sum(map(self.count_levels, self.factors)))
        members, best = np.arange(len(rank)), shared[0].copy()
        best[0] = -1
        for _ in range(count - 1):
            joining = best.argmax(axis=0)
            rank = rank - best[joining, members]
            best = np.where(best < 0, -1, np.maximum(best, shared[joining, :, members].T))
            best[joining, members] = -1
        return np.minimum(rank.reshape(self.plain.shape), self.plain.count(NOBS))[()]

    def select(self, predictors: Sequence[int]) -> "Effects":
        responses = range(self.plain.predictors, self.factors[0].table.shape[2])
        columns = integers([*predictors, *responses])
        factors = tuple(one._replace(table=one.table.take(columns, 2)) for one in self.factors)
        return self._replace(plain=self.plain.select(predictors), factors=factors)

    def take(self, index: int | IntArray) -> "Effects":
        """A copy of what one member needs, or a smaller batch."""
        plain = self.plain.at(index)
        places = np.atleast_1d(index if self.places is None else self.places[index])
        groups, responses = np.divmod(places, self.responses)
        own_groups, first_groups = as_they_appear(groups)
        own_responses, first_responses = as_they_appear(responses)
        groups, responses = groups[first_groups], responses[first_responses]
        layers, columns = integers([0]), np.arange(plain.predictors + 1)
        if len(responses) and len(self.factors[0].nobs) > 1:
            layers = responses
        elif len(responses):
            columns = np.append(columns[:-1], plain.predictors + responses)

        factors, kept = [], []
        for factor in self.factors:
            starts, lengths = factor.runs(groups)
            levels = ranges(starts, lengths)
            parts = np.arange(len(groups)).repeat(lengths), *factor.keys.take(levels).columns[1:]
            kept.append(np.ix_(layers, levels))
            by_level = (getattr(factor, name)[kept[-1]] for name in BY_LEVEL)
            table = factor.table[np.ix_(layers, levels, columns)]
            keys = Keys("key", factor.keys.names, parts)
            factors.append(Absorbed._make((factor.name, keys, *by_level, table)))
        components = {
            (i, j): _renumbered(first[kept[i]], second[kept[j]])
            for (i, j), (first, second) in self.components.items()
        }
        count = max(len(responses), 1)
        between, places = np.atleast_2d(self.between[index]), count * own_groups + own_responses
        return Effects(plain, tuple(factors), components, count, between, places)

    def on_responses(self, factor: Absorbed) -> FloatArray:
        """Responses × levels."""
        own = factor.table[:, :, self.plain.predictors :]
        return own[:, :, 0] if len(own) > 1 else own[0].T

    def on_predictors(self, factor: Absorbed, vectors: FloatArray) -> FloatArray:
        """Responses × levels: the effects on each member's own combination of the predictors."""
        p, levels = self.plain.predictors, len(factor.keys)
        grid = np.zeros((self.groups, self.responses, p))
        grid[np.divmod(self.members, self.responses)] = vectors
        tables = np.broadcast_to(factor.table[:, :, :p], (self.responses, levels, p))
        if len(grid) == 1:
            products: FloatArray = np.einsum("rlp,rp->rl", tables, grid[0])
            return products
        pairs = zip(tables, grid.swapaxes(0, 1), strict=True)
        return np.stack([np.einsum("lp,lp->l", x, own[factor.groups]) for x, own in pairs])

    def beside(self, slopes: FloatArray) -> list[FloatArray]:
        """For each factor, responses × levels: the effects in the model with these slopes."""
        return self.rebased(
            [self.on_responses(one) - self.on_predictors(one, slopes) for one in self.factors]
        )

    def rebased(self, values: list[FloatArray]) -> list[FloatArray]:
        """Shifts them in place, so that every factor but the first has 0 for its first level in
        each component of those two."""
        for (i, j), labels in self.components.items():
            if i == 0:
                layers, firsts = np.nonzero(
                    np.broadcast_to(are_first(labels[1], self.factors[j]), values[j].shape)
                )
                ours, theirs = (
                    np.broadcast_to(one, (self.responses, one.shape[1])) for one in labels
                )
                bases = np.zeros((self.responses, len(ours.T) + len(theirs.T)))
                bases[layers, theirs[layers, firsts]] = values[j][layers, firsts]
                values[0] += np.take_along_axis(bases, ours, 1)
                values[j] -= np.take_along_axis(bases, theirs, 1)
        return values


def _renumbered(first: IntArray, second: IntArray) -> tuple[IntArray, IntArray]:
    """Labels that are less than the number of levels of both factors together."""
    both = np.hstack([first, second])
    for layer in both:
        layer[:] = np.unique(layer, return_inverse=True)[1]
    return both[:, : first.shape[1]], both[:, first.shape[1] :]
