"""Undocumented Datasette APIs that the plugin uses, and differences between 0.65 and 1.0.

Import from this module with `lazy from`. If Datasette then removes a name, only the feature that
uses it fails. tests/test_compat.py detects such a change.
"""

import logging
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any, Self
from urllib.parse import parse_qsl, urlencode

import datasette.database
from datasette import Request
from datasette.utils import await_me_maybe, tilde_decode
from jinja2 import TemplateNotFound
from jinja2.filters import do_filesizeformat
from markupsafe import Markup, escape

# The manual shows a `Facet` subclass, but not the attributes and helpers that it inherits.
lazy from datasette.facets import Facet
lazy from datasette.filters import Filters
lazy from datasette.m2m import through_redirect_query_string
lazy from datasette.plugins import pm

# `sqlite3` is pysqlite3 if that is installed, whose exceptions are not the standard library's.
lazy from datasette.utils import (
    add_cors_headers,
    decode_key_path,
    escape_sqlite,
    filters_should_redirect,
    format_bytes,
    is_url,
    path_from_row_pks,
    sqlite3,
    to_css_class,
    truncate_url,
)
lazy from datasette.utils.asgi import BadRequest
lazy from datasette.views.base import DatasetteError

from .imaging.allocator import defer_trim
from .time_limit import apply_time_limit

__all__ = [
    "BadRequest",
    "DatasetteError",
    "Facet",
    "Filters",
    "escape_sqlite",
    "filters_should_redirect",
    "is_url",
    "sqlite3",
]

logger = logging.getLogger("datasette_colorhist")

# Datasette 1.0 passes these parameters to `filters_from_request`, even with a `__lookup` suffix.
RELATION_FILTER_PREFIXES = ("_m2m.", "_ref.")


def is_version_1(datasette: Any) -> bool:
    """Return True for Datasette 1.0, which checks permissions against resource objects."""
    return hasattr(datasette, "allowed")


async def get_table_config(datasette: Any, database: str, table: str) -> dict[str, Any]:
    """Return Datasette's configuration of `table`, which 0.65 stores in its metadata."""
    if is_version_1(datasette):
        return dict(await datasette.table_config(database, table))
    return dict(datasette.table_metadata(database, table))


@cache
def patch_query_time_limit() -> None:
    """Run Datasette's queries inside `apply_time_limit` and `defer_trim`: no hook surrounds one.

    Without this patch, our SQL functions still work, but SQLite hides their error messages.
    """
    original = getattr(datasette.database, "sqlite_timelimit", None)
    if original is None:
        logger.warning("Datasette has no sqlite_timelimit: SQL function errors will lack details")
        return

    @contextmanager
    def apply_both_limits(conn: Any, milliseconds: float) -> Iterator[None]:
        # Datasette's limit is innermost, so it applies until a function has to load an index.
        with defer_trim(), apply_time_limit(conn, milliseconds), original(conn, milliseconds):
            yield

    def apply_limit(*args: Any, **kwargs: Any) -> Any:
        match args:
            case (conn, int() | float()) if not kwargs and hasattr(conn, "set_progress_handler"):
                return apply_both_limits(*args)
        return original(*args, **kwargs)

    datasette.database.sqlite_timelimit = apply_limit


@cache
def patch_query_queue(
    acquire_slot: Callable[[Any, str], AbstractAsyncContextManager[None]],
) -> None:
    """Run each of Datasette's queries inside `acquire_slot(datasette, sql)`.

    A SQL function cannot queue itself: SQLite has read its blob, on a read thread, before the call.
    """
    original = datasette.database.Database.execute

    @wraps(original)
    async def execute(db: Any, sql: str, *args: Any, **kwargs: Any) -> Any:
        async with acquire_slot(db.ds, sql):
            return await original(db, sql, *args, **kwargs)

    datasette.database.Database.execute = execute


@cache
def patch_hidden_tables(get_names: Callable[[Any], Awaitable[list[str]]]) -> None:
    """Hide the tables that `get_names(db)` returns, unless configured with `hidden: false`.

    Datasette hides tables only by configuration, which it reads before it opens a database.
    Without this patch, the tables are listed. Their permissions do not depend on it.
    """
    original = getattr(datasette.database.Database, "hidden_table_names", None)
    if original is None:
        logger.warning("Datasette has no hidden_table_names: side tables will be listed")
        return

    async def hidden_table_names(db: Any, *args: Any, **kwargs: Any) -> Any:
        hidden_names = await original(db, *args, **kwargs)
        try:
            added_names = [
                name
                for name in await get_names(db)
                if name not in hidden_names
                and (await get_table_config(db.ds, db.name, name)).get("hidden", True)
            ]
            return hidden_names + added_names
        except Exception:
            logger.exception("Could not hide the side tables")
            return hidden_names

    datasette.database.Database.hidden_table_names = hidden_table_names


