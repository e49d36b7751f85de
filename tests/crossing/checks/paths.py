"""The outputs of a ``ModelPath``, and of its models."""

from dataclasses import replace

import numpy as np

import lmfast
from crossing.agreement import agree
from crossing.case import LEAST_SQUARES_PATHS, SEARCHES, SPARSE_PATHS
from crossing.checks.member import from_plain_rows
from crossing.checks.models import (
    FAINTEST,
    component_count,
    components_of,
    folds_refitted,
    given,
    models_of,
    net_options,
    some_model,
)
from crossing.reference import Borderline, crossval, methods
from crossing.reference.fit import Fit
from crossing.reference.path import RULES, choices, is_nested, statistics
from crossing.refusals import has_too_few_folds, is_validated, refused

_STATISTICS = ("size", "df", "penalty", "rss", "r2", "adj_r2", "aic", "bic", "gcv", "cp")
_STATISTICS += ("variance", "bias2", "ss_omitted", "step_fvalue", "step_pvalue", "cv_mse", "cv_se")
_STATISTICS += ("search_df", "search_cp")


def coef_scale(fit, coef):
    """Coefficients are judged by their shares of the fitted values."""
    lengths = np.where(fit.span.lengths > 0, fit.span.lengths, np.inf)
    return (fit.noise + abs(coef) @ fit.span.lengths)[..., None] / lengths * fit.span.condition


def path_statistics(trial):
    path, case, terms = trial.result, trial.case, trial.case.sample.design.terms
    for member in trial.fitted:
        fit, models = member.fit, models_of(trial, member)
        simulated = (path.search_df, path.variance) if case.function in SEARCHES else ()
        expected = statistics(fit, models, case.function, case.options, *simulated)
        if case.function == "pls":  # to repeat the last model is to take no step
            expected["step_fvalue"][1 + component_count(trial, member) :] = np.nan
        least = expected["rss"].min(where=expected["rss"] > 0, initial=np.inf)
        member.loosen(fit.tolerance_at(least**0.5))
        member.has(path, coef_scale(fit, expected["coef"]), coef=expected.pop("coef"))
        total, sigma2 = fit.noise**2 + expected["rss"].max(), expected["sigma2"]
        scales = dict.fromkeys(["r2", "r2_within", "adj_r2"], 1)
        scales |= dict.fromkeys(["loglik", "aic", "bic", "cp", "search_cp"], fit.nobs)
        scales |= {"bias2": total + fit.nobs * sigma2, "ss_omitted": total}
        scales |= {"step_fvalue": np.roll(expected["rss"], 1) / sigma2 if sigma2 else 0}
        # Near 1, a p-value moves with the root of F, which the reference gets by subtracting.
        scales["step_pvalue"] = 1 / np.fmax(1 - expected["step_pvalue"], 1e-6)
        for name, value in expected.items():
            member.has(path, scales.get(name, 0), **{name: value})
        if case.function in (*LEAST_SQUARES_PATHS, *SPARSE_PATHS):
            used = [_used(model, case.sample.fits_intercept) for model in models]
            names = [tuple(t.name for t in terms if set(t.columns) & set(some)) for some in used]
            assert list(path.terms) == names, f"The terms are {path.terms}, not {names}."
    assert path.optimal


def _used(model, intercept):
    return (
        np.flatnonzero(model.coef[intercept:]) if model.columns is None else sorted(model.columns)
    )


def penalties(trial):
    member, path, scale = trial.members[0], trial.result, given(trial, "scale")
    if "penalties" in trial.case.options:
        agree("penalty", member.own(path.penalty), trial.case.options["penalties"])
    elif trial.case.function == "ridge":
        grid, ends = member.own(path.penalty), methods.ridge_range(member.rows, **scale)
        if trial.case.batch is not None:  # the grid spans every member's
            ends = np.array([max(ends[0], grid[0]), min(ends[1], grid[-1])])
        if trial.case.batch is None or member.own(path.size).any():
            member.agree("the range of penalties", grid[[0, -1]], ends)
        agree("whether the penalties fall", np.diff(grid) < 0, [True] * 99)
    elif trial.case.function == "elastic_net":
        member.agree("penalty", path.penalty, methods.net_grid(member.rows, **net_options(trial)))
    else:  # every knot: from nothing to the penalty 0, and straight in between
        assert (path.size[0], path.penalty[-1]) == (0, 0)
        halfway = ((values[1:] + values[:-1]) / 2 for values in (path.penalty, path.coef))
        methods.elastic_net(member.rows, *halfway, **net_options(trial))


