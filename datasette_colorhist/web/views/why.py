"""Why this match: one row's rank and score, and the parts that made them."""

from typing import Any

from ...descriptors.colorwise.compare import parse_mask
from ...errors import NotFoundError
from ...explain.figures import Histograms, Thumbnails, format_score
from ...explain.rank import Explanation, explain_rank
from ...imaging.decode import decode
from ...search.query import Query, QueryImage
from ...store.scope import Scope
from ...store.store import Store
from ..render import charts
from ..render.cards import CardBuilder
from ..request.filters import build_conditions
from ..request.query import build_query, read_request
from ..request.table import open_requested_table, run_search
from ..responses import render_page
from ..urls import parse_url_key
from .search_page import DEFAULT_SIZE


async def serve_why_page(datasette: Any, request: Any) -> Any:
    table = await open_requested_table(datasette, request)
    inputs = await read_request(table, request, preview=True)
    conditions = await build_conditions(table, request, inputs.parameters)
    query = build_query(table, inputs, conditions, DEFAULT_SIZE)
    key = parse_url_key(request.url_vars["key"])
    cards = await CardBuilder.load(table)

    def read_explanation(store: Store) -> dict[str, Any]:
        serial = store.find_serial(key)
        if serial is None:
            raise NotFoundError("there is no indexed row with this key")
        scope, serials = Scope(store), [serial]
        values: dict[str, Any] = {"serial": serial}
        if query.target is not None:
            why = explain_rank(store, query, serial, table.cache)
            # A text with no colour lists its rows without scores.
            if why.result.method:
                values |= _build_drawing_context(scope, query, why, serial)
                serials += _list_shown_serials(why)
        return values | {"cards": cards.build_by_serial(scope, serials)}

    context = await run_search(table, read_explanation, has_custom_sql=conditions.has_custom_sql)
    context |= {"indexed": table, "parameters": inputs.parameters, "preview": inputs.preview}
    return await render_page(datasette, request, "why", context)


def _build_drawing_context(
    scope: Scope, query: Query, why: Explanation, serial: int
) -> dict[str, Any]:
    options, store = query.options, scope.store
    has_histograms = any(isinstance(f, Histograms) for s in why.sections for f in s.figures)
    rows = (serial, *why.result.example_serials) if has_histograms else ()
    thumbnails = filter(None, (store.read_thumbnail(row) for row in rows))
    images = [decode(thumbnail).pixels for thumbnail in thumbnails]
    images += [query.target.pixels] if isinstance(query.target, QueryImage) else []
    mask = parse_mask(options["mask"], store.record.recipe.grid) if "mask" in options else None
    return {
        "why": why,
        "score_text": format_score,
        "overlay": lambda figure: charts.build_overlay(figure, images),
        "painted_query": charts.build_query_panel(query.target),
        "crop": options.get("crop"),
        "mask": None if mask is None or mask.all() else mask.tolist(),
    }


def _list_shown_serials(why: Explanation) -> list[int]:
    figures = [f for section in why.sections for f in section.figures if isinstance(f, Thumbnails)]
    serials = [serial for figure in figures for serial, _ in figure.captions if serial is not None]
    return [*why.result.example_serials, *serials, *([why.rival.serial] if why.rival else [])]
