"""A market beta for each of 200 simulated stocks on each day, from the year before it."""

import numpy as np
import pandas as pd

import lmfast

rng = np.random.default_rng(0)
days, stocks = pd.bdate_range("2015-01-01", periods=2500), [f"S{i:03}" for i in range(200)]
panel = pd.MultiIndex.from_product([days, stocks], names=["day", "stock"]).to_frame(index=False)
panel["market"] = np.repeat(0.01 * rng.standard_normal(len(days)), len(stocks))
panel["truth"] = 1 + 0.01 * rng.standard_normal((len(days), len(stocks))).cumsum(axis=0).ravel()
panel["excess"] = panel["truth"] * panel["market"] + 0.01 * rng.standard_normal(len(panel))

fits = lmfast.rolling(
    "excess ~ market", data=panel, by="stock", times="day", span="365D", min_obs=120
)
panel["beta"] = fits.coef[:, 1]
panel["stderr"] = fits.stderr[:, 1]
# With lag=1, each day's return is compared with what the day before's beta would expect of it.
panel["expected"] = fits.predict(panel, lag=1)
panel["surprise"] = fits.residuals(panel, lag=1)
print(panel.tail())
print(f"\nCorrelation with the true betas: {panel['beta'].corr(panel['truth']):.3f}")

fading = lmfast.rolling(
    "excess ~ market", data=panel, by="stock", times="day", half_life="60D", min_obs=120
)
panel["fading"] = fading.coef[:, 1]
print(f"With a half-life of 60 days instead: {panel['fading'].corr(panel['truth']):.3f}")
