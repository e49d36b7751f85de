"""Many responses' held-out errors at every penalty, for the price of a few matrix products.

With Z the held rows' coordinates, M = Z'Z, e a response's effects and f a penalty's filters, the
squared error is |y|² - 2 y'Z (f e) + Σ M[j, k] f[j] e[j] f[k] e[k]. Ridge's filters are
f = s / (s + penalty), for squared singular values s, and so by partial fractions

    f[j] f[k] = (s[k] f[j] - s[j] f[k]) / (s[k] - s[j]).

The double sum thus becomes a single one, whose terms do not depend on the penalty.
"""

import numpy as np

from lmfast.core.numerics import FloatArray, norm, quietly, unit_of
from lmfast.core.products import product

_CLOSE = 1e-3  # pairs with a smaller relative gap are summed as they stand
# A response is measured directly if its terms are this much larger than their sum, since the
# rounding could then pass 1e-12.
_MOST_CANCELLATION = 2**13
_FEWEST_RESPONSES, _FEWEST_PENALTIES = 16, 4
_RESPONSES_AT_ONCE = 512


def misses(
    z: FloatArray,
    y: FloatArray,
    effects: FloatArray,
    singular: FloatArray,
    filters: FloatArray,
    threads: int | None,
) -> FloatArray:
    """Responses × penalties: the lengths of ``y - z @ (filter * effects)``."""
    lengths = np.full((len(y), len(filters)), np.nan)
    if len(y) >= _FEWEST_RESPONSES and len(filters) >= _FEWEST_PENALTIES and len(singular):
        with quietly():
            _expand(z, y, effects, singular, filters, lengths, threads)
    doubtful = np.flatnonzero(~np.isfinite(lengths).all(axis=1))
    step = max(1, _RESPONSES_AT_ONCE // len(filters))
    for first in range(0, len(doubtful), step):
        some = doubtful[first : first + step]
        fitted = product(effects[some, None] * filters, z.T, threads)
        lengths[some] = norm(y[some, None] - fitted)
    return lengths


def _expand(
    z: FloatArray,
    y: FloatArray,
    effects: FloatArray,
    singular: FloatArray,
    filters: FloatArray,
    lengths: FloatArray,
    threads: int | None,
) -> None:
    """Fills in the lengths that the expansion gives accurately, if it saves work."""
    ratios = singular[:, None] / singular
    gaps = (1 - ratios) * (1 + ratios)  # (s[k] - s[j]) / s[k]
    close = np.minimum(abs(gaps), abs(gaps.T)) < _CLOSE
    j, k = np.nonzero(np.triu(close))
    if len(j) > 8 * len(singular):
        return
    gram = product(z.T, z, threads)
    fractions = np.where(close, 0, 2 * gram / gaps)
    near = (np.where(j == k, 1, 2) * gram[j, k] * filters[:, j] * filters[:, k]).T
    # As 2 |e[j] e[k]| <= e[j]² + e[k]², e² times this bounds the sum of the terms' sizes.
    sizes = abs(fractions) + abs(gram)
    reach = (sizes.sum(axis=1) * filters + product(filters, sizes, threads)).T / 2
    for first in range(0, len(y), _RESPONSES_AT_ONCE):
        some = slice(first, first + _RESPONSES_AT_ONCE)
        total = norm(y[some])[:, None]
        unit = unit_of(total)
        e = effects[some] / unit
        terms = product(e, fractions.T, threads) - product(y[some] * (2 / unit), z, threads)
        squares = (total > 0) + product(e * terms, filters.T, threads)
        squares += product(e[:, j] * e[:, k], near, threads)
        sure = (total > 0) + product(e * e, reach, threads) <= _MOST_CANCELLATION * squares
        lengths[some] = np.where(sure, np.sqrt(squares) * unit, np.nan)
