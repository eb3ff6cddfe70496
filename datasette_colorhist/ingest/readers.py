"""A reader for each class in `store/sources.py`. It applies options and locates originals."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar

from .. import duplicates
from ..errors import ColorhistError
from ..store.listing import SOFT_DELETED_REASON, Listing, Move
from ..store.local import load_verified_settings
from ..store.record import PENDING
from ..store.side_rows import parse_stamp_digest
from ..store.sources import BlobSource, DirectorySource, PathSource, Source, UrlSource
from ..store.store import Store
from ..store.user_table import is_empty, is_view
from ..store.worklist import PendingReason, PendingRow, RowStatus, Worklist
from ..store.writing import Failed, Indexed, write_outcomes
from .access import DirectoryAccess, FileAccess, PathAccess
from .files import (
    File,
    build_stat_stamp,
    compute_content_digest,
    is_deleted,
    is_inside,
    is_missing,
    matches_stamp,
)
from .options import Options
from .roots import ROOT, RootResolver

# The web pages locate originals too, and need none of these.
lazy from ..store.schema import create_optional_table, save_local_settings
lazy from .fetch import Fetcher, Headers, Url, redact_url
lazy from .report import Summary
lazy from .scan import DirectoryScan
lazy from .trust import ColumnTrust
lazy from .workers import Original

_MAX_PATHS_IN_MESSAGE = 10


class Reader(ABC):
    """Reads the images of `store`, as far as `store.record.local` allows."""

    # The options of `ingest` that apply to this source, and not to every one.
    option_names: ClassVar[tuple[str, ...]] = ()

    def __init__(self, store: Store) -> None:
        self.store = store
        # The new cells of rows, by id, which must be saved together with the settings.
        self.moves: dict[int, Move] = {}

    def apply_options(self, options: Options, *, is_new_source: bool) -> None:
        """Merge `options` into the settings of `self.store`. Nothing is written."""
        local = self.store.record.local.replace_source_settings()
        self.store = self.store.replace_record(local=local)

    def create_worklist(self, options: Options, summary: Summary) -> Worklist:
        """List the table's rows. This may change `store.record.local`."""
        return Worklist(self.store)

    def get_current_stamp(self, row: RowStatus) -> str | None:
        """Return how the stored stamp begins if the image is unchanged, or None if unreachable."""
        return row.digest or ""

    def should_retry(self, row: RowStatus, options: Options) -> bool:
        return row.should_retry

    def remove_deleted_files(self, worklist: Worklist, summary: Summary) -> None:
        """Soft-delete the rows whose files were deleted. Call it once the rows are classified."""
        return

    def can_prune_keys(self, options: Options) -> bool:
        """Return True if the keys that have no image may be deleted from the side tables."""
        # An empty table is assumed to be in the middle of an import.
        return options.prune or not is_empty(self.store.conn, self.store.table)

    def assign_row(self, row: PendingRow, indexed: Indexed, summary: Summary) -> PendingRow:
        """Return the row that takes the descriptors `indexed`, which were computed for `row`."""
        return row

    def iter_reusable(self, worklist: Worklist) -> Iterator[list[tuple[PendingRow, Indexed]]]:
        """Yield batches of pending rows that can take another row's result."""
        return iter(())

    @abstractmethod
    def iter_originals(self, worklist: Worklist) -> Iterator[tuple[PendingRow, Original]]:
        """Yield each pending row with its image, or with the image's location."""

    def list_result_rows(self, worklist: Worklist, row: PendingRow) -> list[PendingRow]:
        """Return the rows that take the result of `row`, which came from `iter_originals`."""
        return [row]

    def create_fetcher(self, headers: Headers | None = None) -> Fetcher | None:
        return None

    def create_locator(self) -> duplicates.Locator:
        """Return a function that locates the original of a current row. URLs are never fetched."""
        return lambda image: None

    def find_servable_original(self, cell: object, stamp: str) -> bytes | Path | None:
        """Return the original for `cell`, if it is the indexed one and may be sent to a client."""
        return None

    def list_watched_directories(self) -> tuple[str, ...]:
        return ()

    def format_source(self, options: Options) -> str:
        source = self.store.record.source
        return f"{source.plural_noun} in column {source.column}"

    def format_row(self, row: PendingRow) -> str:
        return str(row.source)[:400]

    def list_problems(self, summary: Summary) -> list[str]:
        return summary.list_problems(self.store.record)

    def get_missing_settings_hint(self) -> str | None:
        """Return the options to give, if this machine's settings do not locate the images."""
        return None


