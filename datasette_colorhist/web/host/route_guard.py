"""Deny side tables to every route that is not known to omit their stale rows.

Two layers enforce this. `privacy` denies `view-table` on the tables of `get_blocked_tables`, which
covers any route that checks permissions. `guard_routes` rejects a path that names such a table,
whether or not its view checks them.
"""

import re
from typing import Any

from datasette import Response

from ...store.ownership import fold_case
from .catalog import get_entries, get_rows_with_directories
from .request_state import AsgiApp, get_request_state
from .stale_rows import is_row_excluded
lazy from ...compat import Route

# The allow-lists, which match `Route.suffix`. These routes show no rows, or else run the actor's
# SQL, which can read every table.
_INSTANCE_ROUTES = re.compile(
    r"/(-/)?(\.json)?|/-/(colorhist|schema|jump|allowed|check|rules)(\.\w+)?"
)
_DATABASE_ROUTES = re.compile(r"(/-/(schema|query|execute-write(/analyze)?))?(\.\w+)?")
# These apply `filters_from_request` to the table in their path, or show none of its rows.
_TABLE_ROUTES = re.compile(r"(/-/(count|fragment|schema))?(\.\w+)?|/-/colorhist([./].*)?")
# This applies no filter, so `guard_routes` checks its one row.
_ROW_ROUTE = re.compile(r"/(?P<row_path>[^/]+?)(\.\w+)?")


async def get_blocked_tables(db: Any) -> list[str]:
    """Return the tables of `db` that need a row filter that the current route may not apply."""
    state = get_request_state()
    if state is None or _is_unrestricted(state.route):
        return []
    route, entries = state.route, await get_entries(db)
    if not entries:
        return []
    allowed_tables = set()
    if route.db is db and route.table and _is_filtered(route):
        allowed_tables.add(fold_case(route.table))
        # A side table can itself be indexed. Its own side tables then inherit its permissions.
        for entry in reversed(entries):
            if entry.table and not allowed_tables.isdisjoint(map(fold_case, entry.side_tables)):
                allowed_tables.add(fold_case(entry.table))
    tables = [table for entry in entries for table in entry.side_tables]
    tables += await get_rows_with_directories(db)
    return [table for table in tables if fold_case(table) not in allowed_tables]


def _is_unrestricted(route: Route) -> bool:
    pattern = _INSTANCE_ROUTES if route.db is None else _DATABASE_ROUTES
    return route.table is None and bool(pattern.fullmatch(route.suffix))


def _is_filtered(route: Route) -> bool:
    return bool(_TABLE_ROUTES.fullmatch(route.suffix) or _ROW_ROUTE.fullmatch(route.suffix))


def guard_routes(app: AsgiApp) -> AsgiApp:
    """Wrap `app` to reject blocked routes into a side table, and the pages of its stale rows."""

    async def handle_request(scope: Any, receive: Any, send: Any) -> None:
        state = get_request_state()
        if state is None or scope["type"] != "http" or state.route.table is None:
            return await app(scope, receive, send)
        db, table, suffix = state.route.db, state.route.table, state.route.suffix
        if row_route := _ROW_ROUTE.fullmatch(suffix):
            return await app(scope, receive, _guard_row(send, db, table, row_route["row_path"]))
        if _is_filtered(state.route) or fold_case(table) not in map(
            fold_case, await get_blocked_tables(db)
        ):
            return await app(scope, receive, send)
        message = f"{table!r} is an internal table, which this route may not read: use its page"
        return await _send_error(send, message, 403)

    return handle_request


def _guard_row(send: Any, db: Any, table: str, row_path: str) -> Any:
    """Wrap `send` to replace the response with a 404 if the row filter excludes `row_path`."""
    is_replaced = False

    async def send_guarded(message: dict[str, Any]) -> None:
        nonlocal is_replaced
        # Datasette's 403 passes through, so an unauthorized actor cannot probe for stale rows.
        if message["type"] == "http.response.start" and not 300 <= message["status"] < 500:
            is_replaced = await is_row_excluded(db, table, row_path)
            if is_replaced:
                await _send_error(send, "Record not found", 404)
        if not is_replaced:
            await send(message)

    return send_guarded


async def _send_error(send: Any, message: str, status: int) -> None:
    body = {"ok": False, "error": message, "status": status}
    await Response.json(body, status=status).asgi_send(send)
