"""From a formula's terms, and the values of their expressions, to the columns of a design."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser import types as parsed

from lmfast.core.errors import FormulaError
from lmfast.core.memory import check_memory
from lmfast.core.numerics import EPSILON, AnyArray, FloatArray, quietly
from lmfast.data.coding import Coding
from lmfast.data.columns import Coded, Columns, as_floats, finite_floats
from lmfast.data.design import Design, Term, check_distinct
from lmfast.data.formula.expressions import Expression
from lmfast.data.formula.factors import Factor
from lmfast.data.formula.syntax import Syntax, term_name
from lmfast.data.formula.values import Value

MOST_FACTORS = 8
# Expressions to be multiplied, each with whether it loses a column.
Product = list[tuple[Expression, bool]]


class _Part(NamedTuple):
    value: Value
    reduced: bool

    def width(self) -> int:
        x = self.value
        return len(x.levels if isinstance(x, Factor) else x.columns) - self.reduced

    def columns(self) -> Mapping[str, Any]:
        """For a factor, tables by its codes."""
        x = self.value
        if isinstance(x, Factor):
            return x.columns(self.reduced)
        return {
            name: x.columns[name] for name in x.columns if not self.reduced or name != x.redundant
        }


@functools.lru_cache(maxsize=64)
def products_of(syntax: Syntax, spanning: frozenset[Expression]) -> list[list[Product]]:
    """For each term, the products that give it full rank. They depend only on which expressions
    span the constant, so formulaic finds them on a stand-in frame."""
    if not spanning:
        return [[[(one, False) for one in term]] for term in syntax.terms]
    aliases = {one: f"v{i}" for i, one in enumerate(dict.fromkeys(itertools.chain(*syntax.terms)))}
    terms = [parsed.Term([parsed.Factor("1", eval_method="literal")])] * syntax.intercept
    for term in syntax.terms:
        if len(spanning.intersection(term)) > MOST_FACTORS:
            raise FormulaError(f"The term {term_name(term)!r} crosses over {MOST_FACTORS} factors.")
        terms.append(parsed.Term(parsed.Factor(aliases[one], eval_method="lookup") for one in term))
    labels, originals = pd.Categorical(["a", "b"]), {alias: one for one, alias in aliases.items()}
    stand_in = {alias: labels if one in spanning else [0.0, 1.0] for one, alias in aliases.items()}
    formula = formulaic.SimpleFormula(terms, _ordering="none")
    spec = formula.get_model_matrix(pd.DataFrame(stand_in), output="numpy").model_spec

    def product(scoped: Any) -> Product:
        return [(originals[part.factor.expr], part.reduced) for part in scoped.factors]

    return [list(map(product, row.scoped_terms)) for row in spec.structure[syntax.intercept :]]


def _check_size(products: Sequence[Sequence[_Part]], count: int) -> None:
    """Before any column is made: their tables or values, and then their moments."""
    total, held = 0, 0
    for parts in products:
        width = math.prod(part.width() for part in parts)
        cells = [len(value.levels) + 1 for value, _ in parts if isinstance(value, Factor)]
        total += width
        held += width * (math.prod(cells) + count * (len(parts) > max(1, len(cells))))
    check_memory(
        held + 2 * total * min(total, count),
        f"The formula's {total:,} columns",
        "Use fewer, or absorb a factor with many levels: write it after a bar, as in y ~ x | g.",
    )


def _multiply(parts: Sequence[_Part]) -> list[tuple[str, Columns]]:
    """Every product of one column from each part, with the first part varying fastest. A product
    of factors alone is a table, by the combination of their codes."""
    choices = [part.columns() for part in parts]
    factors = [value for value, _ in parts if isinstance(value, Factor)]
    if len(parts) == 1 and not factors:
        return list(choices[0].items())
    codes = factors[0].codes if factors else np.empty(0)
    for factor in factors[1:]:
        codes = codes.astype(np.int64) * (len(factor.levels) + 1) + factor.codes
    columns: list[tuple[str, Columns]] = []
    for backwards in itertools.product(*choices[::-1]):
        names, tables, numbers = backwards[::-1], [], []
        for name, choice, (value, _) in zip(names, choices, parts, strict=True):
            if isinstance(value, Factor):
                tables.append(choice[name])
            else:
                numbers.append(finite_floats(choice[name], name))
        columns.append((":".join(names), _product(numbers, tables, codes)))
    return columns


def _product(numbers: list[FloatArray], tables: list[FloatArray], codes: AnyArray) -> Columns:
    if tables:
        coded = Coded(codes, functools.reduce(np.multiply.outer, tables).ravel())
        if not numbers:
            return coded
        numbers = [*numbers, as_floats(coded)]
    with quietly():
        return functools.reduce(np.multiply, numbers)


def build(
    syntax: Syntax, values: Mapping[Expression, Value], coding: Coding, count: int
) -> tuple[dict[str, Columns], Design]:
    """Of the terms whose expressions all have values."""
    spanning = {one for one in itertools.chain(*syntax.terms) if one.text in coding.levels}
    spanning.difference_update(values)
    for one, x in values.items():
        if x.given.spans_intercept if isinstance(x, Factor) else x.redundant:
            spanning.add(one)
    plan = {
        term: [[_Part(values[one], reduced) for one, reduced in product] for product in products]
        for term, products in zip(
            syntax.terms, products_of(syntax, frozenset(spanning)), strict=True
        )
        if all(one in values for one in term)
    }
    _check_size([*itertools.chain(*plan.values())], count)

    columns, roundoff, terms, uneven = list[tuple[str, Columns]](), list[float](), [], set[str]()
    for term, products in plan.items():
        first = len(columns)
        for parts in products:
            new = _multiply(parts)
            columns += new
            roundoff += [max(getattr(x, "roundoff", EPSILON) for x, _ in parts)] * len(new)
            if len(term) > 1:
                reduced = (x for x, is_reduced in parts if is_reduced and isinstance(x, Factor))
                uneven.update(x.name for x in reduced if not x.sums_to_zero())
        if places := tuple(range(first, len(columns))):
            terms.append(Term(term_name(term), places, frozenset(one.text for one in term)))
    names = tuple(name for name, _ in columns)
    check_distinct(names, "The formula's design")
    design = Design(names, np.array(roundoff), None, True, tuple(terms), syntax.intercept)
    return dict(columns), design._replace(coding=coding._replace(uneven=sorted(uneven)))
