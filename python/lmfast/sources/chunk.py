"""A chunk: the rows that are in memory at one time, with their groups and labels."""

from typing import NamedTuple

import numpy as np

from lmfast.core.numerics import BoolArray, IntArray
from lmfast.data.absorbed import RowLevels, row_levels
from lmfast.data.cells import Cells
from lmfast.data.chosen import read_chosen
from lmfast.data.coding import Coding
from lmfast.data.keys import Keys
from lmfast.data.levels import Levels, Runs
from lmfast.data.read import read
from lmfast.data.request import Request
from lmfast.data.rows import Rows
from lmfast.data.ways import in_declared_order


class Chunk(NamedTuple):
    rows: Rows
    groups: tuple[Runs, Keys] | None = None
    labels: Levels | None = None  # each row's fold
    number: int | None = None  # None if there are no other rows
    owners: IntArray | None = None  # each group's place among those of all the chunks
    factors: tuple[RowLevels, ...] = ()  # to absorb
    ways: tuple[RowLevels, ...] = ()  # of clustering the rows, or their times

    @property
    def keys(self) -> Keys | None:
        """Of the members that have rows here."""
        responses = self.rows.responses
        if self.groups is None:
            return responses
        return self.groups[1] if responses is None else self.groups[1].crossed_with(responses)

    def responses_are_alike(self) -> bool:
        """In their rows and weights. Every chunk must give the same answer, so in a stream a gap
        that may come is enough."""
        rows = self.rows
        if rows.responses is None or not (rows.drop or rows.own_weights is not None):
            return True
        if rows.own_weights is not None or self.number is not None:
            return False
        return np.array_equal(rows.counts(), self.counts_for_any())

    def counts_for_any(self) -> BoolArray:
        """Whether each row counts for some response."""
        rows = self.rows.but(effects=())
        if rows.responses is None:
            return rows.counts()
        design = rows.but(arrays=rows.x)
        if rows.own_weights is not None:
            design = design.but(weights=None)
        return design.counts() & ~rows.unserved(weightless=True)

    def runs(self) -> Cells:
        """A cell for each group, or one for all the rows."""
        if self.groups is None:
            return Cells.of_all(self.rows)
        bounds, order, _ = self.groups[0]
        runs = Cells.of_runs(self.rows.take(order), bounds)
        return runs if self.owners is None else runs._replace(owners=self.owners)

    def cells(self, members: IntArray | None = None) -> Cells:
        """One for each member that has rows here, or for each of these."""
        cells = self.runs().for_each_response()
        return cells if members is None else cells.take(np.isin(cells.owners, members))


def read_chunk(request: Request, coding: Coding | None = None, number: int | None = None) -> Chunk:
    """``coding`` is that of the other chunks."""
    chosen = request.chosen
    rows = read(request, coding) if chosen is None else read_chosen(request, chosen)
    if number is not None and chosen is None:  # whose coding has learned all that it needs
        rows.design.refuse_learning("data that come in parts")
    if request.labels or request.by is not None:
        return _labelled(rows, request, number)
    return Chunk(rows, None, None, number)


def _labelled(rows: Rows, request: Request, number: int | None) -> Chunk:
    """A row without its label counts as missing."""
    found: dict[str, Levels] = {}
    for argument, given in request.labels.items():
        if argument == "cv" and isinstance(given, str) and given not in (rows.frame or ()):
            raise ValueError(
                'cv must be a number of folds, "loo", fold labels or the name of their column, '
                f"not {given!r}."
            )
        found[argument] = levels = rows.side_levels(given, argument)
        if rows.drop and np.min(levels.codes, initial=0) < 0:
            rows = rows.without(levels.codes < 0)
    groups, numbers = None, None
    if request.by is not None:
        rows.design.refuse_learning("by=")
        groups = rows.groups(request.by)
        numbers = _group_numbers(groups[0], rows.count) if request.absorb or request.ways else None
    # A fit lists only the levels that it saw, to tell a new one from one that was dropped.
    seen = {part: found[part].used() for wanted in request.absorb for part in wanted.parts}
    factors = tuple(row_levels(wanted, seen, numbers) for wanted in request.absorb)
    ways = tuple(row_levels(wanted, found, numbers) for wanted in request.ways)
    if ways and "times" in found:
        ways = (in_declared_order(ways[0], rows.side(request.labels["times"], "times")),)
    return Chunk(rows, groups, found.get("cv"), number, None, factors, ways)


def _group_numbers(runs: Runs, count: int) -> Levels:
    numbers, codes = np.arange(len(runs.codes), dtype=np.int64), np.full(count, -1, np.int64)
    codes[slice(None) if runs.order is None else runs.order] = numbers.repeat(np.diff(runs.starts))
    return Levels(codes, numbers)
