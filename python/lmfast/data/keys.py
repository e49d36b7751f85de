"""The labels of a batch's members."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from lmfast.core.errors import listed
from lmfast.core.frozen import Frozen, lazy, seal
from lmfast.core.numerics import AnyArray, IntArray, integers
from lmfast.data.levels import Levels, as_instant, as_they_appear, combine, find_levels, join_labels
from lmfast.data.libraries import pandas_index
from lmfast.data.timeline import Timeline

_UNNAMED = re.compile(r"key\d*")
_FIRST_HALVES = {"pair": "key", "row_pair": "row"}


def _numbered(columns: Sequence[AnyArray]) -> IntArray:
    """Codes that sort as the combinations of these labels do."""
    return combine([find_levels(column, "by") for column in columns])[0]


def _never_fall(columns: Sequence[AnyArray]) -> bool:
    holds = np.True_
    for column in reversed(columns):
        holds = (column[:-1] < column[1:]) | ((column[:-1] == column[1:]) & holds)
    return bool(holds.all())


class Keys(Frozen):
    """The labels of a batch's members, each of which is a ``response``, a ``key`` or a ``row``;
    or a ``pair`` of a key and a response; or a ``row_pair``, which has a row in place of the key.

    They are distinct. As a pass makes them, keys are sorted, and each has all the responses in
    turn. A part of a batch may have any of them, in any order.
    """

    kind: str
    names: tuple[str, ...]
    columns: tuple[AnyArray, ...]
    timeline: Timeline | None = None  # of rows, unless they come from version 0.1.0

    def __init__(
        self,
        kind: str,
        names: tuple[str, ...],
        columns: tuple[AnyArray, ...],
        timeline: Timeline | None = None,
    ) -> None:
        self._set(kind=kind, names=names, columns=tuple(map(seal, columns)), timeline=timeline)

    @lazy
    def shown(self) -> list[tuple[str, AnyArray]]:
        """The columns that lead a table. A row's group and time follow its number."""
        first, *rest = zip(self.names, self.columns, strict=True)
        return [first, *(() if self.timeline is None else self.timeline.columns(first[1])), *rest]

    @property
    def row_labels(self) -> Any:
        """Of a rolling fit's members: their rows' pandas index, if they had one."""
        labels = None if self.timeline is None else self.timeline.labels
        return None if labels is None else labels.take(self.columns[0])

    def without_timeline(self) -> "Keys":
        return self if self.timeline is None else Keys(self.kind, self.names, self.columns)

    def __len__(self) -> int:
        return len(self.columns[0])

    @lazy
    def labels(self) -> AnyArray:
        if len(self.columns) == 1:
            return self.columns[0]
        fields = list(zip(self.names, self.columns, strict=True))
        records = np.empty(len(self), [(name, column.dtype) for name, column in fields])
        for name, column in fields:
            records[name] = column
        return records

    def crossed_with(self, responses: "Keys") -> "Keys":
        names = (*self.names, *responses.names)
        if names[-1] in self.names:
            raise ValueError(
                f"by has a key named {names[-1]!r}, but with several responses that name is taken "
                "by the key that tells them apart. Rename the column."
            )
        columns = [np.repeat(column, len(responses)) for column in self.columns]
        kind = "row_pair" if self.kind == "row" else "pair"
        pairs = Keys(kind, names, (*columns, np.tile(responses.labels, len(self))), self.timeline)
        grid = np.arange(len(pairs)).reshape(len(self), len(responses))
        pairs._set(halves=(self, responses), grid=grid)  # which would be slow to work out
        return pairs

    @property
    def are_pairs(self) -> bool:
        return self.kind in _FIRST_HALVES

    @property
    def roll(self) -> bool:
        """Whether they are those of a rolling fit."""
        return self.kind in ("row", "row_pair")

    @lazy
    def _appearances(self) -> tuple[Levels, Levels]:
        """Of pairs' two halves, each numbered as it appears, with the place where it does."""
        groups, responses = _numbered(self.columns[:-1]), _numbered(self.columns[-1:])
        return as_they_appear(groups), as_they_appear(responses)

    @lazy
    def halves(self) -> tuple["Keys", "Keys"]:
        """Of pairs: the groups or the rows, and the responses, each as they first appear."""
        groups, responses = self._appearances
        first = Keys(_FIRST_HALVES[self.kind], self.names[:-1], self.columns[:-1])
        second = Keys("response", self.names[-1:], self.columns[-1:])
        return first.take(groups.values), second.take(responses.values)

    @lazy
    def grid(self) -> IntArray:
        """Of pairs: the member for each of the first halves and each response, or -1."""
        grid = np.full(tuple(map(len, self.halves)), -1)
        grid[tuple(half.codes for half in self._appearances)] = np.arange(len(self))
        return grid

    @property
    def groups(self) -> "Keys | None":
        if self.kind == "pair":
            return self.halves[0]
        return self if self.kind == "key" else None

    @property
    def responses(self) -> "Keys | None":
        if self.are_pairs:
            return self.halves[1]
        return self if self.kind == "response" else None

    def response_of(self, member: int) -> str | None:
        return str(self.columns[-1][member]) if self.kind == "response" or self.are_pairs else None

    def take(self, index: IntArray | slice) -> "Keys":
        return Keys(
            self.kind, self.names, tuple(column[index] for column in self.columns), self.timeline
        )

    def describe(self, member: int) -> tuple[str, ...]:
        """Each part of a member's key, after its name."""
        shown = self.take(slice(member, member + 1)).shown
        names, parts = [name for name, _ in shown], [column[0] for _, column in shown]
        texts = (
            np.datetime_as_string(part, unit="auto") if isinstance(part, np.datetime64) else part
            for part in parts
        )
        return tuple(f"{name} = {text!s}" for name, text in zip(names, texts, strict=True))

    def are_distinct(self) -> bool:
        return len(as_they_appear(_numbered(self.columns)).values) == len(self)

    @lazy
    def _sorted(self) -> tuple["Keys", IntArray] | None:
        """In order of all but the response, and their places here; None if they are so already."""
        columns = self.columns if self.responses is None else self.columns[:-1]
        if _never_fall(columns):
            return None
        order = np.argsort(_numbered(columns), kind="stable")
        return self.take(order), order

    def find(self, key: Any) -> int:
        if self._sorted is not None:
            keys, order = self._sorted
            return int(order[keys.find(key)])
        key = str(key) if self.kind == "response" else key
        compound = len(self.columns) > 1 and isinstance(key, tuple | np.void)
        parts = tuple(key) if compound else (key,)
        if len(parts) == len(self.columns) and all(np.ndim(part) == 0 for part in parts):
            first, end = 0, len(self)
            for column, part in zip(self.columns, parts, strict=True):
                ordered = self.responses is None or column is not self.columns[-1]
                found = first + _places_of(column[first:end], part, ordered)
                first, end = (found[0], found[-1] + 1) if len(found) else (0, 0)
            if end:
                return int(first)
        raise KeyError(f"No member has the key {key!r}. The keys are {listed(self.labels)}.")

    def in_order_of(self, names: tuple[str, ...]) -> "Keys":
        """Under these names. A part that has one of them goes to its place, and the rest keep
        their order."""
        if len(names) != len(self.names):
            return self
        ours = dict(zip(self.names, self.columns, strict=True))
        rest = (column for name, column in ours.items() if name not in names)
        columns = [ours[name] if name in ours else next(rest) for name in names]
        return Keys(self.kind, names, tuple(columns))

    def matched_to(self, other: "Keys") -> "Keys":
        """With their parts in the other's order. Keys of different names are different things."""
        given = [
            {name for name in keys.names if not _UNNAMED.fullmatch(name)} for keys in (self, other)
        ]
        if given[0] - given[1] and given[1] - given[0]:
            raise ValueError(
                f"The keys differ: {listed(other.names)} and {listed(self.names)}. "
                "Accumulate both by the same columns."
            )
        return self.in_order_of(other.names)

    def union(self, other: "Keys") -> tuple["Keys", IntArray, IntArray]:
        """The keys of both, and the places there of ours and of theirs."""
        if self.kind == other.kind == "response":
            if not np.array_equal(self.labels, other.labels):
                raise ValueError(
                    f"The responses differ: {listed(self.labels)} and {listed(other.labels)}."
                )
            return self, np.arange(len(self)), np.arange(len(self))
        if self.kind != other.kind or len(self.columns) != len(other.columns):
            raise ValueError(
                f"The keys differ in kind: {listed(self.names)} and {listed(other.names)}."
            )
        if self.are_pairs:
            return self._union_of_pairs(other)
        parts = [
            find_levels(join_labels(ours, theirs, f"The values of {name}"), name).used()
            for name, ours, theirs in zip(self.names, self.columns, other.columns, strict=True)
        ]
        codes, columns = combine(parts)
        return Keys(self.kind, self.names, columns), codes[: len(self)], codes[len(self) :]

    def _union_of_pairs(self, other: "Keys") -> tuple["Keys", IntArray, IntArray]:
        (our_groups, responses), (their_groups, theirs) = self.halves, other.halves
        responses = responses if len(self) else theirs
        if len(other):
            responses.union(theirs)
        groups, our_places, their_places = our_groups.union(their_groups)
        return (
            groups.crossed_with(responses),
            _in_grid(self, our_places),
            _in_grid(other, their_places),
        )

    def places_of(self, other: "Keys") -> IntArray:
        """Where each of their keys is among ours, or -1."""
        both, ours, theirs = self.union(other)
        places = np.full(len(both), -1)
        places[ours] = np.arange(len(self))
        return places[theirs]


