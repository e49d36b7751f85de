"""The singular value decomposition of A, a matrix with scaled columns and no more rows than those.

The core finds the values and the left vectors. The right vectors are as large as A, and follow from
the left ones when they are needed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.memory import check_memory
from lmfast.core.numerics import EPSILON, FloatArray, doubles, norm
from lmfast.core.products import product
from lmfast.data.design import plain_design
from lmfast.data.rows import Rows
from lmfast.sources.reduction import moments_of

# Where column lengths differ by more, an ordinary SVD loses the directions of the short ones.
_EVEN_LENGTHS = 1e4
UNEVEN = "The columns' scales are too far apart to decompose. Pass scale=True."

# A'u / s magnifies rounding by s₁ / s, and a product with it by as much again. Up to this ratio
# that stays within 1e-12.
WELL_CONDITIONED = 45

_SURELY_ROUNDING = 16 * EPSILON  # of the length of all the singular values

# From so many columns to a row, and so many values, it pays to reduce A to a triangle first.
_WIDE, _FEWEST_VALUES = 2, 2**15


class Svd(NamedTuple):
    left: FloatArray
    singular: FloatArray
    right: FloatArray | None = None  # if they came with the rest

    def first(self, count: int) -> "Svd":
        right = None if self.right is None else self.right[:, :count]
        return Svd(self.left[:, :count], self.singular[:count], right)

    def above_rounding(self) -> "Svd":
        """Without the values that the decomposition's own rounding could have made."""
        least = _SURELY_ROUNDING * norm(self.singular)
        return self.first(int(np.count_nonzero(self.singular > least)))

    @property
    def condition(self) -> float:
        return float(self.singular[0] / self.singular[-1]) if len(self.singular) else 1

    def right_vectors(
        self, matrix: FloatArray, scales: FloatArray, threads: int | None
    ) -> FloatArray:
        """A new array of them. The rounding in A'u / s that matters lies along the earlier
        vectors, so taking those out again leaves the accuracy of a full decomposition."""
        if self.right is not None:
            return self.right.copy("K")
        vectors = product(self.left.T, matrix, threads)
        vectors *= scales
        vectors /= self.singular[:, None]
        if self.condition > WELL_CONDITIONED:
            _lmcore.orthonormalise(vectors := doubles(vectors), threads)
        return vectors.T


def even_lengths(lengths: FloatArray) -> bool:
    return bool(lengths.max(initial=0) <= _EVEN_LENGTHS * lengths[lengths > 0].min(initial=np.inf))


def row_triangle(
    pieces: Sequence[FloatArray], scales: FloatArray, threads: int | None
) -> FloatArray:
    """R with R'R = A A', where A's rows lie in pieces, of which the first ``len(scales)`` columns
    count. It is the uncentred root of A' with the squared scales as weights, and needs no copy."""
    arrays = [piece[:, : len(scales)].T for piece in pieces if len(piece)]
    if not 1e-100 < scales[scales > 0].min(initial=1) <= scales.max(initial=1) < 1e100:
        arrays, scales = [array * scales[:, None] for array in arrays], np.sign(scales)
    *others, last = arrays
    predictors = sum(map(len, pieces)) - 1
    design = plain_design(predictors, EPSILON)
    rows = Rows([*others, last[:, :-1]], [last[:, -1]], len(scales), design)
    moments = moments_of(rows.but(weights=scales**2, threads=threads))
    return moments.select(range(predictors), uncentre=True).root


def scaled_svd(matrix: FloatArray, scales: FloatArray, threads: int | None) -> Svd:
    """Of ``matrix * scales``, whose columns should have ``even_lengths``."""
    n, p = matrix.shape
    check_memory(n * (p + 6 * n), "The singular value decomposition")
    if p >= _WIDE * n and matrix.size >= _FEWEST_VALUES:
        matrix, scales = row_triangle([matrix], scales, threads).T, np.ones(n)
    left, singular = np.empty((n, n)), np.empty(n)
    _lmcore.left_svd(doubles(matrix.T), scales, singular, left, threads)
    return Svd(left.T, singular)


def uneven_svd(matrix: FloatArray, scales: FloatArray) -> Svd:
    """By Jacobi's method with full pivoting, which is slow, but accurate for each singular value
    whatever the columns' lengths."""
    from scipy.linalg.lapack import dgejsv

    check_memory(3 * matrix.size, "The singular value decomposition")
    copy = np.multiply(matrix.T, scales[:, None], order="F")
    singular, right, left, work, _, failed = dgejsv(copy, joba=2, jobr=0, jobp=1, overwrite_a=1)
    if failed:
        raise ValueError(UNEVEN)
    return Svd(left, singular * (work[0] / work[1]), right)
