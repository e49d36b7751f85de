"""What a formula says, before any data are seen: Wilkinson and Rogers' algebra of terms."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Never

from lmfast.core.errors import FormulaError
from lmfast.data.coding import names_response
from lmfast.data.formula.expressions import QUOTED, Expression, code, column

MOST_CHARACTERS, MOST_NESTING, MOST_PAIRS = 1_000_000, 50, 200_000
_TOKEN = re.compile(rf"\s*({QUOTED}|[\w.]+|\*\*|%in%|\S)")
_NUMBER = re.compile(r"[0-9.]*[0-9][0-9.]*")

# A product of expressions, of which the empty one is the intercept. Sums are keyed by their sets.
Term = tuple[Expression, ...]
Sum = dict[frozenset[Expression], Term]


class Syntax(NamedTuple):
    terms: tuple[Term, ...]
    intercept: bool
    removed: tuple[str, ...]  # columns that were taken from `.`, but were not in it
    has_dot: bool


def term_name(term: Term) -> str:
    return ":".join(one.text for one in term)


def _sum(terms: Iterable[Iterable[Expression]]) -> Sum:
    total: Sum = {}
    for term in map(tuple, map(dict.fromkeys, terms)):
        total.setdefault(frozenset(term), term)
    return total


def _tokens(formula: str) -> Iterator[tuple[int, int]]:
    """Where each starts and ends. Python code, from a name to its last bracket, is one token."""
    start, end, depth, is_value = 0, 0, 0, False
    for match in _TOKEN.finditer(formula.rstrip()):
        text = match[1]
        follows = is_value and match.start(1) == end and text[0] in "([."
        if not depth and not follows:
            if end:
                yield start, end
            start, is_value = match.start(1), text == "{" or bool(re.match(r"[\w`]", text))
        if is_value:
            depth += (text in ("(", "[", "{")) - (text in (")", "]", "}"))
        end = match.end()
    if end:
        yield start, end


class _Parser:
    """By recursive descent, over one side of the formula."""

    def __init__(self, formula: str, right: bool, dot: tuple[str, ...] = ()) -> None:
        self.formula, self.dot, self.at, self.removed = formula, dot, 0, list[str]()
        if len(formula) > MOST_CHARACTERS:
            raise FormulaError(f"A formula may have {MOST_CHARACTERS:,} characters. Use `.`.")
        places = list(_tokens(formula))
        tildes = [i for i, (start, end) in enumerate(places) if formula[start:end] == "~"]
        if len(tildes) != 1:
            raise FormulaError(
                f"The formula {formula[:200]!r} must be 'response ~ terms' or '~ terms'."
            )
        side = places[tildes[0] + 1 :] if right else places[: tildes[0]]
        self.starts = [start for start, _ in side] + [len(formula) if right else side[-1][1]]
        self.tokens = [formula[start:end] for start, end in side] + [""]

    def refuse(self, first: int, cause: str) -> Never:
        """``{}`` in the cause stands for what has been read since the token ``first``."""
        start, text = self.starts[first], self.since(first)
        place = f"{self.formula[start : start + 60]!r} (character {start + 1})"
        raise FormulaError(f"In the formula, at {place}: {cause.replace('{}', text[:200])}")

    def since(self, first: int) -> str:
        return self.formula[self.starts[first] : self.starts[self.at]].strip()

    def take(self, *tokens: str) -> str | None:
        if (token := self.tokens[self.at]) not in tokens:
            return None
        self.at += 1
        return token

    def close(self, token: str) -> None:
        if token and not self.tokens[self.at]:
            raise FormulaError(
                f"A syntax error: the formula ends too soon, at {self.formula[-60:]!r}."
            )
        if self.tokens[self.at] != token:
            self.refuse(self.at, "a syntax error. Put code inside I(...), and odd names in `...`.")
        self.at += bool(token)

    def sum(self, total: Sum, depth: int = 0) -> Sum:
        start = self.at
        while self.at == start or self.tokens[self.at] in ("+", "-"):
            first, removing = self.at, False
            while sign := self.take("+", "-"):
                removing ^= sign == "-"
            removing ^= bool(zero := self.take("0"))
            for key, term in (_sum([()]) if zero else self.product(depth)).items():
                if not removing:
                    total.setdefault(key, term)
                elif total.pop(key, None) is not None or not (term or depth):
                    continue
                elif "." in self.tokens and len(term) == 1 and term[0].tree is None:
                    self.removed.append(term[0].text)
                else:
                    self.refuse(
                        first, "'{}' removes a term that is not there. To subtract, use I(...)."
                    )
        return total

    def product(self, depth: int) -> Sum:
        first, left = self.at, self.interaction(depth)
        while operator := self.take("*", "/", "%in%"):
            right = self.interaction(depth)
            self.check_distinct(first, left, right)
            if operator == "*":
                terms = [*left.values(), *right.values(), *self.pairs(first, left, right).values()]
            else:
                outer, inner = (left, right) if operator == "/" else (right, left)
                whole = _sum([itertools.chain(*outer.values())])
                terms = [*outer.values(), *self.pairs(first, whole, inner).values()]
            left = _sum(terms)
        return left

    def interaction(self, depth: int) -> Sum:
        first, left = self.at, self.power(depth)
        while self.take(":"):
            right = self.power(depth)
            self.check_distinct(first, left, right)
            left = self.pairs(first, left, right)
        return left

    def check_distinct(self, first: int, left: Sum, right: Sum) -> None:
        if len(left) == 1 and left.keys() == right.keys():
            self.refuse(first, "a term crossed with itself is itself. To multiply, use I({}).")

    def pairs(self, first: int, left: Sum, right: Sum) -> Sum:
        if frozenset() in left or frozenset() in right:
            self.refuse(first, "the intercept cannot be crossed. For arithmetic, use I({}).")
        if len(left) * len(right) > MOST_PAIRS:
            self.refuse(first, f"a product may pair at most {MOST_PAIRS:,} terms.")
        return _sum(a + b for a in left.values() for b in right.values())

    def power(self, depth: int) -> Sum:
        first, base = self.at, self.atom(depth)
        if not self.take("**", "^"):
            return base
        exponent = self.tokens[self.at]
        self.at += bool(exponent)
        if not re.fullmatch("[1-9][0-9]{0,5}", exponent) or (
            len(base) == 1 and "." not in self.tokens[first : self.at]
        ):
            cure = self.since(first).replace("^", "**")
            self.refuse(
                first, f"** crosses a sum of terms with itself. For a power, use I({cure})."
            )
        total = base
        for _ in range(min(int(exponent), len(base)) - 1):
            total = self.pairs(first, total, base)
        return total

    def atom(self, depth: int) -> Sum:
        if opening := self.take("(", "["):
            if depth == MOST_NESTING:
                self.refuse(self.at - 1, f"brackets may be nested at most {MOST_NESTING} deep.")
            inner = self.sum({}, depth + 1)
            self.close(")" if opening == "(" else "]")
            return inner
        if self.take("."):
            return _sum([column(name)] for name in self.dot)
        return _sum([()] if self.take("1") else [[self.expression()]])

    def expression(self) -> Expression:
        token = self.tokens[self.at]
        if _NUMBER.fullmatch(token):
            self.refuse(self.at, "a number is among the terms. Put arithmetic inside I(...).")
        if token == "." or not re.match(r"[\w.{]|`.*`", token, re.S):
            self.close("a name")
        self.at += 1
        if re.fullmatch(r"[\w.]+|`[^`]*`", token):
            return column(token.strip("`"))
        return code(token[1:-1] if token[0] + token[-1] == "{}" else token)


@functools.lru_cache(maxsize=64)
def parse_responses(formula: str) -> tuple[Expression, ...]:
    if not names_response(formula):
        return ()
    parser = _Parser(formula, right=False)
    if any(token != "+" for token in parser.tokens[1:-1:2]) or parser.tokens[0] in "-(":
        parser.at = len(parser.tokens) - 1
        parser.refuse(0, "several responses are joined by +. For arithmetic, use I({}).")
    responses = [parser.expression()]
    while parser.take("+"):
        responses.append(parser.expression())
    if len(set(responses)) < len(responses):
        parser.refuse(0, "a response is given twice. To add columns, use I({}).")
    return tuple(responses)


@functools.lru_cache(maxsize=64)
def parse_terms(formula: str, dot: tuple[str, ...]) -> Syntax:
    """Main effects come first, then pairs, and so on. ``dot`` is what ``.`` stands for."""
    parser = _Parser(formula, True, dot)
    total = parser.sum(_sum([()]))
    parser.close("")
    terms = sorted(filter(None, total.values()), key=len)
    return Syntax(tuple(terms), frozenset() in total, tuple(parser.removed), "." in parser.tokens)


@functools.lru_cache(maxsize=64)
def split_absorbed(formula: str) -> tuple[str, tuple[tuple[str, tuple[str, ...]], ...]]:
    """What precedes its ``|``; and for each factor after that, its name and its columns."""
    bars = [start for start, end in _tokens(formula) if formula[start:end] == "|"]
    if not bars:
        return formula, ()
    if len(bars) > 1:
        raise FormulaError(
            f"{formula[: bars[1] + 1]!r} ends in a second |. A formula has one |, and the absorbed "
            "factors after it are joined by +."
        )
    parser = _Parser(formula, right=True)
    if "|" not in parser.tokens:
        raise FormulaError(
            f"The | in {formula[: bars[0] + 1]!r} stands before the ~. Absorbed factors come last, "
            "as in 'y ~ x | firm + year'."
        )
    first = parser.at = parser.tokens.index("|") + 1
    terms = list(filter(None, parser.sum({}).values()))
    parser.close("")
    factors = []
    for term in terms:
        names = [_absorbed_column(one) for one in term]
        if None in names:
            parser.refuse(first, "only columns can be absorbed. Make the factor a column first.")
        factors.append((":".join(map(str, names)), tuple(map(str, names))))
    if not factors:
        parser.refuse(first, "name the factors to absorb, or leave the | out.")
    return formula[: bars[0]].rstrip(), tuple(factors)


def _absorbed_column(one: Expression) -> str | None:
    """``C(name)`` is that column too, since whatever is absorbed is a factor."""
    if not one.is_code:
        return one.text
    match = re.fullmatch(r"C\(\s*(?:([\w.]+)|`([^`]*)`)\s*\)", one.spelled)
    return match and (match[1] or match[2])
