"""Count the rows that pass the filters: in total, by colour and by column value."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from ...aggregates.facets import (
    Facet,
    build_filter_mask,
    compute_color_facet,
    compute_column_facet,
    count_groups,
    fold_rows,
)
from ...color.books import get_active_books
from ...color.naming import BASIC_COLORS
from ...descriptors.labels import make_tag_key, parse_label
from ...search.pipeline import SearchResult
from ...search.tags import NameTable, get_name_table
from ...store.sql import Connection, fetch_rows, join_sql
from ...store.store import Store
from ..request.filters import Conditions
from ..request.parameters import Parameters
from ..request.query import parse_facet_size
from ..request.table import IndexedTable
from .suggestions import get_display_hex

# Counting can scan the table, so a larger table is counted in a separate request.
MAX_INLINE_COUNT_ROWS = 20_000
_SAMPLED_ROWS = 1_000
_MAX_SUGGESTED_COLUMNS = 3
_MAX_COLOR_VALUES = 40
_MAX_MEAN_VALUE_LENGTH = 60
# A suggested column has at least this many sampled rows for each distinct value.
_MIN_ROWS_PER_VALUE = 2
# Keys and file metadata, which make poor facets.
_TECHNICAL_COLUMN = re.compile(r"(.*[._])?(id|width|height|bytes|modified|taken)", re.IGNORECASE)


@dataclass(frozen=True)
class ColumnMenu:
    # The most frequent values, among the rows that pass every filter but this menu's.
    values: Facet
    has_more: bool
    # The filters that the menu's links replace.
    selected: list[tuple[str, str]]


@dataclass(frozen=True)
class Counts:
    rows: int
    # The number of results under `group`, or None without it.
    groups: int | None
    # Each value of these two also has `hex`, `is_selected` and `choices`: the parameters that its
    # link sets, or None if it only toggles its own.
    main_colors: Facet
    # The values of `color_name` that go with the selected main colours.
    color_names: Facet
    has_labels: bool
    columns: dict[str, ColumnMenu]
    unreadable: dict[str, int]


def is_quick_to_count(store: Store) -> bool:
    return store.get_last_serial() <= MAX_INLINE_COUNT_ROWS


def count_unreadable_rows(result: SearchResult, conditions: Conditions) -> dict[str, int]:
    """Count, by column, the rows that would pass the filters but for a cell of the wrong type."""
    where, tests = list(conditions.where), defaultdict[str, list[str]](list)
    for index, clause in conditions.columns.items():
        if clause.is_unreadable:
            where[index] = f"({where[index]}) or ({clause.is_unreadable})"
            tests[clause.filter.qualified_column].append(f"({clause.is_unreadable})")
    scopes = {
        column: replace(result.scope, where=[" or ".join(clauses), *where])
        for column, clauses in tests.items()
    }
    return {
        column: int(np.count_nonzero(build_filter_mask(scope, result.query)))
        for column, scope in scopes.items()
    }


def describe_unreadable_rows(
    result: SearchResult, conditions: Conditions, parameters: Parameters
) -> dict[str, Any]:
    """Return the JSON key `unreadable`, if a filter is a comparison. Null means not counted."""
    if not any(clause.is_unreadable for clause in conditions.columns.values()):
        return {}
    is_counted = parameters.get("_count") or is_quick_to_count(result.scope.store)
    return {"unreadable": count_unreadable_rows(result, conditions) if is_counted else None}


def compute_counts(
    table: IndexedTable, result: SearchResult, parameters: Parameters, conditions: Conditions
) -> Counts:
    scope, query = result.scope, result.query
    mask, fold = build_filter_mask(scope, query), "fold_copies" in query.options
    folded_mask = fold_rows(scope, mask) if fold else mask

    # Colours are alternatives, so they are counted without their own filter.
    names, options = get_name_table(scope.store), query.options.copy()
    texts = options.pop("main_color", ())
    selected_keys = names.parse_keys(texts)
    color_mask = (
        build_filter_mask(scope, replace(query, options=options)) if selected_keys else mask
    )
    main_colors = compute_color_facet(scope, color_mask, "main_color", fold=fold)
    color_names: Facet = []
    if selected_keys and (related := _find_related_keys(names, selected_keys)):
        facet = compute_color_facet(scope, color_mask, "color_name", fold=fold)
        color_names = [entry for entry in facet if make_tag_key(entry["value"]) in related]

    def describe_color(entry: dict[str, Any]) -> dict[str, Any]:
        name, key = entry["value"], make_tag_key(entry["value"])
        choices = [text for text in names.split_names(texts) if make_tag_key(text) != key]
        if key not in selected_keys:
            # A finer name narrows the main colours, and is an alternative to other finer names.
            narrowed = BASIC_COLORS if entry in color_names else ()
            choices = [*(text for text in choices if make_tag_key(text) not in narrowed), name]
        is_toggle = {*choices} == {*texts} ^ {name}
        return entry | {
            "hex": _find_display_hex(name),
            "is_selected": key in selected_keys,
            "choices": None if is_toggle else [("_main_color", text) for text in choices],
        }

    requested = dict.fromkeys(map(table.resolve_column, parameters.get_all("_facet")))
    size = parse_facet_size(table, parameters, len(requested))

    def build_menu(column: str) -> ColumnMenu:
        selected = {
            index: clause.pair
            for index, clause in conditions.columns.items()
            if (clause.filter.qualified_column, clause.filter.operator) == (column, "exact")
            and clause.pair not in parameters.fixed_filters.pairs
        }
        where = [clause for index, clause in enumerate(scope.where) if index not in selected]
        menu_mask = build_filter_mask(replace(scope, where=where), query) if selected else mask
        # One extra value may be blank, and another shows that there are more.
        facet = compute_column_facet(scope, menu_mask, column, size + 2, fold=fold)
        values = [entry for entry in facet if entry["value"] != ""]
        return ColumnMenu(values[:size], len(values) > size, list(selected.values()))

    columns = dict.fromkeys([*_suggest_facet_columns(scope.store.conn, table), *requested])
    return Counts(
        int(np.count_nonzero(folded_mask)),
        count_groups(scope, folded_mask),
        list(map(describe_color, main_colors[:_MAX_COLOR_VALUES])),
        list(map(describe_color, color_names[:_MAX_COLOR_VALUES])),
        names.has_labels,
        {column: build_menu(column) for column in columns},
        count_unreadable_rows(result, conditions),
    )


def _find_related_keys(names: NameTable, selected: set[str]) -> set[str]:
    """Return the keys of the finer names that share a main colour with any of `selected`."""
    pairs = {
        (make_tag_key(e.main_color or ""), make_tag_key(e.color_name or "")) for e in names.entries
    }
    finer = selected - set(BASIC_COLORS)
    main_colors = selected | {main for main, name in pairs if name in finer}
    return {name for main, name in pairs if main in main_colors and name != main} - {*BASIC_COLORS}


def _find_display_hex(name: str) -> str | None:
    label = parse_label(name)
    term = get_active_books().find_chip(name) or (label and label.colors and label.colors[0].word)
    return get_display_hex(term) if term else None


def _suggest_facet_columns(conn: Connection, table: IndexedTable) -> list[str]:
    """Return the first few visible columns that hold short, repeated strings."""

    def get_category_columns(name: str, columns: Sequence[str]) -> list[str]:
        return table.cache.get_or_compute(
            ("categories", name), partial(_find_category_columns, conn, name, columns)
        )

    table_columns = [name for name in table.columns if name != table.record.source.column]
    names = [
        f"{parent.table}.{column}"
        for parent in table.parents
        for column in get_category_columns(parent.table, parent.columns)
    ]
    return [*names, *get_category_columns(table.name, table_columns)][:_MAX_SUGGESTED_COLUMNS]


def _find_category_columns(conn: Connection, table: str, columns: Sequence[str]) -> list[str]:
    names = [name for name in columns if not _TECHNICAL_COLUMN.fullmatch(name)]
    cells = join_sql(t"iif(typeof({name:name}) = 'text', {name:name}, null)" for name in names)
    sql = t"select {cells} from {table:table} limit {_SAMPLED_ROWS}"
    samples = zip(*fetch_rows(conn, sql), strict=True) if names else ()
    return [name for name, sample in zip(names, samples, strict=False) if _is_category(sample)]


def _is_category(sample: Sequence[str | None]) -> bool:
    texts = list(filter(None, sample))
    repeats = 1 < len(set(texts)) <= len(texts) / _MIN_ROWS_PER_VALUE
    return repeats and fmean(map(len, texts)) <= _MAX_MEAN_VALUE_LENGTH
