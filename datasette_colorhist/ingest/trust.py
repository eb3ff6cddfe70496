"""Decide which directories or hosts a column of a user's table may be read from.

Others may be able to add rows, and thumbnails get published. So trust goes to the locations that
the column had when the user first named it, and to those that the user allows later.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from ..errors import ColorhistError
from ..imaging.extensions import IMAGE_EXTENSIONS, get_extension
from ..store.local import get_database_path
from ..store.record import LocalSettings
from ..store.sql import Connection, fetch_rows, has_table
from ..store.store import Store
from ..store.user_table import iter_distinct_values, read_first_values
from .detect_columns import find_base
from .fetch import merge_url_settings
from .files import is_inside, iter_ancestors, resolve_cell
from .options import Options

MAX_SAMPLED_PATHS = 10_000
_BASE_SAMPLE_SIZE = 100


@dataclass(frozen=True)
class ColumnTrust:
    """Computes new local settings from `store.record.local` and `options`."""

    store: Store
    options: Options
    # True if no earlier run indexed this column.
    is_new_source: bool = False

    @property
    def is_named_by_user(self) -> bool:
        """True if the user, and not only the database, says that the column is to be read."""
        has_root = self.options.root and self.store.record.source.has_files
        return bool(self.is_new_source or self.options.source or has_root)

    def resolve_hosts(self) -> LocalSettings:
        return merge_url_settings(
            self.store.record.local,
            self.iter_initial_cells() if self.is_named_by_user else None,
            allow_host=self.options.allow_host,
            per_host=self.options.per_host,
            contact=self.options.contact,
        )

    def resolve_directories(self) -> LocalSettings:
        local, options = self.store.record.local, self.options
        saved = [] if "" in options.allow_folder else local.allowed_directories
        allowed = sorted({*saved, *options.allow_folder} - {""})
        settings = local.replace_source_settings(allowed_directories=allowed, mounts=local.mounts)
        if root := options.root or local.root:
            if root != local.root and self.read_indexed_cells(1):
                self._check_root(root)
            return replace(settings, root=root)
        if local.base is None and not self.is_named_by_user:
            return settings
        base, directories = self.detect_base(), local.initial_directories
        if directories is None:
            directories = _find_image_directories(base, self.iter_initial_cells())
        return replace(settings, base=base, initial_directories=directories)

    def detect_base(self) -> str:
        """Return the directory at which relative paths start."""
        bases = list_bases(self.store.conn, self.store.record.local.base)
        # Rows that anybody may have added since the first ingest must not decide this.
        cells = [cell for cell, _ in self.read_indexed_cells(_BASE_SAMPLE_SIZE)]
        return find_base(cells or self._read_first_cells(_BASE_SAMPLE_SIZE), bases) or bases[0]

    def iter_initial_cells(self) -> Iterator[object]:
        """Yield the indexed paths or URLs, or all of the column's if none is indexed."""
        store = self.store
        if indexed := self.read_indexed_cells():
            yield from (cell for cell, _ in indexed)
        else:
            yield from iter_distinct_values(store.conn, store.table, store.record.source.column)

    def read_indexed_cells(self, limit: int = -1) -> list[tuple[object, str]]:
        """Return the path or URL, and the stamp, of rows that have descriptors."""
        conn, table = self.store.conn, self.store.record.descriptor_table
        sql = t"select _source, coalesce(_stamp, '') from {table:table} limit {limit}"
        return fetch_rows(conn, sql) if not self.is_new_source and has_table(conn, table) else []

    def _read_first_cells(self, limit: int) -> list[object]:
        store = self.store
        return read_first_values(store.conn, store.table, store.record.source.column, limit)

    def _check_root(self, root: str) -> None:
        """Raise unless a path leads to a file below `root`. Relative paths decide, if any exist."""
        cells = [str(cell) for cell in self._read_first_cells(MAX_SAMPLED_PATHS)]
        relative = [cell for cell in cells if not os.path.isabs(cell)]
        paths = (resolve_cell(root, cell) for cell in relative or cells)
        if cells and not any(
            os.path.isfile(path) and (relative or is_inside(os.path.realpath(path), root))
            for path in paths
        ):
            raise ColorhistError(f"the table's files are not below {root}: is that the root?")


def list_bases(conn: Connection, saved_base: str | None = None) -> list[str]:
    """Return the directories at which relative paths may start, in order of preference."""
    database_directory = os.path.dirname(get_database_path(conn))
    return list(filter(None, [saved_base, os.getcwd(), database_directory]))


def _find_image_directories(base: str, cells: Iterable[object]) -> list[str]:
    """Return the outermost real directories of `cells`. A cell such as `n/a` has none."""
    paths = (path for cell in cells if "\0" not in (path := resolve_cell(base, cell)))
    images = (
        path for path in paths if get_extension(path) in IMAGE_EXTENSIONS or os.path.isfile(path)
    )
    return select_outermost(base, {os.path.dirname(os.path.realpath(path)) for path in images})


def select_outermost(base: str, directories: set[str]) -> list[str]:
    """Omit nested directories. Those inside `base` become relative, so that they move with it."""
    start = os.path.realpath(base)
    return sorted(
        os.path.relpath(path, start) if is_inside(path, start) else path
        for path in directories
        if len(directories.intersection(iter_ancestors(path))) == 1
    )
