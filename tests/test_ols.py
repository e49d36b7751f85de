import pickle
import weakref

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import close, conditioned, regression, same_fit, unwarned, with_ones

import lmfast

STATSMODELS_NAMES = {
    "coef": "params",
    "stderr": "bse",
    "rss": "ssr",
    "ss_reg": "ess",
    "sigma2": "scale",
    "r2": "rsquared",
    "adj_r2": "rsquared_adj",
    "loglik": "llf",
}


@pytest.mark.parametrize("seed", range(70))
def test_agrees_with_statsmodels(seed):
    rng = np.random.default_rng(seed)
    n, p, intercept = rng.choice([45, 300, 3000]), rng.integers(1, 9), seed % 3 > 0
    X, y = regression(rng, n, p)
    w = rng.uniform(0.2, 5, n) if seed % 2 else None
    cov = ["classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"][seed % 7]
    groups = rng.permutation(n) % 15
    ours, theirs = {
        "cluster": ({"clusters": groups}, {"groups": groups}),
        "HAC": ({"lags": 4}, {"maxlags": 4}),
    }.get(cov, ({}, None))
    fit = lmfast.ols(X, y, weights=w, intercept=intercept, cov=cov, **ours)
    A = with_ones(X) if intercept else X
    peer = sm.WLS(y, A, weights=1.0 if w is None else w).fit(
        cov_type=cov.replace("classical", "nonrobust"), cov_kwds=theirs, use_t=True
    )
    same = {
        name: name
        for name in (
            "tvalues",
            "pvalues",
            "nobs",
            "df_model",
            "df_resid",
            "fvalue",
            "f_pvalue",
            "aic",
            "bic",
        )
    }
    for our_name, their_name in (same | STATSMODELS_NAMES).items():
        close(getattr(fit, our_name), getattr(peer, their_name))
    close(fit.vcov, peer.cov_params())
    close(fit.conf_int(0.9), peer.conf_int(0.1))
    close(fit.residuals(X, y), peer.resid)

    L, value = rng.standard_normal((min(2, A.shape[1]), A.shape[1])), 0.3
    close(
        [fit.test(L, value).fvalue, fit.test(L, value).pvalue],
        [(test := peer.f_test((L, [value] * len(L)))).fvalue, test.pvalue],
    )
    close(fit.contrast(L).stderr, np.ravel(peer.t_test(L).sd))
    close(fit.contrast(L).pvalues, peer.t_test(L).pvalue)
    close(fit.test(["x0"]).fvalue, peer.tvalues[int(intercept)] ** 2)
    new = peer.get_prediction(A[:11], weights=np.arange(1.0, 12))
    if cov == "cluster":  # statsmodels' intervals forget the clusters' degrees of freedom
        new.dist_args = (14,)
    for kind in "confidence", "prediction":
        table = fit.predict_interval(X[:11], kind=kind, weights=np.arange(1.0, 12))
        close(table["mean"], new.predicted_mean)
        close([table["lower"], table["upper"]], new.conf_int(obs=kind == "prediction").T)


def test_fractions(d):
    fit = lmfast.ols(d.x, d.y)
    close([*fit.coef, fit.rss], [2 / 5, 31 / 35, 132 / 35])
    close([fit.stderr[1], fit.aic], [0.2321154, 18.241429], atol=1e-6)
    assert list(fit.names) == ["Intercept", "x"]
    close(lmfast.ols(d[["x", "z"]], d.y).coef, [1 / 12, 3 / 4, 19 / 12])


def test_no_intercept(d):
    fit = lmfast.ols(d.x, d.y, intercept=False)
    close([*fit.coef, fit.r2], [89 / 91, 0.956527], atol=1e-6)
    assert not fit.centered
    assert "uncentered" in str(fit)


