"""Numeric columns, described so that the core can read them where they lie."""

import decimal
import itertools
import numbers
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lmfast.core.numerics import EPSILON, AnyArray, FloatArray, quietly

_KINDS = {
    "c": "complex numbers",
    "m": "time spans",
    "M": "dates",
    "S": "text",
    "T": "text",
    "U": "text",
    "V": "records",
}
_ROUNDOFF = {"f": 2.0**-24, "e": 2.0**-11}
FORMULA_ADVICE = "Convert it to numbers, leave it out, or make it a factor with C() in a formula."


class Coded(NamedTuple):
    """Values that stand for others: places in a ``table``, or with a code for a ``gap``."""

    values: "AnyArray | list[AnyArray]"
    table: FloatArray | None = None
    gap: float | None = None


# An array of one or two dimensions, one column in several chunks, or either of those coded.
Columns: TypeAlias = AnyArray | list[AnyArray] | Coded


def width_of(source: Columns) -> int:
    values = source.values if isinstance(source, Coded) else source
    return values.shape[1] if isinstance(values, np.ndarray) and values.ndim == 2 else 1


def columns_between(sources: list[Columns], first: int, end: int) -> list[Columns]:
    """Views of columns ``first`` up to ``end`` of the sources, side by side."""
    found = list[Columns]()
    for source in sources:
        width = width_of(source)
        if first <= 0 and width <= end:
            found.append(source)
        elif first < width and end > 0:
            values = np.asarray(source.values if isinstance(source, Coded) else source)
            part = values[:, max(first, 0) : end]
            found.append(source._replace(values=part) if isinstance(source, Coded) else part)
        first, end = first - width, end - width
        if end <= 0:
            break
    return found


def columns_at(sources: list[Columns], columns: Sequence[int]) -> list[Columns]:
    """Views, in which neighbouring columns stay together."""
    picked = list[Columns]()
    for _, pairs in itertools.groupby(enumerate(columns), lambda pair: pair[1] - pair[0]):
        run = [column for _, column in pairs]
        picked += columns_between(sources, run[0], run[-1] + 1)
    return picked


def roundoff_of(source: Columns) -> float:
    if isinstance(source, np.ndarray):
        return _ROUNDOFF.get(source.dtype.char, EPSILON)
    return (
        roundoff_of(source.values) if isinstance(source, Coded) else max(map(roundoff_of, source))
    )


def as_floats(source: Columns) -> FloatArray:
    """The values themselves. This may be a view of the user's array."""
    if not isinstance(source, Coded):
        return np.asarray(
            np.concatenate(source) if isinstance(source, list) else source, np.float64
        )
    if source.table is not None:
        return source.table.take(np.asarray(source.values, np.intp))
    values = as_floats(source.values)
    return np.where(values == source.gap, np.nan, values)


def as_matrix(sources: list[Columns]) -> AnyArray:
    """Side by side. One array is not copied."""
    if len(sources) == 1 and isinstance(only := sources[0], np.ndarray):
        return only if only.ndim == 2 else only[:, None]
    return np.vstack([as_floats(source).T for source in sources]).T


def finite_floats(source: Columns, name: str) -> FloatArray:
    """Arithmetic could turn an infinity into a value that passes for missing."""
    values = as_floats(source)
    if (infinite := np.isinf(values)).any():
        raise ValueError(
            f"data has an infinite value at row {infinite.argmax()}, column {name!r}. "
            "Correct it, or remove that row."
        )
    return values


def as_stored(code: Any, source: Columns) -> Any:
    """The value that a column would hold for this one; None if it could not."""
    if isinstance(source, Coded):
        return None
    dtype = (source[0] if isinstance(source, list) else source).dtype
    if dtype.kind == "f":
        with quietly():
            stored = float(np.array(code).astype(dtype))
        return None if np.isinf(stored) and stored != code else stored
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return int(code) if code % 1 == 0 and least <= int(code) <= most else None


def check_storable(sources: list[Columns], code: Any) -> None:
    if all(as_stored(code, source) is None for source in sources):
        raise ValueError(f"missing_value is {code:g}, which the type of X cannot hold.")


def with_gap(source: Columns, code: Any) -> Columns:
    """The same columns, in which ``code`` means missing."""
    if isinstance(source, Coded):
        return source
    stored = as_stored(code, source)
    if not isinstance(stored, int) or abs(stored) < 2**53:
        return Coded(source, gap=stored)
    values = np.concatenate(source) if isinstance(source, list) else source
    return np.where(values == stored, np.nan, values)  # a double cannot tell it from its neighbours


def is_null(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    if value is None or (pandas is not None and (value is pandas.NA or value is pandas.NaT)):
        return True
    return isinstance(value, numbers.Number | np.generic) and bool(value != value)


def to_array(values: Any, argument: str) -> AnyArray:
    if values is None:
        raise TypeError(f"{argument} is missing.")
    if hasattr(values, "toarray"):
        raise TypeError(f"{argument} is a sparse matrix. Pass a dense array, from .toarray().")
    try:
        array: AnyArray = np.asanyarray(values)
    except ValueError as error:
        raise ValueError(f"{argument} is not rectangular: its rows differ in length.") from error
    return array


def numeric(values: Any, argument: str) -> AnyArray:
    """A real array, without a copy unless it has a mask or holds Python objects."""
    if type(values) is np.ndarray and values.dtype.kind in "fiub":
        return values
    array = to_array(values, argument)
    if array.dtype.kind == "O":
        array = _from_objects(array, argument)
    elif array.dtype.kind not in "fiub":
        raise TypeError(
            f"{argument} holds {_KINDS[array.dtype.kind]}, not real numbers. {FORMULA_ADVICE}"
        )
    if hasattr(array, "mask") and np.any(array.mask):
        gap = np.array(np.nan, array.dtype if array.dtype.kind == "f" else float)
        return np.where(array.mask, gap, np.asarray(array))
    return np.asarray(array)


def _from_objects(array: AnyArray, argument: str) -> AnyArray:
    if array.ndim == 0:
        raise TypeError(
            f"{argument} must be an array or a frame, not {type(array.item()).__name__}."
        )
    values = array.ravel().tolist()
    odd = {
        kind
        for kind in set(map(type, values))
        if not issubclass(kind, numbers.Real | decimal.Decimal | np.bool_)
    }
    places = [i for i, value in enumerate(values) if type(value) in odd] if odd else []
    for i in places:
        if not is_null(value := values[i]):
            row, column = divmod(i, len(values) // len(array))
            place = f"row {row}, column {column}" if array.ndim > 1 else f"row {row}"
            kind = "text" if isinstance(value, str | bytes) else type(value).__name__
            raise TypeError(
                f"{argument} holds {kind}, not real numbers: {value!r} at {place}. {FORMULA_ADVICE}"
            )
        values[i] = np.nan
    try:
        return np.array(values, np.float64).reshape(array.shape)
    except OverflowError as error:
        raise ValueError(f"{argument} holds a number too large for a float64.") from error
