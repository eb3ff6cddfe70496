"""Thumbnails and palettes for the rows of Datasette's table pages and row pages.

Datasette 1.0 has `top_row` for a row page. Elsewhere, `render_cell` appends a gallery to the first
suitable cell of each row. The galleries stay empty until `load_page_galleries` fills them with one
lookup, because a lookup per row would scan the table each time if its key has no index.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from datasette.utils import await_me_maybe
from markupsafe import Markup, escape

from ...errors import ColorhistError
from ...store.sql import Connection
from ...store.store import Store
from ...store.table_rows import StoredRow, find_child_rows, find_stored_rows
from ...time_limit import apply_time_limit
from ..render import drawings
from ..urls import build_thumbnail_url, with_query
from ..views.thumbnail import hash_thumbnail
from .cells import Cell
from .fallback import suppress_and_log
from .image_sources import ImageSource, find_image_tables, get_image_sources
from .request_state import get_request_state
lazy from ...compat import (
    DefaultCellRenderer,
    get_row_values,
    has_custom_rows_template,
    is_version_1,
    sqlite3,
)

_CACHE_KEY = "galleries"
# By Datasette's view name.
_MAX_IMAGES = {"table": 3, "row": 24}
_IMAGE_SIZE = {"table": 96, "row": 200}


class _CellWithGallery(Markup):
    """A cell's HTML, followed by `gallery` when a template renders it."""

    gallery = Markup()

    def __html__(self) -> Any:
        return Markup("".join((self, self.gallery)))


@dataclass
class _PageRow:
    # The object that Datasette passes to `render_cell`.
    row: Any
    values: dict[str, Any]
    cell: _CellWithGallery | None = None


@dataclass
class _Page:
    """The rows that `render_cell` has received during one request."""

    db: Any
    table: str
    view_name: str
    is_enabled: bool = True
    default_renderer: DefaultCellRenderer | None = None
    rows: list[_PageRow] = field(default_factory=list)
    # The galleries of rows with no suitable cell. None until the galleries are loaded.
    detached_galleries: list[Markup] | None = None

    def needs_cell(self, row: Any) -> bool:
        has_cell = self.rows and self.rows[-1].row is row and self.rows[-1].cell is not None
        return self.is_enabled and not has_cell

    async def render_cell(self, renderers: list[Any], cell: Cell) -> Any:
        """Return the HTML of `renderers` or of Datasette, with a gallery if `cell` is suitable."""
        html = None
        for renderer in renderers:
            if (html := await await_me_maybe(renderer)) is not None:
                break
        # If the next call raises, the remaining cells are skipped.
        self.is_enabled = False
        with suppress_and_log():
            return await self._attach_gallery(html, cell)
        return html

    async def _attach_gallery(self, html: Any, cell: Cell) -> Any:
        if self.default_renderer is None:
            if not await find_image_tables(self.db, self.table):
                return html
            self.default_renderer = await DefaultCellRenderer.load(
                self.db, self.table, truncate=self.view_name == "table"
            )
        if not self.rows or self.rows[-1].row is not cell.row:
            self.rows.append(_PageRow(cell.row, get_row_values(cell.row)))
        page_row = self.rows[-1]
        if content := html or self.default_renderer.render(page_row.values, cell.column):
            html = page_row.cell = _CellWithGallery(escape(content))
        self.is_enabled = True
        return html


def attach_gallery(renderers: list[Any], cell: Cell) -> list[Any]:
    """Return the `render_cell` results to use for `cell` instead of `renderers`."""
    state = get_request_state()
    if state is None or cell.table is None or cell.table != state.route.table:
        return renderers
    if _CACHE_KEY not in state.cache:
        view_name = _get_view_name(cell.datasette, state.route.suffix)
        state.cache[_CACHE_KEY] = view_name and _Page(state.route.db, cell.table, view_name)
    page = state.cache[_CACHE_KEY]
    if page and page.needs_cell(cell.row):
        return [partial(page.render_cell, renderers, cell)]
    return renderers


