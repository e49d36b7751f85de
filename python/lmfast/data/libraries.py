"""Tells which library an object comes from, without importing any."""

import sys
from typing import Any

import numpy as np

# What is certainly no frame or series, which spares importing narwhals.
PLAIN_TYPES = np.ndarray, list, tuple, range, str, int, float, type(None)


def is_instance(values: object, module: str, name: str) -> bool:
    return isinstance(values, getattr(sys.modules.get(module), name, ()))


def is_pandas(values: object) -> bool:
    """Whether it is a frame or a series of pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(values, (pandas.DataFrame, pandas.Series))


def pandas_index(values: Any) -> Any:
    return values.index if not isinstance(values, PLAIN_TYPES) and is_pandas(values) else None


def is_dask(values: object) -> bool:
    """xarray's types have a graph too, though they need not use Dask."""
    return hasattr(type(values), "__dask_graph__") and type(values).__module__.startswith("dask")


def is_lazy(data: object) -> bool:
    """Whether it is a query of Polars or a dataset of Arrow."""
    is_polars = is_instance(data, "polars", "LazyFrame")
    return is_polars or is_instance(data, "pyarrow.dataset", "Dataset")
