"""The camera RAW reader, which uses the embedded preview or else demosaics at half size."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any, BinaryIO, cast

import rawpy
from PIL import Image
from PIL.ExifTags import Base as Tag

from ...errors import ColorhistError
from .. import icc
from ..layers import Size
from ..metadata import (
    TRANSPOSITIONS,
    Metadata,
    parse_exif_time,
    read_metadata,
    read_pillow_metadata,
)
from ..profiles import ColorSpace
from ..raster import Raster, ReadRequest, from_samples
from .common import get_file_size
from .jpeg import load_jpeg, open_jpeg

# A preview is used if its long side has at least this many pixels.
_MIN_PREVIEW_SIDE = 256
# EXIF's orientation for each of LibRaw's flips.
_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)
# Enough for a sensor with three colours at each pixel, which LibRaw cannot halve.
_DEMOSAIC_BYTES_PER_PIXEL = 24
_HEADER_BYTES = 2**17
_EXIF_TIME = rb"\d{4}:\d\d:\d\d \d\d:\d\d:\d\d"
# IFD entries that mean Adobe RGB, in both byte orders. EXIF's ColorSpace is 2 or "uncalibrated",
# since a camera has no third setting. A NEF has ColorSpace only in its maker note.
_ADOBE_RGB_ENTRY = re.compile(
    rb"\x01\xa0\x03\0\x01\0\0\0(\xff\xff|\x02\0)|\xa0\x01\0\x03\0\0\0\x01(\xff\xff|\0\x02)"
    rb"|Nikon\0\x02.{13}(.{12}){0,40}(\x1e\0\x03\0\x01\0\0\0\x02\0|\0\x1e\0\x03\0\0\0\x01\0\x02)",
    re.DOTALL,
)
# By the value of DNG's PreviewColorSpace. The other values are sRGB or grey.
_PREVIEW_PROFILES = {3: icc.build_adobe_rgb_profile, 4: icc.build_prophoto_rgb_profile}
_MAX_SUB_IFDS = 16


def read(file: IO[bytes], request: ReadRequest) -> Iterator[Raster]:
    request.reservation.reserve_bytes(2 * get_file_size(file))
    with rawpy.RawPy() as raw:
        try:
            file.seek(0)
            raw.open_buffer(cast(BinaryIO, file))
            metadata = _read_raw_metadata(raw.sizes, file)
            yield _read_preview(raw, metadata, request) or _demosaic(raw, metadata, request)
        except rawpy.LibRawError as error:
            raise ColorhistError(
                "the camera RAW is damaged or cut short, or from a camera that LibRaw does not "
                f"know ({type(error).__name__})"
            ) from error


def _read_raw_metadata(sizes: Any, file: IO[bytes]) -> Metadata:
    exif = Image.Exif()

    def read_exif() -> Image.Exif:
        file.seek(0)
        exif.load_from_fp(file)
        return exif

    metadata = read_metadata((sizes.width, sizes.height), read_exif, {})
    metadata.format = "RAW"
    metadata.transposition = TRANSPOSITIONS.get(_ORIENTATIONS[sizes.flip & 7])
    # Formats not based on TIFF store EXIF at other offsets. rawpy gives the time only after
    # unpacking the whole sensor.
    file.seek(0)
    header = file.read(_HEADER_BYTES)
    if not metadata.taken and (match := re.search(_EXIF_TIME, header)):
        metadata.taken = parse_exif_time(match[0].decode())
    if Tag.DNGVersion in exif:
        # Converters mark every DNG as uncalibrated, and render its previews again.
        if code := _read_preview_color_space(exif, file):
            metadata.color_space = _PREVIEW_PROFILES.get(code, bytes)()
    elif metadata.color_space is None and _ADOBE_RGB_ENTRY.search(header):
        metadata.color_space = icc.build_adobe_rgb_profile()
    return metadata


def _read_preview_color_space(first_ifd: Image.Exif, file: IO[bytes]) -> int | None:
    """Return the PreviewColorSpace of the widest preview in a DNG that has that tag."""
    with suppress(Exception):  # Corrupt metadata is ignored, as in `read_metadata`.
        ifds, offsets = [first_ifd], first_ifd.get(Tag.SubIFDs, ())
        for offset in offsets[:_MAX_SUB_IFDS] if isinstance(offsets, tuple) else [offsets]:
            ifds.append(ifd := Image.Exif())
            ifd.endian = first_ifd.endian
            ifd.load_from_fp(file, offset)
        previews = [ifd for ifd in ifds if Tag.PreviewColorSpace in ifd]
        if previews:
            return int(max(previews, key=lambda ifd: ifd[Tag.ImageWidth])[Tag.PreviewColorSpace])
    return None


def _read_preview(raw: Any, metadata: Metadata, request: ReadRequest) -> Raster | None:
    with suppress(rawpy.LibRawError, OSError, SyntaxError, EOFError):
        preview = raw.extract_thumb()
        if preview.format == rawpy.ThumbFormat.JPEG:
            file = io.BytesIO(preview.data)
            image = open_jpeg(file, request)
            if max(image.size) >= _MIN_PREVIEW_SIDE:
                space = read_pillow_metadata(image).color_space
                return load_jpeg(
                    image, file, _build_preview_metadata(metadata, image.size, space), request
                )
        elif max(preview.data.shape) >= _MIN_PREVIEW_SIDE and preview.data.shape[2] == 3:
            size = preview.data.shape[1::-1]
            return from_samples(
                preview.data, "RGB", _build_preview_metadata(metadata, size, None), request
            )
    return None


def _build_preview_metadata(metadata: Metadata, size: Size, space: ColorSpace | None) -> Metadata:
    """A preview usually has the sensor's orientation, but some programs store it upright."""
    metadata = replace(metadata, color_space=space or metadata.color_space or b"")
    width, height = metadata.stored_size
    if (width - height) * (size[0] - size[1]) < 0:
        return replace(metadata, stored_size=metadata.full_size, transposition=None)
    return metadata


def _demosaic(raw: Any, metadata: Metadata, request: ReadRequest) -> Raster:
    request.reservation.reserve_pixels(
        (raw.sizes.raw_width, raw.sizes.raw_height), _DEMOSAIC_BYTES_PER_PIXEL
    )
    samples = raw.postprocess(half_size=True, use_camera_wb=True, user_flip=0, gamma=(2.4, 12.92))
    metadata.color_space = b""
    return from_samples(samples, "RGB" if samples.shape[2] == 3 else "L", metadata, request)
