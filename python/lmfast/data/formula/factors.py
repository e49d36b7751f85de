"""Factors: their levels, and the columns that their contrasts make of those."""

import datetime
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

from lmfast.core.errors import FormulaError, listed
from lmfast.core.memory import check_memory
from lmfast.core.numerics import AnyArray, BoolArray, FloatArray, IntArray
from lmfast.data.design import check_distinct
from lmfast.data.levels import find_levels, recode
from lmfast.data.series import as_series, declared_levels

# A factor with more levels than both of these, the second as a share of the rows, is an identifier.
_FEW_LEVELS, _IDENTIFIER_SHARE = 20, 0.75
_DECLARE = "To allow for levels that come later, declare them all: C(..., levels=[...])."


class Labels(NamedTuple):
    """Values to be taken as a factor: what ``C(...)`` gives."""

    data: Any
    contrasts: Any = None
    levels: Any = None
    spans_intercept: bool = True


class Factor(NamedTuple):
    """Row i has the level ``levels[codes[i]]``, or is missing if its code is -1."""

    name: str
    codes: AnyArray
    levels: list[Any]
    declared: list[Any] | None
    given: Labels  # without its data
    is_flag: bool  # true and false, without C(...): a factor, as in R, whose dummy keeps the name
    is_explicit: bool = False  # whether C(...) made it

    def at(self, rows: IntArray | slice = slice(None)) -> AnyArray:
        return np.array([*self.levels, None], object)[self.codes[rows], None]

    def taken(self, rows: IntArray) -> "Factor":
        return self._replace(codes=np.append(self.codes, -1)[rows])

    def filled(self, rows: BoolArray, missing: bool) -> "Factor":
        return self._replace(
            codes=np.where(rows, -1 if missing else self.codes.max(initial=-1), self.codes)
        )

    def in_levels(self, levels: list[Any], counted: Callable[["Factor"], list[Any]]) -> "Factor":
        """A gap gets the code after the last level's. A row that does not count gets any."""
        check_memory(
            2 * len(levels) ** 2,
            f"The factor {self.name!r}, with {len(levels):,} levels,",
            "Unless it is an identifier, absorb it: write it after a bar, as in "
            f"y ~ x | {_column_in(self.name)}.",
        )
        places = {level: place for place, level in enumerate(levels)}
        used = self.levels if places.keys() >= set(self.levels) else counted(self)
        if new := [level for level in used if level not in places]:
            raise FormulaError(
                f"The factor {self.name!r} has the level {listed(new)}, which its coding lacks; "
                f"the known levels are {listed(levels)}. {_DECLARE}"
            )
        narrow, moved = np.min_scalar_type(len(levels)), [places.get(x, 0) for x in self.levels]
        codes = recode(self.codes, moved, len(levels), narrow)
        is_flag = [*map(type, levels)] == [bool, bool] and not self.is_explicit
        return self._replace(codes=codes, levels=levels, is_flag=is_flag)

    def sums_to_zero(self) -> bool:
        return all(np.isclose(table[:-1].sum(), 0) for table in self.columns(reduced=True).values())

    def columns(self, reduced: bool) -> dict[str, FloatArray]:
        """Each column's values, by code."""
        if len(self.levels) <= reduced:
            found = f"only the level {listed(self.levels)}" if self.levels else "no levels"
            raise FormulaError(f"The factor {self.name!r} has {found}. Leave it out. {_DECLARE}")
        try:
            contrasts = _as_contrasts(self.given.contrasts)
            fields, tables = _coding_tables(contrasts, self.levels, reduced)
        except Exception as error:
            raise FormulaError(f"The formula's {self.name!r} cannot be coded: {error}") from error
        pattern = (
            "{name}"
            if reduced and self.is_flag
            else contrasts.get_factor_format(self.levels, reduced_rank=reduced)
        )
        names = (pattern.format(name=self.name, field=field) for field in fields)
        return dict(zip(names, tables, strict=True))


def _column_in(name: str) -> str:
    """Without its ``C(...)``, if that is all there is to it."""
    return call[1] if (call := re.fullmatch(r"C\((\w+|`[^`]+`)(,.*)?\)", name)) else name


def _as_contrasts(given: Any) -> Contrasts:
    """From nothing, a class, an instance or a matrix."""
    if given is None:
        return TreatmentContrasts()
    if isinstance(given, type):
        given = given()
    return given if isinstance(given, Contrasts) else CustomContrasts(given)


def _coding_tables(
    contrasts: Contrasts, levels: list[Any], reduced: bool
) -> tuple[Iterable[Any], FloatArray]:
    """The columns' labels, and a row for each: its value at each level, and NaN for a gap."""
    if type(contrasts) is TreatmentContrasts:  # formulaic would copy a square matrix several times
        fields = contrasts.get_coding_column_names(levels, reduced_rank=reduced)
        places = {level: place for place, level in enumerate(levels)}
        tables = np.zeros((len(fields), len(levels) + 1))
        tables[np.arange(len(fields)), [places[field] for field in fields]] = 1
    else:
        matrix = contrasts.get_coding_matrix(levels, reduced_rank=reduced).astype(float)
        fields, tables = matrix.columns, np.empty((matrix.shape[1], len(levels) + 1))
        tables[:, :-1] = matrix.to_numpy().T
    tables[:, -1] = np.nan
    # An index gives numbers one type, and so formulaic's spelling. Text needs none.
    return fields if all(type(field) is str for field in fields) else pd.Index(fields), tables


def plain(level: Any) -> Any:
    """Text or a number, so that levels compare alike across libraries, and can be saved."""
    if isinstance(level, datetime.date | np.datetime64):
        return str(np.datetime_as_string(pd.Timestamp(level).to_datetime64(), unit="auto"))
    if isinstance(level, datetime.timedelta | np.timedelta64):
        return str(pd.Timedelta(level))
    level = level.item() if isinstance(level, np.generic) else level
    return level if isinstance(level, str | int | float) else str(level)


def found_factor(name: str, given: Labels, is_flag: bool = False) -> Factor:
    """With the levels that occur."""
    codes, values = find_levels(given.data, f"The formula's {name!r}").used()
    if values.dtype.kind == "f" and np.isinf(values).any():
        row = np.append(np.isinf(values), False)[codes].argmax()
        raise FormulaError(f"data has an infinite value at row {row}, column {name!r}.")
    declared = [False, True] if is_flag else given.levels
    if declared is None and (series := as_series(given.data)) is not None:
        declared = declared_levels(series)[0]
    declared = None if declared is None else list(map(plain, declared))
    return Factor(
        name, codes, list(map(plain, values)), declared, given._replace(data=None), is_flag
    )


def refuse_identifier(name: str, levels: int, rows: int) -> None:
    if levels > max(_FEW_LEVELS, _IDENTIFIER_SHARE * rows):
        raise FormulaError(
            f"The factor {name!r} has {levels:,} levels in {rows:,} rows, so it looks like an "
            "identifier. Leave it out, or convert it to numbers. If it is a factor, list them: "
            "C(..., levels=[...])."
        )


def learn_levels(factor: Factor, counted: list[Any]) -> list[Any]:
    if factor.given.levels is None:
        refuse_identifier(factor.name, len(counted), len(factor.codes))
    check_distinct(factor.declared or counted, f"The list of levels of {factor.name!r}")
    return factor.declared or counted
