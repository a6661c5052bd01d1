"""Tuning the C library's allocator for a process whose tensors are on the CPU."""

import ctypes
import platform

_M_TRIM_THRESHOLD = -1
_M_TOP_PAD = -2
_M_MMAP_THRESHOLD = -3
_THREAD_HEAP_BYTES = 64 << 20


def keep_freed_memory() -> None:
    """Have glibc keep the memory of freed tensors for the next ones.

    By default it gives that memory back at once, and the page faults of taking it again cost over half a second a GB.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _THREAD_HEAP_BYTES // 2)  # The most that it allows.
        mallopt(_M_TOP_PAD, _THREAD_HEAP_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
