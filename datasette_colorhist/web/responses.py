"""Build HTML, JSON and CSV responses, and map errors to HTTP statuses."""

import csv
import io
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from datasette import Forbidden, Response

from ..errors import ColorhistError, NotFoundError
from ..store.keys import to_json
from ..store.sql import explain_hot_journal
from .request.table import IndexedTable, open_requested_table
lazy from ..compat import sqlite3

# A spreadsheet evaluates a cell with this prefix as a formula.
_FORMULA = re.compile(r"[=@\t\r]|[-+](?![0-9.,]+$)")


class HttpError(ColorhistError):
    """An error with its own HTTP status."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def get_http_status(error: ColorhistError) -> int:
    if isinstance(error, HttpError):
        return error.status
    return 404 if isinstance(error, NotFoundError) else 400


@contextmanager
def translate_sqlite_errors() -> Iterator[None]:
    """Raise a `ColorhistError` for a bad filter, a broken view or a locked database."""
    try:
        yield
    # The last two come from binding a parameter.
    except (sqlite3.Error, sqlite3.Warning, OverflowError, UnicodeEncodeError) as error:
        if cure := explain_hot_journal(error):
            raise HttpError(cure, 503) from None
        if str(error) == "database is locked":
            raise HttpError("the database is being written to: try again", 503) from None
        raise ColorhistError(f"SQLite could not run the search: {error}") from None


def build_csv_response(name: str, rows: Iterable[Iterable[object]]) -> Any:
    """Return `rows` as the download `name`.csv, with spreadsheet formulas escaped."""
    file = io.StringIO()
    csv.writer(file).writerows(map(_escape_formula, row) for row in rows)
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", name)
    headers = {"content-disposition": f'attachment; filename="{name}.csv"'}
    return Response(file.getvalue(), headers=headers, content_type="text/csv; charset=utf-8")


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


async def build_json_response(
    datasette: Any,
    request: Any,
    build_body: Callable[[IndexedTable, Any], Awaitable[dict[str, Any]]],
) -> Any:
    """Return the result of `build_body` for the requested table, or its error, as JSON."""
    try:
        with translate_sqlite_errors():
            body, status = (
                await build_body(await open_requested_table(datasette, request), request),
                200,
            )
    except Forbidden as error:
        body, status = {"ok": False, "error": str(error)}, 403
    except ColorhistError as error:
        body, status = {"ok": False, "error": str(error)}, get_http_status(error)
    content_type = "application/json; charset=utf-8"
    return Response(to_json(body), status=status, content_type=content_type)


async def render_page(
    datasette: Any, request: Any, name: str, context: dict[str, Any], status: int = 200
) -> Any:
    html = await datasette.render_template(
        f"colorhist_{name}.html", context, request=request, view_name="colorhist"
    )
    return Response.html(html, status=status)
