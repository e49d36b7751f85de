"""Formulas. formulaic parses them and supplies the contrasts and transforms. The columns are put
together here, so that numbers are read in place and a factor is never expanded into dummies."""

import copy
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import formulaic
import narwhals as nw
import numpy as np
import pandas as pd
from formulaic.parser.types import Factor as Expression
from formulaic.parser.types import Term as Product
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

from lmfast.errors import listed
from lmfast.inputs.columns import Coded, Source, as_floats
from lmfast.inputs.design import Coding, Design, Term, check_distinct, labels
from lmfast.inputs.expressions import Labels, Numbers, capture, evaluate, look_up
from lmfast.inputs.frames import Frame, as_frame, as_series, is_plain
from lmfast.inputs.keys import find_levels, recode
from lmfast.inputs.read import read_new as read_plain
from lmfast.inputs.read import response_keys
from lmfast.inputs.rows import Rows
from lmfast.numerics import EPSILON, AnyArray, FloatArray, quietly
from lmfast.runtime import check_memory

# A factor with more levels than both of these, the second as a share of the rows, is an identifier.
_FEW_LEVELS, _IDENTIFIER_SHARE = 20, 0.75


class _Parsed(NamedTuple):
    responses: tuple[Expression, ...]
    products: tuple[tuple[Expression, ...], ...]
    intercept: bool

    @property
    def predictors(self) -> list[Expression]:
        return list(dict.fromkeys(itertools.chain(*self.products)))


@functools.lru_cache(maxsize=64)
def _parse(formula: str, variables: tuple[str, ...]) -> _Parsed:
    try:
        parsed: Any = formulaic.Formula(
            formula, _context={"__formulaic_variables_available__": variables}
        )
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        raise ValueError(
            f"The formula {formula!r} has a syntax error: {str(error).splitlines()[0]}"
        ) from error
    if not hasattr(parsed, "lhs") or not all(
        isinstance(side, formulaic.SimpleFormula) for side in (parsed.lhs, parsed.rhs)
    ):
        raise ValueError(f"The formula {formula!r} must have the form 'response ~ terms'.")
    products = [tuple(term.factors) for term in parsed.rhs if str(term) != "1"]
    responses = [tuple(term.factors) for term in parsed.lhs]
    if {len(term) for term in responses} != {1} or any(
        _method(factor) == "literal" for factor in itertools.chain(*products, *responses)
    ):
        raise ValueError(
            f"The formula {formula!r} has no response, or has arithmetic outside I(...)."
        )
    return _Parsed(
        tuple(term[0] for term in responses), tuple(products), len(products) < len(parsed.rhs)
    )


def _method(factor: Expression) -> str:
    return str(factor.eval_method.value)


@functools.lru_cache(maxsize=64)
def _ranks(
    products: tuple[tuple[str, ...], ...], spanning: frozenset[str], intercept: bool
) -> list[list[list[tuple[str, bool]]]]:
    """For each term, the products that make it up, and which of their factors lose a column. This
    depends only on which factors span the constant, so formulaic finds it on a stand-in frame."""
    names = list(dict.fromkeys(itertools.chain(*products)))
    stand_in = pd.DataFrame(
        {name: pd.Categorical(["a", "b"]) if name in spanning else [0.0, 1.0] for name in names},
        index=[0, 1],
    )
    terms = [
        Product([Expression(name, eval_method="lookup") for name in product])
        for product in products
    ]
    constant = [Product([Expression("1", eval_method="literal")])] if intercept else []
    spec: Any = (
        formulaic.SimpleFormula(constant + terms, _ordering="none")
        .get_model_matrix(stand_in, output="numpy")
        .model_spec
    )
    return [
        [
            [(part.factor.expr, part.reduced) for part in scoped.factors]
            for scoped in row.scoped_terms
        ]
        for row in spec.structure[intercept:]
    ]