def _places_in_index(keys: Keys, index: Any) -> IntArray:
    """Where each key is in a pandas index of distinct labels, or -1."""
    import pandas as pd

    if len(keys.names) == 1:
        theirs = [index.to_flat_index()]
    elif index.nlevels == len(keys.names):
        named = {name: i for i, name in enumerate(index.names) if name in keys.names}
        rest = (i for i in range(index.nlevels) if i not in named.values())
        levels = [named[name] if name in named else next(rest) for name in keys.names]
        theirs = [*map(index.get_level_values, levels)]
    else:
        return np.full(len(keys), -1)
    if keys.kind == "response" or keys.are_pairs:  # whose names are always text
        theirs[-1] = pd.Index([*map(str, theirs[-1].tolist())], dtype=object)
    labels, wanted = (
        pd.Index(parts[0]) if len(parts) == 1 else pd.MultiIndex.from_arrays(parts)
        for parts in (theirs, keys.columns)
    )
    return integers(labels.get_indexer(wanted)) if labels.is_unique else np.full(len(keys), -1)


def in_order_of_keys(values: Any, keys: Keys, argument: str) -> Any:
    """Of values for each member. A pandas Series goes by key, unless it has the default index."""
    index = pandas_index(values)
    if index is None or np.shape(values) != (len(keys),):
        return values
    import pandas as pd

    places, in_turn = _places_in_index(keys, index), np.arange(len(keys))
    is_default = isinstance(index, pd.RangeIndex) and np.array_equal(index, in_turn)
    by_position = "pass .to_numpy() to match by position"
    if (places < 0).any():
        if is_default:
            return values
        fault = (
            f"lacks {listed(keys.labels[places < 0])}" if index.is_unique else "repeats some labels"
        )
        raise ValueError(
            f"The pandas index of {argument} is not the batch's keys: it {fault}. "
            f"Index it by the keys, in any order, or {by_position}."
        )
    if is_default and (places != in_turn).any():
        raise ValueError(
            f"The pandas index of {argument} is 0, 1, 2, ..., which could be positions, or the "
            f"batch's keys in another order: {listed(keys.labels)}. Put it in the order of the "
            f"members, and {by_position}."
        )
    return values.iloc[places]


