"""The stored groups of copies, as a page, JSON and CSV."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ...duplicates import (
    CopyGroup,
    Totals,
    count_members,
    format_bytes,
    get_last_searched_serial,
    list_groups,
    sum_groups,
)
from ...indexes.segments import Mask
from ...ingest.readers import load_reader
from ...search.filters import build_option_mask
from ...store.keys import key_to_json, to_json
from ...store.scope import ResultCache, Scope
from ...store.store import Store
from ..render.cards import CardBuilder
from ..render.controls import build_filter_chips
from ..request.filters import build_conditions, find_unknown_parameters
from ..request.parameters import Parameters
from ..request.query import parse_page_size
from ..request.table import IndexedTable, open_requested_table, run_search
from ..responses import build_csv_response, build_json_response, render_page
from ..urls import parse_url_key, with_query

GROUPS_ON_PAGE = 30
GROUPS_IN_JSON = 100
# A placeholder can be the picture of thousands of products.
MAX_SHOWN_MEMBERS = 12
# With more pictures in groups than this, a request checks the files of its own groups only.
MAX_ALWAYS_CHECKED_MEMBERS = 2_000
_CSV_HEADER = (
    "group",
    "rank",
    "key",
    "path",
    "width",
    "height",
    "bytes",
    "differences",
    "redundant",
)
# The parameter that names a row to lead its group in this request.
_KEEP = "_keep"


@dataclass(frozen=True)
class Listing:
    scope: Scope
    # Of all the groups that the filters leave. Those with the most space to spare come first.
    totals: Totals
    page: list[CopyGroup]
    offset: int
    size: int
    has_newer_rows: bool

    @property
    def next(self) -> int | None:
        end = self.offset + self.size
        return end if self.size and end < self.totals.group_count else None


async def serve_duplicates_page(datasette: Any, request: Any) -> Any:
    table = await open_requested_table(datasette, request)
    parameters = Parameters.from_request(request, table.columns)
    parameters = parameters.without(*find_unknown_parameters(table, parameters))
    cards = await CardBuilder.load(table)

    def build_context(listing: Listing) -> dict[str, Any]:
        scope, page = listing.scope, listing.page
        serials = [member.serial for g in page for member in g.members[:MAX_SHOWN_MEMBERS]]
        return {
            "listing": listing,
            "cards": cards.build_by_serial(scope, serials),
            "paths": [_list_copyable_paths(group) for group in page],
        }

    def build_keep_url(key_text: str) -> str:
        """Return this page's URL with one more choice, which overrules earlier ones."""
        pairs = [pair for pair in parameters.pairs if pair != (_KEEP, key_text)]
        return with_query(f"{table.search_url}/duplicates", [*pairs, (_KEEP, key_text)])

    filters = parameters.select_row_filters().without(_KEEP)
    context = await _build_listing(table, request, parameters, GROUPS_ON_PAGE, build_context)
    context |= {"indexed": table, "parameters": parameters, "filters": filters}
    context |= {"chips": build_filter_chips(table, filters), "format_length": format_bytes}
    context["build_keep_url"] = build_keep_url
    return await render_page(datasette, request, "duplicates", context)


async def serve_duplicates_json(datasette: Any, request: Any) -> Any:
    return await build_json_response(datasette, request, _build_json)


async def _build_json(table: IndexedTable, request: Any) -> dict[str, Any]:
    def build_body(listing: Listing) -> dict[str, Any]:
        return {
            "ok": True,
            "current": table.has_copy_groups and not listing.has_newer_rows,
            "count": listing.totals.group_count,
            "spare_bytes": listing.totals.spare_bytes,
            "groups": [g.to_json() | {"spare_bytes": g.spare_bytes} for g in listing.page],
            "next": listing.next and str(listing.next),
        }

    parameters = Parameters.from_request(request, table.columns)
    return await _build_listing(table, request, parameters, GROUPS_IN_JSON, build_body)


