"""The outputs of a ``Fit``."""

import itertools
from dataclasses import replace

import numpy as np

import lmfast
from crossing.agreement import agree
from crossing.checks.member import Member, from_plain_rows
from crossing.reference.fit import Fit, reach, scores, t_statistics
from crossing.refusals import refused


def _for_limits(member):
    """SciPy 1.12 finds the quantiles of t to only eight digits."""
    return member.tolerance + 1e-7


def check_estimates(member, result, coef, stderr, df, scale):
    """Of anything with t statistics. ``scale`` is the size of the noise in each estimate."""
    member.has(result, scale, coef=coef, stderr=stderr)
    tvalues, pvalues = t_statistics(coef, stderr, df)
    tolerance = member.tolerance * (1 + np.nan_to_num(scale / stderr, posinf=0))
    member.agree("tvalues", member.own(result.tvalues), tvalues, 1, tolerance)
    member.agree("pvalues", member.own(result.pvalues), pvalues, 1, tolerance)
    logs, underflows = member.own(result.log10_pvalues), pvalues < 1e-290
    member.agree("log10_pvalues", logs, np.where(underflows, logs, np.log10(pvalues)), 1, tolerance)
    assert np.all((logs > -np.inf) & (logs < -289), where=underflows)
    limits = np.stack([coef + sign * reach(stderr, df, 0.9) for sign in (-1, 1)], axis=-1)
    scale = np.expand_dims(10 * (scale + stderr), -1)
    member.agree("conf_int", member.own(result.conf_int(0.9)), limits, scale, _for_limits(member))


def _check_test(member, own, expected):
    """``own`` gives the member's value of each of an F test's attributes."""
    member.agree("df_num", own("df_num"), expected.df_num)
    member.agree("ss", own("ss"), expected.ss, member.fit.noise**2)
    for name in "fvalue", "pvalue":
        member.agree(name, own(name), getattr(expected, name), 1, 10 * expected.tolerance)


def _check_f_test(member, test, expected):
    _check_test(member, lambda name: member.own(getattr(test, name)), expected)
    member.has(test, df_den=expected.df_den)
    agree("reject", test.reject(0.2), test.pvalue < 0.2)


def coefficients(trial):
    result = trial.result
    for member in trial.fitted:
        fit, unit = member.fit, np.eye(len(result.names))
        member.has(result, rank=fit.span.rank, df_resid=fit.df_resid, aliased=fit.aliased)
        member.has(result, estimable=fit.estimable)
        scale, blank = fit.noise * fit.spreads(unit), np.where(fit.aliased, np.nan, 1)
        stderr = fit.stderr(unit) * blank
        check_estimates(member, result, fit.coef, stderr, fit.df, scale)
        root = fit.root(unit) * np.where(np.isnan(stderr), np.nan, 1)[:, None]
        vcov = root @ root.T + 0 * np.outer(stderr, stderr)
        member.has(result, np.outer(scale, scale), vcov=vcov)
        member.has(result, condition_number=fit.condition_number)
    if trial.case.batch is None:
        aliased = trial.members[0].fit.aliased.any()
        assert trial.warned.count(lmfast.RankWarning) == aliased, "The RankWarnings are wrong."
    with refused(trial, "a low level"):
        result.conf_int(0.05)


def sums_of_squares(trial):
    result = trial.result
    for member in trial.fitted:
        fit = member.fit
        member.has(result, centered=fit.centered, df_model=fit.df_model)
        member.has(result, rss=fit.rss, sigma2=fit.sigma2, tss=fit.tss)
        member.has(result, fit.tss, ss_reg=fit.tss - fit.rss)
        expected = scores(fit, fit.rss, fit.rank)
        member.has(result, fit.nobs, **expected)
        member.agree("multiple_r", member.own(result.multiple_r) ** 2, expected["r2"], 1)
        for name, value in ("fvalue", fit.overall.fvalue), ("f_pvalue", fit.overall.pvalue):
            actual = member.own(getattr(result, name))
            member.agree(name, actual, value, 1, 10 * fit.overall.tolerance)


def fit_tables(trial):
    fit, limits = trial.result, trial.result.conf_int()
    long, wide = fit.table(), fit.table(wide=True)
    columns = {"coef": fit.coef, "stderr": fit.stderr, "tvalue": fit.tvalues}
    columns |= {"pvalue": fit.pvalues, "estimable": fit.estimable}
    for name, values in (columns | {"lower": limits[..., 0], "upper": limits[..., 1]}).items():
        agree(f"the table's {name}", long[name], values.ravel())
    agree("the table's term", long["term"], np.tile(fit.names, trial.case.count))
    for j, term in enumerate(fit.names):
        for name in "coef", "stderr", "pvalue", "estimable":
            label = term if name == "coef" else f"{term}_{name}"
            agree(f"the wide table's {label}", wide[label], np.ravel(columns[name][..., j]))
    for name in "nobs", "status", "r2", "fvalue", "f_pvalue", "sigma2":
        agree(f"the wide table's {name}", wide[name], np.ravel(getattr(fit, name)))


