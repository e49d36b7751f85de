"""pandas, Polars and Arrow series: plain numbers directly, and the rest through narwhals."""

import sys
from typing import Any

import numpy as np

from lmfast.core.numerics import AnyArray
from lmfast.data.columns import FORMULA_ADVICE, Columns, numeric
from lmfast.data.libraries import PLAIN_TYPES, is_instance, is_pandas

_INTEGERS = [f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)]
_POLARS_NUMBERS = "Float32", "Float64", *_INTEGERS
# The types that NumPy can read where they lie, as each library prints them.
MACHINE_NUMBERS = frozenset(["float", "double", *_POLARS_NUMBERS, *map(str.lower, _POLARS_NUMBERS)])


def pandas_numbers(series: Any) -> Columns | None:
    is_numbers = isinstance(dtype := series.dtype, np.dtype) and dtype.kind in "fiub"
    return np.asarray(series.to_numpy()) if is_numbers else None


def polars_numbers(series: Any) -> Columns | None:
    if series.null_count() or str(series.dtype) not in MACHINE_NUMBERS:
        return None
    return _joined([series] if series.n_chunks() == 1 else series.get_chunks())


def arrow_numbers(column: Any) -> Columns | None:
    if column.null_count or str(column.type) not in MACHINE_NUMBERS:
        return None
    return _joined(column.chunks)


def plain_numbers(values: Any) -> Columns | None:
    """Of a native series that is simply arrays of numbers; None for anything else. Wrapping each
    in narwhals would cost more than fitting it."""
    if is_instance(values, "pandas", "Series"):
        return pandas_numbers(values)
    if is_instance(values, "polars", "Series"):
        return polars_numbers(values)
    return arrow_numbers(values) if is_instance(values, "pyarrow", "ChunkedArray") else None


def _joined(chunks: list[Any]) -> Columns:
    return _column_of([chunk.to_numpy() for chunk in chunks if len(chunk)])


def _column_of(chunks: list[AnyArray]) -> Columns:
    return chunks if len(chunks) > 1 else chunks[0] if chunks else np.empty(0)


def as_series(values: Any) -> Any:
    """A narwhals series, or None if it is something else."""
    if isinstance(values, PLAIN_TYPES) or is_instance(values, "pandas", "DataFrame"):
        return None
    import narwhals as nw

    if (arrow := sys.modules.get("pyarrow")) and isinstance(values, arrow.Array):
        values = arrow.chunked_array([values])
    if (pandas := sys.modules.get("pandas")) and isinstance(
        values, pandas.Index | pandas.api.extensions.ExtensionArray
    ):
        values = pandas.Series(
            values.to_flat_index() if isinstance(values, pandas.Index) else values
        )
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
    return (
        (list(dtype.categories), dtype.ordered) if hasattr(dtype, "categories") else (None, False)
    )


def kind_of(series: Any) -> str:
    """``"numbers"``, ``"flags"``, ``"text"`` (categories too) or ``"other"``. Nulls alone are
    numbers, since readers must guess their type."""
    import narwhals as nw

    native, dtype = series.to_native(), series.dtype
    if is_pandas(native) and native.dtype == object:
        inferred = sys.modules["pandas"].api.types.infer_dtype(native, skipna=True)
        numeric = inferred in ("integer", "floating", "mixed-integer-float", "decimal", "empty")
        text = inferred in ("string", "mixed", "mixed-integer")
        kind = "flags" if inferred == "boolean" else "text" if text else "other"
        return "numbers" if numeric or native.isna().all() else kind
    if dtype.is_numeric() or (
        dtype in (nw.String, nw.Unknown) and series.null_count() == len(series)
    ):
        return "numbers"
    if dtype == nw.Boolean:
        return "flags"
    return "text" if dtype in (nw.String, nw.Categorical, nw.Enum) else "other"


def series_values(series: Any, label: str) -> Columns:
    """A numeric series. Chunks are read in place, but for those with nulls, which become NaN."""
    import narwhals as nw

    native, dtype = series.to_native(), series.dtype
    if is_pandas(native) and (dtype in (nw.Object, nw.Unknown) or native.dtype == object):
        return numeric(native.to_numpy(), label)
    if dtype == nw.String and series.null_count() == len(series):  # readers guess text for these
        return np.full(len(series), np.nan)
    if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Unknown)):
        kind = "dates or times" if dtype.is_temporal() else f"{dtype} values"
        kind = "text" if dtype == nw.String else kind
        raise TypeError(f"{label} holds {kind}, not real numbers. {FORMULA_ADVICE}")
    if series.implementation.is_polars() and native.n_chunks() > 1:
        pieces = [nw.from_native(chunk, series_only=True) for chunk in native.get_chunks()]
    elif series.implementation.is_pyarrow() and native.num_chunks > 1:
        pieces = [as_series(chunk) for chunk in native.chunks]
    else:
        pieces = [series]
    return _column_of([numeric(_to_numpy(piece), label) for piece in pieces if len(piece)])


def _to_numpy(series: Any) -> Any:
    import narwhals as nw

    # Small integers would make room for their nulls as float32, whose rounding they do not have.
    is_gappy = (series.dtype == nw.Boolean or series.dtype.is_integer()) and series.null_count()
    if series.dtype == nw.Decimal:  # Arrow's own cast to a double is not correctly rounded
        series = series.cast(nw.String).cast(nw.Float64)
    elif is_gappy or series.dtype in (nw.Int128, nw.UInt128):
        series = series.cast(nw.Float64)
    return series.to_numpy()
