"""The singular value decomposition of a matrix A with scaled columns, and no more rows than those.

Every route is as accurate as LAPACK's SVD, or within 1e-12. If A is wide and its columns are even,
the only copy of it is the right vectors.
"""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lmfast.core.numerics import FloatArray, norm, quietly
from lmfast.core.runtime import Progress, check_memory
from lmfast.methods.row_gram import scaled_blocks

# Where column lengths differ by more, an ordinary SVD loses the directions of the short ones.
_EVEN_LENGTHS = 1e4
UNEVEN = "The columns' scales are too far apart to decompose. Pass scale=True."

FEWEST_FOR_GRAM = 32
# A Gram matrix magnifies rounding by its condition number, and this much stays within 1e-12.
WORST_GRAM = 2000
_WORST_TO_ROTATE = 1e7  # beyond this, the angles are seldom small enough
_LARGEST_ANGLE = 3e-8  # whose square is rounding
_BLOCK = 2**18  # numbers that are multiplied in place at a time


class Svd(NamedTuple):
    left: FloatArray
    singular: FloatArray
    # None if A is so well conditioned that A' left / singular gives them accurately.
    axes: FloatArray | None


def even_lengths(lengths: FloatArray) -> bool:
    return bool(lengths.max(initial=0) <= _EVEN_LENGTHS * lengths[lengths > 0].min(initial=np.inf))


def scaled_svd(matrix: FloatArray, scales: FloatArray) -> Svd:
    """Of ``matrix * scales``."""
    n, p = matrix.shape
    check_memory(n * (p + 6 * n), "The singular value decomposition")
    if not even_lengths(norm(matrix, axis=0) * scales):
        return _by_jacobi(matrix, scales)
    if n >= FEWEST_FOR_GRAM and (found := _by_gram(matrix, scales)):
        return found
    if n >= FEWEST_FOR_GRAM and p >= 2 * n:
        return _by_qr(matrix, scales)
    axes, singular, left = np.linalg.svd((matrix * scales).T, full_matrices=False)
    return Svd(left.T, singular, axes)


def full_gram(pieces: Sequence[FloatArray], scales: FloatArray) -> FloatArray:
    """As ``row_gram``, but whole and by NumPy, whose threads would compete with SciPy's."""
    with quietly():
        terms = (block @ block.T for _, block in scaled_blocks(pieces, scales))
        gram: FloatArray = functools.reduce(operator.iadd, terms)
    return gram


def transposed_times(matrix: FloatArray, scales: FloatArray, vectors: FloatArray) -> FloatArray:
    """A' times the vectors."""
    product = np.empty((len(scales), vectors.shape[1]))
    for columns, block in scaled_blocks([matrix], scales):
        np.matmul(block.T, vectors, out=product[columns])
    return product


def _multiply_in_place(tall: FloatArray, square: FloatArray) -> None:
    step = max(_BLOCK // len(square), 256)
    with Progress("decomposing") as progress:
        for first in range(0, len(tall), step):
            progress.show(first, len(tall))
            tall[first : first + step] = tall[first : first + step] @ square


def _may_be_conditioned(gram: FloatArray) -> bool:
    """A trial Cholesky factor of a corner spares most hopeless matrices their eigenvectors."""
    largest, corner = gram.diagonal().max(), len(gram) // 3
    if not 1e-100 < largest < 1e100:
        return False
    try:
        np.linalg.cholesky(gram[-corner:, -corner:] - largest / _WORST_TO_ROTATE * np.eye(corner))
    except np.linalg.LinAlgError:
        return False
    return True


def _by_gram(matrix: FloatArray, scales: FloatArray) -> Svd | None:
    """From the eigenvectors of A A', if those are accurate or can be made so."""
    if not _may_be_conditioned(gram := full_gram([matrix], scales)):
        return None
    negated, left = np.linalg.eigh(np.negative(gram, out=gram))  # so that the largest come first
    del gram
    squares = -negated
    if squares[0] > _WORST_TO_ROTATE * squares[-1]:
        return None
    if squares[0] <= WORST_GRAM * squares[-1]:
        return Svd(left, np.sqrt(squares), None)
    return _rotated(left, transposed_times(matrix, scales, left))


def _rotated(left: FloatArray, scores: FloatArray) -> Svd | None:
    """One sweep of Jacobi's method, which makes the columns of ``scores = A' left`` orthogonal.

    Their products have errors relative to their own lengths, unlike those of A A'. If the angles
    are all tiny, the rotations commute, and together are I plus the matrix of the angles.
    """
    angles = scores.T @ scores
    squares = angles.diagonal().copy()
    gaps = squares - squares[:, None]
    np.fill_diagonal(gaps, np.inf)
    with quietly():
        np.divide(angles, gaps, out=angles)
    # They are antisymmetric, so this bounds their sizes.
    if not angles.max() <= _LARGEST_ANGLE or (np.diff(squares) > 0).any():
        return None
    np.fill_diagonal(angles, 1)
    left, singular = np.matmul(left, angles, out=gaps), np.sqrt(squares)
    _multiply_in_place(scores, np.divide(angles, singular, out=angles))
    return Svd(left, singular, scores)


def _by_qr(matrix: FloatArray, scales: FloatArray) -> Svd:
    """A' = Q R, where Q becomes the right vectors in its place."""
    from scipy.linalg import qr, svd

    copy = np.multiply(matrix.T, scales[:, None], order="F")
    axes: FloatArray
    axes, triangle = qr(copy, overwrite_a=True, mode="economic", check_finite=False)  # type: ignore[assignment]
    left, singular, turn = svd(triangle.T, overwrite_a=True, check_finite=False)
    _multiply_in_place(axes, turn.T)
    return Svd(left, singular, axes)


def _by_jacobi(matrix: FloatArray, scales: FloatArray) -> Svd:
    """With full pivoting, it is accurate for each singular value, whatever the scaling."""
    from scipy.linalg.lapack import dgejsv

    copy = np.multiply(matrix.T, scales[:, None], order="F")
    singular, axes, left, work, _, failed = dgejsv(copy, joba=2, jobr=0, jobp=1, overwrite_a=1)
    if failed:
        raise ValueError(UNEVEN)
    return Svd(left, singular * (work[0] / work[1]), axes)
