"""Polars' lazy frames and Arrow's datasets, of which only the columns needed are read."""

import functools
import sys
from collections.abc import Sequence

from lmfast.data.design import Coding
from lmfast.data.read import formulas
from lmfast.data.request import Request
from lmfast.sources.streams import Stream

_CHUNK_VALUES, _FEWEST_ROWS = 2**22, 2**12


def is_lazy(data: object) -> bool:
    kinds = ("polars", "LazyFrame"), ("pyarrow.dataset", "Dataset")
    return any(isinstance(data, getattr(sys.modules.get(home), name, ())) for home, name in kinds)


def needed(request: Request, names: Sequence[str]) -> tuple[list[str], Coding | None]:
    """Those of a frame's columns that a call reads, and the coding if it has a formula."""
    if not isinstance(request.X, str):
        return list(names), None
    aside = request.asked().aside
    coding = formulas().new_coding(request.X, names, aside)
    wanted = {*formulas().columns_read(coding, names), *aside}
    # The error for a column that is not there lists those that are.
    return [name for name in names if name in wanted or not wanted <= set(names)], coding


def stream_of(request: Request) -> Stream:
    data, is_polars = request.data, hasattr(request.data, "collect_schema")
    names = data.collect_schema().names() if is_polars else data.schema.names
    columns, coding = needed(request, names)
    rows = max(_FEWEST_ROWS, _CHUNK_VALUES // max(len(columns), 4))
    if is_polars:  # which would take some names for patterns
        chosen = data.select(sys.modules["polars"].nth([*map(names.index, columns)]))
        start = functools.partial(chosen.collect_batches, chunk_size=rows)
    else:
        ahead = {"batch_readahead": 1, "fragment_readahead": 1}
        start = functools.partial(data.to_batches, columns=columns, batch_size=rows, **ahead)
    return Stream(request, start, once=False, coding=coding)
