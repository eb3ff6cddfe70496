"""Map the cells of a table of files to absolute paths, and find directories that have moved.

A cell is relative to the table's root, or starts with a prefix that stands for a directory outside
the root. Only this machine's settings map the root and the prefixes to directories.
"""

import os
import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import count

from ..errors import ColorhistError
from ..store.listing import FileRow, Listing, Move
from ..store.record import LocalSettings
from ..store.store import Store
from .files import (
    escape_path,
    is_empty_directory,
    is_inside,
    is_missing,
    iter_ancestors,
    matches_stamp,
    resolve_cell,
)
from .options import Options
from .walk import is_ignored_directory

# The prefix of the root.
ROOT = ""
# The prefix for the directory of individually named files, whose own name the user did not give.
_FILES_PREFIX = "files"
_SAMPLE_SIZE = 40


@dataclass(frozen=True)
class Roots:
    # The directory of each prefix, or None if this machine does not know it.
    directories: Mapping[str, str | None]

    def split_prefix(self, cell: str) -> tuple[str, str]:
        first, _, rest = cell.partition("/")
        return (first, rest) if first and first in self.directories else (ROOT, cell)

    def to_path(self, cell: str) -> str | None:
        prefix, rest = self.split_prefix(cell)
        directory = self.directories.get(prefix)
        return directory and os.path.normpath(resolve_cell(directory, rest))

    def to_paths(self, cells: Iterable[str]) -> list[str]:
        return list(filter(None, map(self.to_path, cells)))

    def to_cell(self, path: str) -> str:
        """A `path` that is outside every directory is returned unchanged."""
        for prefix, start in self._search_order:
            if (path + os.sep).startswith(start):
                rest = escape_path(path[len(start) :]).replace(os.sep, "/")
                return f"{prefix}/{rest}" if prefix and rest else prefix or rest
        return path

    @cached_property
    def _search_order(self) -> list[tuple[str, str]]:
        """The root first, then the innermost directory, since one may contain another."""
        known = [(key, os.path.join(path, "")) for key, path in self.directories.items() if path]
        return sorted(known, key=lambda item: (item[0] != ROOT, -len(item[1])))


