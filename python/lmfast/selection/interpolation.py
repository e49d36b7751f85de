"""Interpolation between ridge penalties."""

import numpy as np

from lmfast.numerics import FloatArray, IntArray, integers

_TOLERANCE, _GRID_SIZE = 1e-11, 512
_NEGLIGIBLE = 1e-20


def interpolate_penalties(
    penalties: FloatArray, least: float, most: float
) -> tuple[IntArray, FloatArray]:
    """A few of the penalties, and weights (penalties × few) that give ``f`` at all from ``f`` at
    those, for every ``f(λ) = λ / (μ + λ)`` with μ from ``least`` to ``most``.

    This is fully pivoted elimination on a Cauchy matrix. After the pivots (μₖ, λₖ), its relative
    error is exactly the product of ``(μ - μₖ) / (μ + λₖ)`` and ``(λ - λₖ) / (λ + μₖ)`` over k.
    """
    poles = np.geomspace(least / most, 1, _GRID_SIZE)
    values = np.minimum(penalties, most / _NEGLIGIBLE) / most
    at_poles, at_values = np.ones(_GRID_SIZE), 1.0 * (values > _NEGLIGIBLE * poles[0])
    nodes: list[int] = []
    weights = np.empty((len(values), 0))
    while abs(at_values[node := int(abs(at_values).argmax())]) > _TOLERANCE:
        pole = poles[abs(at_poles).argmax()]
        newest = at_values * values / (values + pole)
        vanishing = (values - values[node]) / (values + pole)
        weights = np.column_stack(
            [weights * (vanishing[:, None] / vanishing[nodes]), newest / newest[node]]
        )
        nodes.append(node)
        at_poles *= (poles - pole) / (poles + values[node])
        worst = abs(at_poles).max()
        at_poles /= worst
        at_values *= vanishing * worst
    return integers(nodes), weights
