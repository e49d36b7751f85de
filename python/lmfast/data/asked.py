"""The arguments, beside the data, that decide which rows count."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lmfast.core.numerics import BoolArray
from lmfast.data.columns import as_floats
from lmfast.data.rows import Rows, could_name_columns


class Asked(NamedTuple):
    options: Mapping[str, Any]
    by: Any = None
    labels: Mapping[str, Any] = {}  # the others that have an entry for each row, or name a column
    each_alone: bool = False  # whether a gap in one predictor leaves the row to the others

    @property
    def drop(self) -> bool:
        return self.options.get("missing") == "drop"

    @property
    def leaves_out(self) -> bool:
        return self.drop or any(self.options.get(name) is not None for name in ("weights", "freq"))

    @property
    def aside(self) -> list[str]:
        """The columns that they name, which are then not predictors. Only ``by`` names several."""
        keys = self.by if isinstance(self.by, tuple) or could_name_columns(self.by) else [self.by]
        others = self.options.get("weights"), self.options.get("freq"), *self.labels.values()
        return [value for value in (*keys, *others) if isinstance(value, str)]

    def left_out(self, rows: Rows) -> tuple[BoolArray, BoolArray]:
        """The rows in which one of them is missing, and those of weight 0."""
        rows = rows.but(drop=True)
        absent, weightless = np.zeros((2, rows.count), bool)
        for name in "weights", "freq":
            if self.options.get(name) is not None:
                weights = as_floats(rows.side_numbers(self.options[name], name))
                absent |= np.isnan(weights)
                weightless |= weights == 0
        if self.drop and self.by is not None:
            absent |= rows.key_codes(self.by)[0] < 0
        for name, values in self.labels.items() if self.drop else ():
            if name != "times" and hasattr(values, "__len__"):
                absent |= rows.side_levels(values, name).codes < 0
        return absent, weightless
