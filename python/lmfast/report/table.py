"""Tables of results."""

from collections.abc import Mapping, Sequence
from typing import Any, Never

import numpy as np

from lmfast.core.frozen import Frozen, seal
from lmfast.core.numerics import AnyArray
from lmfast.report.layout import Layout, Sheet, lay_out
from lmfast.report.saved import Saved

_POLARS_UNITS = "D", "ms", "us", "ns"


class Table(Saved, Frozen, dict[str, AnyArray]):
    """A read-only mapping from column name to NumPy array, with a title and notes.

    Every result's ``table()`` gives one, and so do methods such as ``Fit.anova`` and
    ``Fit.diagnostics``. It prints as text, and as HTML in a notebook. Only the printout is rounded
    or shortened: ``table["coef"]`` has every row at full precision. As for any mapping, ``len``
    counts the columns. Two tables are equal if their columns are.

    Attributes:
        title: What the table shows.
        notes: What a reader needs in order to interpret it.
    """

    title: str
    notes: tuple[str, ...]
    _index: Any = None
    _figure: str | None
    _statistic: str | None = None  # the column that a comparison's rule went by
    _estimable: Mapping[str, AnyArray]  # for the columns that are a coefficient under its own name
    _footer: Mapping[str, Sequence[str]] | None = None  # of fits side by side: rows of words

    def __init__(
        self,
        columns: Mapping[str, AnyArray],
        title: str = "",
        notes: Sequence[str] = (),
        figure: str | None = None,
        estimable: Mapping[str, AnyArray] | None = None,
        statistic: str | None = None,
        index: Any = None,
        footer: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        super().__init__(
            {name: seal(np.asarray(column).view()) for name, column in columns.items()}
        )
        self._set(title=title, notes=tuple(notes), _figure=figure, _estimable=estimable or {})
        self._set(_statistic=statistic, _footer=footer)
        # The view keeps its names if the frame's index is renamed.
        self._set(_index=None if index is None else index.view())

    @property
    def index(self) -> Any:
        """The rows' labels: in a table with a row for each row of a pandas frame or Series, their
        pandas index. Otherwise None."""
        return self._index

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
        """Return the table itself, so that any result or table can be asked for its table."""
        return self

    def to_pandas(self) -> Any:
        """Copy the table into a pandas ``DataFrame``.

        Returns:
            A frame with all of the table's columns. If the table has row labels they are the
            frame's index, so a column lines up when it is assigned to the frame that the rows
            came from. Otherwise the rows are numbered from 0.
        """
        import pandas as pd

        index = None if self.index is None else self.index.view()
        if index is not None:  # pandas finds a name ambiguous if a column has it too
            index = index.set_names([None if name in self else name for name in index.names])
        return pd.DataFrame(dict(self), index=index, copy=True)

    def to_polars(self) -> Any:
        """Convert the table to a Polars ``DataFrame``.

        Returns:
            A frame with all of the table's columns, and null in place of NaN. Row labels are left
            out, since Polars matches rows by position.
        """
        import polars as pl

        columns = {name: _for_polars(column) for name, column in self.items()}
        return pl.DataFrame(columns, nan_to_null=True)

    def to_markdown(self) -> str:
        """Write the table in Markdown, with numbers rounded as they are printed.

        Returns:
            The title in bold, a pipe table of every row and column, and the notes. Names are
            escaped, so that none is read as markup.
        """
        from lmfast.report.formats import as_markdown

        return as_markdown(self._layout(whole=True))

    def to_latex(self, *, label: str | None = None) -> str:
        """Write the table in LaTeX, with numbers rounded as they are printed.

        Args:
            label: A label by which the document can refer to the table, such as ``"tab:wages"``.

        Returns:
            A ``table`` environment with the title as its caption, every row and column, and the
            notes. Names are escaped. It needs the package booktabs. With more than 40 rows it is
            a ``longtable``, and needs that package too.
        """
        from lmfast.report.formats import as_latex

        return as_latex(self._layout(whole=True), label)

    def plot(self, ax: Any = None) -> Any:
        """Draw a table from ``Fit.diagnostics``, ``Model.distances``, or ``compare`` of paths.

        Args:
            ax: Matplotlib axes to draw on; four of them for diagnostics. Default: a new figure's.

        Returns:
            The axes.
        """
        if self._figure is None:
            raise TypeError(
                "Only the tables from Fit.diagnostics, Model.distances and lmfast.compare of paths "
                "have a plot."
            )
        from lmfast.report import diagnostic_plots, plots

        if self._figure == "diagnostics":
            return diagnostic_plots.draw(self, self.index, ax)
        if self._figure == "distances":
            return plots.distances(self, self.title, self.index, ax)
        return plots.comparison(self, self.title, self._statistic, ax)

    def _layout(self, whole: bool = False) -> Layout:
        sheet = Sheet(self, self._estimable, self.title, self.notes, self.index, self._footer)
        return lay_out(sheet, whole)

    def __repr__(self) -> str:
        from lmfast.report.formats import as_text  # which brings in tabulate

        return as_text(self._layout())

    def _repr_html_(self) -> str:
        from lmfast.report.formats import as_html

        return as_html(self._layout())


def _for_polars(column: AnyArray) -> Any:
    if column.dtype.kind in "mM" and np.datetime_data(column.dtype)[0] not in _POLARS_UNITS:
        return column.astype(f"{column.dtype.kind}8[ms]")
    return column.tolist() if column.dtype == object else column
