"""Frames, whose columns are found by name and read where they lie."""

import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from lmfast.core.errors import listed
from lmfast.core.frozen import lazy
from lmfast.core.numerics import EPSILON, AnyArray
from lmfast.data.columns import Columns, as_floats, columns_at, roundoff_of, with_gap
from lmfast.data.design import check_distinct
from lmfast.data.libraries import PLAIN_TYPES, is_dask, is_instance, is_lazy
from lmfast.data.series import (
    MACHINE_NUMBERS,
    array_of,
    arrow_numbers,
    as_series,
    kind_of,
    pandas_numbers,
    polars_numbers,
    series_values,
)

# Finding a column costs as much as copying thousands of values, so many short ones are copied.
_MANY_COLUMNS, _SHORT_COLUMN, _MOST_TO_COPY = 64, 2**11, 2**24


class Frame:
    """A frame whose columns go by the text of their names.

    This class reads any library's, through narwhals. The common ones have quicker subclasses, which
    also allow a repeated name among the columns that are not read.
    """

    index: Any = None  # if it is of pandas
    _view: AnyArray | None = None  # the one array that holds all the columns, if there is one

    def __init__(self, native: Any, argument: str) -> None:
        self.native, self.argument = native, argument
        self.names = self._read_names()

    # What differs among the libraries

    def _read_names(self) -> tuple[str, ...]:
        return tuple(map(str, self._wrapped.columns))

    def _has_distinct_names(self) -> bool:
        return len(set(self.names)) == len(self.names)

    def _column(self, place: int) -> Any:
        return self._wrapped[:, place].to_native()

    def _numbers(self, place: int) -> Columns | None:
        """As ``plain_numbers``."""
        return None

    def _copy(self) -> AnyArray | None:
        """All the columns as one array, by the library's own loop, if they hold one type."""
        return None

    @lazy
    def _wrapped(self) -> Any:
        import narwhals as nw

        return nw.from_native(self.native, eager_only=True)

    # Names

    @lazy
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    @lazy
    def _repeated(self) -> set[str]:
        if self._has_distinct_names():
            return set()
        return {name for name, count in Counter(self.names).items() if count > 1}

    def __len__(self) -> int:
        return len(self.native)

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def require(self, names: Sequence[str], advice: str = "") -> None:
        missing = [] if names is self.names else [x for x in names if x not in self._places]
        if missing:
            odd = [name for name in self.names if not name.isidentifier() and missing[0] in name]
            if odd and not advice:
                advice = f" In a formula, write `{odd[0]}`, in backticks."
            raise ValueError(
                f"{self.argument} has no column {listed(missing)}. "
                f"Its columns are {listed(self.names)}.{advice}"
            )
        if self._repeated and (wanted := self._repeated.intersection(names)):
            check_distinct([name for name in self.names if name in wanted], self.argument)

    def _place(self, name: str) -> int:
        if self._repeated or name not in self._places:
            self.require([name])
        return self._places[name]

    # Columns

    def series(self, name: str) -> Any:
        """As a narwhals series."""
        return as_series(self._column(self._place(name)))

    def plain_values(self, name: str) -> Columns | None:
        """None unless the column has a type of number that NumPy has."""
        return self._numbers(self._place(name))

    def values(self, name: str, label: str | None = None) -> Columns:
        """Its numbers. ``label`` is what to call it if it has none."""
        if (plain := self.plain_values(name)) is not None:
            return plain
        return series_values(self.series(name), label or f"{self.argument} column {name!r}")

    def arrays(self, names: Sequence[str]) -> list[Columns]:
        """These columns' numbers. Several may share an array."""
        is_whole = names is self.names or tuple(names) == self.names
        self.require(self.names if is_whole else names)
        if is_whole and self._view is not None:
            return [self._view]
        if len(names) >= _MANY_COLUMNS and self._is_short() and (copy := self._copy()) is not None:
            return [copy if is_whole else copy[:, [*map(self._place, names)]]]
        if self._view is not None:
            return columns_at([self._view], [*map(self._place, names)])
        return [*map(self.values, names)]

    def _is_short(self) -> bool:
        return 0 < len(self) <= _SHORT_COLUMN and len(self) * len(self.names) <= _MOST_TO_COPY

    def blanked(self, code: Any, but: Sequence[str]) -> "Frame":
        """The same frame, in which each number that was stored for ``code`` is missing."""
        replaced = {}
        for name in self._places.keys() - self._repeated - set(but):
            if kind_of(self.series(name)) == "numbers":
                stored = self.values(name)
                if np.isnan(values := as_floats(with_gap(stored, code))).any():
                    narrow = np.float32 if roundoff_of(stored) > EPSILON else np.float64
                    replaced[name] = sys.modules["pandas"].Series(values.astype(narrow))
            elif kind_of(self.series(name)) == "text":  # whose categories may be numbers
                series = self.series(name).to_pandas().reset_index(drop=True)
                if (flags := series.isin([code])).any():
                    is_declared = series.dtype == "category"
                    replaced[name] = (
                        series.cat.remove_categories([code]) if is_declared else series.mask(flags)
                    )
        return _Patched(self, replaced)


class _Patched(Frame):
    """A frame with pandas series in place of some of its columns."""

    def __init__(self, frame: Frame, replaced: dict[str, Any]) -> None:
        self._frame, self._replaced, self.index = frame, replaced, frame.index
        super().__init__(frame.native, frame.argument)

    def _read_names(self) -> tuple[str, ...]:
        return self._frame.names

    def _column(self, place: int) -> Any:
        name = self.names[place]
        return (
            self._replaced[name] if name in self._replaced else self._frame.series(name).to_native()
        )

    def _numbers(self, place: int) -> Columns | None:
        if (name := self.names[place]) in self._replaced:
            return pandas_numbers(array_of(self._replaced[name]))
        return self._frame.plain_values(name)


