"""Map the plugin's tables to the user's tables that they hold data about.

Side tables are recognised by their definitions as well as from the registry, so that no change to
the registry, and no renaming, makes one pass for a table of the user's.
"""

import json
from contextlib import suppress
from itertools import dropwhile
from string.templatelib import Template
from typing import NamedTuple

from .listing import DROPPED_REGISTRY, list_marked_tables
from .local import has_local_keys
from .record import OPTIONAL_TABLES, REGISTRY, OptionalTable, TableRecord
from .sources import DirectorySource
from .sql import Connection, fetch_column, fetch_value, get_column_types, join_sql

# SQLite's tables, which name the side tables, count their rows and sample their keys.
_STATISTICS = ("sqlite_sequence", "sqlite_stat1", "sqlite_stat4")
SHARED_TABLES = (REGISTRY, DROPPED_REGISTRY, *_STATISTICS)

# These are the same in every format version.
_SUFFIXES = TableRecord("", DirectorySource(), ()).all_side_tables


def _build_is_optional_table_sql(optional: OptionalTable) -> Template:
    marker, pattern = optional.marker_column, f"%_colorhist_{optional.suffix}"
    columns = dropwhile(lambda column: column[0] != marker, optional.columns.items())
    ending = "".join(f", {name} {sql_type}" for name, sql_type in columns) + ", primary key ("
    return t"instr(sql, {ending}) or name like {pattern} and instr(sql, {marker})"


# Renaming a table keeps the text of its definition. Rebuilding one keeps its name and columns.
_SIDE_TABLES_SQL = t"""select name from main.sqlite_master where type = 'table' and (
    instr(sql, '(_serial integer primary key autoincrement, `')
    or instr(sql, ', thumbnail blob not null, primary key (`')
    or instr(sql, ', _retry integer not null, primary key (`')
    or name like '%_colorhist' and instr(sql, '_serial') and instr(sql, '_stamp')
    or {join_sql(map(_build_is_optional_table_sql, OPTIONAL_TABLES), " or ")}
)"""


class Entry(NamedTuple):
    """A table that is indexed, or that ingest created and whose index was dropped."""

    # As SQLite spells it. None when it is gone, or when a side table's name no longer says.
    table: str | None
    side_tables: tuple[str, ...]
    # Those of `SHARED_TABLES` that name it.
    named_in: tuple[str, ...]
    is_registered: bool = False


def read_entries(conn: Connection) -> tuple[Entry, ...]:
    """Return all entries. A table precedes any of its side tables that is itself indexed."""
    sql = t"select name from main.sqlite_master where type in ('table', 'view')"
    existing = {fold_case(name): name for name in fetch_column(conn, sql)}
    registered = {fold_case(name): name for name in _read_names(conn, REGISTRY, "format_version")}
    owners = {side: _strip_side_suffix(side) for side in fetch_column(conn, _SIDE_TABLES_SQL)}
    names = {fold_case(name): name for name in owners.values() if name is not None} | registered
    renamed = [Entry(None, (side,), _STATISTICS) for side, name in owners.items() if name is None]
    indexed = [
        Entry(
            existing.get(key),
            tuple(name + suffix for suffix in _SUFFIXES),
            (REGISTRY, *_STATISTICS),
            key in registered,
        )
        for key, name in sorted(names.items())
    ]
    dropped = [
        Entry(table, (), (DROPPED_REGISTRY, *_STATISTICS) if table else (DROPPED_REGISTRY,))
        for table in map(
            existing.get, map(fold_case, _read_names(conn, DROPPED_REGISTRY, "settings"))
        )
    ]
    unindexed = [
        Entry(table, (), _STATISTICS)
        for table in list_marked_tables(conn)
        if fold_case(table) not in names
    ]
    return (*renamed, *indexed, *dropped, *unindexed)


def find_rows_with_directories(conn: Connection, table: str) -> list[str]:
    """If `table` is a registry, return the names of its format 1 rows that contain directories."""
    if fold_case(table) not in map(fold_case, (REGISTRY, DROPPED_REGISTRY)):
        return []
    names = []
    for name in _read_names(conn, table, "settings"):
        sql = t"select settings from {table:table} where name = {name}"
        with suppress(ValueError, TypeError):
            if has_local_keys(json.loads(fetch_value(conn, sql))):
                names.append(name)
    return names


def fold_case(name: str) -> bytes:
    """Normalise `name` as SQLite does: only ASCII letters have a case."""
    return name.encode().lower()


def _strip_side_suffix(side_table: str) -> str | None:
    suffixes = (suffix for suffix in _SUFFIXES if fold_case(side_table).endswith(suffix.encode()))
    return next((side_table[: -len(suffix)] for suffix in suffixes), None)


def _read_names(conn: Connection, registry: str, required_column: str) -> list[str]:
    # A user's table of this name must not break every page of the instance.
    if not {"name", required_column} <= get_column_types(conn, registry).keys():
        return []
    return fetch_column(conn, t"select name from {registry:table} where typeof(name) = 'text'")
