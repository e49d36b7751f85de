"""The space that some columns span, by Gram-Schmidt in the order given."""

from functools import cached_property

import numpy as np
from numpy.linalg import norm

from crossing.reference import Borderline

# A share of a length that is less than this is rounding.
ROUNDING = 1e-11


def is_real(share, doubt=1e-7):
    """Whether shares that are either rounding or well above it are the latter."""
    if np.any((share > ROUNDING * 10) & (share < doubt)):
        raise Borderline("a length is too near to rounding")
    return share >= doubt


class Span:
    """``A[:, kept] == Q @ R``, and the other columns are aliased."""

    def __init__(self, A):
        self.A, self.lengths, self.kept = A, norm(A, axis=0), []
        basis = np.empty((A.shape[1], len(A)))
        for j, left in enumerate(A.T):
            known = basis[: len(self.kept)]
            for _ in range(2):
                left = left - known @ left @ known
            if (length := (left @ left) ** 0.5) > ROUNDING * self.lengths[j]:
                basis[len(self.kept)] = left / length
                self.kept.append(j)
        self.rank = len(self.kept)
        self.Q = basis[: self.rank].T

    @cached_property
    def inverse(self):
        """Takes coordinates along Q to coefficients, with 0 for the aliased columns."""
        inverse = np.zeros((self.A.shape[1], self.rank))
        inverse[self.kept] = np.linalg.inv(np.triu(self.Q.T @ self.A[:, self.kept]))
        return inverse

    @cached_property
    def condition(self):
        return max(1.0, norm(self.inverse * self.lengths[:, None]))

    @cached_property
    def relations(self):
        """For each aliased column, coefficients whose fitted values are all 0."""
        relations = np.eye(self.A.shape[1]) - self.inverse @ (self.Q.T @ self.A)
        relations = np.delete(relations, self.kept, axis=1)
        sizes = abs(relations) * np.maximum(self.lengths, 1e-100)[:, None]
        return np.where(sizes > ROUNDING * sizes.max(axis=0, initial=0), relations, 0)

    def solve(self, y):
        return self.inverse @ (self.Q.T @ y)

    def rss(self, y):
        """0 if only rounding is left."""
        left = norm(y - self.Q @ (self.Q.T @ y))
        return left**2 * (left > ROUNDING * norm(y))
