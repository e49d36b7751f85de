"""Small calls."""

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
import statsmodels.formula.api as smf

import lmfast
from jobs.fits import their_fit
from jobs.harness import draw, job, ones_and, our_fit


@job(
    ("fit, 100 x 5", {"statsmodels": 15}, 100, 5),
    ("fit, 1,000 x 10", {"statsmodels": 10}, 1000, 10),
)
def small_fit(n, p):
    _, X, y = draw(n, p)
    A = ones_and(X)
    return {"lmfast": lambda: our_fit(X, y), "statsmodels": lambda: their_fit(sm.OLS(y, A))}


# statsmodels takes no Polars frame, so it has the pandas one both times.
@job(
    ("fit, pandas, 100 x 5", {"statsmodels": 8}, pd),
    ("fit, Polars, 100 x 5", {"statsmodels": 8}, pl),
)
def small_frame(library):
    _, X, y = draw(100, 5)
    columns = dict(zip("abcde", X.T, strict=True))
    frame, response = library.DataFrame(columns), library.Series(y)
    A, series = sm.add_constant(pd.DataFrame(columns)), pd.Series(y)
    return {
        "lmfast": lambda: our_fit(frame, response),
        "statsmodels": lambda: their_fit(sm.OLS(series, A)),
    }


@job(("formula, 100 x 5", {"statsmodels": 15}))
def small_formula():
    _, X, y = draw(100, 5)
    frame, text = pd.DataFrame(X, columns=[*"abcde"]).assign(y=y), "y ~ a + b + c + d + e"
    return {
        "lmfast": lambda: our_fit(text, data=frame),
        "statsmodels": lambda: their_fit(smf.ols(text, frame)),
    }


# The target is 5 microseconds a row, where the bare product and sum take 1.25.
@job(
    *(
        (f"predict a row at a time, {kind}, 100 x 5", {"X @ coef": 1 / 4}, kind)
        for kind in ("Fit", "Model", "Predictor")
    )
)
def single_rows(kind):
    _, X, y = draw(100, 5)
    fit, rows = lmfast.ols(X, y), np.split(X, len(X))
    model = {"Fit": fit, "Model": lmfast.cp_sweep(X, y)[-1], "Predictor": fit.predictor()}[kind]
    intercept, slopes = fit.coef[0], fit.coef[1:]
    return {
        "lmfast": lambda: {"predictions": [model.predict(row) for row in rows]},
        "X @ coef": lambda: {"predictions": [intercept + row @ slopes for row in rows]},
    }
