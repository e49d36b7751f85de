"""Tables as text and as HTML."""

import html
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from tabulate import tabulate

from lmfast.core.numerics import AnyArray, FloatArray

MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS = 60, 16, 60
ROWS_AT_EACH_END = 10
_DIGITS = 4
# Statistics without units, whose small digits mean nothing.
_DECIMALS = dict.fromkeys(
    ["tvalue", "fvalue", "step_fvalue", "cp", "search_df", "search_cp", "aic", "bic"], 2
) | dict.fromkeys(["r2", "adj_r2", "corr_y", "leverage", "cooks_d", "dffits"], 4)


class Sheet(NamedTuple):
    columns: Mapping[str, AnyArray]
    estimable: Mapping[str, AnyArray]  # for the columns that are a coefficient under its own name
    title: str
    notes: Sequence[str]
    labels: Any  # a pandas index, or None


def one_line(value: object) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def _label(value: object) -> str:
    text = one_line(value)
    return text if len(text) <= _MOST_CHARACTERS else text[: _MOST_CHARACTERS - 3] + "..."


def pvalue(p: float) -> str:
    return "<1e-300" if p < 1e-300 else f"{p:.1e}" if p < 1e-4 else f"{p:.4f}"


def _measurements(values: FloatArray) -> list[str]:
    """With one number of decimals, unless the sizes are too far apart for that."""
    sizes = abs(values[np.isfinite(values) & (values != 0)])
    if not len(sizes) or (sizes.max() < 1e9 and (sizes == sizes.round()).all()):
        return [f"{value:.0f}" for value in values]
    lowest, highest = math.floor(math.log10(sizes.min())), math.floor(math.log10(sizes.max()))
    if lowest < -5 or highest > 9 or highest - lowest > 6:
        return [f"{value:.{_DIGITS - 1}e}" if value else "0" for value in values]
    decimals = max(0, _DIGITS - 1 - highest, min(_DIGITS - 2 - lowest, 8 - highest))
    return [f"{value:.{decimals}f}" for value in values]


def _column(table: Sheet, name: str, shown: AnyArray) -> list[str]:
    values = table.columns[name][shown]
    if name not in table.estimable:
        return _cells(name, values)
    marked = ~table.estimable[name][shown] & ~np.isnan(values)
    return [
        f"({cell})" if mark else cell for cell, mark in zip(_cells("", values), marked, strict=True)
    ]


def _cells(name: str, values: AnyArray) -> list[str]:
    if values.dtype.kind == "M":
        return list(np.datetime_as_string(values, unit="auto"))
    if values.dtype.kind != "f":
        return [_label(value) for value in values]
    if name.endswith("pvalue") or (name == "adjusted" and not (abs(values - 0.5) > 0.5).any()):
        cells = [pvalue(p) for p in values]
    elif name in _DECIMALS:
        cells = [f"{x:.{_DECIMALS[name]}f}" if abs(x) < 1e9 else f"{x:.3e}" for x in values]
    else:
        cells = _measurements(values)
    return ["-" if np.isnan(value) else cell for value, cell in zip(values, cells, strict=True)]


def _levels(index: Any, shown: AnyArray) -> list[tuple[str, list[str]]]:
    """The heading and the cells of each level of the row labels."""
    if index is None:
        return []
    levels = map(index.take(shown).get_level_values, range(index.nlevels))
    return [
        (
            "" if level.name is None else _label(level.name),
            [*map(_label, level.astype(str) if level.dtype.kind in "mM" else level)],
        )
        for level in levels
    ]


def _body(table: Sheet, style: str) -> tuple[str, list[str]]:
    names, notes = list(table.columns), [one_line(note) for note in table.notes]
    count = len(table.columns[names[0]]) if names else 0
    if len(names) > _MOST_COLUMNS:
        names = names[:_MOST_COLUMNS]
        notes.append(f"{len(table.columns) - _MOST_COLUMNS:,} more columns are not shown.")
    long = count > MOST_ROWS
    shown = np.r_[:ROWS_AT_EACH_END, -ROWS_AT_EACH_END:0] if long else np.arange(count)
    levels = _levels(table.labels, shown)
    columns = levels + [(_label(name), _column(table, name, shown)) for name in names]
    rows = [list(row) for row in zip(*(cells for _, cells in columns), strict=True)]
    if long:
        rows.insert(ROWS_AT_EACH_END, ["..."] * len(columns))
        notes.append(f"{len(shown)} of {count:,} rows are shown.")
    sides = (
        ["left"] * len(levels)
        + ["right" if table.columns[name].dtype.kind in "fiu" else "left" for name in names]
        if rows
        else None
    )
    return str(
        tabulate(rows, [name for name, _ in columns], style, colalign=sides, disable_numparse=True)
    ), notes


def as_text(table: Sheet) -> str:
    body, notes = _body(table, "simple")
    width = max(80, len(body.partition("\n")[0]))
    parts = [one_line(table.title), body, "\n".join(textwrap.fill(note, width) for note in notes)]
    return "\n\n".join(part for part in parts if part)


def as_html(table: Sheet) -> str:
    body, notes = _body(table, "html")
    title, lines = html.escape(one_line(table.title)), "<br>".join(map(html.escape, notes))
    content = f"<p><strong>{title}</strong></p>{body}<p>{lines}</p>"
    # These classes stop notebooks from reading a name such as $x$ as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'
