"""The table of tests of a fit's residuals."""

import itertools
from collections.abc import Iterator

import numpy as np

from lmfast.core.memory import check_memory
from lmfast.core.numerics import AnyArray, FloatArray, IntArray, doubles, integers, quietly
from lmfast.core.progress import Progress
from lmfast.data.cells import bounds_of
from lmfast.data.design import labels
from lmfast.methods.residual_tests import TESTS, Members, Outcome, Residuals
from lmfast.report.table import Table
from lmfast.results import fit_tables
from lmfast.results.own_rows import OwnRows
from lmfast.results.tabulating import stacked

# Members are tested about this many rows at a time, which keeps their columns in cache.
_BLOCK_ROWS = 2**15


class ResidualTests(OwnRows):
    @property
    def _factors(self) -> int:
        return 0 if self.applied.levels is None else len(self.applied.levels.codes)

    def _members(self) -> FloatArray:
        """The fields of ``Members``, by members."""
        problem = self.problem
        rank, spans = problem.rank + problem.intercept, problem.absorbs or problem.spans_constant
        fields = problem.nobs, problem.df_resid, rank, problem.residual, self.rounding, spans
        return doubles([problem.moments.for_each(field) for field in fields])

    def _fitted(self) -> FloatArray:
        """Without the response's mean where that can be left out, since it would cost digits."""
        if self.problem.intercept:
            return doubles(self.deviations.T)
        return doubles(self.applied.fitted(self.deviations).T)

    def _tested_rows(self, members: Members) -> tuple[IntArray, IntArray, IntArray]:
        """The members that have residuals, their counts of rows, and those rows' flat places."""
        starts, order, codes = self.applied.runs
        places = np.arange(starts[-1]) if order is None else order
        tested = ((members.residual > 0) & (members.df_resid > 0))[codes]
        lengths = np.diff(starts)
        if not (tested.all() and self.counts.all()):
            kept = self.counts.take(places) & tested.repeat(lengths)
            places, lengths = places[kept], np.diff(bounds_of(integers(kept))[starts])
        return codes[tested], lengths[tested], places

    def _blocks(self, lags: int) -> Iterator[tuple[IntArray, Residuals]]:
        fields, fitted = self._members(), self._fitted()
        codes, lengths, places = self._tested_rows(Members(*fields))
        if not len(codes):
            return
        bounds = bounds_of(lengths)
        coordinates = self.coordinates.reshape(len(self.coordinates), -1)
        edges = np.flatnonzero(np.diff(bounds[:-1] // _BLOCK_ROWS, prepend=-1))
        weights, repeats = (
            None if np.ndim(side) == 0 else doubles(side) for side in (self.weights, self.repeats)
        )
        with Progress("testing residuals") as progress:
            for first, last in itertools.pairwise([*edges.tolist(), len(codes)]):
                progress.show(first, len(codes))
                own, which = places[bounds[first] : bounds[last]], codes[first:last]
                members = Members(*fields[:, which])
                width = len(coordinates) + (lags if lags < members.df_resid.max() else 0)
                check_memory(3 * width * (len(own) + width * len(which)), "The residual tests")
                levels = None
                if self.applied.levels is not None and self._factors == 1:
                    absorbed = _take(self.applied.levels.codes[0], own)
                    owners = np.arange(len(which)).repeat(lengths[first:last])
                    levels = _numbered(absorbed, owners) if self.fit._keys else absorbed
                residuals = Residuals(
                    members,
                    bounds[first : last + 1] - bounds[first],
                    _take(coordinates, own),
                    _take(self.residual.ravel(), own),
                    _take(fitted.ravel(), own),
                    None if weights is None else _take(weights.ravel(), own),
                    None if repeats is None else _take(repeats, own),
                    levels,
                    self.problem.threads,
                )
                yield which, residuals

    def _outcomes(self, residuals: Residuals, lags: int) -> list[Outcome]:
        """In the order of ``TESTS``."""
        plain = [residuals.durbin_watson(with_pvalue=not self._factors), residuals.jarque_bera()]
        if self._factors > 1:
            return plain
        return [
            *plain,
            residuals.breusch_pagan(),
            residuals.breusch_godfrey(lags),
            residuals.reset(),
        ]

    def _notes(self, lags: int, statistics: FloatArray) -> list[str]:
        rows, problem = self.applied.rows, self.problem
        notes = [
            f"durbin_watson and breusch_godfrey (lags={lags}) take the rows in the order given.",
            "reset is an F on df and df_resid - df degrees of freedom.",
        ]
        if self._factors:
            notes.append("durbin_watson has no p-value with absorbed factors.")
        else:
            notes.append("durbin_watson's p-value is one-sided, for positive autocorrelation.")
        if self._factors == 1:
            notes.append("The tests are the dummy regression's, and need many rows in each level.")
        if self._factors > 1:
            notes.append("The last three tests need at most one absorbed factor.")
        if rows.weights is not None:
            notes.append("Each residual is multiplied by the root of its weight.")
        if np.any(self.counts & (self.repeats > 1)):
            notes.append("Repeated rows have no order, so serial correlation is not tested.")
        elif self._factors < 2 and np.isnan(statistics[np.ravel(problem.residual > 0)]).any():
            notes.append("A test is NaN if it has too few rows, or nothing that varies to test.")
        if problem.moments.shape and (exact := np.count_nonzero(problem.residual == 0)):
            notes.append(f"{exact:,} of the fits are exact or empty, and have no tests.")
        if self.fit._robust is not None:
            notes.append("The tests do not use the fit's robust covariance.")
        return notes + fit_tables.notes(self.fit, covariance=False)

    def table(self, lags: int) -> Table:
        values = np.full((len(Outcome._fields), self.problem.moments.size, len(TESTS)), np.nan)
        with quietly():
            for which, residuals in self._blocks(lags):
                for t, outcome in enumerate(self._outcomes(residuals, lags)):
                    for column, part in zip(values, outcome, strict=True):
                        column[which, t] = part
        columns = {"test": labels(TESTS), **dict(zip(Outcome._fields, values, strict=True))}
        return Table(
            stacked(self.fit._keys, columns),
            f"Tests of the residuals: {self.fit._stats._subject}",
            self._notes(lags, values[0]),
        )


def _take(values: AnyArray, places: IntArray) -> AnyArray:
    """Along the last axis. Values that the responses share stand for each of them in turn."""
    count = values.shape[-1]
    if places[-1] < count and places[-1] - places[0] < len(places) and (np.diff(places) == 1).all():
        return values[..., places[0] : places[-1] + 1]
    return np.asarray(values.take(places % count, axis=-1))


def _numbered(levels: IntArray, owners: IntArray) -> IntArray:
    """A number for each level of each owner."""
    return integers(np.unique(owners * (levels.max() + 1) + levels, return_inverse=True)[1])
