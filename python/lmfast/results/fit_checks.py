"""The checks of a fit: of its columns, and against its own rows."""

import numpy as np

from lmfast.core.errors import check_choice, check_count
from lmfast.core.memory import check_memory
from lmfast.core.numerics import FloatArray
from lmfast.data.columns import as_floats
from lmfast.data.design import labels
from lmfast.data.read import read_new
from lmfast.data.request import Data, Missing
from lmfast.methods.inflation import inflation_factors
from lmfast.report.table import Table
from lmfast.results import fit_tables
from lmfast.results.diagnostics import Influence
from lmfast.results.fit_statistics import FitStatistics
from lmfast.results.own_rows import OwnRows
from lmfast.results.residual_tests import ResidualTests
from lmfast.results.tabulating import stacked


class FitChecks(FitStatistics):
    def vif(self) -> Table:
        """Find how much collinearity inflates the variance of each term's coefficients.

        For a term of one column, the variance inflation factor is ``1 / (1 - R²)``, where R² is
        from the regression of that column on the others, with the fit's weights. A term of several
        columns, such as a factor, has Fox and Monette's generalised factor, which does not depend
        on its coding. Compare terms of different sizes by ``vif ** (1 / df)``.

        R² is about zero if the fit has no intercept, and within the levels of any absorbed factors.
        The response and the fit's ``cov`` play no part.

        Returns:
            A ``Table`` with a row for each term but the intercept, and for each member of a batch.
            It has ``term``, ``df`` (the rank of the term's own columns) and ``vif``. That is
            infinite if the other terms reproduce some part of the term, and NaN if the term is
            constant.
        """
        problem, design = self._problem, self._design
        df, vif = inflation_factors(problem, design)
        notes = []
        if (df > 1).any():
            notes.append("Compare terms of different df by vif ** (1 / df).")
        if problem.absorbs:
            notes.append("The columns are compared within the absorbed factors' levels.")
        elif not problem.intercept:
            notes.append("There is no intercept, so the columns are not centered.")
        if np.isinf(vif).any():
            notes.append("vif is infinite where the other terms reproduce some part of a term.")
        columns = {"term": labels([term.name for term in design.terms]), "df": df, "vif": vif}
        return Table(
            stacked(self._keys, columns),
            f"Variance inflation: {self._stats._subject}",
            notes + fit_tables.notes(self, covariance=False),
        )

    def design_matrix(self, X: Data, *, missing: Missing | None = None) -> FloatArray:
        """Make the columns that the coefficients multiply, for the fitted rows or for new ones.

        A formula's factors and transforms are coded as they were in the fit. The columns are not
        weighted. Absorbed factors have no columns, and their effects are not subtracted.

        Args:
            X: The predictors. A frame is matched by column name, and an array by position.
            missing: ``"raise"`` or ``"drop"``; by default the fit's. A dropped row is all NaN.

        Returns:
            A new n × k array, in the order of ``names``. It includes the intercept's column of
            ones, and any aliased columns. The members of a batch share these columns.
        """
        missing = missing or self._reading.missing
        check_choice("missing", missing, ("raise", "drop"))
        rows = read_new(self._design, X).predictors()
        rows.drop, rows.threads = missing == "drop", self._problem.threads
        check_memory(2 * rows.count * len(self.names), "The design matrix", "Pass fewer rows.")
        ones = np.ones((rows.count, int(self._problem.intercept)))
        matrix = np.column_stack([ones, *map(as_floats, rows.arrays)])
        if not np.isfinite(matrix).all():
            matrix[~rows.counts()] = np.nan
        return matrix

    def residual_tests(
        self,
        X: Data,
        y: Data = None,
        *,
        lags: int = 1,
        weights: Data = None,
        freq: Data = None,
        by: Data = None,
        absorb: Data = None,
    ) -> Table:
        """Test the residuals for serial correlation, non-normality, unequal variance and curvature.

        With e the residuals, each times the root of its weight, the tests are:

        - ``durbin_watson``: ``sum(diff(e)²) / sum(e²)``. The p-value is one-sided, for positive
          autocorrelation, from the normal distribution with the exact mean and variance.
        - ``jarque_bera``: ``n (skewness² / 6 + (kurtosis - 3)² / 24)``, a chi-square.
        - ``breusch_pagan``: Koenker's ``n R²`` of e² on a constant and the predictors; a
          chi-square.
        - ``breusch_godfrey``: ``n R²`` of e on the model's columns and on ``lags`` lags of e, which
          start with zeros; a chi-square.
        - ``reset``: Ramsey's F for adding the square and the cube of the fitted values, on ``df``
          and ``df_resid - df`` degrees of freedom.

        The rows are taken in the order given. Dropped rows and rows of weight 0 leave no gap. If
        ``freq`` repeats a row, the two tests of serial correlation are NaN. With an absorbed factor
        ``durbin_watson`` has no p-value, and with several the last three tests are NaN. The rows
        and weights must be those that were fitted.

        Args:
            X: The predictors that were fitted, or the frame if the fit had a formula.
            y: The response, unless a formula names it.
            lags: The highest order of serial correlation for ``breusch_godfrey``.
            weights: As in the fit. A column that the fit named is found without this.
            freq: The repeat counts, as in the fit.
            by: Each row's group, as in the fit.
            absorb: Each row's levels of the absorbed factors, as in the fit.

        Returns:
            A ``Table`` of ``test``, ``statistic``, ``df`` and ``pvalue``, with those five rows for
            each member of a batch. A test that is not defined, as for an exact fit, is NaN.
        """
        lags = check_count("lags", lags, 1)
        fit = self._with_prior(None)
        return ResidualTests(fit, X, y, weights, freq, by, absorb, squared=False).table(lags)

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
        """Find each fitted row's residual, leverage and influence.

        With e a row's residual, w its weight, h its leverage and s the residual standard error:

        - ``standardized`` is ``e sqrt(w) / (s sqrt(1 - h))``;
        - ``studentized`` is the same, with the s of the fit that leaves the row out;
        - ``cooks_d`` is ``standardized² h / ((1 - h) (nobs - df_resid))``;
        - ``dffits`` is ``studentized sqrt(h / (1 - h))``;
        - ``loo_residual`` is ``e / (1 - h)``, its residual from the fit that leaves it out.

        The rows and weights must be those that were fitted. A fit that absorbs must have only one
        factor.

        Args:
            X: The predictors that were fitted, or the frame if the fit had a formula.
            y: The response, unless a formula names it.
            weights: As in the fit. A column that the fit named is found without this.
            freq: The repeat counts, as in the fit. It is one repeat that is left out.
            by: Each row's group, as in the fit.
            absorb: Each row's level of the absorbed factor, as in the fit.

        Returns:
            A ``Table`` of ``fitted``, ``residual``, ``leverage`` and those five, with a row for
            each row of ``X``. Dropped rows are NaN. With several responses it has all the rows for
            each in turn, and starts with ``response`` and ``row``. Its ``plot()`` draws the four
            usual plots.
        """
        return self._influence(X, y, weights, freq, by, absorb).table()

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
        """Find by how many standard errors each fitted row moves each coefficient.

        That is the coefficient less its value without the row, over its classical standard error
        with the residual variance of the fit without the row.

        Args:
            X: The predictors that were fitted, or the frame if the fit had a formula.
            y: The response, unless a formula names it.
            weights: As in the fit. A column that the fit named is found without this.
            freq: The repeat counts, as in the fit. It is one repeat that is left out.
            by: Each row's group, as in the fit.
            absorb: Each row's level of the absorbed factor, as in the fit.

        Returns:
            An n × k array in the order of ``names``, or m × n × k for m responses. Dropped rows and
            aliased columns are NaN.
        """
        return self._influence(X, y, weights, freq, by, absorb).dfbetas()

    def _influence(self, *rows: Data) -> Influence:
        self._need_one_factor("Diagnostics")
        return Influence(OwnRows(self._with_prior(None), *rows, squared=True))
