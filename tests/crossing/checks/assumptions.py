"""The checks of a ``Fit``'s assumptions."""

import numpy as np

from crossing.agreement import agree
from crossing.reference import assumptions
from crossing.reference.rows import with_constant
from crossing.refusals import refused


def inflation(trial):
    table, terms = trial.result.vif(), trial.case.sample.design.terms
    for member in trial.fitted:
        agree("term", member.own_column(table, "term"), [term.name for term in terms])
        for t in {0, len(terms) - 1, *trial.dice.rng.integers(len(terms), size=2)}:
            df, vif = assumptions.inflation(member.rows, terms[t].columns)
            member.agree("the df of vif", member.own_column(table, "df")[t], df)
            member.agree("vif", member.own_column(table, "vif")[t], vif)


def design_matrix(trial):
    new = trial.new
    expected = with_constant(new.design.X, new.fits_intercept)
    expected = np.where(np.isnan(expected).any(axis=1, keepdims=True), np.nan, expected)
    matrix = trial.result.design_matrix(trial.arguments(new)[0], missing="drop")
    agree("design_matrix", matrix, expected, 1e-12, 1)


def residual_tests(trial):
    sample, lags = trial.case.sample, trial.dice.pick([1, 1, 3])
    X, y, keywords = trial.arguments(sample, "weights", "freq", "by", "absorb")
    if trial.case.batch == "windows":
        with refused(trial, "diagnostics of windows"):
            trial.result.residual_tests(X, y, **keywords)
        return
    table = trial.result.residual_tests(X, y, lags=lags, **keywords)
    for member in trial.fitted:
        own = [member.own_column(table, name) for name in ("statistic", "df", "pvalue")]
        expected, tolerance = _expected_tests(member, len(sample.absorbed), lags)
        for name, ours, theirs in zip(table["test"][:5], np.transpose(own), expected, strict=True):
            member.agree(name, ours[:2], theirs[:2], 1, tolerance)
            # A chi-square's tail is steep near 0.
            member.agree(f"the p-value of {name}", ours[2], theirs[2], 1, tolerance**0.5)


def _expected_tests(member, factors, lags):
    expected, fit = np.full((5, 3), np.nan), member.with_dummies
    if not (member.fit.rss and member.fit.df_resid):
        return expected, 0
    residuals = assumptions.Residuals(fit)
    is_series = len(np.unique(fit.rows.origin)) == fit.rows.n
    expected[1] = residuals.jarque_bera()
    if is_series:
        expected[0] = residuals.durbin_watson()
    if factors:
        expected[0, 2] = np.nan
    if factors < 2:
        expected[2], expected[4] = residuals.breusch_pagan(), residuals.reset()
        if is_series:
            expected[3] = residuals.breusch_godfrey(lags)
    return expected, 100 * member.tolerance / residuals.least_share
