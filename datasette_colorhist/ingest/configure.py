"""Select the tables of a run, and merge its options with each table's saved settings."""

import base64
from dataclasses import replace

from ..descriptors.registry import DescriptorConfig
from ..errors import ColorhistError, NotFoundError
from ..imaging.profiles import check_profile
from ..options import format_flag
from ..store.books import read_books
from ..store.listing import find_marked_table, generate_marker_name
from ..store.local import acquire_ingest_lock, load_settings
from ..store.ownership import read_entries
from ..store.parents import check_parent
from ..store.record import REGISTRY, TableRecord, TableSettings
from ..store.schema import find_dropped_settings, rename_store
from ..store.sources import DirectorySource, PathSource
from ..store.sql import Connection, find_table_name, get_column_types, has_table
from ..store.store import Store, list_indexed_tables
from ..store.tags import build_label_sql
from .detect_columns import choose_key, detect_source, resolve_column
from .migrate.settings import upgrade_reader
from .options import Options
from .readers import Reader, create_reader
from .report import Report
from .roots import ROOT
from .trust import list_bases

DEFAULT_TABLE = "images"
DEFAULT_THUMBNAIL_SIZE = 256


def select_tables(
    conn: Connection, table: str | None, options: Options, report: Report
) -> list[str]:
    """Return the names of the tables to ingest, after following any renames."""
    if table == "":
        raise ColorhistError("--table needs a name")
    new_names = _follow_renames(conn, report)
    if table or options.paths:
        name = table or DEFAULT_TABLE
        return [name if has_table(conn, name) else new_names.get(name, name)]
    if options.source or options.key:
        raise ColorhistError("say which table has that column, with --table")
    tables, roots = [], {}
    for name in list_indexed_tables(conn):
        store = Store.open_unchecked(conn, name)
        if not has_table(conn, name):
            report.problem(str(store.find_schema_error()))
            continue
        tables.append(name)
        if options.root and store.record.source.has_files:
            _, local = load_settings(conn, store.record.settings)
            roots[name] = local.root or local.roots.get(ROOT)
    if not tables:
        raise ColorhistError("no table is indexed yet: give a folder, or a table with --table")
    for name in ("parent", "color_column"):
        if getattr(options, name) is not None and len(tables) > 1:
            raise ColorhistError(
                f"say which table {format_flag(name)} is for, with --table: {', '.join(tables)}"
            )
    if len(set(roots.values())) > 1:
        raise ColorhistError(f"say which table --root is for, with --table: {', '.join(roots)}")
    return tables


def _follow_renames(conn: Connection, report: Report) -> dict[str, str]:
    """Rename the side tables of each table of files that the user renamed. Return the new names."""
    new_names = {}
    for name in list_indexed_tables(conn):
        store = Store.open_unchecked(conn, name)
        new_name = find_marked_table(conn, store.record.settings)
        if new_name and new_name != name and Store.find(conn, new_name) is None:
            with acquire_ingest_lock(conn, name):
                rename_store(store, new_name)
            report.problem(f"{name} is now {new_name}: give folders to it with --table")
            new_names[name] = new_name
    return new_names


def configure_table(conn: Connection, table: str, options: Options) -> Reader:
    """Return a reader whose record has the saved settings and `options`. Nothing is written."""
    name, previous = find_table_name(conn, table), Store.find(conn, table)
    if name is None and not options.paths:
        hint = previous and previous.find_schema_error()
        raise NotFoundError(hint or f"there is no table {table!r}: give a folder to create it")
    stored = TableSettings()
    if name:
        stored = previous.record.settings if previous else _find_unregistered_settings(conn, name)
    if name is None or find_marked_table(conn, stored) == name:
        if previous and name and {"id", "path"} - get_column_types(conn, name).keys():
            raise ColorhistError(previous.find_schema_error())
        record, is_new_source = _build_directory_record(conn, name or table, stored, options), False
    elif options.paths:
        raise ColorhistError(
            f"colorhist did not create the table {name!r}, and will not change it: "
            "list the folder in another with --table"
        )
    else:
        # A user's table that has replaced a table of files inherits nothing from it.
        was_listed = stored.marker_index or (
            previous and isinstance(previous.record.source, DirectorySource)
        )
        inherited = None if was_listed else previous
        record, is_new_source = _build_column_record(conn, name, inherited, options)
    if previous and previous.record.key_columns != record.key_columns:
        raise ColorhistError(
            f"{table!r} is indexed by another key: run `drop` on it, and then ingest it again"
        )
    if options.parent is not None:
        record = replace(record, settings=_apply_parent(conn, record, options.parent))
    record = replace(record, settings=_apply_color_options(Store(conn, record), options))
    reader = create_reader(Store(conn, _apply_descriptor_options(record, previous, options)))
    upgrade_reader(reader, previous, options)
    reader.apply_options(options, is_new_source=is_new_source)
    return reader


