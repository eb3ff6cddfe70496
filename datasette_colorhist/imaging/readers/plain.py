"""The GIF, BMP, WebP and AVIF readers, which use Pillow's plugins."""

import re
from collections.abc import Iterator
from typing import IO, Any

from PIL.AvifImagePlugin import AvifImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.WebPImagePlugin import WebPImageFile

from ..metadata import read_pillow_metadata
from ..pillow_limit import ImageModuleProxy, override_globals, remove_pixel_limit
from ..raster import Raster, ReadRequest, from_pillow
from .common import BudgetedImageFile, get_file_size, iter_later_frames, track_reads

_WEBP_PIXEL_BYTES = 17
_AVIF_HEADER_BYTES = 2**16
# Flags in an AVIF's av1C box.
_HIGH_BIT_DEPTH, _CHROMA_420 = 0x40, 0x04


class _Gif(BudgetedImageFile, GifImageFile):
    bytes_per_pixel = 3
    _seek = remove_pixel_limit(GifImageFile._seek)
    _crop = remove_pixel_limit(GifImageFile._crop)

    def __setattr__(self, name: str, value: Any) -> None:
        # Any frame may enlarge the canvas, and Pillow fills it while reading the header.
        if name == "_size":
            self.reservation.reserve_pixels(value, self.bytes_per_pixel)
        super().__setattr__(name, value)


class _WebP(BudgetedImageFile, WebPImageFile):
    def _open(self) -> None:
        # Pillow checks the size just before the decoder allocates the canvas.
        proxy = ImageModuleProxy(
            check_size=lambda size: self.reservation.reserve_pixels(size, _WEBP_PIXEL_BYTES)
        )
        override_globals(WebPImageFile._open, Image=proxy)(self)


class _Avif(BudgetedImageFile, AvifImageFile):
    def load(self) -> Any:
        # libavif gets half of this as its limit on a frame, whatever size the header declares.
        proxy = ImageModuleProxy(max_pixels=int(2e6 * self.reservation.max_megapixels))
        return override_globals(AvifImageFile.load, Image=proxy)(self)


def read_gif(file: IO[bytes], request: ReadRequest) -> Iterator[Raster]:
    with track_reads(file, request.reservation, copies=2) as header:
        image = _Gif(header, request.reservation)
    metadata = read_pillow_metadata(image)
    image.load()
    yield from_pillow(image, metadata, request)
    image.bytes_per_pixel = 22
    yield from iter_later_frames(image, metadata, request, image.bytes_per_pixel)


def read_bmp(file: IO[bytes], request: ReadRequest) -> Iterator[Raster]:
    image = BmpImageFile(file)
    request.reservation.reserve_pixels(image.size, 4)
    image.load()
    yield from_pillow(image, read_pillow_metadata(image), request)


def read_webp(file: IO[bytes], request: ReadRequest) -> Iterator[Raster]:
    request.reservation.reserve_bytes(2 * get_file_size(file))
    image = _WebP(file, request.reservation)
    request.reservation.reserve_pixels(image.size, _WEBP_PIXEL_BYTES)
    metadata = read_pillow_metadata(image)
    image.load()
    yield from_pillow(image, metadata, request)
    yield from iter_later_frames(image, metadata, request, 22)


def read_avif(file: IO[bytes], request: ReadRequest) -> Iterator[Raster]:
    request.reservation.reserve_bytes(2 * get_file_size(file))
    header = file.read(_AVIF_HEADER_BYTES)
    image = _Avif(file, request.reservation)
    # Pillow passes on neither the colour codes nor the depth.
    if codes := re.search(rb"colrnclx\0(.)\0(.)", header, re.DOTALL):
        names = "color_primaries", "transfer_characteristics"
        image.info["nclx_profile"] = dict(zip(names, map(ord, codes.groups()), strict=True))
    stated_flags = set(map(ord, re.findall(rb"av1C\x81.(.)", header, re.DOTALL)))
    plane_bytes = sum(
        (1.5 if flags & _CHROMA_420 else 3) * (2 if flags & _HIGH_BIT_DEPTH else 1)
        for flags in stated_flags or {_HIGH_BIT_DEPTH}
    )
    request.reservation.reserve_pixels(image.size, 4 + len(image.mode) + 2 * plane_bytes)
    metadata = read_pillow_metadata(image)
    image.load()
    yield from_pillow(image, metadata, request)
    # The decoder keeps up to eight frames to predict from.
    yield from iter_later_frames(image, metadata, request, 16 + 10 * plane_bytes)
