"""Looks for slow corners: random jobs, each beside a peer and beside the machine's limit.

The limit is one read of the input, or the Gram matrix's arithmetic at the measured dgemm rate,
whichever takes longer. The worst gaps are printed first.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge, lars_path
from tabulate import tabulate
from threadpoolctl import threadpool_limits

import lmfast

FORMS = ["C", "Fortran", "float32", "pandas", "Polars", "formula", "batches", "statistics"]
KINDS = ["plain", "correlated", "ill-conditioned", "weighted", "gappy"]


def best_time(call, budget=0.15):
    times, start = [], time.perf_counter()
    while len(times) < 2 or time.perf_counter() - start < budget:
        before = time.perf_counter()
        call()
        times.append(time.perf_counter() - before)
        if times[-1] > 1:
            break
    return min(times)


class Case:
    def __init__(self, rng, most_values):
        self.p = p = int(np.exp(rng.uniform(0, np.log(2000))))
        self.n = n = int(np.exp(rng.uniform(np.log(20), np.log(min(1e7, most_values / p)))))
        self.form = rng.choice(FORMS)
        self.kind = rng.choice(KINDS)
        self.threads = int(rng.choice([1, 2]))
        X = rng.standard_normal((n, p))
        if self.kind == "correlated":
            X += 2 * X[:, :1]
        elif self.kind == "ill-conditioned":
            X = X * np.geomspace(1, 1e-6, p) @ np.linalg.qr(rng.standard_normal((p, p)))[0]
        self.X = X
        self.y = X[:, :20].sum(axis=1) + rng.standard_normal(n)
        self.keys = rng.integers(1 + n // (5 * p + 50), size=n)
        self.options = {"threads": self.threads}
        if self.kind == "gappy":
            X = X.copy()
            X[rng.integers(n, size=n // 100), rng.integers(p, size=n // 100)] = np.nan
            self.options["missing"] = "drop"
        if self.kind == "weighted" and self.form != "batches":
            self.options["weights"] = rng.uniform(1, 2, n)
        self._shape(X)

    def _shape(self, X):
        makers = {
            "Fortran": np.asfortranarray,
            "float32": np.float32,
            "pandas": pd.DataFrame,
            "Polars": pl.DataFrame,
        }
        self.rows = makers.get(self.form, np.asarray)(X)
        self.data = self.rows, self.y
        if self.form == "formula":
            self.rows = pd.DataFrame(
                np.c_[X, self.y], columns=[*(f"x{j}" for j in range(self.p)), "y"]
            )
            self.data = "y ~ .", self.rows
        elif self.form == "batches":
            self.data = (
                [(X[i : i + 65536], self.y[i : i + 65536]) for i in range(0, self.n, 65536)],
            )
        elif self.form == "statistics":
            self.data = (lmfast.accumulate(X, self.y, **self.options),)
            self.options = {"threads": self.threads}

    def __call__(self, function, **options):
        return function(*self.data, **self.options, **options)

    def __str__(self):
        return f"{self.n} x {self.p}, {self.form}, {self.kind}, {self.threads} threads"


def read_everything(result):
    return (
        [getattr(result, name, None) for name in dir(result) if name[0] != "_"],
        repr(result),
        result.table(),
    )


def jobs(case):
    """Each job's name, lmfast's call, and the fastest peer's if there is one."""
    X, y, n, p = case.X, case.y, case.n, case.p
    A, fit, most = np.c_[np.ones(n), X], case(lmfast.ols), min(10, p, n // 2)
    coef = np.nan_to_num(fit.coef)
    yield "accumulate", lambda: case(lmfast.accumulate), lambda: np.cov(X.T, y)
    yield (
        "ols",
        lambda: case(lmfast.ols).pvalues,
        (lambda: np.linalg.solve(A.T @ A, A.T @ y))
        if n > 1000 + p
        else lambda: sm.OLS(y, A).fit().bse,
    )
    yield (
        "ols, everything",
        lambda: read_everything(case(lmfast.ols)),
        (lambda: sm.OLS(y, A).fit().summary()) if n > p + 1 else None,
    )
    yield "predict", lambda: fit.predict(case.rows, missing="drop"), lambda: coef[0] + X @ coef[1:]
    yield "anova", lambda: fit.anova(2), None
    yield "cp_sweep", lambda: case(lmfast.cp_sweep).cp, lambda: np.linalg.qr(A, mode="r")
    yield "cp_sweep, everything", lambda: read_everything(case(lmfast.cp_sweep)), None
    yield "pcr", lambda: case(lmfast.pcr, max_size=most).coef, lambda: PCA(most).fit(X)
    yield "pls", lambda: case(lmfast.pls, max_size=most).coef, lambda: PLSRegression(most).fit(X, y)
    yield "ridge", lambda: case(lmfast.ridge, penalties=[1]).coef, lambda: Ridge().fit(X, y)
    yield (
        "lasso",
        lambda: case(lmfast.lasso).coef,
        lambda: lars_path(X, y, Gram="auto", method="lasso", max_iter=10 * p),
    )
    yield "stepwise", lambda: case(lmfast.stepwise).rss, None
    yield "best_subsets", lambda: case(lmfast.best_subsets, max_size=2).rss, None
    if case.form in ("batches", "statistics"):
        return
    yield (
        "screen",
        lambda: case(lmfast.screen).pvalues,
        lambda: ((D := X - X.mean(axis=0)).T @ y, np.einsum("ij,ij->j", D, D)),
    )
    yield "groups", lambda: case(lmfast.ols, by=case.keys).stderr, None
    yield "pls, 5-fold", lambda: case(lmfast.pls, max_size=most, cv=5), None
    if n > 2 * p + 5:
        given = (case.rows,) if case.form == "formula" else case.data
        yield (
            "HC3",
            lambda: case(lmfast.ols, cov="HC3").stderr,
            lambda: sm.OLS(y, A).fit(cov_type="HC3").bse,
        )
        yield (
            "diagnostics",
            lambda: fit.diagnostics(*given, weights=case.options.get("weights")),
            None,
        )
        if n * p * p < 1e8:
            yield "rolling", lambda: case(lmfast.rolling, window=2 * p + 5).coef, None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=np.random.SeedSequence().entropy % 10**6)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--most-values", type=float, default=3e7, help="of rows times columns")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    rng, square, long = np.random.default_rng(arguments.seed), np.ones((1500, 1500)), np.ones(2**25)
    flop, read = best_time(lambda: square @ square) / (2 * 1500**3), best_time(long.max) / len(long)

    rows, end = [], time.perf_counter() + arguments.seconds
    while time.perf_counter() < end:
        case = Case(rng, arguments.most_values)
        limit = case.n * case.p * max(read, min(case.n, case.p) * flop * 2 / case.threads)
        every = list(jobs(case))
        for i in rng.choice(len(every), 4, replace=False):
            name, ours, theirs = every[i]
            time.sleep(0.1)  # OpenBLAS's threads spin after a call
            took = best_time(ours)
            with threadpool_limits(case.threads):
                peer = best_time(theirs) if theirs else np.nan
            rows.append((name, str(case), 1e3 * took, took / peer, took / (limit + 1e-4)))

    print(f"Seed {arguments.seed}, kernel {lmfast.info()['kernel']}: {len(rows)} jobs.")
    headers = ["Job", "Data", "ms", "Over the peer", "Over the limit + 0.1 ms"]
    for column in 3, 4:
        worst = sorted((row for row in rows if row[column] > 1), key=lambda row: -row[column])
        print(tabulate(worst[:30], headers, floatfmt=".3g"), end="\n\n")


if __name__ == "__main__":
    main()
