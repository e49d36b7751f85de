"""A batch of paths whose members share no design, and so are fitted one at a time."""

import copy
from collections.abc import Iterator, Sequence

import numpy as np

from lmfast.core.frozen import lazy
from lmfast.core.memory import check_memory
from lmfast.core.numerics import FloatArray, IntArray, PerMember, integers
from lmfast.core.problem import Problem
from lmfast.core.progress import Progress
from lmfast.methods.models import Held, Models, Smoother


def each_member(problem: Problem) -> Iterator[Problem]:
    with Progress("fitting members") as progress:
        for member in range(problem.moments.size):
            progress.show(member, problem.moments.size)
            yield problem.member(member)


class Separate(Models):
    """A member with fewer models than the longest repeats its last."""

    def __init__(
        self, problem: Problem, members: Sequence[Models], pattern: Models | None = None
    ) -> None:
        """A part of a batch has that batch as its ``pattern``, and so keeps its sizes."""
        super().__init__(problem)
        like = pattern or max(members, key=lambda models: len(models.size))
        self.members = members
        self.kind: type[Models] = like.kind if isinstance(like, Separate) else type(like)
        self.title, self.penalty, self.size = like.title, like.penalty, like.size
        self.picks_columns, self.stands_in = like.picks_columns, like.stands_in
        self.nested, self.fixed_order = like.nested, like.fixed_order
        if pattern is None:
            self.size = self.own_size.max(axis=0)

    def _places(self, member: Models) -> IntArray:
        return np.minimum(np.arange(len(self.size)), len(member.size) - 1)

    def _stacked(self, name: str, *shape: int) -> FloatArray:
        values = np.empty((len(self.members), len(self.size), *shape))
        for own, member in zip(values, self.members, strict=True):
            listed = getattr(member, name)
            own[: len(listed)], own[len(listed) :] = listed, listed[-1]
        return values

    def take(self, problem: Problem, index: int | IntArray) -> Models:
        if isinstance(index, np.ndarray):
            return Separate(problem, [self.members[i] for i in index], self)
        return copy.copy(self.members[index])

    @property
    def own_size(self) -> IntArray:
        return integers(self._stacked("size"))

    @lazy
    def df(self) -> FloatArray:
        return self._stacked("df")

    @lazy
    def noise_df(self) -> FloatArray:
        return self._stacked("noise_df")

    @lazy
    def effective_df(self) -> FloatArray:
        return self._stacked("effective_df")

    @property
    def step_df(self) -> FloatArray:
        steps = np.zeros((len(self.members), len(self.size) - 1))
        for own, member in zip(steps, self.members, strict=True):
            own[: len(member.size) - 1] = member.step_df
        return steps

    @lazy
    def residual(self) -> FloatArray:
        return self._stacked("residual")

    @lazy
    def slopes(self) -> FloatArray:
        p = self.problem.moments.predictors
        check_memory(2 * len(self.members) * len(self.size) * p, "coef", "Select a model first.")
        return self._stacked("slopes", p)

    def slopes_at(self, index: PerMember) -> FloatArray:
        slopes = np.empty((len(self.members), self.problem.moments.predictors))
        places = np.broadcast_to(index, len(slopes))
        for own, member, place in zip(slopes, self.members, places, strict=True):
            own[:] = member.slopes_at(min(place, len(member.size) - 1))
        return slopes

    def predictions(self, held: Held) -> FloatArray:
        values = np.empty((len(self.members), len(self.size), held.x.shape[-2]))
        for i, member in enumerate(self.members):
            own = Held(held.x[i], held.weight[i], held.mean[i], held.whole)
            values[i] = member.predictions(own)[self._places(member)]
        return values

    def leave_one_out(self) -> Smoother | None:
        smoothers = [own for member in self.members if (own := member.leave_one_out())]
        if len(smoothers) < len(self.members):
            return None
        count, p = len(smoothers), self.problem.moments.predictors
        most = max(len(own.effects) for own in smoothers)
        basis, effects = np.zeros((count, p, most)), np.zeros((count, most))
        filters = np.zeros((count, len(self.size), most))
        for i, own in enumerate(smoothers):
            d = len(own.effects)
            basis[i, :, :d], effects[i, :d], filters[i, :, :d] = own
        return Smoother(basis, effects, filters)
