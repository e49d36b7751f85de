"""Which record each kind of result has.

A fit or a path rests on statistics, and a model on a path. A file holds the whole chain in one
record. A pickle has one for each link, so that results which share a base store it once.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from lmfast.results.saving import fits, paths, statistics, tables
from lmfast.results.saving.record import VERSION, Record, expect


class _Kind(NamedTuple):
    write: Callable[[Record, Any], None]
    read: Callable[[Record, Any], Any]
    base: str | None = None
    held_as: str = ""


_STATISTICS = "lmfast.SufficientStats"
_KINDS = {
    _STATISTICS: _Kind(statistics.write_statistics, statistics.read_statistics),
    "lmfast.Fit": _Kind(fits.write_fit, fits.read_fit, _STATISTICS, "_stats"),
    "lmfast.ModelPath": _Kind(paths.write_path, paths.read_path, _STATISTICS, "_stats"),
    "lmfast.Model": _Kind(paths.write_model, paths.read_model, "lmfast.ModelPath", "_path"),
    "lmfast.Predictor": _Kind(fits.write_predictor, fits.read_predictor),
    "lmfast.Estimates": _Kind(tables.write_estimates, tables.read_estimates),
    "lmfast.FTest": _Kind(tables.write_test, tables.read_test),
    "lmfast.Risk": _Kind(tables.write_risk, tables.read_risk),
    "lmfast.Table": _Kind(tables.write_table, tables.read_table),
}


def _format_of(result: object) -> str:
    names = (f"lmfast.{kind.__name__}" for kind in type(result).__mro__)
    return next(name for name in names if name in _KINDS)


def _add(record: Record, result: object) -> object:
    """Writes a result's own part, and returns its base."""
    name = _format_of(result)
    record.header.setdefault("format", name)
    _KINDS[name].write(record, result)
    return getattr(result, _KINDS[name].held_as, None)


def own_record(result: object) -> tuple[Record, object]:
    record = Record({"version": VERSION}, {}, pickled=True)
    return record, _add(record, result)


def whole_record(result: object) -> Record:
    record = Record({"version": VERSION}, {}, pickled=False)
    while result is not None:
        result = _add(record, result)
    return record


def from_own_record(record: Record, base: object) -> Any:
    return _KINDS[record.header["format"]].read(record, base)


def from_whole_record(record: Record, name: str | None = None) -> Any:
    name = name or record.header["format"]
    expect(name in _KINDS, f"{name!r} is not a kind of result")
    kind = _KINDS[name]
    return kind.read(record, kind.base and from_whole_record(record, kind.base))
