"""The Python interface, which the commands use too."""

import os
import sqlite3
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sized
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any, SupportsIndex, Unpack, overload

import sqlite_utils.utils
from markupsafe import Markup
from sqlite_utils import Database

from . import sql
from .color.books import activate_books
from .descriptors.swatches.palette import describe_subject
from .errors import ColorhistError, NotFoundError, format_value
from .imaging.decode import COMMAND_MAX_MEGAPIXELS, decode
from .imaging.sources import ImageSource
from .search.options import Options, parse_options
from .search.pipeline import search
from .search.query import (
    DEFAULT_K,
    ColorText,
    Like,
    Query,
    QueryImage,
    SearchText,
    SketchText,
    Target,
)
from .store.books import read_books, write_book
from .store.keys import key_to_json
from .store.parents import find_declared_parent
from .store.sql import NEW_FILE_PAGE_SIZE, explain_hot_journal
from .store.store import Store, list_indexed_tables
lazy from .color.book_file import MAX_BOOK_NAME_LENGTH, check_name, read_book_file
lazy from .duplicates import CopyGroup

# A search loads none of ingest.
lazy from .ingest import run, watch
lazy from .ingest.copies import update_groups
lazy from .ingest.embed import embed_table
lazy from .ingest.options import Options as IngestOptions
lazy from .ingest.report import Report, Summary

# How long to wait for another process, such as a busy Datasette, to release its lock.
BUSY_TIMEOUT_SECONDS = 60
# A notebook shows the thumbnails of this many hits.
MAX_NOTEBOOK_HITS = 100

DatabaseSource = str | os.PathLike[str] | sqlite3.Connection | Database


@dataclass(frozen=True)
class Description:
    """The colours of one image, as ingest would store them."""

    # Up to six of {"hex": "#c0392b", "share": 0.42, "name": "red"}, largest first.
    palette: list[dict[str, Any]]
    main_color: str
    color_name: str


@dataclass(frozen=True)
class ImportedBook:
    """The outcome of `Collection.import_colors`."""

    book: str
    count: int
    # The illuminant under which Lab values were read, if the file has any.
    illuminant: str | None
    # The names, of any book, that must be written after their book's, as in `Paints Red`.
    qualified_names: list[str]


@dataclass(frozen=True)
class Hit:
    """One result. `row` is the table's row without its blobs, and `thumbnail` is a JPEG."""

    rank: int
    key: Any
    score: float | None
    row: dict[str, Any]
    palette: list[dict[str, Any]]
    # The row's path or URL. None for a blob.
    source: str | None
    thumbnail: bytes | None = field(repr=False)
    # As in the JSON API: how it differs if it is a copy of the query, and what `fold_copies` hid.
    copy: dict[str, Any] | None = None
    folded: int = 0
    # Under `ingest --parent`: the `table`, `label` and `row` of the row that this image shows.
    parent: dict[str, Any] | None = None

    def _repr_html_(self) -> str:
        swatch = Markup('<i style="flex:{share};background:{hex}"></i>')
        image = Markup(
            '<img src="data:image/jpeg;base64,{}" alt="" style="height:128px;display:block">'
        )
        return Markup(
            '<figure style="display:inline-block;margin:4px;min-width:96px" title="{}">{}'
            '<div style="display:flex;height:12px">{}</div>'
            "<figcaption>{} {}</figcaption></figure>"
        ).format(
            self.source or "",
            image.format(b64encode(self.thumbnail).decode()) if self.thumbnail else "",
            Markup().join(swatch.format_map(color) for color in self.palette),
            str(self.key)[:20],
            "" if self.score is None else f"· {self.score:.2f}",
        )


class Hits(list[Hit]):
    """Results, best first. `json` is the object that the JSON API gives for the same search."""

    json: dict[str, Any]

    @overload
    def __getitem__(self, index: SupportsIndex) -> Hit: ...
    @overload
    def __getitem__(self, index: slice) -> Hits: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Hit | Hits:
        if not isinstance(index, slice):
            return super().__getitem__(index)
        part = Hits(super().__getitem__(index))
        part.json = self.json | {"results": self.json["results"][index]}
        return part

    def _repr_html_(self) -> str:
        more = (
            f"<p>and {len(self) - MAX_NOTEBOOK_HITS:,} more</p>" if self[MAX_NOTEBOOK_HITS:] else ""
        )
        return "".join(hit._repr_html_() for hit in self[:MAX_NOTEBOOK_HITS]) + more or "No matches"


def describe(image: ImageSource) -> Description:
    """The palette and colour names of a path, bytes, a Pillow image or an array."""
    subject = describe_subject(decode(image, max_megapixels=COMMAND_MAX_MEGAPIXELS).pixels)
    return Description(subject.palette, subject.tags.main_color, subject.tags.color_name)


