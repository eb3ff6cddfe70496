"""Serve thumbnails, with their caching headers."""

import hashlib
from typing import Any

from datasette import Response

from ...errors import NotFoundError
from ...imaging.allocator import defer_trim
from ...store.sql import Connection
from ...store.store import Store
from ..concurrency import acquire_memory_slot
from ..host.caching import set_cache_control
from ..permissions import can_view_table
from ..request.table import open_requested_table
from ..urls import parse_url_key

# This bounds how long a cache can show an image that has been withdrawn.
_MAX_AGE_SECONDS = 300


def hash_thumbnail(thumbnail: bytes) -> str:
    """Return the ETag of `thumbnail`. As `?v=` in its URL, it spares caches a revalidation."""
    return hashlib.sha256(thumbnail).hexdigest()[:16]


async def serve_thumbnail(datasette: Any, request: Any) -> Any:
    table = await open_requested_table(datasette, request)
    key = parse_url_key(request.url_vars["key"])

    @defer_trim()
    def read_content(conn: Connection) -> bytes | None:
        store = Store(conn, table.record)
        return store.read_thumbnail(store.find_serial(key))

    # `find_serial` hashes the row's blob.
    async with acquire_memory_slot(datasette, reads_blobs=table.record.source.is_inline):
        content = await table.db.execute_fn(read_content)
    if content is None:
        raise NotFoundError("there is no thumbnail for this key")
    version = hash_thumbnail(content)
    # Without the current version in its URL, a cached copy could be of the row's previous image.
    freshness = f"max-age={_MAX_AGE_SECONDS}" if request.args.get("v") == version else "no-cache"
    headers = {"etag": f'"{version}"', "x-content-type-options": "nosniff"}
    if request.actor is None and not {"authorization", "cookie"} & request.headers.keys():
        headers["cache-control"] = f"public, {freshness}"
    else:
        headers["cache-control"] = "private, no-store"
        if await can_view_table(datasette, None, table.db.name, table.name):
            # Not `public`, because a proxy in front of Datasette may require the credentials.
            set_cache_control(f"private, {freshness}")
    if headers["etag"] in request.headers.get("if-none-match", ""):
        return Response(b"", status=304, headers=headers, content_type="image/jpeg")
    headers["content-length"] = str(len(content))
    return Response(content, headers=headers, content_type="image/jpeg")
