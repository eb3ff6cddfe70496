"""The indexed tables of a database, cached until the database file changes."""

from collections.abc import Collection
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

from cachetools import TLRUCache

from ...store.changes import FileState, read_file_state
from ...store.ownership import (
    SHARED_TABLES,
    Entry,
    find_rows_with_directories,
    fold_case,
    read_entries,
)
from ...store.scope import ResultCache, Scope
from ...store.sql import Connection
from ...store.store import Store

_CATALOG_TTL_SECONDS = 5
_BLOB_CHECK_TTL_SECONDS = 600
_SCOPE_TTL_SECONDS = 300


_MAX_CACHES_PER_DATABASE = 1_000

_caches: WeakKeyDictionary[Any, tuple[FileState | None, TLRUCache[Any, Any]]] = WeakKeyDictionary()
# Read threads use the caches too, and cachetools is not thread-safe.
_lock = Lock()


async def get_entries(db: Any) -> tuple[Entry, ...]:
    cache = _get_cache(db, ("catalog",), _CATALOG_TTL_SECONDS)
    if "entries" not in cache:
        cache["entries"] = await db.execute_fn(read_entries)
    return tuple(cache["entries"])


async def get_rows_with_directories(db: Any) -> dict[str, list[str]]:
    """Map each format 1 registry table to the names of its rows that contain server directories."""

    def read_names(conn: Connection) -> dict[str, list[str]]:
        return {
            table: names
            for table in SHARED_TABLES
            if (names := find_rows_with_directories(conn, table))
        }

    cache = _get_cache(db, ("catalog",), _CATALOG_TTL_SECONDS)
    if "directories" not in cache:
        cache["directories"] = await db.execute_fn(read_names)
    return dict(cache["directories"])


async def get_searchable_tables(db: Any) -> list[str]:
    return [entry.table for entry in await get_entries(db) if entry.table and entry.is_registered]


async def get_internal_tables(db: Any) -> list[str]:
    """Return the tables that ingest creates, directly or through SQLite and sqlite-utils."""
    entries = await get_entries(db)
    names = {name for entry in entries for name in (*entry.side_tables, *entry.named_in)}
    if not names:
        return []
    folded_names = set(map(fold_case, [*names, "_sqlite_migrations"]))
    return [name for name in await db.table_names() if fold_case(name) in folded_names]


async def find_side_table_entry(db: Any, side_table: str) -> Entry | None:
    """Return the entry that owns `side_table`, or None if it is not a side table."""
    for entry in await get_entries(db):
        if fold_case(side_table) in map(fold_case, entry.side_tables):
            return entry
    return None


async def find_source_table(db: Any, side_table: str) -> str | None:
    """Return the searchable table that owns `side_table`."""
    entry = await find_side_table_entry(db, side_table)
    return entry.table if entry and entry.is_registered else None


def find_replaced_blobs(db: Any, store: Store, serials: Collection[int]) -> list[int]:
    """Return the `serials` whose source blob has changed.

    The check hashes each blob, which is too slow to repeat for every query of a page.
    """
    is_current = _get_cache(db, ("blobs", store.table), _BLOB_CHECK_TTL_SECONDS)
    if unchecked := [serial for serial in serials if serial not in is_current]:
        members = Scope(store).find_members(unchecked, verify_digest=True)
        is_current.update({serial: serial in members for serial in unchecked})
    return [serial for serial in serials if not is_current[serial]]


def get_scope_cache(db: Any, table: str) -> ResultCache:
    """Return the cache for a `Scope` of `table`. It expires, since a view can depend on time."""
    values = _get_cache(db, ("scope", table), _SCOPE_TTL_SECONDS)
    cache: ResultCache = values.setdefault("results", ResultCache())
    return cache


def _get_cache(db: Any, name: tuple[str, ...], ttl_seconds: float) -> dict[Any, Any]:
    """Return the cache called `name`, which is emptied after `ttl_seconds` or when `db` changes."""
    file_state = read_file_state(db.path)
    # Datasette's `_memory` database is empty and read-only.
    if not file_state and not (db.is_memory and not db.memory_name):
        return {}
    with _lock:
        if db not in _caches or _caches[db][0] != file_state:
            # The first item of a key is its time to live.
            caches: Any = TLRUCache(_MAX_CACHES_PER_DATABASE, lambda key, _, now: now + key[0])
            _caches[db] = file_state, caches
        cache: dict[Any, Any] = _caches[db][1].setdefault((ttl_seconds, *name), {})
    return cache
