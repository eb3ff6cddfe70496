"""Blob detection: the local maxima of the determinant of the Hessian over position and scale.

The method is Lindeberg's, "Feature detection with automatic scale selection" (1998). Lengths are
in pixels of a plane whose long side is `MAX_SIDE`.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from ...imaging.pixels import MAX_SIDE
from ..planes import Plane

# The standard deviation of the finest Gaussian, and the ratio between consecutive scales.
FINEST_SCALE = 1.7
SCALE_STEP = 2**0.5
# Half the side of a blob's patch, in standard deviations.
PATCH_RADIUS = 3.5
# Weaker responses are compression noise. The unit is luma levels, squared.
_MIN_RESPONSE = 0.3
# Derivatives are weighted by this power of the scale, since coarser blobs are more repeatable.
_COARSE_BIAS = 0.1
_STRIDE = 2


def find_blobs(luma: Plane, level_count: int, min_margin: float) -> tuple[Plane, Plane, Plane]:
    """Return the centres (n, 2) as (y, x), patch radii (n,) and responses (n,) of blobs in `luma`.

    Each of `level_count` levels detects blobs `SCALE_STEP` times as large as the previous one.
    Blobs closer to an edge of `luma` than `min_margin` patch radii are dropped.
    """
    response = _compute_hessian_determinants(luma, level_count + 2)
    peaks = _find_peaks(response)
    flat = response.ravel()
    steps = np.array(response.strides) // response.itemsize
    before, at, after = (
        flat[peaks[:, None] - steps],
        flat[peaks, None],
        flat[peaks[:, None] + steps],
    )
    # The vertex of the parabola through each peak and its two neighbours, along each axis.
    offsets = 0.5 * (after - before) / np.maximum(2 * at - before - after, 1e-6)
    positions = np.stack(np.unravel_index(peaks, response.shape), 1).astype(np.float32) + offsets
    centres = (positions[:, 1:] + 0.5) * _STRIDE
    radii = PATCH_RADIUS * FINEST_SCALE * SCALE_STEP ** positions[:, 0]
    margins = np.minimum(centres, np.array(luma.shape, np.float32) - centres)
    inside = np.minimum(margins[:, 0], margins[:, 1]) >= min_margin * radii
    return centres[inside], radii[inside], at[inside, 0]


def _compute_hessian_determinants(luma: Plane, level_count: int) -> Plane:
    height, width = (side // _STRIDE for side in luma.shape)
    rows = luma[0 : 2 * height : 2] + luma[1 : 2 * height : 2]
    half = (rows[:, 0 : 2 * width : 2] + rows[:, 1 : 2 * width : 2]) / 4
    kernels = _build_gaussian_kernels(level_count)
    down = kernels[:, :, :height, :height] @ (half - luma.mean())
    xx, xy, yy = down @ kernels[::-1, :, :width, :width].swapaxes(2, 3)
    response: Plane = xx * yy - xy * xy
    return response


def _find_peaks(response: Plane) -> NDArray[np.intp]:
    """Return the flat indices of the local maxima of `response`, of shape (level, y, x)."""
    _, height, width = response.shape
    if min(height, width) < 2:
        return np.empty(0, np.intp)
    flat, level = response.ravel(), height * width
    around = flat[level - width - 1 : len(flat) - level + width + 1]
    for step in (width, 1):
        sides = np.maximum(around[: -2 * step], around[2 * step :])
        around = np.maximum(sides, around[step:-step])
    scales = np.maximum(flat[: -2 * level], flat[2 * level :])
    highest = np.maximum(np.maximum(around, scales), _MIN_RESPONSE)
    return np.flatnonzero(flat[level:-level] >= highest) + int(level)


@cache
def _build_gaussian_kernels(level_count: int) -> Plane:
    """Return Gaussian derivative matrices of order 0 to 2, of shape (3, level, side, side)."""
    scales = (FINEST_SCALE / _STRIDE * SCALE_STEP ** np.arange(level_count))[:, None, None]
    positions = np.arange(MAX_SIDE // _STRIDE)
    distance = (positions - positions[:, None]) / scales
    # The far tails are cut off, because subnormal numbers are slow.
    gaussian = np.exp(-0.5 * distance**2) * (abs(distance) < 4.5) / (scales * np.sqrt(2 * np.pi))
    gain = (scales / scales[1]) ** _COARSE_BIAS
    first, second = gaussian * distance * gain, gaussian * (distance**2 - 1) * gain**2
    return np.array([gaussian, first, second], np.float32)