def _are_one_number(types: list[Any]) -> bool:
    return types.count(types[0]) == len(types) and str(types[0]) in MACHINE_NUMBERS


def _unrounded(values: AnyArray, stored: Any) -> AnyArray:
    """Small integers that make room for nulls become float32, whose rounding they do not have."""
    is_widened = "int" in str(stored).lower() and values.dtype.kind == "f"
    return np.asarray(values, np.float64 if is_widened else None)


class _PandasFrame(Frame):
    """Two of pandas' private names, if it has them, spare a series for each column, which costs as
    much as a small fit."""

    def __init__(self, native: Any, argument: str) -> None:
        self.index, self._labels = native.index, native.columns
        self._are_text = self._labels.inferred_type == "string" and not self._labels.hasnans
        super().__init__(native, argument)
        is_one_block = self.names and getattr(native, "_can_fast_transpose", False)
        if is_one_block and self._numbers(0) is not None:
            self._view = np.asarray(native.to_numpy())

    def _read_names(self) -> tuple[str, ...]:
        labels = self._labels.tolist()
        return tuple(labels if self._are_text else map(str, labels))

    def _has_distinct_names(self) -> bool:
        return self._labels.is_unique if self._are_text else super()._has_distinct_names()

    def _column(self, place: int) -> Any:
        """By its name if it can be, which is quicker."""
        return self.native[self.names[place]] if self._are_text else self.native.iloc[:, place]

    def _numbers(self, place: int) -> Columns | None:
        array_at = getattr(self.native, "_get_column_array", None)
        return pandas_numbers(
            array_of(self._column(place)) if array_at is None else array_at(place)
        )

    def _copy(self) -> AnyArray | None:
        if self._view is not None:
            return self._view
        types = list(self.native.dtypes)
        is_plain = isinstance(types[0], np.dtype) and _are_one_number(types)
        return np.asarray(self.native.to_numpy()) if is_plain else None


class _PolarsFrame(Frame):
    def _read_names(self) -> tuple[str, ...]:
        return tuple(self.native.columns)

    def _has_distinct_names(self) -> bool:
        return True

    def _column(self, place: int) -> Any:
        return self.native.to_series(place)

    def _numbers(self, place: int) -> Columns | None:
        return polars_numbers(self.native.to_series(place))

    def _copy(self) -> AnyArray | None:
        first, *rest = self.native.dtypes  # which compare slowly, as their classes do not
        is_plain = str(first) in MACHINE_NUMBERS and {*map(type, rest)} <= {type(first)}
        return _unrounded(self.native.to_numpy(), first) if is_plain else None


class _ArrowFrame(Frame):
    def __init__(self, native: Any, argument: str) -> None:
        if is_instance(native, "pyarrow", "RecordBatch"):
            native = sys.modules["pyarrow"].Table.from_batches([native])
        # Arrow keeps an unnamed pandas index in columns, and says so in its metadata.
        index = (native.schema.pandas_metadata or {}).get("index_columns", ())
        if hidden := [name for name in index if str(name).startswith("__index_")]:
            names = native.schema.names
            native = native.select([j for j, name in enumerate(names) if name not in hidden])
        super().__init__(native, argument)

    def _read_names(self) -> tuple[str, ...]:
        return tuple(self.native.schema.names)

    def _column(self, place: int) -> Any:
        return self.native.column(place)

    def _numbers(self, place: int) -> Columns | None:
        return arrow_numbers(self.native.column(place))

    def _copy(self) -> AnyArray | None:
        types, batches = self.native.schema.types, self.native.to_batches()
        if not (_are_one_number(types) and hasattr(batches[0], "to_tensor")):
            return None
        parts = [
            batch.to_tensor(null_to_nan=True, row_major=False).to_numpy().T
            for batch in batches
            if len(batch)
        ]
        return _unrounded((parts[0] if len(parts) == 1 else np.hstack(parts)).T, types[0])


def _reader_of(values: object) -> type[Frame] | None:
    """None unless it is a library's frame, in memory."""
    if is_instance(values, "pandas", "DataFrame"):
        return _PandasFrame
    if is_instance(values, "polars", "DataFrame"):
        return _PolarsFrame
    if is_instance(values, "pyarrow", "Table") or is_instance(values, "pyarrow", "RecordBatch"):
        return _ArrowFrame
    import narwhals as nw

    return Frame if nw.dependencies.is_into_dataframe(values) else None


def is_frame(values: Any) -> bool:
    """Whether it is one in memory."""
    if isinstance(values, PLAIN_TYPES):
        return False
    return isinstance(values, Frame) or _reader_of(values) is not None


def as_frame(values: Any, argument: str) -> Frame | None:
    """None if it is something else."""
    if isinstance(values, PLAIN_TYPES):
        return None
    if isinstance(values, Frame):
        return values
    reader = _reader_of(values)
    if reader is Frame and is_instance(values, "narwhals", "DataFrame"):
        return as_frame(values.to_native(), argument)
    if reader is None and (is_lazy(values) or is_dask(values)):
        raise TypeError(
            f"{argument} is lazy, and its rows are needed here. "
            "Call .collect(), .compute() or .to_table() on it first."
        )
    return None if reader is None else reader(values, argument)
