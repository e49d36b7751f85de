"""The main job, with only the required packages: what a freshly installed copy must be able to
do."""

import numpy as np

import lmfast

rng = np.random.default_rng(0)
X = rng.standard_normal((100_000, 8))
y = 1 + X[:, :3] @ [3, 2, 1] + rng.standard_normal(len(X))
fit, path = lmfast.ols(X, y), lmfast.cp_sweep(X, y)
print(lmfast.info(), fit, path, sep="\n\n")
np.testing.assert_allclose(fit.coef, np.linalg.lstsq(np.c_[np.ones(len(X)), X], y, rcond=None)[0])
assert path.select("bic").terms == ("x0", "x1", "x2")
