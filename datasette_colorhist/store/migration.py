"""Read and rewrite the descriptor rows of format 1."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..descriptors.registry import SWATCHES, ColumnValues
from .record import Key
from .side_rows import insert_row
from .sql import (
    Connection,
    execute_sql,
    fetch_dicts,
    fetch_rows,
    fetch_value,
    join_sql,
    open_write_transaction,
)
from .store import Store
from .tags import RowTags
from .worklist import Worklist, iter_pages

_IS_UNMIGRATED = t"s.{SWATCHES.name:name} is null"


class UnmigratedRow(NamedTuple):
    """The descriptors of a format 1 row from which the new ones can be estimated."""

    key: Key
    subject: bytes
    blocks: bytes


@dataclass(frozen=True)
class Migrated:
    """New values for some columns of a format 1 row."""

    descriptors: ColumnValues
    # True if no image was available, and they were derived from other descriptors.
    is_estimate: bool = False


def count_unmigrated(store: Store) -> int:
    sql = t"select count(*) from {store.record.descriptor_table:table} s where {_IS_UNMIGRATED}"
    return int(fetch_value(store.conn, sql))


def iter_unmigrated(store: Store) -> Iterator[tuple[UnmigratedRow, bytes]]:
    """Yield each format 1 row with its thumbnail, which is empty if it has none."""
    record = store.record
    sql = (
        t"select s._serial, cast(t.thumbnail as blob), s.subject, s.blocks, "
        t"{join_sql(record.build_side_key_sql('s'))} from {record.descriptor_table:table} s "
        t"left join {record.thumbnail_table:table} t on {record.build_same_key_sql('t', 's')} "
        t"where {_IS_UNMIGRATED}"
    )
    for page in iter_pages(store.conn, sql, t"s._serial"):
        for _, thumbnail, subject, blocks, *key in page:
            yield UnmigratedRow(tuple(key), subject, blocks), thumbnail or b""


def clear_migrated(store: Store, worklist: Worklist) -> None:
    """Unmark the pending rows of `worklist` that are already in the current format."""
    worklist.clear_pending(store.record.descriptor_table, t"not ({_IS_UNMIGRATED})")


def write_migrated(store: Store, rows: Iterable[tuple[Key, Migrated]]) -> None:
    """Reinsert each descriptor row, since a loaded index reads only new serials."""
    conn, record = store.conn, store.record
    with open_write_transaction(conn):
        for key, migrated in rows:
            target = (
                t"{record.descriptor_table:table} as c where {record.build_has_key_sql('c', key)}"
            )
            for old_row in fetch_dicts(conn, t"select * from {target}"):
                # An outdated row is recognised by its serial, so it keeps that.
                if old_row["_serial"] > record.settings.last_outdated_serial:
                    del old_row["_serial"]
                execute_sql(conn, t"delete from {target}")
                tags = _merge_tags(RowTags.from_cells(old_row), migrated.descriptors)
                insert_row(conn, record.descriptor_table, old_row | migrated.descriptors | tags)


def _merge_tags(old: RowTags, descriptors: ColumnValues) -> ColumnValues:
    new, main_color = RowTags.from_cells(descriptors), old.written[0]
    # A name that may be an edit is kept, without counting as a correction.
    if main_color not in (old.computed[0], new.computed[0], None):
        names = main_color, main_color
        new = new.with_names(names, written=names, computed=[*names, *new.computed[2:]])
    return new.inherit_edits(old).to_cells()


def wipe_free_space(conn: Connection) -> bool:
    """Vacuum the file, so that nothing deleted stays in it. Return False if that is not safe.

    SQLite would renumber the rows of a table that has neither a primary key nor an index.
    """
    renumbered_tables = t"""
        select 1 from main.sqlite_master m
        where type = 'table' and rootpage and name not glob 'sqlite_*'
        and not exists (select 1 from pragma_table_info(m.name, 'main') where pk)
        and not exists (select 1 from pragma_index_list(m.name, 'main'))"""
    if fetch_rows(conn, renumbered_tables):
        return False
    try:
        conn.execute("vacuum")
    except conn.OperationalError:  # in a transaction, in use, or short of disk space
        return False
    return True
