"""The core's solver of the elastic net at given penalties, for all the rows or a training set."""

import math
from collections.abc import Sequence

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.numerics import FloatArray, doubles, integers, unit_of
from lmfast.core.problem import Problem

_RUNG = 0.9  # each penalty is at least this share of the one that it starts from
# Under this share of the largest, a penalty is too near rounding for a Gram matrix to honour.
_LEAST_SHARE = 1e-7


class Units:
    """Those in which the longest scaled column and the response have a length of 1."""

    def __init__(self, problem: Problem, scales: FloatArray) -> None:
        moments = problem.moments
        lengths = moments.x_part(problem.lengths) * scales
        self.x, self.y = unit_of(lengths.max(initial=0)), unit_of(problem.total)
        self.weight, self.lengths = moments.weight, lengths / self.x
        self.scales = np.append(scales / self.x, (problem.total > 0) / self.y)
        self.penalty = self.x / self.weight * self.y
        if not (1e-290 < self.penalty < 1e290 and np.isfinite(self.scales).all()):
            raise ValueError(
                "The lasso's penalties would be beyond the range of a float64. Rescale the data."
            )

    def split(self, penalties: FloatArray, l1_ratio: float) -> tuple[FloatArray, FloatArray]:
        """The multiples of |b|₁ and of |b|² / 2 that go with half the RSS. No pull exceeds 1, so a
        larger first is as good as 2."""
        l1 = np.minimum(penalties * l1_ratio, 2 * self.penalty) / self.penalty
        l2 = l1 * ((1 - l1_ratio) / l1_ratio) * self.y / self.x
        if not (l2 < 1e290).all():
            raise ValueError(
                "The ridge penalty would be beyond the range of a float64. Rescale the data."
            )
        return l1, l2


class Ladder:
    """The penalties that the solver can take, distinct and falling, with rungs in the long gaps."""

    def __init__(self, penalties: FloatArray, largest: float) -> None:
        """``largest`` is the least penalty at which every slope is 0."""
        falling, order = np.unique(-penalties, return_inverse=True)
        self.distinct, self.order = -falling, order
        steps: list[float] = []
        places: list[int] = []
        previous = largest
        for place, penalty in enumerate(self.distinct.tolist()):
            if penalty <= _LEAST_SHARE * largest:
                break
            if penalty < _RUNG * previous:
                count = math.ceil(math.log(penalty / previous, _RUNG))
                steps += np.geomspace(previous, penalty, count + 1)[1:-1].tolist()
                places += [-1] * (count - 1)
            steps.append(penalty)
            places.append(place)
            previous = min(previous, penalty)
        self.steps, self.places = doubles(steps), integers(places)

    @property
    def is_whole(self) -> bool:
        return bool(np.count_nonzero(self.places >= 0) == len(self.distinct))


class Net:
    """One problem, as lmcore.h's ``lm_net``. Its rows are in pieces, which are laid out like
    roots and read where they lie. The results have an entry for each of the ladder's distinct
    penalties."""

    def __init__(
        self,
        units: Units,
        ladder: Ladder,
        l1_ratio: float,
        fitted: Sequence[FloatArray],
        held: Sequence[FloatArray] = (),
    ) -> None:
        self.rows, self.fitted = [piece.T for piece in (*fitted, *held)], len(fitted)
        self.scales, self.lengths, self.places = units.scales, units.lengths, ladder.places
        self.l1, self.l2 = units.split(ladder.steps, l1_ratio)
        self.residuals = np.full(len(ladder.distinct), np.nan)  # where it is not solved
        self.slopes = None if held else np.zeros((len(ladder.distinct), len(units.lengths)))


def solve(nets: Sequence[Net], threads: int | None) -> None:
    _lmcore.elastic_nets(list(nets), threads)
