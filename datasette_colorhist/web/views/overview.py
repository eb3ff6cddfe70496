"""The overview: a collection's palette, one for each of its groups, and a mosaic."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...aggregates.facets import build_filter_mask
from ...aggregates.groups import (
    BINS,
    Group,
    Grouping,
    choose_bin,
    group_rows,
    has_years,
    suggest_group_columns,
)
from ...aggregates.overview import Palette, Serials, build_mosaic, compute_palettes, sample_serials
from ...errors import ColorhistError, format_value
from ...indexes.segments import Mask
from ...search.query import Query
from ...store.numbers import PERIOD_YEARS, parse_cell_number
from ...store.scope import Scope
from ...store.store import Store
from ..render.cards import Card, CardBuilder
from ..render.charts import build_palette_bar
from ..render.controls import build_filter_chips
from ..request.column_filters import RAW_PREFIX
from ..request.filters import Conditions, build_conditions, find_unknown_parameters
from ..request.parameters import Parameters
from ..request.query import parse_page_size
from ..request.table import IndexedTable, open_requested_table, run_search
from ..responses import build_json_response, render_page

GROUPS_ON_PAGE = 24
# The page's maximum, and the default for periods and for JSON.
MAX_GROUPS = 200
# The columns to offer are chosen from this many rows.
_SAMPLED_ROWS = 300
_MAX_SUGGESTED_COLUMNS = 8
_EXAMPLES_PER_GROUP = 3
_MAX_LABEL_LENGTH = 200


@dataclass(frozen=True)
class Bar:
    """One group's row on the page."""

    label: str
    count: int
    palette: Palette
    examples: list[Card]
    # The overview's own filters, and those that narrow them to the group.
    filters: Parameters


async def serve_overview_json(datasette: Any, request: Any) -> Any:
    return await build_json_response(datasette, request, _build_body)


async def _build_body(table: IndexedTable, request: Any) -> dict[str, Any]:
    parameters = Parameters.from_request(request, table.columns)
    filters = _select_filters(parameters)
    conditions = await build_conditions(table, request, filters)
    by = _parse_group_column(table, parameters)
    bin_name = _parse_bin(parameters) or "none"
    max_groups = parse_page_size(table, parameters, MAX_GROUPS)

    def compute_body(store: Store) -> dict[str, Any]:
        scope, mask = _filter_rows(store, table, filters, conditions)
        grouping = group_rows(scope, mask, by, bin_name, max_groups) if by else Grouping([])
        palettes = compute_palettes(scope, [group.serials for group in grouping.groups])
        return {
            "ok": True,
            "count": int(mask.sum()),
            "palette": compute_palettes(scope, [np.flatnonzero(mask)])[0],
            "groups": [
                {"value": group.value, "count": len(group.serials), "palette": palette}
                for group, palette in zip(grouping.groups, palettes, strict=True)
            ],
            "truncated": grouping.is_truncated,
        } | ({} if bin_name == "none" else {"no_year": grouping.no_year_count})

    return await run_search(table, compute_body, has_custom_sql=conditions.has_custom_sql)


async def serve_overview_page(datasette: Any, request: Any) -> Any:
    table = await open_requested_table(datasette, request)
    parameters = Parameters.from_request(request, table.columns)
    parameters = parameters.without(*find_unknown_parameters(table, parameters))
    filters = _select_filters(parameters)
    conditions = await build_conditions(table, request, filters)
    chosen, requested_bin = _parse_group_column(table, parameters), _parse_bin(parameters)
    max_size = min(MAX_GROUPS, datasette.max_returned_rows)
    cards = await CardBuilder.load(table)

    def build_context(store: Store) -> dict[str, Any]:
        scope, mask = _filter_rows(store, table, filters, conditions)
        serials = np.flatnonzero(mask)
        [palette] = compute_palettes(scope, [serials])
        offered = _suggest_columns(table, scope, serials)
        by = chosen or next(iter(offered), None)
        bin_name = requested_bin or (choose_bin(scope, mask, by, GROUPS_ON_PAGE) if by else "none")
        default_size = GROUPS_ON_PAGE if bin_name == "none" else MAX_GROUPS
        max_groups = min(parse_page_size(table, parameters, default_size), max_size)
        grouping = group_rows(scope, mask, by, bin_name, max_groups) if by else Grouping([])
        shown_count = sum(len(group.serials) for group in grouping.groups)
        return {
            "count": len(serials),
            "palette": build_palette_bar(palette),
            "mosaic": _build_card_lists(cards, scope, build_mosaic(scope, serials)),
            "by": by,
            "offered": dict.fromkeys([*offered, by] if by else offered),
            "bin": bin_name,
            "bins": BINS if by and (bin_name != "none" or has_years(scope, by)) else (),
            "bars": _build_bars(cards, scope, grouping.groups, by, bin_name, filters) if by else [],
            "no_year_count": grouping.no_year_count,
            "omitted_count": len(serials) - shown_count - grouping.no_year_count,
            "larger_size": max_size if max_groups < max_size else None,
        }

    context = await run_search(table, build_context, has_custom_sql=conditions.has_custom_sql)
    context |= {"indexed": table, "parameters": parameters, "filters": filters}
    context["chips"] = build_filter_chips(table, filters)
    return await render_page(datasette, request, "overview", context)


