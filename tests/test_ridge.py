"""Ridge for many responses, and on wide data."""

import gc
import tracemalloc

import numpy as np
import pytest
from helpers import copies, repickled
from numpy.testing import assert_allclose, assert_array_equal
from precise import Precise

import lmfast
from lmfast.core.numerics import pick
from lmfast.methods import crossval, ridge_folds, spectrum
from lmfast.methods import held_out as held_out_rows

PENALTIES = [300, 30, 3, 0.3, 1e-3]


def draw(n, p, responses=None, correlation=0.0, noise=1.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    for j in range(1, p):
        X[:, j] = correlation * X[:, j - 1] + (1 - correlation**2) ** 0.5 * X[:, j]
    shape = () if responses is None else (responses,)
    y = X[:, :5] @ rng.normal(size=(5, *shape)) + noise * rng.normal(size=(n, *shape))
    return X * rng.uniform(0.5, 2, p) + 3, y + 1


def deviations(X, w):
    return np.sqrt(np.average((X - np.average(X, 0, w)) ** 2, 0, w))


def direct(X, y, penalty, w, scales, intercept=True):
    """The intercept and the slopes, by least squares on the augmented rows."""
    x0, y0 = (np.average(v, 0, w) * intercept for v in (X, y))
    A = np.vstack([(X - x0) / scales * w[:, None] ** 0.5, penalty**0.5 * np.eye(X.shape[1])])
    b = np.concatenate([((y - y0).T * w**0.5).T, np.zeros((X.shape[1], *y.shape[1:]))])
    slopes = (np.linalg.lstsq(A, b, rcond=1e-12)[0].T / scales).T
    return y0 - x0 @ slopes, slopes


def held_out(X, y, penalties, folds, w=None, rescale=True, intercept=True):
    """``cv_mse`` and ``cv_se``, by fitting each training set."""
    w = np.ones(len(X)) if w is None else w
    means, shares = [], []
    for fold in np.unique(folds):
        held, rest = folds == fold, folds != fold
        scales = deviations(X[rest], w[rest]) if rescale else deviations(X, w)
        fits = [direct(X[rest], y[rest], at, w[rest], scales, intercept) for at in penalties]
        means.append([np.average((y[held] - a - X[held] @ b) ** 2, 0, w[held]) for a, b in fits])
        shares.append(w[held].sum() / w.sum())
    means, shares = np.transpose(means), np.array(shares)
    mse = means @ shares
    return mse, np.sqrt((means - mse[..., None]) ** 2 @ shares**2 / (1 - shares @ shares))


def forbid(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda *_: pytest.fail(f"{name} was called"))


@pytest.mark.parametrize(("n", "p", "responses"), [(60, 6, 3), (150, 8, 40), (20, 45, 20)])
@pytest.mark.parametrize("noise", [1, 1e-4])
def test_each_response_has_its_own_path_and_folds(n, p, responses, noise):
    X, Y = draw(n, p, responses, 0.6, noise)
    w, folds = np.linspace(0.5, 2, n), np.arange(n) % 4
    paths = lmfast.ridge(X, Y, penalties=PENALTIES, cv=folds, weights=w)
    for i, penalty in enumerate(PENALTIES):
        level, slopes = direct(X, Y, penalty, w, deviations(X, w))
        assert_allclose(paths.coef[:, i], np.vstack([level, slopes]).T, atol=1e-10)
        assert_allclose(paths.rss[:, i], w @ (Y - level - X @ slopes) ** 2, rtol=1e-7)
    mse, se = held_out(X, Y, PENALTIES, folds, w)
    assert_allclose(paths.cv_mse, mse, rtol=1e-9)
    assert_allclose(paths.cv_se, se, rtol=1e-8)
    models = paths.select()
    assert_array_equal(models.index, mse.argmin(axis=1))
    coef = paths.coef[np.arange(responses), models.index]
    assert_allclose(models.predict(X), coef[:, 0] + X @ coef[:, 1:].T, atol=1e-10)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("n", "responses"), [(44, 33), (200, 33), (200, 150)])
