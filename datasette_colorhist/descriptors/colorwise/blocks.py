"""Color-WISE blocks: the area peaks of hue and saturation in each cell of a grid.

The payload is three planes of one byte a block, row-major: hue in steps of 2 degrees, saturation
in percent (or `GREY` or `EMPTY`), and brightness in percent.
"""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...color.spaces import Colors, Floats, hsv_to_rgb
from ...errors import ColorhistError, TooLargeError, format_value
from ...imaging.pixels import Pixels
from ..blob import Header, Kind, make_corrupt_error, parse_blob, serialize_blob
from ..preview import Preview

MAX_SIDE = 32
HUE_STEP = 2
HUES = 360 // HUE_STEP
PERCENT = 100
GREY = 200
EMPTY = 255
_EMPTY_BLOCK = np.array([[0], [EMPTY], [0]], np.uint8)
# A pixel whose `Colors.spread` is below this counts as grey.
MIN_CHROMA = 12
# Half the width of the sliding window that finds a histogram's peak, in stored steps.
_WINDOW_RADIUS = 5
# The window's weights. The quadratic term breaks ties in favour of the best-centred window.
_WINDOW = 2.0**27 - np.arange(-_WINDOW_RADIUS, _WINDOW_RADIUS + 1) ** 2


class Grid(NamedTuple):
    rows: int
    columns: int

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}"

    @property
    def size(self) -> int:
        return self.rows * self.columns


DEFAULT_GRID = Grid(8, 8)


def parse_grid(text: str) -> Grid:
    match = re.fullmatch(r"(\d{1,9})x(\d{1,9})", text.strip().lower(), re.ASCII)
    if not match or not int(match[1]) or not int(match[2]):
        raise ColorhistError(f"{format_value(text)} is not a grid: write ROWSxCOLUMNS, such as 8x8")
    grid = Grid(int(match[1]), int(match[2]))
    if max(grid) > MAX_SIDE:
        raise TooLargeError(f"the grid {grid} is past the limit of {MAX_SIDE}x{MAX_SIDE}")
    return grid


@dataclass(frozen=True, eq=False)
class Blocks:
    grid: Grid
    # Hue, saturation and brightness as stored, shape (3, blocks).
    planes: NDArray[np.uint8]
    # A sketch can be resampled to any grid, but an image's blocks cannot.
    is_sketch: bool = False

    @classmethod
    def from_pixels(cls, pixels: Pixels, grid: Grid = DEFAULT_GRID) -> Blocks:
        pixels = upsample_to_grid(pixels, grid)
        weights = np.ones(pixels.rgb.shape[:2]) if pixels.alpha is None else pixels.alpha
        return cls(grid, _find_block_peaks(pixels.colors, weights, grid))

    @classmethod
    def unpack(cls, blob: object) -> Blocks:
        header, payload = parse_blob(blob, Kind.BLOCKS)
        grid = Grid(*header.shape[:2])
        if len(payload) != 3 * grid.size or not 0 < min(grid) <= max(grid) <= MAX_SIDE:
            raise make_corrupt_error()
        return cls(grid, np.frombuffer(payload, np.uint8).reshape(3, -1), bool(header.variant))

    def pack(self) -> bytes:
        return serialize_blob(make_header(self.grid, self.is_sketch), self.planes.tobytes())

    def to_grid(self, grid: Grid) -> Blocks:
        """Return these blocks on `grid`, resampling a sketch and rejecting any other mismatch."""
        if grid == self.grid:
            return self
        if not self.is_sketch:
            raise ColorhistError(f"blocks on a {self.grid} and a {grid} grid cannot be compared")
        return Blocks(grid, self.planes[:, map_pixels_to_blocks(*grid, self.grid)], is_sketch=True)

    def apply_mask(self, mask: NDArray[np.bool_]) -> Blocks:
        """Return a copy in which the blocks where `mask` is False are empty."""
        return replace(self, planes=np.where(mask.ravel(), self.planes, _EMPTY_BLOCK))

    def to_rgba(self) -> NDArray[np.uint8]:
        """Return each block's colour, shape (blocks, 4). An empty block is transparent."""
        hue, saturation, value = self.planes.astype(np.float64)
        hsv = np.stack([hue * HUE_STEP % 360, saturation % GREY / PERCENT, value / PERCENT])
        hsv[1:] = hsv[1:].clip(0, 1)
        alpha = np.where(saturation == EMPTY, 0, 255).astype(np.uint8)
        return np.vstack([hsv_to_rgb(hsv), alpha]).T

    def draw_preview(self) -> Preview:
        return Preview(
            self.to_rgba().reshape(*self.grid, 4), f"Color-WISE blocks, {self.grid}", 48, 48
        )

    def to_json(self) -> dict[str, object]:
        hues, saturations, values = self.planes.tolist()
        return {
            "grid": str(self.grid),
            "hue": [
                hue * HUE_STEP if saturation <= PERCENT else None
                for hue, saturation in zip(hues, saturations, strict=True)
            ],
            "saturation": [
                None if saturation == EMPTY else saturation % GREY / PERCENT
                for saturation in saturations
            ],
            "value": [
                None if saturation == EMPTY else value / PERCENT
                for value, saturation in zip(values, saturations, strict=True)
            ],
        }


