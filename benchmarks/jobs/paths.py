"""Choosing a model, on tall data."""

import numpy as np
import statsmodels.api as sm
from ikpls.fast_cross_validation.numpy import PLS as FastCrossValidation
from ikpls.numpy import PLS
from sklearn.linear_model import (
    LassoCV,
    RidgeCV,
    lars_path,
)
from sklearn.model_selection import PredefinedSplit

import lmfast
from jobs.harness import draw, job, ones_and, shape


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
