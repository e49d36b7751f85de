"""What a formula says, before any data are seen."""

import ast
import functools
import itertools
from typing import Any, NamedTuple

import formulaic
import pandas as pd
from formulaic.parser.types import Factor, Term
from formulaic.utils.code import sanitize_variable_names

# formulaic cannot tell a column named 1 from the intercept.
_COLUMN_ONE = "\0one"


class Expression(NamedTuple):
    """A column's name, or Python code."""

    text: str
    is_code: bool

    def nodes(self) -> list[ast.AST]:
        """Of the code, with a plain name standing for each one in backticks."""
        return _nodes(self.text)

    def words(self) -> set[str]:
        """The names and attributes in the code."""
        names = {node.id for node in self.nodes() if isinstance(node, ast.Name)}
        return names | {node.attr for node in self.nodes() if isinstance(node, ast.Attribute)}

    def calls(self) -> list[ast.Call]:
        return [node for node in self.nodes() if isinstance(node, ast.Call)]


@functools.lru_cache(maxsize=256)
def _nodes(code: str) -> list[ast.AST]:
    return list(ast.walk(ast.parse(sanitize_variable_names(code, {}, {}), mode="eval")))


class Syntax(NamedTuple):
    responses: tuple[Expression, ...]
    terms: tuple[tuple[Expression, ...], ...]
    intercept: bool

    @property
    def predictors(self) -> list[Expression]:
        return list(dict.fromkeys(itertools.chain(*self.terms)))


def _expressions(term: Any, formula: str) -> tuple[Expression, ...]:
    methods = [factor.eval_method.value for factor in term.factors]
    if "literal" in methods:
        raise ValueError(
            f"The formula {formula!r} has a number among its terms. Put arithmetic inside I(...)."
        )
    texts = ["1" if factor.expr == _COLUMN_ONE else factor.expr for factor in term.factors]
    return tuple(map(Expression, texts, [method == "python" for method in methods]))


@functools.lru_cache(maxsize=64)
def parse(formula: str, variables: tuple[str, ...]) -> Syntax:
    """``variables`` are what ``.`` stands for."""
    if "`1`" in formula:
        raise ValueError("In a formula, `1` would be taken for the intercept. Write Q('1').")
    available = [_COLUMN_ONE if name == "1" else name for name in variables]
    try:
        parsed = formulaic.Formula(
            formula, _context={"__formulaic_variables_available__": available}
        )
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        raise ValueError(
            f"The formula {formula!r} has a syntax error: {str(error).splitlines()[0]} "
            "Put Python code inside I(...), and odd names in backticks."
        ) from error
    sides = [getattr(parsed, side, None) for side in ("lhs", "rhs")]
    if not all(isinstance(side, formulaic.SimpleFormula) for side in sides) or {
        len(term.factors) for term in parsed.lhs
    } != {1}:
        raise ValueError(f"The formula {formula!r} must have the form 'response ~ terms'.")
    responses = tuple(_expressions(term, formula)[0] for term in parsed.lhs)
    terms = tuple(_expressions(term, formula) for term in parsed.rhs if str(term) != "1")
    return Syntax(responses, terms, len(terms) < len(parsed.rhs))


# A product of expressions, each with whether it loses a column.
Product = list[tuple[Expression, bool]]


@functools.lru_cache(maxsize=64)
def products(syntax: Syntax, spanning: frozenset[Expression]) -> list[list[Product]]:
    """For each term, the products that give it full rank. They depend only on which expressions
    span the constant, so formulaic finds them on a stand-in frame."""
    if not spanning:
        return [[[(expression, False) for expression in term]] for term in syntax.terms]
    aliases = {expression: f"v{i}" for i, expression in enumerate(syntax.predictors)}
    originals = {alias: expression for expression, alias in aliases.items()}
    labels, numbers = pd.Categorical(["a", "b"]), [0.0, 1.0]
    stand_in = {alias: labels if one in spanning else numbers for one, alias in aliases.items()}
    terms = [Term([Factor("1", eval_method="literal")])] * syntax.intercept
    terms += [
        Term([Factor(aliases[one], eval_method="lookup") for one in term]) for term in syntax.terms
    ]
    formula = formulaic.SimpleFormula(terms, _ordering="none")
    structure = formula.get_model_matrix(
        pd.DataFrame(stand_in), output="numpy"
    ).model_spec.structure

    def product(scoped: Any) -> Product:
        return [(originals[part.factor.expr], part.reduced) for part in scoped.factors]

    return [list(map(product, row.scoped_terms)) for row in structure[syntax.intercept :]]
