"""pandas, Polars and Arrow frames and series, through narwhals."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from lmfast.errors import listed
from lmfast.inputs.columns import FORMULA_ADVICE, Source, as_floats, as_stored, numeric
from lmfast.inputs.design import check_distinct
from lmfast.numerics import AnyArray


def is_plain(values: object) -> bool:
    """Whether it is certainly no frame or series, which spares importing narwhals."""
    return values is None or isinstance(
        values, np.ndarray | list | tuple | range | str | int | float
    )


def _is_pandas(values: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(values, pandas.DataFrame | pandas.Series)


def pandas_index(values: Any) -> Any:
    return values.index if not is_plain(values) and _is_pandas(values) else None


def as_series(values: Any) -> Any:
    """A narwhals series, or None if it is something else."""
    if is_plain(values):
        return None
    import narwhals as nw

    if (arrow := sys.modules.get("pyarrow")) and isinstance(values, arrow.Array):
        values = arrow.chunked_array([values])
    if (pandas := sys.modules.get("pandas")) and isinstance(
        values, pandas.Index | pandas.api.extensions.ExtensionArray
    ):
        values = pandas.Series(values)
    series = nw.from_native(values, series_only=True, pass_through=True)
    return series if isinstance(series, nw.Series) else None


def series_values(series: Any, label: str) -> Source:
    """A numeric series. Chunks are read in place, but for those with nulls, which become NaN."""
    import narwhals as nw

    native, dtype = series.to_native(), series.dtype
    if _is_pandas(native) and (dtype in (nw.Object, nw.Unknown) or native.dtype == object):
        return numeric(native.to_numpy(), label)
    if dtype == nw.String and series.null_count() == len(series):  # readers guess text for these
        return np.full(len(series), np.nan)
    if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Unknown)):
        kind = (
            "text"
            if dtype == nw.String
            else "dates or times"
            if dtype.is_temporal()
            else f"{dtype} values"
        )
        raise TypeError(f"{label} holds {kind}, not real numbers. {FORMULA_ADVICE}")
    if series.implementation.is_polars() and native.n_chunks() > 1:
        pieces = [nw.from_native(chunk, series_only=True) for chunk in native.get_chunks()]
    elif series.implementation.is_pyarrow() and native.num_chunks > 1:
        pieces = [as_series(chunk) for chunk in native.chunks]
    else:
        pieces = [series]
    chunks = [numeric(_unchunked(piece), label) for piece in pieces if len(piece)] or [np.empty(0)]
    return chunks if len(chunks) > 1 else chunks[0]


def _unchunked(series: Any) -> Any:
    import narwhals as nw

    gappy_flags = series.dtype == nw.Boolean and series.null_count()
    if gappy_flags or series.dtype in (nw.Decimal, nw.Int128, nw.UInt128):
        series = series.cast(nw.Float64)
    return series.to_numpy()


class Frame:
    """A frame whose columns go by the text of their names."""

    def __init__(self, native: Any, argument: str) -> None:
        import narwhals as nw

        self.native, self.argument, self.index = native, argument, pandas_index(native)
        labels = list(
            native.columns
            if self.index is not None
            else getattr(native, "column_names", None) or nw.from_native(native).columns
        )
        # Arrow keeps an unnamed pandas index in columns, and says so in its metadata.
        if nw.dependencies.is_pyarrow_table(native) and (origin := native.schema.pandas_metadata):
            index = [name for name in origin["index_columns"] if str(name).startswith("__index_")]
            labels = [label for label in labels if label not in index]
        self.names = tuple(map(str, labels))
        check_distinct(self.names, argument)
        self._labels = dict(zip(self.names, labels, strict=True))
        self._frame = nw.from_native(native, eager_only=True)

    def __len__(self) -> int:
        return len(self._frame)

    def __contains__(self, name: str) -> bool:
        return name in self._labels

    def require(self, names: Sequence[str]) -> None:
        if missing := [name for name in names if name not in self]:
            odd = [name for name in self.names if not name.isidentifier() and missing[0] in name]
            advice = f" In a formula, write `{odd[0]}`, in backticks." if odd else ""
            raise ValueError(
                f"{self.argument} has no column {listed(missing)}. "
                f"Its columns are {listed(self.names)}.{advice}"
            )

    def series(self, name: str) -> Any:
        self.require([name])
        return self._frame.get_column(self._labels[name])

    def plain_values(self, name: str) -> AnyArray | None:
        """A column that is simply an array of numbers. Wrapping each one would cost more than
        fitting a short frame."""
        if self._block is not None:
            return self._block[:, self._places[name]]
        if self.index is not None:
            column = self.native[self._labels[name]]
            plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub"
        elif self._frame.implementation.is_polars():
            column = self.native.get_column(name)
            plain = column.dtype.is_float() and column.n_chunks() == 1
        else:
            return None
        return np.asarray(column.to_numpy()) if plain else None

    def values(self, name: str) -> Source:
        self.require([name])
        plain = self.plain_values(name)
        return (
            series_values(self.series(name), f"{self.argument} column {name!r}")
            if plain is None
            else plain
        )

    def arrays(self, names: Sequence[str]) -> list[Source]:
        self.require(names)
        whole = self._block if tuple(names) == self.names else None
        return [self.values(name) for name in names] if whole is None else [whole]

    def blanked(self, code: float, but: Sequence[str]) -> Any:
        """A copy in which each number that was stored for ``code`` is missing."""
        import narwhals as nw

        frame = self._frame
        for name in self.names:
            if name not in but and self.series(name).dtype.is_numeric():
                values = self.values(name)
                stored, column = as_stored(code, values), nw.col(self._labels[name])
                if (as_floats(values) == stored).any():
                    frame = frame.with_columns(
                        nw.when(column.cast(nw.Float64) != stored).then(column)
                    )
        return frame.to_native()

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {name: j for j, name in enumerate(self.names)}

    @functools.cached_property
    def _block(self) -> AnyArray | None:
        """The two-dimensional array that a pandas frame is a view of, if there is one."""
        if self.index is None or len(self.names) < 4 or not len(self):
            return None
        probe = self.native.iloc[:1].to_numpy()
        if probe.dtype.kind in "fiub" and np.may_share_memory(
            probe, self.native.iloc[:, 0].to_numpy()
        ):
            return np.asarray(self.native.to_numpy())
        return None


def as_frame(values: Any, argument: str) -> Frame | None:
    """None if it is something else."""
    if is_plain(values):
        return None
    import narwhals as nw

    if (arrow := sys.modules.get("pyarrow")) and isinstance(values, arrow.RecordBatch):
        values = arrow.Table.from_batches([values])
    if nw.dependencies.is_polars_lazyframe(values) or is_dask(values):
        raise TypeError(
            f"{argument} is lazy, and its rows are needed here. "
            "Call .collect() or .compute() on it first."
        )
    if isinstance(values, nw.DataFrame):
        values = values.to_native()
    return Frame(values, argument) if nw.dependencies.is_into_dataframe(values) else None


def is_dask(values: object) -> bool:
    return hasattr(type(values), "__dask_graph__")
