"""The largest few singular values of the predictors A, with their vectors, at an SVD's accuracy.

The core finds them by Lanczos's method, which may read its matrix some hundreds of times. So a wide
A first gives way to a triangle R with R'R = A A', whose right vectors are A's left ones.

The products here use SciPy's BLAS, since NumPy's has threads of its own that would compete.
"""

from typing import NamedTuple

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.numerics import FloatArray, along, doubles, norm
from lmfast.core.problem import Problem
from lmfast.core.runtime import check_memory
from lmfast.methods.row_gram import row_gram, row_triangle
from lmfast.methods.spectrum import Spectrum, scaled_rounding
from lmfast.methods.svd import even_lengths

# With fewer rows or columns, in all or to each component, the full SVD is as quick.
_SMALLEST_ORDER, _ORDER_PER_COMPONENT = 128, 6
_WIDE = 3  # columns to a row, from which the triangle repays its time and memory
# A A' magnifies the rounding in a component by s₁ / s, so it serves only if that is under this.
_FLAT = 2
# A singular value this many times the columns' rounding is one that the rank rule would keep.
_CLEAR_OF_ROUNDING = 64


class _Triplets(NamedTuple):
    left: FloatArray
    singular: FloatArray
    right: FloatArray


def leading_spectrum(problem: Problem, scales: FloatArray, count: int | None) -> Spectrum | None:
    """The first ``count`` directions, found without the rank; or None if the whole spectrum is as
    quick, or is needed to be sure of them."""
    moments = problem.moments
    order = min(moments.depth, moments.predictors)
    if not count or order < max(_SMALLEST_ORDER, _ORDER_PER_COMPONENT * count) or problem.tol:
        return None
    lengths = moments.x_part(problem.lengths) * scales
    if not lengths.any() or not even_lengths(lengths):
        return None
    check_memory(4 * (count + 32) * (moments.depth + moments.predictors), "The components")
    unit = lengths.max()
    decompose = _by_triangle if moments.predictors >= _WIDE * moments.depth else _by_lanczos
    found = decompose(moments.x_part(moments.root), scales / unit, count, problem.threads)
    if found is None:
        return None
    left, singular, axes = found.left, found.singular * unit, found.right
    if not singular[-1] > _CLEAR_OF_ROUNDING * scaled_rounding(problem, scales):
        return None
    y = moments.y_part(moments.root) * along(problem.total > 0)
    effects = y @ left
    basis = scales[:, None] * axes / singular
    return Spectrum(scales, left, singular, axes, effects, basis, norm(y - effects @ left.T))


def _by_lanczos(
    matrix: FloatArray, scales: FloatArray, count: int, threads: int | None
) -> _Triplets | None:
    """Of ``matrix * scales``, whose longest column has a length near 1."""
    left, right = (np.empty((count, length)) for length in matrix.shape)
    singular = np.empty(count)
    found = _lmcore.leading_svd(doubles(matrix.T), scales, singular, left, right, threads)
    return _Triplets(left.T, singular, right.T) if found else None


def _by_triangle(
    matrix: FloatArray, scales: FloatArray, count: int, threads: int | None
) -> _Triplets | None:
    def decompose(triangle: FloatArray | None) -> _Triplets | None:
        if triangle is None:
            return None
        return _by_lanczos(triangle, np.ones(len(triangle)), count, threads)

    found = decompose(_triangle_by_gram(matrix, scales))
    if found is None or found.singular[0] > _FLAT * found.singular[-1]:
        found = decompose(row_triangle([matrix], scales))
    if found is None:
        return None
    return _Triplets(found.right, found.singular, _right_vectors(matrix, scales, found.right))


def _triangle_by_gram(matrix: FloatArray, scales: FloatArray) -> FloatArray | None:
    from scipy.linalg.lapack import dpotrf

    lower, failed = dpotrf(row_gram([matrix], scales), lower=1, overwrite_a=1)
    return None if failed else np.asfortranarray(lower.T)


def _right_vectors(matrix: FloatArray, scales: FloatArray, left: FloatArray) -> FloatArray:
    """A'u / s magnifies what u has of each earlier vector, so that is taken out again."""
    from scipy.linalg.blas import dgemm, dsyrk, dtrsm
    from scipy.linalg.lapack import dpotrf

    right = dgemm(1, matrix, left, trans_a=1)
    right *= scales[:, None]
    overlaps = dpotrf(dsyrk(1, right, trans=1))[0]
    vectors: FloatArray = dtrsm(1, overlaps, right, side=1, overwrite_b=1)
    return vectors
