"""What the machine offers: threads, memory and a place to show progress."""

import functools
import math
import os
import sys
import time
from typing import Any, Self

from lmfast.errors import TooLargeError

thread_limit: int | None = None  # set through threadpoolctl


@functools.cache
def _container_limit(*names: str) -> float:
    """The number, or ratio of two, in these cgroup files. Infinite if there is no limit."""
    try:
        words = []
        for name in names:
            with open(f"/sys/fs/cgroup/{name}") as file:
                words += file.read().split()
        amount, period = [*map(float, words), 1.0][:2]
    except (OSError, ValueError):
        return math.inf
    return amount / period if amount > 0 else math.inf


def available_threads() -> int:
    first = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if first.isdecimal() and int(first) > 0:
        return int(first)
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quotas = (
        _container_limit("cpu.max"),
        _container_limit("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"),
    )
    return math.ceil(min(cpus, *quotas))


def default_threads() -> int:
    return thread_limit or available_threads()


@functools.cache
def memory_limit() -> float:
    """In bytes. Windows commits memory when it is allocated, so there the allocation refuses."""
    if sys.platform == "win32":
        return math.inf
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(
        physical, _container_limit("memory.max"), _container_limit("memory/memory.limit_in_bytes")
    )


def check_memory(doubles: float, what: str, advice: str = "Use fewer columns.") -> None:
    if 8 * doubles > memory_limit():
        raise TooLargeError(
            f"{what} would need {8e-9 * doubles:,.1f} GB, which is too large for the "
            f"{1e-9 * memory_limit():,.1f} GB of memory here. {advice}"
        )


class Progress:
    """A bar that appears, on terminals and in notebooks, once work has lasted a while."""

    DELAY = 2.0

    def __init__(self, label: str) -> None:
        self._label = label
        self._due = time.monotonic() + self.DELAY
        self._bar: Any = None

    def show(self, done: int, total: int = 0) -> None:
        """``total`` is 0 if it is not known."""
        if self._bar is None:
            if time.monotonic() < self._due:
                return
            from tqdm.auto import tqdm

            self._bar = tqdm(
                desc=self._label, total=total or None, initial=done, leave=False, disable=None
            )
        self._bar.total = total or None
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
