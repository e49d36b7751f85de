"""Cuts the text of a hypothesis into names, numbers and signs.

A name may hold any character, so no rule can say where one ends. Every way to cut the text is
followed instead, and exactly one must be grammatical.
"""

import difflib
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from lmfast.core.errors import listed

NAME, NUMBER, START, END = "name", "number", "start", "end"

_SPACE = re.compile(r"\s*")
_NUMBER = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_SIGN = re.compile(r"==|\*\*|[-+*/^=,()\N{MINUS SIGN}]")
_SYNONYMS = {"==": "=", "**": "^", "\N{MINUS SIGN}": "-"}
_QUOTED = re.compile(r"`([^`]*)`")
_NAME_GOES_ON = re.compile(r"[\w.:(\[]")
_ENDS_A_NAME = "+-*/^=,)<>!;\n"
_OPERANDS = NAME, NUMBER, ")"
_DEEPEST = 50  # parentheses
_EXCERPT = 40  # characters on each side of a fault
_MOST_COMPARED = 2000  # names, in the search for a near miss


class Token(NamedTuple):
    kind: str  # one of the four above, or else the sign itself
    start: int
    end: int
    columns: tuple[int, ...] = ()  # of a name


class _Reading(NamedTuple):
    """The text so far, cut in one way."""

    last: Token
    depth: int
    earlier: "_Reading | None"

    def tokens(self) -> list[Token]:
        tokens, reading = [], self
        while reading.earlier is not None:
            tokens.append(reading.last)
            reading = reading.earlier
        return tokens[::-1]

    def then(self, token: Token, text: str) -> "_Reading | None":
        """None if the token cannot come next."""
        last, kind = self.last, token.kind
        if last.kind not in _OPERANDS:
            fits = kind in (NAME, NUMBER, "(", "+", "-")
        elif kind not in (END, ",", ")") and "\n" in text[last.end : token.start]:
            fits = False  # it may be meant to start another equation
        elif kind in (NAME, "("):
            fits = last.kind != NAME  # a product, as in "2 b"
        else:
            fits = kind != NUMBER and not (self.depth and kind in ("=", ",", END))
        depth = self.depth + (kind == "(") - (kind == ")")
        return _Reading(token, depth, self) if fits and 0 <= depth <= _DEEPEST else None


def fault(text: str, start: int, end: int, cause: str) -> ValueError:
    """An error that underlines part of the text."""
    end = min(end, start + 2 * _EXCERPT)
    before = text[:start] if start <= _EXCERPT else "..." + text[start - _EXCERPT : start]
    after = text[start:] if len(text) <= end + _EXCERPT else text[start : end + _EXCERPT] + "..."
    line = re.sub(r"\s", " ", before + after)
    return ValueError(f"{cause}\n    {line}\n    {' ' * len(before)}{'^' * max(end - start, 1)}")


