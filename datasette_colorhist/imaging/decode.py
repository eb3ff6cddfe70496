"""Decoding of any image source to the pixels for descriptors, and to a thumbnail."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from ..errors import ColorhistError, TooLargeError, UnreachableError
from .budget import COMMAND_MAX_MEGAPIXELS as COMMAND_MAX_MEGAPIXELS
from .budget import DEFAULT_MAX_MEGAPIXELS as DEFAULT_MAX_MEGAPIXELS
from .budget import MAX_SIDE_PIXELS, LargeImageError, Reservation, run_within_budget
from .formats import detect_format, load_reader
from .full_size import FullSizeImage
from .layers import Layers, Size, average_levels, reduce_strips
from .metadata import Metadata, read_pillow_metadata
from .pixels import MAX_SIDE, Pixels
from .profiles import Hdr, interpolate_to_srgb, to_srgb
from .raster import Box, Raster, ReadRequest, from_pillow, iter_strip_boxes
from .sources import CheckedSource, ImageSource, validate_source
from .thumbnails import THUMBNAIL_QUALITY, encode_thumbnail

# x, y, width and height, as fractions of the upright image.
Crop = tuple[float, float, float, float]

# Colours are converted at this size, and thumbnails up to it are made from the result.
WORKING_SIDE = 256
# The minimum short side after reduction, so that the finest grid has a pixel for each block.
MIN_SIDE = 32
_FULL_CROP = (0.0, 0.0, 1.0, 1.0)
# A frame within this many levels of white or black is blank, allowing for lossy coding.
_BLANK_TOLERANCE = 8
_BLANK_SAMPLE_SIZE = (8, 8)
# A sensor has margins that its preview lacks, so their aspect ratios differ by up to this factor.
_MAX_PREVIEW_STRETCH = 1.02


@dataclass(frozen=True)
class _Frame:
    """An upright sRGB image at a reduced size."""

    layers: Layers
    format: str
    metadata: Metadata
    # The size of the cropped region before any reduction.
    region_size: Size


@dataclass(frozen=True, eq=False)
class Decoded:
    pixels: Pixels
    format: str
    # Upright and at full size, whatever the crop.
    width: int
    height: int
    # ISO 8601, by the camera's clock.
    taken: str | None
    _frame: _Frame = field(repr=False)
    _read_at_size: Callable[[int], _Frame] = field(repr=False)

    @property
    def is_sequence(self) -> bool:
        return self._frame.metadata.is_sequence

    def encode_thumbnail(self, size: int, quality: int = THUMBNAIL_QUALITY) -> bytes:
        """Return a JPEG without metadata, of at most `size` pixels a side."""
        frame = self._frame
        if min(size, max(frame.region_size)) > WORKING_SIDE:
            frame = self._read_at_size(size)
        reduced = frame.layers.reduce(_fit_size(frame.region_size, size, min_side=1))
        return encode_thumbnail(reduced, quality)


def decode(
    source: ImageSource,
    *,
    max_megapixels: float = DEFAULT_MAX_MEGAPIXELS,
    assume_profile: bytes | None = None,
    crop: Crop | None = None,
) -> Decoded:
    """Decode `source`, or raise a `ColorhistError` whose message names no directory.

    `assume_profile` is the ICC profile for images that declare none. A large image blocks until the
    memory budget has a slot for it.
    """
    checked, region = validate_source(source), _validate_crop(crop or _FULL_CROP)
    blob_bytes = len(checked) if isinstance(checked, bytes) else 0

    def read_at_size(side: int) -> _Frame:
        read = partial(_read_frame, checked, assume_profile, region, side)
        return run_within_budget(read, max_megapixels, blob_bytes)

    frame = read_at_size(WORKING_SIDE)
    small = frame.layers.reduce(_fit_size(frame.region_size, MAX_SIDE))
    alpha = None if small.alpha is None else np.asarray(small.alpha)
    if alpha is not None and not alpha.any():
        raise ColorhistError(f"the {'region' if crop else 'image'} is fully transparent")
    pixels, metadata = Pixels(np.asarray(small.color), alpha), frame.metadata
    return Decoded(pixels, frame.format, *metadata.full_size, metadata.taken, frame, read_at_size)


def decode_full_size(content: bytes, assume_profile: bytes | None = None) -> FullSizeImage:
    """Decode every pixel of a file, upright and in sRGB. Camera RAW gives its preview."""
    read = partial(_read_frame, content, assume_profile, _FULL_CROP, MAX_SIDE_PIXELS)
    layers = run_within_budget(read, COMMAND_MAX_MEGAPIXELS, len(content)).layers
    if layers.alpha:
        layers.color.putalpha(layers.alpha)
    return FullSizeImage(layers.color)


def _read_frame(
    source: CheckedSource,
    assumed_profile: bytes | None,
    crop: Crop,
    side: int,
    reservation: Reservation,
) -> _Frame:
    """Return the first frame that is not blank, or else the first, at most `side` pixels a side."""

    def get_reduction_factor(full_size: Size) -> float:
        region_size = _get_box_size(_to_box(crop, full_size))
        width, height = _fit_size(region_size, side)
        return min(region_size[0] / width, region_size[1] / height)

    request = ReadRequest(reservation, get_reduction_factor, assumed_profile)
    with _open_rasters(source, request) as (rasters, format):
        frames = (_reduce_raster(raster, format, crop, side, reservation) for raster in rasters)
        first = next(frames)
        return next((frame for frame in chain([first], frames) if not _is_blank(frame)), first)


@contextmanager
def _open_rasters(
    source: CheckedSource, request: ReadRequest
) -> Iterator[tuple[Iterator[Raster], str]]:
    """Yield the frames of `source` and its format. Decoder errors become `ColorhistError`."""
    format = "image"
    try:
        if isinstance(source, Image.Image):
            source.load()
            raster = from_pillow(source, read_pillow_metadata(source), request)
            yield iter([raster]), source.format or ""
            return
        with _open_file(source) as file:
            format = detect_format(file)
            file.seek(0)
            yield load_reader(format)(file, request), format
    except ColorhistError, LargeImageError, MemoryError:
        raise
    except Image.DecompressionBombError as error:
        raise TooLargeError(f"the {format} is past Pillow's own limit on pixels") from error
    except Exception as error:  # Decoders raise many types for corrupt input.
        if isinstance(error, OSError) and error.errno and isinstance(source, Path):
            raise UnreachableError(f"the file cannot be read: {error.strerror}") from error
        detail = " ".join(str(error).split())[:120] or type(error).__name__
        raise ColorhistError(f"the {format} is damaged or cut short ({detail})") from error


def _open_file(source: Path | bytes | IO[bytes]) -> AbstractContextManager[IO[bytes]]:
    if isinstance(source, Path):
        return source.open("rb")
    return io.BytesIO(source) if isinstance(source, bytes) else nullcontext(source)


def _reduce_raster(
    raster: Raster, format: str, crop: Crop, side: int, reservation: Reservation
) -> _Frame:
    metadata = raster.metadata
    region_size = _get_box_size(_to_box(crop, _get_covered_size(raster)))
    box = _to_box(crop, metadata.transpose_size(raster.size))
    layers = _reduce_to_srgb(raster, box, _fit_size(region_size, side), reservation)
    return _Frame(layers, metadata.format or format, metadata, region_size)


def _get_covered_size(raster: Raster) -> Size:
    """Return the upright full size of what `raster` shows. A RAW's preview may be trimmed."""
    width, height = raster.metadata.transpose_size(raster.size)
    full_size = raster.metadata.full_size
    min_scale, max_scale = sorted([full_size[0] / width, full_size[1] / height])
    if raster.metadata.format != "RAW" or max_scale < _MAX_PREVIEW_STRETCH * min_scale:
        return full_size
    return round(width * min_scale), round(height * min_scale)


