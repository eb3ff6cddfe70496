"""The plugin's routes, and their shared handling of methods, CORS and errors."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from datasette import NotFound, Response

from ..color.books import activate_books
from ..errors import ColorhistError, NotFoundError
from .request.books import load_route_books
from .responses import get_http_status, translate_sqlite_errors
from .spool import spool_response
from .views.duplicates import serve_duplicates_csv, serve_duplicates_json, serve_duplicates_page
from .views.original import serve_original
from .views.overview import serve_overview_json, serve_overview_page
from .views.search_json import serve_search_csv, serve_search_json
from .views.search_page import serve_search_page
from .views.table_list import serve_table_list
from .views.thumbnail import serve_thumbnail
from .views.viewer import serve_viewer_page
from .views.why import serve_why_page
lazy from ..compat import DatasetteError, apply_cors_policy, get_route_path

View = Callable[[Any, Any], Awaitable[Any]]

_SEARCH = r"/(?P<database>[^/]+)/(?P<table>[^/]+)/-/colorhist"
_READ = ("GET", "HEAD")
_READ_OR_UPLOAD = (*_READ, "POST")
_ROUTES: list[tuple[str, View, tuple[str, ...]]] = [
    (r"/-/colorhist", serve_table_list, _READ),
    (_SEARCH, serve_search_page, _READ_OR_UPLOAD),
    (rf"{_SEARCH}\.json", serve_search_json, _READ_OR_UPLOAD),
    (rf"{_SEARCH}\.csv", serve_search_csv, _READ_OR_UPLOAD),
    (rf"{_SEARCH}/overview", serve_overview_page, _READ),
    (rf"{_SEARCH}/overview\.json", serve_overview_json, _READ),
    (rf"{_SEARCH}/duplicates", serve_duplicates_page, _READ),
    (rf"{_SEARCH}/duplicates\.json", serve_duplicates_json, _READ),
    (rf"{_SEARCH}/duplicates\.csv", serve_duplicates_csv, _READ),
    (rf"{_SEARCH}/why/(?P<key>[^/]*)", serve_why_page, _READ_OR_UPLOAD),
    (rf"{_SEARCH}/picture/(?P<key>[^/]*)", serve_viewer_page, _READ),
    (rf"{_SEARCH}/original/(?P<key>[^/]*)", serve_original, _READ),
    (rf"{_SEARCH}/thumbnail/(?P<key>[^/]*)", serve_thumbnail, _READ),
]


def get_routes() -> list[tuple[str, View]]:
    return [(f"^{pattern}$", _wrap_view(view, methods)) for pattern, view, methods in _ROUTES]


def is_plugin_route(datasette: Any, scope: dict[str, Any]) -> bool:
    """Return True if Datasette routes `scope` to one of the plugin's views, all read-only."""
    path = get_route_path(datasette, scope)
    return any(re.fullmatch(pattern, path) for pattern, _, _ in _ROUTES)


def _wrap_view(view: View, methods: tuple[str, ...]) -> View:
    """Add the method check, Datasette's error pages and the CORS headers to `view`."""

    async def serve(datasette: Any, request: Any) -> Any:
        if request.method in methods:
            try:
                with (
                    translate_sqlite_errors(),
                    activate_books(await load_route_books(datasette, request)),
                ):
                    response = spool_response(await view(datasette, request))
            except NotFoundError as error:
                raise NotFound(str(error)) from None
            except ColorhistError as error:
                raise DatasetteError(str(error), status=get_http_status(error)) from None
        else:
            allowed = ", ".join((*methods, "OPTIONS"))
            is_options = request.method == "OPTIONS"
            response = Response.json(
                {"ok": True} if is_options else {"ok": False, "error": f"use one of {allowed}"},
                status=200 if is_options else 405,
                headers={"allow": allowed},
            )
        apply_cors_policy(datasette, request, response.headers)
        return response

    return serve
