"""Choose the image column and the key of a user's table."""

import io
import os
import re
import shlex
from itertools import chain

from ..errors import ColorhistError
from ..imaging.extensions import IMAGE_EXTENSIONS, get_extension
from ..imaging.formats import detect_format
from ..store.parents import list_children
from ..store.sources import BlobSource, PathSource, Source, UrlSource
from ..store.sql import Connection, get_column_types, get_primary_key
from ..store.user_table import has_blobs, read_first_values
from .files import resolve_cell

_IMAGE_WORDS = re.compile(r"image|img|photo|picture|thumb|iiif|cover|poster", re.IGNORECASE)
# Signs of a column of web pages, in its name and in its addresses.
_PAGE_WORDS = re.compile(r"page|web|link|wiki|manifest|credit|source", re.IGNORECASE)
_PAGE_URL = re.compile(
    r"(\.html?|/manifest(\.json)?)($|\?)|/wiki/(?!Special:FilePath)", re.IGNORECASE
)


def resolve_column(conn: Connection, table: str, name: str) -> str:
    columns = get_column_types(conn, table)
    for column in (name, *columns):
        if column in columns and column.lower() == name.lower():
            return column
    raise ColorhistError(f"{table!r} has no column {name!r}: it has {', '.join(columns)}")


def detect_source(conn: Connection, table: str, bases: list[str]) -> Source:
    """Return the one column that holds images. Relative paths are resolved against `bases`."""
    certain, possible = _detect_sources(conn, table, bases)
    if len(certain) == 1:
        return certain[0]
    for child in [] if certain else list_children(conn, table):
        if sources := list(chain(*_detect_sources(conn, child, bases))):
            arguments = shlex.join(
                ["--table", child, f"--{sources[0].kind}-column", sources[0].column]
            )
            raise ColorhistError(f"the images of {table!r} are in {child!r}: give {arguments}")
    choices = [
        f"--{source.kind}-column {shlex.quote(source.column)}" for source in certain + possible
    ]
    if choices:
        raise ColorhistError(f"say where the images of {table!r} are: {' or '.join(choices)}")
    raise ColorhistError(
        f"no column of {table!r} looks like images: give --blob-column, --path-column or "
        f"--url-column, with one of {', '.join(get_column_types(conn, table))}"
    )


def choose_key(
    conn: Connection, table: str, source: Source, requested: tuple[str, ...]
) -> tuple[str, ...]:
    """Return `requested`, else the primary key, else the path or URL. Blobs may have no key."""
    declared = get_primary_key(conn, table)
    key = requested or declared or (() if source.is_inline else (source.column,))
    for name in key:
        if has_blobs(conn, table, name):
            raise ColorhistError(
                f"the key column {name!r} holds blobs, which JSON and URLs cannot carry: "
                "name a column of text or integers with --key"
            )
    if declared and key != declared and not any(has_blobs(conn, table, c) for c in declared):
        raise ColorhistError(
            f"{table!r} has the primary key {', '.join(declared)}: --key is for tables without one"
        )
    return key


def find_base(cells: list[object], bases: list[str]) -> str | None:
    """Return the first of `bases` below which one of `cells` is a file."""
    return next((b for b in bases if any(os.path.isfile(resolve_cell(b, c)) for c in cells)), None)


def _detect_sources(
    conn: Connection, table: str, bases: list[str]
) -> tuple[list[Source], list[Source]]:
    """Return the columns that certainly hold images, and those that may."""
    certain: list[Source] = []
    possible: list[Source] = []
    for column in get_column_types(conn, table):
        if guess := _classify_column(column, read_first_values(conn, table, column), bases):
            source_type, is_certain = guess
            (certain if is_certain else possible).append(source_type(column))
    if any(source.is_inline for source in certain):
        # A path as the key, as from `sqlite-utils insert-files`, only names the blob.
        certain = [
            s for s in certain if not s.has_files or (s.column,) != get_primary_key(conn, table)
        ]
    return certain, possible


def _classify_column(
    column: str, values: list[object], bases: list[str]
) -> tuple[type[Source], bool] | None:
    """Return the source type of `column`, and whether that is certain."""

    def is_majority(matches: list[object] | list[str]) -> bool:
        return 2 * len(matches) >= len(values) > 0

    if any(isinstance(value, bytes) and _is_image(value) for value in values):
        return BlobSource, True
    texts = [value.strip() for value in values if isinstance(value, str)]
    urls = [text for text in texts if text.lower().startswith(("http://", "https://"))]
    file_names = [
        text for text in texts if get_extension(text.partition("?")[0]) in IMAGE_EXTENSIONS
    ]
    if is_majority(urls):
        if is_majority([url for url in urls if _PAGE_URL.search(url)]):
            return None
        if is_majority(file_names) or is_majority([url for url in urls if "iiif" in url.lower()]):
            return UrlSource, True
        if _IMAGE_WORDS.search(column):
            return UrlSource, not _PAGE_WORDS.search(column)
        is_page = _PAGE_WORDS.search(column) or not is_majority(
            [u for u in urls if _IMAGE_WORDS.search(u)]
        )
        return None if is_page else (UrlSource, False)
    if is_majority(file_names):
        return PathSource, find_base(list(file_names), bases) is not None
    return None


def _is_image(start: bytes) -> bool:
    try:
        return bool(detect_format(io.BytesIO(start)))
    except ColorhistError:
        return False
