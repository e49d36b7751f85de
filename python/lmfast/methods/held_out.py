"""Each row's prediction from the fold that left it out.

Cross-validation keeps only the sums of its errors, so the folds are fitted again.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from lmfast.core.memory import check_memory
from lmfast.core.moments import NOBS, Moments
from lmfast.core.numerics import (
    AnyArray,
    FloatArray,
    IntArray,
    PerMember,
    along,
    pick_row,
    quietly,
    under_zeros,
)
from lmfast.core.progress import Progress
from lmfast.data.cells import bounds_of
from lmfast.data.columns import as_floats
from lmfast.data.rows import Rows
from lmfast.methods import ridge_complement
from lmfast.methods.crossval import Method, trainings
from lmfast.methods.models import Held, Models, Smoother
from lmfast.methods.ridge import Ridge
from lmfast.methods.ridge_rows import LEAST_ROOM
from lmfast.sources.reduction import moments_of


class Validation(NamedTuple):
    """What it takes to deal a path's folds again, beside its seed."""

    folds: int | str  # their number, "loo" or "labels"
    labels: str | AnyArray | None = None  # the name of their column, or a code for each row

    @classmethod
    def of_codes(cls, codes: IntArray) -> "Validation":
        return cls("labels", codes.astype(np.min_scalar_type(-1 - codes.max(initial=0))))


class HeldOut:
    """For rows that all count. An ``index`` picks the model. Responses that share the design each
    have one, and lead the outputs."""

    def __init__(self, method: Method, models: Models, rows: Rows) -> None:
        self.method, self.models, self.rows = method, models, rows

    def by_folds(self, folds: IntArray, index: PerMember) -> FloatArray:
        order, sizes = np.argsort(folds, kind="stable"), np.bincount(folds)
        parts = np.split(order, bounds_of(sizes[sizes > 0])[1:-1])
        values = np.empty((*self.models.problem.moments.shape, self.rows.count))
        for places, training in self._training(parts, None):
            assert training is not None
            values[..., places] = self._predict(training, places, index)
        return values

    def one_by_one(self, index: PerMember) -> FloatArray:
        """In closed form where that is safe. It is one repeat of a row that is left out."""
        # Made again, since a loaded path has only its slopes.
        models = self.method(self.models.problem, self.models)
        rows, smoother = self.rows, models.leave_one_out()
        values = np.full((*self.models.problem.moments.shape, rows.count), np.nan)
        if smoother is not None:
            values = self._closed_form(smoother, index)
        unsafe = np.isnan(np.atleast_2d(values)).any(axis=0)
        if not unsafe.any():
            return values
        outside = None if unsafe.all() else moments_of(rows.take(np.flatnonzero(~unsafe)))
        if isinstance(models, Ridge) and (outside is None or outside.members is None):
            table = rows.take(np.flatnonzero(unsafe)).as_table()
            if ridge_complement.suits(models, table[:, -2]):
                values[..., unsafe] = _by_complement(models, table, outside, index)
                return values
        one_fewer = None if rows.freq is None else rows.but(freq=as_floats(rows.freq) - 1)
        for place, training in self._training([*np.flatnonzero(unsafe)[:, None]], outside):
            if one_fewer is not None and (twins := moments_of(one_fewer.take(place))).data[NOBS]:
                training = twins if training is None else training + twins
            assert training is not None
            values[..., place] = self._predict(training, place, index)
        return values

    def _training(
        self, parts: Sequence[IntArray], outside: Moments | None
    ) -> Iterator[tuple[IntArray, Moments | None]]:
        """Each part's places, with the moments of all else."""

        folds = [moments_of(self.rows.take(places)) for places in parts]
        with Progress("predicting held-out rows") as progress:
            for part, training in trainings(folds, outside):
                progress.show(part, len(parts))
                yield parts[part], training

    def _predict(self, training: Moments, places: IntArray, index: PerMember) -> FloatArray:
        whole = self.models.problem
        refitted = self.method(whole.on(training), self.models)
        centre, table = refitted.problem.moments, self.rows.take(places).as_table()
        check_memory(centre.size * len(refitted.size) * len(places), "A fold's predictions")
        weights = table[:, -2] * table[:, -1]
        roots = np.sqrt(weights / weights.sum())
        x = table[:, : centre.predictors] - centre.x_part(centre.high) - centre.x_part(centre.low)
        level = training.y_part(training.high) * (not whole.intercept and whole.spans_constant)
        held = Held(x * roots[:, None], weights.sum(), along(level) * roots, whole)
        own = pick_row(refitted.predictions(held), refitted.matching(self.models)[index])
        values: FloatArray = own / roots + along(refitted.problem.mean_y)
        return values

    def _closed_form(self, smoother: Smoother, index: PerMember) -> FloatArray:
        """NaN where a row's leverage is too near 1."""
        problem, rows = self.models.problem, self.rows
        moments, (basis, effects, filters) = problem.moments, smoother
        shares, matrix = pick_row(filters, index), under_zeros(basis)
        matrix[0] = -moments.x_part(moments.low) @ basis
        check_memory(2 * rows.count * (basis.shape[-1] + moments.size), "Leaving out rows")
        coordinates = rows.predictors().project(moments.x_part(moments.high), matrix)
        weights = 1.0 if rows.weights is None else rows.own(as_floats(rows.weights))
        leverage = weights * (shares @ coordinates**2 + problem.intercept / moments.weight)
        fitted = (shares * effects) @ coordinates + along(problem.mean_y)
        with quietly():
            pull = (rows.own(_responses(rows)).T - fitted) * (leverage / (1 - leverage))
        return np.where(1 - leverage > LEAST_ROOM, fitted - pull, np.nan)


def _by_complement(
    ridge: Ridge, table: FloatArray, others: Moments | None, index: PerMember
) -> FloatArray:
    moments, turned = ridge.problem.moments, ridge_complement.Turned.of(ridge, table, others)
    each_response = chain.from_iterable(ridge_complement.errors(ridge, turned, 1.0))
    errors = [own[i] for own, i in zip(each_response, moments.for_each(index), strict=True)]
    values: FloatArray = moments.y_part(table[:, :-2]) - np.reshape(errors, (*moments.shape, -1))
    return values


def _responses(rows: Rows) -> FloatArray:
    """For each row of the arrays."""
    return rows.but(index=None, count=rows.length, drop=True).y_values()
