"""What running an expression on a few rows shows: whether it mixes them, how it rounds, and
whether it sees the unit in which times are stored."""

import contextlib

import numpy as np
import pandas as pd

from lmfast.core.numerics import AnyArray, IntArray, norm, quietly, unit_of
from lmfast.data.formula.evaluate import ACROSS_ROWS, Code
from lmfast.data.formula.interpreter import Gaps
from lmfast.data.formula.series import Inputs
from lmfast.data.formula.values import Numbers, Value

_SAMPLE, _NUDGE, _OUTLYING = 32, 2.0**-36, 100
# Bounds on what a few odd rows can claim: a gain in roundoff, and the roundoff itself.
_MOST_GAIN, _MOST_ROUNDOFF = 1e11, 1e-2


def _spaced(count: int) -> IntArray:
    return np.arange(0, count, count // _SAMPLE + 1)


def _differ(ours: AnyArray, theirs: AnyArray) -> bool:
    if pd.isna(ours).all() and pd.isna(theirs).all():
        return False
    if object in (ours.dtype, theirs.dtype) or ours.shape != theirs.shape:
        return bool(ours.tolist() != theirs.tolist())
    return not np.allclose(ours, theirs, rtol=1e-9, atol=1e-14, equal_nan=True)


def mixes_rows(code: Code, value: Value) -> bool:
    """Whether a row's value depends on the other rows, as with ``x - x.mean()`` or a lag."""
    inputs = code.inputs
    if code.is_bare or not inputs.count:
        return False
    if "reduces" in code.findings or code.words & ACROSS_ROWS or not inputs.series:
        return True
    if code.is_plain or inputs.count == 1:
        return False
    odd, backwards = _odd_rows(inputs), inputs.count - 1 - _spaced(inputs.count)
    trials = np.r_[backwards, odd], *odd[:, None]
    return any(_differs_alone(code, inputs, value, rows) for rows in trials) or any(
        _treats_outlier_apart(code, backwards, sign) for sign in (1, -1)
    )


def _odd_rows(inputs: Inputs) -> IntArray:
    """The extremes of the first column, or its commonest and rarest values; and a gap."""
    gap = np.flatnonzero(inputs.absent)[:1]
    leading = next(iter(inputs.series.values())).dropna()
    if not len(leading):
        return gap
    if leading.dtype.kind in "fiM":
        return np.append([leading.idxmin(), leading.idxmax()], gap)
    codes = leading.factorize()[0]
    repeats = np.bincount(codes)[codes]
    return np.append(leading.index[[repeats.argmin(), repeats.argmax()]], gap)


def _differs_alone(code: Code, inputs: Inputs, value: Value, rows: IntArray) -> bool:
    try:
        alone = code.on(inputs.take(rows)).value.at()
    except Exception:  # whatever it needed, these rows did not have it
        return True
    return _differ(alone, value.at(rows))


def _treats_outlier_apart(code: Code, rows: IntArray, sign: int) -> bool:
    """Capping at three deviations, say, changes none of these rows, but would change others."""
    sample = code.inputs.take(np.r_[rows, rows[0]])
    last = np.arange(sample.count) == len(rows)
    floats = {name: x for name, x in sample.series.items() if x.dtype.kind == "f"}
    if not floats:
        return False
    with contextlib.suppress(Exception):  # the code need not take such a value
        wild = {name: x.mask(last, sign * _OUTLYING * x.abs().max()) for name, x in floats.items()}
        inputs = Inputs({**sample.series, **wild}, sample.count)
        return _differs_alone(code, inputs, code.on(inputs).value, np.flatnonzero(last))
    return False


def sees_unit(code: Code, name: str) -> bool:
    """Whether the same times give other values in another unit, as with ``np.int64(t)``."""
    sample = code.inputs.take(_spaced(code.inputs.count))
    seconds = sample.series[name].dt.as_unit("s")
    with contextlib.suppress(Exception):
        coarse, fine = (
            code.on(Inputs({**sample.series, name: times}, sample.count)).value.at()
            for times in (seconds, seconds.dt.as_unit("ms"))
        )
        return _differ(coarse, fine)
    return True


def inherited_roundoff(code: Code, value: Numbers, idle: Gaps) -> float:
    """``x - 2020`` keeps the absolute rounding of x. Nudging a few rows by one step and by two
    shows how much, and tells a slope from a jump."""
    stored = max([value.roundoff, *code.roundoff.values()])
    series, rows = code.inputs.series, _spaced(code.inputs.count)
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
