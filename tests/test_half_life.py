"""Rolling fits whose weights decay."""

import datetime

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import close, regression, reloaded, unwarned

import lmfast


def weighted(X, y, ages, weights=1.0):
    """The coefficients by NumPy, for ages in half-lives."""
    roots = np.sqrt(weights * 0.5 ** (ages - ages.min()))
    return np.linalg.lstsq(sm.add_constant(X) * roots[:, None], y * roots, rcond=None)[0]


@pytest.mark.parametrize("reach", [{}, {"window": 70}, {"span": 90}])
@pytest.mark.parametrize("half_life", [1.5, 20])
def test_each_window_is_a_weighted_fit(rng, reach, half_life):
    n = 1500
    X, Y = rng.standard_normal((n, 2)), rng.standard_normal((n, 2))
    Y[rng.random((n, 2)) < 0.1] = np.nan
    g, t, f = rng.integers(2, size=n), rng.integers(2, size=n).cumsum(), rng.integers(4, size=n)
    W = rng.uniform(0.5, 2, (n, 2))
    options = {"by": g, "times": t, "freq": f, "weights": W, "missing": "drop", **reach}
    with unwarned():
        fits = lmfast.rolling(X, Y, half_life=half_life, **options)
    for i in range(200, n, 37):
        rows = np.flatnonzero((g == g[i]) & (np.arange(n) <= i))[-reach.get("window", 0) :]
        if "span" in reach:
            rows = np.flatnonzero((g == g[i]) & (t <= t[i]) & (t > t[i] - 90))
        j = i % 2
        rows = rows[~np.isnan(Y[rows, j]) & (f[rows] > 0)]
        ages = (t[i] - t[rows]) / half_life
        close(fits.coef[2 * i + j], weighted(X[rows], Y[rows, j], ages, (f * W[:, j])[rows]))
        close(fits.effective_nobs[2 * i + j], (f[rows] @ 0.5**ages) ** 2 / (f[rows] @ 0.25**ages))


def test_errors_are_statsmodels_with_the_rescaled_weights_as_frequencies(rng):
    X, y = regression(rng, 80, 2)
    w, shares = rng.uniform(0.5, 2, 80), 0.5 ** (np.arange(80)[::-1] / 9)
    shares *= shares.sum() / (shares**2).sum()
    glm = sm.GLM(y, sm.add_constant(X), freq_weights=shares, var_weights=w).fit(use_t=True)
    fits = lmfast.rolling(X, y, half_life=9, weights=w)
    for fit in fits[-1], fits[70:][-1], reloaded(fits[-1]):
        assert fit.nobs == 80
        close([fit.effective_nobs, fit.df_resid], [shares.sum(), glm.df_resid])
        close([fit.coef, fit.stderr, fit.pvalues], [glm.params, glm.bse, glm.pvalues])
        close(fit.test(["x0"]).pvalue, glm.pvalues[1])
        assert f"on {glm.df_resid:.2f} df" in repr(fit)


def test_an_endless_half_life_changes_nothing(rng):
    X, y = regression(rng, 100, 2)
    options = {"weights": rng.uniform(1, 2, 100), "window": 40}
    plain, decayed = (lmfast.rolling(X, y, half_life=h, **options) for h in (None, 1e308))
    for name in "coef", "stderr", "df_resid", "f_pvalue", "adj_r2", "bic":
        close(getattr(decayed, name), getattr(plain, name))


