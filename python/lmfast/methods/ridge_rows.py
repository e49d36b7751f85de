"""Ridge's leave-one-out errors for many responses with one design, where the leverages allow.

A *table* has a line for each row: its predictors, its responses, its weight and its repeats.
"""

from collections.abc import Iterator

import numpy as np

from lmfast.core.numerics import BoolArray, FloatArray, IntArray
from lmfast.core.progress import Progress
from lmfast.data.rows import Rows
from lmfast.methods.ridge import Ridge

LEAST_ROOM = 1e-3  # as in the core: a smaller 1 - leverage has too few digits to divide by
MOST_REFITS = 4
_TABLE, _TILE = 2**21, 2**17  # numbers that are read, and worked on, at a time


def sums_of(errors: FloatArray, shares: FloatArray, repeats: FloatArray) -> FloatArray:
    """(..., 4, models): the sums that ``lm_leave_one_out`` defines, from (..., models, rows)."""
    squares, weights = errors * errors, shares**2 / repeats
    mse, total = squares @ shares, weights.sum()
    centre = squares @ weights / (total or 1)
    squares -= centre[..., None]
    squares *= squares
    return np.stack([mse, np.full_like(mse, total), centre, squares @ weights], axis=-2)


def centred_rows(ridge: Ridge, table: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The rows' coordinates, and each response's deviations."""
    moments = ridge.problem.moments
    values = table[:, :-2] - moments.high
    values -= moments.low
    return ridge.coordinates(moments.x_part(values)), values[:, moments.predictors :].T


def tiles(responses: int, each: int) -> Iterator[slice]:
    step = max(1, _TILE // max(each, 1))
    return (slice(first, first + step) for first in range(0, responses, step))


def is_wide(ridge: Ridge) -> bool:
    """Whether every row may have a leverage near 1, and they are too many to refit."""
    centred = ridge.problem.centred
    return centred.members is None and 2 * MOST_REFITS <= centred.depth < centred.predictors


def tables(ridge: Ridge, rows: Rows) -> Iterator[tuple[IntArray, FloatArray]]:
    """The places and the table of each block of the rows that count."""
    places = np.arange(rows.count) if (usable := rows.usable()) is None else usable
    step = max(256, _TABLE // max(ridge.problem.moments.columns, len(ridge.penalty)))
    if is_wide(ridge):  # a table is copied several times
        step = min(step, max(32, len(places) // 16))
    with Progress("leaving out rows") as progress:
        for first in range(0, len(places), step):
            progress.show(first, len(places))
            some = places[first : first + step]
            yield some, rows.take(some).as_table()


def _rooms(ridge: Ridge, z: FloatArray, table: FloatArray) -> FloatArray:
    problem = ridge.problem
    leverages = ridge.filters @ (z * z).T + problem.intercept / problem.moments.weight
    rooms: FloatArray = 1 - leverages * table[:, -2]
    return rooms


def are_safe(ridge: Ridge, table: FloatArray) -> BoolArray:
    """Whether ``1 - leverage`` keeps enough digits at every penalty."""
    return np.asarray(_rooms(ridge, centred_rows(ridge, table)[0], table).min(axis=0) >= LEAST_ROOM)


def safe_sums(ridge: Ridge, table: FloatArray, unit: FloatArray) -> tuple[FloatArray, int]:
    """Each response's sums over the safe rows, and the number of the others."""
    z, y = centred_rows(ridge, table)
    rooms = _rooms(ridge, z, table)
    safe = rooms.min(axis=0) >= LEAST_ROOM
    z, y, rooms = z[safe], y.compress(safe, axis=1) / unit[:, None], rooms[:, safe]
    effects, (weights, repeats) = ridge.effects / unit[:, None], table[safe, -2:].T
    shares = weights * repeats / ridge.problem.moments.weight
    sums = np.empty((len(y), 4, len(rooms)))
    for model, (filters, room) in enumerate(zip(ridge.filters, rooms, strict=True)):
        shrunk = (z * filters).T
        for some in tiles(len(y), len(z)):
            errors = effects[some] @ shrunk
            errors -= y[some]
            errors /= room
            sums[some, :, model] = sums_of(errors, shares, repeats).T
    return sums, len(safe) - len(z)