class _FileReader(Reader):
    @cached_property
    @abstractmethod
    def access(self) -> FileAccess: ...

    def iter_originals(self, worklist: Worklist) -> Iterator[tuple[PendingRow, Original]]:
        return ((row, self.access.resolve_file(row.source)) for row in worklist.iter_pending())

    def create_locator(self) -> duplicates.Locator:
        return partial(_locate_file, self.access)

    def find_servable_original(self, cell: object, stamp: str) -> Path | None:
        file = self.access.resolve_file(cell)
        if not isinstance(file, File):
            return None
        roots = [file.root] if file.root else filter(None, self.store.record.local.roots.values())
        path = os.path.realpath(file.path)
        is_below_root = any(is_inside(path, os.path.realpath(root)) for root in roots)
        return Path(path) if is_below_root and matches_stamp(path, stamp, None) else None

    def list_watched_directories(self) -> tuple[str, ...]:
        return tuple(sorted(self.access.trusted_paths))


class DirectoryReader(_FileReader):
    option_names = ("root", "exclude", "restore")
    resolver_type = RootResolver

    def apply_options(self, options: Options, *, is_new_source: bool) -> None:
        resolver, record = self.resolver_type(self.store, options), self.store.record
        local, self.moves = resolver.build_settings(), resolver.find_moves()
        settings = replace(record.settings, directory_prefixes=sorted(local.roots.keys() - {ROOT}))
        saved = record.local.exclude_patterns
        # Patterns that were lost with the settings file stay unknown until some are given.
        if options.exclude or saved is not None or not settings.has_excludes:
            saved = [] if "" in options.exclude else saved or []
            patterns = list(filter(None, dict.fromkeys([*saved, *options.exclude])))
            local = replace(local, exclude_patterns=patterns)
            settings = replace(settings, has_excludes=bool(patterns))
        self.store = self.store.replace_record(settings=settings, local=local)

    @cached_property
    def access(self) -> DirectoryAccess:
        return DirectoryAccess(self.store.record.local)

    def create_worklist(self, options: Options, summary: Summary) -> Worklist:
        create_optional_table(self.store, PENDING)
        scan = DirectoryScan(self.store, options, summary)
        self.store = self.store.replace_record(local=scan.update_rows())
        save_local_settings(self.store)
        evicted = scan.listing.evicted_paths
        summary.displaced |= {
            id: evicted[id] for id in scan.listing.find_ids_with_user_data(evicted)
        }
        self.access = DirectoryAccess(self.store.record.local, scan.listing.is_scanned)
        worklist = Worklist(self.store)
        worklist.copy_scanned_stamps()
        return worklist

    def get_current_stamp(self, row: RowStatus) -> str | None:
        return row.digest

    def can_prune_keys(self, options: Options) -> bool:
        """Only a scan deletes keys, because it records their files as withdrawn."""
        return False

    def assign_row(self, row: PendingRow, indexed: Indexed, summary: Summary) -> PendingRow:
        """Create a new row if the file was overwritten by another image, and not by an edit."""
        if row.reason is not PendingReason.NEW or duplicates.is_edit(
            self.store.read_thumbnail(self.store.find_serial(row.key)), indexed.thumbnail
        ):
            return row
        listing = Listing(self.store)
        new_id = listing.replace_row(*row.key)
        summary.displaced |= listing.evicted_paths
        return row._replace(key=(new_id,))

    def format_source(self, options: Options) -> str:
        paths = options.paths or self.access.listed_paths
        extra_count = len(paths) - _MAX_PATHS_IN_MESSAGE
        more = f" and {extra_count:,} more" if extra_count > 0 else ""
        return f"files in {', '.join(paths[:_MAX_PATHS_IN_MESSAGE]) or 'no known folder'}{more}"

    def list_problems(self, summary: Summary) -> list[str]:
        lines = summary.list_problems(self.store.record)
        if self.store.record.local.exclude_patterns is None:
            lines.append(
                "No files were added, because the table's --exclude patterns were lost with its "
                "settings file: give them again, or --exclude '' for none"
            )
        return lines

    def get_missing_settings_hint(self) -> str | None:
        return None if any(self.store.record.local.roots.values()) else "its folder again"


class PathReader(_FileReader):
    option_names = ("root", "allow_folder")

    def apply_options(self, options: Options, *, is_new_source: bool) -> None:
        local = ColumnTrust(self.store, options, is_new_source).resolve_directories()
        self.store = self.store.replace_record(local=local)

    @cached_property
    def access(self) -> PathAccess:
        return PathAccess(self.store.record.local)

    def get_current_stamp(self, row: RowStatus) -> str | None:
        return self.access.read_quick_stamp(row.source)

    def remove_deleted_files(self, worklist: Worklist, summary: Summary) -> None:
        local, new_mounts = self.store.record.local, self.access.find_mounts()
        mounts = sorted(new_mounts.union(local.mounts))
        self.store = self.store.replace_record(local=replace(local, mounts=mounts))
        save_local_settings(self.store)
        # If no file was found, any missing directory may be the mount point of them all.
        tops = self.access.trusted_paths if new_mounts else set()
        tops = tops | {mount for mount in mounts if any(is_inside(mount, top) for top in tops)}
        for rows in worklist.iter_unreachable():
            deleted = [
                (row.key, row.source, Failed(SOFT_DELETED_REASON))
                for row in rows
                if isinstance(file := self.access.resolve_file(row.source), File)
                and is_missing(file.path)
                and is_deleted(file.path, tops)
            ]
            if deleted:
                create_optional_table(self.store, PENDING)
                write_outcomes(self.store, deleted)
            summary.missing -= len(deleted)
            summary.removed += len(deleted)
            summary.kept += len(deleted)

    def format_source(self, options: Options) -> str:
        base = self.access.base
        return super().format_source(options) + (f", from {base}" if base else "")

    def get_missing_settings_hint(self) -> str | None:
        column = self.store.record.source.column
        return None if self.access.base else f"--root, or --path-column {column}"


