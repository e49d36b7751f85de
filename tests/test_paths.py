"""The Cp sweep, and the statistics and rules that all paths share."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from helpers import close, regression, unwarned, with_ones

import lmfast

METHODS = [
    lmfast.cp_sweep,
    lmfast.pcr,
    lmfast.pls,
    lmfast.ridge,
    lmfast.lasso,
    lmfast.stepwise,
    lmfast.best_subsets,
]


@pytest.mark.parametrize("weighted", [False, True])
def test_sweep_equals_a_fit_for_each_model(rng, weighted):
    X, y = regression(rng, 80, 6)
    w = rng.uniform(0.5, 2, 80) if weighted else np.ones(80)
    path = lmfast.cp_sweep(X, y, weights=w if weighted else None)
    peers = [sm.WLS(y, with_ones(X[:, :size]), weights=w).fit() for size in range(7)]
    rss, df, sigma2 = np.array([peer.ssr for peer in peers]), np.arange(1, 8), peers[-1].scale
    for ours, theirs in (
        ("r2", "rsquared"),
        ("adj_r2", "rsquared_adj"),
        ("aic", "aic"),
        ("bic", "bic"),
    ):
        close(getattr(path, ours), [getattr(peer, theirs) for peer in peers])
    close(
        [path.cp, path.gcv, path.variance, path.bias2, path.ss_omitted],
        [
            rss / sigma2 - 80 + 2 * df,
            80 * rss / (80 - df) ** 2,
            df * sigma2,
            rss - (80 - df) * sigma2,
            rss - rss[-1],
        ],
    )
    table = lmfast.ols(X, y, weights=w).anova()
    close(
        [path.step_fvalue[1:], path.step_pvalue[1:]], [table["fvalue"][:-1], table["pvalue"][:-1]]
    )
    for model, peer in zip(path, peers, strict=True):
        close([model.coef, path.coef[model.index]], [np.pad(peer.params, (0, 6 - model.size))] * 2)
        close(model.predict(X), peer.fittedvalues)
        close(model.refit().stderr, peer.bse)
    assert "ignore the selection" in str(path.at(2).refit())


def test_where_sigma2_comes_from(rng):
    X, y = regression(rng, 40, 6)
    full = lmfast.cp_sweep(X, y)
    for method in lmfast.cp_sweep, lmfast.pcr, lmfast.pls, lmfast.stepwise, lmfast.best_subsets:
        close(method(X, y, max_size=2).sigma2, full.sigma2)
    close(lmfast.cp_sweep(X, y, sigma2_at=3).sigma2, full.rss[3] / 36)
    given = lmfast.cp_sweep(X, y, sigma2=2.5)
    close([given.cp, given.ss_omitted], [full.rss / 2.5 - 40 + 2 * full.df, full.ss_omitted])
    with pytest.warns(lmfast.SelectionWarning, match="only 3 degrees"):
        lmfast.cp_sweep(X[:10], y[:10]).select()


def test_saturated_data(rng):
    X, y = regression(rng, 20, 30)
    path = lmfast.cp_sweep(X, y)
    close(path.sigma2, path.rss[14] / 5)
    with pytest.warns(lmfast.SelectionWarning, match="saturated"):
        assert path.select().size < 19
    searched = lmfast.stepwise(X, y)
    assert np.isnan(searched.cp).all()
    assert "saturated" in str(searched)
    for untrusted, rule in (
        (path, "aic"),
        (path, "bic"),
        (path, "adj_r2"),
        (searched, "cp"),
        (lmfast.lasso(X, y), "cp"),
    ):
        with pytest.raises(ValueError, match=r"cv=.*sigma2="):
            untrusted.select(rule)
    assert lmfast.stepwise(X, y, sigma2=1.0).select().size < 19


def test_an_aliased_row_repeats_the_fit_before_it(d):
    with pytest.warns(lmfast.RankWarning, match="'x1'"):
        path = lmfast.cp_sweep(np.c_[d.x, 2 * d.x, d.z], d.y, sigma2=1.0)
    close(
        [path.size, path.df, path.rss],
        [[0, 1, 2, 3], [1, 2, 2, 3], [17.5, 132 / 35, 132 / 35, 1 / 3]],
    )
    assert np.isnan(path.step_fvalue).tolist() == [True, False, True, False]
    assert path.select("f<1").size == 3
    with pytest.warns(lmfast.RankWarning, match="predictions"):
        assert np.isnan(path[2].predict([[1, 5, 0], [1, 2, 0]])).tolist() == [True, False]


@pytest.mark.parametrize("seed", range(10))
def test_rules(seed):
    X, y = regression(np.random.default_rng(seed), 50, 8, noise=3)
    path = lmfast.cp_sweep(X, y, cv=5)
    best = path.cv_mse.argmin()
    expected = {rule: getattr(path, rule).argmin() for rule in ("cp", "aic", "bic", "gcv")} | {
        "adj_r2": path.adj_r2.argmax(),
        "cv": best,
        None: best,
        "cv1se": np.argmax(path.cv_mse <= path.cv_mse[best] + path.cv_se[best]),
        "cp<=df": np.argmax(path.cp <= path.df + 1e-9),
        "f<1": np.argmax([*(path.step_fvalue < 1), True]) - 1,
    }
    assert {rule: path.select(rule).index for rule in expected} == expected


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("intercept", [True, False])
def test_every_path_is_consistent_and_free_of_units(rng, method, intercept):
    X, y = regression(rng, 60, 5)
    units = 10.0 ** np.array([-200, -3, 0, 8, 200])
    path, rescaled = method(X, y, intercept=intercept), method(X * units, y, intercept=intercept)
    close(rescaled.rss, path.rss)
    close(rescaled.coef[:, intercept:] * units, path.coef[:, intercept:])
    close(path.variance + path.bias2, path.sigma2 * path.search_cp)
    close(rescaled.search_df, path.search_df)
    close([np.sum((y - model.predict(X)) ** 2) for model in path], path.rss)
    close(method(lmfast.accumulate(X, y), intercept=intercept).coef, path.coef)


@pytest.mark.parametrize("method", METHODS)
def test_constant_and_duplicate_columns_and_a_constant_response(rng, method):
    X, y = regression(rng, 40, 3)
    padded = np.c_[np.full(40, 0.1), X, X[:, 1]]
    with unwarned():
        path, flat = method(padded, y, cv=4), method(padded, np.full(40, 0.3), cv=4)
    assert np.isfinite([path.cp, path.cv_mse, *path.coef.T]).all()
    assert not path.coef[:, 1].any()
    close(path.rss.min(), lmfast.ols(X, y).rss, rtol=1e-4)
    for rule in "cp", "bic", "cv":
        close(flat.select(rule).coef, [0.3, 0, 0, 0, 0, 0])


@pytest.mark.parametrize("method", [lmfast.pcr, lmfast.pls])
def test_part_of_a_batch_keeps_its_sizes_when_it_lacks_the_longest_path(rng, method):
    X, Y = rng.standard_normal((14, 20)), rng.standard_normal((14, 3))
    Y[:4, 1] = Y[:5, 2] = np.nan
    paths = method(X, Y, missing="drop", cv=3)
    for part in paths[1:], pickle.loads(pickle.dumps(paths[1:])):
        close([part.size, part.rss, part.cv_mse], [paths.size[1:], paths.rss[1:], paths.cv_mse[1:]])


def test_compare(rng):
    X, y = regression(rng, 60, 6)
    paths = {"short": lmfast.cp_sweep(X[:, :3], y), "ridge": lmfast.ridge(X, y, cv=5)}
    table, sigma2 = lmfast.compare(paths), lmfast.ols(X, y).sigma2
    names = "method size df rss cp search_df search_cp variance bias2 cv_mse"
    assert list(table) == names.split()
    close(
        table["cp"], [lmfast.cp_sweep(X[:, :3], y, sigma2=sigma2).cp.min(), paths["ridge"].cp.min()]
    )
    assert lmfast.compare(paths, sigma2=1e6)["size"][0] == 0
    with pytest.raises(ValueError, match="different rows"):
        lmfast.compare(paths | {"other": lmfast.pcr(X[1:], y[1:])})


def test_bad_arguments(rng):
    X, y = regression(rng, 12, 3)
    path = lmfast.ridge(X, y)
    cases = {
        "rule must be one of": lambda: path.select("mallows"),
        "needs cross-validation": lambda: path.select("cv"),
        "needs a nested path": lambda: path.select("f<1"),
        "No model has the size 1": lambda: path.at(1),
        "Only a subset": lambda: path[0].refit(),
        "max_size must be at least 0": lambda: lmfast.pcr(X, y, max_size=-1),
        "sigma2 must be above 0": lambda: lmfast.pls(X, y, sigma2=0),
        "no model has that size": lambda: lmfast.cp_sweep(X, y, sigma2_at=9),
        "entry 1 is -1": lambda: lmfast.lasso(X, y, penalties=[1, -1]),
        "cv must be at least 2": lambda: lmfast.pls(X, y, cv=1),
        "only 12 rows": lambda: lmfast.pls(X, y, cv=13),
        "two different folds": lambda: lmfast.pls(X, y, cv=[1] * 12),
        "cv must be a number of folds": lambda: lmfast.pls(X, y, cv="LOO"),
        "needs the rows": lambda: lmfast.pls(lmfast.accumulate(X, y), cv=3),
        "one response": lambda: lmfast.lasso(X, np.c_[y, y]),
    }
    for message, call in cases.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.filterwarnings("ignore::lmfast.RankWarning")
def test_a_wide_sweep_is_that_of_its_leading_columns():
    rng = np.random.default_rng(0)
    X, y, folds = rng.standard_normal((24, 90)), rng.standard_normal(24), np.arange(24) % 4
    X[:, 3] = X[:, 1]
    X[:, 5] = folds == 0  # which one training set cannot fit
    wide, narrow = (lmfast.cp_sweep(X[:, :p], y, cv=folds, sigma2=1) for p in (90, 24))
    for size in range(24):
        design = np.column_stack([np.ones(24), X[:, :size]])
        fitted = design @ np.linalg.lstsq(design, y, rcond=None)[0]
        np.testing.assert_allclose(wide[size].predict(X), fitted, atol=1e-9)
        assert wide.rss[size] == pytest.approx(((y - fitted) ** 2).sum())
    same = np.minimum(np.arange(91), 24)
    for name in "rss", "df", "cv_mse":
        np.testing.assert_allclose(getattr(wide, name), getattr(narrow, name)[same], rtol=1e-8)
