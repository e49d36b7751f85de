"""What the names in a formula's code stand for: columns, the caller's values, or built-in ones."""

import ast
import builtins
import importlib
from collections.abc import Container, Iterable
from functools import partial, wraps
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from formulaic.transforms import TRANSFORMS

from lmfast.core.errors import FormulaError, caller
from lmfast.data.coding import Captured, Coding, Imported
from lmfast.data.formula.expressions import Expression, Name, Step, walk
from lmfast.data.formula.factors import Labels
from lmfast.data.formula.snapshot import snapshot

FUNCTIONS = {name: value for name, value in TRANSFORMS.items() if name not in ("hashed", "Q")}
FUNCTIONS |= {"C": Labels, "sqrt": np.sqrt, "abs": np.abs, "exp10": lambda x: np.power(10.0, x)}
# As in R. A row that was dropped from the fit may lie beyond the bounds that the rest gave.
FUNCTIONS["bs"] = wraps(FUNCTIONS["bs"])(partial(FUNCTIONS["bs"], extrapolation="extend"))
LEARNING = {name for name, f in FUNCTIONS.items() if hasattr(f, "__is_stateful_transform__")}

# All that a formula from a file may do, beside calling those and NumPy's ufuncs.
_STRUCTURE = ast.BinOp | ast.UnaryOp | ast.Compare | ast.Constant | ast.Call | ast.List | ast.Tuple
_ATTRIBUTES = frozenset(
    "where clip round pi nan abs between isin fillna isna notna dt date year quarter month day "
    "hour minute second dayofweek dayofyear day_of_week day_of_year weekday days "
    "total_seconds".split()
)
_UNDEFINED = object()


class Column(NamedTuple):
    name: str


def _beats_a_column(name: Name, value: Any) -> bool:
    """Whether its place in the code shows that a name is this value, not a column so called."""
    owns = isinstance(value, ModuleType | type) and hasattr(value, name.role[1:])
    return name.role in ("function", "contrast", "title") or (name.role[0] == "." and owns)


def capture(expressions: Iterable[Expression], columns: Container[str]) -> dict[str, Any]:
    """The caller's values that the expressions use. A name that is a column's too gains ``()``."""
    frame, context = caller()[0], {}
    for name in {name for one in expressions for name in one.names if name.role != "column"}:
        value = frame.f_locals.get(name.id, frame.f_globals.get(name.id, _UNDEFINED))
        is_ours = value is _UNDEFINED or value is TRANSFORMS.get(name.id, _UNDEFINED)
        if is_ours or (name.role == "function" and not callable(value)):
            continue
        if name.id not in columns:
            context[name.id] = snapshot(name.id, value, frame.f_globals)
        elif _beats_a_column(name, value):
            context[f"{name.id}()"] = snapshot(name.id, value, frame.f_globals)
    return context


def _meaning(name: Name, columns: Container[str], coding: Coding) -> Any:
    """A ``Column``, or the value. What was captured stays, whatever columns later frames have."""
    if name.role == "column":
        return Column(name.id)
    keys = [name.id] if name.role == "value" else [f"{name.id}()", name.id]
    for key in keys:
        value = coding.context.get(key)
        value = importlib.import_module(value.name) if isinstance(value, Imported) else value
        value = value.restored(name.id) if isinstance(value, Captured) else value
        fits = name.role != "function" or callable(value)
        if key in coding.context and fits and (key == name.id or _beats_a_column(name, value)):
            return Column(str(value)) if name.role == "title" else value
    known = FUNCTIONS.get(name.id, vars(builtins).get(name.id) if coding.trusted else None)
    if known is not None and (_beats_a_column(name, known) or name.id not in columns):
        return known
    if name.role == "function":
        raise FormulaError(
            f"The formula calls {name.id!r}, which is not defined. "
            "NumPy's functions are under np, and C(x) makes a factor."
        )
    return Column(name.id)


def _is_captured(name: Name, coding: Coding) -> bool:
    """Tells without unpickling. Each evaluation has its own copy, which it is free to change."""
    return name.role not in ("column", "title") and type(coding.context.get(name.id)) is Captured


def columns_in(expression: Expression, columns: Container[str], coding: Coding) -> list[str]:
    names = (name for name in expression.names if name.role != "function")
    meanings = (_meaning(name, columns, coding) for name in names if not _is_captured(name, coding))
    return [one.name for one in meanings if isinstance(one, Column)]


def meanings_of(expression: Expression, columns: Container[str], coding: Coding) -> dict[Name, Any]:
    if not coding.trusted:
        _check_harmless(expression, coding)
    return {name: _meaning(name, columns, coding) for name in expression.names}


def _check_harmless(expression: Expression, coding: Coding) -> None:
    assert expression.tree is not None
    for step in walk(expression.tree):
        if isinstance(step, Name):
            harmless = step.role != "function" or step.id in FUNCTIONS
        elif isinstance(step.node, ast.Attribute):
            word, of = step.node.attr, step.parts[0]
            owner = _meaning(of, (), coding) if isinstance(of, Name) else None
            is_ufunc = owner is np and isinstance(vars(np).get(word), np.ufunc)
            is_contrast = owner is FUNCTIONS["contr"] and word in vars(owner) and word[0] != "_"
            harmless = is_ufunc or is_contrast or word in _ATTRIBUTES
        else:
            harmless = isinstance(step.node, _STRUCTURE | ast.Subscript)
        if not harmless:
            raise FormulaError(
                f"The formula came from a file, and {expression.text!r} uses "
                f"{ast.unparse(step.node) if isinstance(step, Step) else step.id!r}, which a file "
                "may not. To predict from a saved result, make that a column before fitting."
            )
