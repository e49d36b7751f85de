"""The public functions that make a path."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Unpack

import numpy as np

from lmfast.errors import RankWarning, SelectionWarning, check_count, check_number, warn
from lmfast.inference.rank import warn_of_aliasing
from lmfast.inputs.read import Data, DataOptions
from lmfast.inputs.request import Reading, make_request, member_rows, read_rows, summarise_rows
from lmfast.inputs.rows import Rows
from lmfast.inputs.sources import pose, summarise
from lmfast.selection import recipes
from lmfast.selection.crossval import CrossValidation, Errors, Plan, TooFewRowsError
from lmfast.selection.models import Models, Sweep
from lmfast.selection.path import ModelPath
from lmfast.selection.rules import Rule
from lmfast.stats import SufficientStats


class PathOptions(DataOptions, total=False):
    """The keywords that every function which makes a path takes, beside ``DataOptions``.

    Attributes:
        sigma2: The noise variance for Cp. Default: that of the full least-squares model.
        sigma2_at: Take it from the model of this size instead.
        cv: A number of folds, each row's fold label (or the name of their column), or ``"loo"``.
            Centring, scaling and the search itself are redone on each training set.
        seed: For dealing the rows into folds. Default: 0.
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
    request = make_request(function, X, y, options, by)

    def models_of(stats: SufficientStats) -> tuple[recipes.Bound, Models]:
        if stats._keys is not None and function != "cp_sweep":
            raise ValueError(
                f"{function} takes one response and no groups: y must have one dimension. "
                "Only ols and cp_sweep fit batches."
            )
        method = recipes.Bound(recipe, stats._design, noise_from)
        return method, method(pose(stats, options), None)

    errors = None
    if cv is None:
        stats = summarise(request)
        _, models = models_of(stats)
    else:
        plan, rows = Plan.read(cv, seed, read_rows(request, "cv=", {"cv": Plan.column(cv)}))
        if rows.responses is None and by is None:
            validation = CrossValidation(plan, rows)
            recipe.expect(1 + validation.count)
            stats = SufficientStats(validation.total, rows.design, rows.weighting, None)
            method, models = models_of(stats)
            errors = validation.errors(method, models)
        else:
            stats, runs = summarise_rows(rows, by)
            method, models = models_of(stats)
            errors = Errors.stack(
                [_member_errors(plan, part, method, models) for _, part in member_rows(rows, runs)]
            )
    path = ModelPath(
        stats, models, recipe.rule if cv is None else "cv", noise_from, errors, Reading.of(options)
    )
    if sigma2_at is not None:
        _ = path.sigma2  # a size that the path lacks is reported now
    return path


