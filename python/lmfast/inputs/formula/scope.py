"""The names that a formula's code may use."""

import ast
import copy
import importlib
from collections.abc import Collection, Iterable, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names
from formulaic.utils.layered_mapping import LayeredMapping

from lmfast.errors import caller
from lmfast.inputs.design import Imported
from lmfast.inputs.formula.syntax import Expression
from lmfast.inputs.frames import as_frame


class Labels(NamedTuple):
    """Values to be taken as a factor: what ``C(...)`` gives."""

    data: Any
    contrasts: Any = None
    levels: Any = None
    spans_intercept: bool = True


FUNCTIONS = {**TRANSFORMS, "C": Labels, "sqrt": np.sqrt, "abs": np.abs}

_ARITHMETIC = ast.BinOp | ast.UnaryOp | ast.Compare | ast.operator | ast.unaryop | ast.cmpop
_STRUCTURE = (
    ast.Expression | ast.Constant | ast.Call | ast.keyword | ast.List | ast.Tuple | ast.Load
)
_BESIDE_UFUNCS = ("where", "clip", "round", "pi", "nan")


def _kept(name: str, value: Any) -> Any:
    """What a coding can hold in place of one of the caller's values."""
    if isinstance(value, ModuleType):
        return Imported(value.__name__)
    if isinstance(value, pd.Series) or as_frame(value, name) is not None:
        raise ValueError(
            f"The formula uses {name!r}, a frame or series from outside its data. "
            "Make it a column of the data, or compute the number that you need beforehand."
        )
    if isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):
        return list(value)
    return value if callable(value) else copy.deepcopy(value)


def capture(expressions: Iterable[Expression], columns: Collection[str]) -> dict[str, Any]:
    """The caller's functions, modules and constants that the expressions use."""
    frame = caller()[0]
    theirs = {**frame.f_globals, **frame.f_locals}
    nodes = (
        node for expression in expressions if expression.is_code for node in expression.nodes()
    )
    names = {node.id for node in nodes if isinstance(node, ast.Name)}.difference(columns, FUNCTIONS)
    return {name: _kept(name, theirs[name]) for name in names & theirs.keys()}


def environment(
    expression: Expression, columns: Mapping[str, Any], context: Mapping[str, Any]
) -> Any:
    # A column may share its name with a function that the expression calls.
    called = {call.func.id for call in expression.calls() if isinstance(call.func, ast.Name)}
    first = {name: FUNCTIONS[name] for name in called & FUNCTIONS.keys()}
    modules = {
        name: importlib.import_module(value.name)
        for name, value in context.items()
        if isinstance(value, Imported)
    }
    return LayeredMapping(first, LayeredMapping(columns, name="data"), modules, context, FUNCTIONS)


def check_harmless(
    expression: Expression, columns: Iterable[str], context: Mapping[str, Any]
) -> None:
    """A formula from a file may use arithmetic, formulaic's transforms and NumPy's ufuncs."""
    numpy = {"np", *(name for name, value in context.items() if isinstance(value, Imported))}
    known = {*columns, *context, *FUNCTIONS}
    backticked: dict[str, str] = {}
    sanitize_variable_names(expression.text, {}, backticked)
    for node in expression.nodes():
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            elementwise = node.attr in _BESIDE_UFUNCS or isinstance(
                vars(np).get(node.attr), np.ufunc
            )
            is_contrast = node.value.id == "contr" and node.attr[0] != "_"
            harmless = is_contrast or (node.value.id in numpy and elementwise)
        elif isinstance(node, ast.Name):
            harmless = backticked.get(node.id, node.id) in known
        else:
            harmless = isinstance(node, _ARITHMETIC | _STRUCTURE)
        if not harmless:
            raise ValueError(
                f"The formula came from a file, and {expression.text!r} uses "
                f"{ast.unparse(node)!r}, which is neither a column nor something that a file may "
                "call. To predict from saved statistics, make that a column before accumulating."
            )
