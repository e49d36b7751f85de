"""The checks of a fit against its own rows."""

from lmfast.core.numerics import (
    FloatArray,
)
from lmfast.data.request import Data
from lmfast.report.table import Table
from lmfast.results.diagnostics import Influence
from lmfast.results.fit_statistics import FitStatistics


class FitChecks(FitStatistics):
    def diagnostics(
        self,
        X: Data,
        y: Data = None,
        *,
        weights: Data = None,
        freq: Data = None,
        by: Data = None,
        absorb: Data = None,
    ) -> Table:
        """Each fitted row's residuals and influence. ``.plot()`` draws the four usual plots.

        The ``Table`` has ``fitted``, ``residual``, ``leverage``, ``standardized``, ``studentized``,
        ``cooks_d``, ``dffits`` and ``loo_residual``, with NaN in dropped rows. Pass the rows and
        weights of the fit; if a formula names y, pass the frame alone.

        In a batch of groups, ``by`` sends each row to its own group's fit. With several responses
        the table has all the rows for each in turn, and starts with ``response`` and ``row``.
        A fit that absorbs must have only one factor.
        """
        return Influence(self._with_prior(None), X, y, weights, freq, by, absorb).table()

    def dfbetas(
        self,
        X: Data,
        y: Data = None,
        *,
        weights: Data = None,
        freq: Data = None,
        by: Data = None,
        absorb: Data = None,
    ) -> FloatArray:
        """n × k: how many standard errors each row moves each coefficient.

        With m responses it is m × n × k. The arguments are those of ``diagnostics``.
        """
        return Influence(self._with_prior(None), X, y, weights, freq, by, absorb).dfbetas()