def _get_view_name(datasette: Any, route_suffix: str) -> str | None:
    """Return the view that serves `route_suffix`, if it shows galleries in cells."""
    if route_suffix in ("", ".html", "/-/fragment"):
        return "table"
    # In Datasette 0.65, only the HTML row page calls `render_cell` below a table's path.
    return None if is_version_1(datasette) else "row"


async def load_page_galleries(request: Any) -> list[Markup]:
    """Fill the galleries in the cells of `request`'s page, and return those that have no cell."""
    state = get_request_state()
    page: _Page | None = state.cache.get(_CACHE_KEY) if state else None
    if not page or not page.rows:
        return []
    if page.detached_galleries is None:
        page.detached_galleries = []
        rows = [row.values for row in page.rows]
        galleries = await _render_galleries(request, page.db, page.table, page.view_name, rows)
        for row, gallery in zip(page.rows, galleries, strict=False):
            if row.cell is not None:
                row.cell.gallery = gallery
            elif gallery:
                page.detached_galleries.append(gallery)
    return page.detached_galleries


async def render_row_gallery(
    datasette: Any, request: Any, database: str, table: str, row: Any
) -> Markup:
    db = datasette.get_database(database)
    return Markup().join(await _render_galleries(request, db, table, "row", [get_row_values(row)]))


async def _render_galleries(
    request: Any, db: Any, table: str, view_name: str, rows: Sequence[dict[str, Any]]
) -> list[Markup]:
    """Return one gallery for each of `rows`, or an empty list if the page shows no images."""
    sources = await get_image_sources(db.ds, request, db.name, table)
    if not sources or has_custom_rows_template(db.ds, request, db.name, table, view_name):
        return []
    source = sources[0]

    def find_images(store: Store) -> list[list[StoredRow]]:
        if source.parent is None:
            return [[image] if image else [] for image in find_stored_rows(store, rows)]
        keys = [row.get(source.parent.key) for row in rows]
        # The extra image shows whether the gallery is truncated.
        limit = _MAX_IMAGES[view_name] + 1
        with apply_time_limit(store.conn, db.ds.setting("sql_time_limit_ms")):
            return find_child_rows(store, source.parent.column, keys, limit)

    def render_all(conn: Connection) -> list[Markup]:
        store = Store.open(conn, source.table)
        return [
            _render_gallery(store, source, view_name, row, images) if images else Markup()
            for row, images in zip(rows, find_images(store), strict=True)
        ]

    try:
        return list(await db.execute_fn(render_all))
    # The index is corrupt or in another format, or the lookup timed out.
    except ColorhistError, sqlite3.Error:
        return []


def _render_gallery(
    store: Store, source: ImageSource, view_name: str, row: dict[str, Any], images: list[StoredRow]
) -> Markup:
    max_images, size = _MAX_IMAGES[view_name], _IMAGE_SIZE[view_name]
    link = None
    if source.parent and (view_name == "row" or len(images) > max_images):
        query = [(f"{source.parent.column}__exact", row[source.parent.key]), ("_all", 1)]
        link = "All its pictures", with_query(source.page_url, query)
    elif view_name == "row":
        link = drawings.SIMILAR, source.build_similar_url(images[0].key)
    figures = [_render_figure(store, source, image, size) for image in images[:max_images]]
    return Markup('<div class="colorhist-gallery">{}</div>').format(
        drawings.render_gallery(figures, link)
    )


def _render_figure(store: Store, source: ImageSource, image: StoredRow, size: int) -> Markup:
    swatches = drawings.parse_palette(image.palette)
    urls = [source.build_color_url(swatch.hex) for swatch in swatches]
    if image.has_thumbnail and (thumbnail := store.read_thumbnail(image.serial)):
        url = build_thumbnail_url(source.page_url, image.key, hash_thumbnail(thumbnail))
        content = drawings.render_thumbnail(url, size)
    else:
        content = Markup("similar")
    link = drawings.render_similar_link(source.build_similar_url(image.key), content)
    return link + drawings.render_palette(swatches, urls, size, 24)
