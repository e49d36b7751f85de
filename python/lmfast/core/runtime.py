"""What the machine offers: threads, memory and a place to show progress."""

import contextlib
import functools
import math
import os
import re
import sys
import time
from typing import Any, Self

from lmfast.core.errors import TooLargeError

# Smaller requests are not worth a system call. If one does fail, that is a MemoryError.
_FEWEST_DOUBLES_CHECKED = 2**17


def _openmp_threads(setting: str | None) -> int | None:
    """The first of a list of positive integers. OpenMP runtimes ignore any other setting."""
    number = r"\s*\+?0*([1-9]\d{0,17})\s*"  # one that fits a C long
    match = setting and re.fullmatch(f"{number}(?:,{number})*", setting, re.ASCII)
    return int(match[1]) if match else None


# OpenMP ignores later changes. Dask relies on that: it sets the variable here for its workers.
_OMP_THREADS = _openmp_threads(os.environ.get("OMP_NUM_THREADS"))

thread_limit: int | None = None  # set through threadpoolctl


@functools.cache
def _cpu_quota() -> float:
    from lmfast.core import cgroups

    return cgroups.cpus()


def available_threads() -> int:
    if _OMP_THREADS is not None:
        return _OMP_THREADS
    if sys.platform != "linux":
        return os.cpu_count() or 1
    return math.ceil(min(len(os.sched_getaffinity(0)), _cpu_quota()))


def default_threads() -> int:
    return thread_limit or available_threads()


@functools.cache
def _total_memory() -> float:
    if sys.platform == "win32":
        import ctypes

        # A MEMORYSTATUSEX starts with its own size, and its second word is the physical memory.
        status = (ctypes.c_uint64 * 8)(64)
        return status[1] if ctypes.windll.kernel32.GlobalMemoryStatusEx(status) else math.inf
    from lmfast.core import cgroups

    return min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), cgroups.memory())


def _mapped(field: bytes) -> int:
    try:
        with open("/proc/self/status", "rb") as status:
            return sum(1024 * int(line.split()[1]) for line in status if line.startswith(field))
    except OSError:  # a sandbox may hide /proc
        return 0


def _room_under_ulimits() -> float:
    """What ``ulimit -v`` and ``-d`` still let this process map. It changes, so it is not cached."""
    room = math.inf
    if sys.platform == "linux":
        import resource

        for kind, field in (resource.RLIMIT_AS, b"VmSize:"), (resource.RLIMIT_DATA, b"VmData:"):
            limit, _ = resource.getrlimit(kind)
            if limit != resource.RLIM_INFINITY:
                room = min(room, max(0, limit - _mapped(field)))
    return room


def memory_limit() -> float:
    """The most bytes that a job could get."""
    return min(_total_memory(), _room_under_ulimits())


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def check_memory(doubles: float, what: str, advice: str = "Use fewer columns.") -> None:
    if doubles < _FEWEST_DOUBLES_CHECKED:
        return
    needed, limit = 8 * float(doubles), memory_limit()
    if needed > limit:
        source = "that this process's ulimit leaves" if limit < _total_memory() else "here"
        raise TooLargeError(
            f"{what} would need {_size(needed)}, which is too large for the "
            f"{_size(limit)} of memory {source}. {advice}"
        )


def affordable_threads(threads: int | None, shared: float, each: float, what: str) -> int | None:
    """No more threads than there is memory for, if the work holds ``shared`` doubles and ``each``
    for every thread. The result does not depend on their number."""
    if each < 1e5:
        return threads
    check_memory(shared + each, what)
    return int(min(threads or default_threads(), max(1, (memory_limit() / 8 - shared) / each)))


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
