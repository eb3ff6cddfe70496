"""Keep out of a table of files each file whose row the user deleted, by its path or its content."""

import os
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatch
from itertools import chain

from ..store.listing import Listing
from ..store.record import WITHDRAWN
from ..store.schema import create_optional_table
from ..store.side_rows import delete_keys, parse_stamp_digest
from ..store.sql import open_write_transaction
from ..store.store import Store
from ..store.withdrawn import (
    Withdrawal,
    find_deleted_rows,
    hash_path,
    read_withdrawals,
    write_withdrawals,
)
from .files import build_stat_stamp, compute_file_digest, is_inside
from .roots import Roots


class WithdrawalFilter:
    """Matches the withdrawals of `store` with the files that `listing` has scanned."""

    def __init__(self, store: Store, listing: Listing) -> None:
        self._store, self._listing = store, listing
        self._roots = Roots(store.record.local.roots)
        self._stored = read_withdrawals(store)
        deleted_keys, deleted = find_deleted_rows(store)
        self.deleted_row_count = len(deleted_keys)
        dropped = map(Withdrawal._make, store.record.local.withdrawn)
        withdrawals = self._stored.union(deleted, dropped)
        if deleted_keys or withdrawals != self._stored:
            with open_write_transaction(store.conn):
                self._save_withdrawals(withdrawals)
                delete_keys(store, deleted_keys)
        self._stamps_by_hash: dict[str, list[str]] = {}
        for stamp, path_hash in withdrawals:
            self._stamps_by_hash.setdefault(path_hash, []).append(stamp)
        self._digests = {parse_stamp_digest(stamp) for stamp, _ in withdrawals} - {""}
        self._sizes = {stamp.partition(":")[0] for stamp, _ in withdrawals}
        # The current stamp of each file that is withheld, by cell.
        self.withheld: dict[str, str] = {}

    def withhold_unchanged(self) -> None:
        """Withhold the files with a withdrawal's path and content, so that no row moves to them."""
        for cell in self._iter_new_paths():
            if old_stamps := self._stamps_by_hash.get(hash_path(cell)):
                stamp = self._read_stamp(cell, old_stamps)
                if stamp and parse_stamp_digest(stamp) in map(parse_stamp_digest, old_stamps):
                    self.withheld[cell] = stamp
        self._listing.withhold_paths(self.withheld)

    def has_withdrawn_content(self, cell: str) -> bool:
        return parse_stamp_digest(self._read_stamp(cell, None)) in self._digests

    def withhold_remaining(self) -> None:
        """Withhold the new files with a withdrawal's path or content, once the rows have moved."""
        for cell in self._iter_new_paths():
            if hash_path(cell) in self._stamps_by_hash or self.has_withdrawn_content(cell):
                self.withheld[cell] = self._read_stamp(cell, [])
        self._listing.withhold_paths(self.withheld)

    def restore_and_save(self, patterns: Iterable[str], *, is_scan_complete: bool) -> int:
        """Release the withheld files that match `patterns`, and return their number.

        If `is_scan_complete`, a path that has no withheld file is free for another image.
        """
        restored = {c for c in self.withheld if any(self._matches(c, p) for p in patterns)}
        current = {
            Withdrawal(stamp, hash_path(cell))
            for cell, stamp in self.withheld.items()
            if cell not in restored
        }
        seen_hashes = set(map(hash_path, self.withheld))
        seen_digests = set(map(parse_stamp_digest, self.withheld.values()))
        restored_hashes = set(map(hash_path, restored))
        for stamp, path_hash in self._stored:
            digest = parse_stamp_digest(stamp)
            if path_hash and path_hash not in seen_hashes and not is_scan_complete:
                current.add(Withdrawal(stamp, path_hash))
            elif digest and digest not in seen_digests and path_hash not in restored_hashes:
                current.add(Withdrawal(stamp, ""))
        self._save_withdrawals(current)
        self._listing.include_paths(restored)
        self.withheld = {cell: self.withheld[cell] for cell in self.withheld.keys() - restored}
        return len(restored)

    def _save_withdrawals(self, withdrawals: set[Withdrawal]) -> None:
        if withdrawals != self._stored:
            with open_write_transaction(self._store.conn):
                create_optional_table(self._store, WITHDRAWN)
                write_withdrawals(self._store, withdrawals)
            self._stored = withdrawals

    def _iter_new_paths(self) -> Iterable[str]:
        return chain.from_iterable(self._listing.iter_new_paths()) if self._stored else ()

    def _read_stamp(self, cell: str, old_stamps: list[str] | None) -> str:
        """Return the file's stamp, which may be one of `old_stamps`, or '' if it is unreadable.

        If `old_stamps` is None, only a file with the size of a withdrawn one is read.
        """
        path = self._roots.to_path(cell) or ""
        with suppress(OSError):
            status = os.stat(path)
            if old_stamps is not None or str(status.st_size) in self._sizes:
                start = build_stat_stamp(status)
                unchanged = (stamp for stamp in old_stamps or () if stamp.startswith(start))
                return next(unchanged, None) or start + compute_file_digest(path)
        return ""

    def _matches(self, cell: str, pattern: str) -> bool:
        """`pattern` is a glob of cells, or a file or directory as a cell or as a path."""
        path = self._roots.to_path(cell) or ""
        return (
            fnmatch(cell, pattern)
            or f"{cell}/".startswith(f"{pattern.rstrip('/')}/")
            or is_inside(path, os.path.abspath(os.path.expanduser(pattern)))
            or is_inside(path, os.path.realpath(pattern))
        )
