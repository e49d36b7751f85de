"""A sequence of models, with the statistics by which to choose among them."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from lmfast.core.errors import check_choice, check_count, listed
from lmfast.core.frozen import lazy
from lmfast.core.numerics import (
    FloatArray,
    along,
    unit_of,
)
from lmfast.data.request import Data, Missing
from lmfast.methods.averaging import least_cp_weights
from lmfast.methods.components import Components, PartialComponents
from lmfast.methods.rules import Rule
from lmfast.report.table import Table
from lmfast.results import path_tables, splitting
from lmfast.results.base import Selection, position
from lmfast.results.choosing import choose, is_weak, voice_doubts
from lmfast.results.estimates import Estimates
from lmfast.results.excerpts import strongest_members
from lmfast.results.model import Model
from lmfast.results.path_statistics import PathStatistics


class ModelPath(PathStatistics):
    """The result of ``cp_sweep``, ``pcr``, ``pls``, ``stepwise``, ``best_subsets``, ``ridge`` or
    ``lasso``. Most attributes have an entry for each model.

    ``len(path)`` and ``path[i]`` count and give the models. For a batch of paths they count and
    give the members, and the attributes have one more leading axis.

    Attributes:
        rule: What ``select`` uses by default: ``"cv"`` if ``cv`` was given; else the rule that a
            search was given or stopped by; else ``"search_cp"`` after a search; else ``"cp"``.
    """

    # Components

    @lazy
    def x_weights(self) -> FloatArray:
        """For PCR and PLS, p × components: unit vectors, each with its largest entry positive."""
        return self._of_each(Components, lambda own: own.weights * own.signs[..., None, :], 2)

    @lazy
    def x_loadings(self) -> FloatArray:
        """For PCR and PLS, p × components: the scaled predictors' regressions on the scores."""
        return self._of_each(
            Components,
            lambda own: own.loadings * (own.signs / unit_of(own.spreads))[..., None, :],
            2,
        )

    @lazy
    def x_explained(self) -> FloatArray:
        """For PCR and PLS: each component's share of the scaled predictors' sum of squares."""
        return self._of_each(Components, lambda own: own.explained, 1)

    @lazy
    def vip(self) -> FloatArray:
        """For PLS, models × p: each predictor's importance in the projection. 0 with no
        components."""
        return self._vip

    @lazy
    def df_raw(self) -> FloatArray:
        """For PLS: the trace of the fit's derivative by y, of which ``df`` is the running
        maximum. NaN with ``joint=True``."""
        return self._of_each(PartialComponents, lambda own: own.trace, 1, by_model=True)

    def transform(
        self, X: Data, *, absorb: Data = None, missing: Missing | None = None
    ) -> FloatArray:
        """For PCR and PLS: the scores of the rows of ``X``, n × components. With absorbed
        factors they are of what the effects leave, and ``absorb`` is as for ``Fit.predict``."""
        return self._scores(X, absorb, missing)

    # Choosing

    def select(self, rule: Rule | None = None) -> Model:
        """The model that a rule chooses. Ties go to the smaller model.

        Args:
            rule: The least ``"cp"``, ``"search_cp"``, ``"aic"``, ``"bic"``, ``"gcv"`` or ``"cv"``;
                the greatest ``"adj_r2"``; ``"cv1se"``, the smallest within a standard error of the
                best; ``"cp<=df"``, the smallest such; or ``"f<1"``, the last before the first step
                whose F is under 1. Default: ``self.rule``.
        """
        rule = self.rule if rule is None else rule
        return Model(self, choose(self, rule), rule)

    def select_and_test(self, rule: Rule | None = None, share: float = 0.5) -> Estimates:
        """Choose a model, and return ``Estimates`` of its coefficients whose tests and intervals
        hold although it was chosen on the same rows. Their ``terms`` are the model's.

        Noise from ``seed`` splits y into two independent copies (Rasines and Young 2023). The
        method is run again on one, so its choice may differ from that of ``select``, and the other
        gives the estimates. They are of the coefficients of the true mean's projection on the
        chosen columns, and assume independent normal errors of one variance.

        Args:
            rule: As for ``select``, but not by folds. Default: the method's own.
            share: How much of the information goes to choosing. The standard errors are those of
                least squares over ``√(1 - share)``.
        """
        return splitting.select_and_test(self, rule, share)

    def average(self, rule: Literal["search_cp", "cp"] = "search_cp") -> Model:
        """For nested paths, the ``Model`` that is the average with the least Cp (Hansen 2007). Its
        ``weights``, one for each of the path's models, are not negative and sum to 1.

        Args:
            rule: Whether the models' degrees of freedom are ``search_df`` or ``df``. The two
                differ only after a search.
        """
        check_choice("rule", rule, ("search_cp", "cp"))
        if not self._models.nested:
            raise ValueError(
                "average needs a nested path: that of cp_sweep, pcr, pls, or forward or backward "
                "stepwise."
            )
        df = self.df if rule == "cp" else self.search_df
        weights = least_cp_weights(self._residual, df, self._noise.sigma)
        lost = np.isnan(self._noise.sigma)
        voice_doubts(self, rule, lost, is_weak(self._noise) & ~lost)
        largest = weights.shape[-1] - 1 - (weights[..., ::-1] > 0).argmax(axis=-1)
        return Model(
            self, np.where(lost, -1, largest), rule, np.where(along(lost), np.nan, weights)
        )

    def at(self, size: int) -> Model:
        """The model of this size; the one with the least RSS, if there are several."""
        places = np.flatnonzero(self._models.size == check_count("size", size))
        if not len(places):
            raise ValueError(
                f"No model has the size {size}. The sizes are "
                f"{listed(np.unique(self._models.size), 20)}."
            )
        residuals = self._residual[..., places]
        return Model(
            self,
            places[
                (residuals <= residuals.min(axis=-1, keepdims=True) * (1 + 1e-10)).argmax(axis=-1)
            ],
        )

    def __getitem__(self, index: Selection) -> Any:
        if self._keys is None:
            return Model(self, position(index, len(self)))
        return super().__getitem__(index)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    # Reports

    def table(self, wide: bool = False) -> Table:
        """A row for each model of each member, with all of its statistics; or, if ``wide``, a row
        for each member, with the columns ``rss_0``, ``rss_1``, ..., ``cp_0``, ... by position."""
        return path_tables.wide_path_table(self) if wide else path_tables.path_table(self)

    def _printout(self) -> Table:
        rows = 1 if path_tables.shows_choices(self) else len(self._models.size)
        return strongest_members(self, path_tables.summary, lambda: self.r2[:, -1], rows)

    def plot(
        self, kind: Rule | Literal["bias_variance", "coef", "subsets"] = "cp", ax: Any = None
    ) -> Any:
        """Draw the path, and return the Matplotlib axes. All kinds but ``"subsets"`` have the same
        x axis: the penalty if there is one, or else the size.

        Args:
            kind: Any rule of ``select``, for its statistic and its choice, zoomed to the models
                that compete. After a search, ``"cp"`` and ``"search_cp"`` show both curves. Or
                ``"bias_variance"``; ``"coef"``; or ``"subsets"``, for the terms in the best models.
            ax: Axes to draw on. Default: those of a new figure.
        """
        from lmfast.results import path_plots

        return path_plots.draw(self, kind, ax)
