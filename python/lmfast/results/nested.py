"""The F test of one fit against another that contains it."""

import re
from typing import NamedTuple

import numpy as np

from lmfast.core.errors import check_flag
from lmfast.core.moments import LOG_WEIGHT, NOBS, WEIGHT, Moments
from lmfast.core.numerics import (
    EPSILON,
    BoolArray,
    FloatArray,
    along,
    norm,
    quietly,
    times,
    transposed,
    unit_of,
)
from lmfast.methods.hypotheses import Hypothesis, columns_vanish
from lmfast.results import fit_tables
from lmfast.results.fit import Fit
from lmfast.results.ftest import FTest
from lmfast.results.stats import SufficientStats
from lmfast.sources.effects import Absorbed

_CLOSE, _ROUNDING_OF_SUMS = 1e-9, 1e-13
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
        slack = _CLOSE * deviation + EPSILON**1.5 * abs(high)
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
    weights = np.allclose(a.count(WEIGHT), b.count(WEIGHT), rtol=_CLOSE, atol=0)
    logs = (abs(a.count(LOG_WEIGHT) - b.count(LOG_WEIGHT)) <= _CLOSE * a.count(NOBS)).all()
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
    return np.allclose(a.weights[:, ours[places]], b.weights[:, theirs], rtol=_CLOSE, atol=0)


def _absorbs_all(large: SufficientStats, small: SufficientStats) -> bool:
    """Whether each of the one's factors is also one of the other's."""
    if small._effects is None or large._effects is None:
        return small._effects is None
    ours, theirs, plain = small._effects, large._effects, small._plain
    size = abs(plain.y_part(plain.high)) * plain.weight
    spread = norm(plain.y_part(plain.root)) * plain.weight**0.5
    slack = plain.for_each(_CLOSE * spread + _ROUNDING_OF_SUMS * size)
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
    if not (_absorbs_all(a, b) and _absorbs_all(b, a)):
        return False
    ours, theirs = (norm(one._moments.y_part(one._moments.root)) for one in (a, b))
    rounding = 1024 * EPSILON * a._moments.y_part(a._moments.high) * a._moments.weight**0.5
    return bool(np.all(abs(ours - theirs) <= _CLOSE * ours + rounding))


def _count_factors(fit: Fit) -> int:
    return 0 if fit._stats._effects is None else len(fit._stats._effects.factors)


def _match(small: Fit, large: Fit) -> list[int] | None:
    """For each column that the small fit keeps, one of the large fit's with the same moments."""
    ours, theirs = _Columns.of(small._stats._plain), _Columns.of(large._stats._plain)
    wanted = [-1, *np.flatnonzero(~np.atleast_2d(np.isnan(small._problem.slopes)).all(axis=0))]
    matched, untried = [-1], list[list[int]]()
    while len(matched) < len(wanted):
        j = wanted[len(matched)]
        if len(untried) < len(matched):
            known = ours.correlations(j, wanted[: len(matched)])
            alike = np.flatnonzero(ours.like(j, theirs)[:-1]).tolist()
            untried.append(
                [
                    i
                    for i in alike[::-1]
                    if i not in matched
                    and np.allclose(theirs.correlations(i, matched), known, rtol=0, atol=_CLOSE)
                ]
            )
        if untried[-1]:
            matched.append(untried[-1].pop())
        elif len(matched) == 1:
            return None
        else:
            del untried[-1], matched[-1]
    return matched[1:]


def f_test(fit_a: Fit, fit_b: Fit, *, assume_nested: bool = False) -> FTest:
    """Test a fit against a larger one that contains it. They may come in either order.

    The fits must be on the same rows and weights. Columns are matched by their means, variances
    and correlations, never by name. The test uses the larger fit's ``cov``. With classical errors,
    ``F = ((small.rss - large.rss) / (small.df_resid - large.df_resid)) / large.sigma2``.

    The larger fit must absorb each factor that the smaller does. If it absorbs more, their effects
    are tested too, which needs classical errors.

    Args:
        fit_a: One fit, or a batch.
        fit_b: The other fit, or a batch with the same members.
        assume_nested: Go on although the smaller fit's columns are not among the larger's, as when
            one is the sum of two of them; or its absorbed factors are not, as when one is a
            grouping of another's levels.

    Returns:
        An ``FTest`` of the hypothesis that the smaller model is enough.

    Examples:
        >>> import lmfast
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load().data
        >>> small = lmfast.ols("STACKLOSS ~ AIRFLOW", data=data)
        >>> large = lmfast.ols("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data=data)
        >>> test = lmfast.f_test(small, large)
        >>> print(f"F = {test.fvalue:.2f} on {test.df_num} and {test.df_den} df")
        F = 6.67 on 2 and 17 df
    """
    if not isinstance(fit_a, Fit) or not isinstance(fit_b, Fit):
        raise TypeError("fit_a and fit_b must both be results of lmfast.ols.")
    check_flag("assume_nested", assume_nested)
    if not same_rows(fit_a._stats._plain, fit_b._stats._plain):
        counts = (
            f" ({fit_a.nobs:,} and {fit_b.nobs:,} rows)"
            if fit_a._keys is fit_b._keys is None
            else ""
        )
        advice = "Drop the rows that either lacks, and fit both again."
        if fit_a._keys is not None and fit_a._keys.roll:
            advice += " Rolling fits also need the same min_obs."
        raise ValueError(f"The fits are on different rows, weights or responses{counts}. {advice}")
    small, large = sorted((fit_a, fit_b), key=lambda fit: np.sum(fit._df))
    problem, matched = large._problem, _match(small, large)
    has_constant = not small._problem.intercept or np.all(
        large._spans_constant | (problem.nobs == 0)
    )
    same_factors = same_effects(small._stats, large._stats)
    more_factors = _count_factors(large) > _count_factors(small) and _absorbs_all(
        large._stats, small._stats
    )
    if not (same_factors or more_factors) and not assume_nested:
        raise ValueError(
            "The fits cannot be seen to be nested: the smaller absorbs a factor that the larger "
            "does not. If its effects lie in the larger's span, pass assume_nested=True."
        )
    if (matched is None or not has_constant) and not assume_nested:
        raise ValueError(
            "The fits cannot be seen to be nested: the smaller has a column that the larger lacks. "
            "If it lies in the larger's span, pass assume_nested=True."
        )
    if np.array_equal(small._df, large._df):
        raise ValueError(
            "The fits have the same rank, so neither is nested within the other with something "
            "left to test."
        )
    if matched is not None and same_factors and small._problem.intercept == problem.intercept:
        added = sorted(set(range(problem.moments.predictors)).difference(matched))
        return large._f_test(columns_vanish(problem, added), fit_tables.notes(large))
    if large._robust is not None and not same_factors:
        raise ValueError(
            "A robust covariance cannot test absorbed effects. Absorb the same factors in both "
            'fits, or fit the larger with cov="classical".'
        )
    if large._robust is not None:
        raise ValueError(
            "With a robust covariance, the smaller fit must have some of the larger's own columns. "
            "Use fit.test(L) instead."
        )
    loose, tight = small._problem.residual, problem.residual
    if np.any(loose < tight * (1 - _CLOSE)):
        raise ValueError(
            "The fits are not nested: the smaller one has the lower residual sum of squares."
        )
    with quietly():
        gap = np.sqrt(np.maximum(loose - tight, 0)) * np.sqrt(loose + tight)
    hypothesis = Hypothesis(np.asarray(gap)[..., None], large._df - small._df, lambda: np.empty(0))
    return large._f_test(hypothesis, fit_tables.notes(large))
