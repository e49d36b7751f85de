"""Cells: runs of rows, each with one response, through which a pass takes a batch as one fit."""

from typing import NamedTuple

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.memory import check_memory
from lmfast.core.numerics import AnyArray, BoolArray, FloatArray, IntArray, integers
from lmfast.data.columns import Columns, as_floats
from lmfast.data.levels import sort_runs
from lmfast.data.rows import Rows


class Maps(NamedTuple):
    """Member i takes a row to ``matrix[i] @ [1, row - centre[i]]``. One map may serve for all."""

    centre: FloatArray
    matrix: FloatArray

    @classmethod
    def plain(cls, matrix: FloatArray) -> "Maps":
        return cls(np.zeros((1, matrix.shape[1] - 1)), matrix[None])


def padded(width: int) -> int:
    """The stride of a table with a row of this width for each level."""
    return -(-width // _lmcore.PAD) * _lmcore.PAD


def bounds_of(lengths: IntArray) -> IntArray:
    """Where runs of these lengths start, and where the last ends."""
    bounds = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=bounds[1:])
    return bounds


def ranges(starts: IntArray, lengths: IntArray) -> IntArray:
    """The integers of each run in turn."""
    bounds = bounds_of(lengths)
    check_memory(4 * bounds[-1], "A list of each member's rows", "Fit fewer at a time.")
    integers_in_turn = np.repeat(starts - bounds[:-1], lengths)
    integers_in_turn += np.arange(bounds[-1])
    return integers_in_turn


class Cells(NamedTuple):
    """Cell i is ``rows`` from ``starts[i]`` up to ``ends[i]``, with the column ``responses[i]`` of
    y, and belongs to the member ``owners[i]``. Values "in turn" go through each cell's rows."""

    rows: Rows
    starts: IntArray
    ends: IntArray
    responses: IntArray
    owners: IntArray

    @classmethod
    def of_runs(cls, rows: Rows, bounds: IntArray) -> "Cells":
        """One for each run, with the first response."""
        count = len(bounds) - 1
        owners = np.arange(count, dtype=np.int64)
        return cls(rows, bounds[:-1], bounds[1:], np.zeros(count, np.int64), owners)

    @classmethod
    def of_all(cls, rows: Rows) -> "Cells":
        """One cell, with the first response."""
        return cls.of_runs(rows, integers([0, rows.count]))

    @property
    def predictors(self) -> int:
        return len(self.rows.design.names)

    @property
    def lengths(self) -> IntArray:
        return self.ends - self.starts

    def take(self, which: IntArray | BoolArray) -> "Cells":
        return Cells(self.rows, *(part[which] for part in self[1:]))

    def for_each_response(self) -> "Cells":
        """Each of these cells becomes one for each response, as does each of their owners."""
        if self.rows.responses is None:
            return self
        count = len(self.rows.responses)
        responses = np.arange(count, dtype=np.int64)
        return Cells(
            self.rows,
            self.starts.repeat(count),
            self.ends.repeat(count),
            np.tile(responses, len(self.starts)),
            np.ravel(count * self.owners[:, None] + responses),
        )

    def places(self) -> IntArray:
        """Of the rows in turn."""
        return ranges(self.starts, self.lengths)

    def own(self, values: AnyArray) -> AnyArray:
        """The entries in turn, of values that have one for each row of the arrays."""
        values = self.rows.own(values)
        if len(self.starts) == 1:
            return values[self.starts[0] : self.ends[0]]
        return values[self.places()]

    def side(self, values: Columns | None) -> FloatArray:
        """The rows' weights or repeat counts, in turn."""
        if values is None:
            return np.ones(self.lengths.sum())
        if isinstance(values, np.ndarray) and values.ndim == 2:  # the responses' own weights
            rows = self.own(np.arange(self.rows.length))
            return as_floats(values[rows, self.responses.repeat(self.lengths)])
        return self.own(as_floats(values))

    def of_places(self, places: IntArray, lengths: IntArray) -> "Cells":
        """The same cells with other rows."""
        bounds = bounds_of(lengths)
        return self._replace(rows=self.rows.take(places), starts=bounds[:-1], ends=bounds[1:])

    def repeated(self, counts: IntArray | BoolArray) -> "Cells":
        """With each row in turn so many times. Flags keep some rows."""
        totals = bounds_of(integers(counts))
        check_memory(totals[-1], "The repeated rows", "Use smaller counts.")
        return self.of_places(
            self.places().repeat(counts), np.diff(totals[bounds_of(self.lengths)])
        )

    def counted(self) -> "Cells":
        """With only the rows that count."""
        if self.rows.usable() is None:
            return self
        weight_roots = self.project(Maps.plain(np.eye(1, self.predictors + 2)))[0]
        return self.repeated(weight_roots > 0)

    def split(self, codes: IntArray) -> tuple["Cells", IntArray]:
        """A cell for each code within each cell, and those codes. There is one for each row of the
        arrays, and a negative one leaves its row out."""
        codes = self.own(codes)
        bounds, order, found = sort_runs(codes, None, self.rows.threads)
        if len(self.starts) == 1:
            parents = np.zeros(len(found), np.int64)
            places = np.arange(bounds[-1]) if order is None else order
            in_place = order is None and self.starts[0] == 0
            rows = self.rows if in_place else self.rows.take(places + self.starts[0])
        else:
            order = np.arange(bounds[-1]) if order is None else order
            cell = np.arange(len(self.starts)).repeat(self.lengths)
            within = sort_runs(cell[order], len(self.starts), self.rows.threads).order
            if within is not None:
                order = order[within]
            cell, codes = cell[order], codes[order]
            firsts = np.flatnonzero(np.diff(cell, prepend=-1) | np.diff(codes, prepend=-1))
            parents, found = cell[firsts], codes[firsts]
            bounds = integers(np.append(firsts, len(order)))
            rows = self.rows.take(self.places()[order])
        parts = Cells(rows, bounds[:-1], bounds[1:], self.responses[parents], self.owners[parents])
        return parts, found

    def project(self, maps: Maps, kept: int | None = None) -> FloatArray:
        """As ``Rows.project``, for the rows in turn, each by its owner's map."""
        outputs = maps.matrix.shape[1]
        kept = outputs if kept is None else kept
        shape = min(kept + 1, outputs), self.lengths.sum()
        check_memory(shape[0] * shape[1], "Each member's rows", "Fit fewer at a time.")
        out = np.empty(shape)
        _lmcore.project_cells(self, maps, kept, out)
        return out

    def table(self) -> FloatArray:
        """A copy of the rows in turn: the predictors, the response, the weight and the repeats."""
        rows, columns = self.rows, self.predictors + 1
        if rows.responses is None and not rows.effects:
            return rows.take(self.places()).as_table()
        unweighted = self._replace(rows=rows.but(weights=None, freq=None))
        values = unweighted.project(Maps.plain(np.eye(columns, 1 + columns, 1)))
        return np.vstack([values, self.side(rows.weights), self.side(rows.freq)]).T


class Cases(NamedTuple):
    """Each row of each response. A field is a matrix that broadcasts to responses × rows, or else
    has a value for each of the ``members``, of which a case takes its owner's."""

    responses: int
    rows: int
    fields: list[FloatArray]
    owners: IntArray | None
    members: int