class UrlReader(Reader):
    option_names = ("iiif", "header", "header_host", "allow_host", "per_host", "contact")

    def apply_options(self, options: Options, *, is_new_source: bool) -> None:
        settings = self.store.record.settings
        if options.iiif is not None:
            settings = replace(settings, use_iiif=options.iiif)
        local = ColumnTrust(self.store, options, is_new_source).resolve_hosts()
        self.store = self.store.replace_record(settings=settings, local=local)

    def should_retry(self, row: RowStatus, options: Options) -> bool:
        return row.should_retry and not options.skip_failed_urls

    def iter_reusable(self, worklist: Worklist) -> Iterator[list[tuple[PendingRow, Indexed]]]:
        return worklist.iter_reusable()

    def iter_originals(self, worklist: Worklist) -> Iterator[tuple[PendingRow, Original]]:
        """Yield a URL once, however many rows have it."""
        return ((row, Url(str(row.source).strip())) for row in worklist.iter_pending_sources())

    def list_result_rows(self, worklist: Worklist, row: PendingRow) -> list[PendingRow]:
        return worklist.find_same_source_rows(row)

    def create_fetcher(self, headers: Headers | None = None) -> Fetcher:
        record = self.store.record
        return Fetcher(record.local, headers, use_iiif=bool(record.settings.use_iiif))

    def format_row(self, row: PendingRow) -> str:
        return redact_url(str(row.source))[:200]


class BlobReader(Reader):
    def iter_originals(self, worklist: Worklist) -> Iterator[tuple[PendingRow, Original]]:
        return (
            (row, cell if isinstance(cell, bytes) else Failed("the cell holds no blob"))
            for row, cell in worklist.iter_pending_blobs()
        )

    def create_locator(self) -> duplicates.Locator:
        # The rows of a view may show one blob several times.
        is_link = is_view(self.store.conn, self.store.table)
        return lambda image: duplicates.Source(
            image.stamp, image.serial, is_link, partial(self._read_blob, image.serial)
        )

    def _read_blob(self, serial: int) -> bytes | None:
        row = self.store.read_source(serial)
        return bytes(row[0]) if row else None

    def find_servable_original(self, cell: object, stamp: str) -> bytes | None:
        return cell if isinstance(cell, bytes) else None

    def format_row(self, row: PendingRow) -> str:
        return f"row {', '.join(map(str, row.key))}"


def _locate_file(access: FileAccess, image: duplicates.IndexedImage) -> duplicates.Source | None:
    """Return None if the file is missing, or its length shows that it has been replaced."""
    file = access.resolve_file(image.source)
    if not isinstance(file, File):
        return None
    try:
        status = file.stat_checked()
    except ColorhistError:
        return None
    if image.size.bytes not in (None, status.st_size):
        return None
    state = build_stat_stamp(status)
    # A network mount can have two device numbers, and some report no inode numbers.
    identity = state, status.st_ino or os.path.realpath(file.path)
    read_content = partial(_read_indexed_file, file.path, parse_stamp_digest(image.stamp), state)
    return duplicates.Source(state, identity, os.path.islink(file.path), read_content, file.path)


def _read_indexed_file(path: str, digest: str, state: str) -> bytes | None:
    """Return the content if it has `digest`, and the file's stamp is still `state` afterwards."""
    try:
        content = Path(path).read_bytes()
        is_unchanged = build_stat_stamp(os.stat(path)) == state
    except OSError:
        return None
    return content if is_unchanged and compute_content_digest(content) == digest else None


_READERS: dict[type[Source], type[Reader]] = {
    DirectorySource: DirectoryReader,
    PathSource: PathReader,
    UrlSource: UrlReader,
    BlobSource: BlobReader,
}


def create_reader(store: Store) -> Reader:
    """Return a reader with the local settings that `store` already has."""
    return _READERS[type(store.record.source)](store)


def load_reader(store: Store) -> Reader:
    """Return a reader with this machine's saved settings. Without them, it finds no files."""
    if store.record.source.has_files:
        # The error's message would disclose a directory of this machine.
        with suppress(ColorhistError):
            local = load_verified_settings(store.conn, store.record.settings)
            store = store.replace_record(local=local)
    return create_reader(store)
