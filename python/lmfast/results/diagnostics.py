"""What each row does to a fit, in closed form."""

from collections.abc import Iterator

import numpy as np

from lmfast.core.numerics import (
    FloatArray,
    IntArray,
    PerMember,
    doubles,
    quietly,
    transposed,
    where,
)
from lmfast.core.problem import Problem, blank
from lmfast.core.runtime import Progress, check_memory
from lmfast.data.request import Data
from lmfast.data.rows import Rows
from lmfast.methods.deletion import Deletion, others_share
from lmfast.methods.leverage import examine, most_leverage
from lmfast.methods.lookup import Placed
from lmfast.report.table import Table
from lmfast.results import fit_tables
from lmfast.results.base import row_table
from lmfast.results.fit_statistics import FitStatistics
from lmfast.results.own_rows import OwnRows
from lmfast.sources.passes import Apart
from lmfast.sources.reduction import moments_of

# A row that holds all but this share of the RSS cannot be subtracted from it.
_LEAST_LEFT = 1e-6


def _without(problem: Problem, rows: Rows, row: int) -> Problem:
    if problem.absorbs:
        return Deletion(problem, rows, row).rest
    return problem.on(moments_of(rows.take(np.delete(np.arange(rows.count), row))))


class Influence(OwnRows):
    """With ``freq``, it is one repeat of a row that is left out."""

    def __init__(
        self,
        fit: FitStatistics,
        X: Data,
        y: Data,
        weights: Data,
        freq: Data,
        by: Data,
        absorb: Data,
    ) -> None:
        fit._need_one_factor("Diagnostics")
        super().__init__(fit, X, y, weights, freq, by, absorb, squared=True)
        self.fitted = doubles(self.applied.fitted(self.deviations).T)
        self.leverage = np.empty_like(self.residual)
        with quietly():
            np.multiply(self.coordinates[0], self.weights * (self.repeats > 0), out=self.leverage)
        self._blank_unused_rows()
        if self.applied.levels is None:
            self._find_room()
        else:
            self._find_room_within(self.applied.levels)
        self._standardize()

    def _alone(self, flags: PerMember) -> Iterator[tuple[Problem, Rows, IntArray]]:
        """For each flagged member: its problem, its rows that count, and their flat places in the
        arrays."""
        if not np.any(flags):
            return
        problem, rows, runs = self.problem, self.applied.rows, self.applied.runs
        flagged = np.flatnonzero(np.atleast_1d(flags)[runs.codes])
        with Progress("leaving out outliers") as progress:
            for done, run in enumerate(flagged.tolist()):
                progress.show(done, len(flagged))
                own, places = problem, runs.rows(run)
                if self.fit._keys is not None:
                    own = problem.on(problem.centred.member(runs.codes[run]))
                one = rows if rows.responses is None else rows.response(places[0] // rows.count)
                places = places[self.counts.take(places)]
                yield own, one.take(places % rows.count), places

    # The steps

    def _blank_unused_rows(self) -> None:
        if (dropped := self.dropped).any():
            self.fitted[dropped] = self.residual[dropped] = self.leverage[dropped] = np.nan
        if self.applied.rows.weighting:
            self.weights = np.where(self.counts, self.weights, 0)
            inestimable = self.applied.inestimable().T & ~self.counts
            self.fitted = blank(self.fitted, inestimable, "predictions")
            self.residual[np.isnan(self.fitted)] = np.nan

    def _find_room(self) -> None:
        """1 - leverage, or NaN where that is 0."""
        problem, self.room = self.problem, 1 - self.leverage
        if np.any(saturated := problem.df_resid == 0):
            pinned = self.counts & (self._each(saturated) > 0)
            self.leverage[pinned], self.room[pinned], self.residual[pinned] = 1, np.nan, 0

        most = most_leverage(problem)
        members = np.flatnonzero((self._reduce(np.fmax, self.leverage) > most) & ~saturated)
        if not len(members):
            return
        cells, places = self.applied.cells(self.applied.rows)
        cells = cells.take(np.isin(cells.owners, members))
        places = places[cells.places()]
        counts = self.counts.take(places)
        cells, places = cells.repeated(counts), places[counts]
        flags = (self.leverage > self._each(most)).take(places)
        apart = Apart.of(cells, flags, members)
        extreme, places = apart.cells(members, problem.threads), places[flags]
        room, residual = examine(problem, extreme, apart.others)
        self.leverage.put(places, 1 - room)
        self.room.put(places, np.where(room > 0, room, np.nan))
        self.residual.put(places, residual / np.sqrt(extreme.side(extreme.rows.weights)))

    def _find_room_within(self, placed: Placed) -> None:
        """Likewise with an absorbed factor. The leverage so far is that of the slopes alone."""
        problem, count = self.problem, len(placed.effects.factors[0].keys) + 1
        layers = np.arange(len(np.atleast_2d(self.counts)))[:, None]
        levels = (count * layers + placed.codes[0] + 1).ravel()
        weights = np.where(self.counts, self.weights, 0)
        totals = np.where(self.counts, weights * self.repeats, 0)
        spare = others_share(levels, weights.ravel(), totals.ravel()).reshape(weights.shape)
        spare[~self.counts] = 1

        pinned = self.counts & ((spare == 0) | (self._each(problem.df_resid) == 0))
        extreme = (self.leverage > self._each(most_leverage(problem)) * spare) & ~pinned
        self.room = spare - self.leverage
        with quietly():
            self.leverage += np.where(self.counts, weights * placed.variance, 0).reshape(
                spare.shape
            )
        self.leverage[pinned], self.room[pinned], self.residual[pinned] = 1, np.nan, 0
        extreme &= self.counts & (self.repeats == 1)
        for own, rows, places in self._alone(self._reduce(np.fmax, extreme * 1.0) > 0):
            for row in np.flatnonzero(extreme.take(places)).tolist():
                room, residual = Deletion(own, rows, row).room_and_residual()
                self.leverage.put(places[row], 1 - room)
                self.room.put(places[row], room or np.nan)
                self.residual.put(places[row], residual)

    def _standardize(self) -> None:
        sigma, df = self.fit._sigma, self.problem.df_resid
        with quietly():
            unit = self._each(where(sigma > 0, sigma, np.nan))
            self.standardized = self.residual * (np.sqrt(self.weights) / unit)
            self.standardized /= np.sqrt(self.room)
            self.squares = self.standardized**2
            left = self._each(df) - self.squares  # the RSS without the row, over sigma2
            has_outlier = (df > 1) & (df - self._reduce(np.fmax, self.squares) < _LEAST_LEFT * df)
            for own, rows, places in self._alone(has_outlier):
                for row in np.flatnonzero(left.take(places) < _LEAST_LEFT * own.df_resid):
                    share = (_without(own, rows, int(row)).residual / own.residual) ** 2
                    left.put(places[row], own.df_resid * share)
            # Each row's residual, over the estimate of sigma that leaves it out.
            np.divide(self._each(where(df > 1, df - 1, np.nan)), left, out=left)
            self.studentized = np.multiply(self.standardized, np.sqrt(left, out=left), out=left)

    # The results

    def table(self) -> Table:
        with quietly():
            odds = self.leverage / self.room
            columns = {
                "fitted": self.fitted,
                "residual": self.residual,
                "leverage": self.leverage,
                "standardized": self.standardized,
                "studentized": self.studentized,
                "cooks_d": self.squares * odds / self._each(self.problem.df),
                "dffits": self.studentized * np.sqrt(odds),
                "loo_residual": self.residual / self.room,
            }
        responses = self.applied.responses
        subject = (
            self.fit._design.response if responses is None else f"{len(responses):,} responses"
        )
        return row_table(
            self.applied.rows,
            responses,
            columns,
            f"Diagnostics: {subject}",
            fit_tables.notes(self.fit, covariance=False),
            figure="diagnostics",
        )

    def _sensitivities(self) -> FloatArray:
        """For each coefficient: the standard errors that it moves by, for a unit of noise added to
        a row of weight 1."""
        problem, applied = self.problem, self.applied
        spreads = problem.spreads[0] if problem.moments.shared else problem.spreads
        directions = np.nan_to_num(problem.coef_coordinates / spreads[..., None])
        sensitivities = (
            directions @ applied.map(problem.coordinates)
            if directions.ndim == 2 and len(directions) > applied.rows.count
            else applied.map(problem.coordinates @ transposed(directions))
        )
        return sensitivities[:, None] if problem.moments.shared else sensitivities

    def dfbetas(self) -> FloatArray:
        check_memory(2 * self.room.size * len(self.fit.names), "dfbetas")
        with quietly():
            pulls = self.studentized * np.sqrt(self.weights) / np.sqrt(self.room)
            changes: FloatArray = self._sensitivities() * pulls
        for change, aliased in zip(changes, self.fit.aliased.T, strict=True):
            if aliased.any():
                change += self._each(where(aliased, np.nan, 0.0))
        return np.moveaxis(changes, 0, -1)
