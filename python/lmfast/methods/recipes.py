"""Each method with its arguments checked, ready to run on all the rows, a fold or a simulation."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from dataclasses import InitVar, dataclass
from typing import Any, NamedTuple

import numpy as np

from lmfast.core.errors import check_choice, check_count, check_flag, check_number
from lmfast.core.frozen import lazy
from lmfast.core.moments import Moments
from lmfast.core.numerics import BoolArray, FloatArray, IntArray
from lmfast.core.problem import Problem
from lmfast.data.cells import bounds_of
from lmfast.data.design import Design, as_list
from lmfast.methods import components, lasso, net_folds, penalised, ridge, ridge_folds, subsets
from lmfast.methods.joint import JointPls
from lmfast.methods.models import Models, Sweep, column_scales
from lmfast.methods.noise import NoiseFrom, full_model_noise, noise_at
from lmfast.methods.rules import NEED_RESIDUALS, RULES, Rule, untrusted
from lmfast.methods.separate import Separate, each_member
from lmfast.methods.spectrum import Spectrum
from lmfast.methods.terms import Terms

_SCORED = "cp", *NEED_RESIDUALS


@dataclass
class Recipe:
    """Its fields are the keywords of the public function of the same name."""

    batches = False  # whether `make` takes many responses that share a design

    @property
    def default_rule(self) -> Rule:
        return "cp"

    @property
    def stopped(self) -> bool:
        """Whether a time limit has cut any run of ``make`` short."""
        return False

    def make(self, problem: Problem, method: "Method", like: Models | None) -> Models:
        """``like`` is the path on all the rows, if this is a fold or a replicate."""
        raise NotImplementedError

    def make_each(self, problem: Problem, method: "Method", like: Models | None) -> Models:
        """For a batch whose members each have a design of their own."""
        likes = like.members if isinstance(like, Separate) else [like] * problem.moments.size
        pairs = zip(each_member(problem), likes, strict=True)
        return Separate(problem, [self.make(member, method, own) for member, own in pairs])

    def fold_misses(self, models: Models, folds: Sequence[Moments]) -> FloatArray | None:
        """Folds × models, and then any responses: the lengths of the held-out errors, if the method
        has a better way to them than ``make`` on each training set."""
        return None

    def expect(self, runs: int) -> None:
        """Says how many times ``make`` is going to be called."""

    def stand_in(self, good: Models | None) -> "Recipe":
        """One that finds the same models, or nearly, and is never slow. The ``good`` models are
        those of similar data."""
        return self


class Procedure(NamedTuple):
    """What a path keeps, so that it can be made again."""

    recipe: Recipe
    seed: int
    stopped: bool = False  # by a time limit, so that its folds cannot be repeated


@dataclass
class Method:
    """A recipe, with what it needs to know of the design and the noise."""

    recipe: Recipe
    design: Design
    noise_from: NoiseFrom
    leaves_one_out: bool = False

    def __call__(self, problem: Problem, like: Models | None) -> Models:
        make = self.recipe.make if problem.moments.members is None else self.recipe.make_each
        return make(problem, self, like)

    @lazy
    def terms(self) -> Terms:
        assert isinstance(self.recipe, _Search)
        return Terms(self.design, self.recipe.force, self.recipe.max_size)

    def at_noise(self, inflation: float) -> "Method":
        """For data whose noise has so many times the variance."""
        if (sigma2 := self.noise_from.sigma2) is None:
            return self
        return dataclasses.replace(self, noise_from=NoiseFrom(inflation * sigma2))

    def quickly(self, good: Models | None = None) -> "Method":
        return dataclasses.replace(self, recipe=self.recipe.stand_in(good))


def _read_size(max_size: int | None) -> int | None:
    return None if max_size is None else check_count("max_size", max_size)


@dataclass
class CpSweep(Recipe):
    max_size: int | None = None

    batches = True

    def __post_init__(self) -> None:
        self.max_size = _read_size(self.max_size)

    def make(self, problem: Problem, method: Method, like: Models | None) -> Models:
        order, widths = method.design.layout()
        sizes = bounds_of(widths)
        sizes = sizes if self.max_size is None else sizes[sizes <= self.max_size]
        return Sweep(problem, order[: sizes[-1]], sizes, "Cp sweep", fixed_order=True)

    make_each = make


@dataclass
class Pcr(Recipe):
    max_size: int | None = None
    scale: bool = True

    batches = True

    def __post_init__(self) -> None:
        self.max_size, self.scale = _read_size(self.max_size), check_flag("scale", self.scale)

    def make(self, problem: Problem, method: Method, like: Models | None) -> Models:
        return components.Pcr(problem, self.max_size, self.scale)


@dataclass
class Pls(Pcr):
    df_method: str | None = None
    joint: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.df_method is not None:
            check_choice("df_method", self.df_method, ("effective", "nominal"))
        self.joint = check_flag("joint", self.joint)
        if self.joint and self.df_method == "effective":
            raise ValueError(
                'With joint=True the degrees of freedom are only "nominal". Leave out df_method, '
                "and choose the size with cv=."
            )

    def make(self, problem: Problem, method: Method, like: Models | None) -> Models:
        if self.joint and problem.moments.shape:
            return JointPls(problem, self.max_size, self.scale)
        return components.Pls(problem, self.max_size, self.scale, self.df_method != "nominal")

    def make_each(self, problem: Problem, method: Method, like: Models | None) -> Models:
        return (self.make if self.joint else super().make_each)(problem, method, like)


@dataclass
class _Penalised(Recipe):
    penalties: Any = None
    scale: bool = True

    def __post_init__(self) -> None:
        self.penalties = penalised.read_penalties(self.penalties)
        self.scale = check_flag("scale", self.scale)


class Lasso(_Penalised):
    def make(self, problem: Problem, method: Method, like: Models | None) -> Models:
        return lasso.Lasso(problem, self.penalties if like is None else like.penalty, self.scale)

    def fold_misses(self, models: Models, folds: Sequence[Moments]) -> FloatArray | None:
        assert isinstance(models, lasso.Sparse)
        return net_folds.fold_misses(models, folds)


@dataclass
class ElasticNet(Lasso):
    l1_ratio: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        given, self.l1_ratio = self.l1_ratio, check_number("l1_ratio", self.l1_ratio, zero=True)
        if not 1e-6 <= self.l1_ratio <= 1:
            raise ValueError(
                f"l1_ratio must be from 1e-6 to 1, but it is {given}. For 0, use ridge."
            )

    def make(self, problem: Problem, method: Method, like: Models | None) -> Models:
        penalties = self.penalties if like is None else like.penalty
        return lasso.ElasticNet(problem, penalties, self.scale, self.l1_ratio)


class Ridge(_Penalised):
    batches = True

    def make(self, problem: Problem, method: Method, like: Models | None) -> Models:
        whole = like.problem if like is not None and method.leaves_one_out else problem
        scales = column_scales(whole, self.scale)
        if like is not None:
            return ridge.Ridge(problem, like.penalty, scales)
        spectrum = Spectrum(problem, scales) if method.leaves_one_out else None
        return ridge.Ridge(problem, self.penalties, scales, spectrum)

    def fold_misses(self, models: Models, folds: Sequence[Moments]) -> FloatArray | None:
        assert isinstance(models, ridge.Ridge)
        return ridge_folds.fold_misses(models, folds, self.scale)

    def make_each(self, problem: Problem, method: Method, like: Models | None) -> Models:
        if like is not None or self.penalties is not None:
            return super().make_each(problem, method, like)
        spectra = [
            (member, Spectrum(member, column_scales(member, self.scale)))
            for member in each_member(problem)
        ]
        singular = np.concatenate([spectrum.singular for _, spectrum in spectra])
        grid = ridge.default_penalties(np.sort(singular)[::-1])
        members = [ridge.Ridge(member, grid, own.scales, own) for member, own in spectra]
        return Separate(problem, members)


@dataclass
class _Search(Recipe):
    max_size: int | None = None
    force: Iterable[str | int] = ()

    def __post_init__(self) -> None:
        self.force = as_list(() if self.force is None else self.force, "force")
        self.max_size = _read_size(self.max_size)

    def up_to(self, size: int) -> Recipe:
        """That whose model of this size gives the noise, under ``sigma2_at``."""
        raise NotImplementedError

    def for_each_size(self, problem: Problem, method: Method) -> subsets.Choice:
        """The rule only compares terms of different widths at each step. If it cannot, they compete
        by their residual mean squares."""
        terms, rule, sigma = method.terms, self.default_rule, np.nan
        if rule in ("cp", "search_cp") and terms.widths.max(initial=1) > 1:
            # The search's charge is the same for every candidate.
            rule, sigma = "cp", full_model_noise(problem, method.noise_from.sigma2).sigma
        if rule not in NEED_RESIDUALS and np.isnan(sigma):
            rule = "adj_r2"
        return subsets.Choice.by_rule(terms, problem, rule, sigma, None)

    def among_sizes(self, problem: Problem, method: Method, like: Models | None) -> subsets.Choice:
        """The rule decides the size, and so is refused if it cannot be trusted."""
        terms, rule, (sigma2, sigma2_at) = method.terms, self.default_rule, method.noise_from
        noise = None
        if sigma2_at is not None:
            smaller = Method(self.up_to(sigma2_at), method.design, NoiseFrom())
            noise = noise_at(smaller(problem, None), sigma2_at)
        elif rule == "cp":
            noise = full_model_noise(problem, sigma2)
        sigma = np.nan if noise is None else noise.sigma
        is_trusted = not np.isnan(sigma) if rule == "cp" else not problem.interpolates
        if is_trusted:
            return subsets.Choice.by_rule(terms, problem, rule, sigma, noise)
        if like is None:
            raise untrusted(rule)
        raise ValueError(
            f"A training set has too few rows for the rule {rule!r}. "
            "Use more folds in cv, or give sigma2."
        )


@dataclass
class Stepwise(_Search):
    direction: str = "forward"
    start: Iterable[str | int] | None = None
    rule: Rule | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.start = None if self.start is None else as_list(self.start, "start")
        check_choice("direction", self.direction, ("forward", "backward", "both"))
        check_choice("rule", self.default_rule, RULES)
        if self.direction == "both":
            check_choice('With direction="both", rule', self.default_rule, _SCORED)

    @property
    def default_rule(self) -> Rule:
        if self.rule is not None:
            return self.rule
        return "cp" if self.direction == "both" else "search_cp"

    def up_to(self, size: int) -> Recipe:
        return Stepwise(size, self.force)

    def _first_model(self, method: Method) -> BoolArray:
        terms, shrinks = method.terms, self.direction == "backward"
        default: list[str | int] = ["."] if shrinks else []
        start = terms.starting(method.design, default if self.start is None else [*self.start])
        if not shrinks and (size := terms.widths @ start) > terms.max_size:
            raise ValueError(
                f"start has {size} columns, forced ones included, but max_size is "
                f'{self.max_size}. Only direction="backward" can start from a larger model.'
            )
        return start

    def _check_start(self, problem: Problem, terms: Terms, start: BoolArray) -> None:
        """Terms leave a model that fits any response in no meaningful order."""
        size = terms.widths @ start
        if size + problem.fixed_df <= problem.nobs:
            return
        first = problem.subset(np.sort(terms.columns_of(start)))
        if first.any_aliased and first.df_resid == 0:
            which = "the full model" if start.all() else f"a model of size {size}"
            raise ValueError(
                f'direction="{self.direction}" starts from {which}, which has more columns than '
                'the rows can fit. Use "forward", or start= with fewer terms.'
            )

    def make(self, problem: Problem, method: Method, like: Models | None) -> Models:
        if both := self.direction == "both":
            choice = self.among_sizes(problem, method, like)
        else:
            choice = self.for_each_size(problem, method)
        start = self._first_model(method)
        if like is None and (self.direction == "backward" or (both and self.start)):
            self._check_start(problem, method.terms, start)
        return subsets.step(choice, start, self.direction)


@dataclass
class BestSubsets(_Search):
    min_size: int = 0
    keep: int = 1
    best_by: Rule | None = None
    time_limit: InitVar[float | None] = None  # for one call, so a copy has none

    def __post_init__(self, time_limit: float | None) -> None:
        super().__post_init__()
        self.min_size = check_count("min_size", self.min_size)
        if self.max_size is not None and self.min_size > self.max_size:
            raise ValueError(
                f"min_size is {self.min_size}, but max_size is {self.max_size}. Lower min_size."
            )
        if self.best_by is not None:
            check_choice("best_by", self.best_by, ("cp", "aic", "bic"))
        self.keep = check_count("keep", self.keep, 1)
        unlimited = time_limit in (None, math.inf)
        self.budget = subsets.Budget(
            math.inf if unlimited else check_number("time_limit", time_limit, zero=True)
        )

    @property
    def default_rule(self) -> Rule:
        return self.best_by or "search_cp"

    @property
    def stopped(self) -> bool:
        return self.budget.ran_out

    def expect(self, runs: int) -> None:
        self.budget.searches = runs

    def stand_in(self, good: Models | None) -> Recipe:
        seeds = [] if good is None else [good.used_at(place) for place in good.leaders[0]]
        return _Exchange(self.max_size, self.force, self.min_size, 1, self.best_by, seeds=seeds)

    def up_to(self, size: int) -> Recipe:
        smaller = type(self)(size, self.force)
        smaller.budget = self.budget
        self.budget.searches += 1
        return smaller

    def find(self, choice: subsets.Choice) -> Models:
        overall = self.best_by is not None
        return subsets.search(choice, self.min_size, self.keep, overall, self.budget)

    def make(self, problem: Problem, method: Method, like: Models | None) -> Models:
        if self.best_by is None:
            models = self.find(self.for_each_size(problem, method))
        else:
            models = self.find(self.among_sizes(problem, method, like))
        if like is not None and self.budget.for_steps() < 0:
            raise ValueError(
                "time_limit is for the whole call, and is too short even for stepwise selection in "
                "each fold or replicate. Raise it, or use fewer of those."
            )
        return models


@dataclass
class _Exchange(BestSubsets):
    """Local search, where the exact search could be slow."""

    seeds: Sequence[IntArray] = ()

    def find(self, choice: subsets.Choice) -> Models:
        if subsets.is_quick(choice.problem):
            return super().find(choice)
        return subsets.exchange(choice, self.seeds, self.min_size, self.best_by is not None)


# By the names of their public functions.
RECIPES: dict[str, type[Recipe]] = {
    "cp_sweep": CpSweep,
    "pcr": Pcr,
    "ridge": Ridge,
    "pls": Pls,
    "lasso": Lasso,
    "elastic_net": ElasticNet,
    "stepwise": Stepwise,
    "best_subsets": BestSubsets,
}
