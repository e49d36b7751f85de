"""What running an expression on a few rows shows: whether it mixes them, and how it rounds."""

import contextlib

import numpy as np
import pandas as pd

from lmfast.core.numerics import IntArray, norm, quietly, unit_of
from lmfast.data.formula.evaluate import ACROSS_ROWS, Code
from lmfast.data.formula.interpreter import Gaps
from lmfast.data.formula.series import Inputs
from lmfast.data.formula.values import Numbers, Value

_SAMPLE, _NUDGE = 32, 2.0**-36
# Bounds on what a few odd rows can claim: a gain in roundoff, and the roundoff itself.
_MOST_GAIN, _MOST_ROUNDOFF = 1e11, 1e-2


def mixes_rows(code: Code, value: Value, probed_before: bool) -> bool:
    """Whether a row's value depends on the other rows, as with ``x - x.mean()`` or a lag."""
    count, series = code.inputs.count, code.inputs.series
    if code.is_bare or not count:
        return False
    if "reduces" in code.findings or code.words & ACROSS_ROWS or not series:
        return True
    if code.is_plain:
        return False
    gap = np.flatnonzero(code.inputs.absent)[:1]
    if probed_before and not len(gap):
        return False
    leading, ends = next(iter(series.values())).dropna(), [0, count - 1]
    if len(leading) and leading.dtype.kind in "fiM":
        ends = [leading.idxmin(), leading.idxmax()]
    odd, backwards = np.r_[ends, gap], np.arange(count - 1, -1, -(count // _SAMPLE + 1))
    return any(_differs_alone(code, value, rows) for rows in [np.r_[backwards, odd], *odd[:, None]])


def _differs_alone(code: Code, value: Value, rows: IntArray) -> bool:
    try:
        alone = code.on(code.inputs.take(rows)).value.at()
    except Exception:  # whatever it needed, these rows did not have it
        return True
    together = value.at(rows)
    if pd.isna(alone).all() and pd.isna(together).all():
        return False
    if object in (alone.dtype, together.dtype) or alone.shape != together.shape:
        return bool(alone.tolist() != together.tolist())
    return not np.allclose(alone, together, rtol=1e-9, atol=1e-14, equal_nan=True)


def inherited_roundoff(code: Code, value: Numbers, idle: Gaps) -> float:
    """``x - 2020`` keeps the absolute rounding of x. Nudging a few rows by one step and by two
    shows how much, and tells a slope from a jump."""
    stored = max([value.roundoff, *code.roundoff.values()])
    count, series = code.inputs.count, code.inputs.series
    rows = np.arange(0, count, count // _SAMPLE + 1)
    rows = rows if idle is False else rows[~idle[rows]]
    sample = {name: column.array.take(np.tile(rows, 3)) for name, column in series.items()}
    floats = {name: np.asarray(x) for name, x in sample.items() if x.dtype.kind == "f"}
    inexact = {name: x for name, x in floats.items() if (x % 1 > 0).any()}
    if len(rows) < 4 or not inexact:
        return stored
    steps = np.repeat([0, _NUDGE, 2 * _NUDGE], len(rows))
    for j, (name, x) in enumerate(inexact.items(), 1):
        uneven = np.tile(1 + np.sin(j * (rows + 1.0) ** 2) / 2, 3)  # so that nudges do not cancel
        inwards = np.copysign(x, np.nanmean(x) - x)  # since a spline has bounds
        sample[name] = x + steps * uneven * inwards * (code.roundoff[name] / stored)
    with contextlib.suppress(Exception), quietly():
        nudged = Inputs({name: pd.Series(x) for name, x in sample.items()}, len(steps))
        base, once, twice = code.on(nudged).value.at().reshape(3, len(rows), -1)
        moves = np.where(abs(twice - 2 * once + base) < abs(once - base) / 8, once - base, 0)
        gain = (norm(moves, axis=0) / unit_of(norm(np.nan_to_num(base), axis=0))).max() / _NUDGE
        return float(max(stored, min(stored * min(gain, _MOST_GAIN), _MOST_ROUNDOFF)))
    return stored
