"""PCR from its leading directions alone, and PCR and PLS for many responses."""

import json
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lmfast
from lmfast.methods import leave_one_out, spectrum

STATISTICS = ("coef", "rss", "df", "cp", "cv_mse", "cv_se", "step_fvalue")
PER_COMPONENT = ("x_weights", "x_loadings", "x_explained")


def close(actual, expected, tolerance=1e-9):
    scale = np.nanmax(abs(np.asarray(expected)), initial=0, where=np.isfinite(expected))
    assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def draw(n, p, m, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + rng.standard_normal((n, 1)) + 3
    return X, X @ rng.standard_normal((p, m)) + 2 * rng.standard_normal((n, m))


# The leading directions


def with_spectrum(n, p, head, tail):
    """Centred columns with known singular vectors. The values are ``head``, and then fall evenly
    in the logarithm between the two in ``tail``."""
    rng, rank = np.random.default_rng(1), min(n - 1, p)
    left = np.linalg.qr(np.column_stack([np.ones(n), rng.standard_normal((n, rank))]))[0][:, 1:]
    axes = np.linalg.qr(rng.standard_normal((p, rank)))[0]
    singular = np.append(head, np.geomspace(*tail, rank - len(head)))
    return left, singular, axes, rng.standard_normal(n)


@pytest.fixture
def full_svds(monkeypatch):
    calls, whole = [], spectrum.scaled_svd
    monkeypatch.setattr(spectrum, "scaled_svd", lambda *given: calls.append(1) or whole(*given))
    return calls


@pytest.mark.parametrize("shape", [(140, 500), (150, 150), (260, 140)])
@pytest.mark.parametrize(
    ("head", "tail"),
    [
        ([], (2, 1)),
        ([3.9], (2, 1.9)),
        ([1e3, 3e2], (1.5, 1)),
        (np.geomspace(1, 1e-4, 10), (5e-5, 1e-9)),
        (np.geomspace(1, 1e-8, 10), (5e-9, 1e-10)),
    ],
)
def test_leading_components_are_as_accurate_as_an_svds(shape, head, tail, full_svds):
    left, singular, axes, y = with_spectrum(*shape, head, tail)
    X = left * singular @ axes.T

    def slopes(left, singular, axes):
        return np.cumsum(axes[:, :10] * (y @ left / singular)[:10], axis=1).T

    def error(found):
        exact = slopes(left, singular, axes)
        return (np.linalg.norm(found - exact, axis=1) / np.linalg.norm(exact, axis=1)).max()

    def by_lapack(seed):
        order = np.random.default_rng(seed).permutation(len(X))
        u, s, vt = np.linalg.svd(X[order], full_matrices=False)
        return slopes(u[order.argsort()], s, vt.T)

    path = lmfast.pcr(X, y, max_size=10, scale=False)
    assert not full_svds
    worst = max(error(by_lapack(seed)) for seed in range(8))
    assert error(path.coef[1:, 1:]) <= max(1e-12, 10 * worst)
    close(path.rss[1:], y.var() * len(y) - np.cumsum((y @ left[:, :10]) ** 2), 1e-7)
    scores = path.transform(X) / singular[:10]
    close(scores.T @ scores, np.eye(10), 1e-14 * singular[0] / singular[9])


@pytest.mark.parametrize("shape", [(170, 300), (220, 130), (170, 520)])
@pytest.mark.parametrize("unit", [1e-170, 1, 1e170])
def test_leading_components_begin_the_whole_path(shape, unit, full_svds):
    X, Y = draw(*shape, 2)
    X[:, 5], X[:, 6], weights = 1, X[:, 7], np.arange(len(X)) % 3 + 1.0
    options = {"weights": weights, "cv": 5, "sigma2": 2, "scale": unit == 1}
    few = lmfast.pcr(X * unit, Y, max_size=6, **options)
    assert not full_svds
    whole = lmfast.pcr(X * unit, Y, **options)
    close(few.coef[..., 1:], whole.coef[:, :7, 1:])
    for name in STATISTICS[1:]:
        close(getattr(few, name), getattr(whole, name)[:, :7])
    for name in PER_COMPONENT:
        close(getattr(few, name), getattr(whole, name)[..., :6])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rounding_is_not_taken_for_leading_components(dtype):
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((140, 4)) @ rng.standard_normal((4, 200)) + 1000).astype(dtype)
    with pytest.warns(lmfast.RankWarning, match="only 4 components"):
        lmfast.pcr(X, rng.standard_normal(140), max_size=6)


