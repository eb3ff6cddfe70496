"""Evaluate colour filters, and express the result as a cheap SQL condition.

A table page reruns its conditions for the count and for every facet and suggestion. So the filters
are evaluated once, in memory, and the condition reads the result through `colorhist_filter`.
"""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from string.templatelib import Template
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ...descriptors.pairwise import require_text
from ...errors import ColorhistError, TooLargeError, format_value
from ...search.color_filters import match_has_color
from ...search.tags import match_color_name, match_main_color
from ...sql.searches import parse_json
from ...store.record import TableRecord
from ...store.scope import ResultCache, build_serial_mask
from ...store.sql import Connection, render_literal_sql, splice_sql
from ...store.store import Store
from ...store.table_rows import (
    CurrentRows,
    build_flagged_serial_sql,
    build_is_flagged_sql,
    get_rowid_range,
    read_current_rows,
)
from ...time_limit import suspend_time_limit
from .catalog import find_replaced_blobs, get_scope_cache
lazy from ...compat import is_version_1

FILTER_FUNCTION = "colorhist_filter"
# The SQL parameter that holds the filters, as JSON.
FILTER_PARAMETER = "colorhist_filters"
NEGATION_SUFFIX = "__not"
MAX_FILTERS = 8
# Below this fraction of matching rows, listing the matches is faster than testing every row.
_MAX_LISTED_FRACTION = 0.08
# Datasette 1.0 stops a query after a fixed number of matches, so testing costs O(rows / matches)
# and listing O(matches). The costs are equal at matches**2 = _BREAK_EVEN_FACTOR * rows.
_BREAK_EVEN_FACTOR = 700
# The size limit of a mask with one byte per rowid. Larger rowids are listed instead.
_MAX_MASK_BYTES = 2**24
# The queries of one page reuse its selection for this long, even if the database changes.
_PAGE_TTL_SECONDS = 5

# Parameter names, with or without `NEGATION_SUFFIX`, and their values.
type FilterPairs = tuple[tuple[str, str], ...]


class ColorFilter(NamedTuple):
    # Returns a mask, indexed by serial, of the rows that match any of the texts.
    compute_mask: Callable[[Store, list[str]], NDArray[np.bool_]]
    description: str
    negated_description: str
    # If False, a row must match every repeat of the filter.
    has_alternatives: bool = True


COLOR_FILTERS = {
    "_has_color": ColorFilter(
        lambda store, texts: match_has_color(store, *texts),
        "the image has",
        "the image lacks",
        has_alternatives=False,
    ),
    "_main_color": ColorFilter(match_main_color, "the main colour is", "the main colour is not"),
    "_color_name": ColorFilter(match_color_name, "the colour name is", "the colour name is not"),
}


def is_color_filter(name: str) -> bool:
    return name.removesuffix(NEGATION_SUFFIX) in COLOR_FILTERS


def group_alternatives(filters: FilterPairs) -> list[tuple[str, list[str]]]:
    """Return each condition's parameter, and the texts of which a row must match one."""
    groups: dict[tuple[str, str], list[str]] = {}
    for name, text in filters:
        is_merged = name in COLOR_FILTERS and COLOR_FILTERS[name].has_alternatives
        groups.setdefault((name, "" if is_merged else text), []).append(text)
    return [(name, texts[: 1 if text else None]) for (name, text), texts in groups.items()]


@dataclass(frozen=True)
class _Selection:
    # Indexed by serial.
    mask: NDArray[np.bool_]
    # None if the table has no rowids.
    rows: CurrentRows | None
    # True if every rowid of the table, indexed or not, is in the range of a rowid mask.
    supports_rowid_mask: bool

    def serialize(self, encoding: str) -> bytes | str:
        if encoding == "serial flags":
            return self.mask[1:].tobytes()
        if encoding == "rowid flags" and self.supports_rowid_mask:
            return self._rowid_mask
        if encoding == "rowids" and self.rows is not None:
            return self._rowids_json
        raise ColorhistError(
            f"{FILTER_FUNCTION} cannot encode these rows as {format_value(encoding)}"
        )

    @cached_property
    def _rowid_mask(self) -> bytes:
        assert self.rows is not None
        return build_serial_mask(self.rows.select_rowids(self.mask))[1:].tobytes()

    @cached_property
    def _rowids_json(self) -> str:
        assert self.rows is not None
        return json.dumps(self.rows.select_rowids(self.mask).tolist(), separators=(",", ":"))


class _CachedPage(NamedTuple):
    expires_at: float
    selection: _Selection
    condition: str


_page_caches: WeakKeyDictionary[Any, ResultCache] = WeakKeyDictionary()


def get_current_rows(db: Any, store: Store) -> CurrentRows | None:
    """Return the rowids and serials of the indexed rows, cached until the database changes."""

    def read_rows() -> CurrentRows | None:
        # This is one pass with no SQL of the user's, like loading an index.
        with suspend_time_limit():
            return read_current_rows(store)

    return get_scope_cache(db, store.table).get_or_compute("rowids", read_rows)