class _Factor(NamedTuple):
    """Row i has level ``levels[codes[i]]``. The code after the last level's means missing."""

    name: str
    codes: AnyArray
    levels: list[Any]
    contrasts: Contrasts
    spans_intercept: bool

    def columns(self, reduced: bool) -> tuple[list[str], FloatArray]:
        """The names of the columns, and a row of each one's values by code."""
        if len(self.levels) <= reduced:
            return [], np.empty((0, len(self.levels) + 1))
        try:
            matrix: Any = self.contrasts.get_coding_matrix(self.levels, reduced_rank=reduced)
        except ValueError as error:
            raise ValueError(f"The formula's {self.name!r} cannot be coded: {error}") from error
        pattern = self.contrasts.get_factor_format(self.levels, reduced_rank=reduced)
        names = [pattern.format(name=self.name, field=field) for field in matrix.columns]
        return names, np.column_stack([matrix.to_numpy(float).T, np.full(len(names), np.nan)])

    def sums_to_zero(self) -> bool:
        return np.allclose(self.columns(reduced=True)[1][:, :-1].sum(axis=1), 0)


def _declared_levels(value: Labels) -> list[Any] | None:
    series = as_series(value.data)
    if value.levels is not None or series is None:
        return None if value.levels is None else list(value.levels)
    if isinstance(series.dtype, nw.Enum):
        return list(series.dtype.categories)
    is_pandas_category = series.implementation.is_pandas() and series.dtype == nw.Categorical
    return list(series.to_native().cat.categories) if is_pandas_category else None


def _found_levels(name: str, value: Labels) -> tuple[AnyArray, list[Any]]:
    codes, values = find_levels(value.data, f"The formula's {name!r}").used()
    return codes, (
        np.datetime_as_string(values, unit="auto") if values.dtype.kind == "M" else values
    ).tolist()


def _code(name: str, value: Labels, coding: Coding) -> _Factor:
    """Learns the levels, unless the coding has them."""
    codes, found = _found_levels(name, value)
    if name not in coding.levels:
        declared = _declared_levels(value)
        if value.levels is None and len(found) > max(_FEW_LEVELS, _IDENTIFIER_SHARE * len(codes)):
            raise ValueError(
                f"The factor {name!r} has {len(found):,} levels in {len(codes):,} rows, so it "
                "looks like an identifier. "
                "Leave it out, or convert it to numbers. If it is a factor, list them: "
                "C(..., levels=[...])."
            )
        check_distinct(declared or (), f"The list of levels of {name!r}")
        coding.levels[name] = labels(found if declared is None else declared)
    levels = coding.levels[name].tolist()
    check_memory(
        2 * len(levels) ** 2,
        f"The factor {name!r}, with {len(levels):,} levels,",
        "Is it an identifier?",
    )
    places = {level: place for place, level in enumerate(levels)}
    if unseen := [level for level in found if level not in places]:
        raise ValueError(
            f"The factor {name!r} has the level {listed(unseen)}, which its coding lacks; "
            f"the known levels are {listed(levels)}. "
            "To allow for levels that come later, declare them all: C(..., levels=[...])."
        )
    contrasts = value.contrasts() if isinstance(value.contrasts, type) else value.contrasts
    if not isinstance(contrasts, Contrasts):
        contrasts = TreatmentContrasts() if contrasts is None else CustomContrasts(contrasts)
    codes = recode(
        codes,
        [places[level] for level in found],
        missing=len(levels),
        dtype=np.min_scalar_type(len(levels)),
    )
    return _Factor(name, codes, levels, contrasts, value.spans_intercept)


