"""Ridge's K folds where merging a training set is costly: on wide data, and for many responses.

Its rows are the other folds' roots, where they lie, and those of the gaps between their means. The
held rows follow them. Wide rows are scaled by blocks of columns, and reduced to their Gram matrix
or, if that would lose digits, to a triangle by Householder's method.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lmfast.core.moments import Moments
from lmfast.core.numerics import EPSILON, FloatArray, norm, quietly
from lmfast.core.problem import Problem
from lmfast.core.runtime import Progress, check_memory
from lmfast.methods import ridge_folds
from lmfast.methods.models import column_scales
from lmfast.methods.ridge import Ridge, filters_of
from lmfast.methods.row_gram import row_triangle
from lmfast.methods.spectrum import scaled_rounding
from lmfast.methods.svd import FEWEST_FOR_GRAM, WORST_GRAM, even_lengths, full_gram
from lmfast.sources.wide import hold_out

# The rank rule would keep a singular value that is so many times what storing the columns can make,
# and drop one that is such a share of them all. Between those it must be asked.
_SURELY_REAL, _SURELY_ROUNDING = 1e3, 16 * EPSILON
# On long data. With fewer responses a merge is cheap, and with more folds the pieces are too many.
_FEWEST_RESPONSES, _MOST_FOLDS = 32, 20


class _Split(NamedTuple):
    outline: Problem  # with only the training set's means, and the lengths of its columns
    pieces: list[FloatArray]  # its rows, and then the held ones
    rows: int  # of the training set
    scales: FloatArray


class _Decomposition(NamedTuple):
    left: FloatArray
    singular: FloatArray
    held: FloatArray  # the held rows' coordinates


def fold_misses(ridge: Ridge, folds: Sequence[Moments], scale: bool) -> FloatArray | None:
    """Folds × penalties × responses: the weighted length of each fold's errors, when it is held
    out. None if the training sets must be merged and fitted in full."""
    whole, moments = ridge.problem, ridge.problem.moments
    if not _suits(whole, folds):
        return None
    wide = moments.depth <= moments.predictors
    check_memory(8 * moments.depth**2 * (1 if wide else len(folds)), "Ridge regression")
    lengths = np.array([norm(fold.root, axis=0) for fold in folds])
    misses = np.empty((len(folds), len(ridge.penalty), moments.size))
    by_gram = True
    with Progress("cross-validating") as progress:
        for fold in range(len(folds)):
            progress.show(fold, len(folds))
            split = _split(whole, folds, lengths, fold, scale)
            if not split.rows or not even_lengths(
                moments.x_part(split.outline.lengths) * split.scales
            ):
                return None
            found = _by_gram(split, ridge.penalty.min(), wide) if by_gram else None
            by_gram = found is not None  # the training sets are much alike
            if found is None and wide:
                found = _by_triangle(split)
            if found is None:
                return None
            misses[fold] = _misses(split, found, ridge.penalty).T
    return misses


def _suits(whole: Problem, folds: Sequence[Moments]) -> bool:
    moments = whole.moments
    if whole.absorbs or whole.tol or any(fold.shared != moments.shared for fold in folds):
        return False
    many = moments.size >= _FEWEST_RESPONSES and len(folds) <= _MOST_FOLDS
    large = min(moments.depth, moments.predictors) >= FEWEST_FOR_GRAM
    return large and (many or moments.depth <= moments.predictors)


def _split(
    whole: Problem, folds: Sequence[Moments], lengths: FloatArray, fold: int, scale: bool
) -> _Split:
    parts = hold_out(folds, lengths, fold, whole.intercept)
    problem, pieces = whole.on(parts.outline), [*parts.training, *parts.held]
    return _Split(problem, pieces, sum(map(len, parts.training)), column_scales(problem, scale))


def _by_gram(split: _Split, penalty: float, wide: bool) -> _Decomposition | None:
    """From the Gram matrix of the rows if they are ``wide``, and otherwise of the columns."""
    n = split.rows
    if wide:
        gram = full_gram(split.pieces, split.scales)
        if not gram.diagonal().max() < 1e100 or not (found := _eigen(gram[:n, :n], split, penalty)):
            return None
        squares, left = found
        return _Decomposition(left, np.sqrt(squares), gram[n:, :n] @ left / squares)
    with quietly():
        rows = np.concatenate([piece[:, : len(split.scales)] for piece in split.pieces])
        rows *= split.scales
        gram = rows[:n].T @ rows[:n]
    if not abs(rows).max() < 1e50 or not (found := _eigen(gram, split, penalty)):
        return None
    singular = np.sqrt(found[0])
    coordinates = rows @ (found[1] / singular)
    return _Decomposition(coordinates[:n], singular, coordinates[n:])


def _eigen(gram: FloatArray, split: _Split, penalty: float) -> tuple[FloatArray, FloatArray] | None:
    """Its values and vectors, if it is well conditioned with the penalty."""
    if not gram.diagonal().max() > 1e-100:
        return None
    squares, vectors = np.linalg.eigh(gram)
    least = max((squares[-1] + penalty) / WORST_GRAM, _least_real(split) ** 2)
    if not squares[0] + penalty >= least:
        return None
    # The penalty swamps a square that is only rounding, which cancels from the predictions.
    return np.maximum(squares, EPSILON * squares[-1]), vectors


def _least_real(split: _Split) -> float:
    return _SURELY_REAL * scaled_rounding(split.outline, split.scales)


def _by_triangle(split: _Split) -> _Decomposition | None:
    """The rows are L Q', and only L is needed. None if their rank is in doubt."""
    from scipy.linalg import svd

    upper, n = row_triangle(split.pieces, split.scales), split.rows
    if not np.isfinite(upper).all():
        return None
    right, singular, left = svd(upper[:n, :n], check_finite=False)
    rank = np.count_nonzero(singular > _least_real(split))
    if (singular[rank:] > _SURELY_ROUNDING * norm(singular)).any():
        return None
    singular = singular[:rank]
    return _Decomposition(left[:rank].T, singular, upper[:n, n:].T @ right[:, :rank] / singular)


def _misses(split: _Split, found: _Decomposition, penalties: FloatArray) -> FloatArray:
    """Responses × penalties."""
    outline, first = split.outline, 0
    *training, spread, gap = (piece[:, outline.moments.predictors :].T for piece in split.pieces)
    effects = np.zeros((outline.moments.size, len(found.singular)))
    for y in training:
        effects += y @ found.left[first : first + y.shape[1]]
        first += y.shape[1]
    effects[np.atleast_1d(outline.total == 0)] = 0  # a constant's rounding
    filters = filters_of(found.singular, penalties)
    held = np.hstack([spread, gap])
    return ridge_folds.misses(found.held, held, effects, found.singular, filters)
