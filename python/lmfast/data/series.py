"""pandas, Polars and Arrow series: plain numbers directly, and the rest through narwhals."""

import sys
from typing import Any

import numpy as np

from lmfast.core.numerics import AnyArray
from lmfast.data.columns import FORMULA_ADVICE, Columns, is_null, numeric
from lmfast.data.libraries import PLAIN_TYPES, is_instance, is_pandas

_INTEGERS = [f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)]
_NULLABLE_NUMBERS = frozenset(["Float32", "Float64", *_INTEGERS])  # of Polars and of pandas
# The types that NumPy can read where they lie, as each library prints them.
MACHINE_NUMBERS = _NULLABLE_NUMBERS | {"float", "double", *map(str.lower, _NULLABLE_NUMBERS)}
# By what pandas infers of a column of objects.
_INFERRED_KINDS = {
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal", "empty"), "numbers"),
    **dict.fromkeys(("string", "mixed", "mixed-integer"), "text"),
    "boolean": "flags",
}


def array_of(series: Any) -> Any:
    """What a pandas series holds: a NumPy array, or one of pandas' own."""
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array


def pandas_numbers(values: Any) -> Columns | None:
    """Of such an array."""
    if isinstance(values, np.ndarray):
        return values if values.dtype.kind in "fiub" else None
    if hasattr(values.dtype, "pyarrow_dtype"):
        return arrow_numbers(values.__arrow_array__())
    if str(values.dtype) not in _NULLABLE_NUMBERS:
        return None
    stored = values.dtype.numpy_dtype
    if values.isna().any():
        return np.asarray(values.to_numpy(stored if stored.kind == "f" else float, na_value=np.nan))
    return np.asarray(values.to_numpy(stored))


def polars_numbers(series: Any) -> Columns | None:
    if str(series.dtype) not in _NULLABLE_NUMBERS:
        return None
    chunks = [series] if series.n_chunks() == 1 else series.get_chunks()
    if series.null_count() and series.dtype.is_integer():
        # Small ones would become float32, and be taken to have its rounding.
        chunks = [chunk.cast(float) if chunk.null_count() else chunk for chunk in chunks]
    return _column_of([chunk.to_numpy() for chunk in chunks if len(chunk)])


def arrow_numbers(column: Any) -> Columns | None:
    if str(column.type) not in MACHINE_NUMBERS:
        return None
    return _column_of([chunk.to_numpy(False) for chunk in column.chunks if len(chunk)])


def plain_numbers(values: Any) -> Columns | None:
    """Of a native series of a type that NumPy has; None for anything else. It is read in place, but
    for chunks with nulls, which become NaN. Wrapping it in narwhals would cost more than a fit."""
    if is_instance(values, "pandas", "Series"):
        return pandas_numbers(array_of(values))
    if is_instance(values, "polars", "Series"):
        return polars_numbers(values)
    return arrow_numbers(values) if is_instance(values, "pyarrow", "ChunkedArray") else None


def _column_of(chunks: list[AnyArray]) -> Columns:
    if len(chunks) == 1:
        return chunks[0]
    return chunks or np.empty(0)


def as_series(values: Any) -> Any:
    """A narwhals series, or None if it is something else."""
    if isinstance(values, PLAIN_TYPES) or is_instance(values, "pandas", "DataFrame"):
        return None
    import narwhals as nw

    if isinstance(values, nw.Series):
        return values
    if (arrow := sys.modules.get("pyarrow")) and isinstance(values, arrow.Array):
        values = arrow.chunked_array([values])
    if pandas := sys.modules.get("pandas"):
        if isinstance(values, pandas.Index):
            values = pandas.Series(values.to_flat_index())
        elif isinstance(values, pandas.api.extensions.ExtensionArray):
            values = pandas.Series(values)
    if arrow and isinstance(values, arrow.ChunkedArray) and "string_view" in str(values.type):
        # Polars exports this type, on which Arrow computes little.
        text, kind = arrow.large_string(), values.type
        is_coded = arrow.types.is_dictionary(kind)
        values = values.cast(
            arrow.dictionary(kind.index_type, text, kind.ordered) if is_coded else text
        )
    series = nw.from_native(values, series_only=True, pass_through=True)
    return series if isinstance(series, nw.Series) else None


