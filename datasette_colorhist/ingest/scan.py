"""Synchronize a table of files with its directories. A row follows its file's content."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import chain, takewhile
from typing import NamedTuple

from ..store.listing import FileMetadata, FileRow, Listing, Move, build_path_metadata
from ..store.record import LocalSettings
from ..store.side_rows import parse_stamp_digest
from ..store.sql import open_transaction, open_write_transaction
from ..store.store import Store
from .files import (
    build_file_metadata,
    build_quick_stamp,
    build_stat_stamp,
    compute_file_digest,
    escape_path,
    is_deleted,
    is_empty_directory,
    is_inside,
    is_missing,
    iter_ancestors,
)
from .options import Options
from .report import Summary, create_progress_bar
from .roots import Roots
from .walk import DirectoryWalker, is_ignored_directory
from .withdrawals import WithdrawalFilter


class _HashedFile(NamedTuple):
    path: str
    stamp: str
    metadata: FileMetadata


def _parse_size_and_mtime(stamp: str) -> tuple[str, ...]:
    return tuple(stamp.split(":")[:2])


# Keys that match rows with files of the same content, the most reliable first.
_MATCH_KEYS: list[Callable[[FileRow | _HashedFile], object]] = [
    lambda entry: entry.path,
    lambda entry: (posixpath.basename(entry.path), _parse_size_and_mtime(entry.stamp)),
    lambda entry: _parse_size_and_mtime(entry.stamp),
    lambda entry: posixpath.basename(entry.path),
    lambda entry: None,
]


class DirectoryScan:
    """One scan of the directories of `store`, whose record must be saved."""

    def __init__(self, store: Store, options: Options, summary: Summary) -> None:
        self.listing = Listing(store)
        self._store, self._local = store, store.record.local
        self._options = options
        self._summary = summary
        self._roots = Roots(self._local.roots)
        self._walker = self._create_walker()
        self._list_names = lru_cache(_list_names)
        self._mounts = set(self._local.mounts)
        self._has_unlisted_paths = False

    def update_rows(self) -> LocalSettings:
        """Give every image a row, and return the updated local settings."""
        self._find_files()
        withdrawals = WithdrawalFilter(self._store, self.listing)
        withdrawals.withhold_unchanged()
        self._match_moved_files(withdrawals)
        withdrawals.withhold_remaining()
        self._summary.restored = withdrawals.restore_and_save(
            self._options.restore, is_scan_complete=self._is_complete()
        )
        self._summary.withheld = sorted(withdrawals.withheld)
        self._summary.pruned += withdrawals.deleted_row_count
        if self._local.exclude_patterns is not None:  # or excluded files would be added
            self._insert_new_paths()
        self._swap_with_copies()
        self._soft_delete_rows()
        local = replace(self._local, mounts=sorted(self._mounts), withdrawn=())
        if self._options.prune:
            self._prune_rows()
            directories, files = map(self._filter_remaining, (local.directories, local.files))
            local = replace(local, directories=directories, files=files)
        return local

    def _create_walker(self) -> DirectoryWalker:
        return DirectoryWalker(
            self._roots.to_cell, self._local.exclude_patterns or [], self.listing.has_path
        )

    def _find_files(self) -> None:
        """Walk every directory, since files move among them. Only named ones get new rows."""
        named = self._options.paths
        files = filter(os.path.isfile, self._roots.to_paths(self._local.files))
        all_paths = [*self._roots.to_paths(self._local.directories), *files]
        others = sorted(set(all_paths) - set(named)) if named else []
        only_path = named[0] if len(named) == 1 else None
        self.listing.reset_scan()
        for walker, tops in (self._walker, named or all_paths), (self._create_walker(), others):
            paths = walker.iter_images(tops, forced_file=only_path)
            stamps = map(self._read_stamps, create_progress_bar(self._options, "Listing", paths))
            self.listing.add_scanned_files(stamps, is_included=walker is self._walker)
            self._mounts.update(map(self._roots.to_cell, walker.mounts))
            unlisted = filter(is_empty_directory, walker.unlisted)
            self._has_unlisted_paths |= bool(walker.broken_links or any(unlisted))
        self._summary.unreadable_kinds = self._walker.unreadable_kinds
        self._summary.unlisted = self._walker.unlisted

    def _read_stamps(self, path: str) -> tuple[str, str, str]:
        try:
            status = os.stat(path)
        except OSError:  # indexing will record the reason
            return self._roots.to_cell(path), "", ""
        return self._roots.to_cell(path), build_quick_stamp(status), build_stat_stamp(status)

    def _match_moved_files(self, withdrawals: WithdrawalFilter) -> None:
        """Match changed and missing rows with new and changed files of the same content."""
        listing = self.listing
        changed = listing.find_changed_rows()
        rows_by_path = {row.path: row for row in changed if listing.is_scanned(row.path)}
        rows = [r for r in changed if r.stamp and (r.path in rows_by_path or self._is_missing(r))]
        ids_with_data = listing.find_ids_with_user_data(row.id for row in rows)
        rows.sort(key=lambda row: row.id not in ids_with_data)
        cells = chain(rows_by_path, chain.from_iterable(listing.iter_new_paths())) if rows else ()
        sizes = {_parse_size_and_mtime(row.stamp)[0] for row in rows}
        pairs = _match_by_content(rows, list(self._hash_files(cells, sizes)))
        claimed = {file.path for file in pairs.values()}
        for row, file in list(pairs.items()):
            # A later copy under a new name, with a new image under the old name, is a backup
            # made before an edit. A rename would have kept the mtime.
            is_copy = _parse_size_and_mtime(file.stamp) != _parse_size_and_mtime(row.stamp)
            is_edited = row.path in rows_by_path and row.path not in claimed
            if is_copy and is_edited and file.path not in rows_by_path:
                del pairs[row]
        unpaired = [r for r in rows_by_path.values() if r not in pairs and r.path not in claimed]
        evicted = [
            row
            for row in unpaired
            if (row.is_soft_deleted and row.stamp) or withdrawals.has_withdrawn_content(row.path)
        ]
        # A run with nothing to write takes no lock.
        has_writes = pairs or evicted or any(row.is_soft_deleted for row in unpaired)
        with (open_write_transaction if has_writes else open_transaction)(listing.conn):
            listing.move_rows({row.id: Move(*file) for row, file in pairs.items()})
            returned = [*pairs, *(row for row in unpaired if not row.stamp)]
            listing.restore_rows(row.id for row in returned if row.is_soft_deleted)
            for row in evicted:
                listing.evict_row(row.id)
        listing.mark_changed(row.path for row in unpaired)
        self._summary.moved += sum(row.path != file.path for row, file in pairs.items())

    def _hash_files(self, cells: Iterable[str], sizes: set[str]) -> Iterator[_HashedFile]:
        for cell in create_progress_bar(self._options, "Comparing", cells):
            path = self._roots.to_path(cell) or ""
            with suppress(OSError):
                status = os.stat(path)
                if str(status.st_size) in sizes:
                    stamp = build_stat_stamp(status) + compute_file_digest(path)
                    yield _HashedFile(cell, stamp, build_file_metadata(status))

    def _insert_new_paths(self) -> None:
        for cells in self.listing.iter_new_paths(included_only=True):
            self.listing.insert_rows(
                [{**build_path_metadata(cell), **self._read_metadata(cell)} for cell in cells]
            )

    def _read_metadata(self, cell: str) -> FileMetadata:
        try:
            return build_file_metadata(os.stat(self._roots.to_path(cell) or ""))
        except OSError:
            return {"bytes": None, "modified": None}

    def _swap_with_copies(self) -> None:
        """Swap the path of a missing row with that of an identical file's less important row."""
        listing = self.listing
        missing = [
            row for row in listing.find_missing_rows() if row.stamp and self._is_missing(row)
        ]
        if not missing:
            return
        changed = {row.id for row in listing.find_changed_rows()}
        digests = {parse_stamp_digest(row.stamp) for row in missing}
        copies = [
            r
            for r in listing.iter_rows()
            if parse_stamp_digest(r.stamp) in digests and r.id not in changed
        ]
        ids_with_data = listing.find_ids_with_user_data(row.id for row in (*missing, *copies))
        copies_by_digest = defaultdict(list)
        for copy in copies:
            if copy.id not in ids_with_data:
                copies_by_digest[parse_stamp_digest(copy.stamp)].append(copy)
        for row in sorted(missing, key=lambda row: row.id not in ids_with_data):
            if not (candidates := copies_by_digest[parse_stamp_digest(row.stamp)]):
                continue
            if row.id in ids_with_data or (row.id < candidates[-1].id and self._can_prune(row)):
                self._swap_paths(row, candidates.pop())

    def _swap_paths(self, row: FileRow, copy: FileRow) -> None:
        with open_write_transaction(self.listing.conn):
            move = Move(copy.path, copy.stamp, self._read_metadata(copy.path))
            self.listing.move_rows({row.id: move, copy.id: Move(row.path, row.stamp)})
            if row.is_soft_deleted:
                self.listing.restore_rows([row.id])
                self.listing.soft_delete_rows([copy.id])
        self._summary.moved += 1

    def _soft_delete_rows(self) -> None:
        directories = self._roots.to_paths([*self._local.directories, *self._mounts])
        tops = set(map(os.path.realpath, directories))
        # An inserted row must not reveal whether a path outside these exists.
        listed = {*directories, *self._roots.to_paths(self._local.files)}
        ids = [
            row.id
            for row in self.listing.find_missing_rows()
            if not row.is_soft_deleted
            and (path := self._roots.to_path(row.path))
            and not listed.isdisjoint(iter_ancestors(path))
            and self._is_missing(row)
            and is_deleted(path, tops)
        ]
        self.listing.soft_delete_rows(ids)
        self._summary.removed += len(ids)

    def _is_complete(self) -> bool:
        """Return True if no file of the table's directories can have escaped the scan."""
        return not (
            self._has_unlisted_paths
            or None in self._local.roots.values()
            or any(map(is_empty_directory, self._roots.to_paths(self._mounts)))
            or any(map(is_missing, self._roots.to_paths(self._local.files)))
        )

    def _prune_rows(self) -> None:
        rows = [row for row in self.listing.find_missing_rows() if self._can_prune(row)]
        ids_with_data = self.listing.find_ids_with_user_data(row.id for row in rows)
        self.listing.soft_delete_rows(
            [r.id for r in rows if r.id in ids_with_data and not r.is_soft_deleted]
        )
        self.listing.delete_rows(row.id for row in rows if row.id not in ids_with_data)
        self._summary.pruned += len(rows) - len(ids_with_data)

    def _is_missing(self, row: FileRow) -> bool:
        """An excluded or unreadable file is not missing. One with an unknown root is."""
        path = self._roots.to_path(row.path)
        if path is None or is_missing(path):
            return True
        # A file system that ignores case or Unicode normalization still finds the old name.
        for name in reversed(self._roots.split_prefix(row.path)[1].split("/")):
            path = os.path.dirname(path)
            if (names := self._list_names(path)) and name not in names:
                return True
        return False

    def _can_prune(self, row: FileRow) -> bool:
        path = self._roots.to_path(row.path) or ""
        top = next((top for top in self._walker.tops_with_images if is_inside(path, top)), None)
        if row.is_soft_deleted and not self._options.paths:
            return True
        if top is None or any(is_inside(path, directory) for directory in self._unlisted_paths):
            return False
        if self._is_missing(row):
            return True
        below_top = takewhile(lambda ancestor: ancestor != top, iter_ancestors(path))
        return any(self._walker.is_excluded(p, top) or is_ignored_directory(p) for p in below_top)

    @cached_property
    def _unlisted_paths(self) -> list[str]:
        """The paths below which files may exist, although the walk could not list them."""
        unmounted = filter(is_empty_directory, self._roots.to_paths(self._mounts))
        return [*self._walker.unlisted, *self._walker.broken_links, *unmounted]

    def _filter_remaining(self, cells: Iterable[str]) -> list[str]:
        """Return `cells`, without the missing directories and files that have no rows left."""
        missing_paths = self._roots.to_paths(row.path for row in self.listing.find_missing_rows())

        def is_remaining(cell: str) -> bool:
            path = self._roots.to_path(cell)
            return not (path and is_missing(path)) or any(
                is_inside(other, path) for other in missing_paths
            )

        return list(filter(is_remaining, cells))


def _list_names(directory: str) -> set[str]:
    try:
        return set(map(escape_path, os.listdir(directory)))
    except OSError:
        return set()


def _match_by_content(rows: list[FileRow], files: list[_HashedFile]) -> dict[FileRow, _HashedFile]:
    """Pair rows with files of the same content. Earlier rows choose first."""
    pairs: dict[FileRow, _HashedFile] = {}
    for get_key in _MATCH_KEYS:
        taken = {file.path for file in pairs.values()}
        free = defaultdict(list)
        for file in reversed(files):
            if file.path not in taken:
                free[parse_stamp_digest(file.stamp), get_key(file)].append(file)
        for row in rows:
            if row not in pairs and (
                matches := free.get((parse_stamp_digest(row.stamp), get_key(row)))
            ):
                pairs[row] = matches.pop()
    return pairs
