"""From a formula and a frame to rows. What a coding learns, it learns from the rows that count."""

import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from lmfast.core.errors import FormulaError, listed
from lmfast.core.numerics import BoolArray, IntArray
from lmfast.data.blocks import add_response
from lmfast.data.coding import Coding, names_response
from lmfast.data.columns import Columns
from lmfast.data.design import Design, labels
from lmfast.data.formula import probes, release_0_1
from lmfast.data.formula.coding import Found, UndeclaredLevels, are_settled, new_coding, with_levels
from lmfast.data.formula.design import build
from lmfast.data.formula.evaluate import Code, Outcome
from lmfast.data.formula.expressions import Expression
from lmfast.data.formula.factors import Factor, Labels, found_factor, learn_levels
from lmfast.data.formula.interpreter import Gaps
from lmfast.data.formula.scope import LEARNING, columns_in
from lmfast.data.formula.series import as_pandas
from lmfast.data.formula.syntax import parse_responses, parse_terms, term_name
from lmfast.data.formula.values import Numbers, Value, as_numbers, of_column
from lmfast.data.frames import Frame, as_frame
from lmfast.data.keys import Keys, response_keys
from lmfast.data.request import Request
from lmfast.data.rows import Rows
from lmfast.data.weights import is_matrix, read_weights

_WITNESSES = 2048  # rows among which to look for each level, before looking at all
Outcomes = dict[Expression, Outcome]


def _check_one_index(columns: Mapping[Any, Any], argument: str) -> None:
    """pandas would sort and match the series, and leave any arrays as they are."""
    indexed = [name for name, values in columns.items() if isinstance(values, pd.Series)]
    for name in indexed[1:]:
        if not columns[name].index.equals(columns[indexed[0]].index):
            raise ValueError(
                f"In {argument}, the pandas indexes of {indexed[0]!r} and {name!r} differ. "
                "Put them in one frame first."
            )


def frame_of(data: Any, argument: str) -> Frame:
    if isinstance(data, Mapping):
        _check_one_index(data, argument)
        data = pd.DataFrame(dict(data) if any(map(np.ndim, data.values())) else [data])
    elif isinstance(data, np.ndarray) and data.dtype.names:
        data = pd.DataFrame(data)
    if (frame := as_frame(data, argument)) is None:
        raise TypeError(f"With a formula, {argument} must be a frame, not {type(data).__name__}.")
    return frame


