"""The JPEG reader, which decodes at a reduced size and tolerates a missing end marker."""

import io
import re
import zlib
from collections.abc import Iterator
from typing import IO

from PIL.JpegImagePlugin import MARKER, SOF, JpegImageFile

from ..metadata import Metadata, read_pillow_metadata
from ..pillow_limit import override_globals, remove_pixel_limit
from ..raster import Raster, ReadRequest, from_pillow, iter_strip_boxes
from .common import get_bytes_per_pixel, get_file_size, track_reads

_END_OF_IMAGE = b"\xff\xd9"
# The decoder reads up to eight bytes ahead. These are no valid code, so they add no pixels.
_LOOKAHEAD = b"\xff\x00" * 8
_NOISE = bytes(range(255)) * 2
# The header of a scan that brings its channels' last coefficient to full precision.
_FINAL_SCAN = rb"\xff\xda\0[\x08\x0a\x0c\x0e][\1-\4]((?:..){1,4}?).\x3f[\0\x10]"


# Pillow's table of marker handlers. `SOF` is the one that checks the pixel limit.
_MARKERS = {
    marker: (name, description, remove_pixel_limit(SOF) if handler is SOF else handler)
    for marker, (name, description, handler) in MARKER.items()
}


class _Jpeg(JpegImageFile):
    _open = override_globals(JpegImageFile._open, MARKER=_MARKERS)
    # The bytes that the decoder receives at the end of the file.
    padding = _LOOKAHEAD
    is_at_eof = False

    def load_read(self, read_bytes: int) -> bytes:
        content = super().load_read(read_bytes)
        if content or self.is_at_eof:
            return content
        self.is_at_eof = True
        return self.padding


def read(file: IO[bytes], request: ReadRequest) -> Iterator[Raster]:
    image = open_jpeg(file, request)
    yield load_jpeg(image, file, read_pillow_metadata(image), request)


def open_jpeg(file: IO[bytes], request: ReadRequest) -> _Jpeg:
    with track_reads(file, request.reservation, copies=3) as header:
        return _Jpeg(header)


def load_jpeg(image: _Jpeg, file: IO[bytes], metadata: Metadata, request: ReadRequest) -> Raster:
    """Decode a newly opened `image` at the smallest size that `request` allows."""
    size = image.size
    factor = request.get_reduction_factor(metadata.transpose_size(size))
    image.draft(None, (int(size[0] / factor), int(size[1] / factor)))
    pixel_bytes = get_bytes_per_pixel(image.mode)
    if not _has_several_scans(image, file):
        request.reservation.reserve_pixels(image.size, pixel_bytes)
        image.load()
        return from_pillow(image, metadata, request)

    # With several scans, the decoder keeps every coefficient, and waits for the end marker.
    request.reservation.reserve_pixels(
        size, 2 * _count_samples_per_pixel(image) + pixel_bytes * (image.width / size[0]) ** 2
    )
    image.padding, start = _END_OF_IMAGE, file.tell()
    image.load()
    if image.is_at_eof and not _has_every_scan(file, start, request):
        raise EOFError("its last scan is missing or incomplete")
    return from_pillow(image, metadata, request)


def _has_several_scans(image: JpegImageFile, file: IO[bytes]) -> bool:
    """`file` must be positioned after the first scan's header. Its position is preserved."""
    length = 8 + 2 * len(image.getbands())
    file.seek(-length, io.SEEK_CUR)
    scan_has_every_channel = file.read(length).startswith(b"\xff\xda")
    return "progressive" in image.info or not scan_has_every_channel


def _count_samples_per_pixel(image: JpegImageFile) -> float:
    _ids, x_factors, y_factors, _tables = zip(*image.layer, strict=True)
    return float(
        sum(x * y for x, y in zip(x_factors, y_factors, strict=True))
        / (max(x_factors) * max(y_factors))
    )


def _has_every_scan(file: IO[bytes], after_first_header: int, request: ReadRequest) -> bool:
    """Return True if each channel has its final scan, and further data would change no pixel."""
    request.reservation.reserve_bytes(get_file_size(file))
    # Ten bytes are the header of a first scan with one channel, which may be that channel's last.
    file.seek(after_first_header - 10)
    scans = re.findall(_FINAL_SCAN, file.read(), re.DOTALL)
    finished = {channel for channels in scans for channel in channels[::2]}

    def compute_checksums(padding: bytes) -> list[int]:
        image = open_jpeg(file, request)
        request.reservation.check(image.width * image.height * get_bytes_per_pixel(image.mode))
        image.padding = padding + _END_OF_IMAGE
        return [
            zlib.crc32(image.crop(box).tobytes()) for box in iter_strip_boxes((0, 0, *image.size))
        ]

    channels = open_jpeg(file, request).layers
    return len(finished) == channels and compute_checksums(b"") == compute_checksums(_NOISE)
