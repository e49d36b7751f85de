"""Each method with its arguments checked, ready to run on all the rows, a fold or a simulation."""

import copy
import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self, get_args

import numpy as np

from lmfast.core.errors import check_choice, check_count, check_flag, check_number
from lmfast.core.moments import Moments
from lmfast.core.numerics import BoolArray, FloatArray
from lmfast.core.problem import Problem
from lmfast.data.cells import bounds_of
from lmfast.data.design import Design, as_list
from lmfast.methods import components, lasso, penalised, ridge, ridge_splits, subsets
from lmfast.methods.choice import Choice
from lmfast.methods.joint import JointPls
from lmfast.methods.models import Models, Noise, Sweep, column_scales
from lmfast.methods.noise import full_model_noise, noise_at
from lmfast.methods.rules import Rule, untrusted
from lmfast.methods.separate import Separate, each_member
from lmfast.methods.spectrum import Directions

_SCORED = ("cp", "aic", "bic", "gcv", "adj_r2")
_PLAIN = bool, int, float, str, list, np.ndarray, np.generic, type(None)


class Recipe:
    rule: Rule = "cp"
    batches = False  # whether `make` takes many responses that share a design

    def make(self, problem: Problem, bound: "Bound", like: Models | None) -> Models:
        """``like`` is the path on all the rows, if this is a fold or a replicate."""
        raise NotImplementedError

    def make_each(self, problem: Problem, bound: "Bound", like: Models | None) -> Models:
        """For a batch whose members each have a design of their own."""
        likes = like.members if isinstance(like, Separate) else [like] * problem.moments.size
        pairs = zip(each_member(problem), likes, strict=True)
        return Separate(problem, [self.make(member, bound, own) for member, own in pairs])

    def fold_misses(self, models: Models, folds: Sequence[Moments]) -> FloatArray | None:
        """Folds × models, and then any responses: the lengths of the held-out errors, if the method
        has a better way to them than ``make`` on each training set."""
        return None

    def expect(self, runs: int) -> None:
        """Says how many times ``make`` is going to be called."""

    def stand_in(self, seeds: BoolArray | None) -> Self:
        """One that finds the same models, or nearly, and is never slow. ``seeds`` flags the columns
        of models that are likely to be good."""
        return self


class Procedure(NamedTuple):
    """What it takes to make a path again, in plain values."""

    recipe: str  # the name of its class
    settings: dict[str, Any]
    seed: int

    @classmethod
    def of(cls, recipe: Recipe, seed: int) -> "Procedure":
        kept = {name: value for name, value in vars(recipe).items() if isinstance(value, _PLAIN)}
        return cls(type(recipe).__name__, kept, seed)

    def fresh_recipe(self) -> Recipe:
        """It has no time limit."""
        recipe: Recipe = globals()[self.recipe]()
        vars(recipe).update(self.settings)
        return recipe


@dataclasses.dataclass
class Bound:
    """A recipe, with what it needs to know of the design and the noise."""

    recipe: Recipe
    design: Design
    noise_from: tuple[float | None, int | None]
    leaves_one_out: bool = False

    def __call__(self, problem: Problem, like: Models | None) -> Models:
        make = self.recipe.make if problem.moments.members is None else self.recipe.make_each
        return make(problem, self, like)

    def at_noise(self, inflation: float) -> "Bound":
        """For data whose noise has so many times the variance."""
        sigma2, sigma2_at = self.noise_from
        return dataclasses.replace(self, noise_from=(sigma2 and inflation * sigma2, sigma2_at))

    def quickly(self, seeds: BoolArray | None = None) -> "Bound":
        return dataclasses.replace(self, recipe=self.recipe.stand_in(seeds))


def _read_size(max_size: int | None) -> int | None:
    return None if max_size is None else check_count("max_size", max_size)


class CpSweep(Recipe):
    batches = True

    def __init__(self, max_size: int | None = None) -> None:
        self.max_size = _read_size(max_size)

    def make(self, problem: Problem, bound: Bound, like: Models | None) -> Models:
        order, widths = bound.design.layout()
        sizes = bounds_of(widths)
        sizes = sizes if self.max_size is None else sizes[sizes <= self.max_size]
        return Sweep(problem, order[: sizes[-1]], sizes, "Cp sweep", fixed_order=True)

    make_each = make


class Pcr(Recipe):
    batches = True

    def __init__(self, max_size: int | None = None, scale: bool = True) -> None:
        self.max_size, self.scale = _read_size(max_size), check_flag("scale", scale)

    def make(self, problem: Problem, bound: Bound, like: Models | None) -> Models:
        return components.Pcr(problem, self.max_size, self.scale)


