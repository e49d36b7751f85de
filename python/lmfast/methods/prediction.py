"""Applies a model, or each member of a batch, to rows."""

import functools
import math
from typing import Any

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.errors import check_choice, check_count
from lmfast.core.frozen import lazy
from lmfast.core.memory import check_memory
from lmfast.core.numerics import (
    AnyArray,
    BoolArray,
    FloatArray,
    IntArray,
    PerMember,
    doubles,
    for_any,
    integers,
    prepend,
    quietly,
    scattered,
    transposed,
)
from lmfast.core.problem import Problem, blank, is_estimable
from lmfast.data.cells import Cases, Cells
from lmfast.data.keys import Keys, count_responses
from lmfast.data.levels import Levels, Runs, recode, sort_runs
from lmfast.data.request import Data, Missing
from lmfast.data.rows import Rows
from lmfast.data.windows import check_order, earlier_rows
from lmfast.methods.lookup import Lookup, Placed
from lmfast.methods.maps import centred_maps
from lmfast.sources.chunk import Chunk

# In standard deviations. Moving a member's mean that far costs it six bits.
_FARTHEST_CENTRE = 64


class Linear:
    """Each member's linear function ``[1, x - means] @ vector`` of a row, where NaN counts as 0.
    It keeps what applying it needs, so that a model works that out only once."""

    def __init__(self, problem: Problem, vector: FloatArray) -> None:
        self.problem, self.vector = problem, vector

    @lazy
    def slopes(self) -> FloatArray:
        """Laid out like a batch's entries."""
        return doubles(self.vector[..., 1:].T)

    @lazy
    def maps(self) -> tuple[FloatArray, FloatArray]:
        """One centre for all the members, and a row of the matrix for each."""
        moments = self.problem.moments
        matrix = np.array(self.vector, order="C", ndmin=2)
        matrix[np.isnan(matrix)] = 0
        high, low = moments.x_part(moments.high), moments.x_part(moments.low)
        centre = doubles(high if moments.members is None else high[moments.weight.argmax()])
        with quietly():
            matrix[:, 0] += (((centre - high) - low) * matrix[:, 1:]).sum(axis=1)
        return centre, matrix

    @lazy
    def distant(self) -> list[int]:
        """The responses whose gaps leave their rows too far from that centre to share it."""
        moments, (centre, matrix) = self.problem.moments, self.maps
        if moments.members is None:
            return []
        with quietly():
            spreads = moments.x_part(self.problem.lengths) / moments.weight[:, None] ** 0.5
            far = abs(centre - moments.x_part(moments.high)) > _FARTHEST_CENTRE * spreads
        return [*np.flatnonzero((far & (matrix[:, 1:] != 0)).any(axis=1)).tolist()]


class Regression(Linear):
    """A model's value at the means, and its slopes. A member that is ``void``, or has no rows,
    predicts nothing."""

    def __init__(
        self, problem: Problem, level: PerMember, slopes: FloatArray, void: PerMember = False
    ) -> None:
        super().__init__(problem, prepend(level, slopes))
        void = void | (problem.moments.weight == 0)
        self.blanks = np.where(void, np.nan, 0) if for_any(void) else None


