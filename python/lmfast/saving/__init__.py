"""Files and pickles. Both hold a result's versioned record, which docs/format.md specifies.

The other modules are imported on first use, since json and zipfile would slow ``import lmfast``.
"""

import os
from typing import IO, Any

File = str | os.PathLike[str] | IO[bytes]


class Saved:
    def save(self, file: File) -> None:
        """Write a versioned ``.npz`` file, with no pickle in it, for ``lmfast.load``.

        A path is used as given, and is replaced only once the new file is whole.
        """
        from lmfast.saving import archive, kinds

        archive.write(file, kinds.whole_record(self))

    def __reduce__(self) -> tuple[Any, ...]:
        from lmfast.saving import kinds

        record, base = kinds.own_record(self)
        return _unpickle, (record.header, record.arrays, base)


def load(file: File) -> Any:
    """The result that ``save`` wrote, in this release or an earlier one, with the same type."""
    from lmfast.saving import archive, kinds

    return archive.read(file, kinds.from_whole_record)


def _unpickle(header: dict[str, Any], arrays: dict[str, Any], base: object) -> Any:
    from lmfast.saving import kinds, record

    record.check_version(header["version"], "The pickle")
    return kinds.from_own_record(record.Record(header, arrays, pickled=True), base)


# Pickles name this function and no other part of lmfast, so it must stay at the top.
_unpickle.__module__ = "lmfast"
