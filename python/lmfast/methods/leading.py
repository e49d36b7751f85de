"""The largest few singular values of a matrix A with scaled columns, at a full SVD's accuracy.

The core finds them by Lanczos's method, which may read its matrix some hundreds of times. So a wide
A first gives way to a triangle R with R'R = A A', whose right vectors are A's left ones.
"""

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.memory import check_memory
from lmfast.core.numerics import FloatArray, doubles
from lmfast.methods.svd import Svd, row_triangle

# With fewer rows or columns, in all or to each component, the full SVD is as quick.
_SMALLEST_ORDER, _ORDER_PER_COMPONENT = 128, 13
_WIDE = 3  # columns to a row, from which the triangle repays its time and memory


def repays(matrix: FloatArray, count: int) -> bool:
    return min(matrix.shape) >= max(_SMALLEST_ORDER, _ORDER_PER_COMPONENT * count) and count > 0


def leading_svd(
    matrix: FloatArray, scales: FloatArray, longest: float, count: int, threads: int | None
) -> Svd | None:
    """Of ``matrix * scales``, which has a ``longest`` column. None if the full SVD is needed to be
    sure of them."""
    n, p = matrix.shape
    check_memory(4 * (count + 32) * (n + p), "The components")
    if is_wide := p >= _WIDE * n:
        matrix, scales = row_triangle([matrix], scales, threads), np.ones(n)
    left, right = (np.empty((count, length)) for length in matrix.shape)
    singular = np.empty(count)
    if not _lmcore.leading_svd(doubles(matrix.T), scales / longest, singular, left, right, threads):
        return None
    singular *= longest
    return Svd(right.T, singular) if is_wide else Svd(left.T, singular, right.T)
