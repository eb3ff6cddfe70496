"""The SQL functions, the same in Datasette and in sqlite-utils."""

import gc
import weakref
from collections.abc import Callable

from ..descriptors.pairwise import SqlFunction
from ..imaging.decode import DEFAULT_MAX_MEGAPIXELS
from ..store.sql import Connection, fetch_rows
from ..time_limit import wrap_sql_function
from . import colors, scalars, searches


def register_functions(
    conn: Connection, *, max_megapixels: float = DEFAULT_MAX_MEGAPIXELS, is_served: bool = False
) -> None:
    """Register the functions on `conn`. With `is_served`, they obey the server's time limit."""
    for name, function in build_functions(conn, max_megapixels, is_served=is_served).items():
        call = wrap_sql_function(function.make()) if is_served else function.make()
        for arity in function.arities:
            # Being deterministic lets SQLite call a function once when its arguments are constant.
            conn.create_function(name, arity, call, deterministic=True)
    conn.create_aggregate("hist_mean", 1, scalars.HistogramMean)  # type: ignore[arg-type]


def ensure_registered(conn: Connection) -> None:
    """Register the functions unless `conn` has them, perhaps with Datasette's settings."""
    try:
        fetch_rows(conn, t"select colorhist_digest(null)")
    except conn.OperationalError:
        register_functions(conn)


def build_functions(
    conn: Connection, max_megapixels: float, *, is_served: bool = False
) -> dict[str, SqlFunction]:
    """Return every scalar function by name."""
    get_connection = get_weak_reference(conn)
    functions = scalars.build_functions(max_megapixels) | colors.FUNCTIONS
    functions |= searches.build_functions(get_connection, max_megapixels)
    return colors.add_books(functions, get_connection, is_served=is_served)


def get_weak_reference(conn: Connection) -> Callable[[], Connection]:
    """Return a function that returns `conn`, without keeping it open.

    The garbage collector cannot see the cycle between a connection and its SQL functions.
    Connections do not support weak references, but their statement cache does, and wraps them.
    The connection of a driver without that cache is referenced strongly.
    """
    unwrapped = conn.cursor().connection  # behind any wrapper
    for referent in gc.get_referents(unwrapped):
        if getattr(referent, "__wrapped__", None) is unwrapped:
            cache = weakref.proxy(referent)
            return lambda: cache.__wrapped__
    return lambda: unwrapped
