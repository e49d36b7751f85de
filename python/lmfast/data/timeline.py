"""Where each row of a rolling fit stands: its group, its time and its label."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lmfast.core.numerics import AnyArray, BoolArray, IntArray


class Timeline(NamedTuple):
    """Of all the rows that were given. The parts of a batch share it, and look up their own."""

    length: int
    labels: Any = None  # the rows' pandas index
    key_names: tuple[str, ...] = ()
    key_columns: tuple[AnyArray, ...] = ()  # each part of the groups' keys
    groups: IntArray | None = None  # each row's place among those keys, or -1
    time_name: str = "time"
    times: AnyArray | None = None
    untimed: BoolArray | None = None  # the rows whose time is missing, if any
    named: tuple[str, ...] = ()  # which of "by" and "times" named columns of the frame

    def columns(self, rows: AnyArray) -> Iterator[tuple[str, AnyArray]]:
        """The groups and times of these rows, for a table."""
        if self.groups is not None:
            groups = self.groups[rows]
            for name, column in zip(self.key_names, self.key_columns, strict=True):
                known = column[groups] if len(column) else np.full(len(groups), None)
                yield name, _blanked(known, groups < 0)
        if self.times is not None:
            untimed = np.array(False) if self.untimed is None else self.untimed[rows]
            yield self.time_name, _blanked(self.times[rows], untimed)


def _blanked(values: AnyArray, missing: BoolArray) -> AnyArray:
    """May overwrite the values."""
    if missing.any():
        values = values if values.dtype.kind in "fmM" else values.astype(object)
        values[missing] = None
    return values
