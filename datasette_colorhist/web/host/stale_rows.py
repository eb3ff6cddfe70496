"""The row filter for internal tables.

A side table's row is stale if its source row was deleted or changed since the last ingest. A row
of an unmigrated format 1 registry is excluded too if it contains a server directory.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from string.templatelib import Template
from typing import Any

from datasette.filters import FilterArguments

from ...imaging.allocator import defer_trim
from ...store.ownership import SHARED_TABLES, Entry, fold_case
from ...store.sql import (
    Connection,
    fetch_rows,
    get_primary_key,
    join_sql,
    render_literal_sql,
    splice_sql,
)
from ...store.store import Store
from ...store.table_rows import build_is_current_sql, find_side_row_serials
from ..concurrency import acquire_thread_slot, read_record
from .catalog import find_replaced_blobs, find_side_table_entry, get_rows_with_directories
lazy from ...compat import decode_row_path


async def build_stale_row_filter(db: Any, table: str) -> Any:
    """Return `FilterArguments` for `table`, or None if it needs no filter."""
    if excluded_names := await _get_excluded_registry_rows(db, table):
        return FilterArguments(
            ["name not in (select value from json_each(:colorhist_excluded))"],
            {"colorhist_excluded": json.dumps(excluded_names)},
            ["the settings contain no directory (run ingest to see the other rows)"],
        )
    entry = await find_side_table_entry(db, table)
    if entry is None:
        return None
    try:
        condition, params = await _run_check(
            db, entry, lambda conn: _build_condition(db, conn, entry, table)
        )
    # A corrupt or edited registry can raise almost any exception.
    except Exception:
        return FilterArguments(["0"], {}, ["the image is known to be current (run ingest again)"])
    return FilterArguments([condition], params)


async def is_row_excluded(db: Any, table: str, row_path: str) -> bool:
    """Return True if `table` has a filter, unless `row_path` is a row that passes it."""
    excluded_names = await _get_excluded_registry_rows(db, table)
    entry = await find_side_table_entry(db, table)
    if not excluded_names and entry is None:
        return False
    try:
        key = decode_row_path(db.ds, row_path)
        if entry is None:
            return fold_case(str(key[0])) in map(fold_case, excluded_names)
        return not await _run_check(
            db, entry, lambda conn: _has_current_row(db, conn, entry, table, key)
        )
    except Exception:
        return True


async def _run_check[T](db: Any, entry: Entry, check: Callable[[Connection], T]) -> T:
    """Call `check` on a read thread. It is queued with the searches if it may hash blobs."""
    is_inline = (await read_record(db, entry.table or "")).source.is_inline
    async with acquire_thread_slot(db.ds, reads_blobs=True) if is_inline else nullcontext():
        result: T = await db.execute_fn(defer_trim()(check))
    return result


async def _get_excluded_registry_rows(db: Any, table: str) -> list[str]:
    if table.lower() not in SHARED_TABLES:
        return []
    return (await get_rows_with_directories(db)).get(table.lower(), [])


def _has_current_row(
    db: Any, conn: Connection, entry: Entry, table: str, key: Sequence[Any]
) -> bool:
    pairs = zip(get_primary_key(conn, table) or ("rowid",), key, strict=True)
    has_key = join_sql(
        (t"{table:name}.{column:name} = {value}" for column, value in pairs), " and "
    )
    is_current = splice_sql(*_build_condition(db, conn, entry, table, has_key))
    return bool(fetch_rows(conn, t"select 1 from {table:table} where {has_key} and {is_current}"))


def _build_condition(
    db: Any, conn: Connection, entry: Entry, table: str, subset_condition: Template = t"1"
) -> tuple[str, dict[str, str]]:
    """Return SQL and parameters that exclude the stale rows among those of `subset_condition`."""
    store = Store.open(conn, entry.table or "")
    [side_table] = (
        name for name in store.record.all_side_tables if fold_case(name) == fold_case(table)
    )
    # A cache row holds the descriptors of thousands of images, any of which may be stale.
    if side_table == store.record.cache_table:
        return "0", {}
    replaced = []
    if store.record.source.is_inline and side_table != store.record.error_table:
        serials = find_side_row_serials(store, side_table, subset_condition)
        replaced = find_replaced_blobs(db, store, serials)
    params = {"colorhist_replaced": json.dumps(replaced)} if replaced else {}
    replaced_sql = t":colorhist_replaced" if replaced else None
    condition = render_literal_sql(build_is_current_sql(store, side_table, replaced_sql))
    # If a column was renamed, raise here instead of in Datasette's query.
    where = splice_sql(condition, params)
    fetch_rows(conn, t"select 1 from {side_table:table} where {where} limit 0")
    return condition, params
