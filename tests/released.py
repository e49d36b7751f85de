"""Results that a release pickled. Run under that release, this writes the file that it is given."""

import contextlib
import lzma
import pickle
import sys

import numpy as np
import pandas as pd

import lmfast
from lmfast.sklearn import LassoRegressor, OLSRegressor, PLSRegressor, SubsetRegressor

_random = np.random.RandomState(0)  # whose stream is frozen
X = _random.standard_normal((300, 3))
Y = X @ _random.standard_normal((3, 2)) + _random.standard_normal((300, 2)) * abs(X[:, :1])
SHORT = _random.standard_normal((36, 40)).round(1)
y, groups = Y[:, 0], np.arange(300) % 3
frame = pd.DataFrame({"x": X[:, 0], "z": X[:, 1], "g": np.array([*"abc"])[groups], "y": y})

CALLS = {
    "statistics": lambda: lmfast.accumulate(X, y, by=groups),
    "fit": lambda: lmfast.ols(X, y, weights=groups + 1),
    "robust fit": lambda: lmfast.ols(X, y, cov="HC3"),
    "robust responses": lambda: lmfast.ols(X, Y, cov="HC3"),
    "robust groups": lambda: lmfast.ols(X, y, cov="HAC", by=groups, intercept=False),
    "robust aliased groups": lambda: lmfast.ols(X[:, [0, 0, 1, 2]], y, cov="HC1", by=groups),
    "robust responses on few rows": lambda: lmfast.ols(SHORT[:, :9], SHORT[:, 9:], cov="HC0"),
    "clustered formula": lambda: lmfast.ols(
        "y ~ center(x) * g", data=frame, cov="cluster", clusters=np.arange(300) // 10
    ),
    "rolling": lambda: lmfast.rolling(X[:20], y[:20], window=9),
    "contrast": lambda: lmfast.ols(X, y).contrast([0, 1, -1, 0]),
    "test": lambda: lmfast.ols(X, y).test(["x0", "x1"]),
    "table": lambda: lmfast.ols(X, y).anova(),
    "screen": lambda: lmfast.screen(X, y),
    "sweeps": lambda: lmfast.cp_sweep(X, Y, cv=np.arange(300) % 5),
    "pcr": lambda: lmfast.pcr(X, y),
    "pls": lambda: lmfast.pls(X, y, cv=np.arange(300) % 5),
    "ridge": lambda: lmfast.ridge(X, y, penalties=[100, 1]),
    "lasso": lambda: lmfast.lasso(X, y),
    "lasso model": lambda: lmfast.lasso(X, y).select("bic"),
    "stepwise": lambda: lmfast.stepwise(X, y, direction="both"),
    "subsets": lambda: lmfast.best_subsets("y ~ x + z + g", data=frame, keep=2),
    "subset model": lambda: lmfast.best_subsets(X, y).at(2),
    "risk": lambda: lmfast.estimator_mse(X, [1, 0, 0], 1.0, method="pcr"),
    "OLSRegressor": lambda: OLSRegressor().fit(X, y),
    "PLSRegressor": lambda: PLSRegressor().fit(X, y),
    "LassoRegressor": lambda: LassoRegressor().fit(X, y),
    "SubsetRegressor": lambda: SubsetRegressor(rule="cp").fit(X, y),
}


def used(result):
    """A result keeps what it has computed, and so does its pickle."""
    for name in (name for name in dir(result) if not name.startswith("_")):
        with contextlib.suppress(AttributeError):
            getattr(result, name)
    return result


if __name__ == "__main__":
    results = {name: (call(), used(call())) for name, call in CALLS.items()}
    results["beyond repair"] = pickle.dumps(lmfast.ols(X[:, [0, 0, 1]], Y, cov="HC1"))
    with lzma.open(sys.argv[1], "wb") as file:
        pickle.dump(results, file)
