"""Warnings, errors and the checks of simple arguments."""

import importlib
import math
import numbers
import os
import sys
import warnings
from collections.abc import Collection, Iterable
from itertools import islice
from types import FrameType, ModuleType
from typing import Any

import numpy as np

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class RankWarning(UserWarning):
    """Part of a result is not determined by the data, because some columns repeat others.

    A column that is a linear combination of earlier ones is called aliased, and its coefficient is
    NaN. So is any prediction or contrast that depends on which column was left out. The usual
    causes are a constant column beside the intercept, and a dummy for every level of a factor.
    Remove the columns that the warning names.
    """


class SelectionWarning(UserWarning):
    """A model was chosen on weak grounds, so the choice may not be the best.

    For example, the rule rests on a poor estimate of the error variance, or ``time_limit`` stopped
    a search. The message gives the cause and what to do, such as passing ``sigma2`` or ``cv``.
    """


class TooLargeError(MemoryError, ValueError):
    """A job was refused because it would not fit in memory.

    It is raised before the memory is allocated. The limit is the least of the machine's memory, a
    container's limit and ``ulimit``. The message gives the size that is needed and the size that
    there is. It can be caught as a ``MemoryError`` or as a ``ValueError``.
    """


class FormulaError(ValueError, TypeError):
    """A formula cannot be read, or cannot be applied to these data.

    It can be caught as a ``ValueError`` or as a ``TypeError``.
    """


OUT_OF_RANGE = (
    "The data are finite, but their sums or ratios are beyond the range of a float64. "
    "Rescale the largest and the smallest columns, or the weights."
)


def check_range(values: Any) -> None:
    if not np.isfinite(values).all():
        raise ValueError(OUT_OF_RANGE)


def caller() -> tuple[FrameType, int]:
    """The nearest frame outside lmfast, and its ``stacklevel`` for the function that asks."""
    frame, level = sys._getframe(1), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    return frame, level


def warn(message: str, category: type[Warning]) -> None:
    warnings.warn(message, category, stacklevel=caller()[1])


def require(module: str, extra: str) -> ModuleType:
    """Import an optional package, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, from lmfast's '{extra}' extra. "
            f'In a clone of lmfast, run: pip install ".[{extra}]"'
        ) from error


def listed(items: Iterable[object], most: int = 8) -> str:
    """Names for a message, quoted and cut short."""
    shown = [
        item.item() if isinstance(item, np.generic) else item for item in islice(items, most + 1)
    ]
    return ", ".join(map(repr, shown[:most])) + (", ..." if len(shown) > most else "")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not isinstance(value, (str, numbers.Integral)) or value not in choices:
        raise ValueError(f"{name} must be one of {listed(choices, 20)}, not {value!r}.")


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_count(name: str, value: object, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, numbers.Integral)):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    return int(value)


def check_number(name: str, value: object, below: float = math.inf, *, zero: bool = False) -> float:
    """A real number above 0, or at it if ``zero``, and under ``below``."""
    if isinstance(value, bool) or not isinstance(value, (float, int, numbers.Real)):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    number = float(value)
    if not (0 < number < below or (zero and number == 0)):
        upper = "finite" if below == math.inf else f"under {below:g}"
        raise ValueError(
            f"{name} must be {'at least' if zero else 'above'} 0 and {upper}, not {value}."
        )
    return number
