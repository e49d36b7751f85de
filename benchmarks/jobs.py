"""The speed targets. A job is lmfast's call and each peer's, all giving the same numbers."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import polars_ds as pds
import scipy.linalg
import scipy.special
import statsmodels.api as sm
import statsmodels.formula.api as smf
from ikpls.fast_cross_validation.numpy import PLS as FastCrossValidation
from ikpls.numpy import PLS
from sklearn.linear_model import LassoCV, RidgeCV, lars_path

import lmfast

SEED = int(os.environ.get("LMFAST_BENCH_SEED") or np.random.SeedSequence().entropy % 10**6)


class Job(NamedTuple):
    name: str
    targets: dict[str, float]  # for each peer
    build: Callable[[], dict[str, Callable]]  # the call of "lmfast" and of each peer


class Timed(NamedTuple):
    """An answer from another process, which timed itself."""

    answer: object
    seconds: float


JOBS: list[Job] = []


def job(*rows):
    """Registers a builder, once for each row: a name, the targets and its arguments."""

    def register(build):
        JOBS.extend(
            Job(name, targets, functools.partial(build, *arguments))
            for name, targets, *arguments in rows
        )
        return build

    return register


def draw(n, p, kind="plain"):
    rng = np.random.default_rng([SEED, n, p])
    X = rng.standard_normal((n, p))
    if kind == "condition 1e8":
        X = X * np.geomspace(1, 1e-8, p) @ np.linalg.qr(rng.standard_normal((p, p)))[0]
    elif kind == "aliased":
        X[:, p // 2] = X[:, 0] - 2 * X[:, 1]
    elif kind == "rare dummies":
        X[:, 1:4] = rng.random((n, 3)) < 20 / n
    elif kind == "correlated":
        for j in range(1, p):
            X[:, j] = 0.7 * X[:, j - 1] + np.sqrt(0.51) * X[:, j]
    return rng, X, X @ rng.standard_normal(p) + rng.standard_normal(n)


def ones_and(X):
    return np.column_stack([np.ones(len(X)), X])


def our_fit(*data, **options):
    fit = lmfast.ols(*data, **options)
    return fit.coef, fit.stderr, fit.pvalues, fit.r2, fit.fvalue


def their_fit(model, **options):
    fit = model.fit(use_t=True, **options)
    return fit.params, fit.bse, fit.pvalues, fit.rsquared, fit.fvalue


def shape(n, p):
    return f"{n:,} x {p:,}"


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
        "normal equations": lambda: (np.linalg.solve(B.T @ B, B.T @ z),),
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
        return (fit.rss / n, fit.coef, fit.stderr, fit.pvalues)

    # With an aliased column, plain QR fits one direction of noise.
    return {
        "lmfast": ours,
        "dgeqrt": lambda: (scipy.linalg.lapack.dgeqrt(min(32, p), A)[0][p + 1, p + 1] ** 2 / n,),
    }


@job(
    ("frame against array, pandas, 1,000,000 x 20", {"lmfast on the array": 1 / 1.3}, pd.DataFrame),
    ("frame against array, Polars, 1,000,000 x 20", {"lmfast on the array": 1 / 1.3}, pl.DataFrame),
)
def frame_fit(make):
    _, X, y = draw(10**6, 20)
    frame = make(X)
    return {"lmfast": lambda: our_fit(frame, y), "lmfast on the array": lambda: our_fit(X, y)}


@job(("Cp sweep, 100,000 x 30", {"statsmodels": 500, "numpy.linalg.qr": 20}))
def sweep():
    _, X, y = draw(100_000, 30)
    A, both = ones_and(X), np.asfortranarray(np.column_stack([ones_and(X), y]))

    def cp(rss):
        return (rss / (rss[-1] / (len(y) - 31)) - len(y) + 2 * np.arange(1, 32),)

    return {
        "lmfast": lambda: (lmfast.cp_sweep(X, y).cp,),
        "statsmodels": lambda: cp(np.array([sm.OLS(y, A[:, :k]).fit().ssr for k in range(1, 32)])),
        "numpy.linalg.qr": lambda: cp(
            np.cumsum(np.linalg.qr(both, mode="r")[:0:-1, -1] ** 2)[::-1]
        ),
    }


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


@job(("fit and diagnostics, 1,000,000 x 20", {"statsmodels": 20}))
def diagnostics():
    _, X, y = draw(10**6, 20)
    A = ones_and(X)

    def ours():
        table = lmfast.ols(X, y).diagnostics(X, y)
        return table["leverage"], table["cooks_d"]

    def theirs():
        influence = sm.OLS(y, A).fit().get_influence()
        return influence.hat_matrix_diag, influence.cooks_distance[0]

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


@job(
    *(
        (f"PLS, 20 components, {shape(n, p)}", {"ikpls": target}, n, p)
        for n, p, target in [(100_000, 100, 4), (60, 401, 2), (1000, 2000, 2)]
    )
)
def pls(n, p):
    _, X, y = draw(n, p, "correlated")

    def theirs():
        model = PLS(algorithm=2 if n > p else 1, scale_Y=False, ddof=0)  # the faster for the shape
        model.fit(X, y, 20)
        return (model.B[..., 0] / model.X_std,)

    return {"lmfast": lambda: (lmfast.pls(X, y, max_size=20).coef[1:, 1:],), "ikpls": theirs}


@job(
    ("PLS, 10-fold, 100,000 x 100", {"ikpls": 3}, lmfast.pls),
    ("PCR, 10-fold, 100,000 x 100", {"ikpls": 3}, lmfast.pcr),
)
def component_folds(method):
    rng, X, y = draw(100_000, 100, "correlated")
    folds = rng.permutation(len(y)) % 10

    def theirs():
        model = FastCrossValidation(algorithm=2, scale_Y=False, ddof=0)
        errors = model.cross_validate(
            X,
            y,
            20,
            folds,
            lambda truth, guess: ((guess - truth) ** 2).mean(axis=(1, 2)),
            n_jobs=1,
            verbose=0,
        )
        return (
            (np.mean(list(errors.values()), axis=0),) if method is lmfast.pls else ()
        )  # it has no PCR

    return {"lmfast": lambda: (method(X, y, max_size=20, cv=folds).cv_mse[1:],), "ikpls": theirs}


@job(("lasso path, 100,000 x 100", {"lars_path": 2}))
def lasso():
    _, X, y = draw(100_000, 100)
    X, y = X - X.mean(axis=0), y - y.mean()

    def ours():
        path = lmfast.lasso(X, y, scale=False)
        return path.penalty, path.coef[:, 1:]

    def theirs():
        penalties, _, coef = lars_path(X, y, Gram=X.T @ X, Xy=X.T @ y, method="lasso", copy_X=False)
        return penalties, coef.T

    return {"lmfast": ours, "lars_path": theirs}


@job(("lasso, 10-fold, 100,000 x 100", {"LassoCV": 30}))
def lasso_folds():
    _, X, y = draw(100_000, 100)
    penalties, F = np.geomspace(3, 3e-3, 100), np.asfortranarray(X)
    return {
        "lmfast": lambda: (
            lmfast.lasso(
                X, y, penalties=penalties, scale=False, cv=np.arange(len(y)) // 10_000
            ).cv_mse[:30],  # further on, the peer stops short of convergence
        ),
        "LassoCV": lambda: (
            LassoCV(alphas=penalties, cv=10, n_jobs=-1).fit(F, y).mse_path_.mean(axis=1)[:30],
        ),
    }


@job(
    ("ridge, leave-one-out, 100,000 x 100", {"RidgeCV": 30}, False),
    ("ridge, leave-one-out, rescaled in each fold, 100,000 x 100", {"RidgeCV": 30}, True),
)
def ridge(scale):
    _, X, y = draw(100_000, 100)
    penalties, Z = np.geomspace(1e6, 1e-2, 100), X / X.std(axis=0) if scale else X
    return {
        "lmfast": lambda: (
            lmfast.ridge(X, y, penalties=penalties, scale=scale, cv="loo").cv_mse.min(),
        ),
        "RidgeCV": lambda: (-RidgeCV(penalties).fit(Z, y).best_score_,),
    }


def subset_problem(p, correlation=0.0, noise=5.0, signal=1.0, n=1000):
    rng = np.random.default_rng([SEED, p])
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    return X, X @ (signal * (rng.permutation(p) < p // 2)) + noise * rng.standard_normal(n)


def leaps(X, y, method):
    script = f"""d <- matrix(readBin("data", "double", {X.size + len(y)}), {len(y)}, byrow = TRUE)
    x <- d[, -ncol(d)]; y <- d[, ncol(d)]; invisible(loadNamespace("leaps"))
    took <- system.time(fit <- leaps::regsubsets(
        x, y, nvmax = ncol(x), method = "{method}", really.big = TRUE))
    write(format(c(took[["elapsed"]], fit$ress[, 1]), digits = 15), "")"""
    with tempfile.TemporaryDirectory() as folder:
        np.column_stack([X, y]).tofile(f"{folder}/data")
        output = subprocess.run(
            ["Rscript", "-e", script], cwd=folder, capture_output=True, text=True, check=True
        ).stdout
    seconds, *rss = map(float, output.split())
    return Timed((rss,), seconds)


# lmSubsets is not packaged for Debian or conda-forge. Its times come from another machine.
def published(seconds):
    return lambda: Timed((), seconds)


@job(
    ("best subsets, 1,000 x 40", {"leaps": 1500, "lmSubsets (quoted)": 4}, 40, 0, 0.17),
    (
        "best subsets, correlation 0.7, 1,000 x 40",
        {"leaps": 400, "lmSubsets (quoted)": 4},
        40,
        0.7,
        1.03,
    ),
    ("best subsets, 1,000 x 50", {"lmSubsets (quoted)": 4}, 50, 0, 4.4),
    ("best subsets, 1,000 x 60", {"lmSubsets (quoted)": 4}, 60, 0, 50),
)
def subsets(p, correlation, quoted):
    X, y = subset_problem(p, correlation)
    return {
        "lmfast": lambda: (lmfast.best_subsets(X, y).rss,),
        "leaps": lambda: leaps(X, y, "exhaustive"),
        "lmSubsets (quoted)": published(quoted),
    }


@job(
    ("best subset by Cp, 1,000 x 60", {"lmSelect (quoted)": 4}, 60),
    ("best subset by Cp, 1,000 x 80", {}, 80),
    ("best subset by Cp, 1,000 x 100", {}, 100),
)
def best_by_cp(p):
    X, y = subset_problem(p)
    return {
        "lmfast": lambda: (lmfast.best_subsets(X, y, best_by="cp").coef,),
        "lmSelect (quoted)": published(0.024),
    }


@job(("forward stepwise, 100,000 x 100", {"leaps": 20}))
def forward():
    X, y = subset_problem(100, n=100_000)
    return {"lmfast": lambda: (lmfast.stepwise(X, y).rss,), "leaps": lambda: leaps(X, y, "forward")}


@job(
    ("50,000 responses, 500 x 10", {"NumPy QR": 4}, 0),
    ("50,000 responses, 1% missing, 500 x 10", {}, 0.01),
)
def responses(gaps):
    rng, X, _ = draw(500, 10)
    A, Y = ones_and(X), X @ rng.standard_normal((10, 50_000)) + rng.standard_normal((500, 50_000))
    Y[rng.random(Y.shape) < gaps] = np.nan

    def ours():
        fits = lmfast.ols(X, Y, missing="drop" if gaps else "raise")
        return fits.coef, fits.stderr

    def theirs():
        Q, R = np.linalg.qr(A)
        effects, inverse = Q.T @ Y, np.linalg.inv(R)
        residuals = Y - Q @ effects
        return (inverse @ effects).T, np.outer(
            np.sqrt(np.einsum("ij,ij->j", residuals, residuals) / 489),
            np.linalg.norm(inverse, axis=1),
        )

    return {"lmfast": ours, "NumPy QR": theirs}


def polars_frame(X, y, **columns):
    return pl.DataFrame(X, schema=list("abcde")).with_columns(y=y, **columns)


@job(
    *(
        (f"20,000 groups, {order}, 2,000,000 x 5", {"polars-ds": 10}, order)
        for order in ("shuffled", "sorted")
    )
)
def groups(order):
    rng, X, y = draw(2_000_000, 5)
    keys = rng.integers(20_000, size=len(y))
    keys = np.sort(keys) if order == "sorted" else keys
    frame = polars_frame(X, y, key=keys)

    def theirs():
        found = (
            frame.group_by("key")
            .agg(pds.lin_reg(*"abcde", target="y", add_bias=True).alias("coef"))
            .sort("key")
        )
        return (found["coef"].list.to_array(6).to_numpy()[:, :5],)

    return {"lmfast": lambda: (lmfast.ols(X, y, by=keys).coef[:, 1:],), "polars-ds": theirs}


@job(("rolling, window 250, 1,000,000 x 5", {"polars-ds": 8}))
def rolling():
    _, X, y = draw(10**6, 5)
    frame = polars_frame(X, y)

    def ours():
        fits = lmfast.rolling(X, y, window=250)
        return fits.coef[-1, 1:], fits.last_residual

    def theirs():
        found = frame.select(
            pds.rolling_lin_reg(*"abcde", target="y", window_size=250, add_bias=True).alias("fit")
        )
        return (found["fit"][-1]["coeffs"][:5],)

    return {"lmfast": ours, "polars-ds": theirs}


@job(
    ("screening, 5,000 x 20,000", {"NumPy": 4}, np.float64),
    ("screening, int8, 5,000 x 20,000", {"NumPy": 4}, np.int8),
)
def screening(dtype):
    rng, Z, y = draw(5000, 5)
    X = rng.integers(3, size=(5000, 20_000)).astype(dtype)
    wide = X.astype(np.float64)

    def ours():
        found = lmfast.screen(X, y, covariates=Z)
        return found.coef, found.stderr, found.pvalues

    def theirs():
        Q = np.linalg.qr(ones_and(Z))[0]
        left, rest = wide - Q @ (Q.T @ wide), y - Q @ (Q.T @ y)
        squares = np.einsum("ij,ij->j", left, left)
        coef = rest @ left / squares
        stderr = np.sqrt((rest @ rest / squares - coef**2) / 4993)
        return coef, stderr, 2 * scipy.special.stdtr(4993, -abs(coef / stderr))

    return {"lmfast": ours, "NumPy": theirs}


@job(("batches of 65,536 rows, 4,194,304 x 20", {"lmfast on the array": 0.8}))
def stream():
    _, X, y = draw(2**22, 20)
    batches = list(zip(np.split(X, 64), np.split(y, 64), strict=True))
    return {"lmfast": lambda: our_fit(iter(batches)), "lmfast on the array": lambda: our_fit(X, y)}


def in_fresh_python(setup, statement, rounds=1, **environment):
    code = (
        f"import timeit; {setup}; "
        f"print(min(timeit.repeat({statement!r}, number=1, repeat={rounds}, globals=globals())))"
    )
    return Timed(
        (),
        float(subprocess.check_output([sys.executable, "-c", code], env=os.environ | environment)),
    )


@job(("import", {"import numpy": 1 / 1.5}))
def importing():
    return {
        "lmfast": lambda: in_fresh_python("pass", "import lmfast"),
        "import numpy": lambda: in_fresh_python("pass", "import numpy"),
    }


@job(
    *(
        (f"AVX2 kernel, {shape(n, p)}", {"lmfast with AVX-512": 0.5}, n, p)
        for n, p in [(10**6, 30), (200_000, 100)]
        if "avx512" in lmfast.info()["kernels"]
    )
)
def kernels(n, p):
    setup = (
        f"import lmfast, numpy as np; X = np.random.default_rng(0).standard_normal(({n}, {p})); "
        "y = X.sum(1) + X[::-1, 0]"
    )
    return {
        name: functools.partial(
            in_fresh_python, setup, "lmfast.ols(X, y).stderr", 15, LMFAST_KERNEL=kernel
        )
        for name, kernel in [("lmfast", "avx2"), ("lmfast with AVX-512", "avx512")]
    }


@job(("ten times the rows, 10,000,000 x 20", {"lmfast on a tenth": 1 / 11}))
def scaling():
    _, X, y = draw(10**7, 20)
    # The tenth is timed as each tenth in turn, so that neither finds its rows in the cache.
    tenths = iter(list(zip(np.split(X, 10), np.split(y, 10), strict=True)) * 1000)
    return {
        "lmfast": lambda: our_fit(X, y)[:0],
        "lmfast on a tenth": lambda: our_fit(*next(tenths)),
    }
