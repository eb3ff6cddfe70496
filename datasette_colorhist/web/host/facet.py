"""`?_facet_color=main_color`: a facet of colour names on Datasette's table page."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...aggregates.facets import compute_color_facet
from ...color.books import activate_books
from ...descriptors.labels import make_tag_key
from ...errors import ColorhistError
from ...search.tags import NAME_COLUMNS, get_name_table
from ...store.scope import Scope, build_serial_mask
from ...store.sql import Connection, splice_sql
from ...store.store import Store
from ...store.table_rows import CurrentRows, find_rowids, has_several_colors
from ...time_limit import apply_time_limit, suspend_time_limit
from ..concurrency import TimeLimitError, read_record, run_with_limits
from ..request.books import load_visible_books
from ..responses import translate_sqlite_errors
from ..urls import with_query
from .catalog import get_scope_cache, get_searchable_tables
from .fallback import suppress_and_log
from .filter_sql import get_cached_mask, get_current_rows, remove_color_filter
from .table_filter import build_request_error
lazy from ...compat import Facet, get_facet_condition, sqlite3

FACET_PARAMETER = "_facet_color"


def _get_current_mask(scope: Scope, rows: CurrentRows | None) -> NDArray[np.bool_]:
    """Return a mask, indexed by serial, of the rows that are not stale."""
    if rows is None:
        return scope.get_mask()
    return scope.cache.get_or_compute("current", lambda: build_serial_mask(rows.serials))


class ColorFacet(Facet):  # type: ignore[misc]
    type = "color"

    async def suggest(self) -> list[dict[str, Any]]:
        with suppress_and_log():
            return await self._build_suggestions()
        return []

    async def facet_results(self) -> tuple[list[dict[str, Any]], list[str]]:
        """Return the facets, and the names of those that timed out."""
        request_error = None
        with suppress_and_log():
            try:
                return await self._build_facets()
            except ColorhistError as error:
                # A configured facet must not break the page of a table that is not yet indexed.
                if "request" in self._get_config_sources().values():
                    request_error = build_request_error(FACET_PARAMETER, error)
        if request_error:
            raise request_error
        return [], []

    async def _build_suggestions(self) -> list[dict[str, Any]]:
        db = self.ds.get_database(self.database)
        if self.row_count in (0, 1) or self.table not in await get_searchable_tables(db):
            return []

        def find_varying_columns(conn: Connection) -> list[str]:
            store = Store.open(conn, self.table)
            return [name for name in NAME_COLUMNS if has_several_colors(store, name)]

        try:
            columns = await db.execute_fn(find_varying_columns)
        except ColorhistError, sqlite3.Error:
            return []
        requested = self.request.args.getlist(FACET_PARAMETER)
        return [
            {
                "name": column,
                "type": self.type,
                "toggle_url": self.ds.absolute_url(
                    self.request, self._build_path(FACET_PARAMETER, [*requested, column])
                ),
            }
            for column in columns
            if column not in self._get_config_sources()
        ]

    async def _build_facets(self) -> tuple[list[dict[str, Any]], list[str]]:
        sources = self._get_config_sources()
        if not sources:
            return [], []
        db = self.ds.get_database(self.database)
        books = await load_visible_books(self.ds, self.request.actor, db)
        try:
            with translate_sqlite_errors(), activate_books(books):
                facets = await run_with_limits(
                    db,
                    await read_record(db, self.table),
                    lambda store: [self._build_facet(store, *item) for item in sources.items()],
                )
        except TimeLimitError:
            return [], list(sources)
        return facets, []

    def _get_config_sources(self) -> dict[str, str]:
        """Map each faceted column to where it was enabled: `metadata` or `request`."""
        sources: dict[str, str] = {}
        for facet in self.get_configs():
            column = facet["config"].get("column") or facet["config"].get("simple")
            sources.setdefault(str(column), facet["source"])
        return sources

    def _count_colors(self, store: Store, column: str) -> list[dict[str, Any]]:
        """The values of `column` are alternatives, so they are counted without its own filter."""
        db = self.ds.get_database(self.database)
        scope = Scope(store, cache=get_scope_cache(db, self.table))
        where, params = remove_color_filter(
            db, store, get_facet_condition(self), self.params, f"_{column}"
        )
        return scope.cache.get_or_compute(
            ("facet", where, repr(params), column),
            lambda: compute_color_facet(
                scope, self._compute_filter_mask(db, scope, where, params), column
            ),
        )

    def _compute_filter_mask(
        self, db: Any, scope: Scope, where: str, params: Mapping[str, Any]
    ) -> NDArray[np.bool_]:
        """Return a mask, indexed by serial, of the rows that satisfy `where`."""
        conn, params = scope.store.conn, dict(params)
        rows = get_current_rows(db, scope.store)
        if not where:
            return _get_current_mask(scope, rows)
        if (cached := get_cached_mask(db, self.table, where, params)) is not None:
            current = _get_current_mask(scope, rows)
            return current[: len(cached)] & cached[: len(current)]
        # This scan costs as much as the page's row count, so it has the same time limit.
        with suspend_time_limit(), apply_time_limit(conn, self.ds.setting("sql_time_limit_ms")):
            if rows is None:
                return replace(scope, where=[where], parameters=params).get_mask()
            rowids = find_rowids(scope.store, splice_sql(where, params))
        return build_serial_mask(rows.serials.compress(np.isin(rows.rowids, rowids)))

    def _build_facet(self, store: Store, column: str, source: str) -> dict[str, Any]:
        counts, size, name = self._count_colors(store, column), self.get_facet_size(), f"_{column}"
        texts = [text.strip() for text in self.request.args.getlist(name)]
        selected = get_name_table(store).split_names(filter(None, texts))
        results = []
        for index, item in enumerate(counts):
            color = item["value"]
            others = [text for text in selected if make_tag_key(text) != make_tag_key(color)]
            is_selected = others != selected
            if index < size or is_selected:
                choices = others if is_selected else [*selected, color]
                path = self._build_path(name, choices)
                url = self.ds.absolute_url(self.request, path)
                results.append(item | {"label": color, "toggle_url": url, "selected": is_selected})
        # Datasette accepts a facet's column either plain or inside JSON.
        other_facets = [
            value for value in self.request.args.getlist(FACET_PARAMETER) if column not in value
        ]
        return {
            "name": column,
            "type": self.type,
            "hideable": source != "metadata",
            "toggle_url": self._build_path(FACET_PARAMETER, other_facets),
            "results": results,
            "truncated": len(counts) > len(results),
        }

    def _build_path(self, name: str, values: list[str]) -> str:
        """Return the first page's path, with the parameter `name` set to `values`."""
        pairs = [pair for pair in self.get_querystring_pairs() if pair[0] not in ("_next", name)]
        pairs += [(name, value) for value in values]
        extension = self.request.url_vars.get("format")
        return with_query(self.ds.urls.table(self.database, self.table, format=extension), pairs)
