"""Array types, and arithmetic that holds at any scale and for any batch shape."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lmfast.core import _lmcore

FloatArray: TypeAlias = NDArray[np.float64]
IntArray: TypeAlias = NDArray[np.int64]
BoolArray: TypeAlias = NDArray[np.bool_]
AnyArray: TypeAlias = NDArray[Any]
# A NumPy scalar for one fit, and an array for a batch of them.
PerMember: TypeAlias = Any

EPSILON = _lmcore.EPSILON
# Lengths between these are safe to square, and to divide by.
_SHORTEST, _LONGEST = _lmcore.SAFE_SQUARE**-0.5, _lmcore.SAFE_SQUARE**0.5


def quietly() -> np.errstate:
    """For formulas in which NaN and infinity are meant: 0 / 0 for an empty member, say."""
    return np.errstate(all="ignore")


def ratio(top: Any, bottom: Any) -> Any:
    """A quiet division. The common case, a scalar that is not 0, avoids ``errstate``'s cost."""
    if isinstance(bottom, float) and _SHORTEST < bottom < _LONGEST:
        return top / bottom
    with quietly():
        return np.divide(top, bottom)


def hypot(a: Any, b: Any) -> Any:
    """Quicker than NumPy's for two scalars."""
    if isinstance(a, float) and isinstance(b, float):
        return np.float64(math.hypot(a, b))
    return np.hypot(a, b)


def other_side(hypotenuse: Any, side: Any) -> Any:
    """The root of the difference of their squares, or 0 if that is negative."""
    return np.sqrt(np.maximum(hypotenuse - side, 0)) * np.sqrt(hypotenuse + side)


def where(condition: Any, yes: Any, no: Any) -> Any:
    """``numpy.where``, giving a scalar for scalars."""
    return np.where(condition, yes, no)[()]


def for_any(flags: Any) -> bool:
    """Whether a NumPy flag holds for any member. A scalar's own ``any`` is slow."""
    return bool(flags.any() if flags.ndim else flags)


def along(value: PerMember) -> Any:
    """A per-member value, shaped to broadcast along each member's last axis."""
    return value[..., None] if isinstance(value, np.ndarray) else value


def norm(values: FloatArray, axis: int = -1) -> Any:
    """The Euclidean norm along one of the last two axes, also where the squares would overflow or
    underflow."""
    values = values.swapaxes(axis, -1)
    lengths = np.asarray(np.sqrt(np.einsum("...i,...i->...", values, values)))
    extreme = (lengths < _SHORTEST) | (lengths > _LONGEST)
    if np.count_nonzero(extreme):
        with quietly():
            largest = abs(values[extreme]).max(axis=-1, initial=0)
            scaled = values[extreme] / unit_of(largest)[:, None]
            lengths[extreme] = largest * np.sqrt((scaled * scaled).sum(axis=-1))
    return lengths[()]


def unit_of(size: Any) -> Any:
    """``size`` where one can divide by it, and 1 elsewhere."""
    return size if isinstance(size, float) and size > 0 else where(size > 0, size, 1.0)


def times(matrix: FloatArray, vector: FloatArray) -> FloatArray:
    """Each member's matrix times its vector."""
    product: FloatArray = np.einsum("...ij,...j->...i", matrix, vector)
    return product


def transposed(matrix: FloatArray) -> FloatArray:
    return matrix.swapaxes(-1, -2)


def prepend(first: Any, rest: FloatArray) -> FloatArray:
    """Puts ``first`` at the front of the last axis, broadcasting the others."""
    shape = rest.shape[:-1]
    if isinstance(first, np.ndarray) and first.shape != shape:
        shape = np.broadcast_shapes(first.shape, shape)
    joined = np.empty((*shape, rest.shape[-1] + 1))
    joined[..., 0], joined[..., 1:] = first, rest
    return joined


def under_zeros(matrix: FloatArray) -> FloatArray:
    """Each member's matrix, with a row of zeros on top."""
    return transposed(prepend(0, transposed(matrix)))


def scattered(values: FloatArray, places: IntArray, size: int) -> FloatArray:
    """Zeros, with the values at these places along the last axis."""
    whole = np.zeros((*values.shape[:-1], size))
    whole[..., places] = values
    return whole


def pick(values: Any, index: PerMember) -> PerMember:
    """Each member's entry ``index`` along the last axis."""
    if values.ndim == 1:
        return values[index]
    shape = np.broadcast_shapes(np.shape(index), values.shape[:-1])
    places = np.broadcast_to(index, shape)[..., None]
    values = np.broadcast_to(values, (*shape, values.shape[-1]))
    return np.take_along_axis(values, places, -1)[..., 0][()]


def pick_row(values: FloatArray, index: PerMember) -> FloatArray:
    """Each member's row ``index``, of a matrix that they share or of a batch of matrices."""
    rows: FloatArray = values[index] if values.ndim == 2 else values[range(len(values)), index]
    return rows


def _for_the_core(values: Any, dtype: type) -> AnyArray:
    """Contiguous and aligned, as an array from a file or a socket need not be."""
    array: AnyArray = np.ascontiguousarray(values, dtype)
    return array if array.flags.aligned else array.copy()


def integers(values: Any) -> IntArray:
    return _for_the_core(values, np.int64)


def doubles(values: Any) -> FloatArray:
    return _for_the_core(values, np.float64)


def lined_zeros(shape: tuple[int, ...]) -> FloatArray:
    """Starting on a cache line, so that no vector of a padded row lies across two."""
    size, line = math.prod(shape), _lmcore.PAD
    memory = np.zeros(size + line)
    start = -(memory.ctypes.data // memory.itemsize) % line
    return memory[start : start + size].reshape(shape)
