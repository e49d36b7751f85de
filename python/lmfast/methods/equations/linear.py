"""Works out the rows of a matrix from the tokens of a hypothesis.

text     = equation {"," equation}
equation = sum {"=" sum}
sum      = product {("+" | "-") product}
product  = operand {["*" | "/"] operand}
operand  = {"+" | "-"} (name | number | "(" sum ")")
"""

import dataclasses
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lmfast.core.errors import listed
from lmfast.core.memory import check_memory
from lmfast.core.numerics import AnyArray, FloatArray
from lmfast.data.design import INTERCEPT, Design
from lmfast.methods.equations.tokens import END, NAME, NUMBER, Token, Vocabulary, fault

_SPACE_OUTSIDE_LEVELS = re.compile(r" (?![^\[]*\])")
_CANCELLED = 1e-14  # a sum this small beside its parts is rounding, as in 0.1 + 0.2 - 0.3


class Equations(NamedTuple):
    """``matrix @ coef == target``."""

    matrix: FloatArray
    target: FloatArray
    has_sides: bool = False  # whether a text gave a target itself


@dataclasses.dataclass
class _Sum:
    """Multiples of coefficients, by position, and a constant under the key None."""

    parts: dict[int | None, float]

    @property
    def constant(self) -> float:
        return self.parts.get(None, 0.0)

    @property
    def is_number(self) -> bool:
        return self.parts.keys() <= {None}

    def times(self, factor: float, over: float = 1.0) -> "_Sum":
        return _Sum({key: value * factor / over for key, value in self.parts.items()})

    def add(self, other: "_Sum") -> "_Sum":
        for key, value in other.parts.items():
            total = self.parts.get(key, 0.0) + value
            cancels = key is not None and abs(total) < _CANCELLED * abs(value)
            self.parts[key] = 0.0 if cancels else total
        return self


class _Parser:
    """The tokens are known to be grammatical, so only their meaning can be at fault."""

    def __init__(self, text: str, tokens: list[Token], names: AnyArray) -> None:
        self.text, self.tokens, self.names, self.place = text, tokens, names, 0

    @property
    def _next(self) -> Token:
        return self.tokens[self.place]

    def _take(self, *kinds: str) -> Token | None:
        if (token := self._next).kind not in kinds:
            return None
        self.place += 1
        return token

    def _fault(self, first: int, cause: str) -> ValueError:
        """In the tokens from ``first`` to the last that was taken."""
        return fault(self.text, self.tokens[first].start, self.tokens[self.place - 1].end, cause)

    def rows(self) -> Iterator[_Sum]:
        """Each is 0 if the hypothesis holds."""
        yield from self._equation()
        while comma := self._take(","):
            before, after = self.tokens[self.place - 2], self._next
            if before.kind == after.kind == NUMBER and before.end + 1 == after.start:
                cause = "Write a number without commas, and put a space after one that separates."
                raise fault(self.text, before.start, comma.end + 1, cause)
            yield from self._equation()

    def _equation(self) -> list[_Sum]:
        first, sides = self.place, [self._side()]
        while self._take("="):
            start = self.place
            sides.append(self._side())
            if self._next.kind == "=":
                self._refuse_lost_comma(start)
        sums = [side for side in sides if isinstance(side, _Sum)]
        terms = [side for side in sides if isinstance(side, Token)]
        if len(sides) == 1:
            sums.append(_Sum({}))
        number = next((side for side in sums if side.is_number), None)
        if terms and (number is None or number.constant):
            raise self._several(terms[0])
        if number is None:
            rows = [right.times(-1).add(left) for left, right in itertools.pairwise(sums)]
        else:
            others = (one for side in sides if side is not number for one in _spread(side))
            rows = [number.times(-1).add(other) for other in others]
            if len(sides) == 2 and sides[0] is number:  # a contrast is left minus right
                rows = [row.times(-1) for row in rows]
        for row in rows:
            if not all(map(math.isfinite, row.parts.values())):
                raise self._fault(first, "A number here is beyond the range of a float64.")
        if not rows or not all(_has_coefficient(row) for row in rows):
            raise self._fault(first, "This says nothing about any coefficient.")
        return rows

    def _refuse_lost_comma(self, start: int) -> None:
        """In "a = 1 b = 2", the middle of a chain."""
        for left, right in itertools.pairwise(self.tokens[start : self.place]):
            if left.kind in (NUMBER, ")") and right.kind in (NAME, "(") and left.end < right.start:
                cause = (
                    "The hypothesis can be read in two ways. "
                    "Put a comma here between two equations, or * for a product."
                )
                raise fault(self.text, left.end, right.start, cause)

    def _side(self) -> _Sum | Token:
        """A token is a term of several columns that stands alone."""
        token = self._next
        if len(token.columns) > 1 and self.tokens[self.place + 1].kind in ("=", ",", END):
            self.place += 1
            return token
        return self._sum()

    def _sum(self) -> _Sum:
        total = self._product()
        while sign := self._take("+", "-"):
            total.add(self._product().times(-1 if sign.kind == "-" else 1))
        return total

    def _product(self) -> _Sum:
        first, product = self.place, self._operand()
        while self._next.kind in ("*", "/", "^", "(", NAME):
            sign = self._take("*", "/", "^")
            kind, operand = "*" if sign is None else sign.kind, self._operand()
            if kind == "*" and product.is_number:
                product = operand.times(product.constant)
            elif kind == "^" and product.is_number and operand.is_number:
                raise self._fault(first, "Powers are not read. Write the number out, as in 1e-3.")
            elif kind == "^" or not operand.is_number:
                raise self._fault(
                    first,
                    "The hypothesis is not linear: a coefficient can only be multiplied or divided "
                    "by a number. An interaction's coefficient has a name such as a:b.",
                )
            elif kind == "*":
                product = product.times(operand.constant)
            elif operand.constant == 0:
                raise self._fault(first, "This divides by zero.")
            else:
                product = product.times(1, over=operand.constant)
        return product

    def _operand(self) -> _Sum:
        sign = 1.0
        while token := self._take("+", "-"):
            sign *= -1 if token.kind == "-" else 1
        if token := self._take(NUMBER):
            if math.isinf(number := float(self.text[token.start : token.end])):
                raise self._fault(self.place - 1, "This number is beyond the range of a float64.")
            return _Sum({None: sign * number})
        if token := self._take(NAME):
            if len(token.columns) > 1:
                raise self._several(token)
            return _Sum({token.columns[0]: sign})
        self._take("(")
        inner = self._sum()
        self._take(")")
        return inner.times(sign)

    def _several(self, term: Token) -> ValueError:
        return fault(
            self.text,
            term.start,
            term.end,
            f"This term has {len(term.columns):,} coefficients, so it can only be set equal to 0. "
            f"Otherwise name one of them: {listed(self.names[j] for j in term.columns)}.",
        )


