"""Leave-one-out: in closed form where a row's leverage allows, and otherwise by fitting afresh."""

import functools
import operator
from typing import NamedTuple

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.memory import check_memory
from lmfast.core.moments import NOBS, WEIGHT, Moments
from lmfast.core.numerics import (
    BoolArray,
    FloatArray,
    IntArray,
    along,
    doubles,
    integers,
    quietly,
    under_zeros,
    unit_of,
)
from lmfast.core.progress import Progress
from lmfast.data.cells import Cells
from lmfast.methods import ridge_complement, ridge_rows
from lmfast.methods.components import Components
from lmfast.methods.crossval import (
    Errors,
    Method,
    Scorer,
    error_unit,
    of_similar_counts,
    training_sets,
)
from lmfast.methods.maps import centred_maps
from lmfast.methods.models import Models
from lmfast.methods.ridge import Ridge
from lmfast.methods.ridge_complement import AllRows, Turned
from lmfast.methods.separate import Separate, each_member
from lmfast.sources.chunk import Chunk
from lmfast.sources.passes import SetApart
from lmfast.sources.reduction import moments_of, moments_of_cells
from lmfast.sources.source import InMemory, Source


def leave_one_out(source: Source, method: Method, models: Models) -> Errors:
    """In closed form for the rows that have one, and by fitting afresh for the rest."""
    problem = models.problem
    enough = problem.moments.for_each(problem.nobs >= 2)
    if not problem.moments.shape and not enough[0]:
        raise ValueError("cv needs at least two rows.")
    sums = _sums(source, method, models, enough)
    mse, squares, centre, scatter = np.moveaxis(sums, 1, 0)
    with quietly():
        scatter = scatter + squares * (centre - mse) ** 2
    spare = np.where(enough[:, None], 1 - squares[:, :1], np.nan)
    return Errors.of(problem, mse, scatter, spare, "leave-one-out")


def _sums(source: Source, method: Method, models: Models, enough: BoolArray) -> FloatArray:
    """As ``_ClosedForm`` defines them, over all the rows."""
    moments = models.problem.moments
    if isinstance(models, Ridge) and enough.all():
        rows = source.read_again(AllRows(models)) if ridge_rows.is_wide(models) else None
        if rows and ridge_complement.suits(models, rows.weights):
            return ridge_complement.sums(models, rows, error_unit(models.problem))
        if moments.shared:
            return _sums_of_responses(source, method, models)
    if isinstance(models, Components) and moments.shared and isinstance(source, InMemory):
        all_rows = source.chunk.rows
        table = all_rows.take(all_rows.usable()).as_table()
        if enough.all() and (table[:, -1] == 1).all():  # no row is repeated
            return _refitted_together(method, models, table, None)
    return _sums_of_members(source, method, models, enough)


def _sums_of_members(
    source: Source, method: Method, models: Models, enough: BoolArray
) -> FloatArray:
    problem, closed = models.problem, _ClosedForm(models)
    sums, unsafe = source.read_again(closed)
    if not len(members := integers(np.flatnonzero((unsafe > 0) & enough))):
        return sums
    apart = source.read_again(SetApart(members, closed.unsafe))
    cells = apart.cells(members, problem.threads)
    to_refit, units = cells.lengths, problem.moments.for_each(error_unit(problem))
    for place, member in enumerate(members):
        own = models.members[member] if isinstance(models, Separate) else models
        if not isinstance(own, Ridge):  # nor then is any other member
            break
        table = apart.table[apart.places == place]
        if ridge_complement.suits(own, table[:, -2]):
            found = ridge_complement.sums(
                own, Turned.of(own, table, apart.others.member(place)), units[member]
            )
            sums[[member]], to_refit[place] = _merged(sums[[member]], found), 0
    for some in of_similar_counts(to_refit):
        score = Scorer(method, models, members[some])
        refitted = _refitted(score, cells.take(some), apart.others.take(some))
        sums[members[some]] = _merged(sums[members[some]], refitted)
    return sums


