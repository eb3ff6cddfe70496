"""Queue the work that requests do on threads, to bound its time and its memory.

A request waits on the event loop, where it holds no thread, blob or pixel buffer. It acquires a
thread slot or the large decode lock before a memory slot, so no wait is circular.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from typing import Any
from weakref import WeakKeyDictionary

from ..color.books import activate_books, get_active_books
from ..errors import ColorhistError
from ..imaging.allocator import defer_trim
from ..imaging.budget import LargeImageError, run_nonblocking
from ..store.record import TableRecord
from ..store.sql import Connection
from ..store.store import Store
from ..time_limit import apply_time_limit
lazy from .responses import HttpError

# For searches without custom SQL. A column filter may have to scan a very large table.
EXTENDED_TIME_LIMIT_MS = 10_000
# A queued search holds its decoded upload, even after its client has disconnected.
MAX_QUEUED_SEARCHES = 256


class TimeLimitError(ColorhistError):
    """A search or a filter ran past its time limit."""


class _Queues:
    """The queues of one Datasette instance."""

    def __init__(self, thread_count: int) -> None:
        # Leave one read thread for Datasette's other pages.
        self.thread_slots = asyncio.Semaphore(max(1, thread_count - 1))
        # A slot covers one large decode, or SQLite's and Python's copies of one blob.
        self.memory_slots = asyncio.Semaphore(max(2, thread_count - 1))
        self.search_count = 0
        # Large images have a separate thread, so that they cannot delay small ones.
        self.small_executor, self.large_executor = ThreadPoolExecutor(2), ThreadPoolExecutor(1)
        self.large_decode_lock = asyncio.Lock()


_queues: WeakKeyDictionary[Any, _Queues] = WeakKeyDictionary()


def _get_queues(datasette: Any) -> _Queues:
    if datasette not in _queues:
        _queues[datasette] = _Queues(datasette.setting("num_sql_threads"))
    return _queues[datasette]


def acquire_memory_slot(datasette: Any, *, reads_blobs: bool) -> AbstractAsyncContextManager[None]:
    """Return a context that holds a memory slot if `reads_blobs` is true."""
    return _get_queues(datasette).memory_slots if reads_blobs else nullcontext()


@asynccontextmanager
async def acquire_thread_slot(datasette: Any, *, reads_blobs: bool) -> AsyncIterator[None]:
    """Wait until slow work may use a read thread, and for a memory slot if it `reads_blobs`."""
    async with (
        _get_queues(datasette).thread_slots,
        acquire_memory_slot(datasette, reads_blobs=reads_blobs),
    ):
        yield


async def read_record(db: Any, table: str) -> TableRecord:
    record: TableRecord = await db.execute_fn(lambda conn: Store.open(conn, table).record)
    return record


async def run_with_limits[T](
    db: Any, record: TableRecord, function: Callable[[Store], T], *, has_custom_sql: bool = False
) -> T:
    """Call `function` in a thread slot, under a time limit that excludes loading an index."""
    queues, limit_ms = _get_queues(db.ds), db.ds.setting("sql_time_limit_ms")
    if not has_custom_sql:
        limit_ms = max(limit_ms, EXTENDED_TIME_LIMIT_MS)
    # Datasette 0.65 passes no context variables to its threads.
    books = get_active_books()

    def run_in_thread(conn: Connection) -> T:
        with defer_trim(), activate_books(books), apply_time_limit(conn, limit_ms):
            try:
                return function(Store(conn, record))
            except conn.OperationalError as error:
                if str(error) != "interrupted":
                    raise
        raise TimeLimitError(
            f"the search ran past its time limit of {limit_ms:,} ms: simplify its filters"
        )

    if queues.search_count >= MAX_QUEUED_SEARCHES:
        raise HttpError(f"{MAX_QUEUED_SEARCHES} searches are waiting: try again shortly", 429)
    queues.search_count += 1
    try:
        async with acquire_thread_slot(db.ds, reads_blobs=record.source.is_inline):
            result: T = await db.execute_fn(run_in_thread)
    finally:
        queues.search_count -= 1
    return result


async def run_decoder[T](datasette: Any, decode: Callable[[], T]) -> T:
    """Call `decode` off the event loop. It is called a second time if its image is large."""
    if not datasette.setting("num_sql_threads"):
        return decode()
    queues, loop = _get_queues(datasette), asyncio.get_running_loop()
    with suppress(LargeImageError):
        return await loop.run_in_executor(queues.small_executor, run_nonblocking, decode)
    async with queues.large_decode_lock, queues.memory_slots:
        return await loop.run_in_executor(queues.large_executor, decode)
