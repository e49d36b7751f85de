"""scikit-learn estimators for lmfast's methods. Each keeps lmfast's own result in ``fit_`` or
``path_``."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

import lmfast
from lmfast.core.errors import check_choice
from lmfast.core.numerics import BoolArray, FloatArray
from lmfast.data.request import Data
from lmfast.methods.rules import NEED_RESIDUALS
from lmfast.sklearn.base import (
    _ComponentRegressor,
    _PathRegressor,
    _PenalisedRegressor,
    _Regressor,
)
from lmfast.sklearn.splits import default_folds
from lmfast.sklearn.upstream import SelectorMixin, check_is_fitted

__all__ = [
    "ElasticNetRegressor",
    "LassoRegressor",
    "OLSRegressor",
    "PCRRegressor",
    "PLSRegressor",
    "RidgeRegressor",
    "SubsetRegressor",
]


# With no more independent columns, the exact search is sure to be quick.
_MOST_FOR_EXACT = 40


@dataclass(kw_only=True, eq=False, repr=False)
class OLSRegressor(_Regressor):
    """Least squares as a scikit-learn regressor, by ``lmfast.ols``.

    A column that is a linear combination of earlier ones is called aliased, and has 0 in ``coef_``.

    Args:
        fit_intercept: Whether to fit an intercept.
        tol: A column also counts as aliased if the earlier ones leave no more than this share of
            its centred length.
        threads: The number of threads. Default: the threadpoolctl limit, or else all the CPUs.

    Attributes:
        coef_: The slopes, in the data's units, with a row for each response if ``y`` is 2-D.
        intercept_: The intercept, or 0.0 if none was fitted.
        fit_: The ``Fit``, which has the standard errors, tests and diagnostics.
        n_features_in_: The number of columns in ``X``.
        feature_names_in_: The columns' names, if ``X`` was a frame.

    Examples:
        >>> from lmfast.sklearn import OLSRegressor
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
        >>> ols = OLSRegressor().fit(X[["bmi", "bp"]], y)
        >>> ols.coef_.round(2).tolist()
        [8.52, 1.38]
        >>> ols.fit_.stderr.round(2).tolist()
        [22.23, 0.7, 0.23]
    """

    tol: float | None = None
    fit_: lmfast.Fit = field(init=False)

    _many_responses = True

    def _fit(self, X: Data, y: Data, **options: Any) -> FloatArray:
        self.fit_ = lmfast.ols(X, y, tol=self.tol, **options)
        return self.fit_.coef


class PCRRegressor(_ComponentRegressor):
    """Principal component regression as a scikit-learn regressor, by ``lmfast.pcr``.

    It is a transformer too: ``transform`` gives the scores on the chosen components.

    Args:
        n_components: A fixed number of components, in place of ``rule`` and ``max_size``. Default:
            as many as ``rule`` chooses.
        max_size: The most components that ``rule`` may choose. Default: all.
        scale: Whether to divide each column by its standard deviation.
        rule: The rule that chooses the model, such as ``"cp"``, ``"bic"``, ``"cv"`` or ``"cv1se"``.
            It may be any that ``ModelPath.select`` takes. Default: ``"cv"`` if ``cv`` is given or
            there are too many columns to estimate the noise, and otherwise ``"cp"``.
        cv: A number of folds, ``"loo"``, each row's fold label, a scikit-learn splitter, or
            ``(train, test)`` pairs that hold out each row once. The rules ``"cv"`` and ``"cv1se"``
            use five folds without it.
        seed: The seed for dealing the rows into folds, and for any simulation.
        sigma2: The noise variance for Cp. Default: that of least squares on every column.
        fit_intercept: Whether to fit an intercept.
        threads: The number of threads. Default: the threadpoolctl limit, or else all the CPUs.

    Attributes:
        coef_: The slopes, in the data's units, with a row for each response if ``y`` is 2-D.
        intercept_: The intercept, or 0.0 if none was fitted.
        path_: The ``ModelPath`` of all the models that were tried.
        model_: The chosen ``Model``.
        n_components_: The number of components used, for each response if ``y`` is 2-D.
        n_features_in_: The number of columns in ``X``.
        feature_names_in_: The columns' names, if ``X`` was a frame.

    Examples:
        >>> from lmfast.sklearn import PCRRegressor
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
        >>> pcr = PCRRegressor(rule="bic").fit(X, y)
        >>> pcr.transform(X).shape
        (442, 4)
    """

    _method = lmfast.pcr


@dataclass(kw_only=True, eq=False, repr=False)
class PLSRegressor(_ComponentRegressor):
    """Partial least squares as a scikit-learn regressor, by ``lmfast.pls``.

    It is a transformer too: ``transform`` gives the scores on the chosen components.

    Args:
        n_components: A fixed number of components, in place of ``rule`` and ``max_size``. Default:
            as many as ``rule`` chooses.
        joint: Whether many responses share their components (PLS2), whose number is then
            cross-validated by default. Unlike ``PLSRegression``, it does not scale the responses.
        max_size: The most components that ``rule`` may choose. Default: all.
        scale: Whether to divide each column by its standard deviation.
        rule: The rule that chooses the model, such as ``"cp"``, ``"bic"``, ``"cv"`` or ``"cv1se"``.
            It may be any that ``ModelPath.select`` takes. Default: ``"cv"`` if ``cv`` is given or
            there are too many columns to estimate the noise, and otherwise ``"cp"``.
        cv: A number of folds, ``"loo"``, each row's fold label, a scikit-learn splitter, or
            ``(train, test)`` pairs that hold out each row once. The rules ``"cv"`` and ``"cv1se"``
            use five folds without it.
        seed: The seed for dealing the rows into folds, and for any simulation.
        sigma2: The noise variance for Cp. Default: that of least squares on every column.
        fit_intercept: Whether to fit an intercept.
        threads: The number of threads. Default: the threadpoolctl limit, or else all the CPUs.

    Attributes:
        coef_: The slopes, in the data's units, with a row for each response if ``y`` is 2-D.
        intercept_: The intercept, or 0.0 if none was fitted.
        path_: The ``ModelPath`` of all the models that were tried.
        model_: The chosen ``Model``.
        n_components_: The number of components used, for each response if ``y`` is 2-D.
        n_features_in_: The number of columns in ``X``.
        feature_names_in_: The columns' names, if ``X`` was a frame.

    Examples:
        >>> from lmfast.sklearn import PLSRegressor
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
        >>> pls = PLSRegressor(cv=10).fit(X, y)
        >>> print(pls.n_components_, f"{pls.score(X, y):.2f}")
        3 0.51
    """

    joint: bool = False

    _method = lmfast.pls

    def _path(self, X: Data, y: Data, **options: Any) -> lmfast.ModelPath:
        return super()._path(X, y, joint=self.joint, **options)

    def _choose(self, X: Data, y: Data, cv: Data, **options: Any) -> lmfast.Model:
        # Cp needs degrees of freedom, which joint components lack.
        is_open = cv is None and self.rule is None and self.n_components is None
        if self.joint and y.ndim == 2 and is_open:
            cv = default_folds(options.get("weights"), len(X))
        return super()._choose(X, y, cv, **options)

    @property
    def _shares_components(self) -> bool:
        return self.joint


class RidgeRegressor(_PenalisedRegressor):
    """Ridge regression as a scikit-learn regressor that chooses its own penalty.

    It minimises ``rss + penalty |b|²`` over the slopes ``b``, by ``lmfast.ridge``.

    Args:
        penalties: The penalties to choose among. Default: 100, from nearly no fit to nearly least
            squares.
        scale: Whether to penalise the slopes of the columns divided by their standard deviations.
        rule: The rule that chooses the model, such as ``"cp"``, ``"bic"``, ``"cv"`` or ``"cv1se"``.
            It may be any that ``ModelPath.select`` takes. Default: ``"cv"`` if ``cv`` is given or
            there are too many columns to estimate the noise, and otherwise ``"cp"``.
        cv: A number of folds, ``"loo"``, each row's fold label, a scikit-learn splitter, or
            ``(train, test)`` pairs that hold out each row once. The rules ``"cv"`` and ``"cv1se"``
            use five folds without it.
        seed: The seed for dealing the rows into folds, and for any simulation.
        sigma2: The noise variance for Cp. Default: that of least squares on every column.
        fit_intercept: Whether to fit an intercept.
        threads: The number of threads. Default: the threadpoolctl limit, or else all the CPUs.

    Attributes:
        coef_: The slopes, in the data's units, with a row for each response if ``y`` is 2-D.
        intercept_: The intercept, or 0.0 if none was fitted.
        path_: The ``ModelPath`` of all the models that were tried.
        model_: The chosen ``Model``. Its ``penalty`` is the chosen penalty.
        n_features_in_: The number of columns in ``X``.
        feature_names_in_: The columns' names, if ``X`` was a frame.

    Examples:
        >>> from lmfast.sklearn import RidgeRegressor
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
        >>> ridge = RidgeRegressor(penalties=[1000, 100, 10, 1]).fit(X, y)
        >>> print(ridge.model_.penalty)
        10.0
    """

    _method = lmfast.ridge
    _many_responses = True


class LassoRegressor(_PenalisedRegressor):
    """The lasso as a scikit-learn regressor that chooses its own penalty.

    It minimises ``rss / (2n) + penalty |b|₁`` over the slopes ``b``, by ``lmfast.lasso``.

    Args:
        penalties: The penalties to choose among. Default: every one at which a predictor enters or
            leaves.
        scale: Whether to penalise the slopes of the columns divided by their standard deviations.
        rule: The rule that chooses the model, such as ``"cp"``, ``"bic"``, ``"cv"`` or ``"cv1se"``.
            It may be any that ``ModelPath.select`` takes. Default: ``"cv"`` if ``cv`` is given or
            there are too many columns to estimate the noise, and otherwise ``"cp"``.
        cv: A number of folds, ``"loo"``, each row's fold label, a scikit-learn splitter, or
            ``(train, test)`` pairs that hold out each row once. The rules ``"cv"`` and ``"cv1se"``
            use five folds without it.
        seed: The seed for dealing the rows into folds, and for any simulation.
        sigma2: The noise variance for Cp. Default: that of least squares on every column.
        fit_intercept: Whether to fit an intercept.
        threads: The number of threads. Default: the threadpoolctl limit, or else all the CPUs.

    Attributes:
        coef_: The slopes, in the data's units.
        intercept_: The intercept, or 0.0 if none was fitted.
        path_: The ``ModelPath`` of all the models that were tried.
        model_: The chosen ``Model``. Its ``penalty`` is the chosen penalty.
        n_features_in_: The number of columns in ``X``.
        feature_names_in_: The columns' names, if ``X`` was a frame.

    Examples:
        >>> from lmfast.sklearn import LassoRegressor
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
        >>> lasso = LassoRegressor(rule="cv1se", cv=10).fit(X, y)
        >>> X.columns[lasso.coef_ != 0].tolist()
        ['bmi', 'bp', 's3', 's5']
    """

    _method = lmfast.lasso


@dataclass(kw_only=True, eq=False, repr=False)
class ElasticNetRegressor(_PenalisedRegressor):
    """The elastic net as a scikit-learn regressor that chooses its own penalty.

    It minimises ``rss / (2n) + penalty (r |b|₁ + (1 - r) |b|² / 2)`` over the slopes ``b``, by
    ``lmfast.elastic_net``.

    Args:
        l1_ratio: The ``r`` of the formula, from 1e-6, which is nearly ridge, to 1, which is the
            lasso.
        penalties: The penalties to choose among. Default: 100, down from the least that leaves
            every slope 0.
        scale: Whether to penalise the slopes of the columns divided by their standard deviations.
        rule: The rule that chooses the model, such as ``"cp"``, ``"bic"``, ``"cv"`` or ``"cv1se"``.
            It may be any that ``ModelPath.select`` takes. Default: ``"cv"`` if ``cv`` is given or
            there are too many columns to estimate the noise, and otherwise ``"cp"``.
        cv: A number of folds, ``"loo"``, each row's fold label, a scikit-learn splitter, or
            ``(train, test)`` pairs that hold out each row once. The rules ``"cv"`` and ``"cv1se"``
            use five folds without it.
        seed: The seed for dealing the rows into folds, and for any simulation.
        sigma2: The noise variance for Cp. Default: that of least squares on every column.
        fit_intercept: Whether to fit an intercept.
        threads: The number of threads. Default: the threadpoolctl limit, or else all the CPUs.

    Attributes:
        coef_: The slopes, in the data's units.
        intercept_: The intercept, or 0.0 if none was fitted.
        path_: The ``ModelPath`` of all the models that were tried.
        model_: The chosen ``Model``. Its ``penalty`` is the chosen penalty.
        n_features_in_: The number of columns in ``X``.
        feature_names_in_: The columns' names, if ``X`` was a frame.

    Examples:
        >>> from lmfast.sklearn import ElasticNetRegressor
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
        >>> net = ElasticNetRegressor(l1_ratio=0.9, cv=10).fit(X, y)
        >>> print(f"{net.score(X, y):.2f}")
        0.52
    """

    l1_ratio: float = 0.5

    _method = lmfast.elastic_net

    def _path(self, X: Data, y: Data, **options: Any) -> lmfast.ModelPath:
        return super()._path(X, y, l1_ratio=self.l1_ratio, **options)


@dataclass(kw_only=True, eq=False, repr=False)
class SubsetRegressor(SelectorMixin, _PathRegressor):
    """Least squares on a chosen subset of the columns, as a scikit-learn regressor.

    It is a feature selector too: ``transform`` keeps the chosen columns, and ``get_support`` flags
    them.

    Args:
        search: ``"best"`` for ``lmfast.best_subsets``, or a direction of ``lmfast.stepwise``.
            ``"auto"`` is the exact search for up to 40 linearly independent columns, where that is
            sure to be quick, and otherwise forward selection.
        max_size: The most columns in a model, forced ones included.
        force: Columns that are in every model, by name or by position.
        time_limit: The limit in seconds for the exact search.
        rule: The rule that chooses the model, such as ``"cp"``, ``"bic"``, ``"cv"`` or ``"cv1se"``.
            It may be any that ``ModelPath.select`` takes. Default: ``"cv"`` if ``cv`` is given or
            there are too many columns to estimate the noise, and otherwise ``"search_cp"``, or
            ``"cp"`` for ``search="both"``.
        cv: A number of folds, ``"loo"``, each row's fold label, a scikit-learn splitter, or
            ``(train, test)`` pairs that hold out each row once. The rules ``"cv"`` and ``"cv1se"``
            use five folds without it.
        seed: The seed for dealing the rows into folds, and for any simulation.
        sigma2: The noise variance for Cp. Default: that of least squares on every column.
        fit_intercept: Whether to fit an intercept.
        threads: The number of threads. Default: the threadpoolctl limit, or else all the CPUs.

    Attributes:
        coef_: The slopes, in the data's units.
        intercept_: The intercept, or 0.0 if none was fitted.
        path_: The ``ModelPath`` of all the models that were tried.
        model_: The chosen ``Model``. Its ``terms`` are the chosen columns' names.
        n_features_in_: The number of columns in ``X``.
        feature_names_in_: The columns' names, if ``X`` was a frame.

    Examples:
        >>> from lmfast.sklearn import SubsetRegressor
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
        >>> subset = SubsetRegressor(rule="bic").fit(X, y)
        >>> subset.get_feature_names_out().tolist()
        ['sex', 'bmi', 'bp', 's3', 's5']
    """

    search: Literal["auto", "best", "forward", "backward", "both"] = "auto"
    max_size: int | None = None
    force: Iterable[str | int] = ()
    time_limit: float | None = None

    def _automatic_search(self, X: Data, y: Data, **options: Any) -> Literal["best", "forward"]:
        if X.shape[1] > _MOST_FOR_EXACT or self.rule == "f<1":
            return "forward"
        del options["cv"]
        status = lmfast.cp_sweep(X, y, max_size=0, **options).status
        return "forward" if status in ("saturated", "aliased") else "best"

    def _path(self, X: Data, y: Data, **options: Any) -> lmfast.ModelPath:
        check_choice("search", self.search, ("auto", "best", "forward", "backward", "both"))
        search = self._automatic_search(X, y, **options) if self.search == "auto" else self.search
        options |= {"max_size": self.max_size, "force": self.force}
        if search != "best":
            rule = self.rule if self.rule in NEED_RESIDUALS else None
            return lmfast.stepwise(X, y, direction=search, rule=rule, **options)
        # One search for the best overall is far quicker than one for each size.
        is_tall = len(X) > 2 * X.shape[1] + 2
        if options["cv"] is None and is_tall and self.rule in ("cp", "aic", "bic"):
            options["best_by"] = self.rule
        return lmfast.best_subsets(X, y, time_limit=self.time_limit, **options)

    def _get_support_mask(self) -> BoolArray:
        check_is_fitted(self)
        return np.isin(self.model_.names[int(self.fit_intercept) :], self.model_.terms)
