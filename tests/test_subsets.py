import itertools
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import close, conditioned, lstsq, regression, unwarned

import lmfast


def all_subsets(X, y, terms, force=(), max_size=99, weights=None):
    """(size, RSS, rank, names) of each subset that keeps the hierarchy."""
    roots = np.sqrt(np.ones(len(y)) if weights is None else weights)[:, None]
    A = np.c_[X, y]
    A = (A - np.average(A, 0, weights)) * roots
    A = np.linalg.qr(A, mode="r")
    for count in range(len(terms) + 1):
        for names in itertools.combinations(terms, count):
            columns = [j for name in names for j in terms[name]]
            whole = all(part in names for name in names for part in name.split(":"))
            if whole and set(force) <= set(names) and len(columns) <= max_size:
                coef, _, rank, _ = np.linalg.lstsq(A[:, columns], A[:, -1], rcond=1e-11)
                yield len(columns), np.sum((A[:, -1] - A[:, columns] @ coef) ** 2), rank + 1, names


def problem(seed):
    rng = np.random.default_rng(seed)
    kind, p = seed % 8, 14 if seed < 8 else rng.integers(6, 11)
    n = rng.integers(5, p) if kind == 6 else rng.integers(p + 6, 80)
    X, y = regression(rng, n, p, correlation=rng.choice([0, 0.7, 0.98]), noise=rng.choice([0.1, 5]))
    terms = {f"x{j}": [j] for j in range(p)}
    options = {"weights": rng.uniform(0.5, 2, n) if seed % 3 == 0 else None}
    if kind == 1:
        X = conditioned(rng, n, p, 1e8)
        y = X @ rng.standard_normal(p) + 1e-3 * rng.standard_normal(n)
    elif kind == 2:
        X[:, 3], X[:, 5], X[:, 1] = X[:, 0], X[:, 2] - X[:, 4], 2
    elif kind in (3, 7):
        terms = {"a": [0, 1], "b": [2], "a:b": [3, 4]} | {f"x{j}": [j] for j in range(5, p)}
        options["force"] = ["b"] if kind == 7 else []
    elif kind == 4:
        options |= {"force": ["x1", "x4"], "max_size": rng.integers(2, p)}
    elif kind == 5:
        y = 1 + X[:, [1, 4, 5]] @ [1, -2, 3]
    elif kind == 6:
        options["max_size"] = 3
    return X, y, terms, options


@pytest.mark.parametrize("seed", range(96))
def test_equals_brute_force(seed):
    X, y, terms, options = problem(seed)
    keep, found = 1 + seed // 8 % 3, list(all_subsets(X, y, terms, **options))
    slack = 1e-12 * max(subset[1] for subset in found)
    by_size = [
        sorted(subset for subset in found if subset[0] == size)[:keep]
        for size in range(X.shape[1] + 1)
    ]
    expected, rss_of = list(itertools.chain(*by_size)), {subset[3]: subset[1] for subset in found}
    path = lmfast.best_subsets(X, y, terms=terms, keep=keep, **options)
    assert path.size.tolist() == [subset[0] for subset in expected]
    assert len(set(path.terms)) == len(path)
    close(
        [path.rss, [rss_of[names] for names in path.terms]],
        [[subset[1] for subset in expected]] * 2,
        1e-6,
        slack,
    )
    if seed % 8 in (0, 3, 4, 7):  # no ties
        assert list(path.terms) == [subset[3] for subset in expected]
    if seed % 8 not in (5, 6):
        n, (_, rss, df, _) = len(y), map(np.array, zip(*((*s[:3], 0) for s in found), strict=True))
        scores = {
            "cp": rss / path.sigma2 - n + 2 * df,
            "aic": n * np.log(rss) + 2 * df,
            "bic": n * np.log(rss) + np.log(n) * df,
        }
        for rule, values in scores.items():
            best = lmfast.best_subsets(X, y, terms=terms, keep=keep, best_by=rule, **options)
            close(
                [values[list(rss_of).index(names)] for names in best.terms],
                np.sort(values)[:keep],
                1e-6,
                1e-5,
            )
            assert (best.rule, best.select().index) == (rule, 0)


def test_a_heuristic_is_not_exact():
    X = pd.DataFrame(
        {"a": [3, -3, 3, -3, 1, -1], "b": [3, -3, 3, -3, 0, 0], "c": [1, 1, -1, -1, 2, -2]}
    )
    path = lmfast.best_subsets(X, [0, 0, 0, 0, 1, -1])
    assert path.terms[1:3] == (("c",), ("a", "b"))
    close(path.rss[1:3], [2 / 3, 0])


