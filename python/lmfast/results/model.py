"""One model of a path."""

from collections.abc import Iterator
from typing import Any, Literal, Self, get_args

import numpy as np

from lmfast.core.errors import check_choice
from lmfast.core.frozen import lazy
from lmfast.core.numerics import (
    AnyArray,
    BoolArray,
    FloatArray,
    IntArray,
    PerMember,
    along,
    pick,
    quietly,
    times,
    transposed,
    where,
)
from lmfast.core.problem import blank
from lmfast.data.read import read_new
from lmfast.data.request import Data, Missing
from lmfast.methods.averaging import residual_of_average
from lmfast.methods.distances import Laws, laws_of
from lmfast.methods.joint import JointPls
from lmfast.methods.robust import Cov, check_cov
from lmfast.report.table import Table
from lmfast.results import calibration, path_tables, refitting
from lmfast.results.base import Batchable, Index, coefficient_table, stacked
from lmfast.results.effects import effects_table
from lmfast.results.excerpts import strongest_members
from lmfast.results.fit import Fit
from lmfast.results.path_statistics import PathStatistics
from lmfast.results.predictor import Predictor, make_predictor

PlotKind = Literal["coef", "vip", "scores", "predicted", "held_out"]


class Model(Batchable):
    """A model from ``ModelPath.select``, ``ModelPath.at``, ``ModelPath.average`` or ``path[i]``.

    A batch of paths gives a batch of models. A member for which none could be chosen has the
    ``index`` -1, the ``size`` 0, and NaN elsewhere.

    Attributes:
        index: Its place in the path; for an average, that of the largest model in it.
    """

    index: PerMember
    _path: PathStatistics
    _rule: str | None
    _weights: FloatArray | None = None  # if it is an average

    def __init__(
        self,
        path: PathStatistics,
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
        return where(self.index < 0, otherwise, pick(values, self.index))

    @property
    def names(self) -> AnyArray:
        """Of all k coefficients."""
        return self._path.names

    @lazy
    def weights(self) -> FloatArray:
        """The share in it of each of the path's models. Unless it is an average, one has it all."""
        if self._weights is not None:
            return self._weights
        places = np.arange(len(self._path._models.size))
        return np.where(along(self.index < 0), np.nan, places == along(self.index))

    @lazy
    def _slopes(self) -> FloatArray:
        if self._weights is not None:
            return times(transposed(self._path._models.slopes), self._weights)
        return np.where(along(np.isnan(self.rss)), np.nan, self._path._models.slopes_at(self.index))

    @lazy
    def coef(self) -> FloatArray:
        """Length k, in the data's units, with 0 for what is left out."""
        return self._path._problem.with_intercept(self._slopes[..., None, :])[..., 0, :]

    @lazy
    def terms(self) -> tuple[Any, ...]:
        """The names of its terms; for a batch, a tuple of those for each member."""
        if self._keys is None:
            return self._path._terms_at(self.index) if self.index >= 0 else ()
        terms = {i: self._path._terms_at(i) if i >= 0 else () for i in set(self.index)}
        return tuple(terms[i] for i in self.index)

    def _deficient(self) -> Iterator[tuple[int, IntArray]]:
        """The places and the columns of the least-squares models here that have aliased ones."""
        if not self._path._models.picks_columns:
            return
        short = self._own(self._path.df) < self.size + self._path._problem.fixed_df
        for index in np.unique(np.asarray(self.index)[short]):
            if (columns := self._path._models.columns_at(index)) is not None:
                yield index, columns

    @lazy
    def estimable(self) -> BoolArray:
        """Whether each coefficient would be the same whichever aliased column was left out."""
        problem, flags = self._path._problem, ~np.isnan(self.coef)
        for index, columns in self._deficient():
            places = np.append(np.arange(int(problem.intercept)), columns + problem.intercept)
            flags[..., places] &= problem.subset(columns).estimable | along(self.index != index)
        return flags

    @lazy
    def size(self) -> PerMember:
        """Its columns, components or non-zero slopes."""
        return self._own(self._path.size, 0)

    @lazy
    def df(self) -> PerMember:
        """Its degrees of freedom, the intercept or the absorbed effects included. For an average,
        the weighted mean of its models'."""
        if self._weights is not None:
            return (self._weights * self._path.df).sum(axis=-1)
        return self._own(self._path.df)

    @lazy
    def penalty(self) -> PerMember:
        """For ridge, the lasso and the elastic net; otherwise NaN."""
        return self._own(self._path.penalty)

    @lazy
    def rss(self) -> PerMember:
        """Its weighted residual sum of squares."""
        if self._weights is None:
            return self._own(self._path.rss)
        with quietly():
            return where(
                self.index < 0,
                np.nan,
                residual_of_average(self._path._residual, self._weights) ** 2,
            )

    def predict(
        self, X: Data, *, by: Data = None, absorb: Data = None, missing: Missing | None = None
    ) -> FloatArray:
        """As ``Fit.predict``. ``X`` has the full set of columns, used or not."""
        path = self._path
        applied = path._apply(X, by=by, absorb=absorb, missing=missing)
        deviations = applied.deviations(self._slopes)
        deviations += applied.each(where(np.isnan(self.rss), np.nan, 0.0))
        lost = np.array(False)
        for index, columns in self._deficient():
            lost = lost | (applied.inestimable(columns) & (applied.each(self.index) == index))
        return applied.fitted(blank(deviations, lost, "predictions"))

    def effects(self, factor: str | None = None) -> Table:
        """As ``Fit.effects``: those that fit best beside this model's slopes. They are never
        penalised."""
        return effects_table(self._path._stats, factor, self._slopes, any(self._deficient()))

    def predictor(self) -> Predictor:
        """The coefficients and the coding alone, of the columns that the model uses, with any
        absorbed effects."""
        path, used = self._path, np.zeros(self._slopes.shape[-1], bool)
        for index in np.unique(np.asarray(self.index)[np.asarray(self.index) >= 0]):
            used[path._models.used_at(index)] = True
        deficient = [(np.equal(self.index, i), columns) for i, columns in self._deficient()]
        missing = path._reading.missing
        return make_predictor(
            path._problem, path._stats, self.coef, used, deficient, missing, self.index < 0
        )

    @lazy
    def formula(self) -> Any:
        """The text with which ``ols`` fits this model's columns, as in ``"y ~ a + g | firm"``.

        It says nothing of weights, or of rows that were dropped. For the lasso it
        names the columns with a non-zero slope. A batch has a tuple, with None where no model was
        chosen. If no formula gives the columns, as for PCR, an ``AttributeError`` says why.
        """
        path, places = self._path, np.atleast_1d(self.index).tolist()
        if not path._models.picks_columns:
            raise AttributeError(
                "Only a subset of the columns has a formula, and this model "
                f"({path._models.title.lower()}) is not one."
            )
        if self._weights is not None:
            raise AttributeError("An average has no formula. Select one model.")
        if self._keys is None and self.index < 0:
            raise AttributeError("No model was chosen for this member, so it has no formula.")
        responses = [None] if self._keys is None else map(self._keys.response_of, range(len(self)))
        pairs = list(zip(places, responses, strict=True))
        texts = {pair: refitting.formula(path, *pair) for pair in set(pairs) if pair[0] >= 0}
        return texts[pairs[0]] if self._keys is None else tuple(map(texts.get, pairs))

    def refit(
        self,
        X: Data = None,
        y: Data = None,
        *,
        cov: Cov = "classical",
        clusters: Data = None,
        times: Data = None,
        lags: int | None = None,
        weights: Data = None,
        freq: Data = None,
        absorb: Data = None,
        threads: int | None = None,
    ) -> Fit:
        """The ``Fit`` on this model's columns. Its p-values ignore the selection, and it says so.

        For the lasso those are the columns with a non-zero slope, which are then not shrunk.
        Classical errors need no arguments. Any other ``cov`` needs the path's rows again: those
        that it dropped stay dropped, and its coding of factors and transforms is kept.

        Args:
            X: The path's predictors, chosen or not, or its formula's data, in any form that ``ols``
                takes. For a group, only its own rows. Other rows are refused.
            y: Their response, unless it is a column of ``X`` or a formula names it.
            cov: As for ``ols``.
            clusters: As for ``ols``. Every row that was fitted must have one.
            times: Likewise.
            lags: As for ``ols``.
            weights: As in the path, unless that named a column of ``X``.
            freq: Likewise.
            absorb: Likewise.
            threads: Default: as in the path.
        """
        path = self._path
        if self._keys is not None:
            raise ValueError(
                "refit takes one member of a batch, as in models[i].refit(), since their columns "
                "may differ."
            )
        if self._weights is not None:
            raise ValueError("An average is no least-squares fit. Select one model to refit.")
        if self.index < 0 or not path._models.picks_columns:
            raise ValueError(
                "Only a subset of the columns can be refitted, and this model "
                f"({path._models.title.lower()}) is not one."
            )
        columns = path._models.used_at(self.index)
        check_cov(cov, clusters, times, lags)
        options = {"weights": weights, "freq": freq, "absorb": absorb, "threads": threads}
        options = {name: value for name, value in options.items() if value is not None}
        if X is not None:
            return refitting.from_rows(path, columns, X, y, options, cov, clusters, times, lags)
        if cov != "classical" or y is not None or options:
            raise TypeError(
                'With any argument, refit needs the rows, as in model.refit(X, y, cov="HC3"), or '
                'model.refit(frame, cov="HC3") after a formula.'
            )
        return refitting.from_statistics(path, columns)

    # Calibration

    def held_out(
        self, X: Data, y: Data = None, *, weights: Data = None, freq: Data = None, cv: Data = None
    ) -> FloatArray:
        """Each row's prediction from the fold that left it out; NaN for a row that does not count.

        Their weighted mean squared error is this model's ``cv_mse``. The folds are fitted again,
        so it takes about as long as the path did. Many responses have a column each.

        Args:
            X: The rows that were fitted, in memory and in the same order. Others are refused.
            y: Their response, unless a formula names it.
            weights: As in the path, unless that named a column of ``X``.
            freq: Likewise.
            cv: The fold labels, if the path has not kept them: for a group, or for chunks.
        """
        if self._weights is not None:
            raise ValueError(
                "An average's weights were found on all the rows, so no row was held out from it. "
                "Select one model."
            )
        return calibration.held_out(self._path, self.index, X, y, weights, freq, cv)

    def _single(self, what: str) -> PathStatistics:
        if self._keys is not None:
            raise ValueError(
                f"Each member of a batch has its own {what}. Take one, as in models[i]."
            )
        if self.index < 0:
            raise ValueError(f"No model was chosen for this member, so it has no {what}.")
        return self._path

    def transform(
        self, X: Data, *, absorb: Data = None, missing: Missing | None = None
    ) -> FloatArray:
        """For PCR and PLS: the scores of the rows of ``X`` on this model's components, n × size.
        ``absorb`` and ``missing`` are as for ``Fit.predict``."""
        return self._single("scores")._scores(X, absorb, missing, int(self.size))

    @lazy
    def vip(self) -> FloatArray:
        """For PLS: each predictor's importance in the projection. Their squares average 1."""
        own = self.index if self._keys is None else (np.arange(len(self)), self.index)
        return np.where(along(self.index < 0), np.nan, self._path._vip[own])

    @lazy
    def _laws(self) -> Laws:
        are_joint = isinstance(self._path._models, JointPls) and np.min(self.index) >= 0
        path = self._path if are_joint else self._single("distances")
        return laws_of(calibration.measurable(path), int(np.max(self.size)))

    def distances(self, X: Data, level: float = 0.95, *, missing: Missing | None = None) -> Table:
        """For PCR and PLS: whether each row of ``X`` is like those that were fitted.

        ``t2`` is Hotelling's T², the sum of the row's squared scores over their variances. ``q`` is
        the sum of the squares that the components leave of the scaled row. A row is an ``outlier``
        if it is over ``t2_limit`` or ``q_limit``. The limits are for new rows, and come from
        cross-validating the components, on first use. Of batches, only joint PLS has one table.

        Args:
            X: Any rows.
            level: The share of new rows that are within both limits, if they and the fitted rows
                come from one normal distribution. Each limit flags about half of the rest.
            missing: As for ``Fit.predict``. A row with a gap has NaN, and is not flagged.
        """
        laws, size = self._laws, int(np.max(self.size))
        return calibration.distance_table(self._path, size, laws, X, level, missing)

    # Reports

    def plot(
        self,
        kind: PlotKind = "coef",
        X: Data = None,
        y: Data = None,
        *,
        ax: Any = None,
        **options: Any,
    ) -> Any:
        """Draw the model, and return the Matplotlib axes.

        Args:
            kind: ``"coef"`` or ``"vip"``, by wavelength if the columns' names are numbers;
                ``"scores"``, on the first two components; or ``"predicted"`` or ``"held_out"``,
                against the measured response.
            X: The rows, for the last three.
            y: Their response, for the last two, unless a formula names it.
            ax: Axes to draw on. Default: those of a new figure.
            **options: For ``transform``, ``predict`` or ``held_out``.
        """
        from lmfast.results import model_plots

        check_choice("kind", kind, get_args(PlotKind))
        path = self._single("plots")
        place = f"size {self.size}" if np.isnan(self.penalty) else f"penalty {self.penalty:.4g}"
        if self._weights is not None and (count := np.count_nonzero(self._weights)) > 1:
            place = f"an average of {count} models"
        title, response = f"{path._models.title}, {place}", path._stats._design.response
        if kind in ("coef", "vip"):
            if X is not None or y is not None or options:
                raise TypeError(
                    f"The {kind!r} plot takes no rows and no options. Pass axes as ax=."
                )
            values, what = (self._slopes, "slope") if kind == "coef" else (self.vip, "VIP")
            return model_plots.by_column(path._stats._design.names, values, title, what, ax)
        if X is None:
            raise TypeError(f"The {kind!r} plot needs rows, as in model.plot({kind!r}, X, y).")
        if kind == "scores":
            scores = self.transform(X, **options)
            return model_plots.scores(scores, path._components().explained, title, ax)
        predicted = (
            self.held_out(X, y, **options) if kind == "held_out" else self.predict(X, **options)
        )
        measured = read_new(path._stats._design, X, y, response=True).but(drop=True).y_values()
        if measured.size != len(predicted):
            raise ValueError("This model has one response, so y must be one column.")
        what = "held-out prediction of" if kind == "held_out" else "predicted"
        return model_plots.against_measured(measured.ravel(), predicted, title, what, response, ax)

    def table(self, wide: bool = False) -> Table:
        """A row for each coefficient of each member or, if ``wide``, for each member."""
        return _table(self, wide)

    def _printout(self) -> Table:
        return strongest_members(
            self,
            lambda models: _table(models, brief=True),
            lambda: self._own(self._path.r2),
            len(self.names),
        )


def _table(model: Model, wide: bool = False, brief: bool = False) -> Table:
    columns: dict[str, Any] = {"term": model.names, "coef": model.coef}
    if not (brief and model.estimable.all()):
        columns["estimable"] = model.estimable
    if model._keys is not None:
        columns["size"] = along(model.size)
        note = f"{len(model):,} models"
    else:
        penalty = "" if np.isnan(model.penalty) else f", penalty {model.penalty:.4g}"
        count = 1 if model._weights is None else np.count_nonzero(model._weights)
        which = f"Model {model.index}" if count == 1 else f"An average of {count} models"
        note = f"{which}: size {model.size}, df {model.df:.4g}{penalty}"
        note += f", RSS {model.rss:.5g}"
    note += f", chosen by {model._rule}." if model._rule else "."
    title = path_tables.title_of(model._path)
    if not wide:
        return Table(stacked(model._keys, columns), title, [note])
    overall = {name: getattr(model, name) for name in ("size", "df", "rss")}
    parts: dict[str, Any] = {"{}": model.coef, "{}_estimable": model.estimable}
    return coefficient_table(
        model._keys, model.names, model.estimable, parts, overall, title, [note]
    )
