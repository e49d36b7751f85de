"""The four plots of a fit's diagnostics."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lmfast.core.numerics import AnyArray, FloatArray, IntArray, doubles, quietly
from lmfast.report.plots import CHOSEN, GUIDE, Namer, finish, new_axes, row_namer, scatter, short
from lmfast.report.smoother import lowess

_COOKS_LEVELS = {0.5: "--", 1: ":"}  # and their lines' styles
_FEWEST_TO_SMOOTH = 8
_LEAST_RANGE = 1e-12  # relative; values that differ by less are equal but for rounding


def _namer(table: Mapping[str, AnyArray], index: Any, rows: IntArray) -> Namer:
    if "row" not in table:
        return row_namer(rows, index)
    name = row_namer(table["row"][rows]) if index is None else row_namer(rows, index)
    return lambda point: f"{short(table['response'][rows[point]])}: {name(point)}"


def _levelled(x: FloatArray) -> FloatArray:
    """Values that are all equal but for rounding become equal, lest the axis magnify that."""
    return x if np.ptp(x) > _LEAST_RANGE * abs(x[0]) else np.full(len(x), x[0])


def _smooth(ax: Any, x: FloatArray, y: FloatArray) -> None:
    if len(x) >= _FEWEST_TO_SMOOTH and np.ptp(x) > 0:
        ax.plot(*lowess(x, y), color=CHOSEN, linewidth=1.4, label="lowess", scaley=False)


def _normal_quantiles(values: FloatArray) -> FloatArray:
    from scipy.special import ndtri

    quantiles = np.empty(len(values))
    quantiles[np.argsort(values)] = ndtri((np.arange(len(values)) + 0.5) / len(values))
    return quantiles


def _shared_rank(standardized: FloatArray, leverage: FloatArray, cooks_d: FloatArray) -> int | None:
    """The divisor in Cook's distance, unless it differs among the members of a batch."""
    with quietly():
        telling = (cooks_d > 0) & (leverage < 0.999)
        ranks = np.rint(standardized**2 * leverage / ((1 - leverage) * cooks_d))[telling]
    return int(ranks[0]) if len(ranks) and (ranks == ranks[0]).all() else None


def _cooks_contours(ax: Any, rank: int) -> None:
    """Those that cross the axes, whose limits stay as the points set them."""
    right, height = min(ax.get_xlim()[1], 1), max(map(abs, ax.get_ylim()))
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    lines = []
    for level, style in _COOKS_LEVELS.items():
        if (entry := level * rank / (level * rank + height**2)) < right:
            leverage = np.geomspace(entry, right, 100)
            bound = np.sqrt(level * rank * (1 - leverage) / leverage)
            x, y = np.r_[leverage, np.nan, leverage], np.r_[bound, np.nan, -bound]
            label = f"Cook's distance {level}"
            lines += ax.plot(x, y, style, color=CHOSEN, linewidth=1, label=label)
    if lines:
        ax.legend(handles=lines, loc="best", fontsize="x-small", frameon=False)


def draw(table: Mapping[str, AnyArray], index: Any, axes: Any) -> Any:
    """``index`` has the rows' labels, if they have any."""
    if axes is not None and np.size(axes) != 4:
        raise ValueError("ax must be four axes, as from plt.subplots(2, 2).")
    weightless = (table["leverage"] == 0) & (table["standardized"] == 0)
    rows = np.flatnonzero(np.isfinite(table["standardized"]) & ~weightless)
    if not len(rows):
        raise ValueError("The fit is exact, so it has no residuals to plot.")
    axes = new_axes(axes, (9, 7), (2, 2))
    against_fit, quantiles, spread, influence = np.ravel(axes)
    fitted, leverage = (_levelled(table[name][rows]) for name in ("fitted", "leverage"))
    residual, standardized, cooks_d = (
        table[name][rows] for name in ("residual", "standardized", "cooks_d")
    )
    name, size = _namer(table, index, rows), doubles(abs(standardized))

    scatter(against_fit, fitted, residual, name, size)
    against_fit.axhline(0, linestyle="--", color=GUIDE, linewidth=1)
    _smooth(against_fit, fitted, residual)
    finish(against_fit, "Residuals against fitted values", "fitted", "residual")

    scatter(quantiles, _normal_quantiles(standardized), standardized, name, size)
    quantiles.axline((0, 0), slope=1, linestyle="--", color=GUIDE, linewidth=1)
    finish(quantiles, "Normal quantiles", "normal quantile", "standardized residual")

    scatter(spread, fitted, np.sqrt(size), name, size)
    _smooth(spread, fitted, np.sqrt(size))
    spread.set_ylim(bottom=0)
    finish(spread, "Scale against location", "fitted", "root of |standardized residual|")

    scatter(influence, leverage, standardized, name, cooks_d)
    influence.axhline(0, linestyle="--", color=GUIDE, linewidth=1)
    influence.set_xlim(0, 1.05 * leverage.max() or 1)
    influence.locator_params(axis="x", nbins=6)
    if rank := _shared_rank(standardized, leverage, cooks_d):
        _cooks_contours(influence, rank)
    finish(influence, "Residuals against leverage", "leverage", "standardized residual")
    return axes
