"""scikit-learn's splitters and splits, as lmfast's folds."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from lmfast.core.numerics import FloatArray, IntArray
from lmfast.data.request import Data


def as_folds(cv: Data, X: Data, y: Data, groups: Data) -> Data:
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


def default_folds(weights: FloatArray | None, count: int) -> Data:
    return "loo" if (count if weights is None else np.count_nonzero(weights)) <= 100 else 10
