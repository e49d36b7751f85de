"""What single models and paths share, so that they cannot disagree."""

from typing import Any

import numpy as np

from lmfast.core.frozen import lazy, quiet_lazy
from lmfast.core.moments import LOG_WEIGHT
from lmfast.core.numerics import AnyArray, PerMember, ratio, where
from lmfast.core.problem import Problem
from lmfast.data.keys import Keys
from lmfast.data.read import read_new
from lmfast.data.request import Data, Missing, Reading
from lmfast.data.rows import Rows
from lmfast.methods.prediction import Application
from lmfast.methods.rank import status_of
from lmfast.results.stats import SufficientStats

UNCENTERED = "uncentered: against zero, since there is no constant"


class Scores:
    _stats: SufficientStats
    _problem: Problem
    _keys: Keys | None
    _reading: Reading
    _residual: Any  # the root of the RSS
    _total: Any  # the root of the total sum of squares
    _df: Any

    def _per_model(self, value: PerMember) -> Any:
        """A per-member value, shaped to broadcast against ``_residual``."""
        return value

    @property
    def _n(self) -> Any:
        return self._per_model(self._problem.effective_nobs)

    @property
    def _spans_constant(self) -> PerMember:
        """Absorbed effects do."""
        return self._stats._effects is not None or self._problem.spans_constant

    @lazy
    def _baseline(self) -> PerMember:
        """The root of the total sum of squares, before any effects are taken out."""
        problem = self._problem
        return problem.total_of(self._stats._plain) if problem.absorbs else problem.baseline

    def _apply(
        self,
        X: Data,
        y: Data = None,
        *,
        response: bool = False,
        by: Data = None,
        absorb: Data = None,
        missing: Missing | None = None,
        lag: int = 0,
    ) -> Application:
        """With a ``response``, the caller decides which rows may have a new level."""
        stats, keys, missing = self._stats, self._keys, missing or self._reading.missing
        rows = read_new(stats._design, X, y, response=response, keys=keys)
        applied = Application(self._problem, keys, rows, missing, by, lag, stats._lookup, absorb)
        if not response:
            applied.refuse_new_levels()
        return applied

    def _check_weighting(self, given: str, what: str) -> None:
        """Of rows that are meant to be those that were fitted. ``what`` names the result."""
        if given != self._stats._weighting:
            raise ValueError(
                f"The {what} has {self._stats._weighting or 'no weights'}. "
                "Pass the same weights= and freq= as it had."
            )

    def _side(self, name: str, given: Data, rows: Rows) -> Data:
        """An argument, or else the column that it named in the fit, if the rows have that."""
        column = self._reading.columns.get(name)
        is_there = column and rows.frame is not None and column in rows.frame
        return column if given is None and is_there else given

    @lazy
    def names(self) -> AnyArray:
        """The names of the coefficients, as an array. ``Intercept`` is first, if there is one."""
        return self._stats._design.coef_names(self._problem.intercept)

    @property
    def nobs(self) -> PerMember:
        """The number of rows in the fit. A row counts ``freq`` times, and not at all if it was
        dropped or has the weight 0."""
        return self._stats.nobs

    @property
    def n_dropped(self) -> PerMember:
        """The number of rows left out for a missing value."""
        return self._stats.n_dropped

    @property
    def df_absorbed(self) -> PerMember:
        """The degrees of freedom that the absorbed effects take, the intercept's among them; 0 if
        there are none. With three factors or more it is an upper bound, and usually exact."""
        return self._stats.df_absorbed

    @property
    def n_singletons(self) -> PerMember:
        """The number of rows that are alone in a level of an absorbed factor, or become so once
        such rows are set aside. The effects fit them exactly. They count in ``nobs``."""
        return self._stats.n_singletons

    @lazy
    def status(self) -> PerMember:
        """The state of the full least-squares model, as a word.

        It is the first that holds of ``"empty"`` (no rows), ``"saturated"`` (no residual degrees of
        freedom), ``"aliased"`` (a column repeats others), ``"exact"`` (no residuals) and ``"ok"``.
        """
        return status_of(self._problem)

    @quiet_lazy
    def rss(self) -> PerMember:
        """The residual sum of squares, ``sum(weights * residuals ** 2)``. It is exactly 0 if the
        residuals are only rounding."""
        return self._residual**2

    @lazy
    def r2(self) -> PerMember:
        """R², the share of the response's variation that is explained: ``1 - rss / tss``.

        ``tss`` is taken about the mean if the columns span a constant, and otherwise about zero.
        """
        return self._share_explained(self._total)

    @quiet_lazy
    def r2_within(self) -> PerMember:
        """The within R²: the share that the slopes explain of the variation that the absorbed
        effects leave in the response. With no absorbed factors it equals ``r2``."""
        return self._share_explained(self._per_model(self._problem.baseline))

    def _share_explained(self, total: Any) -> PerMember:
        r2 = 1 - ratio(self._residual, total) ** 2
        return where(abs(r2) < 1e-14, 0.0, r2)  # the mean explains exactly nothing

    @quiet_lazy
    def adj_r2(self) -> PerMember:
        """R² adjusted for the model's size: ``1 - (rss / (n - df)) / (tss / (n - 1))``.

        Here n is ``nobs``, and df counts the fitted parameters, with the intercept and any absorbed
        effects. If R² is taken about zero, n stands in place of n - 1.
        """
        total_df = self._n - self._per_model(self._spans_constant)
        return np.where(
            self._n > self._df,
            1 - (self._residual / self._total) ** 2 * total_df / (self._n - self._df),
            np.nan,
        )[()]

    @quiet_lazy
    def loglik(self) -> PerMember:
        """The Gaussian log-likelihood, at its maximum over the variance.

        It is ``(sum(log(weights)) - n * (log(2 * pi * rss / n) + 1)) / 2``, where n is ``nobs``.
        """
        log_weights = self._per_model(self._problem.centred.data[LOG_WEIGHT])
        misfit = self._n * (np.log(2 * np.pi / self._n) + 2 * np.log(self._residual) + 1)
        # Weights that decay can leave a residual, but no effective rows to judge it by.
        return where((self._n <= self._df) & (self._residual > 0), np.nan, log_weights - misfit) / 2

    @quiet_lazy
    def aic(self) -> PerMember:
        """Akaike's information criterion, ``2 * df - 2 * loglik``. Lower is better.

        df counts the fitted parameters. As in statsmodels, the variance is not one of them.
        """
        return 2 * self._df - 2 * self.loglik

    @quiet_lazy
    def bic(self) -> PerMember:
        """The Bayesian information criterion, ``log(nobs) * df - 2 * loglik``. Lower is better.

        df counts the fitted parameters. As in statsmodels, the variance is not one of them.
        """
        return np.log(self._n) * self._df - 2 * self.loglik
