"""A fit's own rows, read again and checked to be those that it was fitted to."""

from typing import Any

import numpy as np

from lmfast.core.frozen import lazy
from lmfast.core.memory import check_memory
from lmfast.core.numerics import (
    EPSILON,
    AnyArray,
    BoolArray,
    FloatArray,
    IntArray,
    PerMember,
    along,
    doubles,
    norm,
    prepend,
    quietly,
    scattered,
    where,
)
from lmfast.data.columns import as_floats
from lmfast.data.keys import count_responses
from lmfast.data.request import Data
from lmfast.data.weights import weigh
from lmfast.results.fit_statistics import FitStatistics


class OwnRows:
    """Arrays have an entry for each row, after an axis for the responses if there are several."""

    def __init__(
        self,
        fit: FitStatistics,
        X: Data,
        y: Data,
        weights: Data,
        freq: Data,
        by: Data,
        absorb: Data,
        *,
        squared: bool,
    ) -> None:
        """If ``squared``, only the sum of the squares of each row's coordinates is kept."""
        if fit._keys is not None and fit._keys.roll:
            raise ValueError(
                "A rolling fit has no diagnostics, since each row is in many windows. "
                "Use last_residual, or take one member and pass its window's rows."
            )
        self.fit, self.problem = fit, fit._problem
        self.applied = fit._apply(X, y, response=True, by=by, absorb=absorb)
        rows = self.applied.rows
        weigh(rows, fit._side("weights", weights, rows), fit._side("freq", freq, rows))
        fit._check_weighting(rows.weighting, "fit")
        rows.check_own_weights()
        check_memory(16 * rows.count * count_responses(rows.responses), "The diagnostics")
        self.weights: FloatArray | float = (
            1.0 if rows.weights is None else as_floats(rows.weights).T
        )
        self.repeats: FloatArray | float = 1.0 if rows.freq is None else as_floats(rows.freq)
        self.deviations, self.coordinates = self._project(squared)
        self.residual = doubles(self.applied.residuals(self.deviations).T)
        self.dropped, self.counts = self._find_unused_rows()
        self._check_rows()

    # Between members and rows

    def each(self, value: PerMember) -> Any:
        """A per-member value, shaped to broadcast against the arrays."""
        return along(value) if self.applied.owners is None else self.applied.each(value).T

    def reduce(self, operation: np.ufunc, values: AnyArray) -> PerMember:
        """Over each member's rows; 0 if it has none."""
        if self.applied.owners is None:
            return operation.reduce(values, axis=-1, initial=0)
        starts, order, members = self.applied.runs
        in_runs = values.ravel()[: starts[-1]] if order is None else values.take(order)
        reduced = np.zeros(len(self.fit))
        reduced[members] = operation.reduceat(in_runs, starts[:-1])
        return reduced

    # The steps

    def _project(self, squared: bool) -> tuple[FloatArray, FloatArray]:
        """The fitted values' deviations, shaped as the application's outputs; and the unweighted
        rows' coordinates, or only the sum of their squares."""
        problem, applied = self.problem, self.applied
        slopes = prepend(0, np.nan_to_num(problem.slopes))
        slopes = slopes.T if problem.moments.shared else slopes[..., None]
        count = slopes.shape[-1]
        matrix = np.concatenate([slopes, problem.coordinates], -1)
        mapped = applied.map(matrix, count if squared else None)
        deviations = (mapped[:count] if problem.moments.shared else mapped[0]).T
        if np.any(empty := problem.nobs == 0):
            deviations += applied.each(where(empty, np.nan, 0.0))
        return deviations, mapped[count:]

    def _unclustered(self) -> IntArray | None:
        """The rows that the fit dropped for a missing cluster or time."""
        rows, reading = self.applied.rows, self.fit._reading
        columns = {name: self.fit._side(name, None, rows) for name in reading.labels}
        gaps = [
            rows.side_levels(column, name).codes < 0
            for name, column in columns.items()
            if column is not None and rows.drop
        ]
        return np.flatnonzero(np.any(gaps, axis=0)) if np.any(gaps) else reading.dropped

    @lazy
    def _shares(self) -> FloatArray | float:
        with quietly():
            return self.weights * self.repeats

    def _find_unused_rows(self) -> tuple[BoolArray, BoolArray]:
        """Whether each was dropped, and whether it counts."""
        rows, unclustered = self.applied.rows, self._unclustered()
        dropped = np.isnan(self.residual)
        if rows.weighting:
            dropped |= np.isnan(self._shares)
        counts = ~dropped & (self._shares > 0) if rows.weighting else ~dropped
        if unclustered is None or rows.count <= unclustered[-1]:
            return dropped, counts
        # The caller may have left those rows out. They are still here if too many rows count; and
        # if they have no weight, and so add nothing to the count, marking them does no harm.
        if np.any(self._nobs(counts) > self.problem.nobs) or not counts[..., unclustered].any():
            dropped[..., unclustered], counts[..., unclustered] = True, False
        return dropped, counts

    def _nobs(self, counts: BoolArray) -> PerMember:
        if self.applied.rows.freq is not None:
            return self.reduce(np.add, np.where(counts, self.repeats, 0))
        if not counts.all():
            return self.reduce(np.add, counts)
        starts, _, members = self.applied.runs
        return scattered(np.diff(starts), members, self.problem.moments.size)

    @lazy
    def rounding(self) -> PerMember:
        """The length that rounding can add to the weighted residuals or fitted values."""
        problem = self.problem
        terms = np.nan_to_num(problem.slopes) * problem.moments.x_part(problem.whole_lengths)
        return problem.geometry.noise_y + 64 * EPSILON * norm(terms) + np.finfo(float).tiny

    def _residual_lengths(self, units: PerMember) -> PerMember:
        """Of the weighted residuals, in ``units`` that make them safe to square."""
        weighted = self.residual
        if self.applied.rows.weighting:
            weighted = weighted * np.sqrt(self._shares)
        if not self.counts.all():
            weighted = np.where(self.counts, weighted, 0)
        if self.applied.owners is None:
            return norm(weighted) / units
        scaled = self.each(units)
        np.divide(weighted, scaled, out=scaled)
        return np.sqrt(self.reduce(np.add, np.square(scaled, out=scaled)))

    def _check_rows(self) -> None:
        problem = self.problem
        slack = 1e-6 * problem.residual + 4 * self.rounding
        with quietly():
            agrees = abs(self._residual_lengths(slack) - problem.residual / slack) <= 1
        agrees |= problem.df_resid == 0
        if np.any(wrong := (self._nobs(self.counts) != problem.nobs) | ~agrees):
            keys, whose = self.fit._keys, ""
            if keys is not None:
                whose = f", for the member {keys.labels[wrong][:1].tolist()[0]!r}"
            raise ValueError(
                f"These are not the rows and weights that were fitted{whose}. "
                "For new rows, use predict or residuals."
            )
