"""The table `T_colorhist_copies`, which has a row for each image that is in a group of copies."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from itertools import groupby
from math import isclose
from operator import attrgetter
from string.templatelib import Template
from typing import Any, NamedTuple

from ..descriptors.registry import SEQUENCE_COLUMN, SIZE_COLUMNS
from ..store.record import COPY_COLUMNS, Key, TableRecord
from ..store.schema import update_settings
from ..store.sql import (
    execute_sql,
    fetch_column,
    fetch_value,
    join_sql,
    open_write_transaction,
    splice_sql,
    write_many,
)
from ..store.store import Store

# Every kind of stamp ends with at least this many digits of a digest of the image.
_DIGEST_LENGTH = 20


class Size(NamedTuple):
    """The size of an original. All are None for a row that was migrated without it."""

    width: int | None
    height: int | None
    bytes: int | None

    @property
    def pixels(self) -> int:
        return (self.width or 0) * (self.height or 0)

    def is_similar_to(self, other: Size, tolerance: float) -> bool:
        """Whether the dimensions are equal, and the lengths within the fraction `tolerance`."""
        lengths = self.bytes or 0, other.bytes or 0
        return self[:2] == other[:2] and isclose(*lengths, rel_tol=tolerance)


class IndexedImage(NamedTuple):
    """What the descriptor table records about a row's original."""

    serial: int
    key: Key
    # Its path or URL, or the length of its blob.
    source: object
    stamp: str
    size: Size
    # Whether it has several pages or frames.
    is_sequence: bool

    @property
    def digest(self) -> str:
        return self.stamp[-_DIGEST_LENGTH:]

    @property
    def modified_at(self) -> int | None:
        """The file's mtime in nanoseconds. None for a blob or a URL."""
        match = re.fullmatch(r"\d+:(-?\d+):-?\d+:\w+", self.stamp)
        return int(match[1]) if match else None


class Source(NamedTuple):
    """The location of an original that exists."""

    # Text that changes whenever the content may have, such as a file's size and times.
    state: str
    # A value that is equal for all paths and links to one file.
    identity: object
    is_link: bool
    # Returns None unless the content is what was indexed.
    read_content: Callable[[], bytes | None]
    # Absolute. None for a blob.
    path: str | None = None


# Returns the location of a row's original, or None if it is missing or inaccessible.
type Locator = Callable[[IndexedImage], Source | None]


class Entry(NamedTuple):
    """What is stored about an image in its group."""

    serial: int
    score: float = 1
    # How this image differs from the group's leader, and the leader from this image.
    differences: tuple[str, ...] = ()
    leader_differences: tuple[str, ...] = ()
    # Why the leader ranks above this image.
    leader_reason: str | None = None
    # None unless the original could be read, and had the content that was indexed.
    sha256: str | None = None
    # The original's `Source.state` at that time. None if it was missing.
    source_state: str | None = None
    # The `sha256` of the file of which this image is a verified reduction.
    reduction_of: str | None = None
    # Whether its path is a link to another member's file, or a symbolic link to any file.
    is_link: bool = False


class Member(NamedTuple):
    group: int
    # From 1, for the leader. Images that have left the group leave gaps.
    rank: int
    entry: Entry
    image: IndexedImage


def get_missing_thumbnails_message(store: Store) -> str | None:
    """Return an error message if the table has images but stores no thumbnails."""
    if store.has_thumbnails() or not store.get_last_serial():
        return None
    return (
        f"{store.table!r} stores no thumbnails, which finding copies needs: "
        "run `ingest` with --thumbnail-size 256"
    )


def get_last_searched_serial(store: Store) -> int:
    return store.record.settings.last_searched_serial if store.has_copy_table() else 0


def save_chosen_serials(store: Store, serials: Collection[int]) -> None:
    """Record that the user chose to keep `serials`, replacing earlier choices in their groups."""
    replaced = {member.entry.serial for group in read_groups(store, serials) for member in group}
    kept_serials = sorted({*store.record.settings.kept_serials} - replaced | {*serials})
    with open_write_transaction(store.conn):
        update_settings(store, kept_serials=kept_serials)


def read_groups(store: Store, serials: Collection[int] | None = None) -> list[list[Member]]:
    """Return all groups, or those that contain `serials`, without consulting the user's table."""
    numbers = None if serials is None else {*read_group_numbers(store, serials).values()}
    if numbers == set() or not store.has_copy_table():
        return []
    image_columns = _list_image_columns(store.record)
    where = t"where copy_group in {numbers:list}" if numbers else t""
    cursor = execute_sql(
        store.conn,
        t"select {join_sql(image_columns)}, g.* from {_join_tables(store.record)} {where} "
        t"order by copy_group, copy_rank",
    )
    start = len(image_columns) + len(store.record.side_keys)
    names = [column[0] for column in cursor.description[start:]]
    members = (
        _parse_member(
            _parse_image(row[: len(image_columns)]), dict(zip(names, row[start:], strict=True))
        )
        for row in cursor
    )
    return [list(group) for _, group in groupby(members, attrgetter("group"))]


