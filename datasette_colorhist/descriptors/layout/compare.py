"""Compare layouts in 4x4 cells of four blocks each.

A cell's distance is half that between the two mean colours, and half that between the closest pair
of corresponding blocks. The second half tolerates a slightly misplaced horizon or subject.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...color.perception import lab_to_perceptual
from ...color.spaces import Floats
from ..colorwise.blocks import Blocks, Grid, map_pixels_to_blocks
from .colors import EMPTY, GRID, Layout, decode_lab

CELL_COUNT = GRID.size // 4
# The blocks of each cell, shape (4, cells).
CELL_BLOCKS = np.arange(GRID.size).reshape(4, 2, 4, 2).transpose(1, 3, 0, 2).reshape(4, -1)
# Lightness varies more within an image than colour does, and people judge it less well.
AXIS_WEIGHTS = np.array([0.45, 1, 1], np.float32)
# People paint too vividly, so a shade also matches at these fractions of its chroma.
_CHROMA_FRACTIONS = (1, 0.75, 0.55)
# The mean distance that scores 0.5.
_HALF_SCORE_DISTANCE = 12
# Distances are summed as multiples of this, so that the order of summation changes no score.
_DISTANCE_STEP = 2**-10

type Points = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class LayoutQuery:
    # The CIELAB colours that each block accepts, shape (3, choices, blocks).
    lab: NDArray[Any]
    # Which blocks count, shape (blocks,).
    mask: NDArray[np.bool_]

    @classmethod
    def from_layout(cls, layout: Layout) -> LayoutQuery:
        return cls(decode_lab(layout.planes)[:, None], layout.planes[0] != EMPTY)

    @classmethod
    def from_blocks(cls, blocks: Blocks) -> LayoutQuery:
        query = cls.from_layout(Layout.from_blocks(blocks))
        return (
            replace(query, lab=add_duller_choices(query.lab[:, 0])) if blocks.is_sketch else query
        )

    def apply_mask(self, mask: NDArray[np.bool_]) -> LayoutQuery:
        """Exclude the blocks that are False in `mask`, shape (rows, columns)."""
        block_mask = mask.ravel()[map_pixels_to_blocks(*GRID, Grid(*mask.shape))]
        return replace(self, mask=self.mask & block_mask)

    @cached_property
    def block_counts(self) -> NDArray[np.intp]:
        """The number of blocks that count in each cell."""
        return np.asarray(self.mask[CELL_BLOCKS].sum(axis=0))

    @cached_property
    def weights(self) -> Points:
        """Each cell's fraction of the blocks that count."""
        return (self.block_counts / max(int(self.block_counts.sum()), 1)).astype(np.float32)

    @cached_property
    def cell_points(self) -> Points:
        """The mean of each cell's blocks that count, shape (3, choices, cells)."""
        sums = (self.lab[:, :, CELL_BLOCKS] * self.mask[CELL_BLOCKS]).sum(axis=2)
        return to_points(sums / np.maximum(self.block_counts, 1))

    @cached_property
    def _block_points(self) -> Points:
        """Shape (3, choices, 4, cells). A block that does not count is far from every colour."""
        points = to_points(self.lab[:, :, CELL_BLOCKS])
        return np.where(self.mask[CELL_BLOCKS], points, np.float32(1e4))

    def compute_cell_distances(self, planes: NDArray[np.uint8]) -> Points:
        """Return shape (cells, images) for stored `planes` of shape (3, blocks, images)."""
        planes = _group_by_cell(planes)
        lab = decode_lab(planes)
        block_squares = _compute_min_squares(self._block_points, _look_up_points(planes, lab))
        if not self.mask.all():
            lab *= self.mask[CELL_BLOCKS, None]
        means = lab.sum(axis=1) / np.maximum(self.block_counts[:, None], 1, dtype=np.float32)
        mean_squares = _compute_min_squares(self.cell_points, to_points(means))
        distances: Points = (np.sqrt(block_squares.min(axis=0)) + np.sqrt(mean_squares)) / 2
        return distances

    def compute_distances(self, planes: NDArray[np.uint8]) -> Floats:
        """Return the weighted mean of each image's cell distances."""
        steps = self.compute_cell_distances(planes) * (self.weights[:, None] / _DISTANCE_STEP)
        return np.asarray(np.rint(steps).sum(axis=0, dtype=np.float64) * _DISTANCE_STEP)

    def compute_similarity(self, planes: NDArray[np.uint8]) -> Floats:
        """Return the score of each image, in 0..1."""
        return to_similarity(self.compute_distances(planes))


def to_similarity(distances: NDArray[Any]) -> Floats:
    similarities: Floats = _HALF_SCORE_DISTANCE / (_HALF_SCORE_DISTANCE + distances)
    return similarities


def compute_cell_points(planes: NDArray[np.uint8]) -> Points:
    """Return each cell's mean, shape (3, cells, images), for `planes` (3, blocks, images)."""
    return to_points(decode_lab(_group_by_cell(planes)).mean(axis=1))


def to_points(lab: NDArray[Any]) -> Points:
    """Convert `lab`, shape (3, ...), to the space in which layouts measure distance."""
    weights = AXIS_WEIGHTS.reshape(3, *[1] * (lab.ndim - 1))
    points = lab_to_perceptual(lab.astype(np.float32, copy=False)) * weights
    return points.astype(np.float32, copy=False)


def _look_up_points(planes: NDArray[np.uint8], lab: NDArray[np.float32]) -> list[Points]:
    """Return the axes of `to_points(lab)` by table lookup. `lab` is `decode_lab(planes)`."""
    indices = planes[1].astype(np.intp)
    indices <<= 8
    indices |= planes[2]
    a, b = (table.take(indices, mode="wrap") for table in _get_chroma_tables())
    return [lab[0] * AXIS_WEIGHTS[0], a, b]


@cache
def _get_chroma_tables() -> Points:
    return to_points(decode_lab(np.indices((1, 256, 256), np.uint8).reshape(3, -1)))[1:]


def _group_by_cell(planes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Rearrange (3, blocks, images) into a contiguous array of shape (3, 4, cells, images)."""
    return np.ascontiguousarray(planes).take(CELL_BLOCKS, axis=1)


def _compute_min_squares(choices: Points, targets: Points | list[Points]) -> Points:
    """Return the squared distance of `targets` (3, ..., images) from the nearest of `choices`.

    `choices` has shape (3, choices, ...).
    """
    min_squares = np.full(targets[0].shape, np.inf, np.float32)
    for choice in np.moveaxis(choices, 1, 0)[..., None]:
        squares = np.square(targets[0] - choice[0])
        for axis in (1, 2):
            differences = targets[axis] - choice[axis]
            squares += np.square(differences, out=differences)
        np.minimum(min_squares, squares, out=min_squares)
    return min_squares


def add_duller_choices(lab: NDArray[Any]) -> NDArray[Any]:
    """Expand `lab` from shape (3, n) to (3, choices, n)."""
    return np.stack([lab * [[1], [factor], [factor]] for factor in _CHROMA_FRACTIONS], axis=1)
