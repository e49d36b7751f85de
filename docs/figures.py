"""Draws the plots of the README and the tutorial. Run it from the project's root."""

import statsmodels.api as sm
from sklearn.datasets import load_diabetes

import lmfast

X, y = load_diabetes(return_X_y=True, as_frame=True)
lmfast.best_subsets(X, y, keep=6).plot().figure.savefig("docs/images/cp.png", dpi=100)

states = sm.datasets.statecrime.load_pandas().data
axes = lmfast.ols("violent ~ poverty + single + urban", data=states).diagnostics(states).plot()
axes.flat[0].figure.savefig("docs/images/diagnostics.png", dpi=80)