@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_columns_that_span_a_constant_are_centred(d, cov):
    spanned = lmfast.ols(np.c_[d.x, d.z, 1 - d.z], d.y, intercept=False, cov=cov)
    usual = lmfast.ols(d[["x", "z"]], d.y, cov=cov)
    assert spanned.centered
    for name in "r2", "adj_r2", "fvalue", "f_pvalue", "df_model", "tss":
        close(getattr(spanned, name), getattr(usual, name))


def test_only_an_intercept(d):
    fit = lmfast.ols(np.empty((6, 0)), d.y)
    close([*fit.coef, *fit.stderr, fit.r2], [3.5, d.y.sem(), 0])
    close(lmfast.ols("y ~ 1", data=d).predict(d), [3.5] * 6)


def test_kinds_of_weight(d):
    w = [1, 2, 1, 2, 1, 2]
    for kind, stderr, df in ("weights", 0.222058, 4), ("freq", 0.167860, 7):
        fit = lmfast.ols(d.x, d.y, **{kind: w})
        close([fit.coef[1], fit.stderr[1], fit.df_resid], [34 / 39, stderr, df], atol=1e-6)
    fit = lmfast.ols(d.x, d.y, weights=[1, 1, 1, 1, 1, 0])
    close([fit.coef[1], fit.stderr[1], fit.df_resid, fit.nobs], [4 / 5, 0.346410, 3, 5], atol=1e-6)


@pytest.mark.parametrize("cov", ["classical", "HC1", "HC3", "cluster", "HAC"])
@pytest.mark.parametrize("n", [40, 3000])
def test_freq_equals_repeated_rows(rng, cov, n):
    X, y = regression(rng, n, 7)
    freq, w, groups = rng.integers(0, 4, n), rng.uniform(1, 3, n), np.arange(n) % 12

    def fit(rows, **options):
        return lmfast.ols(
            X[rows],
            y[rows],
            weights=w[rows],
            cov=cov,
            clusters=groups[rows] if cov == "cluster" else None,
            **options,
        )

    same_fit(fit(np.arange(n), freq=freq), fit(np.repeat(np.arange(n), freq)))


def test_long_runs_and_large_clusters(rng):
    X, y = regression(rng, 9000, 3)
    groups = np.minimum(rng.geometric(0.3, 9000), 12)
    peer = sm.OLS(y, with_ones(X))
    close(
        lmfast.ols(X, y, cov="HAC", lags=700).vcov,
        peer.fit(cov_type="HAC", cov_kwds={"maxlags": 700}).cov_params(),
    )
    for labels in groups, np.sort(groups), np.arange(9000) // 2:
        close(
            lmfast.ols(X, y, cov="cluster", clusters=labels).vcov,
            peer.fit(cov_type="cluster", cov_kwds={"groups": labels}).cov_params(),
        )


def test_too_few_clusters(rng):
    X, y = regression(rng, 60, 4)
    with pytest.raises(ValueError, match="only one cluster"):
        lmfast.ols(X, y, cov="cluster", clusters=["a"] * 60)
    fit = lmfast.ols(X, y, cov="cluster", clusters=np.arange(60) % 3)
    assert np.isnan(fit.fvalue)
    assert "singular" in str(fit)
    assert np.isfinite(fit.test(["x0"]).pvalue)


def test_a_robust_error_that_is_only_rounding_is_not_reported(rng):
    frame = pd.DataFrame({"g": np.arange(60) % 3, "y": rng.standard_normal(60)})
    fit = lmfast.ols("y ~ C(g)", data=frame, cov="cluster", clusters="g")
    assert np.isnan([*fit.pvalues, fit.fvalue, fit.contrast([0, 1, -1]).stderr]).all()
    assert "cannot be estimated" in str(fit)


