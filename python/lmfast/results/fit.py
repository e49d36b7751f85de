"""A least-squares fit, or a batch of them."""

from typing import Any, Literal

import numpy as np

from lmfast.core.numerics import (
    FloatArray,
    along,
)
from lmfast.data.columns import as_floats, numeric
from lmfast.data.design import labels
from lmfast.data.keys import in_order_of_keys
from lmfast.data.request import Data
from lmfast.methods import hypotheses, moderation
from lmfast.report.table import Table
from lmfast.results import fit_tables
from lmfast.results.anova import anova
from lmfast.results.estimates import Estimates
from lmfast.results.fit_checks import FitChecks
from lmfast.results.fit_rows import FitRows
from lmfast.results.ftest import FTest


class Fit(FitRows, FitChecks):
    """The result of ``ols`` or ``rolling``.

    Per-coefficient attributes have length k, with the intercept first. In a batch, every attribute
    but ``names`` has one more leading axis, labelled by ``keys``; ``len(fits)``, ``fits[i]`` and
    ``fits.get(key)`` give the members. A mask, a slice or a list gives a smaller batch.
    """

    # Tests

    def test(self, terms: Any, value: Any = 0) -> FTest:
        """The F test that some terms are all zero, or that ``L @ coef == value``.

        Args:
            terms: A list of the names of terms or columns; or ``L``, as for ``contrast``.
            value: With ``L``: a number, or one for each of its rows.
        """
        hypothesis = hypotheses.read(self._problem, self._design, terms, value)
        return self._f_test(hypothesis, fit_tables.notes(self))

    def contrast(self, L: Any) -> Estimates:
        """Estimates of ``L @ coef``.

        Args:
            L: A vector or a matrix with a column for each coefficient; or a mapping from names to
                multipliers, or a list of those; or a coefficient's name, or a list of those.
        """
        if isinstance(L, str):
            L = {L: 1}
        elif isinstance(L, list | tuple):
            L = [{row: 1} if isinstance(row, str) else row for row in L]
        matrix = hypotheses.read_combinations(L, self.names)
        values, coordinates = hypotheses.combine(self._problem, np.atleast_2d(matrix))
        stderr = np.where(np.isnan(values), np.nan, self._spreads(coordinates) * along(self._sigma))
        if matrix.ndim == 1:
            values, stderr = values[..., 0][()], stderr[..., 0][()]
        names = labels(
            [hypotheses.describe_combination(row, self.names) for row in np.atleast_2d(matrix)]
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
        """The batch with each variance shrunk towards a prior that is fitted to them all, as by
        limma's ``eBayes`` (Smyth 2004). With few rows in each fit, its tests are far more powerful.

        ``sigma2``, ``stderr``, t, F, intervals and contrasts follow, on ``df_resid + prior_df``
        degrees of freedom; for t and intervals, at most the sum of all the ``df_resid``. Constant,
        empty and saturated members are left out of the prior, and their errors and tests are NaN.

        Args:
            trend: Let the prior's scale vary smoothly with each response's mean, which is weighted
                if the fit is; or, given a number for each member, with those. A pandas Series
                is matched to the keys by its index.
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
        return fit_tables.wide_table(self) if wide else fit_tables.long_table(self)

    def _printout(self) -> Table:
        return fit_tables.summary(self)