def cross_validation(trial):
    case, path = trial.case, trial.result
    for member in trial.fitted:
        models, rows = models_of(trial, member), member.rows
        if not is_validated(case) or has_too_few_folds(case, rows):
            nothing = np.full(len(models), np.nan)
            member.has(path, cv_mse=nothing, cv_se=nothing)
            continue
        weights, sums, tolerance = [], [], member.tolerance
        for training, held, errors, factor in folds_refitted(trial, member):
            tolerance = np.maximum(tolerance, Fit(training).tolerance * factor)
            weights.append(held.w.sum())
            sums.append(np.sum(np.square(errors), axis=1))
        mse, se = crossval.summarise(weights, sums)
        scale = mse + member.fit.noise**2 / rows.w.sum()
        member.agree("cv_mse", member.own(path.cv_mse), mse, scale, 100 * tolerance)
        member.agree("cv_se²", member.own(path.cv_se) ** 2, se**2, scale**2, 100 * tolerance)
        member.loosen(np.max(tolerance))


def path_tables(trial):
    path = trial.result
    long, wide = path.table(), path.table(wide=True)
    for name in _STATISTICS:
        agree(f"the table's {name}", long[name], getattr(path, name).ravel())
    for name in "rss", "cp":
        columns = [wide[f"{name}_{i}"] for i in range(path.rss.shape[-1])]
        agree(f"the wide table's {name}", np.transpose(columns), np.atleast_2d(getattr(path, name)))


def _allowed(member, path, rule):
    own = {name: member.own(getattr(path, name)) for name in (*_STATISTICS, "nobs", "sigma2")}
    spent = own["df"]
    if member.case.function == "pls":  # whose df may be only nominal
        spent = np.fmax(spent, member.own(path.df_raw))
        spent = np.minimum(np.maximum.accumulate(spent), member.fit.rank)
    return choices(own | {"spent": spent}, rule, member.fit)


def own_rule(case):
    """That by which the method chooses without folds."""
    is_charged = case.function in SEARCHES and case.options.get("direction") != "both"
    default = "search_cp" if is_charged else "cp"
    return case.options.get("rule") or case.options.get("best_by", default)


def rules(trial):
    case, path = trial.case, trial.result
    assert path.rule == ("cv" if is_validated(case) else own_rule(case))
    for rule in RULES:
        if rule.startswith("cv") and not is_validated(case):
            reason = "a rule without cv"
        elif rule == "f<1" and not is_nested(case.function, case.options):
            reason = "steps that are not nested"
        elif case.batch is None and -1 in (allowed := _allowed(trial.members[0], path, rule)):
            if len(allowed) > 1:
                continue
            has_noise = rule == "cp<=df" and not np.isnan(path.sigma2)
            reason = "no Cp under its df" if has_noise else "no model by the rule"
        else:
            chosen = path.select(None if rule == path.rule else rule)
            if case.options.get("joint"):
                assert len(set(chosen.index)) == 1, f"{rule} chooses several sizes."
                continue
            for member in trial.fitted:
                index, allowed = member.own(chosen.index), _allowed(member, path, rule)
                assert index in allowed, f"{rule} chooses model {index}, not one of {allowed}."
            continue
        with refused(trial, reason):
            path.select(rule)


