"""Under the null, each test rejects, and each interval misses, as often as it says.

The replicates are the members of a batch, and are independent, so a count of rejections is
binomial. Each bound is that distribution's, at odds of a million to one.
"""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, t

import lmfast

ODDS = 1e-6
EXACT, ROBUST = 20_000, 2000  # replicates
LEVELS = 0.5, 0.8, 0.95, 0.99


def bounds(count, rate, slack=0.0):
    """``slack`` is the share by which a test that is only asymptotic may miss its rate."""
    return binom.ppf(ODDS, count, rate * (1 - slack)), binom.isf(ODDS, count, rate * (1 + slack))


def happens_at(rate, events, slack=0.0):
    """Replicates run along the first axis, and each other place is judged by itself."""
    least, most = bounds(len(events), rate, slack)
    counts = events.sum(axis=0)
    assert counts.size
    assert ((least <= counts) & (counts <= most)).all(), (rate, counts / len(events))


def calibrated(pvalues):
    assert np.isfinite(pvalues).all()
    for rate in 0.01, 0.05, 0.2, 0.5:
        happens_at(rate, pvalues < rate)


def nearly_calibrated(pvalues):
    assert np.isfinite(pvalues).all()
    for rate in 0.05, 0.2:
        happens_at(rate, pvalues < rate, slack=0.2)


def too_liberal(pvalues):
    assert ((pvalues < 0.05).sum(axis=0) > 1.5 * bounds(len(pvalues), 0.05, 0.2)[1]).all()


def outside(truth, lower, upper):
    assert np.isfinite([lower, upper]).all()
    return (truth < lower) | (upper < truth)


def columns(rng, n, p):
    """Correlated, and away from the origin."""
    return rng.standard_normal((n, p)) + rng.standard_normal((n, 1)) + 2


def noise(rng, n, count=EXACT):
    return 3 * rng.standard_normal((n, count))


# Samples are tiny, so that one degree of freedom too many or too few shows.
@pytest.mark.parametrize("intercept", [True, False])
def test_t_and_overall_f(rng, intercept):
    fits = lmfast.ols(columns(rng, 6, 3), noise(rng, 6), intercept=intercept)
    calibrated(fits.pvalues)
    calibrated(fits.f_pvalue)


def test_a_wrong_degree_of_freedom_would_show(rng):
    fits = lmfast.ols(columns(rng, 6, 3), noise(rng, 6))
    for wrong in 1, 3:
        with pytest.raises(AssertionError):
            calibrated(2 * t.sf(abs(fits.tvalues), wrong))


def test_hypotheses_beside_real_effects(rng):
    X, coef = columns(rng, 8, 4), np.array([5.0, 2, -1, 0, 0])
    Y = (coef[0] + X @ coef[1:])[:, None] + noise(rng, 8)
    fits, L = lmfast.ols(X, Y), np.array([[1, 0, 3, 0, 1], [0, 1, 1, 0, 0]])
    calibrated(fits.test(["x2", "x3"]).pvalue)
    calibrated(fits.test(L, value=L @ coef).pvalue)
    calibrated(fits.contrast([{"x0": 1, "x1": 2}, {"x2": 1, "x3": -1}]).pvalues)
    calibrated(lmfast.f_test(lmfast.ols(X[:, :2], Y), fits).pvalue)
    calibrated(lmfast.cp_sweep(X, Y).step_pvalue[:, 3:])
    for level in LEVELS:
        for estimates, truth in (fits, coef), (fits.contrast(L), L @ coef):
            happens_at(1 - level, outside(truth, *np.moveaxis(estimates.conf_int(level), -1, 0)))


@pytest.mark.parametrize(
    ("kind", "real", "null"),
    [(1, "a", ["b", "a:b"]), (2, "b", ["a", "a:b"]), (3, "a:b", ["a", "b"])],
)
def test_anova(rng, kind, real, null):
    """The cells are unbalanced, and the real effect is one that only this type allows for."""
    cells = np.repeat(np.arange(6), [4, 1, 1, 1, 1, 3])
    a, b = cells // 2, cells % 2
    mean = 9.0 * {"a": a, "b": b, "a:b": (a - 1) * (2 * b - 1)}[real]
    frame = pd.DataFrame({"a": np.tile(a, EXACT), "b": np.tile(b, EXACT)})
    frame["y"] = (mean + noise(rng, len(cells)).T).ravel()
    replicate = np.repeat(np.arange(EXACT), len(cells))
    table = lmfast.ols("y ~ C(a, Sum) * C(b, Sum)", data=frame, by=replicate).anova(kind)
    pvalues = dict(zip(["a", "b", "a:b", ""], table["pvalue"].reshape(EXACT, 4).T, strict=True))
    for term in null:
        calibrated(pvalues[term])
    too_liberal(pvalues[real])  # which here is power


@pytest.mark.parametrize("level", LEVELS)
def test_intervals_for_new_rows(rng, level):
    X, weights = columns(rng, 9, 2), rng.uniform(0.1, 10, 9)
    mean = 1 + X @ [2, -1]
    Y = mean[:, None] + noise(rng, 9) / np.sqrt(weights)[:, None]
    fits = lmfast.ols(X[:6], Y[:6], weights=weights[:6])
    for truth, table in (
        (Y[6:], fits.predict_interval(X[6:], level, weights=weights[6:])),
        (mean[6:, None], fits.predict_interval(X[6:], level, kind="confidence")),
    ):
        lower, upper = (np.reshape(table[side], (EXACT, 3)).T for side in ("lower", "upper"))
        happens_at(1 - level, outside(truth, lower, upper).T)