def make_header(grid: Grid, is_sketch: bool = False) -> Header:
    return Header(Kind.BLOCKS, int(is_sketch), (*grid, 3))


def upsample_to_grid(pixels: Pixels, grid: Grid) -> Pixels:
    """Repeat pixels along an axis that has fewer of them than the grid has blocks."""
    for axis, blocks in enumerate(grid):
        if pixels.rgb.shape[axis] < blocks:
            alpha = None if pixels.alpha is None else pixels.alpha.repeat(blocks, axis)
            pixels = Pixels(pixels.rgb.repeat(blocks, axis), alpha)
    return pixels


@lru_cache(maxsize=32)
def map_pixels_to_blocks(height: int, width: int, grid: Grid) -> NDArray[np.intp]:
    """Return the index of the block that contains each pixel's centre, shape (height * width,)."""
    rows, columns = _partition_axis(height, grid.rows), _partition_axis(width, grid.columns)
    return (rows[:, None] * grid.columns + columns).ravel()


def sum_blocks(planes: NDArray[Any], grid: Grid) -> Floats:
    """Sum `planes`, shape (..., height, width), over each block, giving shape (..., blocks)."""
    height, width = planes.shape[-2:]
    sums: Floats = (
        _build_sum_matrix(height, grid.rows) @ planes @ _build_sum_matrix(width, grid.columns).T
    )
    return sums.reshape(*planes.shape[:-2], -1)


def _partition_axis(length: int, part_count: int) -> NDArray[np.intp]:
    return (2 * np.arange(length) + 1) * part_count // (2 * length)


@lru_cache(maxsize=128)
def _build_sum_matrix(length: int, part_count: int) -> Floats:
    """Return a (part_count, length) matrix that sums the pixels of each part of an axis."""
    return np.equal.outer(np.arange(part_count), _partition_axis(length, part_count)).astype(
        np.float64
    )


def _find_block_peaks(colors: Colors, weights: NDArray[Any], grid: Grid) -> NDArray[np.uint8]:
    block = map_pixels_to_blocks(*weights.shape, grid)
    colored = (weights * (colors.spread >= MIN_CHROMA)).ravel()

    def count_steps(steps: NDArray[np.int32], count: int) -> NDArray[Any]:
        """Return one histogram per block, padded by `_WINDOW_RADIUS` bins at each end."""
        width = count + 2 * _WINDOW_RADIUS
        cells = block * width + (steps.ravel() + _WINDOW_RADIUS)
        return np.bincount(cells, colored, grid.size * width).reshape(-1, width)

    hues = count_steps((colors.quantize_hue(2 * HUES) + 1) >> 1, HUES)
    # Hue is circular: hues rounded up into the padding belong at 0, and the padding wraps.
    hues[:, _WINDOW_RADIUS] += hues[:, -_WINDOW_RADIUS]
    hues[:, :_WINDOW_RADIUS], hues[:, -_WINDOW_RADIUS:] = (
        hues[:, HUES:-_WINDOW_RADIUS],
        hues[:, _WINDOW_RADIUS : 2 * _WINDOW_RADIUS],
    )
    saturations = count_steps((colors.quantize_saturation(2 * PERCENT) + 1) >> 1, PERCENT + 1)
    total_weights = sum_blocks(weights, grid)
    brightness = np.bincount(block, (weights * (colors.value * (PERCENT / 255))).ravel(), grid.size)
    is_grey = 2 * saturations.sum(axis=1) < total_weights
    planes = np.empty((3, grid.size), np.uint8)
    planes[0] = np.where(is_grey, 0, _find_peak_steps(hues))
    planes[1] = np.where(is_grey, GREY, _find_peak_steps(saturations))
    planes[1, total_weights == 0] = EMPTY
    planes[2] = np.rint(brightness / np.maximum(total_weights, 1))
    return planes


def _find_peak_steps(histograms: Floats) -> NDArray[np.intp]:
    """Return the centre of the heaviest window in each row of `histograms`, less the padding."""
    sums = np.correlate(histograms.ravel(), _WINDOW, "same").reshape(histograms.shape)
    return sums[:, _WINDOW_RADIUS:-_WINDOW_RADIUS].argmax(axis=1)