def test_tied_components_are_orthogonal():
    left, _, axes, y = with_spectrum(140, 200, [], (1, 1))
    path = lmfast.pcr(left @ axes.T, y, max_size=5, scale=False)
    scores = path.transform(left @ axes.T)
    close(scores.T @ scores, np.eye(5), 1e-13)


@pytest.mark.parametrize("shape", [(140, 500), (260, 140)])
@pytest.mark.parametrize(
    "head", [[9, 9], [9, 5, 5, 5], [2.3, 2.2, 2.1, 2.1], [2.4, 2.3, 2.2, 2.1, 2.1, 2.1]]
)
@pytest.mark.parametrize("tail", [(2, 1), (1, 1), (1, 1e-9)])
def test_a_repeated_component_is_found_each_time(shape, head, tail):
    left, singular, axes, y = with_spectrum(*shape, head, tail)
    X = left * singular @ axes.T
    scores = lmfast.pcr(X, y, max_size=5, scale=False).transform(X)
    close(scores.T @ scores, np.diag(singular[:5] ** 2), 1e-13)


@pytest.mark.parametrize("levels", [[150], [70, 70]])
def test_leading_components_of_balanced_dummies(levels):
    """Their few distinct singular values end a Krylov space after a few steps."""
    cells = np.indices([*levels, 2]).reshape(len(levels) + 1, -1)
    X = np.hstack([np.eye(count)[codes] for count, codes in zip(levels, cells, strict=False)])
    X[:, :3] *= [4, 3, 3]
    scores = lmfast.pcr(X, np.arange(len(X)), max_size=2, scale=False).transform(X)
    squares = np.linalg.eigvalsh(np.cov(X.T) * (len(X) - 1))[:-3:-1]
    close(scores.T @ scores, np.diag(squares), 1e-13)


def test_leading_components_have_the_same_bits_on_any_threads(full_svds):
    X, Y = draw(450, 700, 1)
    first, *others = (lmfast.pcr(X, Y, max_size=4, threads=count).x_weights for count in (1, 2, 4))
    assert not full_svds
    for other in others:
        assert_array_equal(other, first)


# Batches


@pytest.mark.parametrize("method", [lmfast.pcr, lmfast.pls])
@pytest.mark.parametrize("shape", [(12, 20, 3), (90, 4, 34), (14, 7, 8)])
@pytest.mark.parametrize("twist", ["none", "loo", "gaps", "own weights", "no intercept", "short"])
def test_members_are_their_own_paths(method, shape, twist, tmp_path):
    X, Y = draw(*shape)
    options = {"cv": "loo" if twist == "loo" else np.arange(len(X)) % 4, "missing": "drop"}
    options["intercept"], weights = twist != "no intercept", np.ones_like(Y)
    if twist == "loo":
        X, Y, weights = X[:14], Y[:14, :3], weights[:14, :3]
    elif twist == "gaps":
        Y[:2, 0] = Y[5, -1] = np.nan
    elif twist == "own weights":
        weights = np.random.default_rng(0).uniform(1, 3, Y.shape)
    elif twist == "short":  # PLS has no component for this member
        Y[:, 0] = 7
    batch = method(X, Y, weights=weights if twist == "own weights" else None, **options)
    batch.save(tmp_path / "path")
    chosen = batch.select()
    for i in 0, Y.shape[1] - 1:
        alone = method(X, Y[:, i], weights=weights[:, i], **options)
        count, by_model = len(alone), STATISTICS + ("vip", "df_raw") * (method is lmfast.pls)
        for copy in batch, lmfast.load(tmp_path / "path"), pickle.loads(pickle.dumps(batch)):
            for name in by_model:
                close(getattr(copy, name)[i, :count], getattr(alone, name), 1e-7)
                close(getattr(copy[i], name), getattr(alone, name), 1e-7)
            for name in PER_COMPONENT:
                close(getattr(copy, name)[i, ..., : count - 1], getattr(alone, name), 1e-7)
                assert not getattr(copy, name)[i, ..., count - 1 :].any()
            close(copy[i].transform(X), alone.transform(X), 1e-7)
        assert (batch.rss[i, count:] == batch.rss[i, count - 1]).all()
        assert (batch.df[i, count:] == batch.df[i, count - 1]).all()
        assert chosen.size[i] == chosen[i].size == alone.select().size
        close(chosen.predict(X)[:, i], alone.select().predict(X))
        if method is lmfast.pls:
            close(chosen.vip[i], alone.select().vip)
    assert str(batch)
    assert str(chosen)


