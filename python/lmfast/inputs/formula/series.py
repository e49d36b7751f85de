"""One kind of column for expressions, whatever the frame: the series of a pandas user."""

from collections.abc import Container
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from lmfast.errors import FormulaError, listed
from lmfast.inputs.columns import finite_floats, roundoff_of
from lmfast.inputs.formula.factors import plain
from lmfast.inputs.frames import Frame, declared_levels, kind_of
from lmfast.inputs.keys import find_levels
from lmfast.numerics import EPSILON


def as_pandas(frame: Frame, name: str, number: type) -> tuple[Any, float]:
    """With its roundoff. Numbers are doubles, or whole numbers if ``number`` is and they were."""
    series = frame.series(name)
    kind, dtype, native = kind_of(series), series.dtype, series.to_native()
    if kind == "flags" or (dtype.is_integer() and number is np.int64):
        gaps, target = series.is_null().to_numpy(), bool if kind == "flags" else np.int64
        values = np.zeros(len(gaps), target)
        values[~gaps] = series.drop_nulls().to_numpy()
        return pd.Series(pd.array(values)).mask(gaps) if gaps.any() else pd.Series(values), EPSILON
    if kind == "numbers":
        source = frame.values(name)
        return pd.Series(finite_floats(source, name), copy=False), roundoff_of(source)
    levels, ordered = declared_levels(series)
    if (
        isinstance(native, pd.Series)
        and not isinstance(native.dtype, pd.ArrowDtype)
        and (levels or kind != "text")
    ):
        return native.reset_index(drop=True), EPSILON
    if dtype in (nw.Datetime, nw.Date, nw.Duration):
        times = pd.Series(
            (pd.to_timedelta if dtype == nw.Duration else pd.to_datetime)(series.to_numpy())
        )
        zone = getattr(dtype, "time_zone", None)
        return times.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else times, EPSILON
    codes, found = find_levels(native, f"The column {name!r}")
    objects = pd.Series(np.append(found.astype(object), np.array(None))[codes], dtype=object)
    return objects.astype(pd.CategoricalDtype(levels, ordered)) if levels else objects, EPSILON


def conformed(name: str, values: Any, types: dict[str, Any], words: Container[str]) -> Any:
    """In the order of levels, or the time zone, that the column had where it was first seen."""
    if values.dtype.kind == "M":
        zone = values.dt.tz and str(values.dt.tz)
        first, unit = types.setdefault(name, [zone, values.dt.unit if "astype" in words else None])
        if (zone is None) != (first is None):
            raise FormulaError(f"The column {name!r} has the time zone {zone}, but had {first}.")
        values = values if zone == first else values.dt.tz_convert(first)
        return values if unit is None else values.dt.as_unit(unit)
    own = (
        [[*map(plain, values.cat.categories)], values.cat.ordered]
        if values.dtype == "category"
        else None
    )
    if own and (own[1] or "cat" in words):
        types.setdefault(name, own)
    if types.get(name, own) == own or not isinstance(types[name][0], list):
        return values
    (levels, ordered), (codes, found) = types[name], find_levels(values, name).used()
    if unseen := [level for level in map(plain, found) if level not in levels]:
        raise FormulaError(f"The column {name!r} has the new level {listed(unseen)}.")
    places = np.array([*(levels.index(plain(level)) for level in found), -1])
    return pd.Series(pd.Categorical.from_codes(places[codes], levels, ordered))
