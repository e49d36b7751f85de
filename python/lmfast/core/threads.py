"""How many threads a call gets, if it asks for no number."""

import functools
import math
import os
import re
import sys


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
