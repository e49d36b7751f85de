"""The Gram matrix of scaled rows, or its triangle, summed over blocks of columns in place of a
scaled copy.

The rows may lie in several pieces. Only the first ``len(scales)`` columns count.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from lmfast.core.numerics import FloatArray, quietly
from lmfast.core.runtime import Progress, check_memory

_BLOCK = 2**18  # numbers that are scaled at a time
_FEWEST_COLUMNS = 256  # with fewer, a product waits for memory
_REFLECTIONS_AT_ONCE = 32


def scaled_blocks(
    pieces: Sequence[FloatArray], scales: FloatArray, order: Literal["C", "F"] = "F"
) -> Iterator[tuple[slice, FloatArray]]:
    """Each block's columns, and a contiguous copy of it that lasts until the next one."""
    n, p = sum(map(len, pieces)), len(scales)
    step = max(_BLOCK // max(n, 1), _FEWEST_COLUMNS)
    memory = np.empty(n * min(step, p))
    with Progress("multiplying rows") as progress:
        for first in range(0, p, step):
            progress.show(first, p)
            width = min(step, p - first)
            columns, row = slice(first, first + width), 0
            block = memory[: n * width].reshape((n, width), order=order)
            with quietly():
                for piece in pieces:
                    np.multiply(piece[:, columns], scales[columns], out=block[row:][: len(piece)])
                    row += len(piece)
            yield columns, block


def row_gram(pieces: Sequence[FloatArray], scales: FloatArray) -> FloatArray:
    """The lower triangle of A A', in Fortran's order and by SciPy's BLAS, ready for its LAPACK."""
    from scipy.linalg.blas import dsyrk

    n = sum(map(len, pieces))
    check_memory(n * (2 * n + _FEWEST_COLUMNS), "The rows' Gram matrix", "Use fewer rows.")
    gram: FloatArray = np.zeros((n, n), order="F")
    for _, block in scaled_blocks(pieces, scales):
        gram = dsyrk(1, block, 1, gram, lower=1, overwrite_c=1)
    return gram


def row_triangle(pieces: Sequence[FloatArray], scales: FloatArray) -> FloatArray:
    """R with R'R = A A', by Householder's QR of A', which squares nothing."""
    from scipy.linalg.lapack import dtpqrt

    n = sum(map(len, pieces))
    triangle: FloatArray = np.zeros((n, n), order="F")
    for _, block in scaled_blocks(pieces, scales, "C"):
        together = min(n, _REFLECTIONS_AT_ONCE)
        triangle = dtpqrt(0, together, triangle, block.T, overwrite_a=1, overwrite_b=1)[0]
    return triangle
