"""The records of results that are no more than their numbers."""

from typing import Any

import numpy as np

from lmfast.report.layout import is_side_by_side
from lmfast.report.table import Table
from lmfast.results.estimates import Estimates
from lmfast.results.ftest import FTest
from lmfast.results.risk import FIT_PARTS, Risk
from lmfast.results.saving.index import read_index, write_index
from lmfast.results.saving.record import Record, are_names, expect, is_list_of
from lmfast.results.saving.statistics import read_keys, write_keys

_ESTIMATES = "names", "coef", "stderr", "df", "nobs", "status"
_OF_HITS = "column", "response"
_TEST = "fvalue", "df_num", "df_den", "ss"
_RISK = (
    *("names", "size", "penalty", "coef_variance", "coef_bias"),
    *("mse_se", "fit_mse", "expected_rss"),
)


def _write(record: Record, result: object, names: tuple[str, ...], title: str, notes: Any) -> None:
    record.header |= {"title": title, "notes": list(notes)}
    for name in names:
        record.put(name, getattr(result, name))


def _read(record: Record, names: tuple[str, ...]) -> tuple[dict[str, Any], str, list[str]]:
    expect(is_list_of(str, record.header["notes"]), "its notes are not text")
    fields = {name: record.get(name) for name in names}
    return fields, record.field("title", str), record.header["notes"]


def _checked(record: Record, result: Any) -> Any:
    """Its arrays agree if they make a table."""
    if not record.pickled:
        shapes = {column.shape for column in result.table().values()}
        expect(len(shapes) <= 1 and all(map(len, shapes)), "its columns differ in length")
    return result


def write_estimates(record: Record, estimates: Estimates) -> None:
    places = tuple(name for name in _OF_HITS if getattr(estimates, name) is not None)
    _write(record, estimates, _ESTIMATES + places, estimates._title, estimates._notes)
    record.header["n_tests"] = None if estimates.n_tests is None else int(estimates.n_tests)
    if estimates.terms is not None:
        record.header["terms"] = list(estimates.terms)
    write_keys(record, estimates._keys)


def read_estimates(record: Record, base: None) -> Any:
    of_hits = tuple(name for name in _OF_HITS if name in record.arrays)
    fields, title, notes = _read(record, _ESTIMATES + of_hits)
    for name in of_hits:
        places = fields[name]
        are_places = places.dtype.kind in "iu" and (places >= 0).all()
        expect(are_places and places.shape == fields["coef"].shape, f"{name!r} is not places")
    n_tests = fields["n_tests"] = record.header.get("n_tests")
    expect(n_tests is None or (type(n_tests) is int and n_tests >= 0), "'n_tests' is not a count")
    if "terms" in record.header:
        expect(is_list_of(str, record.header["terms"]), "'terms' is not text")
        fields["terms"] = tuple(record.header["terms"])
    estimates = Estimates(read_keys(record), title, notes, **fields)
    return _checked(record, estimates)


def write_test(record: Record, test: FTest) -> None:
    _write(record, test, _TEST, "", test._notes)
    write_keys(record, test._keys)


def read_test(record: Record, base: None) -> Any:
    fields, _, notes = _read(record, _TEST)
    return _checked(record, FTest(**fields, keys=read_keys(record), notes=notes))


def write_risk(record: Record, risk: Risk) -> None:
    _write(record, risk, _RISK + FIT_PARTS, risk._title, [risk._note])


def read_risk(record: Record, base: None) -> Any:
    fields, title, (note,) = _read(record, _RISK + FIT_PARTS)
    shapes = {fields[name].shape for name in ("fit_mse", *FIT_PARTS)}
    expect(len(shapes) == 1, "its columns differ in length")
    return _checked(record, Risk(fields, title, note))


def write_table(record: Record, table: Table) -> None:
    _write(record, table, (), table.title, table.notes)
    record.header |= {"columns": [*table], "figure": table._figure, "flagged": [*table._estimable]}
    if table._statistic is not None:
        record.header["statistic"] = table._statistic
    if table._footer is not None:
        record.header["footer"] = [[label, *words] for label, words in table._footer.items()]
    if table.index is not None:
        record.header["index"] = write_index(record, table.index)
    for i, (name, column) in enumerate(table.items()):
        record.put(f"column_{i}", column)
        if name in table._estimable:
            record.put(f"estimable_{i}", table._estimable[name])


def read_table(record: Record, base: None) -> Any:
    (_, title, notes), names = _read(record, ()), record.header["columns"]
    expect(record.pickled or are_names(names), "its columns lack distinct names")
    flagged = set(record.field("flagged", list))
    columns = {name: record.get(f"column_{i}") for i, name in enumerate(names)}
    flags = {name: record.get(f"estimable_{i}") for i, name in enumerate(names) if name in flagged}
    figure = record.field("figure", str | None)
    statistic = record.header.get("statistic")
    expect(statistic is None or statistic in names, "'statistic' is not one of its columns")
    index = None
    if "index" in record.header:
        count = np.size(next(iter(columns.values()), ()))
        index = read_index(record, record.field("index", dict), count)
        expect(len(index) == count, "its row labels and its columns differ in length")
    footer = _read_footer(record, columns) if "footer" in record.header else None
    return _checked(record, Table(columns, title, notes, figure, flags, statistic, index, footer))


def _read_footer(record: Record, columns: dict[str, Any]) -> dict[str, list[str]]:
    rows, names = record.field("footer", list), [*columns]
    expect(
        names[:2] == ["term", "statistic"]
        and names[2:]
        and is_side_by_side(columns["statistic"].tolist())
        and all(columns[name].dtype == float for name in names[2:])
        and all(is_list_of(str, row) and len(row) == len(names) - 1 for row in rows),
        "it is not laid out as a comparison of fits",
    )
    return {label: words for label, *words in rows}
