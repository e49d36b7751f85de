"""The lasso and the elastic net at given penalties."""

import _thread
import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import ElasticNet

import lmfast
from lmfast.core import progress
from lmfast.methods import lasso


def draw(n, p, kind="independent", seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    if kind == "correlated":
        X += 3 * rng.standard_normal((n, 1))
    elif kind == "smooth":
        X = X.cumsum(axis=1).cumsum(axis=1)
    elif kind == "ties":
        X = rng.integers(0, 2, (n, p)).astype(float)
        X[:, 1], X[:, 2], X[:, 3], X[:, 4] = X[:, 0], 1 - X[:, 0], 7.1, 0
        return X, X[:, [0, 5, 6]].sum(axis=1) + rng.integers(0, 2, n)
    elif kind == "near copies":
        X[:, p // 2 :] = X[:, : p - p // 2] + X[:, p // 2 :] * np.geomspace(1e-15, 1e-3, p - p // 2)
    return X, X[:, :5].sum(axis=1) + rng.standard_normal(n)


def worst_condition(X, y, path, l1_ratio):
    """The largest breach of the optimality conditions, over the response's spread."""
    spreads = np.where(X.std(axis=0) > 1e-12, X.std(axis=0), np.inf)
    slopes, penalty = path.coef[:, 1:], path.penalty[:, None]
    b = slopes * X.std(axis=0)
    centred = X - X.mean(axis=0)
    pulls = (y - y.mean() - slopes @ centred.T) @ centred / spreads / len(y)
    pulls -= penalty * (1 - l1_ratio) * b
    l1 = penalty * l1_ratio
    return np.where(b == 0, abs(pulls) - l1, abs(pulls - l1 * np.sign(b))).max() / y.std()


@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0.02])
@pytest.mark.parametrize("shape", [(8, 40), (60, 700), (150, 200), (200, 30)])
@pytest.mark.parametrize("kind", ["independent", "correlated", "smooth", "ties", "near copies"])
def test_every_penalty_is_optimal(kind, shape, l1_ratio):
    X, y = draw(*shape, kind)
    assert worst_condition(X, y, lmfast.elastic_net(X, y, l1_ratio=l1_ratio), l1_ratio) < 1e-11


@pytest.mark.parametrize("l1_ratio", [1, 0.1])
@pytest.mark.parametrize("shape", [(250, 1500), (700, 300)])
@pytest.mark.parametrize("kind", ["independent", "ties"])
def test_hundreds_of_active_columns(kind, shape, l1_ratio, monkeypatch):
    X, y = draw(*shape, kind)
    monkeypatch.delattr(lasso, "_Homotopy")
    path = lmfast.elastic_net(X, y, l1_ratio=l1_ratio)
    assert path.size.max() > 150
    assert worst_condition(X, y, path, l1_ratio) < 1e-11


@pytest.mark.parametrize("unit", [1e-300, 1e300])
def test_columns_at_the_ends_of_the_range(unit):
    X, y = draw(30, 60)
    plain, extreme = (lmfast.elastic_net(X * u, y, cv=3) for u in (1, unit))
    np.testing.assert_allclose(extreme.coef[:, 1:] * unit, plain.coef[:, 1:], atol=1e-10)
    np.testing.assert_allclose(extreme.cv_mse, plain.cv_mse)


@pytest.mark.parametrize("kind", ["independent", "correlated", "ties"])
def test_ordinary_data_need_no_homotopy_even_when_saturated(kind, monkeypatch):
    X, y = draw(40, 900, kind)
    monkeypatch.delattr(lasso, "_Homotopy")
    path = lmfast.lasso(X, y, penalties=[1e-4, 0.1, 1e-4, 1e9])
    assert worst_condition(X, y, path, 1) < 1e-11
    assert path.size[0] == path.size[2] <= 39
    assert path.size[3] == 0


