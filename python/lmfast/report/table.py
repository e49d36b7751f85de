"""Tables of results."""

from collections.abc import Mapping, Sequence
from typing import Any, Never

import numpy as np

from lmfast.core.frozen import Frozen, seal
from lmfast.core.numerics import AnyArray
from lmfast.report.saved import Saved


class Table(Saved, Frozen, dict[str, AnyArray]):
    """A read-only mapping from column name to array, which prints well in text and in a notebook.

    As for any mapping, ``len`` counts the columns.

    Attributes:
        title: What the table shows.
        notes: What a reader needs in order to interpret it.
        index: The rows' labels, if they came from a pandas frame or Series: its index. Else None.
    """

    title: str
    notes: tuple[str, ...]
    index: Any = None
    _figure: str | None
    _statistic: str | None = None  # the column that a comparison's rule went by
    _estimable: Mapping[str, AnyArray]  # for the columns that are a coefficient under its own name

    def __init__(
        self,
        columns: Mapping[str, AnyArray],
        title: str = "",
        notes: Sequence[str] = (),
        figure: str | None = None,
        estimable: Mapping[str, AnyArray] | None = None,
        statistic: str | None = None,
        index: Any = None,
    ) -> None:
        super().__init__(
            {name: seal(np.asarray(column).view()) for name, column in columns.items()}
        )
        self._set(title=title, notes=tuple(notes), _figure=figure, _estimable=estimable or {})
        # The view keeps its names if the frame's index is renamed.
        self._set(_statistic=statistic, index=None if index is None else index.view())

    def __missing__(self, name: str) -> Never:
        raise KeyError(f"The table has no column {name!r}. Its columns are {list(self)}.")

    def _refuse(self, *arguments: Any, **keywords: Any) -> Never:
        """Not for a Table, which is read-only."""
        raise TypeError("A Table cannot be changed. Use .to_pandas(), or dict(table).")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Table) or list(self) != list(other):
            return False
        return all(
            np.array_equal(ours, other[name], equal_nan=ours.dtype.kind == "f")
            for name, ours in self.items()
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    def table(self) -> "Table":
        """The table itself, since every result has this method."""
        return self

    def to_pandas(self) -> Any:
        """A pandas ``DataFrame`` of the columns, with the table's ``index`` if it has one."""
        import pandas as pd

        index = None if self.index is None else self.index.view()
        return pd.DataFrame(dict(self), index=index, copy=True)

    def to_polars(self) -> Any:
        """A Polars ``DataFrame`` of the columns."""
        import polars as pl

        return pl.DataFrame({name: _for_polars(column) for name, column in self.items()})

    def plot(self, ax: Any = None) -> Any:
        """Draw a table from ``compare`` or ``Model.distances`` on Matplotlib axes, or one from
        ``Fit.diagnostics`` on four.

        Returns the axes, which are new unless ``ax`` is given.
        """
        if self._figure is None:
            raise TypeError(
                "Only the tables from Fit.diagnostics, Model.distances and lmfast.compare have a "
                "plot."
            )
        from lmfast.report import plots

        if self._figure == "diagnostics":
            return plots.diagnostics(self, ax)
        if self._figure == "distances":
            return plots.distances(self, self.title, ax)
        return plots.comparison(self, self.title, self._statistic, ax)

    def __repr__(self) -> str:
        from lmfast.report.text import Sheet, as_text

        return as_text(Sheet(self, self._estimable, self.title, self.notes, self.index))

    def _repr_html_(self) -> str:
        from lmfast.report.text import Sheet, as_html

        return as_html(Sheet(self, self._estimable, self.title, self.notes, self.index))


def _for_polars(column: AnyArray) -> Any:
    if column.dtype.kind in "mM" and np.datetime_data(column.dtype)[0] not in (
        "D",
        "ms",
        "us",
        "ns",
    ):
        return column.astype(f"{column.dtype.kind}8[ms]")  # the only finer units that Polars has
    return column.tolist() if column.dtype == object else column
