"""Cleveland's lowess, at a cost that hardly depends on the number of points."""

import numpy as np

from lmfast.core.numerics import FloatArray, unit_of

_SPAN = 2 / 3  # the share of the points that each line is fitted to
_ROBUST_PASSES = 3
_MOST_POINTS = 5000
_MOST_KNOTS = 100
_LEAST_SPREAD = 1e-6  # of a neighbourhood, over its width, for its line to have a slope


def _heights(offsets: FloatArray, y: FloatArray, weights: FloatArray) -> FloatArray:
    """Each knot's weighted line, at the offset 0; NaN if it has no weight."""
    totals = weights.sum(axis=1)
    totals[totals == 0] = np.nan
    moments = weights * offsets
    centre, mean = moments.sum(axis=1) / totals, weights @ y / totals
    variance = np.einsum("ij,ij->i", moments, offsets) / totals - centre**2
    covariance = moments @ y / totals - centre * mean
    slope = covariance / np.where(variance > _LEAST_SPREAD**2, variance, np.inf)
    heights: FloatArray = mean - slope * centre
    return heights


def lowess(x: FloatArray, y: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The knots of the curve, and its heights there. Of many points it uses a sample."""
    if len(x) > _MOST_POINTS:
        sample = np.random.default_rng(0).choice(len(x), _MOST_POINTS, replace=False)
        sample = np.union1d(sample, [x.argmin(), x.argmax()])
        x, y = x[sample], y[sample]
    knots = np.unique(x)
    if len(knots) > _MOST_KNOTS:
        steps = np.linspace(0, 1, _MOST_KNOTS // 2)
        knots = np.union1d(np.quantile(x, steps), np.linspace(knots[0], knots[-1], len(steps)))
    offsets, last = x - knots[:, None], max(int(_SPAN * len(x)) - 1, 0)
    reach = np.partition(abs(offsets), last, axis=1)[:, last, None]
    offsets = np.where(reach > 0, np.clip(offsets / unit_of(reach), -1, 1), np.sign(offsets))
    nearness = 1 - abs(offsets) * offsets**2
    nearness *= nearness**2
    heights = _heights(offsets, y, nearness)
    for _ in range(_ROBUST_PASSES):
        known = ~np.isnan(heights)
        misses = abs(y - np.interp(x, knots[known], heights[known]))
        if not (limit := 6 * np.median(misses)) > 0:
            break
        trust = (1 - np.minimum(misses / limit, 1) ** 2) ** 2
        robust = _heights(offsets, y, nearness * trust)
        heights = np.where(np.isnan(robust), heights, robust)
    known = ~np.isnan(heights)
    return knots[known], heights[known]
