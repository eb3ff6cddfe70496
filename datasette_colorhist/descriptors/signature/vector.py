"""The signature: a short vector of an image's colours and texture, behind the method `auto`.

Its payload is `DIMENSIONS` unsigned bytes, colour first. Signatures are compared by Euclidean
distance.
"""

from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from ...color.spaces import lab_to_rgb
from ...imaging.pixels import Pixels
from ..blob import (
    CHECKSUM_BYTES,
    CRC_RESIDUE,
    ENVELOPE_BYTES,
    HEADER_BYTES,
    Header,
    Kind,
    make_corrupt_error,
    parse_blob,
    serialize_blob,
)
from ..pairwise import Comparer
from ..preview import Preview
from ..subject.frame import remove_frame
from .color import COLOR_DIMENSIONS, compute_color_features
from .pyramid import Level
from .texture import TEXTURE_DIMENSIONS, compute_texture_features

DIMENSIONS = COLOR_DIMENSIONS + TEXTURE_DIMENSIONS
COLOR = slice(COLOR_DIMENSIONS)
TEXTURE = slice(COLOR_DIMENSIONS, DIMENSIONS)
VALUE_DTYPE = np.uint8
HEADER = Header(Kind.SIGNATURE, 0, (DIMENSIONS, 1, 1))

# The squared distance that scores 0.5. Unrelated photographs are usually further apart.
_HALF_SCORE_DISTANCE = np.float64(40_000)
_PREVIEW_BARS = 96


@dataclass(frozen=True, eq=False)
class Signature:
    values: NDArray[np.uint8]

    @classmethod
    def from_pixels(cls, pixels: Pixels) -> Signature:
        full = Level.from_pixels(remove_frame(pixels))
        half = full.downsample()
        outlined = full.add_outline()
        texture = compute_texture_features(
            outlined, half if outlined is full else outlined.downsample()
        )
        return cls(
            np.rint(np.concatenate(compute_color_features(half) + texture)).astype(VALUE_DTYPE)
        )

    @classmethod
    def unpack(cls, blob: object) -> Signature:
        header, payload = parse_blob(blob, Kind.SIGNATURE)
        if header != HEADER or len(payload) != DIMENSIONS:
            raise make_corrupt_error()
        return cls(np.frombuffer(payload, VALUE_DTYPE))

    def pack(self) -> bytes:
        return serialize_blob(HEADER, self.values.tobytes())

    def draw_preview(self) -> Preview:
        """Draw the image's mean colour, then its colour features as a bar code."""
        features, (lightness, a, b) = np.split(self.values[COLOR].astype(np.float64), [-3])
        mean = lab_to_rgb(np.array([[lightness], [a - 128], [b - 128]])).T
        starts = np.linspace(0, len(features), _PREVIEW_BARS, endpoint=False).astype(int)
        strengths = np.maximum.reduceat(features, starts)
        shades = 255 - (255 * strengths / max(strengths.max(), 1)).astype(np.uint8)
        pixels = np.vstack([mean.repeat(_PREVIEW_BARS // 4, 0), shades[:, None].repeat(3, 1)])
        return Preview(pixels[None], "Signature: mean colour, then features", len(pixels), 32)


@overload
def to_similarity(squared: int) -> float: ...
@overload
def to_similarity(squared: NDArray[Any]) -> NDArray[np.float64]: ...
def to_similarity(squared: Any) -> Any:
    """Map a `squared` distance to a similarity that is 1 at 0 and strictly decreasing."""
    return _HALF_SCORE_DISTANCE / (_HALF_SCORE_DISTANCE + squared)


def make_signature_comparer(query_blob: object) -> Comparer:
    query_values = Signature.unpack(query_blob).values.astype(np.float64)
    header = HEADER.pack()
    buffer = memoryview(bytearray(ENVELOPE_BYTES + len(query_values)))
    values = np.frombuffer(buffer[HEADER_BYTES:-CHECKSUM_BYTES], VALUE_DTYPE)
    differences = np.empty_like(query_values)

    def compare(blob: Any) -> float:
        if crc32(blob) != CRC_RESIDUE or not blob.startswith(header):
            Signature.unpack(blob)
        buffer[:] = blob
        differences[...] = values
        np.subtract(differences, query_values, out=differences)
        return float(to_similarity(differences.dot(differences)))

    return compare
