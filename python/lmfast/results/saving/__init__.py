"""Files and pickles. Both hold a result's versioned record, which docs/format.md specifies.

The other modules are imported on first use, since json and zipfile would slow ``import lmfast``.
"""

from typing import Any

from lmfast.report.saved import WAYS, File
from lmfast.results.saving.release_0_1 import forward_old_names


def _save(result: object, file: File) -> None:
    from lmfast.results.saving import archive, kinds

    archive.write(file, kinds.whole_record(result))


def _reduce(result: object) -> tuple[Any, ...]:
    from lmfast.results.saving import kinds

    record, base = kinds.own_record(result)
    return _unpickle, (record.header, record.arrays, base)


def load(file: File) -> Any:
    """The result that ``save`` wrote, in this release or an earlier one, with the same type."""
    from lmfast.results.saving import archive, kinds

    return archive.read(file, kinds.from_whole_record)


def _unpickle(header: dict[str, Any], arrays: dict[str, Any], base: object) -> Any:
    from lmfast.results.saving import kinds, record

    record.check_version(header["version"], "The pickle")
    return kinds.from_own_record(record.Record(header, arrays, pickled=True), base)


# Pickles name this function and no other part of lmfast, so it must stay at the top.
_unpickle.__module__ = "lmfast"
WAYS.update(save=_save, reduce=_reduce)
forward_old_names()
