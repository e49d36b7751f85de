"""The singular value decomposition of a problem's scaled predictors, up to their rank."""

import numpy as np

from lmfast.core.frozen import lazy
from lmfast.core.numerics import FloatArray, PerMember, along, norm, quietly, unit_of
from lmfast.core.problem import Problem
from lmfast.core.products import product
from lmfast.methods import leading
from lmfast.methods.models import Compact, compact_problem
from lmfast.methods.svd import WELL_CONDITIONED, Svd, even_lengths, scaled_svd, uneven_svd

# The rank rule would keep a singular value that is so many times what storing the columns can make.
_SURELY_REAL = 1e3
_LEAST_SHARE = 1e-4  # of the largest, under which a singular value is put to the rank rule
# Slopes from the left vectors alone lose the square of the condition number. Up to this, one
# refinement wins that back.
_WORST_TO_REFINE = 1e4


class Spectrum:
    """For many responses with one design, ``effects`` and ``floor`` lead with the batch axis."""

    def __init__(self, problem: Problem, scales: FloatArray, count: int | None = None) -> None:
        """With a ``count``, it has no more directions than that."""
        self.problem, self.scales = problem, scales
        moments, floor = problem.moments, 0.0
        lengths = moments.x_part(problem.lengths) * scales
        if count and (svd := _leading(problem, scales, lengths, count)):
            self._matrix = moments.x_part(moments.root)
            y, self._is_square = moments.y_part(moments.root) * along(problem.total > 0), False
        else:
            self._matrix, y, floor = compact_problem(problem)
            svd = _up_to_rank(problem, self._matrix, scales, lengths)
            self._is_square = len(svd.singular) == moments.predictors < moments.depth
        self._svd = svd = svd.first(len(svd.singular[:count]))
        self.left, self.singular = svd.left, svd.singular
        self.effects = product(y, svd.left, problem.threads)  # of y along each left vector
        if len(svd.singular) < len(svd.left):
            floor = np.hypot(floor, norm(y - product(self.effects, svd.left.T, problem.threads)))
        self.floor: PerMember = floor  # the length of y outside them

    def up_to_rank(self) -> Compact:
        """As ``compact_problem``, with a row for each left vector."""
        return product(self.left.T, self._matrix, self.problem.threads), self.effects, self.floor

    def axes(self) -> FloatArray:
        """p × d: the right vectors."""
        return self._svd.right_vectors(self._matrix, self.scales, self.problem.threads)

    @lazy
    def basis(self) -> FloatArray:
        """p × d: the centred predictors times this are the unit scores."""
        problem = self.problem
        # The triangle's inverse is accurate in each column's own units, which the axes are not.
        if self._is_square and problem.rank.max() == len(self.left):
            return product(problem.geometry.whitener, self.left, problem.threads)
        basis = self.axes()
        basis *= self.scales[:, None]
        basis /= self.singular
        return basis

    def _spares_the_basis(self, worst_condition: float) -> bool:
        """On wide data it is as large as the rows, and is A' left / singular²."""
        moments = self.problem.moments
        is_wide = moments.depth <= moments.predictors
        return is_wide and len(self.singular) > 0 and self._svd.condition <= worst_condition

    def _along_left(self, scaled: FloatArray) -> FloatArray:
        """``scaled @ A' @ left``, in units of the largest singular value."""
        threads, scales = self.problem.threads, self.scales / self.singular[0]
        return product(product(scaled * scales, self._matrix.T, threads), self.left, threads)

    def _from_left(self, shares: FloatArray) -> FloatArray:
        """Likewise ``shares @ left' @ A``."""
        threads = self.problem.threads
        scaled = product(product(shares, self.left.T, threads), self._matrix, threads)
        scaled *= self.scales / self.singular[0]
        return scaled

    def coordinates(self, x: FloatArray) -> FloatArray:
        """``x @ basis``."""
        if not self._spares_the_basis(WELL_CONDITIONED):
            return product(x, self.basis, self.problem.threads)
        largest = self.singular[0]
        z: FloatArray = self._along_left(x * (self.scales / largest))
        z *= (largest / self.singular) ** 2
        return z

    def slopes(self, effects: FloatArray) -> FloatArray:
        """``effects @ basis.T``. Nothing leaves the range of a float64 unless they do."""
        if not self._spares_the_basis(_WORST_TO_REFINE):
            return product(effects, self.basis.T, self.problem.threads)
        largest, unit = self.singular[0], along(unit_of(norm(effects)))
        wanted, inverses = effects / unit, (largest / self.singular) ** 2
        slopes = self._from_left(wanted * inverses)
        if self._svd.condition > WELL_CONDITIONED:
            slopes += self._from_left((wanted - self._along_left(slopes)) * inverses)
        slopes *= unit
        slopes *= self.scales / largest
        return slopes


def least_real(problem: Problem, scales: FloatArray) -> float:
    """A larger singular value is surely not the columns' rounding."""
    rounding = problem.moments.x_part(problem.rounding)
    return _SURELY_REAL * float(norm(rounding * scales))


def lacking_rank(problem: Problem, scales: FloatArray, slopes: FloatArray) -> Spectrum | None:
    """The spectrum, if a method may have fitted the rounding of wide rows that are dependent.

    ``compact_problem`` does not find their rank. But the rows of ``slopes``, each of which gives
    fitted values of length 1, would then have to cancel a great deal.
    """
    moments = problem.moments
    if moments.depth > moments.predictors:
        return None
    doubt = np.maximum(_LEAST_SHARE * problem.lengths, _SURELY_REAL * problem.rounding)
    with quietly():
        if norm(slopes * moments.x_part(doubt)).max(initial=0) < 1:
            return None
    spectrum = Spectrum(problem, scales)
    return spectrum if len(spectrum.singular) < moments.depth else None


def _leading(problem: Problem, scales: FloatArray, lengths: FloatArray, count: int) -> Svd | None:
    """Found without the rank; or None if the whole spectrum is as quick, or is needed."""
    matrix = problem.moments.x_part(problem.moments.root)
    if not leading.repays(matrix, count) or problem.tol:
        return None
    if not lengths.any() or not even_lengths(lengths):
        return None
    svd = leading.leading_svd(matrix, scales, lengths.max(), count, problem.threads)
    # Only the last of them need be real, and a narrower margin is sure enough for one value.
    return svd if svd and svd.singular[-1] > least_real(problem, scales) / 16 else None


def _up_to_rank(
    problem: Problem, matrix: FloatArray, scales: FloatArray, lengths: FloatArray
) -> Svd:
    if not even_lengths(lengths):
        svd = uneven_svd(matrix, scales)
    else:
        svd = scaled_svd(matrix, scales, problem.threads)
        # The rank rule is costly on wide data, so it is asked only if there is a doubt.
        real = svd.above_rounding()
        least = max(_LEAST_SHARE * svd.singular.max(initial=0), least_real(problem, scales))
        if problem.moments.depth <= problem.moments.predictors and (real.singular > least).all():
            return real
    return svd.first(int(min(np.count_nonzero(svd.singular), problem.pivoted[0].rank.max())))
