"""What all results share; statistics, screening, risks, and the scikit-learn estimators."""

import functools

import numpy as np
from optional_polars import HAS_POLARS

import lmfast
import lmfast.sklearn
from crossing.agreement import agree
from crossing.case import SEARCHES
from crossing.checks.fits import check_estimates
from crossing.reference import absorbed, methods
from crossing.reference.risk import closed_form
from crossing.refusals import folds_of, is_validated


def counts_and_keys(trial):
    case, result, sample = trial.case, trial.result, trial.case.sample
    intercept = ["Intercept"] * (sample.fits_intercept and case.function != "accumulate")
    agree("names", result.names, intercept + sample.design.names)
    for member in trial.members:
        agree("nobs", member.own(result.nobs), member.rows.n)
        agree("n_dropped", member.own(result.n_dropped), member.rows.n_dropped)
        agree("df_absorbed", member.own(result.df_absorbed), member.rows.df_absorbed)
        singletons = absorbed.singletons(member.rows.levels).sum()
        agree("n_singletons", member.own(result.n_singletons), singletons)
        if case.function != "accumulate":
            agree("status", member.own(result.status), member.status)
        if case.function != "accumulate" and not member.rows.n:
            for name in "coef", "rss", "r2", "aic":
                assert np.isnan(member.own(getattr(result, name))).all(), f"An empty {name}."

    if case.batch is None:
        assert result.keys is None
        return
    keys = np.array(sample.responses) if sample.many else np.arange(len(sample))
    if case.batch == "windows" and sample.many:
        rows = np.repeat(np.arange(len(sample)), len(keys))
        keys = np.rec.fromarrays([rows, np.tile(keys, len(sample))])
    if case.batch in ("groups", "pairs"):
        groups = np.repeat(case.groups, len(sample.responses))
        keys, *others = (part.data for part in case.form.key_parts(groups))
        others += [np.tile(sample.responses, len(case.groups))] * sample.many
        keys = np.rec.fromarrays([keys, *others]) if others else keys
    assert len(result) == len(keys)
    assert result.keys.astype(keys.dtype).tolist() == keys.tolist(), f"The keys are {result.keys}."
    for member in trial.members:
        assert result.get(keys.tolist()[member.index]).nobs == member.rows.n


def printouts(trial):
    if trial.case.count < 1000 and trial.dice.chance(0.3):
        assert repr(trial.result)
        table = trial.result.table()
        assert list(table.to_pandas()) == list(table)
        assert not HAS_POLARS or table.to_polars().columns == list(table)
        indexed = trial.result.to_pandas()
        assert [*filter(None, indexed.index.names), *indexed] == list(table)
        if len(indexed) < 100:
            assert trial.result.to_markdown().count("\n|") == 2 + len(indexed) or indexed.empty
            assert table.to_latex().count("\\\\\n") > len(indexed)


def moments(trial):
    """Of the statistics, and of a subset of their columns."""
    p = len(trial.result.names)
    picks = trial.dice.rng.permutation(p)[: trial.dice.between(1, p)].tolist()
    for stats, columns in (trial.result, range(p)), (trial.result.subset(picks), picks):
        agree("names", stats.names, trial.result.names[columns])
        for member in trial.fitted:
            rows = member.rows
            values, plain = (
                np.column_stack([one.predictors[:, columns], one.y])
                for one in (rows, rows.plain or rows)
            )
            means, sizes = rows.mean(plain), rows.mean(plain**2) ** 0.5
            constant = np.ptp(values, axis=0) == 0
            deviations = rows.weighted(values - rows.mean(values)) * ~constant
            products = deviations.T @ deviations
            lengths, scales = np.diag(products) ** 0.5, np.outer(sizes, sizes) * rows.w.sum()
            for name, value, scale in (
                ("mean_x", means[:-1], sizes[:-1]),
                ("mean_y", means[-1], sizes[-1]),
                ("sxx", products[:-1, :-1], scales[:-1, :-1]),
                ("sxy", products[:-1, -1], scales[:-1, -1]),
                ("syy", products[-1, -1], scales[-1, -1]),
                (
                    "corr",
                    products / np.outer(lengths, lengths),
                    scales / np.outer(lengths, lengths),
                ),
            ):
                member.agree(name, member.own(getattr(stats, name)), value, scale, 1e-12)
            member.agree("the table's mean", member.own_column(stats.table(), "mean"), means, sizes)