def test_redundant_column(d):
    with pytest.warns(lmfast.RankWarning, match="'w'") as caught:
        fit = lmfast.ols(d[["x", "z"]].assign(w=1 - d.z), d.y)
    assert [warning.filename for warning in caught] == [__file__]
    close(fit.coef, [1 / 12, 3 / 4, 19 / 12, np.nan])
    assert (fit.status, fit.df_resid) == ("aliased", 3)
    assert fit.estimable.tolist() == [False, True, False, False]
    assert "estimable" in str(fit)
    with pytest.warns(lmfast.RankWarning, match="1 of 2 predictions"):
        close(fit.predict([[10, 0, 1], [10, 0, 0]]), [91 / 12, np.nan])
    with pytest.warns(lmfast.RankWarning, match="1 of 2 contrasts"):
        close(fit.contrast([{"z": 1, "w": -1}, {"z": 1}]).coef, [19 / 12, np.nan])
    close(
        [fit.test(["z", "w"]).fvalue, fit.test(["z", "w"]).df_num, fit.test(["z"]).df_num],
        [1083 / 35, 1, 0],
    )


@pytest.mark.parametrize("offset", [7.3, 1.7e9])
def test_redundant_after_rounding(d, offset):
    with pytest.warns(lmfast.RankWarning):
        fit = lmfast.ols(np.c_[d.x / 10, d.x / 10 + offset], d.y)
    close([*fit.coef[1:], fit.rss], [62 / 7, np.nan, 132 / 35])


@pytest.mark.parametrize("offset", [1.7e9, 1e12])
def test_timestamps(d, offset):
    fit = lmfast.ols(d.x + offset, d.y)
    close([fit.rank, fit.coef[1], fit.rss], [2, 31 / 35, 132 / 35])
    close(fit.predict(d.x + offset), 2 / 5 + 31 / 35 * d.x, rtol=1e-13)


def test_long_float32():
    X = np.tile(np.float32([[1000, 1], [-1000, 1], [1000, -1], [-1000, -1]]), (250_000, 1))
    fit = lmfast.ols(X, X @ np.float32([1, 2]))
    close(fit.coef, [0, 1, 2], rtol=1e-13)
    assert fit.status == "exact"


@pytest.mark.parametrize("n", [50, 2000, 1_000_000])
def test_a_full_set_of_dummies_is_aliased_at_any_size(rng, n):
    levels = np.r_[np.arange(6), rng.choice(6, n - 6, p=[0.4, 0.3, 0.2, 0.0999, 0.00009, 0.00001])]
    X = np.c_[np.eye(6)[levels] * 0.1, rng.standard_normal(n), np.full(n, 0.3)]
    with pytest.warns(lmfast.RankWarning):
        fit = lmfast.ols(X, rng.standard_normal(n))
    assert np.flatnonzero(fit.aliased).tolist() == [6, 8]
    assert np.flatnonzero(fit.estimable).tolist() == [7]
    assert np.isfinite(fit.predict(X)).all()


def test_float32_rounding_is_named_and_kept(rng):
    a, b, y = rng.standard_normal((3, 500)).astype(np.float32)
    frame = pd.DataFrame({"a": a, "b": b, "c": a + b, "y": y})
    for data in (
        lmfast.accumulate("y ~ a + b + c", data=frame),
        lmfast.accumulate(frame.iloc[:, :3], y),
    ):
        with pytest.warns(lmfast.RankWarning, match="float32"):
            assert lmfast.ols(data + data).rank == 3
    assert lmfast.ols(frame.iloc[:, :3].astype(float), y).rank == 4


def test_tol_loosens_the_rule(rng):
    X = conditioned(rng, 100, 2, 1e6)
    y = rng.standard_normal(100)
    assert lmfast.ols(X, y).rank == 3
    with pytest.warns(lmfast.RankWarning):
        assert lmfast.ols(X, y, tol=1e-4).rank == 2


def test_exact_fit(d):
    X, y = d[["x", "z"]], 0.1 + 0.3 * d.x
    for cov in "classical", "HC3":
        fit = lmfast.ols(X, y, cov=cov)
        assert (fit.status, fit.rss, fit.fvalue, fit.f_pvalue, fit.r2) == ("exact", 0, np.inf, 0, 1)
        assert not fit.stderr.any()
        assert np.isnan([fit.tvalues, fit.pvalues]).all()
        assert np.isnan(fit.test(["z"]).pvalue)
    for method in lmfast.cp_sweep, lmfast.stepwise, lmfast.best_subsets, lmfast.lasso:
        for rule in "cp", "aic", "bic", "gcv", "adj_r2", "cp<=df":
            assert method(X, y).select(rule).terms == ("x",)


