"""What results share: they print as tables, and may have a batch axis."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from lmfast.core.frozen import Frozen
from lmfast.core.numerics import AnyArray, IntArray, PerMember
from lmfast.data.design import Design
from lmfast.data.keys import Keys, in_order_of_keys
from lmfast.data.libraries import pandas_index
from lmfast.report.saved import Saved
from lmfast.report.table import Table

# The place of one member, or the places of those of a smaller batch.
Index: TypeAlias = int | IntArray
Selection: TypeAlias = int | np.integer[Any] | slice | Sequence[int] | AnyArray
Label: TypeAlias = tuple[str, ...]  # a member's key in words; empty for any other result


class Result(Saved, Frozen):
    _keys: Keys | None = None

    def table(self) -> Table:
        """Return the result's numbers, as a ``Table``."""
        raise NotImplementedError

    def to_pandas(self) -> Any:
        """Copy the result's ``table()`` into a pandas ``DataFrame``, indexed by what names a row.

        Returns:
            A frame that is indexed by ``term`` if the table has that column, and for a batch by
            the keys before that. ``table().to_pandas()`` keeps them all as columns.
        """
        table = self.table()
        frame, names = table.to_pandas(), self._naming_columns([*table])
        return frame.set_index(names) if names else frame

    def to_polars(self) -> Any:
        """Convert the result's ``table()`` to a Polars ``DataFrame``.

        Returns:
            A frame with all of the table's columns, and null where a number is not defined.
        """
        return self.table().to_polars()

    def to_markdown(self) -> str:
        """Write the result in Markdown, with numbers rounded as they are printed.

        Returns:
            The title, a pipe table with no row left out, and the notes, with names escaped. The
            table has the printout's columns, or for a batch those of ``table()``.
        """
        return self._in_full().to_markdown()

    def to_latex(self, *, label: str | None = None) -> str:
        """Write the result in LaTeX, with numbers rounded as they are printed.

        Args:
            label: A label by which the document can refer to the table, such as ``"tab:wages"``.

        Returns:
            A captioned table with no row left out, and the notes, with names escaped. It has the
            printout's columns, or for a batch those of ``table()``. It needs the package
            booktabs, and with more than 40 rows longtable too.
        """
        return self._in_full().to_latex(label=label)

    def _naming_columns(self, names: list[str]) -> list[str]:
        """Those at the start of its table that say which row is which."""
        keys = 0 if self._keys is None else len(self._keys.shown)
        return names[: names.index("term") + 1 if "term" in names[keys:] else keys]

    def _in_full(self) -> Table:
        """The printout, unless that could pick among the rows."""
        return self._printout() if self._keys is None else self.table()

    def _printout(self) -> Table:
        return self.table()

    def __repr__(self) -> str:
        return repr(self._printout())

    def _repr_html_(self) -> str:
        return self._printout()._repr_html_()


class Batchable(Result):
    """One result, or a batch of them along a leading axis."""

    def _take(self, index: Index) -> Self:
        raise NotImplementedError

    def _batch_keys(self) -> Keys:
        if self._keys is None:
            raise TypeError(f"This is a single {type(self).__name__}, not a batch of them.")
        return self._keys

    @property
    def keys(self) -> Any:
        """The keys that label the members of a batch, as an array; None for a single result.

        A key is a group's value, a response's name or a window's last row. Keys with several parts
        are a structured array, with a field for each part.
        """
        return None if self._keys is None else self._keys.labels

    def get(self, key: object) -> Self:
        """Take one member of a batch by its key. To take one by position, write ``batch[i]``.

        Args:
            key: One of ``keys``. A key with several parts is a tuple, such as ``("IBM", 1950)``.

        Returns:
            The member, as a single result of the batch's type. If no member has that key,
            ``KeyError`` is raised.
        """
        return self._take(self._batch_keys().find(key))

    def __len__(self) -> int:
        return len(self._batch_keys())

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Selection) -> Self:
        if pandas_index(index) is not None and np.asarray(index).dtype == bool:
            index = in_order_of_keys(index, self._batch_keys(), "the mask")
        return self._take(positions(index, len(self)))

    def __contains__(self, key: object) -> bool:
        try:
            return self._batch_keys().find(key) >= 0
        except KeyError:
            return False

    def __iter__(self) -> Iterator[Self]:
        return map(self._take, range(len(self)))


def position(index: Any, count: int) -> int:
    try:
        place = operator.index(index)
    except TypeError:
        raise TypeError(
            f"Index by position, not with {index!r}. For a key, use .get(key)."
        ) from None
    if not -count <= place < count:
        raise IndexError(f"Position {place} is out of range: there are {count}.")
    return place % count


def positions(index: Any, count: int) -> Index:
    """Those that a position, a slice, a mask or a list of positions picks."""
    if isinstance(index, slice):
        return np.arange(*index.indices(count))
    if isinstance(index, tuple) or not (isinstance(index, list) or np.ndim(index)):
        return position(index, count)
    places = np.asarray(index)
    if places.ndim != 1 or (len(places) and places.dtype.kind not in "biu"):
        raise TypeError(
            "Index with a list of positions, or a mask with a flag for each member, not with "
            f"{places.dtype} of shape {places.shape}. For keys, use np.isin(batch.keys, keys)."
        )
    if places.dtype == bool:
        if len(places) != count:
            raise IndexError(
                f"The mask has {len(places):,} flags, but there are {count:,} members."
            )
        return np.flatnonzero(places)
    if len(places):  # refuses any that is out of range
        position(places.min(), count)
        position(places.max(), count)
    places = places.astype(np.int64) % max(count, 1)
    if (repeats := np.bincount(places) > 1).any():
        raise ValueError(
            f"Position {repeats.argmax()} is given more than once, but a batch holds each member "
            "once. To repeat members, index their arrays, as in batch.coef[positions]."
        )
    return places


def design_and_keys(design: Design, keys: Keys, index: Index) -> tuple[Design, Keys | None, Label]:
    """Those of a member, which has a label in place of keys, or of a smaller batch."""
    if isinstance(index, np.ndarray):
        return design, keys.take(index), ()
    return design.of_response(keys.response_of(index)), None, keys.describe(index)


def labelled(subject: str, label: Label, bar: str = "") -> str:
    """For a title. A member's key follows, unless it only repeats the subject."""
    parts = [part for part in label if part != f"response = {subject.partition(' ~ ')[0]}"]
    return f"{subject}{bar} ({', '.join(parts)})" if parts else subject + bar


def counted(value: PerMember) -> PerMember:
    """A count that the core holds as a double."""
    return value.astype(np.int64)
