"""The exact search with enough columns for the least eigenvalue's bound; and ``min_size``."""

import itertools
import pickle

import numpy as np
import pytest
from helpers import autoregressive, close

import lmfast


def every_rss(X, y, most, force=()):
    """By size, every subset's RSS, by Gram-Schmidt; at the subset's columns, in rising order."""
    A = np.c_[X, y] - np.c_[X, y].mean(axis=0)
    A = np.linalg.qr(A, mode="r")
    least = 1e-22 * (np.c_[X, y] ** 2).sum(axis=0)[:-1]

    def without(A, j):
        square = A[:, j] @ A[:, j]
        return A - np.outer(A[:, j], A[:, j] @ A / square) if square > least[j] else A

    def fill(A, taken):
        first, x, r = taken[-1] + 1 if taken else 0, A[:, :-1], A[:, -1]
        squares = (x**2).sum(axis=0)
        slopes = r @ x / np.where(squares > least, squares, np.inf)
        rss = ((r[:, None] - x * slopes) ** 2).sum(axis=0)
        rss[list(force)] = np.inf
        found[len(force) + len(taken) + 1][(*taken, slice(first, None))] = rss[first:]
        if len(force) + len(taken) + 1 < most:
            for j in set(range(first, p)) - set(force):
                fill(without(A, j), (*taken, j))

    p = X.shape[1]
    found = {len(force) + k: np.full((p,) * k, np.inf) for k in range(1, most - len(force) + 1)}
    for j in force:
        A = without(A, j)
    fill(A, ())
    return found


def hard_case(seed):
    rng = np.random.default_rng(seed)
    kind, p = seed % 9, rng.integers(68, 74)
    X = autoregressive(rng, p + rng.choice([25, 300]), p, rng.choice([0, 0.5, 0.9]))
    if kind == 1:  # orthogonal columns with equal slopes tie
        X = np.linalg.qr(X - X.mean(axis=0))[0]
    slopes = np.zeros(p)
    slopes[rng.choice(p, rng.choice([2, 3, 6]), replace=False)] = 1
    slopes[5] = 1
    noise = rng.standard_normal(len(X)) * X.std() * rng.choice([0.1, 1, 10])
    if kind == 1:
        noise -= X @ (X.T @ noise)
    elif kind == 2:
        X[:, 40] = X[:, 5] + 10.0 ** -rng.integers(1, 7) * rng.standard_normal(len(X))
    elif kind == 3:
        X[:, 2], X[:, 50] = 3, X[:, 5]
    elif kind == 4:
        noise *= rng.choice([0, 1e-6, 1e-3])
    elif kind == 5:  # columns that matter only together, which stepwise selection misses
        X[:, 11] = X[:, 10] + 0.2 * rng.standard_normal(len(X))
        slopes[10:12] = 6, -6
    y = X @ slopes + noise
    if kind == 6:
        X = (X + 100) * 10.0 ** rng.integers(-30, 30, p)
    return X, y, [7, 30] if kind == 7 else []


@pytest.mark.parametrize("seed", range(36))
def test_equals_brute_force(seed):
    X, y, force = hard_case(seed)
    most, keep = len(force) + 3, 1 + seed % 4
    least, found = len(force) + 1 + seed % 5 // 2, every_rss(X, y, most, force)
    options = {"min_size": least, "max_size": most, "keep": keep, "force": force}
    path, slack = lmfast.best_subsets(X, y, **options), 1e-13 * len(y) * y.var()
    sizes = range(least, most + 1)
    assert path.optimal
    assert path.size.tolist() == np.repeat(sizes, keep).tolist()
    assert len(set(path.terms)) == len(path)
    expected = np.concatenate([np.sort(found[k], axis=None)[:keep] for k in sizes])
    chosen = [[int(name[1:]) for name in names] for names in path.terms]
    own = [found[len(some)][tuple(j for j in some if j not in force)] for some in chosen]
    close([path.rss, own], [expected] * 2, 1e-7, slack)
    if seed % 9 in (0, 5, 6, 7, 8):  # each column adds to the rank
        bic = [rss * len(y) ** (k / len(y)) for k in sizes for rss in expected[path.size == k]]
        overall = lmfast.best_subsets(X, y, best_by="bic", **options)
        close(overall.rss, expected[np.argsort(bic)[:keep]], 1e-7, slack)