def test_weights(rng):
    X, weights = columns(rng, 9, 2), np.r_[0, 0, np.geomspace(0.01, 100, 7)]
    Y = noise(rng, 9) / np.sqrt(np.maximum(weights, 1e-9))[:, None]
    fits = lmfast.ols(X, Y, weights=weights)
    calibrated(fits.pvalues)
    calibrated(fits.f_pvalue)
    with pytest.raises(AssertionError):
        calibrated(lmfast.ols(X[2:], Y[2:]).pvalues)


def test_freq(rng):
    """Each replicate is 300 independent rows, tallied into the 10 values that a row can take."""
    x, y = np.repeat([0.0, 1], 5), np.tile([-2.0, -1, 0, 1, 2], 2)
    freq = rng.multinomial(300, np.tile([1, 4, 6, 4, 1], 2) / 32, ROBUST).ravel()
    data, by = (np.tile(x, ROBUST), np.tile(y, ROBUST)), np.repeat(np.arange(ROBUST), 10)
    for cov in "classical", "HC1":
        nearly_calibrated(lmfast.ols(*data, freq=freq, by=by, cov=cov).pvalues)
    with pytest.raises(AssertionError):
        nearly_calibrated(lmfast.ols(*data, weights=freq, by=by).pvalues)


@functools.cache
def unruly(kind):
    """A design, noise that breaks the classical errors, and the options that allow for it.

    The noise is unruly along one direction only, so that a sandwich turned the wrong way shows.
    """
    rng, options = np.random.default_rng(1), {}
    if kind == "cluster":
        g = options["clusters"] = rng.permutation(500) % 100
        along = rng.uniform(-1.7, 1.7, 100)[g]
        Y = noise(rng, 100, ROBUST)[g] + noise(rng, 500, ROBUST) / 2
    elif kind == "HAC":
        both, options["lags"] = noise(rng, 1500, 1 + ROBUST), 20
        memory = np.r_[0.9, np.full(ROBUST, 0.5)]
        for row in range(1, len(both)):
            both[row] += memory * both[row - 1]
        along, Y = both[:, 0] / 7, both[:, 1:]
    else:
        along = rng.standard_normal(600)
        Y = noise(rng, 600, ROBUST) * abs(along)[:, None] ** 1.3
    across = 2 * rng.standard_normal(len(along))
    return np.column_stack([along + across, across - along]), Y, options


COVARIANCES = "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"


@pytest.mark.parametrize("cov", COVARIANCES)
def test_robust_errors_hold_where_classical_ones_fail(cov):
    X, Y, options = unruly(cov)
    classical, fits = lmfast.ols(X, Y), lmfast.ols(X, Y, cov=cov, **options)
    too_liberal(classical.pvalues[:, 1:])
    too_liberal(classical.f_pvalue)
    nearly_calibrated(fits.pvalues)
    nearly_calibrated(fits.f_pvalue)
    nearly_calibrated(fits.test([[0, 1, 1]]).pvalue)
    nearly_calibrated(fits.contrast({"x0": 1, "x1": -1}).pvalues)
    happens_at(0.1, outside(0, *np.moveaxis(fits.conf_int(0.9), -1, 0)), slack=0.2)


@pytest.mark.parametrize("cov", COVARIANCES)
def test_a_dummy_for_one_row_has_no_robust_test(cov):
    """Its row's residual is 0, so the sandwich would leave out most of its variance."""
    X, Y, options = unruly(cov)
    X = np.column_stack([X, np.arange(len(X)) == 3])
    fits = lmfast.ols(X, Y[:, :800], cov=cov, **options)
    assert np.isnan(fits.pvalues[:, -1]).all()
    nearly_calibrated(fits.pvalues[:, 1:-1])


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_screen(rng, gaps):
    """Given y, the tests of independent normal columns are independent and exact."""
    Z = columns(rng, 12, 2)
    X = noise(rng, 12) + 4 * Z[:, :1]
    X[:6][rng.random((6, EXACT)) < 3 * gaps] = np.nan
    y = Z @ [5, 1] + rng.exponential(size=12)
    calibrated(lmfast.screen(X, y, covariates=Z, missing="drop").pvalues)
    too_liberal(lmfast.screen(X, y, missing="drop").pvalues)


def test_groups_of_assorted_sizes_and_noise(rng):
    by = rng.permutation(np.repeat(np.arange(EXACT), rng.integers(4, 9, EXACT)))
    y = rng.standard_normal(len(by)) * rng.lognormal(0, 2, EXACT)[by]
    fits = lmfast.ols(columns(rng, len(by), 2), y, by=by)
    calibrated(fits.pvalues)
    calibrated(fits.f_pvalue)


def test_rolling(rng):
    n = 5 * EXACT
    fits = lmfast.rolling(columns(rng, n, 2), rng.standard_normal(n), window=5)
    apart = slice(4, None, 5)  # windows that share no rows
    calibrated(fits.pvalues[apart])
    calibrated(fits.f_pvalue[apart])


def test_studentized_residuals_follow_t(rng):
    X, weights = columns(rng, 6, 2), rng.uniform(0.1, 10, 6)
    Y = noise(rng, 6, ROBUST) / np.sqrt(weights)[:, None]
    studentized = [
        lmfast.ols(X, y, weights=weights).diagnostics(X, y, weights=weights)["studentized"]
        for y in Y.T
    ]
    calibrated(2 * t.sf(np.abs(studentized), 6 - 3 - 1))