def test_more_columns_than_rows(rng):
    X, y = regression(rng, 8, 30)
    with pytest.warns(lmfast.RankWarning, match="only 8 rows"):
        fit = lmfast.ols(X, y)
    assert (fit.status, fit.rank, fit.rss) == ("saturated", 8, 0)
    close(fit.coef[:8], np.linalg.solve(with_ones(X[:, :7]), y))
    assert np.isnan(fit.stderr).all()
    close(fit.predict(X), y)


def test_condition_number(rng):
    X, y = regression(rng, 50, 4)
    close(lmfast.ols(X, y).condition_number, np.linalg.cond((X - X.mean(0)) / X.std(0)))


@pytest.mark.parametrize(("n", "noise"), [(30, 1), (40, 1e-11), (2000, 0.3), (400_000, 12)])
def test_log10_pvalues(rng, n, noise):
    x = rng.standard_normal(n)
    fit = lmfast.ols(x, x + noise * rng.standard_normal(n))
    t, df = mpmath.mpf(fit.tvalues[1]), int(fit.df_resid)
    density = lambda u: (1 + u * u / df) ** (-(df + 1) / 2)  # noqa: E731
    step = (df + t * t) / (df * t)
    tail = (
        mpmath.quad(lambda u: density(t + step * u) / density(t), [0, 1, 10, 100, mpmath.inf])
        * step
        * density(t)
    )
    close(
        fit.log10_pvalues[1],
        float(mpmath.log10(2 * tail / mpmath.sqrt(df) / mpmath.beta(df / 2, 0.5))),
    )


def test_nested_fits(d):
    small, large = lmfast.ols(d.x, d.y), lmfast.ols(d[["z", "x"]].to_numpy(), d.y)
    for test in lmfast.f_test(small, large), lmfast.f_test(large, small):
        close([test.fvalue, test.df_num, test.df_den, test.ss], [1083 / 35, 1, 3, 132 / 35 - 1 / 3])
        close(test.pvalue, 0.01146, atol=1e-5)
        assert test.reject()
        assert not test.reject(0.01)
    close(lmfast.f_test(lmfast.ols(d.x, d.y, intercept=False), small).fvalue, small.tvalues[0] ** 2)
    with pytest.raises(ValueError, match="nested"):
        lmfast.f_test(small, lmfast.ols(d.z, d.y))
    summed = lmfast.ols((d.x + d.z).rename("x"), d.y)
    with pytest.raises(ValueError, match="assume_nested"):
        lmfast.f_test(summed, large)
    close(lmfast.f_test(summed, large, assume_nested=True).fvalue, large.test([0, 1, -1]).fvalue)


def test_nested_fits_on_other_rows_or_weights(d):
    gappy = d.assign(z=[0, 1, 0, 1, 0, np.nan])
    large = lmfast.ols("y ~ x + z", data=gappy, missing="drop")
    for other in (
        lmfast.ols("y ~ x", data=d),
        lmfast.ols("y ~ x", data=d[1:]),
        lmfast.ols("y ~ x", data=d[:5], weights=[2] * 5),
    ):
        with pytest.raises(ValueError, match="different rows"):
            lmfast.f_test(other, large)
    close(lmfast.f_test(lmfast.ols("y ~ x", data=d[:5]), large).fvalue, 25)