class RootResolver:
    """Merges the saved directories of `store` with `options.paths` and `options.root`."""

    def __init__(self, store: Store, options: Options) -> None:
        self._store, self._options = store, options
        self._local = local = store.record.local
        saved = dict.fromkeys([*store.record.settings.directory_prefixes, ROOT]) | dict(local.roots)
        # The roots of the cells as they are stored, and as they are to be stored.
        self._old = self._relocate_roots(Roots(saved))
        named_directories = [path for path in options.paths if os.path.isdir(path)]
        named_files = [path for path in options.paths if not os.path.isdir(path)]
        self._directories = _remove_nested(
            self._old.to_paths(local.directories) + named_directories
        )
        self._files = list(dict.fromkeys(self._old.to_paths(local.files) + named_files))
        self._renamed_prefixes: dict[str, str] = {}
        self._new = self._assign_prefixes(self._files)

    def build_settings(self) -> LocalSettings:
        return self._local.replace_source_settings(
            roots=dict(self._new.directories),
            directories=list(map(self._new.to_cell, self._directories)),
            files=list(map(self._new.to_cell, self._files)),
            mounts=list(map(self._new.to_cell, self._old.to_paths(self._local.mounts))),
            withdrawn=self._local.withdrawn,
        )

    def find_moves(self) -> dict[int, Move]:
        """Return the new cell of each row whose prefix changes, although its file has not moved."""
        if self._old.directories.items() <= self._new.directories.items():
            return {}
        return self._convert_rows()

    def _convert_rows(self) -> dict[int, Move]:
        cells = ((row, self._convert_cell(row.path)) for row in self._rows)
        return {row.id: Move(cell) for row, cell in cells if cell != row.path}

    def _convert_cell(self, cell: str) -> str:
        if path := self._old.to_path(cell):
            return new_cell if (new_cell := self._new.to_cell(path)) != path else cell
        prefix, rest = self._old.split_prefix(cell)
        return posixpath.join(self._renamed_prefixes.get(prefix, prefix), rest)

    @cached_property
    def _rows(self) -> list[FileRow]:
        """Read only if the directories have changed."""
        return list(Listing(self._store).iter_rows())

    def _relocate_roots(self, roots: Roots) -> Roots:
        """Apply `--root`, and let a named directory replace a missing one whose files it has."""
        directories, root = dict(roots.directories), self._options.root
        if root and root != (old_root := directories[ROOT]):
            rows = self._list_relative_rows(roots, ROOT)
            has_files = any(os.path.isfile(resolve_cell(root, row.path)) for row in rows)
            if has_files or (not rows and (old_root is None or is_missing(old_root))):
                directories[ROOT] = root
            elif rows and (old_root is None or not self._options.paths):
                raise ColorhistError(f"the table's files are not below {root}: is that the root?")
        for named in dict.fromkeys(map(_get_directory, self._options.paths)):
            if directories[ROOT] is None and not self._rows:
                directories[ROOT] = named
            # A case-insensitive file system has several spellings for one directory.
            directories |= {
                prefix: named
                for prefix, path in directories.items()
                if path and os.path.isdir(path) and os.path.samefile(path, named)
            }
            saved = Roots(directories).to_paths(self._local.directories)
            if not any(is_inside(named, directory) for directory in saved):
                directories |= self._find_moved_root(Roots(directories), named)
        return Roots(directories)

    def _find_moved_root(self, roots: Roots, named: str) -> dict[str, str]:
        """Return `{prefix: directory}` if a missing root's files are at `named` or an ancestor."""
        rows = {
            prefix: self._list_relative_rows(roots, prefix)
            for prefix, path in roots.directories.items()
            if path is None or is_empty_directory(path)
        }
        for directory in iter_ancestors(named):
            if directory in roots.directories.values():
                break
            for prefix in sorted(rows, key=lambda prefix: -len(rows[prefix])):
                sample = rows[prefix][:: len(rows[prefix]) // _SAMPLE_SIZE + 1]
                match_count = sum(
                    matches_stamp(resolve_cell(directory, row.path), row.stamp, row.bytes)
                    for row in sample
                )
                # An unplugged drive must not be mistaken for another that shares one file with it.
                if match_count > (len(sample) / 2 if roots.directories[prefix] else 0):
                    return {prefix: directory}
        return {}

    def _list_relative_rows(self, roots: Roots, prefix: str) -> list[FileRow]:
        """Return the rows that have `prefix`, with it removed from their paths."""
        parts = ((row, *roots.split_prefix(row.path)) for row in self._rows)
        return [
            row._replace(path=rest)
            for row, first, rest in parts
            if first == prefix and not row.is_soft_deleted and not os.path.isabs(rest)
        ]

    def _assign_prefixes(self, files: list[str]) -> Roots:
        """Give each directory outside the root a prefix that is not a name inside the root."""
        root = self._options.root or self._old.directories[ROOT]
        directories = {ROOT: root}
        candidates = [
            *((prefix, path, True) for prefix, path in self._old.directories.items() if prefix),
            *(
                (escape_path(os.path.basename(path)) or _FILES_PREFIX, path, False)
                for path in self._directories
            ),
            *((_FILES_PREFIX, os.path.dirname(path), False) for path in sorted(files)),
        ]
        for name, path, is_in_use in candidates:
            # A directory of named files covers no other, or cells would disclose the names between.
            assigned = directories.values()
            parents = [root] if is_in_use else [root, *set(self._directories) & set(assigned)]
            if path and (path in assigned or any(p and is_inside(path, p) for p in parents)):
                continue
            for number in count(1):
                prefix = name if number == 1 else f"{name}~{number}"
                is_free = (is_in_use and number == 1) or prefix not in self._used_prefixes
                is_in_root = root and os.path.lexists(resolve_cell(root, prefix))
                if is_free and prefix not in directories and not is_in_root:
                    break
            directories[prefix] = path
            if is_in_use:
                self._renamed_prefixes[name] = prefix
        return Roots(directories)

    @cached_property
    def _used_prefixes(self) -> set[str]:
        return {row.path.partition("/")[0] for row in self._rows} | self._old.directories.keys()


def _get_directory(path: str) -> str:
    return path if os.path.isdir(path) else os.path.dirname(path)


def _remove_nested(directories: list[str]) -> list[str]:
    """Remove duplicates, and those that the walk of another reaches. It skips hidden ones."""
    distinct = dict.fromkeys(directories)

    def is_reached(path: str) -> bool:
        parent = os.path.dirname(path)
        is_entered = parent != path and not is_ignored_directory(path)
        return is_entered and (parent in distinct or is_reached(parent))

    return [directory for directory in distinct if not is_reached(directory)]
