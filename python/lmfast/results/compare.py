"""Compares fits, or methods by the models that they choose."""

from collections.abc import Mapping
from typing import cast

import numpy as np

from lmfast.core.errors import check_number
from lmfast.data.design import labels
from lmfast.methods.noise import full_model_noise
from lmfast.methods.rules import NEED_RESIDUALS, STATISTICS, Rule
from lmfast.report.table import Table
from lmfast.results.choosing import judge
from lmfast.results.fit import Fit
from lmfast.results.matching import same_effects, same_rows
from lmfast.results.model import Model
from lmfast.results.path import ModelPath
from lmfast.results.side_by_side import side_by_side


def compare(
    paths: Mapping[str, Fit] | Mapping[str, ModelPath],
    rule: Rule | None = None,
    sigma2: float | None = None,
) -> Table:
    """Set fits side by side, or compare the models that several methods choose.

    Fits are printed as in a paper: a column for each, with coefficients over their standard
    errors, and then the number of rows, R², the covariance and any absorbed factors. The fits may
    have different rows and responses.

    Of paths, it takes the model that ``rule`` chooses from each, under one common ``sigma2``. The
    paths must be on the same rows, weights and response, and absorb the same factors. That
    table's ``plot()`` draws the statistic that the rule used.

    Args:
        paths: Single fits, or single paths, by the names to show.
        rule: For paths: any rule of ``ModelPath.select``. Default: ``"search_cp"``.
        sigma2: For paths: the variance of the noise. Default: the estimate of whichever path's
            rests on the largest model.

    Returns:
        For fits, a ``Table`` of ``term``, ``statistic`` and a column of numbers for each fit. Each
        term has the rows ``coef`` and ``stderr``, with NaN for a fit that lacks it. The rows
        ``nobs``, ``r2`` and ``adj_r2`` follow, and ``r2_within`` if any fit absorbs factors.

        For paths, a ``Table`` of ``method``, ``size``, ``df``, ``rss``, ``cp``, ``search_df``,
        ``search_cp``, ``variance``, ``bias2`` and ``cv_mse``. It adds the rule's own statistic if
        that is another, or ``cv_se`` if it is ``cv_mse``.

    Examples:
        >>> import lmfast
        >>> from statsmodels.datasets import grunfeld
        >>> firms = grunfeld.load_pandas().data
        >>> short = lmfast.ols("invest ~ value", data=firms)
        >>> long = lmfast.ols("invest ~ value + capital", data=firms)
        >>> table = lmfast.compare({"short": short, "long": long})
        >>> table["long"][table["statistic"] == "coef"].round(3).tolist()
        [-38.41, 0.115, 0.228]
    """
    _check_results(paths)
    fits = {name: fit for name, fit in paths.items() if isinstance(fit, Fit)}
    if not fits:
        rule = "search_cp" if rule is None else rule
        return _compare_paths(cast("Mapping[str, ModelPath]", paths), rule, sigma2)
    if len(fits) < len(paths):
        path = next(name for name in paths if name not in fits)
        raise TypeError(
            f"{next(iter(fits))!r} is a fit and {path!r} is a path, but compare takes only one "
            "kind at a time. To turn a path into a fit, use path.select().refit()."
        )
    if rule is not None or sigma2 is not None:
        raise TypeError("rule and sigma2 choose among a path's models. Leave them out for fits.")
    return side_by_side(fits)


def _check_results(results: object) -> None:
    if not isinstance(results, Mapping):
        raise TypeError(
            'compare takes a dict from names to single fits or single paths, as in {"a": fit_a, '
            f'"b": fit_b}}, not a {type(results).__name__}.'
        )
    if not results:
        raise ValueError("There is nothing to compare: the dict is empty.")
    for name, result in results.items():
        if not isinstance(result, Fit | ModelPath):
            advice = " Use its refit()." if isinstance(result, Model) else ""
            raise TypeError(
                f"compare takes lmfast's single fits or single paths, but {name!r} is of type "
                f"{type(result).__name__}.{advice}"
            )
        if result._keys is not None:
            raise TypeError(
                f"compare takes single fits or single paths, but {name!r} is a batch of "
                f"{len(result):,}. Pick one member with .get(key), or compare the members with "
                "dict(zip(batch.keys, batch))."
            )


def _compare_paths(paths: Mapping[str, ModelPath], rule: Rule, sigma2: float | None) -> Table:
    (first_name, first), *_ = paths.items()
    for name, path in paths.items():
        if not same_rows(first._stats._plain, path._stats._plain):
            raise ValueError(
                f"The paths {first_name!r} and {name!r} are on different rows, weights or "
                "responses."
            )
        if not same_effects(first._stats, path._stats):
            raise ValueError(
                f"The paths {first_name!r} and {name!r} absorb different factors. Absorb the same "
                "in all, or test the factors with f_test."
            )
    given = {path._noise_from.sigma2 for path in paths.values()} - {None}
    if sigma2 is None and len(given) > 1:
        raise ValueError("The paths were given different values of sigma2. Pass the one to use.")
    if sigma2 is None:
        noise = min(
            (path._noise for path in paths.values()),
            key=lambda noise: (np.isnan(noise.sigma), noise.df),
        )
    else:
        noise = full_model_noise(first._problem, check_number("sigma2", sigma2))
    common = [path._with_noise(noise) for path in paths.values()]
    chosen, weak = zip(*(judge(path, rule) for path in common), strict=True)
    common[np.argmin(chosen) if min(chosen) < 0 else np.argmax(weak)].select(rule)  # says why, once
    columns = {"method": labels([str(name) for name in paths])}
    names = ["size", "df", "rss", "cp", "search_df", "search_cp", "variance", "bias2", "cv_mse"]
    statistic = STATISTICS[rule]
    if rule in NEED_RESIDUALS:
        names.append(rule)
    elif statistic == "cv_mse":
        names.append("cv_se")
    for name in names:
        columns[name] = np.array(
            [getattr(path, name)[index] for path, index in zip(common, chosen, strict=True)]
        )
    notes = [
        f"Chosen by {rule}, with sigma2 = {common[0].sigma2:.4g}. "
        "search_cp charges for a search, which cp does not. The least of a path's many values is "
        "still a little too low, by any rule."
    ]
    return Table(columns, "Comparison of methods", notes, figure="comparison", statistic=statistic)
