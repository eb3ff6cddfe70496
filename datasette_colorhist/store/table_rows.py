"""Descriptors for rows that Datasette, not a search, selects from a table or its side tables."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from string.templatelib import Template
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .record import OPTIONAL_TABLES, Key, TableRecord, compute_digest
from .scope import Scope
from .sql import fetch_column, fetch_rows, fetch_value, join_sql, parse_integers
from .store import Store
from .user_table import has_rowid

# A facet is suggested if the first rows, up to this many, have more than one colour.
_SAMPLED_ROWS = 1000


class StoredRow(NamedTuple):
    key: Key
    serial: int
    palette: str | None
    has_thumbnail: bool


class CurrentRows(NamedTuple):
    """The rows of a table that are indexed and unchanged since, sorted by rowid."""

    rowids: NDArray[np.int64]
    serials: NDArray[np.int64]

    def select_rowids(self, mask: NDArray[np.bool_]) -> NDArray[np.int64]:
        """Return the rowids that pass `mask`, which is indexed by serial."""
        # Serials past the end are clipped to a last flag that is False.
        return self.rowids.compress(np.append(mask, False).take(self.serials, mode="clip"))


def read_current_rows(store: Store) -> CurrentRows | None:
    """Return None for a table without rowids, or one whose blobs would all have to be hashed."""
    record = store.record
    if not (record.key_columns and has_rowid(store.conn, store.table)):
        return None
    [texts] = fetch_rows(
        store.conn,
        t"select group_concat(t._rowid_), group_concat(c._serial) "
        t"from {store.table:table} t cross join {record.descriptor_table:table} c "
        t"on {record.build_match_sql('t', 'c', verify_digest=False)}",
    )
    rowids, serials = map(parse_integers, texts)
    order = rowids.argsort(kind="stable")
    return CurrentRows(rowids[order], serials[order])


def find_rowids(store: Store, condition: Template) -> NDArray[np.int64]:
    sql = t"select group_concat(_rowid_) from {store.table:table} where {condition}"
    return parse_integers(fetch_value(store.conn, sql))


def get_rowid_range(store: Store) -> tuple[int, int]:
    table = t"{store.table:table}"
    sql = t"select (select min(_rowid_) from {table}), (select max(_rowid_) from {table})"
    [(min_rowid, max_rowid)] = fetch_rows(store.conn, sql)
    return min_rowid or 0, max_rowid or 0


def has_several_colors(store: Store, column: str) -> bool:
    """Return True if the first rows differ in `column`, which holds colour names."""
    sql = (
        t"select distinct word from (select {column:name} as word "
        t"from {store.record.descriptor_table:table} where word is not null "
        t"limit {_SAMPLED_ROWS}) limit 2"
    )
    return len(fetch_rows(store.conn, sql)) > 1


def build_is_flagged_sql(flags: Template, position: Template) -> Template:
    """Return the condition that the blob `flags` has a 1 at `position`, counted from 1."""
    return t"substr({flags}, {position}, 1) = x'01'"


def build_flagged_serial_sql(record: TableRecord, flags: Template, *, is_sparse: bool) -> Template:
    """Return a condition on the user's table: that a row's current serial is set in `flags`.

    `is_sparse` says that few are, which affects only the speed of the condition.
    """
    # The descriptor table's name is longer than the user's, so it cannot shadow that.
    row, side = record.table, record.descriptor_table
    flagged = t"from {side:table} where {build_is_flagged_sql(flags, t'{side:name}._serial')}"
    match = record.build_match_sql(row, side, verify_digest=False)
    condition = t"exists (select 1 {flagged} and {match})"
    if not record.key_columns:
        # The key is a digest. Only a blob of the right length is worth hashing.
        length = record.build_source_sql(row)
        return t"{length} in (select {side:name}._source {flagged}) and {condition}"
    if is_sparse:
        row_key, side_key = record.build_key_sql(row)[0], record.build_side_key_sql(side)[0]
        return t"{row_key} in (select {side_key} {flagged}) and {condition}"
    return condition


def build_is_current_sql(
    store: Store, side_table: str, replaced_serials: Template | None
) -> Template:
    """Return a condition on `side_table`: that the user's row exists and has the same image.

    Blobs are hashed only for the errors table. For the others, `replaced_serials` is a JSON array
    of the serials whose blobs have changed.
    """
    record, descriptors = store.record, store.record.descriptor_table
    if side_table in (record.get_table_name(t) for t in OPTIONAL_TABLES if not t.is_displayed):
        return t"0"
    if side_table == record.error_table:
        return _build_has_source_sql(store, side_table, verify_digest=True)
    condition = _build_has_source_sql(store, descriptors, verify_digest=False)
    if replaced_serials is not None:
        replaced = t"select value from json_each({replaced_serials})"
        condition += t" and {descriptors:name}._serial not in ({replaced})"
    if side_table == descriptors:
        return condition
    same_key = record.build_same_key_sql(descriptors, side_table)
    return t"exists (select 1 from {descriptors:table} where {same_key} and {condition})"


def _build_has_source_sql(store: Store, side: str, *, verify_digest: bool) -> Template:
    record, table = store.record, t"{store.table:table} t"
    if record.key_columns and store.has_key_index():
        match = record.build_match_sql("t", side, verify_digest=verify_digest)
        return t"exists (select 1 from {table} where {match})"
    # Without an index, the table is scanned once for the whole query, and not once for each row.
    side_values, row_values = [t"{side:name}._source"], [record.build_source_sql("t")]
    if record.key_columns:
        side_values += record.build_side_key_sql(side)
        row_values += record.build_key_sql("t")
    if verify_digest and record.source.is_inline:
        side_values.append(t"{side:name}._stamp")
        row_values.append(record.build_digest_sql("t"))
        table += t" where {row_values[0]} in (select _source from {side:table})"
    # The plus keeps SQLite from looking up the whole list for each thumbnail.
    return t"(+{join_sql(side_values, ', +')}) in (select {join_sql(row_values)} from {table})"


def find_side_row_serials(store: Store, side_table: str, condition: Template) -> list[int]:
    """Return the serials of the keys of the rows in `side_table` that meet `condition`."""
    record = store.record
    return fetch_column(
        store.conn,
        t"select c._serial from {side_table:table} cross join {record.descriptor_table:table} c "
        t"on {record.build_same_key_sql('c', side_table)} where {condition}",
    )


def find_stored_rows(store: Store, rows: Sequence[Mapping[str, Any]]) -> list[StoredRow | None]:
    """Return what is stored for each of `rows` that is indexed and includes its key columns."""
    matches = [_find_stored_row(store, row) for row in rows]
    if all(store.record.source.column in row for row in rows):
        return matches
    # One query for all, because a key without an index costs a table scan.
    serials = [match.serial for match in matches if match]
    current = Scope(store).find_members(serials, verify_digest=False) if serials else {}
    return [match if match and match.serial in current else None for match in matches]


def _find_stored_row(store: Store, row: Mapping[str, Any]) -> StoredRow | None:
    """The source is compared only if `row` includes that column."""
    record = store.record
    cell = row.get(record.source.column)
    key = tuple(map(row.get, record.key_columns)) or (compute_digest(cell),)
    source = len(cell) if isinstance(cell, bytes) else cell
    matches = fetch_rows(
        store.conn,
        t"select c._serial, c.palette, {_build_has_thumbnail_sql(record)} "
        t"from {record.descriptor_table:table} c where {record.build_has_key_sql('c', key)} "
        t"and (c._source = {source} or {record.source.column not in row})",
    )
    return StoredRow(key, *matches[0]) if matches else None


def find_child_rows(
    store: Store, column: str, parent_keys: Sequence[Any], limit: int
) -> list[list[StoredRow]]:
    """For each of `parent_keys`, return the first `limit` indexed rows that have it in `column`."""
    record = store.record
    keys, descriptors = join_sql(record.build_side_key_sql("c")), record.descriptor_table
    # The palette is at the end of a wide row, so it is read only for the rows that are returned.
    children = (
        t"select t.{column:name} as parent_key, c._serial as serial, "
        t"row_number() over (partition by t.{column:name} order by {keys}) as position "
        t"from {store.table:table} t cross join {descriptors:table} c "
        t"on {record.build_match_sql('t', 'c', verify_digest=False)} "
        t"where t.{column:name} in ({join_sql(parent_keys)})"
    )
    sql = (
        t"select o.parent_key, c._serial, c.palette, {_build_has_thumbnail_sql(record)}, {keys} "
        t"from ({children}) o cross join {descriptors:table} c on c._serial = o.serial "
        t"where o.position <= {limit} order by o.position"
    )
    # Keyed by text, since a text column may refer to a numeric one.
    rows = defaultdict(list)
    for parent_key, serial, palette, has_thumbnail, *key in fetch_rows(store.conn, sql):
        rows[str(parent_key)].append(StoredRow(tuple(key), serial, palette, has_thumbnail))
    return [rows[str(value)] if value is not None else [] for value in parent_keys]


def _build_has_thumbnail_sql(record: TableRecord) -> Template:
    same_key = record.build_same_key_sql("p", "c")
    return t"exists (select 1 from {record.thumbnail_table:table} p where {same_key})"


def find_key_by_value(
    store: Store, value: bytes | str, cells: Sequence[tuple[str, Any]]
) -> Key | None:
    """Return the key, among the named `cells`, of a current row with this thumbnail or palette."""
    record, cells_by_name = store.record, dict(cells)
    keys = [
        tuple(map(cells_by_name.get, names)) for names in (record.key_columns, record.side_keys)
    ]
    if len(record.side_keys) == 1:
        keys += [(cell,) for _, cell in cells if cell != value]
    table, column = record.descriptor_table, "palette"
    if isinstance(value, bytes):
        table, column = record.thumbnail_table, "thumbnail"
    for key in filter(None, dict.fromkeys(keys)):
        for stored_key in fetch_rows(
            store.conn,
            t"select {record.side_keys:name} from {table:table} s "
            t"where {record.build_has_key_sql('s', key)} and s.{column:name} = {value}",
        ):
            if store.find_serial(stored_key) is not None:
                return tuple(stored_key)
    return None
