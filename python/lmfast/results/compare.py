"""Compares methods by the models that they choose."""

from collections.abc import Mapping

import numpy as np

from lmfast.core.errors import check_number
from lmfast.data.design import labels
from lmfast.methods.noise import full_model_noise
from lmfast.methods.rules import STATISTICS, Rule
from lmfast.report.table import Table
from lmfast.results.choosing import NEED_RESIDUALS, judge
from lmfast.results.nested import same_effects, same_rows
from lmfast.results.path import ModelPath


def compare(
    paths: Mapping[str, ModelPath], rule: Rule = "search_cp", sigma2: float | None = None
) -> Table:
    """Each method's chosen model, under one common ``sigma2``. The table's ``.plot()`` draws
    the statistic that the rule used.

    Its columns are ``method``, ``size``, ``df``, ``rss``, ``cp``, ``search_df``, ``search_cp``,
    ``variance``, ``bias2`` and ``cv_mse``; and the rule's own statistic, if that is another, or
    ``cv_se`` if it is ``cv_mse``.

    Args:
        paths: By the names to show. They must be on the same rows, weights and response, and
            absorb the same factors.
        rule: As for ``ModelPath.select``.
        sigma2: Default: that of whichever path's rests on the largest model.
    """
    if not isinstance(paths, Mapping) or not all(
        isinstance(path, ModelPath) and path._keys is None for path in paths.values()
    ):
        raise TypeError(
            'paths must map names to single paths, as in {"ridge": lmfast.ridge(X, y)}.'
        )
    if not paths:
        raise ValueError("paths is empty.")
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
    given = {path._noise_from[0] for path in paths.values()} - {None}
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
    names += [rule] * (rule in NEED_RESIDUALS) + ["cv_se"] * (statistic == "cv_mse")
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
