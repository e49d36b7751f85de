"""Lays out a result's arrays, and its members' keys, as the columns of a table."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lmfast.core.numerics import AnyArray, BoolArray
from lmfast.data.keys import Keys
from lmfast.data.rows import Rows
from lmfast.report.table import Table


def _repeated(values: AnyArray, each: int) -> AnyArray:
    """As ``numpy.repeat``, which takes four times as long over objects."""
    return np.broadcast_to(values[:, None], (len(values), each)).flatten()


def stacked(keys: Keys | None, columns: Mapping[str, Any]) -> dict[str, AnyArray]:
    """Columns that broadcast to (members, entries), as a row for each pair, led by the keys."""
    arrays = np.broadcast_arrays(*map(np.asarray, columns.values()))
    flat = {name: np.ravel(array) for name, array in zip(columns, arrays, strict=True)}
    if keys is None:
        return flat
    each = arrays[0].shape[1] if arrays[0].ndim > 1 else 1
    return joined(((name, _repeated(key, each)) for name, key in keys.shown), flat)


def row_table(
    rows: Rows,
    responses: Keys | None,
    columns: dict[str, AnyArray],
    title: str,
    notes: Sequence[str],
    figure: str | None = None,
) -> Table:
    """Outputs for each row, under the rows' pandas index if they have one. With responses they are
    (responses, rows), and are stacked, so that each response's part has the whole index."""
    index = rows.labels
    if responses is not None:
        columns = stacked(responses, {"row": np.arange(rows.count), **columns})
        index = None if index is None else index.take(columns["row"])
    return Table(columns, title, notes, figure, index=index)


def widened(
    keys: Keys | None,
    entries: Iterable[object],
    parts: Mapping[str, AnyArray],
    overall: Mapping[str, Any],
) -> dict[str, AnyArray]:
    """A row for each member: its keys, a column for each entry of each part, and then ``overall``.
    A part's name is a pattern for the entries' names."""
    ours, listing = stacked(keys, overall), list(entries)
    theirs = (
        (pattern.format(entry), np.atleast_2d(values)[:, j])
        for pattern, values in parts.items()
        for j, entry in enumerate(listing)
    )
    return {name: ours[name] for name in ours if name not in overall} | joined(theirs, ours)


def coefficient_table(
    keys: Keys | None,
    names: AnyArray,
    estimable: BoolArray,
    parts: Mapping[str, AnyArray],
    overall: Mapping[str, Any],
    title: str,
    notes: Sequence[str],
) -> Table:
    """As ``widened``, where the first part is coefficients. Those that are not estimable print in
    parentheses."""
    columns = widened(keys, names, parts, overall)
    first = 0 if keys is None else len(keys.shown)
    flags = dict(zip(list(columns)[first:], np.atleast_2d(estimable).T, strict=False))
    if any((~flags[name] & ~np.isnan(columns[name])).any() for name in flags):
        notes = [
            *notes,
            "In parentheses: not estimable, since it depends on which aliased column was left out.",
        ]
    index = None if keys is None else keys.row_labels
    return Table(columns, title, notes, estimable=flags, index=index)


def joined(
    theirs: Iterable[tuple[str, AnyArray]], ours: dict[str, AnyArray]
) -> dict[str, AnyArray]:
    """Users' columns and then ours. One of theirs whose name is taken gains an underscore."""
    renamed = {}
    for name, column in theirs:
        while name in ours or name in renamed:
            name += "_"
        renamed[name] = column
    return renamed | ours
