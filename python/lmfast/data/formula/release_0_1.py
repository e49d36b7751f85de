"""Codings that release 0.1.0 stored. They predict as they did, unless they show a fault."""

import ast
import re
from typing import Never

from lmfast.core.errors import FormulaError
from lmfast.data.coding import Coding
from lmfast.data.formula.evaluate import Code
from lmfast.data.formula.expressions import Step, callee, walk
from lmfast.data.formula.scope import LEARNING
from lmfast.data.formula.syntax import parse_responses, parse_terms
from lmfast.data.frames import Frame


def _refuse(coding: Coding, cause: object) -> Never:
    raise FormulaError(
        f"lmfast 0.1.0 may have fitted {coding.formula!r} wrongly, so fit it again. {cause}"
    )


def _respelled(call: str) -> str:
    """The key of a transform's state, in which a quoted name was made an identifier."""
    return re.sub("`([^`]*)`", lambda name: re.sub(r"\W|^(?=\d)", "_", name[1]), call)


def upgraded(coding: Coding) -> Coding:
    if coding.types is not None:
        return coding
    try:
        responses, syntax = (
            parse_responses(coding.formula),
            parse_terms(coding.formula, tuple(coding.variables)),
        )
    except FormulaError as error:
        _refuse(coding, error)
    used = {name.id for one in responses for name in one.names if name.role != "function"}
    if syntax.has_dot and used.intersection(coding.variables):
        _refuse(coding, "Its `.` took in the response.")
    expressions = {*responses, *(one for term in syntax.terms for one in term)}
    steps = (step for one in expressions if one.tree for step in walk(one.tree))
    calls = {ast.unparse(step.node): callee(step.node) for step in steps if isinstance(step, Step)}
    if wrong := {"exp10", "hashed"}.intersection(calls.values()):
        _refuse(coding, f"Its {wrong.pop()} was not that function.")
    learning = [call for call, name in calls.items() if name in LEARNING]
    keys = {_respelled(call): call for call in learning}
    if len(keys) < len(learning) or keys.keys() - coding.state.keys():
        _refuse(coding, "Its transforms could not tell their columns' names apart.")
    return coding._replace(state={keys.get(key, key): state for key, state in coding.state.items()})


def check_run(coding: Coding, code: Code, frame: Frame) -> None:
    """For the faults that only the types of the columns show."""
    if coding.types is not None:
        return
    if "adds flags" in code.findings:
        _refuse(coding, f"In {code.text!r}, it took + for a logical or.")
    if frame.index is not None:
        return
    for name, values in code.inputs.series.items():
        if getattr(values.dtype, "tz", None) or getattr(values.dtype, "ordered", False):
            _refuse(coding, f"Outside pandas, it lost the time zone or the order of {name!r}.")