class Pls(Pcr):
    def __init__(
        self,
        max_size: int | None = None,
        scale: bool = True,
        df_method: str | None = None,
        joint: bool = False,
    ) -> None:
        super().__init__(max_size, scale)
        if df_method is not None:
            check_choice("df_method", df_method, ("effective", "nominal"))
        self.joint = check_flag("joint", joint)
        if joint and df_method == "effective":
            raise ValueError(
                'With joint=True the degrees of freedom are only "nominal". Leave out df_method, '
                "and choose the size with cv=."
            )
        self.effective = df_method != "nominal"

    def make(self, problem: Problem, bound: Bound, like: Models | None) -> Models:
        if self.joint and problem.moments.shape:
            return JointPls(problem, self.max_size, self.scale)
        return components.Pls(problem, self.max_size, self.scale, self.effective)

    def make_each(self, problem: Problem, bound: Bound, like: Models | None) -> Models:
        return (self.make if self.joint else super().make_each)(problem, bound, like)


class Lasso(Recipe):
    def __init__(self, penalties: Any = None, scale: bool = True) -> None:
        self.penalties, self.scale = penalised.read_penalties(penalties), check_flag("scale", scale)

    def make(self, problem: Problem, bound: Bound, like: Models | None) -> Models:
        return lasso.Lasso(problem, self.penalties if like is None else like.penalty, self.scale)


class ElasticNet(Lasso):
    def __init__(self, l1_ratio: float = 0.5, penalties: Any = None, scale: bool = True) -> None:
        super().__init__(penalties, scale)
        self.l1_ratio = check_number("l1_ratio", l1_ratio, zero=True)
        if not 1e-6 <= self.l1_ratio <= 1:
            raise ValueError(
                f"l1_ratio must be from 1e-6 to 1, but it is {l1_ratio}. For 0, use ridge."
            )

    def make(self, problem: Problem, bound: Bound, like: Models | None) -> Models:
        penalties = self.penalties if like is None else like.penalty
        return lasso.ElasticNet(problem, penalties, self.scale, self.l1_ratio)


class Ridge(Recipe):
    batches = True

    def __init__(self, penalties: Any = None, scale: bool = True) -> None:
        self.penalties, self.scale = penalised.read_penalties(penalties), check_flag("scale", scale)

    def make(self, problem: Problem, bound: Bound, like: Models | None) -> Models:
        whole = like.problem if like is not None and bound.leaves_one_out else problem
        scales = column_scales(whole, self.scale)
        if like is not None:
            return ridge.Ridge(problem, like.penalty, scales)
        spectrum = Directions.of(problem, scales) if bound.leaves_one_out else None
        return ridge.Ridge(problem, self.penalties, scales, spectrum)

    def fold_misses(self, models: Models, folds: Sequence[Moments]) -> FloatArray | None:
        assert isinstance(models, ridge.Ridge)
        return ridge_splits.fold_misses(models, folds, self.scale)

    def make_each(self, problem: Problem, bound: Bound, like: Models | None) -> Models:
        if like is not None or self.penalties is not None:
            return super().make_each(problem, bound, like)
        spectra = [
            (member, Directions.of(member, column_scales(member, self.scale)))
            for member in each_member(problem)
        ]
        singular = np.concatenate([spectrum.singular for _, spectrum in spectra])
        grid = ridge.default_penalties(np.sort(singular)[::-1])
        members = [ridge.Ridge(member, grid, own.scales, own) for member, own in spectra]
        return Separate(problem, members)


class _Search(Recipe):
    def __init__(self, force: Iterable[str | int], max_size: int | None) -> None:
        self.force = as_list(() if force is None else force, "force")
        self.max_size = _read_size(max_size)

    def of_size(self, problem: Problem, design: Design, size: int) -> Models:
        """The models up to a size, from which ``sigma2_at`` takes the noise."""
        raise NotImplementedError

    def choice(
        self, problem: Problem, bound: Bound, rule: str, needed: bool, like: Models | None
    ) -> tuple[Choice, Noise | None]:
        """With models competing by ``rule``. If that cannot be trusted but is not ``needed``, they
        compete by their residual mean squares."""
        choice = Choice(problem, bound.design, self.force, self.max_size)
        rule = "cp" if rule == "search_cp" else rule  # the charge is the same for every candidate
        sigma2, sigma2_at = bound.noise_from
        noise = None
        if needed and sigma2_at is not None:
            noise = noise_at(self.of_size(problem, bound.design, sigma2_at), sigma2_at)
        elif rule == "cp" and (needed or choice.widths.max(initial=1) > 1):
            noise = full_model_noise(problem, sigma2)
        sigma = np.nan if noise is None else noise.sigma
        if rule == "cp":
            trusted = not np.isnan(sigma)
        else:
            trusted = rule in _SCORED and (not needed or not problem.interpolates)
        if needed and not trusted:
            if like is not None:
                raise ValueError(
                    f"A training set has too few rows for the rule {rule!r}. "
                    "Use more folds in cv, or give sigma2."
                )
            raise untrusted(rule)
        choice.rank_by(rule if trusted else "adj_r2", sigma)
        return choice, noise if needed else None


