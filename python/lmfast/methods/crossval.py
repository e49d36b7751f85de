"""Cross-validation from moments. No rows are subtracted: each training set is a merge of others."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.errors import check_range
from lmfast.core.moments import Moments
from lmfast.core.numerics import (
    EPSILON,
    BoolArray,
    FloatArray,
    IntArray,
    PerMember,
    along,
    integers,
    quietly,
    unit_of,
)
from lmfast.core.problem import Problem
from lmfast.core.progress import Progress
from lmfast.methods.models import Held, Models, Sweep
from lmfast.sources.folds import Folded
from lmfast.sources.labelled import Labelled
from lmfast.sources.wide import are_wide, pooled

# Makes the models of a problem. Given other models, it takes their penalties.
Method = Callable[[Problem, Models | None], Models]
# The lengths of each fold's errors in each of these models, or None if it cannot give them.
Shortcut = Callable[[Models, Sequence[Moments]], FloatArray | None]
# The moments of some folds together, from the first up to another.
Block = Callable[[int, int], Moments]
# Numbers in all of a member's folds. With more, a vector of members does not stay in cache.
_MOST_IN_LANES = 2**15


class Errors(NamedTuple):
    """In units of ``unit ** 2``, which keeps them in range."""

    mse: FloatArray
    se: FloatArray
    unit: PerMember
    folds: str

    @classmethod
    def of(
        cls, problem: Problem, mse: FloatArray, scatter: FloatArray, spare: FloatArray, folds: str
    ) -> "Errors":
        """With s the folds' shares of the weight and m their means, ``scatter`` is the sum of
        s² (m - mse)², and ``spare`` is 1 less the sum of s², or NaN for a member with too few rows.
        Errors that are only rounding are 0, so that exact fits tie."""
        known, unit = ~np.isnan(spare[:, 0]), error_unit(problem)
        check_range(np.fmin.reduce(mse, axis=1)[known])
        own = ... if problem.moments.shape else 0
        with quietly():
            lengths = np.sqrt(mse[own] * along(problem.moments.weight)) * along(unit)
            real = np.where(known[:, None], problem.without_rounding(lengths) != 0, np.nan)
            se = np.sqrt(scatter / np.maximum(spare, EPSILON))
            return cls((mse * real)[own], (se * real)[own], unit, folds)

    def member(self, index: int | IntArray, models: int) -> "Errors":
        mse, se = self.mse[index, :models], self.se[index, :models]
        return Errors(mse, se, self.unit[index], self.folds)


def error_unit(problem: Problem) -> PerMember:
    """The root mean square of the response."""
    return unit_of(problem.total / unit_of(problem.moments.weight) ** 0.5)


def of_similar_counts(counts: IntArray) -> Iterator[IntArray]:
    """Sets of the members whose counts are positive, and within a factor of two of each other."""
    scales = np.frexp(counts)[1]
    for scale in np.unique(scales[counts > 0]):
        yield integers(np.flatnonzero(scales == scale))


def training_sets(
    block: Block, first: int, end: int, outside: Moments | None
) -> Iterator[tuple[int, Moments | None]]:
    """Each of the folds first .. end, with the moments of all else."""
    if end - first == 1:
        yield first, outside
        return
    middle = (first + end) // 2
    for ours, theirs in ((first, middle), (middle, end)), ((middle, end), (first, middle)):
        yield from training_sets(
            block, *ours, block(*theirs) if outside is None else outside + block(*theirs)
        )


class Scorer:
    """Fits some members afresh, and scores them on held rows."""

    def __init__(self, method: Method, models: Models, members: IntArray) -> None:
        whole = models.problem
        if len(members) < whole.moments.size:
            whole = whole.on(whole.centred.take(members))
            models = models.take(whole, members)
        self.method, self.models, self.whole, self.unit = method, models, whole, error_unit(whole)

    def share(self, held: Moments) -> PerMember:
        return along(held.weight / self.whole.moments.weight)

    def __call__(self, training: Moments | None, held: Moments) -> FloatArray:
        """Each model's weighted mean squared error; 0 where no rows are held."""
        assert training is not None
        whole, weight = self.whole, along(along(held.weight))
        refitted = self.method(whole.on(training), self.models)
        centre, held = refitted.problem.moments, held.without_means() if whole.absorbs else held
        x, y = (_held_rows(root, gaps, weight) for root, gaps in _against(held, centre))
        mean = np.zeros(y.shape[:-1])
        if not whole.intercept and not whole.absorbs:
            mean[..., -1] = training.y_part(training.high) * whole.spans_constant
        misses = refitted.misses(Held(x, held.weight, mean, whole), y[..., 0])
        squares: FloatArray = (misses[..., refitted.matching(self.models)] / along(self.unit)) ** 2
        return squares


def _held_rows(root: FloatArray, gaps: FloatArray, weight: PerMember) -> FloatArray:
    """With a total weight of 1, or of 0 if there are none."""
    rows = np.concatenate([root, gaps[..., None, :] * (weight > 0)], -2)
    rows[..., :-1, :] /= unit_of(weight) ** 0.5
    return rows


