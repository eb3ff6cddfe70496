"""The options of an ingest. Each is `name` in Python and `--name` in the command."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from ..errors import ColorhistError
from ..options import (
    IntRange,
    Option,
    collect_options,
    format_flag,
    parse_flag,
    parse_text,
    parse_values,
)
from ..store.sources import COLUMN_SOURCES, Source

MAX_THUMBNAIL_PIXELS = 2048
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+) *:[ \t]*([\t -~]*)", re.ASCII)


def _parse_path(value: object) -> str:
    """Return the absolute path. Links are resolved, except for one that is the file itself."""
    if not isinstance(value, str | os.PathLike):
        raise ValueError("a path")
    path = Path(os.path.expanduser(value))
    if value == "" or not path.exists():
        raise ColorhistError(f"{os.fspath(value)!r} does not exist")
    return str(path.resolve() if path.is_dir() else path.parent.resolve() / path.name)


def _parse_directory(value: object) -> str:
    if not os.path.isdir(path := _parse_path(value)):
        raise ColorhistError(f"{path!r} is not a folder")
    return path


def _parse_allowed_directory(value: object) -> str:
    """The empty string clears the saved list."""
    return "" if value == "" else _parse_directory(value)


def _read_file(value: object) -> bytes:
    return value if isinstance(value, bytes) else Path(_parse_path(value)).read_bytes()


def _parse_header(value: object) -> tuple[str, str]:
    if not (header := isinstance(value, str) and _HEADER.fullmatch(value.strip())):
        # The message omits the value, which may be a password.
        raise ColorhistError("write it as 'Name: value', in ASCII")
    return header[1], header[2]


_Text = partial(Option, parse_text)
_Texts = partial(Option, parse_text, is_repeatable=True)
_Flag = partial(Option, parse_flag, "")
_Count = partial(Option, IntRange(0), "INTEGER")
_Positive = partial(Option, IntRange(1), "INTEGER")
_Pixels = partial(Option, IntRange(0, MAX_THUMBNAIL_PIXELS), "INTEGER")
_Directories = partial(Option, _parse_allowed_directory, "DIR", is_repeatable=True)


@dataclass(frozen=True)
class Options:
    """Parsed options, whose paths are absolute. Create them with `from_keywords`."""

    # These are saved as settings. None or an empty tuple keeps the table's saved value.
    paths: Annotated[tuple[str, ...], Option(_parse_path, "PATH", "", is_repeatable=True)] = ()
    blob_column: Annotated[str | None, _Text("COLUMN", "The column that holds the images.")] = None
    path_column: Annotated[str | None, _Text("COLUMN", "The column that holds their paths.")] = None
    url_column: Annotated[str | None, _Text("COLUMN", "The column that holds their URLs.")] = None
    key: Annotated[tuple[str, ...], _Texts("COLUMN", "The key, if there is no primary key.")] = ()
    parent: Annotated[
        str | None, _Text("TABLE", "The table whose rows the images show, or its foreign key.")
    ] = None
    color_column: Annotated[
        str | None, _Text("COLUMN", "Your own colour label, which wins where it is not empty.")
    ] = None
    color_book: Annotated[
        str | None, _Text("NAME", "The colour book whose names color_name uses.")
    ] = None
    root: Annotated[str | None, Option(_parse_directory, "PATH", "Where paths start.")] = None
    exclude: Annotated[tuple[str, ...], _Texts("GLOB", "Files and folders to leave out.")] = ()
    allow_folder: Annotated[tuple[str, ...], _Directories("Read paths that lead here too.")] = ()
    iiif: Annotated[
        bool | None, _Flag("Ask IIIF servers for a 400 px rendition.", is_negatable=True)
    ] = None
    allow_host: Annotated[tuple[str, ...], _Texts("HOST", "A private host to fetch from.")] = ()
    per_host: Annotated[int | None, _Positive("Requests at once to one host.  [default: 2]")] = None
    contact: Annotated[
        str | None, _Text("TEXT", "Your email address or URL, for the User-Agent.")
    ] = None
    hist: Annotated[tuple[str, ...], _Texts("SPEC", "One more histogram: lab:2x16x16.")] = ()
    grid: Annotated[str | None, _Text("MxN", "The grid of blocks.  [default: 8x8]")] = None
    assume_profile: Annotated[
        bytes | None, Option(_read_file, "PATH", "ICC profile of untagged images.")
    ] = None
    thumbnail_size: Annotated[int | None, _Pixels("Pixels, or 0 for none.  [default: 256]")] = None

    # These apply to one run.
    header: Annotated[
        tuple[tuple[str, str], ...],
        Option(_parse_header, "'K: V'", "An HTTP header, for this run.", is_repeatable=True),
    ] = ()
    header_host: Annotated[tuple[str, ...], _Texts("HOST", "The host that gets --header.")] = ()
    limit: Annotated[int | None, _Count("Stop after this many images.")] = None
    retry_failed: Annotated[bool, _Flag("Try every failed image again.")] = False
    recompute: Annotated[bool, _Flag("Index every image again. Corrections are kept.")] = False
    restore: Annotated[
        tuple[str, ...], _Texts("PATH_OR_GLOB", "Add files again whose rows you deleted.")
    ] = ()
    list_withheld: Annotated[bool, _Flag("Name the files whose rows you deleted.")] = False
    prune: Annotated[bool, _Flag("Remove the rows of files that are gone.")] = False
    watch: Annotated[bool, _Flag("Keep running, and index new rows and files.")] = False
    workers: Annotated[int | None, _Positive("Processes.  [default: one for each core]")] = None
    silent: Annotated[bool, _Flag("Print nothing but problems.")] = False
    # Set while watching, so that each write to the database does not request failed URLs again.
    skip_failed_urls: bool = False

    @staticmethod
    def from_keywords(**keywords: Any) -> Options:
        """Parse keywords such as `url_column="image", hist=["lch"]`. None means the default."""
        if isinstance(headers := keywords.get("header"), Mapping):
            keywords["header"] = [f"{name}: {value}" for name, value in headers.items()]
        values = parse_values(OPTIONS, keywords, _format_name)
        column_count = sum(f"{kind}_column" in values for kind in COLUMN_SOURCES)
        if column_count + bool(values.get("paths")) > 1:
            raise ColorhistError("give one source: folders, or one column")
        if "" in values.get("restore", ()):
            raise ColorhistError("--restore needs a path, or '*' for every withheld file")
        values["paths"] = tuple(dict.fromkeys(values.get("paths", ())))
        return Options(**values)

    @property
    def source(self) -> Source | None:
        """The source that one of the `_column` options names."""
        for kind, source_type in COLUMN_SOURCES.items():
            if (column := getattr(self, f"{kind}_column")) is not None:
                return source_type(column)
        return None


OPTIONS = collect_options(Options)


def _format_name(name: str) -> str:
    return name if name == "paths" else format_flag(name)
