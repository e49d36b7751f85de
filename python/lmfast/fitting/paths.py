"""The public functions that make a path."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Unpack

import numpy as np

from lmfast.core.errors import RankWarning, SelectionWarning, check_count, check_number, warn
from lmfast.core.moments import NOBS, Moments
from lmfast.data.design import Design
from lmfast.data.keys import Keys
from lmfast.data.request import Data, DataOptions, Reading, make_request
from lmfast.fitting.opening import pose, source_of
from lmfast.methods import crossval, recipes
from lmfast.methods.held_out import Validation
from lmfast.methods.leave_one_out import leave_one_out
from lmfast.methods.models import Sweep
from lmfast.methods.rank import warn_of_aliasing
from lmfast.methods.rules import Rule
from lmfast.results.path import ModelPath
from lmfast.results.stats import SufficientStats
from lmfast.sources.folds import Folds
from lmfast.sources.source import InMemory, Source


class PathOptions(DataOptions, total=False):
    """The keywords that every function which makes a path takes, beside ``DataOptions``.

    Attributes:
        sigma2: The noise variance for Cp. Default: that of the full least-squares model.
        sigma2_at: Take it from the model of this size instead.
        cv: A number of folds, each row's fold label (or the name of their column), or ``"loo"``.
            Centring, scaling and the search itself are redone on each training set, but for
            ridge's scaling under ``"loo"``.
        seed: For dealing the rows into folds, ``search_df`` and ``select_and_test``. Default: 0.
    """

    sigma2: float | None
    sigma2_at: int | None
    cv: Data
    seed: int


def _make_path(
    function: str,
    recipe: recipes.Recipe,
    X: Data,
    y: Data,
    given: Mapping[str, Any],
    by: Data = None,
) -> ModelPath:
    options = dict(given)
    cv, seed = options.pop("cv", None), check_count("seed", options.pop("seed", 0))
    sigma2, sigma2_at = options.pop("sigma2", None), options.pop("sigma2_at", None)
    if sigma2 is not None and sigma2_at is not None:
        raise ValueError("Pass sigma2 or sigma2_at, not both.")
    noise_from = (
        None if sigma2 is None else check_number("sigma2", sigma2),
        None if sigma2_at is None else check_count("sigma2_at", sigma2_at),
    )
    request, is_loo = make_request(function, X, y, options, by), isinstance(cv, str) and cv == "loo"
    count = check_count("cv", cv, 2) if isinstance(cv, numbers.Number) else None
    labelled = cv is not None and count is None and not is_loo
    source = source_of(request._replace(labels={"cv": cv}) if labelled else request)
    if is_loo and source.request.absorb:
        raise ValueError(
            'cv="loo" would part the rows of an absorbed level. Pass a number of folds or, to '
            "leave out one level at a time, the largest factor as the labels."
        )
    if cv is not None:
        source.require_passes(1 + is_loo, 'cv="loo"' if is_loo else "cv=")
    if cv is None or is_loo:
        stats = source.summarise()
    else:
        folded = source.read_folds(Folds(count and min(count, 2**62), seed))
        stats = folded.stats
    if stats.keys is not None and not recipe.batches:
        raise ValueError(
            f"{function} takes one response and no groups: y must have one dimension. "
            "Fit each in turn."
        )
    if stats.keys is not None and function != "cp_sweep":
        _check_members(function, stats.moments, stats.keys)
    problem, method = pose(stats, options), recipes.Bound(recipe, stats.design, noise_from, is_loo)
    if cv is not None and stats.keys is None:
        recipe.expect(1 + (int(problem.nobs) if is_loo else len(folded.folds.labels)))
    models = method(problem, None)
    errors = None
    if is_loo:
        errors = leave_one_out(source, method, models)
    elif cv is not None:
        errors = crossval.fold_errors(method, recipe.fold_misses, models, folded, count)
    path = ModelPath(
        SufficientStats(stats),
        models,
        recipe.rule if cv is None else "cv",
        noise_from,
        errors,
        Reading.of(options),
        recipes.Procedure.of(recipe, seed),
        None if cv is None else _validation(source, cv, count),
    )
    if sigma2_at is not None:
        _ = path.sigma2  # a size that the path lacks is reported now
    if function == "cp_sweep" and isinstance(models, Sweep):
        _warn_of_repeats(models, stats.design)
    return path


def _check_members(function: str, moments: Moments, keys: Keys) -> None:
    if len(empty := np.flatnonzero(moments.count(NOBS) == 0)):
        raise ValueError(
            f"{function} needs rows for every member of a batch, but there are none for "
            f"{', '.join(keys.describe(int(empty[0])))}. Leave it out."
        )


def _validation(source: Source, cv: Data, count: int | None) -> Validation:
    if "cv" not in source.request.labels:
        return Validation(count or "loo")
    if isinstance(cv, str):
        return Validation("labels", cv)
    if isinstance(source, InMemory) and not source.chunk.groups and source.chunk.labels:
        return Validation.of_codes(source.chunk.labels.codes)
    return Validation("labels")


def _warn_of_repeats(sweep: Sweep, design: Design) -> None:
    # Past saturation every column is aliased, which is no news.
    if np.any(sweep.part.has_aliased & ~sweep.part.interpolates):
        outcome = "Their rows repeat the fit before them."
        warn_of_aliasing(sweep.part, design.subset(sweep.order.tolist()), outcome)


def cp_sweep(
    X: Data,
    y: Data = None,
    *,
    max_size: int | None = None,
    by: Data = None,
    **options: Unpack[PathOptions],
) -> ModelPath:
    """Fit no predictors, the first term, the first two, and so on, from one pass over the rows.

    An aliased column's row repeats the fit before it.

    Args:
        X: The predictors, a formula, an iterable of chunks, or statistics.
        y: The response. With two dimensions, the result is a batch with a member for each column.
        max_size: The most columns in a model.
        by: Keys, or the name of their column, for a batch with a member for each group.
        **options: See ``PathOptions``.
    """
    return _make_path("cp_sweep", recipes.CpSweep(max_size), X, y, options, by)


def _check_components(path: ModelPath, max_size: int | None) -> ModelPath:
    if max_size is not None and (found := path.size.max()) < max_size:
        warn(
            f"max_size is {max_size}, but the data have only {found} components, so the "
            "path stops there.",
            RankWarning,
        )
    return path


def pcr(
    X: Data,
    y: Data = None,
    *,
    max_size: int | None = None,
    scale: bool = True,
    **options: Unpack[PathOptions],
) -> ModelPath:
    """Principal component regression on 0, 1, 2, ... components.

    Args:
        X: The predictors, a formula, an iterable of chunks, or statistics.
        y: The response. With two dimensions, the result is a batch with a member for each column.
        max_size: The most components. If there are fewer, a ``RankWarning`` says so.
        scale: Divide each column by its standard deviation, so that units do not matter.
        **options: See ``PathOptions``.
    """
    return _check_components(
        _make_path("pcr", recipes.Pcr(max_size, scale), X, y, options), max_size
    )


def pls(
    X: Data,
    y: Data = None,
    *,
    max_size: int | None = None,
    scale: bool = True,
    df_method: Literal["effective", "nominal"] | None = None,
    joint: bool = False,
    **options: Unpack[PathOptions],
) -> ModelPath:
    """Partial least squares on 0, 1, 2, ... components.

    Args:
        X: The predictors, a formula, an iterable of chunks, or statistics.
        y: The response. With two dimensions, the result is a batch with a member for each column.
        max_size: The most components. If there are fewer, a ``RankWarning`` says so.
        scale: Divide each column by its standard deviation, so that units do not matter.
        df_method: ``"effective"`` allows for the components' dependence on y; ``"nominal"`` counts
            one degree of freedom for each. Default: the first, but with ``joint`` the second.
        joint: For a 2-D ``y``, give the responses the same components (PLS2), and have ``select``
            give them the same size. They are not scaled, so those that vary most count most.
        **options: See ``PathOptions``.
    """
    return _check_components(
        _make_path("pls", recipes.Pls(max_size, scale, df_method, joint), X, y, options), max_size
    )


def ridge(
    X: Data,
    y: Data = None,
    *,
    penalties: Data = None,
    scale: bool = True,
    **options: Unpack[PathOptions],
) -> ModelPath:
    """Ridge regression, which minimises ``rss + penalty |b|²``.

    Args:
        X: The predictors, a formula, an iterable of chunks, or statistics.
        y: The response. With two dimensions, the result is a batch with a member for each column.
            The members share the penalties, and each chooses its own.
        penalties: Kept in the order given. Default: 100, from nearly no fit to nearly least
            squares.
        scale: Penalise the slopes of columns divided by their standard deviations.
        **options: See ``PathOptions``.
    """
    return _make_path("ridge", recipes.Ridge(penalties, scale), X, y, options)


def _refuse_terms(method: str, options: Mapping[str, Any]) -> None:
    if options.get("terms") is not None:
        raise ValueError(
            f"{method} takes each column alone, so it cannot honour terms=. "
            "Leave that out, or use stepwise or best_subsets."
        )


def lasso(
    X: Data,
    y: Data = None,
    *,
    penalties: Data = None,
    scale: bool = True,
    **options: Unpack[PathOptions],
) -> ModelPath:
    """The lasso, which minimises ``rss / (2n) + penalty |b|₁``, by its exact path.

    With weights, ``n`` is their sum, as in scikit-learn.

    Args:
        X: The predictors, a formula, an iterable of chunks, or statistics.
        y: The response.
        penalties: Kept in the order given. Default: every knot of the path. With thousands of
            columns, a list is far quicker.
        scale: Penalise the slopes of columns divided by their standard deviations.
        **options: See ``PathOptions``.
    """
    _refuse_terms("The lasso", options)
    return _make_path("lasso", recipes.Lasso(penalties, scale), X, y, options)


def elastic_net(
    X: Data,
    y: Data = None,
    *,
    l1_ratio: float = 0.5,
    penalties: Data = None,
    scale: bool = True,
    **options: Unpack[PathOptions],
) -> ModelPath:
    """The elastic net, which minimises ``rss / (2n) + penalty (r |b|₁ + (1 - r) |b|² / 2)``.

    That is scikit-learn's ``ElasticNet``, solved exactly. With weights, ``n`` is their sum. A
    model's ``df`` is the trace of the hat matrix of ridge on the columns that it uses.

    Args:
        X: The predictors, a formula, an iterable of chunks, or statistics.
        y: The response.
        l1_ratio: ``r``, from 1e-6, which is nearly ridge, to 1, which is the lasso.
        penalties: Kept in the order given. Default: 100, even in the logarithm, from the least that
            leaves every slope 0 down to a thousandth of it; or to a hundredth, if the columns
            leave no residual degrees of freedom.
        scale: Penalise the slopes of columns divided by their standard deviations.
        **options: See ``PathOptions``.
    """
    _refuse_terms("The elastic net", options)
    return _make_path("elastic_net", recipes.ElasticNet(l1_ratio, penalties, scale), X, y, options)


def stepwise(
    X: Data,
    y: Data = None,
    *,
    direction: Literal["forward", "backward", "both"] = "forward",
    start: Iterable[str | int] | None = None,
    force: Iterable[str | int] = (),
    max_size: int | None = None,
    rule: Rule | None = None,
    **options: Unpack[PathOptions],
) -> ModelPath:
    """Stepwise selection. A term enters whole, and an interaction only with its main effects.

    After a search, ``cp`` and p-values are optimistic. ``search_cp`` and ``select_and_test`` are
    not.

    Args:
        X: The predictors, a formula, an iterable of chunks, or statistics.
        y: The response.
        direction: ``"forward"`` and ``"backward"`` give the whole nested sequence, smallest first.
            ``"both"`` gives the models visited, in turn, while ``rule`` improves.
        start: The terms of the first model, named as for ``force``; ``"."`` is all of them. Forced
            terms join them, and the rest may leave. Forward, the path begins there; backward, it
            ends there. Default: none, or backward all.
        force: Terms that are in every model, by name or by their columns.
        max_size: The most columns in a model, forced ones included.
        rule: What ``select`` uses, and how terms of different sizes are compared at each step.
            Default: ``"search_cp"``, whose steps go by Cp; or both ways, ``"cp"``.
        **options: See ``PathOptions``.
    """
    recipe = recipes.Stepwise(direction, force, max_size, rule, start)
    return _make_path("stepwise", recipe, X, y, options)


def best_subsets(
    X: Data,
    y: Data = None,
    *,
    min_size: int = 0,
    max_size: int | None = None,
    keep: int = 1,
    force: Iterable[str | int] = (),
    best_by: Literal["cp", "aic", "bic"] | None = None,
    time_limit: float | None = None,
    **options: Unpack[PathOptions],
) -> ModelPath:
    """The subsets of least RSS at each size, found exactly by branch and bound.

    A term enters whole, and an interaction only with its main effects. Ties go to the earlier
    terms. After a search, ``cp`` and p-values are optimistic. ``search_cp``, which ``select`` uses
    by default, and ``select_and_test`` are not.

    Args:
        X: The predictors, a formula, an iterable of chunks, or statistics.
        y: The response.
        min_size: The fewest columns in a model. Smaller sizes are not searched.
        max_size: The most columns in a model, forced ones included.
        keep: How many subsets to give at each size, best first.
        force: Terms that are in every model, by name or by their columns.
        best_by: Give only the ``keep`` best overall by this rule, which is far quicker.
        time_limit: In seconds, for the whole call. A search that it stops warns, sets ``optimal``
            false and gives proven lower bounds in ``rss_bound``.
        **options: See ``PathOptions``.
    """
    recipe = recipes.BestSubsets(max_size, keep, force, best_by, time_limit, min_size)
    path = _make_path("best_subsets", recipe, X, y, options)
    if recipe.stopped:
        where = "" if not path.optimal else " in some folds"
        warn(
            f"time_limit stopped the search{where}, so these may not be the best subsets. "
            "See rss_bound.",
            SelectionWarning,
        )
    return path
