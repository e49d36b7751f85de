"""The error of an estimator when the truth is known."""

import dataclasses
import inspect
import numbers
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np

from lmfast.core.errors import SelectionWarning, check_choice, check_count, check_number, warn
from lmfast.core.moments import COUNTS, Moments
from lmfast.core.numerics import FloatArray, IntArray, doubles, norm
from lmfast.core.problem import Problem
from lmfast.core.progress import Progress
from lmfast.data.blocks import read_block
from lmfast.data.design import Design, labels
from lmfast.data.frames import as_frame
from lmfast.data.libraries import is_dask
from lmfast.data.request import Data, make_request
from lmfast.fitting.opening import pose, source_of
from lmfast.methods import recipes
from lmfast.methods.equations import read_combinations
from lmfast.methods.models import Models
from lmfast.methods.noise import NoiseFrom
from lmfast.methods.penalised import GRID_SIZE
from lmfast.results.risk import Risk
from lmfast.results.stats import SufficientStats

_RECIPES: dict[str, type[recipes.Recipe]] = {"ols": recipes.CpSweep, **recipes.RECIPES}


class _Truth:
    """The design's moments, to which a data set only adds a last column."""

    def __init__(self, problem: Problem, slopes: FloatArray, sigma2: float) -> None:
        self.problem, self.slopes, self.sigma2 = problem, slopes, sigma2
        pivoted, order = problem.pivoted
        self.matrix = pivoted.geometry.reduced[: int(pivoted.rank), order.argsort()]
        self.signal = self.matrix @ slopes

    def data_set(self, effects: FloatArray, residual: float) -> Problem:
        problem, (rank, p) = self.problem, self.matrix.shape
        moments = Moments(p, rank + 1)
        moments.data[:COUNTS] = problem.moments.data[:COUNTS]
        moments.high[:p] = problem.ruled.high[:p]
        moments.root[:rank, :p], moments.root[:, p] = self.matrix, np.append(effects, residual)
        return problem.with_moments(moments)

    def replicates(self, count: int, seed: int) -> Iterator[Problem]:
        random, sigma = np.random.default_rng(seed), self.sigma2**0.5
        df = self.problem.pivoted[0].df_resid
        for _ in range(count):
            yield self.data_set(
                self.signal + sigma * random.standard_normal(len(self.signal)),
                sigma * random.chisquare(df) ** 0.5 if df else 0,
            )

    def fit_error(self, errors: FloatArray) -> FloatArray:
        """What these errors in the slopes cost the fitted values. It leaves out the share of the
        intercept or the absorbed effects."""
        return doubles(norm(errors @ self.matrix.T) ** 2)


def _closed_form(truth: _Truth, models: Models) -> dict[str, Any]:
    """``models`` are those of data with no noise."""
    smoother = models.smoother()
    assert smoother is not None
    (basis, _, filters), sigma2 = smoother, truth.sigma2
    bias, squares = truth.fit_error(models.slopes - truth.slopes), models.noise_df
    varying = np.full(len(filters), np.count_nonzero(basis.any(axis=1)))
    return {
        "size": models.size if models.penalty is None else varying,
        "coef_variance": sigma2 * filters**2 @ (basis**2).T,
        "coef_bias": models.slopes - truth.slopes,
        "mse_se": np.zeros(len(filters)),
        "fit_mse": bias + sigma2 * squares,
        "fit_variance": sigma2 * squares,
        "fit_bias2": bias,
        "fit_mse_se": np.zeros(len(filters)),
        "expected_rss": bias + sigma2 * (truth.problem.nobs - 2 * models.df + squares),
    }


def _assessed(models: Models, like: Models) -> IntArray:
    """A walk both ways has no fixed length, so only the model where it ends is assessed."""
    return np.array([-1]) if like.ends_in_choice else models.matching(like)


def _simulate(
    truth: _Truth, method: recipes.Method, like: Models, replicates: int, seed: int
) -> dict[str, Any]:
    count = len(_assessed(like, like))
    mean, scatter = np.zeros((2, count, len(truth.slopes)))
    losses, squared_losses = np.zeros((2, 2, count))  # each of the slopes, and of the fitted values
    rss, size = np.zeros((2, count))
    with Progress("simulating") as progress:
        for done, problem in enumerate(truth.replicates(replicates, seed), 1):
            models = method(problem, like)
            places = _assessed(models, like)
            errors = models.slopes[places] - truth.slopes
            step = errors - mean
            mean += step / done
            scatter += step * (errors - mean)
            loss = np.array([(errors**2).sum(axis=1), truth.fit_error(errors)])
            losses += loss
            squared_losses += loss**2
            rss += models.residual[places] ** 2
            size += models.size[places]
            progress.show(done, replicates)
    _, fit_error = mean_loss = losses / replicates
    spread = np.maximum(squared_losses / replicates - mean_loss**2, 0)
    mse_se, fit_mse_se = np.sqrt(spread / (replicates - 1))
    fit_bias2, fixed = truth.fit_error(mean), truth.sigma2 * truth.problem.fixed_df
    fixed_sizes = like.penalty is None and not like.by_rank and not like.ends_in_choice
    return {
        "size": like.size if fixed_sizes else (size / replicates).round().astype(np.int64),
        "coef_variance": scatter / replicates,
        "coef_bias": mean,
        "mse_se": mse_se,
        "fit_mse": fit_error + fixed,
        "fit_variance": np.maximum(fit_error - fit_bias2, 0) + fixed,
        "fit_bias2": fit_bias2,
        "fit_mse_se": fit_mse_se,
        "expected_rss": rss / replicates,
    }


