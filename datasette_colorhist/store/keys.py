"""Convert row keys to and from JSON, URLs and command arguments."""

import json
import math
import re
from collections.abc import Set
from contextlib import suppress
from typing import Any

from ..errors import ColorhistError
from .record import Key, TableRecord

_STRING_OR_INFINITY = re.compile(r'("(?:\\.|[^"\\])*")|Infinity')
_NUMBER = re.compile(r"-?((0|[1-9]\d{0,30})(\.\d+)?([eE][-+]?\d+)?|inf)", re.ASCII)


def key_to_json(key: Key) -> Any:
    """Return the value of a single-column key, or a list for a compound key."""
    return key[0] if len(key) == 1 else list(key)


def parse_key(value: Any, record: TableRecord) -> Key:
    """Invert `key_to_json`. A compound key may also be the JSON text of its array."""
    column_count = len(record.side_keys)
    if column_count > 1:
        with suppress(TypeError, ValueError, RecursionError):
            value = json.loads(value)
    value = _convert_to_builtin(value)
    parts = tuple(map(_convert_to_builtin, value)) if isinstance(value, list) else (value,)
    are_scalars = all(isinstance(part, int | float | str | None) for part in parts)
    if len(parts) != column_count or not are_scalars:
        compound = f"a JSON array of {column_count} values"
        expected = "a number or a text" if column_count == 1 else compound
        raise ColorhistError(f"a key of this table is {expected}")
    return parts


def split_keys(value: Any, record: TableRecord) -> list[Any]:
    """Return the keys in `value`, which is one key, perhaps compound, or a list of keys."""
    value = _convert_to_builtin(value)
    if not isinstance(value, list):
        return [value]
    is_compound_key = len(value) == len(record.side_keys) > 1 and not any(
        isinstance(_convert_to_builtin(part), list) or str(part).startswith("[") for part in value
    )
    return [value] if is_compound_key else value


def parse_number(text: str) -> int | float | None:
    """Return None unless `text` is a number that SQLite can store."""
    if not _NUMBER.fullmatch(text):
        return None
    number = int(text) if text.lstrip("-").isdigit() else float(text)
    return number if isinstance(number, float) or number.bit_length() < 64 else None


def parse_key_part(text: str) -> int | float | str:
    """Return the number whose canonical form is `text`, or else `text`."""
    number = parse_number(text)
    return text if number is None or str(number) != text else number


def to_json(value: object, indent: int | None = None) -> str:
    """Serialize `value`. JSON has no infinity, which can be a key, so that becomes 9e999."""
    text = json.dumps(value, indent=indent)
    if "Infinity" not in text:
        return text
    return _STRING_OR_INFINITY.sub(lambda match: match[1] or "9e999", text)


def replace_infinity(cell: Any) -> Any:
    """Return None for an infinite float, and otherwise `cell`."""
    return None if isinstance(cell, float) and math.isinf(cell) else cell


def _convert_to_builtin(value: Any) -> Any:
    """Convert a tuple, set or array to a list, and a NumPy or pandas scalar to Python's."""
    if isinstance(value, tuple | Set | range):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else value