def _multiply(parts: Sequence[tuple[Numbers | _Factor, bool]], count: int) -> dict[str, Source]:
    """Every product of one column from each part, with the first part varying fastest."""
    choices: list[list[tuple[str, Any]]] = []
    for value, reduced in parts:
        if isinstance(value, _Factor):
            choices.append(list(zip(*value.columns(reduced), strict=True)))
        else:
            choices.append(
                [
                    item
                    for item in value.columns.items()
                    if not (reduced and item[0] == value.redundant)
                ]
            )
    factors = [value for value, _ in parts if isinstance(value, _Factor)]
    width = math.prod(map(len, choices))
    cells = math.prod(len(factor.levels) + 1 for factor in factors)
    check_memory(
        width * (cells + (count if 1 < len(parts) > len(factors) else 0)),
        f"An interaction of {width:,} columns",
    )
    codes = factors[0].codes if factors else np.empty(0)
    for factor in factors[1:]:
        codes = codes.astype(np.int64) * (len(factor.levels) + 1) + factor.codes
    columns: dict[str, Source] = {}
    for backwards in itertools.product(*choices[::-1]):
        picked = list(zip(parts, backwards[::-1], strict=True))
        sources = [column for (value, _), (_, column) in picked if isinstance(value, Numbers)]
        if tables := [table for (value, _), (_, table) in picked if isinstance(value, _Factor)]:
            sources.append(Coded(codes, functools.reduce(np.multiply.outer, tables).ravel()))
        with quietly():
            columns[":".join(name for _, (name, _) in picked)] = (
                sources[0]
                if len(sources) == 1
                else functools.reduce(np.multiply, map(as_floats, sources))
            )
    return columns


def _value_of(
    factor: Expression, frame: Frame, coding: Coding, pooled: list[str] | None = None
) -> Numbers | Labels:
    return (
        look_up(factor.expr, frame)
        if _method(factor) == "lookup"
        else evaluate(factor.expr, frame, coding, pooled)
    )


def _predictors(
    parsed: _Parsed, frame: Frame, coding: Coding, learning: bool, pooled: list[str] | None
) -> tuple[list[Source], Design]:
    values: dict[str, Numbers | _Factor] = {}
    for factor in parsed.predictors:
        name, value = factor.expr, _value_of(factor, frame, coding, pooled)
        if name in coding.levels and isinstance(value, Numbers):
            value = Labels(frame.series(name) if name in frame else as_floats(value.columns[name]))
        if not learning and isinstance(value, Labels) and name not in coding.levels:
            raise TypeError(
                f"{frame.argument} column {name!r} holds text or categories, but the model has it "
                "as numbers."
            )
        values[name] = _code(name, value, coding) if isinstance(value, Labels) else value

    products = tuple(tuple(factor.expr for factor in product) for product in parsed.products)
    spanning = frozenset(
        name
        for name, value in values.items()
        if (value.spans_intercept if isinstance(value, _Factor) else value.redundant)
    )
    names: list[str] = []
    arrays: list[Source] = []
    roundoff: list[float] = []
    terms, uneven = [], set[str]()
    for product, blocks in zip(products, _ranks(products, spanning, parsed.intercept), strict=True):
        first = len(names)
        for block in blocks:
            parts = [(values[name], reduced) for name, reduced in block]
            columns = _multiply(parts, len(frame))
            names, arrays = [*names, *columns], [*arrays, *columns.values()]
            roundoff += [
                max(value.roundoff if isinstance(value, Numbers) else EPSILON for value, _ in parts)
            ] * len(columns)
            if len(product) > 1:
                uneven |= {
                    part.name
                    for part, reduced in parts
                    if reduced and isinstance(part, _Factor) and not part.sums_to_zero()
                }
        if len(names) > first:
            terms.append(
                Term(":".join(product), tuple(range(first, len(names))), frozenset(product))
            )
    check_distinct(names, "The formula's design")
    coding = coding._replace(uneven=sorted(uneven))
    return arrays, Design(
        tuple(names),
        np.array(roundoff),
        named=True,
        groups=tuple(terms),
        intercept=parsed.intercept,
        coding=coding,
    )


def _rows(arrays: list[Source], design: Design, frame: Frame) -> Rows:
    rows = Rows(arrays, [], len(frame), design)
    rows.frame, rows.labels, rows.arguments = frame, frame.index, ("data", "data")
    return rows


def _add_responses(
    rows: Rows, parsed: _Parsed, frame: Frame, coding: Coding, pooled: list[str] | None
) -> None:
    columns: dict[str, Source] = {}
    for factor in parsed.responses:
        value = _value_of(factor, frame, coding, pooled)
        if isinstance(value, Labels):
            raise TypeError(
                f"The response {factor.expr!r} holds text or categories, not real numbers."
            )
        columns |= value.columns
    rows.arrays = [*rows.arrays, *columns.values()]
    if len(columns) == 1:
        rows.design = rows.design._replace(response=next(iter(columns)))
    else:
        rows.responses = response_keys(list(columns), len(columns))


