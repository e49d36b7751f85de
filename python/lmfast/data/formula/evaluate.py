"""Evaluates Python code, such as ``np.log(x)`` or ``C(g, Sum)``, on a frame that may have gaps."""

import contextlib
import numbers
import re
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from lmfast.core.errors import listed
from lmfast.core.numerics import BoolArray
from lmfast.data.coding import Coding
from lmfast.data.columns import as_floats
from lmfast.data.formula.expressions import Expression, Name, Step
from lmfast.data.formula.factors import Labels
from lmfast.data.formula.interpreter import DECISIVE, SEE_GAPS, Gaps, Interpreter, words_in
from lmfast.data.formula.operands import check_order
from lmfast.data.formula.scope import FUNCTIONS, Column, meanings_of
from lmfast.data.formula.series import Inputs, as_pandas, conformed
from lmfast.data.formula.values import Numbers, Value, of_result
from lmfast.data.frames import Frame

ACROSS_ROWS = frozenset(
    "cumsum cumprod cummin cummax rank shift diff lag rolling qcut ffill bfill interpolate "
    "groupby expanding ewm pct_change duplicated".split()
)
_UFUNCS = {name for name, value in vars(np).items() if isinstance(value, np.ufunc)}
_CHOOSING = {"where", "mask", *DECISIVE}
_WITHIN_ROWS = {"+", "-", "*", "**", *_CHOOSING, *_UFUNCS, *FUNCTIONS} - ACROSS_ROWS
_OURS = set(map(id, FUNCTIONS.values()))
# Code that may write a number as text, where 2020 must not become "2020.0".
_WRITES_TEXT = re.compile(r"\b(str|string|format)\b|\bf['\"]")


class Outcome(NamedTuple):
    value: Value
    flaws: Mapping[str, BoolArray] = {}  # rows that are an error if they count, by what is wrong


class Code:
    """One expression, and the ``inputs`` that it reads."""

    def __init__(self, expression: Expression, frame: Frame, coding: Coding) -> None:
        assert expression.tree is not None
        self.text, self.tree, self.state = expression.text, expression.tree, coding.state
        self.meanings = meanings_of(expression, frame, coding)
        theirs = [one for one in self.meanings.values() if id(one) not in _OURS]
        self.words = expression.words.union(*map(words_in, theirs))
        self.sees_gaps = not self.words.isdisjoint({*SEE_GAPS, *ACROSS_ROWS, *_CHOOSING})
        self.sees_gaps |= "na=" in self.text
        # Whether it is known to work a row at a time, and to take NaN.
        self.is_plain = (
            all(isinstance(one, Column | ModuleType | numbers.Number | str) for one in theirs)
            and self.words <= _WITHIN_ROWS
            and " for " not in self.text
        )
        self.findings = set[str]()  # the interpreter's
        parts = self.tree.parts if isinstance(self.tree, Step) else ()
        is_factor = len(parts) > 1 and self._meaning(parts[0]) is Labels
        writes_text = _WRITES_TEXT.search(" ".join([self.text, *self.words]))
        self.number = np.int64 if is_factor or writes_text else np.float64
        self.is_bare = is_factor and isinstance(self._meaning(parts[1]), Column)
        if self.is_bare and isinstance(name := parts[1], Name):  # which spares converting it
            self.meanings[name] = frame.series(self.meanings[name].name).to_native()

        series, self.roundoff = {}, dict[str, float]()
        types = {} if coding.types is None else coding.types
        for one in self.meanings.values():
            if isinstance(one, Column) and one.name not in series:
                values, self.roundoff[one.name] = as_pandas(frame, one.name, self.number)
                series[one.name] = conformed(self.type_key(one.name), values, types, self.words)
        self.inputs = Inputs(series, len(frame))

    def type_key(self, column: str) -> str:
        return f"{column!r} in {self.text}"

    def _meaning(self, part: Step | Name) -> Any:
        return self.meanings[part] if isinstance(part, Name) else None

    def on(self, inputs: Inputs, idle: Gaps = False) -> Outcome:
        """Rows with a gap are left out first, unless the code speaks of gaps or of other rows. If
        it fails in that way, it is tried in the other."""
        if inputs.count and not inputs.absent.any():
            return self._on_all(inputs, idle)
        first, second = self._on_present, self._on_all
        takes_nan = self.is_plain and all(x.dtype.kind == "f" for x in inputs.series.values())
        if self.sees_gaps or takes_nan:
            first, second = second, first
        with contextlib.suppress(Exception):
            return first(inputs, idle)
        try:
            return second(inputs, idle)
        except Exception:
            if not inputs.absent.all():  # a column of nulls has no type to go by
                raise
        return Outcome(Numbers({self.text: np.full(inputs.count, np.nan)}))

    def _on_present(self, inputs: Inputs, idle: Gaps) -> Outcome:
        absent = inputs.absent
        rows, places = np.flatnonzero(~absent), np.where(absent, -1, np.cumsum(~absent) - 1)
        value, flaws = self._on_all(inputs.take(rows), (idle | absent)[rows])
        return Outcome(value.taken(places), {what: flaws[what][places] & ~absent for what in flaws})

    def _on_all(self, inputs: Inputs, idle: Gaps) -> Outcome:
        absent, may_write = inputs.absent, not self.is_plain
        interpreter = Interpreter(self.meanings, inputs, self.state, idle, self.number, may_write)
        invalid: list[object] = []  # such as the logarithm of a negative number
        with np.errstate(all="ignore", invalid="call", call=lambda *cause: invalid.append(cause)):
            result, gaps = interpreter.run(self.tree)
        check_order(result)
        self.findings |= interpreter.findings
        value, infinite = of_result(result, self.text), interpreter.infinite
        parts = (
            [*map(as_floats, value.columns.values())]
            if isinstance(value, Numbers)
            else [value.codes]
        )
        if (lengths := set(map(len, parts))) != {len(absent)}:
            raise ValueError(f"it gives {listed(lengths) or 'no'} values, for {len(absent)} rows")

        blank = []  # how many NaN each part has already
        for values in parts:
            if not np.isfinite(values).all():
                blank.append(np.count_nonzero(nans := np.isnan(values)))
                gaps, infinite = gaps | nans, infinite | np.isinf(values)
        if not np.any(gaps) and not infinite.any():
            return Outcome(value)
        gaps = gaps | np.zeros_like(absent)
        if blank != [np.count_nonzero(gaps)] * len(parts):
            value = value.filled(gaps, missing=True)
        undefined = gaps & ~absent & bool(invalid)
        flaws = {"is not defined": undefined, "has an infinite value": infinite & ~gaps}
        flaws = {what: rows for what, rows in flaws.items() if rows.any()}
        for rows in flaws.values():  # whether they count is then up to the other expressions
            value = value.filled(rows, missing=False)
        return Outcome(value, flaws)
