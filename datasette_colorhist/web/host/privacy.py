"""Side tables inherit `view-table` from their source table.

A rule that denies a side table still applies, and so does `route_guard`. A table that lists
several indexed tables requires `view-table` on all of them.
"""

import json
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

lazy from datasette.permissions import PermissionSQL

from ...store.ownership import SHARED_TABLES, Entry, fold_case
from ..permissions import Actor, can_view_table
from ..settings import PLUGIN
from .catalog import get_entries
from .route_guard import get_blocked_tables

VIEW_TABLE = "view-table"

_RULES_SQL = """select json_extract(value, '$[0]') as parent, json_extract(value, '$[1]') as child,
json_extract(value, '$[2]') as allow, json_extract(value, '$[3]') as reason
from json_each(:colorhist_rules)"""


class _Rule(NamedTuple):
    database: str
    table: str
    allow: bool
    reason: str = "inherited from the table indexed for colour search"


# Checking a source table re-enters the hook, which then returns the rules computed so far.
_partial_rules: ContextVar[list[_Rule] | None] = ContextVar("partial_rules", default=None)


async def build_permission_sql(datasette: Any, actor: Actor) -> Any:
    """Return Datasette 1.0 rules for the internal tables. A deny overrides an allow."""
    rules = _partial_rules.get()
    if rules is None:
        rules = await _build_rules(datasette, actor)
    if not rules:
        return None
    params = {"colorhist_rules": json.dumps(rules)}
    return PermissionSQL(sql=_RULES_SQL, params=params, source=PLUGIN)


async def _build_rules(datasette: Any, actor: Actor) -> list[_Rule]:
    rules: list[_Rule] = []
    with _partial_rules.set(rules):
        for database, db in list(datasette.databases.items()):
            rules += [
                _Rule(database, table, False, "this route may show the table's stale rows")
                for table in await get_blocked_tables(db)
            ]
            for entry in await get_entries(db):
                allow = await _can_view_source(datasette, actor, database, entry)
                rules += [_Rule(database, table, allow) for table in entry.side_tables]
                if not allow:
                    rules += [_Rule(database, table, False) for table in entry.named_in]
    return rules


def add_inherited_checks(
    results: list[Any], datasette: Any, actor: Actor, database: str, table: str
) -> list[Any]:
    """Extend Datasette 0.65's `results`. The last one wins, so allow goes first and deny last."""
    args = (datasette, actor, database, table)
    return [partial(_check_allow, *args), *results, partial(_check_deny, *args)]


async def _check_allow(datasette: Any, actor: Actor, database: str, table: str) -> bool | None:
    """Allow a side table whose source table is explicitly allowed, even in a denied database."""
    for entry in await _find_source_entries(datasette, database, table):
        if entry.table is not None and table.lower() not in SHARED_TABLES:
            resource = (database, entry.table)
            if await datasette.permission_allowed(actor, VIEW_TABLE, resource, default=None):
                return True
    return None


async def _check_deny(datasette: Any, actor: Actor, database: str, table: str) -> bool | None:
    entries = await _find_source_entries(datasette, database, table)
    if not entries:
        return None
    if fold_case(table) in map(fold_case, await get_blocked_tables(datasette.databases[database])):
        return False
    for entry in entries:
        if entry.table != table and not await _can_view_source(datasette, actor, database, entry):
            return False
    return None


async def _find_source_entries(datasette: Any, database: str, table: str) -> list[Entry]:
    """Return the entries of the indexed tables that `table` holds data about."""
    if database not in datasette.databases:
        return []
    return [
        entry
        for entry in await get_entries(datasette.databases[database])
        if fold_case(table) in map(fold_case, entry.side_tables + entry.named_in)
    ]


async def _can_view_source(datasette: Any, actor: Actor, database: str, entry: Entry) -> bool:
    # The permissions of a renamed or dropped source table are unknown, so deny.
    return entry.table is not None and await can_view_table(datasette, actor, database, entry.table)
