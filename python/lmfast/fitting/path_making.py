"""What the path functions all do: read the rows, run a recipe, and cross-validate it."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from lmfast.core.errors import RankWarning, SelectionWarning, check_count, check_number, warn
from lmfast.core.moments import NOBS
from lmfast.data.design import Design
from lmfast.data.request import Data, Reading, make_request
from lmfast.fitting.opening import pose, source_of
from lmfast.methods import crossval, recipes
from lmfast.methods.held_out import Validation
from lmfast.methods.leave_one_out import leave_one_out
from lmfast.methods.models import Models, Sweep
from lmfast.methods.noise import NoiseFrom
from lmfast.methods.rank import warn_of_aliasing
from lmfast.results.path import ModelPath
from lmfast.results.stats import SufficientStats
from lmfast.sources.absorbing import Absorbing
from lmfast.sources.folds import Folds
from lmfast.sources.source import InMemory, Source
from lmfast.sources.summary import Summary


def make_path(
    function: str,
    recipe: recipes.Recipe,
    X: Data,
    y: Data,
    given: Mapping[str, Any],
    by: Data = None,
) -> ModelPath:
    """``given`` are the ``PathOptions``."""
    options = dict(given)
    cv, seed = options.pop("cv", None), check_count("seed", options.pop("seed", 0))
    noise_from = _read_noise(options.pop("sigma2", None), options.pop("sigma2_at", None))
    if isinstance(recipe, recipes.Lasso | recipes.ElasticNet) and options.get("terms") is not None:
        raise ValueError(
            f"The {function.replace('_', ' ')} takes each column alone, so it cannot honour "
            "terms=. Leave that out, or use stepwise or best_subsets."
        )
    request, is_loo = make_request(function, X, y, options, by), isinstance(cv, str) and cv == "loo"
    count = check_count("cv", cv, 2) if isinstance(cv, numbers.Number) else None
    labelled = cv is not None and count is None and not is_loo
    source = source_of(request._replace(labels={"cv": cv}) if labelled else request)

    folded = None
    if is_loo:
        _check_loo(source)
    elif cv is not None:
        source.require_passes(1, "cv=")
        folded = source.read_folds(Folds(count and min(count, 2**62), seed))
    stats = source.summarise() if folded is None else folded.stats
    _check_batch(function, recipe, stats)

    problem, method = pose(stats, options), recipes.Method(recipe, stats.design, noise_from, is_loo)
    if cv is not None and stats.keys is None:
        recipe.expect(1 + (int(problem.nobs) if folded is None else len(folded.folds.labels)))
    models, errors = method(problem, None), None
    if is_loo:
        errors = leave_one_out(source, method, models)
    elif folded is not None:
        errors = crossval.fold_errors(method, recipe.fold_misses, models, folded, count)

    path = ModelPath(
        SufficientStats(stats),
        models,
        recipe.default_rule if cv is None else "cv",
        noise_from,
        errors,
        Reading.of(options),
        recipes.Procedure(recipe, seed, recipe.stopped),
        None if cv is None else _validation(source, cv, count),
    )
    if noise_from.sigma2_at is not None:
        _ = path.sigma2  # a size that the path lacks is reported now
    _warn_of_shortfalls(recipe, models, stats.design)
    return path


def _read_noise(sigma2: float | None, sigma2_at: int | None) -> NoiseFrom:
    if sigma2 is not None and sigma2_at is not None:
        raise ValueError("Pass sigma2 or sigma2_at, not both.")
    return NoiseFrom(
        None if sigma2 is None else check_number("sigma2", sigma2),
        None if sigma2_at is None else check_count("sigma2_at", sigma2_at),
    )


def _check_loo(source: Source) -> None:
    if source.request.absorb:
        raise ValueError(
            'cv="loo" would part the rows of an absorbed level. Pass a number of folds or, to '
            "leave out one level at a time, the largest factor as the labels."
        )
    source.require_passes(2, 'cv="loo"')


def _check_batch(function: str, recipe: recipes.Recipe, stats: Summary) -> None:
    if stats.keys is None or isinstance(recipe, recipes.CpSweep):
        return
    if not recipe.batches:
        raise ValueError(
            f"{function} takes one response and no groups: y must have one dimension. "
            "Fit each in turn."
        )
    if len(empty := np.flatnonzero(stats.moments.count(NOBS) == 0)):
        raise ValueError(
            f"{function} needs rows for every member of a batch, but there are none for "
            f"{', '.join(stats.keys.describe(int(empty[0])))}. Leave it out."
        )


def _validation(source: Source, cv: Data, count: int | None) -> Validation:
    if "cv" not in source.request.labels:
        return Validation(count or "loo")
    if isinstance(cv, str):
        return Validation("labels", cv)
    source = source.inner if isinstance(source, Absorbing) else source
    if isinstance(source, InMemory) and not source.chunk.groups and source.chunk.labels:
        return Validation.of_codes(source.chunk.labels.codes)
    return Validation("labels")


def _warn_of_shortfalls(recipe: recipes.Recipe, models: Models, design: Design) -> None:
    """Where the models are not all that was asked for."""
    if isinstance(models, Sweep) and models.fixed_order and models.part.any_aliased:
        # Past saturation every column is aliased, which is no news.
        if np.any(models.part.has_aliased & ~models.part.interpolates):
            outcome = "Their rows repeat the fit before them."
            warn_of_aliasing(models.part, design.subset(models.order.tolist()), outcome)
    elif isinstance(recipe, recipes.Pcr) and models.size[-1] < (recipe.max_size or 0):
        warn(
            f"max_size is {recipe.max_size}, but the data have only {models.size[-1]} components, "
            "so the path stops there.",
            RankWarning,
        )
    elif recipe.stopped:
        where = " in some folds" if models.bounds is None else ""
        warn(
            f"time_limit stopped the search{where}, so these may not be the best subsets. "
            "See rss_bound.",
            SelectionWarning,
        )