def test_many_responses_merge_no_training_set(monkeypatch, intercept, n, responses):
    X, Y = draw(n, 34, responses, 0.5)
    w, folds, penalties = np.linspace(0.5, 2, n), np.arange(n) % 4, [1e4, 1e3, 100, 50]
    X[:, 3], Y[:, 1] = X[:, 4], 2.5
    with monkeypatch.context() as patch:
        forbid(patch, crossval, "_fold_means")
        paths = lmfast.ridge(X, Y, penalties=penalties, cv=folds, weights=w, intercept=intercept)
    mse, se = held_out(X, Y, penalties, folds, w, intercept=intercept)
    assert_allclose(paths.cv_mse, mse, rtol=1e-11, atol=1e-25)
    assert_allclose(paths.cv_se, se, rtol=1e-10, atol=1e-25)
    # With a small penalty the repeated column is too much for a Gram matrix.
    paths = lmfast.ridge(X, Y, penalties=[1e-4], cv=folds, weights=w, intercept=intercept)
    mse, _ = held_out(X, Y, [1e-4], folds, w, intercept=intercept)
    assert_allclose(paths.cv_mse, mse, rtol=1e-9, atol=1e-20)


def test_folds_of_an_orthogonal_design_have_equal_singular_values():
    X = np.tile(np.linalg.qr(draw(24, 20)[0] - draw(24, 20)[0].mean(axis=0))[0], (3, 1))
    Y, folds = draw(72, 5, 20)[1], np.arange(72) // 24
    paths = lmfast.ridge(X, Y, penalties=PENALTIES, cv=folds)
    assert_allclose(paths.cv_mse, held_out(X, Y, PENALTIES, folds)[0], rtol=1e-11)


@pytest.mark.parametrize("cv", [None, 3, "loo"])
@pytest.mark.parametrize("own", ["nothing", "gaps", "weights"])
def test_members_equal_lone_paths_and_survive_a_file(cv, own):
    X, Y = draw(30, 6, 4)
    W = np.random.default_rng(1).uniform(1, 3, Y.shape) if own == "weights" else None
    if own == "gaps":
        Y[[2, 7, 8], [0, 0, 3]] = np.nan
    paths = lmfast.ridge(X, Y, cv=cv, weights=W, missing="drop")
    for batch in *copies(paths), paths[:]:
        for i in range(4):
            options = {"cv": cv, "weights": None if W is None else W[:, i], "missing": "drop"}
            alone = lmfast.ridge(X, Y[:, i], penalties=paths.penalty[0], **options)
            for name in "coef", "size", "df", "rss", "cp", "variance", "cv_mse", "cv_se":
                assert_allclose(getattr(batch, name)[i], getattr(alone, name), 1e-9, 1e-12)
                assert_allclose(getattr(batch[i], name), getattr(alone, name), 1e-9, 1e-12)
            assert_allclose(batch.select()[i].coef, alone.select().coef, 1e-9)
    assert len(paths.table()["rss"]) == 400
    assert "100 models, the one chosen by" in repr(paths)


@pytest.mark.parametrize("function", [lmfast.ridge, lmfast.pcr, lmfast.pls, lmfast.cp_sweep])
@pytest.mark.parametrize("own_designs", [False, True])
@pytest.mark.parametrize("cv", [None, 3])
def test_an_empty_slice_of_a_batch_survives_a_file(function, own_designs, cv):
    X, Y = draw(30, 6, 3)
    if own_designs:
        Y[[2, 7], [0, 2]] = np.nan
    empty = function(X, Y, cv=cv, missing="drop")[:0]
    for other in copies(empty):
        assert len(other) == 0
        assert repr(other) == repr(empty)
        assert list(other.table()) == list(empty.table())
        for name in "coef", "size", "df", "rss", "cp":
            assert getattr(other, name).shape == getattr(empty, name).shape
        assert other.select().coef.shape == (0, 7)


def test_a_response_without_rows_is_named():
    X, Y = draw(30, 6, 3)
    Y[:, 1] = np.nan
    with pytest.raises(ValueError, match=r"needs rows for every member.*1"):
        lmfast.ridge(X, Y, missing="drop")


