"""The speed targets. A job is lmfast's call and each peer's, all giving the same numbers.

A call returns a dict of named outputs, and each one of a peer's must equal lmfast's. An output that
is a function is needed only for that check, and is called outside the timing. A job may also have a
"reference", which is checked in the same way but not timed.
"""

import functools
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import NamedTuple

import fereg
import numpy as np
import pandas as pd
import polars as pl
import polars_ds as pds
import pyarrow.dataset
import scipy.linalg
import scipy.special
import statsmodels.api as sm
import statsmodels.formula.api as smf
from ikpls.fast_cross_validation.numpy import PLS as FastCrossValidation
from ikpls.numpy import PLS
from sklearn.decomposition import PCA
from sklearn.linear_model import (
    LassoCV,
    OrthogonalMatchingPursuit,
    Ridge,
    RidgeCV,
    enet_path,
    lars_path,
)
from sklearn.model_selection import PredefinedSplit

import lmfast

SEED = int(os.environ.get("LMFAST_BENCH_SEED") or np.random.SeedSequence().entropy % 10**6)


class Job(NamedTuple):
    name: str
    targets: dict[str, float]  # for each peer
    build: Callable[[], dict[str, Callable]]  # the call of "lmfast" and of each peer


class Timed(NamedTuple):
    """An answer from another process, which timed itself."""

    answer: dict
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
    return {"coef": fit.coef, "stderr": fit.stderr, "p": fit.pvalues, "r2": fit.r2, "F": fit.fvalue}


def their_fit(model, **options):
    fit = model.fit(use_t=True, **options)
    return {
        "coef": fit.params,
        "stderr": fit.bse,
        "p": fit.pvalues,
        "r2": fit.rsquared,
        "F": fit.fvalue,
    }


def lstsq(X, y):
    """The coefficients, with the intercept first, and the RSS."""
    coef, (rss,), _, _ = np.linalg.lstsq(ones_and(X), y, rcond=None)
    return coef, rss


def in_r(package, call, X, y, rounds=1, **output):
    """The best time of ``fit <- call`` on x and y, and one named output."""
    ((name, code),) = output.items()
    script = f"""d <- matrix(readBin("data", "double", {X.size + len(y)}), {len(y)}, byrow = TRUE)
    x <- d[, -ncol(d)]; y <- d[, ncol(d)]; suppressMessages(library({package}))
    invisible(local({{x <- x[, 1:3]; {call}}}))  # which loads the rest of its code
    took <- Inf
    for (i in 1:{rounds}) took <- min(took, system.time(fit <- {call})[["elapsed"]])
    write(format(c(took, {code}), digits = 15), "")"""
    with tempfile.TemporaryDirectory() as folder:
        np.column_stack([X, y]).tofile(f"{folder}/data")
        printed = subprocess.run(
            ["Rscript", "-e", script], cwd=folder, capture_output=True, text=True, check=True
        ).stdout
    seconds, *values = map(float, printed.split())
    return Timed({name: values}, seconds)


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


