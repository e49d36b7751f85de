"""What lets a table, and every result above it, be saved and pickled."""

import os
from collections.abc import Callable
from typing import IO, Any

File = str | os.PathLike[str] | IO[bytes]

# How is filled in by lmfast.results.saving, which knows every kind of result.
WAYS: dict[str, Callable[..., Any]] = {}


class Saved:
    def save(self, file: File) -> None:
        """Write a versioned ``.npz`` file, with no pickle in it, for ``lmfast.load``.

        A path is used as given, and is replaced only once the new file is whole.
        """
        WAYS["save"](self, file)

    def __reduce__(self) -> Any:
        return WAYS["reduce"](self)