def test_ties_go_to_the_earlier_columns(rng):
    noise = rng.standard_normal((120, 81))
    X = np.linalg.qr(noise - noise.mean(axis=0))[0]
    path = lmfast.best_subsets(X[:, :80], X[:, ::10].sum(axis=1), min_size=5, max_size=5, keep=9)
    tied = itertools.combinations([f"x{j}" for j in range(0, 80, 10)], 5)
    assert list(path.terms) == list(tied)[:9]


@pytest.mark.parametrize("seed", range(4))
def test_deep_trees_agree_with_the_other_bound_at_any_thread_count(seed):
    """With over a quarter of the columns wanted, the least eigenvalue is not used."""
    rng = np.random.default_rng(seed)
    X = autoregressive(rng, 400, 64, 0.1 * seed)
    stats = lmfast.accumulate(X, X @ 0.93 ** rng.permutation(64) + rng.standard_normal(400))
    whole = lmfast.best_subsets(stats, max_size=17, keep=2)
    for threads in (1, 2, 5):
        path = lmfast.best_subsets(stats, max_size=12, keep=2, threads=threads)
        assert list(path.terms) == list(whole.terms)[: len(path)]
        assert np.array_equal(path.rss, whole.rss[: len(path)])


def test_proves_ten_of_many_beside_a_factor_and_a_constant(rng):
    X = autoregressive(rng, 900, 400, 0.5)
    X[:, 399] = 1
    y = X[:, :400:40].sum(axis=1) + rng.standard_normal(900)
    terms = {"pair": [0, 1]} | {f"x{j}": [j] for j in range(2, 400)}
    path = lmfast.best_subsets(X, y, terms=terms, min_size=11, max_size=11, time_limit=60)
    assert path.optimal
    assert list(path.terms) == [("pair", *(f"x{j}" for j in range(40, 400, 40)))]


@pytest.mark.parametrize("gap", [0, 0.003, 0.03, 0.1])
@pytest.mark.parametrize("noise", [0, 1e-4, 1])
def test_proves_ten_of_many_beside_a_near_copy(rng, gap, noise):
    X = autoregressive(rng, 600, 250, 0.5)
    X[:, 7] = X[:, 210] + gap * X[:, 7]
    y = X[:, ::25].sum(axis=1) + noise * rng.standard_normal(600)
    path = lmfast.best_subsets(X, y, min_size=10, max_size=11, time_limit=60)
    assert path.optimal
    assert path.terms[0] == tuple(f"x{j}" for j in range(0, 250, 25))


@pytest.mark.parametrize("seconds", [0, 0.002, 0.01])
@pytest.mark.filterwarnings("ignore::lmfast.SelectionWarning")
def test_a_stopped_search_gives_true_bounds(rng, seconds):
    X = autoregressive(rng, 300, 90, 0.6)
    stats = lmfast.accumulate(X, X[:, ::9].sum(axis=1) + 6 * rng.standard_normal(300))
    exact = lmfast.best_subsets(stats, min_size=3, max_size=7)
    path = lmfast.best_subsets(stats, min_size=3, max_size=7, time_limit=seconds)
    assert path.size.tolist() == [3, 4, 5, 6, 7]
    assert np.all(path.rss_bound <= exact.rss * (1 + 1e-12))
    assert np.all(exact.rss <= path.rss * (1 + 1e-12))


def test_min_size_gives_the_end_of_the_path(rng, tmp_path):
    X = autoregressive(rng, 60, 9, 0.5)
    y = X[:, 0] + rng.standard_normal(60)
    options = {"keep": 2, "force": [4], "cv": 4}
    whole, path = (lmfast.best_subsets(X, y, min_size=k, **options) for k in (0, 4))
    end = whole.size >= 4
    for name in ("size", "rss", "cp", "r2", "cv_mse", "coef"):
        close(getattr(path, name), getattr(whole, name)[end])
    assert path.select().size >= 4
    path.save(tmp_path / "path")
    for copy in (lmfast.load(tmp_path / "path"), pickle.loads(pickle.dumps(path))):
        assert str(copy) == str(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_size": -1}, "min_size"),
        ({"min_size": 3, "max_size": 2}, "but max_size is 2"),
        ({"min_size": 5}, "only 4 columns"),
        ({"min_size": 3, "max_size": 3, "terms": {"a": [0, 1], "b": [2, 3]}}, "No set of whole"),
    ],
)
def test_an_empty_range_of_sizes_is_refused(rng, options, message):
    with pytest.raises(ValueError, match=message):
        lmfast.best_subsets(rng.standard_normal((20, 4)), rng.standard_normal(20), **options)
