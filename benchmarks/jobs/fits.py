"""One fit."""

import timeit

import numpy as np
import pandas as pd
import polars as pl
import scipy.linalg
import scipy.special
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.stats import diagnostic, stattools

import lmfast
from jobs.harness import SEED, Timed, draw, job, ones_and, our_fit, shape


def their_fit(model, **options):
    fit = model.fit(use_t=True, **options)
    return {
        "coef": fit.params,
        "stderr": fit.bse,
        "p": fit.pvalues,
        "r2": fit.rsquared,
        "F": fit.fvalue,
    }


FORMS = "Fortran", "float32", "frame", "weights", "correlated"


def fresh_fits():
    """Shapes near the published ones, in other forms."""
    rng = np.random.default_rng(SEED)
    for form in FORMS:
        p = int(np.exp(rng.uniform(np.log(10), np.log(59)))) | 1
        n = int(rng.uniform(1e7, 2.5e7) / p)
        targets = {"statsmodels": 50, "normal equations": 2, "the limit": 1 / 1.5}
        yield f"fit, {form}, {shape(n, p)}", targets, n, p, form
    for form in "C", *FORMS:
        n, p = int(np.exp(rng.uniform(np.log(5e4), np.log(2.5e5)))), int(rng.integers(60, 101))
        yield f"fit, {form}, {shape(n, p)}", {"normal equations": 3}, n, p, form


def limit(n, p):
    """The longer of one read of X and y, and n p² operations at the rate of dgemm."""
    values, (a, b, out) = np.ones(n * (p + 1)), np.ones((3, 1500, 1500))
    read = min(timeit.repeat(lambda: values @ values, number=1, repeat=10))
    product = min(timeit.repeat(lambda: np.matmul(a, b, out=out), number=1, repeat=3))
    return max(read, product * n * p**2 / (2 * len(a) ** 3))


@job(
    *(
        (
            f"fit, {shape(n, p)}",
            {"statsmodels": 50, "normal equations": 2, "the limit": 1 / 1.5},
            n,
            p,
        )
        for n, p in [(10**6, 10), (10**6, 30)]
    ),
    ("fit, 200,000 x 100", {"statsmodels": 50, "normal equations": 3}, 200_000, 100),
    ("fit, 10,000 x 20", {"normal equations": 2}, 10_000, 20),
    ("fit, 20,000 x 500", {"statsmodels": 15, "normal equations": 1.5}, 20_000, 500),
    *fresh_fits(),
)
def fit(n, p, form="C"):
    rng, X, y = draw(n, p, "correlated" if form == "correlated" else "plain")
    X = X.astype(np.float32) if form == "float32" else X
    A, w = ones_and(X), rng.uniform(0.5, 2, n) if form == "weights" else None
    given = {"Fortran": np.asfortranarray, "frame": pl.DataFrame}.get(form, np.asarray)(X)
    options = {} if w is None else {"weights": w}
    # The peer gets rows that are already widened and weighted.
    B, z = (A, y) if w is None else (A * np.sqrt(w)[:, None], y * np.sqrt(w))

    def normal_equations():
        return {"coef": np.linalg.solve(B.T @ B, B.T @ z)}

    return {
        "lmfast": lambda: our_fit(given, y, **options),
        "statsmodels": lambda: their_fit(sm.OLS(y, A) if w is None else sm.WLS(y, A, w)),
        "normal equations": normal_equations,
        "the limit": lambda: Timed({"coef": lambda: normal_equations()["coef"]}, limit(n, p)),
    }


@job(
    *(
        (f"predict, {form}, 1,000,000 x 20", {"X @ coef": 1}, form)
        for form in ("C", "Fortran", "frame")
    )
)
def predict(form):
    _, X, y = draw(10**6, 20)
    X = X if form == "C" else np.asfortranarray(X)
    given = pd.DataFrame(X) if form == "frame" else X
    fit = lmfast.ols(given, y)
    intercept, slopes = fit.coef[0], np.array(fit.coef[1:])

    def theirs():
        product = X @ slopes
        return {"predictions": lambda: intercept + product}

    return {"lmfast": lambda: {"predictions": fit.predict(given)}, "X @ coef": theirs}


