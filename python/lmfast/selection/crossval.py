"""Cross-validation from factors. No rows are subtracted: each training set is a merge of others."""

import functools
import numbers
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from lmfast import _lmcore
from lmfast.errors import check_count, check_range
from lmfast.factor import DROPPED, NOBS, Factor, factor_rows
from lmfast.inputs.columns import as_floats
from lmfast.inputs.keys import Runs, sort_runs
from lmfast.inputs.read import Data
from lmfast.inputs.rows import Rows
from lmfast.numerics import (
    EPSILON,
    BoolArray,
    FloatArray,
    IntArray,
    PerMember,
    doubles,
    norm,
    unit_of,
)
from lmfast.prediction import centred_map
from lmfast.problem import Problem
from lmfast.runtime import Progress
from lmfast.selection.models import Held, Models

# Makes the models of a problem. Given other models, it takes their penalties.
Method = Callable[[Problem, Models | None], Models]


class Errors(NamedTuple):
    """In units of ``unit ** 2``, which keeps them in range."""

    mse: FloatArray
    se: FloatArray
    unit: PerMember
    folds: str

    @classmethod
    def of(
        cls,
        problem: Problem,
        mse: FloatArray,
        scatter: FloatArray,
        spare: PerMember,
        unit: float,
        folds: str,
    ) -> "Errors":
        """With s the folds' shares of the weight and m their means, ``scatter`` is the sum of
        s² (m - mse)², and ``spare`` is 1 less the sum of s². Errors that are only rounding are 0,
        so that exact fits tie."""
        check_range(np.fmin.reduce(mse))
        real = problem.without_rounding(np.sqrt(mse * problem.factor.weight) * unit) != 0
        se = np.sqrt(scatter / np.maximum(spare, EPSILON))
        return cls(mse * real, se * real, unit, folds)

    def member(self, index: int) -> "Errors":
        return Errors(self.mse[index], self.se[index], self.unit[index], self.folds)

    @classmethod
    def stack(cls, members: list["Errors"]) -> "Errors":
        mse, se, unit, folds = zip(*members, strict=True)
        return cls(np.array(mse), np.array(se), np.array(unit), max(folds))


class TooFewRowsError(ValueError):
    pass


class Plan(NamedTuple):
    """Random ``folds``, folds given by ``codes``, or with neither leave-one-out."""

    folds: int | None = None
    codes: IntArray | None = None
    seed: int = 0

    @staticmethod
    def column(cv: Data) -> Data:
        """The argument, unless it is the keyword, which no column is taken for."""
        return None if isinstance(cv, str) and cv == "loo" else cv

    @classmethod
    def read(cls, cv: Data, seed: int, rows: Rows) -> tuple["Plan", Rows]:
        """Also gives the rows, less any whose fold is missing."""
        if cls.column(cv) is None:
            return cls(), rows
        if isinstance(cv, numbers.Number):
            return cls(check_count("cv", cv, 2), seed=seed), rows
        if isinstance(cv, str) and (rows.frame is None or cv not in rows.frame):
            raise ValueError(
                f'cv must be a number of folds, "loo", fold labels or the name of their column, '
                f"not {cv!r}."
            )
        codes = rows.side_levels(cv, "cv").codes
        return cls(codes=codes), rows.without(codes < 0) if codes.min(initial=0) < 0 else rows


def _deal(plan: Plan, rows: Rows, usable: IntArray | None) -> Runs:
    """The rows of each fold. Those that are not usable are in none."""
    codes = np.full(rows.count, -1)
    places = slice(None) if usable is None else usable
    if plan.codes is not None:
        codes[places] = rows.own(plan.codes)[places]
    elif plan.folds is not None:
        count = len(codes[places])
        if plan.folds > count:
            raise TooFewRowsError(
                f"cv is {plan.folds}, but there are only {count} rows to deal into folds."
            )
        codes[places] = np.random.default_rng(plan.seed).permutation(count) % plan.folds
    runs = sort_runs(codes)
    if len(runs.codes) < 2:
        raise TooFewRowsError("cv must have at least two different folds among the rows used.")
    return runs


def _training_sets(
    block: Callable[[int, int], Factor], first: int, end: int, outside: Factor | None
) -> Iterator[tuple[int, Factor | None]]:
    """Each of the folds first .. end, with the factor of all else. ``block`` gives that of a
    run."""
    if end - first == 1:
        yield first, outside
        return
    middle = (first + end) // 2
    for ours, theirs in ((first, middle), (middle, end)), ((middle, end), (first, middle)):
        yield from _training_sets(
            block, *ours, block(*theirs) if outside is None else outside + block(*theirs)
        )


