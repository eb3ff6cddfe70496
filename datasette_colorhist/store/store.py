"""`Store`: open an indexed table, check its schema, and read its side tables."""

import json
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..errors import ColorhistError, NotFoundError
from .keys import parse_key, parse_number, split_keys, to_json
from .record import (
    CACHE,
    COPIES,
    OPTIONAL_TABLES,
    PENDING,
    REGISTRY,
    Key,
    OptionalTable,
    TableRecord,
)
from .sql import (
    Connection,
    fetch_column,
    fetch_dicts,
    fetch_rows,
    fetch_value,
    get_column_types,
    join_sql,
    parse_integers,
)

# The palette of descriptor row `c`, which is empty if it is corrupt.
PALETTE_SQL = t"iif(json_valid(c.palette), c.palette, '[]')"


def has_registry(conn: Connection) -> bool:
    """Return True if `colorhist_tables` exists and is not a user's table of that name."""
    return "format_version" in get_column_types(conn, REGISTRY)


def list_indexed_tables(conn: Connection) -> list[str]:
    sql = t"select name from {REGISTRY:table} order by name"
    return fetch_column(conn, sql) if has_registry(conn) else []


@dataclass(frozen=True)
class Store:
    """One indexed table and its side tables, on one connection."""

    conn: Connection
    record: TableRecord

    @classmethod
    def open(cls, conn: Connection, table: str) -> Self:
        """Open `table` for searching, or raise an error that gives the next step."""
        store = cls.open_unchecked(conn, table)
        if message := store.find_schema_error():
            raise NotFoundError(message)
        if store.record.needs_migration:
            raise ColorhistError(
                f"table {table!r} was indexed in format 1 and must be migrated: "
                "run `datasette colorhist ingest`"
            )
        return store

    @classmethod
    def open_unchecked(cls, conn: Connection, table: str) -> Self:
        """Open a registered table, even if it was dropped, altered or is in format 1."""
        if (store := cls.find(conn, table)) is None:
            raise NotFoundError(
                f"table {table!r} is not indexed for colour search: "
                "run `datasette colorhist ingest`"
            )
        return store

    @classmethod
    def find(cls, conn: Connection, table: str) -> Self | None:
        """Like `open_unchecked`, but return None if `table` is not registered."""
        # Naming `format_version` fails on a user's table of this name, which saves a statement.
        sql = t"select * from {REGISTRY:table} where name = {table} and format_version"
        try:
            rows = fetch_dicts(conn, sql)
        except conn.OperationalError:
            if has_registry(conn):
                raise
            return None
        return cls(conn, _parse_record(*rows[0].items())) if rows else None

    @property
    def table(self) -> str:
        return self.record.table

    def replace_record(self, **changes: Any) -> Self:
        """Return a store whose record has `changes`. Nothing is written."""
        return replace(self, record=replace(self.record, **changes))

    def find_schema_error(self) -> str | None:
        """Return a message if a table or column was renamed or dropped since the last ingest."""
        table, source, key_columns = self.table, self.record.source, self.record.key_columns
        try:
            columns = {name.lower() for name in self.list_columns()}
        except self.conn.OperationalError as error:
            if not str(error).startswith("no such"):
                raise
            return f"the view {table!r} no longer works ({error}): create it again"
        if not columns:
            return (
                f"the table {table!r} is gone. If it was renamed, "
                f"{source.get_missing_table_hint()}. `drop` removes its index"
            )
        for name in (source.column, *key_columns):
            if name.lower() not in columns:
                hint = source.get_missing_column_hint(is_key=name in key_columns)
                return f"{table!r} was indexed by a column {name!r} that it no longer has: {hint}"
        if not self.has_side_tables():
            return f"part of the index of {table!r} was dropped: run `datasette colorhist ingest`"
        return None

    def has_side_tables(self) -> bool:
        names = self.record.side_tables
        sql = (
            t"select count(*) from main.sqlite_master "
            t"where type = 'table' and name collate nocase in ({join_sql(names)})"
        )
        return bool(fetch_value(self.conn, sql) == len(names))

    def has_optional_table(self, optional: OptionalTable) -> bool:
        """Return True if the table exists and is not a user's table of that name."""
        columns = get_column_types(self.conn, self.record.get_table_name(optional))
        return optional.marker_column in columns

    def has_copy_table(self) -> bool:
        return self.has_optional_table(COPIES)

    def has_cache_table(self) -> bool:
        return self.has_optional_table(CACHE)

    def has_edit_triggers(self) -> bool:
        """Return True if the lineage is reliable. Rebuilding a table can drop its triggers."""
        names, table = self.record.edit_triggers, self.record.descriptor_table
        sql = (
            t"select count(*) from main.sqlite_master where type = 'trigger' "
            t"and name in ({join_sql(names)}) and tbl_name = {table} collate nocase"
        )
        return bool(fetch_value(self.conn, sql) == len(names))

    def has_key_index(self) -> bool:
        """Return True if a row of the user's table can be found by key without a table scan."""
        has_key = join_sql((t"{part} = 0" for part in self.record.build_key_sql("t")), " and ")
        sql = t"explain query plan select 1 from {self.table:table} t where {has_key}"
        return all(step.startswith("SEARCH") for *_, step in fetch_rows(self.conn, sql))

    def has_thumbnails(self) -> bool:
        sql = t"select 1 from {self.record.thumbnail_table:table} limit 1"
        return bool(fetch_rows(self.conn, sql))

    def list_columns(self) -> list[str]:
        """Return the column names of the user's table."""
        return list(get_column_types(self.conn, self.table))

    def list_side_tables(self, *, keyed_only: bool = False) -> list[str]:
        """Return the required side tables, and the optional ones that exist."""
        optional = (table for table in OPTIONAL_TABLES if not (keyed_only and table.primary_key))
        existing = filter(self.has_optional_table, optional)
        return [*self.record.side_tables, *map(self.record.get_table_name, existing)]

    def list_source_tables(self) -> list[str]:
        """Return the existing side tables that have `_source` and `_stamp` for a key."""
        record = self.record
        tables = record.descriptor_table, record.error_table, record.get_table_name(PENDING)
        return [table for table in tables if "_stamp" in get_column_types(self.conn, table)]

    def get_last_serial(self) -> int:
        sql = t"select max(_serial) from {self.record.descriptor_table:table}"
        return fetch_value(self.conn, sql) or 0

    def count_descriptors(self) -> int:
        sql = t"select count(*) from {self.record.descriptor_table:table}"
        return int(fetch_value(self.conn, sql))

    def read_serials(self) -> NDArray[np.int64]:
        """Return every serial in ascending order, including those of stale rows."""
        sql = t"select group_concat(_serial) from {self.record.descriptor_table:table}"
        return np.sort(parse_integers(fetch_value(self.conn, sql)))

    def find_serial(self, key: Key) -> int | None:
        """Return the serial of `key`, if the user's row exists and its image is unchanged."""
        record = self.record
        if len(key) != len(record.side_keys):
            return None
        # An untyped column can hold both 7 and '7'. Each matches the other only in its absence.
        columns = record.build_side_key_sql("c")
        conditions = (
            t"{column} in ({text}, {parse_number(text or '')})"
            for column, part in zip(columns, key, strict=True)
            for text in [None if part is None else str(part)]
        )
        rows = fetch_rows(
            self.conn,
            t"select _serial, {record.side_keys:name} from {record.descriptor_table:table} c "
            t"where {join_sql(conditions, ' and ')} and exists "
            t"(select 1 from {self.table:table} t where {record.build_match_sql('t', 'c')})",
        )
        rows.sort(key=lambda row: row[1:] != key)
        matches = (row for row in rows if all(map(_is_same_key_part, row[1:], key, strict=True)))
        return next((int(row[0]) for row in matches), None)

    def find_serials(self, keys: Sequence[Key]) -> NDArray[np.int64]:
        """Return the serials of `keys`, without consulting the user's table."""
        record = self.record
        if len(record.side_keys) == 1:
            values: list[Any] = [part for key in keys for part in key]
            # The plus lets a number match a text key, as it does in `colorhist_like`.
            parts = [t"+k.value"]
        else:
            values = list(keys)
            paths = (f"$[{index}]" for index in range(len(record.side_keys)))
            parts = [t"json_extract(k.value, {path})" for path in paths]
        sql = (
            t"select group_concat(c._serial) from json_each({to_json(values)}) k cross join "
            t"{record.descriptor_table:table} c on {record.build_has_key_sql('c', parts)}"
        )
        return parse_integers(fetch_value(self.conn, sql))

    def resolve_keys(self, value: Any) -> tuple[Key, ...]:
        """Return the keys of one row or a list of rows, each given by its key, path or URL."""
        return tuple(
            self._find_key_by_source(item) or parse_key(item, self.record)
            for item in split_keys(value, self.record)
        )

    def _find_key_by_source(self, value: object) -> Key | None:
        """Return the key of the row whose path or URL is `value`, unless `value` is a key."""
        record = self.record
        if not isinstance(value, str | os.PathLike) or record.source.is_inline:
            return None
        if isinstance(value, str) and self.find_serial((value,)):
            return None
        path = Path(value)
        suffixes, stamp_pattern = [os.fspath(value)], "*"
        if os.path.isfile(path):  # noqa: PTH113 (unlike Path's, it takes any text)
            # The table's paths start at its root, so they are suffixes of a shell's paths.
            parts = path.absolute().parts
            suffixes += ["/".join(parts[start:]) for start in range(1, len(parts))]
            # Another image may have the same name in another directory.
            stamp_pattern = f"{path.stat().st_size}:*"
        keys = fetch_rows(
            self.conn,
            t"select {record.side_keys:name} from {record.descriptor_table:table} "
            t"where _source in {suffixes:list} "
            t"and (_source = {suffixes[0]} or _stamp glob {stamp_pattern}) "
            t"order by length(_source) desc limit 1",
        )
        return keys[0] if keys else None

    def read_descriptor(self, serial: int, column: str) -> Any:
        """Return a cell of the descriptor table, or None if ingest has not filled it."""
        table = self.record.descriptor_table
        sql = t"select {column:name} from {table:table} where _serial = {serial}"
        return fetch_value(self.conn, sql)

    def read_descriptors(
        self, column: str, after: int, last: int, limit: int
    ) -> list[tuple[int, Any]]:
        """Return the first `limit` serials in (`after`, `last`], each with its `column`."""
        return fetch_rows(
            self.conn,
            t"select _serial, {column:name} from {self.record.descriptor_table:table} "
            t"where _serial > {after} and _serial <= {last} order by _serial limit {limit}",
        )

    def check_none_is_current(self, serials: Collection[int], column: str) -> None:
        """Raise if a search would miss any of the rows `serials`, whose `column` is not ready."""
        record = self.record
        if fetch_rows(
            self.conn,
            t"select 1 from {record.descriptor_table:table} c join {self.table:table} t "
            t"on {record.build_match_sql('t', 'c')} where c._serial in {serials:list} limit 1",
        ):
            raise ColorhistError(
                f"some rows of {self.table!r} have yet to get their {column}, as when a change of "
                "--grid or --hist is unfinished: run `datasette colorhist ingest` without "
                "--limit, or search by another method"
            )

    def read_colors(self, serial: int) -> dict[str, Any]:
        """Return the `palette` and `main_color` of a row."""
        table = self.record.descriptor_table
        sql = t"select {PALETTE_SQL}, main_color from {table:table} c where _serial = {serial}"
        [(palette, main_color)] = fetch_rows(self.conn, sql) or [("[]", None)]
        return {"palette": json.loads(palette), "main_color": main_color}

    def read_thumbnail(self, serial: int | None) -> bytes | None:
        record = self.record
        thumbnail = fetch_value(
            self.conn,
            t"select p.thumbnail from {record.descriptor_table:table} c "
            t"join {record.thumbnail_table:table} p on {record.build_same_key_sql('p', 'c')} "
            t"where c._serial = {serial}",
        )
        return None if thumbnail is None else bytes(thumbnail)

    def read_source(self, serial: int | None) -> tuple[Any, str] | None:
        """Return a row's image cell and its stamp, or None if the cell has changed or is gone."""
        record = self.record
        rows = fetch_rows(
            self.conn,
            t"select t.{record.source.column:name}, c._stamp "
            t"from {record.descriptor_table:table} c join {self.table:table} t "
            t"on {record.build_match_sql('t', 'c')} where c._serial = {serial} limit 1",
        )
        return rows[0] if rows else None


@lru_cache(maxsize=64)
def _parse_record(*cells: tuple[str, Any]) -> TableRecord:
    """Cached, because every search opens its store."""
    return TableRecord.from_row(dict(cells))


def _is_same_key_part(stored: Any, requested: Any) -> bool:
    """Return False where the number 7 matched the text `7`, although `requested` was `7.0`."""
    return not isinstance(stored, str) or stored == str(requested)
