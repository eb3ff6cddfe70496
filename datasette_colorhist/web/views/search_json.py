"""The JSON API, and the same rows as CSV."""

from typing import Any

from ...search.pipeline import search
from ...search.query import DEFAULT_K
from ...store.keys import parse_key
from ...store.store import Store
from ..render.cards import RowFormatter
from ..render.counts import describe_unreadable_rows
from ..request.filters import build_conditions
from ..request.query import build_query, compute_facets, read_request
from ..request.table import IndexedTable, open_requested_table, run_search
from ..responses import build_csv_response, build_json_response


async def serve_search_json(datasette: Any, request: Any) -> Any:
    return await build_json_response(datasette, request, _build_body)


async def serve_search_csv(datasette: Any, request: Any) -> Any:
    table = await open_requested_table(datasette, request)
    results = (await _build_body(table, request))["results"]
    added = {
        name: _make_unique_name(name, table.columns)
        for name in ("rank", "score", "palette", "thumbnail", "parent")
    }
    columns = [
        name
        for name in table.columns
        if not results or any(name in result["row"] for result in results)
    ]
    rows = [[added["rank"], added["score"], *columns, added["palette"], added["thumbnail"]]]
    if table.owner:
        rows[0].append(added["parent"])
    for result in results:
        palette = ",".join(
            f"{swatch['hex']}:{100 * swatch['share']:g}" for swatch in result["palette"]
        )
        cells = map(result["row"].get, columns)
        rows.append([result["rank"], result["score"], *cells, palette, result["thumbnail"]])
        if table.owner:
            rows[-1].append(result["parent"] and result["parent"]["label"])
    return build_csv_response(table.name, rows)


async def _build_body(table: IndexedTable, request: Any) -> dict[str, Any]:
    search_request = await read_request(table, request)
    conditions = await build_conditions(table, request, search_request.parameters)
    query = build_query(table, search_request, conditions, DEFAULT_K)
    owner = table.owner
    formatter = owner and await RowFormatter.load(
        table.db, owner.table, owner.columns, is_view=False
    )

    def compute_body(store: Store) -> dict[str, Any]:
        result = search(store, query, table.cache)
        body = result.to_json()
        if owner and formatter:
            for entry in body["results"]:
                entry["parent"] = owner.describe_row(
                    store.conn, entry["row"], formatter.list_labels
                )
        body |= describe_unreadable_rows(result, conditions, search_request.parameters)
        return body | compute_facets(table, result, search_request.parameters)

    body = await run_search(table, compute_body, has_custom_sql=conditions.has_custom_sql)
    if table.has_thumbnails:
        url_prefix = table.datasette.absolute_url(request, table.build_thumbnail_url(()))
        for entry in body["results"]:
            key = parse_key(entry["key"], table.record)
            entry["thumbnail"] = url_prefix + table.format_key(key)
    if body["next"] is not None:
        path = search_request.parameters.with_values(_next=body["next"]).build_url(
            f"{table.search_url}.json"
        )
        body["next_url"] = table.datasette.absolute_url(request, path)
    return body


def _make_unique_name(name: str, columns: list[str]) -> str:
    return _make_unique_name(f"_{name}", columns) if name in map(str.lower, columns) else name