def chosen_models(trial):
    path, model, expected = trial.result, some_model(trial), {}
    for member in trial.fitted:
        index, rss = member.own(model.index), member.own(path.rss)
        expected[member] = own = models_of(trial, member)[index]
        assert rss[index] <= rss[member.own(path.size) == own.size].min() * (1 + 1e-9)
        member.has(model, rss=rss[index], weights=1.0 * (np.arange(len(rss)) == index))
    check_model(trial, model, expected)


def check_model(trial, model, by_member):
    """Against the reference's model for each member."""
    path = trial.result
    X, _, keywords = trial.arguments(trial.new, "by", "absorb")
    predicted = model.predict(X, missing="drop", **keywords)
    shipped = model.predictor().predict(X, missing="drop", **keywords)
    agree("the model's table", model.table()["coef"], model.coef.ravel())
    for member, expected in by_member.items():
        fit, index = member.fit, member.own(model.index)
        member.has(
            model, size=expected.size, df=float(expected.df), penalty=float(expected.penalty)
        )
        member.has(model, scale := coef_scale(fit, expected.coef), coef=expected.coef)
        assert member.own(model.terms) == path.terms[index]

        (L, whole), coef = member.whole_design_of(trial.new), member.with_effects(expected.coef)
        mean, estimable = L @ coef * whole, np.ones(len(expected.coef), bool)
        if expected.columns is not None:
            places = member.rows.positions(expected.columns)
            estimable[places] = Fit(member.rows.only(expected.columns)).estimable
        if expected.columns is not None or member.rows.plain:
            columns, dummies = expected.columns or [], len(coef) - len(expected.coef)
            places = [*range(dummies), *(dummies + j for j in member.rows.positions(columns))]
            part = Fit(member.rows.only(columns).with_dummies())
            mean[~part.is_estimable(L[:, places])] = np.nan
            scale = coef_scale(member.with_dummies, coef)
        member.has(model, estimable=estimable)
        member.agree("Model.predict", member.own_rows(predicted), mean, abs(L) @ scale)
        if member.has_several_rows:
            # It does not see a gap in a column that it does not use.
            own = member.own_rows(shipped) * whole
            member.agree("the model's Predictor", own, mean, abs(L) @ scale)


def refits(trial):
    if trial.case.batch is not None:
        return
    (member,), model = trial.members, some_model(trial)
    if trial.case.function in ("pcr", "pls", "ridge"):
        with refused(trial, "a refit of shrunken columns"):
            model.refit()
        return
    columns = _used(models_of(trial, member)[model.index], member.rows.intercept)
    refit, fit = model.refit(), Fit(member.rows.only(columns))
    unit = np.eye(len(fit.coef))
    agree("the refit's names", refit.names, trial.result.names[member.rows.positions(columns)])
    member.has(refit, rss=fit.rss, df_resid=fit.df_resid)
    stderr = fit.stderr(unit) + 0 * fit.coef
    member.has(refit, fit.noise * fit.spreads(unit), coef=fit.coef, stderr=stderr)
    _formula(trial, model, fit)
    _refit_from_rows(trial, model, columns)


def _formula(trial, model, fit):
    case, (member,) = trial.case, trial.members
    is_whole = case.function in LEAST_SQUARES_PATHS and not member.rows.n_dropped
    if (
        is_whole
        and case.sample.spelling == "formula"
        and (case.form.named or not case.sample.absorbed)
    ):
        X, y, keywords = trial.arguments(case.sample, "weights", "freq")
        again = lmfast.ols(model.formula, y, data=X, missing="drop", **keywords)
        member.has(again, rss=fit.rss, df_resid=fit.df_resid)
        trial.reach("a model's formula")


def _refit_from_rows(trial, model, columns):
    case, (member,) = trial.case, trial.members
    if "cv" in case.sample.sides and case.form.delivery != "memory" and not case.form.named:
        return  # the path has not kept which rows had no fold
    X, y, keywords = trial.arguments(case.sample, "weights", "freq", "absorb")
    rows = replace(member.rows.only(columns), labels=member.rows.labels[:, :0])  # not the folds
    refit, fit = model.refit(X, y, cov="HC1", **keywords), Fit(rows, "HC1")
    member.has(refit, rss=fit.rss, df_resid=fit.df_resid)
    unit = np.eye(len(fit.coef))
    member.has(refit, fit.noise * fit.spreads(unit), stderr=fit.stderr(unit) + 0 * fit.coef)
    trial.reach("a refit from the rows")


