"""scikit-learn estimators for lmfast's methods. Each keeps lmfast's own result in ``fit_`` or
``path_``."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

import numpy as np

import lmfast
from lmfast.core.errors import check_choice, check_count, require
from lmfast.core.numerics import BoolArray, FloatArray, IntArray
from lmfast.data.request import Data
from lmfast.methods.rules import Rule
from lmfast.results.choosing import lacks_noise

require("sklearn", "sklearn")

from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data  # noqa: E402

if TYPE_CHECKING:  # scikit-learn has no types, and users' checkers would take these for Any

    class BaseEstimator:
        def get_params(self, deep: bool = True) -> dict[str, Any]: ...
        def set_params(self, **params: Any) -> Self: ...
        def __sklearn_tags__(self) -> Any: ...

    class RegressorMixin:
        def score(self, X: Data, y: Data, sample_weight: Data = None) -> float: ...

    class TransformerMixin:
        def fit_transform(self, X: Data, y: Data = None, **params: Any) -> Any: ...
        def set_output(self, *, transform: str | None = None) -> Self: ...

    class ClassNamePrefixFeaturesOutMixin:
        def get_feature_names_out(self, input_features: Data = None) -> Any: ...

    class SelectorMixin:
        def transform(self, X: Data) -> Any: ...
        def get_support(self, indices: bool = False) -> Any: ...
else:
    from sklearn.base import (
        BaseEstimator,
        ClassNamePrefixFeaturesOutMixin,
        RegressorMixin,
        TransformerMixin,
    )
    from sklearn.feature_selection import SelectorMixin

__all__ = [
    "ElasticNetRegressor",
    "LassoRegressor",
    "OLSRegressor",
    "PCRRegressor",
    "PLSRegressor",
    "RidgeRegressor",
    "SubsetRegressor",
]


def _as_folds(cv: Data, X: Data, y: Data, groups: Data) -> Data:
    """Fold labels, for a scikit-learn splitter or splits. Anything else is lmfast's own."""
    if hasattr(cv, "split") and not isinstance(cv, str):
        return _labels_of(cv.split(X, y, groups), len(X))
    if groups is not None:
        raise ValueError("groups is for a splitter. Pass one, such as cv=GroupKFold(5).")
    if isinstance(cv, str) or not isinstance(cv, Iterable):
        return cv
    if isinstance(cv, Iterator):
        return _labels_of(cv, len(X))
    first = next(iter(cv), None)
    is_split = isinstance(first, tuple | list | np.ndarray) and len(first) and np.ndim(first[0])
    return _labels_of(cv, len(X)) if is_split else cv


def _labels_of(splits: Iterable[Any], count: int) -> IntArray:
    rows, folds = np.arange(count), np.full(count, -1)
    advice = (
        "cv must hold out each row once and train on all the others, as KFold and GroupKFold do, "
        "but {}. For other splits, choose the model with GridSearchCV."
    )
    fold = -1
    for fold, split in enumerate(splits):
        try:
            train, test = (rows[np.asarray(part)] if len(part) else rows[:0] for part in split)
        except (IndexError, TypeError, ValueError) as error:
            raise ValueError(
                f"Split {fold} of cv is not a pair of training and test rows among {count}: {error}"
            ) from None
        if not np.array_equal(np.sort(np.append(train, test)), rows):
            raise ValueError(advice.format(f"split {fold} does not part the rows in two"))
        if (again := folds[test] >= 0).any():
            raise ValueError(advice.format(f"row {test[again][0]} is held out twice"))
        folds[test] = fold
    if fold < 0:
        raise ValueError("cv has no splits. A generator serves one fit only: pass a list.")
    if folds.min() < 0:
        raise ValueError(advice.format(f"row {folds.argmin()} is never held out"))
    return folds


def _default_folds(weights: FloatArray | None, count: int) -> Data:
    return "loo" if (count if weights is None else np.count_nonzero(weights)) <= 100 else 10


