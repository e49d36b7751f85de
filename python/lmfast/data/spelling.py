"""From a design back to the text of a formula."""

import contextlib
import re
from collections.abc import Iterable, Sequence

from lmfast.core.errors import FormulaError, listed
from lmfast.data.design import Design
from lmfast.data.read import formulas


def formula_of(design: Design, absorbed: Iterable[Sequence[str]] = ()) -> str:
    """One that gives these columns. Each ``absorbed`` factor is the names of the keys that it
    crosses. Raises ``FormulaError``, with the cause, if there is none."""
    if design.coding is None:
        if design.response in design.names:
            raise FormulaError(f"the response and a predictor are both named {design.response!r}")
        response, terms = _column(design.response), [*map(_column, design.names)]
    elif design.partial_terms:
        raise FormulaError(f"it has only some of the columns of {listed(design.partial_terms)}")
    else:
        response, terms = formulas().spelled_sides(design)
    right = " + ".join(terms if design.intercept else ["0", *terms]) or "1"
    bar = " + ".join(":".join(map(_quoted, parts)) for parts in absorbed)
    return f"{response} ~ {right}".lstrip() + (f" | {bar}" if bar else "")


def is_subset(design: Design) -> bool:
    """Whether a formula's design has lost some of the columns that the formula makes."""
    with contextlib.suppress(FormulaError, ImportError):
        return bool(design.partial_terms) or formulas().lacks_terms(design)
    return False


def _column(name: str) -> str:
    return f"Q({name!r})" if "`" in name else _quoted(name)


def _quoted(name: str) -> str:
    if "`" in name:
        raise FormulaError(f"the absorbed factor {name!r} has a backtick in its name")
    return name if re.fullmatch(r"[^\W\d]\w*", name) else f"`{name}`"