@pytest.mark.parametrize("responses", [None, 3])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("design", ["wide", "correlated", "repeated rows", "nearly square"])
def test_leave_one_out_never_refits_wide_data(monkeypatch, responses, intercept, design):
    n, p = 24, 22 if design == "nearly square" else 36
    X, y = draw(n, p, responses, 0.999 * (design == "correlated"))
    if design == "repeated rows":
        X[[1, 2]] = X[[10, 11]]
    if design == "nearly square":
        X[:, :8] = np.eye(n, 8)
    w, penalties = np.linspace(1, 3, n), [30, 1e-2, 1e-5, 0]
    forbid(monkeypatch, crossval.Scorer, "__call__")
    path = lmfast.ridge(X, y, penalties=penalties, cv="loo", weights=w, intercept=intercept)
    mse, se = held_out(X, y, penalties, np.arange(n), w, False, intercept)
    assert_allclose(path.cv_mse, mse, rtol=1e-8)
    assert_allclose(path.cv_se, se, rtol=1e-8)
    forbid(monkeypatch, held_out_rows.HeldOut, "_predict")
    errors = y - path.at(p).held_out(X, y, weights=w)
    assert_allclose(np.average(errors**2, 0, w), pick(mse, path.at(p).index), rtol=1e-8)


def test_leave_one_out_of_smooth_spectra():
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 50)
    peaks = np.exp(-((grid - np.linspace(0, 1, 40)[:, None]) ** 2) / 0.02)
    X, y = rng.normal(size=(30, 40)) @ peaks, rng.normal(size=30)
    X += 1e-9 * rng.normal(size=X.shape)
    penalties = [1, 1e-4, 1e-8, 1e-11]
    expected = held_out(X, y, penalties, np.arange(30), rescale=False)[0]
    assert_allclose(lmfast.ridge(X, y, penalties=penalties, cv="loo").cv_mse, expected, rtol=1e-6)


@pytest.mark.parametrize("wide", [False, True])
def test_leave_one_out_of_many_responses_in_chunks(wide):
    X, Y = draw(30, 40 if wide else 6, 3)
    X[:, 0] = np.eye(30)[4]
    chunks = [(X[rows], Y[rows]) for rows in np.split(np.arange(30), [9, 17])]
    paths = lmfast.ridge(chunks, penalties=PENALTIES, cv="loo")
    mse, se = held_out(X, Y, PENALTIES, np.arange(30), rescale=False)
    assert_allclose(paths.cv_mse, mse, rtol=1e-9)
    assert_allclose(paths.cv_se, se, rtol=1e-9)


def exact_slopes(X, y, penalty):
    """In scaled columns, refined against residuals in extended precision."""
    X, y = Precise(X), Precise(y)
    Z, y, b = (X - X.mean()) / X.std(), y - y.mean(), Precise(np.zeros(len(X[0])))
    inverse = np.linalg.inv(Z.rounded.T @ Z.rounded + penalty * np.eye(len(b)))
    for _ in range(8):
        b += inverse @ (Z.T @ (y - Z @ b) - b * penalty).rounded
    return b.rounded, np.sum((y - Z @ b).rounded ** 2)


@pytest.mark.parametrize(("n", "p"), [(40, 200), (50, 50), (51, 50), (200, 40)])
@pytest.mark.parametrize("correlation", [0, 0.9, 0.999])
def test_a_few_penalties_need_no_decomposition(monkeypatch, n, p, correlation):
    X, y = draw(n, p, correlation=correlation)
    penalties = [0.1, 1e4, 1]
    with monkeypatch.context() as patch:
        forbid(patch, spectrum, "scaled_svd")
        path = lmfast.ridge(X, y, penalties=penalties)
        assert_allclose(path[0].predict(X), path.coef[0, 0] + X @ path.coef[0, 1:])
    grid = lmfast.ridge(X, y, penalties=penalties * 3)  # too many to solve one by one
    for i, penalty in enumerate(penalties):
        slopes, rss = exact_slopes(X, y, penalty)
        for found in path, grid:
            error = np.linalg.norm(found.coef[i, 1:] * X.std(axis=0) - slopes)
            assert error <= 1e-12 * np.linalg.norm(slopes)
            assert_allclose(found.rss[i], rss, rtol=1e-11)
    squares = np.linalg.svd((X - X.mean(axis=0)) / X.std(axis=0), compute_uv=False) ** 2
    assert_allclose(path.df, [1 + np.sum(squares / (squares + at)) for at in penalties])
    assert_array_equal(repickled(path).coef, path.coef)


