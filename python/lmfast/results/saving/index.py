"""A table's row labels. They are taken apart, so that no record depends on pandas' internals."""

import contextlib
from typing import Any

import numpy as np

from lmfast.core.errors import require
from lmfast.results.saving.record import Record, expect


def write_index(record: Record, index: Any, place: str = "index") -> dict[str, Any]:
    """Puts the arrays under names that start with ``place``, and returns the header's part."""
    import pandas as pd

    def inner(part: Any, name: object) -> dict[str, Any]:
        return write_index(record, part, f"{place}_{name}")

    described: dict[str, Any]
    if isinstance(index, pd.MultiIndex):
        return {"levels": [inner(index.get_level_values(j), j) for j in range(index.nlevels)]}
    if isinstance(index, pd.RangeIndex):
        described = {"start": int(index.start), "step": int(index.step)}
    elif isinstance(index, pd.CategoricalIndex):
        record.put(place, index.codes)
        described = {"categories": inner(index.categories, "of"), "ordered": bool(index.ordered)}
    elif isinstance(index, pd.IntervalIndex):
        ends = [inner(index.left, "left"), inner(index.right, "right")]
        described = {"ends": ends, "closed": index.closed}
    elif isinstance(index, pd.PeriodIndex):
        record.put(place, index.asi8)
        described = {"period": str(index.dtype)}
    elif isinstance(index, pd.DatetimeIndex) and index.tz is not None:
        record.put(place, index.tz_convert(None).to_numpy())
        described = {"zone": str(index.tz)}
    elif isinstance(index.dtype, np.dtype) and index.dtype != object:
        record.put(place, index.to_numpy())
        described = {}
    else:
        values = index.to_numpy(dtype=object, copy=True)
        values[index.isna()] = None
        described = {"values": _encoded(record, values.tolist()), "dtype": str(index.dtype)}
    return described | {"name": _encoded(record, index.name)}


def _encoded(record: Record, labels: Any) -> Any:
    try:
        return record.encode(labels)
    except TypeError:
        raise TypeError(
            "The table's row labels cannot be saved without pickle. Use text, numbers or dates "
            "as the frame's index, or pickle the table."
        ) from None


def _hashable(label: Any) -> Any:
    """JSON has only lists for tuples."""
    return tuple(map(_hashable, label)) if isinstance(label, list) else label


def read_index(record: Record, described: dict[str, Any], count: int, place: str = "index") -> Any:
    pd = require("pandas", "formula")

    def inner(part: dict[str, Any], name: object) -> Any:
        return read_index(record, part, count, f"{place}_{name}")

    match described:
        case {"levels": levels}:
            return pd.MultiIndex.from_arrays([inner(level, j) for j, level in enumerate(levels)])
        case {"start": start, "step": step}:
            index = pd.RangeIndex(start, start + count * step, step)
        case {"categories": categories, "ordered": ordered}:
            codes = record.get(place)
            index = pd.Index(pd.Categorical.from_codes(codes, inner(categories, "of"), ordered))
        case {"ends": [left, right], "closed": closed}:
            index = pd.IntervalIndex.from_arrays(inner(left, "left"), inner(right, "right"), closed)
        case {"period": dtype}:
            index = pd.Index(pd.arrays.PeriodArray(record.get(place), pd.PeriodDtype(dtype)))
        case {"zone": zone}:
            index = pd.DatetimeIndex(record.get(place), tz="UTC")
            # A zone whose name is unknown here leaves the same instants, in UTC.
            with contextlib.suppress(LookupError, ValueError, OSError):
                index = index.tz_convert(zone)
        case {"values": values, "dtype": dtype}:
            labels = [*map(_hashable, record.decode(values))]
            index = pd.Index(labels, dtype=object, tupleize_cols=False)
            # A type that this version of pandas lacks leaves the same labels, as objects.
            if dtype != "object" and (dtype != "str" or pd.Index([""]).dtype != object):
                with contextlib.suppress(TypeError, ValueError, ImportError, NotImplementedError):
                    index = index.astype(dtype)
        case _:
            expect(np.ndim(values := record.get(place)) == 1, "its row labels are not a list")
            index = pd.Index(values)
    index.name = _hashable(record.decode(described["name"]))
    return index
