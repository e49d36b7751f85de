"""A least-squares fit, or a batch of them."""

from typing import Any, Literal

import numpy as np

from lmfast.core.numerics import FloatArray, along
from lmfast.core.signposts import OF_FIT, Signposted, advises_on_keywords
from lmfast.data.columns import as_floats, numeric
from lmfast.data.design import labels
from lmfast.data.keys import in_order_of_keys
from lmfast.data.request import Data
from lmfast.methods import equations, hypotheses, moderation
from lmfast.report.table import Table
from lmfast.results import fit_tables
from lmfast.results.anova import anova
from lmfast.results.estimates import Estimates
from lmfast.results.fit_checks import FitChecks
from lmfast.results.fit_rows import FitRows
from lmfast.results.ftest import FTest


class Fit(FitRows, FitChecks, Signposted, ways=OF_FIT):
    """A least-squares fit, or a batch of them, as returned by ``ols`` and ``rolling``.

    ``print(fit)`` shows its summary. It cannot be changed, and it keeps none of the rows, so
    methods such as ``residuals`` take the data again.

    Per-coefficient attributes have length k, with the intercept first. In a batch, every attribute
    but ``names`` has one more leading axis, labelled by ``keys``; ``len(fits)``, ``fits[i]`` and
    ``fits.get(key)`` give the members. A mask, a slice or a list gives a smaller batch.
    """

    # Tests

    @advises_on_keywords
    def test(self, terms: Any, value: Any = 0) -> FTest:
        """Test that some terms are all zero, or that linear equations in the coefficients hold.

        For the equations ``L @ coef == value``, of rank q, the statistic is
        ``F = d' inv(L @ vcov @ L') d / q``, where ``d = L @ coef - value``. It follows the fit's
        ``cov``. An equation that the others imply is not counted.

        Args:
            terms: Equations as text, such as ``"a = b, c = 1"`` or ``"a = b = 0"``; or the name of
                a term or a coefficient, which is tested against zero; or a list of such texts; or
                the matrix ``L``, in any form that ``contrast`` takes. Put a name in backquotes if
                the text could be read in two ways.
            value: The right side: a number, or one for each equation. Leave it out if the text
                has ``=``.

        Returns:
            An ``FTest`` of all the equations at once. For a batch, it has a value for each member.
        """
        hypothesis = equations.read_hypothesis(self._problem, self._design, terms, value)
        return self._f_test(hypothesis, fit_tables.notes(self))

    @advises_on_keywords
    def contrast(self, L: Any) -> Estimates:
        """Estimate linear combinations of the coefficients, each with its t test against zero.

        The estimates are ``L @ coef``, and their variances are the diagonal of ``L @ vcov @ L'``.
        One that depends on which aliased column was left out is NaN, with a ``RankWarning``.

        Args:
            L: Text, such as ``"a - 2 b"``, with commas between several. An equation stands for its
                left side minus its right, so ``"a = 1"`` estimates ``a - 1``. A factor's name
                stands for each of its coefficients. Or a mapping from names to multipliers; or a
                list of texts and mappings; or a vector or a matrix, with a column for each of
                ``names``.

        Returns:
            ``Estimates``, with an entry for each combination. For a lone text, mapping or vector
            that gives one combination, they are numbers. A batch adds a leading axis.
        """
        matrix, target, _ = equations.read_contrasts(self._problem, self._design, L)
        rows = np.atleast_2d(matrix)
        values, coordinates = hypotheses.combine(self._problem, rows)
        values -= target
        stderr = np.where(np.isnan(values), np.nan, self._spreads(coordinates) * along(self._sigma))
        if matrix.ndim == 1:
            values, stderr = values[..., 0][()], stderr[..., 0][()]
        names = labels(
            [
                equations.describe_combination(row, self.names, less)
                for row, less in zip(rows, target, strict=True)
            ]
        )
        return Estimates(
            names=names,
            coef=values,
            stderr=stderr,
            df=self._reported(self._df_t),
            nobs=self.nobs,
            status=self.status,
            keys=self._keys,
            title=f"Contrasts: {self._stats._subject}",
            notes=fit_tables.notes(self),
        )

    def moderate(self, trend: bool | Data = False) -> "Fit":
        """Shrink each variance in a batch towards a prior that is fitted to them all.

        This is limma's ``eBayes`` (Smyth 2004). With few rows in each fit, the moderated tests are
        far more powerful.

        ``sigma2``, ``stderr``, t, F, intervals and contrasts follow, on ``df_resid + prior_df``
        degrees of freedom; for t and intervals, at most the sum of all the ``df_resid``. Constant,
        empty and saturated members are left out of the prior, and their errors and tests are NaN.

        Args:
            trend: Let the prior's scale vary smoothly with each response's mean, which is weighted
                if the fit is; or, given a number for each member, with those. A pandas Series
                is matched to the keys by its index.

        Returns:
            A new batch with the same coefficients, which also has ``prior_df`` and
            ``prior_sigma2``.
        """
        if self._keys is None:
            raise ValueError(
                "moderate shares information among the members of a batch, and this is a single "
                "fit. Pass a 2-D y or by= to ols, moderate the batch, and then take the member."
            )
        if self._keys.roll:
            raise ValueError(
                "A rolling fit cannot be moderated: its windows share rows, so their variances "
                "are not separate draws from a prior."
            )
        if self._robust is not None:
            raise ValueError(
                "moderate shrinks each fit's one variance, which a robust cov does "
                'not use. Fit with cov="classical", and with weights if the variances differ.'
            )
        return self._with_prior(moderation.fit_prior(self._problem, self._covariate(trend)))

    def _covariate(self, trend: bool | Data) -> FloatArray | None:
        if isinstance(trend, bool | np.bool_):
            return self._stats.mean_y if trend else None
        if np.shape(trend) != (len(self),):
            raise ValueError(
                f"trend must be True, False, or a number for each of the {len(self):,} members, "
                f"but its shape is {np.shape(trend)}."
            )
        values = as_floats(numeric(in_order_of_keys(trend, self._batch_keys(), "trend"), "trend"))
        if (bad := ~np.isfinite(values) & moderation.are_testable(self._problem)).any():
            raise ValueError(f"trend has a missing or infinite value at position {bad.argmax()}.")
        return np.where(np.isfinite(values), values, np.nan)

    @advises_on_keywords
    def anova(self, type: Literal[1, 2, 3] = 1) -> Table:
        """Compute the analysis of variance, which has an F test for each term.

        The tests follow the fit's weights and ``cov``. The types are those of R's car package (Fox
        and Weisberg 2019, An R Companion to Applied Regression).

        Args:
            type: 1 tests each term after the terms before it. 2 tests it after all the terms that
                do not contain it. 3 tests it after all the others, and needs the factors in
                interactions to have contrasts that sum to zero, as in ``C(g, Sum)``.

        Returns:
            A ``Table`` of ``term``, ``df``, ``ss``, ``ms``, ``fvalue`` and ``pvalue``, with a row
            for each term and then one named ``Residual``. A batch has those rows for each member.
        """
        return anova(self, type)

    # Tables

    def table(self, wide: bool = False) -> Table:
        """Tabulate the coefficients, with their t tests and 95% confidence limits.

        Args:
            wide: Give a row for each member of a batch, with columns for each coefficient.

        Returns:
            A ``Table`` with a row for each coefficient of each member. After a batch's keys, it has
            ``term``, ``coef``, ``stderr``, ``tvalue``, ``pvalue``, ``lower``, ``upper`` and
            ``estimable``, and a batch adds ``nobs`` and ``status``. The wide table has columns such
            as ``x``, ``x_stderr`` and ``x_pvalue``, and then the statistics of the whole fit, such
            as ``nobs`` and ``r2``.
        """
        return fit_tables.wide_table(self) if wide else fit_tables.long_table(self)

    def _printout(self) -> Table:
        return fit_tables.summary(self)
