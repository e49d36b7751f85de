"""Picks the source for a request."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from lmfast.data.absorbed import Crossed, as_labels, listed_factors
from lmfast.data.frames import is_frame
from lmfast.data.libraries import is_dask, is_lazy
from lmfast.data.read import formulas, read
from lmfast.data.request import Request
from lmfast.data.rows import Rows
from lmfast.sources.absorbing import Absorbing
from lmfast.sources.lazy import stream_of
from lmfast.sources.partitions import Partitions
from lmfast.sources.source import InMemory, Source, Summarised
from lmfast.sources.streams import Stream
from lmfast.sources.summary import Summary


def _opener(request: Request) -> Callable[[Request], Source]:
    """Goes by the data's type alone."""
    data = request.data
    if type(data) is np.ndarray:
        return InMemory
    if isinstance(data, Summary):
        return Summarised
    if is_dask(data):
        return Partitions
    if not isinstance(request.y, str | None):
        return InMemory
    if is_lazy(data):
        return stream_of
    if is_frame(data) or isinstance(data, Mapping | np.ndarray | str):
        return InMemory
    return Stream if callable(data) or isinstance(data, Iterable) else InMemory


def open_source(request: Request) -> Source:
    request = _with_factors(request)
    source = _opener(request)(request)
    return Absorbing(source) if request.absorb else source


def _with_factors(request: Request) -> Request:
    """With the factors to absorb, if there are any, taken from the formula or the options."""
    X, absorb = request.X, request.options.get("absorb")
    factors: list[Crossed] = []
    if isinstance(X, str) and "|" in X:
        X, named = formulas().split_absorbed(X)
        factors += named
    if absorb is not None:
        factors += listed_factors(absorb, request.has_column)
    elif not factors:
        return request
    wanted, labels = as_labels(factors)
    options = {**request.options, "absorb": None}
    return request._replace(
        X=X, options=options, absorb=wanted, labels={**labels, **request.labels}
    )


def read_in_memory(request: Request, need: str) -> Rows:
    if _with_factors(request).absorb:
        raise ValueError(f"{need} cannot absorb factors. Put them among the terms or covariates.")
    if _opener(request) is not InMemory:
        raise ValueError(
            f"{need} needs the rows themselves, all at once. Pass arrays or a frame in memory."
        )
    return read(request)
