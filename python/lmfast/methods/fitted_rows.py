"""Rows that the slopes and the absorbed effects together fit exactly, whatever their noise.

They cannot be told by a refit without them, as in ``leverage``, since the effects would change too.
With one factor, a row's leverage is that of its coordinates plus its share of its level's weight.
With several, the effects' part is unknown, and the sign is a residual of 0 at a high leverage.
"""

import numpy as np

from lmfast.core.numerics import EPSILON, FloatArray, IntArray, PerMember, unit_of
from lmfast.core.problem import Problem
from lmfast.data.cells import Maps
from lmfast.methods.meat import Scoring
from lmfast.sources.chunk import Chunk
from lmfast.sources.effects import Effects

# The leverage of such a row's coordinates is all that the effects leave: 1/4 in a 2 × 2 panel.
LEAST_WITHIN = 0.2
# Shares that the effects' own error can reach, with a margin: of a leverage, and of y's length.
_LEAST_ROOM, _LEAST_RESIDUAL = 1e-8, 1e-10


def watched(problem: Problem, effects: Effects) -> tuple[PerMember, FloatArray | None]:
    """The leverage over which a row may be one; and with one factor, 1 over each level's weight.
    That is 0 for a singleton, which has no part in the slopes."""
    if len(effects.factors) > 1:
        return LEAST_WITHIN, None
    factor = effects.factors[0]
    most = np.maximum(1 - _LEAST_ROOM - 100 * problem.coordinate_error, 0.9)
    return most, (factor.remaining > 0) / unit_of(factor.weights)


class FittedRows:
    """The owners and the coordinates of those of some ``members``.

    A row that holds nearly all its level's weight has short coordinates, and matters little, except
    to the ``jackknife`` (HC3), which scales them up.
    """

    def __init__(
        self, scoring: Scoring, effects: Effects, members: IntArray, jackknife: bool
    ) -> None:
        problem, unit, (centre, matrix) = scoring.problem, scoring.unit, scoring.maps
        for_each = problem.moments.for_each
        self.maps = Maps(centre, np.roll(matrix, 1, axis=1))  # the residual comes first
        self.members, self.jackknife = members, jackknife
        most, self.units = watched(problem, effects)
        # With a margin, so as to miss none that the pass over the scores left out.
        self.most = for_each(most - 1e-3 * _LEAST_ROOM)
        self.rounding = for_each(
            unit * (problem.geometry.noise_y + _LEAST_RESIDUAL * problem.total)
        )

    def on(self, chunk: Chunk) -> tuple[IntArray, FloatArray]:
        cells = chunk.cells(self.members).counted()
        owners = cells.owners.repeat(cells.lengths)
        residuals, within = cells.project(self.maps, kept=1)
        within /= cells.side(cells.rows.freq)
        if self.units is None:
            shares = np.zeros(len(owners))
            flags = (within > self.most[owners]) & (abs(residuals) <= self.rounding[owners])
        else:
            layers = cells.responses.repeat(cells.lengths) if len(self.units) > 1 else 0
            levels = cells.own(chunk.factors[0].codes)
            shares = cells.side(cells.rows.weights) * self.units[layers, levels]
            flags = within + shares > self.most[owners]
        coordinates = cells.repeated(flags).project(self.maps)[1:].T
        if self.jackknife:
            coordinates /= np.sqrt(np.maximum(1 - shares[flags], EPSILON))[:, None]
        return owners[flags], coordinates

    def merge(
        self, earlier: tuple[IntArray, FloatArray], later: tuple[IntArray, FloatArray]
    ) -> tuple[IntArray, FloatArray]:
        return np.append(earlier[0], later[0]), np.vstack([earlier[1], later[1]])
