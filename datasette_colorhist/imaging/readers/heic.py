"""The HEIC reader, which decodes an embedded preview if one is large enough."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import pillow_heif
from PIL import Image
from PIL.Image import Transpose

from ...errors import ColorhistError
from ..budget import Reservation
from ..layers import Layers
from ..metadata import read_pillow_metadata
from ..pillow_limit import override_globals
from ..raster import Box, Raster, ReadRequest, from_pillow, get_color_mode, split_image
from .common import get_file_size, iter_boxes

_PROFILES = ("icc_profile", "nclx_profile")
_ROTATION_BOX = rb"(\0\0\0\x09irot)[\1-\3]"
_ROTATIONS = {("irot", angle): Transpose[f"ROTATE_{angle}"] for angle in (90, 180, 270)}
# RGB, YCgCo and two rarer ones, by their numbers in ITU-T H.273.
_INDIRECT_MATRICES = (0, 8, 11, 14)
# The working memory of the tile decoder.
_TILE_DECODERS_BYTES = 10e6


class _HeifFile(pillow_heif.HeifFile):
    """Decodes tiles on the calling thread: `trim_heap` cannot reach other threads' heaps."""

    __init__ = override_globals(
        pillow_heif.HeifFile.__init__,
        options=SimpleNamespace(vars(pillow_heif.options), DECODE_THREADS=0),
    )


def read(file: IO[bytes], request: ReadRequest) -> Iterator[Raster]:
    if _is_truncated(file):
        raise ColorhistError("the HEIC is cut short")
    request.reservation.reserve_bytes(2 * get_file_size(file))
    file.seek(0)
    image: Any = pillow_heif.HeifImageFile(file)  # type: ignore[no-untyped-call]
    metadata, mode = read_pillow_metadata(image), get_color_mode(image)
    if _can_use_previews(_open_primary_image(file), request.reservation):
        # `draft` selects a preview that is large enough and has the image's crop and rotation.
        factor = request.get_reduction_factor(image.size)
        if image.draft(None, (int(image.width / factor), int(image.height / factor))):
            image.load()
            yield from_pillow(image, metadata, request)
            return
    del image  # This frees its copy of the file.

    full_image, transposition = _open_unrotated(file)
    metadata = replace(metadata, stored_size=full_image.size, transposition=transposition)
    request.reservation.reserve_pixels(full_image.size, _estimate_bytes_per_pixel(full_image))
    request.reservation.reserve_bytes(min(math.prod(full_image.size) * 4, _TILE_DECODERS_BYTES))
    # Strips are read from the decoder's buffer, because a Pillow image would be a copy of it.
    rows = np.frombuffer(full_image.data, np.uint8).reshape(full_image.size[1], full_image.stride)
    channels = len(full_image.mode)

    def read_box(box: Box) -> Layers:
        left, top, right, bottom = box
        content = rows[top:bottom, left * channels : right * channels].tobytes()
        return split_image(Image.frombytes(full_image.mode, (right - left, bottom - top), content))

    yield Raster(full_image.size, read_box, metadata, request.get_conversion(metadata, mode))


def _open_primary_image(file: IO[bytes] | bytes) -> Any:
    container = _HeifFile(file, remove_stride=False)
    return container[container.primary_index]


def _open_unrotated(file: IO[bytes]) -> tuple[Any, Transpose | None]:
    """Return the unrotated image and its transposition. The decoder would rotate by copying."""
    transformations = _list_transformations(_open_primary_image(file))
    if not transformations or transformations[-1] not in _ROTATIONS:
        return _open_primary_image(file), None
    file.seek(0)
    return _open_primary_image(re.sub(_ROTATION_BOX, b"\\1\0", file.read())), _ROTATIONS[
        transformations[-1]
    ]


def _list_transformations(image: Any) -> list[Any]:
    """Return the decoder's crops, rotations and flips. pillow-heif has no public API for them."""
    return [step for step in image._c_image.transformations if step != ("irot", 0)]


def _estimate_bytes_per_pixel(image: Any) -> float:
    """Most phones' files convert directly from planes to RGB. Others need intermediate copies."""
    if image.info["bit_depth"] > 8 or image.mode not in ("L", "RGB"):
        return 16 if image.mode == "RGB" else 24
    codes = image.info.get("nclx_profile", {})
    is_direct = (
        image.info.get("chroma") == 420
        and codes.get("full_range_flag", 1)
        and codes.get("matrix_coefficients") not in _INDIRECT_MATRICES
        and all(step[:3] == ("clap", 0, 0) for step in _list_transformations(image))
    )
    return 4.5 + 1.5 * len(_list_transformations(image)) if is_direct else 12


def _can_use_previews(image: Any, reservation: Reservation) -> bool:
    """Return True if all previews have the profile of `image` and are within the limits."""
    try:
        previews = [image.get_thumbnail(index) for index in range(len(image.info["thumbnails"]))]
        for preview in previews:
            reservation.reserve_pixels(preview.size, _estimate_bytes_per_pixel(preview) + 4)
    except OSError, ValueError, SyntaxError, RuntimeError, EOFError:
        return False
    return all(
        preview.info.get(name) == image.info.get(name) for preview in previews for name in _PROFILES
    )


def _is_truncated(file: IO[bytes]) -> bool:
    """Return True if the coded pixels extend past the end. The decoder would paint them green."""
    boxes, file_size = iter_boxes(file), get_file_size(file)
    return any(box_type == b"mdat" and file.tell() + size > file_size for box_type, size in boxes)
