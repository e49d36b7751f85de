"""One kind of column for expressions, whatever the frame: the series of a pandas user."""

import functools
import re
from collections.abc import Container, Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from lmfast.core.errors import FormulaError, listed
from lmfast.core.frozen import seal
from lmfast.core.numerics import EPSILON, BoolArray, IntArray
from lmfast.data.columns import Columns, finite_floats, roundoff_of
from lmfast.data.formula.factors import plain
from lmfast.data.frames import Frame
from lmfast.data.levels import find_levels
from lmfast.data.series import as_series, declared_levels, kind_of


class Inputs:
    """The columns that an expression reads. A frame of them would cost more than most code does."""

    def __init__(self, series: Mapping[str, Any], count: int) -> None:
        self.series, self.count = series, count
        for name, values in series.items():
            values.name = name

    @functools.cached_property
    def absent(self) -> BoolArray:
        """The rows with a gap in any column."""
        absent = np.zeros(self.count, bool)
        for values in self.series.values():
            absent |= pd.isna(values.array)
        return absent

    def take(self, rows: IntArray) -> "Inputs":
        """With the types that these rows would have had alone."""
        parts = {}
        for name, values in self.series.items():
            part = values.take(rows).reset_index(drop=True)
            unmasked = getattr(part.dtype, "numpy_dtype", None)
            parts[name] = part.astype(unmasked) if unmasked and not part.hasnans else part
        return Inputs(parts, len(rows))


def _of_numbers(source: Columns, name: str) -> tuple[Any, float]:
    view = seal(finite_floats(source, name).view())  # perhaps of the user's own array
    return pd.Series(view, copy=False), roundoff_of(source)


def as_pandas(frame: Frame, name: str, number: type) -> tuple[Any, float]:
    """With its roundoff. Numbers are doubles, or whole numbers if ``number`` is and they were."""
    source = frame.plain_values(name)
    if isinstance(source, np.ndarray) and source.dtype.kind == "f":
        return _of_numbers(source, name)
    series = frame.series(name)
    if isinstance(getattr(series.to_native(), "dtype", None), pd.ArrowDtype):
        series = as_series(series.to_native().array.__arrow_array__())
    kind, dtype, native = kind_of(series), series.dtype, series.to_native()
    if kind == "flags" or (dtype.is_integer() and number is np.int64):
        gaps, target = series.is_null().to_numpy(), bool if kind == "flags" else np.int64
        values = np.zeros(len(gaps), target)
        values[~gaps] = series.drop_nulls().to_numpy()
        return pd.Series(pd.array(values)).mask(gaps) if gaps.any() else pd.Series(values), EPSILON
    if kind == "numbers":
        return _of_numbers(frame.values(name), name)
    levels, ordered = declared_levels(series)
    if isinstance(native, pd.Series) and (levels or kind != "text"):
        is_date = native.dtype == object and pd.api.types.infer_dtype(native) == "date"
        return (pd.to_datetime(native) if is_date else native).reset_index(drop=True), EPSILON
    if dtype in (nw.Datetime, nw.Date, nw.Duration) or "date64" in str(getattr(native, "type", "")):
        as_times = pd.to_timedelta if dtype == nw.Duration else pd.to_datetime
        times, zone = pd.Series(as_times(series.to_numpy())), getattr(dtype, "time_zone", None)
        return times.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else times, EPSILON
    codes, found = find_levels(native, f"The column {name!r}")
    objects = pd.Series(np.append(found.astype(object), np.array(None))[codes], dtype=object)
    return objects.astype(pd.CategoricalDtype(levels, ordered)) if levels else objects, EPSILON


def _describe(values: Any, words: Container[str]) -> list[Any]:
    """What a column holds; and then its zone and a place for its unit, or its levels and whether
    they are ordered, where code could tell them."""
    is_coded = values.dtype == "category"
    letter = (values.cat.categories if is_coded else values).dtype.kind
    holds = "numbers" if letter in "biuf" else {"M": "times", "m": "durations"}.get(letter, "text")
    if values.dtype.kind in "mM":
        zone = getattr(values.dtype, "tz", None)
        name = zone and re.sub(r"^tzfile\('(.*)'\)$", r"dateutil/\1", str(zone))  # as pandas reads
        return [holds, name, None]
    if is_coded and (values.cat.ordered or "cat" in words):
        return [holds, [*map(plain, values.cat.categories)], values.cat.ordered]
    return [holds, None, None]


def conformed(name: str, values: Any, types: dict[str, Any], words: Container[str]) -> Any:
    """In the order of levels, or the zone and unit, that the column had where it was first seen."""
    if not len(values) or (pd.isna(values.array[0]) and values.isna().all()):
        return values
    own = _describe(values, words)
    first = types.setdefault(name, own)
    if first == own:
        return values
    if first[0] != own[0]:
        raise FormulaError(f"The column {name} holds {own[0]}, but held {first[0]}.")
    if first[1] is None and values.dtype == "category":
        return pd.Series(np.asarray(values))
    if not isinstance(first[1], list):
        _, zone, unit = first
        if (zone is None) != (own[1] is None):
            raise FormulaError(f"The column {name} has the time zone {own[1]}, but had {zone}.")
        values = values if zone == own[1] else values.dt.tz_convert(zone)
        return values if unit is None else values.dt.as_unit(unit)
    (_, levels, ordered), (codes, found) = first, find_levels(values, name).used()
    if unseen := [level for level in map(plain, found) if level not in levels]:
        raise FormulaError(f"The column {name} has the new level {listed(unseen)}.")
    places = np.array([*(levels.index(plain(level)) for level in found), -1])
    return pd.Series(pd.Categorical.from_codes(places[codes], levels, ordered))
