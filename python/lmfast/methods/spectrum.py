"""The singular value decomposition of a problem's predictors, up to their rank."""

from typing import NamedTuple

import numpy as np

from lmfast.core.numerics import FloatArray, PerMember, norm
from lmfast.core.problem import Problem
from lmfast.methods.models import compact_problem
from lmfast.methods.svd import Svd, scaled_svd, transposed_times


class Spectrum(NamedTuple):
    """Of the scaled predictors. For many responses with one design, ``effects`` and ``floor`` lead
    with the batch axis."""

    scales: FloatArray
    left: FloatArray
    singular: FloatArray
    axes: FloatArray  # p × rank
    effects: FloatArray  # of y along each left vector
    basis: FloatArray  # p × rank: the centred predictors times this are the unit scores
    floor: PerMember = 0.0  # the length of y outside those

    @classmethod
    def of(cls, problem: Problem, scales: FloatArray) -> "Spectrum":
        matrix, svd, effects, floor = _decomposed(problem, scales)
        axes = _axes(matrix, scales, svd)
        basis = _by_whitener(problem, svd)
        if basis is None:
            basis = _as_basis(axes.copy("K"), scales, svd)
        return cls(scales, svd.left, svd.singular, axes, effects, basis, floor)


class Directions(NamedTuple):
    """A ``Spectrum`` without its axes, which on wide data are as large as the rows. If such data
    are well conditioned and have one response, it has no basis either: that follows from ``left``
    and the root."""

    scales: FloatArray
    left: FloatArray
    singular: FloatArray
    effects: FloatArray
    basis: FloatArray | None
    floor: PerMember

    @classmethod
    def of(cls, problem: Problem, scales: FloatArray) -> "Directions":
        matrix, svd, effects, floor = _decomposed(problem, scales)
        moments, basis = problem.moments, _by_whitener(problem, svd)
        follows = svd.axes is None and not moments.shape and moments.depth <= moments.predictors
        if basis is None and not follows:
            basis = _as_basis(_axes(matrix, scales, svd), scales, svd)
        return cls(scales, svd.left, svd.singular, effects, basis, floor)

    def whole_basis(self, problem: Problem) -> FloatArray:
        if self.basis is not None:
            return self.basis
        root, svd = (
            problem.moments.x_part(problem.moments.root),
            Svd(self.left, self.singular, None),
        )
        return _as_basis(_axes(root, self.scales, svd), self.scales, svd)


def _decomposed(
    problem: Problem, scales: FloatArray
) -> tuple[FloatArray, Svd, FloatArray, PerMember]:
    """The matrix that stands for the predictors, its decomposition, the effects and the floor."""
    matrix, y, floor = compact_problem(problem)
    left, singular, axes = scaled_svd(matrix, scales)
    rank = int(np.count_nonzero(singular))
    if not _are_clear_of_rounding(singular, problem, scales):
        rank = min(rank, int(problem.pivoted[0].rank.max()))
    svd = Svd(left[:, :rank], singular[:rank], None if axes is None else axes[:, :rank])
    effects = y @ svd.left
    if rank < len(matrix):
        floor = np.hypot(floor, norm(y - effects @ svd.left.T))
    return matrix, svd, effects, floor


def _axes(matrix: FloatArray, scales: FloatArray, svd: Svd) -> FloatArray:
    if svd.axes is not None:
        return svd.axes
    return transposed_times(matrix, scales, svd.left / svd.singular)


def _as_basis(axes: FloatArray, scales: FloatArray, svd: Svd) -> FloatArray:
    """In the axes' place."""
    axes *= scales[:, None]
    axes /= svd.singular
    return axes


def _by_whitener(problem: Problem, svd: Svd) -> FloatArray | None:
    """The basis from the triangle's inverse, if it has one. That is accurate in each column's own
    units, which the axes are not."""
    p = problem.moments.predictors
    square = svd.left.shape == (p, p) and p < problem.moments.depth
    return problem.geometry.whitener @ svd.left if square and problem.rank.max() == p else None


def scaled_rounding(problem: Problem, scales: FloatArray) -> float:
    """The most by which storing the columns can have moved a singular value."""
    rounding = problem.moments.x_part(problem.rounding_of(problem.moments, problem.lengths))
    return float(norm(rounding * scales))


def _are_clear_of_rounding(singular: FloatArray, problem: Problem, scales: FloatArray) -> bool:
    """So far that the rank rule, which is costly on wide data, would keep them all."""
    least = max(1e-4 * singular.max(initial=0), 1e3 * scaled_rounding(problem, scales))
    return bool(singular.min(initial=np.inf) > least)