class _Regressor(RegressorMixin, BaseEstimator):
    fit_intercept: bool
    threads: int | None
    coef_: FloatArray
    intercept_: Any
    _many_responses = False

    def _fit(self, X: Data, y: Data, **options: Any) -> FloatArray:
        """Fits, and returns the coefficients."""
        raise NotImplementedError

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the model.

        Args:
            X: The predictors, rows × columns.
            y: The response. The OLS, ridge, PCR and PLS estimators also take rows × responses.
            sample_weight: A precision weight for each row.

        Returns:
            The estimator itself.
        """
        return self._checked_fit(X, y, sample_weight)

    def _checked_fit(self, X: Data, y: Data, sample_weight: Data, **options: Any) -> Self:
        X, y = validate_data(
            self, X, y, y_numeric=True, multi_output=self._many_responses, dtype="numeric"
        )
        options |= {
            "intercept": self.fit_intercept,
            "threads": self.threads,
            "names": getattr(self, "feature_names_in_", None),
        }
        if sample_weight is not None:
            options["weights"] = _check_sample_weight(sample_weight, X, dtype=np.float64)
        coef = np.nan_to_num(self._fit(X, y, **options))
        self.coef_ = coef[..., int(self.fit_intercept) :]
        self.intercept_ = coef[..., 0][()] if self.fit_intercept else 0.0
        return self

    def predict(self, X: Data) -> FloatArray:
        """Predict the response, as ``intercept_ + X @ coef_.T``.

        Args:
            X: Rows with the columns that were fitted.

        Returns:
            An array with an entry for each row, and a column for each response if ``y`` was 2-D.
        """
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype="numeric")
        predictions: FloatArray = X @ self.coef_.T + self.intercept_
        return predictions

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self._many_responses
        return tags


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

    fit_: lmfast.Fit
    _many_responses = True

    def __init__(
        self, *, fit_intercept: bool = True, tol: float | None = None, threads: int | None = None
    ) -> None:
        self.fit_intercept, self.tol, self.threads = fit_intercept, tol, threads

    def _fit(self, X: Data, y: Data, **options: Any) -> FloatArray:
        self.fit_ = lmfast.ols(X, y, tol=self.tol, **options)
        return self.fit_.coef


class _PathRegressor(_Regressor):
    """``path_`` is the path, and ``model_`` the model that ``rule`` chose from it."""

    path_: lmfast.ModelPath
    model_: lmfast.Model
    rule: Rule | None
    cv: Data
    seed: int
    sigma2: float | None

    def _share(
        self,
        rule: Rule | None,
        cv: Data,
        seed: int,
        sigma2: float | None,
        fit_intercept: bool,
        threads: int | None,
    ) -> None:
        self.rule, self.cv, self.seed, self.sigma2 = rule, cv, seed, sigma2
        self.fit_intercept, self.threads = fit_intercept, threads

    def _path(self, X: Data, y: Data, **options: Any) -> lmfast.ModelPath:
        raise NotImplementedError

    def fit(self, X: Data, y: Data, sample_weight: Data = None, groups: Data = None) -> Self:
        """Fit a path of models, and choose one.

        Args:
            X: The predictors, rows × columns.
            y: The response. The OLS, ridge, PCR and PLS estimators also take rows × responses.
            sample_weight: A precision weight for each row.
            groups: Each row's group, for a splitter in ``cv`` such as ``GroupKFold``.

        Returns:
            The estimator itself.
        """
        return self._checked_fit(X, y, sample_weight, groups=groups)

    def _fit(self, X: Data, y: Data, **options: Any) -> FloatArray:
        if self.rule is not None:
            check_choice("rule", self.rule, get_args(Rule))
        if len(X) < 2:
            raise ValueError("Choosing a model needs at least 2 rows, but n_samples = 1.")
        cv = 5 if self.cv is None and self.rule in ("cv", "cv1se") else self.cv
        cv = _as_folds(cv, X, y, options.pop("groups"))
        self.model_ = self._choose(X, y, cv, seed=self.seed, sigma2=self.sigma2, **options)
        return self.model_.coef

    def _choose(self, X: Data, y: Data, cv: Data, **options: Any) -> lmfast.Model:
        """Sets ``path_``."""
        self.path_ = path = self._path(X, y, cv=cv, **options)
        if path.size.shape[-1] == 1:
            return path.at(int(path.size.flat[0]))
        # With no rule asked for and no estimate of the noise, only cross-validation can choose.
        if self.rule is None and cv is None and self.sigma2 is None and lacks_noise(path):
            self.path_ = self._path(
                X, y, cv=_default_folds(options.get("weights"), len(X)), **options
            )
        return self.path_.select(self.rule)


class _ComponentRegressor(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _PathRegressor):
    _method: Callable[..., lmfast.ModelPath]
    n_components: int | None = None  # which 0.1.0's pickles lack
    n_components_: Any
    _many_responses = True

    def __init__(
        self,
        n_components: int | None = None,
        *,
        max_size: int | None = None,
        scale: bool = True,
        rule: Rule | None = None,
        cv: Data = None,
        seed: int = 0,
        sigma2: float | None = None,
        fit_intercept: bool = True,
        threads: int | None = None,
    ) -> None:
        self.n_components, self.max_size, self.scale = n_components, max_size, scale
        self._share(rule, cv, seed, sigma2, fit_intercept, threads)

    def _path(self, X: Data, y: Data, **options: Any) -> lmfast.ModelPath:
        size = self.max_size if self.n_components is None else self.n_components
        return type(self)._method(X, y, max_size=size, scale=self.scale, **options)

    def _choose(self, X: Data, y: Data, cv: Data, **options: Any) -> lmfast.Model:
        if self.n_components is None:
            model = super()._choose(X, y, cv, **options)
        elif self.rule is not None or self.max_size is not None:
            raise ValueError("n_components fixes the model's size, so leave out rule and max_size.")
        else:
            check_count("n_components", self.n_components)
            self.path_ = self._path(X, y, cv=cv, **options)
            model = self.path_.at(int(self.path_.size.max()))
        self.n_components_ = model.size
        return model

    @property
    def _n_features_out(self) -> int:
        return int(np.max(self.model_.size))

    def transform(self, X: Data) -> FloatArray:
        """Compute the scores of rows on the model's components.

        Args:
            X: Rows with the columns that were fitted.

        Returns:
            An array of rows × ``n_components_``. If many responses share their components, the
            scores are those of the largest model.
        """
        check_is_fitted(self)
        X, model = validate_data(self, X, reset=False, dtype="numeric"), self.model_
        if model.keys is None:
            return model.transform(X)
        if len(model) > 1 and not self._shares_components:
            raise ValueError(
                "Each response has components of its own. Fit with joint=True, or take one "
                "response's, as in model_[i].transform(X)."
            )
        return model[int(model.size.argmax())].transform(X)

    @property
    def _shares_components(self) -> bool:
        return True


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

    _method = lmfast.pls
    joint = False  # which 0.1.0's pickles lack

    def __init__(
        self,
        n_components: int | None = None,
        *,
        joint: bool = False,
        max_size: int | None = None,
        scale: bool = True,
        rule: Rule | None = None,
        cv: Data = None,
        seed: int = 0,
        sigma2: float | None = None,
        fit_intercept: bool = True,
        threads: int | None = None,
    ) -> None:
        self.n_components, self.max_size, self.scale = n_components, max_size, scale
        self.joint = joint
        self._share(rule, cv, seed, sigma2, fit_intercept, threads)

    def _path(self, X: Data, y: Data, **options: Any) -> lmfast.ModelPath:
        return super()._path(X, y, joint=self.joint, **options)

    def _choose(self, X: Data, y: Data, cv: Data, **options: Any) -> lmfast.Model:
        # Cp needs degrees of freedom, which joint components lack.
        is_open = cv is None and self.rule is None and self.n_components is None
        if self.joint and y.ndim == 2 and is_open:
            cv = _default_folds(options.get("weights"), len(X))
        return super()._choose(X, y, cv, **options)

    @property
    def _shares_components(self) -> bool:
        return self.joint


class _PenalisedRegressor(_PathRegressor):
    _method: Callable[..., lmfast.ModelPath]

    def __init__(
        self,
        *,
        penalties: Data = None,
        scale: bool = True,
        rule: Rule | None = None,
        cv: Data = None,
        seed: int = 0,
        sigma2: float | None = None,
        fit_intercept: bool = True,
        threads: int | None = None,
    ) -> None:
        self.penalties, self.scale = penalties, scale
        self._share(rule, cv, seed, sigma2, fit_intercept, threads)

    def _path(self, X: Data, y: Data, **options: Any) -> lmfast.ModelPath:
        return type(self)._method(X, y, penalties=self.penalties, scale=self.scale, **options)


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

    _method = lmfast.elastic_net

    def __init__(
        self,
        *,
        l1_ratio: float = 0.5,
        penalties: Data = None,
        scale: bool = True,
        rule: Rule | None = None,
        cv: Data = None,
        seed: int = 0,
        sigma2: float | None = None,
        fit_intercept: bool = True,
        threads: int | None = None,
    ) -> None:
        self.l1_ratio, self.penalties, self.scale = l1_ratio, penalties, scale
        self._share(rule, cv, seed, sigma2, fit_intercept, threads)

    def _path(self, X: Data, y: Data, **options: Any) -> lmfast.ModelPath:
        return super()._path(X, y, l1_ratio=self.l1_ratio, **options)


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

    def __init__(
        self,
        *,
        search: Literal["auto", "best", "forward", "backward", "both"] = "auto",
        max_size: int | None = None,
        force: Iterable[str | int] = (),
        time_limit: float | None = None,
        rule: Rule | None = None,
        cv: Data = None,
        seed: int = 0,
        sigma2: float | None = None,
        fit_intercept: bool = True,
        threads: int | None = None,
    ) -> None:
        self.search = search
        self.max_size = max_size
        self.force = force
        self.time_limit = time_limit
        self._share(rule, cv, seed, sigma2, fit_intercept, threads)

    def _path(self, X: Data, y: Data, **options: Any) -> lmfast.ModelPath:
        check_choice("search", self.search, ("auto", "best", "forward", "backward", "both"))
        options |= {"max_size": self.max_size, "force": self.force}
        rule = self.rule if self.rule in ("aic", "bic", "gcv", "adj_r2") else None
        if self.search != "best":
            direction = "forward" if self.search == "auto" else self.search
            path = lmfast.stepwise(X, y, direction=direction, rule=rule, **options)
            quick = X.shape[1] <= 40 and path.status not in ("saturated", "aliased")
            if self.search != "auto" or not quick or self.rule == "f<1":
                return path
        # One search for the best overall is far quicker than one for each size.
        is_tall = len(X) > 2 * X.shape[1] + 2
        if options["cv"] is None and is_tall and self.rule in ("cp", "aic", "bic"):
            options["best_by"] = self.rule
        return lmfast.best_subsets(X, y, time_limit=self.time_limit, **options)

    def _get_support_mask(self) -> BoolArray:
        check_is_fitted(self)
        return np.isin(self.model_.names[int(self.fit_intercept) :], self.model_.terms)
