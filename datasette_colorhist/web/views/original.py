"""Serve a row's full image: its blob or, if the settings allow, a reduced copy of its file."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ...errors import NotFoundError, UnreachableError
from ...imaging.decode import decode
from ...imaging.formats import detect_format
from ...ingest.readers import load_reader
from ...store.record import Key
from ...store.store import Store
from ..concurrency import run_decoder
from ..request.table import IndexedTable, open_requested_table, run_search
from ..settings import get_max_megapixels, get_table_settings
from ..spool import Spool, SpooledResponse, spool_download
from ..urls import parse_url_key

REDUCED_SIDE = 1600
REDUCED_QUALITY = 85
# Browsers show these, and none can hold a script.
_PASSTHROUGH_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "AVIF")
_HEADERS = {
    "cache-control": "private, max-age=300",
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; sandbox",
    "x-content-type-options": "nosniff",
}
_NO_ORIGINAL = "there is no original for this key"


def can_serve_originals(table: IndexedTable) -> bool:
    source = table.record.source
    is_allowed = get_table_settings(table.datasette, table.db.name, table.name)["originals"] is True
    return source.is_inline or (source.has_files and is_allowed)


async def serve_original(datasette: Any, request: Any) -> Any:
    table = await open_requested_table(datasette, request)
    if not can_serve_originals(table):
        raise NotFoundError("the originals of this table are not served")
    key = parse_url_key(request.url_vars["key"])
    source = await run_search(table, lambda store: _open_source(store, key))

    def encode_reduced_copy() -> Spool:
        try:
            decoded = decode(
                source,
                max_megapixels=get_max_megapixels(datasette),
                assume_profile=table.record.assumed_profile,
            )
            return spool_download(decoded.encode_thumbnail(REDUCED_SIDE, REDUCED_QUALITY))
        except UnreachableError:
            raise NotFoundError(_NO_ORIGINAL) from None

    with ExitStack() as stack:
        if isinstance(source, Spool):
            stack.enter_context(source).seek(0)
            if (image_format := detect_format(source)) in _PASSTHROUGH_FORMATS:
                stack.pop_all()
                return _build_response(source, image_format)
        return _build_response(await run_decoder(datasette, encode_reduced_copy), "JPEG")


def _build_response(body: Spool, image_format: str) -> SpooledResponse:
    content_type = f"image/{image_format.lower()}"
    return SpooledResponse(body, headers=dict(_HEADERS), content_type=content_type)


def _open_source(store: Store, key: Key) -> Spool | Path:
    """Return the row's file, or a spool of its blob, so that the blob can leave memory."""
    row = store.read_source(store.find_serial(key))
    source = load_reader(store).find_servable_original(*row) if row else None
    if source is None:
        raise NotFoundError(_NO_ORIGINAL)
    return spool_download(source) if isinstance(source, bytes) else source
