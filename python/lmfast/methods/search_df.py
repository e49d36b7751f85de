"""The degrees of freedom of a search, Σ cov(ŷᵢ, yᵢ) / σ², by simulation (Efron 2004).

With w ~ N(0, σ²I), the search is repeated on y + √α w and on y - √α w. Half the difference of the
two fits is their odd part, and their mean the even part. Then w'odd / (√α σ²) is an unbiased
estimate of the degrees of freedom at the noise (1 + α) σ². For a fixed projection H it is
w'Hw / σ², whose mean is the rank. So that of the model which was found is subtracted, and what is
left is the charge for the search: exactly 0 wherever no noise changes the choice.

The variance of ŷ is half the expected squared distance between its fits to two data sets whose
noise has the correlation 0. The replicates give that distance at the correlations 1 / (1 + α) and
(1 - α) / (1 + α), and it is extended to 0 as a power of 1 - correlation. That is exact for a fixed
projection, whose even part does not vary.
"""

from typing import NamedTuple

import numpy as np

from lmfast.core.numerics import FloatArray, IntArray, prepend, unit_of
from lmfast.core.problem import Problem
from lmfast.core.progress import Progress
from lmfast.methods.models import Models, Sweep
from lmfast.methods.perturbation import Perturbations
from lmfast.methods.recipes import Method

# More noise blurs the gap between a true column and a useless one, and less makes the estimate vary
# more. benchmarks/honesty.py measures both.
_ALPHA = 0.2
# As many pairs as take a few hundredths of a second, by the entries of the root, within these.
_FEWEST_PAIRS, _MOST_PAIRS, _ENTRIES_IN_ALL = 12, 40, 60_000
_ROUNDING = 1e-6  # a smaller charge is none


class Spent(NamedTuple):
    """For each model."""

    df: FloatArray
    df_se: FloatArray
    variance: FloatArray  # of the fitted values, summed, in units of the noise's


def spent_without_search(models: Models) -> Spent:
    return Spent(models.df, 0 * models.df, models.noise_df)


def simulate(models: Models, method: Method, sigma: float, seed: int) -> Spent:
    """``method`` made the models, and ``sigma`` is the noise's standard deviation."""
    if np.isnan(sigma):
        return Spent(*np.full((3, len(models.size)), np.nan))
    if sigma == 0:
        return spent_without_search(models)
    root = models.problem.moments.root
    pairs = int(np.clip(_ENTRIES_IN_ALL // root.size, _FEWEST_PAIRS, _MOST_PAIRS))
    perturbations = Perturbations(models.problem, sigma, seed, purpose=0)
    draws, (leaders, leader_of) = perturbations.draw(pairs), models.leaders
    repeat = method.at_noise(1 + _ALPHA).quickly(models)
    stretch = (1 + _ALPHA) ** 0.5
    found = models.fitted(leaders) / sigma

    def refit(noise: FloatArray) -> tuple[FloatArray, FloatArray]:
        """How far each leader's fitted values move, in units of sigma, and how far its df."""
        again = repeat(perturbations.with_noise(sigma * _ALPHA**0.5 * noise, stretch), None)
        places = _counterparts(again, models, leaders)
        return again.fitted(places) / sigma - found, again.df[places] - models.df[leaders]

    fixed = _projected_squares(models, leaders, draws)
    charges, evens = np.empty((pairs, len(leaders))), np.zeros_like(found)
    odd_squares, even_squares = np.zeros((2, len(leaders)))
    with Progress("repeating the search") as progress:
        for pair, noise in enumerate(draws):
            progress.show(pair, pairs)
            (up, up_df), (down, down_df) = refit(noise), refit(-noise)
            odd, even = (up - down) / 2, (up + down) / 2
            charges[pair] = odd @ noise / _ALPHA**0.5 - fixed[pair] - (up_df + down_df) / 2
            evens += even
            odd_squares += _squares(odd)
            even_squares += _squares(even)
    charges[abs(charges) < _ROUNDING] = 0

    odd_mean = odd_squares / pairs
    even_variance = np.maximum(even_squares - _squares(evens) / pairs, 0) / (pairs - 1)
    rank = models.df[leaders] - models.problem.fixed_df
    # As for the charge, the fixed projection's share of the simulation's error is taken out.
    slope = np.maximum(odd_mean / _ALPHA - fixed.mean(axis=0) + rank, 0)
    # The distance grows as a power of 1 - correlation, which the even part's variance reveals.
    variance = slope * (1 + even_variance / unit_of(odd_mean)) ** np.log2(2 * _ALPHA / (1 + _ALPHA))
    return Spent(
        models.df + charges.mean(axis=0)[leader_of],
        charges.std(axis=0, ddof=1)[leader_of] / pairs**0.5,
        models.df + np.where(charges.any(axis=0), variance - rank, 0)[leader_of],
    )


def _squares(rows: FloatArray) -> FloatArray:
    squares: FloatArray = np.einsum("ij,ij->i", rows, rows)
    return squares


def _counterparts(again: Models, models: Models, leaders: IntArray) -> IntArray:
    """The replicate's models for the leaders: after as many steps, or of the same size."""
    if not (models.nested or models.ends_in_choice):
        return again.matching(models)[leaders]
    places = np.minimum(leaders, len(again.size) - 1)
    places[-1] = len(again.size) - 1
    return places


def _projected_squares(models: Models, places: IntArray, draws: FloatArray) -> FloatArray:
    """Draws × models: the squared length of each draw's projection on each model's columns."""
    problem = models.problem

    def squares(part: Problem, columns: IntArray) -> FloatArray:
        along_each: FloatArray = draws @ problem.moments.root[:, columns] @ part.geometry.whitener
        return along_each**2

    if isinstance(models, Sweep):
        running = prepend(0, squares(models.part, models.order).cumsum(axis=1))
        return running[:, models.ranks[places]]
    each = (models.used_at(place) for place in places.tolist())
    return np.column_stack([squares(problem.subset(own), own).sum(axis=1) for own in each])
