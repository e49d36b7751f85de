"""PCR, PLS, ridge and the lasso."""

import numpy as np
import pytest
import scipy.linalg
from helpers import close, lstsq, regression
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.linear_model import Lasso, Ridge
from sklearn.preprocessing import StandardScaler

import lmfast

SHAPES = [(70, 8), (15, 40)]


@pytest.mark.parametrize(("n", "p"), SHAPES)
@pytest.mark.parametrize("scale", [True, False])
def test_components_agree_with_scikit_learn(rng, n, p, scale):
    X, y = regression(rng, n, p, correlation=0.8)
    Z = StandardScaler(with_std=scale).fit_transform(X)
    pls, pcr = (method(X, y, max_size=5, scale=scale) for method in (lmfast.pls, lmfast.pcr))
    for m in range(1, 6):
        peer, axes = PLSRegression(m, scale=False).fit(Z, y), PCA(m, svd_solver="full").fit(Z)
        close(pls.at(m).predict(X), peer.predict(Z))
        close(pcr.rss[m], lstsq(axes.transform(Z), y)[1])
    close([pls.x_weights, pls.x_loadings], [peer.x_weights_, peer.x_loadings_], 1e-8)
    close(pls.transform(X), peer.x_scores_, 1e-8)
    sums = (peer.x_scores_**2).sum(axis=0)
    close(pls.x_explained, sums * (peer.x_loadings_**2).sum(axis=0) / (Z**2).sum())
    gains = sums * peer.y_loadings_[0] ** 2
    close(pls.vip[5], np.sqrt(p * peer.x_weights_**2 @ gains / gains.sum()))
    close(pcr.x_weights, axes.components_.T)
    close(pcr.transform(X), axes.transform(Z))
    close(pcr.x_explained, axes.explained_variance_ratio_)


@pytest.mark.parametrize(("n", "p", "faint"), [(30, 7, False), (12, 25, False), (30, 7, True)])
def test_pls_df_against_finite_differences(rng, n, p, faint):
    X, y = regression(rng, n, p, correlation=0.7)
    if faint:  # y has no effect along one principal component
        score = lmfast.pcr(X, y).transform(X)[:, 2]
        y -= score * (score @ y) / (score @ score)

    def fitted(response):
        return lmfast.pls(X, response, max_size=5).coef @ np.c_[np.ones(n), X].T

    trace = (
        sum((fitted(y + step) - fitted(y - step))[:, i] for i, step in enumerate(1e-6 * np.eye(n)))
        / 2e-6
    )
    path = lmfast.pls(X, y, max_size=5)
    close(path.df_raw, trace, rtol=1e-5)
    close(
        path.df,
        np.minimum(np.maximum.accumulate(np.maximum(path.df_raw, np.arange(1, 7))), min(n, p + 1)),
    )
    close(lmfast.pls(X, y, max_size=5, df_method="nominal").df, np.arange(1, 7))


def test_too_many_components(rng):
    X, y = regression(rng, 30, 3)
    for method in lmfast.pls, lmfast.pcr:
        with pytest.warns(lmfast.RankWarning, match="only 3 components"):
            close(method(np.c_[X, X @ [1, 2, 3]], y, max_size=9).rss[-1], lstsq(X, y)[1])
    orthogonal = scipy.linalg.hadamard(16)[:, 1:6]
    path = lmfast.pls(orthogonal, y[:16])
    close([path.size, path.df], [[0, 1], [1, 6]])


def test_pls_stays_at_least_squares_with_aliased_columns(rng):
    X, y = regression(rng, 4000, 40, correlation=0)
    path = lmfast.pls(np.c_[X, X[:, :3]], y)
    close(path.coef[-1], lmfast.pcr(np.c_[X, X[:, :3]], y).coef[-1])
    wide = rng.standard_normal((80, 900))
    close(lmfast.pls(wide, y[:80]).coef[-1], lmfast.pcr(wide, y[:80]).coef[-1])