def _reduce_to_srgb(raster: Raster, box: Box, size: Size, reservation: Reservation) -> Layers:
    """Return `box` of the upright image, reduced to `size` and converted to sRGB."""
    metadata, conversion, height = raster.metadata, raster.conversion, _get_box_size(box)[1]

    def read_upright(strip_box: Box) -> Layers:
        # Transpose before reducing, because a box filter is not symmetric.
        layers = raster.read_box(metadata.to_stored_box(strip_box, raster.size))
        if (transposition := metadata.transposition) is None:
            return layers
        return layers.map(lambda layer: layer.transpose(transposition))

    corner = raster.read_box((0, 0, 1, 1))
    alphas = (read_upright(strip).alpha for strip in iter_strip_boxes(box)) if corner.alpha else ()
    weighted = any(alpha and alpha.getextrema() != (255, 255) for alpha in alphas)
    is_high_precision = isinstance(conversion, Hdr) or bool(conversion and corner.low)
    # The horizontally reduced image is five float32 planes, or one plane of 4-byte pixels.
    reservation.check(size[0] * height * (20 if weighted or is_high_precision else 4))

    is_plain = not (is_high_precision or corner.alpha or corner.low)
    strips = map(read_upright, iter_strip_boxes(box, is_plain=is_plain))
    if conversion and is_high_precision:
        levels, alpha = average_levels(strips, height, size, weighted=weighted)
        return Layers(interpolate_to_srgb(levels, conversion), alpha)
    if size == _get_box_size(box):
        layers = read_upright(box)
    else:
        layers = reduce_strips(strips, height, size, weighted=weighted)
    assert not isinstance(conversion, Hdr)
    return Layers(to_srgb(layers.color, conversion), layers.alpha if weighted else None)


def _is_blank(frame: _Frame) -> bool:
    """Return True if `frame` is fully transparent, uniformly white or uniformly black."""
    if alpha := frame.layers.alpha:
        return not alpha.getbbox()
    color = frame.layers.color
    # A small sample nearly always shows that a frame is not blank.
    views = map(np.asarray, [color.resize(_BLANK_SAMPLE_SIZE, Image.Resampling.NEAREST), color])
    return all(
        rgb.min() >= 255 - _BLANK_TOLERANCE or rgb.max() <= _BLANK_TOLERANCE for rgb in views
    )


def _fit_size(size: Size, side: int, min_side: int = MIN_SIDE) -> Size:
    scale = min(1, side / max(size))
    width, height = (max(round(length * scale), min(length, min_side)) for length in size)
    return width, height


def _validate_crop(crop: Crop) -> Crop:
    x, y, width, height = crop
    max_extent = 1.001  # for fractions that were rounded
    if not (
        0 <= x < 1 and 0 <= y < 1 and 0 < width <= max_extent - x and 0 < height <= max_extent - y
    ):
        raise ColorhistError(
            f"a crop is x,y,w,h: fractions from 0 to 1 that lie inside the image, not {crop}"
        )
    return crop


def _to_box(crop: Crop, size: Size) -> Box:
    """Convert `crop` to a box of at least one pixel in an image of `size`."""

    def to_span(start: float, extent: float, length: int) -> tuple[int, int]:
        first = min(math.floor(start * length + 0.5), length - 1)
        return first, min(max(math.floor((start + extent) * length + 0.5), first + 1), length)

    left, right = to_span(crop[0], crop[2], size[0])
    top, bottom = to_span(crop[1], crop[3], size[1])
    return left, top, right, bottom


def _get_box_size(box: Box) -> Size:
    return box[2] - box[0], box[3] - box[1]
