"""What an expression gives: columns of numbers, or a factor."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from formulaic.utils.cast import as_columns

from lmfast.core.errors import FormulaError
from lmfast.core.numerics import EPSILON, AnyArray, BoolArray, IntArray
from lmfast.data.columns import Columns, as_floats, roundoff_of
from lmfast.data.formula.factors import Factor, Labels, found_factor
from lmfast.data.frames import Frame
from lmfast.data.series import as_series, kind_of, series_values


class Numbers(NamedTuple):
    columns: dict[str, Columns]
    roundoff: float = EPSILON
    redundant: str | None = None  # a column to drop if they must not span the constant

    def at(self, rows: IntArray | slice = slice(None)) -> AnyArray:
        return np.column_stack([as_floats(column)[rows] for column in self.columns.values()])

    def taken(self, rows: IntArray) -> "Numbers":
        """Row -1 is a missing one."""
        columns = {name: np.append(as_floats(x), np.nan)[rows] for name, x in self.columns.items()}
        return self._replace(columns=dict(columns))

    def filled(self, rows: BoolArray, missing: bool) -> "Numbers":
        blank = np.nan if missing else 0
        columns = {name: np.where(rows, blank, as_floats(x)) for name, x in self.columns.items()}
        return self._replace(columns=dict(columns))


Value: TypeAlias = Numbers | Factor


def _of_series(series: Any, name: str, label: str) -> Value:
    if (kind := kind_of(series)) in ("text", "flags"):
        return found_factor(name, Labels(series), is_flag=kind == "flags")
    try:
        source = series_values(series, label)
    except TypeError as error:
        raise FormulaError(error) from None
    return Numbers({name: source}, roundoff_of(source))


def of_column(frame: Frame, name: str) -> Value:
    if (values := frame.plain_values(name)) is None:
        return _of_series(frame.series(name), name, f"{frame.argument} column {name!r}")
    if isinstance(values, np.ndarray) and values.dtype == bool:
        return found_factor(name, Labels(values.view(np.uint8)), is_flag=True)
    return Numbers({name: values}, roundoff_of(values))


def _of_values(values: Any, name: str) -> Value:
    if getattr(values, "dtype", None) == np.float64 and values.ndim == 1:
        return Numbers({name: np.asarray(values)})
    return _of_series(as_series(pd.Series(values)), name, "it")


def of_result(result: Any, text: str) -> Value:
    """Of whatever the code ``text`` gave."""
    if isinstance(result, Labels):
        return found_factor(text, result)._replace(is_explicit=True)
    about, parts = getattr(result, "__formulaic_metadata__", None), as_columns(result)
    if not isinstance(parts, dict):
        if about and about.kind.value == "categorical":
            return found_factor(text, Labels(pd.Series(parts.__wrapped__)))
        return _of_values(getattr(parts, "__wrapped__", parts), text)
    pattern = about.format if about else "{name}[{field}]"
    names = {key: pattern.format(name=text, field=key) for key in parts if str(key)[:2] != "__"}
    columns: dict[str, Columns] = {}
    for key, name in names.items():
        columns |= as_numbers(_of_values(parts[key], name), "it").columns
    redundant = names[about.drop_field] if about and about.spans_intercept else None
    return Numbers(columns, EPSILON, redundant)


def as_numbers(value: Value, otherwise: str) -> Numbers:
    """True and false are 1 and 0. Any other factor is an error, which begins with ``otherwise``."""
    if isinstance(value, Numbers):
        return value
    if value.levels and not value.is_flag:
        raise FormulaError(f"{otherwise} holds text or categories, where numbers are needed.")
    return Numbers({value.name: np.array([*value.levels, np.nan], float)[value.codes]})