@job(("Cp sweep, 100,000 x 30", {"statsmodels": 500, "numpy.linalg.qr": 20}))
def sweep():
    _, X, y = draw(100_000, 30)
    A, both = ones_and(X), np.asfortranarray(np.column_stack([ones_and(X), y]))

    def cp(rss):
        return {"cp": rss / (rss[-1] / (len(y) - 31)) - len(y) + 2 * np.arange(1, 32)}

    return {
        "lmfast": lambda: {"cp": lmfast.cp_sweep(X, y).cp},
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
        return {"leverage": table["leverage"], "cooks_d": table["cooks_d"]}

    def theirs():
        influence = sm.OLS(y, A).fit().get_influence()
        return {"leverage": influence.hat_matrix_diag, "cooks_d": influence.cooks_distance[0]}

    return {"lmfast": ours, "statsmodels": theirs}


def numpy_influence(A, Y):
    """Of stacked designs, each with responses along the last axis but one."""
    n, k = A.shape[-2:]
    At = A.swapaxes(-1, -2)
    solver = np.linalg.inv(At @ A) @ At
    leverage = np.einsum("...ij,...ij->...j", solver, At)[..., None, :]
    fitted = Y @ solver.swapaxes(-1, -2) @ At
    residual, room = Y - fitted, 1 - leverage
    sigma2 = (residual**2).sum(axis=-1, keepdims=True) / (n - k)
    standardized = residual / np.sqrt(sigma2 * room)
    studentized = standardized * np.sqrt((n - k - 1) / (n - k - standardized**2))
    columns = {
        "fitted": fitted,
        "residual": residual,
        "leverage": np.broadcast_to(leverage, Y.shape),
        "standardized": standardized,
        "studentized": studentized,
        "cooks_d": standardized**2 * (leverage / room / k),
        "dffits": studentized * np.sqrt(leverage / room),
        "loo_residual": residual / room,
    }
    return {name: column.ravel() for name, column in columns.items()}


@job(
    ("fit and diagnostics, 10,000 groups of 100 x 5", {"NumPy": 1}, 10_000, 100, 5, 1),
    ("fit and diagnostics, 20 groups of 10,000 x 30", {"NumPy": 1}, 20, 10_000, 30, 1),
    ("fit and diagnostics, 1,000 responses, 1,000 x 10", {"NumPy": 1}, 1, 1000, 10, 1000),
)
def batch_diagnostics(groups, n, p, responses):
    rng, X, y = draw(groups * n, p)
    Y = y[:, None] + rng.standard_normal((len(y), responses))
    y, by = (Y, None) if groups == 1 else (Y[:, 0], np.arange(len(y)) // n)
    A, stacked = ones_and(X).reshape(groups, n, -1), Y.T.reshape(groups, responses, n).copy()

    def ours():
        table = lmfast.ols(X, y, by=by).diagnostics(X, y, by=by)
        return {name: table[name] for name in table if name not in ("response", "row")}

    return {"lmfast": ours, "NumPy": lambda: numpy_influence(A, stacked)}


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
        return {"slopes": model.B[..., 0] / model.X_std}

    return {
        "lmfast": lambda: {"slopes": lmfast.pls(X, y, max_size=20).coef[1:, 1:]},
        "ikpls": theirs,
    }


@job(("PLS, 10-fold, 100,000 x 100", {"ikpls": 3}))
def pls_folds():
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
        return {"cv_mse": np.mean(list(errors.values()), axis=0)}

    return {
        "lmfast": lambda: {"cv_mse": lmfast.pls(X, y, max_size=20, cv=folds).cv_mse[1:]},
        "ikpls": theirs,
    }


@job(
    *(
        (f"PCR, 20 components, {shape(n, p)}, {kind}", {"PCA": 2}, n, p, kind)
        for n, p in [(500, 20_000), (1000, 5000), (5000, 2000)]
        for kind in ("plain", "correlated")
    )
)
def pcr(n, p, kind):
    _, X, y = draw(n, p, kind)

    def theirs():
        # The faster exact solver for the shape. The randomised one has few correct digits here.
        pca = PCA(20, svd_solver="covariance_eigh" if n > p else "arpack")
        effects = y @ pca.fit_transform(X) / pca.singular_values_**2
        return {"slopes": np.cumsum(pca.components_ * effects[:, None], axis=0)}

    return {
        "lmfast": lambda: {"slopes": lmfast.pcr(X, y, max_size=20, scale=False).coef[1:, 1:]},
        "PCA": theirs,
    }


@job(("PCR, 10-fold, 100,000 x 100", {"NumPy": 2}))
def pcr_folds():
    rng, X, y = draw(100_000, 100, "correlated")
    folds, both = rng.permutation(len(y)) % 10, np.column_stack([ones_and(X), y])

    def theirs():
        """From each fold's cross products, which is far faster than scikit-learn's pipeline."""
        products = [(rows := both[folds == fold]).T @ rows for fold in range(10)]
        total, squares = sum(products), 0
        for held in products:
            training = total - held
            means = training[0, 1:] / training[0, 0]
            centred = training[1:, 1:] - training[0, 0] * np.outer(means, means)
            scales = np.sqrt(np.diag(centred)[:-1])
            values, axes = np.linalg.eigh(centred[:-1, :-1] / np.outer(scales, scales))
            values, axes = values[:-21:-1], axes[:, :-21:-1] / scales[:, None]
            slopes = np.cumsum(axes * (centred[-1, :-1] @ axes / values), axis=1)
            residual = np.vstack([means[:-1] @ slopes - means[-1], -slopes, np.ones(20)])
            squares += np.einsum("ij,ij->j", residual, held @ residual)
        return {"cv_mse": squares / len(y)}

    return {
        "lmfast": lambda: {"cv_mse": lmfast.pcr(X, y, max_size=20, cv=folds).cv_mse[1:]},
        "NumPy": theirs,
    }


@job(("lasso path, 100,000 x 100", {"lars_path": 2}))
def lasso():
    _, X, y = draw(100_000, 100)
    X, y = X - X.mean(axis=0), y - y.mean()

    def ours():
        path = lmfast.lasso(X, y, scale=False)
        return {"penalties": path.penalty, "slopes": path.coef[:, 1:]}

    def theirs():
        penalties, _, coef = lars_path(X, y, Gram=X.T @ X, Xy=X.T @ y, method="lasso", copy_X=False)
        return {"penalties": penalties, "slopes": coef.T}

    return {"lmfast": ours, "lars_path": theirs}


@job(
    *(
        (f"fit, nearly square, {shape(n, p)}", {"dgeqrf and dtrtri": 1}, n, p)
        for n, p in [(2_010, 2_000), (3_000, 1_000)]
    )
)
def nearly_square(n, p):
    _, X, y = draw(n, p)
    table = np.asfortranarray(np.column_stack([ones_and(X), y]))

    def ours():
        fit = lmfast.ols(X, y)
        return {"coef": fit.coef, "stderr": fit.stderr}

    def theirs():
        root = scipy.linalg.lapack.dgeqrf(table, lwork=64 * (p + 2))[0]
        inverse = scipy.linalg.lapack.dtrtri(root[: p + 1, : p + 1])[0]
        sigma = abs(root[p + 1, p + 1]) / np.sqrt(n - p - 1)
        return {
            "coef": lambda: np.triu(inverse) @ root[: p + 1, p + 1],
            "stderr": lambda: sigma * np.linalg.norm(np.triu(inverse), axis=1),
        }

    return {"lmfast": ours, "dgeqrf and dtrtri": theirs}


@job(
    *(
        (f"forward, 30 steps, {shape(n, p)}, {kind}", {"OrthogonalMatchingPursuit": 1}, n, p, kind)
        for n, p in [(500, 20_000), (1_000, 5_000), (5_000, 2_000)]
        for kind in ("plain", "correlated")
    )
)
def forward_on_wide_data(n, p, kind):
    """The two rank columns differently, so they are compared on the strong ones."""
    rng, X, _ = draw(n, p, kind)
    strong = np.arange(20) * (p // 20)
    y = X[:, strong] @ np.geomspace(8, 2, 20) + 3 * rng.standard_normal(n)

    def ours():
        return {"found": 1.0 * (lmfast.stepwise(X, y, max_size=30).at(30).coef[1 + strong] != 0)}

    def theirs():
        slopes = OrthogonalMatchingPursuit(n_nonzero_coefs=30).fit(X, y).coef_
        return {"found": 1.0 * (slopes[strong] != 0)}

    return {"lmfast": ours, "OrthogonalMatchingPursuit": theirs}


@job(("lasso, 10-fold, 100,000 x 100", {"LassoCV": 30}))
def lasso_folds():
    _, X, y = draw(100_000, 100)
    scales = X.std(axis=0)
    Z = np.asfortranarray(X / scales)

    def plain():
        return LassoCV(cv=10, n_jobs=-1).fit(Z, y)

    def matched():
        """Run to convergence on lmfast's folds and penalties, but for the last, which is 0."""
        folds = PredefinedSplit(np.random.default_rng(0).permutation(len(y)) % 10)
        model = LassoCV(alphas=lmfast.lasso(X, y).penalty[:-1], cv=folds, tol=1e-10, n_jobs=-1)
        return model.fit(Z, y).mse_path_.mean(axis=1)

    def at_their_choice(path):
        """The path is a straight line between its knots."""
        penalty = plain().alpha_
        return [np.interp(-penalty, -path.penalty, slopes) for slopes in path.coef.T[1:]]

    def ours():
        path = lmfast.lasso(X, y, cv=10)
        return {
            "chosen": path.select().coef,
            "slopes": lambda: at_their_choice(path),
            "cv_mse": path.cv_mse[:-1],
        }

    def theirs():
        return {"slopes": plain().coef_ / scales, "cv_mse": matched}

    return {"lmfast": ours, "LassoCV": theirs}


@job(("ridge, leave-one-out, 100,000 x 100", {"RidgeCV": 30}))
def ridge():
    _, X, y = draw(100_000, 100)
    penalties, Z = np.geomspace(1e6, 1e-2, 100), X / X.std(axis=0)

    def ours():
        path = lmfast.ridge(X, y, penalties=penalties, cv="loo")
        return {"least": path.cv_mse.min(), "cv_mse": path.cv_mse}

    def every_error():
        return RidgeCV(penalties, store_cv_results=True).fit(Z, y).cv_results_.mean(axis=0)

    return {
        "lmfast": ours,
        "RidgeCV": lambda: {
            "least": -RidgeCV(penalties).fit(Z, y).best_score_,
            "cv_mse": every_error,
        },
    }


def ridge_problem(n, p, correlation, responses=()):
    """AR(1) columns, of which 20 count; the response; and the columns scaled for the peers."""
    rng = np.random.default_rng([SEED, n, p])
    X = rng.standard_normal((p, n))
    for j in range(1, p):
        X[j] = correlation * X[j - 1] + (1 - correlation**2) ** 0.5 * X[j]
    X = np.ascontiguousarray(X.T)
    y = X[:, :20] @ np.ones((20, *responses)) + 3 * rng.standard_normal((n, *responses))
    return X, y, X / X.std(axis=0)


@job(
    *(
        (f"ridge, one penalty, {n:,} x {p:,}{kind}", {"Ridge": 1}, n, p, correlation)
        for n, p in ((500, 20_000), (1000, 5000), (5000, 2000))
        for kind, correlation in (("", 0), (", correlated", 0.9))
    )
)
def one_ridge_penalty(n, p, correlation):
    X, y, Z = ridge_problem(n, p, correlation)
    scales = X.std(axis=0)
    return {
        "lmfast": lambda: {"slopes": lmfast.ridge(X, y, penalties=[1]).coef[0, 1:]},
        "Ridge": lambda: {"slopes": Ridge().fit(Z, y).coef_ / scales},
    }


@job(
    ("ridge, leave-one-out, 300 x 400", {"RidgeCV": 1}, 0),
    ("ridge, leave-one-out, 300 x 400, correlated", {"RidgeCV": 1}, 0.9),
)
def wide_ridge(correlation):
    X, y, Z = ridge_problem(300, 400, correlation)
    grid, scales = np.geomspace(1e5, 0.1, 20), X.std(axis=0)

    def ours():
        path = lmfast.ridge(X, y, penalties=grid, cv="loo")
        return {"least": path.cv_mse.min(), "slopes": path.select().coef[1:]}

    def theirs():
        fit = RidgeCV(grid).fit(Z, y)
        return {"least": -fit.best_score_, "slopes": fit.coef_ / scales}

    return {"lmfast": ours, "RidgeCV": theirs}


@job(("ridge, 3,000 responses, 5,000 x 300", {"RidgeCV": 4}))
def many_ridges():
    """The peer leaves out one row at a time, so only the first path's slopes are compared."""
    X, Y, Z = ridge_problem(5000, 300, 0, (3000,))
    grid, scales = np.geomspace(1e5, 0.1, 20), X.std(axis=0)

    def ours():
        paths = lmfast.ridge(X, Y, penalties=grid, cv=5)
        _ = paths.select().coef
        return {"slopes": lambda: paths[0].coef[:, 1:]}

    def theirs():
        RidgeCV(grid, alpha_per_target=True).fit(Z, Y)
        return {"slopes": lambda: Ridge(grid).fit(Z, Y[:, [0] * len(grid)]).coef_ / scales}

    return {"lmfast": ours, "RidgeCV": theirs}


NET_SHAPES = [(500, 20_000, 0), (1000, 5000, 0), (1000, 5000, 0.9), (5000, 2000, 0)]


def net_problem(n, p, correlation, l1_ratio):
    """The data; 100 penalties; and glmnet's arguments. glmnet's ridge penalty is the others' only
    if y has a variance of 1."""
    X, y, Z = ridge_problem(n, p, correlation)
    y = y / y.std()
    largest = abs((y - y.mean()) @ Z).max() / n / l1_ratio
    arguments = f"x, y, alpha = {l1_ratio}, lambda = {largest} * 0.01^(0:99 / 99)"
    return X, y, largest * np.geomspace(1, 0.01, 100), arguments


def net_shape(n, p, correlation):
    return shape(n, p) + ", correlated" * (correlation > 0)


@job(
    *(
        (f"{name}, 100 penalties, {net_shape(*size)}", {"glmnet": 2, "enet_path": 2}, ratio, *size)
        for name, ratio in (("lasso", 1), ("elastic net", 0.5))
        for size in NET_SHAPES
    )
)
def net(l1_ratio, n, p, correlation):
    X, y, penalties, arguments = net_problem(n, p, correlation, l1_ratio)
    Z, centred = np.asfortranarray((X - X.mean(axis=0)) / X.std(axis=0)), y - y.mean()

    def ours():
        path = lmfast.elastic_net(X, y, l1_ratio=l1_ratio, penalties=penalties)
        return {"coef": path.coef, "r2": path.r2}

    def theirs():
        slopes = enet_path(Z, centred, l1_ratio=l1_ratio, alphas=penalties, copy_X=False)[1]
        return {"r2": lambda: 1 - ((centred[:, None] - Z @ slopes) ** 2).mean(axis=0)}

    return {
        "lmfast": ours,
        "glmnet": lambda: in_r("glmnet", f"glmnet({arguments})", X, y, 2, r2="fit$dev.ratio"),
        "enet_path": theirs,
    }


@job(*((f"lasso, 10-fold, {net_shape(*size)}", {"cv.glmnet": 4}, *size) for size in NET_SHAPES))
def wide_lasso_folds(n, p, correlation):
    X, y, penalties, arguments = net_problem(n, p, correlation, 1)
    folds, call = np.arange(n) % 10, f"cv.glmnet({arguments}, foldid = rep_len(1:10, {n}))"
    return {
        "lmfast": lambda: {"cv_mse": lmfast.lasso(X, y, penalties=penalties, cv=folds).cv_mse},
        "cv.glmnet": lambda: in_r("glmnet", call, X, y, cv_mse="fit$cvm"),
    }


def subset_problem(p, correlation=0.0, noise=5.0, signal=1.0, n=1000):
    rng = np.random.default_rng([SEED, p])
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    return X, X @ (signal * (rng.permutation(p) < p // 2)) + noise * rng.standard_normal(n)


@job(
    ("search_df of best subsets, 1,000 x 50", {"the search alone": 1 / 31}, "best_subsets", 50),
    ("search_df of forward selection, 1,000 x 300", {"the search alone": 1 / 31}, "stepwise", 300),
)
def charged_search(method, p):
    """The search and then its search_df, which may take 30 times as long."""
    (X, y), search = subset_problem(p), getattr(lmfast, method)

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
    return {
        "lmfast": lambda: {
            "rss": lmfast.best_subsets(X, y, min_size=min_size, max_size=10).rss[-1]
        },
        "reference": lambda: {"rss": lstsq(true, y)[1]},
    }


@job(("forward stepwise, 100,000 x 100", {"leaps": 20}))
def forward():
    X, y = subset_problem(100, n=100_000)
    return {
        "lmfast": lambda: {"rss": lmfast.stepwise(X, y).rss},
        "leaps": lambda: leaps(X, y, "forward"),
    }


def response_problem():
    rng, X, _ = draw(500, 10)
    return rng, X, X @ rng.standard_normal((10, 50_000)) + rng.standard_normal((500, 50_000))


@job(("50,000 responses, 500 x 10", {"NumPy": 2}))
def responses():
    _, X, Y = response_problem()
    A = ones_and(X)

    def ours():
        fits = lmfast.ols(X, Y)
        return {"coef": fits.coef, "stderr": fits.stderr}

    def theirs():
        Q, R = np.linalg.qr(A)
        effects, inverse = Q.T @ Y, np.linalg.inv(R)
        rss = np.einsum("ij,ij->j", Y, Y) - np.einsum("ij,ij->j", effects, effects)
        stderr = np.outer(np.linalg.norm(inverse, axis=1), np.sqrt(rss / (500 - 11)))
        return {"coef": (inverse @ effects).T, "stderr": stderr.T}

    return {"lmfast": ours, "NumPy": theirs}


@job(
    ("20,000 responses in a pandas frame, 200 rows", {"lmfast on an array": 1 / 2}, pd.DataFrame),
    ("20,000 responses in a Polars frame, 200 rows", {"lmfast on an array": 1 / 3}, pl.DataFrame),
)
def responses_in_a_frame(frame):
    rng, X, _ = draw(200, 1)
    samples = pd.DataFrame({"dose": X[:, 0], "batch": rng.choice(["a", "b"], len(X))})
    Y = rng.standard_normal((20_000, len(X))).T
    genes = frame({f"gene{j}": column for j, column in enumerate(Y.T)})

    def fitted(Y):
        return {"coef": lmfast.ols("~ dose + batch", Y, data=samples).coef}

    return {"lmfast": lambda: fitted(genes), "lmfast on an array": lambda: fitted(Y)}


@job(("20,000 responses, HC3, 200 x 6", {"NumPy": 3}))
def robust_responses():
    rng, X, y = draw(200, 6)
    A, Y = ones_and(X), y[:, None] + rng.standard_normal((200, 20_000))

    def ours():
        fits = lmfast.ols(X, Y, cov="HC3")
        return {"coef": fits.coef, "stderr": fits.stderr}

    def theirs():
        solver = np.linalg.pinv(A)
        coef, room = solver @ Y, 1 - np.einsum("ij,ji->i", A, solver)
        squares = A @ coef
        squares -= Y
        squares *= squares
        return {"coef": coef.T, "stderr": np.sqrt((solver / room) ** 2 @ squares).T}

    return {"lmfast": ours, "NumPy": theirs}


@job(("20,000 responses, each with its weights, 60 x 6", {"NumPy": 3}))
def weighted_responses():
    rng, X, y = draw(60, 6)
    A, Y = ones_and(X), y[:, None] + rng.standard_normal((60, 20_000))
    W = rng.uniform(0.2, 2, Y.shape)

    def ours():
        fits = lmfast.ols(X, Y, weights=W)
        return {"coef": fits.coef, "stderr": fits.stderr}

    def theirs():
        grams = (W.T @ (A[:, :, None] * A[:, None]).reshape(60, -1)).reshape(-1, 7, 7)
        inverses, weighted = np.linalg.inv(grams), W * Y
        sums = weighted.T @ A
        coef = np.einsum("ijk,ik->ij", inverses, sums)
        rss = np.einsum("ij,ij->j", weighted, Y) - np.einsum("ij,ij->i", coef, sums)
        return {"coef": coef, "stderr": np.sqrt(inverses.diagonal(0, 1, 2) * rss[:, None] / 53)}

    return {"lmfast": ours, "NumPy": theirs}


@job(("50,000 responses, 1% missing, 500 x 10", {"lmfast with none missing": 1 / 4}))
def responses_with_gaps():
    rng, X, whole = response_problem()
    gaps = rng.random(whole.shape) < 0.01
    Y, spared, sample = np.where(gaps, np.nan, whole), ~gaps.any(axis=0), range(0, 50_000, 100)

    def fitted(Y, **options):
        fits = lmfast.ols(X, Y, **options)
        coef, stderr = fits.coef, fits.stderr
        return {"spared": lambda: (coef[spared], stderr[spared]), "sample": lambda: coef[sample]}

    return {
        "lmfast": lambda: fitted(Y, missing="drop"),
        "lmfast with none missing": lambda: {"spared": fitted(whole)["spared"]},
        "reference": lambda: {
            "sample": [lstsq(X[~gaps[:, j]], Y[~gaps[:, j], j])[0] for j in sample]
        },
    }


@job(("20,000 responses with p-values, 200 x 6", {"lmfast without them": 1 / 2}))
def responses_with_pvalues():
    rng, X, _ = draw(200, 6)
    Y = rng.standard_normal((200, 20_000))

    def fitted(*names):
        fits = lmfast.ols(X, Y)
        return {name: getattr(fits, name) for name in ("coef", "stderr", *names)}

    return {
        "lmfast": lambda: fitted("pvalues"),
        "lmfast without them": fitted,
        "reference": lambda: {
            "pvalues": 2 * scipy.special.stdtr(193, -abs(fitted("tvalues")["tvalues"]))
        },
    }


def polars_frame(X, y, **columns):
    return pl.DataFrame(X, schema=list("abcde")).with_columns(y=y, **columns)


def intercept_first(coefficients):
    return np.roll(coefficients.list.to_array(6).to_numpy(), 1, axis=1)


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
        return {"coef": lambda: intercept_first(found["coef"])}

    return {"lmfast": lambda: {"coef": lmfast.ols(X, y, by=keys).coef}, "polars-ds": theirs}


@job(
    ("20,000 groups, HC3, 1,000,000 x 4", {"the classical fit": 1 / 3}, "HC3"),
    ("20,000 groups, 5 folds, 1,000,000 x 4", {"the classical fit": 1 / 3}, "folds"),
)
def second_passes_on_groups(kind):
    rng, X, y = draw(10**6, 4)
    keys = rng.integers(20_000, size=len(y))

    def errors(*data, **by):
        if kind == "HC3":
            fits = lmfast.ols(*data, cov="HC3", **by)
            return fits.coef, fits.stderr
        paths = lmfast.cp_sweep(*data, cv=5, **by)
        return lambda: paths.coef[..., -1, :], paths.cv_mse

    def ours():
        coef, found = errors(X, y, by=keys)
        return {"coef": coef, "errors": found[:9]}

    def classical():
        fits = lmfast.ols(X, y, by=keys)
        return {"coef": (fits.coef, fits.stderr)[0]}

    def each_alone():
        return {"errors": [errors(X[keys == key], y[keys == key])[1] for key in range(9)]}

    return {"lmfast": ours, "the classical fit": classical, "reference": each_alone}


@job(("rolling, window 250, 1,000,000 x 5", {"polars-ds": 8}))
def rolling():
    _, X, y = draw(10**6, 5)
    frame = polars_frame(X, y)

    def ours():
        fits = lmfast.rolling(X, y, window=250)
        return {"coef": fits.coef[249:], "residual": fits.last_residual[249:]}

    def theirs():
        found = frame.select(
            pds.rolling_lin_reg(*"abcde", target="y", window_size=250, add_bias=True).alias("fit")
        )
        windows = found["fit"][249:].struct
        return {
            "coef": lambda: intercept_first(windows["coeffs"]),
            "residual": lambda: y[249:] - windows["pred"].to_numpy(),
        }

    return {"lmfast": ours, "polars-ds": theirs}


@job(
    ("screening, 5,000 x 20,000", {"NumPy": 2}, np.float64),
    ("screening, int8, 5,000 x 20,000", {"NumPy": 2}, np.int8),
)
def screening(dtype):
    rng, Z, y = draw(5000, 5)
    X = rng.integers(3, size=(5000, 20_000)).astype(dtype)
    wide = X.astype(np.float64)

    def ours():
        found = lmfast.screen(X, y, covariates=Z)
        return {"coef": found.coef, "stderr": found.stderr, "p": found.pvalues}

    def theirs():
        Q = np.linalg.qr(ones_and(Z))[0]
        rest = y - Q @ (Q.T @ y)
        products = np.vstack([Q.T, rest]) @ wide
        effects = products[:-1]
        squares = np.einsum("ij,ij->j", wide, wide) - np.einsum("ij,ij->j", effects, effects)
        coef = products[-1] / squares
        stderr = np.sqrt((rest @ rest / squares - coef**2) / 4993)
        return {
            "coef": coef,
            "stderr": stderr,
            "p": 2 * scipy.special.stdtr(4993, -abs(coef / stderr)),
        }

    return {"lmfast": ours, "NumPy": theirs}


@job(
    ("all pairs, 840 x 50,000 int8, 2,000 responses", {"NumPy": 2}, 0),
    ("all pairs, 1% missing on both sides", {"lmfast without gaps": 0.5}, 0.01),
)
def all_pairs(gaps):
    rng, Z, _ = draw(840, 10)
    X, Y = rng.integers(3, size=(840, 50_000), dtype=np.int8), rng.standard_normal((840, 2000))

    def ours(X=X, Y=Y, **options):
        hits = lmfast.screen(X, Y, covariates=Z, max_pvalue=1e-5, **options)
        return {"column": hits.column, "response": hits.response, "p": -np.log10(hits.pvalues)}

    def unit_residuals(Q, A):
        A = A - Q @ (Q.T @ A)
        A /= np.sqrt(np.einsum("ij,ij->j", A, A))
        return A

    def theirs(df=828, step=1000):
        Q, t = np.linalg.qr(ones_and(Z))[0], scipy.special.stdtrit(df, 0.5e-5)
        V, least, found = unit_residuals(Q, Y), abs(t) / np.sqrt(df + t * t), []
        for first in range(0, X.shape[1], step):
            r = V.T @ unit_residuals(Q, X[:, first : first + step].astype(np.float64))
            places = np.flatnonzero(np.abs(r, out=r) >= least)
            found.append((places // step, first + places % step, r.flat[places]))
        response, column, r = map(np.concatenate, zip(*found, strict=True))
        order = np.lexsort([column, response])
        p = 2 * scipy.special.stdtr(df, -r * np.sqrt(df / (1 - r * r)))
        return {"column": column[order], "response": response[order], "p": -np.log10(p[order])}

    if not gaps:
        return {"lmfast": ours, "NumPy": theirs}
    # The first hundred pairs are strong and have no gaps, so that both calls have the same answer.
    Y[:, :100] += X[:, :100]
    holed_x = np.where(rng.random(X.shape, np.float32) < gaps, np.int8(-1), X)
    holed_y = np.where(rng.random(Y.shape) < gaps, np.nan, Y)
    holed_x[:, :100], holed_y[:, :100] = X[:, :100], Y[:, :100]

    def planted(found):
        return {"p": found["p"][found["p"] > 20]}

    return {
        "lmfast": lambda: planted(ours(holed_x, holed_y, missing="drop", missing_value=-1)),
        "lmfast without gaps": lambda: planted(ours()),
    }


@job(("chunks of 65,536 rows, 4,194,304 x 20", {"lmfast on the array": 0.8}))
def stream():
    _, X, y = draw(2**22, 20)
    batches = list(zip(np.split(X, 64), np.split(y, 64), strict=True))
    return {"lmfast": lambda: our_fit(iter(batches)), "lmfast on the array": lambda: our_fit(X, y)}


@job(
    ("HC1 on 3 of 200 Parquet columns, Polars, 500,000 rows", {"reading twice": 1 / 1.5}, "polars"),
    ("HC1 on 3 of 200 Parquet columns, Arrow, 500,000 rows", {"reading twice": 1 / 1.5}, "arrow"),
)
def parquet(library):
    folder = tempfile.TemporaryDirectory()
    _, X, y = draw(500_000, 199)
    path, names = f"{folder.name}/wide.parquet", ["x7", "x100", "y"]
    pl.DataFrame(X, [f"x{j}" for j in range(199)]).with_columns(y=y).write_parquet(path)
    lazy = pl.scan_parquet(path) if library == "polars" else pyarrow.dataset.dataset(path)

    def read():
        return lazy.select(names).collect() if library == "polars" else lazy.to_table(names)

    def answer(data):
        fit = lmfast.ols("y ~ x7 + x100", data=data, cov="HC1")
        return np.append(fit.coef, fit.stderr)

    def twice(kept=folder):  # which keeps the file for as long as the job
        read()
        return {"fit": functools.partial(answer, read())}

    return {"lmfast": lambda: {"fit": answer(lazy)}, "reading twice": twice}


def in_fresh_python(setup, statement, answer, rounds=1, **environment):
    """Times the statement, and then evaluates the answer."""
    code = (
        f"import timeit; {setup}; "
        f"times = timeit.repeat({statement!r}, number=1, repeat={rounds}, globals=globals()); "
        f"import json; print(json.dumps([{answer}, min(times)]))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | environment)
    return Timed(*json.loads(output))


def draw_panel(n, firms="at random"):
    """Workers, each seen in ten years, with a firm in each."""
    rng, X, y = draw(n, 10)
    workers, count = n // 10, n // 230
    w, t = np.divmod(np.arange(n), 10)
    if firms == "in turn":
        f = np.arange(n) % count
    elif firms == "near the last":
        moves = np.where(rng.random((workers, 10)) < 0.05, rng.integers(-20, 21, (workers, 10)), 0)
        moves[:, 0] = rng.integers(count, size=workers)
        f = moves.cumsum(axis=1).ravel() % count
    else:
        f = rng.integers(count, size=n)
    y = y + rng.standard_normal(workers)[w] + rng.standard_normal(count)[f]
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y, w=w, t=t, f=f)
    return frame.sample(frac=1, random_state=rng) if firms == "shuffled" else frame


PANEL = "y ~ " + " + ".join(f"x{j}" for j in range(10))


def our_slopes(factors, frame, **options):
    fit = lmfast.ols(f"{PANEL} | {factors}", data=frame, **options)
    return {"coef": fit.coef, "stderr": fit.stderr}


@job(
    *(
        (
            f"absorbing {name}{', clustered' * clustered}",
            {"fereg": target},
            factors,
            firms,
            clustered,
        )
        for name, target, factors, firms in [
            ("w", 4, "w", "at random"),
            ("w + t", 3, "w + t", "at random"),
            ("w + t, rows shuffled", 3, "w + t", "shuffled"),
            ("w + f + t, firms at random", 2, "w + f + t", "at random"),
            ("w + f + t, firms in turn", 2, "w + f + t", "in turn"),
            ("w + f + t, few and near moves", 2, "w + f + t", "near the last"),
        ]
        for clustered in (False, True)
    )
)
def absorbing(factors, firms, clustered):
    frame = draw_panel(10**6, firms)
    options = {"cov": "cluster", "clusters": "f"} if clustered else {}

    def theirs():
        vcov = {"CRV1": "f"} if clustered else "iid"
        lean = {"copy_data": False, "store_data": False, "lean": True}
        fit = fereg.feols(f"{PANEL} | {factors}", frame, vcov, **lean)
        # It counts the effects as if their levels were all connected.
        return {"coef": fit.coef()} | ({"stderr": fit.se()} if "f" not in factors else {})

    return {"lmfast": lambda: our_slopes(factors, frame, **options), "fereg": theirs}


@job(
    *(
        (
            f"absorbing {factors}, ten times the rows and levels",
            {"lmfast on a tenth": 1 / 12},
            factors,
        )
        for factors in ("w", "w + t")
    )
)
def absorbed_scaling(factors):
    tenth = draw_panel(10**6)
    # Ten copies with workers of their own have the slopes of one.
    whole = pd.concat(tenth.assign(w=tenth.w + i * 10**5) for i in range(10))
    return {
        "lmfast": lambda: our_slopes(factors, whole),
        "lmfast on a tenth": lambda: {"coef": our_slopes(factors, tenth)["coef"]},
    }


@job(("import", {"import numpy": 1 / 1.5}))
def importing():
    # There is no result to compare, so each shows that what it imported can fit a polynomial.
    data = "[[x**k for k in range(6)] for x in range(9)], [2**x for x in range(9)]"
    ours = f"__import__('lmfast').ols({data}, intercept=False).coef"
    theirs = f"__import__('numpy').linalg.lstsq({data}, rcond=None)[0]"
    return {
        name: functools.partial(in_fresh_python, "pass", statement, f"dict(coef={coef}.tolist())")
        for name, statement, coef in [
            ("lmfast", "import lmfast", ours),
            ("import numpy", "import numpy", theirs),
        ]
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
    answer = "{name: getattr(lmfast.ols(X, y), name).tolist() for name in ('coef', 'stderr')}"
    return {
        name: functools.partial(
            in_fresh_python, setup, "lmfast.ols(X, y).stderr", answer, 15, LMFAST_KERNEL=kernel
        )
        for name, kernel in [("lmfast", "avx2"), ("lmfast with AVX-512", "avx512")]
    }


@job(("ten times the rows, 10,000,000 x 20", {"lmfast on a tenth": 1 / 11}))
def scaling():
    _, X, y = draw(10**7, 20)
    tenths = list(zip(np.split(X, 10), np.split(y, 10), strict=True))
    # The tenth is timed as each tenth in turn, so that neither finds its rows in the cache.
    turns = itertools.cycle(tenths)

    def pooled():
        """The fit on all the rows is the mean of the tenths' fits, each weighted by its X'X."""
        products = [(A := ones_and(rows)).T @ A for rows, _ in tenths]
        weighted = [xx @ our_fit(*rows)["coef"] for xx, rows in zip(products, tenths, strict=True)]
        return np.linalg.solve(sum(products), sum(weighted))

    def a_tenth():
        our_fit(*next(turns))
        return {"coef": pooled}

    return {"lmfast": lambda: our_fit(X, y), "lmfast on a tenth": a_tenth}
