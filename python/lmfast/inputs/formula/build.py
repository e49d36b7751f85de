"""From a formula and a frame to rows."""

import copy
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lmfast.errors import listed
from lmfast.inputs import read as plain
from lmfast.inputs.columns import Coded, Source, as_floats
from lmfast.inputs.design import Coding, Design, Term, check_distinct, labels
from lmfast.inputs.formula.evaluate import Numbers, evaluate, finite_floats
from lmfast.inputs.formula.factors import Factor, code_factor, declared_levels, found_levels
from lmfast.inputs.formula.scope import Labels, capture
from lmfast.inputs.formula.syntax import Expression, Syntax, parse, products
from lmfast.inputs.frames import Frame, as_frame
from lmfast.inputs.rows import Rows
from lmfast.numerics import EPSILON, quietly
from lmfast.runtime import check_memory

# An expression's value, and whether it loses a column.
Part = tuple[Numbers | Factor, bool]


def _columns_of(value: Numbers | Factor, reduced: bool) -> Mapping[str, Any]:
    if isinstance(value, Factor):
        return value.columns(reduced)
    return {
        name: x for name, x in value.columns.items() if not (reduced and name == value.redundant)
    }


def _check_size(products: Sequence[Sequence[Part]], count: int) -> None:
    """Before any column is made: their tables or values, and then their factor."""
    total, held = 0, 0
    for parts in products:
        widths = [
            len(value.levels) - reduced if isinstance(value, Factor) else len(value.columns)
            for value, reduced in parts
        ]
        cells = [len(value.levels) + 1 for value, _ in parts if isinstance(value, Factor)]
        multiplied = len(parts) > max(1, len(cells))
        total += math.prod(widths)
        held += math.prod(widths) * (count if multiplied else math.prod(cells))
    check_memory(held + 2 * total * min(total, count), f"The formula's {total:,} columns")


def _multiply(parts: Sequence[Part]) -> dict[str, Source]:
    """Every product of one column from each part, with the first part varying fastest. A product
    of factors alone is a table, by the combination of their codes."""
    choices = [_columns_of(*part) for part in parts]
    factors = [value for value, _ in parts if isinstance(value, Factor)]
    if len(parts) == 1 and not factors:
        return dict(choices[0])
    codes = factors[0].codes if factors else np.empty(0)
    for factor in factors[1:]:
        codes = codes.astype(np.int64) * (len(factor.levels) + 1) + factor.codes

    columns: dict[str, Source] = {}
    for backwards in itertools.product(*choices[::-1]):
        names, tables, numbers = backwards[::-1], [], []
        for name, choice, (value, _) in zip(names, choices, parts, strict=True):
            if isinstance(value, Factor):
                tables.append(choice[name])
            else:
                numbers.append(finite_floats(choice[name], name))
        coded = (
            [Coded(codes, functools.reduce(np.multiply.outer, tables).ravel())] if tables else []
        )
        with quietly():
            product = (
                functools.reduce(np.multiply, [*numbers, *map(as_floats, coded)])
                if numbers
                else coded[0]
            )
        columns[":".join(names)] = product
    return columns


def frame_of(data: Any, argument: str) -> Frame:
    if isinstance(data, Mapping):
        data = pd.DataFrame(data if any(map(np.ndim, data.values())) else [data])
    elif isinstance(data, np.ndarray) and data.dtype.names:
        data = pd.DataFrame(data)
    if (frame := as_frame(data, argument)) is None:
        raise TypeError(f"With a formula, {argument} must be a frame, not {type(data).__name__}.")
    return frame


