"""Helpers that several readers use."""

import io
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, cast

from PIL import Image
from PIL.ImageFile import ImageFile

from ..budget import Reservation
from ..metadata import Metadata
from ..raster import Raster, ReadRequest, from_pillow, get_color_mode

# The size of the Python objects for one header item, such as a tag, a chunk or a segment.
ITEM_BYTES = 200
_OTHER_BYTE_ORDER = {
    "16B": "16L",
    "16L": "16B",
    "16N": "16B" if sys.byteorder == "little" else "16L",
}
# Frames can only be decoded in order, so the search for one that is not blank is limited.
_MAX_FRAMES = 200
_MAX_BOX_COUNT = 256
# Special values of a box's 32-bit size: the rest of the file, or a 64-bit size follows.
_SIZE_TO_END, _EXTENDED_SIZE = 0, 1


class BudgetedImageFile(ImageFile):
    """A base class that gives a Pillow plugin's hooks access to `reservation`."""

    def __init__(self, file: IO[bytes], reservation: Reservation) -> None:
        self.reservation = reservation
        file.seek(0)
        super().__init__(file)


def get_file_size(file: IO[bytes]) -> int:
    position = file.tell()
    length = file.seek(0, io.SEEK_END)
    file.seek(position)
    return length


def iter_boxes(file: IO[bytes]) -> Iterator[tuple[bytes, int]]:
    """Yield each top-level ISO BMFF box's type and payload size, with `file` at the payload."""
    offset, file_size = 0, get_file_size(file)
    for _ in range(_MAX_BOX_COUNT):
        if offset >= file_size:
            return
        file.seek(offset)
        size, box_type, extended_size = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
        start = file.seek(offset + (16 if size == _EXTENDED_SIZE else 8))
        offset += {_SIZE_TO_END: file_size - offset, _EXTENDED_SIZE: extended_size}.get(size, size)
        yield box_type, max(offset - start, 0)


def get_bytes_per_pixel(mode: str) -> int:
    """Return the bytes that Pillow allocates for one pixel of `mode`."""
    return 1 if mode in ("1", "L", "P") else 2 if mode.startswith("I;16") else 4


class _TrackedFile:
    def __init__(self, file: IO[bytes], on_read: Callable[[int], None] | None) -> None:
        self.file, self.on_read = file, on_read

    def read(self, size: int = -1) -> bytes:
        content = self.file.read(size)
        if self.on_read:
            self.on_read(len(content))
        return content

    def __getattr__(self, name: str) -> Any:
        return getattr(self.file, name)


@contextmanager
def track_reads(file: IO[bytes], reservation: Reservation, copies: int) -> Iterator[IO[bytes]]:
    """Yield `file`, reserving `copies` times the size of each read: Pillow keeps headers."""
    meter = _TrackedFile(
        file, lambda length: reservation.reserve_bytes(copies * length + ITEM_BYTES)
    )
    file.seek(0)
    yield cast(IO[bytes], meter)
    meter.on_read = None


def get_rawmode(image: ImageFile) -> str:
    """Return the raw mode of the stored samples. `image` must not be loaded yet."""
    args = image.tile[0].args if image.tile else None
    return str(args[0] if isinstance(args, tuple) else args)


def read_low_bytes(
    image: ImageFile,
    rawmode: str,
    reopen: Callable[[], ImageFile],
    metadata: Metadata,
    request: ReadRequest,
) -> Image.Image | None:
    """Return the low bytes of 16-bit colour, if a profile or a transparent colour needs them.

    Pillow keeps the high bytes, so this decodes `reopen()` with the opposite byte order.
    """
    if rawmode[-3:] not in _OTHER_BYTE_ORDER or rawmode[:3] not in ("RGB", "CMY"):
        return None
    if "transparency" not in image.info and not request.get_conversion(
        metadata, get_color_mode(image)
    ):
        return None
    request.reservation.reserve_bytes(image.width * image.height * get_bytes_per_pixel(image.mode))
    low, swapped = reopen(), rawmode[:-3] + _OTHER_BYTE_ORDER[rawmode[-3:]]
    low.tile = [
        tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
        for tile in low.tile
    ]
    return low


def iter_later_frames(
    image: Any, metadata: Metadata, request: ReadRequest, bytes_per_pixel: float
) -> Iterator[Raster]:
    """Yield an animation's other frames, starting at the middle, after any fade-in."""
    if not image.is_animated:
        return
    request.reservation.reserve_pixels(image.size, bytes_per_pixel)
    max_frame_count = request.reservation.max_megapixels * 1e6 // (image.width * image.height)
    count = min(image.n_frames, _MAX_FRAMES, max(int(max_frame_count), 2))
    for frame in (*range(count // 2, count), *range(1, count // 2)):
        image.seek(frame)
        image.load()
        yield from_pillow(image, metadata, request)