def results(X, y):
    fit, path = lmfast.ols(X, y, cov="HC1"), lmfast.pls(X, y, cv=3)
    yield from (
        fit,
        path,
        path.select(),
        fit.test(["x0"]),
        fit.contrast([0, 1, 1]),
        fit.diagnostics(X, y),
        fit.anova(),
    )
    yield from (
        lmfast.accumulate(X, y),
        lmfast.screen(X, y),
        lmfast.rolling(X, y),
        lmfast.estimator_mse(X, [1, 1], 1),
    )
    yield from (
        lmfast.best_subsets(X, y),
        lmfast.lasso(X, y),
        lmfast.cp_sweep(X, np.c_[y, y]),
        lmfast.ridge(X, y),
    )


def test_results_are_immutable_picklable_and_keep_no_input(rng):
    X, y = regression(rng, 30, 2)
    expected, made = [repr(result) for result in results(X, y)], list(results(X, y))
    X[:] = y[:] = 0
    for result, text in zip(made, expected, strict=True):
        for copy in result, pickle.loads(pickle.dumps(result, 4)):
            assert repr(copy) == text
            assert "<table" in copy._repr_html_()
            with pytest.raises(AttributeError):
                copy.coef = 1
            with unwarned():
                values = [getattr(copy, name, None) for name in dir(copy) if name[0] != "_"]
            assert not any(
                value.flags.writeable for value in values if isinstance(value, np.ndarray)
            )


def test_a_used_fit_is_freed_without_a_garbage_collection(rng):
    X, y = regression(rng, 30, 2)
    fit = lmfast.ols(X, y)
    close(fit.predictor().predict(X), fit.predict(X))
    problem = weakref.ref(fit._problem)
    del fit
    assert problem() is None


def test_calls_ported_from_statsmodels_are_refused_with_the_cure(twelve):
    fit = lmfast.ols("y ~ x", data=twelve)
    with pytest.raises(ValueError, match=r"pass level=0\.95"):
        fit.conf_int(0.05)
    with pytest.raises(ValueError, match=r"pass level=0\.9\."):
        fit.predict_interval(twelve, 0.1)
    with pytest.raises(ValueError, match=r"pass alpha=0\.05"):
        fit.test(["x"]).reject(0.95)
    with pytest.raises(ValueError, match="predictors come first"):
        lmfast.ols(twelve["y"], sm.add_constant(twelve[["x"]]))


def test_every_option_acts_or_is_refused(twelve):
    X, y = twelve[["x", "z"]], twelve["y"]
    stats = lmfast.accumulate(X, y, intercept=False)
    close(lmfast.ols(stats, intercept=True).coef, lmfast.ols(X, y).coef)
    close(lmfast.ols(stats).coef, lmfast.ols(X, y, intercept=False).coef)
    for data in ("y ~ 0 + g", twelve), (lmfast.accumulate("y ~ 0 + g", twelve),):
        with pytest.raises(ValueError, match="intercept=True contradicts"):
            lmfast.ols(*data, intercept=True)
    for function in lmfast.screen, lmfast.lasso:
        with pytest.raises(ValueError, match="cannot honour terms="):
            function(X, y, terms={"both": [0, 1]})


def test_a_predictor_named_y_is_not_taken_for_the_response(twelve):
    X = twelve[["x", "y"]]
    with pytest.raises(TypeError, match="y is missing"):
        lmfast.ols(X, twelve["z"].to_numpy()).residuals(X)


def test_a_hypothesis_values_follow_their_names(twelve):
    fit = lmfast.ols("y ~ x + z", data=twelve)
    expected = fit.test([[0, 1, 0], [0, 0, 1]], value=[1, 0]).fvalue
    labelled = pd.Series({"z": 0, "x": 1})
    close(fit.test(["x", "z"], value=labelled).fvalue, expected)
    close(fit.test(pd.DataFrame(np.eye(2), [*"xz"], [*"xz"]), value=labelled).fvalue, expected)
    close(fit.test(["x", "Intercept"], [1, 0]).fvalue, fit.test(np.eye(2, 3), [0, 1]).fvalue)
    with pytest.raises(ValueError, match="value is labelled"):
        fit.test(np.eye(2, 3), value=labelled)
