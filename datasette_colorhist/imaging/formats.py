"""Format detection from a file's content, and the reader for each supported format."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from pkgutil import resolve_name
from typing import IO

from ..errors import ColorhistError
from .extensions import FORMATS_EXTRA, JPEG_XL_WITHOUT_READER, READS_JPEG_XL
from .raster import Raster, ReadRequest

# A reader yields the first frame, and then other frames to try if that one is blank.
Reader = Callable[[IO[bytes], ReadRequest], Iterator[Raster]]

HEADER_BYTES = 512

# The first match counts. Most RAW files begin as TIFFs do, and the TIFF reader passes them on.
_FORMATS = {
    "JPEG": (rb"\xff\xd8\xff", "jpeg:read"),
    "PNG": (rb"\x89PNG\r\n\x1a\n", "png:read"),
    "WEBP": (rb"RIFF....WEBP", "plain:read_webp"),
    "GIF": (rb"GIF8[79]a", "plain:read_gif"),
    "RAW": (
        rb"II\*\0....(CR|IIII)|IIR[OS]|MMOR|IIU\0|FUJIFILM|FOVb|\0MRM|....ftypcrx |II....HEAPCCDR",
        "raw:read",
    ),
    "TIFF": (rb"II[*+]\0|MM\0[*+]", "tiff:read"),
    "BMP": (rb"BM.{12}[\x0c-\x7c]\0\0\0", "plain:read_bmp"),
    "AVIF": (rb"....ftyp(....){0,8}avi[fs]", "plain:read_avif"),
    "HEIC": (rb"....ftyp(he[iv][cxms]|m[is]f1)", "heic:read"),
    "JPEG2000": (rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", "jpeg2000:read"),
    "JXL": (rb"\xff\x0a|\0\0\0\x0cJXL ", "jpeg_xl:read"),
    "PSD": (rb"8BPS", "photoshop:read"),
}
READABLE_FORMATS = tuple(_FORMATS)
_UNREADABLE = {
    "SVG": rb"(\xef\xbb\xbf)?\s*(<\?xml.*|<!--.*)?<(svg|!DOCTYPE svg)",
    "PostScript": rb"%!PS|\xc5\xd0\xd3\xc6",
}
_WEB_PAGE = rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)"


class UnsupportedFormatError(ColorhistError):
    """An image in a recognized format that has no reader."""

    def __init__(self, kind: str, message: str = "") -> None:
        super().__init__(message or f"{kind} images cannot be read")
        self.kind = kind


def detect_format(file: IO[bytes]) -> str:
    """Return the name of the format of `file`, or raise `ColorhistError` if it is unsupported."""
    file.seek(0)
    header = file.read(HEADER_BYTES)
    if not header:
        raise ColorhistError("the file is empty")
    for kind, pattern in _UNREADABLE.items():
        if re.match(pattern, header, re.DOTALL):
            raise UnsupportedFormatError(kind)
    for name, (pattern, _) in _FORMATS.items():
        if re.match(pattern, header, re.DOTALL):
            if name == "JXL" and not READS_JPEG_XL:
                raise UnsupportedFormatError(
                    JPEG_XL_WITHOUT_READER, f"JPEG XL needs {FORMATS_EXTRA}"
                )
            return name
    if re.match(_WEB_PAGE, header):
        raise ColorhistError("not an image but an HTML page")
    raise ColorhistError(f"not an image in a format that can be read ({', '.join(_FORMATS)})")


@cache
def load_reader(format: str) -> Reader:
    """Import the reader for `format` on first use, because some need large libraries."""
    reader: Reader = resolve_name(f"{__package__}.readers.{_FORMATS[format][1]}")
    return reader
