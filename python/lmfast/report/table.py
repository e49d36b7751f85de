"""Tables of results."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lmfast.frozen import Frozen, seal
from lmfast.numerics import AnyArray


class Table(Frozen, Mapping[str, AnyArray]):
    """A mapping from column name to array, which prints well in text and in a notebook.

    As for any mapping, ``len`` counts the columns.

    Attributes:
        title: What the table shows.
        notes: What a reader needs in order to interpret it.
    """

    title: str
    notes: tuple[str, ...]
    _columns: dict[str, AnyArray]
    _figure: str | None

    def __init__(
        self,
        columns: Mapping[str, AnyArray],
        title: str = "",
        notes: Sequence[str] = (),
        *,
        figure: str | None = None,
    ) -> None:
        self._set(_columns=dict(columns), title=title, notes=tuple(notes), _figure=figure)

    def __getitem__(self, name: str) -> AnyArray:
        if name not in self._columns:
            raise KeyError(f"The table has no column {name!r}. Its columns are {list(self)}.")
        return seal(self._columns[name].view())

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def table(self) -> "Table":
        """The table itself, since every result has this method."""
        return self

    def to_pandas(self) -> Any:
        """A pandas ``DataFrame`` of the columns."""
        import pandas as pd

        return pd.DataFrame(self._columns, copy=True)

    def to_polars(self) -> Any:
        """A Polars ``DataFrame`` of the columns."""
        import polars as pl

        return pl.DataFrame({name: _for_polars(column) for name, column in self._columns.items()})

    def plot(self, ax: Any = None) -> Any:
        """Draw a table from ``compare`` on Matplotlib axes, or one from ``Fit.diagnostics`` on
        four.

        Returns the axes, which are new unless ``ax`` is given.
        """
        if self._figure is None:
            raise TypeError("Only the tables from Fit.diagnostics and lmfast.compare have a plot.")
        from lmfast.report import plots

        return {"diagnostics": plots.diagnostics, "comparison": plots.comparison}[self._figure](
            self, ax
        )

    def __repr__(self) -> str:
        from lmfast.report.text import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from lmfast.report.text import as_html

        return as_html(self)


def _for_polars(column: AnyArray) -> Any:
    if column.dtype.kind in "mM" and np.datetime_data(column.dtype)[0] not in (
        "D",
        "ms",
        "us",
        "ns",
    ):
        return column.astype(f"{column.dtype.kind}8[ms]")  # the only finer units that Polars has
    return column.tolist() if column.dtype == object else column
