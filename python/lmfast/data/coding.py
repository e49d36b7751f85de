"""What a formula learned from its data. It is read here without formulaic, which is optional."""

import dataclasses
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lmfast.core.errors import FormulaError, listed
from lmfast.core.numerics import AnyArray


@dataclasses.dataclass(frozen=True)
class Imported:
    """Stands for a module, which cannot be pickled."""

    name: str


@dataclasses.dataclass(frozen=True)
class Captured:
    """One of the caller's functions, with the values that it read when it was captured."""

    pickled: bytes | None  # None if it came from a file, which holds no code

    def restored(self, name: str) -> Any:
        if self.pickled is None:
            raise FormulaError(
                f"The formula came from a file, which could not hold {name!r}. "
                "To predict from a saved result, make what uses it a column before fitting."
            )
        return pickle.loads(self.pickled)


def names_response(formula: str) -> bool:
    """Whether it has a left side. If not, the response is given apart."""
    return not formula.lstrip().startswith("~")


class Coding(NamedTuple):
    """All that a formula learned from its data."""

    formula: str
    variables: Sequence[str]  # what `.` stands for
    levels: dict[str, AnyArray]
    state: dict[str, Any]  # of formulaic's stateful transforms
    context: dict[str, Any]  # names taken from the caller
    uneven: Sequence[str]  # factors whose contrasts do not sum to zero
    pooled: dict[str, int]  # expressions that mix the rows, with a hash of those that they saw
    trusted: bool = True  # false if it came from a file
    # What each column that code reads held. None from release 0.1.0.
    types: dict[str, Any] | None = None

    def copy(self) -> "Coding":
        """One that can learn more."""
        learned = {"levels": {**self.levels}, "state": {**self.state}, "pooled": {**self.pooled}}
        return self._replace(types=None if self.types is None else {**self.types}, **learned)  # type: ignore[arg-type]

    def difference(self, other: "Coding") -> str | None:
        if self.pooled or other.pooled:
            return f"{listed(self.pooled or other.pooled)} depends on the rows that it is given"
        kinds = {
            "levels": "the levels of",
            "state": "the learned values of",
            "context": "the values of",
            "types": "the types, orders or time zones of",
        }
        for field, what in kinds.items():
            ours, theirs = getattr(self, field) or {}, getattr(other, field) or {}
            # Nulls have no type, and 0.1.0's files left functions out.
            partial = field == "types" or (field == "context" and None in (self.types, other.types))
            names = ours.keys() & theirs.keys() if partial else ours | theirs
            for name in names:
                if not _same(ours.get(name), theirs.get(name)):
                    return f"{what} {name!r} differ"
        return None


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_same, a, b))
    if any(isinstance(one, Captured) and one.pickled is None for one in (a, b)):
        return a is not None and b is not None  # a file cannot tell
    return a is b or bool(np.array_equal(a, b))
