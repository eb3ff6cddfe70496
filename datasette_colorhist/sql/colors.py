"""The SQL functions that compare single colours, and the colour books of a connection."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..color.books import NO_BOOKS, Books, activate_books, get_active_books
from ..color.perception import compute_ciede2000
from ..color.text import parse_exact_color
from ..descriptors.pairwise import SqlFunction, require_text
from ..store.books import read_books
from ..store.keys import to_json
from ..store.sql import Connection
from ..time_limit import suspend_time_limit

# The functions that take colour text or a sketch.
_COLOR_TEXT_FUNCTIONS = (
    "color_name",
    "colorhist_check",
    "colorhist_has_color",
    "colorhist_nearest_color",
    "colorhist_search",
    "colorhist_search_text",
    "colorhist_like",
    "colorwise_from_sketch",
    "delta_e",
    "hist_from_colors",
    "hist_match",
    "layout_similarity",
    "palette_match",
)
_DECIMALS = 4


def compute_delta_e(first: object, second: object) -> float:
    left, right = (parse_exact_color(require_text(text, "a colour")) for text in (first, second))
    # Two colours that are both written in D50 are compared as they are written.
    if left.lab_d50 and right.lab_d50:
        difference = compute_ciede2000(np.array(left.lab_d50), np.array(right.lab_d50))
    else:
        difference = compute_ciede2000(left.lab, right.lab)
    return round(float(difference), _DECIMALS)


def find_nearest_color(book_name: object, color: object) -> str:
    book = get_active_books().get_book(require_text(book_name, "the book's name"))
    lab = parse_exact_color(require_text(color, "the colour")).lab
    [index], [difference] = book.find_nearest_chips(lab[:, None])
    chip = book.chips[index]
    return to_json(
        {"name": chip.name, "color": chip.color, "delta_e": round(float(difference), _DECIMALS)}
    )


FUNCTIONS = {
    "delta_e": SqlFunction.from_function(compute_delta_e, 2),
    "colorhist_nearest_color": SqlFunction.from_function(find_nearest_color, 2),
}


def add_books(
    functions: dict[str, SqlFunction], get_connection: Callable[[], Connection], *, is_served: bool
) -> dict[str, SqlFunction]:
    """Return `functions`, in which colour text may use the books of the connection's database."""
    books, version = NO_BOOKS, None

    def get_books() -> Books:
        nonlocal books, version
        conn = get_connection()
        # Other connections change the first, and this one changes the rest.
        current = (
            conn.execute("pragma data_version").fetchone()[0],
            conn.execute("pragma schema_version").fetchone()[0],
            conn.total_changes,
            conn.in_transaction,
        )
        if current != version:
            # A function cannot tell whether the actor of a saved query may view the names.
            with suspend_time_limit():
                books, version = read_books(conn, is_suggested=not is_served), current
        return books

    def wrap_function(factory: SqlFunction) -> SqlFunction:
        def make() -> Callable[..., Any]:
            function, function_books = factory.make(), NO_BOOKS

            def call(*arguments: object) -> Any:
                nonlocal function, function_books
                if str not in map(type, arguments):
                    return function(*arguments)
                # A function may cache what it has parsed.
                if (current := get_books()) is not function_books:
                    function, function_books = factory.make(), current
                with activate_books(current):
                    return function(*arguments)

            return call

        return SqlFunction(make, *factory.arities)

    return functions | {name: wrap_function(functions[name]) for name in _COLOR_TEXT_FUNCTIONS}