def _on_a_grid(lasso: recipes.Method, problem: Problem) -> recipes.Method:
    """Knots differ between data sets, so penalties that span this one's take their place."""
    knots = lasso(problem, None).penalty
    assert knots is not None
    knots = knots[knots > 0]
    first, last = (knots[0], knots[-1]) if len(knots) else (1.0, 1.0)
    grid: Any = {"penalties": np.geomspace(2 * first, min(1e-3 * first, last / 2), GRID_SIZE)}
    return dataclasses.replace(lasso, recipe=dataclasses.replace(lasso.recipe, **grid))


def _read_slopes(slopes: Data, design: Design) -> FloatArray:
    """Mappings, and series whose labels are text, are read by name."""
    lone = isinstance(slopes, numbers.Number)
    values = read_combinations([slopes] if lone else slopes, labels(design.names), "slopes")
    if values.ndim != 1:
        raise ValueError(f"slopes must have one dimension, but its shape is {values.shape}.")
    return values


def _any_response(X: Data) -> Data:
    """A y to go with X, if its form needs one."""
    if is_dask(X):
        return X[X.columns[0]] if hasattr(X, "columns") else X[:, 0]
    pairs = isinstance(X, list | tuple) and X and isinstance(X[0], tuple) and np.ndim(X[0][0])
    if pairs or callable(X) or isinstance(X, str | SufficientStats | Iterator):
        return None
    frame = as_frame(X, "X")  # some of whose columns may be keys
    return np.broadcast_to(0.0, len(read_block(X, "X").sized if frame is None else frame))


def _read_design(X: Data, options: Mapping[str, Any]) -> tuple[Problem, Design]:
    request = make_request("estimator_mse", X, _any_response(X), options)
    stats = source_of(request._replace(needs_y=False)).summarise()
    if stats.keys is not None:
        raise ValueError("estimator_mse takes one design, not a batch.")
    return pose(stats, options), stats.design


def estimator_mse(
    X: Data,
    slopes: Data,
    sigma2: float,
    *,
    method: Literal[
        "ols", "cp_sweep", "pcr", "ridge", "pls", "lasso", "elastic_net", "stepwise", "best_subsets"
    ] = "ols",
    replicates: int = 1000,
    seed: int = 0,
    **options: Any,
) -> Risk:
    """Find the variance and the bias that a method's models would have, if the truth were known.

    The truth is ``y = a + X @ slopes + noise``, with independent normal noise. Absorbed factors
    take the place of ``a``, and their effects do not matter.

    ``"ols"``, ``"cp_sweep"``, ``"pcr"`` and ``"ridge"`` have closed forms. The other methods are
    simulated from a summary of ``X``, so the cost of a replicate does not depend on the number of
    rows.

    Args:
        X: The predictors, as an array or a frame. A formula such as ``"~ a + g"``, chunks of rows
            or the statistics from ``accumulate`` will also do. Any response in them is ignored.
        slopes: The true slopes, one for each predictor, or a mapping from the predictors' names.
        sigma2: The variance of the noise, for a row of weight 1.
        method: The name of the function whose models are assessed. For stepwise selection both
            ways, only the model where it ends is assessed.
        replicates: The number of simulated data sets.
        seed: The seed of the simulation.
        **options: The method's own keywords, such as ``max_size``, ``scale`` or ``penalties``; and
            ``data``, ``intercept``, ``names``, ``terms``, ``weights``, ``freq``, ``absorb``,
            ``missing`` and ``threads``, which ``DataOptions`` describes. Every replicate uses the
            same penalties.

    Returns:
        A ``Risk`` with an entry for each of the method's models. It has the mean squared error of
        the slopes (``mse``) and of the fitted values (``fit_mse``), each split into variance and
        squared bias.

    Examples:
        >>> import lmfast
        >>> import numpy as np
        >>> X = np.random.default_rng(0).standard_normal((50, 3))
        >>> risk = lmfast.estimator_mse(X, [1, 0.5, 0], 1.0, method="cp_sweep")
        >>> risk.fit_variance.round(1).tolist()
        [1.0, 2.0, 3.0, 4.0]
        >>> risk.fit_bias2.round(1).tolist()
        [74.5, 8.5, 0.0, 0.0]
    """
    check_choice("method", method, _RECIPES)
    variance = check_number("sigma2", sigma2, zero=True)
    replicates, seed = check_count("replicates", replicates, 2), check_count("seed", seed)
    own = () if method == "ols" else inspect.signature(_RECIPES[method]).parameters
    recipe = _RECIPES[method](**{name: options.pop(name) for name in own if name in options})
    problem, design = _read_design(X, options)
    truth = _Truth(problem, _read_slopes(slopes, design), variance)
    # A search by Cp estimates the noise as it would in use, unless no rows are left for that.
    make = recipes.Method(recipe, design, NoiseFrom(None if problem.df_resid else variance))
    if method in ("ols", "cp_sweep", "pcr", "ridge"):
        models = make(truth.data_set(truth.signal, 0), None)
        fields, note = _closed_form(truth, models), "In closed form."
    else:
        recipe.expect(1 + replicates)
        first = next(truth.replicates(1, seed))
        if isinstance(recipe, recipes.Lasso) and recipe.penalties is None:
            make = _on_a_grid(make, first)
        models = make(first, None)
        fields = _simulate(truth, make, models, replicates, seed)
        note = f"From {replicates:,} simulated data sets."
        if recipe.stopped:
            warn("time_limit stopped some searches, so this is not their risk.", SelectionWarning)
    no_penalties = np.full(len(fields["size"]), np.nan)
    fields["penalty"] = no_penalties if models.penalty is None else models.penalty
    if method == "ols":
        fields = {name: values[-1:] for name, values in fields.items()}
    return Risk({**fields, "names": labels(design.names)}, f"The error of {method}", note)
