"""Tests of the residuals for serial correlation, non-normality, unequal variance and curvature.

They are tests of the model whose rows have been multiplied by the roots of their weights. Each
auxiliary regression is on the fit's orthonormal coordinates, and on columns that have no units and
no offset, so it is as accurate as the residuals are.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lmfast.core.distributions import chi2_pvalue, f_pvalue, normal_cdf
from lmfast.core.frozen import lazy
from lmfast.core.moments import Moments
from lmfast.core.numerics import EPSILON, AnyArray, FloatArray, IntArray, transposed, unit_of
from lmfast.core.problem import Problem
from lmfast.data.cells import Cells
from lmfast.data.columns import Columns
from lmfast.data.design import Design
from lmfast.data.rows import Rows
from lmfast.sources.reduction import moments_of_cells

TESTS = ("durbin_watson", "jarque_bera", "breusch_pagan", "breusch_godfrey", "reset")
# An added column is aliased if less than this share of it is left, as in R's lm. The core's own
# rule would not do: it takes the columns to be exact, and these carry the fit's rounding.
_LEAST_SHARE = 1e-7


class Outcome(NamedTuple):
    statistic: Any = np.nan
    df: Any = np.nan
    pvalue: Any = np.nan

    def only(self, defined: Any) -> "Outcome":
        return Outcome(*(np.where(defined, part, np.nan) for part in self))


class Members(NamedTuple):
    """What the tests need of each fit."""

    nobs: FloatArray
    df_resid: FloatArray
    rank: FloatArray  # of the coordinates
    residual: FloatArray  # the length of the weighted residuals
    rounding: FloatArray  # the length that rounding can add to them
    spans_constant: FloatArray  # 1 or 0


class Residuals:
    """The rows that count, for each member in turn. Every member has a residual that is not 0.

    Args:
        bounds: Where each member's rows start, and where the last one's end.
        coordinates: Those of the unweighted rows, 1 + d by rows. The first is the intercept's.
        fitted: If the columns span a constant, any constant may have been taken from them.
        levels: Of the absorbed factor, if there is one. No two members share a level.
    """

    def __init__(
        self,
        members: Members,
        bounds: IntArray,
        coordinates: FloatArray,
        residuals: FloatArray,
        fitted: FloatArray,
        weights: FloatArray | None,
        repeats: FloatArray | None,
        levels: IntArray | None,
        threads: int | None,
    ) -> None:
        self.members, self.bounds, self.lengths = members, bounds, np.diff(bounds)
        self.coordinates, self.fitted, self.levels = coordinates, fitted, levels
        self.repeats, self.threads = repeats, threads
        self.is_weighted = weights is not None or repeats is not None
        ones = np.ones(len(residuals))
        self.counts = ones if repeats is None else repeats
        self.roots = ones if weights is None else np.sqrt(weights)
        # One repeat of each row. The sum of their squares over all the repeats is 1.
        self.unit = residuals * self.roots / self._each(members.residual)
        if repeats is not None:
            self.roots = self.roots * np.sqrt(repeats)
        self.is_series = members.nobs == self.lengths  # repeats have no order
        self.precision = members.rounding / members.residual

    # Between members and rows

    def _sum(self, values: FloatArray) -> FloatArray:
        return np.add.reduceat(values, self.bounds[:-1], axis=-1)

    def _each(self, values: AnyArray) -> AnyArray:
        return values if len(self.lengths) == 1 else values.repeat(self.lengths, axis=-1)

    def _steps(self, values: FloatArray) -> FloatArray:
        """From each row's predecessor; 0 in a member's first row."""
        steps = np.empty_like(values)
        np.subtract(values[..., 1:], values[..., :-1], out=steps[..., 1:])
        steps[..., self.bounds[:-1]] = 0
        return steps

    def _within(self, columns: FloatArray, roots: FloatArray) -> FloatArray:
        """What the levels' means leave of columns that have been multiplied by these roots."""
        if self.levels is None:
            return columns
        roots = roots / roots.max()
        totals, left = unit_of(np.bincount(self.levels, roots**2)), np.empty_like(columns)
        for column, own in zip(columns, left, strict=True):
            means = np.bincount(self.levels, roots * column) / totals
            np.subtract(column, roots * means[self.levels], out=own)
            size = unit_of(self._each(np.maximum.reduceat(abs(column), self.bounds[:-1])))
            before, after = self._sum((column / size) ** 2), self._sum((own / size) ** 2)
            own *= self._each(after > _LEAST_SHARE**2 * before)
        return left

    # Auxiliary regressions

    def _moments(
        self, blocks: Sequence[FloatArray], response: FloatArray, freq: FloatArray | None = None
    ) -> Moments:
        p = sum(map(len, blocks))
        design = Design(tuple(map(str, range(p))), np.full(p, EPSILON))
        columns: list[Columns] = [block.T for block in blocks if len(block)]
        rows = Rows(columns, [response], len(response), design).but(threads=self.threads)
        if freq is not None:
            rows = rows.but(freq=freq, weighting="freq")
        return moments_of_cells(Cells.of_runs(rows, self.bounds), compact=True)

    def _problem(self, moments: Moments, *, intercept: bool) -> Problem:
        roundoff = np.full(moments.predictors, EPSILON)
        return Problem(moments, roundoff, intercept, _LEAST_SHARE, self.threads)

    @lazy
    def _basis(self) -> FloatArray:
        """Orthonormal, or 0."""
        return self.coordinates * self.roots if self.is_weighted else self.coordinates

    def _added(self, columns: FloatArray) -> tuple[Problem, FloatArray]:
        """The residuals' regression on the model and these columns, and the rank that they add."""
        response = self.unit if self.repeats is None else self.unit * np.sqrt(self.repeats)
        moments = self._moments([self._basis, self._within(columns, self.roots)], response)
        problem = self._problem(moments, intercept=False)
        return problem, problem.rank - self.members.rank

    # The tests

    def durbin_watson(self, *, with_pvalue: bool) -> Outcome:
        steps = self._steps(self.unit)
        statistic = self._sum(steps**2)
        pvalue = self._durbin_watson_tail(statistic, steps) if with_pvalue else np.nan
        return Outcome(statistic, np.nan, pvalue).only(self.is_series)

    def _durbin_watson_tail(self, statistic: FloatArray, residual_steps: FloatArray) -> FloatArray:
        """The lower tail of the normal distribution with the statistic's exact mean and variance.

        With D the differencing matrix, A = D'D, Q the basis and M = I - QQ', those come from
        tr MA = tr A - |DQ|² and tr (MA)² = tr A² - 2 |AQ|² + |Q'AQ|², in Frobenius norms.
        """
        n, df, steps = self.members.nobs, self.members.df_resid, self._steps(self._basis)
        moments = self._problem(self._moments([steps], residual_steps), intercept=False).moments
        root = moments.x_part(moments.root)
        gram = transposed(root) @ root
        trace = np.trace(gram, axis1=-2, axis2=-1)
        neighbours = np.append(np.einsum("ij,ij->j", steps[:, 1:], steps[:, :-1]), 0)
        first = 2 * (n - 1) - trace
        second = 2 * (3 * n - 4) - 4 * (trace - self._sum(neighbours)) + (gram**2).sum(axis=(1, 2))
        mean = first / df
        scatter = second - first * mean
        variance = np.where(scatter > _LEAST_SHARE * n, 2 * scatter / (df * (df + 2)), np.nan)
        return normal_cdf((statistic - mean) / np.sqrt(variance))

    def jarque_bera(self) -> Outcome:
        n = self.members.nobs
        centred = self.unit - self._each(self._sum(self.counts * self.unit) / n)
        squares = centred**2
        counted = self.counts * squares
        second, third, fourth = (
            self._sum(v) for v in (counted, counted * centred, counted * squares)
        )
        statistic = n * (n * third**2 / second**3 / 6 + (n * fourth / second**2 - 3) ** 2 / 24)
        return Outcome(statistic, 2, chi2_pvalue(statistic, 2)).only(second > self.precision**2)

    def breusch_pagan(self) -> Outcome:
        n, squares, slopes = self.members.nobs, self.unit**2, self.coordinates[1:]
        total = np.sqrt(self._sum(self.counts * (squares - self._each(1 / n)) ** 2))
        df: Any = 0
        if self.levels is not None:
            roots = np.sqrt(self.counts)
            squares = self._within(squares[None] * roots, roots)[0] / roots
            slopes = self._within(slopes * roots, roots) / roots if self.is_weighted else slopes
            df = n - self.members.df_resid - self.members.rank - 1  # the effects', less the mean's
        problem = self._problem(self._moments([slopes], squares, self.repeats), intercept=True)
        share = (problem.explained / total) ** 2
        if self.levels is not None:
            share = np.maximum(1 - (problem.residual / total) ** 2, 0)
        df = df + problem.rank
        largest = np.maximum.reduceat(abs(self.unit), self.bounds[:-1])
        varies = total > 2 * largest * self.precision
        return Outcome(n * share, df, chi2_pvalue(n * share, df)).only(varies & (df > 0))

    def breusch_godfrey(self, lags: int) -> Outcome:
        defined = self.is_series & (self.members.df_resid > lags)
        if not defined.any():
            return Outcome()
        lagged = np.empty((lags, len(self.unit)))
        earlier = self.unit
        for column in lagged:
            column[1:] = earlier[:-1]
            column[self.bounds[:-1]] = 0
            earlier = column
        # A column of residuals that are only rounding, as those of leverage 1 are, adds nothing.
        lagged *= self._each(self._sum(lagged**2) > self.precision**2)
        problem, df = self._added(lagged)
        statistic = self.members.nobs * problem.explained**2
        return Outcome(statistic, df, chi2_pvalue(statistic, df)).only(defined & (df > 0))

    def _powers(self) -> FloatArray:
        """Two columns that add to the model what the fitted values' square and cube do.

        With f the fitted values and u = f - mean(f), those are u² and u³ if the model spans a
        constant, and else f u and f u². Raw powers would be all but collinear under an offset.
        """
        heaviest = np.maximum.reduceat(self.roots, self.bounds[:-1])
        shares = (self.roots / self._each(heaviest)) ** 2
        mean = self._sum(shares * self.fitted) / self._sum(shares)
        centred = self.fitted - self._each(mean)
        size = unit_of(np.maximum.reduceat(abs(centred), self.bounds[:-1]))
        centred /= self._each(size)
        length = np.sqrt(self._sum(shares * centred**2)) * size * heaviest
        offset = np.where(self.members.spans_constant, 0, mean / size)
        scale = (length > self.members.rounding) / (1 + abs(offset))
        first = (centred + self._each(offset)) * self._each(scale) * centred * np.sqrt(shares)
        return np.stack([first, first * centred])

    def reset(self) -> Outcome:
        problem, df = self._added(self._powers())
        df_left = self.members.df_resid - df
        left = np.where(problem.residual > self.precision, problem.residual, 0)
        statistic = (problem.explained / left) ** 2 * df_left / df
        defined = (df > 0) & (df_left > 0)
        return Outcome(statistic, df, f_pvalue(statistic, df, df_left)).only(defined)
