"""Copies of the caller's values, which later changes to the originals cannot reach."""

import copy
import functools
import io
import pickle
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import pandas as pd

from lmfast.core.errors import FormulaError
from lmfast.data.coding import Captured, Imported
from lmfast.data.frames import as_frame
from lmfast.data.series import as_series

_LIBRARIES_OF_DATA = "builtins", "datetime", "decimal", "numpy", "pandas"


class _Copier(cloudpickle.Pickler):  # type: ignore[misc]
    """Takes the functions of the caller's module by value, with the globals that they read."""

    def __init__(self, file: io.BytesIO, home: dict[str, Any]) -> None:
        super().__init__(file)
        self.home = home

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type):
            if (reduced := super().reducer_override(value)) is NotImplemented or len(reduced) == 2:
                return reduced
            # With its tracking id, loading the copy would overwrite the original's attributes.
            make, (*arguments, _, extra), *state = reduced
            return make, (*arguments, None, extra), *state
        if isinstance(value, FunctionType) and value.__globals__ is self.home:
            twin = FunctionType(value.__code__, self.home, None, None, value.__closure__)
            twin.__defaults__, twin.__kwdefaults__ = value.__defaults__, value.__kwdefaults__
            twin.__dict__, value = value.__dict__, twin  # which cannot be found by its name
        elif isinstance(value, functools._lru_cache_wrapper):
            return functools.cache, (value.__wrapped__,)
        return super().reducer_override(value)


def _is_data(value: Any) -> bool:
    if type(value) in (list, tuple, set, frozenset, dict):
        return all(map(_is_data, value.items() if isinstance(value, dict) else value))
    return not callable(value) and type(value).__module__.split(".")[0] in _LIBRARIES_OF_DATA


def snapshot(name: str, value: Any, home: dict[str, Any]) -> Any:
    """``home`` is the caller's globals."""
    if isinstance(value, ModuleType):
        return Imported(value.__name__)
    if isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):
        return list(value)
    if as_series(value) is not None or as_frame(value, name) is not None:
        raise FormulaError(
            f"The formula uses {name!r}, a frame or series from outside its data. "
            "Make it a column of the data, or compute the number that you need beforehand."
        )
    try:
        if _is_data(value):
            return copy.deepcopy(value)
        _Copier(file := io.BytesIO(), home).dump(value)
    except (TypeError, ValueError, RecursionError, pickle.PicklingError):  # it holds a lock, say
        return value
    return Captured(file.getvalue())