def _spread(side: _Sum | Token) -> list[_Sum]:
    return [side] if isinstance(side, _Sum) else [_Sum({j: 1.0}) for j in side.columns]


def _has_coefficient(row: _Sum) -> bool:
    return any(value for key, value in row.parts.items() if key is not None)


def _positions(design: Design, intercept: bool) -> dict[str, tuple[int, ...]]:
    """Of the coefficients that each name stands for."""
    known: dict[str, tuple[int, ...]] = {INTERCEPT: (0,)} if intercept else {}
    for name, columns in design.columns_by_name().items():
        known[name] = tuple(j + intercept for j in columns)
    return known


def _without_spaces(known: dict[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    """A formula's I(x**2) is named "I(x ** 2)", but users will write it as they did there."""
    calls = {name: _SPACE_OUTSIDE_LEVELS.sub("", name) for name in known if "(" in name}
    uses = Counter(calls.values())
    return {
        short: known[name]
        for name, short in calls.items()
        if uses[short] == 1 and short not in known
    }


def read_equations(texts: Sequence[str], design: Design, intercept: bool) -> Equations:
    """A row for each equation of each text. A text that is a name is that name, whatever else it
    could be read as, and a sum with no other side is set equal to 0."""
    known, names = _positions(design, intercept), design.coef_names(intercept)
    vocabulary = Vocabulary(known | _without_spaces(known) if design.coding else known)
    rows, has_sides = list[_Sum](), False
    for text in texts:
        if text in known:
            rows += _spread(Token(NAME, 0, len(text), known[text]))
        else:
            tokens = vocabulary.cut(text)
            rows += _Parser(text, tokens, names).rows()
            has_sides |= any(token.kind == "=" for token in tokens)
    check_memory(len(rows) * len(names), "The hypothesis")
    matrix = np.zeros((len(rows), len(names)))
    for i, row in enumerate(rows):
        for j, multiple in row.parts.items():
            if j is not None:
                matrix[i, j] = multiple
    return Equations(matrix, np.array([0.0 - row.constant for row in rows]), has_sides)
