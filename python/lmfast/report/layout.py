"""Which cells of a table are shown, and where. Every format starts from this."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lmfast.core.numerics import AnyArray, IntArray
from lmfast.report.text import cells_of, one_line, style_of_estimates, written

MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS = 60, 16, 60
_ROWS_AT_EACH_END = 10
_WITH_LIMITS = [(estimate, "stderr", "lower", "upper") for estimate in ("coef", "mean")]
_SUMMARIES = {
    "nobs": ("Rows", ",.0f"),
    "r2": ("R-squared", ".4f"),
    "adj_r2": ("Adjusted R-squared", ".4f"),
    "r2_within": ("Within R-squared", ".4f"),
}


class Sheet(NamedTuple):
    """A table's contents."""

    columns: Mapping[str, AnyArray]
    estimable: Mapping[str, AnyArray]  # for the columns that are a coefficient under its own name
    title: str
    notes: Sequence[str]
    labels: Any  # a pandas index, or None
    footer: Mapping[str, Sequence[str]] | None  # of fits side by side: rows of words


class Column(NamedTuple):
    heading: str
    cells: list[str]
    is_numeric: bool = False


class Layout(NamedTuple):
    title: str
    columns: list[Column]
    notes: list[str]
    rule: int | None = None  # the row above which a line is drawn


def lay_out(sheet: Sheet, whole: bool) -> Layout:
    """Unless it is to be ``whole``, it is cut to suit a screen."""
    names, notes = list(sheet.columns), [*map(one_line, sheet.notes)]
    if not whole and len(names) > _MOST_COLUMNS:
        notes.append(f"{len(names) - _MOST_COLUMNS:,} more columns are not shown.")
        names = names[:_MOST_COLUMNS]
    count, rule = len(sheet.columns[names[0]]) if names else 0, None
    if sheet.footer is not None:
        columns, rule = _side_by_side(sheet.columns, names[2:], sheet.footer)
    elif whole or count <= MOST_ROWS:
        columns = _columns(sheet, names, np.arange(count))
    else:
        columns = _columns(sheet, names, np.r_[:_ROWS_AT_EACH_END, -_ROWS_AT_EACH_END:0])
        for column in columns:
            column.cells.insert(_ROWS_AT_EACH_END, "...")
        notes.append(f"{2 * _ROWS_AT_EACH_END} of {count:,} rows are shown.")
    if not whole:
        columns = [
            Column(_shortened(heading), [*map(_shortened, cells)], is_numeric)
            for heading, cells, is_numeric in columns
        ]
    return Layout(one_line(sheet.title), columns, notes, rule)


def _shortened(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else text[: _MOST_CHARACTERS - 3] + "..."


def _columns(sheet: Sheet, names: list[str], shown: IntArray) -> list[Column]:
    values = {name: sheet.columns[name][shown] for name in names}
    styles, columns = _shared_styles(values), _labels(sheet.labels, shown)
    for name, column in values.items():
        if name in sheet.estimable:
            marked = ~sheet.estimable[name][shown] & ~np.isnan(column)
            cells = _in_parentheses(cells_of("", column), marked)
        elif name in styles:
            cells = written(column, styles[name])
        else:
            cells = cells_of(name, column, ranked="adjusted" in sheet.columns)
        columns.append(Column(one_line(name), cells, column.dtype.kind in "fiu"))
    return columns


def _shared_styles(values: Mapping[str, AnyArray]) -> dict[str, str]:
    """An estimate, its error and its limits line up."""
    for names in _WITH_LIMITS:
        if all(name in values and values[name].dtype.kind == "f" for name in names):
            return dict.fromkeys(names, style_of_estimates(*(values[name] for name in names)))
    return {}


def _in_parentheses(cells: list[str], marked: AnyArray) -> list[str]:
    return [f"({cell})" if mark else cell for cell, mark in zip(cells, marked, strict=True)]


def _labels(index: Any, shown: IntArray) -> list[Column]:
    """A column for each level."""
    if index is None:
        return []
    return [
        Column(
            "" if level.name is None else one_line(level.name),
            [*map(one_line, level.astype(str) if level.dtype.kind in "mM" else level)],
        )
        for level in map(index.take(shown).get_level_values, range(index.nlevels))
    ]


def is_side_by_side(statistics: list[str]) -> bool:
    """Whether they are the rows of a comparison of fits."""
    count = statistics.count("coef")
    pairs, rest = statistics[: 2 * count], statistics[2 * count :]
    return pairs == ["coef", "stderr"] * count and set(rest) <= set(_SUMMARIES)


def _side_by_side(
    table: Mapping[str, AnyArray], fits: list[str], footer: Mapping[str, Sequence[str]]
) -> tuple[list[Column], int]:
    """Each coefficient over its error, and then the summaries, which start at the row returned."""
    statistics = table["statistic"].tolist()
    end = 2 * statistics.count("coef")
    numbers = np.column_stack([table[name] for name in fits])
    style = style_of_estimates(numbers[:end:2].ravel(), numbers[1:end:2].ravel())
    summaries = [_SUMMARIES[name] for name in statistics[end:]]

    stubs = [cell for term in table["term"][:end:2] for cell in (one_line(term), "")]
    stubs += [label for label, _ in summaries] + [*map(one_line, footer)]
    columns, absent = [Column("", stubs)], np.isnan(numbers[:end:2]).repeat(2, axis=0)
    for j, name in enumerate(fits):
        estimates = _in_parentheses(written(numbers[:end, j], style), np.arange(end) % 2)
        cells = ["" if blank else cell for cell, blank in zip(estimates, absent[:, j], strict=True)]
        for row, (_, own_style) in enumerate(summaries, end):
            cells += written(numbers[row, [j]], own_style)
        cells += [one_line(words[j]) for words in footer.values()]
        columns.append(Column(one_line(name), cells, is_numeric=True))
    return columns, end
