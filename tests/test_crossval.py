import functools

import numpy as np
import pytest
from helpers import close, regression, unwarned

import lmfast

METHODS = {
    "cp_sweep": lmfast.cp_sweep,
    "pcr": functools.partial(lmfast.pcr, max_size=4),
    "pls": functools.partial(lmfast.pls, max_size=4),
    "ridge": functools.partial(lmfast.ridge, penalties=[300, 5, 0.1]),
    "unscaled ridge": functools.partial(lmfast.ridge, penalties=[300, 5, 0.1], scale=False),
    "lasso": functools.partial(lmfast.lasso, penalties=[1, 0.2, 0.01]),
    "forward": functools.partial(lmfast.stepwise, max_size=4),
    "best": functools.partial(lmfast.best_subsets, max_size=3, keep=2),
}


def by_refitting(method, X, y, w, folds, **options):
    errors = []
    for fold in np.unique(folds):
        out = folds == fold
        coef = method(X[~out], y[~out], weights=w[~out], **options).coef
        predictions = coef[:, -X.shape[1] :] @ X[out].T + (
            coef[:, :1] if coef.shape[1] > X.shape[1] else 0
        )
        errors.append(np.average((y[out] - predictions) ** 2, axis=1, weights=w[out]))
    return np.average(errors, 0, np.bincount(folds, w)), np.std(errors, 0, ddof=1) / np.sqrt(
        len(errors)
    )


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize(("n", "p", "intercept"), [(45, 6, True), (14, 17, True), (30, 5, False)])
@pytest.mark.parametrize("cv", ["labels", "loo"])
def test_equals_plain_refitting(rng, name, n, p, intercept, cv):
    X, y = regression(rng, n, p)
    X[:, 1] = np.arange(n) == 2  # a level that one training set lacks
    w, folds = rng.uniform(0.5, 2, n), np.arange(n) if cv == "loo" else rng.permutation(n) % 5
    with unwarned():
        path = METHODS[name](
            X, y, weights=w, cv="loo" if cv == "loo" else folds, intercept=intercept
        )
        close(
            [path.cv_mse, path.cv_se],
            by_refitting(METHODS[name], X, y, w, folds, intercept=intercept),
            rtol=1e-8,
        )


@pytest.mark.parametrize("aliased", [False, True])
@pytest.mark.parametrize("correlation", [0, 0.999])
@pytest.mark.parametrize(
    "penalties",
    [
        [300, 5, 0.1],
        [0, 0],
        np.geomspace(1e-15, 1e8, 80),
        [0, 1, 1, *np.geomspace(1e-300, 1e300, 61)],
    ],
    ids=["few", "zero", "many", "extreme"],
)
def test_ridge_rescales_in_each_fold_without_refitting(rng, aliased, correlation, penalties):
    X, y = regression(rng, 150, 5, correlation=correlation)
    X, w = np.c_[X, X[:, 0] + X[:, 1]] if aliased else X, rng.uniform(0.5, 2, 150)
    method = functools.partial(lmfast.ridge, penalties=penalties)
    with unwarned():
        path = method(X, y, weights=w, cv="loo")
        expected = by_refitting(method, X, y, w, np.arange(150))
    close([path.cv_mse, path.cv_se], expected, rtol=1e-10, atol=0)


@pytest.mark.parametrize("name", METHODS)
def test_leave_one_out_takes_one_repeat(rng, name):
    X, y = regression(rng, 40, 5)
    freq = rng.integers(0, 4, 40)
    rows = np.repeat(np.arange(40), freq)
    ours = METHODS[name](X, y, freq=freq, cv="loo")
    theirs = METHODS[name](X[rows], y[rows], cv="loo")
    close([ours.cv_mse, ours.cv_se], [theirs.cv_mse, theirs.cv_se])


def test_random_folds_follow_the_seed_and_skip_dropped_rows(rng):
    X, y = regression(rng, 50, 4)
    first = lmfast.pcr(X, y, cv=5, seed=3).cv_mse
    close(
        lmfast.pcr(np.r_[X[:1] * np.nan, X], np.r_[0, y], cv=5, seed=3, missing="drop").cv_mse,
        first,
    )
    assert not np.allclose(lmfast.pcr(X, y, cv=5, seed=4).cv_mse, first)
    close(lmfast.pcr(X, y, cv=50).cv_mse, lmfast.pcr(X, y, cv="loo").cv_mse)


def test_a_shorter_path_repeats_its_last_model(rng):
    X, y = regression(rng, 9, 12)
    errors = lmfast.pls(X, y, cv=3).cv_mse
    assert len(errors) == 9
    assert len(set(errors[5:])) == 1


@pytest.mark.parametrize("cv", [4, "loo"])
def test_exact_fits_tie_and_the_smallest_wins(rng, cv):
    X, _ = regression(rng, 30, 8)
    path = lmfast.cp_sweep(X, 0.1 + X[:, :2] @ [0.3, 0.7], cv=cv)
    assert not path.cv_mse[2:].any()
    assert path.select().size == 2


def test_the_search_is_repeated_in_each_fold(rng):
    X, y = rng.standard_normal((60, 25)), rng.standard_normal(60)
    path = lmfast.best_subsets(X, y, max_size=6, cv=5)
    assert path.cv_mse[6] > path.cv_mse[0] > path.rss[6] / 53
