"""Families of tests: p-values adjusted for their number, and the strongest among them."""

from collections.abc import Callable
from typing import Literal, TypeAlias, get_args

import numpy as np

from lmfast.core.distributions import harmonic
from lmfast.core.errors import check_choice, check_count
from lmfast.core.numerics import FloatArray, IntArray

Adjustment: TypeAlias = Literal["BH", "BY", "holm", "bonferroni"]

_LEAST_NORMAL = np.finfo(np.float64).tiny


def _adjust_ascending(pvalues: FloatArray, method: Adjustment, n_tests: int | None) -> FloatArray:
    """The NaNs come last. Any tests beyond those given have larger p-values."""
    known = pvalues[: np.searchsorted(pvalues, np.nan)]
    n, ranks = float(len(known) if n_tests is None else n_tests), np.arange(1.0, len(known) + 1)
    if method == "bonferroni":
        bounds = n * known
    elif method == "holm":
        bounds = np.maximum.accumulate((n + 1 - ranks) * known)
    else:
        dependence = harmonic(n) if method == "BY" else 1
        bounds = np.minimum.accumulate((dependence * n / ranks * known)[::-1])[::-1]
    return np.append(np.minimum(bounds, 1), pvalues[len(known) :])


def adjust(pvalues: FloatArray, method: Adjustment, n_tests: int | None = None) -> FloatArray:
    """As R's ``p.adjust``. Each column of a matrix is a family, unless ``n_tests`` is given: then
    all the p-values are the least of one family of that size."""
    check_choice("method", method, get_args(Adjustment))
    if np.ndim(pvalues) == 2 and n_tests is None:
        return np.array([adjust(family, method) for family in pvalues.T]).T.reshape(pvalues.shape)
    order, adjusted = np.argsort(pvalues, axis=None), np.empty(np.size(pvalues))
    adjusted[order] = _adjust_ascending(np.ravel(pvalues)[order], method, n_tests)
    return adjusted.reshape(np.shape(pvalues))[()]


def strongest(pvalues: FloatArray, k: int, logs_at: Callable[[IntArray], FloatArray]) -> IntArray:
    """The flat places of the k least p-values, in order, and never that of a NaN. Ties go to the
    earlier place. Those that underflow are told apart by their logarithms."""
    flat, k = np.ravel(pvalues), check_count("k", k)
    last = np.partition(flat, k - 1)[k - 1] if 0 < k < len(flat) else np.nan
    places = np.flatnonzero(flat <= (1 if np.isnan(last) else max(last, _LEAST_NORMAL)))
    ranking = flat[places]
    if (lost := ranking < _LEAST_NORMAL).any():
        ranking[lost] = logs_at(places[lost])  # which are negative, and so come first
    return places[np.argsort(ranking, kind="stable")[:k]]


def describe(method: Adjustment, pvalues: FloatArray, n_tests: int | None = None) -> str:
    """A note for a table that has adjusted p-values."""
    name, controlled = {
        "BH": ("Benjamini-Hochberg", "false discovery rate"),
        "BY": ("Benjamini-Yekutieli", "false discovery rate"),
        "holm": ("Holm", "family-wise error rate"),
        "bonferroni": ("Bonferroni", "family-wise error rate"),
    }[method]
    if n_tests is None and np.ndim(pvalues) == 2 and pvalues.shape[1] > 1:
        family = "each term's tests"
    else:
        family = f"{np.count_nonzero(~np.isnan(pvalues)) if n_tests is None else n_tests:,} tests"
    return f"The column 'adjusted' controls the {controlled} ({name}) over {family}."
