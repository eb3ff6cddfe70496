"""Inspect and sample a user's table, which need not be indexed."""

from collections.abc import Iterator
from typing import Any

from .sql import Connection, execute_sql, fetch_column, fetch_rows, get_column_types


def is_view(conn: Connection, table: str) -> bool:
    sql = t"select 1 from main.sqlite_master where type = 'view' and name = {table} collate nocase"
    return bool(fetch_rows(conn, sql))


def can_create_index(conn: Connection, table: str) -> bool:
    """Return False for a view or a virtual table, which has no pages."""
    sql = t"select 1 from main.sqlite_master where rootpage and name = {table} collate nocase"
    return bool(fetch_rows(conn, sql))


def has_rowid(conn: Connection, table: str) -> bool:
    """Return True if `_rowid_` names the rowid of `table`."""
    if is_view(conn, table) or "_rowid_" in map(str.lower, get_column_types(conn, table)):
        return False
    try:
        fetch_rows(conn, t"select _rowid_ from {table:table} limit 0")
    except conn.OperationalError:
        return False
    return True


def is_empty(conn: Connection, table: str) -> bool:
    return not fetch_rows(conn, t"select 1 from {table:table} limit 1")


def has_blobs(conn: Connection, table: str, column: str) -> bool:
    sql = t"select 1 from {table:table} where typeof({column:name}) = 'blob' limit 1"
    return bool(fetch_rows(conn, sql))


def read_first_values(conn: Connection, table: str, column: str, limit: int = 100) -> list[Any]:
    """Return the first `limit` non-empty values of `column`, truncated to 2,000 characters."""
    return fetch_column(
        conn,
        t"select substr({column:name}, 1, 2000) from {table:table} "
        t"where length({column:name}) limit {limit}",
    )


def iter_distinct_values(conn: Connection, table: str, column: str) -> Iterator[Any]:
    sql = t"select distinct {column:name} from {table:table} where length({column:name})"
    return (value for (value,) in execute_sql(conn, sql))
