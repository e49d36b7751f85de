"""Stepwise and exact searches among subsets of the terms."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.frozen import lazy
from lmfast.core.memory import affordable_threads, check_memory
from lmfast.core.numerics import BoolArray, FloatArray, IntArray, unit_of
from lmfast.core.problem import Problem
from lmfast.data.cells import bounds_of
from lmfast.methods.models import Held, Models, Noise, Sweep, free_directions
from lmfast.methods.terms import Terms

# A search that is stopped falls back on stepwise selection, which may overrun by this many seconds.
_GRACE = 1.0
# A walk both ways ends long before it has made so many moves for each term.
_MOST_MOVES_PER_TERM = 50
# An exact search takes a millisecond or less on so many columns, whatever they are; and on so many,
# if their variance inflation factors sum to no more than this.
_MOST_IF_COLLINEAR, _MOST_IF_SOUND, _MOST_INFLATION = 12, 24, 1e6


class Budget:
    """A call's ``time_limit``, which its ``searches`` share."""

    def __init__(self, seconds: float) -> None:
        self.deadline, self.searches = time.perf_counter() + seconds, 1
        self.ran_out = False  # whether it has stopped any of them

    def for_steps(self) -> float:
        return self.deadline + _GRACE - time.perf_counter()

    def for_search(self) -> float:
        """An equal share of what is left."""
        self.searches -= 1
        return max(self.deadline - time.perf_counter(), 0) / max(self.searches + 1, 1)


class Choice(NamedTuple):
    """The fields of lm_choice. Models of different sizes compete by ``gain`` and ``cost``."""

    terms: Terms
    whole: Problem
    problem: Problem  # the same, with its columns in the terms' order
    gain: FloatArray | None
    cost: FloatArray | None
    noise: Noise | None  # if the choice rests on it

    @classmethod
    def by_rule(
        cls, terms: Terms, whole: Problem, rule: str, sigma: float, noise: Noise | None
    ) -> "Choice":
        """Each rule is monotone in rss / tss. Only Cp reads ``sigma``."""
        n, df = whole.nobs, np.arange(len(terms.order) + 1.0) + whole.fixed_df
        cost = np.zeros(len(df))
        if rule == "cp":
            gain, cost = np.ones(len(df)), 2 * df * (sigma / unit_of(whole.total)) ** 2
        elif rule in ("aic", "bic"):
            spent = np.minimum(df, n) - whole.absorbed_df
            gain = np.exp((2 if rule == "aic" else np.log(n)) * spent / n)
        else:
            gain = (np.maximum(n - df, 1e-3) / n) ** (-2 if rule == "gcv" else -1)
        return cls(terms, whole, whole.subset(terms.order), gain, cost, noise)


class Subsets(Models):
    """The least-squares fits of models that are given as a flag for each term."""

    def __init__(
        self,
        choice: Choice,
        flags: BoolArray,
        fits: FloatArray,
        *,
        by_rank: bool = False,
        walked: bool = False,
        unexamined: FloatArray | None = None,
    ) -> None:
        """``fits`` are as from lm_fit_subsets."""
        super().__init__(choice.whole)
        self.title = "Stepwise selection, both ways" if walked else "Best subsets"
        self.by_rank, self.ends_in_choice, self.noise = by_rank, walked, choice.noise
        self.terms, self.flags = choice.terms, flags
        self.size = flags @ self.terms.widths
        self.df = fits[:, 0] + self.problem.fixed_df
        self.residual = fits[:, 1].copy()
        self.slopes = fits[:, 2 + np.argsort(self.terms.order)]
        self.bounds = None if unexamined is None else _bounds(self, unexamined)

    @lazy
    def columns(self) -> BoolArray:
        """Models × p: which are in."""
        return np.repeat(self.flags, self.terms.widths, axis=1)[:, np.argsort(self.terms.order)]

    def columns_at(self, index: int) -> IntArray:
        return np.flatnonzero(self.columns[index])

    def predictions(self, held: Held) -> FloatArray:
        values = super().predictions(held)
        deficient = np.flatnonzero(self.df < self.size + self.problem.fixed_df)
        if len(deficient) and self.problem.rank < held.whole.rank:
            for index in deficient.tolist():
                columns = self.terms.columns_of(self.flags[index])
                ends = np.cumsum(self.terms.widths[self.flags[index]])
                _, free = free_directions(self.problem.subset(columns), columns, ends, held)
                values[index] -= free @ ((values[index] - held.mean) @ free)
        return values


class _Unsearched(Sweep):
    """Forward selection, in place of an exact search that had no time to start."""

    nested = False

    def __init__(
        self, choice: Choice, moves: IntArray, min_size: int, by_rank: bool, unexamined: FloatArray
    ) -> None:
        order, sizes, ends = _in_turn(choice.terms, choice.terms.forced, moves)
        if sizes[-1] < min_size:
            raise ValueError(
                f"time_limit ran out before any model of min_size={min_size} columns was found. "
                "Raise time_limit."
            )
        super().__init__(choice.whole, order, sizes[sizes >= min_size], "Best subsets", False, ends)
        self.by_rank, self.noise, self.bounds = by_rank, choice.noise, _bounds(self, unexamined)


def _bounds(models: Models, unexamined: FloatArray) -> FloatArray:
    """A model's place can be taken only by a subset that was left unexamined. For each size,
    ``unexamined`` is the least rss / tss that such a one can have."""
    least = np.sqrt(unexamined[models.size]) * models.problem.total
    bounds: FloatArray = np.minimum(least, models.residual)
    return bounds


