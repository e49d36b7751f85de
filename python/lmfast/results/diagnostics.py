"""What each row does to a fit, in closed form."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.memory import check_memory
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
from lmfast.core.progress import Progress
from lmfast.data.rows import Rows
from lmfast.methods.deletion import Deletion, others_share
from lmfast.methods.leverage import examine, most_leverage
from lmfast.methods.lookup import Placed
from lmfast.report.table import Table
from lmfast.results import fit_tables
from lmfast.results.own_rows import OwnRows
from lmfast.results.tabulating import row_table
from lmfast.sources.passes import Apart
from lmfast.sources.reduction import moments_of


def _without(problem: Problem, rows: Rows, row: int) -> Problem:
    if problem.absorbs:
        return Deletion(problem, rows, row).rest
    return problem.on(moments_of(rows.take(np.delete(np.arange(rows.count), row))))


class Measures(NamedTuple):
    """In the order of lmcore.h."""

    leverage: FloatArray
    standardized: FloatArray
    studentized: FloatArray
    cooks_d: FloatArray
    dffits: FloatArray
    loo_residual: FloatArray


class Influence:
    """With ``freq``, it is one repeat of a row that is left out.

    Responses that share their rows share one ``leverage`` and ``room``, until a row needs care."""

    def __init__(self, own: OwnRows) -> None:
        self.own, self.problem, self.applied = own, own.problem, own.applied
        self.fitted, self.residual = doubles(own.applied.fitted(own.deviations).T), own.residual
        self.weights, self.leverage = own.weights, own.coordinates[0]
        if self.applied.rows.weighting:
            self._weigh()
        if own.dropped.any():
            self.fitted[own.dropped] = self.residual[own.dropped] = np.nan
            self.leverage = np.where(own.dropped, np.nan, self.leverage)
        if self.applied.levels is None:
            self.room = 1 - self.leverage
            self._mend_room()
        else:
            self._find_room_within(self.applied.levels)
        self.measures = self._measure()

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
                member, places = problem, runs.rows(run)
                if self.own.fit._keys is not None:
                    member = problem.member(runs.codes[run])
                one = rows if rows.responses is None else rows.response(places[0] // rows.count)
                places = places[self.own.counts.take(places)]
                yield member, one.take(places % rows.count), places

    # The steps

    def _weigh(self) -> None:
        own = self.own
        with quietly():
            self.leverage = self.leverage * (own.weights * (own.repeats > 0))
        self.weights = np.where(own.counts, own.weights, 0)
        self.fitted = blank(self.fitted, self.applied.inestimable().T & ~own.counts, "predictions")
        self.residual[np.isnan(self.fitted)] = np.nan

    def _put(
        self, places: IntArray, room: FloatArray | float, residual: FloatArray | float
    ) -> None:
        """Replaces the closed form's values at these flat places. A room of 0 becomes NaN."""
        if self.room.shape != self.residual.shape:
            self.leverage, self.room = (
                np.broadcast_to(shared, self.residual.shape).copy()
                for shared in (self.leverage, self.room)
            )
        self.leverage.put(places, 1 - room)
        self.room.put(places, np.where(room > 0, room, np.nan))
        self.residual.put(places, residual)

    def _mend_room(self) -> None:
        """Where 1 - leverage has lost its digits."""
        own, problem = self.own, self.problem
        most, saturated = most_leverage(problem), problem.df_resid == 0
        if np.any(saturated):
            self._put(np.flatnonzero(own.counts & (own.each(saturated) > 0)), 0, 0)
        if not (self.leverage > np.min(most)).any():
            return
        flags = own.counts & (self.leverage > own.each(most))
        members = np.flatnonzero((own.reduce(np.maximum, flags) > 0) & ~saturated)
        if not len(members):
            return
        cells, places = self.applied.cells(self.applied.rows)
        cells = cells.take(np.isin(cells.owners, members))
        places = places[cells.places()]
        counts = own.counts.take(places)
        cells, places = cells.repeated(counts), places[counts]
        apart = Apart.of(cells, flags.take(places), members)
        extreme = apart.cells(members, problem.threads)
        room, residual = examine(problem, extreme, apart.others)
        roots = np.sqrt(extreme.side(extreme.rows.weights))
        self._put(places[flags.take(places)], room, residual / roots)

    def _find_room_within(self, placed: Placed) -> None:
        """With an absorbed factor. The leverage so far is that of the slopes alone."""
        own, problem, counts = self.own, self.problem, self.own.counts
        layers = np.arange(len(np.atleast_2d(counts)))[:, None]
        levels = ((len(placed.effects.factors[0].keys) + 1) * layers + placed.codes[0] + 1).ravel()
        weights = np.where(counts, self.weights, 0)
        totals = np.where(counts, weights * own.repeats, 0)
        spare = others_share(levels, weights.ravel(), totals.ravel()).reshape(counts.shape)
        spare[~counts] = 1
        pinned = counts & ((spare == 0) | (own.each(problem.df_resid) == 0))
        extreme = (self.leverage > own.each(most_leverage(problem)) * spare) & ~pinned
        extreme &= counts & (own.repeats == 1)
        self.room = spare - self.leverage
        with quietly():
            of_level = np.where(counts, weights * placed.variance, 0).reshape(counts.shape)
        self.leverage = self.leverage + of_level
        self._put(np.flatnonzero(pinned), 0, 0)
        for member, rows, places in self._alone(own.reduce(np.maximum, extreme) > 0):
            for row in np.flatnonzero(extreme.take(places)).tolist():
                self._put(places[row], *Deletion(member, rows, row).room_and_residual())

    def _measure(self) -> Measures:
        problem, applied, sigma = self.problem, self.applied, self.own.fit._sigma
        of_cases = np.atleast_2d(self.residual, self.leverage, self.room, np.sqrt(self.weights))
        of_members = where(sigma > 0, sigma, np.nan), problem.df_resid, problem.df
        cases = applied.cases(*of_cases, *map(applied.field, of_members))
        found = Measures(*(np.empty(self.residual.shape) for _ in Measures._fields))
        if _lmcore.influence(cases, [*found], problem.threads):
            self._mend_outliers(found)
        return found

    def _mend_outliers(self, found: Measures) -> None:
        """Finds by another fit the RSS without a row that holds nearly all of it."""
        flags = np.isinf(found.studentized)
        for member, rows, places in self._alone(self.own.reduce(np.maximum, flags) > 0):
            for row in np.flatnonzero(flags.take(places)).tolist():
                place, df, rest = places[row], member.df_resid, _without(member, rows, row)
                room = np.broadcast_to(self.room, flags.shape).flat[place]
                with quietly():
                    growth = member.residual / rest.residual * np.sqrt((df - 1) / df)
                    studentized = found.standardized.flat[place] * growth
                    dffits = studentized * np.sqrt(found.leverage.flat[place] / room)
                found.studentized.flat[place], found.dffits.flat[place] = studentized, dffits

    # The results

    def table(self) -> Table:
        fit, responses = self.own.fit, self.applied.responses
        subject = fit._design.response if responses is None else f"{len(responses):,} responses"
        return row_table(
            self.applied.rows,
            responses,
            {"fitted": self.fitted, "residual": self.residual, **self.measures._asdict()},
            f"Diagnostics: {subject}",
            fit_tables.notes(fit, covariance=False),
            figure="diagnostics",
        )

    def _sensitivities(self) -> FloatArray:
        """For each coefficient: the standard errors that it moves by, for a unit of noise added to
        a row of weight 1."""
        problem, applied = self.problem, self.applied
        spreads = problem.moments.of_design(problem.spreads)
        directions = np.nan_to_num(problem.coef_coordinates / spreads[..., None])
        sensitivities = (
            directions @ applied.map(problem.coordinates)
            if directions.ndim == 2 and len(directions) > applied.rows.count
            else applied.map(problem.coordinates @ transposed(directions))
        )
        return sensitivities[:, None] if problem.moments.shared else sensitivities

    def dfbetas(self) -> FloatArray:
        fit = self.own.fit
        check_memory(2 * self.residual.size * len(fit.names), "dfbetas")
        with quietly():
            pulls = self.measures.studentized * (np.sqrt(self.weights) / np.sqrt(self.room))
            changes: FloatArray = self._sensitivities() * pulls
        for j in np.flatnonzero(np.atleast_2d(fit.aliased).any(axis=0)):
            changes[j] += self.own.each(where(fit.aliased[..., j], np.nan, 0.0))
        return np.moveaxis(changes, 0, -1)
