"""Render t-strings as SQL, and run them on a connection that the caller owns.

{value}          a bound parameter, or a nested template
{column:name}    a quoted identifier, or a comma-separated list of them
{table:table}    a table of the main database
{values:list}    a subquery over a list of any length, for the right side of `in`

`join_sql` joins templates. `splice_sql` is the only way to insert SQL text from a variable.
"""

import json
import math
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from string.templatelib import Interpolation, Template
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from sqlite_utils import Database

from ..errors import ColorhistError

# Datasette and sqlite-utils pass a pysqlite3 connection where that is installed, so catch
# its errors as `conn.OperationalError`.
Connection = sqlite3.Connection

# A descriptor row is often a little over 2 KB, and so would fill a 4 KB page alone.
NEW_FILE_PAGE_SIZE = 8192
# Reserved for the parameters that the renderer binds.
_PARAMETER_PREFIX = "colorhist_value_"


def splice_sql(text: str, parameters: Mapping[str, Any] | None = None) -> Template:
    """Wrap trusted SQL `text`, such as a Datasette filter, and the `parameters` that it names."""
    return Template(text) + t"{parameters:parameters}" if parameters else Template(text)


def join_sql(parts: Iterable[object], separator: str = ", ") -> Template:
    """Join templates, or values to bind, with the SQL `separator`."""
    pieces: list[str | Interpolation[Any]] = []
    for part in parts:
        pieces += separator, Interpolation(part)
    return Template(*pieces[1:])


def render_sql(template: Template) -> tuple[str, dict[str, Any]]:
    """Return the SQL text of `template` and its named parameters."""
    parameters: dict[str, Any] = {}

    def bind_value(value: object) -> str:
        name = f"{_PARAMETER_PREFIX}{len(parameters)}"
        parameters[name] = value
        return f":{name}"

    return _render_template(template, bind_value, parameters), parameters


def render_literal_sql(template: Template) -> str:
    """Return SQL text with values as literals, for DDL and for conditions that Datasette runs."""
    return _render_template(template, format_literal, {})


def format_literal(value: object) -> str:
    """Return `value` as a SQL expression. A list or tuple becomes a JSON array."""
    match value:
        case str():
            return "'" + value.replace("'", "''") + "'"
        case bytes():
            return f"x'{value.hex()}'"
        case list() | tuple():
            return f"json_array({', '.join(map(format_literal, value))})"
        case float() if math.isinf(value):
            return str(value).replace("inf", "9e999")
        case int() | float():
            return str(value)
        case None:
            return "null"
    raise TypeError(f"value {value!r} has no SQL literal")


def _render_template(
    template: Template, render_value: Callable[[object], str], parameters: dict[str, Any]
) -> str:
    sql = template.strings[0]
    for part, text in zip(template.interpolations, template.strings[1:], strict=True):
        value = part.value
        match part.format_spec:
            case "" if isinstance(value, Template):
                sql += _render_template(value, render_value, parameters)
            case "":
                sql += render_value(value)
            case "name":
                sql += _quote(value) if isinstance(value, str) else ", ".join(map(_quote, value))
            case "table":
                sql += f"main.{_quote(value)}"
            case "list":
                sql += f"(select value from json_each({render_value(json.dumps(list(value)))}))"
            case "parameters":
                if any(str(name).startswith(_PARAMETER_PREFIX) for name in value):
                    raise ColorhistError(
                        f"a parameter's name cannot start with {_PARAMETER_PREFIX}"
                    )
                parameters.update(value)
            case format_spec:
                raise ValueError(f"unknown SQL format {format_spec!r}: use name, table or list")
        sql += text
    return sql


@lru_cache(maxsize=1024)
def _quote(name: str) -> str:
    # In double quotes, SQLite would read the name of a missing column as a string.
    return "`" + name.replace("`", "``") + "`"


def execute_sql(conn: Connection, sql: Template) -> sqlite3.Cursor:
    """Run `sql` without committing. Rows are tuples, whatever the row factory of `conn`."""
    cursor = conn.cursor()
    cursor.row_factory = None
    return cursor.execute(*render_sql(sql))


def fetch_rows(conn: Connection, sql: Template) -> list[Any]:
    return execute_sql(conn, sql).fetchall()


def fetch_column(conn: Connection, sql: Template) -> list[Any]:
    return [row[0] for row in execute_sql(conn, sql)]


def fetch_value(conn: Connection, sql: Template) -> Any:
    """Return the first cell of the result, or None if it has no rows."""
    rows = fetch_rows(conn, sql)
    return rows[0][0] if rows else None


def fetch_dicts(conn: Connection, sql: Template) -> list[dict[str, Any]]:
    cursor = execute_sql(conn, sql)
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor]


def parse_integers(text: str | None) -> NDArray[np.int64]:
    """Parse the result of `group_concat(column)`, which is far cheaper than a row per integer."""
    return np.fromstring(text or "", np.int64, sep=",")


def write_sql(conn: Connection, sql: Template) -> None:
    """Run `sql`, and commit it unless a transaction is open."""
    wrap_connection(conn).execute(*render_sql(sql))


def write_many(conn: Connection, sql: Template, rows: Iterable[Any]) -> None:
    """Run `sql` for each of `rows`, which fill its `?` or `:name` placeholders, atomically."""
    with open_transaction(conn):
        conn.executemany(render_literal_sql(sql), rows)


def open_transaction(conn: Connection) -> AbstractContextManager[object]:
    """Begin a deferred transaction, or a savepoint if a transaction is open."""
    return wrap_connection(conn).atomic()


@contextmanager
def open_write_transaction(conn: Connection) -> Iterator[None]:
    """Begin a transaction that waits for other writers. A deferred one that has read would fail."""
    if fetch_value(conn, t"pragma page_count") == 0:
        conn.execute(f"pragma page_size = {NEW_FILE_PAGE_SIZE}")
    with open_transaction(conn) if conn.in_transaction else conn:
        if not conn.in_transaction:
            conn.execute("begin immediate")
        yield


def explain_hot_journal(error: BaseException) -> str | None:
    """Return the cure if `error` is that of a read-only connection after a writer was killed."""
    if getattr(error, "sqlite_errorname", None) != "SQLITE_READONLY_ROLLBACK":
        return None
    return (
        "a program was killed while writing to the database, which is open read-only here: run "
        "`datasette colorhist status DATABASE` with write access, which rolls that write back. "
        "Do not delete the -journal file"
    )


def wrap_connection(conn: Connection) -> Database:
    """Return a sqlite-utils `Database` that leaves the settings and functions of `conn` alone."""
    return Database(conn, recursive_triggers=False, execute_plugins=False)


def find_table_name(conn: Connection, name: str) -> str | None:
    """Return the main database's spelling of the table or view `name`."""
    spelling: str | None = fetch_value(
        conn,
        t"select name from main.sqlite_master "
        t"where type in ('table', 'view') and name = {name} collate nocase",
    )
    return spelling


def has_table(conn: Connection, name: str) -> bool:
    return find_table_name(conn, name) is not None


def get_column_types(conn: Connection, table: str) -> dict[str, str]:
    """Return the declared type of each column that `select *` gives."""
    rows = execute_sql(conn, t"pragma main.table_xinfo({table:name})")
    return {name: declared for _, name, declared, _, _, _, hidden in rows if hidden != 1}


def get_primary_key(conn: Connection, table: str) -> tuple[str, ...]:
    rows = execute_sql(conn, t"pragma main.table_xinfo({table:name})")
    return tuple(name for position, name in sorted((row[5], row[1]) for row in rows) if position)
