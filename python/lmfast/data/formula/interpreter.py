"""Runs an expression a step at a time, and follows which rows' values rest on a missing one."""

import ast
import functools
import numbers
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lmfast.data.formula.expressions import Name, Step, callee, word_of
from lmfast.data.formula.operands import kind, prepared, truth, unwrapped
from lmfast.data.formula.scope import Column
from lmfast.data.formula.series import Inputs

# These give a meaning to a missing value of their first operand.
SEE_GAPS = frozenset(
    "isna isnull notna notnull isnan isfinite fillna nan_to_num combine_first replace fmax fmin "
    "ffill bfill interpolate shift lag".split()
)
# What decides an "and" or an "or", whatever the other side is.
DECISIVE = {"&": False, "logical_and": False, "|": True, "logical_or": True}
# Which operands are the test, the value if it holds, and the value if it does not.
_CHOICES_OF_METHOD = {"where": (1, 0, 2), "mask": (1, 2, 0)}

# A flag for each row; np.False_ for none; or False, for a value that owes nothing to the columns.
Gaps = Any


def words_in(function: Any) -> set[str]:
    """The names that one of the caller's functions uses."""
    return set(getattr(getattr(function, "__code__", None), "co_names", ()))


def _either(gaps: Iterable[Gaps]) -> Gaps:
    known = [flags for flags in gaps if flags is not False]
    if by_row := [flags for flags in known if np.ndim(flags)]:
        return functools.reduce(operator.or_, by_row)
    return known[0] if known else False


def _learns(arguments: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    """Whether a spline or a scaling has been left anything to take from the data."""
    given = {name for name, value in keywords.items() if not isinstance(value, bool | None)}
    spline = given >= {"lower_bound", "upper_bound"} and not given & {"df", "constraints"}
    return bool(arguments) or not (spline or given >= {"center", "scale"})


class Interpreter:
    """``state`` is what each transform has learned. One that lacks any learns now, from the rows
    that are not ``idle``."""

    def __init__(
        self,
        meanings: Mapping[Name, Any],
        inputs: Inputs,
        state: dict[str, Any],
        idle: Gaps,
        number: type,
        may_write: bool,
    ) -> None:
        self.meanings, self.inputs, self.state = meanings, inputs, state
        self.idle, self.number, self.may_write = idle, number, may_write
        self.findings = set[str]()  # "reduces" a column to one number; "adds flags"
        self.infinite = np.zeros(inputs.count, bool)  # in what a transform was given

    def nulls(self, value: Any) -> Gaps:
        if not isinstance(value, pd.Series | np.ndarray) or value.shape != (self.inputs.count,):
            return False
        if value.dtype == np.float64:
            values = np.asarray(value)
            return np.isnan(values) if np.isnan(values.min(initial=0)) else np.False_
        return np.asarray(nulls) if (nulls := pd.isna(value)).any() else np.False_

    def run(self, step: Step | Name) -> tuple[Any, Gaps]:
        if isinstance(step, Name):
            if not isinstance(meaning := self.meanings[step], Column):
                return meaning, False
            values = self.inputs.series[meaning.name].copy(deep=self.may_write)
            return values, self.nulls(values)
        done = [self.run(part) for part in step.parts]
        parts, gaps = [part for part, _ in done], [flags for _, flags in done]
        if word_of(step.node) == "+" and set(map(kind, parts)) == {"b"}:
            self.findings.add("adds flags")
        parts = prepared(step.node, parts, self.number)
        if callee(step.node) and hasattr(parts[0], "__is_stateful_transform__"):
            key = ast.unparse(step.node)
            parts[0] = functools.partial(self._transform, key, parts[0], _either(gaps))
        value, rests_on = unwrapped(step, parts), self._rests_on(step.node, parts, gaps)
        if rests_on is not False and isinstance(value, numbers.Number | np.generic):
            self.findings.add("reduces")
            return value, False
        is_an_operand = any(value is part for part in parts) and not self.may_write
        return value, rests_on if is_an_operand else _either([rests_on, self.nulls(value)])

    def _rests_on(self, node: ast.expr, parts: list[Any], gaps: list[Gaps]) -> Gaps:
        every, word = _either(gaps), word_of(node)
        if every is False or not every.any():
            return every
        if word in DECISIVE:
            known = zip(parts[-2:], map(np.logical_not, gaps[-2:]), strict=True)
            left, right = ((truth(part) == DECISIVE[word]) & sure for part, sure in known)
            return every & ~(left | right)
        if not isinstance(node, ast.Call):
            return every
        if any(keyword.arg == "na" for keyword in node.keywords):  # as in str.contains
            return _either([np.False_, *gaps[1:]])
        function, is_method = parts[0], isinstance(getattr(parts[0], "__self__", None), pd.Series)
        if is_method:
            parts = [function.__self__, *parts[1:]]
        else:
            parts, gaps = parts[1:], gaps[1:]
        if word in ("where", "mask") and len(parts) == 3 and not node.keywords:
            test, yes, no = _CHOICES_OF_METHOD[word] if is_method else (0, 1, 2)
            return gaps[test] | np.where(truth(parts[test]), gaps[yes], gaps[no])
        if is_method and word in ("map", "apply") and len(parts) > 1:
            function, is_method = parts[1], False
        alone = not is_method and all(flags is False for flags in gaps[1:])
        if parts and (word in SEE_GAPS or (alone and words_in(function) & SEE_GAPS)):
            return np.where(self.nulls(parts[0]), _either(gaps[1:]), gaps[0]) & np.ones_like(every)
        return every

    def _transform(
        self,
        key: str,
        function: Callable[..., Any],
        gaps: Gaps,
        data: Any,
        *more: Any,
        **keywords: Any,
    ) -> Any:
        if kind(data) == "f" and np.ndim(data) == 1:
            self.infinite |= np.isinf(data := np.asarray(data))
        idle = self.infinite | self.idle | gaps
        learned_from = np.asarray(data)[~idle] if idle.any() and not idle.all() else data
        if _learns(more, keywords):
            keywords["_state"] = self.state.get(key, {})
            if key not in self.state:
                value = function(learned_from, *more, **keywords)
                self.state[key] = keywords["_state"]
                if learned_from is data:
                    return value
        return function(data, *more, **keywords)
