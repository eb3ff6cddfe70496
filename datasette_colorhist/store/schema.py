"""Create, update and drop the registry and the side tables.

`ownership.py` recognises side tables by their `create table` text, so that text must not change.
"""

import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from string.templatelib import Template
from typing import Any

from sqlite_utils import Database, Migrations

from ..errors import ColorhistError
from .listing import DROPPED_REGISTRY, create_listing, find_marked_table, find_marker_index
from .local import has_local_keys, load_settings, write_local_settings
from .record import (
    CACHE,
    COPIES,
    COPY_COLUMNS,
    OPTIONAL_TABLES,
    REGISTRY,
    LocalSettings,
    OptionalTable,
    TableSettings,
)
from .sql import (
    Connection,
    execute_sql,
    fetch_rows,
    fetch_value,
    get_column_types,
    has_table,
    join_sql,
    open_write_transaction,
    render_literal_sql,
    splice_sql,
    wrap_connection,
)
from .store import Store, has_registry, list_indexed_tables
from .tags import STORED_COLUMNS
from .withdrawn import Withdrawal, find_deleted_rows, read_withdrawals

# The number of ingest runs that a loaded index can lag behind and still be updated incrementally.
LINEAGE_LENGTH = 50

migrations = Migrations("colorhist")


@migrations()
def create_registry(db: Database) -> None:
    db.execute(
        f"""create table {REGISTRY} (
    name text primary key collate nocase,
    source_kind text not null,
    source_column text not null,
    key_columns text not null,
    histograms text not null,
    grid text not null,
    created integer not null,
    settings text not null,
    format_version integer not null,
    lineage text not null
)"""
    )


def save_record(store: Store) -> Store:
    """Write the record, create missing side tables and columns, and return the updated store.

    Call this once before a run writes descriptors: it starts a new step of the lineage.
    """
    conn, marker_index = store.conn, store.record.settings.marker_index
    with open_write_transaction(conn):
        _ensure_registry(store)
        old = Store.find(conn, store.table)
        if old is None:
            _check_names_are_free(store, store.record.all_side_tables)
        if marker_index and not has_table(conn, store.table):
            create_listing(conn, store.table, marker_index)
            # The user dropped the table, which withdraws none of its files.
            for name in old.list_side_tables(keyed_only=True) if old else ():
                if has_table(conn, name):
                    execute_sql(conn, t"delete from {name:table}")
        lineage = old.record.lineage if old and old.has_edit_triggers() else ()
        step = f"{secrets.token_hex(8)}:{_get_last_allocated_serial(store) if lineage else 0}"
        side_keys, copy_table = store.record.side_keys, store.record.copy_table
        if old and (old.record.side_keys != side_keys or _has_changed_key_types(store)):
            lineage = ()
            _rebuild_side_tables(
                store, old.record.side_keys, store.list_side_tables(keyed_only=True)
            )
        elif store.has_copy_table() and COPY_COLUMNS.keys() - get_column_types(conn, copy_table):
            _rebuild_side_tables(store, side_keys, [copy_table])
        _create_side_tables(store)
        tag_version = old.record.settings.tag_version if old else ""
        store = store.replace_record(
            lineage=(*lineage, step)[-LINEAGE_LENGTH:],
            settings=replace(store.record.settings, tag_version=tag_version),
        )
        row = store.record.to_row()
        sql = t"replace into {REGISTRY:table} ({row:name}) values ({join_sql(row.values())})"
        execute_sql(conn, sql)
    return store


def save_local_settings(store: Store) -> None:
    """Write `store.record.local` to the settings file, if it has changed."""
    conn, record = store.conn, store.record
    if load_settings(conn, record.settings)[1] != record.local:
        with open_write_transaction(conn):
            write_local_settings(conn, store.table, record.settings.token, record.local)


def update_settings(store: Store, **changes: Any) -> None:
    """Change some fields of the stored `TableSettings`. Hold a write transaction."""
    settings = replace(Store.open_unchecked(store.conn, store.table).record.settings, **changes)
    text = json.dumps(settings.to_json())
    sql = t"update {REGISTRY:table} set settings = {text} where name = {store.table}"
    execute_sql(store.conn, sql)


