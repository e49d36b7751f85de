"""The plots of one model."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from lmfast.core.numerics import FloatArray, norm
from lmfast.report.plots import GUIDE, MAIN, VARIANCE, as_text, finish, new_axes, row_namer, scatter
from lmfast.report.text import one_line

_MOST_NAMED = 30
_NUMBERED = re.compile(r"(\D*?)((?:^-)?\d+(?:\.\d*)?(?:e[-+]?\d+)?)(\D*)")
_LEAST_GAP = 5  # in usual steps: a wider stretch with no column breaks the line


def _wavelengths(names: Sequence[str]) -> tuple[FloatArray | None, str]:
    """The names, if they are distinct numbers, and the axis's label. If they are many, they may
    share some text, as nm900 and nm902 do."""
    parts = [match.groups() for name in names if (match := _NUMBERED.fullmatch(name))]
    texts, numbers = {part[::2] for part in parts}, np.array([float(part[1]) for part in parts])
    if len(texts) == 1 and len(np.unique(numbers[np.isfinite(numbers)])) == len(names) > 1:
        before, after = texts.pop()
        if not before + after:
            return numbers, "wavelength"
        if len(names) > _MOST_NAMED:
            return numbers, one_line(f"the number in each column's name, as in {names[0]}")
    return None, "column"


def by_column(names: Sequence[str], values: FloatArray, title: str, what: str, ax: Any) -> Any:
    """A line along the columns' wavelengths or places; or a bar for each, if they are few."""
    ax, (x, label) = new_axes(ax), _wavelengths(names)
    ax.axhline(1 if what == "VIP" else 0, linestyle="--", color=GUIDE, linewidth=1)
    if x is None and len(names) <= _MOST_NAMED:
        places = np.arange(len(names))
        ax.bar(places, values, 0.6, color=VARIANCE)
        ax.set_xticks(places, map(one_line, names), rotation=60, ha="right", rotation_mode="anchor")
        as_text(ax.get_xticklabels())
        return finish(ax, title, "", what)
    x = np.arange(len(names), dtype=float) if x is None else x
    order = np.argsort(x)
    steps = np.diff(x[order])
    for band in np.split(order, 1 + np.flatnonzero(steps > _LEAST_GAP * np.median(steps))):
        ax.plot(x[band], values[band], "-" if len(band) > 1 else ".", color=MAIN, linewidth=1)
    return finish(ax, title, label, what)


def scores(values: FloatArray, explained: FloatArray, title: str, ax: Any) -> Any:
    """The first two components against each other, or a lone one against the row."""
    if not values.shape[1]:
        raise ValueError("This model has no components, so there are no scores to plot.")
    ax, rows, values = new_axes(ax), np.arange(len(values)), values[:, :2]
    labels = [f"component {i + 1} ({share:.1%} of X)" for i, share in enumerate(explained[:2])]
    distance = norm(values / np.sqrt(explained[: values.shape[1]]))
    if values.shape[1] == 1:
        x, labels = rows.astype(float), ["row", labels[0]]
    else:
        x = values[:, 0]
        ax.axvline(0, linestyle="--", color=GUIDE, linewidth=1)
    ax.axhline(0, linestyle="--", color=GUIDE, linewidth=1)
    scatter(ax, x, values[:, -1], row_namer(rows), distance)
    return finish(ax, title, labels[0], labels[1])


def against_measured(
    measured: FloatArray, predicted: FloatArray, title: str, what: str, response: str, ax: Any
) -> Any:
    rows = np.flatnonzero(np.isfinite(measured - predicted))
    if not len(rows):
        raise ValueError("No row has both a prediction and a response, so there is none to plot.")
    ax, x, y = new_axes(ax, (5.6, 5.2)), measured[rows], predicted[rows]
    rmse, ends = norm(x - y) / len(rows) ** 0.5, [min(x.min(), y.min()), max(x.max(), y.max())]
    label = f"equality; unweighted RMS error {rmse:.3g}"
    ax.plot(ends, ends, "--", color=GUIDE, linewidth=1, label=label)
    scatter(ax, x, y, row_namer(rows), abs(x - y))
    return finish(ax, title, f"measured {one_line(response)}", f"{what} {one_line(response)}")
