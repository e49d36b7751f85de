"""Names and numbers as text. The numbers of one column have one style."""

import math
from typing import Any

import numpy as np

from lmfast.core.numerics import AnyArray, FloatArray

_DIGITS = 4
_MOST_DIGITS = 12
_SCIENTIFIC = f".{_DIGITS - 1}e"
_LEAST_IN_DECIMALS = 1e-4  # p-value
# Statistics without units, whose small digits mean nothing.
_DECIMALS = dict.fromkeys(
    ["tvalue", "fvalue", "step_fvalue", "cp", "search_df", "search_cp", "aic", "bic"], 2
) | dict.fromkeys(["r2", "adj_r2", "r2_within", "corr_y", "leverage", "cooks_d", "dffits"], 4)


def one_line(value: object) -> str:
    text = str(value)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def written(values: FloatArray, style: str) -> list[str]:
    """A dash stands for what is not defined."""
    return ["-" if math.isnan(x) else format(x, "z" + style) for x in values.tolist()]


def pvalues(values: FloatArray, ranked: bool = False) -> list[str]:
    """In decimals, unless those would hide every one, or the differences that rank them."""
    small = values < _LEAST_IN_DECIMALS
    if small.any() and (ranked or (small | np.isnan(values)).all()):
        cells, small, bound = written(values, ".1e"), values < 1e-300, "<1e-300"
    else:
        cells, bound = written(values, ".4f"), f"<{_LEAST_IN_DECIMALS}"
    return [bound if is_small else cell for cell, is_small in zip(cells, small, strict=True)]


def _sizes(values: FloatArray) -> FloatArray:
    sizes: FloatArray = abs(values[np.isfinite(values) & (values != 0)])
    return sizes


def style_of(values: FloatArray, finest: FloatArray | None = None) -> str:
    """One number of decimals, which shows three digits of the least of ``finest``, by default of
    the values; or scientific notation, if the sizes are too far apart for that."""
    sizes = _sizes(values)
    if not len(sizes) or (sizes.max() < 1e9 and (sizes == sizes.round()).all()):
        return ".0f"
    fine = sizes if finest is None else _sizes(finest)
    lowest = math.floor(math.log10((fine if len(fine) else sizes).min()))
    highest = math.floor(math.log10(sizes.max()))
    if lowest < -5 or highest > 9 or highest - lowest > 6:
        return _SCIENTIFIC
    return f".{max(0, _DIGITS - 1 - highest, min(_DIGITS - 2 - lowest, 8 - highest))}f"


def style_of_estimates(estimates: FloatArray, errors: FloatArray, *limits: FloatArray) -> str:
    """One for all, since they have the same units. Digits far below an error mean nothing."""
    values = np.concatenate([estimates, errors, *limits])
    style = style_of(values, np.where(errors > 0, errors, estimates))
    if style != _SCIENTIFIC:
        return style
    ratio = _sizes(estimates[errors > 0] / errors[errors > 0]).max(initial=1)
    return f".{min(max(_DIGITS - 1, math.ceil(math.log10(ratio)) + 1), _MOST_DIGITS)}e"


def _style_apart(values: FloatArray) -> str:
    """As ``style_of``, but such that values with an offset, such as the quarters 2020.25 and
    2020.5, are not rounded into others."""
    style, finite = style_of(values), values[np.isfinite(values)]
    if style == _SCIENTIFIC or not len(finite):
        return style
    decimals = int(style[1:-1])
    exact = (d for d in range(decimals, _DIGITS + 1) if (finite.round(d) == finite).all())
    if (enough := next(exact, None)) is not None:
        return f".{enough}f"
    if (spread := np.ptp(finite)) > 10.0**-_DIGITS * abs(finite).max():
        decimals = max(decimals, 1 - math.floor(math.log10(spread)))
    return f".{decimals}f"


def cells_of(name: str, values: AnyArray, ranked: bool = False) -> list[str]:
    """A column on its own, in the style that its name calls for."""
    if values.dtype.kind == "M":
        return list(np.datetime_as_string(values, unit=_coarsest_unit(values)))
    if values.dtype.kind != "f":
        return [*map(one_line, values)]
    if name.endswith("pvalue") or (name == "adjusted" and not (abs(values - 0.5) > 0.5).any()):
        return pvalues(values, ranked)
    if name in _DECIMALS:
        is_huge = _sizes(values).max(initial=0) >= 1e9
        return written(values, _SCIENTIFIC if is_huge else f".{_DECIMALS[name]}f")
    return written(values, _style_apart(values))


def _coarsest_unit(times: AnyArray) -> Any:
    """That shows them all exactly."""
    known = times[~np.isnat(times)]
    units = ("D", "m", "s", "ms", "us")
    return next((unit for unit in units if (known.astype(f"M8[{unit}]") == known).all()), None)
