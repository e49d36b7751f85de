"""How much memory there is, and the refusal of work that needs more."""

import functools
import math
import os
import sys

from lmfast.core.errors import TooLargeError
from lmfast.core.threads import default_threads

# Smaller requests are not worth a system call. If one does fail, that is a MemoryError.
_FEWEST_DOUBLES_CHECKED = 2**17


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
