"""Stepwise and exact searches among subsets of the terms."""

import math
import time

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.frozen import lazy
from lmfast.core.numerics import BoolArray, FloatArray, IntArray, integers
from lmfast.core.problem import Problem
from lmfast.core.runtime import affordable_threads, check_memory
from lmfast.methods.choice import Choice
from lmfast.methods.models import Held, Models, Sweep, free_directions

# A search that is stopped falls back on stepwise selection, which may overrun by this many seconds.
_GRACE = 1.0
# With no more columns, an exact search takes a millisecond or so, whatever the data.
_MOST_IN_SMALL = 24


class Budget:
    """A call's ``time_limit``, which its ``searches`` share."""

    def __init__(self, seconds: float) -> None:
        self.deadline, self.searches = time.monotonic() + seconds, 1

    def for_steps(self) -> float:
        return self.deadline + _GRACE - time.monotonic()

    def for_search(self) -> float:
        """An equal share of what is left."""
        self.searches -= 1
        return max(self.deadline - time.monotonic(), 0) / max(self.searches + 1, 1)


class Subsets(Models):
    """The least-squares fits of models that are given as a flag for each term."""

    def __init__(
        self, problem: Problem, choice: Choice, flags: BoolArray, fits: FloatArray, title: str
    ) -> None:
        super().__init__(problem)
        self.choice, self.flags, self.title = choice, flags, title
        self.size = flags @ choice.widths
        self.df = fits[:, 0] + problem.fixed_df
        self.residual = fits[:, 1].copy()
        self.slopes = fits[:, 2 + np.argsort(choice.order)]

    @lazy
    def columns(self) -> BoolArray:
        """Models × p: which are in."""
        return np.repeat(self.flags, self.choice.widths, axis=1)[:, np.argsort(self.choice.order)]

    def columns_at(self, index: int) -> IntArray:
        return np.flatnonzero(self.columns[index])

    def predictions(self, held: Held) -> FloatArray:
        values = super().predictions(held)
        deficient = np.flatnonzero(self.df < self.size + self.problem.fixed_df)
        if len(deficient) and self.problem.rank < held.whole.rank:
            for index in deficient.tolist():
                columns = self.choice.columns_of(self.flags[index])
                ends = np.cumsum(self.choice.widths[self.flags[index]])
                _, free = free_directions(self.problem.subset(columns), columns, ends, held)
                values[index] -= free @ ((values[index] - held.mean) @ free)
        return values


def _moves(choice: Choice, start: BoolArray, direction: str, seconds: float = math.inf) -> IntArray:
    moves = np.empty(len(choice.forced) * (50 if direction == "both" else 1), np.int64)
    return moves[: _lmcore.stepwise(choice, start, direction, seconds, moves)]


def _visited(start: BoolArray, moves: IntArray) -> BoolArray:
    """The models on a walk."""
    toggles = np.vstack([start, moves[:, None] == np.arange(len(start))])
    return np.ascontiguousarray(np.logical_xor.accumulate(toggles))


def _nested(
    problem: Problem,
    choice: Choice,
    first: BoolArray,
    entering: IntArray,
    title: str,
    min_size: int = 0,
) -> Sweep:
    sizes = np.cumsum(integers([choice.widths @ first, *choice.widths[entering]]))
    sizes = sizes[(min_size <= sizes) & (sizes <= choice.max_size)]
    if not len(sizes):
        raise ValueError(
            f"time_limit ran out before any model of min_size={min_size} columns was found. "
            "Raise time_limit."
        )
    order = np.concatenate([choice.columns_of(first), choice.columns_of(entering)])
    sweep = Sweep(problem, order[: sizes[-1]], sizes, title, fixed_order=False)
    ends = np.cumsum(integers([0, *choice.widths[first], *choice.widths[entering]]))
    sweep.term_ends = ends[ends <= sizes[-1]]
    return sweep


