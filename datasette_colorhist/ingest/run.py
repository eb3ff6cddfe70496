"""The entry point of an ingest, for the command and the Python interface."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from sqlite_utils import Database

from ..errors import ColorhistError
from ..options import format_flag
from ..search.cache import update_cache
from ..store.listing import Listing
from ..store.local import acquire_ingest_lock, get_settings_path
from ..store.migration import wipe_free_space
from ..store.parents import check_parent
from ..store.schema import drop_store, is_saved, save_local_settings, save_record
from ..store.sources import PathSource, UrlSource
from ..store.sql import Connection, execute_sql, fetch_column, fetch_value, open_write_transaction
from ..store.store import Store
from ..store.user_table import is_empty
from ..store.writing import checkpoint_wal, enable_secure_delete, mark_failures_for_retry
from .configure import configure_table, select_tables
from .embed import update_embeddings
from .estimate import estimate_missing_descriptors
from .fetch import Headers, assign_header_hosts
from .indexer import Indexer
from .migrate.descriptors import index_and_migrate
from .migrate.settings import erase_old_settings
from .migrate.tags import add_tag_states
from .options import Options
from .readers import Reader
from .report import Report, Summary, build_index_advice, build_parent_advice, create_progress_bar
from .tags import update_names

# A failed first ingest does not rewrite a larger file to remove an empty `sqlite_sequence`.
_MAX_VACUUMED_BYTES = 2**28
# The options that only some readers support, each with the sources that it is for.
_SOURCE_OPTIONS = {
    **dict.fromkeys(["iiif", "header", "allow_host", "per_host", "contact"], "a column of URLs"),
    "allow_folder": "a column of paths",
    "root": "folders, or a column of paths",
    **dict.fromkeys(["exclude", "restore"], "folders"),
}


def ingest_tables(
    db: Database, table: str | None, options: Options, report: Report | None = None
) -> dict[str, Summary]:
    """Index `table`, or else `options.paths`, or else every table that is already indexed.

    Raises `ColorhistError` for invalid options, if another ingest of a table is running, or if a
    table has no descriptors although images were tried.
    """
    conn, report = db.conn, report or Report()
    if options.silent:
        report = Report(problem=report.problem)
    with configure_ingest_connection(conn), ExitStack() as locks:
        tables = select_tables(conn, table, options, report)
        for name in tables:
            locks.enter_context(acquire_ingest_lock(conn, name))
        readers = [configure_table(conn, name, options) for name in tables]
        _check_source_options(readers, options)
        local_settings = [reader.store.record.local for reader in readers]
        headers = assign_header_hosts(dict(options.header), options.header_host, local_settings)
        for reader in readers:
            report.note(f"{reader.store.table}: {reader.format_source(options)}")
        if notice := headers.format_notice():
            report.note(notice)
        old_tables = set(fetch_column(conn, t"select name from main.sqlite_master"))
        new_tables = [r.store.table for r in readers if _is_provisional(r.store, options)]
        with erase_old_settings(conn, tables, report):
            for reader in readers:
                _save_settings(reader)
        summaries = {
            reader.store.table: _ingest_table(db, reader, options, headers, report)
            for reader in readers
        }
        empty_tables = [r.store.table for r in readers if not r.store.get_last_serial()]
        for reader in readers:
            name = reader.store.table
            # A run that stopped early keeps its failures, so that the next starts with the rest.
            if name in new_tables and name in empty_tables and not summaries[name].not_tried:
                _undo_first_ingest(reader.store, summaries[name], old_tables, report)
            else:
                _report_outcome(reader, summaries[name], options, report)
        checkpoint_wal(conn)
        _check_outcomes(readers, summaries, empty_tables, options)
    return summaries


@contextmanager
def configure_ingest_connection(conn: Connection) -> Iterator[None]:
    """Configure `conn` for ingest. On exit, restore it and drop ingest's temporary tables."""
    factories = conn.row_factory, conn.text_factory
    # As in Datasette, invalid UTF-8 in a cell is replaced, and raises no error.
    conn.row_factory, conn.text_factory = None, lambda cell: cell.decode(errors="replace")
    try:
        with enable_secure_delete(conn):
            yield
    finally:
        sql = "select name from sqlite_temp_master where type = 'table' and name glob 'colorhist_*'"
        for (name,) in conn.execute(sql).fetchall():
            execute_sql(conn, t"drop table temp.{name:name}")
        conn.row_factory, conn.text_factory = factories


def _check_source_options(readers: list[Reader], options: Options) -> None:
    for name, sources in _SOURCE_OPTIONS.items():
        if getattr(options, name) and not any(name in reader.option_names for reader in readers):
            raise ColorhistError(f"{format_flag(name)} is for {sources}")


