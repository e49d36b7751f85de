"""Plots of named arrays, on Matplotlib."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from lmfast.core.errors import require
from lmfast.core.numerics import AnyArray, FloatArray, IntArray, unit_of
from lmfast.report.text import one_line

MAIN, VARIANCE, BIAS, CHOSEN, GUIDE = "#222222", "#0072b2", "#e69f00", "#d55e00", "#999999"
_MOST_POINTS = 20_000
_SQUARES = 120  # along each axis, in thinning
_LEGEND_WIDTH = 32  # characters
_NAME_SIZE = 8  # points
_LETTER, _LINE = 0.02, 0.045  # roughly, a name's letter's shares of the axes' width and height

Namer: TypeAlias = Callable[[int], str]  # gives a point's name


def new_axes(
    ax: Any, size: tuple[float, float] = (6.4, 4.2), grid: tuple[int, int] = (1, 1)
) -> Any:
    pyplot = require("matplotlib.pyplot", "plot")
    return pyplot.subplots(*grid, figsize=size, layout="constrained")[1] if ax is None else ax


def as_text(artists: Any) -> None:
    """Users' names are never read as mathematics or TeX."""
    for artist in artists:
        artist.set_parse_math(False)
        artist.set_usetex(False)


def short(name: object, most: int = 22) -> str:
    """It loses its middle, since names that begin alike tend to differ at the end."""
    text, half = one_line(name), (most - 1) // 2
    return text if len(text) <= most else f"{text[:half]}…{text[-half:]}"


def wrapped(items: list[str], most_lines: int = 3) -> str:
    """A list that is narrow enough for a legend, and counts what it leaves out."""
    lines: list[list[str]] = [[]]
    for item in items:
        if lines[-1] and len(", ".join([*lines[-1], item])) > _LEGEND_WIDTH:
            lines.append([])
        lines[-1].append(item)
    if len(lines) <= most_lines:
        return ",\n".join(map(", ".join, lines))
    kept = lines[: most_lines - 1]
    return ",\n".join(map(", ".join, kept)) + f"\nand {len(items) - sum(map(len, kept)):,} more"


def finish(ax: Any, title: str, x: str, y: str) -> Any:
    as_text([ax.set_title(one_line(title)), ax.set_xlabel(x), ax.set_ylabel(y)])
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def side_legend(ax: Any, entries: list[tuple[Any, str]] | None = None) -> None:
    """Beside the axes if the figure makes room there, or else inside them."""
    if entries is None:
        entries = list(zip(*ax.get_legend_handles_labels(), strict=True))
    if not entries:
        return
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "frameon": False}
    if ax.figure.figure.get_layout_engine() is None:
        place = {"loc": "best", "fontsize": "x-small"}
    handles, names = zip(*entries, strict=True)
    style = {"fontsize": "small", "labelspacing": 0.7} | place
    texts = ax.legend(handles, ["name"] * len(names), **style).get_texts()
    for text, name in zip(texts, names, strict=True):
        text.set_text(name)  # only now, since Matplotlib skips labels that start with an underscore
    as_text(texts)


def _error_parts(ax: Any, table: Mapping[str, AnyArray], rows: AnyArray) -> str:
    variance, bias2 = table["variance"], table["bias2"]
    ax.barh(rows, variance, 0.6, color=VARIANCE, label="variance")
    left = np.where(bias2 > 0, variance, 0)
    ax.barh(rows, bias2, 0.6, left=left, color=BIAS, label="squared bias")
    ax.plot(variance + bias2, rows, "D", color=MAIN, label="their sum")
    ax.use_sticky_edges = False
    ax.axvline(0, color=GUIDE, linewidth=0.8)
    return "estimated error of the fitted values"


def _scores(ax: Any, table: Mapping[str, AnyArray], rows: AnyArray, statistic: str) -> str:
    """As dots, since it is their differences that count, which bars from 0 would hide."""
    values = table[statistic]
    ax.plot(values, rows, "o", color=MAIN, zorder=3, label=statistic)
    if statistic == "cv_mse" and "cv_se" in table:
        se = table["cv_se"]
        ax.hlines(rows, values - se, values + se, color=VARIANCE, label="± 1 standard error")
    if statistic == "cp" and (table["search_cp"] != values).any():
        style = {"markerfacecolor": "none", "markersize": 9, "color": VARIANCE}
        ax.plot(table["search_cp"], rows, "o", label="search_cp", **style)
    ax.grid(axis="y", linewidth=0.5, alpha=0.5)
    return "mean squared error on held-out rows" if statistic == "cv_mse" else statistic


def comparison(table: Mapping[str, AnyArray], title: str, statistic: str | None, ax: Any) -> Any:
    """A table from release 0.1.0 does not name its ``statistic``."""
    rows = np.arange(len(table["method"]))
    ax = new_axes(ax, (7.4, 1.6 + 0.4 * len(rows)))
    if statistic is None and np.isnan(table["cp"]).all():
        statistic = "cv_mse"
    if statistic is None or statistic == "search_cp":
        label = _error_parts(ax, table, rows) + (", sigma2 × search_cp" if statistic else "")
    else:
        label = _scores(ax, table, rows, statistic)
    names = zip(table["method"], table["df"], strict=True)
    ax.set_yticks(rows, [f"{short(name, 30)} (df {df:.3g})" for name, df in names])
    as_text(ax.get_yticklabels())
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.locator_params(axis="x", nbins=5)
    side_legend(ax)
    return finish(ax, title, label, "")


