"""The numbers of one model of a path."""

from typing import Any, Self

import numpy as np

from lmfast.core.frozen import lazy, quiet_lazy
from lmfast.core.numerics import (
    AnyArray,
    BoolArray,
    FloatArray,
    IntArray,
    PerMember,
    along,
    pick,
    where,
)
from lmfast.methods.averaging import residual_of_average
from lmfast.methods.prediction import Regression
from lmfast.results.base import Batchable, Index
from lmfast.results.path_components import PathComponents


class ModelStatistics(Batchable):
    index: PerMember
    _path: PathComponents
    _rule: str | None
    _weights: FloatArray | None = None  # if it is an average

    def __init__(
        self,
        path: PathComponents,
        index: PerMember,
        rule: str | None = None,
        weights: FloatArray | None = None,
    ) -> None:
        self._set(
            index=int(index) if path._keys is None else index,
            _path=path,
            _keys=path._keys,
            _rule=rule,
            _weights=weights,
        )

    def _take(self, index: Index) -> Self:
        path = self._path._take(index)  # alone, a member does not repeat its last model
        count = len(path._models.size)
        weights = None if self._weights is None else self._weights[index, :count]
        return type(self)(path, np.minimum(self.index[index], count - 1), self._rule, weights)

    def _own(self, values: AnyArray, otherwise: float = np.nan) -> PerMember:
        """Each member's entry for its own model, if it has one."""
        if self._keys is None and self.index >= 0:
            return values[self.index]
        return where(self.index < 0, otherwise, pick(values, self.index))

    @property
    def names(self) -> AnyArray:
        """The names of all the coefficients, used or not, with any intercept first."""
        return self._path.names

    @lazy
    def weights(self) -> FloatArray:
        """The weight in this model of each of the path's models.

        The weights sum to 1. Unless the model is an average, one of them is 1 and the rest are 0.
        """
        if self._weights is not None:
            return self._weights
        places = np.arange(len(self._path._models.size))
        return np.where(along(self.index < 0), np.nan, places == along(self.index))

    @lazy
    def _is_missing(self) -> PerMember:
        """Whether no model was chosen, or there were no rows."""
        return np.isnan(self._own(self._path._residual))

    @lazy
    def _slopes(self) -> FloatArray:
        models, weights = self._path._models, self._weights
        slopes = models.slopes_at(self.index) if weights is None else models.average_slopes(weights)
        return np.where(along(self._is_missing), np.nan, slopes)

    @lazy
    def coef(self) -> FloatArray:
        """The coefficients in the data's units, one for each of ``names``; 0 if left out."""
        return self._path._problem.with_intercept(self._slopes[..., None, :])[..., 0, :]

    @lazy
    def terms(self) -> tuple[Any, ...]:
        """The names of the model's terms, as a tuple. A batch has a tuple for each model."""
        if self._keys is None:
            return self._path._terms_at(self.index) if self.index >= 0 else ()
        places = self.index.tolist()
        terms = {i: self._path._terms_at(i) if i >= 0 else () for i in set(places)}
        return tuple(map(terms.get, places))

    @lazy
    def _regression(self) -> Regression:
        problem = self._path._problem
        return Regression(problem, problem.mean_y, self._slopes, self._is_missing)

    @lazy
    def _deficient(self) -> list[tuple[int, IntArray]]:
        """The places and the columns of the least-squares models here that have aliased ones."""
        if not self._path._models.picks_columns:
            return []
        short = self._own(self._path.df) < self.size + self._path._problem.fixed_df
        places = np.unique(np.extract(short, self.index)) if short.any() else ()
        found = ((index, self._path._models.columns_at(index)) for index in places)
        return [(index, columns) for index, columns in found if columns is not None]

    @lazy
    def estimable(self) -> BoolArray:
        """Whether each coefficient would be the same whichever aliased column was left out."""
        problem, flags = self._path._problem, ~np.isnan(self.coef)
        for index, columns in self._deficient:
            places = np.append(np.arange(int(problem.intercept)), columns + problem.intercept)
            flags[..., places] &= problem.subset(columns).estimable | along(self.index != index)
        return flags

    @lazy
    def size(self) -> PerMember:
        """The model's number of columns, components or non-zero slopes, without the intercept."""
        return self._own(self._path.size, 0)

    @lazy
    def df(self) -> PerMember:
        """The model's degrees of freedom, with those of the intercept or the absorbed effects.

        For an average, this is the weighted mean over its models.
        """
        if self._weights is not None:
            return (self._weights * self._path.df).sum(axis=-1)
        return self._own(self._path.df)

    @lazy
    def penalty(self) -> PerMember:
        """The model's penalty, for ridge, the lasso and the elastic net; otherwise NaN."""
        return self._own(self._path.penalty)

    @quiet_lazy
    def rss(self) -> PerMember:
        """The model's weighted residual sum of squares."""
        if self._weights is None:
            return self._own(self._path.rss)
        residual = residual_of_average(self._path._residual, self._weights)
        return where(self.index < 0, np.nan, residual**2)

    @lazy
    def vip(self) -> FloatArray:
        """Each predictor's importance in the projection of a PLS model. Their squares average 1."""
        own = self.index if self._keys is None else (np.arange(len(self)), self.index)
        return np.where(along(self.index < 0), np.nan, self._path.vip[own])
