"""The record of a rolling fit's groups, times and row labels."""

from typing import Any

import numpy as np

from lmfast.core.numerics import AnyArray
from lmfast.data.timeline import Timeline
from lmfast.results.saving.index import read_index, write_index
from lmfast.results.saving.record import Record, are_names, expect, within

_BY_ROW = {"groups": "i", "times": "iufmM", "untimed": "b"}  # with the kinds of their types


def write_timeline(record: Record, timeline: Timeline) -> None:
    labels = timeline.labels
    record.header["timeline"] = {
        "length": int(timeline.length),
        "index": None if labels is None else write_index(record, labels, "row_index"),
        "key_names": list(timeline.key_names),
        "time_name": timeline.time_name,
        "named": list(timeline.named),
    }
    for i, column in enumerate(timeline.key_columns):
        record.put(f"row_key_{i}", column)
    for name in _BY_ROW:
        if (values := getattr(timeline, name)) is not None:
            record.arrays[f"row_{name}"] = values


def read_timeline(record: Record, rows: AnyArray) -> Timeline:
    """``rows`` are those of the members."""
    described: dict[str, Any] = record.field("timeline", dict)
    length, names = described["length"], described["key_names"]
    expect(
        type(length) is int and rows.dtype.kind == "i" and within(rows, 0, length),
        "its keys are not rows of its timeline",
    )
    expect(
        are_names(names) and are_names(described["named"]) and type(described["time_name"]) is str,
        "its timeline's names are not text",
    )
    by_row: dict[str, Any] = {}
    for name, kinds in _BY_ROW.items():
        if f"row_{name}" in record.arrays:
            values = by_row[name] = record.arrays[f"row_{name}"].copy()
            fits = values.shape == (length,) and values.dtype.kind in kinds
            expect(fits, f"'row_{name}' does not match its timeline")
    columns = tuple(np.array(record.get(f"row_key_{i}")) for i in range(len(names)))
    expect(bool(columns) == ("groups" in by_row), "its timeline's groups and keys do not match")
    for column in columns:
        known = within(by_row["groups"], -1, column.size)
        expect(column.shape == (columns[0].size,) and known, "'row_groups' is not places")
    labels = None
    if described["index"] is not None:
        labels = read_index(record, described["index"], length, "row_index")
        expect(len(labels) == length, "its row labels do not match its timeline")
    return Timeline(
        length,
        labels,
        tuple(names),
        columns,
        time_name=described["time_name"],
        named=tuple(described["named"]),
        **by_row,
    )
