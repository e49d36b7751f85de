import functools

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from helpers import close, regression, unwarned, with_ones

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


LEAST_SQUARES = ("cp_sweep", "forward", "best")


def standardised(X, w):
    return X / np.diag(np.cov(X.T, aweights=w, bias=True)) ** 0.5


def by_refitting(method, X, y, w, folds, least_squares=False, **options):
    errors = []
    for fold in np.unique(folds):
        out = folds == fold
        path = method(X[~out], y[~out], weights=w[~out], **options)
        A = with_ones(X) if options.get("intercept", True) else X
        predictions = path.coef @ A[out].T
        for model, terms in enumerate(path.terms if least_squares else ()):
            kept = A[:, np.isin(path.names, ["Intercept", *terms])]
            if not kept.size:
                continue
            ranks = [np.linalg.matrix_rank(kept[~out, : j + 1]) for j in range(len(kept.T))]
            if (~out).sum() in ranks:  # no later column is told apart
                kept = kept[:, : ranks.index((~out).sum()) + 1]
            free = kept[out] @ scipy.linalg.null_space(kept[~out]) * w[out, None] ** 0.5
            constant = np.linalg.matrix_rank(with_ones(A)) == np.linalg.matrix_rank(A)
            gaps = predictions[model] - constant * np.average(y[~out], weights=w[~out])
            moves = scipy.linalg.orth(free * (abs(free) > 1e-9)) if free.size else free
            predictions[model] -= moves @ (moves.T @ (gaps * w[out] ** 0.5)) / w[out] ** 0.5
        errors.append(np.average((y[out] - predictions) ** 2, axis=1, weights=w[out]))
    shares = np.bincount(folds, w) / w.sum()
    mse = shares @ errors
    return mse, np.sqrt(shares**2 @ (errors - mse) ** 2 / (1 - shares @ shares))


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize(("n", "p", "intercept"), [(45, 6, True), (14, 17, True), (30, 5, False)])
@pytest.mark.parametrize("cv", ["labels", "loo"])
def test_equals_plain_refitting(rng, name, n, p, intercept, cv):
    X, y = regression(rng, n, p)
    X[:, 1], method = np.arange(n) == 2, METHODS[name]  # a level that one training set lacks
    w, folds = rng.uniform(0.5, 2, n), np.arange(n) if cv == "loo" else rng.permutation(n) % 5
    with unwarned():
        path = method(X, y, weights=w, cv="loo" if cv == "loo" else folds, intercept=intercept)
        if (name, cv) == ("ridge", "loo"):
            method, X = METHODS["unscaled ridge"], standardised(X, w)
        close(
            [path.cv_mse, path.cv_se],
            by_refitting(method, X, y, w, folds, name in LEAST_SQUARES, intercept=intercept),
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
def test_ridge_leaves_one_out_on_the_scales_of_all_the_rows(rng, aliased, correlation, penalties):
    X, y = regression(rng, 150, 5, correlation=correlation)
    X, w = np.c_[X, X[:, 0] + X[:, 1]] if aliased else X, rng.uniform(0.5, 2, 150)
    method = functools.partial(lmfast.ridge, penalties=penalties)
    with unwarned():
        path = method(X, y, weights=w, cv="loo")
        expected = by_refitting(method, standardised(X, w), y, w, np.arange(150), scale=False)
    close([path.cv_mse, path.cv_se], expected, rtol=1e-10, atol=0)


@pytest.mark.parametrize("name", METHODS)
def test_leave_one_out_takes_one_repeat(rng, name):
    X, y = regression(rng, 40, 5)
    freq = rng.integers(0, 4, 40)
    rows = np.repeat(np.arange(40), freq)
    ours = METHODS[name](X, y, freq=freq, cv="loo")
    theirs = METHODS[name](X[rows], y[rows], cv="loo")
    close([ours.cv_mse, ours.cv_se], [theirs.cv_mse, theirs.cv_se])


@pytest.mark.parametrize("route", ["closed form", "chunks", "refitted"])
def test_leave_one_out_keeps_the_scatter_of_nearly_equal_errors(rng, route):
    """With no intercept, the errors of the empty model are y itself."""
    n = 40 if route == "refitted" else 3000
    X, y = rng.standard_normal((n, 1)), 1e9 + rng.standard_normal(n)
    method = lmfast.stepwise if route == "refitted" else lmfast.cp_sweep

    def cv_se(y, **options):
        data = ([(X[:700], y[:700]), (X[700:], y[700:])],) if route == "chunks" else (X, y)
        return method(*data, intercept=False, cv="loo", **options).cv_se[0]

    close(cv_se(y), ((y - 1e9) * (y + 1e9)).std(ddof=1) / n**0.5, rtol=1e-6)
    assert cv_se(y, threads=1) == cv_se(y, threads=3)
    assert cv_se(np.sign(X[:, 0]) * 1.1) < 1e-14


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


@pytest.mark.parametrize("cv", ["loo", np.arange(13)])
def test_a_row_of_no_weight_to_speak_of_leaves_the_standard_error(twelve, cv):
    x, y, w = np.r_[twelve.x, 6], np.r_[twelve.y, 100], np.r_[np.ones(12), 1e-9]
    path = lmfast.cp_sweep(x, y, weights=w, cv=cv)
    close(path.cv_se, lmfast.cp_sweep(x[:12], y[:12], cv="loo").cv_se, rtol=1e-5)
    close(path.cv_se, [7.23, 4.52], rtol=1e-3)


@pytest.mark.parametrize("method", [lmfast.cp_sweep, lmfast.stepwise, lmfast.best_subsets])
@pytest.mark.parametrize("cv", ["loo", np.arange(12) // 3])
def test_a_factors_coding_does_not_matter(method, cv):
    frame = pd.DataFrame({"g": [*"abbbbccccddd"], "y": [5, 1, 2, 1, 2, 10, 11, 10, 11, 30, 31, 30]})
    codings = ["g", "C(g, levels=[*'adcb'])", "C(g, levels=[*'dcba'])", "C(g, Sum)", "0 + g"]
    errors = [method(f"y ~ {coding}", data=frame, cv=cv).cv_mse[-1] for coding in codings]
    close(errors, errors[0])


def test_the_keyword_names_no_column(twelve):
    frame = twelve[["x", "z", "y"]].rename(columns={"z": "loo"})
    assert "loo" in lmfast.cp_sweep(frame, "y", cv="loo").names
    assert "loo" in lmfast.cp_sweep("y ~ .", data=frame, cv="loo").names
    assert "x" in lmfast.cp_sweep(frame, "y", cv=("x", "w") * 6).names


@pytest.mark.parametrize(("n", "p", "repeats"), [(60, 200, 1), (50, 48, 1), (30, 100, 2)])
def test_columns_that_lack_only_rows_do_not_rescue_an_interpolant(n, p, repeats):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X, y = rng.standard_normal((n, p)), rng.standard_normal(n)
        assert lmfast.cp_sweep(X, y, cv=5, freq=np.full(n, repeats)).select().size < n / 2


@pytest.mark.parametrize("method", [lmfast.cp_sweep, lmfast.stepwise])
@pytest.mark.parametrize(("n", "p"), [(50, 50), (12, 30)])
def test_repeating_every_row_changes_no_error(rng, method, n, p):
    X, y, folds = rng.standard_normal((n, p)), rng.standard_normal(n), np.arange(n) % 5
    once, twice = (method(X, y, cv=folds, freq=np.full(n, k)).cv_mse[:n] for k in (1, 2))
    close(twice, once, rtol=1e-6)


def test_more_folds_than_an_integer_holds(rng):
    X, y = rng.standard_normal((20, 2)), rng.standard_normal(20)
    with pytest.raises(ValueError, match="only 20 rows"):
        lmfast.cp_sweep(X, y, cv=10**30)
    assert np.isnan(lmfast.cp_sweep(X, y, by=np.arange(20) % 2, cv=10**30).cv_mse).all()


@pytest.mark.parametrize("method", [lmfast.cp_sweep, METHODS["ridge"], METHODS["pcr"]])
def test_responses_in_chunks_that_might_have_had_gaps(rng, method):
    frame = pd.DataFrame(rng.standard_normal((60, 6)), columns=[*"uvabcd"])
    frame["fold"], formula = np.arange(60) % 5, "u + v ~ a + b + c + d"
    path = method(formula, data=[frame[:25], frame[25:]], cv="fold", missing="drop")
    close(path.cv_mse, method(formula, data=frame, cv="fold").cv_mse)


@pytest.mark.parametrize("name", ["ridge", "pls", "lasso", "cp_sweep"])
@pytest.mark.parametrize("p", [30, 70])
def test_folds_of_wide_chunks_that_end_wide_or_long(rng, name, p):
    frame = pd.DataFrame(rng.standard_normal((50, p))).add_prefix("x")
    frame = frame.assign(y=frame.x0 + rng.standard_normal(50), fold=np.arange(50) // 2 % 4)
    frame.iloc[[3, 20], 1] = np.nan
    chunks = [frame[:3], frame[3:4], frame[4:22], frame[22:]]
    found, expected = (METHODS[name](X, "y", cv="fold", missing="drop") for X in (chunks, frame))
    close([found.cv_mse[:20], found.rss[:20]], [expected.cv_mse[:20], expected.rss[:20]], 1e-8)
    assert (found.nobs, found.n_dropped) == (48, 2)
