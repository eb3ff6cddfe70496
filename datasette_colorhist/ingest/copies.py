"""Run the `duplicates` package with ingest's lock, readers, workers and progress bars."""

from collections.abc import Collection
from functools import partial

from sqlite_utils import Database

from .. import duplicates
from ..store.local import acquire_ingest_lock
from ..store.store import Store
from ..store.writing import checkpoint_wal
from .options import Options
from .readers import load_reader
from .report import create_progress_bar
from .run import configure_ingest_connection
from .workers import open_parallel_map


def update_groups(
    db: Database, table: str, options: Options, *, rehash: bool, chosen: Collection[int] = ()
) -> list[duplicates.CopyGroup]:
    with configure_ingest_connection(db.conn), acquire_ingest_lock(db.conn, table):
        store = Store.open(db.conn, table)
        groups = duplicates.update_groups(
            store,
            load_reader(store).create_locator(),
            partial(open_parallel_map, count=options.workers),
            partial(create_progress_bar, options),
            rehash=rehash,
            chosen=chosen,
        )
        checkpoint_wal(db.conn)
    return groups
