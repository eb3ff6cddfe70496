"""Keypoints: the positions of an image's strongest blobs, each with a 64-bit code of its patch.

A code holds the signs of the patch's lowest cosine coefficients, after the patch is flipped and
transposed so that its luma rises downwards and, less steeply, to the right. It is therefore
invariant to cropping, resizing, mirroring, quarter rotations and changes of tone or color. The
first keypoint describes the whole image.
"""

import numpy as np
from numpy.typing import NDArray

from ...imaging.luma import resize_luma
from ...imaging.pixels import MAX_SIDE
from ..planes import Plane
from .detect import find_blobs

# `centre` (y, x) and `radius` are quantized. The whole-image keypoint has a radius of 0.
KEYPOINT = np.dtype(
    [("code", "u1", 8), ("centre", "u1", 2), ("radius", "u1"), ("orientation", "u1")]
)
Keypoints = NDArray[np.void]
CODE_BITS = 64
# The bits of `orientation`: the transforms applied to the patch, in this order.
FLIP_Y, FLIP_X, TRANSPOSE = 1, 2, 4

STORED_KEYPOINTS = 26
_STORED_LEVELS = 4
# A query has more keypoints, and larger ones, to match those stored for a crop or for its original.
_QUERY_KEYPOINTS = 96
_QUERY_LEVELS = 5
# The minimum distance of a blob from the image's edge, in patch radii. A query's patches may extend
# past the edge, because a crop cuts through many of the patches stored for its original.
_STORED_MARGIN = 1.0
_QUERY_MARGIN = 0.65
# To spread keypoints over the image, each stronger blob within this radius scales a blob's response
# by this factor.
_SUPPRESSION_RADIUS_PIXELS = 12
_SUPPRESSION_FACTOR = 0.5
# For blobs sorted by descending response, whether the column's blob precedes the row's.
_IS_STRONGER = np.tri(_QUERY_KEYPOINTS, k=-1, dtype=bool)
_CENTRE_STEPS_PER_PIXEL = 255 / MAX_SIDE
_RADIUS_STEPS_PER_PIXEL = 4

_FREQUENCIES = np.arange(9, dtype=np.float32)
_IS_ODD = _FREQUENCIES % 2 == 1


def _select_frequencies() -> NDArray[np.intp]:
    """Return the rows and columns of a code's coefficients, the most discriminative first."""
    pairs = [(y, x) for y in range(9) for x in range(9) if y + x > 1]
    lowest = sorted(pairs, key=lambda pair: np.hypot(*pair))[:CODE_BITS]
    # The signs of the symmetric coefficients mostly encode whether the blob is light or dark.
    return np.transpose(sorted(lowest, key=lambda pair: pair[0] % 2 == pair[1] % 2 == 0))


_ROWS, _COLUMNS = _select_frequencies()


def compute_stored_keypoints(luma: NDArray[np.uint8]) -> Keypoints:
    """Return the keypoints to index for `luma`, whose long side is `MAX_SIDE` pixels."""
    return _compute_keypoints(luma, STORED_KEYPOINTS, _STORED_LEVELS, _STORED_MARGIN)


def compute_query_keypoints(luma: NDArray[np.uint8]) -> Keypoints:
    """Return the keypoints with which to look up `luma`, of any shape (height, width)."""
    return _compute_keypoints(resize_luma(luma), _QUERY_KEYPOINTS, _QUERY_LEVELS, _QUERY_MARGIN)


def compute_region_keypoints(luma: NDArray[np.uint8], rows: slice, columns: slice) -> Keypoints:
    """Return the blob keypoints of `luma[rows, columns]`, in the coordinates of all of `luma`.

    The region is enlarged first, so these include blobs too fine for `compute_query_keypoints`.
    """
    region = luma[rows, columns]
    keypoints = compute_query_keypoints(region)[1:]
    scale = max(region.shape) / max(luma.shape)
    offset = np.array([rows.start, columns.start]) * MAX_SIDE / max(luma.shape)
    keypoints["centre"] = np.rint(keypoints["centre"] * scale + offset * _CENTRE_STEPS_PER_PIXEL)
    keypoints["radius"] = np.rint(keypoints["radius"] * scale).clip(1)
    return keypoints


