"""The list of the searchable tables that the actor may view."""

from contextlib import suppress
from typing import Any

from datasette import Forbidden

from ...errors import ColorhistError
from ...search.pipeline import search
from ...search.query import Query
from ...store.store import Store, list_indexed_tables
from ..permissions import can_view_instance
from ..render.cards import Card, CardBuilder
from ..request.table import IndexedTable, open_table, run_search
from ..responses import render_page, translate_sqlite_errors

IMAGES_PER_TABLE = 6


async def serve_table_list(datasette: Any, request: Any) -> Any:
    tables = []
    for db in list(datasette.databases.values()):
        # Under --crossdb, `main` is still the database's own file, so none is listed twice.
        for name in await db.execute_fn(list_indexed_tables):
            with suppress(Forbidden, ColorhistError), translate_sqlite_errors():
                table = await open_table(datasette, request, db, name)
                tables.append((table, await _sample_cards(table)))
    if not tables and not await can_view_instance(datasette, request.actor):
        raise Forbidden("You do not have permission to view this instance")
    return await render_page(datasette, request, "tables", {"tables": tables})


async def _sample_cards(table: IndexedTable) -> list[Card]:
    cards = await CardBuilder.load(table)

    def build_cards(store: Store) -> list[Card]:
        query = Query(None, {"order": "shuffle"}, IMAGES_PER_TABLE)
        result = search(store, query, table.cache)
        return cards.build_for_hits(result.scope, result.hits)

    return await run_search(table, build_cards)
