"""Linear hypotheses, each as a subspace of a fit's orthonormal coordinates."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lmfast.core.numerics import (
    BoolArray,
    FloatArray,
    IntArray,
    PerMember,
    along,
    integers,
    norm,
    prepend,
    quietly,
    times,
    transposed,
    under_zeros,
    unit_of,
    where,
)
from lmfast.core.problem import Problem, blank, is_estimable

_CANCELLED = 1e-13  # the share of a sum's parts that is only rounding
_ALIKE = 1e-4  # a singular value below which the restrictions would lose digits
_CONSISTENT = 1e-6  # the share by which the values of dependent restrictions may disagree


class Hypothesis(NamedTuple):
    """The fit lies at ``coordinates`` from where it would hold, along ``df`` of the columns of a
    basis, which only a robust test needs."""

    coordinates: FloatArray
    df: PerMember
    basis: Callable[[], FloatArray]
    # Under a robust covariance, only what this hypothesis leaves unexplained is tested.
    given: "Hypothesis | None" = None


def added_in_turn(
    problem: Problem, first: Sequence[int], steps: Sequence[Sequence[int]]
) -> Iterator[Hypothesis]:
    """For each group of columns, that it adds nothing to ``first`` and the groups before it."""
    order = integers([*first, *(j for step in steps for j in step)])
    part = problem.subset(order)
    ranks = part.running_ranks

    @functools.cache
    def directions() -> FloatArray:
        return under_zeros(problem.geometry.reduced[..., order] @ part.geometry.whitener)

    start = len(first)
    for step in steps:
        before, after = ranks[..., start], ranks[..., start + len(step)]
        start += len(step)
        end = after.max(initial=0)
        places = np.arange(before.min(initial=end), end)
        inside = (places >= before[..., None]) & (places < after[..., None])

        def basis(places: IntArray = places, inside: BoolArray = inside) -> FloatArray:
            return directions()[..., places] * inside[..., None, :]

        yield Hypothesis(part.geometry.effects[..., places] * inside, (after - before)[()], basis)


def columns_vanish(
    problem: Problem, columns: Sequence[int], without: Sequence[int] = ()
) -> Hypothesis:
    """That these columns add nothing to the others, once those in ``without`` are gone."""
    gone = integers([*without, *columns])
    estimable = problem.estimable[..., gone + problem.intercept]
    if len(gone) == 1 and not estimable.any():  # the other columns span it
        nothing = np.zeros((*problem.moments.shape, 1))
        return Hypothesis(
            nothing, nothing[..., 0][()], lambda: np.zeros((problem.coordinates.shape[-1], 1))
        )
    if estimable.all():
        given, own = _dropped_in_turn(problem, gone, len(without))
    else:
        others = np.delete(np.arange(problem.moments.predictors), gone).tolist()
        own, given = added_in_turn(problem, others, [columns, without])
    return own._replace(given=given) if without else own


def _dropped_in_turn(problem: Problem, columns: IntArray, split: int) -> Iterator[Hypothesis]:
    """That the first ``split`` of some estimable slopes vanish, and then that the rest do. A
    slope's coordinates are orthogonal to every other column, so this needs no refit."""
    slopes = problem.coordinates[..., 1 + columns, :]
    basis = np.linalg.qr(transposed(slopes / norm(slopes)[..., None]))[0]
    effects = prepend(0, problem.geometry.effects)
    for part in basis[..., :split], basis[..., split:]:
        df = np.full(problem.moments.shape, part.shape[-1])[()]
        yield Hypothesis(times(transposed(part), effects), df, part.view)


def slopes_vanish(problem: Problem, df: PerMember) -> Hypothesis:
    """That nothing is needed beyond a constant, or beyond zero if the columns span none."""
    geometry, source = problem.geometry, problem.centred
    size = geometry.effects.shape[-1]
    # The constant's own direction, where the columns span one in place of an intercept; else 0.
    constant = times(transposed(geometry.whitener), source.x_part(source.high))
    constant = constant * along(problem.spans_constant & (not problem.intercept))
    constant = constant / along(unit_of(norm(constant)))
    in_use = np.arange(size) < np.asarray(problem.rank)[..., None]
    projector = np.eye(size) * in_use[..., None, :] - constant[..., None] * constant[..., None, :]
    return Hypothesis(
        times(projector, geometry.effects), df, lambda: transposed(prepend(0, projector))
    )


