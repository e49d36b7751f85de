"""What makes a choice honest: the charge for a search, tests after selection, and averages.

Two of them rest on random draws, and so are held to what is true whatever is drawn.
"""

import numpy as np
from numpy.linalg import norm

from crossing.agreement import agree
from crossing.case import LEAST_SQUARES_PATHS, SEARCHES, SPARSE_PATHS
from crossing.checks.models import models_of
from crossing.checks.paths import check_model
from crossing.reference.fit import Fit
from crossing.reference.path import is_nested
from crossing.refusals import refused


def charges(trial):
    path, options = trial.result, trial.case.options
    if trial.case.function not in SEARCHES:
        for member in trial.fitted:
            member.has(path, search_df_se=0 * member.own(path.df))
        return
    simulated = np.array([path.search_df, path.search_df_se, path.variance])
    agree("what is unknown", np.isnan(simulated), np.full(simulated.shape, np.isnan(path.sigma2)))
    if np.isnan(path.sigma2):
        return
    assert (simulated[1:] >= 0).all(), "A variance or a standard error is negative."
    (member,), sure = trial.members, _without_rivals(trial) | (path.sigma2 == 0)
    expected = np.array([path.df, 0 * path.df, path.df * path.sigma2])
    member.agree("what needs no search", simulated[:, sure], expected[:, sure])
    if trial.case.function == "best_subsets":
        rivals = 0 * path.size if "best_by" in options else path.size
        charge, leaders = path.search_df - path.df, np.searchsorted(rivals, rivals)
        member.agree("a runner-up's charge", charge, charge[leaders], 1)


def _without_rivals(trial):
    """Which models of a search would be the same for any response."""
    options, size, design = trial.case.options, trial.result.size, trial.case.sample.design
    # A path of no steps stands for wherever another response's would end.
    stayed = trial.case.function == "stepwise" and len(size) == 1
    if "best_by" in options or options.get("direction") == "both" or stayed:
        return np.zeros(len(size), bool)
    forced = sum(len(t.columns) for t in design.terms if t.name in options.get("force", ()))
    return (size == forced) | (size == len(design.names))


def averages(trial):
    path, case = trial.result, trial.case
    rule, df = trial.dice.pick([("search_cp", path.search_df), ("cp", path.df)])
    nested = is_nested(case.function, case.options)
    if not nested or (case.batch is None and np.isnan(path.sigma2)):
        with refused(trial, "no model by the rule" if nested else "an average of unnested models"):
            path.average(rule)
        return
    average, expected = path.average(rule), {}
    for member in trial.fitted:
        fit, models = member.fit, models_of(trial, member)
        weights, sigma2 = member.own(average.weights), member.own(path.sigma2)
        if np.isnan(sigma2):
            member.has(average, index=-1, rss=np.nan, df=np.nan, weights=weights * np.nan)
            continue
        assert weights.min() >= 0, f"The weights are {weights}."
        member.agree("the sum of the weights", weights.sum(), 1.0)
        coefs = np.array([model.coef for model in models])
        misses = fit.y - coefs @ fit.span.A.T
        residual, total = weights @ misses, norm(misses[0]) ** 2 + fit.noise**2
        # Cp is convex in the weights, so it is least if all the weight is where it rises least.
        gradient = misses @ residual + sigma2 * member.own(df)
        member.agree("Cp's gradient", weights @ gradient, gradient.min(), total + sigma2)
        largest = np.flatnonzero(weights)[-1]
        member.has(average, total, index=largest, rss=residual @ residual)
        mean_df = weights @ [model.df for model in models]
        expected[member] = models[largest]._replace(coef=weights @ coefs, df=mean_df)
    check_model(trial, average, expected)
    trial.reach(f"an average of {case.batch or 'one'}")


def _why_untestable(trial):
    case = trial.case
    if case.batch is not None:
        return "tests of a batch's choices"
    if case.function not in (*LEAST_SQUARES_PATHS, *SPARSE_PATHS):
        return "tests without chosen columns"
    if "sigma2_at" in case.options:
        return "tests by sigma2_at"
    full = trial.members[0].fit
    if "sigma2" not in case.options and (full.interpolates or full.df_resid < 2):
        return "tests without sigma2"
    return "tests of an exact fit" if not (full.rss or full.interpolates) else None


def tests_after_selection(trial):
    path, case = trial.result, trial.case
    if reason := _why_untestable(trial):
        with refused(trial, reason):
            path.select_and_test()
        return
    with refused(trial, "tests after folds"):
        path.select_and_test("cv")
    (member,), share = trial.members, trial.dice.pick([0.2, 0.5, 0.9])
    by_default = trial.dice.chance(0.3) and not member.fit.interpolates
    tested = path.select_and_test(None if by_default else "cp", share)

    rows, noise_df = member.rows, np.inf if "sigma2" in case.options else member.fit.df_resid
    columns = [case.sample.design.names.index(name) for name in tested.names[rows.intercept :]]
    agree("the tested names", tested.names, path.names[rows.positions(columns)])
    _check_choice(case, tested.terms, columns)
    fit = Fit(rows.only(columns))
    member.has(tested, nobs=rows.n, df=np.ceil(noise_df / 2))
    agree("what is not estimable", np.isnan(tested.coef), ~fit.estimable)

    # The mean of y is not split. The slopes lose the share that went to choosing.
    variances = np.where(fit.estimable, fit.spreads(np.eye(len(fit.coef))) ** 2, np.nan)
    of_mean = (np.arange(len(variances)) < rows.intercept) / rows.w.sum()
    spreads = np.sqrt(of_mean + (variances - of_mean) / (1 - share))
    sigma = np.nanmax(tested.stderr / spreads, initial=0)
    if "sigma2" in case.options:
        sigma = case.options["sigma2"] ** 0.5
    else:  # its sum of squares is part of the whole
        assert sigma**2 * tested.df <= path.sigma2 * noise_df * (1 + 1e-9)
    member.has(tested, stderr=sigma * spreads)
    if fit.estimable.all():
        # A normal vector is longer than the root of its dimension by 8 once in 10¹⁴ times.
        reach = sigma * (share / (1 - share)) ** 0.5 * (member.fit.span.rank**0.5 + 8)
        moved = fit.span.A @ (tested.coef - fit.coef)
        assert norm(moved) <= reach, "The estimates are too far from those of least squares."
        if rows.intercept:
            scale = norm(fit.y) + reach
            member.agree("the move in the mean", moved @ (rows.w / rows.w.sum()) ** 0.5, 0.0, scale)
    trial.reach(f"tests after {case.function}")


def _check_choice(case, names, columns):
    """That it is a model which the method could have chosen."""
    terms = case.sample.design.terms
    chosen = [term for term in terms if set(term.columns) & set(columns)]
    assert names == tuple(term.name for term in chosen), f"The tested terms are {names}."
    if case.function in SPARSE_PATHS:
        return
    agree("the tested columns", sorted(columns), [j for term in chosen for j in term.columns])
    assert case.options.get("min_size", 0) <= len(columns) <= case.options.get("max_size", np.inf)
    assert set(case.options.get("force", ())) <= set(names)
    if case.function == "cp_sweep":
        assert chosen == terms[: len(chosen)]
    else:
        assert all(low in chosen for t in chosen for low in terms if low.variables < t.variables)