def _member_errors(plan: Plan, rows: Rows, method: recipes.Bound, batch: Models) -> Errors:
    try:
        validation = CrossValidation(plan, rows)
        return validation.errors(method, method(batch.problem.on(validation.total), None))
    except TooFewRowsError:
        unknown = np.full(len(batch.size), np.nan)
        return Errors(unknown, unknown, np.nan, "")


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
        X: The predictors, a formula, an iterable of batches, or statistics.
        y: The response. With two dimensions, the result is a batch with a member for each column.
        max_size: The most columns in a model.
        by: Keys, or the name of their column, for a batch with a member for each group.
        **options: See ``PathOptions``.
    """
    path = _make_path("cp_sweep", recipes.CpSweep(max_size), X, y, options, by)
    sweep = path._models
    assert isinstance(sweep, Sweep)
    # Past saturation every column is aliased, which is no news.
    if np.any(sweep.part.has_aliased & ~sweep.part.interpolates):
        warn_of_aliasing(
            sweep.part,
            path._stats._design.subset(sweep.order.tolist()),
            "Their rows repeat the fit before them.",
        )
    return path


def _check_components(path: ModelPath, max_size: int | None) -> ModelPath:
    if max_size is not None and path.size[-1] < max_size:
        warn(
            f"max_size is {max_size}, but the data have only {path.size[-1]} components, so the "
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
        X: The predictors, a formula, an iterable of batches, or statistics.
        y: The response.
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
    df_method: Literal["effective", "nominal"] = "effective",
    **options: Unpack[PathOptions],
) -> ModelPath:
    """Partial least squares on 0, 1, 2, ... components.

    Args:
        X: The predictors, a formula, an iterable of batches, or statistics.
        y: The response.
        max_size: The most components. If there are fewer, a ``RankWarning`` says so.
        scale: Divide each column by its standard deviation, so that units do not matter.
        df_method: ``"effective"`` allows for the components' dependence on y; ``"nominal"`` counts
            one degree of freedom for each.
        **options: See ``PathOptions``.
    """
    return _check_components(
        _make_path("pls", recipes.Pls(max_size, scale, df_method), X, y, options), max_size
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
        X: The predictors, a formula, an iterable of batches, or statistics.
        y: The response.
        penalties: Kept in the order given. Default: 100, from nearly no fit to nearly least
            squares.
        scale: Penalise the slopes of columns divided by their standard deviations.
        **options: See ``PathOptions``.
    """
    return _make_path("ridge", recipes.Ridge(penalties, scale), X, y, options)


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
        X: The predictors, a formula, an iterable of batches, or statistics.
        y: The response.
        penalties: Kept in the order given. Default: every knot of the path.
        scale: Penalise the slopes of columns divided by their standard deviations.
        **options: See ``PathOptions``.
    """
    if options.get("terms") is not None:
        raise ValueError(
            "The lasso takes each column alone, so it cannot honour terms=. "
            "Leave that out, or use stepwise or best_subsets."
        )
    return _make_path("lasso", recipes.Lasso(penalties, scale), X, y, options)


def stepwise(
    X: Data,
    y: Data = None,
    *,
    direction: Literal["forward", "backward", "both"] = "forward",
    force: Iterable[str | int] = (),
    max_size: int | None = None,
    rule: Rule = "cp",
    **options: Unpack[PathOptions],
) -> ModelPath:
    """Stepwise selection. A term enters whole, and an interaction only with its main effects.

    After a search, Cp and p-values are optimistic. Use ``cv`` to see the real error.

    Args:
        X: The predictors, a formula, an iterable of batches, or statistics.
        y: The response.
        direction: ``"forward"`` and ``"backward"`` give the whole nested sequence, smallest first.
            ``"both"`` gives the models visited, from the smallest, while ``rule`` improves.
        force: Terms that are in every model, by name or by their columns.
        max_size: The most columns in a model, forced ones included.
        rule: What ``select`` uses, and how terms of different sizes are compared at each step.
        **options: See ``PathOptions``.
    """
    return _make_path("stepwise", recipes.Stepwise(direction, force, max_size, rule), X, y, options)


def best_subsets(
    X: Data,
    y: Data = None,
    *,
    max_size: int | None = None,
    keep: int = 1,
    force: Iterable[str | int] = (),
    best_by: Literal["cp", "aic", "bic"] | None = None,
    time_limit: float | None = None,
    **options: Unpack[PathOptions],
) -> ModelPath:
    """The subsets of least RSS at each size, found exactly by branch and bound.

    A term enters whole, and an interaction only with its main effects. Ties go to the earlier
    terms. After a search, Cp and p-values are optimistic. Use ``cv`` to see the real error.

    Args:
        X: The predictors, a formula, an iterable of batches, or statistics.
        y: The response.
        max_size: The most columns in a model, forced ones included.
        keep: How many subsets to give at each size, best first.
        force: Terms that are in every model, by name or by their columns.
        best_by: Give only the ``keep`` best overall by this rule, which is far quicker.
        time_limit: In seconds, for the whole call. A search that it stops warns, sets ``optimal``
            false and gives proven lower bounds in ``rss_bound``.
        **options: See ``PathOptions``.
    """
    recipe = recipes.BestSubsets(max_size, keep, force, best_by, time_limit)
    path = _make_path("best_subsets", recipe, X, y, options)
    if recipe.stopped:
        where = "" if not path.optimal else " in some folds"
        warn(
            f"time_limit stopped the search{where}, so these may not be the best subsets. "
            "See rss_bound.",
            SelectionWarning,
        )
    return path
