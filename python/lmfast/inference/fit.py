"""A least-squares fit, or a batch of them."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import numpy as np

from lmfast.distributions import f_pvalue, t_multiple
from lmfast.errors import check_choice
from lmfast.frozen import lazy, quiet_lazy
from lmfast.inference import hypotheses
from lmfast.inference.anova import anova
from lmfast.inference.diagnostics import Influence
from lmfast.inference.estimates import Estimates, TStatistics
from lmfast.inference.ftest import FTest
from lmfast.inference.robust import Robust, from_release_0_1, wald
from lmfast.inputs.design import Design, labels
from lmfast.inputs.read import Data, Missing
from lmfast.inputs.request import PLAIN
from lmfast.inputs.rows import Rows
from lmfast.numerics import (
    BoolArray,
    FloatArray,
    PerMember,
    along,
    doubles,
    hypot,
    norm,
    quietly,
    ratio,
    transposed,
    unit_of,
    where,
)
from lmfast.predictor import Predictor, make_predictor
from lmfast.problem import Problem
from lmfast.report import fits
from lmfast.report.table import Table
from lmfast.result import Batchable, counted, stacked
from lmfast.runtime import check_memory
from lmfast.scores import Scores
from lmfast.stats import SufficientStats


class Fit(TStatistics, Scores, Batchable):
    """The result of ``ols`` or ``rolling``.

    Per-coefficient attributes have length k, with the intercept first. In a batch, every attribute
    but ``names`` has one more leading axis, labelled by ``keys``; ``len(fits)``, ``fits[i]`` and
    ``fits.get(key)`` give the members.
    """

    _design: Design
    _robust: Robust | None = None
    _reading = PLAIN
    _selected = False
    _last_residual: PerMember = None

    def __init__(self, stats: SufficientStats, problem: Problem, **extras: object) -> None:
        self.__dict__.update(
            extras, _stats=stats, _design=stats._design, _keys=stats._keys, _problem=problem
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        robust = state.get("_robust")
        if robust is not None and robust.blind is None:
            state = {
                name: state[name]
                for name in state
                if not isinstance(getattr(Fit, name, None), lazy)
            }
            state["_robust"] = from_release_0_1(robust, state["_problem"])
        super().__setstate__(state)

    def _member(self, index: int) -> Self:
        stats = self._stats._member(index)
        last = None if self._last_residual is None else self._last_residual[index]
        robust = self._robust and self._robust.member(index)
        reading = self._reading._replace(dropped=None)
        return type(self)(
            stats,
            self._problem.on(stats._factor),
            _robust=robust,
            _reading=reading,
            _selected=self._selected,
            _last_residual=last,
        )

    # Counts

    @lazy
    def rank(self) -> PerMember:
        """The number of coefficients that are not aliased."""
        return counted(self._df)

    @lazy
    def df_model(self) -> PerMember:
        """The rank, less 1 if the fit is ``centered``."""
        return counted(self._df_model)

    @lazy
    def df_resid(self) -> PerMember:
        """``nobs - rank``."""
        return counted(self._problem.df_resid)

    @property
    def _df(self) -> PerMember:
        return self._problem.df

    @property
    def _df_model(self) -> PerMember:
        problem = self._problem
        return problem.rank if problem.intercept else problem.rank - problem.spans_constant

    @property
    def _df_tests(self) -> PerMember:
        return self._problem.df_resid if self._robust is None else self._robust.df

    @property
    def _t_df(self) -> Any:
        return along(self._df_tests)

    # Coefficients

    @lazy
    def coef(self) -> FloatArray:
        """NaN where a column is aliased."""
        return self._problem.coef

    @lazy
    def _sigma(self) -> PerMember:
        return ratio(self._problem.residual, self._problem.df_resid**0.5)

    @lazy
    def _sandwich(self) -> Robust:
        """The robust covariance, in the problem's own coordinates."""
        assert self._robust is not None
        return self._robust.reoriented(self._problem)

    def _spreads(
        self,
        coordinates: FloatArray,
        measure: Callable[[FloatArray], FloatArray] = norm,
        each: Callable[[PerMember], Any] = along,
    ) -> FloatArray:
        """Standard errors for a noise of 1, NaN where the residuals cannot tell them. ``measure``
        gives the lengths of the combinations' images, and ``each`` a member's value for those."""
        plain = measure(coordinates)
        if self._robust is None:
            return plain
        _, root, _, _, blind, floor = self._sandwich
        spreads = measure(coordinates @ root)
        unknown = ~(spreads >= each(floor) * plain)
        if blind.size:
            unknown |= measure(coordinates @ blind) > plain
        # An exact fit has no errors to miss, unless it has too few clusters to tell.
        unknown &= (each(self._sigma) > 0) | np.isnan(each(floor))
        return np.where(unknown, np.nan, spreads)

    @lazy
    def stderr(self) -> FloatArray:
        """The standard errors, under the fit's ``cov``. 0 for an exact fit; NaN if saturated, and
        under a robust ``cov`` if one row or one cluster alone helps to decide the coefficient."""
        spreads = self._problem.spreads
        if self._robust is not None:
            spreads = np.where(self.aliased, np.nan, self._spreads(self._problem.coef_coordinates))
        stderr: FloatArray = spreads * along(self._sigma)
        return stderr

    @quiet_lazy
    def vcov(self) -> FloatArray:
        """The k × k covariance of the coefficients, with NaN for those whose ``stderr`` is."""
        check_memory(2 * self.coef.size * len(self.names), "vcov")
        root = self._problem.coef_coordinates * along(along(self._sigma))
        if self._robust is not None:
            root = root @ self._sandwich.root
        root[np.isnan(self.stderr)] = np.nan
        return doubles(root @ transposed(root))

    @lazy
    def aliased(self) -> BoolArray:
        """Whether only rounding is left of each column, after the earlier ones."""
        return np.isnan(self.coef)

    @lazy
    def estimable(self) -> BoolArray:
        """Whether each coefficient would be the same whichever aliased column was left out."""
        return self._problem.estimable

    @quiet_lazy
    def condition_number(self) -> PerMember:
        """Of the centred, unit-length columns (not centred without an intercept). Infinite if any
        is aliased."""
        problem = self._problem
        factor = problem.factor
        if not factor.predictors:
            return where(problem.nobs > 0, 1.0, np.nan)
        unit = factor.x_part(factor.root / unit_of(problem.lengths)[..., None, :])
        singular = np.linalg.svd(unit, compute_uv=False) if factor.depth else np.zeros(1)
        condition = where(problem.has_aliased, np.inf, singular[..., 0] / singular[..., -1])
        return where(problem.nobs > 0, condition, np.nan)

    # Sums of squares

    @property
    def _residual(self) -> PerMember:
        residual = self._problem.residual
        return (
            residual if self._keys is None else np.where(self._problem.nobs > 0, residual, np.nan)
        )

    @lazy
    def _explained(self) -> PerMember:
        problem = self._problem
        explained = problem.explained
        if not problem.intercept:
            explained = where(problem.spans_constant, problem.centred_twin.explained, explained)
        return explained if self._keys is None else np.where(problem.nobs > 0, explained, np.nan)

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
        """``rss / df_resid``."""
        return self._sigma**2

    @lazy
    def centered(self) -> PerMember:
        """Whether the columns span a constant, so that R² and F compare the fit with the mean."""
        spans = self._problem.spans_constant
        return bool(spans) if self._keys is None else np.broadcast_to(spans, len(self))

    @lazy
    def multiple_r(self) -> PerMember:
        """The root of ``r2``."""
        return self.r2**0.5

    @lazy
    def r2(self) -> PerMember:
        """``ss_reg / tss``."""
        return ratio(self._explained, self._total) ** 2

    @lazy
    def fvalue(self) -> PerMember:
        """The F statistic that all the slopes are 0; infinite for an exact fit."""
        if self._robust is not None:
            return self._f_test(hypotheses.slopes_vanish(self._problem, self._df_model)).fvalue
        return ratio(ratio(self._explained, self._sigma) ** 2, self._df_model)

    @lazy
    def f_pvalue(self) -> PerMember:
        """The p-value of ``fvalue``."""
        return f_pvalue(self.fvalue, self._df_model, self._df_tests)

    @property
    def last_residual(self) -> PerMember:
        """For a rolling fit: the residual of the row at which each window ends."""
        if self._last_residual is None:
            raise AttributeError("Only a rolling fit has last_residual.")
        return self._last_residual

    # Rows

    def _side(self, name: str, given: Data, rows: Rows) -> Data:
        """An argument, or else the column that it named in the fit, if the rows have that."""
        column = self._reading.columns.get(name)
        return (
            column
            if given is None and column and rows.frame is not None and column in rows.frame
            else given
        )

    def predict(self, X: Data, *, by: Data = None, missing: Missing | None = None) -> FloatArray:
        """The fitted mean for each row of ``X``.

        Frames are matched by column name, and arrays by position. A batch of responses gives a
        column for each. In a batch of groups, ``by`` sends each row to its own group's fit, and in
        a rolling fit row i goes to member i. ``missing`` defaults to the fit's; a dropped row gets
        NaN. So, with a ``RankWarning``, does one that depends on which aliased column was left out.
        """
        applied = self._apply(X, by=by, missing=missing)
        return applied.fitted(applied.estimable_deviations())

    def predictor(self) -> Predictor:
        """The coefficients and the coding alone, to predict with where the rows may not go."""
        problem, used = self._problem, np.ones(len(self._design.names), bool)
        deficient = [(problem.has_aliased, np.flatnonzero(used))] * problem.any_aliased
        return make_predictor(
            problem, self._design, self._keys, self.coef, used, deficient, self._reading.missing
        )

    def residuals(
        self,
        X: Data,
        y: Data = None,
        *,
        weights: Data = None,
        freq: Data = None,
        by: Data = None,
        missing: Missing | None = None,
    ) -> FloatArray:
        """``y - predict(X)``, not multiplied by any weight. A formula fit takes the frame alone.

        A row whose entry in ``weights`` or ``freq`` is missing counts as missing.
        """
        applied = self._apply(X, y, response=True, by=by, missing=missing)
        residuals = applied.residuals(applied.estimable_deviations())
        for name, given in ("weights", weights), ("freq", freq), ("clusters", None):
            if (values := self._side(name, given, applied.rows)) is not None:
                residuals[applied.rows.side_levels(values, name).codes < 0] = np.nan
        return residuals

    def predict_interval(
        self,
        X: Data,
        level: float = 0.95,
        kind: Literal["prediction", "confidence"] = "prediction",
        *,
        weights: Data = None,
        by: Data = None,
        missing: Missing | None = None,
    ) -> Table:
        """Intervals for a new observation, or with ``kind="confidence"`` for its mean.

        The ``Table`` has ``mean``, the ``stderr`` that the interval uses, ``lower`` and ``upper``.
        A new observation's variance is ``sigma2 / weights``, with a default weight of 1.
        """
        check_choice("kind", kind, ("prediction", "confidence"))
        multiple = t_multiple(level, self._df_tests)
        applied = self._apply(X, by=by, missing=missing)
        mean = applied.fitted(applied.estimable_deviations())
        notes = self._notes()
        with quietly():
            variance = self._spreads(self._problem.coordinates, applied.lengths, applied.each) ** 2
            if kind == "prediction":
                weights = self._side("weights", weights, applied.rows)
                noise = 1.0 if weights is None else 1 / applied.rows.new_weights(weights)
                variance = (variance.T + noise).T
                if weights is None and "weights" in self._stats._weighting:
                    notes.append("Each new row is taken to have the weight 1.")
            stderr = np.where(np.isnan(mean), np.nan, np.sqrt(variance) * applied.each(self._sigma))
            reach = applied.each(multiple) * stderr
        columns = {"mean": mean, "stderr": stderr, "lower": mean - reach, "upper": mean + reach}
        if mean.ndim == 2:
            columns = stacked(
                applied.responses,
                {
                    "row": np.arange(len(mean)),
                    **{name: values.T for name, values in columns.items()},
                },
            )
        return Table(columns, f"{100 * level:g}% {kind} intervals: {self._design.response}", notes)

    def diagnostics(
        self, X: Data, y: Data = None, *, weights: Data = None, freq: Data = None
    ) -> Table:
        """Each fitted row's residuals and influence. ``.plot()`` draws the four usual plots.

        The ``Table`` has ``fitted``, ``residual``, ``leverage``, ``standardized``, ``studentized``,
        ``cooks_d``, ``dffits`` and ``loo_residual``, with NaN in dropped rows. Pass the rows and
        weights of the fit; a formula fit takes the frame alone.
        """
        return Influence(self, X, y, weights, freq).table()

    def dfbetas(
        self, X: Data, y: Data = None, *, weights: Data = None, freq: Data = None
    ) -> FloatArray:
        """n × k: how many standard errors each row moves each coefficient. See ``diagnostics``."""
        return Influence(self, X, y, weights, freq).dfbetas()

    # Tests

    def _f_test(
        self, hypothesis: hypotheses.Hypothesis, notes: Sequence[str] | None = None
    ) -> FTest:
        problem, df = self._problem, hypothesis.df
        with quietly():
            length = where(problem.nobs > 0, norm(hypothesis.coordinates), np.nan)
            statistic = (length / self._sigma) ** 2
            if self._robust is not None:
                robust = wald(self._sandwich, hypothesis, unit_of(self._sigma))
                statistic = where(self._sigma > 0, robust, statistic)
            if (self._sigma == 0).any():
                statistic = where(
                    (self._sigma == 0) & (length <= problem.geometry.noise_y), np.nan, statistic
                )
            return FTest(
                statistic / where(df > 0, df, np.nan),
                df,
                self._df_tests,
                length**2,
                self._keys,
                self._notes() if notes is None else notes,
            )

    def test(self, terms: Any, value: Any = 0) -> FTest:
        """The F test that some terms are all zero, or that ``L @ coef == value``.

        Args:
            terms: A list of the names of terms or columns; or ``L``, as for ``contrast``.
            value: With ``L``: a number, or one for each of its rows.
        """
        return self._f_test(hypotheses.read(self._problem, self._design, terms, value))

    def contrast(self, L: Any) -> Estimates:
        """Estimates of ``L @ coef``.

        Args:
            L: A vector or a matrix with a column for each coefficient; or a mapping from names to
                multipliers, or a list of those.
        """
        matrix = hypotheses.read_combinations(L, self.names)
        values, coordinates = hypotheses.combine(self._problem, np.atleast_2d(matrix))
        stderr = np.where(np.isnan(values), np.nan, self._spreads(coordinates) * along(self._sigma))
        if matrix.ndim == 1:
            values, stderr = values[..., 0][()], stderr[..., 0][()]
        names = labels(
            [hypotheses.describe_combination(row, self.names) for row in np.atleast_2d(matrix)]
        )
        return Estimates._of(
            names=names,
            coef=values,
            stderr=stderr,
            df=counted(self._df_tests),
            nobs=self.nobs,
            status=self.status,
            _keys=self._keys,
            _title=f"Contrasts: {self._design.response}",
            _notes=self._notes(),
        )

    def anova(self, type: Literal[1, 2, 3] = 1) -> Table:
        """The analysis of variance: ``term``, ``df``, ``ss``, ``ms``, ``fvalue`` and ``pvalue``.

        Type 1 tests each term after those before it, type 2 after all that do not contain it, and
        type 3 after all the others, which needs contrasts that sum to zero, as in ``C(g, Sum)``.
        """
        return anova(self, type)

    # Tables

    def table(self, wide: bool = False) -> Table:
        """A row for each coefficient of each member, with 95% limits; or, if ``wide``, a row for
        each member."""
        return fits.wide_table(self) if wide else fits.long_table(self)

    def _notes(self, covariance: bool = True) -> list[str]:
        return fits.notes(self, covariance)

    def _printout(self) -> Table:
        return fits.summary(self)
