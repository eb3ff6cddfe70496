"""The `drop` command."""

from pathlib import Path

import click

from ..store.local import acquire_ingest_lock
from ..store.migration import wipe_free_space
from ..store.schema import drop_store
from ..store.store import Store
from ..store.writing import checkpoint_wal, enable_secure_delete
from .common import database_argument, escape_controls, open_database


@click.command()
@database_argument
@click.option("--table", required=True, help="The indexed table.")
def drop(database: Path, table: str) -> None:
    """Erase a table's descriptors, thumbnails, errors and groups of copies.

    The table itself stays.

    \b
    datasette colorhist drop photos.db --table images
    """
    with open_database(database, writable=True) as db, acquire_ingest_lock(db.conn, table):
        store = Store.open_unchecked(db.conn, table)
        with enable_secure_delete(db.conn):
            drop_store(store)
        is_vacuumed = wipe_free_space(db.conn)
        is_checkpointed = checkpoint_wal(db.conn)
    click.echo(escape_controls(f"Removed the index of {store.table}. The table itself is kept."))
    if not is_vacuumed:
        click.echo("Its data is overwritten, and `sqlite-utils vacuum` returns the space.")
    if not is_checkpointed:
        raise click.ClickException(
            "another program is reading the database, so the removed data is still in its files: "
            "close that program, and run `sqlite-utils vacuum`"
        )
