"""Whether two results have the same rows, columns or absorbed factors, told by their moments."""

import re
from typing import NamedTuple

import numpy as np

from lmfast.core.moments import LOG_WEIGHT, NOBS, WEIGHT, Moments
from lmfast.core.numerics import (
    EPSILON,
    BoolArray,
    FloatArray,
    along,
    norm,
    times,
    transposed,
    unit_of,
)
from lmfast.results.stats import SufficientStats
from lmfast.sources.effects import Absorbed

CLOSE, _ROUNDING_OF_SUMS = 1e-9, 1e-13
_UNNAMED = re.compile(r"factor\d*")


class _Columns(NamedTuple):
    """Of each column, with the response last, and with a leading batch axis."""

    high: FloatArray
    low: FloatArray
    deviations: FloatArray
    units: FloatArray  # the root's columns, of length 1

    @classmethod
    def of(cls, moments: Moments) -> "_Columns":
        moments = moments.expanded()
        root = moments.root if moments.shape else moments.root[None]
        lengths = norm(root, axis=-2)
        deviations = lengths / along(unit_of(moments.weight)) ** 0.5
        return cls(
            np.atleast_2d(moments.high),
            np.atleast_2d(moments.low),
            deviations,
            root / unit_of(lengths)[:, None, :],
        )

    def like(self, j: int, other: "_Columns") -> BoolArray:
        """Which of their columns have the mean and the deviation of our column j."""
        high, deviation = self.high[:, [j]], self.deviations[:, [j]]
        slack = CLOSE * deviation + EPSILON**1.5 * abs(high)
        gap = (high - other.high) + (self.low[:, [j]] - other.low)
        return np.asarray(
            (np.maximum(abs(gap), abs(deviation - other.deviations)) <= slack).all(axis=0)
        )

    def correlations(self, j: int, others: list[int]) -> FloatArray:
        return times(transposed(self.units), self.units[..., j])[:, others]


def same_rows(a: Moments, b: Moments) -> bool:
    """Whether the counts, the weights and the response's moments agree."""
    if a.shape != b.shape or not np.array_equal(a.count(NOBS), b.count(NOBS)):
        return False
    weights = np.allclose(a.count(WEIGHT), b.count(WEIGHT), rtol=CLOSE, atol=0)
    logs = (abs(a.count(LOG_WEIGHT) - b.count(LOG_WEIGHT)) <= CLOSE * a.count(NOBS)).all()
    return bool(
        weights and logs and _Columns.of(a.select([])).like(0, _Columns.of(b.select([])))[0]
    )


def _same_factor(a: Absorbed, b: Absorbed) -> bool:
    """The rows are gone, so it goes by the name, if both have one, and by the levels' counts."""
    named = not any(_UNNAMED.fullmatch(one.name) for one in (a, b))
    if len(a.parts) != len(b.parts) or (named and set(a.parts) != set(b.parts)):
        return False
    ours, theirs = (np.flatnonzero(one.nobs.any(axis=0)) for one in (a, b))
    try:
        places = a.keys.take(ours).places_of(b.keys.take(theirs).in_order_of(a.keys.names))
    except ValueError:  # keys of different types
        return False
    if len(ours) != len(theirs) or places.min(initial=0) < 0:
        return False
    return np.allclose(a.weights[:, ours[places]], b.weights[:, theirs], rtol=CLOSE, atol=0)


def absorbs_all(large: SufficientStats, small: SufficientStats) -> bool:
    """Whether each of the one's factors is also one of the other's."""
    if small._effects is None or large._effects is None:
        return small._effects is None
    ours, theirs, plain = small._effects, large._effects, small._plain
    size = abs(plain.y_part(plain.high)) * plain.weight
    spread = norm(plain.y_part(plain.root)) * plain.weight**0.5
    slack = plain.for_each(CLOSE * spread + _ROUNDING_OF_SUMS * size)
    return all(
        any(
            _same_factor(a, b) and (abs(our_sums - their_sums) <= slack).all()
            for b, their_sums in zip(theirs.factors, theirs.between.T, strict=True)
        )
        for a, our_sums in zip(ours.factors, ours.between.T, strict=True)
    )


def same_effects(a: SufficientStats, b: SufficientStats) -> bool:
    """Of statistics on the same rows: whether their effects leave the same of the response."""
    if a._effects is None or b._effects is None:
        return a._effects is b._effects
    if not (absorbs_all(a, b) and absorbs_all(b, a)):
        return False
    ours, theirs = (norm(one._moments.y_part(one._moments.root)) for one in (a, b))
    rounding = 1024 * EPSILON * a._moments.y_part(a._moments.high) * a._moments.weight**0.5
    return bool(np.all(abs(ours - theirs) <= CLOSE * ours + rounding))


def matching_columns(
    small: SufficientStats, columns: list[int], large: SufficientStats
) -> list[int] | None:
    """For each of the one's ``columns``, one of the other's with the same moments.

    Dummies can share their means and variances, so it backtracks until the correlations agree too.
    """
    ours, theirs = _Columns.of(small._plain), _Columns.of(large._plain)
    wanted, matched = [-1, *columns], [-1]  # the responses match

    def candidates() -> list[int]:
        j = wanted[len(matched)]
        known = ours.correlations(j, wanted[: len(matched)])
        alike = np.flatnonzero(ours.like(j, theirs)[:-1]).tolist()
        return [
            i
            for i in reversed(alike)
            if i not in matched
            and np.allclose(theirs.correlations(i, matched), known, rtol=0, atol=CLOSE)
        ]

    untried: list[list[int]] = []
    while len(matched) < len(wanted):
        if len(untried) < len(matched):
            untried.append(candidates())
        if untried[-1]:
            matched.append(untried[-1].pop())
        elif len(matched) == 1:
            return None
        else:
            del untried[-1], matched[-1]
    return matched[1:]
