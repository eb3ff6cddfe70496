"""The record of the files whose rows the user deleted from a table of files.

The database may be published, so an entry has only the file's stamp and a hash of its path.
"""

import hashlib
from typing import NamedTuple

from .record import WITHDRAWN, Key
from .sql import fetch_rows, write_many, write_sql
from .store import Store


class Withdrawal(NamedTuple):
    stamp: str
    # Empty once the file has left its path.
    path_hash: str


def hash_path(cell: str) -> str:
    return hashlib.sha256(cell.encode()).hexdigest()[:32]


def read_withdrawals(store: Store) -> set[Withdrawal]:
    if not store.has_optional_table(WITHDRAWN):
        return set()
    sql = t"select _stamp, _path_hash from {store.record.get_table_name(WITHDRAWN):table}"
    return set(map(Withdrawal._make, fetch_rows(store.conn, sql)))


def write_withdrawals(store: Store, withdrawals: set[Withdrawal]) -> None:
    """Replace the rows of the table, which must exist. Hold a write transaction."""
    table = store.record.get_table_name(WITHDRAWN)
    write_sql(store.conn, t"delete from {table:table}")
    write_many(store.conn, t"insert into {table:table} values (?, ?)", withdrawals)


def find_deleted_rows(store: Store) -> tuple[set[Key], set[Withdrawal]]:
    """Return the keys that only the side tables have, and their files that have no other row."""
    keys, withdrawals = set(), set()
    for side in store.list_source_tables():
        for id, cell, stamp, has_row in fetch_rows(
            store.conn,
            t"select id, cast(_source as text), coalesce(_stamp, ''), "
            t"exists (select 1 from {store.table:table} t where t.path = s._source) "
            t"from {side:table} s where id not in (select id from {store.table:table})",
        ):
            keys.add((id,))
            if not has_row:
                withdrawals.add(Withdrawal(stamp, hash_path(cell or "")))
    return keys, withdrawals