class _Reader:
    """Works on its own copy of a coding. ``request`` is None for rows that are not being fitted."""

    def __init__(
        self, frame: Frame, coding: Coding, intercept: bool, request: Request | None
    ) -> None:
        self.frame, self.request = frame, request
        self.coding = release_0_1.upgraded(coding).copy()
        syntax = parse_terms(coding.formula, tuple(coding.variables))
        self.syntax = syntax._replace(intercept=syntax.intercept and intercept)
        self.predictors: Outcomes = {}
        self.responses: Outcomes = {}
        self.apart = None if request is None else self._read_apart(request)

    def _read_apart(self, request: Request) -> Rows | None:
        """The responses alone, if the formula has none."""
        if names_response(self.coding.formula):
            return None
        if request.y is None and request.needs_y:
            raise TypeError(
                f"y is missing. The formula {self.coding.formula[:200]!r} has no response, so "
                "pass y after it, or chunks that are (frame, y) pairs."
            )
        rows, blank = self.rows({}), np.broadcast_to(0.0, len(self.frame))
        add_response(rows, blank if request.y is None else request.y)
        return rows

    def evaluate(self, expressions: Iterable[Expression]) -> Outcomes:
        return {
            one: self._run(Code(one, self.frame, self.coding))
            if one.is_code
            else Outcome(of_column(self.frame, one.text))
            for one in dict.fromkeys(expressions)
        }

    def evaluate_all(self) -> None:
        """What may learn from the rows goes last, to learn from those that the rest leave."""
        left, right = parse_responses(self.coding.formula), [*itertools.chain(*self.syntax.terms)]
        may_learn = set[str]()
        if self.request and self.request.leaves_out:
            may_learn = {*LEARNING, *self.coding.context}
        late = dict.fromkeys(one for one in (*left, *right) if one.words.intersection(may_learn))
        self.responses = self.evaluate(one for one in left if one not in late)
        self.predictors = self.evaluate(one for one in right if one not in late)
        if not late:
            return
        codes = {one: Code(one, self.frame, self.coding) for one in late}
        known, idle = set(self.coding.state), self.idle()
        for code in codes.values():
            idle |= code.inputs.absent & (not code.sees_gaps)

        def learn(idle: BoolArray) -> None:
            done = {one: self._run(code, idle) for one, code in codes.items()}
            done = self.responses | self.predictors | done
            self.responses = {one: done[one] for one in left}
            self.predictors = {one: done[one] for one in right}

        learn(idle)
        if not (learned := self.coding.state.keys() - known):
            return
        now_idle = self.idle()
        if not np.array_equal(idle, now_idle):  # they made or filled gaps
            for key in learned:
                del self.coding.state[key]
            learn(now_idle)

    def _run(self, code: Code, idle: Gaps = False) -> Outcome:
        text = code.text
        try:
            value, flaws = code.on(code.inputs, idle)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise FormulaError(f"The formula's {text!r} cannot be evaluated: {cause}") from error
        release_0_1.check_run(self.coding, code, self.frame)
        fitting, pooled = self.request is not None, self.coding.pooled
        if text in pooled or probes.mixes_rows(code, value):
            if fitting:
                pooled[text] = self._fingerprint(code)
            elif pooled.get(text) != self._fingerprint(code):
                raise FormulaError(
                    f"The formula's {text!r} depends on the other rows, so it would mean something "
                    "else on new data. Use center(x), scale(x) or constants, or make it a column."
                )
        if fitting:
            self._note_units(code)
        if fitting and isinstance(value, Numbers):
            value = value._replace(roundoff=probes.inherited_roundoff(code, value, idle))
        return Outcome(value, flaws)

    def _note_units(self, code: Code) -> None:
        """So that later rows' times are converted to them."""
        types = self.coding.types or {}
        for name, values in code.inputs.series.items():
            key = code.type_key(name)
            if key in types and values.dtype.kind in "mM" and probes.sees_unit(code, name):
                types[key] = [*types[key][:2], values.dt.unit]

    def _columns_in(self, expressions: Iterable[Expression]) -> list[str]:
        names = (name for one in expressions for name in columns_in(one, self.frame, self.coding))
        return [name for name in names if name in self.frame]

    def _fingerprint(self, code: Code) -> int:
        """Of the rows: by the columns that the code reads or, if there are none, the formula."""
        series = code.inputs.series
        if not series:
            every = itertools.chain(parse_responses(self.coding.formula), *self.syntax.terms)
            series = {x: as_pandas(self.frame, x, float)[0] for x in self._columns_in(every)}
        columns = pd.DataFrame(series, pd.RangeIndex(len(self.frame)))
        return int(pd.util.hash_pandas_object(columns).sum())

    # Which rows count

    def gaps(self, outcomes: Iterable[Outcome], rows: IntArray | None = None) -> BoolArray:
        columns, every = dict[str, Columns](), slice(None) if rows is None else rows
        gaps = np.zeros(len(self.frame) if rows is None else len(rows), bool)
        for value, _ in outcomes:
            if isinstance(value, Factor):
                gaps |= value.codes[every] < 0
                continue
            for name, x in value.columns.items():
                if isinstance(x, np.ndarray):
                    gaps |= np.isnan(x[every])
                else:
                    columns[name] = x
        if columns:
            gaps |= ~self.rows(columns).take(rows).but(drop=True).counts()
        return gaps

    @functools.cached_property
    def _left_out(self) -> tuple[BoolArray, BoolArray]:
        return (self.request or Request(None, None, {})).left_out(self.rows({}))

    @functools.cached_property
    def _own_weights(self) -> Columns | None:
        weights = None if self.request is None else self.request.options.get("weights")
        return read_weights(self._response_rows(), weights) if is_matrix(weights) else None

    def _response_rows(self) -> Rows:
        return self.apart or self.rows({}, self._response_columns())

    def _unserved(self, rows: IntArray | None, weightless: bool) -> BoolArray:
        """Weights cannot be matched to the responses until all of those are evaluated."""
        are_known = len(self.responses) == len(parse_responses(self.coding.formula))
        responses = self._response_rows().but(weights=self._own_weights if are_known else None)
        return responses.take(rows).unserved(weightless)

    def dropped(self, rows: IntArray | None = None, weightless: bool = False) -> BoolArray:
        """A row that some response can use is kept. If ``weightless``, one whose own weight is 0
        cannot."""
        gaps = self._left_out[0] if rows is None else self._left_out[0][rows]
        if self.responses or self.apart:
            gaps = gaps | self._unserved(rows, weightless)
        each_alone = self.request is not None and self.request.each_alone
        return gaps if each_alone else gaps | self.gaps(self.predictors.values(), rows)

    def idle(self) -> BoolArray:
        return self.dropped(weightless=True) | self._left_out[1]

    def counted(self, factor: Factor) -> list[Any]:
        """The levels of the rows that are not dropped."""
        if self.request is not None and not self.request.drop:
            return factor.levels
        count = len(self.frame)
        for rows in np.arange(0, count, count // _WITNESSES + 1), None:
            codes = factor.codes if rows is None else factor.codes[rows]
            seen = np.flatnonzero(np.bincount(codes[~self.dropped(rows) & (codes >= 0)]))
            if len(seen) == len(factor.levels):
                break
        return [factor.levels[code] for code in seen]

    def found(self) -> dict[str, Any]:
        """For each predictor: what was ``Found`` of it if it is a factor, None if it is numbers,
        and () if it is missing in all these rows, so that it may be either."""
        found, first = dict[str, Any](), np.arange(min(len(self.frame), 1))
        for one, outcome in self.predictors.items():
            if isinstance(value := outcome.value, Factor):
                levels = value.declared or self.counted(value)
                found[one.text] = Found(levels, bool(value.declared), len(value.codes))
            else:
                is_blank = all(self.gaps([outcome], rows).all() for rows in (first, None))
                found[one.text] = () if is_blank else None
        return found

    # The columns

    def _coded(self, name: str, value: Value, fresh: bool) -> Value:
        if name not in self.coding.levels:
            if isinstance(value, Numbers) or not fresh:
                return as_numbers(value, f"{self.frame.argument} column {name!r}")
            self.coding.levels[name] = labels(learn_levels(value, self.counted(value)))
        if isinstance(value, Numbers):
            value = found_factor(name, Labels(value.at()[:, 0]))
        return value.in_levels(self.coding.levels[name].tolist(), self.counted)

    def _response_columns(self) -> dict[str, Columns]:
        responses: dict[str, Columns] = {}
        for one, (value, _) in self.responses.items():
            responses |= as_numbers(value, f"The response {one.text!r}").columns
        return responses

    def columns(self, fresh: bool) -> tuple[dict[str, Columns], dict[str, Columns], Design]:
        """The predictors and the responses. Only a ``fresh`` coding learns which are factors."""
        for one, (_, flaws) in (self.responses | self.predictors).items():
            for what, rows in flaws.items():
                if (rows := rows & ~self.idle()).any():
                    raise FormulaError(
                        f"The formula's {one.text!r} {what} at row {rows.argmax()}. "
                        "Correct it, or remove that row."
                    )
        responses = self._response_columns()
        values = {one: self._coded(one.text, x, fresh) for one, (x, _) in self.predictors.items()}
        predictors, design = build(self.syntax, values, self.coding, len(self.frame))
        return predictors, responses, design

    def rows(
        self,
        predictors: Mapping[str, Columns],
        responses: Mapping[str, Columns] = {},
        design: Design | None = None,
    ) -> Rows:
        design = design or Design(tuple(predictors), np.empty(0))
        if len(responses) == 1:
            design = design._replace(y_name=next(iter(responses)))
        rows = Rows([*predictors.values()], [*responses.values()], len(self.frame), design)
        rows.frame, rows.labels, rows.arguments = self.frame, self.frame.index, ("data", "data")
        expressions = [*self.responses, *self.predictors]
        rows.origins = lambda name: self._columns_in(x for x in expressions if x.text in name)
        if len(responses) > 1:
            rows.responses = response_keys(list(responses), len(responses))
        return rows


def read(request: Request, coding: Coding | None) -> Rows:
    """``coding`` is that of other rows, which these must share."""
    frame, fresh = frame_of(request.data, "data"), coding is None
    coding = coding or new_coding(request.X, frame.names, request.reserved)
    reader = _Reader(frame, coding, request.options.get("intercept", True), request)
    reader.evaluate_all()
    if request.sets_levels:
        if not are_settled(found := reader.found()):
            raise UndeclaredLevels
        reader.coding = with_levels(reader.coding, [found])
    rows = reader.rows(*reader.columns(fresh))
    return rows if reader.apart is None else rows.with_responses_of(reader.apart)


def read_new(design: Design, data: Any, response: bool, keys: Keys | None) -> Rows:
    """Only what the design's own terms need is evaluated. ``keys`` are the responses of a batch,
    which may be only some of the formula's, in any order."""
    assert design.coding is not None
    reader = _Reader(frame_of(data, "X"), design.coding, design.intercept, None)
    left = parse_responses(design.coding.formula) if response else ()
    names: list[Any] = [design.y_name] if keys is None else keys.labels.tolist()
    by_text = {one.text: one for one in left}
    known = all(name in by_text for name in names)
    reader.responses = reader.evaluate([by_text[name] for name in names] if known else left)
    wanted = {term.name for term in design.terms}
    terms = (term for term in reader.syntax.terms if term_name(term) in wanted)
    reader.predictors = reader.evaluate(itertools.chain(*terms))
    predictors, responses, _ = reader.columns(fresh=False)
    if lacking := [name for name in design.names if name not in predictors]:
        raise FormulaError(f"X does not give the model's column {listed(lacking)}.")
    if all(name in responses for name in names):
        responses = {name: responses[name] for name in names}
    rows = reader.rows({name: predictors[name] for name in design.names}, responses, design)
    if response and keys is not None:
        rows.responses = keys
    return rows


def levels_in(coding: Coding, request: Request) -> dict[str, Any]:
    reader = _Reader(frame_of(request.data, "data"), coding, True, request)
    reader.evaluate_all()
    return reader.found()