def reset_lineage(store: Store) -> None:
    """Invalidate every loaded and cached index of the table. Hold a write transaction."""
    step = secrets.token_hex(8)
    sql = t"update {REGISTRY:table} set lineage = {step} where name = {store.table}"
    execute_sql(store.conn, sql)


def is_saved(store: Store) -> bool:
    """Return True if `save_record` would change nothing but the lineage."""
    conn, record = store.conn, store.record
    return (
        Store.find(conn, store.table) == store
        and has_table(conn, store.table)
        and store.has_side_tables()
        and set(record.recipe.column_types) <= set(get_column_types(conn, record.descriptor_table))
        and not _has_changed_key_types(store)
    )


def drop_store(store: Store) -> None:
    """Drop the side tables and the record, and the registry if no other table is indexed.

    The table stays, even if ingest created it.
    """
    conn = store.conn
    with open_write_transaction(conn):
        withdrawals = read_withdrawals(store)
        table = find_marked_table(conn, store.record.settings)
        if table == store.table and {"id", "path"} <= set(store.list_columns()):
            withdrawals |= find_deleted_rows(store)[1]
        _save_dropped_settings(conn, store.record.settings, sorted(withdrawals))
        for name in store.list_side_tables():
            execute_sql(conn, t"drop table if exists {name:name}")
        execute_sql(conn, t"delete from {REGISTRY:table} where name = {store.table}")
        if not list_indexed_tables(conn):
            migrate_dropped_settings(conn)
            execute_sql(conn, t"drop table {REGISTRY:table}")
            _delete_migration_rows(conn)


def rename_store(store: Store, name: str) -> None:
    """Move the record and side tables to `name`, to which the user has renamed the table."""
    conn, record, renamed = store.conn, store.record, store.replace_record(table=name)
    with open_write_transaction(conn):
        _check_names_are_free(renamed, renamed.record.all_side_tables)
        if not store.has_edit_triggers():
            drop_cache_table(store)
        _drop_triggers(store)
        execute_sql(conn, t"drop index if exists {record.descriptor_table + '_key':name}")
        tables = store.list_side_tables()
        for old, new in zip(record.all_side_tables, renamed.record.all_side_tables, strict=True):
            if old in tables and has_table(conn, old):
                execute_sql(conn, t"alter table {old:name} rename to {new:name}")
        execute_sql(conn, t"update {REGISTRY:table} set name = {name} where name = {store.table}")
        _create_side_tables(renamed)
        if token := record.settings.token:
            write_local_settings(conn, name, token, load_settings(conn, record.settings)[1])


def create_optional_table(store: Store, optional: OptionalTable) -> None:
    if store.has_optional_table(optional):
        return
    table = store.record.get_table_name(optional)
    _check_names_are_free(store, [table])
    columns, primary_key = (
        _build_column_definitions(optional.columns),
        splice_sql(optional.primary_key),
    )
    if not optional.primary_key:
        columns = t"{_build_key_definitions(store)}, {columns}"
        primary_key = t"{store.record.side_keys:name}"
    with open_write_transaction(store.conn):
        execute_sql(
            store.conn,
            t"create table {table:name} "
            t"({columns}, primary key ({primary_key}){splice_sql(optional.constraints)})",
        )


def create_copy_table(store: Store) -> None:
    if not store.has_copy_table():
        with open_write_transaction(store.conn):
            create_optional_table(store, COPIES)
            # If the user dropped the table, the results of earlier searches went with it.
            update_settings(store, last_searched_serial=0)


def create_cache_table(store: Store) -> None:
    create_optional_table(store, CACHE)


def drop_cache_table(store: Store) -> None:
    if store.has_cache_table():
        with open_write_transaction(store.conn):
            execute_sql(store.conn, t"drop table {store.record.cache_table:name}")


def find_dropped_settings(conn: Connection, table: str) -> TableSettings:
    """Return the settings of a table that is not indexed, which `drop` may have saved."""
    for entry in _read_dropped_settings(conn).values():
        if find_marked_table(conn, entry) == table:
            return entry
    settings = TableSettings(marker_index=find_marker_index(conn, table))
    saved = replace(settings, token=settings.marker_index)
    return saved if saved.token and load_settings(conn, saved)[1].to_json() else settings


