"""The JPEG 2000 reader, which decodes the lowest sufficient resolution level."""

import io
import math
import re
import struct
from collections.abc import Iterator
from typing import IO

import numpy as np
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile

from ..layers import Size
from ..metadata import read_pillow_metadata
from ..raster import Raster, ReadRequest, from_pillow
from .common import get_file_size, iter_boxes

_START_OF_CODESTREAM = b"\xff\x4f\xff\x51"
_IMAGE_AND_TILE_SIZE, _CODING_STYLE, _START_OF_TILE = 0xFF51, 0xFF52, 0xFF90
_QUANTISATION, _CHANNEL_QUANTISATION = 0xFF5C, 0xFF5D
# The offset of the first channel's bit depth in its segment.
_BIT_DEPTH_OFFSET = 36
# The units of two fields that share their bytes with others.
_ONE_GUARD_BIT, _ONE_IN_THE_EXPONENT = 0x20, 0x08
# Pillow refuses a codestream with deeper samples.
_MAX_BIT_DEPTH = 16
_MAX_SEGMENTS = 1000
_MAX_HEADER_BYTES = 2**22
# The decoder's state for one tile and for one code block of a channel, at any resolution.
_TILE_BYTES, _BLOCK_BYTES = 5000, 1000

# A marker, the file offset of its body, and the body.
_Segment = tuple[int, int, bytes]


def read(file: IO[bytes], request: ReadRequest) -> Iterator[Raster]:
    request.reservation.reserve_bytes(3 * get_file_size(file))
    image = Jpeg2KImageFile(file)
    request.reservation.check_sides(image.size)
    profile, segments = _read_headers(file)
    markers = {marker: body for marker, _, body in segments}
    image.info["icc_profile"] = profile
    metadata = read_pillow_metadata(image)

    right, bottom, left, top, tile_width, tile_height, channels = struct.unpack_from(
        ">2x6I8xH", markers[_IMAGE_AND_TILE_SIZE]
    )
    levels, block_width, block_height, precincts = struct.unpack(
        ">5x3B2x33s", markers[_CODING_STYLE].ljust(43, b"\xff")
    )
    # These are powers of two. A precinct of the finest resolution may be smaller than a block.
    block_bits = min(block_width + block_height + 4, sum(divmod(precincts[levels], 16)) - 2)
    tiles = math.ceil(right / tile_width) * math.ceil(bottom / tile_height)
    blocks = min(tile_width, right) * min(tile_height, bottom) / 2**block_bits
    request.reservation.reserve_bytes(channels * (tiles * _TILE_BYTES + blocks * _BLOCK_BYTES))

    halvings = min(int(math.log2(request.get_reduction_factor(metadata.full_size))), levels)
    if left or top:  # Pillow misplaces the tiles of a reduced image that has an offset
        halvings = 0
    # Pillow's own `reduce` rounds the size to the nearest, and fails when that is downwards.
    size = math.ceil((right - left) / 2**halvings), math.ceil((bottom - top) / 2**halvings)
    request.reservation.reserve_pixels(size, 12 + 6 * channels)
    _load_reduced(image, size, halvings)
    bits = (markers[_IMAGE_AND_TILE_SIZE][_BIT_DEPTH_OFFSET] & 0x7F) + 1
    if bits > 8 and channels > 1 and any(band.histogram()[0] for band in image.split()):
        # Pillow rounds the brightest deep samples up to 256, and stores that as 0.
        low_contrast = Jpeg2KImageFile(_reduce_contrast(file, segments, bits))
        _load_reduced(low_contrast, size, halvings)
        samples = np.array(image)
        samples[(samples == 0) & (np.asarray(low_contrast) > 128)] = 255
        image.frombytes(samples.tobytes())
    yield from_pillow(image, metadata, request)


def _load_reduced(image: Jpeg2KImageFile, size: Size, halvings: int) -> None:
    tile = image.tile[0]
    assert isinstance(tile.args, tuple)
    codec, _, layers, _descriptor, length = tile.args
    image._size = size
    image.tile = [tile._replace(extents=(0, 0, *size), args=(codec, halvings, layers, -1, length))]
    image.load()


def _reduce_contrast(file: IO[bytes], segments: list[_Segment], bit_depth: int) -> IO[bytes]:
    """Return a copy of `file` whose header makes it decode at half the contrast.

    The copy declares one more bit for each sample, with the same quantisation steps. At the
    maximum `bit_depth` it declares one guard bit fewer instead, which halves each coefficient.
    """
    can_add_bit = bit_depth < _MAX_BIT_DEPTH
    file.seek(0)
    copy = io.BytesIO(file.read())
    with copy.getbuffer() as content:
        for marker, start, body in segments:
            end = start + len(body)
            if marker == _IMAGE_AND_TILE_SIZE and can_add_bit:
                for depth in range(start + _BIT_DEPTH_OFFSET, end, 3):
                    content[depth] += 1
            elif marker in (_QUANTISATION, _CHANNEL_QUANTISATION):
                style = start + (marker == _CHANNEL_QUANTISATION)
                if content[style] < _ONE_GUARD_BIT:
                    continue
                if not can_add_bit:
                    content[style] -= _ONE_GUARD_BIT
                elif content[style] % _ONE_GUARD_BIT:
                    content[style] -= _ONE_GUARD_BIT
                    for step in range(style + 1, end, 2):
                        content[step] += _ONE_IN_THE_EXPONENT
    return copy


def _read_headers(file: IO[bytes]) -> tuple[bytes | None, list[_Segment]]:
    """Return the ICC profile and the main header's segments, which Pillow does not expose."""
    profile = None
    file.seek(0)
    if file.read(4) == _START_OF_CODESTREAM:
        file.seek(0)
    else:
        for box_type, size in iter_boxes(file):
            if box_type == b"jp2c":
                break
            boxes = file.read(min(size, _MAX_HEADER_BYTES)) if box_type == b"jp2h" else b""
            if match := re.search(rb"(....)colr[\2\3]..", boxes, re.DOTALL):
                profile = boxes[match.end() : match.start() + int.from_bytes(match[1])]
    file.seek(2, io.SEEK_CUR)
    segments: list[_Segment] = []
    for _ in range(_MAX_SEGMENTS):
        marker, length = struct.unpack(">HH", file.read(4))
        if marker == _START_OF_TILE:
            break
        segments.append((marker, file.tell(), file.read(max(length - 2, 0))))
    return profile, segments
