"""Planes as JPEG sees them: in blocks of 8x8 pixels, each transformed into cosine frequencies."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..descriptors.planes import Plane
from ..imaging.full_size import FullSizeImage, Region

BLOCK_SIDE = 8
_INDEXES = np.arange(BLOCK_SIDE)
# For each of a block's 64 coefficients, its distance from the constant one: 0 to 9.9.
FREQUENCIES = np.hypot(_INDEXES[:, None], _INDEXES).ravel().astype(np.float32)

_COSINES = np.cos((2 * _INDEXES + 1) * _INDEXES[:, None] * np.pi / 16) / 2
_COSINES[0] /= np.sqrt(2)
_TRANSFORM = np.kron(_COSINES, _COSINES).T.astype(np.float32)
_SURVEY_TILES = 4
_SURVEY_TILE_SIDE = 16


def split_blocks(plane: NDArray[Any], side: int = BLOCK_SIDE) -> NDArray[Any]:
    """Return shape (rows, columns, side * side). Partial blocks repeat the plane's last pixels."""
    if any(padding := [-length % side for length in plane.shape]):
        plane = np.pad(plane, [(0, length) for length in padding], "edge")
    rows, columns = plane.shape[0] // side, plane.shape[1] // side
    return plane.reshape(rows, side, columns, side).swapaxes(1, 2).reshape(rows, columns, -1)


def transform_blocks(plane: NDArray[Any]) -> Plane:
    """Return the orthonormal cosine transform of each block, with shape (blocks, 64)."""
    blocks = split_blocks(plane).reshape(-1, BLOCK_SIDE**2).astype(np.float32)
    coefficients: Plane = blocks @ _TRANSFORM
    return coefficients


def find_detailed_region(image: FullSizeImage, side: int) -> Region:
    """Return a square of at most `side` pixels, aligned to blocks, where `image` varies most."""
    if max(image.size) <= side:
        return 0, 0, *image.size
    survey_side = _SURVEY_TILES * _SURVEY_TILE_SIDE
    luma = image.resize((survey_side, survey_side), None).to_planes()[0].astype(np.float32)
    slopes = abs(luma - np.roll(luma, (1, 1), (0, 1)))
    detail = np.sqrt(split_blocks(slopes, _SURVEY_TILE_SIDE)).sum(axis=-1)
    row, column = divmod(int(detail.argmax()), _SURVEY_TILES)
    left, top = (
        max(min(int((tile + 0.5) / _SURVEY_TILES * length - side / 2), length - side), 0) // 16 * 16
        for tile, length in zip((column, row), image.size, strict=True)
    )
    return left, top, min(left + side, image.size[0]), min(top + side, image.size[1])
