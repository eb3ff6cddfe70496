"""Control of glibc's allocator. Other allocators release large blocks by themselves."""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

MMAP_THRESHOLD_BYTES = 4 * 2**20
# A smaller allocation is not worth the few milliseconds that `trim_heap` takes.
MIN_TRIM_BYTES = 8 * 2**20
# Enough for the arrays of all the small images in one worker task.
_TOP_PAD_BYTES = 32 * 2**20
# The total exceeds what a large decode frees, so the blocks reach the top of the heap.
_FILLER_BLOCK_COUNT, _FILLER_BLOCK_BYTES = 384, 2**20
# Parameters of `mallopt`.
_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3

_thread_state = threading.local()


def trim_heap() -> None:
    """Release freed memory to the operating system. This changes no allocator setting.

    `malloc_trim` skips the free space at the top of this thread's heap, which can be 64 MB. So
    that space is allocated, without being written to, and all but the last block is freed first.
    """
    if glibc := _load_glibc():
        blocks = [glibc.malloc(_FILLER_BLOCK_BYTES) for _ in range(_FILLER_BLOCK_COUNT)]
        last_block = blocks.pop()
        for block in blocks:
            glibc.free(block)
        glibc.malloc_trim(0)
        glibc.free(last_block)


def request_trim(blob: object) -> None:
    """If `blob` is large, make this thread's `defer_trim` block call `trim_heap` on exit."""
    if isinstance(blob, bytes) and len(blob) > MIN_TRIM_BYTES:
        _thread_state.needs_trim = True


@contextmanager
def defer_trim() -> Iterator[None]:
    """Wrap SQL statements, because a function's arguments are freed only after it returns."""
    try:
        yield
    finally:
        if vars(_thread_state).pop("needs_trim", False):
            trim_heap()


def tune_worker_allocator() -> None:
    """Retain some freed memory, to avoid page faults for each image. Only for worker processes."""
    if glibc := _load_glibc():
        glibc.mallopt(_M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
        glibc.mallopt(_M_TOP_PAD, _TOP_PAD_BYTES)


@cache
def _load_glibc() -> ctypes.CDLL | None:
    if platform.libc_ver()[0] != "glibc":
        return None
    glibc = ctypes.PyDLL(None)  # Unlike CDLL, it does not release the GIL on each call.
    glibc.malloc.argtypes, glibc.malloc.restype = [ctypes.c_size_t], ctypes.c_void_p
    glibc.free.argtypes = [ctypes.c_void_p]
    return glibc
