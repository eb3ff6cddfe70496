"""Filters such as `year__gt=1900`: their SQL on our pages, and on Datasette's table page."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from string.templatelib import Template

from ...errors import ColorhistError, format_value
from ...store.numbers import PERIOD_YEARS, sample_cells
from ...store.parents import Parent, find_parent_column
from ...store.sql import Connection, fetch_value, get_column_types, splice_sql
from ...store.store import Store
from ..concurrency import TimeLimitError
from .comparisons import COMPARISONS, Comparison, build_comparison
from .parameters import PLUGIN_PARAMETERS
from .table import IndexedTable, run_search
lazy from ...compat import RELATION_FILTER_PREFIXES, Filters, is_version_1

type Pair = tuple[str, str]

# `price__raw_lte` is Datasette's own `price__lte`, which may compare numbers as text.
RAW_PREFIX = "raw_"


@cache
def get_operators() -> dict[str, str]:
    """Map each filter operator, such as `gt`, to its display form."""
    operators = {lookup: display for lookup, display, _ in Filters([]).lookups()}
    return operators | {period: f"in {period}" for period in PERIOD_YEARS}


def is_datasette_operator(operator: str) -> bool:
    return operator in get_operators() and operator not in PERIOD_YEARS


def takes_value(operator: str) -> bool:
    return not operator.endswith(("null", "blank"))


def is_column_filter(name: str) -> bool:
    if name.startswith(RELATION_FILTER_PREFIXES):
        return False
    # The table page's hook knows `_has_color__not`.
    return not name.startswith("_") or (
        "__" in name and name.partition("__")[0] not in PLUGIN_PARAMETERS
    )


def split_parent_prefix(table: IndexedTable, name: str) -> tuple[Parent | None, str]:
    """Split a parameter such as `objects._m2m.tags` into its parent and its name there."""
    for parent in table.parents:
        local_name = name.removeprefix(f"{parent.table}.")
        if local_name != name and name not in table.reachable_columns:
            return parent, local_name
    return None, name


def split_filter(name: str, table: IndexedTable) -> tuple[str, str]:
    """Split a parameter name such as `year__gt` into its column and operator."""
    column, separator, operator = name.rpartition("__")
    return (
        (column, operator) if separator and name not in table.reachable_columns else (name, "exact")
    )


@dataclass(frozen=True)
class ColumnFilter:
    table: IndexedTable
    # The table that has `column`, unless that is `table`.
    parent: Parent | None
    column: str
    operator: str
    is_raw: bool
    value: str

    @classmethod
    def parse(cls, table: IndexedTable, name: str, value: str) -> ColumnFilter:
        column, operator = split_filter(name, table)
        base_operator = operator.removeprefix(RAW_PREFIX)
        if not (operator in PERIOD_YEARS or is_datasette_operator(base_operator)):
            raise ColorhistError(
                f"unknown filter {format_value(operator)}: use {', '.join(get_operators())}"
            )
        if f"_{name}" in PLUGIN_PARAMETERS and name not in table.columns:
            raise ColorhistError(f"{table.name!r} has no column {name!r}: did you mean _{name}?")
        is_rowid = column.lower() == "rowid" and not table.is_view
        column = "rowid" if is_rowid else table.resolve_column(column)
        in_parent = None if column in table.columns else find_parent_column(table.parents, column)
        parent, column = in_parent or (None, column)
        return cls(table, parent, column, base_operator, operator != base_operator, value)

    @property
    def table_name(self) -> str:
        return self.parent.table if self.parent else self.table.name

    @property
    def qualified_column(self) -> str:
        return f"{self.parent.table}.{self.column}" if self.parent else self.column

    def build_sql(self, conn: Connection) -> Comparison:
        return self._build_comparison(conn) or Comparison(self._build_raw_sql(conn))

    def is_portable(self, conn: Connection) -> bool:
        """Return True if Datasette's filter with this operator and value selects the same rows."""
        if self.operator in PERIOD_YEARS:
            return False
        if not (comparison := self._build_comparison(conn)):
            return True
        sql = (
            t"select 1 from {self.table_name:table} where (({comparison.condition}) is true) "
            t"!= (({self._build_raw_sql(conn)}) is true) limit 1"
        )
        key = "differs", self.qualified_column, self.operator, self.value
        return not self.table.cache.get_or_compute(key, partial(fetch_value, conn, sql))

    def _build_comparison(self, conn: Connection) -> Comparison | None:
        if self.is_raw or self.operator not in COMPARISONS:
            return None
        cells = sample_cells(conn, self.table_name, self.column)
        return build_comparison(self.column, self.operator, self.value, cells)

    def _build_raw_sql(self, conn: Connection) -> Template:
        filters = Filters([(f"{self.column}__{self.operator}", self.value)])
        options = {}
        if is_version_1(self.table.datasette):
            column_type = get_column_types(conn, self.table_name).get(self.column, "integer")
            has_affinity = column_type.upper() not in ("", "BLOB")
            options["no_affinity_columns"] = () if has_affinity else (self.column,)
        [clause], values = filters.build_where_clauses(self.table_name, **options)
        return splice_sql(clause, values)


async def find_portable_filters(table: IndexedTable, pairs: Iterable[Pair]) -> set[Pair]:
    """Return the column filters among `pairs` that mean the same on Datasette's table page."""
    portable = set()
    candidates = [
        pair for pair in pairs if is_column_filter(split_parent_prefix(table, pair[0])[1])
    ]

    def check_filters(store: Store) -> None:
        for pair in candidates:
            # These are a filter that we refuse, a malformed list, and an ambiguous cell.
            with suppress(ColorhistError, ValueError, RecursionError, store.conn.OperationalError):
                if ColumnFilter.parse(table, *pair).is_portable(store.conn):
                    portable.add(pair)

    if candidates:
        # A link is not worth the extended time limit. A filter left unchecked is not portable.
        with suppress(TimeLimitError):
            await run_search(table, check_filters, has_custom_sql=True)
    return portable


async def import_table_filters(table: IndexedTable, pairs: Iterable[Pair]) -> tuple[Pair, ...]:
    """Return the filters that select on our pages what `pairs` select on the table page."""
    pairs = tuple(pairs)
    portable, imported = await find_portable_filters(table, pairs), []
    for name, value in pairs:
        column, operator = name.rsplit("__", 1) if "__" in name else (name, "exact")
        if not is_column_filter(split_parent_prefix(table, name)[1]):
            imported.append((name, value))
        # The table page ignores any other operator.
        elif is_datasette_operator(operator):
            is_raw = (name, value) not in portable and operator in COMPARISONS
            imported.append((f"{column}__{RAW_PREFIX}{operator}" if is_raw else name, value))
    return tuple(imported)