def _as_text(row, names, rng):
    pattern = rng.choice(["{0:+.17e} {1}", "{0:+.17e}*`{1}`", "+ ({1}) * {0:.17e}"])
    return " ".join(pattern.format(row[j], names[j]) for j in np.flatnonzero(row))


def contrasts(trial):
    """Some are of a few coefficients, and some of all."""
    names, rng = trial.result.names, trial.dice.rng
    L = np.eye(min(3, len(names)), len(names))
    involved = rng.random(L.shape) < rng.choice([0.3, 1], (len(L), 1))
    L += np.triu(involved, 1) * rng.uniform(0.5, 2, L.shape) * rng.choice([-1, 1], L.shape)
    value = rng.standard_normal(len(L))
    by_name = [dict(zip(names, row, strict=True)) for row in L]
    sums = [_as_text(row, names, rng) for row in L]
    estimates = trial.result.contrast(trial.dice.pick([L, by_name, sums]))
    if rng.random() < 0.5:
        test = trial.result.test(L, value)
    else:
        test = trial.result.test(", ".join(map("{} = {:.17e}".format, sums, value)))
        trial.reach("a hypothesis as text")
    for member in trial.fitted:
        fit = member.fit
        coef = fit.values(L)
        scale = fit.noise * abs(L) @ fit.spreads(np.eye(len(names)))
        check_estimates(member, estimates, coef, fit.stderr(L) + 0 * coef, fit.df, scale)
        if np.isnan(coef).any():
            member.has(test, fvalue=np.nan)
        else:
            _check_f_test(member, test, fit.test_equal(L, value))
    with refused(trial, "a low level"):
        test.reject(0.95)


def tests_of_terms(trial):
    terms = trial.case.sample.design.terms
    picked = [terms[t] for t in np.unique(trial.dice.rng.integers(len(terms), size=2))]
    test = trial.result.test([term.name for term in picked])
    columns = [j for term in picked for j in term.columns]
    for member in trial.fitted:
        _check_f_test(member, test, member.fit.test_dropping(columns))


def analyses_of_variance(trial):
    sample, terms = trial.case.sample, trial.case.sample.design.terms
    pairs = itertools.permutations([term.variables for term in terms], 2)
    crossed = {name for low, high in pairs if low < high for name in high - low}
    for kind in (1, 2, 3) if crossed else [trial.dice.pick([1, 2, 3])]:
        delicate = kind == 3 and crossed
        uneven = any(not sample.factors[name].sums_to_zero for name in crossed & {*sample.factors})
        undefined = [member for member in trial.fitted if delicate and member.fit.aliased.any()]
        miscoded = delicate and (uneven or sample.spelling != "formula")
        if miscoded or (undefined and trial.case.batch is None):
            with refused(trial, "type 3"):
                trial.result.anova(kind)
            continue
        table = trial.result.anova(kind)
        for member in trial.fitted:
            _check_anova(trial, member, table, kind, member not in undefined)
        trial.reach(f"anova {kind}" + " with interactions" * bool(crossed))


def _check_anova(trial, member, table, kind, is_defined):
    terms = trial.case.sample.design.terms
    own = {name: member.own_column(table, name) for name in ("df", "ss", "ms", "fvalue", "pvalue")}
    agree("term", member.own_column(table, "term"), [*(term.name for term in terms), "Residual"])
    member.agree("the residual df", own["df"][-1], member.fit.df_resid)
    member.agree("the residual ss", own["ss"][-1], member.fit.rss)
    member.agree("ms", own["ms"], own["ss"] / np.where(own["df"], own["df"], np.nan))
    if not is_defined:
        tests = [own[name][:-1] for name in ("ss", "fvalue", "pvalue")]
        assert np.isnan(tests).all(), "A member answers what a single fit refuses."
        return
    for t in {0, len(terms) - 1, *trial.dice.rng.integers(len(terms), size=2)}:
        row = {name: column[t] for name, column in own.items()} | {"df_num": own["df"][t]}
        _check_test(member, row.get, member.fit.test_term(terms[t], terms, kind))


