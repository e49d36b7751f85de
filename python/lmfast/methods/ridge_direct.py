"""Ridge at a few penalties, by the core's Cholesky factors in place of a decomposition."""

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.memory import check_memory
from lmfast.core.numerics import FloatArray, doubles
from lmfast.core.problem import Problem

# With fewer directions or more penalties, a decomposition costs little more, and gives df too.
_FEWEST_DIRECTIONS, _MOST_PENALTIES = 32, 8
_EVEN_LENGTHS = 100  # the errors are normwise, so short columns must not be much shorter


def _suits(problem: Problem, scales: FloatArray, penalties: FloatArray) -> bool:
    moments = problem.moments
    if moments.shape or len(penalties) > _MOST_PENALTIES or penalties.min() == 0:
        return False
    if min(moments.depth, moments.predictors) < _FEWEST_DIRECTIONS or problem.total == 0:
        return False
    lengths = (moments.x_part(problem.lengths) * scales)[scales > 0]
    longest = lengths.max(initial=0)
    # Beyond these, the squares of the Gram matrix or of the slopes could leave the range.
    in_range = 1e-50 < longest < 1e50 and penalties.max() < 1e30 * longest**2
    return bool(in_range and longest < _EVEN_LENGTHS * lengths.min())


def solve(
    problem: Problem, scales: FloatArray, penalties: FloatArray
) -> tuple[FloatArray, FloatArray] | None:
    """The slopes and the residual lengths; or None where this would be slower than an SVD, or
    cannot be shown to be as accurate."""
    if not _suits(problem, scales, penalties):
        return None
    moments, unit = problem.moments, problem.total
    check_memory(2 * moments.depth**2, "Ridge regression")
    columns, y = doubles(moments.x_part(moments.root).T), moments.y_part(moments.root) / unit
    slopes, residuals = np.empty((len(penalties), len(scales))), np.empty(len(penalties))
    if not _lmcore.ridge(columns, scales, y, penalties, slopes, residuals, problem.threads):
        return None
    return slopes * scales * unit, residuals * unit
