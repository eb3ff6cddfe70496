"""Colour filters, such as `?_has_color=red`, for Datasette's table page, JSON and CSV."""

import json
from difflib import get_close_matches
from typing import Any

from datasette.filters import FilterArguments
from markupsafe import Markup

from ...color.books import activate_books
from ...color.text import inline_chips
from ...errors import ColorhistError
from ...search.options import OPTIONS
from ..concurrency import read_record, run_with_limits
from ..request.books import load_visible_books
from ..request.parameters import QUERY
from ..responses import HttpError, translate_sqlite_errors
from ..urls import build_search_url, with_query
from .catalog import get_searchable_tables
from .filter_sql import (
    COLOR_FILTERS,
    FILTER_PARAMETER,
    NEGATION_SUFFIX,
    build_filter_condition,
    group_alternatives,
    is_color_filter,
)
from .image_sources import get_query_pairs
from .request_state import get_request_state
lazy from ...compat import BadRequest

# The search page's parameters that a table page cannot apply.
_SEARCH_PARAMETERS = {*QUERY, *(f"_{name}" for name in OPTIONS)} - set(COLOR_FILTERS)
# A parameter with at least this `difflib` ratio to a colour filter is treated as a misspelling.
_MIN_SIMILARITY = 0.85


async def build_color_filter(datasette: Any, request: Any, database: str, table: str) -> Any:
    """Return `FilterArguments` for the colour filters of `request`, or None if it has none."""
    db = datasette.get_database(database)
    for name in request.args:
        if not is_color_filter(name) and (suggestion := _suggest_parameter(name)):
            await _reject_parameter(datasette, db, table, name, suggestion)
    filters = tuple(
        dict.fromkeys((name, text.strip()) for name, text in get_color_filters(request))
    )
    if not filters:
        return None
    try:
        with translate_sqlite_errors():
            # Actors share the SQL function and its caches, so those get no names from books.
            with activate_books(await load_visible_books(datasette, request.actor, db)):
                inlined = tuple(
                    (name, inline_chips(text) if name.startswith("_has_color") else text)
                    for name, text in filters
                )
            where = await run_with_limits(
                db,
                await read_record(db, table),
                lambda store: build_filter_condition(db, store, inlined),
            )
    except ColorhistError as error:
        request_error = build_request_error(", ".join(dict(filters)), error)
        raise _add_removal_links(request_error, datasette, request, database, table) from None
    # Datasette treats a name with `__` as a column filter, and describes it itself.
    descriptions = [
        describe_filter(name, " or ".join(texts))
        for name, texts in group_alternatives(filters)
        if name in COLOR_FILTERS
    ]
    return FilterArguments([where], {FILTER_PARAMETER: json.dumps(inlined)}, descriptions)


def build_request_error(parameter: str, error: ColorhistError) -> Any:
    """Return the exception that Datasette shows for `error`, with a temporary error's status."""
    request_error = BadRequest(f"{parameter}: {error}")
    if isinstance(error, HttpError):
        request_error.status = error.status
    return request_error


def _add_removal_links(error: Any, datasette: Any, request: Any, database: str, table: str) -> Any:
    """On the table's HTML page, extend `error` with a link that removes each colour filter."""
    state = get_request_state()
    if state and state.route.suffix in ("", ".html"):
        pairs, message = get_query_pairs(request), Markup("{}").format(str(error))
        for pair in dict.fromkeys(get_color_filters(request)):
            url = with_query(datasette.urls.table(database, table), (p for p in pairs if p != pair))
            link = Markup('<br><a href="{}">Back to the table, without the filter: {}</a>')
            message += link.format(url, describe_filter(*pair))
        error.args = (message,)
    return error


def get_color_filters(request: Any) -> list[tuple[str, str]]:
    # Forms submit blank fields. A blank `__not` is kept, since Datasette describes it as applied.
    return [
        (name, text)
        for name, text in get_query_pairs(request)
        if is_color_filter(name) and (text.strip() or name.endswith(NEGATION_SUFFIX))
    ]


def describe_filter(name: str, text: str) -> str:
    color_filter = COLOR_FILTERS[name.removesuffix(NEGATION_SUFFIX)]
    if name.endswith(NEGATION_SUFFIX):
        return f'{color_filter.negated_description} "{text}"'
    return f'{color_filter.description} "{text}"'


def _suggest_parameter(name: str) -> str | None:
    """Return the plugin parameter that `name` resembles, ignoring any `__operator` suffix."""
    stem = name.strip("_ ").partition("__")[0][:60].lower().replace("colour", "color")
    if name.startswith("_") and f"_{stem}" in _SEARCH_PARAMETERS:
        return f"_{stem}"
    return next(iter(get_close_matches(f"_{stem}", COLOR_FILTERS, 1, _MIN_SIMILARITY)), None)


async def _reject_parameter(
    datasette: Any, db: Any, table: str, name: str, suggestion: str
) -> None:
    """Raise `BadRequest`, unless `table` is not indexed or `name` filters one of its columns."""
    if table not in await get_searchable_tables(db):
        return
    if {name, name.rpartition("__")[0]} & set(await db.table_columns(table)):
        return
    if suggestion in COLOR_FILTERS:
        hint = f"use {suggestion} or {suggestion}{NEGATION_SUFFIX}"
    else:
        hint = f"use _has_color, or {suggestion} at {build_search_url(datasette, db.name, table)}"
    raise BadRequest(f"{name[:60]} is not a filter of this page: {hint}")
