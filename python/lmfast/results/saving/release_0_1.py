"""Pickles from release 0.1.0 hold objects' attributes as they were then."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lmfast.core.errors import warn
from lmfast.core.frozen import lazy, seal
from lmfast.core.moments import ABSORBED, Moments
from lmfast.core.numerics import FloatArray, PerMember, norm
from lmfast.core.problem import Problem
from lmfast.methods.components import Components
from lmfast.methods.lasso import Lasso
from lmfast.methods.models import Models, Sweep
from lmfast.methods.noise import NoiseFrom
from lmfast.methods.recipes import BestSubsets, CpSweep, Pcr, Pls, Procedure, Recipe, Stepwise
from lmfast.methods.robust import FLOOR_OF_SQUARES, Cov, Robust
from lmfast.methods.subsets import Subsets
from lmfast.results.estimates import Estimates
from lmfast.results.fit import Fit
from lmfast.results.path import ModelPath
from lmfast.results.risk import FIT_PARTS, Risk
from lmfast.results.stats import SufficientStats

State = dict[str, Any]

_NEW_ATTRIBUTES = {
    "source": "centred",
    "factor": "moments",
    "_factor": "_moments",
    "choice": "terms",
}
# After so many columns, or after an aliased one, rounding decided the signs of a triangle's rows.
_SURE_SIGNS = 64


class _Robust(NamedTuple):
    """It has no blind directions, and holds each root with its member's own signs."""

    kind: Cov
    root: FloatArray
    df: PerMember
    lags: PerMember

    def upgraded(self, problem: Problem) -> Robust:
        size, shape = problem.coordinates.shape[-1], problem.moments.shape
        signs = _signs_of_a_response(problem) if problem.moments.shared else problem.orientation
        root = signs[..., None] * self.root[..., :size, :size]
        floor = np.where(np.isnan(root).any(axis=(-1, -2)), np.nan, FLOOR_OF_SQUARES)[()]
        meat, blind = np.zeros((*shape, size, size)), np.zeros((*shape, size, 0))
        return Robust(self.kind, meat, np.nan_to_num(root), blind, self.df, self.lags, floor)


def _signs_of_a_response(problem: Problem) -> FloatArray:
    """Each response of a batch had a triangle of its own, which was not stored."""
    kept = problem.kept()
    if len(kept) <= _SURE_SIGNS and np.array_equal(kept, np.arange(len(kept))):
        return problem.member(0).orientation
    if np.any(problem.df_resid):
        warn(
            "The robust errors of this batch of responses are NaN. lmfast 0.1.0 had them wrong, "
            "and did not store enough to correct them, so fit it again.",
            UserWarning,
        )
    return problem.orientation * np.nan


def _procedure_of(models: Models, names: tuple[str, ...], rule: str) -> Procedure | None:
    """A path did not keep its method's options, but most show in its models."""
    if isinstance(models, Components):
        size, scale = int(models.size[-1]), not np.isin(models.scales, (0, 1)).all()
        return Procedure(Pcr(size, scale) if models.fixed_order else Pls(size, scale), 0)
    if isinstance(models, Subsets):
        terms = models.terms
        forced, max_size = terms.columns_of(terms.forced), int(terms.max_size)
    elif isinstance(models, Sweep):
        forced, max_size = models.order[: models.size[0]], int(models.size[-1])
    else:
        return None
    force = [names[j] for j in forced]
    scored: Any = rule if rule in ("aic", "bic", "gcv", "adj_r2") else "cp"
    recipe: Recipe
    if models.fixed_order:
        recipe = CpSweep(max_size)
    elif models.title == "Best subsets":
        recipe = BestSubsets(max_size, force=force, best_by=scored if models.by_rank else None)
    else:
        direction = "both" if models.ends_in_choice else models.title.split()[0].lower()
        recipe = Stepwise(max_size, force, direction, rule=scored)
    return Procedure(recipe, 0)


# Each of these takes an object's attributes of that time, and brings them up to date.


def _upgrade_moments(state: State) -> None:
    state["data"] = np.insert(state["data"], ABSORBED, 0, axis=0)


def _upgrade_fit(state: State) -> None:
    if state.get("_robust") is not None:
        for name in [name for name in state if isinstance(getattr(Fit, name, None), lazy)]:
            del state[name]
        state["_robust"] = state["_robust"].upgraded(state["_problem"])


def _upgrade_estimates(state: State) -> None:
    state |= {"n_tests": None, "column": None, "response": None, "terms": None}
    reworded = "The p-values are not adjusted", "The column 'pvalue' is not adjusted"
    state["_notes"] = [note.replace(*reworded) for note in state["_notes"]]


def _upgrade_path(state: State) -> None:
    for name in "variance", "bias2":
        state.pop(name, None)
    state["_noise_from"] = NoiseFrom(*state["_noise_from"])
    names = state["_stats"]._design.names
    state["_procedure"] = _procedure_of(state["_models"], names, state["rule"])


def _upgrade_lasso(state: State) -> None:
    inside = norm(state["y"] - state["slopes"] @ state["matrix"].T)
    state["residual"] = state["problem"].without_rounding(np.hypot(inside, state["floor"]))


def _upgrade_risk(state: State) -> None:
    state |= {name: np.full_like(state["fit_mse"], np.nan) for name in FIT_PARTS}


_UPGRADES: dict[type, Callable[[State], None] | None] = {
    Moments: _upgrade_moments,
    Fit: _upgrade_fit,
    Estimates: _upgrade_estimates,
    ModelPath: _upgrade_path,
    Lasso: _upgrade_lasso,
    Risk: _upgrade_risk,
    # Only the names of their attributes have changed.
    Problem: None,
    Subsets: None,
    SufficientStats: None,
}


def upgrading(successor: type) -> type:
    """A class whose objects become the successor's when they are given their state."""

    def set_state(instance: object, old: Any) -> None:
        old = old[1] if isinstance(old, tuple) else old  # of a class that had slots
        state = {_NEW_ATTRIBUTES.get(name, name): value for name, value in old.items()}
        if upgrade := _UPGRADES[successor]:
            upgrade(state)
        object.__setattr__(instance, "__class__", successor)
        vars(instance).update({name: seal(value) for name, value in state.items()})

    if successor is Robust:
        return _Robust
    if successor not in _UPGRADES:
        return successor
    return type(successor.__name__, (successor,), {"__setstate__": set_state})
