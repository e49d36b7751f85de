"""Finds the levels of other rows among those that a fit absorbed."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lmfast.core.errors import listed
from lmfast.core.frozen import lazy
from lmfast.core.numerics import AnyArray, BoolArray, FloatArray, IntArray, doubles, quietly
from lmfast.data.absorbed import RowLevels, Wanted, listed_factors, row_levels
from lmfast.data.keys import Keys
from lmfast.data.levels import Levels, find_levels, recode
from lmfast.data.request import Data
from lmfast.data.rows import Rows
from lmfast.sources.effects import LEAST_MISFIT, Absorbed, Effects


def _search(known: AnyArray, values: AnyArray) -> IntArray:
    """Each value's place among some that are sorted and of its type, or -1."""
    if not len(known):
        return np.full(len(values), -1)
    places = np.minimum(known.searchsorted(values), len(known) - 1)
    return np.where(known[places] == values, places, -1)


def _places(known: AnyArray, values: AnyArray, name: str) -> IntArray:
    """Likewise for any type. In the usual cases it reads only a few of those that are known."""
    kinds = {known.dtype.kind, values.dtype.kind}
    if len(kinds) == 1 or kinds <= set("iuf"):
        try:
            with quietly():
                cast = values.astype(known.dtype, copy=False)
                places = _search(known, cast)
                if cast is not values:
                    places[(cast != values) | (cast.astype(values.dtype) != values)] = -1
            return places
        except TypeError:  # objects that cannot be compared
            pass
    return Keys("key", (name,), (known,)).places_of(Keys("key", (name,), (values,)))


class _Index:
    """Of one factor's levels, which are sorted by group and then by each part."""

    def __init__(self, factor: Absorbed) -> None:
        self.names = factor.parts
        # Each part's values; and the numbers of the combinations that occur, up to that part.
        self.values, self.pairs = list[AnyArray](), list[IntArray]()
        codes = factor.groups
        are_distinct = len(self.names) == 1 and not codes.any()
        for name, column in zip(self.names, factor.keys.columns[1:], strict=True):
            part = (
                Levels(np.arange(len(column)), column)
                if are_distinct
                else find_levels(column, name)
            )
            pairs = codes * len(part.values) + part.codes
            starts = np.diff(pairs, prepend=-1) > 0
            codes = np.cumsum(starts) - 1
            self.values.append(part.values)
            self.pairs.append(pairs[starts])

    def find(self, keys: Keys) -> IntArray:
        codes = keys.columns[0]
        for name, values, pairs, column in zip(
            self.names, self.values, self.pairs, keys.columns[1:], strict=True
        ):
            part = _places(values, column, name)
            codes = _search(pairs, np.where(part < 0, -1, codes * len(values) + part))
        return codes


def _keys_of(rows: Rows, names: list[str], absorb: Data) -> list[Any]:
    """For each of these parts of the factors, its keys or the name of their column."""
    frame = () if rows.frame is None else rows.frame
    if absorb is None:
        if lacking := [name for name in dict.fromkeys(names) if name not in frame]:
            raise ValueError(
                f"The model needs each row's level of {listed(lacking)}, which it absorbed. "
                "Pass the keys as absorb=, or a frame that has them as columns."
            )
        return names
    is_one_list = len(names) == 1 and isinstance(absorb, list) and len(absorb) == rows.count
    if is_one_list and all(isinstance(key, str) and key not in frame for key in absorb):
        return [absorb]  # a few rows' keys, which are distinct as the names of columns are
    given = [
        (keys if isinstance(keys, str) else name, keys)
        for name, parts in listed_factors(absorb, names.__contains__)
        for keys in parts
    ]
    if (named := dict(given)).keys() >= set(names):
        return [named[name] for name in names]
    if len(given) != len(names):
        raise ValueError(
            f"absorb has {len(given)} columns of keys, but the model needs {len(names)}: "
            f"{listed(names)}."
        )
    return [named.get(name, keys) for name, (_, keys) in zip(names, given, strict=True)]