def comparison(trial):
    """Beside a sweep of the plain rows, under a common noise variance."""
    if trial.case.batch is not None:
        return
    (member,), sigma2 = trial.members, 0.9
    rows = member.rows
    sweep = from_plain_rows(lmfast.cp_sweep, rows, trial.case.form)
    paths = {"this": trial.result, "sweep": sweep}
    # What a search spends at this variance is shown only for the model that is chosen.
    searched = trial.case.function in SEARCHES
    table = lmfast.compare(paths, sigma2=sigma2, **{"rule": "cp"} if searched else {})
    agree("the methods", table["method"], list(paths))
    models = models_of(trial, member)
    shown = [np.full(len(models), table[name][0]) for name in ("search_df", "variance") * searched]
    expected = statistics(member.fit, models, trial.case.function, {"sigma2": sigma2}, *shown)
    expected |= {"nobs": rows.n, "cv_mse": trial.result.cv_mse}
    expected["spent"] = np.array([model.effective_df or model.df for model in models])
    if len(allowed := choices(expected, "cp", member.fit)) > 1:
        raise Borderline("models tie in Cp")
    (index,) = allowed
    for name in "size", "df", "rss", "cp", "search_df", "search_cp", "variance", "bias2", "cv_mse":
        member.agree(f"the compared {name}", table[name][0], expected[name][index], rows.n)


def components(trial):
    if trial.case.batch is not None:
        for member in trial.fitted:
            found = components_of(trial, member.rows)
            sure = np.sum(found.sensitivity < 1 / FAINTEST)
            tolerance = member.fit.tolerance * found.sensitivity[:sure].max(initial=1)
            weights = abs(member.own(trial.result.x_weights)[:, :sure])
            member.agree("x_weights", weights, abs(found.weights[:, :sure]), 1, tolerance)
        return
    (member,), path = trial.members, trial.result
    found = components_of(trial, member.rows)
    sure = np.sum(found.sensitivity < 1 / FAINTEST)
    tolerance = member.fit.tolerance * found.sensitivity[:sure].max(initial=1)
    largest = abs(path.x_weights[:, :sure]).max(axis=0, initial=0)
    agree("the largest weights", path.x_weights[:, :sure].max(axis=0, initial=0), largest, 1e-9)
    signs = np.sign(np.sum(found.weights[:, :sure] * path.x_weights[:, :sure], axis=0))

    L, whole = member.whole_design_of(trial.new)
    if member.rows.plain:
        effects = Fit(member.rows.only([]).with_dummies())
        D, L = np.hsplit(L, [len(effects.coef)])
        L = L - D @ effects.span.solve(member.rows.weighted(member.rows.plain.X))
        whole = np.where(effects.is_estimable(D), whole, np.nan)
    Z = (L[:, member.rows.intercept :] - found.problem.centre) * found.problem.scales
    X, _, keywords = trial.arguments(trial.new, "absorb")
    scores = path.transform(X, missing="drop", **keywords)
    for name, actual, expected in (
        ("x_weights", path.x_weights, found.weights),
        ("x_loadings", path.x_loadings, found.loadings),
        ("transform", scores, Z @ found.rotations * whole[:, None]),
    ):
        expected = expected[:, :sure] * signs
        scale = 1 + np.nanmax(abs(expected), initial=0)
        member.agree(name, actual[:, :sure], expected, scale, tolerance)
    member.agree("x_explained", path.x_explained[:sure], found.explained[:sure], 1, tolerance)
    if trial.case.function == "pls":
        member.agree("vip", path.vip[: 1 + sure], found.vip[: 1 + sure], 1, tolerance)
