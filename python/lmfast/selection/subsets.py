"""Stepwise and exact searches among subsets of the terms."""

import numpy as np

from lmfast import _lmcore
from lmfast.numerics import BoolArray, IntArray, integers
from lmfast.problem import Problem
from lmfast.runtime import check_memory
from lmfast.selection.choice import Choice
from lmfast.selection.models import Models, Sweep


class Subsets(Models):
    """The least-squares fits of models that are given as a flag for each term."""

    def __init__(self, problem: Problem, choice: Choice, flags: BoolArray, title: str) -> None:
        super().__init__(problem)
        self.choice, self.flags, self.title = choice, np.ascontiguousarray(flags), title
        fits = np.zeros((len(flags), 2 + len(choice.order)))
        _lmcore.fit_subsets(choice, self.flags, fits)
        self.size = flags @ choice.widths
        self.df = fits[:, 0] + problem.intercept
        self.residual = fits[:, 1]
        self.slopes = fits[:, 2 + np.argsort(choice.order)]

    def columns_at(self, index: int) -> IntArray:
        return np.sort(self.choice.columns_of(self.flags[index]))


def step(problem: Problem, choice: Choice, direction: str) -> Models:
    moves = np.empty(len(choice.forced) * (50 if direction == "both" else 1), np.int64)
    moves = moves[: _lmcore.stepwise(choice, direction, moves)]
    if direction == "both":
        toggles = np.vstack([choice.forced, moves[:, None] == np.arange(len(choice.forced))])
        flags = np.logical_xor.accumulate(toggles)
        walk = Subsets(problem, choice, flags, "Stepwise selection, both ways")
        walk.ends_in_choice = True
        return walk
    entering = moves if direction == "forward" else moves[::-1]
    sizes = np.cumsum(integers([choice.widths @ choice.forced, *choice.widths[entering]]))
    sizes = sizes[sizes <= choice.max_size]
    order = np.concatenate([choice.columns_of(choice.forced), choice.columns_of(entering)])
    return Sweep(
        problem, order[: sizes[-1]], sizes, f"{direction.capitalize()} selection", fixed_order=False
    )


def search(problem: Problem, choice: Choice, keep: int, seconds: float) -> Subsets:
    terms, overall = len(choice.forced), choice.gain is not None
    keep = min(keep, 2 ** min(terms, 30))
    room = keep * (1 if overall else choice.max_size + 1)
    check_memory(room * (2 * len(choice.order) + 8), f"{room:,} models", "Lower keep or max_size.")
    flags, bounds = np.empty((room, terms), bool), np.empty(choice.max_size + 1)
    count, complete = _lmcore.best_subsets(choice, keep, seconds, flags, bounds)
    models = Subsets(problem, choice, flags[:count], "Best subsets")
    models.by_rank = overall
    if not complete:
        # A model's place can be taken only by a subset that was left unexamined.
        unexamined = np.sqrt(bounds[models.size]) * problem.total
        models.bounds = np.minimum(unexamined, models.residual)
    return models