@pytest.mark.parametrize("penalty", [1e-4, 1e-7, 1e-13])
def test_a_small_penalty_on_repeated_rows_keeps_its_digits(penalty):
    """Repeats with different responses are where the Gram matrix of the rows fails."""
    X, y = draw(40, 100)
    path = lmfast.ridge(np.vstack([X, X]), np.append(y + 1, y - 1), penalties=[2 * penalty])
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    left, singular, axes = np.linalg.svd(Z, full_matrices=False)
    slopes = ((y @ left) * singular / (singular**2 + penalty))[:-1] @ axes[:-1]
    assert_allclose(path.coef[0, 1:] * X.std(axis=0), slopes, atol=1e-12 * np.linalg.norm(slopes))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("folds", [2, 5, 45])
def test_wide_folds_merge_no_training_set(monkeypatch, intercept, folds):
    X, y = draw(45, 120, correlation=0.7)
    w, labels, penalties = np.linspace(1, 3, 45), np.arange(45) % folds, [*PENALTIES, 0]
    forbid(monkeypatch, crossval, "_fold_means")
    path = lmfast.ridge(X, y, penalties=penalties, cv=labels, weights=w, intercept=intercept)
    mse, se = held_out(X, y, penalties, labels, w, intercept=intercept)
    assert_allclose(path.cv_mse, mse, rtol=1e-10)
    assert_allclose(path.cv_se, se, rtol=1e-9)


@pytest.mark.parametrize("cv", [None, 4, "loo"])
@pytest.mark.parametrize("penalties", [None, [1, 10]])
def test_wide_data_in_any_units_with_constant_columns(cv, penalties):
    X, y = draw(40, 90)
    X = np.round(X * 1024) / 1024
    X[:, 3], X[1:, 7] = 0.25, 0.5  # the second is constant in one training set
    path = lmfast.ridge(X, y, penalties=penalties, cv=cv)
    units = 2.0 ** np.linspace(-600, 600, 90).round()
    other = lmfast.ridge((X + 2**30) * units, y * 2.0**-300, penalties=penalties, cv=cv)
    assert_array_equal(path.size, 89)
    assert_allclose(other.coef[:, 1:] * 2.0**300 * units, path.coef[:, 1:], atol=1e-12)
    assert_allclose(other.cv_mse * 2.0**600, path.cv_mse, rtol=1e-10)
    batch = lmfast.ridge(X, np.column_stack([y, 0 * y + 0.1]), penalties=path.penalty, cv=cv)
    for name in "coef", "df", "rss", "cv_mse":
        assert_allclose(getattr(batch, name)[0], getattr(path, name), 1e-10, 1e-12)
    assert not batch.coef[1, :, 1:].any()


def smooth(n, p, noise, seed=0):
    """Spectra of twelve overlapping peaks."""
    rng, grid = np.random.default_rng(seed), np.linspace(0, 1, p)
    peaks = np.exp(-((grid - np.linspace(0, 1, 12)[:, None]) ** 2) / 0.02)
    return rng.normal(size=(n, 12)) @ peaks + noise * rng.normal(size=(n, p))


WIDE = {
    "independent": lambda: draw(48, 110)[0],
    "correlated": lambda: draw(48, 110, correlation=0.999)[0],
    "noisy spectra": lambda: smooth(48, 110, 2e-2),
    "clean spectra": lambda: smooth(48, 110, 1e-6),
    "repeated rows": lambda: draw(24, 110)[0].repeat(2, axis=0),
}


def exact_cv_mse(X, y, penalty, folds, rescale):
    """By the dual equations, refined in extended precision."""
    X, y, total = Precise(X), Precise(y), 0
    for fold in np.unique(folds):
        rest = folds != fold
        Z, left = (X - X[rest].mean()) / X[rest if rescale else ...].std(), y - y[rest].mean()
        inverse = np.linalg.inv(Z.rounded[rest] @ Z.rounded[rest].T + penalty * np.eye(rest.sum()))
        duals, misses = Precise(np.zeros(rest.sum())), left
        for _ in range(4):
            duals += inverse @ (misses[rest] - duals * penalty).rounded
            misses = left - Z @ (duals @ Z[rest])
        total += np.sum(misses.rounded[~rest] ** 2)
    return total / len(y)


