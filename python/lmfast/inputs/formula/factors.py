"""Factors: their levels, and the columns that their contrasts make of those."""

import datetime
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

from lmfast.errors import listed
from lmfast.inputs.design import Coding, check_distinct, labels
from lmfast.inputs.formula.scope import Labels
from lmfast.inputs.frames import as_series
from lmfast.inputs.keys import find_levels, recode
from lmfast.numerics import AnyArray, FloatArray, IntArray
from lmfast.runtime import check_memory

# A factor with more levels than both of these, the second as a share of the rows, is an identifier.
_FEW_LEVELS, _IDENTIFIER_SHARE = 20, 0.75
_DECLARE = "To allow for levels that come later, declare them all: C(..., levels=[...])."


class Factor(NamedTuple):
    """Row i has level ``levels[codes[i]]``. The code after the last level's means missing."""

    name: str
    codes: AnyArray
    levels: list[Any]
    contrasts: Any
    spans_intercept: bool

    def columns(self, reduced: bool) -> dict[str, FloatArray]:
        """Each column's values, by code."""
        if len(self.levels) <= reduced:
            found = f"only the level {listed(self.levels)}" if self.levels else "no levels"
            raise ValueError(f"The factor {self.name!r} has {found}. Leave it out. {_DECLARE}")
        try:
            matrix = self.contrasts.get_coding_matrix(self.levels, reduced_rank=reduced)
        except ValueError as error:
            raise ValueError(f"The formula's {self.name!r} cannot be coded: {error}") from error
        pattern = self.contrasts.get_factor_format(self.levels, reduced_rank=reduced)
        if reduced and is_flag(self.name, self.levels):
            pattern = "{name}"
        tables = np.column_stack([matrix.to_numpy(float).T, np.full(matrix.shape[1], np.nan)])
        names = (pattern.format(name=self.name, field=field) for field in matrix.columns)
        return dict(zip(names, np.ascontiguousarray(tables), strict=True))

    def sums_to_zero(self) -> bool:
        return all(np.isclose(table[:-1].sum(), 0) for table in self.columns(reduced=True).values())


def is_flag(name: str, levels: Any) -> bool:
    """True and false, without C(...). They are a factor, as in R, whose dummy keeps the name."""
    return not name.startswith("C(") and [type(level) for level in levels] == [bool, bool]


def _plain(level: Any) -> Any:
    """Text or a number, so that levels compare alike across libraries, and can be saved."""
    if isinstance(level, datetime.date | np.datetime64):
        return str(np.datetime_as_string(pd.Timestamp(level).to_datetime64(), unit="auto"))
    level = level.item() if isinstance(level, np.generic) else level
    return level if isinstance(level, str | int | float) else str(level)


def declared_levels(value: Labels) -> list[Any] | None:
    levels, series = value.levels, as_series(value.data)
    if levels is None and series is not None:
        if isinstance(series.dtype, nw.Enum):
            levels = series.dtype.categories
        elif isinstance(kind := getattr(value.data, "dtype", None), pd.CategoricalDtype):
            levels = kind.categories
    return None if levels is None else list(map(_plain, levels))


def found_levels(name: str, value: Labels) -> tuple[IntArray, list[Any]]:
    codes, values = find_levels(value.data, f"The formula's {name!r}").used()
    if values.dtype.kind == "f" and np.isinf(values).any():
        row = np.append(np.isinf(values), False)[codes].argmax()
        raise ValueError(f"data has an infinite value at row {row}, column {name!r}.")
    return codes, list(map(_plain, values))


def _learn_levels(name: str, value: Labels, found: list[Any], rows: int) -> list[Any]:
    if value.levels is None and len(found) > max(_FEW_LEVELS, _IDENTIFIER_SHARE * rows):
        raise ValueError(
            f"The factor {name!r} has {len(found):,} levels in {rows:,} rows, so it looks like an "
            "identifier. Leave it out, or convert it to numbers. If it is a factor, list them: "
            "C(..., levels=[...])."
        )
    levels = declared_levels(value) or found
    check_distinct(levels, f"The list of levels of {name!r}")
    return levels


def code_factor(name: str, value: Labels, coding: Coding) -> Factor:
    """Learns the levels, unless the coding has them."""
    codes, found = found_levels(name, value)
    if name not in coding.levels:
        coding.levels[name] = labels(_learn_levels(name, value, found, len(codes)))
    levels = coding.levels[name].tolist()
    what = f"The factor {name!r}, with {len(levels):,} levels,"
    check_memory(2 * len(levels) ** 2, what, "Is it an identifier?")
    places = {level: place for place, level in enumerate(levels)}
    if unseen := [level for level in found if level not in places]:
        raise ValueError(
            f"The factor {name!r} has the level {listed(unseen)}, which its coding lacks; "
            f"the known levels are {listed(levels)}. {_DECLARE}"
        )
    contrasts = value.contrasts() if isinstance(value.contrasts, type) else value.contrasts
    if not isinstance(contrasts, Contrasts):
        contrasts = TreatmentContrasts() if contrasts is None else CustomContrasts(contrasts)
    narrow = np.min_scalar_type(len(levels))
    codes = recode(codes, [places[level] for level in found], missing=len(levels), dtype=narrow)
    return Factor(name, codes, levels, contrasts, value.spans_intercept)
