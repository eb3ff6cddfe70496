"""Receive and decode an uploaded image with bounded memory.

The body is spooled, so a slow client does not occupy a decoder thread. Every
temporary file is deleted before the response is sent.
"""

import asyncio
import io
import shutil
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from functools import partial
from tempfile import TemporaryDirectory
from typing import IO, Any

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, FormParser, parse_options_header

from ...errors import ColorhistError, TooLargeError
from ..concurrency import run_decoder
from ..responses import HttpError
from ..settings import get_max_upload_mb
from ..spool import IDLE_TIMEOUT_SECONDS, Spool

IMAGE_FIELD = "image"
MEGABYTE = 1024 * 1024
MAX_IN_MEMORY_BYTES = MEGABYTE // 4
# The spooled bodies together may be this many times `max_upload_mb`.
MAX_SPOOLED_UPLOADS = 32
MAX_FORM_PARTS = 100
MAX_FORM_TEXT_BYTES = 64 * 1024
_FORM_TEXT_ERROR = (
    f"the form's text is past the limit of {MAX_FORM_TEXT_BYTES:,} bytes: "
    "send the image as a file, with a filename"
)

type FormFields = list[tuple[str, str]]


def get_max_upload_bytes(datasette: Any) -> int:
    return int(get_max_upload_mb(datasette) * MEGABYTE)


async def receive_upload[T](
    datasette: Any, request: Any, decode: Callable[[IO[bytes], FormFields], T]
) -> T:
    """Return `decode(image, fields)` for a POST whose body is an image or a multipart form."""
    max_bytes = get_max_upload_bytes(datasette)
    content_type, options = parse_options_header(request.headers.get("content-type"))
    is_form = content_type.lower() == b"multipart/form-data"

    def decode_body(body: IO[bytes]) -> T:
        form: AbstractContextManager[tuple[IO[bytes], FormFields]]
        form = _parse_form(body, options.get(b"boundary")) if is_form else nullcontext((body, []))
        with form as (image, fields):
            image_bytes = image.seek(0, io.SEEK_END)
            if image_bytes > max_bytes:
                raise _build_size_error(datasette)
            if not image_bytes:
                raise ColorhistError(
                    f"no image was sent: POST one as the body, or as the form field {IMAGE_FIELD!r}"
                )
            return decode(image, fields)

    try:
        async with _spool_body(
            datasette, request, max_bytes + is_form * MAX_FORM_TEXT_BYTES
        ) as body:
            return await run_decoder(datasette, partial(decode_body, body))
    except TooLargeError as error:
        raise HttpError(str(error), 413) from None


@contextmanager
def _parse_form(body: IO[bytes], boundary: bytes | None) -> Iterator[tuple[IO[bytes], FormFields]]:
    """Yield the first complete `IMAGE_FIELD` part, or else an empty file, and the text fields."""
    images: list[IO[bytes]] = []
    fields: list[tuple[bytes, bytes]] = []

    def add_part(part: Field | File) -> None:
        name = part.field_name or b""
        is_image = name == IMAGE_FIELD.encode()
        if isinstance(part, File):
            file: Any = stack.enter_context(part.file_object)
            # The decoder takes a real file object, not the wrapper of `NamedTemporaryFile`.
            images.append(file if part.in_memory else file.file)
            if not is_image:
                raise ColorhistError(f"send the file in the field {IMAGE_FIELD!r}")
        elif is_image:
            images.append(io.BytesIO(part.value or b""))
        else:
            fields.append((name, part.value or b""))
        if len(images) + len(fields) > MAX_FORM_PARTS:
            raise TooLargeError(f"the form has more than {MAX_FORM_PARTS} parts")
        if sum(len(name) + len(value) for name, value in fields) > MAX_FORM_TEXT_BYTES:
            raise TooLargeError(_FORM_TEXT_ERROR)

    # The parser never reports a truncated file, so only removing its directory deletes it.
    with TemporaryDirectory(ignore_cleanup_errors=True) as directory, ExitStack() as stack:
        # `parse_form` takes no limits, and would read a text field of any size into memory.
        config = {
            "UPLOAD_DIR": directory,
            "MAX_MEMORY_FILE_SIZE": MAX_IN_MEMORY_BYTES,
            "MAX_FIELD_SIZE": MAX_FORM_TEXT_BYTES,
        }
        try:
            parser = FormParser(
                "multipart/form-data", add_part, add_part, boundary=boundary or None, config=config
            )
            body.seek(0)
            shutil.copyfileobj(body, parser)
        except FormParserError as error:
            if str(error).startswith("Field exceeded"):
                raise TooLargeError(_FORM_TEXT_ERROR) from None
            raise ColorhistError(f"the multipart body is malformed: {str(error)[:200]}") from None
        yield (
            images[0] if images else io.BytesIO(),
            [
                (name.decode(errors="replace"), text.decode(errors="replace"))
                for name, text in fields
            ],
        )


@asynccontextmanager
async def _spool_body(datasette: Any, request: Any, max_bytes: int) -> AsyncIterator[IO[bytes]]:
    content_length = request.headers.get("content-length", "")
    if content_length.isdecimal() and float(content_length) > max_bytes:
        raise _build_size_error(datasette)
    with Spool("uploads", MAX_SPOOLED_UPLOADS * max_bytes) as body:
        async for chunk in _receive_chunks(request):
            if body.size + len(chunk) > max_bytes:
                raise _build_size_error(datasette)
            body.append(chunk)
        yield body


async def _receive_chunks(request: Any) -> AsyncIterator[bytes]:
    message = {"more_body": True}
    while message.get("more_body"):
        try:
            async with asyncio.timeout(IDLE_TIMEOUT_SECONDS):
                message = await request.receive()
        except TimeoutError:
            raise HttpError(f"the upload stalled for {IDLE_TIMEOUT_SECONDS} seconds", 408) from None
        if message["type"] != "http.request":
            raise ColorhistError("the upload was cut short")
        yield message.get("body", b"")


def _build_size_error(datasette: Any) -> TooLargeError:
    return TooLargeError(
        f"the upload is past the limit of {get_max_upload_mb(datasette):g} MB (max_upload_mb): "
        "send a smaller image"
    )
