"""The maps by which the core applies each member's fit to its own rows."""

import numpy as np

from lmfast.core.errors import check_range
from lmfast.core.memory import check_memory
from lmfast.core.moments import Moments
from lmfast.core.numerics import FloatArray, PerMember, along, quietly, times, transposed
from lmfast.core.problem import Problem
from lmfast.data.cells import Maps


def _about_high(moments: Moments, basis: FloatArray) -> FloatArray:
    """The basis's transpose, for rows from which only the means' high parts have been taken."""
    matrix = transposed(basis).copy()
    matrix[..., 0] -= times(matrix[..., 1:], moments.x_part(moments.low))
    return matrix


def centred_maps(
    moments: Moments, basis: FloatArray, scale: PerMember = None, slopes: PerMember = None
) -> Maps:
    """To an exactly centred row's products with ``basis``, (..., 1 + p, d). Given a ``scale``,
    that times the row's residual from the ``slopes`` comes last."""
    members, p, d = moments.size, moments.predictors, basis.shape[-1]
    check_memory(members * (d + 1) * (p + 2), "The members' maps", "Fit fewer at a time.")
    matrix = np.zeros((members, d + (scale is not None), p + 2))
    with quietly():
        matrix[:, :d, :-1] = _about_high(moments, basis)
        if scale is not None:
            matrix[:, d, -1] = scale
            if slopes is not None:
                matrix[:, d, 1:-1] = slopes * -along(scale)
            matrix[:, d, 0] = -np.einsum(
                "ij,ij->i", matrix[:, d, 1:], moments.by_member(moments.low)
            )
    return Maps(moments.by_member(moments.high), matrix)


def oriented_coordinates(problem: Problem) -> FloatArray:
    return problem.coordinates * problem.orientation[..., None, :]


def score_maps(problem: Problem, scale: PerMember) -> Maps:
    """To a row's oriented coordinates, and then ``scale`` times its residual."""
    slopes = np.where(np.isnan(problem.slopes), 0, problem.slopes)
    maps = centred_maps(problem.moments, oriented_coordinates(problem), scale, slopes)
    check_range(maps.matrix[:, -1])
    return maps


def shared_map(problem: Problem) -> Maps:
    """As ``score_maps`` with a scale of 0, but one for all the responses of a design."""
    moments = problem.moments
    with quietly():
        coordinates = _about_high(moments, oriented_coordinates(problem))
    matrix = np.zeros((1, len(coordinates) + 1, moments.predictors + 2))
    matrix[0, :-1, :-1] = coordinates
    return Maps(moments.high[None, : moments.predictors + 1], matrix)
