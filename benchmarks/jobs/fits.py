"""One fit."""

import numpy as np
import pandas as pd
import polars as pl
import scipy.linalg
import scipy.special
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.stats import diagnostic, stattools

import lmfast
from jobs.harness import SEED, draw, job, ones_and, our_fit, shape


def their_fit(model, **options):
    fit = model.fit(use_t=True, **options)
    return {
        "coef": fit.params,
        "stderr": fit.bse,
        "p": fit.pvalues,
        "r2": fit.rsquared,
        "F": fit.fvalue,
    }


def fresh_fits():
    """Shapes near the published ones, in other forms."""
    rng = np.random.default_rng(SEED)
    for form in "Fortran", "float32", "frame", "weights":
        p = int(np.exp(rng.uniform(np.log(10), np.log(100)))) | 1
        n = int(rng.uniform(1e7, 2.5e7) / p)
        yield f"fit, {form}, {shape(n, p)}", {"statsmodels": 50, "normal equations": 2}, n, p, form


@job(
    *(
        (f"fit, {shape(n, p)}", {"statsmodels": 50, "normal equations": 2}, n, p)
        for n, p in [(10**6, 10), (10**6, 30), (200_000, 100)]
    ),
    ("fit, 10,000 x 20", {"normal equations": 2}, 10_000, 20),
    ("fit, 20,000 x 500", {"statsmodels": 15, "normal equations": 1}, 20_000, 500),
    ("fit, 100 x 5", {"statsmodels": 10}, 100, 5),
    ("fit, 1,000 x 10", {"statsmodels": 10}, 1000, 10),
    *fresh_fits(),
)
def fit(n, p, form="C"):
    rng, X, y = draw(n, p)
    X = X.astype(np.float32) if form == "float32" else X
    A, w = ones_and(X), rng.uniform(0.5, 2, n) if form == "weights" else None
    given = {"Fortran": np.asfortranarray, "frame": pl.DataFrame}.get(form, np.asarray)(X)
    options = {} if w is None else {"weights": w}
    # The peer gets rows that are already widened and weighted.
    B, z = (A, y) if w is None else (A * np.sqrt(w)[:, None], y * np.sqrt(w))
    return {
        "lmfast": lambda: our_fit(given, y, **options),
        "statsmodels": lambda: their_fit(sm.OLS(y, A) if w is None else sm.WLS(y, A, w)),
        "normal equations": lambda: {"coef": np.linalg.solve(B.T @ B, B.T @ z)},
    }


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
