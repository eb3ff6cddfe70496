"""A layout: the mean colour of each block of an 8x8 grid.

The payload is three planes of one byte a block, row-major: 2.5 L* (or `EMPTY`), a* + 128 and
b* + 128.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...color.spaces import Colors, Floats, lab_to_rgb
from ...imaging.pixels import Pixels
from ..blob import Header, Kind, make_corrupt_error, parse_blob, serialize_blob
from ..colorwise.blocks import Blocks, Grid, map_pixels_to_blocks, sum_blocks, upsample_to_grid
from ..preview import Preview

GRID = Grid(8, 8)
HEADER = Header(Kind.LAYOUT, 0, (*GRID, 3))
# The lightness byte of a transparent block, which compares like white.
EMPTY = 255
_LAB_SCALE = np.array([[2.5], [1], [1]], np.float32)
_LAB_OFFSET = np.array([[0], [128], [128]], np.float32)


@dataclass(frozen=True, eq=False)
class Layout:
    planes: NDArray[np.uint8]

    @classmethod
    def from_pixels(cls, pixels: Pixels) -> Layout:
        pixels = upsample_to_grid(pixels, GRID)
        lab, weights = pixels.colors.lab, np.ones(pixels.rgb.shape[:2])
        if pixels.alpha is not None:
            weights = pixels.alpha / 255
            lab = lab * weights
        total_weights = sum_blocks(weights, GRID)
        return cls._from_lab(
            sum_blocks(lab, GRID) / np.maximum(total_weights, 1e-9), total_weights > 0
        )

    @classmethod
    def from_blocks(cls, blocks: Blocks) -> Layout:
        """Approximate a layout from Color-WISE blocks, which store only peak colours."""
        rgba = blocks.to_rgba()[map_pixels_to_blocks(*GRID, blocks.grid)].T
        return cls._from_lab(Colors(rgba[:3]).lab, rgba[3] > 0)

    @classmethod
    def _from_lab(cls, lab: Floats, is_filled: NDArray[np.bool_]) -> Layout:
        planes = np.rint(lab * _LAB_SCALE + _LAB_OFFSET).astype(np.uint8)
        planes[:, ~is_filled] = [[EMPTY], [128], [128]]
        return cls(planes)

    @classmethod
    def unpack(cls, blob: object) -> Layout:
        header, payload = parse_blob(blob, Kind.LAYOUT)
        if header != HEADER or len(payload) != 3 * GRID.size:
            raise make_corrupt_error()
        return cls(np.frombuffer(payload, np.uint8).reshape(3, -1))

    def pack(self) -> bytes:
        return serialize_blob(HEADER, self.planes.tobytes())

    def draw_preview(self) -> Preview:
        rgb = lab_to_rgb(decode_lab(self.planes).astype(np.float64))
        alpha = np.where(self.planes[:1] == EMPTY, 0, 255).astype(np.uint8)
        return Preview(np.vstack([rgb, alpha]).T.reshape(*GRID, 4), "Layout", 48, 48)


def decode_lab(planes: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Return the CIELAB colours of stored `planes`, shape (3, ...)."""
    lab: NDArray[np.float32] = (planes.reshape(3, -1) - _LAB_OFFSET) / _LAB_SCALE
    return lab.reshape(planes.shape)
