"""The factors that a call absorbs, from ``absorb=`` or from what follows a formula's ``|``."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lmfast.core.numerics import IntArray
from lmfast.data.design import check_distinct
from lmfast.data.frames import as_frame
from lmfast.data.keys import Keys
from lmfast.data.levels import Levels, combine
from lmfast.data.rows import could_name_columns, name_of

# A factor's name, and the keys that it crosses. Each names a column, or has an entry for each row.
Crossed = tuple[str, Sequence[Any]]


class Wanted(NamedTuple):
    """A factor whose levels are the combinations of some of a request's labels."""

    name: str
    parts: Mapping[str, str]  # each one's name, by its argument among the labels

    @classmethod
    def crossing(cls, name: str, parts: Sequence[str]) -> "Wanted":
        """To be absorbed."""
        return cls(name, {f"The absorbed factor {part!r}": part for part in parts})


class RowLevels(NamedTuple):
    """Each row's level, or -1. The keys are the number of the level's group, and then its parts."""

    codes: IntArray
    keys: Keys


def listed_factors(absorb: Any, is_column: Callable[[str], bool]) -> list[Crossed]:
    """What ``absorb=`` means. A colon crosses two columns, unless it is part of one's name."""
    if (frame := as_frame(absorb, "absorb")) is not None:
        return [
            (name, [frame.native[label]])
            for name, label in zip(frame.names, _labels(frame), strict=True)
        ]
    if getattr(absorb, "ndim", None) == 2:
        absorb = list(absorb.T)
    several = isinstance(absorb, tuple | list) and (
        could_name_columns(list(absorb)) or any(map(_is_a_column, absorb))
    )
    factors, listing = list[Crossed](), list(absorb) if several else [absorb]
    for i, keys in enumerate(listing):
        name = name_of(keys, "factor" if len(listing) == 1 else f"factor{i}")
        is_crossed = isinstance(keys, str) and ":" in keys and not is_column(keys)
        factors.append((name, keys.split(":") if is_crossed else [keys]))
    return factors


def _labels(frame: Any) -> Any:
    return getattr(frame.native, "column_names", None) or frame.native.columns


def _is_a_column(value: object) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes | tuple)


def as_labels(factors: Sequence[Crossed]) -> tuple[tuple[Wanted, ...], dict[str, Any]]:
    """The factors, and the labels that a request needs for them."""
    check_distinct([name for name, _ in factors], "absorb")
    wanted, labels = [], dict[str, Any]()
    for name, keys in factors:
        names = [part if isinstance(part, str) else name for part in keys]
        check_distinct(names, f"The absorbed factor {name!r}")
        wanted.append(Wanted.crossing(name, names))
        labels |= dict(zip(wanted[-1].parts, keys, strict=True))
    return tuple(wanted), labels


def row_levels(wanted: Wanted, found: Mapping[str, Levels], groups: Levels | None) -> RowLevels:
    """Each group has levels of its own."""
    parts = [found[argument] for argument in wanted.parts]
    if len(parts[0].values) > len(parts[0].codes) // 8:  # integers with gaps between them
        parts[0] = parts[0].used()
    codes, columns = combine(parts if groups is None else [groups, *parts])
    if groups is None:
        columns = np.zeros(len(columns[0]), np.int64), *columns
    return RowLevels(codes, Keys("key", ("", *wanted.parts.values()), columns))
