"""The process-wide memory budget for decoding.

Two small images and one large image are decoded at a time, so a small image never waits for a
large one. A reader reserves memory before it allocates. Every decode starts in a small slot, and
restarts in the large slot if its reservations exceed `SMALL_IMAGE_BYTES`.

No wait may depend on one particular thread. A SQL function holds its connection's mutex while it
waits for a slot, and a slot's holder blocks on that mutex if its garbage collection finalizes one
of the connection's cursors. Only one thread collects at a time, so a second slot breaks the cycle.
"""

import gc
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from queue import SimpleQueue

from ..errors import ColorhistError, TooLargeError
from .allocator import MIN_TRIM_BYTES, trim_heap

# The limit for an upload or an argument of a SQL function.
DEFAULT_MAX_MEGAPIXELS = 64
# The limit for the images that a command reads.
COMMAND_MAX_MEGAPIXELS = 300
MAX_SIDE_PIXELS = 100_000
# Sized for a small host that runs Datasette, two small decodes and one large decode.
SMALL_IMAGE_BYTES = 16e6
LARGE_IMAGE_BYTES = 260e6
TYPICAL_BLOB_BYTES = 20e6
# Added to the limit for each megapixel above the default. It covers the costliest format.
BYTES_PER_EXTRA_MEGAPIXEL = 32e6
# SQLite and Python each hold a blob, on each of the three SQL threads that Datasette starts.
_BLOB_COPY_COUNT = 6
# The fallback slot opens when a large decode is presumed to be blocked: after the first time if the
# process is idle, and otherwise after the second. On a loaded host a decode can be merely slow.
STALL_TIMEOUT_SECONDS = 20.0
_BUSY_STALL_TIMEOUT_SECONDS = 120.0
# A process is idle if it uses less CPU time than this in one poll.
_IDLE_CPU_SECONDS = 0.01
_POLL_SECONDS = 0.5

# A queue of tokens, because `threading.Semaphore` runs Python code while it holds its own lock.
_small_slots: SimpleQueue[None] = SimpleQueue()
_small_slots.put(None)
_small_slots.put(None)
_large_slot, _fallback_slot = threading.Lock(), threading.Lock()
_large_start_time = 0.0
_may_wait = ContextVar("may_wait", default=True)


class LargeImageError(Exception):
    """The image is within the limits, but must be decoded in the large slot."""


@dataclass
class Reservation:
    """The memory that one decode attempt has reserved, in bytes."""

    max_megapixels: float
    # The length of the file, if the caller holds it in memory.
    blob_bytes: int
    is_large: bool
    pixel_bytes: float = 0
    other_bytes: float = 0

    def check_sides(self, size: tuple[int, int]) -> None:
        if max(size) > MAX_SIDE_PIXELS:
            raise TooLargeError(
                f"the image is {size[0]:,} x {size[1]:,} pixels, "
                f"and the limit is {MAX_SIDE_PIXELS:,} a side"
            )

    def reserve_pixels(self, size: tuple[int, int], bytes_per_pixel: float) -> None:
        """Reserve memory for a pixel buffer of `size`, replacing any earlier such reservation."""
        self.check_sides(size)
        if size[0] * size[1] > self.max_megapixels * 1e6:
            raise TooLargeError(
                f"decoding the image takes {size[0]:,} x {size[1]:,} pixels, "
                f"and the limit is {self.max_megapixels:g} megapixels"
            )
        self.pixel_bytes = size[0] * size[1] * bytes_per_pixel
        self.check()

    def reserve_bytes(self, byte_count: float) -> None:
        """Reserve `byte_count` more bytes, such as for a copy of the file."""
        self.other_bytes += byte_count
        self.check()

    def check(self, temporary_bytes: float = 0) -> None:
        """Raise unless the reservations plus `temporary_bytes` fit this attempt's slot."""
        required_bytes = self.pixel_bytes + self.other_bytes + temporary_bytes
        if required_bytes <= SMALL_IMAGE_BYTES:
            return
        required_bytes += _BLOB_COPY_COUNT * max(self.blob_bytes - TYPICAL_BLOB_BYTES, 0)
        extra_megapixels = max(self.max_megapixels - DEFAULT_MAX_MEGAPIXELS, 0)
        limit = LARGE_IMAGE_BYTES + extra_megapixels * BYTES_PER_EXTRA_MEGAPIXEL
        if required_bytes > limit:
            raise TooLargeError(
                f"decoding the image takes {required_bytes / 1e6:,.0f} MB of memory, "
                f"and the limit is {limit / 1e6:,.0f} MB: use a smaller image, or a baseline JPEG"
            )
        if not self.is_large:
            raise LargeImageError


def run_within_budget[T](
    function: Callable[[Reservation], T], max_megapixels: float, blob_bytes: int
) -> T:
    """Call `function` once a slot is free. Its result is not budgeted, so it must be small."""
    try:
        with _acquire_small_slot():
            return _run_attempt(function, Reservation(max_megapixels, blob_bytes, is_large=False))
    except LargeImageError:
        if not _may_wait.get():
            raise
    with _acquire_large_slot():
        trim_heap()
        return _run_attempt(function, Reservation(max_megapixels, blob_bytes, is_large=True))


@contextmanager
def _acquire_small_slot() -> Iterator[None]:
    _small_slots.get()
    try:
        yield
    finally:
        _small_slots.put(None)


@contextmanager
def _acquire_large_slot() -> Iterator[None]:
    global _large_start_time
    if _large_slot.locked():
        # Finalize unreachable cursors here, so that the holder does not block on them.
        gc.collect()
    cpu_time = time.process_time()
    while not _large_slot.acquire(timeout=_POLL_SECONDS):
        previous_cpu_time, cpu_time = cpu_time, time.process_time()
        is_idle = cpu_time - previous_cpu_time < _IDLE_CPU_SECONDS
        timeout = STALL_TIMEOUT_SECONDS if is_idle else _BUSY_STALL_TIMEOUT_SECONDS
        is_stalled = time.monotonic() - _large_start_time > timeout
        if is_stalled and _fallback_slot.acquire(blocking=False):
            slot = _fallback_slot
            break
    else:
        slot, _large_start_time = _large_slot, time.monotonic()
    try:
        yield
    finally:
        slot.release()


def run_nonblocking[T](function: Callable[[], T]) -> T:
    """Call `function`, in which a large decode raises `LargeImageError` instead of blocking."""
    token = _may_wait.set(False)
    try:
        return function()
    finally:
        _may_wait.reset(token)


def _run_attempt[T](function: Callable[[Reservation], T], reservation: Reservation) -> T:
    try:
        return function(reservation)
    except (ColorhistError, LargeImageError) as error:
        # A traceback would keep the pixel buffer alive after the slot is released.
        error.__cause__ = error.__context__ = None
        raise error.with_traceback(None) from None
    finally:
        if reservation.blob_bytes + reservation.pixel_bytes > MIN_TRIM_BYTES:
            trim_heap()