async def serve_duplicates_csv(datasette: Any, request: Any) -> Any:
    table = await open_requested_table(datasette, request)

    def iter_rows(listing: Listing) -> Iterator[tuple[object, ...]]:
        yield _CSV_HEADER
        for number, group in enumerate(listing.page, listing.offset + 1):
            for rank, member in enumerate(group.members, 1):
                key = key_to_json(member.image.key)
                key = key if isinstance(key, str | int | float) else to_json(key)
                words = member.format_differences() if rank > 1 else "best"
                path, size = member.path and _make_unambiguous(member.path), member.image.size
                yield number, rank, key, path, *size, words, int(member.is_redundant)

    parameters = Parameters.from_request(request, table.columns)
    max_groups = None if datasette.setting("allow_csv_stream") else datasette.max_returned_rows
    rows = await _build_listing(
        table, request, parameters, max_groups, lambda listing: list(iter_rows(listing))
    )
    return build_csv_response(f"{table.name}-duplicates", rows)


def _list_copyable_paths(group: CopyGroup) -> list[str]:
    """Return the redundant paths that cannot be mistaken for others in a list of lines."""
    paths = filter(None, (member.path for member in group.redundant))
    return [_make_unambiguous(p) for p in paths if p.isprintable() and p == p.strip()]


def _make_unambiguous(path: str) -> str:
    """Prefix `./` where a spreadsheet would see a formula, or a command an option."""
    return f"./{path}" if path.startswith(("=", "@", "+", "-", "\t", "\r")) else path


async def _build_listing[T](
    table: IndexedTable,
    request: Any,
    parameters: Parameters,
    default_size: int | None,
    present: Callable[[Listing], T],
) -> T:
    """With no `default_size`, the page is the whole list."""
    filters = parameters.select_row_filters().without(_KEEP)
    conditions = await build_conditions(table, request, filters)
    offset, size = (
        parameters.parse_count("_next", 0),
        parse_page_size(table, parameters, default_size or 0),
    )
    if default_size is None:
        offset, size = 0, sys.maxsize
    filter_key = (
        "duplicates",
        *conditions.where,
        repr(conditions.values),
        repr(filters.parse_options()),
    )
    keys = list(map(parse_url_key, parameters.get_all(_KEEP)))

    def read_listing(store: Store) -> T:
        # A download of everything is always checked afresh.
        cache = ResultCache() if default_size is None else table.cache
        scope = Scope(store, conditions.where, conditions.values, cache=cache)
        last = store.get_last_serial()
        allowed = build_option_mask(store, filters.parse_options())
        chosen = [serial for key in keys if (serial := store.find_serial(key))]
        cache_key = *filter_key, repr(chosen)
        totals, page = _read_page(scope, allowed, chosen, cache_key, slice(offset, offset + size))
        has_newer_rows = get_last_searched_serial(store) < last
        return present(Listing(scope, totals, page, offset, size, has_newer_rows))

    return await run_search(table, read_listing, has_custom_sql=conditions.has_custom_sql)


def _read_page(
    scope: Scope,
    allowed: Mask | None,
    chosen: list[int],
    cache_key: tuple[str, ...],
    indexes: slice,
) -> tuple[Totals, list[CopyGroup]]:
    """Return the totals, and the groups at `indexes` as their files are now.

    The order of a long list is cached, until a page finds that one of its groups has changed.
    """
    locate = load_reader(scope.store).create_locator()

    def list_sorted(containing: list[int] | None = None) -> list[CopyGroup]:
        groups = list_groups(scope, locate, allowed, containing, chosen)
        return sorted(groups, key=lambda group: -group.spare_bytes)

    def summarize(groups: list[CopyGroup]) -> list[list[tuple[int, bool]]]:
        return [
            [(member.serial, member.is_redundant) for member in group.members] for group in groups
        ]

    cached: list[tuple[Totals, list[list[tuple[int, bool]]]]]
    cached = scope.cache.get_or_compute(cache_key, list)
    for totals, summaries in cached[:1]:
        page = list_sorted([summary[0][0] for summary in summaries[indexes]])
        if summarize(page) == summaries[indexes]:
            return totals, page
    groups = list_sorted()
    totals = sum_groups(groups)
    if count_members(scope.store) > MAX_ALWAYS_CHECKED_MEMBERS:
        cached[:] = [(totals, summarize(groups))]
    return totals, groups[indexes]
