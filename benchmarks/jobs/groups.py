"""Groups and rolling windows."""

import numpy as np
import polars as pl
import polars_ds as pds
import polars_ols

import lmfast
from jobs.harness import draw, job


def polars_frame(X, y, **columns):
    return pl.DataFrame(X, schema=list("abcde")).with_columns(y=y, **columns)


def intercept_first(coefficients):
    return np.roll(coefficients.list.to_array(6).to_numpy(), 1, axis=1)


def their_groups(frame):
    fit = pds.lin_reg(*"abcde", target="y", add_bias=True).alias("coef")
    found = frame.group_by("key").agg(fit).sort("key")
    return {"coef": lambda: intercept_first(found["coef"])}


@job(
    *(
        (f"20,000 groups, {order}, 2,000,000 x 5", {"polars-ds": 15}, order)
        for order in ("shuffled", "sorted")
    )
)
def groups(order):
    rng, X, y = draw(2_000_000, 5)
    keys = rng.integers(20_000, size=len(y))
    keys = np.sort(keys) if order == "sorted" else keys
    frame = polars_frame(X, y, key=keys)
    return {
        "lmfast": lambda: {"coef": lmfast.ols(X, y, by=keys).coef},
        "polars-ds": lambda: their_groups(frame),
    }


@job(("20,000 groups, text keys in a Polars frame, 2,000,000 x 5", {"polars-ds": 3}))
def groups_by_text():
    rng, X, y = draw(2_000_000, 5)
    shops = pl.Series([f"shop {i}" for i in range(20_000)])
    frame = polars_frame(X, y, key=shops.gather(rng.integers(20_000, size=len(y))))
    return {
        "lmfast": lambda: {"coef": lmfast.ols("y ~ a + b + c + d + e", data=frame, by="key").coef},
        "polars-ds": lambda: their_groups(frame),
    }


@job(("rolling, half-life 100, 1,000,000 x 5", {"polars-ols": 3}))
def rolling_with_decay():
    _, X, y = draw(10**6, 5)
    frame = polars_frame(X, y)
    settled = slice(5000, None)  # once the peer's recursion has forgotten its prior

    def theirs():
        fits = polars_ols.compute_recursive_least_squares(
            "y",
            *"abcde",
            add_intercept=True,
            mode="coefficients",
            rls_kwargs=polars_ols.RLSKwargs(half_life=100.0),
        )
        found = frame.select(fits).to_series()
        return {"coef": lambda: np.roll(found[settled].struct.unnest().to_numpy(), 1, axis=1)}

    return {
        "lmfast": lambda: {"coef": lmfast.rolling(X, y, half_life=100).coef[settled]},
        "polars-ols": theirs,
    }


@job(("rolling, window 250, 1,000,000 x 5", {"polars-ds": 12}))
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
