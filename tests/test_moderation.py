"""Moderated tests, against limma 3.54's answers (see against_r/limma.R) and under the null."""

from pathlib import Path

import numpy as np
import pytest
from helpers import copies
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import lmfast

LINES = (Path(__file__).parent / "saved" / "limma.tsv").read_text().splitlines()
R = {
    name: np.array(values.replace("NA", "nan").split(), float)
    for name, values in (line.split("\t") for line in LINES)
}
X, Y, W, GAPPY, ALIKE = (R[name].reshape(8, -1) for name in ("X", "Y", "W", "gappy", "alike"))
CASES = {
    "plain": lambda: lmfast.ols(X, Y).moderate(),
    "trend": lambda: lmfast.ols(X, Y).moderate(trend=True),
    "few": lambda: lmfast.ols(X, Y)[10:22].moderate(trend=True),
    "weights": lambda: lmfast.ols(X, Y, weights=W).moderate(),
    "weights_trend": lambda: lmfast.ols(X, Y, weights=W).moderate(trend=Y.mean(axis=0)),
    "gaps": lambda: lmfast.ols(X, GAPPY, missing="drop").moderate(),
    "alike": lambda: lmfast.ols(X, ALIKE).moderate(),
    "alike_trend": lambda: lmfast.ols(X, ALIKE).moderate(trend=True),
}


def close(ours, theirs):
    assert_allclose(np.ravel(ours), np.ravel(theirs), rtol=1e-8, atol=1e-11)


@pytest.mark.parametrize("case", CASES)
def test_the_answers_are_limmas(case):
    fits = CASES[case]()
    for name in "coef", "prior_df", "prior_sigma2", "sigma2", "tvalues":
        close(getattr(fits, name), R[f"{case} {name}"])
    assert_allclose(fits.pvalues.ravel(), R[f"{case} pvalues"], rtol=1e-8)
    treated = fits.contrast("x0")
    assert_allclose(treated.adjusted(), R[f"{case} adjusted"], rtol=1e-8)
    # SciPy 1.12 finds the quantiles of t to only eight digits.
    assert_allclose(treated.conf_int()[:, 0], R[f"{case} lower"], atol=1e-6)
    if f"{case} fvalue" in R:
        for test in fits.test(["x0", "x1"]), fits.test([[0, 1, 0], [0, 1, 1]]):
            close([fits.fvalue, test.fvalue], [R[f"{case} fvalue"]] * 2)
            assert_allclose([fits.f_pvalue, test.pvalue], [R[f"{case} f_pvalue"]] * 2, rtol=1e-8)


def test_every_output_follows():
    plain, fits = lmfast.ols(X, Y, weights=W)[8:], CASES["weights"]()[8:]
    shrink, df = fits.sigma2 / plain.sigma2, 5 + fits.prior_df
    close(fits.vcov, plain.vcov * shrink[:, None, None])
    close(fits.rss, plain.rss)
    anova = fits.anova(2)
    close(anova["fvalue"].reshape(-1, 3)[:, :2], fits.tvalues[:, 1:] ** 2)
    close(anova["pvalue"].reshape(-1, 3)[:, :2], fits.pvalues[:, 1:])
    test = lmfast.f_test(lmfast.ols(X[:, :0], Y, weights=W)[8:], fits)
    close(test.df_den, np.full(32, df))
    close(test.pvalue, stats.f.sf(plain.fvalue / shrink, 2, df))
    ours, theirs = (fit.predict_interval(X[:1]) for fit in (fits, plain))
    close(ours["stderr"], theirs["stderr"] * shrink**0.5)
    assert_allclose(ours["upper"] - ours["mean"], stats.t.isf(0.025, df) * ours["stderr"])
    rows = X, Y[:, 8]
    assert fits[0].diagnostics(*rows, weights=W[:, 8]) == plain[0].diagnostics(
        *rows, weights=W[:, 8]
    )


@pytest.mark.parametrize("case", ["plain", "trend", "alike"])
def test_parts_and_copies_keep_the_prior(case):
    fits = CASES[case]()
    for index in 3, slice(None), [9, 2, 30]:
        part = fits[index]
        for result in part, part.contrast("x0"), part.test(["x0"]):
            for copy in copies(result):
                assert copy.table() == result.table()
                assert "moderated" in repr(copy)
        close(part.pvalues, fits.pvalues[index])
        assert part.prior_df == fits.prior_df


@pytest.mark.parametrize("trend", [False, True])
def test_degenerate_responses_count_for_nothing(trend):
    extra = np.full((8, 4), np.nan)
    extra[:, 0], extra[:, 1], extra[:3, 2] = 0.1, 0, [1, 5, 2]
    fits = lmfast.ols(X, np.column_stack([Y, extra]), missing="drop").moderate(trend)
    clean = lmfast.ols(X, Y).moderate(trend)
    close(fits.prior_df, clean.prior_df)
    assert np.isnan(fits.pvalues[40:]).all()
    close(fits.contrast("x0").adjusted()[:40], clean.contrast("x0").adjusted())
    close(fits.test(["x0"], 1).adjusted("holm")[:40], clean.test(["x0"], 1).adjusted("holm"))
    assert "not tested: 4." in " ".join(repr(fits).split())


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_units_do_not_matter(unit):
    close(lmfast.ols(X, Y * unit).moderate(True).tvalues, R["trend tvalues"])


@pytest.mark.parametrize("prior_df", [3, 20, np.inf])
def test_groups_of_unequal_size_are_calibrated_under_the_null(prior_df):
    rng, groups = np.random.default_rng(0), 30_000
    by = np.repeat(np.arange(groups), rng.integers(4, 14, groups))
    variances = 2 * (
        prior_df / rng.chisquare(prior_df, groups) if prior_df < 99 else np.ones(groups)
    )
    x, y = rng.standard_normal((len(by), 2)), rng.standard_normal(len(by)) * variances[by] ** 0.5
    fits = lmfast.ols(x, y, by=by).moderate()
    assert_allclose(1 / fits.prior_df, 1 / prior_df, atol=0.02)
    assert_allclose(fits.prior_sigma2, 2, rtol=0.04)
    for pvalues in fits.pvalues[:, 1], fits.f_pvalue:
        assert stats.kstest(pvalues, "uniform").pvalue > 1e-3
        for alpha in 0.05, 0.002:
            assert stats.binomtest(int((pvalues < alpha).sum()), groups, alpha).pvalue > 1e-3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lmfast.ols(X, Y[:, 0]).moderate(), "single fit"),
        (lambda: lmfast.ols(X, Y, cov="HC1").moderate(), "a robust cov does not use"),
        (lambda: lmfast.rolling(X, Y[:, 0], window=5).moderate(), "share rows"),
        (lambda: lmfast.ols(X[:3], Y[:3]).moderate(), "at least 2 members"),
        (lambda: lmfast.ols(X, X @ np.ones((2, 5))).moderate(), "exact fits"),
        (lambda: lmfast.ols(X, Y).moderate(trend="yes"), "each of the 40 members"),
        (lambda: lmfast.ols(X, Y).moderate(trend=GAPPY[1]), "position 1"),
    ],
)
def test_what_has_no_meaning_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_only_a_moderated_fit_has_a_prior():
    assert not hasattr(lmfast.ols(X, Y), "prior_df")
    twice = CASES["plain"]().moderate()
    assert_array_equal(twice.stderr, CASES["plain"]().stderr)
