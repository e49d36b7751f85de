"""What the adapters take from scikit-learn."""

from typing import TYPE_CHECKING, Any, Self

from lmfast.core.errors import require
from lmfast.data.request import Data

require("sklearn", "sklearn")

from sklearn.utils.validation import (  # noqa: E402
    _check_sample_weight,
    assert_all_finite,
    check_is_fitted,
    validate_data,
)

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
    "BaseEstimator",
    "ClassNamePrefixFeaturesOutMixin",
    "RegressorMixin",
    "SelectorMixin",
    "TransformerMixin",
    "_check_sample_weight",
    "assert_all_finite",
    "check_is_fitted",
    "validate_data",
]