def _find_unregistered_settings(conn: Connection, table: str) -> TableSettings:
    """Return the settings of a table that is new, or whose index or registry entry was dropped."""
    for entry in read_entries(conn):
        if entry.table == table and entry.side_tables:
            remaining = (name for name in entry.side_tables if has_table(conn, name))
            raise ColorhistError(
                f"{REGISTRY} no longer describes the index of {table!r}: drop the tables "
                f"{', '.join(remaining)}, and ingest it again"
            )
    return find_dropped_settings(conn, table)


def _build_directory_record(
    conn: Connection, table: str, stored: TableSettings, options: Options
) -> TableRecord:
    if options.source not in (None, PathSource("path")) or set(options.key) - {"id"}:
        raise ColorhistError(f"{table!r} lists folders, so its source is `path` and its key `id`")
    settings, local = load_settings(conn, stored)
    settings = replace(settings, marker_index=settings.marker_index or generate_marker_name())
    return TableRecord(table, DirectorySource(), ("id",), settings=settings, local=local)


def _build_column_record(
    conn: Connection, table: str, previous: Store | None, options: Options
) -> tuple[TableRecord, bool]:
    """Return the record of a user's table, and whether its image column is a new one."""
    old = previous.record if previous else None
    settings, local = load_settings(conn, old.settings if old else TableSettings())
    columns = get_column_types(conn, table)
    if options.source:
        source = options.source
    elif previous is None:
        source = detect_source(conn, table, [options.root] if options.root else list_bases(conn))
    elif (source := previous.record.source).column.lower() not in map(str.lower, columns):
        raise ColorhistError(previous.find_schema_error())
    source = replace(source, column=resolve_column(conn, table, source.column))
    requested_key = tuple(dict.fromkeys(resolve_column(conn, table, name) for name in options.key))
    if (
        old
        and requested_key in ((), old.key_columns)
        and (old.key_columns or source.is_inline)
        and set(old.key_columns) <= columns.keys()
    ):
        key = old.key_columns
    else:
        key = choose_key(conn, table, source, requested_key)
    # A renamed column keeps its trusted directories and hosts. Another column does not get them.
    is_new_source = (
        old is None
        or type(old.source) is not type(source)
        or old.source.column in columns.keys() - {source.column}
    )
    if is_new_source:
        local = replace(local, initial_directories=None, initial_origins=None)
    return TableRecord(table, source, key, settings=settings, local=local), is_new_source


def _apply_parent(conn: Connection, record: TableRecord, parent: str) -> TableSettings:
    """Return the settings with `parent`, as the database spells it. The empty string clears it."""
    if parent:
        check_parent(conn, record.table, parent)
    return replace(record.settings, parent=find_table_name(conn, parent) or parent or None)


def _apply_color_options(store: Store, options: Options) -> TableSettings:
    """Return the settings with the label column and the book. The empty string clears either."""
    settings = store.record.settings
    column = settings.color_column if options.color_column is None else options.color_column
    book = settings.color_book if options.color_book is None else options.color_book
    if column and not build_label_sql(store, column):
        raise ColorhistError(
            f"--color-column: {store.table!r} has no column {column!r}: give one that it has, "
            "a parent's as TABLE.COLUMN, or '' for none"
        )
    try:
        book = book and read_books(store.conn).get_book(book).chips[0].book
    except NotFoundError as error:
        raise ColorhistError(f"--color-book: {error}, or give '' for none") from None
    return replace(settings, color_column=column or None, color_book=book or None)


def _apply_descriptor_options(
    record: TableRecord, previous: Store | None, options: Options
) -> TableRecord:
    old_config = previous.record.recipe if previous else DescriptorConfig()
    specs = (*map(str, old_config.extra_specs), *options.hist)
    config = DescriptorConfig.from_text(specs, options.grid or str(old_config.grid))
    settings = record.settings
    sizes = options.thumbnail_size, settings.thumbnail_size, DEFAULT_THUMBNAIL_SIZE
    settings = replace(settings, thumbnail_size=next(size for size in sizes if size is not None))
    if options.assume_profile is not None:
        check_profile(options.assume_profile)
        encoded_profile = base64.b64encode(options.assume_profile).decode()
        settings = replace(settings, encoded_profile=encoded_profile)
    if (
        previous
        and (options.recompute or _invalidates_rows(previous.record.settings, settings))
        and has_table(previous.conn, previous.record.descriptor_table)
    ):
        settings = replace(settings, last_outdated_serial=previous.get_last_serial())
    lineage = previous.record.lineage if previous else ()
    return replace(record, recipe=config, settings=settings, lineage=lineage)


def _invalidates_rows(old: TableSettings, new: TableSettings) -> bool:
    """Return True if rows must be recomputed for a reason that their columns do not show."""
    old_size, new_size = old.thumbnail_size, new.thumbnail_size
    return (
        old.marker_index != new.marker_index
        or (old.encoded_profile or "") != (new.encoded_profile or "")
        or bool(old_size and new_size and old_size != new_size)
    )