@pytest.mark.parametrize("shape", [(20, 50), (50, 20)])
def test_penalties_down_to_zero(shape):
    X, y = draw(*shape, "near copies" if shape[0] < shape[1] else "correlated")
    path = lmfast.elastic_net(X, y, penalties=[0.1, 1e-6, 1e-12, 0])
    assert worst_condition(X, y, path, 0.5) < 1e-11


@pytest.mark.parametrize("l1_ratio", [1 - 1e-6, 1 - 1e-9, 1 - 1e-15])
def test_a_tiny_ridge_on_repeated_columns(l1_ratio):
    for seed in range(20):
        X, y = draw(6 + seed, 15, seed=seed)
        X = np.column_stack([X, X[:, :3]])
        path = lmfast.elastic_net(X, y, l1_ratio=l1_ratio, penalties=[1e-8, 1e-10])
        assert worst_condition(X, y, path, l1_ratio) < 1e-12


def test_given_penalties_have_the_accuracy_of_the_knots():
    X, y = draw(300, 40, "smooth")
    knots = lmfast.lasso(X, y)
    some = knots.penalty > 1e-6 * knots.penalty[0]
    given = lmfast.lasso(X, y, penalties=knots.penalty[some])
    np.testing.assert_allclose(given.coef, knots.coef[some], atol=1e-9 * abs(given.coef).max())


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(30, 80), (80, 10)])
def test_against_scikit_learn_with_weights(shape, intercept):
    X, y = draw(*shape, "correlated")
    w = np.random.default_rng(1).uniform(0.5, 3, len(y))
    options = {"l1_ratio": 0.3, "scale": False, "intercept": intercept, "weights": w}
    path = lmfast.elastic_net(X, y, penalties=[0.05, 2, 0.4], **options)
    for penalty, coef in zip(path.penalty, path.coef, strict=True):
        peer = ElasticNet(penalty, l1_ratio=0.3, fit_intercept=intercept, tol=1e-14, max_iter=10**6)
        np.testing.assert_allclose(coef[intercept:], peer.fit(X, y, w).coef_, atol=1e-8)


@pytest.mark.parametrize("shape", [(12, 90), (60, 10)])
def test_df_is_the_divergence_of_the_fitted_values(shape):
    X, y = draw(*shape)

    def fitted(y):
        coef = lmfast.elastic_net(X, y, l1_ratio=0.2, penalties=[1, 0.1, 1e-5]).coef
        return coef[:, :1] + coef[:, 1:] @ X.T

    hats = np.array([fitted(y + step) - fitted(y - step) for step in 1e-6 * np.eye(len(y))]) / 2e-6
    path = lmfast.elastic_net(X, y, l1_ratio=0.2, penalties=[1, 0.1, 1e-5], sigma2=1)
    np.testing.assert_allclose(path.df, np.einsum("imi->m", hats), rtol=1e-6)
    np.testing.assert_allclose(path.variance, (hats**2).sum(axis=(0, 2)), rtol=1e-6)
    np.testing.assert_allclose(path.cp, path.rss - len(y) + 2 * path.df)


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("shape", [(40, 300), (90, 12)])
@pytest.mark.parametrize("intercept", [True, False])
def test_folds_equal_fits_of_their_training_rows(shape, scale, intercept):
    X, y = draw(*shape, "ties")
    folds, w = np.arange(len(y)) % 5, np.linspace(1, 2, len(y))
    folds[-1] = 5
    X[:, 7] = np.where(folds == 0, 1e9 * X[:, 7], 0.1)  # constant in one training set
    X[:, 8] += 1e6 if intercept else 3
    options = {"penalties": [0.02, 0.3, 0.1], "scale": scale, "intercept": intercept}
    squares = np.zeros(3)
    for held in folds == np.arange(6)[:, None]:
        path = lmfast.elastic_net(X[~held], y[~held], weights=w[~held], **options)
        squares += [w[held] @ (y[held] - path[i].predict(X[held])) ** 2 for i in range(3)]
    path = lmfast.elastic_net(X, y, weights=w, cv=folds, **options)
    np.testing.assert_allclose(path.cv_mse, squares / w.sum(), rtol=1e-8)


