"""The fits of a screen, by QR: a response with many columns, or a column with many responses."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lmfast.core.moments import Moments
from lmfast.core.numerics import AnyArray, FloatArray, IntArray, quietly, unit_of
from lmfast.core.problem import Problem
from lmfast.core.progress import Progress
from lmfast.data.columns import Columns, columns_between
from lmfast.data.design import labels
from lmfast.data.keys import Keys
from lmfast.data.rows import Rows
from lmfast.methods.rank import status_of
from lmfast.sources.reduction import moments_of, moments_of_each, moments_of_responses, suits_lanes

_DOUBLES_AT_ONCE = 2**21
# One basis for all the columns costs about as much as fitting one in this many of them apart.
_SHARED_SPEEDUP = 8


class Slopes(NamedTuple):
    """Of the tested column, in each of some fits."""

    coef: FloatArray
    stderr: FloatArray
    df: IntArray
    nobs: IntArray
    status: AnyArray

    @staticmethod
    def empty(*shape: int) -> "Slopes":
        floats, counts = np.empty((2, *shape)), np.empty((2, *shape), np.int64)
        return Slopes(floats[0], floats[1], counts[0], counts[1], np.empty(shape, "U9"))

    @staticmethod
    def of_last_predictor(problem: Problem) -> "Slopes":
        with quietly():
            stderr = problem.spreads[:, -1] * problem.residual / problem.df_resid**0.5
        return Slopes(
            problem.coef[:, -1], stderr, problem.df_resid, problem.nobs, status_of(problem)
        )

    def take(self, places: Any) -> "Slopes":
        return Slopes(*(field[places] for field in self))

    def put(self, places: Any, values: "Slopes") -> None:
        for field, new in zip(self, values, strict=True):
            field[places] = new


class Screening:
    """``fixed`` has the covariates as its only columns. ``named`` has the names of the rest."""

    def __init__(
        self, fixed: Rows, tested: list[Columns], responses: list[Columns], named: Rows
    ) -> None:
        self.fixed, self.tested, self.responses = fixed, tested, responses
        self.design = named.design
        self.covariates = len(fixed.design.names)
        self.column_keys = Keys("response", ("column",), (labels(self.design.names),))
        self.response_keys = named.responses or Keys(
            "response", ("response",), (labels([self.design.response]),)
        )
        self.shape = len(self.response_keys), len(self.column_keys)

    def fit_columns(
        self, response: int, columns: IntArray, progress: Progress | None = None
    ) -> Slopes:
        """One response on each of these columns."""
        roundoff = self.design.roundoff[columns]
        one = columns_between(self.responses, response, response + 1)
        name = self.response_keys.labels[response]
        # The covariates and y are the design, and each tested column is projected on it.
        rows = self._beside_covariates(one, name, "y", self.tested, self.column_keys, "X")
        slopes, done = Slopes.empty(len(columns)), 0
        for places, moments in _batches(rows, columns, roundoff):
            _exchange_last_columns(moments)
            slopes.put(places, self._solve(moments, roundoff[places[0]]))
            if progress:
                progress.show(done := done + len(places), len(columns))
        return slopes

    def fit_responses(self, column: int, responses: IntArray) -> Slopes:
        """Each of these responses on one column."""
        one = columns_between(self.tested, column, column + 1)
        name = self.design.names[column]
        rows = self._beside_covariates(one, name, "X", self.responses, self.response_keys, "y")
        slopes = Slopes.empty(len(responses))
        for places, moments in _batches(rows, responses, np.zeros(len(responses))):
            slopes.put(places, self._solve(moments, self.design.roundoff[column]))
        return slopes

    def fit_pairs(self, columns: IntArray, responses: IntArray) -> Slopes:
        """Each pair is fitted along with those that share its column, or else its response:
        whichever are more."""
        slopes = Slopes.empty(len(columns))
        by_column = np.bincount(columns)[columns] > np.bincount(responses)[responses]
        for column, places in _groups(columns, np.flatnonzero(by_column)):
            slopes.put(places, self.fit_responses(column, responses[places]))
        for response, places in _groups(responses, np.flatnonzero(~by_column)):
            slopes.put(places, self.fit_columns(response, columns[places]))
        return slopes

    def _beside_covariates(
        self,
        one: list[Columns],
        name: str,
        argument: str,
        many: list[Columns],
        keys: Keys,
        their_argument: str,
    ) -> Rows:
        fixed = self.fixed
        return fixed.but(
            arrays=[*fixed.arrays, *one, *many],
            x_arrays=len(fixed.arrays) + 1,
            design=fixed.design._replace(names=(*fixed.design.names, name)),
            responses=keys,
            arguments=(
                f"covariates or {argument}" if self.covariates else argument,
                their_argument,
            ),
        )

    def _solve(self, moments: Moments, roundoff: float) -> Slopes:
        roundoffs = np.append(self.fixed.design.roundoff, roundoff)
        problem = Problem(moments, roundoffs, self.design.intercept, 0, self.fixed.threads)
        return Slopes.of_last_predictor(problem)


def _exchange_last_columns(batch: Moments) -> None:
    """Makes the response the last predictor, and that the response, in a batch of square roots.
    One rotation of the last two rows makes each a triangle again."""
    root = batch.root
    for part in batch.high, batch.low, root[:, :-2]:
        part[..., -2], part[..., -1] = part[..., -1], part[..., -2].copy()
    pivot, along, across = root[:, -2, -2], root[:, -2, -1], root[:, -1, -1]
    length = np.hypot(along, across)
    cosine, sine = along / unit_of(length), np.where(length > 0, across / unit_of(length), 1)
    along[:], across[:] = pivot * cosine, pivot * sine
    pivot[:] = length


def _groups(keys: IntArray, places: IntArray) -> Iterator[tuple[int, IntArray]]:
    """Each key that is at these places, with its own places."""
    places = places[np.argsort(keys[places], kind="stable")]
    distinct, starts = np.unique(keys[places], return_index=True)
    return zip(distinct.tolist(), np.split(places, starts)[1:], strict=True)


def _batches(
    rows: Rows, wanted: IntArray, roundoff: FloatArray
) -> Iterator[tuple[IntArray, Moments]]:
    """Batches of the wanted responses' moments, each with its places among them. The responses of
    one batch have the same roundoff."""
    for places, moments, members in _reductions(rows, wanted):
        for precision in np.unique(roundoff[places]):
            alike = roundoff[places] == precision
            if moments.shared:
                yield places[alike], moments.expanded(members[alike])
            elif alike.all() and np.array_equal(members, np.arange(moments.size)):
                yield places, moments
            else:
                yield places[alike], moments.take(members[alike])


def _reductions(rows: Rows, wanted: IntArray) -> Iterator[tuple[IntArray, Moments, IntArray]]:
    """Some places among the wanted responses, moments that hold them, and their places in those."""
    shared, count = len(rows.design.names), len(rows.responses or ())
    step = max(8, _DOUBLES_AT_ONCE // (shared + 3) ** 2)
    is_apart = np.ones(len(wanted), bool)
    if _SHARED_SPEEDUP * len(wanted) >= count:
        if rows.drop and suits_lanes(rows, shared, min(count, step)):
            for run, places in _groups(wanted // step, np.arange(len(wanted))):
                part = _responses_between(rows, run * step, min(count, (run + 1) * step))
                yield places, moments_of(part), wanted[places] % step
            return
        whole, gappy = moments_of_responses(rows, shared, count)
        is_apart = np.isin(wanted, gappy)
        for places in _runs(np.flatnonzero(~is_apart), step):
            yield places, whole, wanted[places]
    for places in _runs(np.flatnonzero(is_apart), step):
        yield places, moments_of_each(rows, wanted[places]), np.arange(len(places))


def _runs(places: IntArray, step: int) -> Iterator[IntArray]:
    return (places[first : first + step] for first in range(0, len(places), step))


def _responses_between(rows: Rows, first: int, end: int) -> Rows:
    return rows.but(
        arrays=[*rows.x, *columns_between(rows.y, first, end)],
        responses=rows.responses and rows.responses.take(np.arange(first, end)),
    )