@pytest.mark.parametrize(("n", "p"), SHAPES)
@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_penalties_agree_with_scikit_learn(rng, n, p, scale, weighted):
    X, y = regression(rng, n, p)
    w, penalties = rng.uniform(0.5, 3, n) if weighted else None, [0.1, 30, 0.7]
    Z = StandardScaler(with_std=scale).fit(X, sample_weight=w).transform(X)
    for method, peer in (lmfast.ridge, Ridge()), (lmfast.lasso, Lasso(tol=1e-14, max_iter=10**6)):
        path = method(X, y, penalties=penalties, scale=scale, weights=w)
        for model, penalty in zip(path, penalties, strict=True):
            close(model.predict(X), peer.set_params(alpha=penalty).fit(Z, y, w).predict(Z), 1e-8)
            assert (model.penalty, model.size) == (penalty, np.count_nonzero(peer.coef_))


def test_ridge_statistics(d, rng):
    path = lmfast.ridge(d.x, d.y, penalties=[1], scale=False, cv="loo")
    close(path.coef[0], [21 / 37, 31 / 37])
    close([path.gcv[0], path.cv_mse[0]], [1.391467, 1.179643], atol=1e-6)
    X, y = regression(rng, 30, 4)
    path, Z = lmfast.ridge(X, y), StandardScaler().fit_transform(X)
    H = 1 / 30 + Z @ np.linalg.solve(Z.T @ Z + path.penalty[50] * np.eye(4), Z.T)
    close([path.df[50], path.variance[50]], [np.trace(H), path.sigma2 * np.trace(H @ H)])
    assert len(path) == 100
    assert (np.diff(path.penalty) < 0).all()


def test_unscaled_columns_of_very_different_sizes(rng):
    X, y = regression(rng, 50, 30)
    X *= 10.0 ** rng.uniform(-12, 12, 30)
    for path in lmfast.ridge(X, y, penalties=[0], scale=False), lmfast.pcr(X, y, scale=False):
        close(path.coef[-1], lmfast.ols(X, y).coef, atol=0)


@pytest.mark.parametrize("seed", range(200))
def test_lasso_is_optimal_at_and_between_its_knots(seed):
    rng = np.random.default_rng(seed)
    n, p = rng.integers(4, 40), rng.integers(1, 30)
    X, y = regression(rng, n, p, correlation=rng.choice([0, 0.9, 0.999]))
    if seed % 4 == 1:  # few values make many ties
        X, y = rng.integers(0, 2, (n, p)).astype(float), rng.integers(0, 3, n).astype(float)
    elif seed % 4 == 2:
        X = np.c_[X, -X[:, ::2], X[:, 0] + X[:, -1]]
    elif seed % 4 == 3:
        X = scipy.linalg.hadamard(32)[:, 1 : p + 1].astype(float)
        y = X @ rng.integers(-2, 3, p)
    scale = seed % 3 > 0
    knots = lmfast.lasso(X, y, scale=scale).penalty
    assert knots[-1] == 0
    assert (np.diff(knots) < 0).all()
    path = lmfast.lasso(X, y, scale=scale, penalties=np.r_[knots, (knots[1:] + knots[:-1]) / 2])
    Z = StandardScaler(with_std=scale).fit_transform(X)
    for penalty, coef in zip(path.penalty, path.coef, strict=True):
        correlations, slack = Z.T @ (y - coef[0] - X @ coef[1:]) / len(y), 1e-8 * knots[0] + 1e-13
        assert (abs(correlations) <= penalty + slack).all()
        close(correlations[coef[1:] != 0], penalty * np.sign(coef[1:][coef[1:] != 0]), atol=slack)


def test_the_lasso_with_a_rounded_copy_of_a_column():
    a = np.array([9.0, 8, 6, 1, 4, 3])
    X = np.c_[a, (a / 3).round(10), [1, 2, 5, 7, 6, 3]]
    path = lmfast.lasso(X, [4, 6, 8, 1, 6, 3], penalties=[0.38, 0.2])
    close(path.rss, [21.8696, 15.5794], rtol=1e-5)


