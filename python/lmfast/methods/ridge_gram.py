"""Ridge at a few penalties, by Cholesky factors of the smaller Gram matrix.

With A the scaled root, which has no more rows than columns, the slopes are b = A'a, where
(AA' + penalty I) a = y, and the residuals are penalty × a. Forming AA' squares the condition
number, so the solution is refined against A itself, and is kept only if it passes the tests below.
"""

import numpy as np

from lmfast.core.numerics import FloatArray, norm, unit_of
from lmfast.core.problem import Problem
from lmfast.core.runtime import check_memory
from lmfast.methods.row_gram import row_gram

# With fewer directions or more penalties, a decomposition costs little more, and gives df too.
FEWEST_DIRECTIONS, MOST_PENALTIES = 32, 8
# A bound on |AA'| / penalty. Below it each refinement gains several digits, so that the size of a
# correction measures the error.
_WORST_CONDITION = 1e11
_SETTLED, _MOST_REFINEMENTS = 1e-12, 4
# A bound on |A| |a| / |b|. Refinement cannot see the rounding in A'a, which is that many roundoffs.
_MOST_CANCELLATION = 4e3
_EVEN_LENGTHS = 100  # the errors are normwise, so short columns must not be much shorter


def solve(
    problem: Problem, scales: FloatArray, penalties: FloatArray
) -> tuple[FloatArray, FloatArray] | None:
    """The slopes and the residual lengths; or None where this would be slower than an SVD, or
    cannot be shown to be as accurate."""
    moments = problem.moments
    few = len(penalties) <= MOST_PENALTIES and penalties.min() > 0
    if moments.shape or not few or min(moments.depth, moments.predictors) < FEWEST_DIRECTIONS:
        return None
    lengths = (moments.x_part(problem.lengths) * scales)[scales > 0]
    if not len(lengths) or problem.total == 0:
        return None
    if not 1e-50 < lengths.max() < min(_EVEN_LENGTHS * lengths.min(), 1e50):
        return None
    if penalties.max() > 1e30 * lengths.max() ** 2:  # the slopes' squares could underflow
        return None
    system = _System(problem, scales)
    slopes, residuals = np.empty((len(penalties), len(scales))), np.empty(len(penalties))
    for i in np.argsort(penalties):  # the likeliest to fail comes first
        if (solved := system.solve(penalties[i])) is None:
            return None
        slopes[i], residuals[i] = solved
    return slopes, residuals


class _System:
    """All of its products are SciPy's, since NumPy's own threads would spin beside them."""

    def __init__(self, problem: Problem, scales: FloatArray) -> None:
        from scipy.linalg import blas

        moments = problem.moments
        self.root, self.scales = moments.root, scales
        self.rows = min(moments.depth, moments.predictors)
        check_memory(2 * self.rows**2, "Ridge regression")
        y = moments.y_part(self.root)
        self.unit = unit_of(problem.total)
        self.y, self.floor = y[: self.rows] / self.unit, norm(y[self.rows :])
        self.lower = self.rows == moments.depth  # which triangle of the Gram matrix is filled
        self.gram = row_gram([self.root], scales) if self.lower else self._triangle_gram()
        self.bound = 2**0.5 * blas.dnrm2(self.gram.ravel("F"))

    def _triangle_gram(self) -> FloatArray:
        from scipy.linalg import lapack

        scaled = np.multiply(self.root[: self.rows, : self.rows], self.scales, order="F")
        gram: FloatArray = lapack.dlauum(scaled, overwrite_c=True)[0]
        return gram

    def _fitted(self, b: FloatArray) -> FloatArray:
        from scipy.linalg import blas

        fitted: FloatArray = blas.dgemv(1.0, self.root[:, :-1], b * self.scales)
        return fitted[: self.rows]

    def _slopes(self, a: FloatArray) -> FloatArray:
        from scipy.linalg import blas

        padded = np.append(a, np.zeros(len(self.root) - self.rows))
        slopes: FloatArray = blas.dgemv(1.0, self.root[:, :-1], padded, trans=True) * self.scales
        return slopes

    def solve(self, penalty: float) -> tuple[FloatArray, float] | None:
        from scipy.linalg import lapack

        if self.bound > _WORST_CONDITION * penalty:
            return None
        shifted = self.gram.copy("F")
        shifted[np.diag_indices(self.rows)] += penalty
        factor, failed = lapack.dpotrf(shifted, self.lower, clean=False, overwrite_a=True)
        if failed:
            return None
        a = lapack.dpotrs(factor, self.y, self.lower)[0]
        b = self._slopes(a)
        if self.bound**0.5 * norm(a) > _MOST_CANCELLATION * norm(b):
            return None
        for _ in range(_MOST_REFINEMENTS):
            a_step = lapack.dpotrs(factor, self.y - self._fitted(b) - penalty * a, self.lower)[0]
            b_step = self._slopes(a_step)
            a, b = a + a_step, b + b_step
            if norm(a_step) <= _SETTLED * norm(a) and norm(b_step) <= _SETTLED * norm(b):
                residual = np.hypot(penalty * norm(a) * self.unit, self.floor)
                return b * self.scales * self.unit, residual
        return None
