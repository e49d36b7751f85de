"""What a fit says of any rows: predictions, residuals and intervals."""

from typing import Literal

import numpy as np

from lmfast.core.distributions import t_multiple
from lmfast.core.errors import check_choice
from lmfast.core.frozen import lazy
from lmfast.core.numerics import FloatArray, quietly
from lmfast.core.problem import blank
from lmfast.core.signposts import advises_on_keywords
from lmfast.data.request import Data, Missing
from lmfast.data.weights import gaps_in, new_weights
from lmfast.methods.prediction import Application, Regression
from lmfast.report.table import Table
from lmfast.results import fit_tables
from lmfast.results.effects import effects_table
from lmfast.results.fit_statistics import FitStatistics
from lmfast.results.predictor import Predictor, make_predictor
from lmfast.results.tabulating import row_table


class FitRows(FitStatistics):
    @lazy
    def _regression(self) -> Regression:
        return Regression(self._problem, self._problem.mean_y, self._problem.slopes)

    @lazy
    def _about_the_mean(self) -> Regression:
        """For residuals, which would lose digits to a large mean."""
        return Regression(self._problem, 0, self._problem.slopes)

    def _estimable(self, applied: Application, model: Regression) -> FloatArray:
        values = applied.values(model)
        if self._problem.any_aliased:
            blank(values, applied.inestimable(), "predictions")
        return values

    def predict(
        self,
        X: Data,
        *,
        lag: int = 0,
        by: Data = None,
        absorb: Data = None,
        missing: Missing | None = None,
    ) -> FloatArray:
        """Predict the mean response for each row of ``X``.

        After ``rolling``, row i is by default predicted by its own window, which has seen its
        response. That is in-sample, and no forecast: for a forecast, pass ``lag=1``.

        Args:
            X: The rows. A frame's columns are matched by name, and an array's by position. A
                rolling fit needs one row for each window, in the same order.
            lag: For a rolling fit: use the window that ended this many rows earlier in the row's
                group or, if the fit had ``times``, this many distinct times earlier.
            by: For a batch of groups: each row's group, if ``X`` lacks the fit's columns of keys.
            absorb: The levels of absorbed factors, given as they were to the fit, if ``X`` lacks
                those columns. A new level is an error.
            missing: ``"raise"``, or ``"drop"`` to give NaN for a row with a missing value. The
                default is the fit's.

        Returns:
            An array of length n, or n × m for m responses. It is NaN where a row has no fit or no
            earlier window. It is also NaN, with a ``RankWarning``, where the value depends on which
            aliased column was left out, or on absorbed effects that the data do not determine.
        """
        applied = self._apply(X, by=by, absorb=absorb, missing=missing, lag=lag)
        return applied.with_effects(self._estimable(applied, self._regression))

    def effects(self, factor: str | None = None) -> Table:
        """List the estimated effect of each level of an absorbed factor.

        The factor that was named first takes the intercept, and each other factor's first level
        has the effect 0. If the rows link that factor and the first only within separate sets of
        levels, the first level of each set has the effect 0. The table's notes say when still more
        is not identified.

        Args:
            factor: The factor's name, which may be left out if there is only one. A factor that was
                given as an array is called ``"factor"``, or ``"factor0"``, ``"factor1"``, ...

        Returns:
            A ``Table`` of ``level``, ``effect`` and ``nobs``. The levels are sorted by value, even
            those of a categorical.
        """
        problem = self._problem
        slopes = np.where(np.isnan(problem.slopes), 0, problem.slopes)
        return effects_table(self._stats, factor, slopes, problem.any_aliased)

    def predictor(self) -> Predictor:
        """Make a small object that only predicts, for use where the data may not go.

        Returns:
            A ``Predictor``, with ``names``, ``coef`` and ``predict``. It holds the coefficients,
            any absorbed effects and the formula's coding, and it can be saved.
        """
        problem, used = self._problem, np.ones(len(self._design.names), bool)
        deficient = [(problem.has_aliased, np.flatnonzero(used))] if problem.any_aliased else []
        return make_predictor(
            problem, self._stats, self.coef, used, deficient, self._reading.missing
        )

    def residuals(
        self,
        X: Data,
        y: Data = None,
        *,
        lag: int = 0,
        weights: Data = None,
        freq: Data = None,
        by: Data = None,
        absorb: Data = None,
        missing: Missing | None = None,
    ) -> FloatArray:
        """Compute ``y - predict(X)`` for each row, not multiplied by any weight.

        After ``rolling`` these are in-sample by default. With ``lag=1`` they are forecast errors.

        Args:
            X: The rows. A frame's columns are matched by name, and an array's by position.
            y: The response. Leave it out if the fit's formula names it.
            lag: For a rolling fit: use the window that ended this many rows earlier in the row's
                group or, if the fit had ``times``, this many distinct times earlier.
            weights: Used only for its gaps: a row whose weight is missing counts as missing. With
                a matrix of weights, that holds for each response apart.
            freq: Used only for its gaps: a row whose repeat count is missing counts as missing.
            by: For a batch of groups: each row's group, if ``X`` lacks the fit's columns of keys.
            absorb: The levels of absorbed factors, if ``X`` lacks those columns.
            missing: ``"raise"``, or ``"drop"`` to give NaN for a row with a missing value. The
                default is the fit's.

        Returns:
            An array of length n, or n × m for m responses. It is NaN wherever ``predict`` is.
        """
        applied = self._apply(X, y, response=True, by=by, absorb=absorb, missing=missing, lag=lag)
        columns = () if applied.responses is None else (len(applied.responses),)
        gaps = np.zeros((applied.rows.count, *columns), bool)
        sides = {"weights": weights, "freq": freq} | dict.fromkeys(self._reading.labels)
        for name, given in sides.items():
            if (values := self._side(name, given, applied.rows)) is not None:
                gaps[gaps_in(applied.rows, values, name)] = True
        applied.refuse_new_levels(gaps)
        residuals = applied.residuals(self._estimable(applied, self._about_the_mean))
        residuals[gaps] = np.nan
        return residuals

    @advises_on_keywords
    def predict_interval(
        self,
        X: Data,
        level: float = 0.95,
        kind: Literal["prediction", "confidence"] = "prediction",
        *,
        lag: int = 0,
        weights: Data = None,
        by: Data = None,
        absorb: Data = None,
        missing: Missing | None = None,
    ) -> Table:
        """Give each row of ``X`` an interval for a new observation, or for its mean.

        The limits are ``mean ± t * stderr``. For the mean at a row x, ``stderr ** 2`` is
        ``x @ vcov @ x``. For a new observation, ``sigma2 / weight`` is added to that. A fit that
        absorbs factors has intervals only with one factor and classical errors.

        Args:
            X: The rows. A frame's columns are matched by name, and an array's by position.
            level: The intervals' coverage.
            kind: ``"prediction"`` for a new observation, or ``"confidence"`` for its mean.
            lag: For a rolling fit: use the window that ended this many rows earlier in the row's
                group or, if the fit had ``times``, this many distinct times earlier. The default
                is the row's own window, which is in-sample.
            weights: The new observations' weights, with a column for each response if they differ.
                The default is the column that the fit's weights named, if ``X`` has it, or else 1.
            by: For a batch of groups: each row's group, if ``X`` lacks the fit's columns of keys.
            absorb: The levels of an absorbed factor, if ``X`` lacks that column.
            missing: ``"raise"``, or ``"drop"`` to give NaN for a row with a missing value. The
                default is the fit's.

        Returns:
            A ``Table`` of ``mean``, ``stderr``, ``lower`` and ``upper``, with the pandas index of
            ``X``. Several responses follow one another, led by ``response`` and ``row``.
        """
        check_choice("kind", kind, ("prediction", "confidence"))
        self._need_one_factor("Intervals")
        if self._stats._effects is not None and self._robust is not None:
            raise ValueError(
                "Intervals need the covariance of the absorbed effects, which a robust cov does "
                'not estimate. Fit with cov="classical", or put the factor among the terms.'
            )
        multiple = t_multiple(level, self._df_t)
        applied = self._apply(X, by=by, absorb=absorb, missing=missing, lag=lag)
        mean = applied.with_effects(self._estimable(applied, self._regression))
        notes = fit_tables.notes(self)
        with quietly():
            variance = self._row_spreads(applied) ** 2
            if kind == "prediction":
                weights = self._side("weights", weights, applied.rows)
                noise: FloatArray | float = 1.0
                if weights is not None:
                    noise = 1 / new_weights(applied.rows, applied.responses, weights).T
                variance = (variance.T + noise).T
                if weights is None and "weights" in self._stats._weighting:
                    notes.append("Each new row is taken to have the weight 1.")
            stderr = np.where(np.isnan(mean), np.nan, np.sqrt(variance) * applied.each(self._sigma))
            reach = applied.each(multiple) * stderr
        columns = {"mean": mean, "stderr": stderr, "lower": mean - reach, "upper": mean + reach}
        columns = {name: x.T for name, x in columns.items()}
        title = f"{100 * level:g}% {kind} intervals: {self._stats._subject}"
        return row_table(applied.rows, applied.responses, columns, title, notes)
