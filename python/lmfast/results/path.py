"""A sequence of models, with the statistics by which to choose among them."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from lmfast.core.errors import check_choice, check_count, listed
from lmfast.core.numerics import along
from lmfast.methods.averaging import least_cp_weights
from lmfast.methods.rules import Rule
from lmfast.report.table import Table
from lmfast.results import path_tables, splitting
from lmfast.results.base import Selection, position
from lmfast.results.choosing import choose, is_weak, voice_doubts
from lmfast.results.estimates import Estimates
from lmfast.results.excerpts import strongest_members
from lmfast.results.model import Model
from lmfast.results.path_components import PathComponents


class ModelPath(PathComponents):
    """A sequence of models from simple to complex, with the statistics by which to choose one.

    It is the result of ``cp_sweep``, ``stepwise``, ``best_subsets``, ``ridge``, ``lasso``,
    ``elastic_net``, ``pcr`` and ``pls``. Print it to see the models, and call ``select`` to choose
    one. Most attributes are arrays with an entry for each model. In their shapes, p is the number
    of predictor columns, and k is p plus one for any intercept.

    ``len(path)`` counts the models, and ``path[i]`` gives one as a ``Model``. A batch holds a path
    for each response or group. There, ``len`` and indexing count and give the paths, and the
    attributes have one more axis, which comes first.

    Attributes:
        rule: The rule that ``select`` uses by default. It is ``"cv"`` if ``cv`` was given; else the
            rule that a search was given or stopped by; else ``"search_cp"`` after a search; else
            ``"cp"``.
    """

    def select(self, rule: Rule | None = None) -> Model:
        """Choose a model by a rule. Ties go to the smaller model.

        Args:
            rule: ``"cp"``, ``"search_cp"``, ``"aic"``, ``"bic"``, ``"gcv"`` and ``"cv"`` take the
                model with the least value, and ``"adj_r2"`` that with the greatest. ``"cv1se"``
                takes the smallest model within a standard error of the least ``cv_mse``.
                ``"cp<=df"`` takes the smallest model whose Cp is at most its df. ``"f<1"`` takes
                the last model before the first step whose F is under 1. Default: the path's
                ``rule``.

        Returns:
            The chosen ``Model``. A batch of paths gives a batch of models, with one from each path.
        """
        rule = self.rule if rule is None else rule
        return Model(self, choose(self, rule), rule)

    def select_and_test(self, rule: Rule | None = None, share: float = 0.5) -> Estimates:
        """Choose a model, and test its coefficients in a way that allows for the choice.

        Noise from the path's ``seed`` splits y into two independent copies (Rasines and Young
        2023). The method is run again on one copy, so its choice may differ from that of
        ``select``. The other copy gives the estimates. They estimate the coefficients of the true
        mean's projection on the chosen columns, and assume independent normal errors of one
        variance.

        Args:
            rule: Any rule of ``select`` but ``"cv"`` and ``"cv1se"``. Default: the method's own.
            share: How much of the information goes to choosing. The standard errors are those of
                least squares divided by ``√(1 - share)``.

        Returns:
            ``Estimates`` of the chosen model's coefficients, with their standard errors, p-values
            and intervals. Its ``terms`` are the chosen terms.
        """
        return splitting.select_and_test(self, rule, share)

    def average(self, rule: Literal["search_cp", "cp"] = "search_cp") -> Model:
        """Average the models of a nested path, with the weights that make Cp least (Hansen 2007).

        The paths of ``cp_sweep``, ``pcr``, ``pls``, and forward and backward ``stepwise`` are
        nested.

        Args:
            rule: ``"search_cp"`` charges each model its ``search_df``, and ``"cp"`` its ``df``. The
                two differ only after a search.

        Returns:
            The average, as a ``Model``. It has one of its ``weights`` for each of the path's
            models. The weights are not negative, and sum to 1.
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
        """Take the model of a given size.

        Args:
            size: The number of columns, components or non-zero slopes, without the intercept.

        Returns:
            The ``Model`` of that size. If there are several, it is the one with the least RSS.
        """
        places = np.flatnonzero(self._models.size == check_count("size", size))
        if not len(places):
            raise ValueError(
                f"No model has the size {size}. The sizes are "
                f"{listed(np.unique(self._models.size), 20)}."
            )
        residuals = self._residual[..., places]
        is_least = residuals <= residuals.min(axis=-1, keepdims=True) * (1 + 1e-10)
        return Model(self, places[is_least.argmax(axis=-1)])

    def __getitem__(self, index: Selection) -> Any:
        if self._keys is None:
            return Model(self, position(index, len(self)))
        return super().__getitem__(index)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    # Reports

    def table(self, wide: bool = False) -> Table:
        """List the models with all their statistics.

        Args:
            wide: Whether to give one row for each path, rather than one for each model.

        Returns:
            A ``Table``. Its columns are the attributes ``size``, ``df``, ``penalty``, ``rss``,
            ``r2``, ``adj_r2``, ``aic``, ``bic``, ``gcv``, ``cp``, ``search_df``, ``search_df_se``,
            ``search_cp``, ``variance``, ``bias2``, ``ss_omitted``, ``step_fvalue``, ``step_pvalue``
            and those of cross-validation; and ``terms``, where the models are subsets. The wide
            table has ``rss_0``, ``rss_1``, ..., ``cp_0``, ``cp_1``, ..., numbered by the models'
            positions, with ``nobs``, ``status`` and ``sigma2``. A batch's keys come first.
        """
        return path_tables.wide_path_table(self) if wide else path_tables.path_table(self)

    def _printout(self) -> Table:
        rows = 1 if path_tables.shows_choices(self) else len(self._models.size)
        return strongest_members(self, path_tables.summary, lambda: self.r2[:, -1], rows)

    def plot(
        self, kind: Rule | Literal["bias_variance", "coef", "subsets"] = "cp", ax: Any = None
    ) -> Any:
        """Draw a statistic of the path's models, and mark the chosen model.

        All kinds but ``"subsets"`` have the same x axis: the penalty if there is one, or else the
        size.

        Args:
            kind: Any rule of ``select`` draws that rule's statistic and choice, zoomed to the
                models that compete. After a search, ``"cp"`` and ``"search_cp"`` each show both
                curves. ``"bias_variance"`` draws the fitted values' variance and squared bias,
                ``"coef"`` the standardised slopes, and ``"subsets"`` the terms in the best models.
            ax: The Matplotlib axes to draw on. Default: those of a new figure.

        Returns:
            The Matplotlib axes.
        """
        from lmfast.results import path_plots

        return path_plots.draw(self, kind, ax)