@pytest.mark.parametrize("options", [{}, {"joint": True}])
def test_leaving_out_wide_rows_keeps_the_design_shared(options, monkeypatch):
    X, Y = draw(12, 60, 3)
    weights = np.arange(12) % 5 * 0.5
    options = {"weights": weights, "max_size": 3, **options}
    by_folds = lmfast.pls(X, Y, cv=np.arange(12), **options)
    monkeypatch.setattr(leave_one_out, "_sums_of_members", None)  # it holds p × p for each member
    close(lmfast.pls(X, Y, cv="loo", **options).cv_mse, by_folds.cv_mse)


@pytest.mark.parametrize("factor", [0, 1])
@pytest.mark.parametrize("method", ["pcr", "pls", "joint"])
def test_wide_components_hold_under_two_copies(method, factor):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((130, 12_000)) + factor * rng.standard_normal((130, 1))
    Y, options = rng.standard_normal((130, 2)), {"joint": True} if method == "joint" else {}
    fit = lmfast.pcr if method == "pcr" else lmfast.pls
    fit(X[:, :400], Y, max_size=4, **options)  # imports what it needs
    tracemalloc.start()
    fit(X, Y, max_size=4, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * X.nbytes


def test_a_batch_of_pls_has_the_same_bits_on_any_threads():
    X, Y = draw(300, 600, 3)
    first, *others = (lmfast.pls(X, Y, max_size=5, threads=count).rss for count in (1, 2, 4))
    for other in others:
        assert_array_equal(other, first)


def test_a_batch_is_transformed_a_member_at_a_time():
    X, Y = draw(20, 3, 2)
    with pytest.raises(ValueError, match=r"path\[i\].transform"):
        lmfast.pcr(X, Y).transform(X)


# Joint PLS


@pytest.mark.parametrize(
    "case", json.loads((Path(__file__).parent / "saved/pls2.json").read_text()), ids="abc"
)
def test_joint_pls_equals_rs(case, tmp_path):
    n, p, m, size = case["shape"]
    X, Y = np.reshape(case["X"], (p, n)).T, np.reshape(case["Y"], (m, n)).T
    options = {"max_size": size, "scale": bool(*case["scale"]), "joint": True}
    path = lmfast.pls(X, Y, cv=np.array(case["folds"]), **options)
    path.save(tmp_path / "path")
    for copy in path, lmfast.load(tmp_path / "path"), pickle.loads(pickle.dumps(path)):
        fitted = [copy.at(k).predict(X).T for k in range(1, size + 1)]
        close(np.ravel(fitted), case["fitted"], 1e-11)
        close(copy.rss[:, 1:].T, ((fitted - Y.T) ** 2).sum(axis=-1), 1e-11)
        close(abs(copy[1].x_weights.T.ravel()), np.abs(case["weights"]))
        close(copy.x_explained[0], case["explained"])
        close(copy.cv_mse[:, 1:].T.ravel(), case["cv_mse"])
        errors = Y - copy.at(2).held_out(X, Y)
        close((errors**2).mean(axis=0), case["cv_mse"][m : 2 * m])
        with pytest.raises(ValueError, match="whole batch"):
            copy.at(2)[0].held_out(X, Y[:, 0])
        assert_array_equal(copy.select().size, [copy.cv_mse.sum(axis=0).argmin()] * m)
    close(lmfast.pls(X, Y, cv="loo", **options).cv_mse[:, 1:].T.ravel(), case["loo_mse"])


@pytest.mark.parametrize("shape", [(50, 6), (15, 40)])
def test_joint_pls_of_multiples_of_one_response_is_ordinary(shape):
    X, Y = draw(*shape, 1)
    for multiples in [1], np.arange(1, 41):
        joint = lmfast.pls(X, Y * multiples, joint=True, max_size=6, cv=3)
        alone = lmfast.pls(X, Y[:, 0], max_size=6, cv=3)
        for name in "coef", "rss", "cv_mse", "vip", *PER_COMPONENT:
            close(getattr(joint[0], name), getattr(alone, name))


@pytest.mark.parametrize("unit", [1e-150, 1, 1e150])
def test_joint_pls_ends_at_least_squares(unit):
    X, Y = draw(200, 30, 3)
    X[:, 1] = X[:, 0] - X[:, 2]
    path = lmfast.pls(X * unit, Y / unit, joint=True, scale=False)
    centred = X - X.mean(axis=0)
    close(path.coef[:, -1, 1:].T * unit * unit, np.linalg.pinv(centred, 1e-10) @ Y)


@pytest.mark.parametrize("rule", ["cp", "aic", "bic", "gcv", "adj_r2", "cp<=df", "f<1"])
def test_joint_rules_take_the_mean_over_responses_that_vary(rule):
    X, Y = draw(60, 12, 4)
    Y[:, 0] = 1
    path = lmfast.pls(X, Y, joint=True)
    if rule == "cp<=df":
        size = np.argmax(path.cp[1:].mean(axis=0) <= path.df[0] + 1e-9)
    elif rule == "f<1":
        size = np.argmax(path.step_fvalue[1:].mean(axis=0) < 1) - 1
    else:
        size = np.argmin(getattr(path, rule)[1:].mean(axis=0) * (-1 if rule == "adj_r2" else 1))
    with pytest.warns(lmfast.SelectionWarning, match="too many"):
        assert_array_equal(path.select(rule).size, [size] * 4)


def test_joint_pls_needs_the_same_rows(tmp_path):
    X, Y = draw(30, 4, 3)
    X[3, 1], folds, kept = np.nan, np.arange(30) % 3, np.arange(30) != 3
    path = lmfast.pls(X, Y, joint=True, missing="drop", cv=folds)
    path.save(tmp_path / "path")
    whole = lmfast.pls(X[kept], Y[kept], joint=True, cv=folds[kept])
    for name in STATISTICS + PER_COMPONENT:
        close(getattr(lmfast.load(tmp_path / "path"), name), getattr(whole, name))
    close(path.at(2).held_out(X, Y)[kept], whole.at(2).held_out(X[kept], Y[kept]))

    weights = np.random.default_rng(0).uniform(1, 2, Y.shape)
    with pytest.raises(ValueError, match="same weights"):
        lmfast.pls(X, Y, joint=True, missing="drop", weights=weights)
    Y[0, 0] = Y[1, 1] = Y[2, 2] = np.nan
    with pytest.raises(ValueError, match="same rows"):
        lmfast.pls(X, Y, joint=True, missing="drop")
    with pytest.raises(ValueError, match="nominal"):
        lmfast.pls(X, Y, joint=True, df_method="effective")


def dependent_rows(kind, rng, n, p):
    if kind == "dummies":
        return np.hstack([np.eye(p // 2)[rng.integers(p // 2, size=n)] for _ in range(2)])
    if kind == "repeats":
        return rng.standard_normal((n, p))[rng.integers(n, size=n)]
    left, right = (np.linalg.qr(rng.standard_normal((size, n - 4)))[0] for size in (n, p))
    return left * rng.choice([1, 2, 5], n - 4) @ right.T


@pytest.mark.parametrize("kind", ["dummies", "repeats", "tied spectrum"])
@pytest.mark.parametrize(("p", "offset"), [(20, 0), (22, 1e6), (60, 0)])
@pytest.mark.parametrize("joint", [False, True])
def test_pls_on_dependent_wide_rows_ends_at_the_shortest_least_squares(rng, kind, p, offset, joint):
    for signal in [0, 1, 1e2, 1e4] * 5:
        X = dependent_rows(kind, rng, 21, p)
        Y = signal * X[:, :2] + rng.standard_normal((21, 2))
        shortest = np.linalg.lstsq(X - X.mean(axis=0), Y[:, 0], rcond=1e-9)[0]
        slopes = lmfast.pls(X + offset, Y, scale=False, joint=joint)[0].coef[-1, 1:]
        assert_allclose(slopes, shortest, atol=1e-6 * abs(shortest).max())


@pytest.mark.parametrize("stored", [lambda X: X + 1e6, np.float32])
def test_the_lasso_does_not_fit_the_rounding_of_dependent_wide_rows(rng, stored):
    for _ in range(5):
        X, y = dependent_rows("tied spectrum", rng, 13, 14), rng.standard_normal(13)
        least = np.linalg.lstsq(np.c_[np.ones(13), X], y, rcond=1e-9)[0]
        rss = np.sum((y - np.c_[np.ones(13), X] @ least) ** 2)
        assert_allclose(lmfast.lasso(stored(X), y).rss[-1], rss, rtol=1e-4)
