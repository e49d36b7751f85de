"""A model's held-out predictions, scores and distances."""

import numpy as np

from crossing.agreement import agree
from crossing.checks.models import FAINTEST, components_of, models_of, models_on
from crossing.reference import crossval
from crossing.refusals import folds_of, has_too_few_folds, is_validated, refused


def _some_model(trial):
    sizes = np.atleast_2d(trial.result.size).max(axis=0)
    return trial.result.at(int(trial.dice.pick(sizes[:1000])))


def held_out(trial):
    """After ``cross_validation``, which sets the tolerance."""
    case, model = trial.case, _some_model(trial)
    dealt_over_chunks = isinstance(case.options.get("cv"), int) and case.form.delivery != "memory"
    if not is_validated(case) or dealt_over_chunks:
        return
    X, y, keywords = trial.arguments(case.sample, "weights", "freq", "cv")
    if case.form.delivery == "memory":
        keywords.pop("cv", None)
    if case.sample.absorbed or case.batch in ("groups", "pairs"):
        with refused(trial, "held-out levels" if case.sample.absorbed else "held-out groups"):
            model.held_out(X, y, **keywords)
        return
    if case.count > 10:
        return
    values = model.held_out(X, y, **keywords)
    for member in trial.fitted:
        rows, own = member.rows, member.own_rows(values)
        expected, tolerance = np.full(len(own), np.nan), np.full(len(own), 100 * member.tolerance)
        if not has_too_few_folds(case, rows):
            for places, predictions, is_unique in _refitted(trial, member, member.own(model.index)):
                expected[places] = predictions
                if not is_unique:
                    tolerance[places] = np.inf
        scale = np.nanmax(abs(expected), initial=0) + abs(rows.y).max()
        member.agree("held_out", own, expected, scale, tolerance)


def _refitted(trial, member, index):
    case, rows, models = trial.case, member.rows, models_of(trial, member)
    by_rank = not np.isnan(models[0].penalty) or "best_by" in case.options
    nested = case.function in ("cp_sweep", "stepwise") and case.options.get("direction") != "both"
    match = crossval.by_position if by_rank else crossval.by_size
    for training, held in crossval.splits(rows, folds_of(case, rows)):
        others, factor = models_on(trial, member, training)
        is_unique = np.isfinite(np.broadcast_to(factor, len(models))[index])
        errors = crossval.held_out_errors(
            match(models, others)[index],
            training,
            held,
            member.fit.centered,
            case.sample.design.terms,
            others[-1] if nested else None,
        )
        yield held.origin, held.y - errors / np.sqrt(held.w), is_unique


def distances(trial):
    if trial.case.batch is not None:
        return
    (member,), path, model = trial.members, trial.result, _some_model(trial)
    rows, size = member.rows, model.size
    X, _, keywords = trial.arguments(trial.new, "absorb")
    scores = path.transform(X, missing="drop", **keywords)[:, :size]
    scale = np.nanmax(abs(scores), initial=0)
    agree("the model's scores", model.transform(X, missing="drop", **keywords), scores, 1e-9, scale)
    found = components_of(trial, rows)
    if not rows.intercept or rows.n < size + (2 if size == found.problem.rank else 8):
        with refused(trial, "limits from few rows" if rows.intercept else "uncentred distances"):
            model.distances(X, missing="drop")
        return
    if size > np.sum(found.sensitivity < 1 / FAINTEST) or len(rows.X.T) > 40:
        return
    table, (L, whole) = model.distances(X, missing="drop"), member.design_of(trial.new)
    Z = (L[:, 1:] - found.problem.centre) * found.problem.scales * whole[:, None]
    scores = Z @ found.rotations[:, :size]
    variances = np.sum(found.scores[:, :size] ** 2, axis=0) / rows.w.mean() / (rows.n - 1)
    t2 = np.sum(scores**2 / variances, axis=1) * whole
    q = np.sum((Z - scores @ found.loadings[:, :size].T) ** 2, axis=1) * whole
    tolerance = 10 * member.fit.tolerance * found.sensitivity[:size].max(initial=1)
    member.agree("t2", table["t2"], t2, 1 + np.nanmax(t2, initial=0), tolerance)
    member.agree("q", table["q"], q, q + np.sum(Z**2, axis=1), tolerance)
    beyond = (table["t2"] > table["t2_limit"]) | (table["q"] > table["q_limit"])
    agree("outlier", table["outlier"], beyond)
    assert np.isfinite(table["t2_limit"] + table["q_limit"]).all()
