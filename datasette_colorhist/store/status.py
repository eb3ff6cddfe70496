"""Count how many of a table's rows are indexed."""

from dataclasses import dataclass

from ..descriptors.registry import make_histogram_column
from .listing import SOFT_DELETED_REASON
from .sql import fetch_rows, fetch_value
from .store import Store

# If the blobs total more bytes than this, a blob of the recorded length counts as unchanged.
MAX_HASHED_BYTES = 2**28


@dataclass(frozen=True)
class Status:
    """Row counts. The last four add up to the first."""

    rows: int
    indexed: int
    not_indexed: int
    failed: int
    # Rows with an empty image cell or a NULL key, and soft-deleted rows.
    skipped: int


def read_status(store: Store) -> Status:
    record = store.record
    total_bytes = t"select total({record.build_source_sql('r')}) from {store.table:table} r"
    verify_digest = (
        record.source.is_inline and fetch_value(store.conn, total_bytes) <= MAX_HASHED_BYTES
    )
    is_indexed = record.build_match_sql("r", "s", verify_digest=verify_digest)
    has_failed = record.build_match_sql("r", "s", verify_digest=False)
    if verify_digest and record.key_columns:  # a cell that is not a blob fails, with no digest
        has_failed += t" and s._stamp = coalesce({record.build_digest_sql('r')}, '')"
    added_columns = (make_histogram_column(spec).name for spec in record.recipe.extra_specs)
    is_complete = record.build_has_descriptors_sql("s", added_columns)
    # The limit makes SQLite evaluate `state` only once per row.
    sql = t"""
        select count(*), total(state = 1), total(state = 2), total(state = 3), total(state = 4)
        from (select case
            when ({record.build_has_image_sql("r")}) is not true then 4
            when exists (select 1 from {record.descriptor_table:table} s
                where {is_indexed} and {is_complete}) then 1
            else coalesce((select iif(s.reason = {SOFT_DELETED_REASON}, 4, 3)
                from {record.error_table:table} s where {has_failed}), 2) end as state
        from {store.table:table} r limit -1)"""
    return Status(*map(int, fetch_rows(store.conn, sql)[0]))
