"""Resolve a row's cell to a file, if the local settings allow reading it.

A row is never sufficient reason to open a file, since others may be able to add rows.
"""

import os
from collections.abc import Callable
from typing import Protocol

from ..imaging.extensions import IMAGE_EXTENSIONS, get_extension
from ..store.record import LocalSettings
from ..store.writing import Failed
from .files import File, build_quick_stamp, is_inside, iter_ancestors, resolve_cell
from .roots import Roots


class FileAccess(Protocol):
    # The directories and files that may be read.
    trusted_paths: set[str]

    def resolve_file(self, cell: object) -> File | Failed: ...


class DirectoryAccess:
    """For a table of files. During a run, `is_scanned` says whether the scan reached a path."""

    def __init__(
        self, local: LocalSettings, is_scanned: Callable[[object], bool] | None = None
    ) -> None:
        self._is_scanned = is_scanned
        self._roots = Roots(local.roots)
        self.listed_paths = self._roots.to_paths([*local.directories, *local.files])
        self.trusted_paths = set(self.listed_paths)

    def resolve_file(self, cell: object) -> File | Failed:
        path = self._roots.to_path(str(cell))
        if path and (
            self._is_scanned(cell) if self._is_scanned else _find_ancestor(path, self.trusted_paths)
        ):
            return File(path)
        is_outside = bool(path and not _find_ancestor(path, self.trusted_paths))
        reason = "no such image in the table's folders: give ingest its folder"
        return Failed(reason, retry=True, is_refused=is_outside and os.path.isfile(path or ""))


class PathAccess:
    """For a user's column of paths."""

    def __init__(self, local: LocalSettings) -> None:
        self._root = local.root
        self.base = local.root or local.base
        # The others were real paths when they were saved, and must follow no link created since.
        real_base = os.path.realpath(self.base or "")
        directories = ["."] if local.root else local.initial_directories or []
        self.trusted_paths = {os.path.normpath(os.path.join(real_base, d)) for d in directories}
        self.trusted_paths.update(local.allowed_directories)
        # A file that `read_quick_stamp` has found on each device.
        self._paths_by_device: dict[int, str] = {}

    def resolve_file(self, cell: object) -> File | Failed:
        if self.base is None:
            return Failed("this machine does not know the table's folder: give --root", retry=True)
        path = resolve_cell(self.base, cell)
        if "\0" in path:
            return Failed("file not found")
        if directory := _find_ancestor(os.path.realpath(path), self.trusted_paths):
            return File(path, directory)
        reason = "the path leads outside the table's folders: --allow-folder DIR admits another"
        is_image = get_extension(path) in IMAGE_EXTENSIONS or os.path.isfile(path)
        return Failed(reason, retry=True, is_refused=is_image)

    def read_quick_stamp(self, cell: object) -> str | None:
        """Return None if the file is unreachable."""
        if self.base is None:
            return None
        path = resolve_cell(self.base, cell)
        try:
            status = os.stat(path)
        except OSError, ValueError:
            return None
        self._paths_by_device.setdefault(status.st_dev, path)
        stamp = build_quick_stamp(status)
        # A file that a narrower root excludes must not count as unchanged.
        is_outside = self._root and not is_inside(os.path.normpath(path), self._root)
        return "outside" if is_outside and isinstance(self.resolve_file(cell), Failed) else stamp

    def find_mounts(self) -> set[str]:
        """Return the mount points of the files that `read_quick_stamp` has found."""
        paths = map(os.path.realpath, self._paths_by_device.values())
        return {next(filter(os.path.ismount, iter_ancestors(path)), path) for path in paths}


def _find_ancestor(path: str, directories: set[str]) -> str | None:
    return next((ancestor for ancestor in iter_ancestors(path) if ancestor in directories), None)
