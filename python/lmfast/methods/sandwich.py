"""Standard errors and tests from a robust covariance."""

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.frozen import lazy
from lmfast.core.numerics import (
    FloatArray,
    IntArray,
    PerMember,
    along,
    doubles,
    norm,
    times,
    transposed,
)
from lmfast.methods.hypotheses import Hypothesis
from lmfast.methods.robust import Robust

# Beyond this size, a vector of members' covariances would be far out of cache.
_MOST_FOR_LANES = 64
# Cholesky's statistic stands if no combination's spread can be within this factor of the floor.
_CLEAR_OF_FLOOR = 1e3


def _suits_lanes(robust: Robust) -> bool:
    return robust.meat.ndim == 3 and robust.meat.shape[-1] <= _MOST_FOR_LANES


def _for_each(robust: Robust, matrix: FloatArray) -> FloatArray:
    return np.broadcast_to(matrix, (len(robust.meat), *matrix.shape[-2:]))


def robust_spreads(robust: Robust, units: FloatArray, threads: int | None) -> FloatArray:
    """The standard deviation of each row's combination of the oriented coordinates."""
    if _suits_lanes(robust):
        spreads = np.empty((units.shape[-2], len(robust.meat))).T
        _lmcore.spreads(_for_each(robust, units), robust.meat, spreads.T, threads)
    else:
        variances = np.einsum("...ij,...ij->...i", units @ robust.meat, units)
        spreads = np.sqrt(np.maximum(variances, 0))
    if robust.outliers.size:
        return doubles(np.hypot(spreads, norm(units @ robust.outliers)))
    return spreads


class Sandwich:
    """A robust covariance in a problem's own coordinates, which have this ``orientation``."""

    def __init__(self, robust: Robust, orientation: FloatArray, threads: int | None) -> None:
        self.robust, self.signs, self.threads = robust, orientation[..., None], threads

    def take(self, members: IntArray) -> "Sandwich":
        orientation = _for_each(self.robust, self.signs)[members, :, 0]
        return Sandwich(self.robust.member(members), orientation, self.threads)

    @lazy
    def root(self) -> FloatArray:
        """Its product with its transpose is the covariance."""
        robust = self.robust
        values, vectors = np.linalg.eigh(robust.meat)
        root = vectors * np.sqrt(np.maximum(values, 0))[..., None, :]
        root = self.signs * np.concatenate([root, robust.outliers], axis=-1)
        return doubles(root + along(along(0 * robust.floor)))  # NaN if the covariance is unknown

    @property
    def blind(self) -> FloatArray:
        return self.signs * self.robust.blind


def wald(sandwich: Sandwich, hypothesis: Hypothesis, sigma: PerMember) -> PerMember:
    """Wald's statistic. NaN if the covariance is singular or blind where the hypothesis lies."""
    coordinates, df, basis, given = hypothesis
    if given is None:
        return _wald(sandwich, basis(), coordinates / along(sigma), df)
    both = np.concatenate([coordinates, given.coordinates], axis=-1) / along(sigma)
    bases = np.concatenate([basis(), given.basis()], axis=-1)
    joint = _wald(sandwich, bases, both, df + given.df)
    return np.maximum(joint - wald(sandwich, given, sigma), 0)


def _wald(
    sandwich: Sandwich, basis: FloatArray, coordinates: FloatArray, df: PerMember
) -> PerMember:
    robust = sandwich.robust
    if not (_suits_lanes(robust) and basis.size):
        return _by_svd(sandwich, basis, coordinates, df)
    statistics = _by_cholesky(sandwich, basis, coordinates, df)
    if len(rest := np.flatnonzero(np.isnan(statistics))):
        bases, dfs = _for_each(robust, basis)[rest], np.broadcast_to(df, len(statistics))[rest]
        statistics[rest] = _by_svd(sandwich.take(rest), bases, coordinates[rest], dfs)
    return statistics


def _by_cholesky(
    sandwich: Sandwich, basis: FloatArray, coordinates: FloatArray, df: PerMember
) -> FloatArray:
    """For a batch. NaN for a member unless its covariance is plainly regular along the basis."""
    robust = sandwich.robust
    used = np.einsum("...ij,...ij->...j", basis, basis) > 0
    weights = _for_each(robust, transposed(basis * sandwich.signs))
    statistics, traces = np.empty((2, len(weights)))
    _lmcore.wald(
        weights, robust.meat, (coordinates * used)[:, None], statistics, traces, sandwich.threads
    )
    plain = (df == used.sum(axis=-1)) & (traces * (_CLEAR_OF_FLOOR * robust.floor) ** 2 < 1)
    plain &= ~robust.outliers.any(axis=(1, 2)) & ~robust.blind.any(axis=(1, 2))
    return np.where(plain, statistics, np.nan)


def _by_svd(
    sandwich: Sandwich, basis: FloatArray, coordinates: FloatArray, df: PerMember
) -> PerMember:
    spread = transposed(basis) @ sandwich.root
    broken = np.isnan(spread).any(axis=(-1, -2))
    broken |= (norm(transposed(basis) @ sandwich.blind) > 1).any(axis=-1)
    left, singular, _ = np.linalg.svd(np.nan_to_num(spread), full_matrices=False)
    needed = np.arange(singular.shape[-1]) < np.asarray(df)[..., None]
    broken |= (needed & (singular <= along(sandwich.robust.floor))).any(axis=-1)
    divisors = np.where(needed & (singular > 0), singular, np.inf)
    scores = times(transposed(left), coordinates) / divisors
    return np.where(broken, np.nan, (scores**2).sum(axis=-1))[()]
