"""Makes a formula's coding, before any rows are read."""

import ast
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from lmfast.core.errors import FormulaError, listed
from lmfast.data.coding import Coding
from lmfast.data.design import Design, labels
from lmfast.data.formula.expressions import Expression, Step, callee
from lmfast.data.formula.factors import refuse_identifier
from lmfast.data.formula.release_0_1 import upgraded
from lmfast.data.formula.scope import capture, columns_in
from lmfast.data.formula.syntax import Syntax, parse_responses, parse_terms


class Found(NamedTuple):
    """A factor, in some of the rows."""

    levels: list[Any]
    declared: bool
    rows: int


class UndeclaredLevels(Exception):
    """One chunk does not tell which levels the others have."""


def new_coding(formula: str, columns: Collection[str], aside: Sequence[str]) -> Coding:
    """One that has learned nothing yet. ``.`` leaves out the columns that are set ``aside``."""
    responses, present = parse_responses(formula), set(columns)
    coding = Coding(formula, (), {}, {}, capture(responses, present), [], {}, types={})
    taken = {*aside, *(name for one in responses for name in columns_in(one, present, coding))}
    dot = tuple(name for name in columns if name not in taken)
    syntax = parse_terms(formula, dot)
    if unknown := set(syntax.removed) - present:
        raise FormulaError(f"The formula removes {listed(unknown)}, which is not a column.")
    for one in itertools.chain(responses, *syntax.terms):
        if not one.is_code and one.text not in present and one.text.split(".")[0] in present:
            raise FormulaError(f"data has no column {one.text!r}. For code, write I({one.text}).")
    coding.context.update(capture(itertools.chain(*syntax.terms), present))
    if not coding.context.keys() & {"offset", "offset()"}:
        _refuse_offsets(responses, syntax)
    return coding._replace(variables=dot if syntax.has_dot else ())


def _refuse_offsets(responses: Sequence[Expression], syntax: Syntax) -> None:
    offsets, rest = [], [] if syntax.intercept else ["0"]
    for term in syntax.terms:
        node = term[0].tree.node if isinstance(term[0].tree, Step) else None
        if isinstance(node, ast.Call) and callee(node) == "offset" and node.args:
            offset = ast.unparse(node.args[0])
            offsets.append(f"({offset})" if isinstance(node.args[0], ast.BinOp) else offset)
        else:
            rest.append(":".join(one.spelled for one in term))
    if offsets and not responses:
        raise FormulaError(f"offset() is not supported. Subtract {' + '.join(offsets)} from y.")
    if offsets:
        cure = f"I({' - '.join([responses[0].spelled, *offsets])}) ~ {' + '.join(rest) or 1}"
        raise FormulaError(f"offset() is not supported. This formula does the same: {cure}")


def columns_read(coding: Coding, columns: Collection[str]) -> set[str]:
    terms, present = parse_terms(coding.formula, tuple(coding.variables)).terms, set(columns)
    expressions = itertools.chain(parse_responses(coding.formula), *terms)
    return {name for one in expressions for name in columns_in(one, present, coding)}


def are_settled(found: Mapping[str, Any]) -> bool:
    """Whether what ``levels_in`` found in some rows holds for any others."""
    return all(one is None or (one and one.declared) for one in found.values())


def with_levels(coding: Coding, parts: Sequence[Mapping[str, Any]]) -> Coding:
    """With the levels that ``levels_in`` found in several sets of rows."""
    levels = {}
    for name in {name for part in parts for name in part if part[name]}:
        found: list[Found] = [one for part in parts if (one := part.get(name))]
        lists = [one.levels for one in found]
        same = all(one == lists[0] for one in lists)
        if len({isinstance(level, str) for level in itertools.chain(*lists)}) > 1 and not same:
            raise FormulaError(
                f"The factor {name!r} holds text in some chunks and numbers in others. "
                "Read it as one type."
            )
        levels[name] = labels(lists[0] if same else sorted(set().union(*lists)))
        if not any(one.declared for one in found):
            refuse_identifier(name, len(levels[name]), sum(one.rows for one in found))
    return coding._replace(levels=levels)


def pared(design: Design) -> Design:
    """With no more of its coding than its own terms need in order to predict."""
    assert design.coding is not None
    coding, wanted = upgraded(design.coding), {text for t in design.terms for text in t.factors}
    if pooled := wanted.intersection(coding.pooled):
        raise FormulaError(
            f"The formula's {listed(pooled)} depends on the other rows, so it cannot predict new "
            "ones. Use center(x), scale(x) or constants, or make it a column."
        )
    terms = parse_terms(coding.formula, tuple(coding.variables)).terms
    names = {x.id for one in itertools.chain(*terms) if one.text in wanted for x in one.names}
    context = {key: x for key, x in coding.context.items() if key.removesuffix("()") in names}
    # That an unused term is a factor still decides how the others are coded.
    levels = {text: x if text in wanted else x[:0].copy() for text, x in coding.levels.items()}
    kept = design.coding._replace(context=context, levels=levels, pooled={})
    if coding.types is not None:  # 0.1.0's state is checked against the whole formula
        state = {key: x for key, x in coding.state.items() if any(key in text for text in wanted)}
        types = {key: x for key, x in coding.types.items() if key.endswith(tuple(wanted))}
        kept = kept._replace(state=state, types=types)
    return design._replace(coding=kept)
