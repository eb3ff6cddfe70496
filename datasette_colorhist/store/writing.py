"""Write the outcome of indexing each image to the side tables."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ..descriptors.registry import ColumnValues
from .listing import FileMetadata, update_file_metadata
from .record import PENDING, Key
from .schema import create_optional_table
from .side_rows import (
    delete_key,
    insert_row,
    is_keyed_by_source,
    parse_stamp_digest,
    read_old_tags,
    read_saved_tags,
    unindex_key,
)
from .sql import (
    Connection,
    execute_sql,
    fetch_value,
    open_write_transaction,
    write_sql,
)
from .store import Store
from .tags import RowTags


@dataclass(frozen=True)
class Indexed:
    stamp: str
    descriptors: ColumnValues
    thumbnail: bytes | None
    metadata: FileMetadata = field(default_factory=dict)


@dataclass(frozen=True)
class Unchanged:
    """The image is the one that was indexed, with a new name or mtime."""

    stamp: str
    metadata: FileMetadata


@dataclass(frozen=True)
class Failed:
    reason: str
    # True if the failure may be temporary, so that the next run tries again.
    retry: bool = False
    stamp: str = ""
    metadata: FileMetadata = field(default_factory=dict)
    # True if the settings do not allow reading the image's location.
    is_refused: bool = False


Outcome = Indexed | Unchanged | Failed


def write_outcomes(store: Store, outcomes: Iterable[tuple[Key, Any, Outcome]]) -> None:
    """Record each key's source and outcome, in one transaction."""
    conn, record = store.conn, store.record
    descriptors, thumbnails, errors = record.side_tables
    metadata_by_id = {}
    with open_write_transaction(conn):
        tables = store.list_side_tables(keyed_only=True)
        saved_tags = read_saved_tags(store) if is_keyed_by_source(store) else {}
        for key, source, outcome in outcomes:
            key_cells = dict(zip(record.side_keys, key, strict=True))
            cells = key_cells | {"_source": source, "_stamp": outcome.stamp}
            if isinstance(outcome, Unchanged):
                execute_sql(
                    conn,
                    t"update {descriptors:table} as c set _source = {source}, "
                    t"_stamp = {outcome.stamp} where {record.build_has_key_sql('c', key)}",
                )
            elif isinstance(outcome, Indexed):
                tags, old = {}, read_old_tags(store, tables, key, outcome.stamp)
                if not old and (saved := saved_tags.get(parse_stamp_digest(outcome.stamp))):
                    old = RowTags.from_cells(json.loads(saved))
                if old:
                    tags = RowTags.from_cells(outcome.descriptors).inherit_edits(old).to_cells()
                kept = _list_unaffected_tables(store, tables, key, outcome.thumbnail)
                delete_key(store, (table for table in tables if table not in kept), key)
                insert_row(conn, descriptors, {**cells, **outcome.descriptors, **tags})
                if outcome.thumbnail is not None:
                    insert_row(conn, thumbnails, key_cells | {"thumbnail": outcome.thumbnail})
            else:
                if (old := read_old_tags(store, tables, key)) and old.has_edits:
                    create_optional_table(store, PENDING)
                    tables = store.list_side_tables(keyed_only=True)
                unindex_key(store, tables, key)
                failure = {"reason": outcome.reason, "_retry": outcome.retry}
                insert_row(conn, errors, cells | failure)
            # Only a table that ingest created has a marker index, and may be changed.
            if record.settings.marker_index:
                metadata_by_id[key[0]] = outcome.metadata
        update_file_metadata(store, metadata_by_id)


def unindex_keys(store: Store, keys: list[Key]) -> None:
    """Delete `keys` from the side tables, and save edited tags until `prune_saved_tags`."""
    with open_write_transaction(store.conn):
        tables = store.list_side_tables(keyed_only=True)
        for key in keys:
            # Without key columns, the key is a blob's digest, so its row no longer exists.
            old = read_old_tags(store, tables, key) if store.record.key_columns else None
            if old and old.has_edits:
                create_optional_table(store, PENDING)
                tables = store.list_side_tables(keyed_only=True)
                unindex_key(store, tables, key)
            else:
                delete_key(store, tables, key)


def _list_unaffected_tables(
    store: Store, tables: list[str], key: Key, thumbnail: bytes | None
) -> list[str]:
    """An embedding is slow to compute, and holds for as long as the thumbnail is the same."""
    record = store.record
    if record.embedding_table not in tables:
        return []
    sql = (
        t"select thumbnail = {thumbnail} from {record.thumbnail_table:table} s "
        t"where {record.build_has_key_sql('s', key)}"
    )
    return [record.embedding_table] if fetch_value(store.conn, sql) else []


def mark_failures_for_retry(store: Store) -> None:
    write_sql(store.conn, t"update {store.record.error_table:table} set _retry = 1")


def checkpoint_wal(conn: Connection) -> bool:
    """Move any write-ahead log into the file and empty it. Return False if that was blocked."""
    return not (conn.in_transaction or fetch_value(conn, t"pragma main.wal_checkpoint(truncate)"))


@contextmanager
def enable_secure_delete(conn: Connection) -> Iterator[None]:
    """Overwrite deleted data, such as a thumbnail, which would stay in the file's free pages."""
    mode = ("off", "on", "fast")[fetch_value(conn, t"pragma main.secure_delete")]
    conn.execute("pragma main.secure_delete = on").fetchall()
    try:
        yield
    finally:
        conn.execute(f"pragma main.secure_delete = {mode}").fetchall()
