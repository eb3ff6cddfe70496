"""The table of files that a directory ingest creates: the only user-facing table that it changes.

Such a table has a marker index with a random name. An index is dropped with its table and survives
`sqlite-utils transform`, so no other table can be mistaken for it.
"""

import posixpath
import secrets
from collections.abc import Iterable, Iterator, Mapping
from itertools import batched
from string.templatelib import Template
from typing import NamedTuple

from .record import PENDING, REGISTRY, TableSettings
from .side_rows import delete_keys, insert_row, unindex_key
from .sql import (
    Connection,
    execute_sql,
    fetch_column,
    fetch_rows,
    fetch_value,
    has_table,
    join_sql,
    open_transaction,
    open_write_transaction,
    splice_sql,
    write_many,
    write_sql,
)
from .store import Store

# Formats 1 and 2 kept the settings of a table of files here after its index was dropped.
DROPPED_REGISTRY = f"{REGISTRY}_dropped"
# Stored in the errors table for a row that is kept without its file. It must not change.
SOFT_DELETED_REASON = "the file is gone, and the row is kept"
# The files that this run's scan has seen.
SCAN_TABLE = t"temp.colorhist_scan"
_BATCH_SIZE = 5000
_MARKER_PREFIX = "colorhist_listing_"
_COLUMNS = {
    "id": "integer primary key autoincrement",
    "path": "text not null",
    "folder": "text",
    "name": "text",
    "format": "text",
    "width": "integer",
    "height": "integer",
    "bytes": "integer",
    "modified": "text",
    "taken": "text",
}

# Values for the columns of a table of files.
FileMetadata = Mapping[str, str | int | None]


class FileRow(NamedTuple):
    id: int
    path: str
    bytes: int | None
    # The stamp of the row's file when it was last read. Empty if it never was.
    stamp: str
    is_soft_deleted: bool


class Move(NamedTuple):
    """A row's new path, with the stamp and metadata of the file there if those have changed."""

    path: str
    stamp: str | None = None
    metadata: FileMetadata | None = None


def generate_marker_name() -> str:
    return _MARKER_PREFIX + secrets.token_hex(4)


def find_marker_index(conn: Connection, table: str) -> str | None:
    pattern = f"{_MARKER_PREFIX}*"
    sql = t"select name from pragma_index_list({table}, 'main') where name glob {pattern}"
    name: str | None = fetch_value(conn, sql)
    return name


def find_marked_table(conn: Connection, settings: TableSettings) -> str | None:
    """Return the current name of the table that has `settings.marker_index`."""
    index = settings.marker_index
    sql = t"select tbl_name from main.sqlite_master where type = 'index' and name = {index}"
    name: str | None = fetch_value(conn, sql)
    return name


def list_marked_tables(conn: Connection) -> list[str]:
    pattern = f"{_MARKER_PREFIX}*"
    sql = t"select tbl_name from main.sqlite_master where type = 'index' and name glob {pattern}"
    return fetch_column(conn, sql)


def create_listing(conn: Connection, table: str, marker_index: str) -> None:
    columns = ",\n".join(f"    {name} {definition}" for name, definition in _COLUMNS.items())
    execute_sql(conn, t"create table {table:name} (\n{splice_sql(columns)}\n)")
    execute_sql(conn, t"create unique index {marker_index:name} on {table:name} (path)")


def update_file_metadata(store: Store, metadata_by_id: Mapping[int, FileMetadata]) -> None:
    """Update each row, skipping the columns that the user has dropped or renamed."""
    columns = store.list_columns()
    for id, metadata in metadata_by_id.items():
        if changes := [t"{name:name} = {metadata[name]}" for name in metadata if name in columns]:
            sql = t"update {store.table:table} set {join_sql(changes)} where id = {id}"
            execute_sql(store.conn, sql)


def build_path_metadata(path: str) -> dict[str, str]:
    directory, name = posixpath.split(path)
    return {"path": path, "folder": directory, "name": name}