def _in_grid(pairs: Keys, group_places: IntArray) -> IntArray:
    """The pairs' places in a whole grid, in which their groups have these places."""
    count = pairs.grid.shape[1]
    places = np.empty(len(pairs) + 1, np.int64)  # the last is for the pairs that they lack
    places[pairs.grid] = count * group_places[:, None] + np.arange(count)
    return places[:-1]


@functools.lru_cache(maxsize=8)
def _numbered_responses(count: int) -> Keys:
    return response_keys([f"y{j}" for j in range(count)], count)


def response_keys(names: Sequence[str] | None, count: int) -> Keys:
    if count == 0:
        raise ValueError("y has no columns.")
    if names is None:
        return _numbered_responses(count)
    return Keys("response", ("response",), (np.array(names, object),))


def count_responses(responses: Keys | None) -> int:
    """A lone response has no keys."""
    return len(responses) if responses else 1


def are_named(responses: Keys) -> bool:
    """Whether their names are the user's, to match frames by."""
    return not np.array_equal(responses.labels, _numbered_responses(len(responses)).labels)


def _places_of(column: AnyArray, value: Any, ordered: bool) -> IntArray:
    value = as_instant(value)
    try:
        if column.dtype.kind in "mM":
            is_of_pandas = hasattr(value, "to_numpy")
            value = value.to_numpy() if is_of_pandas else np.array(value, column.dtype.kind)
        first, end = 0, len(column)
        if ordered:
            first, end = column.searchsorted(value, "left"), column.searchsorted(value, "right")
        return integers(first + np.flatnonzero(column[first:end] == value))
    except (TypeError, ValueError):
        return integers([])
