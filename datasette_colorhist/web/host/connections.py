"""Set up each of Datasette's connections."""

import re
import weakref
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from ... import sql
from ...store.sql import explain_hot_journal
from ...time_limit import wrap_sql_function
from ..concurrency import acquire_thread_slot
from ..settings import get_max_megapixels
from .catalog import get_internal_tables
from .fallback import suppress_and_log
from .filter_sql import FILTER_FUNCTION, evaluate_filter_function
lazy from ...compat import patch_hidden_tables, patch_query_queue, patch_query_time_limit

# Matches the SQL functions that may decode or hash an image.
_IMAGE_FUNCTION = re.compile(r"(_from_image|colorhist_(search|like|digest))\b", re.IGNORECASE)


def prepare_connection(conn: Any, database: str, datasette: Any) -> None:
    """Register the SQL functions on `conn`, and patch Datasette on the first call."""
    _check_journal(conn)
    with suppress_and_log():
        patch_query_time_limit()
        patch_hidden_tables(get_internal_tables)
        patch_query_queue(_acquire_query_slot)
    sql.register_functions(conn, max_megapixels=get_max_megapixels(datasette), is_served=True)
    if db := datasette.databases.get(database):
        # Strong references from a SQL function would keep the connection open forever.
        db_ref, conn_ref = weakref.ref(db), sql.get_weak_reference(conn)
        function = wrap_sql_function(
            lambda *args: evaluate_filter_function(db_ref(), conn_ref(), *args)
        )
        conn.create_function(FILTER_FUNCTION, 3, function, deterministic=True)


def _check_journal(conn: Any) -> None:
    """Add the cure to the error with which a hot journal would stop Datasette from starting."""
    try:
        conn.execute("pragma schema_version").fetchall()
    except conn.DatabaseError as error:
        if cure := explain_hot_journal(error):
            error.add_note(cure)
            raise


def _acquire_query_slot(datasette: Any, query: str) -> AbstractAsyncContextManager[None]:
    if _IMAGE_FUNCTION.search(query):
        return acquire_thread_slot(datasette, reads_blobs=True)
    return nullcontext()
