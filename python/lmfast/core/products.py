"""Matrix products on the core's threads.

BLAS's own threads spin for a while after each product, and would take the cores from the core's.
"""

import math

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.numerics import FloatArray, doubles

_MOST_ON_ONE_THREAD = 2**18  # multiplications, up to which BLAS starts no thread


def _has_whole_rows(matrix: FloatArray) -> bool:
    return matrix.strides[1] == matrix.itemsize and matrix.strides[0] > 0


def product(a: FloatArray, b: FloatArray, threads: int | None) -> FloatArray:
    """``a @ b``, for a matrix b. That is read in place if its rows or its columns are contiguous,
    and ``a`` only if its rows are."""
    if a.size * b.shape[1] <= _MOST_ON_ONE_THREAD:
        return a @ b
    rows = a.reshape(math.prod(a.shape[:-1]), len(b))
    rows = rows if _has_whole_rows(rows) else doubles(rows)
    out = np.zeros((len(rows), b.shape[1]))
    if _has_whole_rows(b.T):
        _lmcore.multiply(b.T, True, rows, out, threads)
    else:
        _lmcore.multiply(b if _has_whole_rows(b) else doubles(b), False, rows, out, threads)
    return out.reshape(*a.shape[:-1], b.shape[1])
