"""The TIFF reader, which uses Pillow, or tifffile for the sample formats that Pillow lacks."""

import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile
lazy import tifffile

from ...errors import ColorhistError
from ..extensions import FORMATS_EXTRA
from ..layers import Layers
from ..metadata import TRANSPOSITIONS, Metadata, read_metadata, read_pillow_metadata
from ..pillow_limit import remove_pixel_limit
from ..raster import Box, Raster, ReadRequest, from_pillow, from_samples, split_image
from .common import get_bytes_per_pixel, get_file_size, get_rawmode, read_low_bytes, track_reads
lazy from . import raw

# Values of PhotometricInterpretation.
_WHITE_IS_ZERO, _LAB = 0, 8
_MODES = {_WHITE_IS_ZERO: "L", 1: "L", 2: "RGB", 5: "CMYK", _LAB: "LAB"}
_SENSOR_DATA = (32803, 34892)
# Values of ExtraSamples, and of NewSubfileType.
_PREMULTIPLIED_ALPHA, _ALPHA = 1, 2
_PREVIEW = 1
_BIG_ENDIAN_BIGTIFF = b"MM\0+"
# A first page that is not marked as a preview is a thumbnail if it is at most this wide and high,
# and a later page has its shape and at least twice its width.
_MAX_THUMBNAIL_SIDE = 256
_MAX_SEARCHED_PAGES = 8

# Without a handler, Python prints tifffile's warnings, which do not name the file.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class _Tiff(TiffImageFile):
    _setup = remove_pixel_limit(TiffImageFile._setup)


class _MainPage(NamedTuple):
    # The index of a page, followed by that of its SubIFD if it is one.
    indices: tuple[int, ...]
    is_sequence: bool


def read(file: IO[bytes], request: ReadRequest) -> Iterator[Raster]:
    signature, tags, image = file.read(4), Image.Exif(), None
    with track_reads(file, request.reservation, copies=2) as header:
        if b"+" not in signature:  # no camera writes BigTIFF
            tags.load_from_fp(header)
        main_page = _find_page_after_thumbnail(header, tags)
        is_raw = main_page is None and _is_camera_raw(tags)
        indices = main_page.indices if main_page else (0,)
        # Pillow cannot open a SubIFD.
        if signature != _BIG_ENDIAN_BIGTIFF and not is_raw and len(indices) == 1:
            with suppress(SyntaxError):  # Pillow has no mode for its samples
                image = _open_tiff(header, indices[0])
    if is_raw:
        yield from raw.read(file, request)
        return
    if image:
        raster = _read_with_pillow(image, file, request)
    else:
        raster = _read_with_tifffile(file, indices, tags, request)
    if main_page:
        raster.metadata.is_sequence = main_page.is_sequence
        raster.metadata.taken = (
            raster.metadata.taken or read_metadata((0, 0), lambda: tags, {}).taken
        )
    yield raster


def _find_page_after_thumbnail(file: IO[bytes], tags: Image.Exif) -> _MainPage | None:
    """Return the full-size page, if the first IFD is its thumbnail. `tags` is empty for BigTIFF."""
    if tags and not _may_be_thumbnail(tags):
        return None
    file.seek(0)
    # A corrupt later page must not fail the first.
    with suppress(Exception), tifffile.TiffFile(file, name="image.tif") as tiff:
        pages: list[Any] = list(islice(tiff.pages, _MAX_SEARCHED_PAGES))
        first = pages[0]
        # A RAW has its sensor data in a SubIFD, sometimes marked as grey or as YCbCr.
        pages += [
            page
            for page in islice(first.pages or (), _MAX_SEARCHED_PAGES)
            if page.photometric in _MODES and page.samplesperpixel > 1
        ]
        full_size = [page for page in pages if not page.is_reduced]
        for page in full_size:
            if page.photometric not in _SENSOR_DATA and _is_thumbnail_of(first, page):
                return _MainPage(page.treeindex, is_sequence=len(full_size) > 1)
    return None


def _may_be_thumbnail(tags: Image.Exif) -> bool:
    """Return False for most files, which spares them the import of tifffile."""
    width = tags.get(Tag.ImageWidth)
    if not isinstance(width, int) or Tag.DNGVersion in tags:
        return False
    return tags.get(Tag.NewSubfileType) == _PREVIEW or (
        width <= _MAX_THUMBNAIL_SIDE and bool(tags.get_ifd(IFD.IFD1))
    )


def _is_thumbnail_of(first: Any, page: Any) -> bool:
    scale = page.imagewidth / first.imagewidth
    if first.is_reduced:
        return bool(scale > 1)
    is_small = max(first.imagewidth, first.imagelength) <= _MAX_THUMBNAIL_SIDE
    return bool(is_small and scale >= 2 and abs(page.imagelength / scale - first.imagelength) < 2)


