"""What a fit says of any rows: predictions, residuals and intervals."""

from typing import Literal

import numpy as np

from lmfast.core.distributions import t_multiple
from lmfast.core.errors import check_choice
from lmfast.core.numerics import (
    FloatArray,
    quietly,
)
from lmfast.core.signposts import advises_on_keywords
from lmfast.data.request import Data, Missing
from lmfast.data.weights import gaps_in, new_weights
from lmfast.report.table import Table
from lmfast.results import fit_tables
from lmfast.results.base import row_table
from lmfast.results.effects import effects_table
from lmfast.results.fit_statistics import FitStatistics
from lmfast.results.predictor import Predictor, make_predictor


class FitRows(FitStatistics):
    def predict(
        self,
        X: Data,
        *,
        lag: int = 0,
        by: Data = None,
        absorb: Data = None,
        missing: Missing | None = None,
    ) -> FloatArray:
        """The fitted mean for each row of ``X``.

        Frames are matched by column name, and arrays by position. A batch of responses gives a
        column for each. In a batch of groups, ``by`` sends each row to its own group's fit, and in
        a rolling fit row i goes to window i. ``missing`` defaults to the fit's; a dropped row gets
        NaN. So, with a ``RankWarning``, does one that depends on which aliased column was left out.

        The levels of absorbed factors are the frame's columns of those names, or else ``absorb``,
        which is given as it was to the fit. A new level is an error. A combination of levels that
        the fitted rows do not determine gives NaN, with a ``RankWarning``.
        """
        applied = self._apply(X, by=by, absorb=absorb, missing=missing, lag=lag)
        return applied.fitted(applied.estimable_deviations())

    def effects(self, factor: str | None = None) -> Table:
        """The effects of an absorbed factor: a ``Table`` of ``level``, ``effect`` and ``nobs``.

        The factor that was named first takes the intercept. The levels are sorted by value, even
        a categorical's, and each other factor's first has the effect 0.
        If the rows link that factor and the first only within
        separate sets of levels, so has the first level of each set. The notes say when still more
        is not identified.

        Args:
            factor: Its name, which may be left out if there is only one. A factor that was given
                as an array is called ``"factor"``, or ``"factor0"``, ``"factor1"``, ...
        """
        problem = self._problem
        slopes = np.where(np.isnan(problem.slopes), 0, problem.slopes)
        return effects_table(self._stats, factor, slopes, problem.any_aliased)

    def predictor(self) -> Predictor:
        """The coefficients, any absorbed effects and the coding alone, to predict with where the
        rows may not go."""
        problem, used = self._problem, np.ones(len(self._design.names), bool)
        deficient = [(problem.has_aliased, np.flatnonzero(used))] * problem.any_aliased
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
        """``y - predict(X)``, not multiplied by any weight. If a formula names y, leave it out.

        A row whose entry in ``weights`` or ``freq`` is missing counts as missing; with a matrix of
        weights, for that response alone.
        """
        applied = self._apply(X, y, response=True, by=by, absorb=absorb, missing=missing, lag=lag)
        columns = () if applied.responses is None else (len(applied.responses),)
        gaps = np.zeros((applied.rows.count, *columns), bool)
        sides = {"weights": weights, "freq": freq} | dict.fromkeys(self._reading.labels)
        for name, given in sides.items():
            if (values := self._side(name, given, applied.rows)) is not None:
                gaps[gaps_in(applied.rows, values, name)] = True
        applied.refuse_new_levels(gaps)
        residuals = applied.residuals(applied.estimable_deviations())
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
        """Intervals for a new observation, or with ``kind="confidence"`` for its mean.

        The ``Table`` has ``mean``, the ``stderr`` that the interval uses, ``lower`` and ``upper``.
        A new observation's variance is ``sigma2 / weights``, with a default weight of 1. For
        several responses, ``weights`` may have a column for each. A fit that absorbs has
        intervals only with one factor and classical errors.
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
        mean = applied.fitted(applied.estimable_deviations())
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
