"""Tests that hold after selection, by splitting the information in y (Rasines and Young 2023).

With w ~ N(0, γσ²I), y + w and y - w / γ are independent. The model is chosen on the first, which
has the share 1 / (1 + γ) of the information, and tested on the second.

One estimate of σ for both would link them: one that is too small lets more columns in, and then
makes them look significant. So the residual is split too, into two independent halves.
"""

import numpy as np

from lmfast.core.errors import check_number
from lmfast.core.numerics import IntArray, norm
from lmfast.core.problem import Problem
from lmfast.methods.models import Noise
from lmfast.methods.perturbation import Perturbations
from lmfast.methods.rank import status_of, warn_of_aliasing
from lmfast.methods.rules import NEED_FOLDS, Rule
from lmfast.results.choosing import choose
from lmfast.results.estimates import Estimates
from lmfast.results.path_statistics import PathStatistics


def _check(path: PathStatistics, rule: Rule | None) -> None:
    if path._keys is not None:
        raise ValueError(
            "The members of a batch choose different columns. Take one, as in "
            "paths[i].select_and_test()."
        )
    if not path._models.picks_columns:
        raise ValueError(
            f"select_and_test tests chosen columns, and {path._models.title.lower()} chooses none. "
            "Use best_subsets, stepwise, cp_sweep or lasso."
        )
    if rule in NEED_FOLDS:
        raise ValueError(
            "select_and_test chooses on the statistics, which hold no folds, so it cannot use "
            f"{rule!r}. Leave the rule out."
        )
    if path._noise_from.sigma2_at is not None:
        raise ValueError(
            "select_and_test needs a sigma2 that owes nothing to the choice of a model, so it "
            "cannot take sigma2_at. Leave that out, or give sigma2=."
        )
    noise = path._noise
    if np.isnan(noise.sigma) or noise.fallback or noise.df < 2:
        raise ValueError(
            "select_and_test needs sigma2, and the full model leaves too few degrees of freedom to "
            "estimate it. Give sigma2=; or choose with cv= on some rows, and call ols on the rest."
        )
    if path._problem.residual == 0 and not path._problem.interpolates:
        raise ValueError("The fit is exact, so there is no noise to test against. Use select().")


def _halves(noise: Noise, random: "np.random.Generator") -> tuple[float, float, float]:
    """Independent estimates of sigma, to choose by and to test by, and the second's df."""
    if noise.df == np.inf:
        return noise.sigma, noise.sigma, np.inf
    df = np.array([noise.df // 2, noise.df - noise.df // 2])
    squares = random.chisquare(df)
    choosing, testing = noise.sigma * np.sqrt(squares / squares.sum() * noise.df / df)
    return choosing, testing, df[1]


def _chosen_columns(
    path: PathStatistics, noisy: Problem, inflation: float, rule: Rule | None
) -> tuple[IntArray, tuple[str, ...], Rule]:
    """The columns, their terms and the rule, where the noise's variance is so many times larger."""
    method = path._method().at_noise(inflation)
    method = method if path.optimal else method.quickly()
    rule, models = rule or method.recipe.default_rule, method(noisy, None)
    again = PathStatistics(
        path._stats, models, rule, method.noise_from, None, path._reading, path._procedure
    )
    index = int(choose(again, rule))
    return models.used_at(index), again._terms_at(index), rule


def select_and_test(path: PathStatistics, rule: Rule | None, share: float) -> Estimates:
    share = check_number("share", share, below=1)
    _check(path, rule)
    sigma, gamma = path._noise.sigma, (1 - share) / share
    perturbations = Perturbations(path._problem, sigma, path._seed, purpose=1)
    choosing, testing, df = _halves(path._noise, perturbations.random)
    (noise,) = testing * gamma**0.5 * perturbations.draw(1)

    noisy = perturbations.with_noise(noise, choosing / sigma / share**0.5)
    columns, terms, rule = _chosen_columns(path, noisy, 1 / share, rule)
    tested = perturbations.with_noise(-noise / gamma, 1).subset(columns)
    design = path._stats._design.subset(columns.tolist())
    warn_of_aliasing(tested, design)

    # The mean of y plays no part in the choice, so all of its information is left.
    coordinates = tested.coef_coordinates
    spreads = np.hypot(coordinates[:, 0], norm(coordinates[:, 1:]) / (1 - share) ** 0.5)
    notes = [
        f"Chosen by {rule} on {100 * share:g}% of the information, and tested on the rest, so the "
        "tests and intervals hold. They are of the coefficients of the true mean's projection on "
        "these columns.",
        "sigma2 is as given." if df == np.inf else f"Noise sd {testing:.4g}, on {df:,.6g} df.",
        *path._stats._absorbed_notes(),
    ]
    return Estimates(
        None,
        f"{path._models.title}, tested after selection: {path._stats._subject}",
        notes,
        names=design.coef_names(tested.intercept),
        coef=np.where(tested.estimable, tested.coef, np.nan),
        stderr=np.where(tested.estimable, testing * spreads, np.nan),
        df=np.float64(df),
        nobs=path.nobs,
        status=status_of(tested),
        terms=terms,
    )