class Lookup:
    """A result keeps one, so that the work on all the levels is done once."""

    def __init__(self, effects: Effects) -> None:
        self.effects, self.indexes = effects, [*map(_Index, effects.factors)]

    @lazy
    def tables(self) -> list[FloatArray]:
        return [doubles(factor.table) for factor in self.effects.factors]

    def place(self, rows: Rows, groups: Levels | None, absorb: Data) -> "Placed":
        factors = self.effects.factors
        given = iter(_keys_of(rows, [name for one in factors for name in one.parts], absorb))
        codes, theirs = [], []
        for factor, index in zip(factors, self.indexes, strict=True):
            wanted = Wanted.crossing(factor.name, factor.parts)
            found = {argument: rows.side_levels(next(given), argument) for argument in wanted.parts}
            theirs.append(row_levels(wanted, found, groups))
            codes.append(recode(theirs[-1].codes, index.find(theirs[-1].keys)))
        return Placed(self.effects, codes, theirs)


class Placed:
    """Rows' levels, with -1 for one that is missing or new. Outputs are layers × rows, or
    responses × rows."""

    def __init__(
        self, effects: Effects, codes: Sequence[IntArray], given: Sequence[RowLevels]
    ) -> None:
        self.effects, self.codes, self.given = effects, codes, given
        self.unknown: BoolArray = functools.reduce(np.logical_or, (own < 0 for own in codes))

    def refuse_new(self, flags: BoolArray) -> None:
        """If any of these rows has a level that is new. The others are of no use, so where their
        effects are undetermined they just become ``unknown``, which needs no warning."""
        self.unknown = self.unknown | (~flags & self.undetermined.all(axis=0))
        flags = functools.reduce(np.logical_and, (one.codes >= 0 for one in self.given), flags)
        for factor, codes, given in zip(self.effects.factors, self.codes, self.given, strict=True):
            if (new := flags & (codes < 0)).any():
                row = int(new.argmax())
                level = listed(column[given.codes[row]] for column in given.keys.columns[1:])
                whose = "its group's fit" if self.effects.groups > 1 else "the fit"
                raise ValueError(
                    f"The absorbed factor {factor.name!r} has the level {level} at row {row}, but "
                    f"{whose} had no rows of that level, so its effect is not known. "
                    "Leave such rows out."
                )

    def at(self, f: int, values: AnyArray) -> AnyArray:
        """Of values for each level of a factor. They mean nothing in the ``unknown`` rows."""
        if not values.shape[1]:
            return np.zeros((len(values), len(self.unknown)), values.dtype)
        return values[0][self.codes[f]][None] if len(values) == 1 else values[:, self.codes[f]]

    def sum(self, values: Iterable[FloatArray]) -> FloatArray:
        """Over the factors."""
        return functools.reduce(np.add, (self.at(f, own) for f, own in enumerate(values)))

    @lazy
    def undetermined(self) -> BoolArray:
        """Whether a response has no rows of a level, or none that fix the sum of these effects."""
        factors = self.effects.factors
        flags = np.zeros((len(factors[0].nobs), len(self.unknown)), bool)
        for f, factor in enumerate(factors):
            flags |= self.at(f, factor.nobs) == 0
        for (i, j), (first, second) in self.effects.components.items():
            flags |= self.at(i, first) != self.at(j, second)
        if len(factors) > 1:
            flags |= abs(self.sum(factor.on_one for factor in factors) - 1) > LEAST_MISFIT
        return flags & ~self.unknown

    @lazy
    def on_responses(self) -> FloatArray:
        """The sum of the effects, or NaN."""
        total = self.sum(map(self.effects.on_responses, self.effects.factors))
        np.copyto(total, np.nan, where=self.undetermined | self.unknown)
        return total

    @lazy
    def variance(self) -> FloatArray:
        """That of the level's mean, for a noise of 1. Summed over several factors, it only shows
        the size of their effects' variance."""
        with quietly():
            weights = (self.at(f, one.weights) for f, one in enumerate(self.effects.factors))
            return doubles(sum(1 / own for own in weights))
