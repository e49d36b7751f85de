"""Tail probabilities and quantiles. SciPy is imported when the first one is asked for."""

import functools
from typing import Any

import numpy as np

from lmfast.core.errors import check_number
from lmfast.core.numerics import EPSILON, FloatArray, quietly, where
from lmfast.core.tails import in_bulk


@functools.cache
def _special() -> Any:
    from scipy import special

    return special


def t_pvalue(t: FloatArray, df: Any) -> FloatArray:
    """Two-sided."""
    if (pvalues := in_bulk(t, 1, df, are_t=True)) is not None:
        return pvalues
    tail: FloatArray = _special().stdtr(df, np.copysign(t, -1.0))
    return tail + tail


def _log_far_tail(log_f: FloatArray, df_num: FloatArray, df_den: FloatArray) -> FloatArray:
    """The logarithm of F's upper tail, where that is tiny.

    With a = df_den / 2, b = df_num / 2 and z = b F, the tail is the incomplete beta function
    I(a / (a + z); a, b), whose series in 1 / z falls fast there. An infinite a gives its limit.
    """
    special, a, b = _special(), df_den / 2, df_num / 2
    log_z = log_f + np.log(b)
    z, series, term, i = np.exp(log_z), np.ones(len(b)), np.ones(len(b)), 0
    while (abs(term) > EPSILON).any():
        i += 1
        term = np.where(abs(term) > EPSILON, term * (b - i) / (z * (1 + i / a)), 0)
        series += term
    log_odds = log_z - np.log(a)
    front = -a * np.logaddexp(0, log_odds) - (b - 1) * np.logaddexp(0, -log_odds)
    front -= np.log(a) + special.betaln(a, b)
    limit = (b - 1) * log_z - z - special.gammaln(b)
    return np.where(np.isinf(log_f), -np.inf, np.where(np.isinf(a), limit, front) + np.log(series))


def _log10_pvalue(statistic: Any, power: int, df_num: Any, df_den: Any, pvalues: Any) -> Any:
    """F is that power of the statistic."""
    with quietly():
        logs, far = np.array(np.log10(pvalues)), np.asarray(pvalues < 1e-280)
        if far.any():
            size, *df = (np.broadcast_to(x, far.shape)[far] for x in (statistic, df_num, df_den))
            logs[far] = _log_far_tail(power * np.log(abs(size)), *df) / np.log(10)
    return logs[()]


def t_log10_pvalue(t: FloatArray, df: Any, pvalues: FloatArray) -> Any:
    """The logarithms of those p-values, also where they underflow."""
    return _log10_pvalue(t, 2, 1, df, pvalues)


def f_log10_pvalue(f: Any, df_num: Any, df_den: Any, pvalues: Any) -> Any:
    return _log10_pvalue(f, 1, df_num, df_den, pvalues)


def t_multiple(level: float, df: Any) -> Any:
    """How many standard errors an interval of this level reaches to each side."""
    if check_number("level", level, below=1) < 0.5:
        raise ValueError(
            f"level is {level:g}, but it is the interval's coverage, not statsmodels' alpha, and "
            f"must be at least 0.5. For the usual interval, pass level={1 - level:g}."
        )
    if not np.ndim(df):
        return -_special().stdtrit(df, (1 - level) / 2)
    distinct, places = np.unique(df, return_inverse=True)
    quantiles = -_special().stdtrit(distinct, (1 - level) / 2)
    return quantiles[places].reshape(np.shape(df))[()]


def f_pvalue(f: Any, df_num: Any, df_den: Any) -> Any:
    """An infinite ``df_den`` stands for a variance that is known."""
    if (pvalues := in_bulk(f, df_num, df_den)) is not None:
        return pvalues
    if np.ndim(df_den) == 0 and df_den < np.inf:
        return _special().fdtrc(df_num, df_den, f)
    known = np.isinf(df_den)
    tail = _special().fdtrc(df_num, where(known, 1, df_den), f)
    return where(known, _special().chdtrc(df_num, f * df_num), tail) if known.any() else tail


def f_quantile(level: float, df_num: float, df_den: float) -> float:
    return float(_special().fdtri(df_num, df_den, level))


def harmonic(n: float) -> float:
    """1 + 1/2 + ... + 1/n."""
    return float(_special().digamma(n + 1) + np.euler_gamma)


def log_chi2_mean(df: Any) -> Any:
    """The mean of the logarithm of a chi-square over its degrees of freedom."""
    return _special().digamma(df / 2) - np.log(df / 2)


def log_chi2_variance(df: Any) -> Any:
    return _special().polygamma(1, df / 2)


def log_chi2_df(variance: float) -> float:
    """The inverse of ``log_chi2_variance``, by Newton's method on its reciprocal. That is convex
    and nearly straight, so the steps fall to the root from this start, which is above it."""
    df, step = 1 + 2 / variance, np.inf
    while step > 1e-12 * df:
        reached = log_chi2_variance(df)
        step = 2 * reached * (reached / variance - 1) / _special().polygamma(2, df / 2)
        df -= step
    return float(df)


def chi2_pvalue(statistic: Any, df: Any) -> Any:
    return _special().chdtrc(df, statistic)


def normal_cdf(z: FloatArray) -> FloatArray:
    probabilities: FloatArray = _special().ndtr(z)
    return probabilities