class Listing:
    """Reads and changes the rows of a table of files."""

    def __init__(self, store: Store) -> None:
        self.conn = store.conn
        # The former path of each row that this object has evicted, by id.
        self.evicted_paths: dict[int, str] = {}
        self._store = store
        self._table = t"{store.table:table}"
        self._descriptors = t"{store.record.descriptor_table:table}"
        self._errors = t"{store.record.error_table:table}"
        self._pending = t"{store.record.get_table_name(PENDING):table}"

    def iter_rows(self) -> Iterator[FileRow]:
        if has_table(self.conn, self._store.table):
            yield from self._query_rows(t"select * from ({self._build_rows_sql()}) order by id")

    def has_path(self, path: str) -> bool:
        return bool(fetch_rows(self.conn, t"select 1 from {self._table} where path = {path}"))

    def reset_scan(self) -> None:
        write_sql(self.conn, t"drop table if exists {SCAN_TABLE}")
        write_sql(
            self.conn,
            t"create table {SCAN_TABLE} "
            t"(path text primary key, quick_stamp, full_stamp, is_included) without rowid",
        )

    def add_scanned_files(
        self, files: Iterable[tuple[str, str, str]], *, is_included: bool
    ) -> None:
        """Record each path, quick stamp and full stamp. Only included files get new rows."""
        sql = t"insert or ignore into {SCAN_TABLE} values (?, ?, ?, {int(is_included)})"
        # Iterating `files` may read the database, which one transaction would keep locked.
        for batch in batched(files, _BATCH_SIZE, strict=False):
            write_many(self.conn, sql, batch)

    def mark_changed(self, paths: Iterable[str]) -> None:
        """Have `paths` indexed again, even if their size and mtime are unchanged."""
        sql = t"update {SCAN_TABLE} set quick_stamp = full_stamp where path = ?"
        write_many(self.conn, sql, [(path,) for path in paths])

    def withhold_paths(self, paths: Iterable[str]) -> None:
        """Omit `paths` from `iter_new_paths`."""
        sql = t"update {SCAN_TABLE} set is_included = -1 where path = ?"
        write_many(self.conn, sql, [(path,) for path in paths])

    def include_paths(self, paths: Iterable[str]) -> None:
        sql = t"update {SCAN_TABLE} set is_included = 1 where path = ?"
        write_many(self.conn, sql, [(path,) for path in paths])

    def is_scanned(self, path: object) -> bool:
        return bool(fetch_rows(self.conn, t"select 1 from {SCAN_TABLE} where path = {path}"))

    def iter_new_paths(self, *, included_only: bool = False) -> Iterator[list[str]]:
        """Yield sorted batches of the scanned paths that have no row."""
        last_path = ""
        # These rows were deleted during this run, and the next one records them as withdrawn.
        deleted = join_sql(
            (
                t"select _source from {side:table} "
                t"where _source is not null and id not in (select id from {self._table})"
                for side in self._store.list_source_tables()
            ),
            " union all ",
        )
        while paths := fetch_column(
            self.conn,
            t"select path from {SCAN_TABLE} f "
            t"where path > {last_path} and is_included >= {included_only} "
            t"and not exists (select 1 from {self._table} t where t.path = f.path) "
            t"and path not in ({deleted}) order by path limit {_BATCH_SIZE}",
        ):
            last_path = paths[-1]
            yield paths

    def find_missing_rows(self) -> list[FileRow]:
        """Return the rows whose path was not scanned."""
        scanned = t"select path from {SCAN_TABLE}"
        sql = t"select * from ({self._build_rows_sql()}) where path not in ({scanned})"
        return list(self._query_rows(sql))

    def find_changed_rows(self) -> list[FileRow]:
        """Return the rows whose path may no longer lead to the file that was indexed."""
        # Files with the same size and mtime could swap names, so their full stamps are compared.
        size_and_mtime = t"substr(stamp, 1, instr(stamp, ':') + instr(after_size, ':'))"
        sql = (
            t"select id, r.path, bytes, stamp, is_soft_deleted from "
            t"(select *, count(*) over (partition by {size_and_mtime}) as peer_count from "
            t"(select *, substr(stamp, instr(stamp, ':') + 1) as after_size "
            t"from ({self._build_rows_sql()}))) r left join {SCAN_TABLE} f on f.path = r.path "
            t"where f.path is null or is_soft_deleted or (stamp != '' and "
            t"instr(stamp, iif(peer_count > 1, full_stamp, quick_stamp)) != 1) order by id"
        )
        return list(self._query_rows(sql))

    def find_ids_with_user_data(self, ids: Iterable[int]) -> set[int]:
        """Return the `ids` that have a value in a user's column, or that a table refers to."""
        conditions = [t"false", *self._iter_user_value_conditions(), *self._iter_references()]
        has_data = join_sql(conditions, " or ")
        sql = t"select id from {self._table} t where id in {ids:list} and ({has_data})"
        return set(fetch_column(self.conn, sql))

    def insert_rows(self, files: list[FileMetadata]) -> None:
        existing_columns = self._store.list_columns()
        columns = [name for name in files[0] if name in existing_columns]
        placeholders = join_sql([t"?"] * len(columns))
        sql = t"insert or ignore into {self._table} ({columns:name}) values ({placeholders})"
        with open_write_transaction(self.conn):
            write_many(self.conn, sql, ([file[name] for name in columns] for file in files))
            execute_sql(
                self.conn,
                t"insert or ignore into {self._pending} (id, _source) select id, path "
                t"from {self._table} where path in {[file['path'] for file in files]:list}",
            )

    def replace_row(self, id: int) -> int:
        """Return the id of a new row at the path of row `id`, which stays if it has user data."""
        with open_write_transaction(self.conn):
            path = self._get_path(id)
            if self.find_ids_with_user_data([id]):
                self.evict_row(id)
            else:
                self.delete_rows([id])
            self.insert_rows([build_path_metadata(path)])
            return int(fetch_value(self.conn, t"select id from {self._table} where path = {path}"))

    def move_rows(self, moves: Mapping[int, Move]) -> None:
        """Give rows new paths atomically, so that they can swap. A row in the way is evicted."""
        conn = self.conn
        with open_transaction(conn):
            moved_ids = {id for id, move in moves.items() if self._get_path(id) != move.path}
            for id in moved_ids:
                self._set_path(id, f"(moving row {id})")
            for id, move in moves.items():
                sql = t"select id from {self._table} where path = {move.path} and id != {id}"
                for other_id in fetch_column(conn, sql):
                    self.evict_row(other_id)
                if id in moved_ids:
                    self._set_path(id, move.path)
                metadata = {**build_path_metadata(move.path), **(move.metadata or {})}
                update_file_metadata(self._store, {id: metadata})
                for side in (self._descriptors, self._errors) if move.stamp else ():
                    execute_sql(conn, t"update {side} set _stamp = {move.stamp} where id = {id}")

    def evict_row(self, id: int) -> None:
        """Soft-delete a row and free its path, which another image has taken."""
        with open_write_transaction(self.conn):
            self.soft_delete_rows([id])
            self.evicted_paths[id] = path = self._get_path(id)
            self._set_path(id, f"{path} (gone, row {id})")

    def soft_delete_rows(self, ids: list[int]) -> None:
        """Remove rows from the search, and keep the stamps that identify their files."""
        if not ids:
            return
        with open_write_transaction(self.conn):
            tables = self._store.list_side_tables(keyed_only=True)
            sql = t"select * from ({self._build_rows_sql()}) where id in {ids:list}"
            for row in list(self._query_rows(sql)):
                unindex_key(self._store, tables, (row.id,))
                cells = {"id": row.id, "_source": row.path, "_stamp": row.stamp, "_retry": 0}
                error = cells | {"reason": SOFT_DELETED_REASON}
                insert_row(self.conn, self._store.record.error_table, error)

    def restore_rows(self, ids: Iterable[int]) -> None:
        write_many(self.conn, t"delete from {self._errors} where id = ?", [(id,) for id in ids])

    def delete_rows(self, ids: Iterable[int]) -> None:
        keys = [(id,) for id in ids]
        with open_transaction(self.conn):
            write_many(self.conn, t"delete from {self._table} where id = ?", keys)
            delete_keys(self._store, keys)

    def _get_path(self, id: int) -> str:
        return str(fetch_value(self.conn, t"select path from {self._table} where id = {id}"))

    def _set_path(self, id: int, path: str) -> None:
        old_path = self._get_path(id)
        execute_sql(self.conn, t"update {self._table} set path = {path} where id = {id}")
        for side in self._store.list_source_tables():
            execute_sql(
                self.conn,
                t"update {side:table} set _source = {path} "
                t"where id = {id} and _source = {old_path}",
            )

    def _build_rows_sql(self) -> Template:
        """Return a query for the fields of `FileRow`."""
        size = t"t.bytes" if "bytes" in self._store.list_columns() else t"null"
        start = t"select t.id as id, cast(t.path as text) as path, {size} as bytes"
        if not self._store.has_side_tables():
            return t"{start}, '' as stamp, false as is_soft_deleted from {self._table} t"
        return (
            t"{start}, coalesce(d._stamp, e._stamp, '') as stamp, "
            t"e.reason is {SOFT_DELETED_REASON} as is_soft_deleted from {self._table} t "
            t"left join {self._descriptors} d on d.id = t.id and d._source = t.path "
            t"left join {self._errors} e on e.id = t.id and e._source = t.path"
        )

    def _iter_user_value_conditions(self) -> Iterator[Template]:
        table = self._store.table
        sql = t"select name, coalesce(dflt_value, 'NULL') from pragma_table_info({table}, 'main')"
        for name, default in fetch_rows(self.conn, sql):
            if name not in _COLUMNS:
                yield t"quote(t.{name:name}) not in ('NULL', {default})"

    def _iter_references(self) -> Iterator[Template]:
        """Yield a condition for each foreign key, and each column with a name like `image_id`."""
        table = self._store.table
        sql = t"""
            with others as (select name from main.sqlite_master
                where type = 'table' and rootpage and instr(name, {table} || '_colorhist') != 1)
            select o.name, k."from", coalesce(k."to", 'id')
            from others o, pragma_foreign_key_list(o.name, 'main') k
            where k."table" = {table} collate nocase
            union select o.name, c.name, 'id' from others o, pragma_table_info(o.name, 'main') c
            where lower(c.name)
                in (lower({table}) || '_id', lower({table.removesuffix("s")}) || '_id')"""
        for child, column, target in fetch_rows(self.conn, sql):
            yield t"t.{target:name} in (select {column:name} from {child:table})"

    def _query_rows(self, sql: Template) -> Iterator[FileRow]:
        return map(FileRow._make, execute_sql(self.conn, sql))
