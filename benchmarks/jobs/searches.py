"""Subset searches."""

import functools

import numpy as np

import lmfast
from jobs.harness import SEED, in_r, job, lstsq


def subset_problem(p, correlation=0.0, noise=5.0, signal=1.0, n=1000):
    rng = np.random.default_rng([SEED, p])
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    return X, X @ (signal * (rng.permutation(p) < p // 2)) + noise * rng.standard_normal(n)


@job(
    *(
        (f"search_df of {name}, 1,000 x {p}", {"the search alone": 1 / 31}, search, p)
        for name, search, p in [
            ("best subsets", lmfast.best_subsets, 50),
            ("forward selection", lmfast.stepwise, 300),
            ("backward selection", functools.partial(lmfast.stepwise, direction="backward"), 150),
        ]
    )
)
def charged_search(search, p):
    """The search and then its search_df, which may take 30 times as long."""
    X, y = subset_problem(p)

    def charged():
        path = search(X, y)
        return {"rss": path.rss, "search_df": path.search_df}

    return {"lmfast": charged, "the search alone": lambda: {"rss": search(X, y).rss}}


def leaps(X, y, method):
    call = f'regsubsets(x, y, nvmax = ncol(x), method = "{method}", really.big = TRUE)'
    return in_r("leaps", call, X, y, rss="fit$ress[, 1]")


@job(
    ("best subsets, 1,000 x 40", {"leaps": 1500}, 40, 0),
    ("best subsets, correlation 0.7, 1,000 x 40", {"leaps": 400}, 40, 0.7),
    ("best subsets, 1,000 x 50", {}, 50, 0),
    ("best subsets, 1,000 x 60", {}, 60, 0),
)
def subsets(p, correlation):
    X, y = subset_problem(p, correlation)

    def refitted():
        chosen = lmfast.best_subsets(X, y).coef[:, 1:] != 0
        return {"rss": [lstsq(X[:, columns], y)[1] for columns in chosen]}

    return {
        "lmfast": lambda: {"rss": lmfast.best_subsets(X, y).rss},
        "leaps": lambda: leaps(X, y, "exhaustive"),
        "reference": refitted,
    }


@job(*((f"best subset by Cp, 1,000 x {p}", {}, p) for p in (60, 80, 100)))
def best_by_cp(p):
    X, y = subset_problem(p)

    def ours():
        return {"coef": lmfast.best_subsets(X, y, best_by="cp").coef}

    def refitted():
        coef = ours()["coef"].copy()
        for model in coef:
            model[model != 0] = lstsq(X[:, model[1:] != 0], y)[0]
        return {"coef": coef}

    return {"lmfast": ours, "reference": refitted}


@job(
    ("best 10 of 3,000 columns, 6,000 rows", {}, 6000, 3000, 10),
    ("best 0 to 10 of 1,000 columns, 2,000 rows", {}, 2000, 1000, 0),
)
def few_of_many(n, p, min_size):
    """OKRidge is the peer, but it runs in an environment of its own, with NumPy 1."""
    X, _ = subset_problem(p, 0.5, n=n)
    true = X[:, :: p // 10]
    y = true.sum(axis=1) + np.sqrt(2) * np.random.default_rng(SEED).standard_normal(n)

    def ours():
        coef = lmfast.best_subsets(X, y, min_size=min_size, max_size=10).coef[-1]
        return {"coef": coef[coef != 0]}

    return {"lmfast": ours, "reference": lambda: {"coef": lstsq(true, y)[0]}}


@job(("forward stepwise, 100,000 x 100", {"leaps": 20}))
def forward():
    X, y = subset_problem(100, n=100_000)
    return {
        "lmfast": lambda: {"rss": lmfast.stepwise(X, y).rss},
        "leaps": lambda: leaps(X, y, "forward"),
    }
