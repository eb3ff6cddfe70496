"""A run's snapshot of a table's images, and of which ones are pending.

It is a temporary table, so that memory does not grow with the table and no lock is held on the
database while images are decoded.

Its alias is `w`. A join must qualify its columns, since the user's columns can have any name.
"""

from collections.abc import Container, Iterable, Iterator
from contextlib import closing
from enum import IntEnum
from string.templatelib import Template
from typing import Any, NamedTuple

from .listing import SCAN_TABLE, SOFT_DELETED_REASON
from .record import Key, compute_digest
from .sql import (
    Connection,
    execute_sql,
    fetch_rows,
    fetch_value,
    get_primary_key,
    join_sql,
    write_many,
    write_sql,
)
from .store import Store
from .user_table import has_rowid
from .writing import Indexed

PAGE_SIZE = 1000
MAX_BLOB_BATCH_BYTES = 2**26
_ROW_OVERHEAD_BYTES = 1000
_WORKLIST = t"temp.colorhist_worklist"
_REUSABLE = t"temp.colorhist_reusable"


class PendingReason(IntEnum):
    """Why a row is pending, in the order in which a run processes them."""

    NEW = 1
    # Its descriptors are of the same image, but were computed under other settings.
    OUTDATED = 2
    RETRY = 3


class RowStatus(NamedTuple):
    """What the side tables record about a row's current image."""

    number: int
    source: Any
    # A blob's digest. In a table of files, the quick stamp, or None if the file was not scanned.
    digest: str | None
    # None unless the key has descriptors.
    indexed_stamp: str | None
    has_same_source: bool
    is_complete: bool
    # None unless this source has failed.
    failed_stamp: str | None
    should_retry: bool
    is_soft_deleted: bool

    def matches_stamp(self, stamp: str | None) -> bool:
        """Return True if the row's source was indexed, with a stamp that starts with `stamp`."""
        indexed_stamp = self.indexed_stamp or ""
        return self.has_same_source and stamp is not None and indexed_stamp.startswith(stamp)


class PendingRow(NamedTuple):
    number: int
    key: Key
    source: Any
    reason: PendingReason
    # The stamp of the key's complete descriptors, whichever source they came from.
    old_stamp: str | None


