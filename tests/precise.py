"""Arrays with twice a double's digits, for reference answers. A long double would not serve: on
Windows and on Apple's processors it is only a double.

A value is the unrounded sum of two doubles. Sums are Knuth's and products Dekker's, so values must
stay well within 1e±290.
"""

import numpy as np


def _two_sum(a, b):
    """The rounded sum, and what rounding took from it."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _halves(a):
    """Two numbers of 26 bits that add up to ``a``."""
    spread = (2.0**27 + 1) * a
    upper = spread - (spread - a)
    return upper, a - upper


def _two_product(a, b):
    product, (a1, a2), (b1, b2) = a * b, _halves(a), _halves(b)
    return product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2


def _precise(value):
    return value if isinstance(value, Precise) else Precise(value)


class Precise:
    """Each operation errs by about 1e-32 of its operands. ``rounded`` is the nearest double."""

    __array_ufunc__ = None  # or NumPy would make arrays of objects

    def __init__(self, rounded, rest=None):
        self.rounded = np.asarray(rounded, float)
        self.rest = np.zeros_like(self.rounded) if rest is None else np.asarray(rest)

    def __len__(self):
        return len(self.rounded)

    def __getitem__(self, index):
        return Precise(self.rounded[index], self.rest[index])

    def __setitem__(self, index, value):
        self.rounded[index], self.rest[index] = value.rounded, value.rest

    @property
    def T(self):
        return Precise(self.rounded.T, self.rest.T)

    def __neg__(self):
        return Precise(-self.rounded, -self.rest)

    def __add__(self, other):
        other = _precise(other)
        total, lost = _two_sum(self.rounded, other.rounded)
        return Precise(*_two_sum(total, lost + (self.rest + other.rest)))

    def __sub__(self, other):
        return self + -other

    def __mul__(self, other):
        other = _precise(other)
        product, lost = _two_product(self.rounded, other.rounded)
        cross = self.rounded * other.rest + self.rest * other.rounded
        return Precise(*_two_sum(product, lost + cross))

    def __truediv__(self, other):
        other = _precise(other)
        guess = self.rounded / other.rounded
        return Precise(*_two_sum(guess, (self - other * guess).rounded / other.rounded))

    def sqrt(self):
        guess = Precise(np.sqrt(self.rounded))
        return guess + (self - guess * guess).rounded / (2 * guess.rounded)

    def sum(self):
        """Over the first axis, in pairs."""
        terms = Precise(self.rounded.copy("K"), self.rest.copy("K"))
        while len(terms) > 1:
            half = len(terms) // 2
            terms[:half] += terms[-half:]
            terms = terms[:-half]
        return terms[0]

    def mean(self):
        return self.sum() / len(self)

    def std(self):
        centred = self - self.mean()
        return (centred * centred).mean().sqrt()

    def __matmul__(self, other):
        """A vector or a matrix, times a vector or a matrix."""
        other = _precise(other)
        if other.rounded.ndim == 1:
            return (self * other).T.sum()
        if self.rounded.ndim == 1:
            return other.T @ self
        product = Precise(np.empty((len(self), other.rounded.shape[1])))
        for i in range(len(self)):
            product[i] = self[i] @ other
        return product
