"""Wide data."""

import numpy as np
import scipy.linalg
import scipy.special
from sklearn.decomposition import PCA
from sklearn.linear_model import (
    OrthogonalMatchingPursuit,
    Ridge,
    RidgeCV,
    enet_path,
)

import lmfast
from jobs.harness import SEED, draw, in_r, job, ones_and, shape

SHAPES = [(500, 20_000), (1000, 5000), (5000, 2000)]


@job(
    *(
        (f"PCR, 20 components, {shape(n, p)}, {kind}", {"PCA": 2}, n, p, kind)
        for n, p in SHAPES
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
        for n, p in SHAPES
        for kind in ("plain", "correlated", "correlation 0.98")
    )
)
def forward_on_wide_data(n, p, kind):
    """The two rank columns differently, so they are compared on the strong ones. Where neighbours
    are nearly alike, a close one will do."""
    rng, X, _ = draw(n, p, kind)
    strong = np.arange(20) * (p // 20)
    y = X[:, strong] @ np.geomspace(8, 2, 20) + 3 * rng.standard_normal(n)

    near = strong[:, None] + (np.arange(-5, 6) if kind == "correlation 0.98" else [0])

    def found(slopes):
        return {"found": 1.0 * slopes[near].any(axis=1)}

    return {
        "lmfast": lambda: found(lmfast.stepwise(X, y, max_size=30).at(30).coef[1:]),
        "OrthogonalMatchingPursuit": lambda: found(
            OrthogonalMatchingPursuit(n_nonzero_coefs=30).fit(X, y).coef_
        ),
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
