"""The process's allocators, set up so that the load can use the memory that reading and staging have freed."""

import ctypes
import os
import platform

_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """By default Arrow and glibc give each thread a heap, and each heap keeps tens of megabytes that are free.

    Call this before Arrow is imported and before any thread starts. It affects the whole process.
    """
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def release_memory() -> None:
    """Give free memory back to the system, as DuckDB has an allocator of its own and could not reuse it."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