def _select_filters(parameters: Parameters) -> Parameters:
    """Return the row filters. The query in a link from the search page is ignored."""
    return parameters.select_filters().without("_by", "_bin", "_group")


def _parse_group_column(table: IndexedTable, parameters: Parameters) -> str | None:
    name = parameters.get("_by")
    return table.resolve_column(name) if name else None


def _parse_bin(parameters: Parameters) -> str | None:
    name = parameters.get("_bin") or None
    if name and name not in BINS:
        raise ColorhistError(f"_bin must be one of {', '.join(BINS)}, not {format_value(name)}")
    if name and not parameters.get("_by"):
        raise ColorhistError("_bin needs a column: add _by=COLUMN")
    return name


def _filter_rows(
    store: Store, table: IndexedTable, filters: Parameters, conditions: Conditions
) -> tuple[Scope, Mask]:
    scope = Scope(store, conditions.where, conditions.values, cache=table.cache)
    return scope, build_filter_mask(scope, Query(None, filters.parse_options()))


def _suggest_columns(table: IndexedTable, scope: Scope, serials: Serials) -> list[str]:
    rows = [
        row
        for row, _ in scope.read_details(sample_serials(serials, _SAMPLED_ROWS).tolist()).values()
    ]
    for parent in table.parents:
        keys = {row.get(parent.column) for row in rows}
        parent_rows = {
            key: parent.qualify_row(parent.read_row(scope.store.conn, key)) for key in keys
        }
        rows = [row | parent_rows[row.get(parent.column)] for row in rows]
    columns = [name for name in table.reachable_columns if name != table.record.source.column]
    return suggest_group_columns(rows, columns)[:_MAX_SUGGESTED_COLUMNS]


def _build_bars(
    cards: CardBuilder,
    scope: Scope,
    groups: list[Group],
    column: str,
    bin_name: str,
    filters: Parameters,
) -> list[Bar]:
    serials = [group.serials for group in groups]
    examples = _build_card_lists(
        cards, scope, [sample_serials(members, _EXAMPLES_PER_GROUP).tolist() for members in serials]
    )
    return [
        Bar(
            _format_label(group.value, bin_name),
            len(group.serials),
            build_palette_bar(palette),
            group_cards,
            Parameters(
                tuple(
                    dict.fromkeys(
                        (*filters.pairs, _build_group_filter(column, group.value, bin_name))
                    )
                )
            ),
        )
        for group, palette, group_cards in zip(
            groups, compute_palettes(scope, serials), examples, strict=True
        )
    ]


def _format_label(value: Any, bin_name: str) -> str:
    if bin_name in ("none", "year"):
        return "No value" if value is None else str(value).strip()[:_MAX_LABEL_LENGTH] or "Blank"
    if bin_name == "decade" and value > 0:
        return f"{value}s"
    return f"{value} to {value + PERIOD_YEARS[bin_name] - 1}"


def _build_group_filter(column: str, value: Any, bin_name: str) -> tuple[str, str]:
    """Return the filter parameter that selects the rows of the group `value`."""
    if value is None:
        return f"{column}__isnull", "1"
    if bin_name != "none":
        return f"{column}__{bin_name}", str(value)
    # For the text `10`, our `exact` would also select the groups `10.0` and `$10`.
    is_numeric_text = isinstance(value, str) and parse_cell_number(value, ".") is not None
    return f"{column}__{RAW_PREFIX * is_numeric_text}exact", str(value)


def _build_card_lists(
    cards: CardBuilder, scope: Scope, serial_lists: list[list[int]]
) -> list[list[Card]]:
    by_serial = cards.build_by_serial(
        scope, [serial for serials in serial_lists for serial in serials]
    )
    return [
        [by_serial[serial] for serial in serials if serial in by_serial] for serials in serial_lists
    ]
