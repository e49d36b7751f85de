"""The rows that count."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Rows:
    """With no gaps and no weights of 0, and with each repeat written out."""

    X: np.ndarray  # with the intercept's column, if there is one
    y: np.ndarray
    w: np.ndarray
    origin: np.ndarray  # each row's position among those given
    labels: np.ndarray  # its cluster or fold
    intercept: bool
    roundoff: float
    n_dropped: int

    @classmethod
    def of(cls, X, y, sides, intercept, roundoff):
        ones = np.ones(len(y))
        w, freq = sides.get("weights", ones), sides.get("freq", ones)
        labels = sides.get("clusters", sides.get("cv", ones))
        gaps = np.isnan(np.column_stack([X, y, w, freq, labels])).any(axis=1)
        origin = np.repeat(np.arange(len(y)), np.where(gaps | (w == 0), 0, freq).astype(int))
        X = with_constant(X, intercept)[origin]
        return cls(X, y[origin], w[origin], origin, labels[origin], intercept, roundoff, gaps.sum())

    @property
    def n(self):
        return len(self.y)

    @property
    def predictors(self):
        return self.X[:, self.intercept :]

    def take(self, which):
        fields = "X", "y", "w", "origin", "labels"
        return replace(self, **{name: getattr(self, name)[which] for name in fields})

    def positions(self, predictors):
        """In ``X``, of the intercept and these predictors."""
        return [0] * self.intercept + [j + self.intercept for j in predictors]

    def only(self, predictors):
        return replace(self, X=self.X[:, self.positions(predictors)])

    def mean(self, values):
        return self.w @ values / self.w.sum()

    def weighted(self, values):
        return (values.T * np.sqrt(self.w)).T


def with_constant(X, intercept):
    return np.column_stack([np.ones(len(X)), X]) if intercept else X
