"""One least-squares fit. What lmfast also has goes by lmfast's name."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm
from scipy import special

from crossing.reference import Borderline, absorbed
from crossing.reference.sandwich import Sandwich
from crossing.reference.span import ROUNDING, Span, is_real


class Test(NamedTuple):
    fvalue: float
    df_num: int
    df_den: int
    ss: float
    tolerance: float

    @property
    def pvalue(self):
        return f_pvalue(self.fvalue, self.df_num, self.df_den)


def f_pvalue(fvalue, df_num, df_den):
    tail = special.chdtrc(df_num, fvalue * df_num)
    return tail if np.isinf(df_den) else special.fdtrc(df_num, df_den, fvalue)


def t_statistics(coef, stderr, df):
    tvalues = coef / np.where(stderr > 0, stderr, np.nan)
    return tvalues, 2 * special.stdtr(df, -abs(tvalues))


def reach(stderr, df, level):
    """Half the width of an interval."""
    return stderr * special.stdtrit(df, (1 + level) / 2)


def scores(full, rss, df):
    """What is said alike of a fit and of each model on a path. ``full`` has all the columns."""
    n = full.rows.effective_n
    loglik = (full.rows.log_weights - n * (np.log(2 * np.pi * rss / n) + 1)) / 2
    loglik = np.where((n <= df) & (rss > 0), np.nan, loglik)  # as weights that decay can leave
    unexplained = rss / full.tss
    return {
        "r2": 1 - unexplained,
        "r2_within": 1 - rss / full.tss_within,
        "adj_r2": 1 - unexplained * (n - full.centered) / np.where(n > df, n - df, np.nan),
        "loglik": loglik,
        "aic": 2 * df - 2 * loglik,
        "bic": np.log(n) * df - 2 * loglik,
    }


def interpolates(rows, rss, rank):
    """Whether selection takes a fit of all these columns to be saturated."""
    k, n, rank = rows.X.shape[1], rows.n - rows.df_absorbed, rank - rows.df_absorbed
    if rank == n or rss > 0 or rank >= k:
        return rank == n
    estimable = k - Span(rows.weighted(rows.X)).relations.any(axis=1).sum()
    crowded = rank > 10 and (rank > n / 2 or rank < 0.75 * k)
    return crowded or (estimable < rank / 4 and (rank > 10 or k - rank >= 3))


class Fit:
    def __init__(self, rows, cov="classical", lags=None):
        self.rows, self.y = rows, rows.weighted(rows.y)
        self.span = span = Span(rows.weighted(rows.X))
        # Rounding is in proportion to the columns as they were given.
        plain = rows.plain or rows
        self._length = norm(plain.weighted(plain.y))
        self._condition = max(1, norm(span.inverse.T * norm(plain.weighted(plain.X), axis=0)))
        if self._condition > min(1e7, 0.02 / rows.roundoff):
            raise Borderline("a column is all but aliased")
        self.nobs, self.n_dropped, self.rank = rows.n, rows.n_dropped, span.rank + rows.df_absorbed
        self.df_resid = self.df = max(rows.effective_n - self.rank, 0)
        if (
            rows.shares is not None
            and rows.n > self.rank
            and abs(rows.effective_n - self.rank) < 0.2
        ):
            raise Borderline("the effective rows leave next to no degrees of freedom")
        if self.df_resid < 1 and rows.plain and rows.df_absorbed != absorbed.true_rank(rows.levels):
            raise Borderline("whether the fit is saturated turns on a bound")
        self.effects, self.solution = span.Q.T @ self.y, span.solve(self.y)
        self.aliased = ~np.isin(np.arange(rows.X.shape[1]), span.kept)
        self.coef = np.where(self.aliased, np.nan, self.solution)
        self.rss = span.rss(self.y)
        self.sigma2 = self.rss / (self.df_resid or np.nan)

        # The length beside which errors are judged, and their greatest relative size.
        self.noise = self.rss**0.5 or self._length or 1.0
        self.tolerance = self.tolerance_at(self.noise)
        self.sandwich = None
        if cov != "classical":
            residuals = (self.y - span.Q @ self.effects) * (self.rss > 0)
            self.sandwich = Sandwich(rows, span, residuals, cov, lags)
            self.df, self.tolerance = self.sandwich.df, self.tolerance / self.sandwich.least_room
        if self.tolerance > 1e-4:
            raise Borderline("too few digits are sure")

    def tolerance_at(self, noise):
        """For a model of these columns whose residuals have this length."""
        return 1e-10 + 1e-13 * self._condition * max(1, self._length / noise)

    @property
    def status(self):
        if not self.df_resid:
            return "saturated"
        return "aliased" if self.aliased.any() else "ok" if self.rss else "exact"

    @property
    def interpolates(self):
        return interpolates(self.rows, self.rss, self.rank)

    # Sums of squares

    @cached_property
    def centered(self):
        return bool(self.rows.plain or self.span.rss(np.sqrt(self.rows.w)) == 0)

    @cached_property
    def _baseline(self):
        return Span(np.sqrt(self.rows.w)[:, None][:, : int(self.centered and not self.rows.plain)])

    @property
    def df_model(self):
        return self.span.rank - self._baseline.rank

    @cached_property
    def tss(self):
        if plain := self.rows.plain:
            return Span(np.sqrt(plain.w)[:, None]).rss(plain.weighted(plain.y))
        return self.tss_within

    @cached_property
    def tss_within(self):
        return self._baseline.rss(self.y)

    @cached_property
    def overall(self):
        return self.test_directions(self._beyond(self._baseline, self.span))

    @property
    def condition_number(self):
        if self.aliased.any():
            return np.inf
        X = self.rows.predictors
        X = self.rows.weighted(X - self.rows.intercept * self.rows.mean(X))
        return np.linalg.cond(X / norm(X, axis=0))

    # Combinations of the coefficients, each a row of L

    def is_estimable(self, L):
        span = self.span
        sizes = norm(span.relations * span.lengths[:, None], axis=0)
        breaches = abs(L @ span.relations) / (np.outer(self.spreads(L), sizes) + 1e-200)
        # lmfast looks at one mixture of the relations, in which their breaches can partly cancel.
        doubt = max(1e-7, (1e3 if len(sizes) == 1 else 1e5) * self.rows.roundoff)
        return ~is_real(breaches.max(axis=1, initial=0), doubt)

    @property
    def estimable(self):
        return self.is_estimable(np.eye(len(self.coef))) & ~self.aliased

    def values(self, L):
        return np.where(self.is_estimable(L), L @ self.solution, np.nan)

    def spreads(self, L):
        """The classical standard errors, for a noise of 1."""
        return norm(L @ self.span.inverse, axis=1)

    def root(self, L):
        """Times its transpose, the covariance."""
        coordinates = L @ self.span.inverse
        if self.sandwich is None:
            return coordinates * self.sigma2**0.5
        return self.sandwich.root(coordinates)

    def stderr(self, L):
        is_defined = self.df_resid and (self.sandwich is None or self.sandwich.is_defined)
        return norm(self.root(L), axis=1) if is_defined else np.full(len(L), np.nan)

    # Tests

    def _span_of(self, predictors):
        return Span(self.span.A[:, self.rows.positions(predictors)])

    def _beyond(self, small, large):
        """The coordinates of a basis of what one span adds to another inside it."""
        added = large.Q - small.Q @ (small.Q.T @ large.Q)
        return np.linalg.svd(self.span.Q.T @ added)[0][:, : large.rank - small.rank]

    def test_directions(self, basis, gaps=None):
        """That y has no effect along orthonormal directions, where it is seen to have ``gaps``."""
        gaps, df = self.effects @ basis if gaps is None else gaps, basis.shape[1]
        ss, tolerance = gaps @ gaps, self.tolerance
        if not df or not self.df_resid:
            wald = np.nan
        elif not self.rss:
            wald = np.inf if ss**0.5 > ROUNDING * norm(self.y) else np.nan
        elif self.sandwich is None:
            wald = ss / self.sigma2
        else:
            wald, magnification = self.sandwich.wald(basis, gaps)
            tolerance *= magnification
        return Test(wald / max(df, 1), df, self.df, ss, tolerance)

    def test_added(self, before, added):
        """That some predictors add nothing to others."""
        small, large = self._span_of(before), self._span_of([*before, *added])
        return self.test_directions(self._beyond(small, large))

    def test_dropping(self, columns):
        others = [j for j in range(self.rows.predictors.shape[1]) if j not in columns]
        return self.test_added(others, columns)

    def test_equal(self, L, value):
        """That ``L @ coef == value``, for estimable and independent rows."""
        basis, triangle = np.linalg.qr((L @ self.span.inverse).T)
        test = self.test_directions(basis, np.linalg.solve(triangle.T, L @ self.solution - value))
        return test._replace(
            tolerance=test.tolerance * np.linalg.cond(triangle / norm(triangle, axis=0))
        )

    def test_term(self, term, terms, kind):
        """Its row in an analysis of variance."""
        if kind == 3:
            return self.test_dropping(term.columns)
        if kind == 1:
            return self.test_added(range(term.columns[0]), term.columns)
        above = [j for other in terms if other.variables > term.variables for j in other.columns]
        rest = [j for t in terms if not t.variables >= term.variables for j in t.columns]
        own = self.test_added(rest, term.columns)
        if self.sandwich is None or not self.rss or not own.df_num:
            return own
        # As in R's car: Wald's statistic for the term and its interactions, less theirs alone.
        both, theirs = self.test_dropping([*term.columns, *above]), self.test_dropping(above)
        wald = both.fvalue * both.df_num
        alone = wald - (theirs.fvalue * theirs.df_num if theirs.df_num else 0)
        tolerance = both.tolerance * max(1, wald / max(alone, 1))
        return own._replace(fvalue=alone / own.df_num, tolerance=tolerance)

    # Influence

    @cached_property
    def leverage(self):
        return norm(self.span.Q, axis=1) ** 2

    def influence(self, i):
        """A row's diagnostics and dfbetas, by fitting again without it."""
        rows, x, h = self.rows, self.rows.X[i], self.leverage[i]
        without = Fit(rows.take(np.arange(rows.n) != i))
        change = self.solution - without.solution
        if without.rank < self.rank:
            change = change * np.nan
        sigma = self.sigma2**0.5 or np.nan
        other_sigma = without.sigma2**0.5 if self.rss else np.nan
        if other_sigma == 0:
            raise Borderline("the other rows fit exactly")
        residual, root = rows.y[i] - x @ self.solution, rows.w[i] ** 0.5
        scaled = root * residual / (1 - h) ** 0.5 if without.rank == self.rank else np.nan
        table = {
            "standardized": scaled / sigma,
            "studentized": scaled / other_sigma,
            "cooks_d": norm(self.span.A @ change) ** 2 / (self.rank * sigma**2),
            "dffits": root * (x @ change) / (other_sigma * h**0.5)
            if h
            else 0 * scaled / other_sigma,
            "loo_residual": residual + x @ change,
        }
        dfbetas = change / (other_sigma * self.spreads(np.eye(len(x))))
        tolerance = max(self.tolerance, without.tolerance) / (1 - h if h < 1 - 1e-12 else 1)
        return table, np.where(self.aliased, np.nan, dfbetas), tolerance
