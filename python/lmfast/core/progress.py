"""Progress bars."""

import contextlib
import functools
import math
import sys
import time
from typing import Any, Self


@functools.cache
def _bar_type() -> Any:
    from tqdm.auto import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        def refresh(self, nolock: bool = False, lock_args: Any = None) -> None:
            # tqdm's own keeps its lock after an error or Ctrl-C, and then a bar in another thread
            # waits for ever.
            with self.get_lock(), contextlib.suppress(Exception):  # type: ignore[no-untyped-call]
                super().refresh(nolock=True)

        def close(self) -> None:
            # Also called by __del__, perhaps on a bar whose __init__ failed.
            with contextlib.suppress(Exception):
                super().close()

    return Bar


class Progress:
    """A bar that appears, on terminals and in notebooks, once work has lasted a while.

    The work matters more than the bar, so whatever goes wrong in drawing it is ignored.
    """

    DELAY = 2.0

    def __init__(self, label: str) -> None:
        self._label = label
        self._due = time.monotonic() + self.DELAY
        self._bar: Any = None

    def show(self, done: int, total: int = 0) -> None:
        """``total`` is 0 if it is not known."""
        # tqdm would take a stream that lacks isatty, such as a logger's, for a terminal.
        if time.monotonic() < self._due or not hasattr(sys.stderr, "isatty"):
            return
        try:
            if self._bar is None:
                self._bar = _bar_type()(
                    desc=self._label, total=total or None, initial=done, leave=False, disable=None
                )
            self._bar.total = total or None
            self._bar.update(done - self._bar.n)
        except Exception:
            self._due = math.inf

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
