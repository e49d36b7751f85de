"""A model's held-out predictions, scores and distances."""

import numpy as np

from crossing.agreement import agree
from crossing.checks.models import FAINTEST, components_of, folds_refitted, some_model
from crossing.refusals import has_too_few_folds, is_validated, refused


def held_out(trial):
    """After ``cross_validation``, which sets the tolerance."""
    case, model = trial.case, some_model(trial)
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
            index = member.own(model.index)
            for _, held, errors, factor in folds_refitted(trial, member):
                expected[held.origin] = held.y - errors[index] / np.sqrt(held.w)
                if np.isinf(np.broadcast_to(factor, len(errors))[index]):  # not the only optimum
                    tolerance[held.origin] = np.inf
        scale = np.nanmax(abs(expected), initial=0) + abs(rows.y).max()
        member.agree("held_out", own, expected, scale, tolerance)


def distances(trial):
    if trial.case.batch is not None:
        return
    (member,), path, model = trial.members, trial.result, some_model(trial)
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
