"""The tables and notes of paths."""

import itertools
from typing import Any

import numpy as np

from lmfast.core.numerics import AnyArray, along
from lmfast.data.design import labels
from lmfast.methods.models import Sweep
from lmfast.methods.rules import NEED_RESIDUALS
from lmfast.report.table import Table
from lmfast.results.choosing import judge
from lmfast.results.path_statistics import PathStatistics
from lmfast.results.scores import UNCENTERED
from lmfast.results.tabulating import stacked, widened

_MOST_LISTED = 500
_STATISTICS = (
    "size",
    "df",
    "penalty",
    "rss",
    "r2",
    "adj_r2",
    "aic",
    "bic",
    "gcv",
    "cp",
    "search_df",
    "search_df_se",
    "search_cp",
    "variance",
    "bias2",
    "ss_omitted",
    "step_fvalue",
    "step_pvalue",
    "cv_mse",
    "cv_se",
    "cv_rmse",
)


def title_of(path: PathStatistics) -> str:
    return f"{path._models.title}: {path._stats._subject}"


def chosen_index(path: PathStatistics) -> int | None:
    """The place of the model that the path's own rule chooses, if it can choose."""
    try:
        index = int(judge(path, path.rule)[0])
    except ValueError:
        return None
    return index if index >= 0 else None


def _noise_note(path: PathStatistics) -> str:
    noise = path._noise
    if np.isnan(noise.sigma):
        return "Cp is not defined, since the full model is saturated. Pass sigma2= or cv=."
    source = "as given" if noise.df == np.inf else f"on {noise.df:,.6g} df"
    return f"sigma2 = {path.sigma2:.5g}, {source}" + (
        ", from a smaller model, since the full one is saturated." if noise.fallback else "."
    )


def _notes(path: PathStatistics) -> list[str]:
    if path._keys is not None:
        return [f"{len(path):,} paths.", *path._stats._absorbed_notes()]
    models, lines = path._models, [f"{path.nobs:,} rows. {_noise_note(path)}"]
    lines += path._stats._absorbed_notes() + path._stats._dropped_notes()
    if not path._spans_constant:
        lines.append(f"R-squared is {UNCENTERED}.")
    if path._errors is not None:
        lines.append(f"Cross-validation: {path._errors.folds}.")
    elif models.searched:
        lines.append("After a search, cp is optimistic; search_cp charges for the search.")
    if not path.optimal:
        lines.append("The search was stopped early, so these may not be the best subsets.")
    return lines


def _entering(path: PathStatistics) -> list[list[str]]:
    """On a path that takes columns in order, the terms that each model adds."""
    sweep, (names, places) = path._models, path._term_lookup
    assert isinstance(sweep, Sweep)
    steps = itertools.pairwise([0, *sweep.size])
    return [names[sorted(set(places[sweep.order[a:b]]))].tolist() for a, b in steps]


def _term_lists(path: PathStatistics) -> AnyArray:
    """Written out, the lists of a long nested path would grow with its square."""
    if not isinstance(path._models, Sweep) or len(path._models.order) <= _MOST_LISTED:
        return labels([", ".join(terms) for terms in path.terms])
    lists = (
        path._terms_at(index) if path._models.size[index] <= _MOST_LISTED else ["...", *added]
        for index, added in enumerate(_entering(path))
    )
    return labels([", ".join(terms) for terms in lists])


def path_table(path: PathStatistics) -> Table:
    columns: dict[str, Any] = {name: getattr(path, name) for name in _STATISTICS}
    if path._stats._effects is not None:
        columns["r2_within"] = path.r2_within
    if not path.optimal:
        columns["rss_bound"] = path.rss_bound
    if path._models.picks_columns:
        columns["terms"] = _term_lists(path)
    return Table(stacked(path._keys, columns), title_of(path), _notes(path))


def wide_path_table(path: PathStatistics) -> Table:
    overall = {name: getattr(path, name) for name in ("nobs", "status", "sigma2")}
    names = ["rss", "cp"] if path._errors is None else ["rss", "cp", "cv_mse"]
    parts = {f"{name}_{{}}": getattr(path, name) for name in names}
    columns = widened(path._keys, range(len(path._models.size)), parts, overall)
    return Table(columns, title_of(path), _notes(path))


def _changes(path: PathStatistics) -> list[str]:
    """What each model adds to the one before it, and drops from it."""
    if isinstance(path._models, Sweep):
        return [", ".join(f"+ {name}" for name in added) for added in _entering(path)]
    names, changes = path._term_lookup[0], []
    before = np.zeros(len(names), bool)
    for now in map(path._has_terms, range(len(path._models.size))):
        added = [f"+ {name}" for name in names[now & ~before]]
        dropped = [f"- {name}" for name in names[before & ~now]]
        changes.append(", ".join(added + dropped))
        before = now
    return changes


def shows_choices(path: PathStatistics) -> bool:
    """Whether the printout has only each member's chosen model, and not its grid of penalties."""
    return path._keys is not None and path._models.penalty is not None


def _printed_statistics(path: PathStatistics) -> list[str]:
    models, has_folds = path._models, path._errors is not None
    is_shown: dict[str, bool] = {
        "penalty": models.penalty is not None,
        "rss": True,
        "r2": True,
        "r2_within": path._stats._effects is not None,
        "cp": True,
        **{rule: path.rule == rule for rule in NEED_RESIDUALS},
        "search_df": path.rule == "search_cp",
        "search_cp": path.rule == "search_cp",
        "step_fvalue": models.nested,
        "step_pvalue": models.fixed_order,
        "cv_mse": has_folds,
        "cv_se": has_folds,
        "cv_rmse": has_folds and not models.picks_columns,  # terms need room
        "rss_bound": not path.optimal,
    }
    return ["size", "df", *(name for name, shown in is_shown.items() if shown)]


def summary(path: PathStatistics) -> Table:
    models = path._models
    columns: dict[str, Any] = {name: getattr(path, name) for name in _printed_statistics(path)}
    if models.picks_columns and (models.nested or models.penalty is not None):
        columns["change"] = labels(_changes(path))
    elif models.picks_columns:
        columns["terms"] = _term_lists(path)
    notes = _notes(path)
    if shows_choices(path):
        places = along(judge(path, path.rule)[0])
        columns = {
            name: np.where(places < 0, np.nan, np.take_along_axis(values, places, axis=-1))
            for name, values in columns.items()
            if name != "size"
        }
        notes.insert(0, f"Of each path's {len(models.size)} models, the one chosen by {path.rule}.")
    if path._keys is None and (index := chosen_index(path)) is not None:
        columns = {"": np.where(np.arange(len(path)) == index, "*", ""), **columns}
        notes.insert(0, f"* Chosen by {path.rule}: model {index}, of size {path.size[index]}.")
    return Table(stacked(path._keys, columns), title_of(path), notes)
