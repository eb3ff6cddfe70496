"""Adaptive rate limiting and suspension of the requests to one host."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic, sleep

from ...errors import UnreachableError

# The interval between the starts of two requests. It is 0 until the host throttles one.
INITIAL_INTERVAL_SECONDS = 0.5
MAX_INTERVAL_SECONDS = 10
BACKOFF_FACTOR = 1.5
RECOVERY_FACTOR = 0.98
# A longer Retry-After suspends the host, and defers its URLs to a later run.
MAX_WAIT_SECONDS = 60
MAX_CONSECUTIVE_FAILURES = 20
SUSPENSION_SECONDS = 600


class HostSuspendedError(UnreachableError):
    """The URL was not requested, because its host is suspended."""


class RateLimiter:
    """Limits the concurrency and rate of all threads' requests to `host`."""

    def __init__(self, host: str, max_concurrency: int) -> None:
        self._host = host
        self._slots = threading.Semaphore(max_concurrency)
        self._lock = threading.Lock()
        self._interval = 0.0
        self._next_start = self._backoff_time = self._suspended_until = -math.inf
        self._suspension_reason = ""
        self._failure_count = 0

    @contextmanager
    def acquire_slot(self) -> Iterator[float]:
        """Wait for a slot and yield the start time. Record the outcome before the block exits."""
        with self._slots:
            while delay := self._reserve_start():
                sleep(delay)
            yield monotonic()

    def record_response(self) -> None:
        """Record that the host responded normally, with or without the image."""
        with self._lock:
            self._failure_count = 0
            self._interval *= RECOVERY_FACTOR

    def record_failure(self, reason: str) -> None:
        """Record that the host is down or denies access."""
        with self._lock:
            self._failure_count += 1
            if self._failure_count >= MAX_CONSECUTIVE_FAILURES:
                self._set_suspension(
                    SUSPENSION_SECONDS, f"{MAX_CONSECUTIVE_FAILURES} requests in a row: {reason}"
                )

    def record_throttling(self, start_time: float, retry_after: float) -> None:
        """Record that the host throttled a request that began at `start_time`."""
        with self._lock:
            # Concurrent requests are throttled together, and count once.
            if start_time >= self._backoff_time:
                self._interval = max(self._interval * BACKOFF_FACTOR, INITIAL_INTERVAL_SECONDS)
                self._backoff_time = monotonic()
            if retry_after > MAX_WAIT_SECONDS:
                self._set_suspension(
                    retry_after, f"it asks for a wait of {retry_after:,.0f} seconds"
                )
            elif self._interval > MAX_INTERVAL_SECONDS:
                self._set_suspension(
                    SUSPENSION_SECONDS, "it refuses requests however slowly they come"
                )
                self._interval = MAX_INTERVAL_SECONDS
            else:
                resume = monotonic() + max(retry_after, self._interval)
                self._next_start = max(self._next_start, resume)

    def reduce_backoff(self, throttle_count: int) -> None:
        """Undo the backoff for `throttle_count` responses that were specific to one URL."""
        with self._lock:
            self._interval /= BACKOFF_FACTOR**throttle_count

    def _reserve_start(self) -> float:
        """Reserve the next start time and return 0, or return the seconds until it."""
        with self._lock:
            now = monotonic()
            if now < self._suspended_until:
                raise HostSuspendedError(
                    f"{self._host} is left for a later run ({self._suspension_reason})"
                )
            if now < self._next_start:
                return self._next_start - now
            self._next_start = now + self._interval
            return 0

    def _set_suspension(self, seconds: float, reason: str) -> None:
        self._suspended_until = max(self._suspended_until, monotonic() + seconds)
        self._suspension_reason = reason
