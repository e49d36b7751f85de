"""Leaves a row out of a fit that absorbs one factor, which moves the mean of the row's level."""

import numpy as np

from lmfast.core.moments import ABSORBED
from lmfast.core.numerics import FloatArray, IntArray, norm, unit_of
from lmfast.core.problem import Problem
from lmfast.data.cells import Cells
from lmfast.data.design import plain_design
from lmfast.data.rows import Rows
from lmfast.sources.reduction import moments_of


def others_share(levels: IntArray, weights: FloatArray, totals: FloatArray) -> FloatArray:
    """For each row, the share of its level's weight that the rest hold. ``totals`` count the rows'
    repeats. Where one row holds most of it, the rest are added: subtracting would cancel."""
    whole = np.bincount(levels, totals)[levels]
    heavy = weights > 0.75 * whole
    rest = np.where(heavy, np.bincount(levels, totals * ~heavy)[levels], whole - weights)
    shares: FloatArray = rest / unit_of(whole)
    return shares


class Deletion:
    """One member's fit without one of its rows, which has no repeats and is not a singleton."""

    def __init__(self, problem: Problem, rows: Rows, row: int) -> None:
        levels = np.unique(rows.own(rows.effects[0][0]), return_inverse=True)[1]
        table = Cells.of_all(rows).table()
        values, weights, freq = table[:, :-2], table[:, -2], table[:, -1]
        self.weight, weights[row] = weights[row], 0
        # Centring every level also takes out the effects' rounding, which could pass for a column.
        shares = weights * freq
        totals = np.bincount(levels, shares)
        for column in values.T:
            column -= (np.bincount(levels, shares * column) / unit_of(totals))[levels]
        self.row, self.level_weight = values[row], totals[levels[row]]

        design = plain_design(problem.moments.predictors, 0)
        others = Rows([values[:, :-1]], [values[:, -1]], rows.count, design)
        others.weights, others.freq, others.threads = weights, freq, rows.threads
        moments = moments_of(others)
        moments.mark_absorbed(problem.centred.data[ABSORBED], problem.centred.high[None])
        self.rest = problem.on(moments)
        self.lowers_rank = self.rest.rank < problem.rank

    def room_and_residual(self) -> tuple[float, float]:
        """1 - leverage, and the residual, in the fit with the row (Sherman-Morrison)."""
        if self.lowers_rank:
            return 0, 0
        rest, x, y = self.rest, self.row[:-1], self.row[-1]
        variance = norm(x @ rest.geometry.whitener) ** 2 + 1 / self.level_weight
        room = 1 / (1 + self.weight * variance)
        return room, room * (y - x @ np.nan_to_num(rest.slopes))