def migrate_dropped_settings(conn: Connection) -> bool:
    """Move `DROPPED_REGISTRY` to the settings file. Return True if it named directories."""
    if not _has_dropped_registry(conn):
        return False
    with open_write_transaction(conn):
        entries = _read_dropped_settings(conn).values()
        for settings in entries:
            _save_dropped_settings(conn, settings)
        execute_sql(conn, t"drop table {DROPPED_REGISTRY:table}")
    return any(has_local_keys(settings.unknown) for settings in entries)


def _has_dropped_registry(conn: Connection) -> bool:
    return get_column_types(conn, DROPPED_REGISTRY).keys() == {"name", "settings"}


def _read_dropped_settings(conn: Connection) -> dict[str, TableSettings]:
    if not _has_dropped_registry(conn):
        return {}
    rows = fetch_rows(conn, t"select name, settings from {DROPPED_REGISTRY:table}")
    return {name: TableSettings.from_json(json.loads(text)) for name, text in rows}


def _save_dropped_settings(
    conn: Connection, stored: TableSettings, withdrawals: Sequence[Withdrawal] = ()
) -> None:
    """Delete a table's local settings. A table of files keeps them, under its marker's name."""
    settings, local = load_settings(conn, stored)
    write_local_settings(conn, "", settings.token, LocalSettings())
    if table := find_marked_table(conn, settings):
        local = replace(local, withdrawn=[*local.withdrawn, *withdrawals] or ())
        write_local_settings(conn, table, settings.marker_index, local)


def _ensure_registry(store: Store) -> None:
    if not has_registry(store.conn):
        _check_names_are_free(store, [REGISTRY])
        _delete_migration_rows(store.conn)  # the user may have dropped the registry
    migrations.apply(wrap_connection(store.conn))


def _delete_migration_rows(conn: Connection) -> None:
    """Delete the plugin's rows from sqlite-utils' table, and drop it if it had no others."""
    if has_table(conn, "_sqlite_migrations"):
        sql = t"delete from _sqlite_migrations where migration_set = {migrations.name}"
        if execute_sql(conn, sql).rowcount and not fetch_rows(
            conn, t"select 1 from _sqlite_migrations"
        ):
            execute_sql(conn, t"drop table _sqlite_migrations")


def _check_names_are_free(store: Store, names: Sequence[str]) -> None:
    for name in names:
        if has_table(store.conn, name):
            raise ColorhistError(
                f"indexing {store.table!r} needs the name {name!r}, which is taken by a table that "
                "colorhist did not create: rename that table"
            )


def _get_last_allocated_serial(store: Store) -> int:
    table = store.record.descriptor_table
    sql = t"select max(seq) from sqlite_sequence where name = {table} collate nocase"
    return max(int(fetch_value(store.conn, sql) or 0), store.get_last_serial())


def _get_key_types(store: Store) -> list[str]:
    declared = get_column_types(store.conn, store.table)
    return [_get_affinity(declared[column]) for column in store.record.key_columns] or ["text"]


def _get_affinity(declared: str) -> str:
    """Return a type that compares as `declared` does. `int`, unlike `integer`, is not a rowid."""
    declared = declared.lower()
    if "int" in declared:
        return "int"
    if any(word in declared for word in ("char", "clob", "text")):
        return "text"
    return "" if declared in ("", "any") or "blob" in declared else "numeric"


def _has_changed_key_types(store: Store) -> bool:
    """Detect `sqlite-utils transform --type`, after which joins could use no index."""
    side_types = get_column_types(store.conn, store.record.descriptor_table)
    types = [side_types[name].lower() for name in store.record.side_keys if name in side_types]
    return bool(types) and types != _get_key_types(store)


def _build_key_definitions(store: Store) -> Template:
    pairs = zip(store.record.side_keys, _get_key_types(store), strict=True)
    return join_sql(t"{name:name} {splice_sql(sql_type)}" for name, sql_type in pairs)


def _build_column_definitions(types: Mapping[str, str]) -> Template:
    return splice_sql(", ".join(f"{name} {sql_type}" for name, sql_type in types.items()))


