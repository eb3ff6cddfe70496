"""Encoding and inspection of the small images that are embedded in pages."""

import io
import struct
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..errors import ColorhistError
from .thumbnails import THUMBNAIL_QUALITY

_START_OF_IMAGE = b"\xff\xd8"
_START_OF_FRAME = b"\xff\xc0"
_END_OF_IMAGE = b"\xff\xd9"


def to_png(pixels: NDArray[np.uint8]) -> bytes:
    """Encode `pixels`, of shape (height, width, 3 or 4), as a PNG."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def is_complete_jpeg(content: bytes) -> bool:
    return content.startswith(_START_OF_IMAGE) and content.endswith(_END_OF_IMAGE)


def is_thumbnail(content: bytes) -> bool:
    """Return True if `content` starts like our thumbnails: no metadata, and the same tables."""
    return content.startswith(_build_thumbnail_header())


def read_aspect_ratio(thumbnail: bytes) -> float:
    """Return width / height from the frame header of `thumbnail`, a baseline JPEG."""
    _, _, frame = thumbnail.partition(_START_OF_FRAME)
    height, width = struct.unpack(">3xHH", frame[:7].ljust(7, b"\0"))
    return round(width / height, 3) if width and height else 1


@cache
def _build_thumbnail_header() -> bytes:
    file = io.BytesIO()
    Image.new("RGB", (1, 1)).save(file, "JPEG", quality=THUMBNAIL_QUALITY)
    return file.getvalue().partition(_START_OF_FRAME)[0]


def open_thumbnail(thumbnail: bytes) -> Image.Image:
    """Return a stored thumbnail in RGB, for a library that takes Pillow images."""
    try:
        return Image.open(io.BytesIO(thumbnail), formats=["JPEG"]).convert("RGB")
    except OSError as error:
        raise ColorhistError("a thumbnail is damaged: ingest its image again") from error