def _sums_of_responses(source: Source, method: Method, ridge: Ridge) -> FloatArray:
    """They share their leverages, and so their unsafe rows."""
    whole, unit = ridge.problem, error_unit(ridge.problem)
    sums, unsafe = source.read_again(_SafeRows(ridge))
    if not unsafe:
        return sums
    table, others = source.read_again(_UnsafeRows(ridge))
    if not ridge_complement.suits(ridge, table[:, -2]):
        found = _refitted_together(
            method, ridge, table, others if others.data[NOBS].any() else None
        )
    elif others.shared:
        found = ridge_complement.sums(ridge, Turned.of(ridge, table, others), unit)
    else:  # some response needed a reduction of its own
        found, p = np.empty_like(sums), whole.moments.predictors
        for i, member in enumerate(each_member(whole)):
            own, columns = ridge.take(member, i), np.r_[:p, p + i, -2, -1]
            found[i] = ridge_complement.sums(
                own, Turned.of(own, table[:, columns], others.member(i)), unit[i]
            )
    return _merged(sums, found)


def _refitted_together(
    method: Method, models: Models, table: FloatArray, others: Moments | None
) -> FloatArray:
    """The sums over a table's rows, for responses that share a design in each training set too."""
    whole = models.problem
    score = Scorer(method, models, np.arange(whole.moments.size))
    rows = [_moments_of_row(whole.centred, line) for line in table]

    def block(first: int, end: int) -> Moments:
        return functools.reduce(operator.add, rows[first:end])

    errors = np.empty((*models.residual.shape, len(rows)))
    with Progress("leaving out rows") as progress:
        for i, training in training_sets(block, 0, len(rows), others):
            progress.show(i, len(rows))
            errors[..., i] = np.sqrt(score(training, rows[i]))
    return ridge_rows.sums_of(errors, table[:, -2] / whole.moments.weight, table[:, -1])


def _moments_of_row(like: Moments, line: FloatArray) -> Moments:
    """An unsafe row is not repeated, since a repeat has at most half of the leverage."""
    moments = Moments(like.predictors, 0, None, like.responses, like.threads)
    moments.data[NOBS], moments.data[WEIGHT], moments.high[:] = 1, line[-2], line[:-2]
    return moments


class _SafeRows(NamedTuple):
    """As ``_ClosedForm``, for ridge with many responses."""

    ridge: Ridge

    def on(self, chunk: Chunk) -> tuple[FloatArray, int]:
        ridge, unit = self.ridge, error_unit(self.ridge.problem)
        found = np.zeros((len(unit), 4, len(ridge.penalty))), 0
        for _, table in ridge_rows.tables(ridge, chunk.rows):
            found = self.merge(found, ridge_rows.safe_sums(ridge, table, unit))
        return found

    def merge(
        self, earlier: tuple[FloatArray, int], later: tuple[FloatArray, int]
    ) -> tuple[FloatArray, int]:
        return _merged(earlier[0], later[0]), earlier[1] + later[1]


class _UnsafeRows(NamedTuple):
    """A table of the rows that ``_SafeRows`` passes over, and the moments of the rest."""

    ridge: Ridge

    def on(self, chunk: Chunk) -> tuple[FloatArray, Moments]:
        unsafe, rest = [np.empty((0, self.ridge.problem.moments.columns + 2))], [integers([])]
        for places, table in ridge_rows.tables(self.ridge, chunk.rows):
            safe = ridge_rows.are_safe(self.ridge, table)
            unsafe.append(table[~safe])
            rest.append(places[safe])
        return np.vstack(unsafe), moments_of(chunk.rows.take(np.concatenate(rest)).but(drop=False))

    def merge(
        self, earlier: tuple[FloatArray, Moments], later: tuple[FloatArray, Moments]
    ) -> tuple[FloatArray, Moments]:
        return np.vstack([earlier[0], later[0]]), earlier[1] + later[1]


