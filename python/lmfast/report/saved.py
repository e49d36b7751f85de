"""What lets a table, and every result above it, be saved and pickled."""

import os
from collections.abc import Callable
from typing import IO, Any

File = str | os.PathLike[str] | IO[bytes]

# How is filled in by lmfast.results.saving, which knows every kind of result.
WAYS: dict[str, Callable[..., Any]] = {}


class Saved:
    def save(self, file: File) -> None:
        """Write the whole result to a file, which ``lmfast.load`` reads back.

        The file is a NumPy ``.npz`` archive with no pickle in it, and later releases can open it.
        It cannot hold keys that are tuples, or your own functions that a formula calls. A result
        that is saved without such a function cannot predict. Pickle the result to keep either.

        Args:
            file: A path, or a binary file that is open for writing. No suffix is added to a path.
                An existing file is replaced only once the new one is complete.
        """
        WAYS["save"](self, file)

    def __reduce__(self) -> Any:
        return WAYS["reduce"](self)