def _greatest(weight: FloatArray, count: int) -> IntArray:
    """The places of so many, the greatest first."""
    lightness = -np.nan_to_num(weight)
    places = np.argpartition(lightness, min(count, len(weight)) - 1)[:count]
    return places[np.lexsort((places, lightness[places]))]


def _shares(values: FloatArray) -> FloatArray:
    """Of the way across their range."""
    shifted = values - np.fmin.reduce(values)
    shares: FloatArray = np.nan_to_num(shifted / unit_of(np.fmax.reduce(shifted)))
    return shares


def _thinned(x: FloatArray, y: FloatArray, weight: FloatArray) -> IntArray:
    """An even sample, the weightiest points, and one in each small square that has any, so that the
    cloud keeps its outline."""
    column, row = ((_shares(values) * (_SQUARES - 1)).astype(np.int64) for values in (x, y))
    squares = np.zeros(_SQUARES**2, np.int64)
    squares[_SQUARES * row + column] = np.arange(len(x))
    sample = np.random.default_rng(0).choice(len(x), _MOST_POINTS, replace=False)
    return np.unique(np.concatenate([sample, squares, _greatest(weight, 100)]))


def _name_points(ax: Any, x: FloatArray, y: FloatArray, names: dict[int, str]) -> None:
    """Each name points towards the middle, and moves down a line if it would cover another."""
    from matplotlib.patheffects import withStroke

    rings = {"facecolors": "none", "edgecolors": MAIN, "linewidths": 0.7}
    ax.scatter(x[[*names]], y[[*names]], 22, zorder=4, **rings)  # above a neighbour's name
    across, up, taken = _shares(x), _shares(y), list[tuple[float, float, float]]()
    for i in sorted(names, key=lambda i: -up[i]):
        side, height = (1 if across[i] < 0.6 else -1), up[i]
        left, right = sorted([across[i], across[i] + side * _LETTER * (len(names[i]) + 1)])
        for other_left, other_right, other_height in taken:
            if left < other_right and other_left < right:
                height = min(height, other_height - _LINE)
        taken.append((left, right, height))
        offset = 5 * side, _NAME_SIZE * (height - up[i]) / _LINE
        style: dict[str, Any] = {"ha": "left" if side > 0 else "right", "va": "center"}
        style |= {"xytext": offset, "textcoords": "offset points", "fontsize": _NAME_SIZE}
        style["path_effects"] = [withStroke(linewidth=2, foreground=ax.get_facecolor())]
        as_text([ax.annotate(names[i], (x[i], y[i]), in_layout=False, **style)])


def scatter(ax: Any, x: FloatArray, y: FloatArray, name: Namer, weight: FloatArray) -> None:
    """Names the three points of most ``weight``. Of very many, it thins out the ordinary ones."""
    shown = np.arange(len(x)) if len(x) <= _MOST_POINTS else _thinned(x, y, weight)
    ax.plot(
        x[shown],
        y[shown],
        "o",
        markersize=4 if len(shown) < 300 else 3,
        alpha=0.6 if len(shown) < 1000 else 0.25,
        color=VARIANCE,
        markeredgewidth=0,
        rasterized=len(shown) > 5000,
    )
    if len(x):
        _name_points(ax, x, y, {i: name(i) for i in _greatest(weight, 3).tolist()})


def _plainly(label: object) -> str:
    """A date without its midnight, and a whole number without its point."""
    if isinstance(label, str):
        return label
    return str(label).removesuffix(".0" if isinstance(label, float) else " 00:00:00")


def row_namer(rows: IntArray, index: Any = None) -> Namer:
    """For points that stand for these rows: their labels in a pandas index, or their positions."""

    def name(point: int) -> str:
        label = rows[point] if index is None else index[rows[point]]
        parts = label if isinstance(label, tuple) else (label,)
        return ", ".join(short(_plainly(part)) for part in parts)

    return name


def distances(table: Mapping[str, AnyArray], title: str, index: Any, ax: Any) -> Any:
    rows = np.flatnonzero(np.isfinite(table["t2"] + table["q"]))
    if not len(rows):
        raise ValueError("No row has distances, so there is none to plot.")
    ax, worst = new_axes(ax), np.zeros(len(rows))
    for name, line, set_scale in (
        ("t2", ax.axvline, ax.set_xscale),
        ("q", ax.axhline, ax.set_yscale),
    ):
        values, limit = table[name][rows], table[f"{name}_limit"][0]
        if limit > 0:
            line(limit, linestyle="--", color=CHOSEN, linewidth=1)
            worst = np.maximum(worst, values / limit)
            if values.max() > 10 * limit:  # or a gross outlier would hide the rest
                set_scale("log")
    beyond = rows[table["outlier"][rows]][:_MOST_POINTS]
    ax.plot(table["t2"][beyond], table["q"][beyond], "o", markersize=4, color=CHOSEN, zorder=3)
    scatter(ax, table["t2"][rows], table["q"][rows], row_namer(rows, index), worst)
    return finish(ax, title, "T², within the components", "Q, outside them")