@pytest.mark.parametrize(("half_life", "least", "most"), [(3, 0.01, 0.04), (20, 0.038, 0.06)])
def test_tests_are_calibrated(rng, half_life, least, most):
    """With few effective rows they are conservative."""
    groups, length = 4000, 8 * half_life
    X, y = rng.standard_normal((groups * length, 1)), rng.standard_normal(groups * length)
    fits = lmfast.rolling(X, y, half_life=half_life, by=np.arange(len(y)) // length)
    rates = (fits[length - 1 :: length].pvalues < 0.05).mean(axis=0)
    assert ((least < rates) & (rates < most)).all()


@pytest.mark.parametrize("gap", [30, 64, 1100, 2200, 10**17])
@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_a_long_gap_in_time(rng, gap, dtype):
    X, y = regression(rng, 200, 2)
    t = (np.arange(200) + 4 * gap * (np.arange(200) >= 100)).astype(dtype)
    fits = lmfast.rolling(X, y, half_life=4, times=t)
    for i in 99, *range(103, 200, 8):
        close(fits.coef[i], weighted(X[: i + 1], y[: i + 1], (t[i] - t[: i + 1]) / 4))
    assert fits.status[100] == ("saturated" if gap < 64 else "empty")
    assert np.isnan(fits.stderr[100:103]).all()


def test_a_long_run_of_missing_rows_leaves_the_fit_as_it_was(rng):
    X, y = regression(rng, 9000, 2)
    y[50:] = np.nan
    fits = lmfast.rolling(X, y, half_life=3, missing="drop")
    close([fits.coef[-1], fits.stderr[-1]], [fits.coef[49], fits.stderr[49]])


def test_a_column_that_has_faded_is_aliased(rng):
    X, y = regression(rng, 6000, 2)
    X[20:, 1] = 0
    with pytest.warns(lmfast.RankWarning):
        fits = lmfast.rolling(X, y, half_life=2)
    assert np.isnan(fits.coef[19 + 128 :, 2]).all()
    close(fits.coef[100], weighted(X[:101], y[:101], np.arange(101)[::-1] / 2), atol=1e-7)
    assert np.abs(fits.coef[20 : 19 + 128, 2] - fits.coef[100, 2]).max() < 10


@pytest.mark.parametrize("half_life", ["36h", datetime.timedelta(1.5), pd.offsets.Hour(36)])
def test_durations(rng, half_life):
    (X, y), days = regression(rng, 30, 1), rng.integers(1, 3, 30).cumsum()
    expected = lmfast.rolling(X, y, half_life=1.5, times=days * 1.0).coef
    for unit in "M8[D]", "M8[ns]":
        times = days.astype("M8[D]").astype(unit)
        close(lmfast.rolling(X, y, half_life=half_life, times=times).coef, expected)


def test_refusals(rng):
    X, y = regression(rng, 30, 1)
    for half_life in 0, -1, np.nan, np.inf:
        with pytest.raises(ValueError, match="half_life must be above 0"):
            lmfast.rolling(X, y, half_life=half_life)
    with pytest.raises(TypeError, match="counts rows unless"):
        lmfast.rolling(X, y, half_life="3D")
    with pytest.raises(TypeError, match="half_life must be a timedelta"):
        lmfast.rolling(X, y, half_life=3, times=np.arange(30).astype("M8[D]"))


def test_threads_change_no_bit(rng):
    X, y = regression(rng, 60_000, 3)
    one, three = (lmfast.rolling(X, y, half_life=7, threads=n).stderr for n in (1, 3))
    np.testing.assert_array_equal(one, three)


@pytest.mark.heavy
def test_ten_million_rows_do_not_drift(rng):
    x = rng.standard_normal(10**7)
    y = 1 + 2 * x + rng.standard_normal(len(x))
    coef, ages = lmfast.rolling(x, y, half_life=500).coef, np.arange(50_000)[::-1] / 500
    for end in 50_000, 5_000_001, 10**7:
        rows = slice(end - 50_000, end)
        np.testing.assert_allclose(coef[end - 1], weighted(x[rows], y[rows], ages), rtol=1e-12)


@pytest.mark.parametrize("options", [{}, {"window": 4}, {"window": 4, "half_life": 1e12}])
def test_a_row_with_no_time_is_in_no_window(rng, options):
    x, y, times = *rng.standard_normal((2, 12)), np.r_[:5, np.nan, 6:12]
    fits, kept = lmfast.rolling(x, y, times=times, missing="drop", **options), times == times
    assert fits.nobs[5] == 0
    expected = lmfast.rolling(x[kept], y[kept], times=times[kept], **options).coef
    np.testing.assert_allclose(fits.coef[kept], expected)


def test_a_part_of_the_batch_refuses_to_forecast_other_rows(rng):
    days = pd.date_range("2020-01-01", periods=12, name="day")
    frame = pd.DataFrame(rng.standard_normal((12, 2)), days, ["x", "y"])
    fits = lmfast.rolling("y ~ x", data=frame, times=days, half_life="3D")
    with pytest.raises(ValueError, match="other rows"):
        fits[1:].predict(frame[:-1], lag=1)
    assert fits.table(wide=True).to_pandas().sort_values("day").index.equals(days)


def test_too_few_effective_rows_have_no_aic(rng):
    fits = lmfast.rolling(*rng.standard_normal((2, 12)), times=np.r_[:8, 40:44], half_life=2)
    assert "saturated" in fits.status
    assert np.array_equal(np.isnan(fits.aic[3:]), fits.status[3:] == "saturated")
