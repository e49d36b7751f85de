"""One model of a path."""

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
from lmfast.methods.prediction import Deviations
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
    """One model from a path, with its coefficients and predictions.

    It comes from ``ModelPath.select``, ``ModelPath.at``, ``ModelPath.average`` or ``path[i]``. It
    has no standard errors: for a subset of the columns, ``refit`` gives those.

    A batch of paths gives a batch of models, with one for each response or group. Where no model
    could be chosen, ``index`` is -1, ``size`` is 0, and the other numbers are NaN.

    Attributes:
        index: The model's position on its path. For an average, it is that of the largest model in
            the average.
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
    def _slopes(self) -> FloatArray:
        if self._weights is not None:
            return times(transposed(self._path._models.slopes), self._weights)
        return np.where(along(np.isnan(self.rss)), np.nan, self._path._models.slopes_at(self.index))

    @lazy
    def coef(self) -> FloatArray:
        """The coefficients in the data's units, one for each of ``names``; 0 if left out."""
        return self._path._problem.with_intercept(self._slopes[..., None, :])[..., 0, :]

    @lazy
    def terms(self) -> tuple[Any, ...]:
        """The names of the model's terms, as a tuple. A batch has a tuple for each model."""
        if self._keys is None:
            return self._path._terms_at(self.index) if self.index >= 0 else ()
        terms = {i: self._path._terms_at(i) if i >= 0 else () for i in set(self.index)}
        return tuple(terms[i] for i in self.index)

    @lazy
    def _deviations(self) -> Deviations:
        return Deviations(self._path._problem, self._slopes, np.isnan(self.rss))

    @lazy
    def _deficient(self) -> list[tuple[int, IntArray]]:
        """The places and the columns of the least-squares models here that have aliased ones."""
        if not self._path._models.picks_columns:
            return []
        short = self._own(self._path.df) < self.size + self._path._problem.fixed_df
        places = np.unique(np.asarray(self.index)[short])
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

    @lazy
    def rss(self) -> PerMember:
        """The model's weighted residual sum of squares."""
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
        """Predict the mean response for each row of ``X``.

        Args:
            X: Rows with all the path's predictors, whether the model uses them or not. A frame's
                columns are matched by name, and an array's by position.
            by: For a batch of groups, each row's group or the name of the groups' column. Each row
                is then predicted by its own group's model.
            absorb: The rows' levels of any absorbed factors, given as they were to the fit.
                Default: the frame's columns of those names.
            missing: ``"raise"``, or ``"drop"`` to give NaN for a row with a missing value. Default:
                as when the path was made.

        Returns:
            An array with an entry for each row, and for many responses a column for each. A
            prediction that depends on which aliased column was left out is NaN, with a
            ``RankWarning``.
        """
        applied = self._path._apply(X, by=by, absorb=absorb, missing=missing)
        deviations = applied.deviations(self._deviations)
        if self._deficient:
            lost = np.array(False)
            for index, columns in self._deficient:
                lost = lost | (applied.inestimable(columns) & (applied.each(self.index) == index))
            blank(deviations, lost, "predictions")
        return applied.fitted(deviations)

    def effects(self, factor: str | None = None) -> Table:
        """Estimate the effects of an absorbed factor's levels, given this model's slopes.

        The effects are those that fit best, and are never penalised. The factor that was named
        first takes the intercept, and each other factor's first level has the effect 0.

        Args:
            factor: The factor's name, which may be left out if there is only one.

        Returns:
            A ``Table`` with a row for each level, and the columns ``level``, ``effect`` and
            ``nobs``.
        """
        return effects_table(self._path._stats, factor, self._slopes, bool(self._deficient))

    def predictor(self) -> Predictor:
        """Keep only what is needed to predict, for use where the training data may not go.

        Returns:
            A ``Predictor``. It holds the coefficients of the columns that the model uses, the
            coding of their factors and transforms, and any absorbed effects.
        """
        path, used = self._path, np.zeros(self._slopes.shape[-1], bool)
        for index in np.unique(np.asarray(self.index)[np.asarray(self.index) >= 0]):
            used[path._models.used_at(index)] = True
        deficient = [(np.equal(self.index, i), columns) for i, columns in self._deficient]
        missing = path._reading.missing
        return make_predictor(
            path._problem, path._stats, self.coef, used, deficient, missing, self.index < 0
        )

    @lazy
    def formula(self) -> Any:
        """The formula with which ``ols`` fits this model's columns, such as ``"y ~ a + g | firm"``.

        It says nothing of weights, or of rows that were dropped. For the lasso it names the columns
        with a non-zero slope. A batch has a tuple of formulas, with None where no model was chosen.
        If no formula gives the columns, as for PCR, an ``AttributeError`` says why.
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
        """Fit this model's columns by least squares, for standard errors, tests and diagnostics.

        The p-values ignore the selection, and so are too small: ``ModelPath.select_and_test`` has
        tests that hold. For the lasso the columns are those with a non-zero slope, and they are no
        longer shrunk. PCR, PLS and ridge are refused.

        Classical errors need no arguments. Any other ``cov`` needs the path's rows again. Rows that
        the path dropped stay dropped, and its coding of factors and transforms is kept.

        Args:
            X: All the path's predictors, chosen or not, or its formula's data, in any form that
                ``ols`` takes. For a group, pass only its own rows. Other rows are refused.
            y: The response, unless it is a column of ``X`` or a formula names it.
            cov: The kind of standard errors, such as ``"HC3"``. It may be any that ``ols`` takes.
            clusters: Each row's cluster, or the name of the clusters' column, as for ``ols``. Every
                row that was fitted must have one.
            times: Each row's time, or the name of the times' column, as for ``ols``. Every row that
                was fitted must have one.
            lags: The number of lags of autocorrelation that ``cov`` allows for, as for ``ols``.
            weights: The path's weights again, unless they were given as the name of a column.
            freq: The path's repeat counts again, unless they were given as the name of a column.
            absorb: The path's absorbed factors again, unless they were given as the name of a
                column.
            threads: The number of threads. Default: as when the path was made.

        Returns:
            The ``Fit`` of the response on the model's columns.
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
        """Predict each fitted row from the training set that left it out.

        The path must have been made with ``cv``. The folds are fitted again, so this takes about as
        long as the path did.

        Args:
            X: The rows that were fitted, in memory and in the same order. Other rows are refused.
            y: The response, unless a formula names it.
            weights: The path's weights again, unless they were given as the name of a column.
            freq: The path's repeat counts again, unless they were given as the name of a column.
            cv: The fold labels again. They are needed only if the path was fitted to groups or to
                chunks, and was given an array of labels.

        Returns:
            An array with an entry for each row, and for many responses a column for each. A row
            that did not count in the fit has NaN. The predictions' weighted mean squared error is
            this model's ``cv_mse``.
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
        """Compute the scores of rows on this PCR or PLS model's components.

        Args:
            X: Rows with all the path's predictors. A frame's columns are matched by name, and an
                array's by position.
            absorb: The rows' levels of any absorbed factors, given as they were to the fit.
                Default: the frame's columns of those names.
            missing: ``"raise"``, or ``"drop"`` to give NaN for a row with a missing value. Default:
                as when the path was made.

        Returns:
            An array of rows × ``size``.
        """
        return self._single("scores")._scores(X, absorb, missing, int(self.size))

    @lazy
    def vip(self) -> FloatArray:
        """Each predictor's importance in the projection of a PLS model. Their squares average 1."""
        own = self.index if self._keys is None else (np.arange(len(self)), self.index)
        return np.where(along(self.index < 0), np.nan, self._path._vip[own])

    @lazy
    def _laws(self) -> Laws:
        are_joint = isinstance(self._path._models, JointPls) and np.min(self.index) >= 0
        path = self._path if are_joint else self._single("distances")
        return laws_of(calibration.measurable(path), int(np.max(self.size)))

    def distances(self, X: Data, level: float = 0.95, *, missing: Missing | None = None) -> Table:
        """Measure whether rows are like those that this PCR or PLS model was fitted to.

        ``t2`` is Hotelling's T², the sum of a row's squared scores, each divided by its variance.
        ``q`` is the sum of squares of what the components leave of the centred, scaled row. The
        limits are for new rows, and come from cross-validating the components on first use. From a
        batch, take one model at a time, unless it is joint PLS.

        Args:
            X: Rows with all the path's predictors. A frame's columns are matched by name, and an
                array's by position.
            level: The share of new rows that are within both limits, if they and the fitted rows
                come from one normal distribution. Each limit flags about half of the rest.
            missing: ``"raise"``, or ``"drop"`` to give NaN and no flag for a row with a missing
                value. Default: as when the path was made.

        Returns:
            A ``Table`` with a row for each row of ``X``, and the columns ``t2``, ``q``,
            ``t2_limit``, ``q_limit`` and ``outlier``. A row is an outlier if it is over either
            limit. The table's ``plot()`` draws the distances.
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
        """Draw the model's slopes, its scores or its predictions.

        Args:
            kind: ``"coef"`` draws the slopes, and ``"vip"`` the importances of PLS; both go by
                wavelength if the columns' names are numbers. ``"scores"`` draws the rows on the
                first two components. ``"predicted"`` and ``"held_out"`` draw those predictions
                against the measured response.
            X: The rows, for ``"scores"``, ``"predicted"`` and ``"held_out"``.
            y: The response, for ``"predicted"`` and ``"held_out"``, unless a formula names it.
            ax: The Matplotlib axes to draw on. Default: those of a new figure.
            **options: The keywords of ``transform``, ``predict`` or ``held_out``, whichever the
                plot uses: for example ``missing``, ``absorb`` or ``weights``.

        Returns:
            The Matplotlib axes.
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
        what = "held-out prediction of" if kind == "held_out" else "predicted"
        return model_plots.against_measured(measured, predicted, title, what, response, ax)

    def table(self, wide: bool = False) -> Table:
        """List the model's coefficients.

        Args:
            wide: Whether to give one row for each model, rather than one for each coefficient.

        Returns:
            A ``Table`` with the columns ``term``, ``coef`` and ``estimable``. A batch also has its
            keys and each model's ``size``. The wide table has a column for each coefficient and for
            whether it is estimable, with ``size``, ``df`` and ``rss``.
        """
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
