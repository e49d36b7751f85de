"""The F test of one fit against another that contains it."""

import numpy as np

from lmfast.core.errors import check_flag
from lmfast.core.numerics import other_side, quietly
from lmfast.methods.hypotheses import Hypothesis, columns_vanish
from lmfast.results import fit_tables
from lmfast.results.fit import Fit
from lmfast.results.ftest import FTest
from lmfast.results.matching import CLOSE, absorbs_all, matching_columns, same_effects, same_rows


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
    _check_same_rows(fit_a, fit_b)
    small, large = sorted((fit_a, fit_b), key=lambda fit: np.sum(fit._df))
    kept = np.flatnonzero(~np.atleast_2d(np.isnan(small._problem.slopes)).all(axis=0))
    matched = matching_columns(small._stats, kept.tolist(), large._stats)
    same_factors = same_effects(small._stats, large._stats)
    if not assume_nested:
        _check_nested(small, large, same_factors, matched)
    if np.array_equal(small._df, large._df):
        raise ValueError(
            "The fits have the same rank, so neither is nested within the other with something "
            "left to test."
        )
    problem = large._problem
    if matched is not None and same_factors and small._problem.intercept == problem.intercept:
        added = sorted(set(range(problem.moments.predictors)).difference(matched))
        hypothesis = columns_vanish(problem, added)
    else:
        hypothesis = _from_sums_of_squares(small, large, same_factors)
    return large._f_test(hypothesis, fit_tables.notes(large))


def _check_same_rows(a: Fit, b: Fit) -> None:
    if same_rows(a._stats._plain, b._stats._plain):
        return
    counts = f" ({a.nobs:,} and {b.nobs:,} rows)" if a._keys is b._keys is None else ""
    advice = "Drop the rows that either lacks, and fit both again."
    if a._keys is not None and a._keys.roll:
        advice += " Rolling fits also need the same min_obs."
    elif a._keys is not None:
        advice += " Batches also need the same members, in the same order."
    raise ValueError(f"The fits are on different rows, weights or responses{counts}. {advice}")


def _count_factors(fit: Fit) -> int:
    return 0 if fit._stats._effects is None else len(fit._stats._effects.factors)


def _check_nested(small: Fit, large: Fit, same_factors: bool, matched: list[int] | None) -> None:
    has_more = _count_factors(large) > _count_factors(small)
    if not same_factors and not (has_more and absorbs_all(large._stats, small._stats)):
        raise ValueError(
            "The fits cannot be seen to be nested: the smaller absorbs a factor that the larger "
            "does not. If its effects lie in the larger's span, pass assume_nested=True."
        )
    has_constant = np.all(large._spans_constant | (large._problem.nobs == 0))
    if matched is None or (small._problem.intercept and not has_constant):
        raise ValueError(
            "The fits cannot be seen to be nested: the smaller has a column that the larger lacks. "
            "If it lies in the larger's span, pass assume_nested=True."
        )


def _from_sums_of_squares(small: Fit, large: Fit, same_factors: bool) -> Hypothesis:
    """The hypothesis by its distance alone, which is all that a classical test needs."""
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
    loose, tight = small._problem.residual, large._problem.residual
    if np.any(loose < tight * (1 - CLOSE)):
        raise ValueError(
            "The fits are not nested: the smaller one has the lower residual sum of squares."
        )
    with quietly():
        gap = other_side(loose, tight)
    return Hypothesis(np.asarray(gap)[..., None], large._df - small._df, lambda: np.empty(0))
