"""The columns of one argument: an array, a series or a frame."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lmfast.core.errors import listed
from lmfast.data.columns import Columns, numeric, roundoff_of, width_of
from lmfast.data.design import Design, plain_design
from lmfast.data.frames import Frame, as_frame
from lmfast.data.keys import response_keys
from lmfast.data.libraries import PLAIN_TYPES, pandas_index
from lmfast.data.request import Data
from lmfast.data.rows import Rows, could_name_columns
from lmfast.data.series import as_series, plain_numbers, series_values


class Block(NamedTuple):
    arrays: list[Columns]
    names: tuple[str, ...] | None
    flat: bool  # whether it had one dimension
    sized: Any  # what has its length and its pandas index
    frame: Frame | None = None

    def design(self) -> Design:
        if self.names is None:
            return plain_design(width_of(self.arrays[0]), roundoff_of(self.arrays[0]))
        roundoff = np.array([*map(roundoff_of, self.arrays)])
        if len(roundoff) != len(self.names):  # some arrays hold several
            roundoff = roundoff.repeat([*map(width_of, self.arrays)])
        return Design(self.names, roundoff, None, True)

    def rows(self, design: Design) -> Rows:
        rows = Rows(self.arrays, [], len(self.sized), design)
        rows.frame, rows.labels = self.frame, pandas_index(self.sized)
        return rows


def read_block(values: Data, argument: str, aside: Sequence[str] = ()) -> Block:
    """Columns of a frame that are set ``aside`` for other arguments are left out."""
    if not isinstance(values, PLAIN_TYPES):
        if (column := plain_numbers(values)) is not None:
            return _of_series(column, getattr(values, "name", None), values)
        if (frame := as_frame(values, argument)) is not None:
            kept = tuple([x for x in frame.names if x not in aside]) if aside else frame.names
            return Block(frame.arrays(kept), kept, False, frame.native, frame)
        if (series := as_series(values)) is not None:
            return _of_series(series_values(series, argument), series.name, values)
    array = numeric(values, argument)
    if array.ndim not in (1, 2):
        raise ValueError(
            f"{argument} must have one or two dimensions, but its shape is {array.shape}."
        )
    return Block([array], None, array.ndim == 1, array)


def _of_series(column: Columns, name: object, series: Any) -> Block:
    return Block([column], None if name in (None, "") else (str(name),), True, series)


def add_response(rows: Rows, y: Data) -> None:
    if rows.frame is not None and could_name_columns(y) and y and y[0] in rows.frame:
        raise TypeError(
            f"y is a list of names ({listed(y)}), but it can name only one column. For several "
            'responses, pass a frame of them as y, or use a formula such as "u + v ~ .".'
        )
    if isinstance(y, str):
        block = _of_series(rows.side_numbers(y, "y"), y, None)
    else:
        block = read_block(y, "y")
        rows.align(block.sized, "y")
    rows.arrays, rows.arguments = rows.arrays + block.arrays, (rows.arguments[0], "y")
    if not block.flat:
        rows.responses = response_keys(block.names, sum(map(width_of, block.arrays)))
    elif block.names is not None:
        rows.design = rows.design.of_response(block.names[0])
