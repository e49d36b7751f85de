"""Robust covariances of a fit's coordinates along Q."""

import numpy as np
from numpy.linalg import norm

from crossing.reference import Borderline
from crossing.reference.span import is_real


def default_lags(n):
    return int(4 * (n / 100) ** (2 / 9))


class Sandwich:
    """``blind`` has a row for each direction that lies wholly in one row or one cluster. The
    residuals are 0 there whatever the noise, so nothing that leans on it has an error."""

    def __init__(self, Q, residuals, clusters, cov, lags):
        n, rank = Q.shape
        self.df, self.least_room = n - rank, 1.0
        self.sigma = norm(residuals) / np.sqrt(np.float64(n - rank))
        scores, scale = Q * residuals[:, None], 1.0
        if cov == "cluster":
            members = [clusters == cluster for cluster in np.unique(clusters)]
            self.blind = np.vstack([_directions_within(Q[rows]) for rows in members])
            scores, self.df = (
                np.array([scores[rows].sum(axis=0) for rows in members]),
                len(members) - 1,
            )
            scale = len(members) / np.float64(self.df or np.nan) * (n - 1) / (n - rank or np.nan)
        else:
            room = 1 - norm(Q, axis=1) ** 2
            full = _is_full(room)
            self.blind, room = Q[full], np.where(full, 1, room)
            power = {"HC2": 0.5, "HC3": 1}.get(cov, 0)
            scores, self.least_room = scores / room[:, None] ** power, room.min() ** power
        if not residuals.any():  # an exact fit has no errors to be blind to
            self.blind = self.blind[:0]
        if cov == "HC1":
            scale = n / (n - rank or np.nan)
        if cov == "HAC":
            # Bartlett's weights are what comes of summing each run of lags + 1 rows.
            lags = default_lags(n) if lags is None else lags
            scores = sum(np.pad(scores, [(lag, lags - lag), (0, 0)]) for lag in range(lags + 1))
            scale = 1 / (lags + 1) if lags < n else np.nan
        self.is_defined = not np.isnan(scale)
        self._root = np.linalg.qr(scores, mode="r").T * scale**0.5

    def root(self, coordinates):
        """Of the covariance of combinations, one in each row."""
        lengths = norm(coordinates, axis=1)
        leaning = is_real(norm(coordinates @ self.blind.T, axis=1) / (lengths + 1e-200), 1e-5)
        root = np.where(leaning[:, None], np.nan, coordinates @ self._root)
        if (norm(root, axis=1) < 1e-5 * self.sigma * lengths).any():
            raise Borderline("the scores cancel")
        return root

    def wald(self, basis, gaps):
        """The statistic, and how many times it magnifies errors in the scores."""
        root = basis.T @ self._root
        if np.isnan(root).any() or is_real(norm(self.blind @ basis), 1e-5):
            return np.nan, 1
        left, singular, _ = np.linalg.svd(root, full_matrices=False)
        share = singular[-1] / max(self.sigma, norm(self._root))
        if len(singular) < len(gaps) or not is_real(share, 1e-5):
            return np.nan, 1
        return norm(gaps @ left / singular) ** 2, 1 / share + 1e-4 / share**2


def _is_full(room):
    """Whether a leverage is 1, from what it lacks of that."""
    if np.any((room > 1e-13) & (room < 1e-8)):
        raise Borderline("a leverage is all but 1")
    return room < 1e-8


def _directions_within(part):
    _, singular, directions = np.linalg.svd(part, full_matrices=False)
    return directions[_is_full(1 - singular**2)]
