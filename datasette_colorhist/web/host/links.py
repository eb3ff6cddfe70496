"""Links from Datasette's menus to the search page."""

from typing import Any

from ..permissions import Actor, can_view_table
from ..urls import build_search_url, build_table_list_url
from .catalog import find_source_table, get_searchable_tables
from .image_sources import ImageSource, get_image_sources

type Link = dict[str, str]


async def get_menu_links(datasette: Any, actor: Actor) -> list[Link]:
    for database, db in list(datasette.databases.items()):
        for table in await get_searchable_tables(db):
            if await can_view_table(datasette, actor, database, table):
                return [{"href": build_table_list_url(datasette), "label": "Colour search"}]
    return []


async def get_database_links(datasette: Any, actor: Actor, database: str) -> list[Link]:
    return [
        _build_search_link(datasette, database, table)
        for table in await get_searchable_tables(datasette.get_database(database))
        if await can_view_table(datasette, actor, database, table)
    ]


async def get_table_links(datasette: Any, request: Any, database: str, table: str) -> list[Link]:
    """Return links that keep the page's filters, or for a side table a link to its source."""
    if source_table := await find_source_table(datasette.get_database(database), table):
        return [_build_search_link(datasette, database, source_table)]
    sources = await get_image_sources(datasette, request, database, table)
    return [_build_filtered_link(source) for source in sources]


def _build_filtered_link(source: ImageSource) -> Link:
    return {
        "href": source.build_url(),
        "label": f"Search their {source.table} by colour" if source.parent else "Search by colour",
        "description": "Find these rows by an image, by colours or by a sketch.",
    }


def _build_search_link(datasette: Any, database: str, table: str) -> Link:
    return {
        "href": build_search_url(datasette, database, table),
        "label": f"Search {table} by colour",
    }
