"""The table `colorhist_colors`, which holds the user's colour books."""

import json
from collections.abc import Mapping
from functools import lru_cache

from ..color.books import NO_BOOKS, Books, make_name_key
from ..errors import ColorhistError
from .sql import (
    Connection,
    execute_sql,
    fetch_column,
    fetch_value,
    find_table_name,
    get_column_types,
    open_write_transaction,
    write_many,
)

BOOK_TABLE = "colorhist_colors"


def read_books(conn: Connection, *, is_suggested: bool = True) -> Books:
    """Return the books of the database. Equal rows give the same object, so it can key a cache."""
    if not _has_book_columns(conn):
        return NO_BOOKS
    rows = fetch_value(
        conn,
        t"select json_group_array(json_array(book || '', name || '', color || '')) "
        t"from {BOOK_TABLE:table} where book || name || color is not null",
    )
    return _parse_books(rows, is_suggested)


def write_book(conn: Connection, book: str, colors: Mapping[str, str]) -> None:
    """Replace the rows of `book`, however it is spelled, with the `colors` of each name."""
    with open_write_transaction(conn):
        if not find_table_name(conn, BOOK_TABLE):
            execute_sql(
                conn,
                t"create table {BOOK_TABLE:name} (book text not null, name text not null, "
                t"color text not null, primary key (book, name))",
            )
        elif not _has_book_columns(conn):
            raise ColorhistError(
                f"the table {BOOK_TABLE} lacks the columns book, name and color: rename it"
            )
        names = fetch_column(conn, t"select distinct book from {BOOK_TABLE:table}")
        spellings = [name for name in names if make_name_key(str(name)) == make_name_key(book)]
        execute_sql(conn, t"delete from {BOOK_TABLE:table} where book in {spellings:list}")
        write_many(
            conn,
            t"insert into {BOOK_TABLE:table} (book, name, color) values (?, ?, ?)",
            [(book, name, color) for name, color in colors.items()],
        )


def _has_book_columns(conn: Connection) -> bool:
    return {"book", "name", "color"} <= get_column_types(conn, BOOK_TABLE).keys()


@lru_cache(maxsize=16)
def _parse_books(rows: str, is_suggested: bool) -> Books:
    return Books(json.loads(rows), is_suggested=is_suggested)
