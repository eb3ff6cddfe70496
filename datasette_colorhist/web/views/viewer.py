"""The page of one image, with its fields and palette. The search page shows it in a dialog."""

from typing import Any

from ...errors import NotFoundError
from ..render.cards import CardBuilder
from ..render.controls import Links
from ..request.parameters import Parameters
from ..request.table import open_requested_table, run_search
from ..responses import render_page
from ..urls import parse_url_key
from .original import can_serve_originals


async def serve_viewer_page(datasette: Any, request: Any) -> Any:
    table = await open_requested_table(datasette, request)
    cards, key = await CardBuilder.load(table), parse_url_key(request.url_vars["key"])
    card = await run_search(table, lambda store: cards.build_for_key(store, key))
    if card is None:
        raise NotFoundError("there is no indexed row with this key")
    parameters = Parameters.from_request(request, table.columns)
    served_url = (
        f"{table.search_url}/original/{card.key_text}" if can_serve_originals(table) else None
    )
    context = {
        "indexed": table,
        "card": card,
        "original_url": card.source_url or served_url,
        "links": Links(parameters, table.search_url),
        "parameters": parameters,
    }
    return await render_page(datasette, request, "viewer", context)
