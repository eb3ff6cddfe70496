"""Turn an image's swatches into a vector, with a dimension for each of a few anchor colours."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...color.perception import (
    CELL_COUNT,
    compute_distance,
    get_cell_centres,
    perceptual_to_lab,
    to_perceptual,
)
from ...color.spaces import Colors, lab_to_rgb
from ...descriptors.swatches.clusters import cluster_colors
from ...descriptors.swatches.swatches import Swatches
from ...indexes.candidates import CandidateBuilder, Vectors
from ..swatch_index import locate_swatches

# A cell's weight in choosing anchors is this power of its frequency. Common colours need
# closer anchors, but people search for rare ones too.
_FREQUENCY_POWER = 0.55
# Batches of this many rows fit the processor's cache.
_BATCH_ROWS = 128

type Cells = NDArray[np.uint16]


class AnchorBuilder(CandidateBuilder):
    """A batch is a pair of swatches and their cells."""

    def unpack(self, cells: Sequence[bytes]) -> tuple[Swatches, Cells]:
        swatches = Swatches.unpack_many(cells)
        return swatches, locate_swatches(swatches)


def fit_anchors(batches: Sequence[tuple[Swatches, Cells]], count: int) -> Vectors:
    """Return perceptual points, shape (3, count), that are spread over the swatches."""
    frequencies = np.sum([np.bincount(c.ravel(), minlength=CELL_COUNT) for _, c in batches], axis=0)
    cells = frequencies.nonzero()[0]
    rgb = lab_to_rgb(perceptual_to_lab(get_cell_centres(cells).astype(np.float64)))
    colors, _ = cluster_colors(rgb, frequencies[cells] ** _FREQUENCY_POWER, count, 1, 0)
    # With too few distinct colours, some anchors repeat.
    colors = colors.take(np.arange(count), axis=1, mode="wrap")
    return to_perceptual(Colors(colors)).astype(np.float32)


def compute_anchor_distances(points: NDArray[Any], anchors: Vectors) -> NDArray[Any]:
    """Return shape (points, anchors)."""
    return compute_distance(points[..., None], anchors[:, None])


def sum_features(features: Vectors, cells: Cells, weights: NDArray[Any]) -> Vectors:
    """Return the weighted sum of the features of each row's swatches, shape (rows, features).

    `features` has a row for each cell. `cells` and `weights` have shape (rows, swatches).
    """
    weights = weights[:, None].astype(np.float32, order="C")
    batches = (slice(start, start + _BATCH_ROWS) for start in range(0, len(cells), _BATCH_ROWS))
    return np.concatenate([weights[b] @ features.take(cells[b], axis=0) for b in batches])[:, 0]


def build_feature_table(compute_features: Callable[[Vectors], NDArray[Any]]) -> Vectors:
    """Return `compute_features(points)` for the centre of every cell."""
    return compute_features(get_cell_centres(np.arange(CELL_COUNT))).astype(np.float32)
