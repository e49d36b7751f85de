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
from lmfast.results.base import counted, stacked
from lmfast.results.family import Family, Tests


class FTest(Tests, Signposted, ways=OF_F_TEST):
    """An F test, from ``Fit.test`` or ``f_test``. For a batch, each attribute is an array.

    Attributes:
        fvalue: The statistic. Under a robust covariance it is Wald's, over ``df_num``.
        df_num: The number of restrictions.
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
            fvalue=fvalue,
            df_num=counted(df_num),
            df_den=df_den,
            ss=ss,
            _keys=keys,
            _notes=notes,
        )

    @lazy
    def pvalue(self) -> PerMember:
        """The chance of so large an F if the restrictions hold."""
        return f_pvalue(self.fvalue, self.df_num, self.df_den)

    @lazy
    def log10_pvalue(self) -> PerMember:
        """Its logarithm, which stays finite where it underflows."""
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
        """Whether the p-value is under ``alpha``."""
        if check_number("alpha", alpha, below=1) > 0.5:
            raise ValueError(
                f"alpha is {alpha:g}, but it is the chance of a false rejection, not a confidence "
                f"level, and must be at most 0.5. For that level, pass alpha={1 - alpha:g}."
            )
        rejected = self.pvalue < alpha
        return bool(rejected) if self._keys is None else rejected

    def table(self) -> Table:
        """The test as one row, or a row for each member."""
        columns = {
            name: getattr(self, name) for name in ("df_num", "df_den", "ss", "fvalue", "pvalue")
        }
        return Table(stacked(self._keys, columns), "F test", self._notes)
