"""The result of an F test."""

from collections.abc import Sequence

import numpy as np

from lmfast.core.distributions import f_log10_pvalue, f_pvalue
from lmfast.core.errors import check_number
from lmfast.core.frozen import lazy
from lmfast.core.numerics import FloatArray, IntArray, PerMember
from lmfast.core.signposts import OF_F_TEST, Signposted
from lmfast.data.keys import Keys
from lmfast.report.table import Table
from lmfast.results.base import counted
from lmfast.results.family import Family, Tests
from lmfast.results.tabulating import stacked


class FTest(Tests, Signposted, ways=OF_F_TEST):
    """An F test, from ``Fit.test`` or ``f_test``. For a batch, each attribute is an array.

    Attributes:
        fvalue: The F statistic, ``(ss / df_num) / sigma2``. Under a robust covariance it is Wald's
            statistic over ``df_num``.
        df_num: The number of independent restrictions.
        df_den: The residual degrees of freedom, or the clusters less one. A moderated fit adds
            its ``prior_df``.
        ss: What the restrictions add to the residual sum of squares.
    """

    fvalue: PerMember
    df_num: PerMember
    df_den: PerMember
    ss: PerMember

    def __init__(
        self,
        fvalue: PerMember,
        df_num: PerMember,
        df_den: PerMember,
        ss: PerMember,
        keys: Keys | None,
        notes: Sequence[str],
    ) -> None:
        self._set(
            fvalue=fvalue, df_num=counted(df_num), df_den=df_den, ss=ss, _keys=keys, _notes=notes
        )

    @lazy
    def pvalue(self) -> PerMember:
        """The p-value: the chance of an F at least as large as ``fvalue`` if the hypothesis
        holds."""
        return f_pvalue(self.fvalue, self.df_num, self.df_den)

    @lazy
    def log10_pvalue(self) -> PerMember:
        """The base-10 logarithm of ``pvalue``, which stays finite where that underflows to 0."""
        return f_log10_pvalue(self.fvalue, self.df_num, self.df_den, self.pvalue)

    @property
    def _family(self) -> Family:
        return Family(self.pvalue)

    def _at(self, places: IntArray) -> "FTest":
        parts = np.broadcast_arrays(self.fvalue, self.df_num, self.df_den, self.ss)
        fvalue, df_num, df_den, ss = (part.flat[places] for part in parts)
        keys = None if self._keys is None else self._keys.take(places)
        return FTest(fvalue, df_num, df_den, ss, keys, self._notes)

    def _logs_at(self, places: IntArray) -> FloatArray:
        logs: FloatArray = self._at(places).log10_pvalue
        return logs

    def reject(self, alpha: float = 0.05) -> PerMember:
        """Say whether the test rejects its hypothesis.

        Args:
            alpha: The chance of a false rejection that is accepted. It must be at most 0.5.

        Returns:
            ``pvalue < alpha``: a bool, or for a batch an array of them. A NaN gives False.
        """
        if check_number("alpha", alpha, below=1) > 0.5:
            raise ValueError(
                f"alpha is {alpha:g}, but it is the chance of a false rejection, not a confidence "
                f"level, and must be at most 0.5. For that level, pass alpha={1 - alpha:g}."
            )
        rejected = self.pvalue < alpha
        return bool(rejected) if self._keys is None else rejected

    def table(self) -> Table:
        """Tabulate the test.

        Returns:
            A ``Table`` of ``df_num``, ``df_den``, ``ss``, ``fvalue`` and ``pvalue``. It has one
            row, or for a batch a row for each member, which starts with the member's key.
        """
        columns = {
            name: getattr(self, name) for name in ("df_num", "df_den", "ss", "fvalue", "pvalue")
        }
        return Table(stacked(self._keys, columns), "F test", self._notes)
