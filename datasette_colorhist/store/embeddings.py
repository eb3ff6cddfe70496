"""The table of embeddings.

An embedding belongs to a key, so it outlasts a re-indexing that gives the same thumbnail. Searches
use those up to `TableSettings.last_embedded_serial`, which advances at the end of each pass.
"""

from collections.abc import Iterable
from string.templatelib import Template

import numpy as np
from numpy.typing import NDArray

from ..errors import ColorhistError
from .record import EMBEDDINGS
from .schema import create_optional_table, reset_lineage, update_settings
from .sql import execute_sql, fetch_rows, fetch_value, open_write_transaction, parse_integers
from .store import Store


def start_embedding(store: Store, model_digest: str) -> Store:
    """Prepare the table for the model `model_digest`, deleting the embeddings of any other."""
    record = store.record
    with open_write_transaction(store.conn):
        if record.settings.model_digest != model_digest or not store.has_optional_table(EMBEDDINGS):
            create_optional_table(store, EMBEDDINGS)
            execute_sql(store.conn, t"delete from {record.embedding_table:table}")
            update_settings(store, model_digest=model_digest, last_embedded_serial=0)
            if record.settings.model_digest:
                reset_lineage(store)
    return Store.open(store.conn, store.table)


def finish_embedding(store: Store, last_serial: int, first_written_serial: int | None) -> None:
    """Let searches use the embeddings up to `last_serial`."""
    previous_serial = store.record.settings.last_embedded_serial
    # A loaded index would not notice a row that was filled in behind its end.
    is_filled_in = first_written_serial is not None and first_written_serial <= previous_serial
    if is_filled_in or last_serial != previous_serial:
        with open_write_transaction(store.conn):
            update_settings(store, last_embedded_serial=last_serial)
            if is_filled_in:
                reset_lineage(store)


def find_unembedded_serials(store: Store, after: int = 0) -> NDArray[np.int64]:
    """Return the ascending serials above `after` that have a thumbnail but no embedding."""
    record = store.record
    sql = (
        t"select group_concat(_serial) from {record.descriptor_table:table} c "
        t"where _serial > {after} and not {_build_exists_sql(store, record.embedding_table)} "
        t"and {_build_exists_sql(store, record.thumbnail_table)}"
    )
    return np.sort(parse_integers(fetch_value(store.conn, sql)))


def count_pending_rows(store: Store) -> int:
    """Return the number of rows that were indexed after the last pass of embedding."""
    table, after = store.record.descriptor_table, store.record.settings.last_embedded_serial
    sql = t"select count(*) from {table:table} where _serial > {after}"
    return int(fetch_value(store.conn, sql))


def read_embeddings(store: Store, after: int, last: int, limit: int) -> list[tuple[int, bytes]]:
    """Return the first `limit` serials in (`after`, `last`] that have an embedding, with it."""
    record = store.record
    if not store.has_optional_table(EMBEDDINGS):
        raise ColorhistError("the embeddings were dropped: run `datasette colorhist embed`")
    return fetch_rows(
        store.conn,
        t"select c._serial, e._embedding from {record.descriptor_table:table} c "
        t"cross join {record.embedding_table:table} e on {record.build_same_key_sql('e', 'c')} "
        t"where c._serial > {after} and c._serial <= {last} order by c._serial limit {limit}",
    )


def read_embedding(store: Store, serial: int) -> bytes | None:
    return dict(read_embeddings(store, serial - 1, serial, 1)).get(serial)


def write_embeddings(store: Store, blobs_by_serial: Iterable[tuple[int, bytes]]) -> None:
    record = store.record
    with open_write_transaction(store.conn):
        for serial, blob in blobs_by_serial:
            execute_sql(
                store.conn,
                t"replace into {record.embedding_table:table} "
                t"select {record.side_keys:name}, {blob} from {record.descriptor_table:table} "
                t"where _serial = {serial}",
            )


def _build_exists_sql(store: Store, table: str) -> Template:
    same_key = store.record.build_same_key_sql("s", "c")
    return t"exists (select 1 from {table:table} s where {same_key})"
