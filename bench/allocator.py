"""Keeps page faults out of the CPU timings."""

import ctypes
import platform

# From glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4
NEVER = -1


def keep_freed_memory() -> bool:
    """Makes glibc reuse what is freed, and says whether it will.

    Left alone, it hands large blocks back to the system, depending on what ran before. Eager
    PyTorch then faults in every temporary anew and looks several times slower than it is.
    """
    if not _is_glibc():
        return False
    mallopt = ctypes.CDLL(None).mallopt
    return bool(mallopt(M_MMAP_MAX, 0) and mallopt(M_TRIM_THRESHOLD, NEVER))


def release_freed_memory() -> bool:
    """Hands what is free back to the system once, and says whether it could."""
    if _is_glibc():
        ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))
    return _is_glibc()


def _is_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"
