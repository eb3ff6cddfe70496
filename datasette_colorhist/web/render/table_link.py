"""The link from a search to Datasette's table page, which keeps the rows or says what it omits."""

from contextlib import suppress
from textwrap import shorten
from typing import Any

from datasette import Forbidden

from ...errors import ColorhistError
from ...store.parents import Parent
from ...store.sql import format_literal
from ..host.filter_sql import is_color_filter
from ..permissions import can_execute_sql
from ..request.column_filters import (
    ColumnFilter,
    Pair,
    find_portable_filters,
    is_column_filter,
    split_parent_prefix,
)
from ..request.filters import build_conditions, replace_parameters
from ..request.parameters import PLUGIN_PARAMETERS, Parameters
from ..request.table import IndexedTable
from ..responses import translate_sqlite_errors
from ..urls import with_query
from .controls import SCORE_LIMITS, describe_filter

_FULL_TEXT_PREFIXES = ("_search", "_fts_")
_MAX_LABEL_LENGTH = 100


async def build_table_link(
    table: IndexedTable, request: Any, parameters: Parameters
) -> tuple[str, str]:
    """Return the label and URL of the table page, or of a parent's if all filters are on it."""
    filters = parameters.select_row_filters().pairs
    portable = await find_portable_filters(table, filters)
    text_owner = await _find_full_text_owner(table, parameters)
    # Each filter that a table page applies as we do: that page's parent, and the filter there.
    native: dict[Pair, tuple[Parent | None, Pair]] = {}
    for name, value in filters:
        parent, local_name = split_parent_prefix(table, name)
        if (name, value) in portable:
            item = ColumnFilter.parse(table, name, value)
            is_bare = "__" not in name
            local_name = item.column if is_bare else f"{item.column}__{item.operator}"
            # Datasette reads `a__b` as an operator, and `_a` as an option.
            if name in table.reachable_columns and (not is_bare or local_name.startswith("_")):
                local_name = f"{item.column}__exact"
            native[name, value] = item.parent, (local_name, value)
        elif name.startswith(_FULL_TEXT_PREFIXES):
            native[name, value] = text_owner, (name, value)
        elif not is_column_filter(local_name) and (
            name not in PLUGIN_PARAMETERS or is_color_filter(name)
        ):
            native[name, value] = parent, (local_name, value)
    owners = {native[pair][0] if pair in native else None for pair in filters}
    owner = owners.pop() if len(owners) == 1 else None
    others = [pair for pair in filters if pair not in native or native[pair][0] != owner]
    pairs = [native[pair][1] for pair in filters if pair not in others]
    if others and (where := await _build_where_pairs(table, request, others)):
        pairs, others = [*pairs, *where], []
    others += [pair for pair in parameters.pairs if pair[0] in SCORE_LIMITS]
    url = table.datasette.urls.table(table.db.name, owner.table if owner else table.name)
    if not pairs:
        label = "Whole table" if others else "Table"
    elif others:
        omitted = " or ".join(f"“{describe_filter(table, *pair)}”" for pair in others)
        label = f"Table, without {shorten(omitted, _MAX_LABEL_LENGTH, placeholder='…')}"
    else:
        label = "Filtered table"
    return label, with_query(url, pairs)


async def _find_full_text_owner(table: IndexedTable, parameters: Parameters) -> Parent | None:
    """Return the parent whose full-text index answers `_search`, or None for the table's own."""
    if parameters.get("_fts_table") or await table.db.fts_table(table.name):
        return None
    for parent in sorted(table.parents, key=lambda parent: parent != table.owner):
        if await table.db.fts_table(parent.table):
            return parent
    return None


async def _build_where_pairs(table: IndexedTable, request: Any, filters: list[Pair]) -> list[Pair]:
    """Return `filters` as `_where` parameters, or nothing if the actor cannot use those."""
    if any(name in PLUGIN_PARAMETERS for name, _ in filters) or not await can_execute_sql(
        table.datasette, request.actor, table.db.name
    ):
        return []
    with suppress(ColorhistError, Forbidden), translate_sqlite_errors():
        conditions = await build_conditions(table, request, Parameters(tuple(filters)))
        return [
            ("_where", f"({replace_parameters(clause, conditions.values, format_literal)})")
            for clause in conditions.where
        ]
    return []
