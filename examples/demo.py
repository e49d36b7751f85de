"""Fits real data, and then times a million simulated rows."""

import timeit

import numpy as np
import statsmodels.api as sm

import lmfast

print("Brownlee's (1965) stack loss data, which statsmodels ships\n")
plant = sm.datasets.stackloss.load()
X, y = plant.exog, plant.endog
print(lmfast.ols(X, y), lmfast.cp_sweep(X, y), sep="\n\n")

rng = np.random.default_rng(0)
A = rng.standard_normal((1_000_000, 10))
b = 1 + A[:, :4] @ [2, -1, 0.5, 0.01] + rng.standard_normal(len(A))
with_ones = sm.add_constant(A)
print(f"\n\nA million simulated rows, on {lmfast.info()}\n\n{lmfast.cp_sweep(A, b)}\n")
calls = {
    "lmfast.ols, with p-values": lambda: lmfast.ols(A, b).pvalues,
    "lmfast.cp_sweep": lambda: lmfast.cp_sweep(A, b).cp,
    "NumPy's normal equations": lambda: np.linalg.solve(with_ones.T @ with_ones, with_ones.T @ b),
    "statsmodels, with p-values": lambda: sm.OLS(b, with_ones).fit().pvalues,
}
for name, call in calls.items():
    print(f"{name:28}{1e3 * min(timeit.repeat(call, number=1, repeat=4)):8.1f} ms")