def _moves(choice: Choice, start: BoolArray, direction: str, seconds: float = math.inf) -> IntArray:
    moves = np.empty(len(start) * (_MOST_MOVES_PER_TERM if direction == "both" else 1), np.int64)
    return moves[: _lmcore.stepwise(choice, start, direction, seconds, moves)]


def _visited(start: BoolArray, moves: IntArray) -> BoolArray:
    """The models on a walk."""
    toggles = np.vstack([start, moves[:, None] == np.arange(len(start))])
    return np.ascontiguousarray(np.logical_xor.accumulate(toggles))


def _in_turn(
    terms: Terms, first: BoolArray, entering: IntArray
) -> tuple[IntArray, IntArray, IntArray]:
    """The columns as they enter, up to ``max_size``; the models' sizes; and where terms end."""
    listing = np.append(np.flatnonzero(first), entering)
    ends = bounds_of(terms.widths[listing])
    ends = ends[ends <= terms.max_size]
    return terms.columns_of(listing)[: ends[-1]], ends[np.count_nonzero(first) :], ends


def _fits(choice: Choice, flags: BoolArray) -> FloatArray:
    fits = np.empty((len(flags), 2 + len(choice.terms.order)))
    _lmcore.fit_subsets(choice, flags, fits)
    return fits


def step(choice: Choice, start: BoolArray, direction: str) -> Models:
    moves = _moves(choice, start, direction)
    if direction == "both":
        flags = _visited(start, moves)
        return Subsets(choice, flags, _fits(choice, flags), walked=True)
    if direction == "backward":
        start, moves = choice.terms.forced, moves[::-1]
    order, sizes, ends = _in_turn(choice.terms, start, moves)
    return Sweep(choice.whole, order, sizes, f"{direction.title()} selection", False, ends)


def is_quick(problem: Problem) -> bool:
    """Whether the exact search is. Nearly dependent columns deny it its best bounds."""
    p = problem.moments.predictors
    if not _MOST_IF_COLLINEAR < p <= _MOST_IF_SOUND:
        return p <= _MOST_IF_COLLINEAR
    spreads = problem.spreads[int(problem.intercept) :] * problem.lengths[:p]
    return bool(np.nansum(spreads**2) <= _MOST_INFLATION)


def exchange(choice: Choice, seeds: Sequence[IntArray], min_size: int, overall: bool) -> Subsets:
    """As ``search`` with ``keep=1``, by local search: most are the best, but none is proved so.
    ``seeds`` are the columns of subsets that no single step might lead to."""
    terms = choice.terms
    has_column = np.zeros((1 + len(seeds), len(terms.order)), bool)
    for own, columns in zip(has_column[1:], seeds, strict=True):
        own[columns] = True
    starts = has_column.take(terms.order[terms.term_starts[:-1]], axis=1) | terms.forced
    flags = np.empty((terms.max_size + 1, len(terms.forced)), bool)
    rss = np.empty(len(flags))
    _lmcore.exchange(choice, starts, flags, rss)
    sizes = np.flatnonzero(rss < np.inf)
    sizes = sizes[sizes >= min(min_size, sizes[-1])]
    if overall:
        assert choice.gain is not None
        assert choice.cost is not None
        sizes = sizes[[np.argmin(choice.gain[sizes] * rss[sizes] + choice.cost[sizes])]]
    return Subsets(choice, flags[sizes], _fits(choice, flags[sizes]), by_rank=overall)


def _seeds(
    choice: Choice, min_size: int, overall: bool, budget: Budget
) -> tuple[IntArray, BoolArray]:
    """Stepwise selection's moves, and those of its models that a search should start from."""
    forced = choice.terms.forced
    if overall:
        moves = _moves(choice, forced, "both", budget.for_steps())
        last = _visited(forced, moves)[-1:]
        if last[0] @ choice.terms.widths >= min_size:
            return moves, last
    moves = _moves(choice, forced, "forward", budget.for_steps())
    return moves, _visited(forced, moves)


def search(choice: Choice, min_size: int, keep: int, overall: bool, budget: Budget) -> Models:
    """The best of each size, or ``overall`` by the choice's rule, starting from stepwise's."""
    terms, problem, p = choice.terms, choice.problem, len(choice.terms.order)
    if min_size > p:
        raise ValueError(f"min_size is {min_size}, but there are only {p} columns. Lower it.")
    keep = min(keep, 2 ** min(len(terms.forced), 30))
    most = keep * (1 if overall else terms.max_size + 1)
    check_memory(most * (4 * p + 8), f"{most:,} models", "Lower keep or max_size.")
    square = p * problem.moments.depth
    threads = affordable_threads(problem.threads, 4 * square, 10 * square, "The search")

    moves, seeds = _seeds(choice, min_size, overall, budget)
    flags, fits = np.empty((most, len(terms.forced)), bool), np.empty((most, 2 + p))
    bounds = np.empty(terms.max_size + 1)
    rivals = choice if overall else choice._replace(gain=None, cost=None)
    count, complete = _lmcore.best_subsets(
        rivals, keep, min_size, budget.for_search(), seeds, flags, fits, bounds, threads
    )
    budget.ran_out |= not complete
    if count:
        unexamined = None if complete else bounds
        found = flags[:count].copy(), fits[:count]
        return Subsets(choice, *found, by_rank=overall, unexamined=unexamined)
    if complete:
        raise ValueError(
            f"No set of whole terms has from min_size={min_size} to max_size={terms.max_size} "
            "columns. Widen that range."
        )
    return _Unsearched(choice, moves, min_size, overall, bounds)
