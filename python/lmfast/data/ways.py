"""The ways in which a robust covariance groups the rows: by ``clusters=``, or by ``times=``."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lmfast.core.memory import check_memory
from lmfast.data.absorbed import RowLevels, Wanted, listed_factors
from lmfast.data.keys import Keys
from lmfast.data.levels import Levels, combine, recode
from lmfast.data.libraries import is_dask
from lmfast.data.series import as_series, declared_levels

_MOST_WAYS = 10  # each doubles the work


class Ways(NamedTuple):
    wanted: tuple[Wanted, ...]
    labels: dict[str, Any]  # that a request needs for them


def ways_of(clusters: Any, times: Any, is_column: Callable[[str], bool]) -> Ways:
    if clusters is None and times is None:
        return Ways((), {})
    if clusters is None:
        return Ways((Wanted("times", {"times": "times"}),), {"times": times})
    listing = _listed_ways(clusters, is_column)
    if not 0 < len(listing) <= _MOST_WAYS:
        raise ValueError(
            f"clusters has {len(listing):,} columns, but it takes from 1 to {_MOST_WAYS}, each "
            "with a label for every row."
        )
    wanted, labels = [], dict[str, Any]()
    for i, keys in enumerate(listing):
        name = "clusters" if len(listing) == 1 else f"clusters[{i}]"
        parts = [name] if len(keys) == 1 else [f"{name}, part {j}" for j in range(len(keys))]
        wanted.append(Wanted(name, dict(zip(parts, parts, strict=True))))
        labels |= dict(zip(parts, keys, strict=True))
    return Ways(tuple(wanted), labels)


def _listed_ways(clusters: Any, is_column: Callable[[str], bool]) -> list[Sequence[Any]]:
    """For each way, the keys that it crosses."""
    if getattr(clusters, "ndim", None) == 1:
        return [[clusters]]
    if is_dask(clusters) and hasattr(clusters, "columns"):
        return [[clusters[name]] for name in clusters.columns]
    # A long list has the rows' own labels, even if they are distinct texts.
    is_long = isinstance(clusters, list | tuple) and len(clusters) > _MOST_WAYS
    if is_long and not np.ndim(clusters[0]):
        return [[clusters]]
    return [keys for _, keys in listed_factors(clusters, is_column)]


def crossings(count: int) -> list[tuple[int, ...]]:
    """Each of so many ways alone, then each pair of them, and so on."""
    sizes = range(1, count + 1)
    return [ways for size in sizes for ways in itertools.combinations(range(count), size)]


def with_crossings(ways: Sequence[RowLevels]) -> list[RowLevels]:
    """The cells of each of the ``crossings``."""
    if len(ways) == 1:
        return list(ways)
    check_memory(2.0 ** len(ways) * len(ways[0].codes), "Clustering in so many ways")
    found = dict[tuple[int, ...], RowLevels]()
    for crossed in crossings(len(ways)):
        last = ways[crossed[-1]]
        found[crossed] = _cells(found[crossed[:-1]], last) if crossed[:-1] else last
    return list(found.values())


def _cells(first: RowLevels, second: RowLevels) -> RowLevels:
    numbered = [Levels(codes, np.arange(len(keys))) for codes, keys in (first, second)]
    codes, places = combine(numbered)
    ours, theirs = first.keys.take(places[0]), second.keys.take(places[1])
    names, columns = ours.names + theirs.names[1:], ours.columns + theirs.columns[1:]
    return RowLevels(codes, Keys("key", names, columns))


def in_declared_order(times: RowLevels, given: Any) -> RowLevels:
    """If ``given`` is an ordered categorical, each time's place in that order joins its key."""
    series = as_series(given)
    levels, is_ordered = ([], False) if series is None else declared_levels(series)
    if not is_ordered or not levels or not all(isinstance(value, str) for value in levels):
        return times
    groups, values = times.keys.columns
    declared = {value: place for place, value in enumerate(levels)}
    places = np.array([declared[value] for value in values], np.int64)
    order = np.lexsort((places, groups))
    keys = Keys("key", ("", "the order of times", "times"), (groups, places, values))
    return RowLevels(recode(times.codes, order.argsort()), keys.take(order))


def check_one_order(times: Keys) -> None:
    """Of the keys that all the chunks gave."""
    if len(times.columns) == 3:
        _, places, values = times.columns
        pairs = set(zip(places.tolist(), values, strict=True))
        if not len(pairs) == len(set(places.tolist())) == len(set(values)):
            raise ValueError(
                "times has other categories in some chunks than in others, so their order is "
                "unknown. Declare the same categories in each, or use numbers or dates."
            )