@pytest.mark.parametrize("digits", range(4, 17))
def test_the_lasso_is_optimal_with_near_copies(digits):
    rng = np.random.default_rng(digits)
    for _ in range(60):
        n, p = rng.integers(5, 30), rng.integers(1, 8)
        X, y = regression(rng, n, p)
        copies = X[:, rng.integers(p, size=rng.integers(1, 4))] / rng.choice([3, -7, 1])
        X = np.c_[X, copies.round(digits)]
        Z = (X - X.mean(axis=0)) / X.std(axis=0)
        penalties = abs(Z.T @ y).max() / n * np.geomspace(1, 1e-3, 40)
        path = lmfast.lasso(X, y, penalties=penalties)
        slopes = path.coef[:, 1:] * X.std(axis=0)
        pulls = (y - y.mean() - slopes @ Z.T) @ Z / n / penalties[:, None]
        assert abs(pulls).max() < 1 + 1e-6
        close(pulls[slopes != 0], np.sign(slopes[slopes != 0]), rtol=1e-6)


@pytest.mark.parametrize("method", [lmfast.ridge, lmfast.lasso, lmfast.pcr, lmfast.pls])
@pytest.mark.parametrize("dollars", [1e9, 1e15, 1e60])
def test_a_default_path_reaches_least_squares_in_any_units(rng, method, dollars):
    X = rng.standard_normal((200, 3)) * [dollars, 0.05, 1]
    y = 20 * X[:, 1] + 0.1 * rng.standard_normal(200)
    if method is lmfast.pls and dollars > 1e9:
        with pytest.raises(ValueError, match="Pass scale=True"):
            method(X, y, scale=False)
    else:
        close(method(X, y, scale=False).r2.max(), lmfast.ols(X, y).r2, rtol=1e-5)


@pytest.mark.parametrize("method", [lmfast.ridge, lmfast.lasso, lmfast.stepwise, lmfast.pls])
def test_no_rule_picks_an_interpolant(rng, method):
    X, y = regression(rng, 60, 200)
    path = method(X, y, **({"df_method": "nominal"} if method is lmfast.pls else {}))
    for rule in "aic", "bic", "gcv", "adj_r2":
        with pytest.raises(ValueError, match="cannot be trusted"):
            path.select(rule)


@pytest.mark.parametrize("method", [lmfast.lasso, lmfast.ridge, lmfast.stepwise])
@pytest.mark.parametrize("rule", ["cp", "aic", "gcv"])
@pytest.mark.parametrize("p", [62, 200])
def test_repeated_rows_do_not_hide_saturation(rng, method, rule, p):
    X, y = regression(rng, 60, p)
    for rows in np.r_[:60, 0], rng.integers(60, size=60), np.r_[:60, :60]:
        with pytest.raises(ValueError, match="cannot be trusted"):
            method(X[rows], y[rows]).select(rule)


@pytest.mark.parametrize("n", [200, 70])
def test_smooth_columns_lose_nothing_to_the_rank_rule(rng, n):
    x = rng.uniform(size=n)
    X = np.exp(-((x[:, None] - np.linspace(0, 1, 100)) ** 2) / 0.045)
    y = np.sin(12 * x) + 0.3 * rng.standard_normal(n)
    Z, centred = (X - X.mean(axis=0)) / X.std(axis=0), y - y.mean()
    left, singular, axes = np.linalg.svd(Z, full_matrices=False)
    ridge = lmfast.ridge(X, y, penalties=[1e-4])
    slopes = (left.T @ centred * singular / (singular**2 + 1e-4)) @ axes
    close(ridge.coef[0, 1:] * X.std(axis=0), slopes, rtol=1e-6, atol=1e-6)
    close(ridge.rss, np.sum((centred - Z @ slopes) ** 2))
    close(lmfast.pcr(X, y).rss[10], centred @ centred - np.sum((centred @ left[:, :10]) ** 2))
    pulls = (y - lmfast.lasso(X, y, penalties=[1e-3])[0].predict(X)) @ Z / n
    close(abs(pulls).max(), 1e-3, rtol=1e-6)
    shuffled = X[:, rng.permutation(100)]
    close(lmfast.pls(X, y).rss[8], lmfast.pls(shuffled, y).rss[8])