def build_filter_condition(db: Any, store: Store, filters: FilterPairs) -> str:
    """Return a condition on the table. Bind `FILTER_PARAMETER` to `filters` as JSON to run it."""
    selection = _select_rows(db, store, filters)
    condition = render_literal_sql(_build_condition(db, store.record, selection))
    page = _CachedPage(time.monotonic() + _PAGE_TTL_SECONDS, selection, condition)
    _page_caches.setdefault(db, ResultCache()).put((store.table, filters), page)
    return condition


def remove_color_filter(
    db: Any, store: Store, where: str, params: Mapping[str, Any], name: str
) -> tuple[str, Mapping[str, Any]]:
    """Return a table page's `where` and `params` without the colour filters called `name`."""
    filters = _parse_filters(params[FILTER_PARAMETER]) if FILTER_PARAMETER in params else ()
    remaining = tuple(pair for pair in filters if pair[0] != name)
    if remaining == filters:
        return where, params
    page = _get_cached_page(db, store.table, filters)
    condition = page.condition if page else build_filter_condition(db, store, filters)
    if not remaining:
        return "" if where.strip() == condition else where.replace(condition, "1"), params
    where = where.replace(condition, build_filter_condition(db, store, remaining))
    return where, {**params, FILTER_PARAMETER: json.dumps(remaining)}


def _build_condition(db: Any, record: TableRecord, selection: _Selection) -> Template:
    def build_call(encoding: str) -> Template:
        function, filters = splice_sql(FILTER_FUNCTION), splice_sql(f":{FILTER_PARAMETER}")
        return t"{function}({record.table}, {filters}, {encoding})"

    row_count, match_count = len(selection.mask), int(np.count_nonzero(selection.mask))
    is_sparse = match_count < _MAX_LISTED_FRACTION * row_count
    if selection.rows is None:
        return build_flagged_serial_sql(record, build_call("serial flags"), is_sparse=is_sparse)
    if is_version_1(db.ds):
        is_sparse &= match_count**2 < _BREAK_EVEN_FACTOR * row_count
    rowid = t"{record.table:name}._rowid_"
    if selection.supports_rowid_mask and not is_sparse:
        return build_is_flagged_sql(build_call("rowid flags"), rowid)
    return t"{rowid} in (select value from json_each({build_call('rowids')}))"


def get_cached_mask(
    db: Any, table: str, where: str, params: Mapping[str, Any]
) -> NDArray[np.bool_] | None:
    """Return a mask indexed by serial, if `where` is only a cached colour filter condition."""
    if FILTER_PARAMETER not in params:
        return None
    page = _get_cached_page(db, table, _parse_filters(params[FILTER_PARAMETER]))
    return page.selection.mask if page and page.condition == where.strip() else None


def _get_cached_page(db: Any, table: str, filters: FilterPairs) -> _CachedPage | None:
    page: _CachedPage | None = _page_caches.setdefault(db, ResultCache()).get((table, filters))
    return page if page and time.monotonic() < page.expires_at else None


def evaluate_filter_function(
    db: Any, conn: Connection, table: object, filters_json: object, encoding: object
) -> bytes | str:
    """Implement the SQL function `colorhist_filter(table, filters, encoding)`."""
    table_name, filters = require_text(table, "the table's name"), _parse_filters(filters_json)
    if page := _get_cached_page(db, table_name, filters):
        selection = page.selection
    else:
        selection = _select_rows(db, Store.open(conn, table_name), filters)
    return selection.serialize(require_text(encoding, "the encoding"))


def _parse_filters(filters_json: object) -> FilterPairs:
    pairs = parse_json(filters_json, "the filters")
    try:
        filters = tuple((name, text.strip()) for name, text in pairs)
        if filters and all(is_color_filter(name) for name, _ in filters):
            return filters
    except TypeError, ValueError, AttributeError:
        pass
    raise ColorhistError('filters must be a JSON array of pairs, such as [["_has_color", "red"]]')


def _select_rows(db: Any, store: Store, filters: FilterPairs) -> _Selection:
    conditions = group_alternatives(filters)
    if len(conditions) > MAX_FILTERS:
        raise TooLargeError(f"there are {len(conditions)} filters; the limit is {MAX_FILTERS}")

    def compute_selection() -> _Selection:
        masks = [
            COLOR_FILTERS[name.removesuffix(NEGATION_SUFFIX)].compute_mask(store, texts)
            ^ name.endswith(NEGATION_SUFFIX)
            for name, texts in conditions
        ]
        # A concurrent ingest may add rows between two filters.
        length = min(map(len, masks))
        mask = np.all([mask[:length] for mask in masks], axis=0)
        if store.record.source.is_inline:
            # Each blob is hashed once for all requests, which is like loading an index.
            with suspend_time_limit():
                mask[find_replaced_blobs(db, store, np.flatnonzero(mask).tolist())] = False
        rows = get_current_rows(db, store)
        if rows is None:
            return _Selection(mask, None, False)
        min_rowid, max_rowid = get_rowid_range(store)
        return _Selection(mask, rows, min_rowid > 0 and max_rowid < _MAX_MASK_BYTES)

    cache = get_scope_cache(db, store.table)
    return cache.get_or_compute(("selection", filters), compute_selection)
