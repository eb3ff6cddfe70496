"""Render descriptors, palettes and thumbnails in Datasette's tables and SQL results.

Values are recognized by content, since a query can rename any column. A renderer returns None for
a corrupt or unrecognized value, which Datasette then renders.
"""

import asyncio
from contextlib import suppress
from typing import Any, NamedTuple

from markupsafe import Markup

from ...descriptors.blob import MAGIC
from ...descriptors.registry import unpack_descriptor
from ...errors import ColorhistError
from ...imaging.inline import is_complete_jpeg, is_thumbnail
from ...store.record import Key
from ...store.sql import Connection
from ...store.store import Store
from ...store.table_rows import find_key_by_value
from ..permissions import can_view_table
from ..render import drawings
from ..urls import build_data_url, build_thumbnail_url
from ..views.thumbnail import hash_thumbnail
from .catalog import find_source_table, get_searchable_tables
from .fallback import defer_with_fallback
from .image_sources import ImageSource
from .request_state import cache_for_request, get_request_state
lazy from ...compat import get_actor, get_row_values, sqlite3

# A thumbnail with no identifiable row has no URL, so it is inlined up to this size.
MAX_INLINE_BYTES = 100_000
_THUMBNAIL_SIZE = 96


class Cell(NamedTuple):
    datasette: Any
    database: str
    # None in the results of custom SQL.
    table: str | None
    column: str
    row: Any
    value: Any


def get_renderers(cell: Cell) -> list[Any]:
    """Return the `render_cell` results for `cell`, which are none for most values."""
    value = cell.value
    if isinstance(value, bytes) or (isinstance(value, str) and value.startswith('[{"hex":')):
        return [defer_with_fallback(lambda: _render_cell(cell), None)]
    return []


async def _render_cell(cell: Cell) -> Markup | None:
    if isinstance(cell.value, str):
        swatches = drawings.parse_palette(cell.value)
        is_palette = swatches and (cell.table is None or cell.column == "palette")
        return await _render_palette(swatches, cell) if is_palette else None
    if cell.value.startswith(MAGIC):
        # Computing the bin colours of a new histogram spec would block the event loop.
        return await asyncio.to_thread(_render_descriptor, cell.value)
    if (cell.table is None or cell.column == "thumbnail") and is_complete_jpeg(cell.value):
        return await _render_thumbnail(cell)
    return None


def _render_descriptor(blob: bytes) -> Markup | None:
    try:
        return drawings.render_preview(unpack_descriptor(blob))
    except ColorhistError:
        return None


async def _render_palette(swatches: list[drawings.Swatch], cell: Cell) -> Markup:
    tables = await _get_candidate_tables(cell)
    # With one candidate table, a swatch links to it even if the palette came from elsewhere.
    if len(tables) > 1:
        tables = [table for table, _ in await _find_source_rows(tables, cell)]
    if not tables:
        return drawings.render_palette(swatches)
    source = ImageSource(cell.datasette, cell.database, tables[0])
    urls = [source.build_color_url(swatch.hex) for swatch in swatches]
    return drawings.render_palette(swatches, urls)


async def _render_thumbnail(cell: Cell) -> Markup | None:
    tables = await _get_candidate_tables(cell)
    if cell.table is not None and tables:
        # All other columns of the thumbnail table are its key.
        values = get_row_values(cell.row)
        key = tuple(value for column, value in values.items() if column != cell.column)
        return _render_thumbnail_link(cell, tables[0], key)
    if not is_thumbnail(cell.value):
        return None
    for table, key in await _find_source_rows(tables, cell):
        return _render_thumbnail_link(cell, table, key)
    if len(cell.value) > MAX_INLINE_BYTES:
        return None
    return drawings.render_thumbnail(build_data_url("image/jpeg", cell.value), _THUMBNAIL_SIZE)


def _render_thumbnail_link(cell: Cell, table: str, key: Key) -> Markup:
    source = ImageSource(cell.datasette, cell.database, table)
    url = build_thumbnail_url(source.page_url, key, hash_thumbnail(cell.value))
    image = drawings.render_thumbnail(url, _THUMBNAIL_SIZE)
    return drawings.render_similar_link(source.build_similar_url(key), image)


async def _get_candidate_tables(cell: Cell) -> list[str]:
    """Return the indexed tables that `cell` may come from and that the actor can view."""
    if cell.table is None:
        return await cache_for_request(
            ("visible tables", cell.database),
            lambda: _get_visible_tables(cell.datasette, cell.database),
        )
    table = await find_source_table(cell.datasette.get_database(cell.database), cell.table)
    return [table] if table else []


async def _get_visible_tables(datasette: Any, database: str) -> list[str]:
    state = get_request_state()
    tables = await get_searchable_tables(datasette.get_database(database))
    if state is None or not tables:
        return []
    actor = await get_actor(datasette, state.scope)
    return [table for table in tables if await can_view_table(datasette, actor, database, table)]


async def _find_source_rows(tables: list[str], cell: Cell) -> list[tuple[str, Key]]:
    """Return each of `tables` that stores `cell.value` under a key that is also in `cell.row`."""
    if not tables:
        return []
    row_items = list(zip(cell.row.keys(), cell.row, strict=True))

    def find_rows(conn: Connection) -> list[tuple[str, Key]]:
        matches = []
        for table in tables:
            # One unreadable index must not hide the matches in the others.
            with suppress(ColorhistError, sqlite3.Error):
                if key := find_key_by_value(Store.open(conn, table), cell.value, row_items):
                    matches.append((table, key))
        return matches

    return list(await cell.datasette.get_database(cell.database).execute_fn(find_rows))
