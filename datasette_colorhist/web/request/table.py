"""Open an indexed table that the actor may view, and run searches on it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any

from datasette import Forbidden
from datasette.utils import tilde_decode

from ...errors import ColorhistError, NotFoundError, format_value
from ...store.parents import Parent, find_declared_parent, list_parents
from ...store.record import Key, TableRecord
from ...store.scope import ResultCache
from ...store.sql import Connection, fetch_value, get_column_types
from ...store.store import Store
from ..concurrency import run_with_limits
from ..host.catalog import get_scope_cache
from ..permissions import can_view_table
from ..urls import build_search_url, format_url_key


@dataclass(frozen=True)
class IndexedTable:
    datasette: Any
    db: Any
    name: str
    is_view: bool
    columns: list[str]
    record: TableRecord
    has_thumbnails: bool
    has_copy_groups: bool
    has_untyped_key: bool
    # The tables that its foreign keys refer to and that the actor may view.
    parents: list[Parent]
    # The parent that `ingest --parent` declares, if the actor may view it.
    owner: Parent | None
    # Shared by all requests until the database changes.
    cache: ResultCache

    @property
    def title(self) -> str:
        """The table's name, or the database's if the table has the default name `images`."""
        return str(self.db.name) if self.name == "images" else self.name

    @property
    def reachable_columns(self) -> list[str]:
        """The table's columns, then its parents' in the form `objects.department`."""
        return [*self.columns, *(f"{p.table}.{name}" for p in self.parents for name in p.columns)]

    def resolve_column(self, name: str) -> str:
        """Return `name` as `reachable_columns` spells it. A hidden parent's is not found."""
        spellings = {column.lower(): column for column in reversed(self.reachable_columns)}
        if name.lower() not in spellings:
            matches = get_close_matches(name[:60].lower(), spellings, 1, 0.5)
            hint = f": did you mean {spellings[matches[0]]}?" if matches else ""
            raise ColorhistError(f"{self.name!r} has no column {format_value(name)}{hint}")
        return spellings[name.lower()]

    @cached_property
    def search_url(self) -> str:
        return build_search_url(self.datasette, self.db.name, self.name)

    def format_key(self, key: Key) -> str:
        return format_url_key(key, may_mix_types=self.has_untyped_key)

    def build_thumbnail_url(self, key: Key) -> str:
        return f"{self.search_url}/thumbnail/{self.format_key(key)}"


async def open_requested_table(datasette: Any, request: Any) -> IndexedTable:
    try:
        db = datasette.get_database(route=tilde_decode(request.url_vars["database"]))
    except KeyError:
        raise NotFoundError("database not found") from None
    return await open_table(datasette, request, db, tilde_decode(request.url_vars["table"]))


async def open_table(datasette: Any, request: Any, db: Any, name: str) -> IndexedTable:
    # Check this first, so that a 403 does not reveal whether the table is indexed.
    if not await can_view_table(datasette, request.actor, db.name, name):
        raise Forbidden("You do not have permission to view this table")

    cache = get_scope_cache(db, name)
    # A cached `IndexedTable` would keep `db` alive, which is the weak key of this cache.
    if (schema := cache.get("schema")) is None:
        cache.put("schema", schema := await db.execute_fn(lambda conn: _read_schema(conn, name)))
    table = IndexedTable(datasette, db, name, cache=cache, **schema)
    visible = [
        parent
        for parent in table.parents
        if await can_view_table(datasette, request.actor, db.name, parent.table)
    ]
    return replace(table, parents=visible, owner=table.owner if table.owner in visible else None)


def _read_schema(conn: Connection, name: str) -> dict[str, Any]:
    """Return the fields of `IndexedTable` that depend only on the database."""
    # SQLite ignores the case of a name but a permission may not, so the spelling must be exact.
    table_type = fetch_value(
        conn,
        t"select type from main.sqlite_master where type in ('table', 'view') and name = {name}",
    )
    if not table_type:
        raise NotFoundError("table not found")
    store = Store.open(conn, name)
    parents = list_parents(conn, name, store.record.settings.parent)
    side_types = get_column_types(conn, store.record.descriptor_table)
    return {
        "is_view": table_type == "view",
        "columns": store.list_columns(),
        "record": store.record,
        "has_thumbnails": store.has_thumbnails(),
        "has_copy_groups": store.has_copy_table(),
        "has_untyped_key": not all(map(side_types.get, store.record.side_keys)),
        "parents": parents,
        "owner": find_declared_parent(conn, name, store.record.settings.parent),
    }


async def run_search[T](
    table: IndexedTable, function: Callable[[Store], T], *, has_custom_sql: bool = False
) -> T:
    """Call `function` on a read thread, within the server's limits on time and memory."""
    return await run_with_limits(table.db, table.record, function, has_custom_sql=has_custom_sql)
