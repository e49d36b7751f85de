"""Data sets that are a problem's own, with more noise in the response.

Only the noise within the span of the columns can change a fit, so a data set is one number for each
direction of that span, whatever the number of rows.
"""

import copy

import numpy as np

from lmfast.core.numerics import FloatArray, norm, scattered, times, unit_of
from lmfast.core.problem import Problem

# Data sets whose marks differ by less than this have the same draws.
_GRAIN = 2.0**-20


class Perturbations:
    """Of a single problem whose noise has the standard deviation ``sigma``, which is positive.
    Vectors are in the rows of its root."""

    def __init__(self, problem: Problem, sigma: float, seed: int, purpose: int) -> None:
        """Draws for different purposes are independent."""
        self.problem, moments = problem, problem.moments
        response, columns = moments.y_part(moments.root), moments.x_part(moments.root)
        self._fitted = times(columns, np.nan_to_num(problem.slopes))
        self._residual = response - self._fitted
        self._moments = copy.copy(problem.ruled)
        self._moments.data = problem.ruled.data.copy()

        # With the seed alone, every data set of a study would get the same noise, and its effect
        # would not average out over them. This mark of the data owes nothing to the rows' order,
        # their chunks or the units.
        length, kept = unit_of(norm(response)), problem.kept()
        correlations = times(columns.T, response / length)[kept] / problem.lengths[kept]
        mark = abs(correlations).sum() + np.log(sigma) - np.log(length)
        self.random = np.random.default_rng([seed, purpose, round(mark / _GRAIN) % 2**32])

    def draw(self, count: int) -> FloatArray:
        """Count × depth: standard normal noise within the span."""
        root, kept = self.problem.moments.root, self.problem.kept()
        normal = self.random.standard_normal((count, len(kept)))
        if root.shape == (len(kept) + 1,) * 2:  # a triangle's own rows are its directions
            return scattered(normal * np.sign(root.diagonal()[:-1]), kept, len(root))
        span = self.problem.subset(kept)
        whitener = span.geometry.whitener * span.orientation[1:]
        noise: FloatArray = normal @ whitener.T @ root[:, kept].T
        return noise

    def with_noise(self, noise: FloatArray, stretch: float) -> Problem:
        """The problem with this added to y, and its residual multiplied by ``stretch``. They share
        one root, so it holds only until the next is made."""
        self._moments.root[:, -1] = self._fitted + noise + stretch * self._residual
        return self.problem.with_moments(self._moments)
