"""Hold the bodies of requests and responses for slow clients, with bounded memory.

A body is in memory while all bodies together are small, and otherwise in an unnamed temporary
file. So a slow client occupies no thread and no slot of `concurrency`.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from tempfile import SpooledTemporaryFile
from threading import RLock
from typing import Any, ClassVar

from datasette import Response

from .responses import HttpError

# The limit for a client that neither sends nor receives any data.
IDLE_TIMEOUT_SECONDS = 60
# The limit on the total size of the bodies in memory.
MAX_MEMORY_BYTES = 8 * 2**20
# The limit on the total size of the responses. A small response is sent even if it is exceeded.
MAX_DOWNLOAD_BYTES = 2 * 2**30
SMALL_RESPONSE_BYTES = 2**20
# The server buffers up to two chunks for each connection.
CHUNK_BYTES = 2**15


class Spool(SpooledTemporaryFile[bytes]):
    """A temporary file that counts towards the process's total for its `kind` until closed."""

    # Reentrant, because the garbage collector may call `close`.
    _lock = RLock()
    _total_bytes: ClassVar[Counter[str]] = Counter()

    def __init__(self, kind: str, max_total_bytes: float) -> None:
        super().__init__()
        self.kind, self.max_total_bytes = kind, max_total_bytes
        self.size = self._memory_bytes = 0

    def append(self, content: bytes) -> None:
        """Write `content`, unless other spools of this kind leave no room in `max_total_bytes`."""
        totals, size = self._total_bytes, len(content)
        with self._lock:
            if totals[self.kind] > self.size and totals[self.kind] + size > self.max_total_bytes:
                raise HttpError(f"too many {self.kind} are waiting: try again shortly", 429)
            is_in_memory = self._memory_bytes == self.size
            is_in_memory &= totals["memory"] + size <= MAX_MEMORY_BYTES
            self._resize(self.size + size, is_in_memory=is_in_memory)
        if not is_in_memory:
            self.rollover()
        self.write(content)

    def close(self) -> None:
        with self._lock:
            self._resize(0, is_in_memory=False)
        super().close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _resize(self, size: int, *, is_in_memory: bool) -> None:
        memory_bytes = size if is_in_memory else 0
        self._total_bytes[self.kind] += size - self.size
        self._total_bytes["memory"] += memory_bytes - self._memory_bytes
        self.size, self._memory_bytes = size, memory_bytes


def spool_download(content: bytes) -> Spool:
    """Return a spool of `content`, which the caller must close."""
    is_small = len(content) <= SMALL_RESPONSE_BYTES
    with ExitStack() as stack:
        spool = stack.enter_context(
            Spool("downloads", math.inf if is_small else MAX_DOWNLOAD_BYTES)
        )
        spool.append(content)
        stack.pop_all()
    return spool


def spool_response(response: Any) -> Any:
    """Return `response`, as a `SpooledResponse` if its body is longer than one chunk."""
    if isinstance(response, SpooledResponse) or len(response.body) <= CHUNK_BYTES:
        return response
    body = response.body.encode() if isinstance(response.body, str) else response.body
    return SpooledResponse(
        spool_download(body),
        status=response.status,
        headers=response.headers,
        content_type=response.content_type,
    )


class SpooledResponse(Response):  # type: ignore[misc]
    """A response whose `body` is a `Spool`, which is sent as fast as the client reads it."""

    body: Any

    async def asgi_send(self, send: Callable[[dict[str, Any]], Awaitable[None]]) -> None:
        spool, self.body = self.body, b""
        self.headers["content-length"] = str(spool.size)

        async def send_in_chunks(message: dict[str, Any]) -> None:
            if message["type"] == "http.response.body":
                spool.seek(0)
                while chunk := spool.read(CHUNK_BYTES):
                    await send_or_time_out(message | {"body": chunk, "more_body": True})
            await send_or_time_out(message)

        async def send_or_time_out(message: dict[str, Any]) -> None:
            async with asyncio.timeout(IDLE_TIMEOUT_SECONDS):
                await send(message)

        # The server closes the connection of an incomplete response.
        with spool, suppress(TimeoutError):
            await super().asgi_send(send_in_chunks)