def step(problem: Problem, choice: Choice, start: BoolArray, direction: str) -> Models:
    moves = _moves(choice, start, direction)
    if direction == "forward":
        return _nested(problem, choice, start, moves, "Forward selection")
    if direction == "backward":
        return _nested(problem, choice, choice.forced, moves[::-1], "Backward selection")
    walk = _fitted(problem, choice, _visited(start, moves), "Stepwise selection, both ways")
    walk.ends_in_choice = True
    return walk


def _fitted(problem: Problem, choice: Choice, flags: BoolArray, title: str) -> Subsets:
    fits = np.empty((len(flags), 2 + len(choice.order)))
    _lmcore.fit_subsets(choice, flags, fits)
    return Subsets(problem, choice, flags, fits, title)


def is_small(choice: Choice) -> bool:
    return len(choice.order) <= _MOST_IN_SMALL


def exchange(
    problem: Problem, choice: Choice, seeds: BoolArray | None, min_size: int, overall: bool
) -> Models:
    """As ``search`` with ``keep=1``, by local search: most are the best, but none is proved so.
    ``seeds`` flags the columns of subsets that no single step might lead to."""
    starts = choice.forced[None]
    if seeds is not None:
        starts = np.vstack([starts, seeds[:, choice.order[choice.term_starts[:-1]]]])
    flags = np.empty((choice.max_size + 1, len(choice.forced)), bool)
    rss = np.empty(len(flags))
    _lmcore.exchange(choice, np.ascontiguousarray(starts), flags, rss)
    sizes = np.flatnonzero(rss < np.inf)
    sizes = sizes[sizes >= min(min_size, sizes[-1])]
    if overall:
        assert choice.gain is not None
        assert choice.cost is not None
        sizes = sizes[[np.argmin(choice.gain[sizes] * rss[sizes] + choice.cost[sizes])]]
    models = _fitted(problem, choice, flags[sizes], "Best subsets")
    models.by_rank = overall
    return models


def search(
    problem: Problem, choice: Choice, min_size: int, keep: int, overall: bool, budget: Budget
) -> Models:
    """The best of each size, or ``overall`` by the choice's rule, starting from stepwise's."""
    terms, p = len(choice.forced), len(choice.order)
    if min_size > p:
        raise ValueError(f"min_size is {min_size}, but there are only {p} columns. Lower it.")
    keep = min(keep, 2 ** min(terms, 30))
    room = keep * (1 if overall else choice.max_size + 1)
    check_memory(room * (4 * p + 8), f"{room:,} models", "Lower keep or max_size.")
    square = p * problem.moments.depth
    threads = affordable_threads(problem.threads, 4 * square, 10 * square, "The search")

    moves = _moves(choice, choice.forced, "both" if overall else "forward", budget.for_steps())
    seeds = _visited(choice.forced, moves)[-1 if overall else 0 :]
    if overall and seeds[0] @ choice.widths < min_size:
        moves = _moves(choice, choice.forced, "forward", budget.for_steps())
        seeds = _visited(choice.forced, moves)
    flags, fits = np.empty((room, terms), bool), np.empty((room, 2 + p))
    bounds, rivals = np.empty(choice.max_size + 1), choice if overall else choice.by_size()
    count, complete = _lmcore.best_subsets(
        rivals, keep, min_size, budget.for_search(), seeds, flags, fits, bounds, threads
    )
    if count:
        models: Models = Subsets(
            problem, rivals, flags[:count].copy(), fits[:count], "Best subsets"
        )
    elif complete:
        raise ValueError(
            f"No set of whole terms has from min_size={min_size} to max_size={choice.max_size} "
            "columns. Widen that range."
        )
    else:
        models = _nested(problem, choice, choice.forced, moves, "Best subsets", min_size)
        models.nested = False
    models.by_rank = overall
    if not complete:
        # A model's place can be taken only by a subset that was left unexamined.
        unexamined = np.sqrt(bounds[models.size]) * problem.total
        models.bounds = np.minimum(unexamined, models.residual)
    return models
