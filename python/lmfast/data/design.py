"""What a model's columns are: their names and their terms."""

import functools
import itertools
import numbers
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lmfast.core.errors import listed
from lmfast.core.frozen import seal
from lmfast.core.numerics import AnyArray, FloatArray, IntArray, integers
from lmfast.data.coding import Coding

INTERCEPT = "Intercept"


class Term(NamedTuple):
    """Columns that enter and leave together. An interaction has several ``factors``."""

    name: str
    columns: tuple[int, ...]
    factors: frozenset[str]


class Design(NamedTuple):
    names: tuple[str, ...]
    roundoff: FloatArray  # of each column, as it was stored
    y_name: str | None = None
    named: bool = False  # whether the names are the user's, to match frames by
    groups: tuple[Term, ...] | None = None  # None if each column is a term
    intercept: bool = True  # false if a formula removed it
    coding: Coding | None = None
    partial_terms: tuple[str, ...] = ()  # a formula's terms that have lost some of their columns

    @property
    def response(self) -> str:
        return "y" if self.y_name is None else self.y_name

    @property
    def terms(self) -> tuple[Term, ...]:
        return _single_terms(self.names) if self.groups is None else self.groups

    def of_response(self, name: str | None) -> "Design":
        return self if name is None else self._replace(y_name=name)

    def coef_names(self, intercept: bool) -> AnyArray:
        return labels((INTERCEPT, *self.names) if intercept else self.names)

    def layout(self) -> tuple[IntArray, IntArray]:
        """The columns of each term in turn, and how many each has."""
        if self.groups is None:
            return np.arange(len(self.names), dtype=np.int64), np.ones(len(self.names), np.int64)
        columns = [term.columns for term in self.groups]
        return integers([j for some in columns for j in some]), integers(list(map(len, columns)))

    def margins(self) -> list[list[int]]:
        """For each term, the positions of the terms that it is an interaction of."""
        terms, places = self.terms, defaultdict[frozenset[str], list[int]](list)
        for t, term in enumerate(terms):
            places[term.factors].append(t)

        def within(factors: frozenset[str]) -> list[int]:
            # Whichever are fewer are tried: its subsets, or the other terms.
            parts = subsets(factors) if 2 ** len(factors) < len(terms) else places
            return sorted(t for part in parts if part < factors for t in places.get(part, ()))

        return [within(term.factors) if len(term.factors) > 1 else [] for term in terms]

    def find(self, columns: Iterable[str | int], argument: str) -> list[int]:
        """The positions of columns given by name or position. A term's name means its columns."""
        return self._find_among(columns, argument, self.columns_by_name())

    def columns_by_name(self) -> dict[str, tuple[int, ...]]:
        known = {term.name: term.columns for term in self.groups or ()}
        return known | {name: (j,) for j, name in enumerate(self.names)}

    def _find_among(
        self, columns: Iterable[str | int], argument: str, known: Mapping[str, tuple[int, ...]]
    ) -> list[int]:
        found: list[int] = []
        for column in as_list(columns, argument):
            is_whole = isinstance(column, numbers.Integral) and not isinstance(column, bool)
            if is_whole and -len(self.names) <= int(column) < len(self.names):
                found.append(place := int(column) % len(self.names))
                if known.get(str(column), (place,)) != (place,):
                    raise ValueError(
                        f"{argument} has the number {column}, which is the position of the column "
                        f"{self.names[place]!r} but the name of another. Give the name as text: "
                        f"{self.names[place]!r} or {str(column)!r}."
                    )
            elif isinstance(column, str) and column in known:
                found += known[column]
            else:
                raise ValueError(
                    f"{argument} has the unknown column {column!r}. "
                    f"Give a position, or one of {listed(known)}."
                )
        check_distinct([self.names[j] for j in found], argument)
        return found

    def find_terms(self, wanted: Iterable[str | int], argument: str) -> list[int]:
        """The positions of terms, given by their names or by all of their columns."""
        if not (wanted := as_list(wanted, argument)):
            return []
        terms, found, others = self.terms, set(), []
        # An interaction may be written in any order.
        named = {frozenset(term.name.split(":")): t for t, term in enumerate(terms)}
        exact = {term.name: t for t, term in enumerate(terms)}
        for item in wanted:
            if isinstance(item, str) and item in exact:
                found.add(exact[item])
            elif isinstance(item, str) and (parts := frozenset(item.split(":"))) in named:
                found.add(named[parts])
            else:
                others.append(item)
        if not (columns := set(self.find(others, argument))):
            return sorted(found)
        for t, term in enumerate(terms):
            if columns.intersection(term.columns):
                if not columns.issuperset(term.columns):
                    raise ValueError(
                        f"{argument} names only part of the term {term.name!r}. "
                        "Name the whole term."
                    )
                found.add(t)
        return sorted(found)

    def subset(self, picks: Sequence[int]) -> "Design":
        names, groups, partial = tuple(self.names[j] for j in picks), None, list[str]()
        if self.groups is not None:
            places = {j: place for place, j in enumerate(picks)}
            kept = (
                term._replace(columns=tuple(sorted(places[j] for j in term.columns if j in places)))
                for term in self.groups
            )
            groups = _in_order(term for term in kept if term.columns)
            if self.coding is not None:
                whole = {t.name: len(t.columns) for t in self.groups}
                whole |= dict.fromkeys(self.partial_terms, 0)
                partial = [t.name for t in groups if len(t.columns) != whole[t.name]]
        roundoff = self.roundoff[list(picks)]
        return self._replace(
            names=names, roundoff=roundoff, groups=groups, partial_terms=tuple(partial)
        )

    def renamed(self, names: Iterable[object]) -> "Design":
        if self.coding is not None:
            raise ValueError("names cannot be used with a formula, which names its own columns.")
        given = tuple(map(str, as_list(names, "names")))
        if len(given) != len(self.names):
            raise ValueError(
                f"names has {len(given)} entries, but X has {len(self.names)} columns."
            )
        check_distinct(given, "names")
        former = set(self.names)
        groups = self.groups and tuple(
            Term(given[term.columns[0]], term.columns, frozenset([given[term.columns[0]]]))
            if term.name in former
            else term
            for term in self.groups
        )
        return self._replace(names=given, named=True, groups=groups)

    def grouped(self, terms: Mapping[str, Iterable[str | int]]) -> "Design":
        if self.coding is not None:
            raise ValueError("terms cannot be used with a formula, which has its own terms.")
        if not isinstance(terms, Mapping):
            raise TypeError('terms must map names to columns, as in {"colour": ["red", "blue"]}.')
        singles = _single_terms(self.names)
        known = {term.name: term.columns for term in singles}
        given = [
            Term(
                str(name),
                tuple(sorted(self._find_among(columns, f"terms[{name!r}]", known))),
                frozenset(str(name).split(":")),
            )
            for name, columns in terms.items()
        ]
        if empty := [term.name for term in given if not term.columns]:
            raise ValueError(f"terms[{empty[0]!r}] has no columns.")
        taken = [j for term in given for j in term.columns]
        check_distinct([self.names[j] for j in taken], "terms")
        groups = _in_order(
            [*given, *(singles[j] for j in set(range(len(self.names))).difference(taken))]
        )
        check_distinct([term.name for term in groups], "terms, with the columns outside them,")
        return self._replace(groups=groups)

    def with_intercept(self, intercept: bool) -> "Design":
        """For when the option asks for the other kind of model."""
        if self.coding is not None and intercept:
            raise ValueError(
                f"intercept=True contradicts {self.coding.formula!r}, which was coded without one. "
                "Leave the option out, or give the formula its intercept."
            )
        if self.coding is not None and self.coding.levels:
            raise ValueError(
                "These statistics code their factors for a model with an intercept. "
                "Accumulate them with intercept=False."
            )
        return self._replace(intercept=intercept)

    def refuse_learning(self, reason: str) -> None:
        if self.coding is None:
            return
        stateful = (name for name, state in self.coding.state.items() if state)
        if learned := [*stateful, *self.coding.pooled]:
            raise ValueError(
                f"{listed(learned)} learns from the data, so it cannot be used with {reason}. "
                "Transform with fixed constants, as in I((x - 10) / 2), or beforehand."
            )

    def joined(self, other: "Design") -> "Design":
        """The design of two sets of rows together."""
        if other is self and self.coding is None:
            return self
        if cause := self.coding and other.coding and self.coding.difference(other.coding):
            raise ValueError(
                f"The data were coded differently: {cause}. Declare each factor's levels, as in "
                "C(g, levels=[...]), and transform with fixed constants."
            )
        if self.names != other.names:
            alone = set(self.names).symmetric_difference(other.names)
            cause = (
                f"only one side has {listed(sorted(alone))}"
                if alone
                else "their order is not the same"
            )
            raise ValueError(
                f"The columns differ: {cause}. Use the same columns, in the same order."
            )
        if len({self.y_name, other.y_name} - {None}) > 1:
            raise ValueError(f"The responses differ: {self.response!r} and {other.response!r}.")
        if (self.intercept, self.terms) != (other.intercept, other.terms):
            raise ValueError(
                "The terms, or the intercept, differ. Accumulate both in the same way."
            )
        return self._replace(roundoff=np.maximum(self.roundoff, other.roundoff))