class Collection:
    """A table of images in a SQLite database. Bad input of any kind raises `ColorhistError`.

    `database` is a path, a sqlite3 connection or a `sqlite_utils.Database`. A path is open only
    during each call. `table` may be left out if it is the only one that is indexed, or if it is to
    list a directory, as `images`.
    """

    def __init__(self, database: DatabaseSource, table: str | None = None) -> None:
        if not isinstance(database, str | os.PathLike | Database) and not hasattr(
            database, "cursor"
        ):
            raise ColorhistError(
                f"a database is a path or a connection, not {format_value(database)}"
            )
        if database == ":memory:":
            raise ColorhistError('for a database in memory, pass sqlite3.connect(":memory:")')
        self.database = database
        self.table = table

    def __repr__(self) -> str:
        return f"Collection({self.database!r}, {self.table!r})"

    def ingest(
        self, *paths: str | os.PathLike[str], report: Report | None = None, **options: Any
    ) -> Summary:
        """Index directories and files, or the table's own column, or bring the index up to date.

        The keywords are the options of the `ingest` command, as in `url_column="image", iiif=True`.
        """
        table = self.table
        if table is None and not paths:
            with connect_database(self.database) as db:
                table = find_only_table(db)
        [summary] = ingest_tables(self.database, table, report, paths=paths, **options).values()
        return summary

    def search(
        self,
        image: ImageSource | None = None,
        *,
        like: Any = None,
        unlike: Any = None,
        text: str | None = None,
        color: str | None = None,
        sketch: str | None = None,
        k: int = DEFAULT_K,
        where: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Hits:
        """The `k` best rows for one of: an image, a row, a text, colour text or a sketch.

        `text` has words and colours, as in "red dress".
        An image is a path, bytes, a Pillow image or an array (8-bit, or floats from 0 to 1).
        `like` and `unlike` take a row's key or path, or a list of them. With no query, rows are
        listed in `order`. `where` is a SQL condition on the table's columns, with its named
        `parameters`. The other keywords are a search's options, such as `method` and `has_color`.
        """
        if sum(query is not None for query in (image, like, text, color, sketch)) > 1:
            raise ColorhistError("give only one of an image, like, text, color and sketch")
        unlike = () if unlike is None else unlike
        if like is None and not (isinstance(unlike, Sized) and len(unlike) == 0):
            raise ColorhistError("unlike goes with like")
        if not all(isinstance(value, str | None) for value in (text, color, sketch, where)):
            raise ColorhistError("text, color, sketch and where must be text")
        if not isinstance(k, Integral):
            raise ColorhistError(f"k must be a whole number, not {format_value(k)}")
        if not isinstance(parameters, Mapping | None):
            raise ColorhistError('parameters are named, as in {"least": 3} for :least')
        parsed = parse_options(
            options, keywords=("like", "unlike", "text", "color", "sketch", "where")
        )
        with connect_database(self.database) as db:
            store = open_store(db, self.table)
            target: Target | None = None
            if image is not None:
                target = QueryImage.from_source(image, store.record, parsed, COMMAND_MAX_MEGAPIXELS)
            elif like is not None:
                target = Like(*(store.resolve_keys(keys) for keys in (like, unlike)))
            elif text is not None:
                target = SearchText(text)
            elif color is not None:
                target = ColorText(color)
            elif sketch is not None:
                target = SketchText(sketch)
            query = Query(target, parsed, int(k), 0, [where] if where else [], parameters or {})
            with activate_books(read_books(db.conn)):
                result = search(store, query)
            hits = Hits()
            hits.json = result.to_json()
            parent = find_declared_parent(db.conn, store.table, store.record.settings.parent)
            for entry in hits.json["results"]:
                if parent:
                    entry["parent"] = parent.describe_row(db.conn, entry["row"])
                source = entry["row"].get(store.record.source.column)
                thumbnail = store.read_thumbnail(result.hits[entry["rank"] - 1].serial)
                hits.append(Hit(**{**entry, "thumbnail": thumbnail}, source=source))
        return hits

    def embed(
        self,
        model: str | os.PathLike[str] | None = None,
        *,
        device: str | None = None,
        silent: bool = False,
    ) -> int:
        """Store a model's embedding of each thumbnail that lacks one, and return their number.

        `model` is the hub name or the directory of a SigLIP or CLIP model. It needs the extra
        `semantic`. Later ingests keep the embeddings current.
        """
        options = IngestOptions.from_keywords(silent=silent)
        with connect_database(self.database, writable=True) as db:
            name = None if model is None else os.fspath(model)
            return embed_table(db, open_store(db, self.table), name, device, options)

    def import_colors(
        self,
        file: str | os.PathLike[str],
        book: str | None = None,
        *,
        name_column: str | None = None,
        illuminant: str | None = None,
        encoding: str = "utf-8",
    ) -> ImportedBook:
        """Load a CSV of names with hex, RGB or Lab values, replacing any book of the same name.

        `book` is by default the file's name without its extension. Lab values are under D65, unless
        `illuminant` is `"D50"`. If any row is invalid, nothing changes.
        """
        if not isinstance(file, str | os.PathLike) or not isinstance(book, str | None):
            raise ColorhistError("file must be a path, and book must be text")
        path = Path(os.path.expanduser(file))  # noqa: PTH111
        contents = read_book_file(path, name_column, illuminant, encoding)
        book = check_name(path.stem if book is None else book, "book", MAX_BOOK_NAME_LENGTH)
        with connect_database(self.database, writable=True, creating=True) as db:
            write_book(db.conn, book, contents.colors)
            labels = [chip.label for chip in read_books(db.conn).chips if chip.label != chip.name]
        return ImportedBook(book, len(contents.colors), contents.illuminant, labels)

    def duplicates(
        self, *, keep: Any = (), workers: int | None = None, silent: bool = False
    ) -> list[dict[str, Any]]:
        """Find the rows that are copies of one another, store the groups, and return them.

        Each is `{"keys": [1, 2, 3], "exact": False, "differences": [[], ["smaller"], ["cropped"]],
        "redundant": [2]}`, with its leader first. Only the `redundant` rows are safe to delete.
        `keep` is a key or path, or a list of them, of rows that lead their groups from now on.
        """
        with connect_database(self.database, writable=True) as db:
            groups = find_duplicates(db, self.table, keep, workers=workers, silent=silent)
        return [group.to_json() for group in groups]


def ingest_tables(
    database: DatabaseSource, table: str | None, report: Report | None, **options: Any
) -> dict[str, Summary]:
    """As `Collection.ingest`, but with neither a table nor `paths` it runs over every table."""
    parsed = IngestOptions.from_keywords(**options)
    ingest = watch.ingest_and_watch if parsed.watch else run.ingest_tables
    with connect_database(database, writable=True, creating=bool(parsed.paths)) as db:
        return ingest(db, table, parsed, report or Report())


def find_duplicates(
    db: Database, table: str | None, keep: Any = (), **options: Any
) -> list[CopyGroup]:
    """Update and return a table's groups of copies. The rows in `keep` lead theirs from now on."""
    store = open_store(db, table)
    chosen = {key: store.find_serial(key) for key in store.resolve_keys(keep)}
    for key, serial in chosen.items():
        if serial is None:
            raise NotFoundError(
                f"keep: no indexed row has the key or path {key_to_json(key)!r:.200}"
            )
    parsed = IngestOptions.from_keywords(**options)
    serials = set(filter(None, chosen.values()))
    return update_groups(db, store.table, parsed, rehash=True, chosen=serials)


def open_store(db: Database, table: str | None) -> Store:
    """Open `table`, or the only indexed table if it is None."""
    return Store.open(db.conn, find_only_table(db) if table is None else table)


def find_only_table(db: Database) -> str:
    tables = list_indexed_tables(db.conn)
    if not tables:
        raise ColorhistError("no table is indexed yet: run `datasette colorhist ingest`")
    if len(tables) > 1:
        raise ColorhistError(f"choose a table (--table in a command): {', '.join(tables)}")
    return tables[0]


@contextmanager
def connect_database(
    source: DatabaseSource, *, writable: bool = False, creating: bool = False
) -> Iterator[Database]:
    """Yield `source` with the SQL functions registered. SQLite errors become `ColorhistError`."""
    driver = sqlite_utils.utils.sqlite3  # type: ignore[attr-defined]
    new_path = None
    try:
        if not isinstance(source, str | os.PathLike):
            db = (
                source
                if isinstance(source, Database)
                else Database(source, recursive_triggers=False)
            )
            sql.ensure_registered(db.conn)
            yield db
            return
        path = Path(os.path.expanduser(source)).absolute()  # noqa: PTH111 (Path's fails on ~old.db)
        if not creating and not path.is_file():
            raise NotFoundError(f"there is no database {os.fspath(source)!r}")
        new_path = None if path.exists() else path
        with closing(driver.connect(path, timeout=BUSY_TIMEOUT_SECONDS)) as conn:
            # Not mode=ro, which could not roll back what a killed writer left half done.
            conn.execute(f"pragma query_only = {not writable}")
            # As in Datasette, a cell that is not UTF-8 gets replacement characters.
            conn.text_factory = lambda cell: cell.decode(errors="replace")
            sql.ensure_registered(conn)
            yield Database(conn)
    except UnicodeEncodeError as error:
        raise ColorhistError(f"{error.object[:200]!r} is not UTF-8") from error
    except (sqlite3.Error, driver.Error, OverflowError) as error:
        name = f"{os.fspath(source)}: " if isinstance(source, str | os.PathLike) else ""
        raise ColorhistError(f"{name}{explain_hot_journal(error) or error}") from error
    finally:
        # A file of one page has no table.
        if new_path and new_path.exists() and new_path.stat().st_size <= NEW_FILE_PAGE_SIZE:
            new_path.unlink()