def _is_provisional(store: Store, options: Options) -> bool:
    """Return True for a first ingest, unless its purpose is to set the table up for later runs."""
    if options.watch or options.limit == 0 or Store.find(store.conn, store.table):
        return False
    # An empty column's settings record that no location is trusted, whatever rows are added.
    has_locations = isinstance(store.record.source, PathSource | UrlSource)
    return not (has_locations and is_empty(store.conn, store.table))


def _save_settings(reader: Reader) -> None:
    store = reader.store
    if reader.moves or not is_saved(store):
        previous = Store.find(store.conn, store.table)
        with open_write_transaction(store.conn):
            save_record(store)
            Listing(store).move_rows(reader.moves)
            if previous and previous.record.settings.use_iiif != store.record.settings.use_iiif:
                mark_failures_for_retry(store)  # their URLs have changed
            save_local_settings(store)
    save_local_settings(store)


def _ingest_table(
    db: Database, reader: Reader, options: Options, headers: Headers, report: Report
) -> Summary:
    table, start_time, summary = reader.store.table, time.monotonic(), Summary()
    add_tag_states(reader.store)
    worklist = reader.create_worklist(options, summary)
    indexer = Indexer(reader, worklist, options, headers, report, summary)
    if reader.store.record.needs_migration:
        index_and_migrate(indexer)
    else:
        indexer.update_descriptors()
    # The rows that `--limit` left have yet to be tried.
    is_limited = options.limit is not None and summary.left
    if (summary.missing or summary.left) and not is_limited:
        summary.provisional = estimate_missing_descriptors(reader.store, options.workers)
    update_names(reader.store)
    try:
        update_embeddings(reader.store, options)
    except ColorhistError as error:
        summary.embedding_error = str(error)
    try:
        with create_progress_bar(options, "Building the search indexes") as bar:
            update_cache(db, table, bar.update)
    except ColorhistError as error:
        report.problem(f"{table}: its search indexes could not be stored: {error}")
    report.note(f"{table}: {summary} ({time.monotonic() - start_time:.1f} s)")
    return summary


def _report_outcome(reader: Reader, summary: Summary, options: Options, report: Report) -> None:
    store = reader.store
    if not reader.get_missing_settings_hint():
        for problem in reader.list_problems(summary):
            report.problem(problem)
    if parent := store.record.settings.parent:
        try:
            check_parent(store.conn, store.table, parent)
        except ColorhistError as error:
            report.problem(f"{error}, or clear it with --parent ''")
    withheld = summary.list_withheld(with_paths=options.list_withheld)
    for line in *withheld, *build_parent_advice(store), *build_index_advice(store):
        report.note(line)


def _undo_first_ingest(
    store: Store, summary: Summary, old_tables: set[str], report: Report
) -> None:
    """Drop every table that the run created. `old_tables` names those from before it."""
    conn = store.conn
    with open_write_transaction(conn):
        if store.table not in old_tables:
            execute_sql(conn, t"drop table {store.table:table}")
        drop_store(store)
    # Only a vacuum removes SQLite's own table.
    size = fetch_value(
        conn, t"select page_count * page_size from pragma_page_count, pragma_page_size"
    )
    if "sqlite_sequence" not in old_tables and size <= _MAX_VACUUMED_BYTES:
        wipe_free_space(conn)
    for problem in summary.list_skipped():
        report.problem(problem)
    report.problem(f"{store.table}: nothing was indexed, so nothing was saved")


def _check_outcomes(
    readers: list[Reader], summaries: dict[str, Summary], empty_tables: list[str], options: Options
) -> None:
    hints = [
        f"for --table {reader.store.table}, give {hint}"
        for reader in readers
        if (hint := reader.get_missing_settings_hint())
    ]
    if hints:
        file_name = get_settings_path(readers[0].store.conn).name
        raise ColorhistError(f"no {file_name} says where the images are: {'; '.join(hints)}")
    for name in empty_tables:
        if (summary := summaries[name]).failed or summary.not_tried:
            cause = f". The first failure was {summary.first_failure}" if summary.failed else ""
            raise ColorhistError(f"no image of {name} could be indexed{cause}")
    for name, summary in summaries.items():
        if summary.embedding_error:
            raise ColorhistError(
                f"the new images of {name} were indexed but not embedded, because "
                f"{summary.embedding_error}. Run `datasette colorhist embed`"
            )
    if options.restore and not any(summary.restored for summary in summaries.values()):
        raise ColorhistError("--restore matches no withheld file: --list-withheld names them")
