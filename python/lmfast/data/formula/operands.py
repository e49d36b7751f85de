"""Gives each operation its operands in the types in which it means what it says."""

import ast
import datetime
import math
from typing import Any

import numpy as np
import pandas as pd

from lmfast.data.formula.expressions import Step, word_of
from lmfast.data.formula.factors import Labels

_BITWISE = ast.BitAnd | ast.BitOr | ast.BitXor | ast.LShift | ast.RShift
_ARITHMETIC_METHODS = {"add", "sub", "mul", "pow", "radd", "rsub", "rmul", "rpow"}


def kind(value: Any) -> str:
    """NumPy's letter for a column's type, and "O" for anything else."""
    return getattr(value.dtype, "kind", "O") if isinstance(value, pd.Series | np.ndarray) else "O"


def truth(flags: Any) -> Any:
    return flags.to_numpy(bool, na_value=False) if isinstance(flags, pd.Series) else flags


def check_order(value: Any) -> None:
    """Its position and its index would put such a series' values in different rows."""
    if isinstance(value, pd.Series | pd.DataFrame):
        index = value.index.get_level_values(-1)
        shuffled = index.dtype.kind == "i" and not index.is_monotonic_increasing
        if shuffled and np.array_equal(np.sort(index), np.arange(len(index))):
            raise ValueError(
                "it gives a series whose index is out of order. "
                "End with .sort_index() to go by the index, or .to_numpy() to go by position."
            )


def _cast(parts: list[Any], kinds: str, to: Any) -> list[Any]:
    """A nullable column's gaps become NaN."""
    return [
        x.astype(to if isinstance(x.dtype, np.dtype) else float) if kind(x) in kinds else x
        for x in parts
    ]


def prepared(node: ast.expr, parts: list[Any], number: type) -> list[Any]:
    """NumPy would take a sum of flags for "or", and wrap narrow integers round."""
    operation, word = getattr(node, "op", None), word_of(node)
    function = parts[0] if isinstance(node, ast.Call) else None
    if "M" in map(kind, [*parts, getattr(function, "__self__", None)]):
        parts = [pd.Timestamp(x) if type(x) is datetime.date else x for x in parts]
    if isinstance(operation, ast.Pow) and set(map(type, parts)) == {int}:
        math.pow(*parts)  # overflows at once, where whole numbers would take for ever
    if isinstance(operation, _BITWISE):
        return [pd.Series(x, dtype="Int64") if kind(x) == "f" else x for x in parts]
    if isinstance(operation, ast.operator | ast.USub | ast.UAdd):
        return _cast(parts, "biu", number)
    if word in ("where", "mask"):
        return [truth(x) if i == 1 and kind(x) == "b" else x for i, x in enumerate(parts)]
    learns = hasattr(function, "__is_stateful_transform__")
    if learns or function is Labels:
        for part in parts:
            check_order(part)
    computes = isinstance(function, np.ufunc) and any(x.endswith("d->d") for x in function.types)
    if learns or computes or getattr(node, "attr", None) in _ARITHMETIC_METHODS:
        return _cast(parts, "biu", number)
    return parts if function is None or function is Labels else _cast(parts, "i", np.int64)


def unwrapped(step: Step, parts: list[Any]) -> Any:
    """The step's value; in floating point, if whole numbers would wrap round."""
    value = step.compute(*parts)
    if kind(value) == "i" and word_of(step.node) in ("+", "-", "*", "**"):
        rough = step.compute(*_cast(parts, "iu", float))
        return rough if (abs(rough) >= 2.0**63).any() else value
    return value