@job(
    *(
        (f"fit, {kind}, {shape(n, p)}", {"dgeqrt": 4}, n, p, kind)
        for kind in ("condition 1e8", "aliased", "rare dummies")
        for n, p in [(10**6, 10), (10**6, 30), (200_000, 100)]
    )
)
def hard_fit(n, p, kind):
    _, X, y = draw(n, p, kind)
    A = np.asfortranarray(np.column_stack([np.ones(n), X, y]))

    def ours():
        fit = lmfast.ols(X, y)
        return {
            "rss": fit.rss,
            "inference": (fit.coef, fit.stderr, fit.pvalues),
            "fitted": lambda: A[:1000, :-1] @ np.nan_to_num(fit.coef),
        }

    def theirs():
        packed = scipy.linalg.lapack.dgeqrt(min(32, p), A)[0]

        def solved():
            """Plain QR would fit one direction of noise to an aliased column."""
            R = np.triu(packed[: p + 2])
            coef = np.linalg.lstsq(R[:, :-1], R[:, -1], rcond=1e-12)[0]
            return coef, np.sum((R[:, -1] - R[:, :-1] @ coef) ** 2)

        return {"rss": lambda: solved()[1], "fitted": lambda: A[:1000, :-1] @ solved()[0]}

    return {"lmfast": ours, "dgeqrt": theirs}


@job(
    ("frame against array, pandas, 1,000,000 x 20", {"lmfast on the array": 1 / 1.3}, pd.DataFrame),
    ("frame against array, Polars, 1,000,000 x 20", {"lmfast on the array": 1 / 1.3}, pl.DataFrame),
)
def frame_fit(make):
    _, X, y = draw(10**6, 20)
    frame = make(X)
    return {"lmfast": lambda: our_fit(frame, y), "lmfast on the array": lambda: our_fit(X, y)}


@job(
    ("HC3 errors, 1,000,000 x 20", {"statsmodels": 30}, "HC3"),
    ("clustered errors, 1,000,000 x 20", {"statsmodels": 30}, "cluster"),
)
def robust(cov):
    rng, X, y = draw(10**6, 20)
    A, groups = ones_and(X), rng.integers(1000, size=len(y)) if cov == "cluster" else None
    return {
        "lmfast": lambda: our_fit(X, y, cov=cov, clusters=groups),
        "statsmodels": lambda: their_fit(
            sm.OLS(y, A), cov_type=cov, cov_kwds=None if groups is None else {"groups": groups}
        ),
    }


@job(
    ("fit and residual tests, 1,000,000 x 20", {"statsmodels": 5}, 10**6, 20),
    ("fit and residual tests, 1,000 x 5", {"statsmodels": 2}, 1000, 5),
)
def residual_tests(n, p):
    _, X, y = draw(n, p)
    A = ones_and(X)

    def ours():
        return {"statistic": lmfast.ols(X, y).residual_tests(X, y)["statistic"]}

    def theirs():
        fit = sm.OLS(y, A).fit()
        statistics = [
            stattools.durbin_watson(fit.resid),
            stattools.jarque_bera(fit.resid)[0],
            diagnostic.het_breuschpagan(fit.resid, A)[0],
            diagnostic.acorr_breusch_godfrey(fit, 1, result_object=True)[0],
            diagnostic.linear_reset(fit, 3, use_f=True).fvalue,
        ]
        return {"statistic": np.array(statistics)}

    return {"lmfast": ours, "statsmodels": theirs}


@job(("fit and diagnostics, 1,000,000 x 20", {"statsmodels": 20}))
def diagnostics():
    _, X, y = draw(10**6, 20)
    A = ones_and(X)

    def ours():
        table = lmfast.ols(X, y).diagnostics(X, y)
        return {"leverage": table["leverage"], "cooks_d": table["cooks_d"]}

    def theirs():
        influence = sm.OLS(y, A).fit().get_influence()
        return {"leverage": influence.hat_matrix_diag, "cooks_d": influence.cooks_distance[0]}

    return {"lmfast": ours, "statsmodels": theirs}


@job(("formula with a factor, 1,000,000 x 20", {"statsmodels": 15}))
def formula():
    rng, X, y = draw(10**6, 20)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y, g=rng.choice(list("abcdefghij"), len(y)))
    text = "y ~ g + " + " + ".join(frame.columns[:20])
    return {
        "lmfast": lambda: our_fit(text, data=frame),
        "statsmodels": lambda: their_fit(smf.ols(text, frame)),
    }


# The peer is given the dummies as an array, and so does the arithmetic that the formula avoids.
@job(("formula with 1,000 levels, 200,000 rows", {"lmfast on the dummies": 50}))
def many_levels():
    rng, X, y = draw(200_000, 3)
    codes = rng.integers(1000, size=len(y))
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=y, g=pd.Categorical(codes))
    dense = np.hstack([X, codes[:, None] == np.arange(1, 1000)])
    return {
        "lmfast": lambda: our_fit("y ~ a + b + c + g", data=frame),
        "lmfast on the dummies": lambda: our_fit(dense, y),
    }
