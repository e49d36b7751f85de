"""Polars' lazy frames and Arrow's datasets, of which only the columns needed are read."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from lmfast.data.coding import Coding
from lmfast.data.read import formulas
from lmfast.data.request import Request
from lmfast.sources.streams import Stream

_CHUNK_VALUES, _FEWEST_ROWS = 2**22, 2**12
_CHUNKS_KEPT = 2


def needed(request: Request, names: Sequence[str]) -> tuple[list[str], Coding | None]:
    """Those of a frame's columns that a call reads, and the coding if it has a formula."""
    if not isinstance(request.X, str):
        return list(names), None
    aside = request.reserved
    known = None if request.chosen is None else request.chosen.whole.coding
    coding = known or formulas().new_coding(request.X, names, aside)
    wanted = {*formulas().columns_read(coding, names), *aside}
    # The error for a column that is not there lists those that are.
    return [name for name in names if name in wanted or not wanted <= set(names)], coding


def _frames(query: Any, rows: int) -> Iterator[Any]:
    """In one piece each: picking a group's rows from several pieces is many times slower."""
    return (frame.rechunk() for frame in query.collect_batches(chunk_size=rows))


def _tables(dataset: Any, columns: list[str], rows: int) -> Iterator[Any]:
    """Arrow reads some thirty batches ahead, so it is asked for small ones, which are joined."""
    table_of, batches, count = sys.modules["pyarrow"].Table.from_batches, [], 0
    for batch in dataset.to_batches(columns=columns, batch_size=rows // 8, fragment_readahead=1):
        batches.append(batch)
        if (count := count + len(batch)) >= rows:
            yield table_of(batches).combine_chunks()
            batches, count = [], 0
    if batches:
        yield table_of(batches).combine_chunks()


def _keeping_few(start: Callable[[], Iterable[Any]]) -> Callable[[], Iterator[Any]]:
    """Data of very few chunks are read once, for all the passes."""
    whole: list[Any] = []

    def chunks() -> Iterator[Any]:
        kept: list[Any] = []
        for count, chunk in enumerate(whole or start(), 1):
            kept = [*kept, chunk] if count <= _CHUNKS_KEPT else []
            yield chunk
        whole[:] = kept

    return chunks


def stream_of(request: Request) -> Stream:
    data, is_polars = request.data, hasattr(request.data, "collect_schema")
    names = data.collect_schema().names() if is_polars else data.schema.names
    columns, coding = needed(request, names)
    rows = max(_FEWEST_ROWS, _CHUNK_VALUES // max(len(columns), 4))
    if is_polars:  # which would take some names for patterns
        chosen = data.select(sys.modules["polars"].nth([*map(names.index, columns)]))
        start = functools.partial(_frames, chosen, rows)
    else:
        start = functools.partial(_tables, data, columns, rows)
    return Stream(request.with_data(_keeping_few(start)), coding)
