"""Asks the reference for the models of a trial's method."""

import functools
from typing import Any, NamedTuple

import numpy as np

import lmfast
from crossing.case import SPARSE_PATHS
from crossing.reference import crossval, methods
from crossing.reference.rows import Rows
from crossing.reference.searches import Search
from crossing.refusals import folds_of

# A component that follows a smaller share of the first one's gradient has too few digits to check.
FAINTEST = 1e-5


def given(trial, *names):
    return {name: trial.case.options[name] for name in names if name in trial.case.options}


def components_of(trial, rows):
    if trial.case.options.get("joint"):
        Y = trial.case.sample.Y[rows.origin]
        return methods.joint_pls(rows, Y, **given(trial, "scale", "max_size"))
    return getattr(methods, trial.case.function)(rows, **given(trial, "scale", "max_size"))


def models_on(trial, member, rows, sparse_coef=None):
    """The models of any of a member's rows, and a factor for their tolerance: one for all, or one
    for each."""
    function, terms = trial.case.function, trial.case.sample.design.terms
    match function:
        case "cp_sweep":
            return methods.cp_sweep(rows, terms, **given(trial, "max_size")), 1
        case "pcr":
            found = components_of(trial, rows)
            return found.models(), 1 + 1e-3 * found.sensitivity.max(initial=0)
        case "pls":
            return components_of(trial, rows).models(), 1
        case "ridge":
            whole = member.rows if trial.case.options.get("cv") == "loo" else None
            options = given(trial, "scale") | {"scaled_by": whole}
            return methods.ridge(rows, member.own(trial.result.penalty), **options), 1
        case "lasso" | "elastic_net":
            return _certified_net(trial, rows, sparse_coef)
    search = Search(rows, terms, **given(trial, "force", "max_size", "sigma2"))
    options = given(trial, "direction", "rule", "keep", "best_by", "min_size", "start")
    return getattr(search, function)(**options), 1


def net_options(trial):
    default = 1 if trial.case.function == "lasso" else 0.5
    return {"l1_ratio": default} | given(trial, "l1_ratio", "scale")


def _certified_net(trial, rows, coef):
    """The reference has no solver of its own. It proves lmfast's answer optimal, or fails."""
    penalties, solve = trial.result.penalty, getattr(lmfast, trial.case.function)
    if coef is None:
        data = {"weights": rows.w, "intercept": rows.intercept} | given(trial, "l1_ratio", "scale")
        coef = solve(rows.predictors, rows.y, penalties=penalties, **data).coef
    models, unique = methods.elastic_net(rows, penalties, coef, **net_options(trial))
    return models, np.where(unique, 1, np.inf)


@functools.lru_cache(maxsize=8)
def models_of(trial, member):
    """Those that a member's path should have."""
    models, factor = models_on(trial, member, member.rows, trial.result.coef)
    if trial.case.function == "pcr":
        member.loosen(member.tolerance * factor)
    elif trial.case.function == "pls":
        models = _as_pls_counts(trial, member, models)
    else:
        return models
    # In a batch, one with fewer components than the others repeats its last model.
    sizes = member.own(trial.result.size) if trial.case.batch else []
    return models + [models[-1]._replace(size=size) for size in sizes[len(models) :]]


def component_count(trial, member):
    return np.count_nonzero(member.own(trial.result.x_weights).any(axis=0))


def _as_pls_counts(trial, member, models):
    """PLS may stop wherever it has reached least squares, and has its own degrees of freedom."""
    count, found = 1 + component_count(trial, member), components_of(trial, member.rows)
    raw, joint = member.own(trial.result.df_raw)[:count], trial.case.options.get("joint")
    most = min(found.problem.rank, trial.case.options.get("max_size", np.inf))
    assert np.sum(found.sensitivity < 1e9) < count <= 1 + most, "PLS stops in the wrong place."
    if found.problem.rank <= 16 and not joint:  # the reference fits again for each direction
        sure = 1 + np.sum(found.sensitivity < 1 / FAINTEST)
        member.agree("df_raw", raw[:sure], methods.pls_traces(found)[:sure], 1, 1e-6)
    nominal = np.arange(count) + float(member.rows.fixed_df)
    effective = np.minimum(np.maximum.accumulate(np.fmax(raw, nominal)), member.fit.rank)
    df = nominal if trial.case.options.get("df_method") == "nominal" else effective
    return [
        model._replace(size=size, df=df[size], noise_df=df[size], effective_df=effective[size])
        for size, model in enumerate(crossval.by_position(df, models))
    ]


def some_model(trial):
    sizes = np.atleast_2d(trial.result.size).max(axis=0)
    return trial.result.at(int(trial.dice.pick(sizes[:1000])))


class Fold(NamedTuple):
    training: Rows
    held: Rows
    errors: np.ndarray  # weighted, of each of the path's models on each held-out row
    factor: Any  # for their tolerance, as from ``models_on``


@functools.lru_cache(maxsize=8)
def folds_refitted(trial, member):
    """The reference's path, made again without each fold in turn."""
    case, models, terms = trial.case, models_of(trial, member), trial.case.sample.design.terms
    by_rank = case.function in ("ridge", *SPARSE_PATHS) or "best_by" in case.options
    nested = case.function in ("cp_sweep", "stepwise") and case.options.get("direction") != "both"
    match = crossval.by_position if by_rank else crossval.by_size
    folds = []
    for training, held in crossval.splits(member.rows, folds_of(case, member.rows)):
        others, factor = models_on(trial, member, training)
        largest = others[-1] if nested else None
        errors = [
            crossval.held_out_errors(model, training, held, member.fit.centered, terms, largest)
            for model in match(models, others)
        ]
        folds.append(Fold(training, held, np.array(errors), factor))
    return folds
