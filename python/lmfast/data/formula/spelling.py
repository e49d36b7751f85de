"""Some of a formula's terms, written so that a formula of their own gives the same columns."""

import contextlib
import itertools

from lmfast.core.errors import FormulaError
from lmfast.data.coding import Coding
from lmfast.data.design import Design
from lmfast.data.formula.design import products_of
from lmfast.data.formula.expressions import Expression
from lmfast.data.formula.syntax import Syntax, parse_responses, parse_terms, term_name


def spelled_sides(design: Design) -> tuple[str, list[str]]:
    """The response, which is empty if it was given apart, and the design's terms."""
    coding = design.coding
    assert coding is not None
    whole = parse_terms(coding.formula, tuple(coding.variables))
    whole, names = whole._replace(intercept=design.intercept), {term.name for term in design.terms}
    part = whole._replace(terms=tuple(term for term in whole.terms if term_name(term) in names))
    _check_coded_alike(part, whole, coding)
    return _response(design, coding), [":".join(map(_spelled, term)) for term in part.terms]


def lacks_terms(design: Design) -> bool:
    coding = design.coding
    assert coding is not None
    return len(design.terms) < len(parse_terms(coding.formula, tuple(coding.variables)).terms)


def _spelled(one: Expression) -> str:
    """Code such as ``a + b`` needs its braces again."""
    with contextlib.suppress(FormulaError):
        if parse_terms(f"~ {one.spelled}", ()).terms == ((one,),):
            return one.spelled
    return f"{{{one.text}}}" if one.is_code else f"`{one.text}`"


def _response(design: Design, coding: Coding) -> str:
    if not (responses := parse_responses(coding.formula)):
        return ""
    own = [one for one in responses if one.text == design.response] or responses
    if len(own) > 1 or design.response.startswith(f"{own[0].text}["):
        raise FormulaError(f"its response, {design.response!r}, is one column of several")
    return _spelled(own[0])


def _spans_constant(one: Expression, coding: Coding) -> bool:
    if one.text in coding.levels:
        return "spans_intercept=False" not in one.text
    return "include_intercept=True" in one.text


def _check_coded_alike(part: Syntax, whole: Syntax, coding: Coding) -> None:
    """A factor loses a column where an earlier term spans it, and regains it without that term."""
    expressions = itertools.chain(*whole.terms)
    spanning = frozenset(one for one in expressions if _spans_constant(one, coding))
    fitted = dict(zip(whole.terms, products_of(whole, spanning), strict=True))
    for term, products in zip(part.terms, products_of(part, spanning), strict=True):
        if products != fitted[term]:
            raise FormulaError(
                f"its term {term_name(term)!r} was coded beside terms that it lacks, and would "
                "have more columns without them"
            )