class Application:
    """Rows, matched to a problem's columns and members.

    Outputs have an entry for each row. For a batch of responses they have a column for each member;
    for other batches each row goes to its own member, or to its own for each response.

    If the problem absorbs factors, the effects are subtracted as the rows are read, to centre them.
    """

    def __init__(
        self,
        problem: Problem,
        keys: Keys | None,
        rows: Rows,
        missing: Missing,
        by: Data = None,
        lag: int = 0,
        lookup: Lookup | None = None,
        absorb: Data = None,
    ) -> None:
        check_choice("missing", missing, ("raise", "drop"))
        rows.drop, rows.threads = missing == "drop", problem.threads
        self.problem, self.rows = problem, rows
        self.responses = None if keys is None else keys.responses
        self.by_row = keys is not None and keys.kind != "response"
        self.rolls = keys is not None and keys.roll
        if check_count("lag", lag) and not self.rolls:
            raise ValueError("lag= is for a batch that was fitted by rolling.")

        self.owners: IntArray | None = None
        if keys is not None and keys.groups is not None:
            self.owners = self._find_owners(keys.groups, by)
        elif by is not None and self.rolls:
            raise ValueError("A rolling fit knows each row's group. Leave out by=.")
        elif by is not None:
            raise ValueError("by= is for a batch that was fitted with by=.")
        elif keys is not None and keys.roll:
            self.owners = self._find_windows(keys, int(lag))

        self.levels: Placed | None = None
        if lookup is not None:
            self._place(lookup, None if keys is None else keys.groups, absorb)
        elif absorb is not None:
            raise ValueError("absorb= is for a model that was fitted with absorbed factors.")
        if keys is not None and keys.are_pairs:
            nobody = np.full((1, keys.grid.shape[1]), -1)
            self.owners = np.concatenate([keys.grid, nobody]).T[:, self.owners].T

    def _place(self, lookup: Lookup, groups: Keys | None, absorb: Data) -> None:
        numbers = None if self.owners is None else Levels(self.owners, np.arange(len(groups or ())))
        self.levels = lookup.place(self.rows, numbers, absorb)
        if self.problem.absorbs:
            self.rows.effects = tuple(zip(self.levels.codes, lookup.tables, strict=True))

    def refuse_new_levels(self, gaps: BoolArray | None = None) -> None:
        """But in rows that would be NaN anyway. ``gaps`` flags more of those, as the outputs."""
        if self.levels is None or not (self.levels.unknown | self.levels.undetermined).any():
            return
        served: Any = np.asarray(self.each(self.problem.moments.weight) > 0)
        served = served if gaps is None else served & ~gaps
        if self.responses is not None and served.ndim:
            served = served.any(axis=-1)
        self.levels.refuse_new(served & Chunk(self.rows).counts_for_any())

    def shaped(self, by_response: AnyArray) -> AnyArray:
        """An array of ``levels``, to broadcast against the outputs."""
        return by_response[0] if self.responses is None else by_response.T

    def _predictors_for(self, response: int) -> Rows:
        """A response with rows or weights of its own has its own effects on the predictors."""
        rows = self.rows.predictors()
        if not (rows.effects and self._has_layers):
            return rows
        return rows.but(
            effects=tuple((codes, table[response][None]) for codes, table in rows.effects)
        )

    @property
    def _has_layers(self) -> bool:
        return any(len(table) > 1 for _, table in self.rows.effects)

    def _find_owners(self, keys: Keys, by: Data) -> IntArray:
        frame = self.rows.frame
        if by is None and (frame is None or not all(name in frame for name in keys.names)):
            raise ValueError(
                "A batch of groups needs by=, to send each row to its own group's fit."
            )
        codes, theirs = self.rows.key_codes(keys.names if by is None else by)
        owners = recode(codes, keys.places_of(theirs.in_order_of(keys.names)))
        if (unknown := (owners < 0) & (codes >= 0)).any():
            row = int(unknown.argmax())
            key = theirs.labels[codes[row] :][:1].tolist()[0]
            raise ValueError(
                f"by has the key {key!r} at row {row}, which no member of the fit has."
            )
        return owners

    def _find_windows(self, keys: Keys, lag: int) -> IntArray | None:
        """Each row's place among the batch's windows, or -1. None if those are its members."""
        own = (keys.halves[0] if keys.are_pairs else keys).columns[0]
        if self.rows.count != len(own):
            raise ValueError(
                f"X has {self.rows.count} rows, but a rolling fit needs one for each of its "
                f"{len(own)} windows. To forecast new rows, use the last window, as in "
                "fits[-1].predict(X)."
            )
        if not lag:
            return np.arange(len(own)) if keys.are_pairs else None
        if (timeline := keys.timeline) is None:
            raise ValueError(
                "lag= needs the rows' groups and times, which a rolling fit from lmfast 0.1.0 "
                "does not hold. Call rolling again."
            )
        check_order(self.rows, timeline, own)
        places = np.full(timeline.length, -1)
        places[own] = np.arange(len(own))
        return recode(earlier_rows(timeline, lag)[own], places)

    def each(self, value: PerMember) -> Any:
        """A per-member value, shaped to broadcast against the outputs."""
        if self.owners is None:
            return value
        values = np.append(np.broadcast_to(value, self.problem.moments.shape), np.nan)
        return values.take(self.owners.T, mode="wrap").T

    def dot(self, linear: Linear) -> FloatArray:
        """Its value at each row."""
        count = self.rows.count
        if self.by_row:
            owners = [None] if self.owners is None else np.atleast_2d(self.owners.T)
            out = np.empty((len(owners), count))
            for response, members in enumerate(owners):
                self._dot_by_owner(linear, response, members, out[response])
            shaped: FloatArray = out[0] if self.responses is None else out.T
            shaped += self.each(linear.vector[:, 0])
            return shaped

        centre, matrix = linear.maps
        check_memory(count * len(matrix), "The result", "Pass fewer rows at a time.")
        out = np.empty(count if self.responses is None else (len(matrix), count))
        _lmcore.project(self._predictors_for(0), centre, matrix, len(matrix), out)
        if self.responses is None:
            return out
        # That centre, and the first response's effects, do not serve these members.
        apart = range(1, len(matrix)) if self._has_layers else linear.distant
        for member in apart:
            self._dot_by_owner(linear, member, np.full(count, member), out[member])
            out[member] += linear.vector[member, 0]
        return out.T

    def _dot_by_owner(
        self, linear: Linear, response: int, owners: IntArray | None, out: FloatArray
    ) -> None:
        """About each owner's own means, and without the constant."""
        rows, owners = self._predictors_for(response), None if owners is None else integers(owners)
        _lmcore.project_members(rows, self.problem.moments, linear.slopes, owners, out)

    def lengths(self, matrix: FloatArray) -> FloatArray:
        """The length of the centred rows times a matrix of shape (..., 1 + p, columns)."""
        # Responses that share a design share each product; a window has only one row to map.
        if matrix.ndim == 3 and (self.rolls or self.problem.moments.shared):
            linears = (Linear(self.problem, column) for column in np.moveaxis(matrix, -1, 0))
            squares = (self.dot(linear) ** 2 for linear in linears)
            return doubles(np.sqrt(functools.reduce(np.add, squares)))
        if matrix.ndim == 3:
            matrix = np.where(np.isnan(matrix), 0, matrix)
        lengths: FloatArray = np.sqrt(self.map(matrix, kept=0)[0])
        return lengths[:, None] if self.problem.moments.shared else lengths.T

    def map(self, matrix: FloatArray, kept: int | None = None) -> FloatArray:
        """As ``Rows.project``. If each member has a matrix, each row goes through its own member's,
        and several responses have an axis before the rows'."""
        if matrix.ndim == 2:
            moments, shifted = self.problem.moments, matrix.copy()
            with quietly():
                shifted[0] -= moments.x_part(moments.low) @ matrix[1:]
            return self._predictors_for(0).project(moments.x_part(moments.high), shifted, kept)
        rows = self.rows.predictors()
        kept = matrix.shape[-1] if kept is None else kept
        outputs = min(kept + 1, matrix.shape[-1])
        shape = (rows.count,) if self.responses is None else (len(self.responses), rows.count)
        size = math.prod(shape)
        check_memory((2 * outputs + 3) * size, "The result", "Pass fewer rows at a time.")

        responses = self.responses if self._has_layers else None  # which pick the layers
        blanks = np.broadcast_to(0.0, (rows.length, count_responses(responses)))
        cells, places = self.cells(rows.but(arrays=[*rows.arrays, blanks], responses=responses))
        mapped = cells.project(centred_maps(self.problem.moments, matrix), kept)
        if self.runs.order is None and len(places) == size:
            return mapped.reshape(outputs, *shape)
        out = np.full((outputs, size), np.nan)
        for ours, theirs in zip(out, mapped, strict=True):
            ours[places] = theirs
        return out.reshape(outputs, *shape)

    def cells(self, rows: Rows) -> tuple[Cells, IntArray]:
        """Each member's among these rows, and their places as ``runs`` counts them."""
        starts, order, members = self.runs
        places = np.arange(starts[-1]) if order is None else order
        count = max(rows.count, 1)
        if order is not None or len(places) != rows.count:
            rows = rows.take(places % count)
        responses = 0 * members if rows.responses is None else places[starts[:-1]] // count
        return Cells(rows, *map(integers, (starts[:-1], starts[1:], responses, members))), places

    @lazy
    def runs(self) -> Runs:
        """Each member's places among all the rows for each response in turn."""
        if self.owners is not None:
            return sort_runs(self.owners.T.ravel(), self.problem.moments.members)
        count = count_responses(self.responses)
        return Runs(self.rows.count * np.arange(count + 1), None, np.arange(count))

    def columns(self) -> FloatArray:
        """p × rows: the predictors' values."""
        p = self.problem.moments.predictors
        return self.rows.predictors().project(np.zeros(p), np.eye(1 + p, p, -1))

    def _probe(self, probe: FloatArray) -> FloatArray:
        """As ``dot``, but about each member's own mean: a probe magnifies any other's rounding."""
        moments = self.problem.moments
        if self.by_row or moments.members is None or self.problem.absorbs:
            return self.dot(Linear(self.problem, probe))
        parts = zip(self.columns(), moments.high.T, moments.low.T, probe.T[1:], strict=False)
        return doubles(sum((x[:, None] - high - low) * v for x, high, low, v in parts))

    def inestimable(self, columns: IntArray | None = None) -> BoolArray:
        """Where a row's value depends on which was left out of these columns (by default all)."""
        problem = self.problem if columns is None else self.problem.subset(columns)
        if not problem.any_aliased:
            return np.array(False)
        probe, coordinates = problem.null_probe, problem.coordinates
        if columns is not None:
            places, size = np.append(0, 1 + columns), 1 + self.problem.moments.predictors
            probe = scattered(probe, places, size)
            coordinates = transposed(scattered(transposed(coordinates), places, size))
        with quietly():
            probes, spreads = self._probe(probe), self.lengths(coordinates)
        return ~is_estimable(probes.reshape(spreads.shape), self.with_levels(spreads))

    def with_levels(self, spreads: FloatArray) -> FloatArray:
        """The predictions' standard errors for a noise of 1, from those that the slopes give."""
        if self.levels is None:
            return spreads
        return doubles(np.hypot(spreads, np.sqrt(self.shaped(self.levels.variance))))

    def values(self, model: Regression) -> FloatArray:
        """Its predictions, less any absorbed effects on the response."""
        values = self.dot(model)
        if model.blanks is not None:
            values += self.each(model.blanks)
        return values if self.levels is None else self.without_unplaced(values, "predictions")

    def without_unplaced(self, values: FloatArray, what: str) -> FloatArray:
        """Puts NaN in the rows whose absorbed effects are not known."""
        if self.levels is None:
            return values
        values[self.levels.unknown] = np.nan
        if (lost := self.levels.undetermined).any():
            if self.rows.y:  # a gap in y needs no warning
                values[np.isnan(self.rows.y_values())] = np.nan
            cause = "the fitted rows do not determine the effects of their absorbed levels"
            blank(values, lost.T if values.ndim == 2 else lost[0], what, cause)
        return values

    def with_effects(self, values: FloatArray) -> FloatArray:
        """Adds the absorbed effects on the response, in place."""
        if self.levels is not None:
            values += self.shaped(self.levels.on_responses)
        return values

    def fitted(self, deviations: FloatArray) -> FloatArray:
        """From the predictions less the response's mean, which it overwrites."""
        deviations += self.each(self.problem.mean_y)
        return self.with_effects(deviations)

    def residuals(self, deviations: FloatArray) -> FloatArray:
        moments, out = self.problem.moments, np.empty(deviations.shape[::-1])
        means = (self.field(moments.y_part(part)) for part in (moments.high, moments.low))
        effects = np.zeros((1, 1)) if self.levels is None else self.levels.on_responses
        y, deviations = np.atleast_2d(self.rows.y_values().T, deviations.T)
        cases = self.cases(y if y.flags.aligned else y.copy(), *means, effects, deviations)
        _lmcore.case_residuals(cases, out, self.problem.threads)
        return out.T

    def field(self, value: PerMember) -> FloatArray:
        """A per-member value, as a field of ``cases``."""
        values = doubles(self.problem.moments.for_each(value))
        if self.owners is not None:
            return values
        return values.reshape(count_responses(self.responses), -1)

    def cases(self, *fields: FloatArray) -> Cases:
        owners = None if self.owners is None else integers(self.owners.T)
        responses, members = count_responses(self.responses), self.problem.moments.size
        return Cases(responses, self.rows.count, [*fields], owners, members)