def _against(held: Moments, centre: Moments) -> Iterator[tuple[FloatArray, FloatArray]]:
    """The held predictors' root and the gap between the means; and then the response's."""
    if held.shared != centre.shared:
        held, centre = held.expanded(), centre.expanded()
    gaps = held.gaps_from(centre)
    yield held.x_part(held.root), held.x_part(gaps)
    yield held.y_part(held.root)[..., None], np.asarray(held.y_part(gaps))[..., None]


def _fold_means(score: Scorer, folds: Sequence[Moments]) -> tuple[FloatArray, FloatArray]:
    """Each fold's share of the weight, and its errors: folds × models × members."""
    shares = np.empty((len(folds), 1, score.whole.moments.size))
    means = np.empty((len(folds), len(score.models.size), score.whole.moments.size))
    with Progress("cross-validating") as progress:
        for fold, training in trainings(folds):
            progress.show(fold, len(folds))
            shares[fold] = np.transpose(score.share(folds[fold]))
            means[fold] = np.atleast_2d(score(training, folds[fold])).T
            del training  # before the next is made
    return shares, means


def trainings(
    folds: Sequence[Moments], outside: Moments | None = None
) -> Iterator[tuple[int, Moments | None]]:
    """As ``training_sets``, for folds that are at hand."""
    # Wide folds' roots are as large as their rows, so partial sums would each be a copy.
    if outside is None and len(folds) > 1 and are_wide(folds):
        for fold in range(len(folds)):
            yield fold, pooled([*folds[:fold], *folds[fold + 1 :]])
        return

    @functools.cache
    def block(first: int, end: int) -> Moments:
        middle = (first + end) // 2
        return folds[first] if middle == first else block(first, middle) + block(middle, end)

    yield from training_sets(block, 0, len(folds), outside)
    block.cache_clear()


def _nested_means(
    sweep: Sweep, folds: Labelled, members: IntArray, counts: IntArray
) -> tuple[FloatArray, FloatArray, BoolArray]:
    """Likewise, for many small members at once; and which of them need the general route."""
    whole = sweep.problem
    errors = np.empty((counts.max(), len(sweep.order) + 2, len(members)))
    firsts, doubtful = integers(folds.owners.searchsorted(members)), np.empty(len(members), bool)
    each_fold = whole.on(folds.values).subset(sweep.order)
    _lmcore.nested_errors(each_fold, firsts, integers(counts), errors, doubtful)
    with quietly():
        means = errors[:, 1 + sweep.size] / error_unit(whole)[members] ** 2
    return errors[:, :1] / whole.moments.for_each(whole.moments.weight)[members], means, doubtful


def _usable_folds(problem: Problem, folded: Folded, dealt: int | None) -> IntArray:
    """How many each member has; 0 if it has too few, which for a single fit is an error."""
    counts = np.bincount(folded.folds.owners, minlength=len(folded.rows))
    if not problem.moments.shape:
        if dealt is not None and dealt > folded.rows[0]:
            raise ValueError(
                f"cv is {dealt}, but there are only {folded.rows[0]} rows to deal into folds."
            )
        if counts[0] < 2:
            raise ValueError("cv must have at least two different folds among the rows used.")
    return problem.moments.for_each(counts * (counts >= min(dealt or 2, 2**62)))


def fold_errors(
    method: Method, shortcut: Shortcut, models: Models, folded: Folded, dealt: int | None
) -> Errors:
    """``dealt`` is the number of folds, if they are not labels."""
    problem = models.problem
    counts = _usable_folds(problem, folded, dealt)
    mse, scatter = np.zeros((2, len(counts), len(models.size)))
    spare = np.full((len(counts), 1), np.nan)

    def record(members: IntArray, shares: FloatArray, means: FloatArray) -> None:
        with quietly():
            overall = (shares * means).sum(axis=0)
            mse[members], spare[members] = overall.T, 1 - (shares**2).sum(axis=0).T
            scatter[members] = ((shares * (means - overall)) ** 2).sum(axis=0).T

    for members in of_similar_counts(counts):
        small = counts[members].max() * problem.moments.columns**2 <= _MOST_IN_LANES
        if isinstance(models, Sweep) and not folded.alike and small:
            shares, means, doubtful = _nested_means(models, folded.folds, members, counts[members])
            record(members, shares, means)
            members = members[doubtful]
        if len(members):
            folds = list(folded.folds.in_turn(members))
            misses = shortcut(models, folds) if problem.moments.members is None else None
            if misses is None:
                record(members, *_fold_means(Scorer(method, models, members), folds))
            else:
                weights = np.reshape([fold.weight for fold in folds], (-1, 1, 1))
                means = (np.atleast_3d(misses) / weights**0.5 / error_unit(problem)) ** 2
                record(members, weights / problem.moments.weight, means)
    return Errors.of(problem, mse, scatter, spare, f"{dealt or counts.max()}-fold")