class _Builder:
    """Works on its own copy of a coding, which learns from the frame if it is ``fitting``."""

    def __init__(self, frame: Frame, coding: Coding, intercept: bool, fitting: bool) -> None:
        self.frame, self.fitting = frame, fitting
        self.coding = coding._replace(
            levels=dict(coding.levels),
            state=copy.deepcopy(coding.state),
            pooled=dict(coding.pooled),
        )
        syntax = parse(coding.formula, tuple(coding.variables))
        self.syntax: Syntax = syntax._replace(intercept=syntax.intercept and intercept)

    def evaluate(self, expression: Expression) -> Numbers | Labels:
        return evaluate(expression, self.frame, self.coding, fitting=self.fitting)

    def predictor(self, expression: Expression) -> Numbers | Factor:
        name, value = expression.text, self.evaluate(expression)
        known = name in self.coding.levels
        if isinstance(value, Numbers):
            if not known and not (value.is_flag and self.fitting):
                return value
            value = Labels(as_floats(value.columns[name]), levels=[False, True])
        elif not known and not self.fitting:
            raise TypeError(
                f"{self.frame.argument} column {name!r} holds text or categories, but the model "
                "has it as numbers."
            )
        return code_factor(name, value, self.coding)

    def predictors(self, wanted: set[str] | None = None) -> tuple[list[Source], Design]:
        """Of the ``wanted`` terms, by default all."""
        named = {":".join(one.text for one in term): term for term in self.syntax.terms}
        built = {name: term for name, term in named.items() if wanted is None or name in wanted}
        values = {
            one: self.predictor(one) for one in dict.fromkeys(itertools.chain(*built.values()))
        }
        spanning = {
            one
            for one in self.syntax.predictors
            if one not in values and one.text in self.coding.levels
        }
        spanning |= {
            one
            for one, value in values.items()
            if (value.spans_intercept if isinstance(value, Factor) else value.redundant)
        }

        names: list[str] = []
        arrays: list[Source] = []
        roundoff: list[float] = []
        terms, uneven = [], set[str]()
        plan = {
            name: [[(values[one], reduced) for one, reduced in block] for block in blocks]
            for name, blocks in zip(named, products(self.syntax, frozenset(spanning)), strict=True)
            if name in built
        }
        _check_size([parts for blocks in plan.values() for parts in blocks], len(self.frame))
        for name, blocks in plan.items():
            first = len(names)
            for parts in blocks:
                columns = _multiply(parts)
                names += columns
                arrays += columns.values()
                roundoff += [max(getattr(value, "roundoff", EPSILON) for value, _ in parts)] * len(
                    columns
                )
                for value, reduced in parts if len(named[name]) > 1 else ():
                    if reduced and isinstance(value, Factor) and not value.sums_to_zero():
                        uneven.add(value.name)
            if len(names) > first:
                factors = frozenset(one.text for one in named[name])
                terms.append(Term(name, tuple(range(first, len(names))), factors))
        check_distinct(names, "The formula's design")
        coding = self.coding._replace(uneven=sorted(uneven))
        design = Design(tuple(names), np.array(roundoff), named=True, groups=tuple(terms))
        return arrays, design._replace(intercept=self.syntax.intercept, coding=coding)

    def responses(self) -> dict[str, Source]:
        columns: dict[str, Source] = {}
        for expression in self.syntax.responses:
            if isinstance(value := self.evaluate(expression), Labels):
                raise TypeError(
                    f"The response {expression.text!r} holds text or categories, not real numbers."
                )
            columns |= value.columns
        return columns

    def rows(self, arrays: list[Source], responses: Mapping[str, Source], design: Design) -> Rows:
        if len(responses) == 1:
            design = design._replace(y_name=next(iter(responses)))
        rows = Rows(arrays, list(responses.values()), len(self.frame), design)
        rows.frame, rows.labels, rows.arguments = self.frame, self.frame.index, ("data", "data")
        if len(responses) > 1:
            rows.responses = plain.response_keys(list(responses), len(responses))
        return rows


def new_coding(formula: str, columns: Sequence[str], aside: Sequence[str]) -> Coding:
    """A coding that has learned nothing yet."""
    variables = tuple(name for name in columns if name not in aside)
    syntax = parse(formula, variables)
    used = {expression.text for expression in syntax.predictors}
    context = capture([*syntax.responses, *syntax.predictors], columns)
    return Coding(formula, [name for name in variables if name in used], {}, {}, context, [], {})


def read(
    formula: str, data: Any, intercept: bool, aside: Sequence[str], coding: Coding | None
) -> Rows:
    frame = frame_of(data, "data")
    builder = _Builder(frame, coding or new_coding(formula, frame.names, aside), intercept, True)
    arrays, design = builder.predictors()
    return builder.rows(arrays, builder.responses(), design)


def read_new(design: Design, data: Any, response: bool) -> Rows:
    assert design.coding is not None
    builder = _Builder(frame_of(data, "X"), design.coding, design.intercept, False)
    arrays, found = builder.predictors({term.name for term in design.terms})
    columns = dict(zip(found.names, arrays, strict=True))
    if lacking := [name for name in design.names if name not in columns]:
        raise ValueError(f"X does not give the model's column {listed(lacking)}.")
    responses = builder.responses() if response else {}
    if design.y_name in responses:  # perhaps a member of a batch
        responses = {design.response: responses[design.response]}
    return builder.rows([columns[name] for name in design.names], responses, design)


class Found(NamedTuple):
    """A factor's levels in some of the rows."""

    levels: list[Any]
    declared: bool


def learn_levels(coding: Coding, data: Any) -> dict[str, Found] | None:
    """None if there are no rows to learn from."""
    if not len(data):
        return None
    builder, found = _Builder(frame_of(data, "data"), coding, True, True), {}
    for expression in builder.syntax.predictors:
        if isinstance(value := builder.evaluate(expression), Labels):
            declared = declared_levels(value)
            levels = declared or found_levels(expression.text, value)[1]
            found[expression.text] = Found(levels, bool(declared))
    return found


def pool_levels(coding: Coding, parts: Sequence[dict[str, Found]]) -> Coding:
    levels = {}
    for name in {name for part in parts for name in part}:
        lists = [part[name].levels for part in parts if name in part]
        same = all(one == lists[0] for one in lists)
        levels[name] = labels(lists[0] if same else sorted(set().union(*lists)))
    return coding._replace(levels=levels)
