"""Keeps a server's memory close to what it is using, where the C library is glibc.

Left alone, glibc keeps freed blocks of up to 32 MiB, apart for each thread. A large item passes through several
threads, so the copies that each made for a moment would all count at once.
"""

import ctypes
import platform

from handoff_service.core.limits import MIB

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGE_BYTES = 2 * MIB


def return_large_blocks() -> None:
    """From here on, a large block goes back to the system once it is freed."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_BYTES)


def return_buffers(received: int) -> None:
    """Give back the small blocks in which gRPC has `received` that many bytes, if they are worth the time."""
    if _GLIBC and received > 2 * _LARGE_BYTES:
        _GLIBC.malloc_trim(0)