def test_equals_leaps_at_30_columns(rng, tmp_path):
    if not shutil.which("Rscript"):
        expected = os.environ.get("CI") and sys.platform == "linux"  # CI has no R for Windows
        (pytest.fail if expected else pytest.skip)("R, with leaps, is not installed")
    X, y = regression(rng, 200, 30, correlation=0.7, noise=5)
    np.savetxt(tmp_path / "data", np.c_[X, y], "%.17g")
    script = """d <- as.matrix(read.table("data"))
    for (m in c("exhaustive", "forward", "backward"))
        write(t(1 * summary(leaps::regsubsets(
            d[, -31], d[, 31], nvmax = 30, method = m))$which[, -1]), "")"""
    output = subprocess.run(
        ["Rscript", "-e", script], cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    paths = (
        lmfast.best_subsets(X, y),
        lmfast.stepwise(X, y),
        lmfast.stepwise(X, y, direction="backward"),
    )
    assert np.array_equal(
        np.array(output.split(), int).reshape(3, 30, 30), [path.coef[1:, 1:] != 0 for path in paths]
    )


@pytest.mark.parametrize("kind", ["plain", "duplicates", "exact", "constants", "factors"])
def test_threads_change_nothing_even_among_ties(rng, kind):
    X, y = regression(rng, 120, 32, noise=4)
    terms = {f"f{i}": range(3 * i, 3 * i + 3) for i in range(3)} if kind == "factors" else None
    if kind == "duplicates":
        X[:, 20:23] = X[:, :3]
    elif kind == "exact":
        y = X[:, [3, 17, 30]].sum(axis=1)
    elif kind == "constants":
        X[:, ::2] = 1
    paths = [
        lmfast.best_subsets(X, y, keep=2, terms=terms, threads=threads) for threads in (1, 2, 7)
    ]
    assert paths[0].terms == paths[1].terms == paths[2].terms
    if kind == "exact":
        assert paths[0].at(5).terms == ("x0", "x1", "x3", "x17", "x30")


def test_more_than_64_columns(rng):
    X = rng.standard_normal((400, 90))
    y = X[:, [5, 70, 89]].sum(axis=1) + 0.5 * rng.standard_normal(400)
    assert lmfast.best_subsets(X, y, max_size=3).at(3).terms == ("x5", "x70", "x89")
    assert lmfast.best_subsets(X[:40], y[:40], max_size=3).at(3).terms == ("x5", "x70", "x89")
    assert lmfast.best_subsets(X, y, best_by="bic").bic[0] <= lmfast.stepwise(X, y).bic.min() + 1e-9


@pytest.mark.parametrize("terms", [None, {"f": [0, 1, 2]}])
def test_a_time_limit_gives_proven_bounds(rng, terms):
    X, y = regression(rng, 100, 30, correlation=0.9, noise=10)
    exact = lmfast.best_subsets(X, y, terms=terms)
    with pytest.warns(lmfast.SelectionWarning, match="time_limit"):
        stopped = lmfast.best_subsets(X, y, terms=terms, time_limit=0)
    assert (stopped.optimal, exact.optimal) == (False, True)
    best = exact.rss[np.searchsorted(exact.size, stopped.size)]
    assert (stopped.rss_bound <= best * (1 + 1e-12)).all()
    assert (best <= stopped.rss * (1 + 1e-12)).all()
    assert stopped.rss_bound.min() > 0.99 * exact.rss[-1]


@pytest.mark.parametrize("seed", [seed for seed in range(8, 56) if seed % 8 in (0, 3, 4, 7)])
@pytest.mark.parametrize("direction", ["forward", "backward", "both"])
def test_stepwise_takes_the_best_step(seed, direction):
    X, y, terms, options = problem(seed)
    path = lmfast.stepwise(X, y, terms=terms, direction=direction, **options)
    limit = 99 if direction == "backward" else options.get("max_size", 99)
    cp = {
        frozenset(names): rss / path.sigma2 + 2 * df
        for _, rss, df, names in all_subsets(X, y, terms, **options | {"max_size": limit})
    }
    visited = [frozenset(terms if direction == "backward" else options.get("force", ()))]
    while True:
        here = visited[-1]
        steps = [
            s
            for s in cp
            if len(s ^ here) == 1 and direction in ("both", "forward" if s > here else "backward")
        ]
        if not steps or (direction == "both" and min(map(cp.get, steps)) >= cp[here]):
            break
        visited.append(min(steps, key=cp.get))
    if direction == "backward":
        visited = [
            s
            for s in visited[::-1]
            if sum(len(terms[name]) for name in s) <= options.get("max_size", 99)
        ]
    assert list(map(frozenset, path.terms)) == visited
    assert np.isnan(path.step_pvalue).all()


def test_both_ways_drops_a_column_again(rng):
    a, b, noise = rng.standard_normal((3, 200))
    X = np.c_[a + b + 0.5 * rng.standard_normal(200), a, b]
    path = lmfast.stepwise(X, a + b + 0.05 * noise, direction="both", rule="bic")
    assert (path.terms[1], path.select().terms, path.rule) == (("x0",), ("x1", "x2"), "bic")


def test_stepwise_with_aliased_columns_and_wide_data(rng):
    X, y = regression(rng, 30, 4)
    padded = np.c_[X[:, 0] + X[:, 1], X, np.ones(30)]
    for direction in "forward", "backward":
        path = lmfast.stepwise(padded, y, direction=direction)
        assert path.df.tolist() == [1, 2, 3, 4, 5, 5, 5]
        close(path.rss[4], lstsq(X, y)[1])
    wide, y = regression(rng, 10, 40)
    with unwarned():
        assert lmfast.stepwise(wide, y).size[-1] == 9


def test_bad_arguments(rng):
    X, y = regression(rng, 8, 9)
    terms = {"a": [0, 1], "b": [2], "a:b": [3]}
    cases = {
        "unknown column 'nope'": {"force": ["nope"]},
        "max_size is 1": {"force": ["a"], "max_size": 1},
        "only part of the term 'a'": {"force": [0]},
        "without 'a'": {"force": ["a:b", "b"]},
        "max_size must be at least 0": {"max_size": -1},
        "time_limit must be at least 0": {"time_limit": -1},
        "keep must be at least 1": {"keep": 0},
        "best_by must be one of": {"best_by": "gcv"},
        "'aic' cannot be trusted": {"best_by": "aic"},
        "'cp' cannot be trusted": {"best_by": "cp"},
    }
    for message, options in cases.items():
        with pytest.raises(ValueError, match=message):
            lmfast.best_subsets(X, y, terms=terms, **options)
    for direction, message in (
        ("backward", "more columns than"),
        ("both", "cannot be trusted"),
        ("up", "direction must be"),
    ):
        with pytest.raises(ValueError, match=message):
            lmfast.stepwise(X, y, direction=direction)


@pytest.mark.parametrize("search", [lmfast.best_subsets, lmfast.stepwise])
@pytest.mark.parametrize(
    ("formula", "cure"),
    [("y ~ g + h + x:g + x:h", "Add the term 'x'"), ("y ~ 0 + g + h", "Add the intercept")],
)
def test_a_term_that_is_coded_for_another_is_refused(twelve, search, formula, cure):
    with pytest.raises(ValueError, match=cure):
        search(formula, data=twelve)


@pytest.mark.parametrize(
    ("formula", "force"),
    [("y ~ x * (g + h)", []), ("y ~ 0 + g + h + x", ["g"]), ("y ~ z + x:g", [])],
)
def test_a_subset_is_the_model_that_its_terms_name(twelve, formula, force):
    path = lmfast.best_subsets(formula, data=twelve, keep=9, force=force)
    refits = [lmfast.ols("y ~ " + " + ".join(["1", *terms]), data=twelve) for terms in path.terms]
    close(path.rss, [fit.rss for fit in refits])


@pytest.mark.parametrize("seed", range(20))
def test_a_stopped_search_is_no_worse_than_forward_selection(seed):
    X, y = regression(np.random.default_rng(seed), 80, 30, correlation=0.8, noise=4)
    terms = {"a": [0, 1, 2], "b": [5, 9], "c": [10, 11, 12, 13, 14]}
    forward = lmfast.stepwise(X, y, terms=terms)
    with unwarned():
        stopped = lmfast.best_subsets(X, y, terms=terms, time_limit=seed * 2e-5)
    assert ([stopped.at(size).rss for size in forward.size] <= forward.rss * (1 + 1e-12)).all()
