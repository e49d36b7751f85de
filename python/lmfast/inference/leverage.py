"""Rows and clusters that all but decide some part of a fit."""

from typing import NamedTuple

import numpy as np

from lmfast import _lmcore
from lmfast.errors import check_range
from lmfast.factor import Factor, factor_rows
from lmfast.inputs.columns import as_floats
from lmfast.inputs.rows import Rows
from lmfast.numerics import FloatArray, IntArray, norm, prepend, quietly
from lmfast.prediction import project_centred
from lmfast.problem import Problem

# A cluster that holds all but this share of a direction holds all of it.
_WHOLE_CLUSTER = 1e-10


class Extreme(NamedTuple):
    """Rows whose leverage is too near 1 to be subtracted from it. Each has its weight's root."""

    places: IntArray
    coordinates: FloatArray  # a column for each
    room: FloatArray  # 1 - leverage; 0 if the other rows have a lower rank
    residual: FloatArray


def _on_all_columns(problem: Problem) -> FloatArray:
    """The map to a row's coordinates, to which its response adds nothing."""
    return np.pad(problem.coordinates, [(0, 1), (0, 0)])


def score_map(problem: Problem) -> FloatArray:
    """Takes a centred row to its coordinates and then its residual, in units of the noise."""
    residual = prepend(0, np.append(-np.nan_to_num(problem.slopes), 1))
    with quietly():
        residual *= problem.df_resid**0.5 / problem.residual
    check_range(residual)
    return np.column_stack([_on_all_columns(problem), residual])


def _leverages(problem: Problem, rows: Rows) -> FloatArray:
    """Of all of each row's repeats together; 0 for a dropped row."""
    leverages: FloatArray = project_centred(problem, rows, _on_all_columns(problem), kept=0)[0]
    return np.nan_to_num(leverages, copy=False)


def extreme_rows(problem: Problem, rows: Rows, leverages: FloatArray | None = None) -> Extreme:
    """Finds them by leaving them out. ``leverages`` are those of one repeat, if they are known."""
    if leverages is None:
        leverages = _leverages(problem, rows)
        if rows.freq is not None:
            leverages /= np.fmax(rows.own(as_floats(rows.freq)), 1)
    places = np.flatnonzero(leverages > 1 - 2 * _lmcore.LEAST_ROOM - problem.coordinate_error)
    coordinates = project_centred(problem, rows.take(places), _on_all_columns(problem))
    room, residual = np.zeros((2, len(places)))

    def factor_of(which: IntArray) -> Factor:
        return factor_rows(rows.take(places[which]))

    def leave_out(which: IntArray, others: Factor) -> None:
        rest = problem.on(others)
        if problem.df - rest.df >= len(which):
            return
        if len(which) == 1:
            room[which], residual[which] = _against(rest, rows.take(places[which]))
            return
        first, second = np.array_split(which, 2)
        leave_out(first, others + factor_of(second))
        leave_out(second, others + factor_of(first))

    if len(places) and problem.df_resid:
        others = factor_rows(rows.take(np.delete(np.arange(rows.count), places)))
        leave_out(np.arange(len(places)), others)
    return Extreme(places, coordinates, room, residual)


def _against(rest: Problem, row: Rows) -> tuple[float, float]:
    """A row's room and residual in the fit with it, from the fit without it (Sherman-Morrison)."""
    error = prepend(0, np.append(-np.nan_to_num(rest.slopes), 1))
    mapped = project_centred(rest, row, np.column_stack([_on_all_columns(rest), error]))[:, 0]
    with quietly():
        room = 1 / (1 + norm(mapped[:-1]) ** 2)
        return room, mapped[-1] * room


def blind_in_clusters(problem: Problem, rows: Rows, starts: IntArray) -> FloatArray:
    """Unit directions that lie wholly in one cluster: its rows have a singular value of 1 there."""
    least = 1 - max(_WHOLE_CLUSTER, problem.coordinate_error)
    found = [np.zeros((0, problem.coordinates.shape[1]))]
    # The leverages sum to the rank, so at most that many clusters are looked into.
    for g in np.flatnonzero(np.add.reduceat(_leverages(problem, rows), starts[:-1]) > least):
        factor = factor_rows(rows.take(np.arange(starts[g], starts[g + 1])))
        within = Problem(factor, np.zeros(factor.predictors), True, 0, problem.threads)
        gaps = (factor.high - problem.factor.high) + (factor.low - problem.factor.low)
        mean = factor.weight**0.5 * prepend(1, factor.x_part(gaps))
        compact = np.vstack([mean, prepend(0, within.geometry.reduced[: int(within.rank)])])
        _, singular, directions = np.linalg.svd(compact @ problem.coordinates, full_matrices=False)
        found.append(directions[singular**2 > least])
    return np.vstack(found).T
