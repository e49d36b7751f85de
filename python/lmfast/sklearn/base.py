"""What the estimators share: checking their input, choosing a model, and predicting.

Each is a dataclass only so as to have the constructor that scikit-learn requires. The fields'
defaults also stand in for parameters that an older pickle lacks.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

import lmfast
from lmfast.core.errors import check_choice, check_count
from lmfast.core.numerics import FloatArray
from lmfast.data.request import Data
from lmfast.methods.rules import NEED_FOLDS, RULES, Rule
from lmfast.results.choosing import lacks_noise
from lmfast.sklearn.splits import as_folds, default_folds
from lmfast.sklearn.upstream import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
    _check_sample_weight,
    assert_all_finite,
    check_is_fitted,
    validate_data,
)


@dataclass(kw_only=True, eq=False, repr=False)
class _Regressor(RegressorMixin, BaseEstimator):
    fit_intercept: bool = True
    threads: int | None = None
    coef_: FloatArray = field(init=False)
    intercept_: Any = field(init=False)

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
        # lmfast checks each value as it reads it, which saves a pass over X.
        X, y = validate_data(
            self, X, y, y_numeric=True, multi_output=self._many_responses, ensure_all_finite=False
        )
        options |= {
            "intercept": self.fit_intercept,
            "threads": self.threads,
            "names": getattr(self, "feature_names_in_", None),
        }
        if sample_weight is not None:
            options["weights"] = _check_sample_weight(sample_weight, X, dtype=np.float64)
        try:
            coef = self._fit(X, y, **options)
        except ValueError:
            assert_all_finite(X, input_name="X")  # says so in scikit-learn's words
            raise
        coef = np.where(np.isnan(coef), 0.0, coef)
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


@dataclass(kw_only=True, eq=False, repr=False)
class _PathRegressor(_Regressor):
    """``path_`` is the path, and ``model_`` the model that ``rule`` chose from it."""

    rule: Rule | None = None
    cv: Data = None
    seed: int = 0
    sigma2: float | None = None
    path_: lmfast.ModelPath = field(init=False)
    model_: lmfast.Model = field(init=False)

    _method: ClassVar[Callable[..., lmfast.ModelPath]]

    def _path(self, X: Data, y: Data, **options: Any) -> lmfast.ModelPath:
        return type(self)._method(X, y, **options)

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
            check_choice("rule", self.rule, RULES)
        if len(X) < 2:
            raise ValueError("Choosing a model needs at least 2 rows, but n_samples = 1.")
        cv = 5 if self.cv is None and self.rule in NEED_FOLDS else self.cv
        cv = as_folds(cv, X, y, options.pop("groups"))
        self.model_ = self._choose(X, y, cv, seed=self.seed, sigma2=self.sigma2, **options)
        return self.model_.coef

    def _choose(self, X: Data, y: Data, cv: Data, **options: Any) -> lmfast.Model:
        """Sets ``path_``."""
        self.path_ = path = self._path(X, y, cv=cv, **options)
        if path.size.shape[-1] == 1:
            return path.at(int(path.size.flat[0]))
        # With no rule asked for and no estimate of the noise, only cross-validation can choose.
        if self.rule is None and cv is None and self.sigma2 is None and lacks_noise(path):
            folds = default_folds(options.get("weights"), len(X))
            self.path_ = self._path(X, y, cv=folds, **options)
        return self.path_.select(self.rule)


@dataclass(kw_only=True, eq=False, repr=False)
class _ComponentRegressor(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _PathRegressor):
    n_components: int | None = field(default=None, kw_only=False)
    max_size: int | None = None
    scale: bool = True
    n_components_: Any = field(init=False)

    _many_responses = True

    def _path(self, X: Data, y: Data, **options: Any) -> lmfast.ModelPath:
        size = self.max_size if self.n_components is None else self.n_components
        return super()._path(X, y, max_size=size, scale=self.scale, **options)

    def _choose(self, X: Data, y: Data, cv: Data, **options: Any) -> lmfast.Model:
        if self.n_components is None:
            model = super()._choose(X, y, cv, **options)
        elif self.rule is not None or self.max_size is not None:
            raise ValueError("n_components fixes the model's size, so leave out rule and max_size.")
        elif check_count("n_components", self.n_components) > min(X.shape):
            raise ValueError(
                f"n_components is {self.n_components}, but X has n_samples = {len(X)} and "
                f"n_features = {X.shape[1]}. It can be no more than either."
            )
        else:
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


@dataclass(kw_only=True, eq=False, repr=False)
class _PenalisedRegressor(_PathRegressor):
    penalties: Data = None
    scale: bool = True

    def _path(self, X: Data, y: Data, **options: Any) -> lmfast.ModelPath:
        return super()._path(X, y, penalties=self.penalties, scale=self.scale, **options)
