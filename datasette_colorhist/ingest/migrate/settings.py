"""Convert the settings of format 1, which stored this machine's directories in the database.

Anybody may have written that database. So a directory that it names is trusted only if it is empty,
or has a file that was indexed: a stranger can guess a path, but not the content of a file.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from ...store.listing import Move
from ...store.local import has_local_keys
from ...store.migration import wipe_free_space
from ...store.record import LocalSettings
from ...store.schema import migrate_dropped_settings
from ...store.sql import Connection
from ...store.store import Store
from ..fetch import merge_url_settings
from ..files import is_empty_directory, is_inside, is_missing, matches_stamp, resolve_cell
from ..options import Options
from ..readers import DirectoryReader, PathReader, Reader, UrlReader
from ..report import Report
from ..roots import ROOT, RootResolver
from ..trust import MAX_SAMPLED_PATHS, ColumnTrust, select_outermost


def upgrade_reader(reader: Reader, previous: Store | None, options: Options) -> None:
    """Prepare `reader` so that `apply_options` keeps no unverified setting. Nothing is written."""
    local, trust = reader.store.record.local, ColumnTrust(reader.store, options)
    if local.is_unverified:
        match reader:
            case DirectoryReader():
                reader.resolver_type = _VerifyingResolver
                local = replace(local, roots=local.roots or {ROOT: local.root})
            case PathReader() if not trust.is_named_by_user:
                local = _verify_path_settings(trust)
            # URLs cannot be verified without a request, so the indexed ones are trusted.
            case UrlReader() if not trust.is_named_by_user:
                local = merge_url_settings(local, trust.iter_initial_cells())
    is_migrating = bool(previous and previous.record.needs_migration)
    settings = replace(reader.store.record.settings, is_migrating=is_migrating)
    reader.store = reader.store.replace_record(settings=settings, local=local)


@contextmanager
def erase_old_settings(conn: Connection, tables: list[str], report: Report) -> Iterator[None]:
    """Vacuum the database after the block, which saves `tables`, if it contained directories."""
    stores = filter(None, (Store.find(conn, table) for table in tables))
    had_directories = any(has_local_keys(store.record.settings.unknown) for store in stores)
    had_directories |= migrate_dropped_settings(conn)
    yield
    if had_directories and not wipe_free_space(conn):
        report.problem(
            "This machine's folders have moved out of the database, but may linger in its free "
            "space: run `sqlite-utils vacuum` on it before you publish it"
        )


def _verify_directory(directory: str, files: Iterable[tuple[str, str, int | None]]) -> bool:
    """Return True if `directory` is empty, or one of `files` (path, stamp, size) is unchanged."""
    return is_empty_directory(directory) or any(matches_stamp(*file) for file in files)


def _verify_path_settings(trust: ColumnTrust) -> LocalSettings:
    local = trust.store.record.local
    if root := local.root:
        cells = trust.read_indexed_cells(MAX_SAMPLED_PATHS)
        files = ((resolve_cell(root, cell), stamp, None) for cell, stamp in cells)
        return local if _verify_directory(root, files) else replace(local, root=None, base=None)
    if local.base is None:
        return local
    base, files_by_directory = trust.detect_base(), defaultdict(list)
    for cell, stamp in trust.read_indexed_cells():
        if "\0" not in (path := resolve_cell(base, cell)):
            files_by_directory[os.path.dirname(os.path.realpath(path))].append((path, stamp, None))
    verified = {
        path for path, group in files_by_directory.items() if _verify_directory(path, group)
    }
    return replace(local, base=base, initial_directories=select_outermost(base, verified))


class _VerifyingResolver(RootResolver):
    """Verifies directories after relocation, which changes the paths that the database names."""

    def __init__(self, store: Store, options: Options) -> None:
        super().__init__(store, options)
        files = [
            (path, row.stamp, row.bytes)
            for row in self._rows
            if (path := self._old.to_path(row.path))
        ]
        # Format 1 did not record which files were named individually.
        named = [f for f in files if not any(is_inside(f[0], path) for path in self._directories)]
        self._new = self._assign_prefixes([*self._files, *(file[0] for file in named)])
        self._files += [file[0] for file in named if is_missing(file[0]) or matches_stamp(*file)]
        self._directories = [
            directory
            for directory in self._directories
            if directory in options.paths
            or _verify_directory(directory, (f for f in files if is_inside(f[0], directory)))
        ]

    def build_settings(self) -> LocalSettings:
        local = super().build_settings()
        used = {self._new.split_prefix(cell)[0] for cell in (*local.directories, *local.files)}
        roots = {prefix: path if prefix in used else None for prefix, path in local.roots.items()}
        return replace(local, roots=roots)

    def find_moves(self) -> dict[int, Move]:
        """Format 1 stored absolute paths for the files outside its root."""
        return self._convert_rows()
