"""Convert between paths and cells, and detect changed files.

A file's stamp is `size:mtime_ns:ctime_ns:digest`.
"""

import hashlib
import os
import re
import stat
from collections.abc import Container, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from unicodedata import normalize

from zlib_ng.zlib_ng import crc32

from ..errors import UnreachableError
from ..store.side_rows import parse_stamp_digest

_ESCAPED_BYTE = re.compile(r"\\x([89a-f][0-9a-f])")
_CHUNK_BYTES = 2**16
_EPOCH = datetime.fromtimestamp(0, UTC)


def escape_path(path: str) -> str:
    r"""Return `path` as valid text, with `\xe9` for a byte that is not UTF-8."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")


def resolve_cell(base: str, cell: object) -> str:
    """Return the path of `cell`, relative to `base`.

    To find the file, this may undo `escape_path`, strip spaces or normalize accents.
    """
    text = os.fsdecode(cell) if isinstance(cell, bytes) else str(cell)
    path = os.path.join(base, text)
    if (text.isascii() and "\\x" not in text and text == text.strip()) or os.path.lexists(path):
        return path
    restored = _ESCAPED_BYTE.sub(lambda byte: chr(0xDC00 + int(byte[1], 16)), text)
    stripped = restored.strip()
    spellings = restored, stripped, normalize("NFC", stripped), normalize("NFD", stripped)
    paths = [os.path.join(base, spelling) for spelling in spellings]
    return next(filter(os.path.lexists, paths), paths[0])


def is_inside(path: str, directory: str) -> bool:
    """Both must be normalized and absolute. A directory is inside itself."""
    return path == directory or path.startswith(os.path.join(directory, ""))


def iter_ancestors(path: str) -> Iterator[str]:
    """Yield `path`, and then each directory above it."""
    yield path
    while path != (path := os.path.dirname(path)):
        yield path


def is_missing(path: str) -> bool:
    """Return True if `path` certainly does not exist, and False if it is only unreachable."""
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def is_empty_directory(directory: str) -> bool:
    """Return True if it is empty or missing, like the mount point of an ejected drive."""
    try:
        with os.scandir(directory) as entries:
            return next(entries, None) is None
    except OSError:
        return True


def is_deleted(path: str, tops: Container[str]) -> bool:
    """Return True if the missing file `path` cannot be on a drive that is unplugged.

    Its own directory must have other entries, or else the nearest of `tops` above it must. Those
    are real paths: the indexed directories, and the mount points below them.
    """
    parent = os.path.dirname(os.path.realpath(path))
    top = next((ancestor for ancestor in iter_ancestors(parent) if ancestor in tops), parent)
    return _has_visible_entries(parent) or _has_visible_entries(top)


def _has_visible_entries(directory: str) -> bool:
    try:
        with os.scandir(directory) as entries:
            return any(not entry.name.startswith(".") for entry in entries)
    except OSError:
        return False


def matches_stamp(path: str, stamp: str, size: int | None) -> bool:
    """Return True if the file has the size and digest in `stamp`, or `size` if that is empty."""
    try:
        status = File(path).stat_checked()
        if not stamp:
            return status.st_size == size
        return stamp.startswith(f"{status.st_size}:") and compute_file_digest(
            path
        ) == parse_stamp_digest(stamp)
    except OSError, UnreachableError:
        return False


def build_quick_stamp(status: os.stat_result) -> str:
    """Return the stamp's size and mtime, which suffice to show that a file is unchanged."""
    return f"{status.st_size}:{status.st_mtime_ns}:"


def build_stat_stamp(status: os.stat_result) -> str:
    """Return the stamp without its digest. Renaming the file changes it."""
    return f"{build_quick_stamp(status)}{status.st_ctime_ns}:"


def compute_content_digest(content: bytes) -> str:
    """Return the digest that a file with `content` has."""
    return f"{hashlib.sha256(content[:_CHUNK_BYTES]).hexdigest()[:12]}{crc32(content):08x}"


def compute_file_digest(path: str) -> str:
    """Return a hash of the first chunk and a CRC of the file. A full hash slows ingest by 5%."""
    with open(path, "rb") as file:
        chunk = file.read(_CHUNK_BYTES)
        start, checksum = hashlib.sha256(chunk).hexdigest()[:12], crc32(chunk)
        while chunk := file.read(_CHUNK_BYTES):
            checksum = crc32(chunk, checksum)
    return f"{start}{checksum:08x}"


def build_file_metadata(status: os.stat_result) -> dict[str, str | int | None]:
    try:
        modified = (_EPOCH + timedelta(seconds=int(status.st_mtime))).isoformat()
    except OverflowError:
        modified = None
    return {"bytes": status.st_size, "modified": modified}


@dataclass(frozen=True)
class File:
    path: str
    # A real directory that the path may not leave, even through a symbolic link.
    root: str | None = None

    def stat_checked(self) -> os.stat_result:
        """Stat the file. Raise `UnreachableError` unless it is a regular file below `root`."""
        try:
            if self.root and not is_inside(os.path.realpath(self.path), self.root):
                raise UnreachableError("the path leads outside the table's folders")
            status = os.stat(self.path)
        except UnreachableError:
            raise
        except (FileNotFoundError, ValueError) as error:
            raise UnreachableError("file not found") from error
        except OSError as error:
            raise UnreachableError(f"the file cannot be read: {error.strerror}") from error
        if not stat.S_ISREG(status.st_mode):  # reading a pipe would never end
            raise UnreachableError("not a regular file")
        return status
