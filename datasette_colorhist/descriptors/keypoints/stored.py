"""The keypoints that a table stores for each image. The payload is an array of `KEYPOINT`."""

from dataclasses import dataclass

import numpy as np

from ...imaging.luma import compute_luma
from ...imaging.pixels import Pixels
from ..blob import Header, Kind, make_corrupt_error, parse_blob, serialize_blob
from ..preview import Preview
from .codes import KEYPOINT, Keypoints, compute_stored_keypoints, get_patch_geometry

HEADER = Header(Kind.KEYPOINTS, 0, (0, 0, 0))
_PREVIEW_SIDE = 24
_PREVIEW_BACKGROUND, _PREVIEW_FOREGROUND = 235, 40


@dataclass(frozen=True, eq=False)
class StoredKeypoints:
    points: Keypoints

    @classmethod
    def from_pixels(cls, pixels: Pixels) -> StoredKeypoints:
        return cls(compute_stored_keypoints(compute_luma(pixels)))

    @classmethod
    def create_empty(cls) -> StoredKeypoints:
        """Return an empty set, for a row whose image cannot be read."""
        return cls(np.zeros(0, KEYPOINT))

    @classmethod
    def unpack(cls, blob: object) -> StoredKeypoints:
        header, payload = parse_blob(blob, Kind.KEYPOINTS)
        if header != HEADER or len(payload) % KEYPOINT.itemsize:
            raise make_corrupt_error()
        return cls(np.frombuffer(payload, KEYPOINT))

    def pack(self) -> bytes:
        return serialize_blob(HEADER, self.points.tobytes())

    def draw_preview(self) -> Preview:
        """Draw one dot at the centre of each blob keypoint."""
        pixels = np.full((_PREVIEW_SIDE, _PREVIEW_SIDE, 3), _PREVIEW_BACKGROUND, np.uint8)
        centres, _ = get_patch_geometry(self.points[1:])
        rows, columns = (centres * (_PREVIEW_SIDE - 1)).round().astype(int).T
        pixels[rows, columns] = _PREVIEW_FOREGROUND
        return Preview(pixels, "Keypoints", 48, 48)