def test_the_bits_do_not_depend_on_the_threads():
    X, y = draw(200, 3000)
    one, *others = (lmfast.elastic_net(X, y, cv=3, threads=threads) for threads in (1, 2, 5))
    for other in others:
        assert np.array_equal(one.coef, other.coef)
        assert np.array_equal(one.cv_mse, other.cv_mse)


def test_it_works_as_the_other_paths_do(tmp_path):
    X, y = draw(60, 8)
    path = lmfast.elastic_net(X, y)
    assert (path.size[0], len(path)) == (0, 100)
    assert path.size[1] > 0
    assert "Elastic net" in repr(path)
    path.save(tmp_path / "path.npz")
    for twin in lmfast.load(tmp_path / "path.npz"), pickle.loads(pickle.dumps(path)):
        assert np.array_equal(twin.cp, path.cp)
        assert np.array_equal(twin.select().predict(X), path.select().predict(X))
    np.testing.assert_allclose(lmfast.elastic_net(lmfast.accumulate(X, y)).coef, path.coef)
    assert not lmfast.elastic_net(X, np.full(60, 0.1)).size.any()


@pytest.mark.parametrize("shape", [(60, 8), (30, 90)])
def test_its_plots_show_its_numbers(shape):
    X, y = draw(*shape)
    path = lmfast.elastic_net(X, y, cv=3, sigma2=1)
    shown = {"cp": path.cp, "cv": path.cv_mse, "bias_variance": path.variance}
    for kind, values in (shown | {"coef": path.coef[:, 1] * X[:, 0].std()}).items():
        ax = path.plot(kind, Figure().subplots())
        drawn = [line.get_ydata() for line in ax.lines]
        drawn += [points.get_offsets()[:, 1] for points in ax.collections]
        assert "Elastic net" in ax.get_title() + ax.get_title("left")
        assert any(
            len(some) == len(values) and np.allclose(np.sort(some), np.sort(values))
            for some in drawn
        ), kind


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("stage", ["fit", "folds", "df"])
def test_a_long_call_shows_progress_and_answers_ctrl_c(stage, monkeypatch):
    """The user presses it on seeing this stage's bar."""
    labels = {
        "fit": "fitting the penalties",
        "folds": "cross-validating",
        "df": "degrees of freedom",
    }

    def show(self, done, total=0):
        if labels[stage] in self._label and 0 < done < total:
            _thread.interrupt_main()

    X, y = draw(*{"fit": (400, 4000), "folds": (40, 9000), "df": (40, 20)}[stage])
    options = {"fit": {"l1_ratio": 1e-3}, "folds": {"cv": 10, "threads": 2}, "df": {}}[stage]
    monkeypatch.setattr(progress.Progress, "show", show)
    with pytest.raises(KeyboardInterrupt):
        _ = lmfast.elastic_net(X, y, **options).df


def test_its_risk_is_that_of_the_lasso_at_a_ratio_of_one():
    X, _ = draw(40, 5)
    options = {"penalties": [0.5, 0.05], "replicates": 20}
    risks = [
        lmfast.estimator_mse(X, np.arange(5), 1, **options, **method).fit_mse
        for method in ({"method": "lasso"}, {"method": "elastic_net", "l1_ratio": 1})
    ]
    np.testing.assert_allclose(*risks)


@pytest.mark.parametrize("l1_ratio", [0, 1.5, -1, np.nan, "half"])
def test_a_bad_ratio_is_refused(l1_ratio):
    with pytest.raises((ValueError, TypeError), match="l1_ratio"):
        lmfast.elastic_net(*draw(10, 5), l1_ratio=l1_ratio)
