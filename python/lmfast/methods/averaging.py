"""The average of nested models that has the least Cp (Hansen 2007).

Each step of a nested path adds a direction, which takes a from the RSS and costs d degrees of
freedom. An average keeps the share c of it, the total weight of the models from that step on, and
so

    σ² Cp = Σ a (1 - c)² + 2 σ² d c + constant,    1 ≥ c₁ ≥ c₂ ≥ ... ≥ 0.

The least is the decreasing isotonic regression of 1 - σ² d / a, weighted by a and clipped to
[0, 1].
"""

import numpy as np

from lmfast.core.numerics import FloatArray, PerMember, along, prepend, quietly, unit_of


def _scaled_falls(residual: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each step's fall in the RSS, in squares of the unit that comes with them."""
    unit = unit_of(residual[..., :1])
    before, after = residual[..., :-1] / unit, residual[..., 1:] / unit
    return np.maximum((before - after) * (before + after), 0), unit


def _decreasing_shares(falls: FloatArray, costs: FloatArray) -> FloatArray:
    """An isotonic regression at j is the least over i ≤ j of the greatest mean from i to j or
    beyond. These are at most 1."""
    shares = np.ones_like(falls)
    with quietly():
        for i in range(falls.shape[-1]):
            means = 1 - costs[..., i:].cumsum(axis=-1) / falls[..., i:].cumsum(axis=-1)
            means[np.isnan(means)] = -np.inf  # of steps that add nothing
            greatest = np.maximum.accumulate(means[..., ::-1], axis=-1)[..., ::-1]
            np.minimum(shares[..., i:], greatest, out=shares[..., i:])
    return shares


def least_cp_weights(residual: FloatArray, df: FloatArray, sigma: PerMember) -> FloatArray:
    """From the models' residual lengths, along the last axis. Ties go to the smaller model."""
    falls, unit = _scaled_falls(residual)
    costs = np.diff(df, axis=-1) * (along(sigma) / unit) ** 2
    # On wide data nearly all the steps come after the last that adds anything.
    end = np.flatnonzero(np.atleast_2d((falls != 0) | (costs != 0)).any(axis=0)).max(initial=-1) + 1
    shares = np.zeros_like(falls)
    shares[..., :end] = _decreasing_shares(falls[..., :end], costs[..., :end])
    weights: FloatArray = 0 - np.diff(prepend(1, np.maximum(shares, 0)), axis=-1, append=0)
    return weights


def residual_of_average(residual: FloatArray, weights: FloatArray) -> PerMember:
    falls, unit = _scaled_falls(residual)
    left_out = weights.cumsum(axis=-1)[..., :-1]
    return np.hypot(residual[..., -1], unit[..., 0] * np.sqrt((falls * left_out**2).sum(axis=-1)))