class Combinations(NamedTuple):
    values: FloatArray  # (..., rows); NaN where they are not estimable
    coordinates: FloatArray  # (..., rows, 1 + d)


def combine(problem: Problem, matrix: FloatArray) -> Combinations:
    centred = problem.centre(matrix)
    coordinates = centred @ problem.coordinates
    values = times(centred, prepend(problem.mean_y, np.nan_to_num(problem.slopes)))
    values = np.where(along(problem.nobs > 0), values, np.nan)
    if problem.any_aliased:
        with quietly():
            estimable = is_estimable(times(centred, problem.null_probe), norm(coordinates))
        blank(values, ~estimable, "contrasts")
    return Combinations(values, coordinates)


def _contradiction() -> ValueError:
    return ValueError(
        "The restrictions depend on one another, and their values contradict each other."
    )


def _eliminated(
    matrix: FloatArray, target: FloatArray, spreads: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The same restrictions, less any that the others imply, by Gaussian elimination. Each pivot is
    the entry that adds most to its row's error, which then hides no smaller one in the rest."""
    rows = np.column_stack([matrix, target])
    sizes, kept = abs(rows), []  # of the parts that each entry was summed from
    while (weights := abs(rows[:, :-1]) * spreads).any():
        i, j = np.unravel_index(weights.argmax(), weights.shape)
        kept.append(rows[i])
        multiples = rows[:, [j]] / rows[i, j]
        rows, sizes = rows - multiples * rows[i], sizes + abs(multiples) * sizes[i]
        rows[abs(rows) <= _CANCELLED * sizes] = 0
    if (abs(rows[:, -1]) > _CONSISTENT * sizes[:, -1]).any():
        raise _contradiction()
    return np.array(kept)[:, :-1], np.array(kept)[:, -1]


class _Restrictions:
    """The SVD of their coordinates, each scaled to length 1."""

    def __init__(self, problem: Problem, matrix: FloatArray, target: FloatArray) -> None:
        values, coordinates = combine(problem, matrix)
        lengths = unit_of(norm(coordinates))
        self.gaps = (values - target) / lengths
        self.sizes = norm((abs(values) + abs(target)) / lengths)
        self.left, self.singular, self.right = np.linalg.svd(
            coordinates / lengths[..., None], full_matrices=False
        )

    def look_dependent(self) -> bool:
        too_many = self.gaps.shape[-1] > self.singular.shape[-1]
        estimable = ~np.isnan(self.gaps).any(axis=-1)
        return bool((estimable & (too_many | (self.singular[..., -1] < _ALIKE))).any())

    def hypothesis(self, shape: tuple[int, ...]) -> Hypothesis:
        independent = self.singular > _CANCELLED
        along_left = times(transposed(self.left), self.gaps) * independent
        if (norm(self.gaps - times(self.left, along_left)) > _CONSISTENT * self.sizes).any():
            raise _contradiction()
        return Hypothesis(
            along_left / where(independent, self.singular, 1),
            np.broadcast_to(independent.sum(axis=-1), shape)[()],
            lambda: transposed(self.right) * independent[..., None, :],
        )


def restrictions_hold(problem: Problem, matrix: FloatArray, target: FloatArray) -> Hypothesis:
    """That ``matrix @ coef == target``."""
    restrictions = _Restrictions(problem, matrix, target)
    # They may look so only because one coefficient's units swamp the others'.
    if restrictions.look_dependent():
        spreads = unit_of(np.fmax.reduce(np.atleast_2d(problem.spreads), initial=0))
        rows = _eliminated(matrix, np.broadcast_to(target, len(matrix)), spreads)
        restrictions = _Restrictions(problem, *rows)
    return restrictions.hypothesis(problem.moments.shape)