def read_images(store: Store, serials: Iterable[int]) -> dict[int, IndexedImage]:
    sql = (
        t"select {join_sql(_list_image_columns(store.record))} "
        t"from {store.record.descriptor_table:table} c where c._serial in {serials:list}"
    )
    return {row[0]: _parse_image(row) for row in execute_sql(store.conn, sql)}


def count_members(store: Store) -> int:
    sql = t"select count(*) from {store.record.copy_table:table}"
    return int(fetch_value(store.conn, sql)) if store.has_copy_table() else 0


def read_group_numbers(store: Store, serials: Collection[int] | None = None) -> dict[int, int]:
    """Map each of `serials` that is in a group, or every such serial, to its group, by rank."""
    if not store.has_copy_table():
        return {}
    where = t"" if serials is None else t"where c._serial in {serials:list}"
    sql = t"select c._serial, copy_group from {_join_tables(store.record)} {where}"
    return dict(execute_sql(store.conn, t"{sql} order by +copy_rank"))


def find_identical_files(store: Store) -> list[list[int]]:
    """Return the sorted serials of each set of rows whose originals had the same digest."""
    # Past its start, a file's digest is a checksum, which two among very many files can share.
    sql = (
        t"select json_group_array(_serial) from {store.record.descriptor_table:table} "
        t"where _stamp != '' group by substr(_stamp, {-_DIGEST_LENGTH}), rgb having count(*) > 1"
    )
    return [sorted(json.loads(serials)) for serials in fetch_column(store.conn, sql)]


def replace_groups(
    store: Store,
    old_numbers: Iterable[int],
    new_groups: Iterable[list[Entry]],
    last_searched_serial: int,
) -> None:
    """Replace groups in one transaction. A group's number is the serial of its leader.

    No new member is marked redundant: `mark_redundant` does that.
    """
    conn, record = store.conn, store.record
    placeholders = splice_sql(", ".join(f":{name}" for name in COPY_COLUMNS))
    insert = (
        t"replace into {record.copy_table:table} select {record.side_keys:name}, {placeholders} "
        t"from {record.descriptor_table:table} where _serial = :serial"
    )
    rows = (
        _format_member(group[0].serial, rank, entry)
        for group in new_groups
        for rank, entry in enumerate(group, 1)
    )
    with open_write_transaction(conn):
        delete = t"delete from {record.copy_table:table} where copy_group in {old_numbers:list}"
        execute_sql(conn, delete)
        write_many(conn, insert, rows)
        update_settings(store, last_searched_serial=last_searched_serial)


def mark_redundant(store: Store, serials: Collection[int]) -> None:
    """Set `copy_redundant` for exactly `serials`. Nothing is written if that is already so."""
    conn, record = store.conn, store.record
    marked = t"select c._serial from {_join_tables(record)} where copy_redundant"
    if set(fetch_column(conn, marked)) == set(serials):
        return
    with open_write_transaction(conn):
        execute_sql(
            conn,
            t"update {record.copy_table:table} as g set copy_redundant = ("
            t"select c._serial from {record.descriptor_table:table} c "
            t"where {record.build_same_key_sql('c', 'g')}) in {serials:list} is true",
        )


def _join_tables(record: TableRecord) -> Template:
    return (
        t"{record.copy_table:table} g join {record.descriptor_table:table} c "
        t"on {record.build_same_key_sql('c', 'g')}"
    )


def _list_image_columns(record: TableRecord) -> list[Template]:
    names = "_serial", "_source", "_stamp", SEQUENCE_COLUMN, *SIZE_COLUMNS, *record.side_keys
    return [t"c.{name:name}" for name in names]


def _parse_image(row: tuple[Any, ...]) -> IndexedImage:
    serial, source, stamp, is_sequence, width, height, length, *key = row
    size = Size(width, height, length)
    return IndexedImage(serial, tuple(key), source, stamp or "", size, bool(is_sequence))


def _parse_member(image: IndexedImage, row: dict[str, Any]) -> Member:
    entry = Entry(
        image.serial,
        row["copy_score"],
        tuple(json.loads(row["copy_differences"])),
        tuple(json.loads(row["_best_differences"])),
        row.get("_leader_reason"),
        row.get("_sha256"),
        row.get("_source_state"),
        row.get("_reduction_of"),
        bool(row.get("_is_link")),
    )
    return Member(row["copy_group"], row["copy_rank"], entry, image)


def _format_member(group: int, rank: int, entry: Entry) -> dict[str, Any]:
    return {
        "serial": entry.serial,
        "copy_group": group,
        "copy_rank": rank,
        "copy_score": entry.score,
        "copy_differences": json.dumps(entry.differences),
        "copy_redundant": False,
        "_leader_reason": entry.leader_reason,
        "_sha256": entry.sha256,
        "_source_state": entry.source_state,
        "_reduction_of": entry.reduction_of,
        "_is_link": entry.is_link,
        "_best_differences": json.dumps(entry.leader_differences),
    }
