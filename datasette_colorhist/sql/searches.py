"""The SQL functions that search a whole table through its index."""

import json
import re
from collections.abc import Callable
from typing import Any

from ..descriptors.blob import MAGIC
from ..descriptors.pairwise import SqlFunction, require_text
from ..descriptors.registry import unpack_descriptor
from ..errors import ColorhistError, TooLargeError
from ..search.color_filters import match_has_color
from ..search.options import Options, parse_options
from ..search.pipeline import search
from ..search.query import (
    DEFAULT_K,
    ColorText,
    Like,
    Query,
    QueryImage,
    SearchText,
    SketchText,
    Target,
)
from ..store.keys import key_to_json, parse_key, to_json
from ..store.sql import Connection
from ..store.store import Store

MAX_K = 10_000


def build_functions(
    get_connection: Callable[[], Connection], max_megapixels: float
) -> dict[str, SqlFunction]:
    def open_store(table: object) -> Store:
        return Store.open(get_connection(), require_text(table, "the table's name"))

    def run_search(store: Store, target: Target, k: object, options: Options) -> str:
        hits = search(store, Query(target, options, _parse_k(k))).hits
        return to_json([{"key": key_to_json(hit.key), "score": hit.score} for hit in hits])

    def search_by_query(
        table: object, query: object, k: object = DEFAULT_K, options: object = ""
    ) -> str:
        store, parsed = open_store(table), _parse_options(options)
        target: Target
        if not isinstance(query, bytes):
            target = parse_text_query(query)
        elif query.startswith(MAGIC):
            target = unpack_descriptor(query)
        else:
            target = QueryImage.from_source(query, store.record, parsed, max_megapixels)
        return run_search(store, target, k, parsed)

    def search_by_key(
        table: object, key: object, k: object = DEFAULT_K, options: object = ""
    ) -> str:
        store = open_store(table)
        return run_search(store, Like((parse_key(key, store.record),)), k, _parse_options(options))

    def search_by_text(
        table: object, text: object, k: object = DEFAULT_K, options: object = ""
    ) -> str:
        target = SearchText(require_text(text, "the text"))
        return run_search(open_store(table), target, k, _parse_options(options))

    def match_colors(table: object, colors: object) -> bytes:
        text = require_text(colors, "the colours")
        return match_has_color(open_store(table), text)[1:].tobytes()

    return {
        "colorhist_search": SqlFunction.from_function(search_by_query, 2, 3, 4),
        "colorhist_search_text": SqlFunction.from_function(search_by_text, 2, 3, 4),
        "colorhist_like": SqlFunction.from_function(search_by_key, 2, 3, 4),
        "colorhist_has_color": SqlFunction.from_function(match_colors, 2),
    }


def parse_text_query(query: object) -> ColorText | SketchText:
    # Such a text is far more likely a key meant for colorhist_like than a colour.
    if not isinstance(query, str) or query.strip().isdigit():
        raise ColorhistError(
            "the query must be an image, a descriptor, a sketch or a colour text, with a # before "
            "hex that is all digits; to search by a row's key, use colorhist_like"
        )
    return SketchText(query) if re.match(r"\s*\d+x\d+\s*:", query, re.I) else ColorText(query)


def parse_json(value: object, name: str) -> Any:
    text = require_text(value, name)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ColorhistError(f"{name} is not valid JSON: {error}") from None


def _parse_k(k: object) -> int:
    # Datasette passes every parameter of a saved query as text.
    if isinstance(k, str) and k.strip().isascii() and k.strip().isdigit() and len(k) < 20:
        k = int(k)
    if not isinstance(k, int) or k < 0:
        raise ColorhistError("k must be a whole number, and not negative")
    if k > MAX_K:
        raise TooLargeError(f"k is {k:,}; the limit is {MAX_K:,}")
    return k


def _parse_options(options: object) -> Options:
    """Parse a JSON object, or the name of a method."""
    text = require_text(options, "the options").strip()
    is_object = text.startswith("{")
    return parse_options(parse_json(text, "the options") if is_object else {"method": text or None})
