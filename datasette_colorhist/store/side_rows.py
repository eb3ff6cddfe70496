"""Delete a key's rows from the side tables, and keep the tags of an image that may return.

The pending table has a row for each file that is new, and each image that has lost its descriptors.
It keeps tags that the user may have edited, and shows which file a deleted row stood for.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from .record import PENDING, Key
from .sql import Connection, execute_sql, fetch_dicts, fetch_rows, join_sql, open_write_transaction
from .store import Store
from .tags import STORED_COLUMNS, RowTags


def insert_row(conn: Connection, table: str, row: Mapping[str, Any]) -> None:
    execute_sql(conn, t"insert into {table:table} ({row:name}) values ({join_sql(row.values())})")


def delete_keys(store: Store, keys: Iterable[Key]) -> None:
    """Delete `keys` from the side tables."""
    if keys := list(keys):
        with open_write_transaction(store.conn):
            tables = store.list_side_tables(keyed_only=True)
            for key in keys:
                delete_key(store, tables, key)


def delete_key(store: Store, tables: Iterable[str], key: Key) -> None:
    has_key = store.record.build_has_key_sql("s", key)
    for table in tables:
        if table == store.record.copy_table:
            # The group's other members may have been redundant only because of this image.
            execute_sql(
                store.conn,
                t"update {table:table} set copy_redundant = 0 where copy_redundant and "
                t"copy_group = (select copy_group from {table:table} s "
                t"where {has_key} and not s.copy_redundant)",
            )
        execute_sql(store.conn, t"delete from {table:table} as s where {has_key}")


def unindex_key(store: Store, tables: list[str], key: Key) -> None:
    """Delete `key` from `tables`, except that the pending table, if among them, keeps its tags."""
    pending = store.record.get_table_name(PENDING)
    for row in _read_tag_cells(store, key) if pending in tables else ():
        tags = json.dumps(RowTags.from_cells(row).to_cells())
        values = join_sql([*key, row["_source"], row["_stamp"], tags])
        execute_sql(store.conn, t"replace into {pending:table} values ({values})")
    delete_key(store, (table for table in tables if table != pending), key)


def read_old_tags(
    store: Store, tables: list[str], key: Key, stamp: str | None = None
) -> RowTags | None:
    """Return the tags of `key`, indexed or pending, if they are for the content of `stamp`."""
    rows, pending = _read_tag_cells(store, key), store.record.get_table_name(PENDING)
    if not rows and pending in tables:
        sql = (
            t"select _stamp, _saved_tags from {pending:table} s "
            t"where {store.record.build_has_key_sql('s', key)} and _saved_tags is not null"
        )
        rows = [json.loads(tags) | {"_stamp": old} for old, tags in fetch_rows(store.conn, sql)]
    for row in rows:
        if stamp is None or parse_stamp_digest(row["_stamp"]) == parse_stamp_digest(stamp):
            return RowTags.from_cells(row)
    return None


def is_keyed_by_source(store: Store) -> bool:
    """Return True if a new path or URL gives a row of the user's table a new key."""
    record = store.record
    return record.source.column in record.key_columns and not record.settings.marker_index


def read_saved_tags(store: Store) -> dict[str, str]:
    """Return the pending table's tags, as JSON, by the digest of their image."""
    if not store.has_optional_table(PENDING):
        return {}
    pending = store.record.get_table_name(PENDING)
    sql = t"select _stamp, _saved_tags from {pending:table} where _saved_tags is not null"
    return {parse_stamp_digest(stamp): tags for stamp, tags in fetch_rows(store.conn, sql)}


def prune_saved_tags(store: Store) -> None:
    """Delete the pending rows whose key is not in the user's table."""
    record = store.record
    if record.key_columns and store.has_optional_table(PENDING):
        sql = (
            t"select {record.side_keys:name} from {record.get_table_name(PENDING):table} "
            t"except select {join_sql(record.build_key_sql('r'))} from {record.table:table} r"
        )
        delete_keys(store, fetch_rows(store.conn, sql))


def parse_stamp_digest(stamp: object) -> str:
    """Every kind of stamp ends with a digest."""
    return str(stamp).rpartition(":")[2]


def _read_tag_cells(store: Store, key: Key) -> list[dict[str, Any]]:
    return fetch_dicts(
        store.conn,
        t"select _source, _stamp, {STORED_COLUMNS:name} "
        t"from {store.record.descriptor_table:table} s "
        t"where {store.record.build_has_key_sql('s', key)}",
    )