def screened_columns(trial):
    result = trial.result
    agree("names", result.names, trial.case.sample.design.names[-trial.case.tested :])
    for member in trial.members:
        agree("nobs", member.own(result.nobs), member.rows.n)
        agree("status", member.own(result.status), member.status)
    for member in trial.fitted:
        fit, last = member.fit, np.eye(len(member.fit.coef))[-1:]
        member.has(result, df=fit.df)
        coef, scale = fit.coef[-1], fit.noise * fit.spreads(last)[0]
        check_estimates(member, result, coef, fit.stderr(last)[0] + 0 * coef, fit.df, scale)


def screened_hits(trial):
    """With one of its own p-values as the threshold, a screen holds the pairs up to that one."""
    whole = trial.result
    pvalues = np.atleast_2d(whole.pvalues)
    ranked = np.sort(pvalues[pvalues > 1e-300])
    threshold = ranked[int(len(ranked) * trial.dice.rng.random() ** 4)] if len(ranked) else 0.05
    hits = trial.case.run(max_pvalue=threshold)
    agree("n_tests", hits.n_tests, np.isfinite(pvalues).sum())
    held = np.zeros(pvalues.shape, bool)
    held[hits.response, hits.column] = True
    assert held[pvalues <= threshold].all(), f"A hit at {threshold} is missing."
    assert (pvalues[held] <= threshold * 1.001).all(), f"A pair over {threshold} is held."
    agree("names", hits.names, whole.names[hits.column])
    for name in "nobs", "df", "status":
        agree(name, getattr(hits, name), np.atleast_2d(getattr(whole, name))[held])
    agree("tvalues", hits.tvalues, np.atleast_2d(whole.tvalues)[held], 1e-7, 1)


def risks(trial):
    (member,), risk, options = trial.members, trial.result, trial.case.options
    scale, terms = options.get("scale", True), trial.case.sample.design.terms
    method = {
        "ols": lambda rows: methods.cp_sweep(rows, terms)[-1:],
        "cp_sweep": functools.partial(methods.cp_sweep, terms=terms),
        "pcr": lambda rows: methods.pcr(rows, scale).models(),
        "ridge": functools.partial(methods.ridge, penalties=risk.penalty, scale=scale),
    }[options["method"]]
    member.has(risk, size=[model.size for model in method(member.rows)])
    expected = closed_form(member.fit, method, np.array(options["slopes"]), options["sigma2"])
    for name, values in expected.items():
        member.agree(name, getattr(risk, name), values, 1 + values.max(), 100 * member.tolerance)


def sklearn_estimator(trial):
    """From the plain rows, it must reach the result's model, which is known to be right."""
    case, result, options = trial.case, trial.result, dict(trial.case.options)
    beyond_it = {"cov", "keep", "best_by", "min_size", "sigma2_at", "df_method", "force", "start"}
    if (
        case.sample.absorbed
        or case.batch
        or case.sample.spelling != "columns"
        or options.keys() & beyond_it
    ):
        return
    (member,) = trial.members
    if case.function == "cp_sweep" or member.status != "ok" or member.tolerance > 1e-6:
        return
    rows, coef = member.rows, result.coef
    options = {k: v for k, v in options.items() if k not in ("missing", "cv", "seed")}
    names = {"ridge": "Ridge", "lasso": "Lasso", "elastic_net": "ElasticNet"}
    name = names.get(case.function, case.function.upper())
    if case.function in SEARCHES:
        name, options["search"] = "Subset", options.pop("direction", "best")
    if case.function != "ols":
        options["cv"] = folds_of(case, rows) if is_validated(case) else None
        if (case.function, case.options.get("cv")) == ("ridge", "loo"):  # which does not rescale
            options["cv"] = "loo"
        coef = result.select(options.get("rule")).coef
    estimator = getattr(lmfast.sklearn, f"{name}Regressor")(fit_intercept=rows.intercept, **options)
    estimator.fit(rows.predictors, rows.y, sample_weight=rows.w)
    scale = abs(rows.X) @ abs(coef) + abs(rows.y).max()
    member.agree(f"{name}Regressor", estimator.predict(rows.predictors), rows.X @ coef, scale)
    trial.reach(f"{name}Regressor")