def _rebuild_side_tables(store: Store, old_keys: tuple[str, ...], tables: Sequence[str]) -> None:
    """Recreate `tables` with their current columns, key names and key types, keeping the rows."""
    conn, new_names = store.conn, dict(zip(old_keys, store.record.side_keys, strict=True))
    backups = []
    for index, table in enumerate(tables):
        if columns := [new_names.get(name, name) for name in get_column_types(conn, table)]:
            backup = f"colorhist_copy_{index}"
            execute_sql(conn, t"create table temp.{backup:name} as select * from {table:name}")
            execute_sql(conn, t"drop table {table:name}")
            backups.append((table, columns, t"temp.{backup:name}"))
    _create_side_tables(store)
    if store.record.copy_table in tables:
        create_copy_table(store)
    for optional in OPTIONAL_TABLES:
        if store.record.get_table_name(optional) in tables:
            create_optional_table(store, optional)
    for table, columns, rows in backups:
        sql = t"insert or ignore into {table:name} ({columns:name}) select * from {rows}"
        execute_sql(conn, sql)
        execute_sql(conn, t"drop table {rows}")


def _create_side_tables(store: Store) -> None:
    conn, record = store.conn, store.record
    descriptors, thumbnails, errors = record.side_tables
    key_definitions, key = _build_key_definitions(store), t"{record.side_keys:name}"
    # Groups of copies refer to the rows of one descriptor table, and must not outlive it.
    if not has_table(conn, descriptors) and store.has_copy_table():
        execute_sql(conn, t"drop table {record.copy_table:name}")
    # Each write of a row takes a new serial, which is how a loaded index finds new rows.
    execute_sql(
        conn,
        t"create table if not exists {descriptors:name} "
        t"(_serial integer primary key autoincrement, {key_definitions}, _source, _stamp text)",
    )
    existing_columns = get_column_types(conn, descriptors)
    for column, sql_type in record.recipe.column_types.items():
        if column not in existing_columns:
            definition = _build_column_definitions({column: sql_type})
            execute_sql(conn, t"alter table {descriptors:name} add column {definition}")
    # With `_source`, the index covers joins, which then do not read the wide rows.
    execute_sql(
        conn,
        t"create unique index if not exists {descriptors + '_key':name} "
        t"on {descriptors:name} ({key}, _source)",
    )
    _create_triggers(store)
    execute_sql(
        conn,
        t"create table if not exists {thumbnails:name} "
        t"({key_definitions}, thumbnail blob not null, primary key ({key}))",
    )
    execute_sql(
        conn,
        t"create table if not exists {errors:name} ({key_definitions}, reason text not null, "
        t"_source, _stamp text, _retry integer not null, primary key ({key}))",
    )


def _create_triggers(store: Store) -> None:
    _drop_triggers(store)
    record, table = store.record, store.record.descriptor_table
    # SQLite updates the sequence only at the end of a statement.
    last_serial = t"select seq from sqlite_sequence where name = {table} collate nocase"
    columns = [name for name in record.recipe.column_types if name not in STORED_COLUMNS]
    events = (
        t"update of _serial, {splice_sql(', '.join(columns))} on {table:name}",
        t"insert on {table:name} when new._serial <= ({last_serial})",
        t"update of {splice_sql(', '.join(STORED_COLUMNS))} on {table:name}",
    )
    token = t"lower(hex(randomblob(8)))"
    changes = (
        *[t"lineage = {token}"] * 2,
        t"settings = json_set(settings, '$.tag_version', {token})",
    )
    triggers = *record.edit_triggers, record.tag_trigger
    for trigger, event, change in zip(triggers, events, changes, strict=True):
        sql = (
            t"create trigger {trigger:name} after {event} begin update {splice_sql(REGISTRY)} "
            t"set {change} where name = {store.table}; end"
        )
        store.conn.execute(render_literal_sql(sql))


def _drop_triggers(store: Store) -> None:
    for trigger in (*store.record.edit_triggers, store.record.tag_trigger):
        execute_sql(store.conn, t"drop trigger if exists {trigger:name}")
