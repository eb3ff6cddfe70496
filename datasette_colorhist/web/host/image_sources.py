"""The indexed tables that supply a page's images: the page's own table, and its child tables."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl

from ...errors import ColorhistError
from ...store.parents import Parent, find_declared_parent
from ...store.record import Key
from ...store.sql import Connection
from ...store.store import Store
from ..permissions import can_view_table
from ..request.column_filters import import_table_filters, is_column_filter
from ..request.table import open_table
from ..urls import build_search_url, format_url_key, with_query
from .catalog import get_scope_cache, get_searchable_tables
from .filter_sql import is_color_filter
from .request_state import cache_for_request, get_request_state
lazy from ...compat import call_filter_hooks, sqlite3

type QueryPairs = tuple[tuple[str, str], ...]

# Testing a parameter calls every plugin's hook. Further parameters are assumed to be filters.
_MAX_TESTED_PARAMETERS = 50


@dataclass(frozen=True)
class ImageSource:
    """An indexed table, and the filters to include in links to its search page."""

    datasette: Any
    database: str
    table: str
    filters: QueryPairs = ()
    # The page's table, if it is the parent of `table`.
    parent: Parent | None = None

    @cached_property
    def page_url(self) -> str:
        return build_search_url(self.datasette, self.database, self.table)

    @cached_property
    def _filter_query_string(self) -> str:
        return with_query("", self.filters).removeprefix("?")

    def build_url(self, *query: tuple[str, object]) -> str:
        url = with_query(self.page_url, query)
        return f"{url}{'&' if query else '?'}{self._filter_query_string}" if self.filters else url

    def build_similar_url(self, key: Key) -> str:
        return self.build_url(("_like", format_url_key(key)))

    def build_color_url(self, hex_color: str) -> str:
        return self.build_url(("_color", hex_color.removeprefix("#")))


async def get_image_sources(
    datasette: Any, request: Any, database: str, table: str
) -> list[ImageSource]:
    """Return `table` if it is indexed, then its indexed children that the actor can view."""

    async def load_sources() -> list[ImageSource]:
        db = datasette.get_database(database)
        tables = await find_image_tables(db, table)
        visible_tables = {
            name: parent
            for name, parent in tables.items()
            if parent is None or await can_view_table(datasette, request.actor, database, name)
        }
        if not visible_tables:
            return []
        filters = await _get_page_filters(datasette, request, database, table)
        sources = []
        for name, parent in visible_tables.items():
            pairs = await _qualify_filters(db, name, parent, filters) if parent else filters
            if pairs:
                indexed_table = await open_table(datasette, request, db, name)
                pairs = await import_table_filters(indexed_table, pairs)
            sources.append(ImageSource(datasette, database, name, pairs, parent))
        return sources

    return await cache_for_request(("image sources", database, table), load_sources)


async def find_image_tables(db: Any, table: str) -> dict[str, Parent | None]:
    """Map `table` to None if it is indexed, and each indexed child of it to their relationship."""
    indexed_tables = await get_searchable_tables(db)
    tables: dict[str, Parent | None] = {table: None} if table in indexed_tables else {}
    for name in indexed_tables:
        if name != table and (parent := await _find_parent(db, name)) and parent.table == table:
            tables[name] = parent
    return tables


def get_query_pairs(request: Any) -> list[tuple[str, str]]:
    return [(name, value) for name in request.args for value in request.args.getlist(name)]


async def _find_parent(db: Any, table: str) -> Parent | None:
    cache = get_scope_cache(db, table)

    def read_parent(conn: Connection) -> Parent | None:
        declared = Store.open_unchecked(conn, table).record.settings.parent
        return find_declared_parent(conn, table, declared)

    try:
        parent: Parent | None = await db.execute_fn(
            lambda conn: cache.get_or_compute("owner", lambda: read_parent(conn))
        )
    # One broken table must not remove the images of the others.
    except sqlite3.Error, ColorhistError:
        return None
    return parent


async def _qualify_filters(db: Any, table: str, parent: Parent, filters: QueryPairs) -> QueryPairs:
    """Return the `filters` of `parent`'s page as the search page of `table` names them."""
    # Without a full-text index of its own, `table` passes `_search` to its parent.
    inherits_search = not await db.fts_table(table)
    return tuple(
        (
            name if inherits_search and name.startswith("_search") else f"{parent.table}.{name}",
            value,
        )
        for name, value in filters
    )


async def _get_page_filters(datasette: Any, request: Any, database: str, table: str) -> QueryPairs:
    """Return the parameters of a page of `table` that affect which rows it selects.

    Datasette and other plugins can define new filters, so a parameter is recognized by its effect
    on the SQL of `filters_from_request`, and not by its name.
    """
    state = get_request_state()
    # A row page applies no filters.
    if state is None or state.route.suffix not in ("", ".html", "/-/fragment"):
        return ()
    pairs = parse_qsl(state.scope["query_string"].decode("latin-1"), keep_blank_values=True)
    hook_pairs = [
        (name, value)
        for name, value in pairs
        if not (is_column_filter(name) or is_color_filter(name))
    ]

    async def get_hook_sql(omitted_name: str | None) -> list[tuple[Any, Any]]:
        remaining = (pair for pair in hook_pairs if pair[0] != omitted_name)
        results = await call_filter_hooks(datasette, request, database, table, remaining)
        return [(result.where_clauses, result.params) for result in results]

    tested_names = list(dict(hook_pairs))[:_MAX_TESTED_PARAMETERS]
    page_sql = await get_hook_sql(None) if tested_names else None
    ignored_names = {name for name in tested_names if await get_hook_sql(name) == page_sql}
    return tuple(pair for pair in pairs if pair[0] not in ignored_names)
