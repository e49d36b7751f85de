"""A layout as plain text, HTML, Markdown or LaTeX. In each, a name stays text."""

import html
import re
import textwrap
from collections.abc import Callable

from tabulate import tabulate

from lmfast.report.layout import Column, Layout

_HELD_SPACE = "\ue000"  # tabulate strips real ones. No cell has this, since it is not printable.
_ROWS_ON_A_PAGE = 40

# A tilde between spaces, an underscore within a word and the < of "<0.0001" are not markup.
_MARKDOWN = re.compile(
    r"[\\`*{}\[\]#|&>$^]|<(?!\d)|(?<! )~|~(?! )|(?<![^\W_])_|_(?![^\W_])",
)
_NO_BACKSLASH = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "$": "&#36;", "~": "&#126;", "^": "&#94;"}
_LIST_MARKER = re.compile(r"^(\d*)([-+.)])(?=[- ]|$)")

_LATEX = str.maketrans(
    {c: "\\" + c for c in "&%$#_{}"}
    | {c: f"{{{c}}}" for c in "[]*"}  # at the start of a row, they would be options of \\
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
_LIGATURE = re.compile(r"([-',])(?=\1)")


def _grid(columns: list[Column], style: str, escape: Callable[[str], str] = str) -> str:
    rows = [*zip(*(map(escape, column.cells) for column in columns), strict=True)]
    headings = [escape(column.heading) for column in columns]
    sides = ["right" if column.is_numeric else "left" for column in columns] if rows else None
    return str(tabulate(rows, headings, style, colalign=sides, disable_numparse=True))


def _hanging(column: Column) -> Column:
    """Closing parentheses stand outside the digits, so that those line up."""
    if not (column.is_numeric and any(cell.startswith("(") for cell in column.cells)):
        return column
    heading, *cells = (
        cell if cell.endswith(")") else cell + _HELD_SPACE
        for cell in (column.heading, *column.cells)
    )
    return column._replace(heading=heading, cells=cells)


def as_text(layout: Layout) -> str:
    grid = _grid([*map(_hanging, layout.columns)], "simple").replace(_HELD_SPACE, " ")
    lines = [line.rstrip() for line in grid.split("\n")]
    if layout.rule:
        lines.insert(2 + layout.rule, lines[1])
    width = max(80, *map(len, lines[:2]))
    notes = "\n".join(textwrap.fill(note, width) for note in layout.notes)
    return "\n\n".join(filter(None, [layout.title, "\n".join(lines), notes]))


def as_html(layout: Layout) -> str:
    title, notes = html.escape(layout.title), "<br>".join(map(html.escape, layout.notes))
    content = f"<p><strong>{title}</strong></p>{_grid(layout.columns, 'html')}<p>{notes}</p>"
    # These classes stop notebooks from reading a name such as $x$ as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def _markdown(text: str) -> str:
    """Entities serve where some dialects do not honour a backslash."""
    return _MARKDOWN.sub(lambda mark: _NO_BACKSLASH.get(mark[0], "\\" + mark[0]), text.strip())


def as_markdown(layout: Layout) -> str:
    title = _markdown(layout.title)
    # The bar is an entity here, since versions of tabulate differ in whether they escape it.
    grid = _grid(layout.columns, "pipe", lambda cell: _markdown(cell).replace(r"\|", "&#124;"))
    notes = (_LIST_MARKER.sub(r"\1\\\2", _markdown(note)) for note in layout.notes)
    return "\n\n".join(filter(None, [title and f"**{title}**", grid, *notes])) + "\n"


def _latex(text: str) -> str:
    escaped = _LIGATURE.sub(r"\1{}", text.translate(_LATEX))
    return escaped.replace(r" \textasciitilde{} ", r" $\sim$ ")  # as a formula is usually set


def _latex_cells(column: Column) -> list[str]:
    """With the heading first, and padded so that the source can be read."""
    heading, *cells = map(_latex, [column.heading, *column.cells])
    if column.is_numeric:
        cells = [re.sub(r"^(\(?)-(?=\d|inf)", r"\1$-$", cell) for cell in cells]
    width = max(map(len, [heading, *cells]))
    pad = str.rjust if column.is_numeric else str.ljust
    return [pad(cell, width) for cell in (heading, *cells)]


def as_latex(layout: Layout, label: str | None) -> str:
    """A float, or a ``longtable`` if it would not fit on a page."""
    if label is not None and not (isinstance(label, str) and re.fullmatch(r"[\w:./+-]+", label)):
        raise ValueError(f"label must be letters, digits and any of _:./+-, not {label!r}.")
    cells = zip(*map(_latex_cells, layout.columns), strict=True)
    heading, *rows = [" & ".join(row) + r" \\" for row in cells] or [""]
    if layout.rule:
        rows.insert(layout.rule, r"\midrule")
    sides = "".join("r" if column.is_numeric else "l" for column in layout.columns) or "l"
    caption = rf"\caption{{{_latex(layout.title)}}}" if layout.title or label else ""
    if label:
        caption += rf"\label{{{label}}}"
    head, notes = [r"\toprule", heading, r"\midrule"], [*map(_latex, layout.notes)]
    if notes:
        notes = [r"\par\smallskip{\footnotesize\noindent", *notes, r"\par}"]
    if len(rows) <= _ROWS_ON_A_PAGE:
        lines = [r"% Needs \usepackage{booktabs}", r"\begin{table}[htbp]", r"\centering"]
        lines += [caption and caption + r"\smallskip"]
        lines += [rf"\begin{{tabular}}{{{sides}}}", *head, *rows, r"\bottomrule", r"\end{tabular}"]
        lines += [*notes, r"\end{table}"]
    else:
        lines = [r"% Needs \usepackage{booktabs,longtable}", rf"\begin{{longtable}}{{{sides}}}"]
        lines += [caption and caption + r" \\", *head, r"\endfirsthead", *head, r"\endhead"]
        lines += [*rows, r"\bottomrule", r"\end{longtable}", *notes]
    return "\n".join(filter(None, lines)) + "\n"
