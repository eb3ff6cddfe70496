"""Build the plugin's URLs, and format and parse the row keys in them."""

import base64
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from datasette.utils import tilde_decode, tilde_encode

from ..store.keys import parse_key_part
from ..store.record import Key

_HEX_FLOAT = re.compile(r"-?(0x[01](~2E|\.)[0-9a-f]+p-?[0-9]+|inf)")


def format_url_key(key: Key, *, may_mix_types: bool = True) -> str:
    """Format `key` as Datasette's row URLs do: tilde-encoded values, joined by commas.

    An untyped column can hold both 7 and '7'. With `may_mix_types`, the string has its first
    character escaped: `~37`. The empty string is `~`.
    """

    def format_part(part: object) -> str:
        if may_mix_types and isinstance(part, str) and parse_key_part(part) != part:
            return f"~{ord(part[0]):02X}{tilde_encode(part[1:])}"
        return str(tilde_encode(str(part))) or "~"

    return ",".join(map(format_part, key))


def parse_url_key(text: str) -> Key:
    """Parse the output of `format_url_key`, or a row key from any Datasette version's URLs."""
    return tuple(map(_parse_key_part, text.split(",")))


def _parse_key_part(part: str) -> object:
    if part in ("~", "$empty"):
        return ""
    # Tilde encoding escapes a colon, so Datasette 1.0's type prefixes cannot be encoded text.
    prefix, payload = part[:2], part[2:]
    if prefix == "i:" and isinstance(number := parse_key_part(payload), int):
        return number
    if prefix == "f:" and _HEX_FLOAT.fullmatch(payload):
        with suppress(OverflowError):
            return float.fromhex(tilde_decode(payload))
    decoded = tilde_decode(part)
    return parse_key_part(decoded) if part[:1] == decoded[:1] else decoded


def build_table_list_url(datasette: Any) -> str:
    return str(datasette.urls.path("/-/colorhist"))


def build_search_url(datasette: Any, database: str, table: str) -> str:
    return f"{datasette.urls.table(database, table)}/-/colorhist"


def build_thumbnail_url(page_url: str, key: Key, version: str) -> str:
    """Return the thumbnail URL of `key`, given the URL of the table's search page."""
    return f"{page_url}/thumbnail/{format_url_key(key)}?v={version}"


def with_query(path: str, pairs: Iterable[tuple[str, object]]) -> str:
    """Append `pairs` to `path`, omitting None values. Commas and colons stay unescaped."""
    query = urlencode([pair for pair in pairs if pair[1] is not None], safe=",:")
    return f"{path}?{query}" if query else path


def build_data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
