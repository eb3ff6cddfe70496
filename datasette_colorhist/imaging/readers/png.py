"""The PNG reader. It handles cICP, which Pillow skips, and large chunks, which it rejects."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any

import numpy as np
from PIL.PngImagePlugin import PngImageFile, PngStream

from ...color.perception import apply_ramp
from ..budget import Reservation
from ..layers import Layers
from ..metadata import read_pillow_metadata
from ..raster import Box, Raster, ReadRequest, from_pillow, split_samples
from .common import (
    ITEM_BYTES,
    BudgetedImageFile,
    get_bytes_per_pixel,
    get_rawmode,
    iter_later_frames,
    read_low_bytes,
)

_MAX_PROFILE_BYTES = 2**24
# Text can hold EXIF or XMP, and so the orientation. Once there is this much, the rest is skipped.
_MAX_TEXT_BYTES = 2**20
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_PIXEL_CHUNKS = (b"IDAT", b"fdAT")
_ANIMATION_BYTES_PER_PIXEL = 20
# The 8-bit levels of black and white in a narrow-range image.
_NARROW_BLACK, _NARROW_WHITE = 16, 235


def read(file: IO[bytes], request: ReadRequest) -> Iterator[Raster]:
    image = _Png(file, request.reservation)
    rawmode = get_rawmode(image)
    image.load()  # EXIF may follow the pixels
    metadata, position = read_pillow_metadata(image), file.tell()
    low = read_low_bytes(image, rawmode, lambda: _Png(file, request.reservation), metadata, request)

    def iter_frames() -> Iterator[Raster]:
        yield from_pillow(image, metadata, request, low)
        file.seek(position)
        yield from iter_later_frames(image, metadata, request, _ANIMATION_BYTES_PER_PIXEL)

    return map(_expand_range, iter_frames()) if image.info.get("is_narrow_range") else iter_frames()


def _expand_range(raster: Raster) -> Raster:
    """Scale the narrow-range colour of `raster` to the full range. Alpha is always full-range."""

    def read_box(box: Box) -> Layers:
        layers = raster.read_box(box)
        levels = np.asarray(layers.color, np.float32) + np.asarray(layers.low or 0) / 256
        signal = apply_ramp(np.atleast_3d(levels), _NARROW_BLACK, _NARROW_WHITE)
        expanded = split_samples(signal, layers.color.mode, white=1)
        return Layers(expanded.color, layers.alpha, expanded.low)

    return replace(raster, read_box=read_box)


class _Png(BudgetedImageFile, PngImageFile):
    def __setattr__(self, name: str, value: Any) -> None:
        # Pillow has no hook to replace its chunk parser.
        if name == "png" and value:
            value = _Chunks(value.fp, self.reservation)
        super().__setattr__(name, value)


class _Chunks(PngStream):
    def __init__(self, file: IO[bytes], reservation: Reservation) -> None:
        super().__init__(file)
        self.file, self.reservation = file, reservation

    def call(self, cid: bytes, pos: int, length: int) -> bytes:
        if cid not in _PIXEL_CHUNKS:
            self.reservation.reserve_bytes(4 * length + ITEM_BYTES)
        if cid in _TEXT_CHUNKS:
            if max(length, self.text_memory) <= _MAX_TEXT_BYTES:
                with suppress(ValueError):  # it expands past Pillow's limit
                    return super().call(cid, pos, length)
            self.file.seek(pos)
            return self.file.read(length)
        content = super().call(cid, pos, length)
        if cid in (b"IHDR", b"acTL"):
            still_bytes = get_bytes_per_pixel(self.im_mode)
            self.reservation.reserve_pixels(
                self.im_size, _ANIMATION_BYTES_PER_PIXEL if self.im_n_frames else still_bytes
            )
        return content

    def chunk_cICP(self, pos: int, length: int) -> bytes:
        content = self.file.read(length)
        self.im_info["cicp"] = content[0], content[1]
        self.im_info["is_narrow_range"] = content[3:4] == b"\0"
        return content

    def chunk_iCCP(self, pos: int, length: int) -> bytes:
        content = self.file.read(length)
        _name, _, rest = content.partition(b"\0")
        with suppress(zlib.error):
            profile = zlib.decompressobj().decompress(rest[1:], _MAX_PROFILE_BYTES)
            self.reservation.reserve_bytes(4 * len(profile))
            self.im_info["icc_profile"] = profile
        return content
