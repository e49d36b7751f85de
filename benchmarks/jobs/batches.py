"""Many fits."""

import numpy as np
import pandas as pd
import polars as pl
import scipy.linalg
import scipy.special

import lmfast
from jobs.harness import draw, job, lstsq, ones_and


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


@job(
    ("20,000 responses, 20 clusters, 200 x 6", {"NumPy": 1}, "cluster"),
    ("20,000 responses, HAC, 200 x 6", {"NumPy": 1}, "HAC"),
)
def correlated_responses(cov, lags=4):
    rng, X, y = draw(200, 6)
    A, Y = ones_and(X), y[:, None] + rng.standard_normal((200, 20_000))
    given = {"lags": lags} if cov == "HAC" else {"clusters": np.arange(200) // 10}

    def ours():
        return {"stderr": lmfast.ols(X, Y, cov=cov, **given).stderr}

    def theirs():
        solver = np.linalg.pinv(A)
        e = Y - A @ (solver @ Y)
        if cov == "cluster":
            sums = solver.reshape(7, 20, 10).swapaxes(0, 1) @ e.reshape(20, 10, -1)
            return {"stderr": np.sqrt(np.einsum("gij,gij->ji", sums, sums) * 20 / 19 * 199 / 193)}
        variances = solver**2 @ e**2
        for lag in range(1, lags + 1):
            weights = 2 * (1 - lag / (lags + 1)) * solver[:, lag:] * solver[:, :-lag]
            variances += weights @ (e[lag:] * e[:-lag])
        return {"stderr": np.sqrt(variances).T}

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
