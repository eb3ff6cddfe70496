"""The Datasette hooks.

Imports are lazy because sqlite-utils and the ingest workers import this package too, and must not
load Datasette's server.

A hook that only adds to Datasette's pages logs its errors and adds nothing. A hook that filters
rows or checks permissions lets them propagate, so that an error cannot expose data.
"""

from collections.abc import Generator
from typing import Any

from pluggy import HookimplMarker

lazy from .cli import colorhist
lazy from .web import routes
lazy from .web.host import (
    caching,
    cells,
    connections,
    facet,
    galleries,
    links,
    privacy,
    request_state,
    route_guard,
    stale_rows,
    table_filter,
    toolbar,
)
lazy from .web.host.fallback import defer_with_fallback, suppress_and_log

# Equivalent to `datasette.hookimpl`, which has no type annotations.
hookimpl = HookimplMarker("datasette")

__all__ = [
    "asgi_wrapper",
    "database_actions",
    "extra_body_script",
    "extra_template_vars",
    "filter_stale_rows",
    "filters_from_request",
    "menu_links",
    "permission_allowed",
    "permission_resources_sql",
    "prepare_connection",
    "register_commands",
    "register_facet_classes",
    "register_routes",
    "render_cell",
    "skip_csrf",
    "table_actions",
    "top_row",
    "top_table",
    "view_actions",
]


@hookimpl
def prepare_connection(conn: Any, database: str, datasette: Any) -> None:
    connections.prepare_connection(conn, database, datasette)


@hookimpl
def register_commands(cli: Any) -> None:
    cli.add_command(colorhist)


@hookimpl
def register_facet_classes() -> Any:
    with suppress_and_log():
        return [facet.ColorFacet]
    return []


@hookimpl
def register_routes() -> Any:
    return routes.get_routes()


@hookimpl(optionalhook=True)
def skip_csrf(datasette: Any, scope: dict[str, Any]) -> bool:
    return routes.is_plugin_route(datasette, scope)


@hookimpl
def menu_links(datasette: Any, actor: Any) -> Any:
    return defer_with_fallback(lambda: links.get_menu_links(datasette, actor), [])


@hookimpl
def database_actions(datasette: Any, actor: Any, database: str) -> Any:
    return defer_with_fallback(lambda: links.get_database_links(datasette, actor, database), [])


@hookimpl
def table_actions(datasette: Any, request: Any, database: str, table: str) -> Any:
    return defer_with_fallback(
        lambda: links.get_table_links(datasette, request, database, table), []
    )


@hookimpl(optionalhook=True)
def view_actions(datasette: Any, request: Any, database: str, view: str) -> Any:
    return table_actions(datasette, request, database, view)


@hookimpl(optionalhook=True)
def top_table(datasette: Any, request: Any, database: str, table: str) -> Any:
    return defer_with_fallback(
        lambda: toolbar.render_toolbar(datasette, request, database, table), None
    )


@hookimpl(optionalhook=True)
def top_row(datasette: Any, request: Any, database: str, table: str, row: Any) -> Any:
    return defer_with_fallback(
        lambda: galleries.render_row_gallery(datasette, request, database, table, row), None
    )


@hookimpl
def extra_body_script(
    datasette: Any, request: Any, database: str, table: str | None, view_name: str
) -> Any:
    if view_name != "table" or table is None or request is None:
        return None
    return defer_with_fallback(
        lambda: toolbar.build_script(datasette, request, database, table), ""
    )


@hookimpl
def extra_template_vars(request: Any, view_name: str) -> Any:
    """Add no variables. This hook runs after the last `render_cell` and before the template."""
    if view_name not in ("table", "row") or request is None:
        return None

    async def load_galleries() -> dict[str, Any]:
        await galleries.load_page_galleries(request)
        return {}

    return defer_with_fallback(load_galleries, {})


@hookimpl(wrapper=True)
def render_cell(
    datasette: Any, database: str, table: str | None, column: str, row: Any, value: Any
) -> Generator[None, list[Any], list[Any]]:
    """Wrap the other plugins' results, so that theirs take precedence in any load order."""
    renderers = yield
    with suppress_and_log():
        cell = cells.Cell(datasette, database, table, column, row, value)
        return galleries.attach_gallery([*renderers, *cells.get_renderers(cell)], cell)
    return renderers


@hookimpl
def filters_from_request(datasette: Any, request: Any, database: str, table: str) -> Any:
    return lambda: table_filter.build_color_filter(datasette, request, database, table)


@hookimpl(specname="filters_from_request")
def filter_stale_rows(datasette: Any, database: str, table: str) -> Any:
    return lambda: stale_rows.build_stale_row_filter(datasette.get_database(database), table)


@hookimpl
def asgi_wrapper(datasette: Any) -> Any:
    return lambda app: request_state.track_requests(
        datasette, caching.apply_cache_control(route_guard.guard_routes(app))
    )


@hookimpl(optionalhook=True, wrapper=True)
def permission_allowed(
    datasette: Any, actor: Any, action: str, resource: Any
) -> Generator[None, list[Any], list[Any]]:
    results = yield
    if action != privacy.VIEW_TABLE or resource is None:
        return results
    return privacy.add_inherited_checks(results, datasette, actor, *resource)


@hookimpl(optionalhook=True)
def permission_resources_sql(datasette: Any, actor: Any, action: str) -> Any:
    if action != privacy.VIEW_TABLE:
        return None
    return lambda: privacy.build_permission_sql(datasette, actor)
