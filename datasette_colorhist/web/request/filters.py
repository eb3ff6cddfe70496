"""Build SQL conditions from Datasette's filters and those of other plugins."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, NamedTuple

from datasette import Forbidden

from ...errors import ColorhistError, format_value
from ...store.parents import Parent
from ...store.sql import render_literal_sql, render_sql
from ..permissions import can_execute_sql
from .column_filters import ColumnFilter, Pair, is_column_filter, split_parent_prefix
from .parameters import PLUGIN_PARAMETERS, Parameters
from .table import IndexedTable, run_search
lazy from ...compat import BadRequest, DatasetteError, call_filter_hooks

# Datasette 0.65 lets `_fts_table` name the full-text index of a table that is denied.
_CUSTOM_SQL_PARAMETERS = ("_where", "_fts_table")
_DATASETTE_FILTER = re.compile(r"_(search(_.+|mode)?|fts_table|fts_pk|through|where)")
# A name with this `difflib` ratio to a column or an option is treated as a misspelling.
_MIN_NAME_SIMILARITY = 0.75
# A name that starts with `_` may be another plugin's, so its threshold is higher.
_MIN_OPTION_SIMILARITY = 0.85
# Shorter names match too easily: the trackers `cid` and `sid` resemble `id`.
_MAX_SHORT_NAME_LENGTH = 3
_QUOTED_OR_PARAMETER = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|--.*|:(\w+)""")


class ColumnClause(NamedTuple):
    pair: Pair
    filter: ColumnFilter
    # A SQL condition for the rows whose cell the comparison cannot read.
    is_unreadable: str | None


@dataclass
class Conditions:
    where: list[str] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)
    # True if the request supplied any SQL text.
    has_custom_sql: bool = False
    supports_search: bool = False
    # The column filters, by their index in `where`.
    columns: dict[int, ColumnClause] = field(default_factory=dict)

    def add(self, clauses: list[str], values: Mapping[str, Any], parent: Parent | None) -> None:
        """Add `clauses` on `parent` or the table. Parameters get a prefix, since all use `p0`."""
        if parent:
            clauses = list(map(parent.wrap_condition, clauses))
        names = {name: f"f{len(self.where)}_{name}" for name in values}
        self.where += [replace_parameters(clause, names, ":{}".format) for clause in clauses]
        self.values |= {names[name]: value for name, value in values.items()}


def replace_parameters(
    sql: str, values: Mapping[str, Any], render_value: Callable[[Any], str]
) -> str:
    """Replace each `:name` in `sql` with `render_value(values[name])`."""
    return _QUOTED_OR_PARAMETER.sub(
        lambda match: render_value(values[match[1]]) if match[1] in values else match[0], sql
    )


def find_unknown_parameters(table: IndexedTable, parameters: Parameters) -> list[str]:
    """Return the names that resemble no column or option, such as a link tracker's."""
    known_names = [
        name.lower().lstrip("_") for name in (*table.columns, *PLUGIN_PARAMETERS, "rowid")
    ]
    known_names += [name.lower() for parent in table.parents for name in parent.columns]
    return [
        name
        for name in dict(parameters.pairs)
        if not name.startswith("_")
        and not re.search(r"__|\.", name)
        and name.lower() not in known_names
        and not (
            len(name) > _MAX_SHORT_NAME_LENGTH
            and get_close_matches(name[:60].lower(), known_names, 1, _MIN_NAME_SIMILARITY)
        )
    ]


async def build_conditions(table: IndexedTable, request: Any, parameters: Parameters) -> Conditions:
    """Return the SQL conditions of the column filters and plugin filters in `parameters`."""
    conditions = Conditions()
    # Parameters for `filters_from_request`, by parent table. None is the indexed table.
    hook_pairs: dict[Parent | None, list[tuple[str, str]]] = {None: []}
    with _translate_filter_errors():
        for name, value in parameters.without(*PLUGIN_PARAMETERS).pairs:
            parent, local_name = split_parent_prefix(table, name)
            if is_column_filter(local_name):
                await _add_column_filter(table, name, value, conditions)
            # Other plugins' hooks can read column filters too.
            if parent is None or not is_column_filter(local_name):
                hook_pairs.setdefault(parent, []).append((local_name, value))
        for parent, pairs in hook_pairs.items():
            await _add_hook_conditions(table, request, Parameters(tuple(pairs)), parent, conditions)
        if not conditions.supports_search:
            await _search_in_parents(table, request, parameters, conditions)
    if not conditions.supports_search and any(
        value and re.fullmatch("_search(_.+)?", name) for name, value in parameters.pairs
    ):
        raise ColorhistError(
            f"{table.name!r} has no full-text index for _search: add one with "
            "`sqlite-utils enable-fts`, or filter with COLUMN__contains"
        )
    return conditions


