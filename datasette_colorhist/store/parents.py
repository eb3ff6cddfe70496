"""The tables that an indexed table refers to, as a museum's images refer to its objects."""

import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from string.templatelib import Template
from typing import Any

from ..errors import ColorhistError, format_value
from .keys import replace_infinity
from .sql import (
    Connection,
    fetch_column,
    fetch_rows,
    find_table_name,
    get_column_types,
    get_primary_key,
    join_sql,
    render_literal_sql,
    splice_sql,
)
from .user_table import is_view

# The columns that label a row, in order of precedence.
_LABEL_COLUMNS = ("title", "name", "label", "caption")


@dataclass(frozen=True)
class Parent:
    table: str
    # The foreign key's column in the indexed table, and the parent's column that it refers to.
    column: str
    key: str
    columns: tuple[str, ...]

    def wrap_condition(self, condition: str) -> str:
        """Convert a SQL `condition` on the parent to one on the indexed table."""
        return render_literal_sql(
            t"{self.column:name} in "
            t"(select {self.key:name} from {self.table:name} where {splice_sql(condition)})"
        )

    def read_row(self, conn: Connection, key: object) -> dict[str, Any]:
        """Return the row for `key`, with None for blobs. It is empty if there is no such row."""
        cells = join_sql(
            t"iif(typeof({name:name}) = 'blob', null, {name:name})" for name in self.columns
        )
        sql = t"select {cells} from {self.table:table} where {self.key:name} = {key} limit 1"
        return next(
            (dict(zip(self.columns, row, strict=True)) for row in fetch_rows(conn, sql)), {}
        )

    def qualify_row(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Return the parent's `row` with names such as `objects.title`."""
        return {f"{self.table}.{column}": cell for column, cell in row.items()}

    def describe_row(
        self,
        conn: Connection,
        child_row: Mapping[str, Any],
        list_labels: Callable[[Mapping[str, Any]], list[object]] | None = None,
    ) -> dict[str, Any] | None:
        """Return the JSON key `parent` of `child_row`, or None if it refers to no row.

        `list_labels` returns a row's labels in order of precedence, in place of the default ones.
        """
        if not (row := self.read_row(conn, child_row.get(self.column))):
            return None
        labels = list_labels(row) if list_labels else map(row.get, list_label_columns(self.columns))
        return {
            "table": self.table,
            "label": next((str(label) for label in labels if label not in (None, "")), None),
            "row": {column: replace_infinity(cell) for column, cell in row.items()},
        }

    def build_cell_sql(self, alias: str, column: str) -> Template:
        """Return an expression for `column` in the parent of the row `alias`."""
        return (
            t"(select p.{column:name} from {self.table:table} p "
            t"where p.{self.key:name} = {alias:name}.{self.column:name})"
        )


def list_label_columns(columns: Iterable[str]) -> list[str]:
    """Return the `columns` such as `title`, in any case, in order of precedence."""
    spellings = {column.lower(): column for column in columns}
    return [spellings[name] for name in _LABEL_COLUMNS if name in spellings]


def list_parents(conn: Connection, table: str, declared: str | None = None) -> list[Parent]:
    """Return each other table that a single-column foreign key of `table` refers to.

    Of several keys to one table, the column `declared` by `--parent` is used, or else the first.
    """
    foreign_keys = _list_foreign_keys(conn, table)
    parents: dict[str, Parent] = {}
    for parent in (*_match_foreign_keys(foreign_keys, declared), *foreign_keys):
        parents.setdefault(parent.table, parent)
    return list(parents.values())


def find_declared_parent(conn: Connection, table: str, declared: str | None) -> Parent | None:
    """Return the parent `declared` by `--parent`, if exactly one foreign key still matches it."""
    matches = _match_foreign_keys(_list_foreign_keys(conn, table), declared) if declared else []
    return matches[0] if len(matches) == 1 else None


def find_parent_candidates(conn: Connection, table: str) -> list[str]:
    """Return a valid value of `--parent` for each foreign key of `table`."""
    foreign_keys = _list_foreign_keys(conn, table)
    return [
        parent.table
        if _match_foreign_keys(foreign_keys, parent.table) == [parent]
        else parent.column
        for parent in foreign_keys
    ]


def check_parent(conn: Connection, table: str, parent: str) -> None:
    """Raise `ColorhistError` unless `parent` names one foreign key of `table`.

    `parent` is the referenced table, or else the key's column, in any case.
    """
    matches = _match_foreign_keys(_list_foreign_keys(conn, table), parent)
    if len(matches) != 1:
        reason = _explain_mismatch(conn, table, parent, matches)
        raise ColorhistError(f"--parent {format_value(parent)}: {reason}")


def _explain_mismatch(conn: Connection, table: str, parent: str, matches: list[Parent]) -> str:
    if matches:
        columns = " or ".join(repr(match.column) for match in matches)
        return f"{table!r} has several foreign keys to it: give --parent the column {columns}"
    if is_view(conn, table):
        return (
            f"{table!r} is a view, which has no foreign keys: index the table behind it, "
            "or select the title in the view and search with the option group"
        )
    name = find_table_name(conn, parent)
    if name is None:
        candidates = " or ".join(map(repr, find_parent_candidates(conn, table)))
        hint = f"use {candidates}" if candidates else f"name a table that {table!r} refers to"
        return f"there is no such table: {hint}"
    if name.lower() == table.lower():
        return "a table cannot be its own parent: search with the option group instead"
    if is_view(conn, name):
        return f"{name!r} is a view: name the table behind it"
    key = get_primary_key(conn, name)
    key_column = key[0] if len(key) == 1 else "KEY"
    command = f"sqlite-utils add-foreign-key DB {shlex.join([table, 'COLUMN', name, key_column])}"
    if len(key) > 1:
        return (
            f"{name!r} has a compound key, which is not supported: give both tables "
            f"a column that identifies its rows, and run `{command}`"
        )
    return f"{table!r} has no single-column foreign key to {name!r}: declare one with `{command}`"


def _list_foreign_keys(conn: Connection, table: str) -> list[Parent]:
    """Return the distinct single-column foreign keys from `table` to other tables."""
    sql = (
        t"select `table`, `from`, `to` from pragma_foreign_key_list({table}, 'main') "
        t"group by id having count(*) = 1 order by id desc"
    )
    parents: dict[tuple[str, str], Parent] = {}
    for target, column, target_key in fetch_rows(conn, sql):
        name = find_table_name(conn, target)
        if name and name.lower() != table.lower():
            columns = tuple(get_column_types(conn, name))
            keys = [key for key in columns if target_key and key.lower() == target_key.lower()]
            key, *other_keys = keys or get_primary_key(conn, name) or ["rowid"]
            if not other_keys:
                parents.setdefault((name, column), Parent(name, column, key, columns))
    return list(parents.values())


def _match_foreign_keys(foreign_keys: list[Parent], name: str | None) -> list[Parent]:
    """Return the keys to the table `name`, or else those from the column `name`."""
    name = name and name.lower()
    by_table = [parent for parent in foreign_keys if parent.table.lower() == name]
    return by_table or [parent for parent in foreign_keys if parent.column.lower() == name]


def list_children(conn: Connection, table: str) -> list[str]:
    """Return the tables that have a foreign key to `table`."""
    return fetch_column(
        conn,
        t"select distinct m.name from main.sqlite_master m, "
        t"pragma_foreign_key_list(m.name, 'main') k where m.type = 'table' "
        t"and k.`table` = {table} collate nocase and m.name != {table} order by 1",
    )


def find_parent_column(parents: list[Parent], name: str) -> tuple[Parent, str] | None:
    """Resolve a `name` such as `objects.department` to a parent and its column."""
    for parent in parents:
        for column in parent.columns:
            if name.lower() == f"{parent.table}.{column}".lower():
                return parent, column
    return None
