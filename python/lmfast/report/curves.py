"""Curves over a sequence of models, on an axis that is zoomed to those that compete."""

from typing import Any, NamedTuple

import numpy as np

from lmfast.core.numerics import AnyArray, FloatArray, IntArray
from lmfast.report.plots import BIAS, GUIDE, MAIN, VARIANCE, finish, new_axes, side_legend

WIDE = 8.4, 4.4  # inches, with a legend at the side
_MOST_DOTS = 40
# In units of Cp: a model 20 above the best is out of the running, and past 150 a gap of 2 is lost.
_LEAST_RISE, _MOST_RISE = 20, 150


class Places(NamedTuple):
    """Where each model is along the x axis, which runs from the smaller models to the larger."""

    x: AnyArray
    by_penalty: bool

    @classmethod
    def of(cls, size: IntArray, penalty: FloatArray) -> "Places":
        return cls(size, False) if np.isnan(penalty).all() else cls(penalty, True)

    def set_axis(self, ax: Any) -> None:
        ax.set_xlabel("penalty" if self.by_penalty else "size")
        ax.update_datalim(np.column_stack([self.x, self.x]), updatey=False)
        if not self.by_penalty:
            ax.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
            return
        if (positive := self.x[self.x > 0]).size == len(self.x):
            ax.set_xscale("log")
        elif positive.size:
            least = 10 ** np.floor(np.log10(positive.min()))
            ax.set_xscale("symlog", linthresh=least, linscale=0.3)
        ax.xaxis.set_inverted(True)

    def lowest(self, y: FloatArray) -> IntArray:
        """The model with the least y at each place, from left to right."""
        order = np.lexsort((y, -self.x if self.by_penalty else self.x))
        firsts: IntArray = order[np.append(True, np.diff(self.x[order]) != 0)]
        return firsts


def curve(ax: Any, x: AnyArray, y: FloatArray, **style: Any) -> Any:
    dots = "o" if len(x) <= _MOST_DOTS else None
    return ax.plot(x, y, **{"marker": dots, "markersize": 4} | style)


def ceiling(places: Places, y: FloatArray, unit: float) -> float:
    """The greatest y worth showing, if less is better and ``unit`` is worth 1 in Cp. Models that
    are too small can be worse by any factor, so it goes by those that are too large."""
    line = y[places.lowest(y)]
    if not len(line := line[np.isfinite(line)]):
        return 0.0
    best, worst = line.min(), y[np.isfinite(y)].max()
    rise = np.clip(line[line.argmin() :].max() - best, _LEAST_RISE * unit, _MOST_RISE * unit)
    fewest = max(3, len(line) // 5)  # that show the curve's shape
    rise = max(rise, np.sort(line)[:fewest][-1] - best)
    return float(best + rise if 0 < 1.5 * rise < worst - best else worst)


def zoom(ax: Any, x: AnyArray, y: FloatArray, shown: list[Any]) -> None:
    """Limits the y axis to the range of ``shown``, and marks on its edges the models beyond it."""
    values = np.hstack(shown)
    values = values[np.isfinite(values)]
    low, high = (values.min(), values.max()) if len(values) else (0, 0)
    margin = 0.07 * (high - low if high - low > 1e-9 * abs(high) else abs(high) or 1)
    ax.set_ylim(low - margin, high + margin)
    for beyond, edge, marker, words, extreme in (
        (y > high + margin, 1, "^", "above, up to", np.max),
        (y < low - margin, 0, "v", "below, down to", np.min),
    ):
        if count := np.count_nonzero(beyond):
            at, models = np.unique(x[beyond]), "model" if count == 1 else "models"
            ax.plot(
                at,
                np.full(len(at), edge),
                marker,
                markersize=5,
                color=GUIDE,
                transform=ax.get_xaxis_transform(),
                clip_on=False,
                label=f"{count:,} {models} {words} {extreme(y[beyond]):.4g}",
            )


def trade_off(
    ax: Any,
    places: Places,
    parts: tuple[FloatArray, FloatArray],
    total: FloatArray,
    label: str,
    also_shown: Any = (),
) -> None:
    """The variance, the squared bias and their total, of the best model at each place."""
    line = places.lowest(total)
    x, (variance, bias2) = places.x[line], (part[line] for part in parts)
    unit = abs(total[line]).min() / _LEAST_RISE
    if not np.isnan(variance).all():
        curve(ax, x, variance, color=VARIANCE, label="variance")
        curve(ax, x, bias2, color=BIAS, label="squared bias")
        unit = max(unit, np.median(variance) / _LEAST_RISE)
    curve(ax, x, total[line], color=MAIN, label=label)
    ax.axhline(0, color=GUIDE, linewidth=0.5, zorder=0)
    top = ceiling(places, total, unit)
    zoom(ax, x, total[line], [0, top, variance.min(), bias2.min(), also_shown])


def risk(
    places: Places,
    variance: FloatArray,
    bias2: FloatArray,
    mse: FloatArray,
    se: FloatArray,
    title: str,
    label: str,
    ax: Any,
) -> Any:
    ax = new_axes(ax, WIDE)
    places.set_axis(ax)
    trade_off(ax, places, (variance, bias2), mse, "mean squared error")
    if (se > 0).any():
        line = places.lowest(mse)
        bars = places.x[line], (mse - 2 * se)[line], (mse + 2 * se)[line]
        ax.vlines(*bars, color=MAIN, linewidth=1, label="± 2 standard errors")
    side_legend(ax)
    return finish(ax, title, ax.get_xlabel(), label)