async def _add_hook_conditions(
    table: IndexedTable,
    request: Any,
    parameters: Parameters,
    parent: Parent | None,
    conditions: Conditions,
) -> None:
    """Add to `conditions` what `filters_from_request` returns for `parent`, or else `table`."""
    conditions.has_custom_sql |= parameters.get("_where") is not None
    for name in _CUSTOM_SQL_PARAMETERS:
        if parameters.get_all(name) and not await can_execute_sql(
            table.datasette, request.actor, table.db.name
        ):
            raise Forbidden(f"{name}= is not allowed")
    table_name, prefix = (parent.table, f"{parent.table}.") if parent else (table.name, "")
    # A parent's `_search` has no fallback, so it must have an effect like any other parameter.
    unverified_names = [
        name
        for name in dict(parameters.pairs)
        if not (is_column_filter(name) or (parent is None and _DATASETTE_FILTER.fullmatch(name)))
    ]
    for name in unverified_names:
        matches = get_close_matches(name[:60], PLUGIN_PARAMETERS, 1, _MIN_OPTION_SIMILARITY)
        if matches and "__" not in name and parent is None:
            raise ColorhistError(
                f"there is no option {format_value(name)}: did you mean {matches[0]}?"
            )
    results = await _get_hook_sql(table, request, parameters, table_name)
    for name in unverified_names:
        # No plugin handles a parameter whose removal leaves the SQL unchanged.
        if results == await _get_hook_sql(table, request, parameters.without(name), table_name):
            raise ColorhistError(
                f"there is no option {format_value(prefix + name)}: "
                f"use {', '.join(PLUGIN_PARAMETERS)}"
            )
    for clauses, values, supports_search in results:
        conditions.add(clauses, values, parent)
        conditions.supports_search |= supports_search and parent is None


async def _add_column_filter(
    table: IndexedTable, name: str, value: str, conditions: Conditions
) -> None:
    item = ColumnFilter.parse(table, name, value)
    comparison = await run_search(table, lambda store: item.build_sql(store.conn))
    is_unreadable = (
        render_literal_sql(comparison.is_unreadable) if comparison.is_unreadable else None
    )
    if is_unreadable and item.parent:
        is_unreadable = item.parent.wrap_condition(is_unreadable)
    conditions.columns[len(conditions.where)] = ColumnClause((name, value), item, is_unreadable)
    clause, values = render_sql(comparison.condition)
    conditions.add([clause], values, item.parent)


async def _search_in_parents(
    table: IndexedTable, request: Any, parameters: Parameters, conditions: Conditions
) -> None:
    """Use the full-text index of the first parent that has one."""
    search_parameters = Parameters(
        tuple(pair for pair in parameters.pairs if pair[0].startswith("_search"))
    )
    for parent in sorted(table.parents, key=lambda parent: parent != table.owner):
        for clauses, values, supports_search in await _get_hook_sql(
            table, request, search_parameters, parent.table
        ):
            if supports_search:
                conditions.add(clauses, values, parent)
                conditions.supports_search = True
                return


async def _get_hook_sql(
    table: IndexedTable, request: Any, parameters: Parameters, table_name: str
) -> list[tuple[list[str], Mapping[str, Any], bool]]:
    """Return each plugin's clauses, their parameters, and whether it offers full-text search."""
    results = await call_filter_hooks(
        table.datasette, request, table.db.name, table_name, parameters.pairs
    )
    return [
        (result.where_clauses, result.params, result.extra_context.get("supports_search", False))
        for result in results
    ]


@contextmanager
def _translate_filter_errors() -> Iterator[None]:
    try:
        yield
    except ColorhistError:
        raise
    except DatasetteError as error:
        if error.status == 403:
            raise Forbidden(error.message) from None
        raise ColorhistError(error.message) from None
    # Datasette's filters let their parsers' errors through, as on `id__in=[` and `_through=1`.
    except (
        BadRequest,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        raise ColorhistError(f"a filter is malformed: {str(error)[:200]}") from None