def _merged(ours: FloatArray, theirs: FloatArray) -> FloatArray:
    """``_ClosedForm``'s sums for two sets of rows together, by the same update as in the core."""
    with quietly():
        both, gap = ours + theirs, theirs[:, 2] - ours[:, 2]
        step = np.where(both[:, 1] > 0, gap * (theirs[:, 1] / both[:, 1]), 0)
        both[:, 2] = ours[:, 2] + step
        both[:, 3] += ours[:, 1] * gap * step
    return both


def _refitted(score: Scorer, cells: Cells, others: Moments) -> FloatArray:
    """As ``_ClosedForm``'s sums. It is one repeat of a row that is left out."""
    sums, count = np.zeros((len(cells.starts), 4, len(score.models.size))), cells.lengths.max()
    one_fewer = cells._replace(rows=cells.rows.but(freq=np.asarray(cells.rows.freq) - 1))

    def as_fitted(batch: Moments) -> Moments:
        return batch if score.whole.moments.shape else batch.member(0)

    def block(first: int, end: int, cells: Cells = cells) -> Moments:
        starts, ends = (np.minimum(cells.starts + row, cells.ends) for row in (first, end))
        return as_fitted(moments_of_cells(cells._replace(starts=starts, ends=ends), compact=True))

    outside = as_fitted(others) if others.data[NOBS].any() else None
    with Progress("leaving out rows") as progress:
        for i, training in training_sets(block, 0, count, outside):
            progress.show(i, count)
            held = block(i, i + 1)
            repeats = along(np.maximum(held.data[NOBS], 1))
            if np.any(repeats > 1):
                twins = block(i, i + 1, one_fewer)
                training = twins if training is None else training + twins
            share, errors, row = score.share(held), score(training, held), np.zeros_like(sums)
            row[:, 0], row[:, 1], row[:, 2] = share * errors, share**2 / repeats, errors
            sums = _merged(sums, row)
    return sums


class _ClosedForm:
    """With s each repeat's share of the weight: each member's sums of s e² and of s²; c, the mean
    of e² under the weights s²; and the sum of s² (e² - c)². Those are over the rows for which it is
    safe, and the others are counted."""

    def __init__(self, models: Models) -> None:
        moments, smoother = models.problem.moments, models.leave_one_out()
        self.shape, self.maps = (moments.size, 4, len(models.size)), None
        if smoother is not None:
            (basis, effects, filters), unit = smoother, error_unit(models.problem)
            check_memory(moments.size * len(models.size) * effects.shape[-1], "Leaving out rows")
            basis = under_zeros(basis)
            self.maps = centred_maps(moments, basis, 1 / unit)
            self.fits = (
                models.problem.intercept,
                doubles(np.broadcast_to(filters, (moments.size, *filters.shape[-2:]))),
                doubles(effects / along(unit)),
                moments.for_each(unit_of(moments.weight)),
            )

    def _sum(self, cells: Cells) -> tuple[FloatArray, BoolArray]:
        sums, unsafe = np.zeros(self.shape), np.full(cells.lengths.sum(), self.maps is None)
        if self.maps is not None:
            _lmcore.leave_one_out(cells, self.maps, *self.fits, sums, unsafe)
        return sums, unsafe

    def unsafe(self, cells: Cells) -> BoolArray:
        return self._sum(cells)[1]

    def on(self, chunk: Chunk) -> tuple[FloatArray, IntArray]:
        if self.maps is None and chunk.number is not None:
            raise ValueError(
                'cv="loo" would fit this method afresh for each row, which needs all the rows in '
                "memory. Use a number of folds."
            )
        cells = chunk.cells()
        sums, unsafe = self._sum(cells)
        owners = cells.owners[np.cumsum(cells.lengths).searchsorted(unsafe.nonzero()[0], "right")]
        return sums, np.bincount(owners, minlength=len(sums))

    def merge(
        self, earlier: tuple[FloatArray, IntArray], later: tuple[FloatArray, IntArray]
    ) -> tuple[FloatArray, IntArray]:
        return _merged(earlier[0], later[0]), earlier[1] + later[1]