def _prediction_scale(fit, L):
    scale = fit.noise * abs(L) @ fit.spreads(np.eye(L.shape[1])) + fit.sigma2**0.5
    return np.nan_to_num(scale, nan=fit.noise) + abs(L) @ abs(fit.solution)


def predictions(trial):
    result, new = trial.result, trial.new
    X, y, keywords = trial.arguments(new, "by", "absorb")
    predicted = result.predict(X, missing="drop", **keywords)
    shipped = result.predictor().predict(X, missing="drop", **keywords)
    residuals = result.residuals(X, y, missing="drop", **keywords)

    # Columns that the fit's arguments named count here too.
    named = ["freq", "clusters", "clusters 2", "clusters 3"]
    named += ["weights"] * (not new.has_own_weights) + ["times"] * (trial.case.function == "ols")
    sides = [new.side(name) for name in named]
    remembered = trial.case.form.named and trial.case.form.delivery != "statistics"
    known = np.where(np.isnan(sides).any(axis=0) & remembered, np.nan, 1)

    for member in trial.fitted:
        fit, (L, whole), served = member.with_dummies, member.whole_design_of(new), member.served
        mean, y_values = fit.values(L) * whole, new.Y[served, trial.case.response(member.index)]
        scale = _prediction_scale(fit, L)
        member.agree("predict", member.own_rows(predicted), mean, scale)
        if member.has_several_rows:
            member.agree("Predictor", member.own_rows(shipped), mean, scale)
        member.agree(
            "residuals", member.own_rows(residuals), (y_values - mean) * known[served], scale
        )


def intervals(trial):
    new, kind = trial.new, trial.dice.pick(["prediction", "confidence"])
    X, _, keywords = trial.arguments(new, "by", "absorb")
    weights = trial.dice.rng.uniform(0.5, 2, new.side("weights").shape)
    keywords |= {"weights": weights, "missing": "drop"}
    if len(new.absorbed) > 1 or (new.absorbed and "cov" in trial.case.options):
        with refused(trial, "intervals without the effects' covariance"):
            trial.result.predict_interval(X, 0.8, kind, **keywords)
        return
    table = trial.result.predict_interval(X, 0.8, kind, **keywords)
    for member in trial.fitted:
        fit, (L, whole) = member.with_dummies, member.whole_design_of(new)
        mean, scale = fit.values(L) * whole, _prediction_scale(fit, L)
        own_weights = member.own_rows(weights) if new.has_own_weights else weights[member.served]
        noise = fit.sigma2 / own_weights * (kind == "prediction")
        stderr = np.sqrt(fit.stderr(L) ** 2 + noise) + 0 * mean
        half = reach(stderr, fit.df, 0.8)
        expected = {"mean": mean, "stderr": stderr, "lower": mean - half, "upper": mean + half}
        for name, values in expected.items():
            column = table[name]
            tolerance = _for_limits(member) if name in ("lower", "upper") else None
            column = column.reshape(-1, len(new)).T if trial.case.sample.many else column
            member.agree(
                f"the interval's {name}", member.own_rows(column), values, scale, tolerance
            )


def absorbed_effects(trial):
    """However they are shared among the factors, each row's add up to the dummies' part."""
    sample, form = trial.case.sample, trial.case.form
    count = len(sample.absorbed)
    names = [f"absorb_{f}" if form.named else "factor" + str(f) * (count > 1) for f in range(count)]
    for member in trial.fitted * bool(count):
        fit, total = trial.result[member.index] if trial.case.batch else trial.result, 0
        for name, codes in zip(names, member.rows.levels.T, strict=True):
            levels, places, nobs = np.unique(codes, return_inverse=True, return_counts=True)
            table, labels = fit.effects(name), form.labels(levels).data
            agree("level", table["level"].astype(labels.dtype), labels)
            agree("the levels' nobs", table["nobs"], nobs)
            total = total + table["effect"][places]
        dummies, p = member.with_dummies, len(sample.design.names)
        L = dummies.rows.X
        expected = L[:, :-p] @ dummies.solution[:-p]
        member.agree("the effects", total, expected, _prediction_scale(dummies, L).max())
    if count and trial.case.counted.any():
        unseen = replace(sample, sides=sample.sides | {"absorb": sample.sides["absorb"] + 1000})
        X, _, keywords = trial.arguments(unseen.take(trial.case.counted), "by", "absorb")
        with refused(trial, "a new level"):
            trial.result.predict(X, **keywords)


