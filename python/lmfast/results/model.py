"""One model of a path."""

from typing import Any, Literal, get_args

import numpy as np

from lmfast.core.errors import check_choice
from lmfast.core.frozen import lazy
from lmfast.core.numerics import FloatArray
from lmfast.core.problem import blank
from lmfast.data.read import read_new
from lmfast.data.request import Data, Missing
from lmfast.methods.distances import Laws, laws_of
from lmfast.methods.joint import JointPls
from lmfast.methods.robust import Cov, check_cov
from lmfast.report.table import Table
from lmfast.results import calibration, refitting
from lmfast.results.effects import effects_table
from lmfast.results.excerpts import strongest_members
from lmfast.results.fit import Fit
from lmfast.results.model_statistics import ModelStatistics
from lmfast.results.model_tables import model_table
from lmfast.results.path_components import PathComponents
from lmfast.results.predictor import Predictor, make_predictor

PlotKind = Literal["coef", "vip", "scores", "predicted", "held_out"]


class Model(ModelStatistics):
    """One model from a path, with its coefficients and predictions.

    It comes from ``ModelPath.select``, ``ModelPath.at``, ``ModelPath.average`` or ``path[i]``. It
    has no standard errors: for a subset of the columns, ``refit`` gives those.

    A batch of paths gives a batch of models, with one for each response or group. Where no model
    could be chosen, ``index`` is -1, ``size`` is 0, and the other numbers are NaN.

    Attributes:
        index: The model's position on its path. For an average, it is that of the largest model in
            the average.
    """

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
        values = applied.values(self._regression)
        if self._deficient:
            lost = np.array(False)
            for index, columns in self._deficient:
                lost = lost | (applied.inestimable(columns) & (applied.each(self.index) == index))
            blank(values, lost, "predictions")
        return applied.with_effects(values)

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
        for index in np.unique(np.extract(self.index >= 0, self.index)):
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

    def _single(self, what: str) -> PathComponents:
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
    def _laws(self) -> Laws:
        are_joint = isinstance(self._path._models, JointPls) and np.min(self.index) >= 0
        path = self._path if are_joint else self._single("distances")
        return laws_of(calibration.measurable(path), path._method(), int(np.max(self.size)))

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
        if (count := np.count_nonzero(self.weights)) > 1:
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
        if kind == "held_out":
            predicted, what = self.held_out(X, y, **options), "held-out prediction of"
        else:
            predicted, what = self.predict(X, **options), "predicted"
        measured = read_new(path._stats._design, X, y, response=True).but(drop=True).y_values()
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
        return model_table(self, wide)

    def _printout(self) -> Table:
        return strongest_members(
            self,
            lambda models: model_table(models, brief=True),
            lambda: self._own(self._path.r2),
            len(self.names),
        )
