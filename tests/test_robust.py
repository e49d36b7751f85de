"""Robust covariances where they meet batches, and rows or clusters of high leverage."""

from fractions import Fraction

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import close, conditioned, regression, unwarned, with_ones

import lmfast

COVS = ["HC0", "HC1", "HC2", "HC3", "HAC", "cluster"]


def options(cov, n):
    return {"cov": cov, "clusters": np.arange(n) // 2 if cov == "cluster" else None}


@pytest.mark.parametrize("cov", COVS)
@pytest.mark.parametrize(("n", "m"), [(257, 2), (40, 33), (3000, 3)])
def test_a_batch_equals_its_single_fits(rng, cov, n, m):
    X, _ = regression(rng, n, 4)
    Y = rng.standard_normal((n, m)) * abs(X[:, :1])
    fits = lmfast.ols(X, Y, **options(cov, n))
    for i in 0, m - 1:
        single = lmfast.ols(X, Y[:, i], **options(cov, n))
        close([fits.vcov[i], fits[i].vcov], [single.vcov] * 2)
        close(fits.fvalue[i], single.fvalue)
        close(fits.anova()["fvalue"].reshape(m, -1)[i], single.anova()["fvalue"])
        close(
            fits.predict_interval(X[:3])["upper"].reshape(m, -1)[i],
            single.predict_interval(X[:3])["upper"],
        )


WAYS = {
    "HC3": lambda n: {"cov": "HC3"},
    "HAC": lambda n: {"cov": "HAC"},
    "many lags": lambda n: {"cov": "HAC", "lags": n // 7},
    "times": lambda n: {"cov": "HAC", "times": np.arange(n) % 50, "lags": 40},
    "cluster": lambda n: {"cov": "cluster", "clusters": np.arange(n) % 41},
    "two ways": lambda n: {"cov": "cluster", "clusters": [*np.divmod(np.arange(n), 30)]},
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("side", [None, "weights", "freq", "absorb", "chunks"])
@pytest.mark.parametrize(("n", "m"), [(150, 70), (5000, 5)])
def test_responses_in_lanes_equal_their_single_fits(rng, way, side, n, m):
    X, Y = rng.standard_normal((n, 4)), rng.standard_normal((n, m)).cumsum(axis=0)
    given = WAYS[way](n)
    if side in ("weights", "freq"):  # which leave out one whole time, and its wild values
        given[side] = rng.integers(1, 4, n) * (np.arange(n) % 50 != 3)
        Y[3] = 1.7e308
    elif side == "absorb":
        given[side] = rng.integers(n // 3, size=n)
    if side == "chunks" and given.keys() <= {"cov", "lags"}:
        fits = lmfast.ols([(X[:9], Y[:9]), (X[9:], Y[9:])], **given)
    else:
        fits = lmfast.ols(X, Y, **given)
        other = lmfast.ols(X, Y, threads=1, **given)
        np.testing.assert_array_equal(fits.vcov, other.vcov)
    for i in 0, m - 1:
        single = lmfast.ols(X, Y[:, i], **given)
        close(fits.vcov[i], single.vcov)
        close(fits.pvalues[i], single.pvalues, 1e-7)


@pytest.mark.parametrize("cov", COVS)
@pytest.mark.parametrize("outlier", [0, 1e11])
def test_what_one_row_helps_to_decide_has_no_error(twelve, cov, outlier):
    twelve["d"] = 1.0 * (twelve.index == 3)
    plain = lmfast.ols("y ~ x + d", data=twelve, **options(cov, 12))
    twelve["y"] += outlier * twelve["d"]
    fit = lmfast.ols("y ~ x + d", data=twelve, **options(cov, 12))
    assert np.isnan(fit.stderr).tolist() == [False, False, True]
    close(fit.stderr, plain.stderr, rtol=1e-3)
    assert (np.isnan(fit.vcov) == np.add.outer(*[np.isnan(fit.stderr)] * 2)).all()
    assert np.isnan([fit.fvalue, fit.test(["d"]).pvalue, fit.contrast([0, 1, 1]).stderr]).all()
    close(fit.test(["x"]).pvalue, fit.pvalues[1], rtol=1e-5)
    intervals = fit.predict_interval(twelve, kind="confidence")
    assert (np.isnan(intervals["upper"]) == twelve["d"]).all()
    assert "errors of 'd' cannot be estimated" in str(fit)
    if cov in ("HC0", "HC2", "HC3"):
        without = smf.ols("y ~ x", twelve.drop(3)).fit(cov_type=cov)
        close(plain.stderr[:2], without.bse)


def test_a_blind_row_is_found_in_ill_conditioned_columns(rng):
    X = np.column_stack([conditioned(rng, 200, 4, 1e8), np.arange(200) == 7])
    for cov in COVS:
        fit = lmfast.ols(X, rng.standard_normal(200), **options(cov, 200))
        assert np.isnan(fit.stderr).tolist() == [False] * 5 + [True]


def test_dummies_of_the_clusters_leave_the_slopes_their_errors(rng):
    frame = pd.DataFrame({"g": np.arange(300) % 12, "x": rng.standard_normal(300)})
    frame["y"] = frame["x"] + rng.standard_normal(300)
    frame["treated"] = frame["g"] == 4
    fit = lmfast.ols("y ~ C(g) + x", data=frame, cov="cluster", clusters="g")
    theirs = smf.ols("y ~ C(g) + x", frame).fit(cov_type="cluster", cov_kwds={"groups": frame.g})
    assert np.isnan(fit.stderr[:-1]).all()
    close(fit.stderr[-1], theirs.bse["x"])
    one = lmfast.ols("y ~ x + treated", data=frame, cov="cluster", clusters="g")
    assert np.isnan(one.stderr).tolist() == [False, False, True]


@pytest.mark.parametrize(("n", "m"), [(257, 2), (40, 33), (3000, 3)])
def test_a_batch_is_blind_where_its_members_are(rng, n, m):
    X, _ = regression(rng, n, 6)
    X[:, 1] = np.arange(n) == 5
    fits = lmfast.ols(X, rng.standard_normal((n, m)), cov="HC1")
    assert (np.isnan(fits.stderr) == (np.arange(7) == 2)).all()


def test_responses_are_blind_in_a_cluster_although_the_first_is_exact(rng):
    g, Y = np.arange(60) % 6, rng.standard_normal((60, 5))
    X = np.c_[rng.standard_normal(60), g == 2]
    Y[:, 0] = X[:, 0]
    fits = lmfast.ols(X, Y, cov="cluster", clusters=g)
    assert np.isnan(fits.stderr).tolist() == [[False] * 3] + [[False, False, True]] * 4


def test_each_member_has_its_own_blind_rows(rng):
    X, y = regression(rng, 40, 2)
    X[:, 1], g = np.isin(np.arange(40), [0, 20, 21]), np.arange(40) // 20
    fits = lmfast.ols(X, y, by=g, cov="HC1")
    assert np.isnan(fits.stderr).tolist() == [[False, False, True], [False] * 3]
    assert np.isnan(fits[0].stderr[2])


def exact_sandwich(X, y, power):
    with mpmath.workdps(120):
        A = mpmath.matrix(with_ones(X).tolist())
        pseudo = (A.T * A) ** -1 * A.T
        hat = A * pseudo
        residuals = mpmath.matrix(y.tolist()) - hat * mpmath.matrix(y.tolist())
        terms = [residuals[i] ** 2 / (1 - hat[i, i]) ** power for i in range(len(y))]
        vcov = pseudo * mpmath.diag(terms) * pseudo.T
        return np.array([float(vcov[j, j] ** 0.5) for j in range(A.cols)])


@pytest.mark.parametrize("far", [1e3, 1e5, 9999999, 1e12, 9.97e36])
@pytest.mark.parametrize("power", [1, 2])
def test_leverage_near_1_gives_the_true_error_or_none(twelve, far, power):
    twelve.loc[11, "x"] = far
    X, y = twelve[["x"]].to_numpy(), twelve["y"].to_numpy()
    found = lmfast.ols(X, y, cov=f"HC{power + 1}").stderr
    known = ~np.isnan(found)
    assert known.all() or far > 1e7
    close(found[known], exact_sandwich(X, y, power)[known], rtol=1e-5, atol=0)


def test_a_far_row_beside_a_lone_dummy(twelve):
    twelve.loc[11, "x"], twelve["d"] = 9999999, twelve.index == 3
    fit = lmfast.ols("y ~ x + d", data=twelve, cov="HC3")
    rest = twelve.drop(3)
    close(fit.stderr[:2], exact_sandwich(rest[["x"]].to_numpy(), rest["y"].to_numpy(), 2), 1e-6)
    assert np.isnan(fit.stderr[2])


def test_diagnostics_of_a_far_row(twelve):
    twelve.loc[11, "x"] = 1e10
    x, y = ([Fraction(value) for value in twelve[name][:11]] for name in "xy")
    slope = sum((a - 6) * b for a, b in zip(x, y, strict=True)) / 110
    rows = lmfast.ols("y ~ x", data=twelve).diagnostics(twelve)
    close(rows["loo_residual"][11], float(15 - sum(y) / 11 - slope * (10**10 - 6)))


@pytest.mark.parametrize("far", [1e4, 1e5, 1e7, 999999999, 99999999999])
def test_a_row_that_is_far_in_two_columns(twelve, far):
    twelve.loc[11, ["x", "z"]] = far
    X, y = twelve[["x", "z"]].to_numpy(), twelve["y"].to_numpy()
    found = lmfast.ols(X, y, cov="HC3").stderr
    known = ~np.isnan(found)
    assert known.all() or far > 1e5
    close(found[known], exact_sandwich(X, y, 2)[known], rtol=1e-5, atol=0)


def test_an_exact_member_with_one_cluster_has_no_intervals():
    x, groups = np.arange(8.0), np.arange(8) // 4
    fits = lmfast.ols(x, 2 * x, by=groups, cov="cluster", clusters=[0, 0, 0, 0, 1, 1, 2, 2])
    close(fits.predict_interval(x, by=groups)["stderr"], [np.nan] * 4 + [0] * 4)


@pytest.mark.parametrize("outlier", [1e5, 1e6, 1e7, 1e9])
def test_an_outlier_does_not_make_its_cluster_decide_the_other_columns(rng, outlier):
    X, y, groups = rng.standard_normal((40, 2)), rng.standard_normal(40), np.arange(40) % 10
    X[0, 1] = outlier
    expected = sm.OLS(y, sm.add_constant(X)).fit("qr", "cluster", {"groups": groups}).bse
    found = lmfast.ols(X, y, cov="cluster", clusters=groups).stderr
    known = 2 + (outlier <= 1e6)
    close(found[:known], expected[:known], 1e-4, 0)


@pytest.mark.filterwarnings("ignore::lmfast.RankWarning")
@pytest.mark.parametrize("cov", ["HC0", "HC3"])
def test_a_batch_tests_plain_and_awkward_members_as_each_alone_is(cov):
    rng = np.random.default_rng(5)
    X, y = rng.standard_normal((70, 12, 3)), rng.standard_normal((70, 12))
    X[3, :, 1] = X[3, :, 0]  # aliased
    X[9, :, 1] = np.eye(12)[0]  # blind
    X[20, 0, 1] = 1e5  # an outlier
    X[65, 1] = X[65, 0]
    y[65] = X[65, :, 0] + np.eye(12)[0] - np.eye(12)[1]  # scores along one direction only
    fits = lmfast.ols(X.reshape(-1, 3), y.ravel(), by=np.arange(70).repeat(12), cov=cov)
    alone = [lmfast.ols(*data, cov=cov) for data in zip(X, y, strict=True)]
    for statistic in lambda fit: fit.fvalue, lambda fit: fit.test(["x1", "x2"]).fvalue:
        expected = [statistic(fit) for fit in alone]
        assert np.flatnonzero(np.isnan(expected)).tolist() == [9, 65]
        np.testing.assert_allclose(statistic(fits), expected, rtol=1e-6)


@pytest.mark.parametrize("cov", ["HC1", "HAC"])
def test_a_constant_response_has_no_f_where_dummies_span_the_constant(rng, cov):
    X = np.c_[np.eye(2)[np.arange(1500) % 2], 1000 + rng.standard_normal(1500)]
    fits = lmfast.ols(X, np.full(1500, 0.1), intercept=False, cov=cov, by=np.arange(1500) // 30)
    assert np.isnan(fits.fvalue).all()


def test_members_whose_clusters_are_examined_in_portions_are_as_alone(rng, monkeypatch):
    monkeypatch.setattr("lmfast.methods.leverage._DOUBLES_AT_ONCE", 100)
    clusters, Y = np.arange(60) // 10, rng.standard_normal((60, 9))
    X = np.c_[rng.standard_normal((60, 3)), clusters == 2]
    Y[rng.random(Y.shape) < 0.1] = np.nan
    options = {"cov": "cluster", "clusters": clusters, "missing": "drop"}
    with unwarned():
        alone = [lmfast.ols(X, y, **options).stderr for y in Y.T]
        close(lmfast.ols(X, Y, **options).stderr, alone)
    assert np.isnan(alone).sum() >= 9