class Worklist:
    """The keys and sources of a table's rows, with one row for each key."""

    def __init__(self, store: Store) -> None:
        self._store, self._conn, self._record = store, store.conn, store.record
        self._descriptors, self._thumbnails, self._errors = (
            t"{name:table}" for name in store.record.side_tables
        )
        self._keys = [f"k{index}" for index in range(len(store.record.side_keys))]
        self._pending_columns = t"number, source, reason, old_stamp, {self._keys:name}"
        self._select_pending = t"select {self._pending_columns} from {_WORKLIST} w"
        self._has_rowid = has_rowid(store.conn, store.table)
        # A row that lacks one of these descriptors is incomplete.
        self.required_columns = list(store.record.recipe.blob_columns)
        self._take_snapshot()
        # The number of images that were skipped because another has the same key.
        self.key_conflict_count = self._remove_key_conflicts()

    def copy_scanned_stamps(self) -> None:
        stamp = t"select quick_stamp from {SCAN_TABLE} where path = source"
        write_sql(self._conn, t"update {_WORKLIST} set digest = ({stamp})")

    def iter_status_pages(self) -> Iterator[list[RowStatus]]:
        sql = (
            t"select w.number, w.source, w.digest, d._stamp, d._source = w.source, "
            t"{self._build_is_complete_sql()}, e._stamp, e._retry, "
            t"e.reason is {SOFT_DELETED_REASON} from {_WORKLIST} w "
            t"left join {self._descriptors} d on {self._build_same_key_sql('d')} "
            t"left join {self._thumbnails} t on {self._build_same_key_sql('t')} "
            t"left join {self._errors} e on {self._build_same_key_sql('e')} "
            t"and e._source = w.source where true"
        )
        for page in iter_pages(self._conn, sql):
            yield list(map(RowStatus._make, page))

    def mark_pending(self, rows: Iterable[tuple[PendingReason | None, str | None, int]]) -> None:
        """Set the `reason` and `old_stamp` of each row `number`, given in that order."""
        sql = t"update {_WORKLIST} set reason = ?, old_stamp = ? where number = ?"
        write_many(self._conn, sql, rows)

    def mark_keys_pending(self, keys: Container[Key] | None, reason: PendingReason) -> None:
        """Mark the rows that have `keys`, or every row if `keys` is None."""
        sql = t"select number, {self._keys:name} from {_WORKLIST} w where true"
        for page in iter_pages(self._conn, sql):
            numbers = (row[0] for row in page if keys is None or row[1:] in keys)
            self.mark_pending((reason, None, number) for number in numbers)

    def clear_pending(self, side_table: str, condition: Template = t"true") -> None:
        """Unmark the rows whose key has a row `s` in `side_table` that meets `condition`."""
        rows = t"select 1 from {side_table:table} s where {self._build_same_key_sql('s')}"
        sql = t"update {_WORKLIST} as w set reason = null where exists ({rows} and {condition})"
        write_sql(self._conn, sql)

    def mark_unreachable(self, numbers: Iterable[int]) -> None:
        sql = t"update {_WORKLIST} set is_unreachable = true where number = ?"
        write_many(self._conn, sql, ((number,) for number in numbers))

    def iter_unreachable(self) -> Iterator[list[PendingRow]]:
        """Yield batches of the rows that were passed to `mark_unreachable`."""
        columns = t"number, source, {PendingReason.OUTDATED}, null, {self._keys:name}"
        for page in iter_pages(
            self._conn, t"select {columns} from {_WORKLIST} w where is_unreachable"
        ):
            yield list(map(_parse_pending_row, page))

    def count_pending(self) -> int:
        return self._count_rows(t"{_WORKLIST} where reason")

    def iter_pending(self, condition: Template = t"true") -> Iterator[PendingRow]:
        for reason in PendingReason:
            sql = t"{self._select_pending} where reason = {reason} and {condition}"
            for page in iter_pages(self._conn, sql):
                yield from map(_parse_pending_row, page)

    def iter_pending_sources(self) -> Iterator[PendingRow]:
        """Yield the first pending row of each source. `find_same_source_rows` gives the others."""
        self._create_index("colorhist_sources", ["source", "reason"])
        first = t"select min(number) from {_WORKLIST} o where o.source = w.source and o.reason > 0"
        yield from self.iter_pending(t"number = ({first})")

    def find_same_source_rows(self, row: PendingRow) -> list[PendingRow]:
        sql = t"{self._select_pending} where source = {row.source} and reason > 0 order by number"
        return list(map(_parse_pending_row, fetch_rows(self._conn, sql))) or [row]

    def iter_reusable(self) -> Iterator[list[tuple[PendingRow, Indexed]]]:
        """Yield batches of pending rows whose source is indexed under another key, with its data.

        A batch is no longer pending once the next is requested.
        """
        conn, columns = self._conn, list(self._record.recipe.column_types)
        # The results are copied, because the rows that supply them may be overwritten too.
        write_sql(conn, t"drop table if exists {_REUSABLE}")
        write_sql(
            conn,
            t"create table {_REUSABLE} as select d._source, d._stamp, t.thumbnail, "
            t"{join_sql(t'd.{column:name}' for column in columns)} from {self._descriptors} d "
            t"left join {self._thumbnails} t on {self._record.build_same_key_sql('t', 'd')} "
            t"where {self._build_is_complete_sql()} "
            t"and d._source in (select source from {_WORKLIST} where reason) group by d._source",
        )
        write_sql(conn, t"create index temp.colorhist_reused on colorhist_reusable (_source)")
        sql = (
            t"select {self._pending_columns}, _stamp, thumbnail, {columns:name} "
            t"from {_WORKLIST} w cross join {_REUSABLE} on _source = source where reason"
        )
        split = 4 + len(self._keys)

        def build_result(stamp: str, thumbnail: bytes | None, *values: bytes | str) -> Indexed:
            return Indexed(stamp, dict(zip(columns, values, strict=True)), thumbnail)

        for page in iter_pages(self._conn, sql):
            yield [(_parse_pending_row(row[:split]), build_result(*row[split:])) for row in page]
            self.mark_pending((None, None, row[0]) for row in page)

    def iter_pending_blobs(self) -> Iterator[tuple[PendingRow, object]]:
        """Yield each pending row with its cell, unless that has changed since the snapshot."""
        conn, record = self._conn, self._record
        if self._has_rowid:
            for row in self.iter_pending():
                for expected_digest, content in fetch_rows(
                    conn,
                    t"select w.digest, r.{record.source.column:name} from {_WORKLIST} w cross join "
                    t"{record.table:table} r on r._rowid_ = w.row_id where w.number = {row.number}",
                ):
                    if compute_digest(content) == expected_digest:
                        yield row, content
            return
        # Without a rowid, each lookup could scan the table, so scan it once.
        self._create_index("colorhist_keys", self._keys)
        for content, *key in self._scan_blobs():
            sql = (
                t"{self._select_pending} where reason and digest is {compute_digest(content)} "
                t"and ({self._keys:name}) = ({join_sql(key)})"
            )
            for row in map(_parse_pending_row, fetch_rows(conn, sql)):
                self.mark_pending([(None, None, row.number)])
                yield row, content

    def find_orphan_keys(self) -> list[Key]:
        """Return the keys in the side tables that no image has any more."""
        keys, tables = self._record.side_keys, self._record.side_tables
        stored = join_sql((t"select {keys:name} from {name:table}" for name in tables), " union ")
        return fetch_rows(self._conn, t"{stored} except select {self._keys:name} from {_WORKLIST}")

    def _scan_blobs(self) -> Iterator[tuple[Any, ...]]:
        """Yield each row's image cell and key. Concurrent writes may make it skip some.

        No cursor stays open between rows: after another process's write, it would fail this one's.
        """
        record, offset = self._record, 0
        columns = t"r.{record.source.column:name}, {join_sql(record.build_key_sql('r'))}"
        while True:
            sql = t"select {columns} from {record.table:table} r limit -1 offset {offset}"
            rows, size = [], 0
            with closing(execute_sql(self._conn, sql)) as cursor:
                while size < MAX_BLOB_BATCH_BYTES and (row := cursor.fetchone()):
                    rows.append(row)
                    size += _ROW_OVERHEAD_BYTES + (len(row[0]) if isinstance(row[0], bytes) else 0)
            if not rows:
                return
            offset += len(rows)
            yield from rows

    def _take_snapshot(self) -> None:
        conn, record = self._conn, self._record
        keys = join_sql(record.build_key_sql("r"))
        is_hashed = record.source.is_inline and record.key_columns
        digest = record.build_digest_sql("r") if is_hashed else None
        rowid = t"r._rowid_" if self._has_rowid else None
        order = t"order by {keys}" if record.key_columns else t""
        write_sql(conn, t"drop table if exists {_WORKLIST}")
        write_sql(
            conn,
            t"create table {_WORKLIST} (number integer primary key, {self._keys:name}, "
            t"source, digest, row_id, reason, old_stamp, is_unreachable)",
        )
        write_sql(
            conn,
            t"insert into {_WORKLIST} ({self._keys:name}, source, digest, row_id) "
            t"select {keys}, {record.build_source_sql('r')}, {digest}, {rowid} "
            t"from {record.table:table} r where {record.build_has_image_sql('r')} {order}",
        )
        if not record.key_columns:
            write_sql(conn, t"update {_WORKLIST} set digest = k0")

    def _remove_key_conflicts(self) -> int:
        """Keep each key's recorded row, or else its first, so that runs do not alternate."""
        record, keys = self._record, self._keys
        if record.key_columns and record.key_columns == get_primary_key(self._conn, record.table):
            return 0
        images = t"(select distinct {keys:name}, source, digest from {_WORKLIST})"
        image_count = self._count_rows(images)
        is_recorded = t"0"
        if self._store.has_side_tables():
            conditions = (
                t"exists (select 1 from {side} s where {self._build_same_key_sql('s')} "
                t"and s._source = w.source and (w.digest is null or s._stamp = w.digest))"
                for side in (self._descriptors, self._errors)
            )
            is_recorded = join_sql(conditions, " or ")
        write_sql(
            self._conn,
            t"delete from {_WORKLIST} where number in (select number from (select number, "
            t"row_number() over (partition by {keys:name} order by ({is_recorded}) = 0, number) "
            t"as position from {_WORKLIST} w) where position > 1)",
        )
        return image_count - self._count_rows(_WORKLIST)

    def _build_is_complete_sql(self) -> Template:
        """Return the condition that descriptor row `d` and thumbnail row `t` meet the settings."""
        record = self._record
        conditions = [
            t"d._serial > {record.settings.last_outdated_serial}",
            record.build_has_descriptors_sql("d", self.required_columns),
        ]
        if record.settings.thumbnail_size:
            conditions.append(t"t.{record.side_keys[0]:name} is not null")
        return t"({join_sql(conditions, ' and ')})"

    def _build_same_key_sql(self, side: str) -> Template:
        return self._record.build_has_key_sql(side, [t"+w.{name:name}" for name in self._keys])

    def _create_index(self, name: str, columns: list[str]) -> None:
        sql = t"create index if not exists temp.{name:name} on colorhist_worklist ({columns:name})"
        write_sql(self._conn, sql)

    def _count_rows(self, source: Template) -> int:
        return int(fetch_value(self._conn, t"select count(*) from {source}"))


def iter_pages(
    conn: Connection, sql: Template, order: Template = t"w.number"
) -> Iterator[list[Any]]:
    """Paginate `sql`, which ends in a `where` clause and selects `order` first."""
    last = 0
    while page := fetch_rows(
        conn, t"{sql} and {order} > {last} order by {order} limit {PAGE_SIZE}"
    ):
        last = page[-1][0]
        yield page


def _parse_pending_row(row: tuple[Any, ...]) -> PendingRow:
    number, source, reason, old_stamp, *key = row
    return PendingRow(number, tuple(key), source, PendingReason(reason), old_stamp)