class Stepwise(_Search):
    def __init__(
        self,
        direction: str = "forward",
        force: Iterable[str | int] = (),
        max_size: int | None = None,
        rule: Rule | None = None,
        start: Iterable[str | int] | None = None,
    ) -> None:
        super().__init__(force, max_size)
        self.start = None if start is None else as_list(start, "start")
        check_choice("direction", direction, ("forward", "backward", "both"))
        if rule is None:
            rule = "cp" if direction == "both" else "search_cp"
        check_choice("rule", rule, get_args(Rule))
        if direction == "both":
            check_choice('With direction="both", rule', rule, _SCORED)
        self.direction, self.rule = direction, rule

    def of_size(self, problem: Problem, design: Design, size: int) -> Models:
        return Bound(Stepwise("forward", self.force, size), design, (None, None))(problem, None)

    def _check_start(self, problem: Problem, choice: Choice, start: BoolArray) -> None:
        """Terms leave a model that fits any response in no meaningful order."""
        size = choice.widths @ start
        if size + problem.fixed_df <= problem.nobs:
            return
        first = problem.subset(np.sort(choice.columns_of(start)))
        if first.any_aliased and first.df_resid == 0:
            which = "the full model" if start.all() else f"a model of size {size}"
            raise ValueError(
                f'direction="{self.direction}" starts from {which}, which has more columns than '
                'the rows can fit. Use "forward", or start= with fewer terms.'
            )

    def make(self, problem: Problem, bound: Bound, like: Models | None) -> Models:
        choice, noise = self.choice(problem, bound, self.rule, self.direction == "both", like)
        shrinks = self.direction == "backward"
        start = choice.starting(bound.design, ["."] * shrinks if self.start is None else self.start)
        if not shrinks and (size := choice.widths @ start) > choice.max_size:
            raise ValueError(
                f"start has {size} columns, forced ones included, but max_size is "
                f'{self.max_size}. Only direction="backward" can start from a larger model.'
            )
        if like is None and (shrinks or (self.direction == "both" and self.start)):
            self._check_start(problem, choice, start)
        models = subsets.step(problem, choice, start, self.direction)
        models.noise = noise
        return models


class BestSubsets(_Search):
    stopped = False
    proves = True
    seeds: BoolArray | None = None

    def __init__(
        self,
        max_size: int | None = None,
        keep: int = 1,
        force: Iterable[str | int] = (),
        best_by: Rule | None = None,
        time_limit: float | None = None,
        min_size: int = 0,
    ) -> None:
        super().__init__(force, max_size)
        self.min_size = check_count("min_size", min_size)
        if self.max_size is not None and self.min_size > self.max_size:
            raise ValueError(f"min_size is {min_size}, but max_size is {max_size}. Lower min_size.")
        if best_by is not None:
            check_choice("best_by", best_by, ("cp", "aic", "bic"))
        self.keep, self.best_by = check_count("keep", keep, 1), best_by
        self.rule = best_by or "search_cp"
        unlimited = time_limit in (None, math.inf)
        self.budget = subsets.Budget(
            math.inf if unlimited else check_number("time_limit", time_limit, zero=True)
        )

    def expect(self, runs: int) -> None:
        self.budget.searches = runs

    def stand_in(self, seeds: BoolArray | None) -> Self:
        quick = copy.copy(self)
        quick.keep, quick.proves, quick.seeds = 1, False, seeds
        return quick

    def of_size(self, problem: Problem, design: Design, size: int) -> Models:
        up_to_size = BestSubsets(size, force=self.force)
        up_to_size.budget, up_to_size.proves = self.budget, self.proves
        self.budget.searches += 1
        models = Bound(up_to_size, design, (None, None))(problem, None)
        self.stopped |= up_to_size.stopped
        return models

    def make(self, problem: Problem, bound: Bound, like: Models | None) -> Models:
        overall = self.best_by is not None
        choice, noise = self.choice(problem, bound, self.rule, overall, like)
        if self.proves or subsets.is_small(choice):
            models = subsets.search(problem, choice, self.min_size, self.keep, overall, self.budget)
        else:
            models = subsets.exchange(problem, choice, self.seeds, self.min_size, overall)
        if like is not None and self.budget.for_steps() < 0:
            raise ValueError(
                "time_limit is for the whole call, and is too short even for stepwise selection in "
                "each fold or replicate. Raise it, or use fewer of those."
            )
        self.stopped |= models.bounds is not None
        models.noise = noise
        return models
