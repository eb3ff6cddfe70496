"""A decoded thumbnail, with the derived data that duplicate detection needs."""

from functools import cached_property
from math import isclose

import numpy as np
from numpy.typing import NDArray

from ..color.spaces import Floats
from ..descriptors.keypoints.codes import (
    Keypoints,
    compute_query_keypoints,
    compute_region_keypoints,
)
from ..descriptors.planes import get_bin_centres
from ..descriptors.subject.frame import find_content_box
from ..errors import ColorhistError
from ..imaging.luma import convert_to_pixels, read_planes

# Larger thumbnails are reduced to this many pixels a side.
MAX_SIDE = 256
# Pixels within this many luma levels of a bar's level belong to the bar.
BAR_TOLERANCE = 6
# A row or column is content if more than this fraction of it differs from the padding.
_MIN_LINE_FRACTION = 0.2
# Content whose long side is within these fractions of the image's gets keypoints at its own scale.
_PADDED_SCALE_RANGE = (0.2, 0.7)
# The limits of `have_same_layout`.
_GRID_SIDE = 12
_MAX_ASPECT_ERROR = 0.02
# In levels of 255.
_MAX_CELL_DIFFERENCE = 8


class Thumbnail:
    """The JPEG `thumbnail` as YCbCr `planes` of shape (3, height, width), with long side `side`."""

    def __init__(self, thumbnail: bytes) -> None:
        self.planes = read_planes(thumbnail, MAX_SIDE)
        self.side: int = max(self.planes.shape[1:])

    @cached_property
    def keypoints(self) -> Keypoints:
        """The query keypoints, including those of any content that wide padding has shrunk."""
        luma = self.planes[0]
        keypoints = compute_query_keypoints(luma)
        rows, columns = _find_unpadded_region(luma)
        min_scale, max_scale = _PADDED_SCALE_RANGE
        if min_scale < max(luma[rows, columns].shape) / self.side < max_scale:
            return np.concatenate([keypoints, compute_region_keypoints(luma, rows, columns)])
        return keypoints

    @cached_property
    def content_box(self) -> Floats:
        """[[top, left], [bottom, right]] in pixels, inside any bars or frame."""
        pixels = convert_to_pixels(self.planes)
        rows, columns = find_content_box(pixels)
        box = np.array([[rows.start, columns.start], [rows.stop, columns.stop]], float)
        box *= np.divide(self.planes.shape[1:], pixels.rgb.shape[:2])
        return box


def parse_thumbnail(thumbnail: bytes | None) -> Thumbnail | None:
    """Return None for a corrupt thumbnail, which must not stop the search for other copies."""
    try:
        return Thumbnail(thumbnail) if thumbnail else None
    except ColorhistError:
        return None


def have_same_layout(first: Thumbnail, second: Thumbnail) -> bool:
    """Whether two thumbnails have the same shape and, on a coarse grid, the same colours.

    Thin lines alias differently in each thumbnail of a document, which can fail `check`.
    """
    aspects = [image.planes.shape[1] / image.planes.shape[2] for image in (first, second)]
    if not isclose(*aspects, rel_tol=_MAX_ASPECT_ERROR):
        return False
    difference = _compute_cell_means(first.planes) - _compute_cell_means(second.planes)
    return bool(abs(difference).max() <= _MAX_CELL_DIFFERENCE)


def _compute_cell_means(planes: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Return the means of overlapping cells, with shape (3, `_GRID_SIDE`, `_GRID_SIDE`)."""
    centres = get_bin_centres(_GRID_SIDE)[:, None]
    down, across = (
        (1 - abs(get_bin_centres(length) - centres) * _GRID_SIDE).clip(1e-9)
        for length in planes.shape[1:]
    )
    means: NDArray[np.float64] = down @ planes @ across.T / np.outer(down.sum(1), across.sum(1))
    return means


def _find_unpadded_region(luma: NDArray[np.uint8]) -> tuple[slice, slice]:
    """Return the rows and columns of the largest region that differs from the corners of `luma`."""
    level = int(luma[0, 0])
    if abs(int(luma[-1, -1]) - level) > BAR_TOLERANCE:
        return slice(0, luma.shape[0]), slice(0, luma.shape[1])
    is_content = abs(luma.astype(np.int16) - level) > BAR_TOLERANCE
    rows = _find_longest_run(is_content.mean(axis=1) > _MIN_LINE_FRACTION)
    return rows, _find_longest_run(is_content[rows].mean(axis=0) > _MIN_LINE_FRACTION)


def _find_longest_run(mask: NDArray[np.bool_]) -> slice:
    """Return the longest run of True in the 1-D `mask`, or all of `mask` if there is none."""
    runs = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()
    return slice(*max(runs, key=lambda run: run[1] - run[0], default=(0, len(mask))))