@dataclass(frozen=True)
class Route:
    """A request path split at Datasette's `/DATABASE/TABLE` prefix."""

    # The `Database`, or None if the path does not start with one.
    db: Any
    table: str | None
    # The rest of the path, such as `.json`, `/7` or `/-/count`.
    suffix: str


def get_route_path(datasette: Any, scope: dict[str, Any]) -> str:
    """Return the path of `scope` as Datasette's router matches it, without `base_url`."""
    path: str = (scope.get("raw_path") or scope["path"].encode()).decode("latin-1")
    base_url = datasette.setting("base_url")
    return re.sub(f"^{re.escape(base_url)}", "/", path.partition("?")[0])


def parse_route(datasette: Any, scope: dict[str, Any]) -> Route:
    """Return the database and table in the path of `scope`, before Datasette's router has run."""
    path = get_route_path(datasette, scope)
    databases = {db.route: db for db in datasette.databases.values()}
    database = re.match(r"/([^/.]+)", path)
    if database is None or (db := databases.get(tilde_decode(database[1]))) is None:
        return Route(None, None, path)
    suffix = path[database.end() :]
    # A row's route accepts an unescaped dot in the table's name.
    table = re.match(r"/(?!-/)([^/]+(?=/)|[^/.]+)", suffix)
    if table is None:
        return Route(db, None, suffix)
    return Route(db, tilde_decode(table[1]), suffix[table.end() :])


async def get_actor(datasette: Any, scope: dict[str, Any]) -> Any:
    """Return the actor of `scope`, which Datasette 0.65 does not pass to `render_cell`."""
    results = pm.hook.actor_from_request(datasette=datasette, request=Request(scope, None))
    actors = [await await_me_maybe(result) for result in results]
    return next(filter(None, actors), scope.get("actor"))


def apply_cors_policy(datasette: Any, request: Any, headers: dict[str, str]) -> None:
    """Add to `headers` the CORS headers that Datasette's configuration gives `request`."""
    if is_version_1(datasette):
        datasette.add_cors_headers(request, headers)
    elif datasette.cors:
        add_cors_headers(headers)
        # Datasette 0.65 omits Content-Type, which an upload sends.
        headers["Access-Control-Allow-Headers"] = "Authorization, Content-Type"


async def call_filter_hooks(
    datasette: Any, request: Any, database: str, table: str, pairs: Iterable[tuple[str, str]]
) -> list[Any]:
    """Return the `FilterArguments` of every plugin for a page of `table` with these parameters."""
    query_string = urlencode(list(pairs))
    if is_version_1(datasette) and "_through" in dict(parse_qsl(query_string)):
        # The table page redirects `_through` to `_m2m.`, and the hooks reject it.
        query_string = through_redirect_query_string(query_string)
    scope = {**request.scope, "query_string": query_string.encode()}
    results = pm.hook.filters_from_request(
        request=Request(scope, request.receive), database=database, table=table, datasette=datasette
    )
    return [arguments for result in results if (arguments := await await_me_maybe(result))]


def get_facet_condition(facet: Any) -> str:
    """Return the WHERE clause of `facet.sql`, or an empty string if the page has no filters."""
    _, separator, where = facet.sql.partition(f" from {escape_sqlite(facet.table)} ")
    if not separator:
        raise ValueError(f"facet.sql does not select from {facet.table!r}: {facet.sql}")
    return str(where.removeprefix("where "))


@dataclass(frozen=True)
class Label:
    """How a table's rows are named: by one column, or by a template of several."""

    columns: list[str]
    render: Callable[[Mapping[str, Any]], object]


async def get_explicit_label(db: Any, table: str) -> Label | None:
    """Return the label that is saved or configured for `table`, and not one that is detected."""
    if is_version_1(db.ds):
        try:
            label = await db.table_label(table)
        # Datasette 1.0a49 raises this when it tries to detect the label of a view.
        except AttributeError:
            if table not in await db.view_names():
                raise
            return None
        return Label(label.columns, label.render) if label and label.source != "detected" else None
    column = (await get_table_config(db.ds, db.name, table)).get("label_column")
    return Label([column], lambda row: row.get(column)) if column else None


