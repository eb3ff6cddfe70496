"""Adapt blob comparisons to SQL functions that a table scan calls once per row.

Allocating a NumPy array costs as much as one row's arithmetic. So a `Comparer` prepares the
constant argument once, and copies each row's blob into a reused buffer.
"""

from collections.abc import Callable
from typing import Any

from ..errors import ColorhistError
from .blob import parse_blob

Comparer = Callable[[Any], Any]


class SqlFunction:
    """A factory for a scalar SQL function, and the argument counts that the function accepts.

    Each connection calls `make` itself, because a function may reuse buffers between rows.
    """

    def __init__(self, make: Callable[[], Callable[..., Any]], *arities: int) -> None:
        self.make = make
        self.arities = arities

    @classmethod
    def from_function(cls, function: Callable[..., Any], *arities: int) -> SqlFunction:
        """Wrap a stateless `function`, returning NULL if any argument is NULL."""
        return cls(lambda: lambda *args: None if None in args else function(*args), *arities)


def require_text(value: object, name: str) -> str:
    if not isinstance(value, str):
        raise ColorhistError(f"{name} must be text")
    return value


def make_symmetric_function(prepare: Callable[[Any], Comparer]) -> Callable[[Any, Any], Any]:
    """Return a function of two blobs that calls `prepare` on whichever repeats between rows."""
    prepared: Any = object()
    previous_other: Any = None
    compare: Comparer

    def compare_blobs(left: Any, right: Any) -> Any:
        nonlocal prepared, previous_other, compare
        try:
            if left == prepared:
                return None if right is None else compare(right)
            if right == prepared:
                return None if left is None else compare(left)
            if left is None or right is None:
                return None
            if right == previous_other:
                left, right = right, left
            compare, prepared, previous_other = prepare(left), left, right
            return compare(right)
        except TypeError:  # Comparers assume bytes. Parsing raises a descriptive error instead.
            parse_blob(left), parse_blob(right)
            raise

    return compare_blobs


def make_asymmetric_function(prepare: Callable[..., Comparer]) -> Callable[..., Any]:
    """Return a function of (query, blob, *options) that caches `prepare(query, *options)`."""
    prepared: Any = None
    compare: Comparer

    def compare_to_query(query: Any, blob: Any, *options: Any) -> Any:
        nonlocal prepared, compare
        if query is None or blob is None or None in options:
            return None
        if (query, options) != prepared:
            compare, prepared = prepare(query, *options), (query, options)
        try:
            return compare(blob)
        except TypeError:
            parse_blob(blob)
            raise

    return compare_to_query