def _frame_of(data: Any, argument: str) -> Frame:
    if isinstance(data, Mapping):
        data = pd.DataFrame(data, index=[0] if all(map(np.isscalar, data.values())) else None)
    elif isinstance(data, np.ndarray) and data.dtype.names:
        data = pd.DataFrame(data)
    if (frame := as_frame(data, argument)) is None:
        raise TypeError(f"With a formula, {argument} must be a frame, not {type(data).__name__}.")
    return frame


def new_coding(formula: str, columns: Sequence[str], aside: Sequence[str]) -> Coding:
    """A coding that has learned nothing yet."""
    variables = tuple(name for name in columns if name not in aside)
    parsed = _parse(formula, variables)
    used = {factor.expr for factor in parsed.predictors}
    expressions = [
        factor.expr
        for factor in (*parsed.responses, *parsed.predictors)
        if _method(factor) == "python"
    ]
    return Coding(
        formula,
        [name for name in variables if name in used],
        {},
        {},
        capture(expressions, columns),
        [],
        [],
    )


def _own_copy(coding: Coding) -> Coding:
    return coding._replace(levels=dict(coding.levels), state=copy.deepcopy(coding.state))


def read(
    formula: str, data: Any, intercept: bool, aside: Sequence[str], coding: Coding | None
) -> Rows:
    frame = _frame_of(data, "data")
    coding = new_coding(formula, frame.names, aside) if coding is None else _own_copy(coding)
    parsed = _parse(formula, tuple(coding.variables))
    pooled: list[str] = []
    coding = coding._replace(pooled=pooled)
    rows = _rows(
        *_predictors(
            parsed._replace(intercept=parsed.intercept and intercept), frame, coding, True, pooled
        ),
        frame,
    )
    _add_responses(rows, parsed, frame, coding, pooled)
    return rows


def read_new(design: Design, data: Any, response: bool) -> Rows:
    assert design.coding is not None
    if is_plain(data) and not getattr(getattr(data, "dtype", None), "names", None):
        return read_plain(design._replace(coding=None), data)
    frame, coding = _frame_of(data, "X"), _own_copy(design.coding)
    parsed = _parse(coding.formula, tuple(coding.variables))
    # Without factors the intercept changes no column, and may have been dropped since.
    arrays, whole = _predictors(
        parsed._replace(intercept=design.intercept), frame, coding, False, None
    )
    columns = dict(zip(whole.names, arrays, strict=True))
    if lacking := [name for name in design.names if name not in columns]:
        raise ValueError(f"X does not give the model's column {listed(lacking)}.")
    rows = _rows([columns[name] for name in design.names], design, frame)
    if response:
        _add_responses(rows, parsed, frame, coding, None)
    return rows


class Found(NamedTuple):
    """A factor's levels in some of the rows."""

    levels: list[Any]
    declared: bool


def learn_levels(coding: Coding, data: Any) -> dict[str, Found] | None:
    """None if there are no rows to learn from."""
    if not len(data):
        return None
    frame, coding, found = _frame_of(data, "data"), _own_copy(coding), {}
    for factor in _parse(coding.formula, tuple(coding.variables)).predictors:
        if isinstance(value := _value_of(factor, frame, coding), Labels):
            declared = _declared_levels(value)
            found[factor.expr] = Found(
                declared or _found_levels(factor.expr, value)[1], bool(declared)
            )
    return found


def pool_levels(coding: Coding, parts: Sequence[dict[str, Found]]) -> Coding:
    levels = {}
    for name in {name for part in parts for name in part}:
        lists = [part[name].levels for part in parts if name in part]
        same = all(one == lists[0] for one in lists)
        levels[name] = labels(lists[0] if same else sorted(set().union(*lists)))
    return coding._replace(levels=levels)
