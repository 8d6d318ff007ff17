"""Keeps a server's memory close to what it is using."""

import ctypes
import platform

from handoff_service.core.limits import MIB

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def return_large_blocks() -> None:
    """Have glibc give a large block back once it is freed.

    Left alone it keeps blocks of up to 32 MiB, apart for each thread. A large item passes through several threads, so
    the copies that each made for a moment would all count at once.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2 * MIB)
        mallopt(_M_TRIM_THRESHOLD, 4 * MIB)