class CrossValidation:
    """Of one problem. ``total`` is the factor of all its rows."""

    def __init__(self, plan: Plan, rows: Rows) -> None:
        self.rows = rows
        self.folds: Runs | None = None
        self.blocks: dict[tuple[int, int], Factor] = {}
        if plan.folds is None and plan.codes is None:
            self.total = factor_rows(rows)
            return
        usable = rows.usable()
        self.folds = _deal(plan, rows, usable)
        self.total = self._block(0, len(self.folds.codes))
        if usable is not None:
            unused = np.setdiff1d(np.arange(rows.count), usable, assume_unique=True)
            self.total.data[DROPPED] = factor_rows(rows.take(unused)).data[DROPPED]

    @property
    def count(self) -> int:
        """The most training sets that will be fitted."""
        return self.rows.count if self.folds is None else len(self.folds.codes)

    def _block(self, first: int, end: int) -> Factor:
        assert self.folds is not None
        if (first, end) not in self.blocks:
            middle = (first + end) // 2
            self.blocks[first, end] = (
                factor_rows(self.rows.take(self.folds.rows(first)))
                if middle == first
                else self._block(first, middle) + self._block(middle, end)
            )
        return self.blocks[first, end]

    def errors(self, method: Method, models: Models) -> Errors:
        problem = models.problem
        if problem.nobs < 2:
            raise TooFewRowsError("cv needs at least two rows.")
        unit = unit_of(problem.total / problem.factor.weight**0.5)
        score = functools.partial(_held_out_error, method, models, unit)
        if self.folds is None:
            mse, squares, first, second = self._leave_one_out(models, score, unit)
            scatter = np.maximum(second - 2 * mse * first + mse**2 * squares, 0)
            return Errors.of(problem, mse, scatter, 1 - squares, unit, "leave-one-out")
        count = self.count
        means, shares = np.empty((count, len(models.size))), np.empty(count)
        with Progress("cross-validating") as progress:
            for fold, training in _training_sets(self._block, 0, count, None):
                progress.show(fold, count)
                held = self._block(fold, fold + 1)
                means[fold], shares[fold] = score(training, held), held.weight / self.total.weight
        mse = shares @ means
        scatter = norm(shares[:, None] * (means - mse), axis=0) ** 2
        return Errors.of(problem, mse, scatter, 1 - shares @ shares, unit, f"{count}-fold")

    def _leave_one_out(
        self, models: Models, score: Callable[[Factor | None, Factor], FloatArray], unit: float
    ) -> FloatArray:
        """With s each repeat's share of the weight: the sums of s e², s², s² e² and s² e⁴."""
        rows = self.rows.take(self.rows.usable())
        sums, refit = _closed_form(models, rows, unit)
        hard = np.flatnonzero(refit)
        if not len(hard):
            return sums
        others = factor_rows(rows.take(np.flatnonzero(~refit))) if len(hard) < rows.count else None
        once = None if rows.freq is None else np.broadcast_to(1.0, as_floats(rows.freq).shape)

        def block(first: int, end: int) -> Factor:
            return factor_rows(rows.take(hard[first:end]))

        with Progress("leaving out rows") as progress:
            for i, training in _training_sets(block, 0, len(hard), others):
                progress.show(i, len(hard))
                held = block(i, i + 1)
                if once is not None and (repeats := held.data[NOBS]) > 1:
                    twins = factor_rows(
                        rows.take(hard[i : i + 1]).but(
                            freq=np.broadcast_to(repeats - 1, once.shape)
                        )
                    )
                    training = twins if training is None else training + twins
                share = held.weight / self.total.weight
                terms, each = share * score(training, held), share / held.data[NOBS]
                sums[1] += share * each
                sums[[0, 2, 3]] += terms, terms * each, terms**2 / held.data[NOBS]
        return sums


def _held_out_error(
    method: Method, models: Models, unit: float, training: Factor | None, held: Factor
) -> FloatArray:
    """Each model's weighted mean squared error on the held rows, after fitting afresh."""
    assert training is not None
    whole = models.problem
    refitted = method(whole.on(training), models)
    centre = refitted.problem.factor
    gaps = (held.high - centre.high) + (held.low - centre.low)
    rows = np.vstack([held.root / held.weight**0.5, gaps])
    mean = np.zeros(len(rows))
    if not whole.intercept and whole.spans_constant:
        mean[-1] = training.y_part(training.high)
    predictions = refitted.predictions(Held(rows[:, :-1], held.weight, mean, whole))
    squares: FloatArray = (norm(rows[:, -1] - predictions[refitted.matching(models)]) / unit) ** 2
    return squares


def _closed_form(models: Models, rows: Rows, unit: float) -> tuple[FloatArray, BoolArray]:
    """The sums over the rows for which there is one, and flags for the rest."""
    sums, refit = np.zeros((4, len(models.size))), np.zeros(rows.count, bool)
    if (form := models.leave_one_out()) is None:
        return sums, ~refit
    (basis, effects, filters), rescaling = form
    problem = models.problem
    matrix = np.zeros((len(basis) + 2, len(effects) + 1))
    matrix[1:-1, :-1], matrix[-1, -1] = basis, 1 / unit
    centre, matrix = centred_map(problem, matrix)
    rescaling = rescaling and rescaling._replace(slopes=rescaling.slopes / unit)
    _lmcore.leave_one_out(
        rows,
        centre,
        doubles(matrix.T),
        doubles(filters),
        effects / unit,
        problem.intercept,
        problem.factor.weight,
        rescaling,
        sums,
        refit,
    )
    return sums, refit
