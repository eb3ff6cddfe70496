"""The PSD and PSB reader, which uses the merged image or else composites the layers."""

import struct
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from psd_tools import PSDImage
from psd_tools.constants import Compression, Resource

from ...errors import ColorhistError
from ..metadata import parse_exif, read_metadata
from ..raster import Raster, ReadRequest, from_pillow
from .common import get_file_size

# Bytes for each channel of each pixel, when layers are composited in floats.
_COMPOSITING_BYTES = 32


def read(file: IO[bytes], request: ReadRequest) -> Iterator[Raster]:
    channels, height, width, bits = struct.unpack(">12xHIIH", file.read(24))
    request.reservation.reserve_bytes(3 * get_file_size(file))
    request.reservation.reserve_pixels(
        (width, height), channels * (3 * bits / 8 + 2) + 16 * (channels > 3)
    )
    file.seek(0)
    document = PSDImage.open(file)
    try:
        yield _read_raster(document, request)
    finally:
        # Break the reference cycles between the document and its layers, to free them at once.
        for layer in [*document.descendants(), document]:
            vars(layer).clear()


def _read_raster(document: PSDImage, request: ReadRequest) -> Raster:
    if _is_truncated(document.low_level):
        raise ColorhistError("the PSD is cut short")
    if document.has_preview():
        image = document.topil()
    else:
        layer_pixels = sum(layer.width * layer.height for layer in document.descendants())
        pixels = max(document.width * document.height, layer_pixels)
        request.reservation.reserve_bytes(pixels * (document.channels + 1) * _COMPOSITING_BYTES)
        try:
            image = document.composite()
        except ImportError:
            raise ColorhistError(
                "the PSD has no merged picture: save it with Maximize Compatibility"
            ) from None
    assert image is not None
    resources = document.image_resources
    # psd-tools has applied the profile, if there is one.
    info = {"srgb": True} if Resource.ICC_PROFILE in resources else {}
    metadata = read_metadata(
        image.size, lambda: parse_exif(resources.get_data(Resource.EXIF_DATA_1)), info
    )
    # Photoshop stores the pixels upright, whatever EXIF it has carried over.
    metadata.transposition = None
    return from_pillow(image, metadata, request)


def _is_truncated(document: Any) -> bool:
    """Return True if the merged image, which comes last, lacks rows. psd-tools would pad it."""
    header, merged = document.header, document.image_data
    rows, length = header.height * header.channels, len(merged.data)
    if merged.compression == Compression.RLE:
        row_lengths = np.frombuffer(merged.data, ">u2" if header.version == 1 else ">u4", rows)
        return bool(length < row_lengths.nbytes + row_lengths.sum())
    is_raw = merged.compression == Compression.RAW
    return bool(is_raw and length < rows * header.width * header.depth // 8)
