"""The numbers of a fit, on which its tests, tables and diagnostics are built."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from lmfast.core.distributions import f_pvalue
from lmfast.core.frozen import lazy, quiet_lazy
from lmfast.core.memory import check_memory
from lmfast.core.numerics import (
    BoolArray,
    FloatArray,
    PerMember,
    along,
    doubles,
    hypot,
    norm,
    other_side,
    quietly,
    ratio,
    transposed,
    unit_of,
    where,
)
from lmfast.core.problem import Problem
from lmfast.data.design import Design
from lmfast.data.request import PLAIN, Reading
from lmfast.methods import hypotheses
from lmfast.methods.moderation import Prior
from lmfast.methods.prediction import Application
from lmfast.methods.robust import Robust
from lmfast.methods.sandwich import Sandwich, robust_spreads, wald
from lmfast.results.base import Batchable, Index, counted
from lmfast.results.estimates import TStatistics
from lmfast.results.ftest import FTest
from lmfast.results.scores import Scores
from lmfast.results.stats import SufficientStats


def _share(explained: PerMember, residual: PerMember) -> PerMember:
    """Of the sum of these lengths' squares. 1 - rss / tss would lose the digits of a small R²."""
    return ratio(explained, hypot(explained, residual)) ** 2


class FitStatistics(TStatistics, Scores, Batchable):
    _design: Design
    # Pickles from 0.1.0 hold only those of these that it set.
    _robust: Robust | None = None
    _reading = PLAIN
    _selected = False
    _last_residual: PerMember = None
    _prior: Prior | None = None

    def __init__(
        self,
        stats: SufficientStats,
        problem: Problem,
        reading: Reading,
        robust: Robust | None = None,
        last_residual: PerMember = None,
        selected: bool = False,
        prior: Prior | None = None,
    ) -> None:
        self.__dict__.update(
            _stats=stats,
            _design=stats._design,
            _keys=stats._keys,
            _problem=problem,
            _reading=reading,
            _robust=robust,
            _last_residual=last_residual,
            _selected=selected,
            _prior=prior,
        )

    def _take(self, index: Index) -> Self:
        stats = self._stats._take(index)
        last = None if self._last_residual is None else self._last_residual[index]
        robust = self._robust and self._robust.member(index)
        prior = self._prior and self._prior.take(index)
        reading = self._reading._replace(dropped=None) if stats._keys is None else self._reading
        problem = self._problem.on(stats._moments)
        return type(self)(stats, problem, reading, robust, last, self._selected, prior)

    def _with_prior(self, prior: Prior | None) -> Self:
        if prior is self._prior:
            return self
        return type(self)(self._stats, self._problem, self._reading, prior=prior)

    # Counts

    @lazy
    def rank(self) -> PerMember:
        """The number of coefficients that are not aliased. Absorbed effects are not among them."""
        return counted(self._problem.rank if self._problem.absorbs else self._df)

    @lazy
    def df_model(self) -> PerMember:
        """The degrees of freedom of the overall F test: ``rank``, less 1 if the coefficients' own
        columns span a constant."""
        return counted(self._df_model)

    @lazy
    def df_resid(self) -> PerMember:
        """The residual degrees of freedom, ``nobs - rank - df_absorbed``."""
        df = self._problem.df_resid
        return df if self._decays else counted(df)

    @lazy
    def effective_nobs(self) -> PerMember:
        """The number of rows that errors and tests count. It is ``nobs``, except after ``rolling``
        with a ``half_life``, where it is (sum w)² / sum w² for the decaying weights w. It then
        takes the place of ``nobs`` in ``df_resid``, ``adj_r2``, ``loglik``, ``aic`` and ``bic``."""
        return self._problem.effective_nobs if self._decays else self.nobs

    @property
    def _decays(self) -> bool:
        return self._problem.centred.effective is not None

    @property
    def _df(self) -> PerMember:
        return self._problem.df

    @property
    def _df_model(self) -> PerMember:
        problem = self._problem
        return problem.rank if problem.intercept else problem.rank - problem.spans_constant

    @property
    def _df_tests(self) -> PerMember:
        """Those of the variance in F."""
        if self._prior is not None:
            return self._problem.df_resid + self._prior.df
        return self._problem.df_resid if self._robust is None else self._robust.df

    @property
    def _df_t(self) -> PerMember:
        """Those of t and of intervals, which limma caps although it does not cap F's."""
        prior = self._prior
        return self._df_tests if prior is None else np.minimum(self._df_tests, prior.pooled_df)

    def _reported(self, df: PerMember) -> PerMember:
        return counted(df) if self._prior is None and not self._decays else df

    @property
    def _t_df(self) -> Any:
        return along(self._df_t)

    # Coefficients

    @lazy
    def coef(self) -> FloatArray:
        """The estimated coefficients, in the order of ``names``. An aliased column's is NaN."""
        return self._problem.coef

    @lazy
    def _sigma(self) -> PerMember:
        if self._prior is not None:
            return self._prior.posterior(self._problem)
        df = self._problem.df_resid
        if self._decays:  # which can leave residuals, and yet no degrees of freedom
            df = where(df > 0, df, np.nan)
        return ratio(self._problem.residual, df**0.5)

    @lazy
    def _sandwich(self) -> Sandwich:
        assert self._robust is not None
        return Sandwich(self._robust, self._problem.orientation, self._problem.threads)

    def _spreads(self, coordinates: FloatArray) -> FloatArray:
        """Combinations' standard errors for a noise of 1."""
        plain, robust = norm(coordinates), self._robust
        if robust is None:
            return doubles(plain)
        units = coordinates * self._problem.orientation[..., None, :] / unit_of(plain)[..., None]
        blind = norm(units @ robust.blind) * plain if robust.blind.size else 0
        spreads = robust_spreads(robust, units, self._problem.threads) * plain
        return self._where_known(spreads, plain, blind, along)

    def _row_spreads(self, applied: Application) -> FloatArray:
        """Likewise, of predictions."""
        coordinates = self._problem.coordinates
        plain = applied.lengths(coordinates)
        if self._robust is None:
            return applied.with_levels(plain)
        root, blind = self._sandwich.root, self._sandwich.blind
        hidden = applied.lengths(coordinates @ blind) if blind.size else 0
        return self._where_known(applied.lengths(coordinates @ root), plain, hidden, applied.each)

    def _where_known(
        self, spreads: FloatArray, plain: FloatArray, blind: Any, each: Callable[[PerMember], Any]
    ) -> FloatArray:
        """NaN where the residuals cannot tell. ``each`` shapes a per-member value to match."""
        assert self._robust is not None
        floor = each(self._robust.floor)
        least = np.multiply(floor, plain, out=np.empty_like(spreads))  # quick in the same layout
        unknown = ~(spreads >= least) | (blind > plain)
        if unknown.any():
            # An exact fit has no errors to miss, unless it has too few clusters to tell.
            spreads[unknown & ((each(self._sigma) > 0) | np.isnan(floor))] = np.nan
        return spreads

    @lazy
    def stderr(self) -> FloatArray:
        """The standard errors of the coefficients, under the fit's ``cov``.

        They are 0 for an exact fit, and NaN for a saturated one. Under a robust ``cov``, one is NaN
        if a row of leverage 1, or a single cluster, helps to decide that coefficient.
        """
        spreads = self._problem.spreads
        if self._robust is not None:
            spreads = self._spreads(self._problem.coef_coordinates)
            spreads[self.aliased] = np.nan
        stderr: FloatArray = spreads * along(self._sigma)
        return stderr

    @quiet_lazy
    def vcov(self) -> FloatArray:
        """The k × k covariance matrix of the coefficients, under the fit's ``cov``.

        The classical one is ``sigma2 * inv(X'WX)``. A coefficient whose ``stderr`` is NaN has NaN
        in its row and column.
        """
        check_memory(2 * self.coef.size * len(self.names), "vcov")
        root = self._problem.coef_coordinates * along(along(self._sigma))
        if self._robust is not None:
            root = root @ self._sandwich.root
        root[np.isnan(self.stderr)] = np.nan
        return doubles(root @ transposed(root))

    @lazy
    def aliased(self) -> BoolArray:
        """Whether each coefficient's column is a linear combination of the earlier columns, to
        within rounding. Such a column is left out, and its coefficient is NaN."""
        return np.isnan(self.coef)

    @lazy
    def estimable(self) -> BoolArray:
        """Whether each coefficient would be the same whichever aliased column was left out."""
        return self._problem.estimable

    @quiet_lazy
    def condition_number(self) -> PerMember:
        """The ratio of the largest singular value of the predictors to the smallest.

        The columns are first centred, if there is an intercept, and scaled to length 1, so units
        do not matter. It is infinite if any column is aliased.
        """
        problem = self._problem
        moments = problem.moments
        if not moments.predictors:
            return where(problem.nobs > 0, 1.0, np.nan)
        unit = moments.x_part(moments.root / unit_of(problem.lengths)[..., None, :])
        singular = np.linalg.svd(unit, compute_uv=False) if moments.depth else np.zeros(1)
        condition = where(problem.has_aliased, np.inf, singular[..., 0] / singular[..., -1])
        return where(problem.nobs > 0, condition, np.nan)

    # Sums of squares

    @property
    def _residual(self) -> PerMember:
        problem = self._problem
        if self._keys is None:
            return problem.residual
        return np.where(problem.nobs > 0, problem.residual, np.nan)

    @lazy
    def _explained_within(self) -> PerMember:
        """By the slopes, beyond the mean or the absorbed effects."""
        problem = self._problem
        explained = problem.explained
        if not problem.intercept:
            explained = where(problem.spans_constant, problem.centred_twin.explained, explained)
        return explained if self._keys is None else np.where(problem.nobs > 0, explained, np.nan)

    @property
    def _explained(self) -> PerMember:
        if not self._problem.absorbs:
            return self._explained_within
        between = other_side(self._baseline, self._problem.total)
        return hypot(between, self._explained_within)

    @property
    def _total(self) -> PerMember:
        return hypot(self._explained, self._residual)

    @quiet_lazy
    def ss_reg(self) -> PerMember:
        """The regression sum of squares, ``tss - rss``, found without that subtraction."""
        return self._explained**2

    @quiet_lazy
    def tss(self) -> PerMember:
        """The total sum of squares: about the mean if the fit is ``centered``, else about zero."""
        return self._total**2

    @quiet_lazy
    def sigma2(self) -> PerMember:
        """The estimated variance of the errors, ``rss / df_resid``.

        After ``moderate`` it is ``(rss + prior_df * prior_sigma2) / (df_resid + prior_df)``.
        """
        return self._sigma**2

    def _fitted_prior(self) -> Prior:
        if self._prior is None:
            raise AttributeError("Only a moderated fit has a prior. Call moderate() on a batch.")
        return self._prior

    @property
    def prior_df(self) -> float:
        """The degrees of freedom that a moderated batch's prior is worth. It is infinite if the
        variances differ by no more than chance. Only the result of ``moderate`` has it."""
        return self._fitted_prior().df

    @quiet_lazy
    def prior_sigma2(self) -> PerMember:
        """The variance towards which a moderated batch's variances are shrunk: one number, or with
        a trend one for each member. Only the result of ``moderate`` has it."""
        return self._fitted_prior().sigma ** 2

    @lazy
    def centered(self) -> PerMember:
        """Whether the columns span a constant, as absorbed effects do, so that R² compares the fit
        with the mean."""
        spans = self._spans_constant
        return bool(spans) if self._keys is None else np.broadcast_to(spans, len(self))

    @lazy
    def multiple_r(self) -> PerMember:
        """The multiple correlation coefficient, which is the square root of ``r2``."""
        return self.r2**0.5

    @lazy
    def r2(self) -> PerMember:
        """R², the share of the response's variation that the fit explains: ``ss_reg / tss``."""
        return _share(self._explained, self._residual)

    @lazy
    def r2_within(self) -> PerMember:
        """The within R²: the share that the slopes explain of the variation that the absorbed
        effects leave in the response. With no absorbed factors it equals ``r2``."""
        return _share(self._explained_within, self._residual)

    @lazy
    def fvalue(self) -> PerMember:
        """The F statistic of the hypothesis that all the slopes are 0.

        With classical errors it is ``(ss_reg / df_model) / sigma2``, and under a robust ``cov`` it
        is Wald's statistic over ``df_model``. It is infinite for an exact fit. Absorbed effects are
        not tested, and what they explain is then left out of ``ss_reg``.
        """
        classical = ratio(ratio(self._explained_within, self._sigma) ** 2, self._df_model)
        if self._robust is None:
            return classical
        robust = self._f_test(hypotheses.slopes_vanish(self._problem, self._df_model)).fvalue
        return where(self._sigma == 0, classical, robust)

    @lazy
    def f_pvalue(self) -> PerMember:
        """The p-value of the F test that all the slopes are 0, whose statistic is ``fvalue``."""
        return f_pvalue(self.fvalue, self._df_model, self._df_tests)

    @property
    def last_residual(self) -> PerMember:
        """The residual of the row at which each window ends, from that window's own fit, which
        includes the row. Only a rolling fit has it."""
        if self._last_residual is None:
            raise AttributeError("Only a rolling fit has last_residual.")
        return self._last_residual

    def _need_one_factor(self, what: str) -> None:
        if (effects := self._stats._effects) is not None and len(effects.factors) > 1:
            raise ValueError(
                f"{what} need each row's leverage, which is known only with one absorbed factor. "
                f"Absorb {effects.factors[effects.largest].name!r} alone, and put the others among "
                "the terms."
            )

    def _f_test(self, hypothesis: hypotheses.Hypothesis, notes: Sequence[str] = ()) -> FTest:
        problem, df = self._problem, hypothesis.df
        with quietly():
            length = where(problem.nobs > 0, norm(hypothesis.coordinates), np.nan)
            statistic = (length / self._sigma) ** 2
            if self._robust is not None:
                robust = wald(self._sandwich, hypothesis, unit_of(self._sigma))
                statistic = where(self._sigma > 0, robust, statistic)
            if (self._sigma == 0).any():
                holds_exactly = (self._sigma == 0) & (length <= problem.geometry.noise_y)
                statistic = where(holds_exactly, np.nan, statistic)
            fvalue = statistic / where(df > 0, df, np.nan)
            return FTest(fvalue, df, self._reported(self._df_tests), length**2, self._keys, notes)
