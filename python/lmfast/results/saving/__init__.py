"""Files and pickles. Both hold a result's versioned record, which docs/format.md specifies.

The other modules are imported on first use, since json and zipfile would slow ``import lmfast``.
"""

from typing import Any

from lmfast.report.saved import WAYS, File
from lmfast.results.saving.old_names import forward_old_names


def _save(result: object, file: File) -> None:
    from lmfast.results.saving import archive, kinds

    archive.write(file, kinds.whole_record(result))


def _reduce(result: object) -> tuple[Any, ...]:
    from lmfast.results.saving import kinds

    record, base = kinds.own_record(result)
    return _unpickle, (record.header, record.arrays, base)


def load(file: File) -> Any:
    """Read a result that its ``save`` method wrote, in this release of lmfast or an earlier one.

    The file holds no code, and loading it runs none. A file that is damaged, is not lmfast's or has
    a newer format raises ``ValueError``. One that would not fit in memory raises ``TooLargeError``.

    Args:
        file: A path, or a binary file that is open for reading.

    Returns:
        The whole result, with the type that it had: a ``Fit``, ``ModelPath``, ``Model``,
        ``SufficientStats``, ``Predictor`` and so on.

    Examples:
        >>> import pathlib, tempfile
        >>> import lmfast
        >>> fit = lmfast.ols([1, 2, 3, 4, 5], [3.1, 4.9, 7.2, 8.8, 11.0])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     file = pathlib.Path(folder, "fit.npz")
        ...     fit.save(file)
        ...     loaded = lmfast.load(file)
        >>> loaded.coef.round(2).tolist()
        [1.09, 1.97]
    """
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
