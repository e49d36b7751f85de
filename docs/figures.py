"""Draws the README's plot. Run it from the project's root."""

from sklearn.datasets import load_diabetes

import lmfast

X, y = load_diabetes(return_X_y=True, as_frame=True)
lmfast.best_subsets(X, y, keep=6).plot().figure.savefig("docs/images/cp.png", dpi=100)