@pytest.mark.parametrize("design", WIDE)
@pytest.mark.parametrize("penalty", [5, 0.05])
def test_wide_cross_validation_keeps_the_digits_of_an_svd(monkeypatch, design, penalty):
    """At the smaller penalty, a Gram matrix of the spectra leaves errors of about 1e-12."""
    X, folds = WIDE[design](), np.arange(48) % 4
    y = X[:, :5].sum(axis=1) + np.random.default_rng(1).normal(size=48)
    forbid(monkeypatch, crossval.Scorer, "__call__")
    for response in y, np.column_stack([y, y]):
        path = lmfast.ridge(X, response, penalties=[penalty], cv=folds)
        assert_allclose(path.cv_mse, exact_cv_mse(X, y, penalty, folds, True), rtol=2e-13)
    path = lmfast.ridge(X, y, penalties=[penalty], cv="loo")
    assert_allclose(path.cv_mse, exact_cv_mse(X, y, penalty, np.arange(48), False), rtol=2e-13)


def test_wide_folds_whose_rank_is_in_doubt_are_fitted_in_full():
    X, y, folds = smooth(48, 110, 1e-12), draw(48, 5)[1], np.arange(48) % 4
    path = lmfast.ridge(X, y, penalties=[1e-3], cv=folds)
    parts = [lmfast.accumulate(X[folds == k], y[folds == k])._moments for k in range(4)]
    assert ridge_folds.fold_misses(path._models, parts, True) is None
    assert_allclose(path.cv_mse, exact_cv_mse(X, y, 1e-3, folds, True), rtol=1e-11)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("cv", [4, "loo"])
def test_wide_rows_that_are_repeated_weightless_or_dropped(cv, intercept):
    X, y = draw(44, 100, correlation=0.9)
    w, freq = np.linspace(0.1, 5, 44), np.arange(44) % 3 + 1
    X[5, 2], w[[9, 43]] = np.nan, 0
    labels, options = np.arange(44) % 4, {"weights": w, "freq": freq, "missing": "drop"}
    path = lmfast.ridge(
        X, y, penalties=PENALTIES, cv=labels if cv == 4 else cv, intercept=intercept, **options
    )
    rows = np.delete(np.arange(44), [5, 9, 43])
    rows = rows.repeat(freq[rows])
    folds = labels[rows] if cv == 4 else np.arange(len(rows))
    mse, se = held_out(X[rows], y[rows], PENALTIES[:4], folds, w[rows], cv == 4, intercept)
    assert_allclose(path.cv_mse[:4], mse, rtol=1e-9)
    assert_allclose(path.cv_se[:4], se, rtol=1e-9)
    plain = lmfast.ridge(X, y, penalties=PENALTIES, intercept=intercept, **options)
    assert_allclose(path.coef, plain.coef, atol=1e-11)
    assert (path.nobs, path.n_dropped) == (plain.nobs, plain.n_dropped)


def peak_copies(function, X, **options):
    """With no garbage collection, so that a cycle which held a training set would show."""
    function(X[:40, :90], X[:40, 0], **options)  # which imports what it needs
    gc.disable()
    tracemalloc.start()
    try:
        function(X, X[:, 0] + X[:, 1], **options)
        return tracemalloc.get_traced_memory()[1] / X.nbytes
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.parametrize("penalties", [[1], np.geomspace(1e4, 1e-3, 10)])
@pytest.mark.parametrize("cv", [None, 5, "loo"])
def test_ridge_copies_wide_data_once(cv, penalties):
    X = np.random.default_rng(0).normal(size=(200, 12_000))
    assert peak_copies(lmfast.ridge, X, penalties=penalties, cv=cv) < 1.5


def test_no_training_set_outlives_its_fold():
    X = smooth(100, 6000, 1e-5)
    few, many = (peak_copies(lmfast.pcr, X, max_size=3, cv=folds) for folds in (4, 8))
    assert many < 1.2 * few
