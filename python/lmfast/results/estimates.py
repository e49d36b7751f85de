"""Estimates with standard errors, and the t statistics that follow from them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lmfast.core.distributions import t_log10_pvalue, t_multiple, t_pvalue
from lmfast.core.frozen import lazy
from lmfast.core.numerics import AnyArray, FloatArray, IntArray, PerMember
from lmfast.core.signposts import OF_ESTIMATES, Signposted, advises_on_keywords
from lmfast.data.keys import Keys
from lmfast.report.table import Table
from lmfast.results.family import Family, Tests
from lmfast.results.tabulating import stacked

_OF_EACH_FIT = "df", "nobs", "status"


class TStatistics:
    """For anything that has estimates, standard errors, and their degrees of freedom."""

    coef: Any
    stderr: Any
    _t_df: Any  # shaped to broadcast against `coef`

    @lazy
    def tvalues(self) -> FloatArray:
        """The t statistics, ``coef / stderr``. They are NaN for an exact fit, whose errors are
        0."""
        stderr = self.stderr
        if np.count_nonzero(stderr) < stderr.size:
            stderr = np.where(stderr == 0, np.nan, stderr)
        tvalues: FloatArray = self.coef / stderr
        return tvalues

    @lazy
    def pvalues(self) -> FloatArray:
        """The two-sided p-values of the hypotheses that each ``coef`` is 0, from Student's t."""
        return t_pvalue(self.tvalues, self._t_df)

    @lazy
    def log10_pvalues(self) -> FloatArray:
        """The base-10 logarithms of ``pvalues``, which stay finite where those underflow to 0."""
        logs: FloatArray = t_log10_pvalue(self.tvalues, self._t_df, self.pvalues)
        return logs

    @advises_on_keywords
    def conf_int(self, level: float = 0.95) -> FloatArray:
        """Compute the confidence intervals ``coef ± t * stderr``, with t from Student's quantiles.

        Args:
            level: The coverage, such as 0.95. It is not statsmodels' ``alpha``.

        Returns:
            An array of the shape of ``coef`` with one more axis, which holds the lower limit and
            then the upper.
        """
        reach = t_multiple(level, self._t_df) * self.stderr
        return np.stack([self.coef - reach, self.coef + reach], axis=-1)

    def _t_columns(self) -> dict[str, FloatArray]:
        lower, upper = np.moveaxis(self.conf_int(), -1, 0)
        return {
            "coef": self.coef,
            "stderr": self.stderr,
            "tvalue": self.tvalues,
            "pvalue": self.pvalues,
            "lower": lower,
            "upper": upper,
        }


class Estimates(TStatistics, Tests, Signposted, ways=OF_ESTIMATES):
    """Estimates with their standard errors, t tests and confidence intervals.

    They are contrasts from ``Fit.contrast``, each column's slope from ``screen``, or a chosen
    model's coefficients from ``ModelPath.select_and_test``.

    For a batch the arrays have a leading axis, which ``keys`` labels. A screen that holds only its
    hits has one axis, with an entry for each hit.

    Attributes:
        names: The name of each estimate.
        coef: The value of each estimate.
        stderr: The standard error of each estimate.
        df: The degrees of freedom of the t statistics.
        nobs: The number of rows in the fit behind each estimate.
        status: The ``Fit.status`` of the fit behind each estimate.
        n_tests: For a screen of many responses, the number of tests made, held here or not.
            Otherwise None.
        column: For a screen that holds only its hits, each hit's position among the columns tested.
            Otherwise None.
        response: For a screen that holds only its hits, each hit's position among the responses,
            which ``keys`` names. Otherwise None.
        terms: From ``select_and_test``, the names of the chosen terms. Otherwise None.
    """

    names: AnyArray
    coef: FloatArray
    stderr: FloatArray
    df: PerMember
    nobs: PerMember
    status: PerMember
    n_tests: Any
    column: Any
    response: Any
    terms: Any
    _title: str

    def __init__(self, keys: Keys | None, title: str, notes: Sequence[str], **fields: Any) -> None:
        self._set(n_tests=None, column=None, response=None, terms=None)
        self._set(**fields, _keys=keys, _title=title, _notes=notes)

    @lazy
    def _t_df(self) -> Any:
        return self._along(self.df)

    def _along(self, value: PerMember) -> Any:
        return value[:, None] if self.coef.ndim == 2 and np.ndim(value) == 1 else value

    @property
    def _family(self) -> Family:
        return Family(self.pvalues, self.n_tests)

    @property
    def _row_keys(self) -> Keys | None:
        keys = self._keys
        return keys if keys is None or self.response is None else keys.take(self.response)

    def _at(self, places: IntArray) -> "Estimates":
        def picked(values: Any) -> AnyArray:
            return np.broadcast_to(values, np.shape(self.coef) or 1).flat[places]

        fields = {name: picked(getattr(self, name)) for name in ("names", "coef", "stderr")}
        fields |= {name: picked(self._along(getattr(self, name))) for name in _OF_EACH_FIT}
        rows = places // self.coef.shape[1] if self.coef.ndim == 2 else places
        fields["response"] = rows if self.response is None else self.response[rows]
        return Estimates(self._keys, self._title, self._notes, **fields)

    def _logs_at(self, places: IntArray) -> FloatArray:
        return self._at(places).log10_pvalues

    def table(self) -> Table:
        """Tabulate the estimates, with their t tests and 95% confidence limits.

        Returns:
            A ``Table`` with a row for each estimate: ``term``, ``coef``, ``stderr``, ``tvalue``,
            ``pvalue``, ``lower`` and ``upper``. A batch's starts with its keys. Where the rows come
            from several fits, it ends with ``nobs`` and ``status``.
        """
        columns: dict[str, Any] = {"term": self.names, **self._t_columns()}
        if np.ndim(self.status):
            columns |= {"nobs": self._along(self.nobs), "status": self._along(self.status)}
        return Table(stacked(self._row_keys, columns), self._title, self._notes)
