"""Variance inflation and the tests of residuals, from their definitions."""

import numpy as np
from numpy.linalg import norm
from scipy import special

from crossing.reference import Borderline
from crossing.reference.span import Span, is_real

UNDEFINED = np.nan, np.nan, np.nan


def _left(span, columns):
    for _ in range(2):
        columns = columns - span.Q @ (span.Q.T @ columns)
    return columns


def inflation(rows, columns):
    """A term's rank, and 1 / prod(sin²) of its angles to the other terms."""
    A, own = rows.weighted(rows.X), rows.positions(columns)
    basis = Span(A[:, own]).Q[:, rows.intercept :]
    if not basis.shape[1]:
        return 0, np.nan
    others = Span(np.delete(A, own[rows.intercept :], axis=1))
    sines = np.linalg.svd(_left(others, basis), compute_uv=False)
    return basis.shape[1], np.prod(sines) ** -2.0 if is_real(sines).all() else np.inf


def _added(span, columns):
    """An orthonormal basis of what the columns add, and the least share that is left of one."""
    basis, least = np.empty((len(columns[0]), 0)), 1.0
    for column in columns:
        left = _left(span, column)
        left = left - basis @ (basis.T @ left)
        if is_real(share := norm(left) / (norm(column) or 1), 1e-5):
            basis, least = np.column_stack([basis, left / norm(left)]), min(least, share)
    return basis, least


def _chi2(statistic, df):
    return (statistic, df, special.chdtrc(df, statistic)) if df else UNDEFINED


class Residuals:
    """Of a fit that is not exact, with any absorbed factors' dummies among its columns."""

    def __init__(self, fit):
        self.fit, self.n, self.df = fit, fit.rows.n, fit.df_resid
        self.e = _left(fit.span, fit.y) / fit.rss**0.5
        self.least_share = 1.0  # by which errors are magnified

    def _add(self, columns):
        basis, least = _added(self.fit.span, columns)
        self.least_share = min(self.least_share, least)
        return basis

    def durbin_watson(self):
        """The moments are those of e'Ae / e'e, from A's compression to the residuals' space."""
        statistic, Q, n = np.sum(np.diff(self.e) ** 2), self.fit.span.Q, self.n
        steps = np.diff(Q, axis=0)
        AQ = np.diff(steps, axis=0, prepend=0, append=0)
        mean = (2 * n - 2 - norm(steps) ** 2) / self.df
        scatter = 6 * n - 8 - 2 * norm(AQ) ** 2 + norm(Q.T @ AQ) ** 2 - self.df * mean**2
        if not is_real(scatter / n, 1e-5):
            return statistic, np.nan, np.nan
        deviation = np.sqrt(2 * scatter / (self.df * (self.df + 2)))
        return statistic, np.nan, special.ndtr((statistic - mean) / deviation)

    def jarque_bera(self):
        if not is_real(self.e.std() * self.n**0.5, 1e-3):
            return UNDEFINED
        z = (self.e - self.e.mean()) / self.e.std()
        return _chi2(self.n * (np.mean(z**3) ** 2 / 6 + (np.mean(z**4) - 3) ** 2 / 24), 2)

    def breusch_pagan(self):
        squares = self.e**2 - 1 / self.n
        if not is_real(norm(squares) / norm(self.e**2), 1e-3):
            return UNDEFINED
        span = Span(np.column_stack([np.ones(self.n), self.fit.rows.X]))
        if span.condition > 1e6:
            raise Borderline("a column is all but constant")
        return _chi2(self.n * (norm(span.Q.T @ squares) / norm(squares)) ** 2, span.rank - 1)

    def breusch_godfrey(self, lags):
        if lags >= self.df:
            return UNDEFINED
        lagged = [np.append(np.zeros(lag), self.e[:-lag]) for lag in range(1, lags + 1)]
        basis = self._add([column * is_real(norm(column), 1e-3) for column in lagged])
        return _chi2(self.n * norm(self.e @ basis) ** 2, basis.shape[1])

    def reset(self):
        fit, rows = self.fit, self.fit.rows
        fitted = rows.X @ fit.solution
        centred = fitted - rows.mean(fitted)
        if not is_real(norm(rows.weighted(centred)) / norm(fit.y)):
            return UNDEFINED
        self.least_share = min(self.least_share, norm(rows.weighted(centred)) / fit.noise)
        square = centred * (centred if fit.centered else fitted)
        basis = self._add([rows.weighted(square), rows.weighted(square * centred)])
        df, gain = basis.shape[1], basis.T @ self.e
        if not 0 < df < self.df:
            return UNDEFINED
        left = norm(self.e - basis @ gain)
        self.least_share *= left or 1
        f = (norm(gain) / (left * is_real(left, 1e-5))) ** 2 * (self.df - df) / df
        return f, df, special.fdtrc(df, self.df - df, f)
