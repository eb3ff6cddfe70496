"""Load the colour books whose names an actor may use."""

from typing import Any

from datasette.utils import tilde_decode

from ...color.books import NO_BOOKS, Books
from ...store.books import BOOK_TABLE, read_books
from ...store.sql import Connection, find_table_name
from ..host.catalog import get_scope_cache
from ..permissions import Actor, can_view_table


async def load_visible_books(datasette: Any, actor: Actor, db: Any) -> Books:
    """Return the books of `db`, or none if `actor` may not view their table."""

    def read_table(conn: Connection) -> tuple[str | None, Books]:
        return find_table_name(conn, BOOK_TABLE), read_books(conn)

    cache = get_scope_cache(db, BOOK_TABLE)
    if (entry := cache.get("books")) is None:
        cache.put("books", entry := await db.execute_fn(read_table))
    table, books = entry
    return books if table and await can_view_table(datasette, actor, db.name, table) else NO_BOOKS


async def load_route_books(datasette: Any, request: Any) -> Books:
    """Return the visible books of the database in the path of `request`, if it has one."""
    route = tilde_decode(request.url_vars.get("database", ""))
    for db in datasette.databases.values():
        if db.route == route:
            return await load_visible_books(datasette, request.actor, db)
    return NO_BOOKS
