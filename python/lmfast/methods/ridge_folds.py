"""Ridge's K folds where merging a training set is costly: on wide data, and for many responses.

Its rows are the other folds' roots, where they lie, and those of the gaps between their means. The
held rows follow them. Wide rows are first turned into a triangle, which keeps their products with
one another.
"""

from collections.abc import Sequence

import numpy as np

from lmfast.core.memory import check_memory
from lmfast.core.moments import Moments
from lmfast.core.numerics import FloatArray, norm, quietly
from lmfast.core.problem import Problem
from lmfast.core.products import product
from lmfast.core.progress import Progress
from lmfast.methods import ridge_misses
from lmfast.methods.models import column_scales
from lmfast.methods.ridge import Ridge, filters_of
from lmfast.methods.spectrum import least_real
from lmfast.methods.svd import even_lengths, row_triangle, scaled_svd
from lmfast.sources.wide import Split, are_wide, hold_out

_FEWEST_DIRECTIONS = 32  # with fewer, a merge is cheap
# On long data. With fewer responses a merge is cheap, and with more folds the pieces are too many.
_FEWEST_RESPONSES, _MOST_FOLDS = 32, 20

# Beside a penalty that is this share of the largest square, the rank does not matter.
_SWAMPING = 5e-4


def fold_misses(ridge: Ridge, folds: Sequence[Moments], scale: bool) -> FloatArray | None:
    """Folds × penalties × responses: the weighted length of each fold's errors, when it is held
    out. None if the training sets must be merged and fitted in full."""
    whole, moments = ridge.problem, ridge.problem.moments
    if not _suits(whole, folds):
        return None
    check_memory(8 * moments.depth**2 * (1 if are_wide(folds) else len(folds)), "Ridge regression")
    lengths = np.array([norm(fold.root, axis=0) for fold in folds])
    misses = np.empty((len(folds), len(ridge.penalty), moments.size))
    with Progress("cross-validating") as progress:
        for fold in range(len(folds)):
            progress.show(fold, len(folds))
            split = hold_out(folds, lengths, fold, whole.intercept)
            found = _misses(whole.on(split.outline), split, scale, ridge.penalty)
            if found is None:
                return None
            misses[fold] = found.T
    return misses


def _suits(whole: Problem, folds: Sequence[Moments]) -> bool:
    moments = whole.moments
    if whole.absorbs or whole.tol or any(fold.shared != moments.shared for fold in folds):
        return False
    many = moments.size >= _FEWEST_RESPONSES and len(folds) <= _MOST_FOLDS
    large = min(moments.depth, moments.predictors) >= _FEWEST_DIRECTIONS
    return large and (many or are_wide(folds))


def _scaled_rows(
    split: Split, scales: FloatArray, threads: int | None
) -> tuple[FloatArray, FloatArray]:
    """The training rows and the held ones, in no more columns than the former need."""
    pieces, n, p = [*split.training, *split.held], sum(map(len, split.training)), len(scales)
    if sum(map(len, pieces)) <= p:
        rows = row_triangle(pieces, scales, threads)[:n].T
    else:
        rows = np.concatenate([piece[:, :p] for piece in pieces]) * scales
    return rows[:n], rows[n:]


def _misses(
    outline: Problem, split: Split, scale: bool, penalties: FloatArray
) -> FloatArray | None:
    """Responses × penalties. The ``outline`` has the training set's means and lengths."""
    moments, threads, scales = outline.moments, outline.threads, column_scales(outline, scale)
    lengths = moments.x_part(outline.lengths) * scales
    with quietly():
        held_length = sum(norm(norm(moments.x_part(piece), 0) * scales) for piece in split.held)
    if not (0 < lengths.max() < 1e100 and held_length < 1e100 and even_lengths(lengths)):
        return None
    training, x = _scaled_rows(split, scales, threads)
    is_long = training.shape[0] > training.shape[1]
    matrix = training.T if is_long else training
    ones = np.ones(matrix.shape[1])
    svd = scaled_svd(matrix, ones, threads).above_rounding()
    singular, real = svd.singular, least_real(outline, scales)
    if singular[-1] <= real and penalties.min() < max(real**2, _SWAMPING * singular[0] ** 2):
        return None  # the rank rule must be asked
    sides = svd.left, svd.right_vectors(matrix, ones, threads)
    left, right = sides[::-1] if is_long else sides

    effects, first = np.zeros((moments.size, len(singular))), 0
    for piece in split.training:
        y, rows = piece[:, moments.predictors :].T, slice(first, first + len(piece))
        effects += product(y, left[rows], threads)
        first = rows.stop
    effects[np.atleast_1d(outline.total == 0)] = 0  # a constant's rounding
    z = product(x, right, threads) / singular
    y = np.vstack([piece[:, moments.predictors :] for piece in split.held]).T
    return ridge_misses.misses(z, y, effects, singular, filters_of(singular, penalties), threads)
