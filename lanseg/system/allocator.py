"""Tunes the C allocator. It changes the whole process, so the commands call it and the library does not."""

from __future__ import annotations

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """glibc gives each freed activation back to the system, and faulting it in again slows a small network."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # The most that it allows.
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)
