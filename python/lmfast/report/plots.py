"""Plots of named arrays, on Matplotlib."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lmfast.core.errors import require
from lmfast.core.numerics import AnyArray, FloatArray
from lmfast.report.text import one_line

MAIN, VARIANCE, BIAS, CHOSEN, GUIDE = "#222222", "#0072b2", "#e69f00", "#d55e00", "#999999"
_MOST_POINTS = 20_000
_LEGEND_WIDTH = 32  # characters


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


def scatter(
    ax: Any, x: FloatArray, y: FloatArray, labels: list[AnyArray], weight: FloatArray
) -> None:
    """Labels the three points of most ``weight``. Of very many, it thins out the ordinary ones."""
    order = np.argsort(-np.nan_to_num(weight))
    shown = (
        order
        if len(order) <= _MOST_POINTS
        else np.union1d(order[:1000], np.arange(0, len(order), -(-len(order) // _MOST_POINTS)))
    )
    ax.plot(
        x[shown],
        y[shown],
        "o",
        markersize=3,
        alpha=0.6 if len(shown) < 1000 else 0.2,
        color=VARIANCE,
        markeredgewidth=0,
        rasterized=len(shown) > 5000,
    )
    for i in order[:3]:
        label = " ".join(one_line(str(part[i])) for part in labels)
        style: dict[str, Any] = {"xytext": (3, 3), "textcoords": "offset points", "fontsize": 8}
        as_text([ax.annotate(label, (x[i], y[i]), **style)])


def distances(table: Mapping[str, AnyArray], title: str, ax: Any) -> Any:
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
    scatter(ax, table["t2"][rows], table["q"][rows], [rows], worst)
    return finish(ax, title, "T², within the components", "Q, outside them")


def _trend(ax: Any, x: FloatArray, y: FloatArray) -> None:
    bins = np.array_split(np.argsort(x), int(np.clip(len(x) // 40, 1, 20)))
    if len(bins) > 2:
        ax.plot(
            [x[rows].mean() for rows in bins],
            [y[rows].mean() for rows in bins],
            color=CHOSEN,
            linewidth=1.2,
        )


def diagnostics(table: Mapping[str, AnyArray], axes: Any) -> Any:
    from scipy.special import ndtri

    if axes is not None and np.size(axes) != 4:
        raise ValueError("ax must be four axes, as from plt.subplots(2, 2).")
    rows = np.flatnonzero(np.isfinite(table["standardized"]))
    if not len(rows):
        raise ValueError("The fit is exact, so it has no residuals to plot.")
    axes = new_axes(axes, (9, 7), (2, 2))
    against_fit, quantiles, spread, influence = np.ravel(axes)
    fitted, residual, standardized, leverage = (
        table[name][rows] for name in ("fitted", "residual", "standardized", "leverage")
    )
    labels = [table["response"][rows], table["row"][rows]] if "row" in table else [rows]
    size = abs(standardized)
    expected = ndtri((np.argsort(np.argsort(standardized)) + 0.5) / len(rows))
    panels = [
        (
            against_fit,
            fitted,
            residual,
            size,
            "Residuals against fitted values",
            "fitted",
            "residual",
        ),
        (
            quantiles,
            expected,
            standardized,
            size,
            "Normal quantiles",
            "normal quantile",
            "standardized residual",
        ),
        (
            spread,
            fitted,
            np.sqrt(size),
            size,
            "Scale against location",
            "fitted",
            "root of |standardized residual|",
        ),
        (
            influence,
            leverage,
            standardized,
            table["cooks_d"][rows],
            "Residuals against leverage",
            "leverage",
            "standardized residual",
        ),
    ]
    for ax, x, y, weight, *words in panels:
        scatter(ax, x, y, labels, weight)
        finish(ax, words[0], words[1], words[2])
    _trend(against_fit, fitted, residual)
    _trend(spread, fitted, np.sqrt(size))
    quantiles.axline((0, 0), slope=1, linestyle="--", color=GUIDE)
    for ax in against_fit, influence:
        ax.axhline(0, linestyle="--", color=GUIDE, linewidth=1)
    return axes