class Vocabulary:
    """The names that a text may use, each with the positions of its coefficients."""

    def __init__(self, known: Mapping[str, tuple[int, ...]]) -> None:
        self.known = known
        self.lengths = sorted(set(map(len, known)) - {0})

    def cut(self, text: str) -> list[Token]:
        """The tokens of the one grammatical reading, ending with ``END``."""
        # Readings that reach one place in the same state have the same future, so two will do.
        start = _Reading(Token(START, 0, 0), 0, None)
        pending = {_skip_space(text, 0): {(START, 0): [start]}}
        whole: list[_Reading] = []
        while pending:
            place = min(pending)
            readings = [one for alike in pending.pop(place).values() for one in alike[:2]]
            for token in self._tokens_at(text, place):
                for longer in filter(None, (one.then(token, text) for one in readings)):
                    if token.kind == END:
                        whole.append(longer)
                    else:
                        states = pending.setdefault(_skip_space(text, token.end), {})
                        states.setdefault((token.kind, longer.depth), []).append(longer)
        if not whole:
            raise self._stuck(text, place, readings[0])
        if len(whole) > 1:
            raise _ambiguous(text, whole[0].tokens(), whole[1].tokens())
        return whole[0].tokens()

    def _tokens_at(self, text: str, place: int) -> Iterator[Token]:
        if place == len(text):
            yield Token(END, place, place)
        if number := _NUMBER.match(text, place):
            yield Token(NUMBER, *number.span())
            if number[2]:  # "2e1" may be twice a coefficient named e1
                yield Token(NUMBER, *number.span(1))
        if sign := _SIGN.match(text, place):
            yield Token(_SYNONYMS.get(sign[0], sign[0]), *sign.span())
        ends = (place + length for length in self.lengths if place + length <= len(text))
        names = {end: text[place:end] for end in ends if not _NAME_GOES_ON.match(text, end)}
        if (quoted := _QUOTED.match(text, place)) and quoted[1] in self.known:
            names[quoted.end()] = quoted[1]
        for end, name in names.items():
            if name in self.known:
                yield Token(NAME, place, end, self.known[name])

    def _stuck(self, text: str, place: int, reading: _Reading) -> ValueError:
        """Why the reading that went furthest could not go on."""
        last, found = reading.last, next(self._tokens_at(text, place), None)
        if found is None and text[place] in "<>!≤≥≠":
            cause = "Only equations can be tested. For a one-sided test, use the t of a contrast."
        elif found is None and text[place] == ";":
            cause = "Equations are separated by commas."
        elif found is None and text[place] == "`" and not _QUOTED.match(text, place):
            cause = "This backquote is not closed."
        elif found is None:
            return self._unknown(text, place, reading)
        elif found.kind == "(" and reading.depth == _DEEPEST:
            cause = f"Parentheses can be nested at most {_DEEPEST} deep."
        elif last.kind not in _OPERANDS:
            cause = "A coefficient's name or a number is missing here."
        elif reading.depth and found.kind == "=":
            cause = "A parenthesis is still open here. Write equations bare, as in a = 0, b = 1."
        elif reading.depth and found.kind in (",", END):
            cause = "A parenthesis is still open here."
        elif found.kind == ")":
            cause = "This parenthesis was not opened."
        else:
            cause = "A sign is missing here, or a comma between two equations."
        return fault(text, place, place + 1, cause)

    def _unknown(self, text: str, place: int, reading: _Reading) -> ValueError:
        last = reading.last
        if last.kind == NAME or (last.kind == NUMBER and last.end == place):
            place = last.start  # it was only the start of a longer name
        quoted = _QUOTED.match(text, place)
        written = quoted[0] if quoted else _word_at(text, place)
        word = quoted[1] if quoted else written
        near = difflib.get_close_matches(word, list(islice(self.known, _MOST_COMPARED)), 1, 0.75)
        advice = f"Did you mean {near[0]!r}? " if near else ""
        if "[" in word and word.partition("[")[0] in self.known:
            advice = "A factor's baseline level has no coefficient. "
        return fault(
            text,
            place,
            place + len(written),
            f"The hypothesis has the unknown coefficient {word[:200]!r}. {advice}"
            f"The names are {listed(self.known)}.",
        )


def _skip_space(text: str, place: int) -> int:
    space = _SPACE.match(text, place)
    assert space is not None
    return space.end()


def _word_at(text: str, start: int) -> str:
    """What was probably meant as a name: up to the next sign that is outside brackets."""
    depth = 0
    for end in range(start, len(text)):
        if depth <= 0 and end > start and text[end] in _ENDS_A_NAME:
            return text[start:end].rstrip()
        depth += (text[end] in "([") - (text[end] in ")]")
    return text[start:].rstrip()


def _ambiguous(text: str, one: list[Token], other: list[Token]) -> ValueError:
    disputed = set(one).symmetric_difference(other)
    names = (token for token in disputed if token.kind == NAME)
    name = min(names, key=lambda token: (token.start, -token.end))
    written = text[name.start : name.end]
    in_number = any(
        token.kind == NUMBER and token.start <= name.start < name.end <= token.end
        for token in disputed
    )
    otherwise = (
        "write the number in another way, such as with a final .0"
        if in_number
        else "put each of the other names in backquotes"
    )
    return fault(
        text,
        name.start,
        name.end,
        f"The hypothesis can be read in two ways, since {written!r} is also a name. "
        f"For that coefficient write `{written}`, in backquotes. Otherwise {otherwise}.",
    )