def _dictionary(series: Any) -> Any:
    """The Arrow array behind a series, if that is dictionary-encoded."""
    native = series.to_native()
    kind = getattr(getattr(native, "dtype", None), "pyarrow_dtype", getattr(native, "type", None))
    if not str(kind).startswith("dictionary") or (
        is_pandas(native) and not hasattr(native.dtype, "pyarrow_dtype")
    ):
        return None
    return native.array.__arrow_array__() if is_pandas(native) else native


def decoded(series: Any) -> Any:
    coded = _dictionary(series)
    return series if coded is None else as_series(coded.cast(coded.type.value_type))


def declared_levels(series: Any) -> tuple[list[Any] | None, bool]:
    """Those that its type declares, if it does, and whether they are ordered."""
    dtype: Any = getattr(series.to_native(), "dtype", None)
    if (coded := _dictionary(series)) is not None and coded.type.ordered:
        levels = (
            level for chunk in coded.chunks for level in chunk.dictionary.drop_null().to_pylist()
        )
        return list(dict.fromkeys(levels)), True
    if series.implementation.is_polars():
        is_enum = type(dtype).__name__ == "Enum"
        return list(dtype.categories) if is_enum else None, is_enum
    if hasattr(dtype, "categories"):
        return list(dtype.categories), dtype.ordered
    return None, False


def _is_all_null(series: Any) -> bool:
    """pandas must read every row to count its nulls, and the first usually settles it."""
    if len(series) and is_pandas(native := series.to_native()) and not is_null(native.array[0]):
        return False
    return bool(series.null_count() == len(series))


def kind_of(series: Any) -> str:
    """``"numbers"``, ``"flags"``, ``"text"`` (categories too) or ``"other"``. Nulls alone are
    numbers, since readers must guess their type."""
    import narwhals as nw

    native, dtype = series.to_native(), series.dtype
    if is_pandas(native) and native.dtype == object:
        inferred = sys.modules["pandas"].api.types.infer_dtype(native, skipna=True)
        kind = _INFERRED_KINDS.get(inferred, "other")
        return "numbers" if kind == "numbers" or native.isna().all() else kind
    if dtype.is_numeric() or (dtype in (nw.String, nw.Unknown) and _is_all_null(series)):
        return "numbers"
    if dtype == nw.Boolean:
        return "flags"
    return "text" if dtype in (nw.String, nw.Categorical, nw.Enum) else "other"


def series_values(series: Any, label: str) -> Columns:
    """The numbers of a narwhals series, with NaN for its nulls."""
    import narwhals as nw

    native, dtype = series.to_native(), series.dtype
    if (plain := plain_numbers(native)) is not None:
        return plain
    if is_pandas(native) and (dtype in (nw.Object, nw.Unknown) or native.dtype == object):
        return numeric(native.to_numpy(), label)
    if dtype == nw.String and _is_all_null(series):  # readers guess text for these
        return np.full(len(series), np.nan)
    if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Unknown)):
        kind = "dates or times" if dtype.is_temporal() else f"{dtype} values"
        kind = "text" if dtype == nw.String else kind
        raise TypeError(f"{label} holds {kind}, not real numbers. {FORMULA_ADVICE}")
    if dtype == nw.Decimal:  # Arrow's own cast to a double is not correctly rounded
        series = series.cast(nw.String).cast(nw.Float64)
    elif dtype.is_integer() or (dtype == nw.Boolean and series.null_count()):
        series = series.cast(nw.Float64)
    return numeric(series.to_numpy(), label)
