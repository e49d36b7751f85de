"""Estimates with standard errors, and the t statistics that follow from them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lmfast.core.distributions import t_log10_pvalue, t_multiple, t_pvalue
from lmfast.core.frozen import lazy
from lmfast.core.numerics import AnyArray, FloatArray, PerMember
from lmfast.data.keys import Keys
from lmfast.report.table import Table
from lmfast.results.base import Result, stacked


class TStatistics:
    """For anything that has estimates, standard errors, and their degrees of freedom."""

    coef: Any
    stderr: Any
    _t_df: Any  # shaped to broadcast against `coef`

    @lazy
    def tvalues(self) -> FloatArray:
        """``coef / stderr``. NaN for an exact fit, whose errors are 0."""
        stderr = self.stderr
        if np.count_nonzero(stderr) < stderr.size:
            stderr = np.where(stderr == 0, np.nan, stderr)
        tvalues: FloatArray = self.coef / stderr
        return tvalues

    @lazy
    def pvalues(self) -> FloatArray:
        """Two-sided, from the t distribution."""
        return t_pvalue(self.tvalues, self._t_df)

    @lazy
    def log10_pvalues(self) -> FloatArray:
        """Their logarithms, which stay finite where they underflow."""
        return t_log10_pvalue(self.tvalues, self._t_df, self.pvalues)

    def conf_int(self, level: float = 0.95) -> FloatArray:
        """The lower and upper confidence limits, along a last axis of length 2."""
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


class Estimates(TStatistics, Result):
    """Contrasts from ``Fit.contrast``, or each column's slope from ``screen``.

    Attributes:
        names: Of the estimates.
        coef: Their values.
        stderr: Their standard errors.
        df: The degrees of freedom of their t statistics.
        nobs: The number of rows behind each.
        status: That of the fit behind each, as for ``Fit``.
    """

    names: AnyArray
    coef: FloatArray
    stderr: FloatArray
    df: PerMember
    nobs: PerMember
    status: PerMember
    _keys: Keys | None
    _title: str
    _notes: Sequence[str]

    def __init__(self, keys: Keys | None, title: str, notes: Sequence[str], **fields: Any) -> None:
        self._set(**fields, _keys=keys, _title=title, _notes=notes)

    @lazy
    def _t_df(self) -> Any:
        return self._along(self.df)

    def _along(self, value: PerMember) -> Any:
        return value[:, None] if self.coef.ndim == 2 else value

    def table(self) -> Table:
        """A row for each estimate, with 95% limits."""
        columns: dict[str, Any] = {"term": self.names, **self._t_columns()}
        if np.ndim(self.status):
            columns |= {"nobs": self._along(self.nobs), "status": self._along(self.status)}
        return Table(stacked(self._keys, columns), self._title, self._notes)
