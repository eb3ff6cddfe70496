"""Find the image files below directories."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch

from ..errors import ColorhistError
from ..imaging.extensions import (
    IGNORED_EXTENSIONS,
    IMAGE_EXTENSIONS,
    UNREADABLE_EXTENSIONS,
    get_extension,
)
from ..imaging.formats import UnsupportedFormatError, detect_format
from .files import is_inside

_IGNORED_DIRECTORIES = frozenset(
    {"@eadir", "@recycle", "#recycle", "#snapshot", "$recycle.bin", "__macosx", "lost+found"}
    | {"system volume information"}
)
_LIGHTROOM_PREVIEWS = ".lrdata"
# Apple Photos, iPhoto and Aperture keep several renditions of each photo beside its original.
_PHOTO_LIBRARIES = (
    ".photoslibrary",
    ".photolibrary",
    ".migratedphotolibrary",
    ".aplibrary",
    "iphoto library",
)
_ORIGINAL_DIRECTORIES = ("originals", "masters")


def is_ignored_directory(path: str) -> bool:
    parent, name = os.path.split(path.lower())
    if parent.endswith(_PHOTO_LIBRARIES):
        return name not in _ORIGINAL_DIRECTORIES
    return (
        name.startswith(".") or name in _IGNORED_DIRECTORIES or name.endswith(_LIGHTROOM_PREVIEWS)
    )


@dataclass
class DirectoryWalker:
    to_cell: Callable[[str], str]
    excludes: Sequence[str]
    # Whether a cell has a row, which saves opening a file that has an unknown extension.
    has_row: Callable[[str], bool]
    unreadable_kinds: Counter[str] = field(default_factory=Counter)
    # The requested directories that contain images.
    tops_with_images: list[str] = field(default_factory=list)
    # Directories that could not be listed, and why.
    unlisted: dict[str, str] = field(default_factory=dict)
    # Mount points and broken links, both of which can hide files.
    mounts: list[str] = field(default_factory=list)
    broken_links: list[str] = field(default_factory=list)

    def iter_images(self, tops: Sequence[str], *, forced_file: str | None) -> Iterator[str]:
        """Yield the images at or below `tops`, and `forced_file` even if it is not an image."""
        for top in tops:
            if os.path.isfile(top):
                # Named files are filtered too, since a shell's `*` also names sidecars and videos.
                directory, name = os.path.split(top)
                is_skipped = name.startswith(".") or self.is_excluded(top, directory)
                is_accepted = top == forced_file or self.has_row(self.to_cell(top))
                if is_accepted or (not is_skipped and self._is_image(top)):
                    yield top
                continue
            has_images = False
            for path in self._iter_files(top):
                if self._is_image(path):
                    has_images = True
                    yield path
            if has_images:
                self.tops_with_images.append(top)
            else:
                self.unlisted.setdefault(top, "it holds no images")

    def is_excluded(self, path: str, top: str) -> bool:
        """Return True if a pattern matches the name, the cell, or the path from `top` or `/`."""
        if not self.excludes:
            return False
        names = os.path.basename(path), self.to_cell(path), path[len(top) + 1 :], path
        return any(fnmatch(name, glob.rstrip("/")) for glob in self.excludes for name in names)

    def _iter_files(self, top: str) -> Iterator[str]:
        real_top = os.path.realpath(top)
        followed = [real_top]
        # Each directory comes with its parent's device.
        directories: list[tuple[str, int | None]] = [(top, None)]
        while directories:
            directory, parent_device = directories.pop()
            children = []
            try:
                device = os.stat(directory).st_dev
                if parent_device not in (None, device):
                    self.mounts.append(directory)
                with os.scandir(directory) as entries:
                    for entry in entries:
                        if entry.name.startswith(".") or self.is_excluded(entry.path, top):
                            continue
                        if entry.is_symlink() and not os.path.exists(entry.path):
                            self.broken_links.append(entry.path)
                        elif entry.is_file():
                            yield entry.path
                        elif entry.is_dir() and not is_ignored_directory(entry.path):
                            children.append(entry.path)
            except OSError as error:
                self.unlisted[directory] = str(error.strerror).lower()
            # Sorted, so that of two links to one directory the same one wins in every run.
            entered = [path for path in sorted(children) if _should_enter(path, real_top, followed)]
            directories += [(path, device) for path in reversed(entered)]

    def _is_image(self, path: str) -> bool:
        extension = get_extension(os.path.basename(path))
        if extension in IMAGE_EXTENSIONS:
            return True
        if extension in IGNORED_EXTENSIONS:
            return False
        if self.has_row(self.to_cell(path)):
            return True
        kind = UNREADABLE_EXTENSIONS.get(extension)
        try:
            with open(path, "rb") as file:
                return bool(detect_format(file))
        except UnsupportedFormatError as error:
            kind = error.kind
        except ColorhistError, OSError:
            pass
        if kind:
            self.unreadable_kinds[kind] += 1
        return False


def _should_enter(directory: str, real_top: str, followed: list[str]) -> bool:
    """Follow a link only to an unvisited directory that does not contain `real_top`."""
    if not os.path.islink(directory):
        return len(followed) == 1 or os.path.realpath(directory) not in followed
    target = os.path.realpath(directory)
    if is_inside(real_top, target) or any(is_inside(target, visited) for visited in followed):
        return False
    followed.append(target)
    return True
