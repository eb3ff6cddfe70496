"""Run ingest whenever the database or one of a table's directories changes."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from threading import Event

import watchfiles
from sqlite_utils import Database

from ..errors import ColorhistError
from ..store.local import get_database_path
from ..store.store import Store, list_indexed_tables
from .configure import configure_table
from .copies import update_groups
from .fetch import assign_header_hosts
from .options import Options
from .readers import create_reader
from .report import Report, Summary
from .run import ingest_tables

# The interval between checks for another program's writes to the database.
POLL_SECONDS = 0.5
RETRY_SECONDS = 3
# The interval between full runs, which retry failed URLs, and find the changes for which a network
# drive sends no events.
FULL_RUN_SECONDS = 600


def ingest_and_watch(
    db: Database, table: str | None, options: Options, report: Report, stop: Event | None = None
) -> dict[str, Summary]:
    """Run `ingest_tables`, and then keep its tables current until interrupted or told to stop."""
    version = _get_data_version(db)
    summaries = ingest_tables(db, table, options, report)
    # Credentials stay with the hosts that the first run named, whatever is indexed later.
    local = (configure_table(db.conn, name, Options()).store.record.local for name in summaries)
    hosts = assign_header_hosts(dict(options.header), options.header_host, local).hosts
    options = replace(options, header_host=hosts)
    selected_tables = list(summaries) if table or options.paths else None
    watcher = _Watcher(db, selected_tables, options, report, _find_paused_tables(summaries))
    for name in summaries:
        watcher.update_copies(name)
    if not options.silent:
        report.note("Watching for changes. Ctrl-C stops it.")
    for changed in watcher.iter_changes(version, stop or Event()):
        summaries |= watcher.update_tables(changed)
    return summaries


@dataclass
class _Watcher:
    db: Database
    # None stands for every indexed table, including those that are indexed later.
    selected_tables: list[str] | None
    options: Options
    report: Report
    # Tables whose hosts requested a pause, which lasts until the next full run.
    paused: set[str]
    _next_full_run: float = field(default_factory=lambda: time.monotonic() + FULL_RUN_SECONDS)
    _reported: set[str] = field(default_factory=set)

    def iter_changes(self, version: int, stop: Event) -> Iterator[list[str]]:
        """Yield the affected tables each time that something may have changed."""
        while not stop.is_set():
            directories = self._list_directories()
            watched = _filter_existing(directories)
            # A file may have been added before the watcher started.
            affected = {table for table in directories if directories[table]}
            for paths in self._iter_changed_paths(watched, stop):
                is_written = version != (version := _get_data_version(self.db))
                is_full_run = time.monotonic() > self._next_full_run
                affected |= {
                    t for t in directories for path in paths if path.startswith(directories[t])
                }
                if is_written or is_full_run or affected:
                    yield self._list_tables() if is_written or is_full_run else sorted(affected)
                    affected.clear()
                    if directories != self._list_directories():
                        break
                # The system does not watch a directory that was created or recreated.
                if watched != _filter_existing(directories) or not watched.isdisjoint(paths):
                    break

    def update_tables(self, tables: list[str]) -> dict[str, Summary]:
        is_full = time.monotonic() > self._next_full_run
        if is_full:
            self._next_full_run = time.monotonic() + FULL_RUN_SECONDS
            self.paused.clear()
        report = Report(failure=self._report_once, problem=self._report_once)
        summaries: dict[str, Summary] = {}
        for table in (table for table in tables if table not in self.paused):
            try:
                options = replace(self._build_options(table), skip_failed_urls=not is_full)
                summaries |= ingest_tables(self.db, table, options, report)
            except (ColorhistError, self.db.conn.OperationalError) as error:
                self._report_once(f"{table}: {error}")
        for table, summary in summaries.items():
            has_changed = summary.indexed or summary.moved or summary.pruned or summary.removed
            if has_changed and not self.options.silent:
                self.report.note(f"{table}: {summary}")
            self.update_copies(table)
        self.paused |= _find_paused_tables(summaries)
        return summaries

    def update_copies(self, table: str) -> None:
        """Keep a table's groups of copies current, if it has any stored."""
        try:
            if Store.open_unchecked(self.db.conn, table).has_copy_table():
                update_groups(self.db, table, self.options, rehash=False)
        except (ColorhistError, self.db.conn.OperationalError) as error:
            self._report_once(f"{table}: {error}")

    def _list_tables(self) -> list[str]:
        return self.selected_tables or list_indexed_tables(self.db.conn)

    def _build_options(self, table: str) -> Options:
        """Return only the per-run options. Naming the column again would trust its new rows."""
        reader = create_reader(Store.open_unchecked(self.db.conn, table))
        names: tuple[str, ...] = ("prune", "workers", "silent")
        names += ("header", "header_host") if "header" in reader.option_names else ()
        return Options(**{name: getattr(self.options, name) for name in names})

    def _list_directories(self) -> dict[str, tuple[str, ...]]:
        directories = {}
        for table in self._list_tables():
            with suppress(ColorhistError):
                reader = configure_table(self.db.conn, table, Options())
                directories[table] = reader.list_watched_directories()
        return directories

    def _iter_changed_paths(self, directories: set[str], stop: Event) -> Iterator[list[str]]:
        """Yield the changed paths, or an empty list after each `POLL_SECONDS` without any."""
        # The database, its journal and its settings may be in a watched directory.
        database_path = get_database_path(self.db.conn) or "\0"
        try:
            for events in watchfiles.watch(
                *directories,
                watch_filter=None,
                stop_event=stop,
                rust_timeout=round(1000 * POLL_SECONDS),
                yield_on_timeout=True,
                step=200,
                ignore_permission_denied=True,
            ):
                yield [path for _, path in events if not path.startswith(database_path)]
        # Raised if a directory was just deleted, or a name is not UTF-8. Anything may have changed.
        except (OSError, RuntimeError, UnicodeError) as error:
            self._report_once(f"Watching the folders failed, so they are listed again: {error}")
            stop.wait(RETRY_SECONDS)
            yield list(directories)

    def _report_once(self, problem: str) -> None:
        if problem not in self._reported:
            self._reported.add(problem)
            self.report.problem(problem)


def _find_paused_tables(summaries: dict[str, Summary]) -> set[str]:
    return {table for table, summary in summaries.items() if summary.not_tried}


def _filter_existing(directories: dict[str, tuple[str, ...]]) -> set[str]:
    return set(filter(os.path.exists, chain(*directories.values())))


def _get_data_version(db: Database) -> int:
    """Return a number that changes when another connection commits."""
    return int(db.conn.execute("pragma main.data_version").fetchone()[0])
