"""Detect changes to a database file, so that results can be cached between them."""

import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from .local import get_database_path
from .scope import ResultCache
from .store import Store

# A file can change twice within one mtime tick, and a commit is visible only after its write. So
# results are cached only for a file that is at least this old.
MIN_FILE_AGE_SECONDS = 2

type FileState = tuple[tuple[float, int], ...]


def read_file_state(database_path: str | None) -> FileState | None:
    """Return the mtime and size of a database and its write-ahead log, unless they are too new."""
    if not database_path:
        return None
    # SQLite creates the log next to a symlink's target.
    file = Path(database_path).resolve() if Path(database_path).is_symlink() else database_path
    stats = []
    for path in (file, f"{file}-wal"):
        with suppress(FileNotFoundError):
            stat = Path(path).stat()
            stats.append((stat.st_mtime, stat.st_size))
    # Opening a database creates an empty log, which changes nothing.
    stats = [(mtime, size) for mtime, size in stats if size]
    is_settled = stats and all(time.time() - mtime > MIN_FILE_AGE_SECONDS for mtime, _ in stats)
    return tuple(stats) if is_settled else None


def get_shared_cache(store: Store) -> ResultCache:
    """Return a cache that this process shares for the table until the database changes."""
    path = get_database_path(store.conn)
    # A transaction sees changes that the file lacks, or lacks those that it has.
    if store.conn.in_transaction or not (file_state := read_file_state(path)):
        return ResultCache()
    state = file_state, store.record.lineage
    return _get_table_caches(path, store.table).get_or_compute(("state", state), ResultCache, 1)


@lru_cache(maxsize=16)
def _get_table_caches(path: str, table: str) -> ResultCache:
    return ResultCache()
