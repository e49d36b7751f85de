"""What results that hold many tests share: they adjust their p-values, and rank them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lmfast.core.numerics import FloatArray, IntArray
from lmfast.data.keys import Keys
from lmfast.methods import multiplicity
from lmfast.methods.multiplicity import Adjustment
from lmfast.report.table import Table
from lmfast.results.base import Result
from lmfast.results.excerpts import SHOWN, is_ranked


class Family(NamedTuple):
    pvalues: FloatArray
    n_tests: int | None = None  # if they are all one family, of which they may be only the least


class Tests(Result):
    _keys: Keys | None
    _notes: Sequence[str]

    @property
    def _family(self) -> Family:
        raise NotImplementedError

    def _at(self, places: IntArray) -> Result:
        """The tests at these flat places, along one axis."""
        raise NotImplementedError

    def _logs_at(self, places: IntArray) -> FloatArray:
        raise NotImplementedError

    @property
    def keys(self) -> Any:
        """The label of each member of a batch, as an array; None for a single result."""
        return None if self._keys is None else self._keys.labels

    def adjusted(self, method: Adjustment = "BH") -> FloatArray:
        """Adjust the p-values for the number of tests, as by R's ``p.adjust``.

        The family is a batch's members, for each contrast on its own; or all that a screen tested;
        or a single fit's contrasts. NaN stays NaN, and is not counted. Where a screen holds only
        its hits, BH and BY give upper bounds, since the p-values left out could lower them.

        Args:
            method: ``"BH"`` (Benjamini-Hochberg) or ``"BY"`` (Benjamini-Yekutieli, for any
                dependence) control the false discovery rate; ``"holm"`` or ``"bonferroni"``, the
                chance of any false rejection.

        Returns:
            An array of the same shape as the p-values.
        """
        pvalues, n_tests = self._family
        return multiplicity.adjust(pvalues, method, n_tests)

    def top(self, k: int = 10, method: Adjustment = "BH") -> Table:
        """List the tests that have the k least p-values, starting with the least.

        P-values that underflow to 0 are still put in order, and a NaN is never listed.

        Args:
            k: The most rows to give.
            method: How to adjust the p-values: ``"BH"``, ``"BY"``, ``"holm"`` or ``"bonferroni"``.

        Returns:
            A ``Table`` with the columns of ``table()``, and ``adjusted`` after ``pvalue``.
        """
        pvalues, n_tests = self._family
        adjusted = np.ravel(self.adjusted(method))
        places = multiplicity.strongest(pvalues, k, self._logs_at)
        table, columns = self._at(places).table(), {}
        for name, column in table.items():
            columns["adjusted_" if name == "adjusted" else name] = column  # a key may be so named
            if name == "pvalue":
                columns["adjusted"] = adjusted[places]
        notes = [
            f"The {len(places):,} least of {adjusted.size:,} p-values.",
            multiplicity.describe(method, pvalues, n_tests),
        ]
        return Table(columns, table.title, [*notes, *table.notes])

    def _in_full(self) -> Table:
        return self.table()

    def _printout(self) -> Table:
        pvalues = self._family.pvalues
        ranked = is_ranked(self._keys, np.size(pvalues)) and not np.isnan(pvalues).all()
        return self.top(SHOWN) if ranked else self.table()