async def get_untyped_columns(db: Any, table: str) -> frozenset[str]:
    """Return the columns of `table` in which SQLite does not compare '7' as equal to 7."""
    return frozenset(
        column.name
        for column in await db.table_column_details(table)
        if not column.type or "BLOB" in column.type.upper()
    )


def encode_row_path(
    datasette: Any, key: Mapping[str, Any], untyped_columns: Collection[str]
) -> str | None:
    """Return `key` as the last segment of a row page's URL, or None if no URL finds the row."""
    if None in key.values():
        return None
    if is_version_1(datasette):
        return str(path_from_row_pks(key, list(key), False, typed_columns=untyped_columns))
    # Datasette 0.65 looks up every part of a key as text.
    for column, value in key.items():
        if value == "" or (column in untyped_columns and not isinstance(value, str)):
            return None
    return str(path_from_row_pks(key, list(key), False))


def decode_row_path(datasette: Any, row_path: str) -> list[Any]:
    """Return the values that Datasette's row page looks up for `row_path`."""
    if is_version_1(datasette):
        return list(decode_key_path(row_path))
    return [tilde_decode(part) for part in row_path.split(",")]


def get_row_values(row: Any) -> dict[str, Any]:
    """Return the stored values of a hook's `row`, in which 0.65 expands foreign keys to dicts."""
    values = {column: row[column] for column in row.keys()}  # noqa: SIM118
    return {
        column: value["value"] if isinstance(value, dict) else value
        for column, value in values.items()
    }


def has_custom_rows_template(
    datasette: Any, request: Any, database: str, table: str, view_name: str
) -> bool:
    """Return True if a template such as `_table-DATABASE-TABLE.html` renders this page's rows."""
    environment = (
        datasette.get_jinja_environment(request) if is_version_1(datasette) else datasette.jinja_env
    )
    suffix = f"{to_css_class(database)}-{to_css_class(table)}.html"
    try:
        environment.select_template([f"_table-{suffix}", f"_table-{view_name}-{suffix}"])
    except TemplateNotFound:
        return False
    return True


@dataclass(frozen=True)
class DefaultCellRenderer:
    """Reproduces Datasette's HTML for a cell, which `render_cell` can replace but not extend."""

    db: Any
    table: str
    # Empty for a view.
    key_columns: list[str]
    untyped_columns: frozenset[str]
    # Foreign keys and columns with units, whose HTML depends on more than the value.
    unsupported_columns: frozenset[str]
    # 0 means no limit.
    max_length: int

    @classmethod
    async def load(cls, db: Any, table: str, *, truncate: bool) -> Self:
        is_view = table in await db.view_names()
        foreign_keys = [key["column"] for key in await db.foreign_keys_for_table(table)]
        units = (await get_table_config(db.ds, db.name, table)).get("units") or {}
        return cls(
            db,
            table,
            key_columns=[] if is_view else await db.primary_keys(table) or ["rowid"],
            untyped_columns=await get_untyped_columns(db, table),
            unsupported_columns=frozenset([*foreign_keys, *units]),
            max_length=db.ds.setting("truncate_cells_html") if truncate else 0,
        )

    def render(self, row: Mapping[str, Any], column: str) -> Markup | None:
        """Return Datasette's HTML for `row[column]`, or None if it cannot be reproduced."""
        if column in self.unsupported_columns:
            return None
        value = row[column]
        if isinstance(value, bytes):
            return self._render_blob(row, column)
        if value in ("", None):
            return Markup("&nbsp;")
        text = str(value)
        if is_url(url := text.strip()):
            return Markup('<a href="{}">{}</a>').format(url, truncate_url(url, self.max_length))
        return escape(f"{text[: self.max_length]}…" if 0 < self.max_length < len(text) else text)

    def _render_blob(self, row: Mapping[str, Any], column: str) -> Markup | None:
        datasette, size = self.db.ds, len(row[column])
        key = {name: row.get(name) for name in self.key_columns}
        row_path = encode_row_path(datasette, key, self.untyped_columns)
        if not row_path:
            return None
        if is_version_1(datasette):
            title = do_filesizeformat(size) if size >= 1000 else None
        else:
            title = format_bytes(size) if size >= 1024 else None
        return Markup(
            '<a class="blob-download" href="{}"{}>&lt;Binary:&nbsp;{:,}&nbsp;byte{}&gt;</a>'
        ).format(
            datasette.urls.row_blob(self.db.name, self.table, row_path, column),
            Markup(' title="{}"').format(title) if title else "",
            size,
            "" if size == 1 else "s",
        )