@functools.lru_cache(maxsize=8)
def _single_terms(names: tuple[str, ...]) -> tuple[Term, ...]:
    return tuple(Term(name, (j,), frozenset([name])) for j, name in enumerate(names))


def subsets(factors: frozenset[str]) -> Iterator[frozenset[str]]:
    for size in range(len(factors) + 1):
        yield from map(frozenset, itertools.combinations(factors, size))


def _in_order(terms: Iterable[Term]) -> tuple[Term, ...]:
    return tuple(sorted(terms, key=lambda term: term.columns[0]))


@functools.lru_cache(maxsize=16)
def plain_design(columns: int, roundoff: float) -> Design:
    return Design(tuple(f"x{j}" for j in range(columns)), seal(np.full(columns, roundoff)))


def labels(names: Sequence[str]) -> AnyArray:
    return np.array(names, dtype=object)


def as_list(values: Any, argument: str) -> list[Any]:
    """A lone name or position stands for a list of one."""
    if isinstance(values, str | numbers.Integral):
        return [values]
    if not isinstance(values, Iterable):
        raise TypeError(f"{argument} must be a list, not {values!r}.")
    return list(values)


def check_distinct(names: Sequence[str], argument: str) -> None:
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(
            f"{argument} has duplicate names: {listed(repeated)}. "
            "Give each column once, under its own name."
        )