def diagnostics(trial):
    sample = trial.case.sample
    X, y, keywords = trial.arguments(sample, "weights", "freq", "by", "absorb")
    if trial.case.batch == "windows" or len(sample.absorbed) > 1:
        with refused(trial, "diagnostics of windows", "diagnostics with several factors"):
            trial.result.diagnostics(X, y, **keywords)
        return
    table = trial.result.diagnostics(X, y, **keywords)
    dfbetas = trial.result.dfbetas(X, y, **keywords).reshape(*sample.Y.T.shape, -1)
    columns = {name: column.reshape(sample.Y.T.shape) for name, column in table.items()}
    if sample.many:
        agree("response", columns.pop("response")[:, 0], sample.responses)
        agree("row", columns.pop("row")[-1], np.arange(len(sample)))
    gaps = np.isnan([sample.Y, *map(sample.by_cell, sample.sides)]).any(axis=0).T
    gaps |= np.isnan(sample.design.X).any(axis=1)
    assert np.isnan([*(column[gaps] for column in columns.values()), *dfbetas[gaps].T]).all()
    for member in trial.fitted:
        own = trial.case.response(member.index), member.served
        own_columns = {name: column[own] for name, column in columns.items()}
        _check_influence(trial, member, own_columns, dfbetas[own], sample.Y.T[own], gaps[own])


def _check_influence(trial, member, table, dfbetas, y, gaps):
    fit, rows = Fit(member.rows.with_dummies()), member.rows
    L, whole = member.whole_design_of(trial.case.sample)
    leverage = np.where(gaps, np.nan, 0) * whole
    fitted, leverage[rows.origin] = fit.values(L) + leverage, fit.leverage
    scale = fit.noise * abs(L) @ fit.spreads(np.eye(L.shape[1])) + abs(L) @ abs(fit.solution)
    member.agree("fitted", table["fitted"], fitted, scale)
    member.agree("residual", table["residual"], y - fitted, scale)
    member.agree("leverage", table["leverage"], leverage, 1)
    others = trial.dice.rng.integers(rows.n, size=2 if trial.case.batch is None else 1)
    for i in {fit.leverage.argmax(), *others} if rows.n > 1 else ():
        expected, changes, tolerance = fit.influence(i)
        for name, value in expected.items():
            size = scale[rows.origin[i]] if name == "loo_residual" else rows.n**0.5
            member.agree(name, table[name][rows.origin[i]], value, size, tolerance)
        changes = changes[-rows.X.shape[1] :]
        member.agree("dfbetas", dfbetas[rows.origin[i]], changes, rows.n**0.5, tolerance)


def nested_fits(trial):
    """``f_test``, against a fit of the first few columns from the plain rows."""
    if trial.case.batch is not None:
        return
    (member,), p = trial.members, len(trial.case.sample.design.names)
    size = trial.dice.between(not member.rows.intercept, p - 1)
    rows, expected = member.rows.only(range(size)), member.fit.test_dropping(range(size, p))
    small = from_plain_rows(lmfast.ols, rows, trial.case.form)
    pair = [small, trial.result][:: trial.dice.pick([1, -1])]
    if expected.df_num:
        _check_f_test(member, lmfast.f_test(*pair), expected)
    else:
        with refused(trial, "fits of one rank"):
            lmfast.f_test(*pair)


def forecasts(trial):
    """Each row that a window is the one before is predicted as by that window alone."""
    case, new, lag = trial.case, trial.new, trial.dice.pick([1, 1, 2, 5])
    X, m = trial.arguments(new)[0], new.Y.shape[1]
    predicted = trial.result.predict(X, lag=lag, missing="drop").reshape(-1, m)
    for member in trial.members:
        row, response = divmod(member.index, m)
        earlier = case.earlier(row, lag)
        source = None if earlier is None else Member(case, earlier * m + response)
        if source is None or source.status == "empty":
            assert np.isnan(predicted[row, response]), "A forecast has no window."
            continue
        L, whole = member.design_of(new)
        mean, scale = source.fit.values(L) * whole, _prediction_scale(source.fit, L)
        source.agree("the forecast", predicted[[row], response], mean, scale)


def last_residuals(trial):
    sample = trial.case.sample
    for member in trial.fitted:
        fit, (L, whole) = member.fit, member.design_of(sample)
        counts = sample.shares.flat[member.index]
        if counts == 0 and fit.aliased.any():  # the row need not obey the others' relations
            counts = np.nan
        y = sample.Y.flat[member.index]
        residual = y - L[0] @ fit.solution * whole[0] + 0 * counts
        scale = abs(L[0]) @ (abs(fit.solution) + fit.noise * fit.spreads(np.eye(L.shape[1])))
        member.has(trial.result, scale, last_residual=residual)
