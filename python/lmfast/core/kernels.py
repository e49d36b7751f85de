"""Starts the C core: picks its kernels, and lets threadpoolctl find it."""

import os
from typing import TypedDict

import threadpoolctl

from lmfast.core import _lmcore, threads
from lmfast.core.errors import check_choice

__version__ = _lmcore.VERSION

_kernel = os.environ.get("LMFAST_KERNEL") or _lmcore.kernels()[-1]
check_choice("On this CPU, LMFAST_KERNEL", _kernel, _lmcore.kernels())
_lmcore.use_kernel(_kernel)


class Info(TypedDict):
    version: str
    kernel: str
    kernels: list[str]
    threads: int


def info() -> Info:
    """Report lmfast's version, and how it will use this machine.

    A kernel is the version of the inner loops for one instruction set, such as ``"avx2"``. lmfast
    uses the fastest that the CPU can run. To force another, set the environment variable
    ``LMFAST_KERNEL`` before you import lmfast.

    Returns:
        A dict of the ``version``, the ``kernel`` in use, the ``kernels`` that this CPU can run, and
        the default number of ``threads``.

    Examples:
        >>> import lmfast
        >>> about = lmfast.info()
        >>> sorted(about)
        ['kernel', 'kernels', 'threads', 'version']
        >>> about["kernel"] in about["kernels"]
        True
    """
    return {
        "version": __version__,
        "kernel": _kernel,
        "kernels": _lmcore.kernels(),
        "threads": threads.default_threads(),
    }


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = internal_api = "lmfast"
    filename_prefixes = ("_lmcore",)
    check_symbols = ("PyInit__lmcore",)

    def get_num_threads(self) -> int:
        return threads.default_threads()

    def set_num_threads(self, num_threads: int) -> None:
        # Restoring the default must leave no limit behind.
        threads.thread_limit = (
            None if num_threads == threads.available_threads() else max(1, num_threads)
        )

    def get_version(self) -> str:
        return __version__


threadpoolctl.register(_Controller)