def _is_camera_raw(tags: Image.Exif) -> bool:
    """Return True if the first IFD is a DNG's, is sensor data, or only points to it, as in NEF."""
    is_preview = tags.get(Tag.NewSubfileType) == _PREVIEW or Tag.ImageWidth not in tags
    return (
        Tag.DNGVersion in tags
        or tags.get(Tag.PhotometricInterpretation) in _SENSOR_DATA
        or (is_preview and Tag.Make in tags)
        or (is_preview and Tag.SubIFDs in tags)
    )


def _open_tiff(file: IO[bytes], page_index: int) -> TiffImageFile:
    file.seek(0)
    image = _Tiff(file)
    image.seek(page_index)
    return image


def _read_with_pillow(image: TiffImageFile, file: IO[bytes], request: ReadRequest) -> Raster:
    tags, rawmode, metadata = image.tag_v2, get_rawmode(image), read_pillow_metadata(image)
    # Pillow transposes the image by copying it.
    copies = 2 if image.getexif().get(Tag.Orientation) in TRANSPOSITIONS else 1
    request.reservation.reserve_pixels(image.size, copies * get_bytes_per_pixel(image.mode))
    if image.use_load_libtiff or len(image.tile) > 1:
        # A strip or a tile is held whole, and libtiff maps the file.
        rows = min(tags.get(Tag.RowsPerStrip, math.inf), tags[Tag.ImageLength])
        pixels = tags.get(Tag.TileWidth, tags[Tag.ImageWidth]) * tags.get(Tag.TileLength, rows)
        bits = max(tags.get(Tag.BitsPerSample, (1,))) * tags.get(Tag.SamplesPerPixel, 1)
        request.reservation.reserve_bytes(
            pixels * max(bits / 8, get_bytes_per_pixel(image.mode)) + get_file_size(file)
        )
    image.load()
    low = read_low_bytes(image, rawmode, lambda: _open_tiff(file, image.tell()), metadata, request)
    return from_pillow(image, metadata, request, low)


def _read_with_tifffile(
    file: IO[bytes], indices: tuple[int, ...], tags: Image.Exif, request: ReadRequest
) -> Raster:
    file.seek(0)
    with tifffile.TiffFile(file, name="image.tif") as tiff:
        if not tiff.pages:
            raise EOFError("its directory is missing")
        page: Any = tiff
        for index in indices:
            page = page.pages[index]
        mode, size = _MODES.get(page.photometric), (page.imagewidth, page.imagelength)
        if mode is None or page.dtype is None or page.dtype.kind not in "uf" or page.imagedepth > 1:
            raise ColorhistError("this TIFF's kind of samples cannot be read")
        segment_ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        if max(segment_ends) > get_file_size(file):  # tifffile would pad the pixels with zeros
            raise EOFError("a strip or tile extends past the end of the file")
        request.reservation.reserve_pixels(size, page.samplesperpixel * page.dtype.itemsize)
        # A strip or a tile is held as read, as decompressed and as predicted.
        request.reservation.reserve_bytes(3 * math.prod(page.chunks) * page.dtype.itemsize)
        try:
            planes = page.asarray(squeeze=False, maxworkers=1, buffersize=2**20)
        except (ValueError, NotImplementedError, ImportError) as error:
            if "imagecodecs" in str(error):
                raise ColorhistError(f"this TIFF's compression needs {FORMATS_EXTRA}") from None
            raise
        metadata = read_metadata(
            size, lambda: tags, {"icc_profile": page.iccprofile or tiff.pages.first.iccprofile}
        )
        metadata.transposition = TRANSPOSITIONS.get(
            page.tags.valueof(Tag.Orientation, tags.get(Tag.Orientation))
        )
        metadata.is_sequence = tiff.pages.is_multipage
    samples = planes[0, 0] if len(planes) == 1 else np.moveaxis(planes[:, 0, ..., 0], 0, -1)
    if mode == "LAB":
        return _wrap_lab_samples(samples, metadata)
    extra = page.extrasamples[0] if page.extrasamples else None
    samples = samples[..., : len(mode) + (extra in (_PREMULTIPLIED_ALPHA, _ALPHA))]
    white = 1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max
    if page.photometric == _WHITE_IS_ZERO:
        np.subtract(white, samples[..., 0], out=samples[..., 0])
    if extra == _PREMULTIPLIED_ALPHA:
        for row in samples:
            opacity = (row[:, -1:] / white).clip(1e-4)
            row[:, :-1] = np.minimum(row[:, :-1] / opacity, white)
    return from_samples(samples, mode, metadata, request)


def _wrap_lab_samples(samples: Any, metadata: Metadata) -> Raster:
    """Lightness is unsigned, and a* and b* are signed. Pillow converts their high bytes."""
    if samples.dtype.kind != "u":
        raise ColorhistError("this TIFF's kind of samples cannot be read")

    def read_box(box: Box) -> Layers:
        lab = samples[box[1] : box[3], box[0] : box[2], :3] >> 8 * (samples.itemsize - 1)
        return split_image(Image.frombytes("LAB", lab.shape[1::-1], lab.astype(np.uint8).tobytes()))

    return Raster(metadata.stored_size, read_box, replace(metadata, color_space=None), None)
