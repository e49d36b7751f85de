"""The rows that count."""

from dataclasses import dataclass, replace

import numpy as np

from crossing.reference import absorbed

LABELS = ("clusters", "cv", "times")


@dataclass(frozen=True)
class Rows:
    """With no gaps and no weights of 0, and with each repeat written out. If factors are absorbed,
    X and y are what their effects leave."""

    X: np.ndarray  # with the intercept's column, if there is one
    y: np.ndarray
    w: np.ndarray
    origin: np.ndarray  # each row's position among those given
    labels: np.ndarray  # a column of its folds or its times, or one for each way of clustering
    levels: np.ndarray  # a column for each absorbed factor
    spent: np.ndarray  # its share of their effects' rank
    intercept: bool
    roundoff: float
    n_dropped: int
    plain: "Rows | None" = None  # the rows before the effects were taken out
    shares: np.ndarray | None = None  # of a row, that each counts as if weights decay; w has them

    @classmethod
    def of(cls, X, y, sides, intercept, roundoff):
        ones = np.ones(len(y))
        w, freq = sides.get("weights", ones), sides.get("freq", ones)
        labels, levels = stacked(sides, len(y), *LABELS), stacked(sides, len(y), "absorb")
        gaps = np.isnan(np.column_stack([X, y, w, freq, labels, levels])).any(axis=1)
        origin = np.repeat(np.arange(len(y)), np.where(gaps | (w == 0), 0, freq).astype(int))
        own = (part[origin] for part in (with_constant(X, intercept), y, w))
        keys = labels[origin], levels[origin], np.zeros(len(origin))
        return cls(*own, origin, *keys, intercept, roundoff, gaps.sum())

    def absorbing(self, largest):
        left = absorbed.within(np.column_stack([self.X, self.y]), self.levels, self.w)
        spent = absorbed.shares_of_rank(self.levels, largest)
        return replace(self, X=left[:, :-1], y=left[:, -1], spent=spent, plain=self)

    def decayed(self, half_lives):
        shares = 0.5**half_lives
        shares *= shares.sum() / (shares**2).sum()
        return replace(self, w=self.w * shares, shares=shares)

    @property
    def effective_n(self):
        return self.n if self.shares is None else round(self.shares.sum(), 12)

    @property
    def log_weights(self):
        shares = 1 if self.shares is None else self.shares
        return (shares * np.log(self.w / shares)).sum()

    def with_dummies(self):
        """The plain rows, with the absorbed factors' dummies as their first columns."""
        if self.plain is None:
            return self
        return replace(self.plain, X=np.hstack([absorbed.dummies(self.levels), self.plain.X]))

    @property
    def df_absorbed(self):
        return round(self.spent.sum(), 9)

    @property
    def fixed_df(self):
        """What every model spends."""
        return self.intercept + self.df_absorbed

    @property
    def n(self):
        return len(self.y)

    @property
    def predictors(self):
        return self.X[:, self.intercept :]

    def take(self, which):
        fields = "X", "y", "w", "origin", "labels", "levels", "spent"
        plain = self.plain and self.plain.take(which)
        return replace(self, plain=plain, **{name: getattr(self, name)[which] for name in fields})

    def positions(self, predictors):
        """In ``X``, of the intercept and these predictors."""
        return [0] * self.intercept + [j + self.intercept for j in predictors]

    def only(self, predictors):
        plain = self.plain and self.plain.only(predictors)
        return replace(self, X=self.X[:, self.positions(predictors)], plain=plain)

    def mean(self, values):
        return self.w @ values / self.w.sum()

    def weighted(self, values):
        return (values.T * np.sqrt(self.w)).T


def stacked(sides, n, *keywords):
    """A keyword's second and later sides are named as "absorb 2"."""
    return np.column_stack(
        [np.empty((n, 0)), *(v for name, v in sides.items() if name.split()[0] in keywords)]
    )


def with_constant(X, intercept):
    return np.column_stack([np.ones(len(X)), X]) if intercept else X
