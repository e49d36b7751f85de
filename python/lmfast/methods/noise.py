"""The estimate of the noise that Cp rests on."""

from typing import NamedTuple

import numpy as np

from lmfast.core.numerics import PerMember, along, for_any, pick, quietly, ratio, where
from lmfast.core.problem import Problem
from lmfast.methods.models import Models, Noise

# Where the full model is saturated, the noise may come from one with this share of its df.
_FALLBACK_SHARE = 0.75


class NoiseFrom(NamedTuple):
    """The options by which Cp's noise is not the full model's. At most one is set."""

    sigma2: float | None = None
    sigma2_at: int | None = None


def full_model_noise(problem: Problem, sigma2: float | None) -> Noise:
    """That which was given, or else the full least-squares model's; NaN if that is saturated."""
    if sigma2 is not None:  # which saves solving the full model
        return Noise(np.full(problem.moments.shape, sigma2**0.5)[()], np.inf, np.nan)
    df = problem.df_resid * ~problem.interpolates
    return Noise(ratio(problem.residual, df**0.5), df, problem.residual)


def noise_at(models: Models, size: int) -> Noise:
    """That of the best-fitting model of one size."""
    if size not in models.size:
        raise ValueError(
            f"sigma2_at is {size}, but no model has that size. "
            f"The sizes run from {models.size.min()} to {models.size.max()}."
        )
    index = np.where(models.size == size, np.nan_to_num(models.residual), np.inf).argmin(axis=-1)
    noise = _noise_of(models, index)
    if np.ndim(noise.df) == 0 and not noise.df > 0:
        raise ValueError(
            f"sigma2_at is {size}, but that model leaves no residual degrees of freedom. "
            "Use a smaller one."
        )
    return noise


def _noise_of(models: Models, index: PerMember) -> Noise:
    residual, df = pick(models.residual, index), models.problem.nobs - pick(models.df, index)
    with quietly():
        return Noise(residual / df**0.5, df, residual)


def find_noise(models: Models, sigma2: float | None, sigma2_at: int | None) -> Noise:
    if models.noise is not None:
        return models.noise
    if sigma2_at is not None:
        return noise_at(models, sigma2_at)
    problem = models.problem
    noise = full_model_noise(problem, sigma2)
    saturated = np.equal(noise.df, 0)
    if not models.stands_in or not for_any(saturated):
        return noise
    absorbed = problem.absorbed_df
    most_df = absorbed + _FALLBACK_SHARE * (problem.df - absorbed)
    index = (models.effective_df <= along(most_df)).sum(axis=-1) - 1
    fallback, other = saturated & (index >= 0), _noise_of(models, index)
    sigma, df, residual = where(fallback, other[:3], np.broadcast_arrays(*noise[:3]))
    return Noise(sigma, df, residual, fallback)
