"""Jobs that are a loop in statsmodels."""

import numpy as np
import statsmodels.api as sm
from statsmodels.regression.rolling import RollingOLS

import lmfast
from jobs.harness import draw, job, ones_and


def estimates(fits):
    return {"coef": fits.coef, "stderr": fits.stderr, "p": fits.pvalues}


def their_estimates(pairs):
    fits = [sm.OLS(y, A).fit() for y, A in pairs]
    names = {"coef": "params", "stderr": "bse", "p": "pvalues"}
    return {ours: [getattr(fit, theirs) for fit in fits] for ours, theirs in names.items()}


@job(("2,000 groups of 100 x 5", {"statsmodels": 50}))
def groups():
    _, X, y = draw(200_000, 5)
    keys = np.arange(len(y)) // 100
    pairs = list(zip(np.split(y, 2000), np.split(ones_and(X), 2000), strict=True))
    return {
        "lmfast": lambda: estimates(lmfast.ols(X, y, by=keys)),
        "statsmodels": lambda: their_estimates(pairs),
    }


@job(("2,000 responses, 200 x 6", {"statsmodels": 50}))
def responses():
    rng, X, _ = draw(200, 6)
    Y, A = rng.standard_normal((200, 2000)), ones_and(X)
    pairs = [(y, A) for y in Y.T.copy()]
    return {
        "lmfast": lambda: estimates(lmfast.ols(X, Y)),
        "statsmodels": lambda: their_estimates(pairs),
    }


@job(("rolling, window 250, 50,000 x 5", {"statsmodels": 20}))
def rolling():
    _, X, y = draw(50_000, 5)
    A = ones_and(X)

    def ours():
        fits = lmfast.rolling(X, y, window=250)
        return {"coef": fits.coef[249:], "stderr": fits.stderr[249:]}

    def theirs():
        fits = RollingOLS(y, A, window=250).fit()
        return {"coef": fits.params[249:], "stderr": fits.bse[249:]}

    return {"lmfast": ours, "statsmodels": theirs}