def get_patch_geometry(keypoints: Keypoints) -> tuple[Plane, Plane]:
    """Return the patches' centres and half sides, each (n, 2) as (y, x), in long sides."""
    centres = keypoints["centre"] / np.float32(_CENTRE_STEPS_PER_PIXEL * MAX_SIDE)
    radii = keypoints["radius"][:, None] / np.float32(_RADIUS_STEPS_PER_PIXEL * MAX_SIDE)
    return centres, np.where(radii > 0, radii, centres)


def _compute_keypoints(
    luma: NDArray[np.uint8], max_count: int, level_count: int, min_margin: float
) -> Keypoints:
    plane = luma.astype(np.float32)
    centres, radii, responses = find_blobs(plane, level_count, min_margin)
    selected = _rank_blobs(centres, responses)[: max_count - 1]
    image_centre = np.array([plane.shape], np.float32) / 2
    centres = np.concatenate([image_centre, centres[selected]])
    half_sides = np.concatenate([image_centre, radii[selected, None].repeat(2, 1)])
    keypoints = np.zeros(len(centres), KEYPOINT)
    keypoints["centre"] = np.rint(centres * _CENTRE_STEPS_PER_PIXEL)
    keypoints["radius"][1:] = np.rint(radii[selected] * _RADIUS_STEPS_PER_PIXEL)
    coefficients = _compute_cosine_transforms(plane, centres, half_sides)
    keypoints["code"], keypoints["orientation"] = _encode_patches(coefficients)
    return keypoints


def _rank_blobs(centres: Plane, responses: Plane) -> NDArray[np.intp]:
    """Return blob indices by descending response, after soft non-maximum suppression."""
    order = np.argsort(-responses, kind="stable")[:_QUERY_KEYPOINTS]
    positions = centres[order].view(np.complex64)
    is_near = abs(positions - positions.T) < _SUPPRESSION_RADIUS_PIXELS
    stronger_counts = (is_near & _IS_STRONGER[: len(order), : len(order)]).sum(axis=1)
    suppressed = responses[order] * _SUPPRESSION_FACTOR**stronger_counts
    ranked: NDArray[np.intp] = order[np.argsort(-suppressed, kind="stable")]
    return ranked


def _compute_cosine_transforms(luma: Plane, centres: Plane, half_sides: Plane) -> Plane:
    """Return each patch's coefficients, of shape (n, 9, 9), up to a positive factor per frequency.

    `centres` and `half_sides` are (n, 2) in pixels. Outside `luma`, its edge pixels are repeated.
    """

    def integrate_cosines(axis: int) -> Plane:
        """Return the integral of each cosine over each pixel, of shape (n, 9, pixels)."""
        edges = np.arange(luma.shape[axis] + 1, dtype=np.float32)
        edges[0], edges[-1] = -np.inf, np.inf
        offsets = ((edges - centres[:, axis, None]) / half_sides[:, axis, None]).clip(-1, 1)
        phases = (offsets + 1) * np.float32(np.pi / 2)
        antiderivatives = np.sin(phases[:, None] * _FREQUENCIES[:, None])
        antiderivatives[:, 0] = phases
        integrals: Plane = antiderivatives[..., 1:] - antiderivatives[..., :-1]
        return integrals

    vertical = integrate_cosines(0)
    rows = (vertical.reshape(-1, luma.shape[0]) @ luma).reshape(*vertical.shape[:2], -1)
    coefficients: Plane = rows @ integrate_cosines(1).swapaxes(1, 2)
    return coefficients


def _encode_patches(coefficients: Plane) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return the codes (n, 8) and orientations (n,) for `coefficients` of shape (n, 9, 9)."""
    vertical, horizontal = coefficients[:, 1, 0], coefficients[:, 0, 1]
    flip_y, flip_x, transpose = vertical > 0, horizontal > 0, abs(horizontal) > abs(vertical)
    signs = (
        (coefficients > 0)
        ^ (flip_y[:, None, None] & _IS_ODD[:, None])
        ^ (flip_x[:, None, None] & _IS_ODD)
    )
    bits = np.where(transpose[:, None], signs[:, _COLUMNS, _ROWS], signs[:, _ROWS, _COLUMNS])
    orientations = flip_y * FLIP_Y + flip_x * FLIP_X + transpose * TRANSPOSE
    return np.packbits(bits, axis=1, bitorder="little"), orientations
